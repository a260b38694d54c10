//! A session: a plan while it is carried out, with its written layouts, its running readers and its
//! growing result. Cases, layouts and workloads are known by their indices in the plan. What to
//! measure, and in which order, is decided elsewhere.
//!
//! A **case** is a layout with a store, a reader and a workload, and a **sample** is one timing of
//! a case. A **plan** lists the cases to measure.
//!
//! The **source** holds the values from which every layout is written. INPUT is the user's dataset.
//! The **exact check** compares every value that a case reads with the source.
//!
//! A **reader** is the library whose reads are timed, such as h5py. A **workload** is a pattern of
//! reads, such as `sum_axis0`. Its **job** is its list of selections on this array, with the
//! arithmetic to do on them, and its **right answer** is what that arithmetic gives on the source.
//! To **end** a case is to mark it as skipped or failed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use chunkbench_dataset::python::Environment;
use chunkbench_dataset::python::EnvironmentSource;
use chunkbench_dataset::rewrite::WrittenCopy;
use chunkbench_model::grid::Selection;
use chunkbench_model::random::hash;
use chunkbench_model::record::UNBUILT_ENVIRONMENT;
use chunkbench_model::workload::WorkloadJob;
use chunkbench_storage::host::page_cache::Cache;
use chunkbench_storage::store::LinkLog;

use super::expected::Expected;
use super::layouts::WrittenLayouts;
use super::readers::RunningReaders;
use super::record::Record;
use super::report::{Event, Report};
use super::{decoding, input_decoding, oracle};
use crate::plan::{Plan, PlannedCase, PlannedReader};
use crate::reader::{Reader, ReaderContext, SampleRequest};
use crate::{Error, ErrorKind, Result};

/// Everything that is needed to take samples of a plan's cases.
pub(crate) struct Session<'a> {
    /// What to measure. A case has the same index in the plan and in `record`.
    pub(crate) plan: Plan,
    /// The result so far.
    pub(crate) record: Record,
    // The readers are dropped before the layouts, so that no process still reads what is being
    // removed.
    pub(crate) readers: RunningReaders,
    pub(crate) layouts: WrittenLayouts<'a>,
    /// The right answer of each workload that has been computed.
    pub(super) answers: HashMap<usize, Rc<Expected>>,
    /// The cases that have passed the exact check.
    pub(super) checked: HashSet<usize>,
    /// The cases whose right answers are not computed, to save time. What they read is not checked.
    pub(super) only_timed: HashSet<usize>,
    /// `None` until our decoding of INPUT has been compared with a library's. Then it is a note on
    /// what could not be compared, which is empty if everything was.
    pub(super) unchecked_input: Option<String>,
    /// The attributes by which xarray masks and scales INPUT's values, such as `scale_factor`.
    /// Empty unless xarray is among the readers.
    decoding: BTreeMap<&'static str, f64>,
    /// The MiB of memory in which this process holds the source's values. They are subtracted from
    /// the peak memory of readers that run in this process.
    pub(crate) held_mb: f64,
    /// Picks the latencies that a simulated link draws. Samples that are to be compared get the
    /// same number, so that chance favours none of them.
    pub(super) link_draw: u64,
    /// Whether a time on a link with a tail is corrected for the luck of its draws.
    pub(super) evens_out_luck: bool,
    /// Receives the messages about progress.
    pub(super) on_event: &'a mut dyn FnMut(Event),
}

impl<'a> Session<'a> {
    /// A session that has written nothing and started no reader yet.
    pub(crate) fn new(
        mut plan: Plan,
        mut record: Record,
        layouts: WrittenLayouts<'a>,
        readers: ReaderContext,
        on_event: &'a mut dyn FnMut(Event),
    ) -> Self {
        record.run_mut().notes.clone_from(&plan.notes);
        record.run_mut().baseline = plan
            .baseline
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        // The cases are taken out and added again below, so that each also gets its entry in the
        // result.
        let cases = std::mem::take(&mut plan.cases);
        let input = layouts
            .source
            .input
            .as_ref()
            .filter(|_| plan.reading.has_xarray());
        let decoding = input.map(decoding::attributes).unwrap_or_default();
        let mut session = Self {
            plan,
            record,
            readers: RunningReaders {
                context: readers,
                started: Vec::new(),
            },
            layouts,
            answers: HashMap::new(),
            checked: HashSet::new(),
            only_timed: HashSet::new(),
            unchecked_input: None,
            decoding,
            held_mb: 0.0,
            link_draw: 0,
            evens_out_luck: false,
            on_event,
        };
        for case in cases {
            session.add_case(case);
        }
        session
    }

