//! One run in progress: its stores, layouts, readers and cases, and taking a sample of a case.
//! What to measure, and in which order, is decided elsewhere.

mod copies;
mod places;
mod readers;
mod record;
mod sample;
mod work_dir;

use std::collections::HashMap;

use chunkbench_model::grid::Selection;
use chunkbench_model::record::{Basis, Case, Status};
use chunkbench_model::shape::{Dims, Shape, join};
use chunkbench_model::units;
use chunkbench_model::workload::{Job, Workload};

use crate::host::page_cache::Cache;
use crate::oracle::{self, Expected};
use crate::reader::Kind;
use crate::spec::Spec;
use crate::store::Link;
use crate::subject::Subject;
use crate::workspace::Workspace;
use crate::{Error, ErrorKind, Event, Report, Result};
use chunkbench_model::codec::Codec;
use chunkbench_model::layout::MAX_CHUNKS;
use copies::Copy;
use places::Place;
use readers::Started;

pub(crate) use places::workspace;

/// What a case is made of. The numbers are places in the session's lists.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub(crate) copy: usize,
    pub(crate) task: usize,
    pub(crate) reader: usize,
    pub(crate) link: Option<Link>,
    pub(crate) cache: Cache,
    pub(crate) read_chunks: Option<Shape>,
    pub(crate) workers: u64,
    pub(crate) threads_per_worker: u64,
    pub(crate) in_flight: u64,
    /// How the workload's figures follow from the task's, where that is only a part of it.
    pub(crate) scale: Option<Scale>,
}

/// What the figures of a part of a workload are multiplied by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scale {
    pub(crate) time: f64,
    pub(crate) requests: f64,
    pub(crate) bytes: f64,
    pub(crate) blocks: f64,
}

impl Scale {
    pub(crate) const NONE: Self = Self { time: 1.0, requests: 1.0, bytes: 1.0, blocks: 1.0 };
}

/// A workload on the subject.
struct Task {
    name: String,
    weight: f64,
    /// Its error is why it does not apply.
    job: Result<Job>,
    expected: Option<Expected>,
}

pub(crate) struct Session<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) subject: &'a Subject,
    pub(crate) workspace: Workspace,
    pub(crate) report: Report,
    /// Memory that holds the source's values, and is no part of any sample's peak.
    pub(crate) held_mb: f64,
    /// One for each case of the report.
    setups: Vec<Setup>,
    // Readers go before the stores, so that no process still reads what is being removed.
    readers: Vec<Started>,
    tasks: Vec<Task>,
    copies: Vec<Copy>,
    places: Vec<Place>,
    /// The seconds that each case's last sample took in all.
    costs: HashMap<usize, f64>,
    shares: HashMap<(bool, Codec), f64>,
    round: u32,
    on_event: &'a mut dyn FnMut(Event),
}

impl<'a> Session<'a> {
    /// Opens the stores, and writes nothing yet.
    pub(crate) fn new(
        spec: &'a Spec,
        subject: &'a Subject,
        workspace: Workspace,
        on_event: &'a mut dyn FnMut(Event),
    ) -> Result<Self> {
        let (report, places) = (Report(record::start(spec, subject)), Place::open_all(spec, subject)?);
        let (setups, readers, tasks, copies, costs, shares) = Default::default();
        Ok(Self {
            spec,
            subject,
            workspace,
            report,
            held_mb: 0.0,
            setups,
            readers,
            tasks,
            copies,
            places,
            costs,
            shares,
            round: 0,
            on_event,
        })
    }

    pub(crate) fn emit(&mut self, event: Event) {
        (self.on_event)(event);
    }

    /// Adds what qualifies the run's numbers to its result.
    pub(crate) fn note(&mut self, note: String) {
        if !self.report.0.notes.contains(&note) {
            self.report.0.notes.push(note);
        }
    }

    pub(crate) fn setup(&self, case: usize) -> &Setup {
        &self.setups[case]
    }

