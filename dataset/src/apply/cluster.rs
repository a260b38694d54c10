//! Sharing the writing of OUTPUT among the workers of a Dask cluster, for `apply --scheduler`.
//!
//! Dask does the scheduling. A small Python program, the driver, hands it our tasks, each of which
//! runs chunkbench on a worker (see `worker.rs`). We talk to the driver in lines of JSON.
//!
//! A step is the writing of one array. A large array is cut into blocks that fit in memory. If its
//! old and new chunks overlap too much for that, a first pass spills the blocks: it copies them to
//! scratch, uncompressed.
//!
//! A job is the plan of one `apply`. An attempt is one run of `apply`. The scratch prefix is the
//! folder in which `apply` keeps its working files. The journal there records which blocks are
//! done. An array's read unit is the smallest region that is worth reading from it, which is
//! usually one of its chunks.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units::MIB;
use chunkbench_storage::host;
use chunkbench_storage::store::{self, Scratch, Store, child};
use serde::Deserialize;
use serde_json::{Value, json};

use super::job::ApplyJob;
use super::journal::{Journal, Position};
use super::place::{self, OutputPlace};
use super::progress::{READING, Stage, WRITING};
use super::steps::{Method, number_type, too_little_memory};
use super::task::{ATTEMPT_MARKER, SPILL, Task, VERSION, Work};
use crate::python::{Environment, EnvironmentSource};
use crate::rewrite::rechunking;
use crate::values::Passes;
use crate::{Error, ErrorKind, Result, Stop};

/// The source code of the driver.
const DRIVER: &str = include_str!("../../../python/share_work.py");
/// The `python -c` program that runs the driver. It first takes the working folder off the import
/// path, so that no stray file there is run.
const START: &str = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop())";
/// An array that keeps its layout goes to the cluster only if it has at least this size, since
/// starting a task takes time.
const LEAST_SHARED_BYTES: u64 = 16 * MIB;
/// The number of tasks for each thread of the cluster. Tasks are few and large, but there are
/// enough of them that a slow or lost one holds up little.
const TASKS_PER_THREAD: u64 = 4;
/// How often we check for Ctrl-C while we wait for the driver.
const POLL: Duration = Duration::from_millis(50);
/// How often a task checks whether its attempt is still running.
pub(super) const TASK_POLL: Duration = Duration::from_millis(500);

/// One line from the driver. Each kind of reply sets only its own fields.
#[derive(Default, Deserialize)]
#[serde(default)]
struct DriverReply {
    error: Option<String>,
    fix: Option<String>,
    /// The largest number of threads that one worker has.
    threads: u64,
    /// The number of threads of all workers together.
    all_threads: u64,
    /// The index of a task that has just finished.
    done: Option<usize>,
}

/// A connection to a Dask cluster. Dropping it ends the driver and the tasks.
pub(super) struct Cluster {
    /// The driver's process.
    process: Child,
    /// The driver's standard input.
    requests: ChildStdin,
    /// The lines of the driver's standard output, which a thread parses.
    replies: Receiver<DriverReply>,
    stop: Stop,
    /// The memory of one task, which is a worker's share for one thread.
    memory: u64,
    /// The number of threads of all workers together.
    all_threads: u64,
    /// A task with the fields that all tasks share. It is `None` until [`Self::announce_attempt`].
    task_template: Option<Task>,
    /// The store and the key of OUTPUT's scratch prefix. It is `None` until
    /// [`Self::announce_attempt`].
    scratch: Option<(Arc<dyn Store>, String)>,
    /// The scratch folder in `--work-dir`, if that flag was given.
    work_dir: Option<Scratch>,
}

impl Cluster {
    /// Connects to the scheduler, and refuses a job that it cannot share.
    pub(super) fn connect(job: &ApplyJob, address: &str) -> Result<Self> {
        if job.target.dataset.format.features().one_file {
            return Err(
                Error::invalid("several machines cannot write one HDF5 file")
                    .with_fix("write Zarr, or leave out --scheduler"),
            );
        }
        let python = match job.request.python.as_ref() {
            Some(Environment {
                origin: EnvironmentSource::Path(path),
                ..
            }) => path,
            _ => "python3",
        };
        // The driver gets its own process group, so that Ctrl-C reaches only us.
        let mut command = Command::new(python);
        host::process::in_own_group(&mut command);
        let spawned = command
            .args(["-c", START, DRIVER])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn();
        let mut process = spawned.map_err(|error| {
            Error::invalid(format!("cannot run {python}: {error}"))
                .with_fix("name a Python that has distributed with --python")
        })?;
        let (Some(requests), Some(output)) = (process.stdin.take(), process.stdout.take()) else {
            unreachable!("both were piped")
        };
        let (sender, replies) = mpsc::channel();
        std::thread::spawn(move || {
            for line in BufReader::new(output)
                .lines()
                .map_while(std::result::Result::ok)
            {
                let Ok(reply) = serde_json::from_str(&line) else {
                    continue;
                };
                let sent = sender.send(reply);
                if sent.is_err() {
                    break;
                }
            }
        });
        let memory = job.workspace.memory;
        let mut cluster = Self {
            process,
            requests,
            replies,
            stop: job.workspace.stop.clone(),
            memory,
            all_threads: 1,
            task_template: None,
            scratch: None,
            work_dir: None,
        };
        let reply = cluster.ask(
            &json!({"connect": address, "version": VERSION}),
            &mut |_| Ok(()),
        )?;
        let threads = reply.threads.max(1);
        cluster.all_threads = reply.all_threads.max(1);
        cluster.memory = memory / threads;
        for step in &job.steps {
            if let Method::Rewrite(_, needs) = &step.method
                && needs.least_memory() > cluster.memory
            {
                let what = format!("with a task on each of a worker's {threads} threads, it needs");
                return Err(too_little_memory(
                    &step.path,
                    &what,
                    needs.least_memory() * threads,
                    memory,
                ));
            }
        }
        Ok(cluster)
    }

