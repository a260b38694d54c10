//! What a cluster's worker does with a task.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};

use chunkbench_storage::format::{self, Destination};
use chunkbench_storage::host;
use chunkbench_storage::store::{self, Store, child};

use super::cluster::TASK_POLL;
use super::job::Job;
use super::matrices::Staged;
use super::output::Output;
use super::place::Place;
use super::progress::Meter;
use super::task::{SPILL, TRY, Task, Work};
use super::write::Writing;
use crate::rewrite::{ArrayWriting, Watcher};
use crate::source::Medium;
use crate::{Error, Result, Stop};

struct Unwatched;

impl Watcher for Unwatched {
    fn read(&mut self, _: &[Range<u64>], _: &[u8]) {}

    fn stored(&mut self, _: u64, _: Option<&[u64]>) -> Result<()> {
        Ok(())
    }
}

/// Does a task that `apply --scheduler` has sent as JSON.
pub fn apply_task(json: &str, stop: &Stop) -> Result<()> {
    let mut task: Task = serde_json::from_str(json).map_err(|error| {
        Error::invalid(format!("it cannot read its task: {error}"))
            .with_fix("install the same chunkbench everywhere")
    })?;
    task.request.stop = stop.clone();
    let job = Job::plan(&task.request)?;
    let place = Place::of_output(
        &job.output,
        job.target.dataset.format,
        job.request.input.access,
        stop,
    )?;
    let marker = child(&place.scratch, TRY);
    let is_wanted = || {
        Ok::<_, Error>(
            place
                .store
                .get(&marker)?
                .is_some_and(|found| *found == *task.attempt.as_bytes()),
        )
    };
    let attempt = if is_wanted()? {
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
    let scratch = match &task.work_dir {
        Some(folder) => (
            store::open(&folder.as_str().into(), job.request.input.access, stop)?,
            String::new(),
        ),
        None => (place.store.clone(), place.scratch.clone()),
    };
    let (sender, ended) = mpsc::channel::<()>();
    std::thread::scope(|threads| {
        let is_wanted = &is_wanted;
        threads.spawn(move || {
            while ended.recv_timeout(TASK_POLL) == Err(RecvTimeoutError::Timeout) {
                if is_wanted() == Ok(false) {
                    stop.request();
                }
            }
        });
        let done = work(&job, &output, scratch, &task.work);
        drop(sender);
        done
    })
}

fn work(
    job: &Job,
    output: &Output,
    (scratch, prefix): (Arc<dyn Store>, String),
    work: &Work,
) -> Result<()> {
    let (store, key) = output.writable();
    let dataset = &job.target.dataset;
    let to = Destination {
        store: &store,
        key: &key,
        workspace: &job.workspace,
        partial: None,
        consolidated: false,
    };
    let mut writer = format::writer(dataset.format).create(&to, dataset, job.source.original())?;
    let array = |step: usize| {
        dataset
            .arrays()
            .nth(step)
            .ok_or_else(|| Error::invalid("INPUT has changed"))
    };
    match work {
        Work::Check { dataset } if *dataset != job.dataset_digest() => {
            return Err(Error::invalid("it finds another dataset at INPUT")
                .with_fix("give all workers the same INPUT and the same chunkbench"));
        }
        Work::Check { .. } if !store::has_marker(&*scratch, &prefix)? => {
            return Err(Error::invalid(format!(
                "it does not reach the scratch in {}",
                scratch.location(&prefix)
            ))
            .with_fix("choose a --work-dir that all workers share, or leave it out"));
        }
        Work::Check { .. } => {
            let name = format!(
                "probe-{}-{}",
                std::process::id(),
                jiff::Timestamp::now().as_nanosecond()
            );
            let probes = [
                (&output.place.store, child(&output.place.scratch, &name)),
                (&scratch, child(&prefix, &name)),
            ];
            return probes.iter().try_for_each(|(store, key)| {
                store.put(key, b"reached").and_then(|()| store.delete(key))
            });
        }
        &Work::Step(step) => {
            let meter = Meter::new(0, &|_| {});
            let mut writing = Writing {
                job,
                to: &to,
                writer: &mut *writer,
                staged: Staged::new(),
                journal: None,
                cluster: None,
                digests: None,
            };
            writing.step(step, array(step)?.1, &meter.stage(String::new(), 0))?;
        }
        Work::Blocks {
            step,
            passes,
            to_spill,
            to_write,
        } => {
            let (path, array) = array(*step)?;
            let (source, written) = (job.source.numbers(path)?, job.written_chunks(path, array)?);
            let writing = ArrayWriting {
                written: written.as_ref(),
                to_spill: to_spill.clone(),
                to_write: to_write.clone(),
                shared_scratch: Some(Medium::Objects(scratch, child(&prefix, SPILL))),
                ..ArrayWriting::whole(path, array, &*source, passes)
            };
            writing.run(&to, &mut *writer, &mut Unwatched)?;
        }
    }
    writer.flush()?;
    // What this machine has written must not be lost with it once the task counts as done.
    output
        .place
        .store
        .path(&output.place.scratch)
        .map_or(Ok(()), |folder| host::disk::sync(&folder))
}
