//! Sharing the work among the workers of a Dask cluster. Dask does the scheduling: a small Python
//! program hands it our tasks, each of which runs this program on a worker.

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

use super::job::{Job, Way, numbers_in, too_little_memory};
use super::journal::{Journal, Position};
use super::place::{self, Place};
use super::progress::{READING, Stage, WRITING};
use super::task::{SPILL, TRY, Task, VERSION, Work};
use crate::python::{Environment, Origin};
use crate::rewrite::rechunking;
use crate::{Error, ErrorKind, Result, Stop};

const DRIVER: &str = include_str!("../../../python/share_work.py");
/// `python -c` would import from the working folder, whose files are not the user's choice of a program.
const START: &str = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop())";
/// An array that was not chosen is not worth a task's start unless it is this large.
const LEAST_SHARED_BYTES: u64 = 16 * MIB;
/// Tasks are few and large, but enough of them that a slow or lost one holds up little.
const TASKS_PER_THREAD: u64 = 4;
const POLL: Duration = Duration::from_millis(50);
/// How often a task looks whether it is still wanted.
pub(super) const TASK_POLL: Duration = Duration::from_millis(500);

/// A line from the Python program. Each sets only its own fields.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    error: Option<String>,
    fix: Option<String>,
    /// The most threads of one worker, and those of all.
    threads: u64,
    all_threads: u64,
    /// The place of a task that is done.
    done: Option<usize>,
}

pub(super) struct Cluster {
    process: Child,
    requests: ChildStdin,
    replies: Receiver<Reply>,
    stop: Stop,
    /// The memory of one task, which is a worker's share for one thread.
    memory: u64,
    threads: u64,
    all_threads: u64,
    /// What all tasks share, the store and prefix of OUTPUT's scratch, and any scratch in `--work-dir`.
    task: Option<Task>,
    scratch: Option<(Arc<dyn Store>, String)>,
    work_dir: Option<Scratch>,
}

