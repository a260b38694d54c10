//! The bench of a real search: a session, whose result gets a case for each trial and workload.

use std::collections::HashMap;

use chunkbench_dataset::rewrite::Written;
use chunkbench_model::grid::Selection;
use chunkbench_model::record::{Basis, Case, Phase, Status};
use chunkbench_model::shape::join;
use chunkbench_report::rank::case_times;

use super::parts::WorkloadParts;
use super::setup::{Candidate, TimingSetup, WorkloadJob};
use super::timer::{PartSample, StepResult, Timer};
use super::trial::Trial;
use crate::Result;
use crate::measure::report::Event;
use crate::measure::schedule::Sampler;
use crate::measure::session::Session;
use crate::plan::{LayoutChoice, PlannedCase, PlannedReader};

/// A read that takes less than this is made once more, untimed, when its trial's turn begins.
const QUICK_S: f64 = 0.02;
/// In the confirming rounds, it is repeated for this long, up to a number of times. One of a tenth of a millisecond
/// needs several to become as quick as it is in a loop.
const WARMING_S: f64 = 0.004;
const MOST_WARM_UPS: f64 = 8.0;

/// A trial's places in the plan.
struct Entered {
    layout: usize,
    /// For each workload: its case, and the workload that is its small part.
    cases: Vec<(usize, Option<usize>)>,
    is_written_whole: bool,
}

pub(crate) struct SessionTimer<'s, 'a> {
    setup: &'s TimingSetup<'s>,
    session: &'s mut Session<'a>,
    entered: Vec<Entered>,
    /// Whether a reader was stopped, which ends its process.
    must_restart: bool,
    last_trial: Option<usize>,
    /// Each case as it was before it was given more to read. It stands if no time is left for a new sample.
    earlier: HashMap<usize, Case>,
}

impl<'s, 'a> SessionTimer<'s, 'a> {
    /// A second store holds the current layout.
    pub(crate) fn new(setup: &'s TimingSetup<'s>, session: &'s mut Session<'a>) -> Self {
        Self {
            setup,
            session,
            entered: Vec::new(),
            must_restart: false,
            last_trial: None,
            earlier: HashMap::new(),
        }
    }