    pub(crate) fn last_cost(&self, case: usize) -> f64 {
        self.costs.get(&case).copied().unwrap_or(0.0)
    }

    /// Drops all samples, so that an error ends the run with no result.
    pub(crate) fn forget_samples(&mut self) {
        self.report.0.cases.iter_mut().for_each(|case| case.samples.clear());
    }

    /// The cases that can still be measured.
    pub(crate) fn live(&self) -> Vec<usize> {
        (0..self.setups.len()).filter(|&case| self.report.0.cases[case].status == Status::Ok).collect()
    }

    /// Adds a workload. One that does not apply skips its cases, and any other error ends the run.
    pub(crate) fn add_task(&mut self, workload: &Workload, weight: f64, job: Result<Job>) -> Result<usize> {
        if let Some(error) = job.as_ref().err().filter(|error| error.kind() != ErrorKind::Unsupported) {
            return Err(error.clone());
        }
        let name = workload.to_string();
        Ok(self.tasks.iter().position(|task| task.name == name && task.job == job).unwrap_or_else(|| {
            self.tasks.push(Task { name, weight, job, expected: None });
            self.tasks.len() - 1
        }))
    }

    /// The case that a setup makes, with each setting left empty that does not apply to it.
    pub(crate) fn describe(&self, setup: &Setup) -> Case {
        let (copy, task, Started { kind, environment, .. }) =
            (&self.copies[setup.copy], &self.tasks[setup.task], &self.readers[setup.reader]);
        let (place, spec, dask) = (&self.places[copy.place], self.spec, *kind == Kind::Dask);
        let through_us = setup.link.is_some() || spec.count_requests || place.is_memory();
        let own_cluster = dask && spec.scheduler.is_none();
        Case {
            layout: copy.stored_array.layout.saved(),
            store: place.name.clone().into(),
            network: setup.link.as_ref().map_or("none".into(), Link::to_string),
            in_flight: (*kind == Kind::Native || (kind.is_python() && through_us)).then_some(setup.in_flight),
            cache: match (place.is_folder(), place.is_memory()) {
                (false, true) if spec.caches.is_empty() => Cache::Warm.to_string(),
                (true, _) | (false, true) => setup.cache.to_string(),
                (false, false) => String::new(),
            },
            reader: kind.to_string(),
            python: environment.as_ref().map(|environment| environment.name.clone()).unwrap_or_default(),
            read_chunks: setup.read_chunks.as_ref().map_or("default".into(), Shape::to_string),
            workers: (own_cluster || !dask).then_some(setup.workers),
            threads_per_worker: own_cluster.then_some(setup.threads_per_worker),
            processes: own_cluster.then_some(!spec.no_processes),
            workload: task.name.clone(),
            weight: task.weight,
            current: copy.choice.current,
            basis: if setup.scale.is_some() { Basis::Scaled } else { self.subject.basis() },
            ..Case::default()
        }
    }

    /// Adds a case, which is skipped if it cannot work.
    pub(crate) fn add_case(&mut self, setup: Setup) -> usize {
        let mut case = self.describe(&setup);
        match self.admissible(&setup, &case) {
            Ok(job) => {
                let values = job.values();
                case.selected_bytes = (values > 0).then(|| self.subject.data.dtype().bytes(values));
                case.result_shape = join(&job.result_shape());
            }
            Err(error) => (case.status, case.reason) = (Status::Skipped, error.one_line()),
        }
        self.copies[setup.copy].fill_in(&mut case, &self.places);
        self.report.0.cases.push(case);
        self.setups.push(setup);
        self.setups.len() - 1
    }

    /// Gives a case another copy of its layout, or another part of its workload. Its samples go,
    /// since they would pass for the new ones'.
    pub(crate) fn replace_case(&mut self, case: usize, setup: Setup) {
        self.add_case(setup);
        self.report.0.cases.swap_remove(case);
        self.setups.swap_remove(case);
    }

