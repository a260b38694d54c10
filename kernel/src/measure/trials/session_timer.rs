//! The real [`Timer`]. It works in a session, whose result gets a case for each trial and workload.
//!
//! A **candidate** is a layout with its read chunks, and a **trial** is a candidate that is being
//! timed. A **session** holds the written layouts, the running readers and the result. A **case**
//! is a layout with a store, a reader and a workload, and a **sample** is one timing of a case.
//!
//! INPUT is the user's dataset. The **current** layout is the one that it has. A slow workload is
//! timed on a small and a large **part**. The **confirming** rounds time the best trials again,
//! after a quick **screening** of all.
//!
//! **Read chunks** are the blocks that one task of a reader reads. A **workload** is a pattern of
//! reads, such as `sum_axis0`. The session's **plan** lists its layouts, workloads and cases, which
//! are known by their indices there. A **warm-up** is a read that is not recorded.

use std::collections::{HashMap, HashSet};

use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;

use chunkbench_dataset::rewrite::WrittenCopy;
use chunkbench_model::grid::Selection;
use chunkbench_model::record::{Basis, Case, Phase, Status};
use chunkbench_model::shape::join;
use chunkbench_report::rank::case_times;

use super::parts::WorkloadParts;
use super::setup::{Candidate, TimedWorkload, TimingSetup};
use super::timer::{PartSample, StepResult, Timer};
use super::trial::Trial;
use crate::Result;
use crate::measure::report::Event;
use crate::measure::schedule::Sampler;
use crate::measure::session::Session;
use crate::plan::{LayoutChoice, PlannedCase, PlannedReader};

/// A read that takes less than this is warmed up again whenever another trial has run in between.
const QUICK_READ_S: f64 = 0.1;
/// In the confirming rounds, the warm-up of a quick read is repeated for about this many seconds. A
/// read of a tenth of a millisecond needs several warm-ups to become as quick as it is in a loop.
const WARMING_S: f64 = 0.004;
/// The most warm-ups before one confirming sample.
const MAX_WARM_UPS: f64 = 8.0;
/// A reader's first read of one value may take half of the budget, and at least this many seconds.
const MIN_FIRST_VALUE_S: f64 = 10.0;

/// Where a trial is in the session's plan.
struct PlannedTrial {
    /// The index of its layout.
    layout: usize,
    /// For each workload, the index of its case.
    cases: Vec<usize>,
    /// For each workload, the index of the planned workload that is its small part, if it has one.
    small_parts: Vec<Option<usize>>,
    /// Whether every chunk of the layout is in the real store. If not, the result marks the trial's
    /// times as extrapolated.
    is_written_whole: bool,
}

/// Writes and times trials with the session's stores and readers. The session's first store is for
/// our copies. If it has a second store, that one holds INPUT, and a trial in the current layout
/// reads INPUT itself.
pub(crate) struct SessionTimer<'s, 'a> {
    setup: &'s TimingSetup<'s>,
    session: &'s mut Session<'a>,
    trials: Vec<PlannedTrial>,
    /// Whether the last step timed out. A timeout ends the reader's process, so the reader must be
    /// started again before the next step's time begins to count.
    must_restart: bool,
    /// The ways of reading for which the reader's present process has read a value. Each is a
    /// format, an encoding, and whether Dask reads.
    warmed_up: HashSet<(FormatName, Encoding, bool)>,
    /// The trial that took the last sample.
    last_trial: Option<usize>,
    /// By a case's index, a copy of the case from before it got larger parts and so lost its
    /// samples. The copy is put back if no time is left for a new sample.
    earlier_cases: HashMap<usize, Case>,
}

impl<'s, 'a> SessionTimer<'s, 'a> {
    pub(crate) fn new(setup: &'s TimingSetup<'s>, session: &'s mut Session<'a>) -> Self {
        Self {
            setup,
            session,
            trials: Vec::new(),
            must_restart: false,
            warmed_up: HashSet::new(),
            last_trial: None,
            earlier_cases: HashMap::new(),
        }
    }

    /// Makes sure that a case's reader runs, and has read a value in the way that the case reads.
    /// A Python library sets much up on its first read, such as Dask. That must count neither as
    /// reading nor towards a timeout, from which a lower bound on the reading time is taken.
    fn warm_up_reader(&mut self, case: usize) -> Result<()> {
        if self.must_restart {
            self.must_restart = false;
            self.warmed_up.clear();
            self.session.start_reader(case)?;
        }
        let plan = &self.session.plan;
        let planned = &plan.cases[case];
        let reader = &plan.readers[planned.reader].name;
        let layout = &plan.layouts[planned.layout].choice.layout;
        let job = &plan.workloads[planned.workload].job;
        let reads = job.as_ref().is_ok_and(|job| !job.op.writes());
        let uses_dask = reader.uses_dask(planned.read_chunks.as_ref());
        let way = (layout.format, layout.encoding, uses_dask);
        let is_needed = reader.is_python() && reads && self.session.record.is_live(case);
        if !is_needed || !self.warmed_up.insert(way) {
            return Ok(());
        }
        let timeout_s = (self.setup.budget_s / 2.0).max(MIN_FIRST_VALUE_S);
        let read = self
            .session
            .within(timeout_s, |session| session.read_one_value(case))?;
        if read.is_none() {
            self.must_restart = true;
            self.session.give_up(case, "reading one value", timeout_s);
        }
        Ok(())
    }