    /// Does a step of a case within a time limit.
    fn step<T>(
        &mut self,
        case: usize,
        doing: &str,
        timeout_s: f64,
        step: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<StepResult<T>> {
        if std::mem::take(&mut self.must_restart) {
            self.session.start_reader(case)?;
        }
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

    /// Puts into the result what only the search knows of its trials, and which of them is recommended.
    pub(crate) fn complete_cases(&mut self, trials: &[Trial], recommended: Option<usize>) {
        for trial in trials {
            for (&(case, _), read) in self.entered[trial.id]
                .cases
                .iter()
                .zip(&self.setup.workloads)
            {
                let (earlier, case) = (
                    self.earlier.remove(&case),
                    &mut self.session.record.run_mut().cases[case],
                );
                if let Some(earlier) =
                    earlier.filter(|_| case.samples.is_empty() && case.status == Status::Ok)
                {
                    *case = earlier;
                }
                case.recommended = recommended == Some(trial.id);
                case.selected_bytes = Some(self.setup.dtype.bytes(read.job.values()));
                case.result_shape = join(&read.job.result_shape());
                if case.basis == Basis::Scaled && case.stored_bytes.is_none() {
                    (case.stored_bytes, case.objects, case.write_s) = (
                        Some(trial.footprint.bytes),
                        Some(trial.footprint.objects),
                        Some(trial.write_s),
                    );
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
        let (setup, session, layout) = (self.setup, &mut *self.session, candidate.layout.clone());
        let name = setup.reader(layout.format);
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
            layout,
            current: is_current,
            refusal: None,
            stored_values: setup.stored_values,
            only_for: Vec::new(),
        };
        let layout = session.plan.add_layout(
            usize::from(is_current).min(session.plan.stores.len() - 1),
            choice,
        );
        let mut cases = Vec::new();
        for WorkloadJob {
            workload,
            weight,
            job,
            ..
        } in &setup.workloads
        {
            // The whole job is admitted, since that is what the user will run.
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
        self.entered.push(Entered {
            layout,
            cases: cases.iter().map(|&case| (case, None)).collect(),
            is_written_whole: true,
        });
        cases.retain(|&case| session.record.is_live(case));
        if strict {
            session.admit(&cases)
        } else {
            session.admit_or_skip(&cases)
        }?;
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
    ) -> Result<Option<Written>> {
        self.remove(trial)?;
        let Entered {
            layout,
            cases,
            is_written_whole,
        } = &mut self.entered[trial];
        let name = &self.session.plan.layouts[*layout].choice.layout;
        *is_written_whole = only.is_none() && !self.setup.stays_local(name.format);
        self.session
            .emit(Event::Preparing(&format!("trying {name}")));
        let written = self
            .session
            .within(timeout_s, |session| session.write(*layout, only))?;
        if written.is_none() {
            for &(case, _) in &*cases {
                self.session.give_up(case, "writing it", timeout_s);
            }
            self.remove(trial)?;
        }
        Ok(written)
    }

    fn remove(&mut self, trial: usize) -> Result<()> {
        self.session
            .layouts
            .remove(&self.session.plan, self.entered[trial].layout)
    }

    fn warm_up(
        &mut self,
        trial: usize,
        workload: usize,
        parts: &WorkloadParts,
        timeout_s: Option<f64>,
    ) -> Result<StepResult<()>> {
        let (
            WorkloadJob {
                workload: name,
                weight,
                ..
            },
            entered,
        ) = (&self.setup.workloads[workload], &mut self.entered[trial]);
        let (session, (case, smaller)) = (&mut *self.session, &mut entered.cases[workload]);
        if !session.record.is_live(*case) {
            return Ok(StepResult::Failed);
        }
        let large = session
            .plan
            .add_workload(name, *weight, Ok(parts.large.clone()))?;
        *smaller = parts
            .small
            .clone()
            .map(|job| session.plan.add_workload(name, *weight, Ok(job)))
            .transpose()?;
        let so_far = &session.record.run().cases[*case];
        self.earlier
            .extend((!so_far.samples.is_empty()).then(|| (*case, so_far.clone())));
        let scaled = !(parts.is_whole && entered.is_written_whole);
        session.replace_case(
            *case,
            PlannedCase {
                workload: large,
                scaled,
                ..session.plan.cases[*case].clone()
            },
        );
        let (case, jobs) = (*case, smaller.iter().copied().chain([large]).collect());
        if parts.are_only_timed {
            session.only_time(case);
        } else {
            session.find_answers_to(jobs)?;
        }
        timeout_s.map_or(Ok(StepResult::Done(())), |timeout_s| {
            self.step(case, "a sample", timeout_s, |session| session.warm_up(case))
        })
    }

    fn check(&mut self, trial: usize, workload: usize, timeout_s: f64) -> Result<StepResult<()>> {
        let (case, _) = self.entered[trial].cases[workload];
        self.step(case, "checking it", timeout_s, |session| {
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
        let ((case, smaller), done_s) = (self.entered[trial].cases[workload], self.now());
        let doing = if phase == Phase::Screen {
            "searching"
        } else {
            "confirming the best"
        };
        self.session.emit(Event::Measuring {
            doing,
            done_s,
            left_s: (self.setup.budget_s - done_s).max(0.0),
        });
        // A quick read would otherwise be timed with the processor's caches full of another layout, as no user's is.
        let last = self.session.record.run().cases[case]
            .samples
            .last()
            .map(|sample| sample.elapsed_s);
        let is_cold = self.last_trial.replace(trial) != Some(trial);
        let most = if phase == Phase::Screen {
            1.0
        } else {
            MOST_WARM_UPS
        };
        let quick = last.filter(|&seconds| is_cold && seconds < QUICK_S);
        let warm_ups = quick.map_or(0, |seconds| (WARMING_S / seconds).clamp(1.0, most) as u32);
        let sample = |session: &mut Session| {
            (0..warm_ups).try_for_each(|_| session.warm_up(case))?;
            session.sample_parts(case, smaller, phase, &|figures| parts.extend(figures))
        };
        Ok(match self.step(case, "a sample", timeout_s, sample)? {
            StepResult::Done(Some(parts_s)) => {
                let (run, case) = (
                    self.session.record.run(),
                    &self.session.record.run().cases[case],
                );
                let counts = case.samples.last().and_then(|sample| {
                    Some([
                        (sample.requests? + sample.open_requests.unwrap_or(0)) as f64,
                        sample.bytes_read? as f64,
                    ])
                });
                StepResult::Done(PartSample {
                    parts_s,
                    times: case_times(run, case),
                    counts,
                })
            }
            StepResult::TimedOut => StepResult::TimedOut,
            _ => StepResult::Failed,
        })
    }

    fn end_round(&mut self) {
        self.session.end_round();
    }
}
