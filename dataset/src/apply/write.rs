//! Writing the values of OUTPUT's arrays.
//!
//! The *job* is the plan of an `apply`. It has one *step* for each stored array, and this file runs
//! those steps in order. Two records are kept on the way. The *journal* says how far we have got,
//! so that an interrupted `apply` can resume. A *digest* is a checksum of the values that were read
//! for an array, so that verifying need not read INPUT again.
//!
//! A box is a rectangular region of an array. A *block* is a box that is kept in memory while it is
//! rechunked. An array's read unit is the smallest box that is worth reading from it, which is
//! usually one of its chunks.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::extent;
use chunkbench_model::shape::volume;
use chunkbench_model::units;
use chunkbench_storage::array::ChunkForm;
use chunkbench_storage::format::{Destination, Writer, shown};
use chunkbench_storage::parallel;

use super::cluster::Cluster;
use super::job::{ApplyJob, ChunkWork};
use super::journal::{Journal, Position};
use super::matrices::StagedParts;
use super::progress::{ProgressMeter, READING, Stage, WRITING};
use super::steps::{Method, Step, memory_needs, number_type, value_bytes};
use crate::Result;
use crate::rewrite::{ArrayWriting, MemoryNeeds, Watcher};
use crate::values::{DenseSource, Digest, KnownDigest, KnownDigests};
use crate::verify::digest_of_values;

/// Writes the arrays of a job.
pub(super) struct StepWriter<'a> {
    pub(super) job: &'a ApplyJob,
    /// OUTPUT's store and key, with the threads and the memory to use.
    pub(super) to: &'a Destination<'a>,
    /// The writer of OUTPUT's format.
    pub(super) writer: &'a mut dyn Writer,
    /// The new values of the matrices that move between dense, CSR and CSC, by path. They were
    /// converted beforehand, and are written in place of INPUT's values.
    pub(super) staged: StagedParts,
    /// The journal. It is `None` for HDF5, which cannot be resumed, and on a cluster's worker.
    pub(super) journal: Option<&'a mut Journal>,
    /// The Dask cluster that shares the writing, with `--scheduler`.
    pub(super) cluster: Option<&'a mut Cluster>,
    /// The digest of each array that was read whole, by path. It is `None` if no digests are
    /// wanted.
    pub(super) digests: Option<KnownDigests>,
}

/// Updates the progress bar, the journal and the digest while one array of numbers is written.
pub(super) struct ArrayWatcher<'a> {
    pub(super) job: &'a ApplyJob,
    pub(super) shape: &'a [u64],
    pub(super) dtype: Dtype,
    /// The array's part of the progress bar.
    pub(super) stage: &'a Stage<'a>,
    pub(super) journal: Option<&'a mut Journal>,
    /// The digest of the values that were read so far, if one is wanted.
    pub(super) digest: Option<Digest>,
    /// The form of the stored chunks, if they are moved. `digest` is then that of their bytes.
    pub(super) moved: Option<ChunkForm>,
}

impl Watcher for ArrayWatcher<'_> {
    fn on_read(&mut self, region: &[Range<u64>], bytes: &[u8]) {
        if let Some(digest) = &mut self.digest {
            let shape = self.shape;
            let dtype = self.dtype;
            let digest_of_box = || Digest::of_box(shape, dtype, region, bytes);
            // `install` runs the closure on our thread pool, and waits for its result.
            *digest += self.job.workspace.pool.install(digest_of_box);
        }
        let value_count = volume(&extent(region));
        self.stage.advance(self.dtype.bytes(value_count) * READING);
    }

    fn on_moved(&mut self, region: &[Range<u64>], form: &ChunkForm, digest: Digest) {
        self.moved.get_or_insert_with(|| form.clone());
        if let Some(sum) = &mut self.digest {
            *sum += digest;
        }
        let value_count = volume(&extent(region));
        self.stage.advance(self.dtype.bytes(value_count) * READING);
    }

    fn on_stored(&mut self, value_count: u64, resume_at: Option<&[u64]>) -> Result<()> {
        self.stage.advance(self.dtype.bytes(value_count) * WRITING);
        if let Some(journal) = &mut self.journal {
            journal.advance(|position| position.chunk = resume_at.map(Vec::from))?;
        }
        Ok(())
    }
}

