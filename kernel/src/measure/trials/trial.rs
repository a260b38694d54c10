//! A trial: one candidate that is being timed. It knows how much of the candidate is written, which
//! parts of each workload are timed, and the estimate of each workload's time.
//!
//! A **candidate** is a layout with its read chunks. A slow workload is timed on a small and a
//! large **part**, from which its whole time is extrapolated. A **round** is one sample of every
//! workload.
//!
//! A **sample** is one timing. The **budget** is the time limit of the whole search. INPUT is the
//! user's dataset. A **check** compares the values that a reader read with the right ones, by their
//! **digest**, a hash. A name with `whole` means all of a workload or of a layout, and not a part.
//!
//! **Read chunks** are the blocks that one task of a reader reads. A **workload** is a pattern of
//! reads, such as `sum_axis0`. The **baseline** is the trial that the others must beat. The
//! **timer** does the writing and timing for all trials. Names that end in `_s` are seconds. Errors
//! are relative, and given as natural logarithms: 0.04 is about 4%.

mod preparing;

use chunkbench_model::record::Phase;
use chunkbench_report::advice::TimeEstimate;
use chunkbench_report::stats::{median, median_error};

use super::footprint::{Footprint, footprint};
use super::parts::WorkloadParts;
use super::setup::{Candidate, TimingSetup};
use super::timer::{StepResult, Timer};
use crate::Result;

/// The error of a time that was taken on a layout of which only some chunks were written. Such a
/// layout has a smaller chunk index than the whole one would.
const ERROR_OF_PARTIAL_LAYOUT: f64 = 0.08;
/// About what computing the right answer and the reader's digest take together, for one value.
const CHECK_S_PER_VALUE: f64 = 1.5e-8;
/// When a trial reads a user's dataset, whole workloads are checked only if that takes at most this
/// fraction of the budget.
const CHECK_FRACTION: f64 = 0.05;
/// If a workload's last sample took less than the timeout divided by this number, its next sample
/// runs without a timeout. The thread that enforces a timeout would disturb so short a timing.
const SURELY_IN_TIME: f64 = 100.0;

/// What a trial knows of one workload.
#[derive(Default)]
struct WorkloadState {
    /// The parts that are timed, or `None` if no more samples can be taken.
    parts: Option<WorkloadParts>,
    /// Whether the reader cannot run the workload, or gave a wrong answer.
    has_failed: bool,
    /// The whole workload's time, or `None` before the first sample or timeout.
    estimate: Option<TimeEstimate>,
    /// For each sample of these parts, the seconds of the small part and of the large part.
    parts_s: Vec<[f64; 2]>,
    /// The seconds that one sample takes, with both parts and all untimed work around them.
    sample_s: f64,
    /// What the warm-up and the check took.
    warm_up_s: f64,
}

/// The limits within which a trial is prepared: how much may be written, and how long its parts may
/// take. Infinity means no limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrialBudget {
    /// The seconds that one round may take, which decides how large the parts are.
    pub(crate) round_s: f64,
    /// The uncompressed bytes to write.
    pub(crate) bytes: f64,
    /// The chunks to write.
    pub(crate) chunks: f64,
    /// The stored bytes that the trial may take up.
    pub(crate) room: f64,
    /// The timeout of a first, unrecorded read that shows whether a workload is quick enough to
    /// time at all. With `None`, there is no such read.
    pub(crate) first_read_timeout_s: Option<f64>,
    /// The timeout of every other step.
    pub(crate) timeout_s: f64,
}