    /// Adds a case to the plan and to the result, and returns its index. A case that cannot work is
    /// added as skipped.
    pub(crate) fn add_case(&mut self, case: PlannedCase) -> usize {
        self.plan.cases.push(case.clone());
        self.replace_case(self.plan.cases.len() - 1, case);
        self.plan.cases.len() - 1
    }

    /// Replaces the case at `index` in the plan and in the result, as when `tune` goes on to time a
    /// larger part of a workload. The case's samples and its exact check are forgotten, since they
    /// were of something else.
    pub(crate) fn replace_case(&mut self, index: usize, planned: PlannedCase) {
        let (mut case, skipped) = self.plan.describe(&planned);
        self.layouts.fill_in(&self.plan, planned.layout, &mut case);
        self.record.put(index, case, skipped);
        self.plan.cases[index] = planned;
        self.checked.remove(&index);
        self.only_timed.remove(&index);
    }

    /// Reserves a place in each store for this run's layouts, which must happen before any is
    /// written. If a store makes the times misleading, as a tmpfs does, the result gets a note.
    pub(crate) fn claim_stores(&mut self) -> Result<()> {
        for store in &mut self.layouts.stores {
            store.claim(
                &self.record.run().run_id,
                &self.layouts.workspace.stop,
                self.on_event,
            )?;
            if let Some(note) = store.note(!self.plan.reading.caches.is_empty()) {
                self.record.note(note);
            }
        }
        Ok(())
    }

    /// Writes a layout unless it is in its store already, and enters its location, size and writing
    /// time in its cases. With `only`, just the chunks of those selections are written.
    pub(crate) fn write(
        &mut self,
        layout: usize,
        only: Option<&[Selection]>,
    ) -> Result<WrittenCopy> {
        let written = self.layouts.write(&self.plan, layout, only)?;
        let cases = self.record.run_mut().cases.iter_mut().zip(&self.plan.cases);
        for (case, planned) in cases {
            if planned.layout == layout {
                self.layouts.fill_in(&self.plan, layout, case);
            }
        }
        Ok(written)
    }

    /// Computes the right answers that are still missing of these workloads, which are indices in
    /// the plan. A workload whose answer cannot be computed has its cases ended.
    ///
    /// The answers rest on our own decoding of INPUT, so the first call also compares that decoding
    /// with a library's, and fails if they differ.
    pub(crate) fn find_answers(&mut self, mut workloads: Vec<usize>) -> Result<()> {
        if let (Some(input), None) = (&self.layouts.source.input, &self.unchecked_input) {
            let seed = self.record.run().params.seed;
            let (array, location) = if input.dataset.is_view() {
                input.dataset.as_stored(&input.original.path)?
            } else {
                (input.original.clone(), input.file.location())
            };
            self.unchecked_input = Some(input_decoding::check(
                &array,
                &location,
                seed,
                &self.layouts.workspace,
            )?);
        }
        workloads.sort_unstable();
        workloads.dedup();
        workloads.retain(|workload| {
            !self.answers.contains_key(workload) && self.plan.workloads[*workload].job.is_ok()
        });
        let jobs: Vec<&WorkloadJob> = workloads
            .iter()
            .filter_map(|&workload| self.plan.workloads[workload].job.as_ref().ok())
            .collect();
        let Some(source) = jobs
            .first()
            .map(|job| self.layouts.source.data.source_for(job))
        else {
            return Ok(());
        };
        for (workload, answer) in
            workloads
                .into_iter()
                .zip(oracle::answers(&source, &jobs, &self.layouts.workspace)?)
        {
            match answer {
                Ok(expected) => drop(self.answers.insert(workload, Rc::new(expected))),
                Err(error) => {
                    self.record
                        .end_cases(&error, |case| self.plan.cases[case].workload == workload);
                    self.plan.workloads[workload].job = Err(error);
                }
            }
        }
        Ok(())
    }