    fn admissible(&self, setup: &Setup, case: &Case) -> Result<&Job> {
        let copy = &self.copies[setup.copy];
        copy.choice.refusal.clone().map_or(Ok(()), Err)?;
        let job = self.tasks[setup.task].job.as_ref().map_err(Error::clone)?;
        let (block, shape) = (self.block(setup), &copy.stored_array.shape);
        let blocks = |step: &Selection| step.cell_count(&block);
        let (cause, fix) = match copy.stored_array.layout.encoding.major() {
            _ if case.cache == "cold" && self.places[copy.place].is_memory() => {
                ("the memory store has no page cache to empty".to_owned(), "use a folder")
            }
            Some(major) if block[1 - major] < shape[1 - major] => (
                format!(
                    "read chunks {} split axis {}, which {} cannot",
                    case.read_chunks,
                    1 - major,
                    case.layout.encoding
                ),
                "use -1 on that axis",
            ),
            _ if !job.batch && job.steps.iter().map(blocks).any(|count| count > MAX_CHUNKS) => (
                format!("read chunks {} make over {} blocks", case.read_chunks, units::count(MAX_CHUNKS)),
                "use larger read chunks",
            ),
            _ => return Ok(job),
        };
        Err(Error::invalid(cause).with_fix(fix))
    }

    /// The read chunks as lengths.
    fn block(&self, setup: &Setup) -> Dims {
        let stored_array = &self.copies[setup.copy].stored_array;
        let asked = setup.read_chunks.as_ref().and_then(|shape| shape.clip(&stored_array.shape).ok());
        asked.unwrap_or_else(|| stored_array.layout.default_block(&stored_array.shape))
    }

    /// Computes the answers that these cases need, from the source.
    pub(crate) fn find_answers(&mut self, cases: &[usize]) -> Result<()> {
        let mut tasks: Vec<usize> = cases
            .iter()
            .map(|&case| self.setups[case].task)
            .filter(|&task| self.tasks[task].expected.is_none())
            .collect();
        tasks.sort_unstable();
        tasks.dedup();
        tasks.retain(|&task| self.tasks[task].job.is_ok());
        let jobs: Vec<&Job> = tasks.iter().filter_map(|&task| self.tasks[task].job.as_ref().ok()).collect();
        for (task, answer) in tasks.into_iter().zip(oracle::answers(&self.subject.data.source, &jobs, &self.workspace)?)
        {
            match answer {
                Ok(expected) => self.tasks[task].expected = Some(expected),
                Err(error) => {
                    self.give_up_all(&error, |setup| setup.task == task);
                    self.tasks[task].job = Err(error);
                }
            }
        }
        Ok(())
    }

    /// Skips or fails a case.
    fn give_up(&mut self, case: usize, error: &Error) {
        let case = &mut self.report.0.cases[case];
        (case.status, case.reason) =
            (if error.kind() == ErrorKind::Unsupported { Status::Skipped } else { Status::Failed }, error.one_line());
    }

    fn give_up_all(&mut self, error: &Error, which: impl Fn(&Setup) -> bool) {
        let cases: Vec<usize> = self.live().into_iter().filter(|&case| which(&self.setups[case])).collect();
        for case in cases {
            self.give_up(case, error);
        }
    }

    /// Fails, with the first reason, if no case is left.
    pub(crate) fn require_a_case(&self) -> Result<()> {
        let cases = &self.report.0.cases;
        let Some(first) = cases.first().filter(|_| cases.iter().all(|case| case.status != Status::Ok)) else {
            return Ok(());
        };
        let reason = &cases.iter().find(|case| case.status == Status::Failed).unwrap_or(first).reason;
        Err(match reason.rsplit_once("; ") {
            Some((cause, fix)) => Error::invalid(cause).with_fix(fix),
            None => Error::invalid(reason)
                .with_fix("no case is left to measure: change the workloads, the readers or the layouts"),
        })
    }
}