impl StepWriter<'_> {
    /// Runs the steps that the journal does not list as done, and records each in the journal.
    /// `arrays` has the metadata of each step's array, in the same order.
    pub(super) fn run_remaining_steps<'m>(
        &mut self,
        arrays: impl Iterator<Item = &'m ArrayMeta>,
        meter: &ProgressMeter,
    ) -> Result<()> {
        let steps_done = self
            .journal
            .as_ref()
            .map_or(0, |journal| journal.position().steps);
        let job = self.job;
        for step in job.steps.iter().take(steps_done) {
            meter.skip(step.work());
        }
        let left: Vec<(usize, &ArrayMeta)> = arrays.enumerate().skip(steps_done).collect();
        let may_share = self.cluster.is_none() && self.writer.siblings().is_some();
        let is_small = |&(number, array): &(usize, &ArrayMeta)| {
            may_share && job.is_small(&job.steps[number], array)
        };
        for run in left.chunk_by(|step, next| is_small(step) && is_small(next)) {
            let &[(number, array)] = run else {
                self.run_together(run, meter)?;
                continue;
            };
            let step = &job.steps[number];
            let stage = meter.stage(format!("writing {}", shown(&step.path)), step.work());
            self.run_and_flush(number, array, &stage)?;
            self.staged.remove(&step.path);
            if let Some(journal) = &mut self.journal {
                journal.finish_steps(number + 1)?;
            }
        }
        Ok(())
    }

    /// Runs the steps of small arrays several at a time, since each alone would mostly wait.
    fn run_together(&mut self, steps: &[(usize, &ArrayMeta)], meter: &ProgressMeter) -> Result<()> {
        let job = self.job;
        let to = self.to;
        let work = steps.iter().map(|&(number, _)| job.steps[number].work());
        let label = format!("writing {} arrays", units::count(steps.len() as u64));
        let stage = meter.stage(label, work.sum());
        let new_writer = self.writer.siblings().expect("the format allows it");
        let keeps_digests = self.digests.is_some();
        let run = |&(number, array): &(usize, &ArrayMeta)| {
            let mut alone = StepWriter {
                job,
                to,
                writer: &mut *new_writer(),
                staged: StagedParts::new(),
                journal: None,
                cluster: None,
                digests: keeps_digests.then(KnownDigests::new),
            };
            alone.run_and_flush(number, array, &stage)?;
            Ok((number, alone.digests))
        };
        parallel::ahead(job.workspace.lanes(), steps, run, |(number, digests)| {
            if let Some(all) = &mut self.digests {
                all.extend(digests.into_iter().flatten());
            }
            match &mut self.journal {
                Some(journal) => journal.finish_steps(number + 1),
                None => Ok(()),
            }
        })
    }

    /// Runs one step, and hands all that it wrote to the store. An error names the array.
    fn run_and_flush(&mut self, number: usize, array: &ArrayMeta, stage: &Stage) -> Result<()> {
        let job = self.job;
        job.workspace.stop.check()?;
        self.run_step(number, array, stage)
            .and_then(|()| self.writer.flush())
            .map_err(|error| error.within(format!("writing {}", shown(&job.steps[number].path))))
    }

    /// Writes the array of step `number`. It takes the first of four ways that applies: the cluster
    /// writes it, its stored bytes are copied, its numbers are rechunked, or its values are written
    /// by the slower way that suits any type.
    pub(super) fn run_step(
        &mut self,
        number: usize,
        array: &ArrayMeta,
        stage: &Stage,
    ) -> Result<()> {
        let job = self.job;
        let step @ Step { path, method, .. } = &job.steps[number];
        if let (Some(cluster), Some(journal)) = (&mut self.cluster, &mut self.journal) {
            let was_written_by_cluster = cluster.run_step(job, number, array, journal, stage)?;
            if was_written_by_cluster {
                return Ok(());
            }
        }
        if matches!(method, Method::Copy) {
            let on_copied = |bytes| stage.advance(bytes * READING);
            let was_copied = self.writer.copy_array(path, &on_copied)?;
            if was_copied {
                return Ok(());
            }
        }
        let Some(dtype) = number_type(array) else {
            return self.write_any_type(path, array, stage);
        };
        let source = match self.staged.get(path) {
            Some(staged) => staged.clone(),
            None => job.translated.numbers(path)?,
        };
        let needs = match method {
            Method::Rewrite(_, needs) => *needs,
            // A copy was planned, but the writer could not make it. The layout stays the same, so
            // `array` describes both the old and the new chunks.
            _ => memory_needs(
                array,
                dtype,
                &source.read_unit(),
                Some(array),
                job.translated.memory_limit(),
                job.workspace.is_remote,
            ),
        };
        self.rechunk_numbers(step, array, &source, &needs, stage)
    }

    /// Writes an array of numbers from `source`, block by block. If the journal shows that the
    /// array was begun earlier, it resumes there.
    fn rechunk_numbers(
        &mut self,
        step: &Step,
        array: &ArrayMeta,
        source: &Arc<dyn DenseSource>,
        needs: &MemoryNeeds,
        stage: &Stage,
    ) -> Result<()> {
        let job = self.job;
        let path = step.path.as_str();
        let dtype = source.dtype();
        // `passes` says how the array is cut into blocks.
        let passes = job.passes(step, array, dtype, &source.read_unit(), needs);
        let work = job.chunk_work(path, array, &**source, self.writer)?;
        // The grid coordinates of the chunk to go on from, or `None` to start at the beginning.
        let mut resume_at = None;
        if let Some(journal) = &mut self.journal {
            // The saved position counts only if the blocks are the same as then. Other blocks give
            // the chunks in another order, so the array must start again.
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
        // A digest is of use only if it covers all values, as INPUT has them.
        let wants_digest =
            resume_at.is_none() && job.reencoding_of(path).is_none() && self.digests.is_some();
        let mut watcher = ArrayWatcher {
            job,
            shape: &array.shape,
            dtype,
            stage,
            journal: self.journal.as_deref_mut(),
            digest: wants_digest.then(Digest::default),
            moved: None,
        };
        let whole = ArrayWriting::whole(path, array, &**source, &passes);
        let writing = ArrayWriting {
            resume_at: resume_at.as_deref(),
            ..job.writing(whole, needs, &work)
        };
        writing.run(self.to, self.writer, &mut watcher)?;
        let known = match (watcher.digest, watcher.moved) {
            (Some(digest), Some(form)) => KnownDigest::Chunks(Box::new(form), digest),
            (Some(digest), None) if matches!(work, ChunkWork::EncodeAll) => {
                KnownDigest::Values(digest)
            }
            _ => return Ok(()),
        };
        if let Some(digests) = &mut self.digests {
            digests.insert(path.to_owned(), known);
        }
        Ok(())
    }

    /// Writes an array that cannot be rechunked as numbers, such as one of texts or compounds. It
    /// is read and written in boxes that fit in memory.
    fn write_any_type(&mut self, path: &str, array: &ArrayMeta, stage: &Stage) -> Result<()> {
        let job = self.job;
        let wants_digest = self.digests.is_some() && array.data_type.number().is_none();
        let mut digest = wants_digest.then(Digest::default);
        let was_read_whole = job.read_each_box(path, array, |region, values| {
            self.writer.put_values(path, region, &values)?;
            if let Some(sum) = &mut digest {
                let digest_of_box = || digest_of_values(array, region, &values);
                match job.workspace.pool.install(digest_of_box) {
                    Some(part) => *sum += part,
                    // Values that may hold references to other nodes have no digest.
                    None => digest = None,
                }
            }
            let bytes = volume(&extent(region)) * value_bytes(array);
            stage.advance(bytes * (READING + WRITING));
            Ok(())
        })?;
        if was_read_whole && let (Some(digests), Some(digest)) = (&mut self.digests, digest) {
            digests.insert(path.to_owned(), KnownDigest::Values(digest));
        }
        Ok(())
    }
}