    /// Does one step of a case, such as a check or a sample, with a timeout that starts once the
    /// reader is warmed up. On a timeout, a case without samples is marked as skipped,
    /// and `doing` names the step in the reason, as in `checking it took over 5 s`.
    fn run_step<T>(
        &mut self,
        case: usize,
        doing: &str,
        timeout_s: f64,
        step: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<StepResult<T>> {
        self.warm_up_reader(case)?;
        if !self.session.record.is_live(case) {
            return Ok(StepResult::Failed);
        }
        let Some(done) = self.session.within(timeout_s, step)? else {
            self.must_restart = true;
            self.session.give_up(case, doing, timeout_s);
            return Ok(StepResult::TimedOut);
        };
        Ok(if self.session.record.is_live(case) {
            StepResult::Done(done)
        } else {
            StepResult::Failed
        })
    }

    /// Completes the result's cases after the search. It restores those left without a sample, and
    /// adds sizes and estimated write times.
    pub(crate) fn complete_cases(&mut self, trials: &[Trial]) {
        for trial in trials {
            for (&index, workload) in self.trials[trial.id]
                .cases
                .iter()
                .zip(&self.setup.workloads)
            {
                let case = &mut self.session.record.run_mut().cases[index];
                if case.samples.is_empty()
                    && case.status == Status::Ok
                    && let Some(earlier) = self.earlier_cases.remove(&index)
                {
                    *case = earlier;
                }
                case.selected_bytes = Some(self.setup.dtype.bytes(workload.job.values()));
                case.result_shape = join(&workload.job.result_shape());
                // A partly written layout has no measured size, so it gets the trial's estimates.
                if case.basis == Basis::Scaled && case.stored_bytes.is_none() {
                    case.stored_bytes = Some(trial.footprint.bytes);
                    case.objects = Some(trial.footprint.objects);
                    case.write_s = Some(trial.write_s);
                }
            }
        }
    }
}

impl Timer for SessionTimer<'_, '_> {
    fn now(&self) -> f64 {
        self.setup.spent_s()
    }

    fn add_trial(&mut self, candidate: &Candidate, is_current: bool, strict: bool) -> Result<bool> {
        let setup = self.setup;
        let session = &mut *self.session;
        let name = setup.reader(candidate.layout.format);
        let environment = name.is_python().then(|| {
            setup
                .reading
                .environments
                .first()
                .cloned()
                .unwrap_or_default()
        });
        let reader = session.plan.add_reader(PlannedReader { name, environment });
        let choice = LayoutChoice {
            layout: candidate.layout.clone(),
            current: is_current,
            refusal: None,
            stored_values: setup.stored_values,
            only_for: Vec::new(),
        };
        // Store 0 is for our copies. Store 1, if there is one, holds INPUT.
        let store = usize::from(is_current && session.plan.stores.len() > 1);
        let layout = session.plan.add_layout(store, choice);
        let mut cases = Vec::new();
        for TimedWorkload {
            workload,
            weight,
            job,
            ..
        } in &setup.workloads
        {
            // The reader is asked about the whole job, since that is what the user will run.
            let workload = session
                .plan
                .add_workload(workload, *weight, Ok(job.clone()))?;
            let read_chunks = candidate.read_chunks.clone();
            cases.push(session.add_case(PlannedCase {
                layout,
                workload,
                reader,
                read_chunks,
                ..setup.case.clone()
            }));
        }
        self.trials.push(PlannedTrial {
            layout,
            cases: cases.clone(),
            small_parts: vec![None; cases.len()],
            is_written_whole: true,
        });
        cases.retain(|&case| session.record.is_live(case));
        if strict {
            session.admit(&cases)?;
        } else {
            session.admit_or_skip(&cases)?;
        }
        if let Some(&case) = cases.iter().find(|&&case| session.record.is_live(case)) {
            session.start_reader(case)?;
        }
        Ok(cases.iter().any(|&case| session.record.is_live(case)))
    }