/// A candidate that is being timed.
pub(crate) struct Trial {
    /// The number by which the timer knows this trial.
    pub(crate) id: usize,
    pub(crate) candidate: Candidate,
    /// Whether this is the trial that the others must beat.
    pub(crate) is_baseline: bool,
    /// Whether it has INPUT's layout.
    pub(crate) is_current: bool,
    /// The seconds that each workload was predicted to take.
    expected_s: Vec<f64>,
    /// The state of each workload, in the setup's order.
    workloads: Vec<WorkloadState>,
    /// `None` if the layout is not in the store, and otherwise whether every chunk was written.
    written: Option<bool>,
    /// Whether the trial reads a user's dataset, and not a copy of ours.
    is_users_dataset: bool,
    /// The compressed size over the uncompressed size.
    pub(crate) size_ratio: f64,
    /// The storage and memory that all of INPUT would take in this layout.
    pub(crate) footprint: Footprint,
    /// The seconds that an uncompressed byte took to make, write and check.
    pub(crate) write_s_per_byte: f64,
    /// The seconds that writing all of INPUT in this layout would take, without making or checking
    /// the values.
    pub(crate) write_s: f64,
    /// The seconds that making, writing and checking every chunk would still take. It is 0 once the
    /// layout is written whole, and infinite before anything has been written.
    pub(crate) whole_write_s: f64,
}

/// Divides `total` fairly. Small needs are met in full, and the others share the rest equally. For
/// example, needs of 1, 10 and 20 get 1, 4 and 4 of a total of 9.
pub(super) fn fair_shares(needs: &[f64], mut total: f64) -> Vec<f64> {
    let mut smallest_first: Vec<usize> = (0..needs.len()).collect();
    smallest_first.sort_by(|&a, &b| needs[a].total_cmp(&needs[b]));
    let mut shares = vec![0.0; needs.len()];
    for (served, &index) in smallest_first.iter().enumerate() {
        shares[index] = needs[index].min(total.max(0.0) / (needs.len() - served) as f64);
        total -= shares[index];
    }
    shares
}

impl Trial {
    /// A trial of which nothing is written yet. `expected_s` and `size_ratio` are predictions.
    pub(crate) fn new(
        setup: &TimingSetup,
        id: usize,
        candidate: Candidate,
        expected_s: Vec<f64>,
        size_ratio: f64,
    ) -> Self {
        Self {
            id,
            footprint: footprint(setup, &candidate, size_ratio),
            candidate,
            is_baseline: false,
            is_current: false,
            workloads: expected_s
                .iter()
                .map(|_| WorkloadState::default())
                .collect(),
            expected_s,
            written: None,
            is_users_dataset: false,
            size_ratio,
            write_s_per_byte: 0.0,
            write_s: 0.0,
            whole_write_s: f64::INFINITY,
        }
    }

    /// Notes that the trial reads one of the user's datasets, so that nothing must be written.
    pub(crate) fn use_existing_dataset(&mut self) {
        self.written = Some(true);
        self.is_users_dataset = true;
        self.whole_write_s = 0.0;
    }

    /// Whether every chunk of the layout is in the store.
    pub(crate) fn is_written_whole(&self) -> bool {
        self.written == Some(true)
    }

    /// Whether more samples can be taken.
    pub(crate) fn is_ready(&self) -> bool {
        self.written.is_some() && self.live_workloads().next().is_some()
    }

    /// The time of the workload with this index, once it has a sample or has timed out.
    pub(crate) fn estimate(&self, workload: usize) -> Option<&TimeEstimate> {
        self.workloads[workload].estimate.as_ref()
    }

    /// Notes how far a workload's time may differ at other random places. The next sample forgets it.
    pub(crate) fn set_error_of_places(&mut self, workload: usize, error: f64) {
        if let Some(estimate) = &mut self.workloads[workload].estimate {
            estimate.error_of_places = error;
        }
    }

    /// The overall time, if every workload has one. It is a lower bound if a workload timed out.
    pub(crate) fn time(&self, setup: &TimingSetup) -> Option<f64> {
        let mut seconds = Vec::new();
        for state in &self.workloads {
            seconds.push(state.estimate.as_ref()?.seconds);
        }
        Some(setup.overall(seconds))
    }

    /// Whether any workload timed out.
    pub(crate) fn timed_out(&self) -> bool {
        self.workloads
            .iter()
            .filter_map(|state| state.estimate.as_ref())
            .any(|time| time.timed_out)
    }

    /// What all workloads would cost in a month, if the requests of each were counted.
    pub(crate) fn dollars(&self) -> Option<f64> {
        let of = |state: &WorkloadState| Some(state.estimate.as_ref()?.cost?.total());
        self.workloads.iter().map(of).sum()
    }