    /// Calls `action` with a case's reader, which is started if need be, and with a request: all
    /// that the reader must know to run the case, such as the store, the array and the job.
    pub(super) fn with_reader<T>(
        &mut self,
        case: usize,
        action: impl FnOnce(&mut dyn Reader, &SampleRequest) -> Result<T>,
    ) -> Result<T> {
        let plan = &self.plan;
        let case = &self.plan.cases[case];
        let job = plan.workloads[case.workload]
            .job
            .as_ref()
            .map_err(Error::clone)?;
        let store = self.layouts.store_of(plan, case.layout);
        let array = self.layouts.array(plan, case.layout);
        let link_seed = hash(self.record.run().params.seed, self.link_draw);
        let link_log = (case.link.as_ref())
            .filter(|link| self.evens_out_luck && link.figures.has_tail())
            .map(|link| Arc::new(LinkLog::new(link.figures.clone(), link_seed)));
        let request = SampleRequest {
            store: &store.store,
            store_url: &store.url,
            link: case.link.as_ref(),
            link_seed,
            link_log,
            array: &array,
            job,
            spot: None,
            writing: None,
            read_chunks: case.read_chunks.as_ref(),
            block: plan.block(case, &array.shape),
            decoding: &self.decoding,
            workers: case.workers as usize,
            threads_per_worker: case.threads_per_worker as usize,
            in_flight: case.in_flight as usize,
            merge_gap: self.layouts.workspace.merge_gap,
            cold: plan.cache(case) == Some(Cache::Cold),
            stop: &self.layouts.workspace.stop,
        };
        action(self.readers.get(&plan.readers[case.reader])?, &request)
    }

    /// Starts the readers of these cases, and asks each reader whether it can run its case. A case
    /// that its reader does not support is skipped.
    ///
    /// Any other error, such as a missing Python package, is returned. The exception is a Python
    /// environment that we built from a list of requirements: there the error fails only the case,
    /// unless it is that the environment could not be built at all.
    pub(crate) fn admit(&mut self, cases: &[usize]) -> Result<()> {
        for &case in cases {
            let reader @ PlannedReader { name, environment } =
                &self.plan.readers[self.plan.cases[case].reader];
            let is_built_by_us = matches!(
                environment,
                Some(Environment {
                    origin: EnvironmentSource::Requirements { .. },
                    ..
                })
            );
            let is_started = self
                .readers
                .started
                .iter()
                .any(|(known, _)| known == reader);
            if !is_started && let Some(environment) = environment {
                (self.on_event)(Event::Preparing(&format!(
                    "starting {name} in {}",
                    environment.name
                )));
            }
            match self.with_reader(case, |reader, request| reader.admit(request)) {
                Err(error) if error.cause().starts_with(UNBUILT_ENVIRONMENT) => return Err(error),
                Err(error)
                    if error.kind() == ErrorKind::Unsupported
                        || (is_built_by_us && error.kind() != ErrorKind::Interrupted) =>
                {
                    self.record.end_case(case, &error);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Like [`Self::admit`], but also skips a case on an error of the kind `Invalid`, such as a
    /// missing Python package, where `admit` would fail.
    pub(crate) fn admit_or_skip(&mut self, cases: &[usize]) -> Result<()> {
        for &case in cases {
            match self.admit(&[case]) {
                Err(error) if error.kind() == ErrorKind::Invalid => {
                    let skip = Error::new(ErrorKind::Unsupported, error.cause());
                    self.record
                        .end_case(case, &error.fix().iter().fold(skip, Error::with_fix));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Ends the readers, removes the layouts that were written only for this run, and returns the
    /// result. `outcome` is how the measuring ended. Its error is returned if no sample was taken,
    /// and is otherwise saved in the result.
    pub(crate) fn finish(mut self, outcome: Result<()>) -> Result<Report> {
        self.readers.started.clear();
        for store in &mut self.layouts.stores {
            if let Err(error) = store.release() {
                (self.on_event)(Event::Warning(&error.to_string()));
            }
        }
        self.record.finish(outcome)
    }
}
