//! Running the steps of a job. Each step gives one stored array of OUTPUT its values.
//!
//! On the way, the position is recorded in the journal, from which an interrupted `apply` resumes.
//! A digest (a checksum) is taken of the values that are read, which verifying uses later.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::extent;
use chunkbench_model::shape::volume;
use chunkbench_storage::format::{Destination, Writer, shown};

use super::cluster::Cluster;
use super::job::ApplyJob;
use super::journal::{Journal, Position};
use super::matrices::StagedParts;
use super::progress::{ProgressMeter, READING, Stage, WRITING};
use super::steps::{Method, Step, memory_needs, number_type, value_bytes};
use crate::Result;
use crate::rewrite::{ArrayWriting, MemoryNeeds, Watcher};
use crate::source::{DenseSource, Digest};
use crate::verify::digest_of_values;

/// Writes the arrays of a job.
pub(super) struct StepWriter<'a> {
    pub(super) job: &'a ApplyJob,
    pub(super) to: &'a Destination<'a>,
    pub(super) writer: &'a mut dyn Writer,
    /// The values of the matrices that change their encoding, which were converted beforehand.
    pub(super) staged: StagedParts,
    /// The journal, if OUTPUT's format allows an interrupted attempt to be resumed.
    pub(super) journal: Option<&'a mut Journal>,
    pub(super) cluster: Option<&'a mut Cluster>,
    /// The digest of each array that was read whole, which saves reading it again to verify. `None`
    /// if none is wanted.
    pub(super) digests: Option<HashMap<String, Digest>>,
}

/// Updates the progress bar, the journal and the digest while one array of numbers is written.
struct ArrayWatcher<'a> {
    job: &'a ApplyJob,
    shape: &'a [u64],
    dtype: Dtype,
    stage: &'a Stage<'a>,
    journal: Option<&'a mut Journal>,
    digest: Option<Digest>,
}

impl Watcher for ArrayWatcher<'_> {
    fn read(&mut self, region: &[Range<u64>], values: &[u8]) {
        if let Some(digest) = &mut self.digest {
            let shape = self.shape;
            let dtype = self.dtype;
            let of_box = || Digest::of_box(shape, dtype, region, values);
            *digest += self.job.workspace.pool.install(of_box);
        }
        self.stage
            .advance(self.dtype.bytes(volume(&extent(region))) * READING);
    }

    fn stored(&mut self, values: u64, reached: Option<&[u64]>) -> Result<()> {
        self.stage.advance(self.dtype.bytes(values) * WRITING);
        if let Some(journal) = &mut self.journal {
            journal.advance(|position| position.chunk = reached.map(Vec::from))?;
        }
        Ok(())
    }
}

impl StepWriter<'_> {
    /// Runs the steps that the journal does not list as done. `arrays` has the array of each step.
    pub(super) fn run_remaining_steps<'m>(
        &mut self,
        arrays: impl Iterator<Item = &'m ArrayMeta>,
        meter: &ProgressMeter,
    ) -> Result<()> {
        let done = self
            .journal
            .as_ref()
            .map_or(0, |journal| journal.position().steps);
        for (number, (step, array)) in self.job.steps.iter().zip(arrays).enumerate() {
            if number < done {
                meter.skip(step.work());
                continue;
            }
            self.job.workspace.stop.check()?;
            let stage = meter.stage(format!("writing {}", shown(&step.path)), step.work());
            self.run_step(number, array, &stage)
                .and_then(|()| self.writer.flush())
                .map_err(|error| error.within(format!("writing {}", shown(&step.path))))?;
            self.staged.remove(&step.path);
            if let Some(journal) = &mut self.journal {
                journal.finish_steps(number + 1)?;
            }
        }
        Ok(())
    }

    /// Writes one array, in the first way that works: on the cluster, as a copy of its bytes, as
    /// numbers, or as values of any type.
    pub(super) fn run_step(
        &mut self,
        number: usize,
        array: &ArrayMeta,
        stage: &Stage,
    ) -> Result<()> {
        let job = self.job;
        let Step { path, method, .. } = &job.steps[number];
        if let (Some(cluster), Some(journal)) = (&mut self.cluster, &mut self.journal)
            && cluster.run_step(job, number, array, journal, stage)?
        {
            return Ok(());
        }
        if matches!(method, Method::Copy)
            && self
                .writer
                .copy_array(path, &|bytes| stage.advance(bytes * READING))?
        {
            return Ok(());
        }
        let Some(dtype) = number_type(array) else {
            return self.write_values(path, array, stage);
        };
        let source = match self.staged.get(path) {
            Some(staged) => staged.clone(),
            None => job.translated.numbers(path)?,
        };
        let needs = match method {
            Method::Rewrite(_, needs) => *needs,
            // A copy was planned, but the writer could not make it.
            _ => memory_needs(
                array,
                dtype,
                &source.grain(),
                Some(array),
                job.translated.memory_limit(),
                job.is_remote,
            ),
        };
        self.write_numbers(path, array, &source, &needs, stage)
    }

    /// Writes an array of numbers block by block, from the journal's position on.
    fn write_numbers(
        &mut self,
        path: &str,
        array: &ArrayMeta,
        source: &Arc<dyn DenseSource>,
        needs: &MemoryNeeds,
        stage: &Stage,
    ) -> Result<()> {
        let job = self.job;
        let dtype = source.dtype();
        let passes = job.passes(array, dtype, &source.grain(), needs);
        let written = job.written_chunks(path, array)?;
        let mut resume_at = None;
        if let Some(journal) = &mut self.journal {
            // With other blocks, the chunks come in another order, so the array must start again.
            if journal.position().passes.as_ref() == Some(&passes) {
                resume_at.clone_from(&journal.position().chunk);
            }
            let start = Position {
                steps: journal.position().steps,
                passes: Some(passes.clone()),
                chunk: resume_at.clone(),
                ..Position::default()
            };
            journal.advance(|position| *position = start)?;
        }
        let read_whole = resume_at.is_none() && written.is_none() && job.reencoded(path).is_none();
        let digest = (read_whole && self.digests.is_some()).then(Digest::default);
        let mut watcher = ArrayWatcher {
            job,
            shape: &array.shape,
            dtype,
            stage,
            journal: self.journal.as_deref_mut(),
            digest,
        };
        let writing = ArrayWriting {
            written: written.as_ref(),
            resume_at: resume_at.as_deref(),
            ..ArrayWriting::whole(path, array, &**source, &passes)
        };
        writing.run(self.to, self.writer, &mut watcher)?;
        if let (Some(digests), Some(digest)) = (&mut self.digests, watcher.digest) {
            digests.insert(path.to_owned(), digest);
        }
        Ok(())
    }

    /// Writes an array of any type, in boxes that fit in memory.
    fn write_values(&mut self, path: &str, array: &ArrayMeta, stage: &Stage) -> Result<()> {
        let job = self.job;
        let wants_digest = self.digests.is_some() && array.data_type.number().is_none();
        let mut digest = wants_digest.then(Digest::default);
        let is_whole = job.each_box(path, array, |region, values| {
            self.writer.put_values(path, region, &values)?;
            if let Some(sum) = &mut digest {
                let of_box = || digest_of_values(array, region, &values);
                match job.workspace.pool.install(of_box) {
                    Some(part) => *sum += part,
                    None => digest = None,
                }
            }
            stage.advance(volume(&extent(region)) * value_bytes(array) * (READING + WRITING));
            Ok(())
        })?;
        if is_whole && let (Some(digests), Some(digest)) = (&mut self.digests, digest) {
            digests.insert(path.to_owned(), digest);
        }
        Ok(())
    }
}