impl Cluster {
    /// Connects to the scheduler, and refuses a job that it cannot share.
    pub(super) fn connect(job: &Job, address: &str) -> Result<Self> {
        if job.target.dataset.format.features().one_file {
            return Err(
                Error::invalid("several machines cannot write one HDF5 file")
                    .with_fix("write Zarr, or leave out --scheduler"),
            );
        }
        let python = match job.request.python.as_ref() {
            Some(Environment {
                origin: Origin::Path(path),
                ..
            }) => path,
            _ => "python3",
        };
        // In a group of its own, so that Ctrl-C reaches only us.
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
            let lines = BufReader::new(output)
                .lines()
                .map_while(std::result::Result::ok);
            lines
                .filter_map(|line| serde_json::from_str(&line).ok())
                .try_for_each(|reply| sender.send(reply))
        });
        let (stop, memory) = (job.workspace.stop.clone(), job.workspace.memory);
        let mut cluster = Self {
            process,
            requests,
            replies,
            stop,
            memory,
            threads: 1,
            all_threads: 1,
            task: None,
            scratch: None,
            work_dir: None,
        };
        let reply = cluster.ask(
            &json!({"connect": address, "version": VERSION}),
            &mut |_| Ok(()),
        )?;
        (cluster.threads, cluster.all_threads) = (reply.threads.max(1), reply.all_threads.max(1));
        cluster.memory = memory / cluster.threads;
        for step in &job.steps {
            if let Way::Rewrite(_, needs) = &step.way
                && needs.least_memory() > cluster.memory
            {
                let what = format!(
                    "with a task on each of a worker's {} threads, it needs",
                    cluster.threads
                );
                return Err(too_little_memory(
                    &step.path,
                    &what,
                    needs.least_memory() * cluster.threads,
                    memory,
                ));
            }
        }
        Ok(cluster)
    }

    /// Sends a request, and gives its last reply. `on_done` is told of each task that ends before that.
    fn ask(
        &mut self,
        request: &Value,
        on_done: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<Reply> {
        // If this fails the program has ended, which the wait below reports.
        let _ = writeln!(self.requests, "{request}");
        loop {
            self.stop.check()?;
            match self.replies.recv_timeout(POLL) {
                Ok(Reply {
                    error: Some(cause),
                    fix,
                    ..
                }) => {
                    return Err(fix
                        .iter()
                        .fold(Error::new(ErrorKind::Store, cause), Error::with_fix));
                }
                Ok(Reply {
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

    /// Fails unless every worker reaches INPUT, OUTPUT and the scratch.
    pub(super) fn check(&mut self, job: &Job, output: &Place) -> Result<()> {
        let (marker, attempt) = (
            child(&output.scratch, TRY),
            format!("{} {}", std::process::id(), jiff::Timestamp::now()),
        );
        let earlier = output.store.get(&marker)?.is_some();
        output.store.put(&marker, attempt.as_bytes())?;
        self.scratch = Some((output.store.clone(), output.scratch.clone()));
        if earlier {
            // The tasks of a killed try end once they have seen that another has begun.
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
            work_dir = Some(
                store.location(
                    self.work_dir
                        .insert(Scratch::take_over(store.clone(), &name)?)
                        .key(),
                ),
            );
        }
        let task = Task {
            request,
            attempt,
            work_dir,
            work: Work::Check {
                dataset: job.dataset_digest(),
            },
        };
        self.task = Some(task.clone());
        self.ask(&json!({"everywhere": task}), &mut |_| Ok(()))
            .map(drop)
    }

    fn run(
        &mut self,
        works: Vec<Work>,
        on_done: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let tasks: Vec<Task> = works
            .into_iter()
            .filter_map(|work| {
                Some(Task {
                    work,
                    ..self.task.clone()?
                })
            })
            .collect();
        self.ask(&json!({"tasks": tasks}), on_done).map(drop)
    }

    /// Has the workers take a step. It returns false, and does nothing, if this process should take the step itself.
    pub(super) fn take_on(
        &mut self,
        job: &Job,
        step: usize,
        array: &ArrayMeta,
        journal: &mut Journal,
        stage: &Stage,
    ) -> Result<bool> {
        let (planned, is_chosen) = (&job.steps[step], |path| {
            job.target
                .changes
                .iter()
                .any(|change| change.parts.contains(path))
        });
        // A matrix that changes its encoding lies in this machine's scratch.
        if job.reencoded(&planned.path).is_some()
            || (planned.bytes < LEAST_SHARED_BYTES && !is_chosen(&planned.path))
        {
            return Ok(false);
        }
        let (Way::Rewrite(grain, needs), Some(dtype)) = (&planned.way, numbers_in(array)) else {
            return self
                .run(vec![Work::Step(step)], &mut |_| Ok(()))
                .map(|()| true);
        };
        let passes =
            rechunking(&array.shape, dtype, grain, &array.layout).plan(needs.room(self.memory, 1));
        // Scratch in --work-dir does not outlive a try.
        let kept = self.work_dir.is_none();
        journal.advance(|position| {
            if position.passes.as_ref() != Some(&passes) {
                *position = Position {
                    steps: position.steps,
                    passes: Some(passes.clone()),
                    ..Position::default()
                };
            }
            position.spilled.retain(|_| kept);
        })?;
        let tasks = self.all_threads * TASKS_PER_THREAD;
        for spilling in [true, false] {
            let Some(blocks) = (if spilling {
                passes.spill.as_ref()
            } else {
                Some(&passes.write)
            }) else {
                continue;
            };
            let done = if spilling {
                &journal.position().spilled
            } else {
                &journal.position().written
            };
            let ranges = share(blocks.count(), blocks.per_shard(), done, tasks);
            let work = |range: &Range<u64>| {
                let (to_spill, to_write) = if spilling {
                    (range.clone(), 0..0)
                } else {
                    (0..0, range.clone())
                };
                Work::Blocks {
                    step,
                    passes: passes.clone(),
                    to_spill,
                    to_write,
                }
            };
            let weight = if spilling {
                READING
            } else {
                WRITING + READING * u64::from(passes.spill.is_none())
            };
            self.run(ranges.iter().map(work).collect(), &mut |task| {
                let range = ranges[task].clone();
                stage.advance(planned.bytes / blocks.count() * (range.end - range.start) * weight);
                journal.advance(|position| {
                    if spilling {
                        &mut position.spilled
                    } else {
                        &mut position.written
                    }
                    .extend(range);
                })?;
                journal.save()
            })?;
        }
        if passes.spill.is_some() {
            // The step must count as done before its scratch is gone.
            journal.advance(|position| {
                *position = Position {
                    steps: step + 1,
                    ..Position::default()
                }
            })?;
            journal.save()?;
            self.work_dir
                .iter()
                .try_for_each(|scratch| scratch.store().delete(&child(scratch.key(), SPILL)))?;
            self.scratch
                .iter()
                .try_for_each(|(store, prefix)| store.delete(&child(prefix, SPILL)))?;
        }
        Ok(true)
    }
}

/// Cuts the blocks that are not done into about this many runs, each made of whole groups of `together` blocks.
fn share(count: u64, together: u64, done: &BTreeSet<u64>, tasks: u64) -> Vec<Range<u64>> {
    let longest = (count / together).div_ceil(tasks) * together;
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for start in (0..count)
        .step_by(together as usize)
        .filter(|start| !done.contains(start))
    {
        match ranges.last_mut() {
            Some(last) if last.end == start && last.end - last.start < longest => {
                last.end += together
            }
            _ => ranges.push(start..start + together),
        }
    }
    ranges
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Tasks that still run end when they see this. If it fails, the next try tells them.
        if let Some((store, prefix)) = &self.scratch {
            let _ = store.delete(&child(prefix, TRY));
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
        assert_eq!(share(12, 2, &BTreeSet::new(), 3), [0..4, 4..8, 8..12]);
        assert_eq!(
            share(12, 2, &BTreeSet::from([2, 3, 10, 11]), 3),
            [0..2, 4..8, 8..10]
        );
    }
}