    /// Sends a request to the driver, and returns the final reply. `on_done` is called with the
    /// index of each task that finishes before that.
    fn ask(
        &mut self,
        request: &Value,
        on_done: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<DriverReply> {
        // If this fails the driver has ended, which the loop below reports.
        let _ = writeln!(self.requests, "{request}");
        loop {
            self.stop.check()?;
            match self.replies.recv_timeout(POLL) {
                Ok(DriverReply {
                    error: Some(cause),
                    fix,
                    ..
                }) => {
                    let error = Error::new(ErrorKind::Store, cause);
                    return Err(match fix {
                        Some(fix) => error.with_fix(fix),
                        None => error,
                    });
                }
                Ok(DriverReply {
                    done: Some(task), ..
                }) => on_done(task)?,
                Ok(reply) => return Ok(reply),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::invalid("the Python program that talks to the scheduler has ended").with_fix(
                        "check that `python3 -c \"import distributed\"` works, or name another Python with --python",
                    ));
                }
            }
        }
    }

    /// Writes a marker object that names this attempt. Tasks run only while that marker is there.
    /// Then has every worker check that it reaches INPUT, OUTPUT and the scratch, and fails if one
    /// does not.
    pub(super) fn announce_attempt(&mut self, job: &ApplyJob, output: &OutputPlace) -> Result<()> {
        let marker = child(&output.scratch, ATTEMPT_MARKER);
        let attempt = format!("{} {}", std::process::id(), jiff::Timestamp::now());
        let had_earlier_attempt = output.store.get(&marker)?.is_some();
        output.store.put(&marker, attempt.as_bytes())?;
        self.scratch = Some((output.store.clone(), output.scratch.clone()));
        if had_earlier_attempt {
            // The tasks of a killed attempt end once they have seen the new marker.
            std::thread::sleep(3 * TASK_POLL);
        }
        let request = job.request.for_worker(job.workspace.memory)?;
        let mut work_dir = None;
        if let Some(folder) = &job.request.resources.work_dir {
            let store = store::open(
                &StoreUrl::of_dataset(&folder.to_string_lossy()),
                job.request.input.access,
                &self.stop,
            )?;
            let name = format!(
                "{:016x}",
                chunkbench_model::random::digest(&output.store.location(&output.key))
            );
            let scratch = self
                .work_dir
                .insert(Scratch::take_over(store.clone(), &name)?);
            work_dir = Some(store.location(scratch.key()));
        }
        let task = Task {
            request,
            attempt,
            work_dir,
            work: Work::Check {
                dataset: job.dataset_digest(),
            },
        };
        self.task_template = Some(task.clone());
        self.ask(&json!({"everywhere": task}), &mut |_| Ok(()))
            .map(drop)
    }

    /// Runs one task for each of `works`, and waits for all. `on_done` is as in [`Cluster::ask`].
    fn run_tasks(
        &mut self,
        works: Vec<Work>,
        on_done: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let tasks: Vec<Task> = works
            .into_iter()
            .filter_map(|work| {
                Some(Task {
                    work,
                    ..self.task_template.clone()?
                })
            })
            .collect();
        self.ask(&json!({"tasks": tasks}), on_done).map(drop)
    }

    /// Has the workers write the array of step number `step`, and returns true once they have.
    /// Returns false, having done nothing, if this process should write the array itself.
    pub(super) fn run_step(
        &mut self,
        job: &ApplyJob,
        step: usize,
        array: &ArrayMeta,
        journal: &mut Journal,
        stage: &Stage,
    ) -> Result<bool> {
        let planned = &job.steps[step];
        // A matrix that changes its encoding (dense, CSR or CSC) was converted into this machine's
        // scratch, which the workers cannot reach.
        if job.reencoding_of(&planned.path).is_some() {
            return Ok(false);
        }
        let changes = &job.target.changes;
        let gets_new_layout = || {
            changes
                .iter()
                .any(|change| change.parts.contains(&planned.path))
        };
        if planned.bytes < LEAST_SHARED_BYTES && !gets_new_layout() {
            return Ok(false);
        }
        let (Method::Rewrite(read_unit, needs), Some(dtype)) =
            (&planned.method, number_type(array))
        else {
            // Only an array of numbers that is rewritten can be cut into blocks.
            self.run_tasks(vec![Work::Step(step)], &mut |_| Ok(()))?;
            return Ok(true);
        };
        let threads_per_task = 1;
        let block_memory = needs.block_memory(self.memory, threads_per_task);
        let passes = rechunking(&array.shape, dtype, read_unit, &array.layout).plan(block_memory);
        journal.advance(|position| {
            // Block numbers from another plan mean nothing in this one.
            if position.passes.as_ref() != Some(&passes) {
                *position = Position {
                    steps: position.steps,
                    passes: Some(passes.clone()),
                    ..Position::default()
                };
            }
            // Scratch in --work-dir does not outlive an attempt.
            if self.work_dir.is_some() {
                position.spilled.clear();
            }
        })?;
        self.run_passes(step, planned.bytes, &passes, journal, stage)?;
        if passes.spill.is_some() {
            // The step must count as done before its scratch is gone.
            journal.finish_steps(step + 1)?;
            journal.save()?;
            if let Some(scratch) = &self.work_dir {
                scratch.store().delete(&child(scratch.key(), SPILL))?;
            }
            if let Some((store, prefix)) = &self.scratch {
                store.delete(&child(prefix, SPILL))?;
            }
        }
        Ok(true)
    }

    /// Has the workers spill, and then write, the blocks of a step that the journal does not list
    /// yet. `bytes` is the array's uncompressed size.
    fn run_passes(
        &mut self,
        step: usize,
        bytes: u64,
        passes: &Passes,
        journal: &mut Journal,
        stage: &Stage,
    ) -> Result<()> {
        let tasks = self.all_threads * TASKS_PER_THREAD;
        let mut work_per_byte = READING + WRITING;
        if let Some(blocks) = &passes.spill {
            let ranges = divide_blocks(
                blocks.count(),
                blocks.per_shard(),
                &journal.position().spilled,
                tasks,
            );
            let works = ranges.iter().map(|range| Work::Blocks {
                step,
                passes: passes.clone(),
                to_spill: range.clone(),
                to_write: 0..0,
            });
            self.run_tasks(works.collect(), &mut |task| {
                let range = ranges[task].clone();
                stage.advance(bytes / blocks.count() * (range.end - range.start) * READING);
                journal.advance(|position| position.spilled.extend(range))?;
                journal.save()
            })?;
            work_per_byte = WRITING;
        }
        let blocks = &passes.write;
        let ranges = divide_blocks(
            blocks.count(),
            blocks.per_shard(),
            &journal.position().written,
            tasks,
        );
        let works = ranges.iter().map(|range| Work::Blocks {
            step,
            passes: passes.clone(),
            to_spill: 0..0,
            to_write: range.clone(),
        });
        self.run_tasks(works.collect(), &mut |task| {
            let range = ranges[task].clone();
            stage.advance(bytes / blocks.count() * (range.end - range.start) * work_per_byte);
            journal.advance(|position| position.written.extend(range))?;
            journal.save()
        })
    }
}