    fn write(
        &mut self,
        trial: usize,
        only: Option<&[Selection]>,
        timeout_s: f64,
    ) -> Result<Option<WrittenCopy>> {
        self.remove(trial)?;
        let planned = &mut self.trials[trial];
        let layout = &self.session.plan.layouts[planned.layout].choice.layout;
        planned.is_written_whole = only.is_none() && !self.setup.stays_local(layout.format);
        self.session
            .emit(Event::Preparing(&format!("trying {layout}")));
        let written = self
            .session
            .within(timeout_s, |session| session.write(planned.layout, only))?;
        if written.is_none() {
            for &case in &planned.cases {
                self.session.give_up(case, "writing it", timeout_s);
            }
            self.remove(trial)?;
        }
        Ok(written)
    }

    fn remove(&mut self, trial: usize) -> Result<()> {
        self.session
            .layouts
            .remove(&self.session.plan, self.trials[trial].layout)
    }

    fn warm_up(
        &mut self,
        trial: usize,
        workload: usize,
        parts: &WorkloadParts,
        timeout_s: Option<f64>,
    ) -> Result<StepResult<()>> {
        let session = &mut *self.session;
        let planned = &mut self.trials[trial];
        let case = planned.cases[workload];
        if !session.record.is_live(case) {
            return Ok(StepResult::Failed);
        }
        let whole = &self.setup.workloads[workload];
        // Each part becomes a workload of its own in the plan, and the case points at the large
        // one.
        let large =
            session
                .plan
                .add_workload(&whole.workload, whole.weight, Ok(parts.large.clone()))?;
        let small = match &parts.small {
            Some(job) => Some(session.plan.add_workload(
                &whole.workload,
                whole.weight,
                Ok(job.clone()),
            )?),
            None => None,
        };
        planned.small_parts[workload] = small;

        let so_far = &session.record.run().cases[case];
        if !so_far.samples.is_empty() {
            self.earlier_cases.insert(case, so_far.clone());
        }
        // Whether the case's figures will be extrapolated.
        let scaled = !(parts.is_whole && planned.is_written_whole);
        session.replace_case(
            case,
            PlannedCase {
                workload: large,
                scaled,
                ..session.plan.cases[case].clone()
            },
        );
        if parts.are_unchecked {
            session.only_timed.insert(case);
        } else {
            session.find_answers(small.into_iter().chain([large]).collect())?;
        }
        match timeout_s {
            Some(timeout_s) => {
                self.run_step(case, "a sample", timeout_s, |session| session.warm_up(case))
            }
            None => Ok(StepResult::Done(())),
        }
    }

    fn check(&mut self, trial: usize, workload: usize, timeout_s: f64) -> Result<StepResult<()>> {
        let case = self.trials[trial].cases[workload];
        self.run_step(case, "checking it", timeout_s, |session| {
            session.check(case)
        })
    }

    fn sample(
        &mut self,
        trial: usize,
        workload: usize,
        parts: &WorkloadParts,
        phase: Phase,
        timeout_s: f64,
    ) -> Result<StepResult<PartSample>> {
        let case = self.trials[trial].cases[workload];
        let small_part = self.trials[trial].small_parts[workload];
        let is_screening = phase == Phase::Screen;
        let done_s = self.now();
        self.session.emit(Event::Measuring {
            doing: if is_screening {
                "searching"
            } else {
                "confirming the best"
            },
            done_s,
            left_s: (self.setup.budget_s - done_s).max(0.0),
        });

        // Without a warm-up, a quick read would be timed with the processor's caches and the
        // allocator set up for another layout, as no user's are.
        let follows_other_trial = self.last_trial != Some(trial);
        self.last_trial = Some(trial);
        let max_warm_ups = if is_screening { 1.0 } else { MAX_WARM_UPS };
        // The quickest sample decides, or one that was disturbed would end the warm-ups for good.
        let samples = self.session.record.run().cases[case].samples.iter();
        let quickest = samples.map(|sample| sample.elapsed_s).reduce(f64::min);
        let warm_ups = match quickest {
            Some(quickest_s) if follows_other_trial && quickest_s < QUICK_READ_S => {
                (WARMING_S / quickest_s).clamp(1.0, max_warm_ups) as u32
            }
            _ => 0,
        };
        let sample = |session: &mut Session| {
            for _ in 0..warm_ups {
                session.warm_up(case)?;
            }
            session.sample_parts(case, small_part, phase, &|both| parts.extrapolate(both))
        };
        let parts_s = match self.run_step(case, "a sample", timeout_s, sample)? {
            StepResult::Done(Some(parts_s)) => parts_s,
            StepResult::TimedOut => return Ok(StepResult::TimedOut),
            StepResult::Done(None) | StepResult::Failed => return Ok(StepResult::Failed),
        };
        let run = self.session.record.run();
        let case = &run.cases[case];
        let counts = case.samples.last().and_then(|sample| {
            let requests = sample.requests? + sample.open_requests.unwrap_or(0);
            Some([requests as f64, sample.bytes_read? as f64])
        });
        Ok(StepResult::Done(PartSample {
            parts_s,
            times: case_times(run, case),
            counts,
        }))
    }

    fn end_round(&mut self) {
        self.session.end_round();
    }
}