    /// The workloads that can still be sampled, with their parts.
    fn live_workloads(&self) -> impl Iterator<Item = (&WorkloadState, &WorkloadParts)> {
        self.workloads
            .iter()
            .filter_map(|state| Some((state, state.parts.as_ref()?)))
    }

    /// The seconds of one round, with the parts that are timed now.
    pub(crate) fn round_s(&self) -> f64 {
        self.live_workloads().map(|(state, _)| state.sample_s).sum()
    }

    /// Whether a workload that can still be sampled has only one sample.
    pub(crate) fn has_one_round(&self) -> bool {
        self.live_workloads()
            .any(|(state, _)| state.parts_s.len() == 1)
    }

    /// The seconds of one round, if every workload were timed whole.
    pub(super) fn whole_round_s(&self) -> f64 {
        let whole_s = |(state, parts): (&WorkloadState, &WorkloadParts)| match &state.estimate {
            Some(time) if !parts.is_whole => time.seconds.max(state.sample_s),
            _ => state.sample_s,
        };
        self.live_workloads().map(whole_s).sum()
    }

    /// Whether every workload that can still be sampled is timed whole.
    pub(super) fn is_timed_whole(&self) -> bool {
        self.live_workloads().all(|(_, parts)| parts.is_whole)
    }

    /// Whether reads go unchecked from now on, which happens only when the trial reads a user's
    /// dataset. Such a dataset holds the right values by definition, so a check tests only the
    /// reader. Checks are skipped if they would take too much of the budget, or if the right values
    /// at hand are only a piece of the array (`--sample`).
    fn skips_checks(&self, setup: &TimingSetup) -> bool {
        self.is_users_dataset
            && (setup.array.record.sampled.is_some()
                || self.unchecked_work_s(setup) > CHECK_FRACTION * setup.budget_s)
    }

    /// The seconds that would still go into checks, if every workload were timed whole.
    pub(super) fn whole_check_s(&self, setup: &TimingSetup) -> f64 {
        if self.skips_checks(setup) {
            0.0
        } else {
            self.unchecked_work_s(setup)
        }
    }

    /// The seconds to check all of each workload of which only a part has been checked.
    fn unchecked_work_s(&self, setup: &TimingSetup) -> f64 {
        let mut seconds = 0.0;
        for (state, workload) in self.workloads.iter().zip(&setup.workloads) {
            if let (Some(parts), Some(time)) = (&state.parts, &state.estimate)
                && !parts.is_whole
            {
                // There are two estimates, and the lower one counts. The first scales up the time
                // of the part's check, which is too high if most of that time was fixed. The second
                // is one read, with 20% to spare, plus a cost for each value.
                let scaled_s = state.warm_up_s / parts.large_fraction;
                seconds += scaled_s
                    .min(1.2 * time.seconds + CHECK_S_PER_VALUE * workload.job.values() as f64);
            }
        }
        seconds
    }

    /// The uncompressed bytes that must be written to time every workload whole.
    pub(super) fn whole_read_bytes(&self) -> f64 {
        self.live_workloads()
            .map(|(_, parts)| parts.bytes / parts.large_fraction)
            .sum()
    }

    /// The largest noise among the workloads' times. A time's noise is the error of the median of
    /// its samples.
    pub(super) fn noise(&self) -> f64 {
        self.workloads
            .iter()
            .filter_map(|state| Some(state.estimate.as_ref()?.noise))
            .fold(0.0, f64::max)
    }