/// Divides the blocks `0..count` that are not `done` into about `tasks` ranges. A shard consists of
/// `per_shard` blocks in a row. Each range has whole shards, so that no two tasks write the same
/// one.
fn divide_blocks(count: u64, per_shard: u64, done: &BTreeSet<u64>, tasks: u64) -> Vec<Range<u64>> {
    let longest = (count / per_shard).div_ceil(tasks) * per_shard;
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for start in (0..count)
        .step_by(per_shard as usize)
        .filter(|start| !done.contains(start))
    {
        match ranges.last_mut() {
            Some(last) if last.end == start && last.end - last.start < longest => {
                last.end += per_shard;
            }
            _ => ranges.push(start..start + per_shard),
        }
    }
    ranges
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Running tasks end when they see that the marker is gone. If deleting it fails, the next
        // attempt replaces it.
        if let Some((store, prefix)) = &self.scratch {
            let _ = store.delete(&child(prefix, ATTEMPT_MARKER));
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
        if let Some(scratch) = self.work_dir.take() {
            // If this fails, `clean` can remove it.
            let _ = place::remove_scratch(scratch);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_take_whole_shards_and_leave_out_what_is_done() {
        assert_eq!(
            divide_blocks(12, 2, &BTreeSet::new(), 3),
            [0..4, 4..8, 8..12]
        );
        assert_eq!(
            divide_blocks(12, 2, &BTreeSet::from([2, 3, 10, 11]), 3),
            [0..2, 4..8, 8..10]
        );
    }
}
