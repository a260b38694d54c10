//! The worker's side of `apply --scheduler`: running one task that `cluster.rs` has sent.
//!
//! The worker makes the same plan (the *job*) as the process that sent the task. A task writes one
//! array (a *step*), or some *blocks* of a large one. To *spill* a block is to copy it to scratch,
//! before it is written in the new chunks.
//!
//! An attempt is one run of `apply`. It keeps its working files in a folder, the *scratch prefix*.
//! A *marker* object there names the attempt for as long as its tasks are wanted.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};

use chunkbench_storage::format::{self, Destination};
use chunkbench_storage::host;
use chunkbench_storage::store::{self, Store, child};

use super::cluster::TASK_POLL;
use super::job::ApplyJob;
use super::matrices::StagedParts;
use super::output::Output;
use super::place::OutputPlace;
use super::progress::ProgressMeter;
use super::steps::Method;
use super::task::{ATTEMPT_MARKER, SPILL, Task, Work};
use super::write::{ArrayWatcher, StepWriter};
use crate::rewrite::ArrayWriting;
use crate::values::ScratchPlace;
use crate::{Error, Result, Stop};

/// Runs a task that `apply --scheduler` has sent as JSON. It stops early if the attempt that sent
/// it ends.
pub fn apply_task(json: &str, stop: &Stop) -> Result<()> {
    let mut task: Task = serde_json::from_str(json).map_err(|error| {
        Error::invalid(format!("it cannot read its task: {error}"))
            .with_fix("install the same chunkbench everywhere")
    })?;
    task.request.stop = stop.clone();
    let job = ApplyJob::plan(&task.request)?;
    let place = OutputPlace::of_output(
        &job.output,
        job.target.dataset.format,
        job.request.input.access,
        stop,
    )?;
    let marker = child(&place.scratch, ATTEMPT_MARKER);
    let attempt_is_running = || -> Result<bool> {
        let found = place.store.get(&marker)?;
        Ok(found.is_some_and(|found| *found == *task.attempt.as_bytes()))
    };
    let attempt = if attempt_is_running()? {
        store::find_attempt(&*place.store, &place.scratch)?
    } else {
        None
    };
    let Some(attempt) = attempt else {
        return Err(Error::invalid(format!(
            "it does not reach OUTPUT: {} is not the same there",
            place.store.location(&place.scratch)
        ))
        .with_fix(
            "put OUTPUT on S3, or on a file system that all workers share under the same path",
        ));
    };
    let output = Output::new(place.clone(), &attempt.id, &job)?;
    // With `--work-dir`, that whole folder is the scratch, so the prefix is empty.
    let (scratch, prefix) = match &task.work_dir {
        Some(folder) => (
            store::open(&folder.as_str().into(), job.request.input.access, stop)?,
            String::new(),
        ),
        None => (place.store.clone(), place.scratch.clone()),
    };
    // A second thread watches the marker, until `sender` is dropped.
    let (sender, ended) = mpsc::channel::<()>();
    std::thread::scope(|threads| {
        let attempt_is_running = &attempt_is_running;
        threads.spawn(move || {
            while ended.recv_timeout(TASK_POLL) == Err(RecvTimeoutError::Timeout) {
                if attempt_is_running() == Ok(false) {
                    stop.request();
                }
            }
        });
        let outcome = do_work(&job, &output, scratch, &prefix, &task.work);
        drop(sender);
        outcome
    })
}

/// Does a task's work. Spilled blocks go under `prefix` in the store `scratch`.
fn do_work(
    job: &ApplyJob,
    output: &Output,
    scratch: Arc<dyn Store>,
    prefix: &str,
    work: &Work,
) -> Result<()> {
    let (store, key) = output.write_location();
    let dataset = &job.target.dataset;
    let to = Destination {
        store: &store,
        key: &key,
        workspace: &job.workspace,
        partial: None,
        consolidated: false,
        unchanged: HashSet::new(),
    };
    let mut writer =
        format::writer(dataset.format).create(&to, dataset, job.translated.original())?;
    let array_of_step = |step: usize| {
        dataset
            .arrays()
            .nth(step)
            .ok_or_else(|| Error::invalid("INPUT has changed"))
    };
    // A worker shows no progress, so this meter reports to nobody.
    let meter = ProgressMeter::new(0, &|_| {});
    let stage = meter.stage(String::new(), 0);
    match work {
        Work::Check { dataset } if *dataset != job.dataset_digest() => {
            return Err(Error::invalid("it finds another dataset at INPUT")
                .with_fix("give all workers the same INPUT and the same chunkbench"));
        }
        Work::Check { .. } if !store::has_marker(&*scratch, prefix)? => {
            return Err(Error::invalid(format!(
                "it does not reach the scratch in {}",
                scratch.location(prefix)
            ))
            .with_fix("choose a --work-dir that all workers share, or leave it out"));
        }
        Work::Check { .. } => {
            // Writing and deleting a small object proves that we may write to both places.
            let name = format!(
                "probe-{}-{}",
                std::process::id(),
                jiff::Timestamp::now().as_nanosecond()
            );
            let probes = [
                (&output.place.store, child(&output.place.scratch, &name)),
                (&scratch, child(prefix, &name)),
            ];
            for (store, key) in probes {
                store.put(&key, b"reached")?;
                store.delete(&key)?;
            }
            return Ok(());
        }
        &Work::Step(step) => {
            let mut writing = StepWriter {
                job,
                to: &to,
                writer: &mut *writer,
                staged: StagedParts::new(),
                journal: None,
                cluster: None,
                digests: None,
            };
            let (_, array) = array_of_step(step)?;
            writing.run_step(step, array, &stage)?;
        }
        Work::Blocks {
            step,
            passes,
            to_spill,
            to_write,
        } => {
            let (path, array) = array_of_step(*step)?;
            let source = job.translated.numbers(path)?;
            let chunk_work = job.chunk_work(path, array, &*source, &mut *writer)?;
            let Method::Rewrite(_, needs) = &job.steps[*step].method else {
                return Err(Error::invalid("INPUT has changed"));
            };
            let whole = ArrayWriting::whole(path, array, &*source, passes);
            let writing = ArrayWriting {
                to_spill: to_spill.clone(),
                to_write: to_write.clone(),
                shared_scratch: Some(ScratchPlace::Objects(scratch, child(prefix, SPILL))),
                ..job.writing(whole, needs, &chunk_work)
            };
            let mut watcher = ArrayWatcher {
                job,
                shape: &array.shape,
                dtype: source.dtype(),
                stage: &stage,
                journal: None,
                digest: None,
                moved: None,
            };
            writing.run(&to, &mut *writer, &mut watcher)?;
        }
    }
    writer.flush()?;
    // The disk is synced, so that a task that counts as done survives a crash of this machine.
    if let Some(folder) = output.place.store.path(&output.place.scratch) {
        host::disk::sync(&folder)?;
    }
    Ok(())
}