    /// Takes a sample of each workload, and updates its estimate. Once a workload has timed out,
    /// the remaining ones are skipped, unless this trial is the baseline.
    pub(super) fn sample(
        &mut self,
        setup: &TimingSetup,
        timer: &mut dyn Timer,
        phase: Phase,
        timeout_s: f64,
    ) -> Result<()> {
        let is_whole_in_store =
            self.is_written_whole() && !setup.stays_local(self.candidate.layout.format);
        for workload in 0..self.workloads.len() {
            if self.written.is_none() || (self.timed_out() && !self.is_baseline) {
                break;
            }
            let state = &mut self.workloads[workload];
            let Some(parts) = &state.parts else {
                continue;
            };
            let has_samples = !state.parts_s.is_empty();
            let is_quick = has_samples && state.sample_s * SURELY_IN_TIME < timeout_s;
            let sample_timeout_s = if is_quick { f64::INFINITY } else { timeout_s };
            let start_s = timer.now();
            match timer.sample(self.id, workload, parts, phase, sample_timeout_s)? {
                StepResult::Done(sample) => {
                    state.sample_s = timer.now() - start_s;
                    state.parts_s.push(sample.parts_s);
                    let mut estimate =
                        estimate_from(parts, &state.parts_s, &sample.times, is_whole_in_store);
                    // The median of two is their mean, which one disturbed sample would spoil.
                    if let (Phase::Screen, &[first_s, second_s]) = (phase, &sample.times[..]) {
                        estimate.seconds = first_s.min(second_s);
                    }
                    estimate.is_in_python = setup.reader(self.candidate.layout.format).is_python();
                    let timed = &setup.workloads[workload];
                    estimate.cost = if timed.job.op.writes() {
                        Some(timed.cost_of_writing(setup.prices, &self.candidate.layout))
                    } else {
                        let of_reading = |counts| timed.cost_of_reading(setup.prices, counts);
                        sample.counts.map(of_reading)
                    };
                    state.estimate = Some(estimate);
                }
                // The workload has finished in time before, so this timeout means only that the
                // budget is running out. The estimate stays, and no more samples are taken.
                StepResult::TimedOut if has_samples => state.parts = None,
                // The timeout was for both parts together, so only the large part's fraction of it
                // counts as a lower bound on the workload's time.
                StepResult::TimedOut => {
                    state.time_out(
                        timeout_s * parts.large_fraction
                            / (parts.small_fraction + parts.large_fraction),
                    );
                }
                StepResult::Failed => state.fail(),
            }
        }
        Ok(())
    }

    /// Deletes what was written of the trial. Its times stay.
    pub(crate) fn remove(&mut self, timer: &mut dyn Timer) -> Result<()> {
        if self.written.is_some() {
            self.written = None;
            timer.remove(self.id)?;
        }
        Ok(())
    }
}

impl WorkloadState {
    /// Marks the workload as failed, and forgets its parts and times.
    fn fail(&mut self) {
        *self = Self {
            has_failed: true,
            ..Self::default()
        };
    }

    /// Notes that the workload was stopped after `seconds`, and gets no more samples. `seconds`
    /// becomes its estimate, as a lower bound, unless an earlier estimate is longer.
    fn time_out(&mut self, seconds: f64) {
        self.parts = None;
        if self
            .estimate
            .as_ref()
            .is_none_or(|time| time.seconds < seconds)
        {
            self.estimate = Some(TimeEstimate {
                seconds,
                timed_out: true,
                ..TimeEstimate::default()
            });
        }
    }
}

/// Builds the estimate of a workload's time, with its errors. `parts_s` has the seconds of the
/// small and the large part for each sample, and `times` has the whole workload's seconds as
/// extrapolated from them.
fn estimate_from(
    parts: &WorkloadParts,
    parts_s: &[[f64; 2]],
    times: &[f64],
    is_written_whole: bool,
) -> TimeEstimate {
    let small_s = median(parts_s.iter().map(|&[small_s, _]| small_s)).unwrap_or_default();
    let large_s = median(parts_s.iter().map(|&[_, large_s]| large_s)).unwrap_or_default();
    let error_of_layout = if is_written_whole {
        0.0
    } else {
        ERROR_OF_PARTIAL_LAYOUT
    };
    let mut timed_parts = vec![
        (parts.small_fraction, small_s),
        (parts.large_fraction, large_s),
    ];
    timed_parts.retain(|&(fraction, _)| fraction > 0.0);
    TimeEstimate {
        seconds: median(times.iter().copied()).unwrap_or_default(),
        noise: median_error(times),
        extrapolation_error: parts.error([small_s, large_s]).hypot(error_of_layout),
        timed_out: false,
        is_extrapolated: !(parts.is_whole && is_written_whole),
        is_written_whole,
        parts: timed_parts,
        ..TimeEstimate::default()
    }
}
