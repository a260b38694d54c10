//! Giving each array of OUTPUT its values.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::extent;
use chunkbench_model::shape::volume;
use chunkbench_storage::format::{Destination, Writer, shown};

use super::cluster::Cluster;
use super::job::{self, Job, Step, Way, numbers_in, value_bytes};
use super::journal::{Journal, Position};
use super::matrices::Staged;
use super::progress::{Meter, READING, Stage, WRITING};
use crate::Result;
use crate::rewrite::{ArrayWriting, Needs, Watcher};
use crate::source::{DenseSource, Digest};
use crate::verify::digest_of_values;

pub(super) fn work(step: &Step) -> u64 {
    step.bytes.saturating_mul(if matches!(step.way, Way::Copy) {
        READING
    } else {
        READING + WRITING
    })
}

/// The writing of all of a job's arrays.
pub(super) struct Writing<'a> {
    pub(super) job: &'a Job,
    pub(super) to: &'a Destination<'a>,
    pub(super) writer: &'a mut dyn Writer,
    pub(super) staged: Staged,
    /// Where to note what is done, if OUTPUT's format can be taken up again.
    pub(super) journal: Option<&'a mut Journal>,
    pub(super) cluster: Option<&'a mut Cluster>,
    /// The digest of each array that was read whole, which saves reading it again to verify. `None` if none is wanted.
    pub(super) digests: Option<HashMap<String, Digest>>,
}

/// Follows one array of numbers.
struct Following<'a> {
    job: &'a Job,
    shape: &'a [u64],
    dtype: Dtype,
    stage: &'a Stage<'a>,
    journal: Option<&'a mut Journal>,
    digest: Option<Digest>,
}

impl Watcher for Following<'_> {
    fn read(&mut self, region: &[Range<u64>], values: &[u8]) {
        if let Some(digest) = &mut self.digest {
            let (shape, dtype) = (self.shape, self.dtype);
            *digest += self
                .job
                .workspace
                .pool
                .install(|| Digest::of_box(shape, dtype, region, values));
        }
        self.stage
            .advance(self.dtype.bytes(volume(&extent(region))) * READING);
    }

    fn stored(&mut self, values: u64, reached: Option<&[u64]>) -> Result<()> {
        self.stage.advance(self.dtype.bytes(values) * WRITING);
        self.journal.iter_mut().try_for_each(|journal| {
            journal.advance(|position| position.chunk = reached.map(Vec::from))
        })
    }
}

impl Writing<'_> {
    /// Takes the steps that are left. `arrays` has the array of each step.
    pub(super) fn all<'m>(
        &mut self,
        arrays: impl Iterator<Item = &'m ArrayMeta>,
        meter: &Meter,
    ) -> Result<()> {
        let done = self
            .journal
            .as_ref()
            .map_or(0, |journal| journal.position().steps);
        for (number, (step, array)) in self.job.steps.iter().zip(arrays).enumerate() {
            if number < done {
                meter.skip(work(step));
                continue;
            }
            self.job.workspace.stop.check()?;
            let stage = meter.stage(format!("writing {}", shown(&step.path)), work(step));
            self.step(number, array, &stage)
                .and_then(|()| self.writer.flush())
                .map_err(|error| error.within(format!("writing {}", shown(&step.path))))?;
            self.staged.remove(&step.path);
            let next = Position {
                steps: number + 1,
                ..Position::default()
            };
            self.journal
                .iter_mut()
                .try_for_each(|journal| journal.advance(|position| *position = next.clone()))?;
        }
        Ok(())
    }

    pub(super) fn step(&mut self, number: usize, array: &ArrayMeta, stage: &Stage) -> Result<()> {
        let (job, Step { path, way, .. }) = (self.job, &self.job.steps[number]);
        if let (Some(cluster), Some(journal)) = (&mut self.cluster, &mut self.journal)
            && cluster.take_on(job, number, array, journal, stage)?
        {
            return Ok(());
        }
        if matches!(way, Way::Copy)
            && self
                .writer
                .copy_array(path, &|bytes| stage.advance(bytes * READING))?
        {
            return Ok(());
        }
        let Some(dtype) = numbers_in(array) else {
            return self.values(path, array, stage);
        };
        let source = self
            .staged
            .get(path)
            .cloned()
            .map_or_else(|| job.source.numbers(path), Ok)?;
        let needs = match way {
            Way::Rewrite(_, needs) => *needs,
            _ => job::needs(
                array,
                dtype,
                &source.grain(),
                Some(array),
                job.source.memory_limit(),
                job.is_remote(),
            ),
        };
        self.numbers(path, array, &source, &needs, stage)
    }

    fn numbers(
        &mut self,
        path: &str,
        array: &ArrayMeta,
        source: &Arc<dyn DenseSource>,
        needs: &Needs,
        stage: &Stage,
    ) -> Result<()> {
        let (job, dtype) = (self.job, source.dtype());
        let (passes, written) = (
            job.passes(array, dtype, &source.grain(), needs),
            job.written_chunks(path, array)?,
        );
        let mut resume_at = None;
        if let Some(journal) = &mut self.journal {
            // With other blocks, the chunks come in another order.
            resume_at = journal
                .position()
                .chunk
                .clone()
                .filter(|_| journal.position().passes.as_ref() == Some(&passes));
            let (passes, chunk) = (Some(passes.clone()), resume_at.clone());
            journal.advance(|position| {
                *position = Position {
                    steps: position.steps,
                    passes,
                    chunk,
                    ..Position::default()
                }
            })?;
        }
        let read_whole = resume_at.is_none() && written.is_none() && job.reencoded(path).is_none();
        let digest = (read_whole && self.digests.is_some()).then(Digest::default);
        let mut following = Following {
            job,
            shape: &array.shape,
            dtype,
            stage,
            journal: self.journal.as_deref_mut(),
            digest,
        };
        let whole = ArrayWriting::whole(path, array, &**source, &passes);
        ArrayWriting {
            written: written.as_ref(),
            resume_at: resume_at.as_deref(),
            ..whole
        }
        .run(self.to, self.writer, &mut following)?;
        if let (Some(digests), Some(digest)) = (&mut self.digests, following.digest) {
            digests.insert(path.to_owned(), digest);
        }
        Ok(())
    }

    /// An array of any type, in boxes that fit in memory.
    fn values(&mut self, path: &str, array: &ArrayMeta, stage: &Stage) -> Result<()> {
        let job = self.job;
        let wants_digest = self.digests.is_some() && array.data_type.number().is_none();
        let mut digest = wants_digest.then(Digest::default);
        let is_whole = job.each_box(path, array, &mut |region, values| {
            self.writer.put_values(path, region, &values)?;
            if let Some(sum) = &mut digest {
                match job
                    .workspace
                    .pool
                    .install(|| digest_of_values(array, region, &values))
                {
                    Some(part) => *sum += part,
                    None => digest = None,
                }
            }
            stage.advance(volume(&extent(region)) * value_bytes(array) * (READING + WRITING));
            Ok(())
        })?;
        if let (Some(digests), Some(digest), true) = (&mut self.digests, digest, is_whole) {
            digests.insert(path.to_owned(), digest);
        }
        Ok(())
    }
}
