//! A candidate that is being measured: what is written of it, and what is known of each workload's time.

use chunkbench_model::grid::{Selection, grid_shape};
use chunkbench_model::record::Phase;
use chunkbench_model::shape::volume;
use chunkbench_model::units::MIB;
use chunkbench_report::advice::TimeEstimate;
use chunkbench_report::stats::{median, median_error};

use super::footprint::{Footprint, footprint};
use super::parts::{PartSize, WorkloadParts};
use super::setup::{Candidate, TimingSetup, WorkloadJob};
use super::timer::{StepResult, Timer};
use crate::Result;

/// An array of up to this size is always written and timed whole.
const SMALL_BYTES: u64 = 8 * MIB;
/// A partly written layout has a smaller index than the real one.
const ERROR_OF_PARTIAL_LAYOUT: f64 = 0.04;
/// About what the oracle and a reader take for the digest of a value.
const CHECK_S_PER_VALUE: f64 = 1.5e-8;
/// A real dataset is checked whole if that takes at most this share of the budget.
const QUICK_CHECK: f64 = 0.05;
/// A sample that has been this much quicker than its limit needs no timer, whose thread would disturb it.
const SURELY_IN_TIME: f64 = 100.0;

/// One workload of a trial.
#[derive(Default)]
struct WorkloadState {
    /// What is timed. There is none once no more samples can be taken.
    parts: Option<WorkloadParts>,
    /// Whether the reader cannot run it, or was wrong.
    is_dropped: bool,
    figure: Option<TimeEstimate>,
    parts_s: Vec<[f64; 2]>,
    /// What a sample takes in all, and what getting ready for the first took.
    sample_s: f64,
    ready_s: f64,
}

/// What preparing a trial may take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrialBudget {
    /// One sample of each workload, together.
    pub(crate) round_s: f64,
    /// Uncompressed bytes and chunks to write.
    pub(crate) bytes: f64,
    pub(crate) chunks: f64,
    /// The stored bytes that it may take up.
    pub(crate) room: f64,
    /// When the read that shows whether it is in time at all is stopped, if there is one, and when any other step is.
    pub(crate) first_read_timeout_s: Option<f64>,
    pub(crate) timeout_s: f64,
}

pub(crate) struct Trial {
    /// The number by which the timer knows this trial.
    pub(crate) id: usize,
    pub(crate) candidate: Candidate,
    /// Whether it is what the others must beat, and whether it has INPUT's layout.
    pub(crate) is_baseline: bool,
    pub(crate) is_current: bool,
    /// The seconds that each workload was expected to take.
    pub(crate) expected_s: Vec<f64>,
    readings: Vec<WorkloadState>,
    /// While it is in the store: whether all its chunks are.
    written: Option<bool>,
    /// Whether it is a dataset itself, and no copy of ours.
    is_real: bool,
    /// The share of the size that its codec left.
    pub(crate) size_ratio: f64,
    pub(crate) footprint: Footprint,
    /// The seconds that an uncompressed byte took to make, write and check, and those that our writer would take for all.
    pub(crate) write_s_per_byte: f64,
    pub(crate) write_s: f64,
    /// The seconds that making, writing and checking all of it would still take.
    pub(crate) whole_write_s: f64,
}

/// Shares a total among needs: each gets what it needs, or else as much as any other gets.
pub(crate) fn fair_shares(needs: &[f64], mut total: f64) -> Vec<f64> {
    let mut order: Vec<usize> = (0..needs.len()).collect();
    order.sort_by(|&a, &b| needs[a].total_cmp(&needs[b]));
    let mut shares = vec![0.0; needs.len()];
    for (served, &place) in order.iter().enumerate() {
        shares[place] = needs[place].min(total.max(0.0) / (needs.len() - served) as f64);
        total -= shares[place];
    }
    shares
}

impl Trial {
    pub(crate) fn new(
        setup: &TimingSetup,
        id: usize,
        candidate: Candidate,
        expected_s: Vec<f64>,
        share: f64,
    ) -> Self {
        Self {
            id,
            footprint: footprint(setup, &candidate, share),
            candidate,
            is_baseline: false,
            is_current: false,
            readings: expected_s
                .iter()
                .map(|_| WorkloadState::default())
                .collect(),
            expected_s,
            written: None,
            is_real: false,
            size_ratio: share,
            write_s_per_byte: 0.0,
            write_s: 0.0,
            whole_write_s: f64::INFINITY,
        }
    }

    /// Notes that its layout is a dataset's own, which needs no writing.
    pub(crate) fn use_existing_dataset(&mut self) {
        (self.written, self.is_real, self.whole_write_s) = (Some(true), true, 0.0);
    }

    pub(crate) fn is_written_whole(&self) -> bool {
        self.written == Some(true)
    }

    /// Whether more samples can be taken of it.
    pub(crate) fn is_ready(&self) -> bool {
        self.written.is_some() && self.readings.iter().any(|reading| reading.parts.is_some())
    }

    pub(crate) fn estimate(&self, workload: usize) -> Option<&TimeEstimate> {
        self.readings[workload].figure.as_ref()
    }

    /// Its overall time, if each workload has a figure. That is a lower bound if one was stopped.
    pub(crate) fn time(&self, setup: &TimingSetup) -> Option<f64> {
        let seconds =
            (0..self.readings.len()).map(|workload| Some(self.estimate(workload)?.seconds));
        seconds
            .collect::<Option<Vec<f64>>>()
            .map(|seconds| setup.overall(seconds))
    }

    pub(crate) fn timed_out(&self) -> bool {
        self.readings.iter().any(|reading| {
            reading
                .figure
                .as_ref()
                .is_some_and(|figure| figure.timed_out)
        })
    }

    /// What its workloads cost on S3, each times its weight.
    pub(crate) fn dollars(&self, setup: &TimingSetup) -> Option<f64> {
        setup
            .workloads
            .iter()
            .enumerate()
            .map(|(workload, read)| Some(self.estimate(workload)?.dollars? * read.times()))
            .sum()
    }

    fn live(&self) -> impl Iterator<Item = (&WorkloadState, &WorkloadParts)> {
        self.readings
            .iter()
            .filter_map(|reading| Some((reading, reading.parts.as_ref()?)))
    }

    /// The seconds of a round as it is timed now, and if every workload were timed whole.
    pub(crate) fn round_s(&self) -> f64 {
        self.live().map(|(reading, _)| reading.sample_s).sum()
    }

    pub(crate) fn whole_round_s(&self) -> f64 {
        let whole = |(reading, parts): (&WorkloadState, &WorkloadParts)| match &reading.figure {
            Some(figure) if !parts.is_whole => figure.seconds.max(reading.sample_s),
            _ => reading.sample_s,
        };
        self.live().map(whole).sum()
    }

    pub(crate) fn is_timed_whole(&self) -> bool {
        self.live().all(|(_, parts)| parts.is_whole)
    }

    /// Whether its reads go unchecked from now on. A real dataset holds the right values by definition, and a
    /// part has shown that the reader reads them. So the time goes into timing it whole, which the promise rests on.
    fn is_only_timed(&self, setup: &TimingSetup) -> bool {
        self.is_real
            && (setup.array.record.sampled.is_some()
                || self.checking_s(setup) > QUICK_CHECK * setup.budget_s)
    }

    /// The seconds that the exact check of every workload would still take if it were whole.
    pub(crate) fn whole_check_s(&self, setup: &TimingSetup) -> f64 {
        if self.is_only_timed(setup) {
            0.0
        } else {
            self.checking_s(setup)
        }
    }

    /// A part's check may consist mostly of what does not grow with it.
    fn checking_s(&self, setup: &TimingSetup) -> f64 {
        let whole = |(reading, read): (&WorkloadState, &WorkloadJob)| {
            let (parts, figure) = (
                reading.parts.as_ref().filter(|parts| !parts.is_whole)?,
                reading.figure.as_ref()?,
            );
            Some(
                (reading.ready_s / parts.shares[1])
                    .min(1.2 * figure.seconds + CHECK_S_PER_VALUE * read.job.values() as f64),
            )
        };
        self.readings
            .iter()
            .zip(&setup.workloads)
            .filter_map(whole)
            .sum()
    }

    /// The uncompressed bytes that must be written to time every workload whole.
    pub(crate) fn whole_read_bytes(&self) -> f64 {
        self.live()
            .map(|(_, parts)| parts.bytes / parts.shares[1])
            .sum()
    }

    /// How far the least sure of its times may be off by noise alone, as a logarithm.
    pub(crate) fn noise(&self) -> f64 {
        self.readings
            .iter()
            .filter_map(|reading| Some(reading.figure.as_ref()?.noise))
            .fold(0.0, f64::max)
    }

    /// Writes what its workloads need, and gets them ready to be timed. What is ready already stays as it is.
    pub(crate) fn prepare(
        &mut self,
        setup: &TimingSetup,
        timer: &mut dyn Timer,
        budget: TrialBudget,
    ) -> Result<()> {
        let (layout, count) = (&self.candidate.layout, setup.workloads.len() as f64);
        let all_bytes = setup.bytes(layout.encoding) as f64;
        let chunks = layout.chunks.as_ref().map_or(1, |chunk| {
            volume(&grid_shape(&setup.stored_shape(layout.encoding), chunk))
        });
        let most_bytes = budget.room / self.size_ratio.max(1e-3) * 0.8;
        let bytes = budget
            .bytes
            .min(most_bytes)
            .min(all_bytes * budget.chunks / chunks as f64);
        let is_small = all_bytes <= most_bytes.min(SMALL_BYTES as f64);
        // A reader that reads ahead would fetch a partly written file in one block, unless it has
        // gaps. Only a folder can hold those.
        let needs_gaps = setup.reads_ahead(layout.format) && !setup.stays_local(layout.format);
        // The chunks of a paged file lie side by side, however many are left out.
        let whole = self.is_written_whole()
            || is_small
            || (needs_gaps && !setup.stores.are_folders() && all_bytes <= most_bytes)
            || all_bytes
                <= if layout.hdf5_page.is_some() {
                    most_bytes.min(4.0 * bytes)
                } else {
                    bytes
                };

        let needs: Vec<f64> = (0..setup.workloads.len())
            .map(|at| {
                self.estimate(at)
                    .map_or(self.expected_s[at], |it| it.seconds)
            })
            .collect();
        let sizes = fair_shares(&needs, budget.round_s)
            .into_iter()
            .zip(&needs)
            .map(|(seconds, need)| PartSize {
                wanted: if is_small { 1.0 } else { seconds / need },
                bytes: if whole { f64::INFINITY } else { bytes / count },
                most_bytes: if whole {
                    f64::INFINITY
                } else {
                    most_bytes / count
                },
            });
        let mut parts: Vec<WorkloadParts> = sizes
            .zip(&setup.workloads)
            .map(|(size, read)| WorkloadParts::of(setup, &self.candidate, &read.job, size))
            .collect();
        for (new, reading) in parts.iter_mut().zip(&self.readings) {
            new.are_only_timed = self.is_only_timed(setup);
            if let Some(old) = reading.parts.as_ref().filter(|old| {
                old.is_whole
                    || old.large == new.large
                    || (!whole && old.shares[1] * 1.5 > new.shares[1])
            }) {
                new.clone_from(old);
            }
        }
        setup.stop.check()?;
        if !whole
            && parts
                .iter()
                .map(|parts| parts.bytes)
                .sum::<f64>()
                .min(all_bytes)
                * self.size_ratio
                > budget.room
        {
            return Ok(());
        }

        let is_same = |at: usize| {
            self.readings[at]
                .parts
                .as_ref()
                .is_none_or(|old| *old == parts[at])
        };
        let stays = self.is_written_whole()
            || (self.written.is_some() && !whole && (0..parts.len()).all(is_same));
        if !stays {
            let selections: Vec<Selection> = parts
                .iter()
                .flat_map(|parts| parts.large.steps.clone())
                .collect();
            if !self.write(
                setup,
                timer,
                (!whole).then_some(&selections),
                budget.timeout_s,
            )? {
                return Ok(());
            }
        }
        for (workload, parts) in parts.into_iter().enumerate() {
            let reading = &self.readings[workload];
            let has_ended = reading.is_dropped
                || reading
                    .figure
                    .as_ref()
                    .is_some_and(|figure| figure.timed_out);
            if !has_ended
                && (!stays || reading.parts.as_ref() != Some(&parts))
                && (self.is_baseline || !self.timed_out())
            {
                self.get_ready(timer, workload, parts, budget)?;
            }
        }
        Ok(())
    }

    fn write(
        &mut self,
        setup: &TimingSetup,
        timer: &mut dyn Timer,
        only: Option<&[Selection]>,
        timeout_s: f64,
    ) -> Result<bool> {
        let start = timer.now();
        self.written = None;
        let Some(written) = timer.write(self.id, only, timeout_s)? else {
            return Ok(false);
        };
        let (layout, values) = (&self.candidate.layout, written.value_bytes.max(1) as f64);
        (self.written, self.write_s_per_byte) =
            (Some(only.is_none()), (timer.now() - start) / values);
        self.write_s =
            written.seconds * setup.bytes(layout.encoding) as f64 / values * setup.growth;
        let by_this_part = self.write_s_per_byte * setup.bytes(layout.encoding) as f64;
        self.whole_write_s = if only.is_none() {
            0.0
        } else {
            self.whole_write_s.min(by_this_part)
        };
        if !layout.codec.is_none() {
            self.size_ratio = written.encoded_bytes as f64 / values;
        }
        self.footprint = footprint(setup, &self.candidate, self.size_ratio);
        if only.is_none() && setup.growth <= 1.0 {
            (self.footprint.bytes, self.footprint.objects) =
                (written.stored.bytes, written.stored.objects);
        }
        Ok(true)
    }

    fn get_ready(
        &mut self,
        timer: &mut dyn Timer,
        workload: usize,
        parts: WorkloadParts,
        budget: TrialBudget,
    ) -> Result<()> {
        let (start, reading) = (timer.now(), &mut self.readings[workload]);
        // Only a sample's reading grows with its parts. Opening and checking it do not.
        let added = reading
            .parts
            .take()
            .map(|old| parts.shares.iter().sum::<f64>() - old.shares.iter().sum::<f64>());
        let added_s = added
            .zip(reading.figure.as_ref())
            .map_or(0.0, |(share, figure)| share.max(0.0) * figure.seconds);
        let check = |timer: &mut dyn Timer| {
            if parts.are_only_timed {
                Ok(StepResult::Done(()))
            } else {
                timer.check(self.id, workload, budget.timeout_s)
            }
        };
        match timer.warm_up(self.id, workload, &parts, budget.first_read_timeout_s)? {
            StepResult::Done(()) => match check(timer)? {
                StepResult::Done(()) => {
                    (reading.ready_s, reading.sample_s) =
                        (timer.now() - start, reading.sample_s + added_s);
                    (reading.parts, reading.parts_s) = (Some(parts), Vec::new());
                }
                StepResult::TimedOut => {}
                StepResult::Failed => reading.drop_it(),
            },
            StepResult::TimedOut => {
                reading.ran_over(budget.first_read_timeout_s.unwrap_or_default())
            }
            StepResult::Failed => reading.drop_it(),
        }
        Ok(())
    }

    /// Takes a sample of each workload. Once one has been stopped, only the baseline goes on with the others.
    pub(crate) fn sample(
        &mut self,
        setup: &TimingSetup,
        timer: &mut dyn Timer,
        phase: Phase,
        timeout_s: f64,
    ) -> Result<()> {
        for workload in 0..self.readings.len() {
            let goes_on = self.written.is_some() && (self.is_baseline || !self.timed_out());
            let is_written_whole =
                self.is_written_whole() && !setup.stays_local(self.candidate.layout.format);
            let (start, reading) = (timer.now(), &mut self.readings[workload]);
            let Some(parts) = reading.parts.as_ref().filter(|_| goes_on) else {
                continue;
            };
            let is_quick =
                !reading.parts_s.is_empty() && reading.sample_s * SURELY_IN_TIME < timeout_s;
            match timer.sample(
                self.id,
                workload,
                parts,
                phase,
                if is_quick { f64::INFINITY } else { timeout_s },
            )? {
                StepResult::Done(sampled) => {
                    reading.sample_s = timer.now() - start;
                    reading.parts_s.push(sampled.parts_s);
                    let dollars = sampled
                        .counts
                        .map(|[requests, bytes]| setup.dollars(requests, bytes));
                    reading.figure = Some(TimeEstimate {
                        dollars,
                        ..figure(parts, &reading.parts_s, &sampled.times, is_written_whole)
                    });
                }
                // The end of the budget says nothing about a workload that has been timed before.
                StepResult::TimedOut if !reading.parts_s.is_empty() => reading.parts = None,
                StepResult::TimedOut => {
                    // The limit was for both parts together.
                    reading.ran_over(
                        timeout_s * parts.shares[1] / (parts.shares[0] + parts.shares[1]),
                    );
                }
                StepResult::Failed => reading.drop_it(),
            }
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, timer: &mut dyn Timer) -> Result<()> {
        self.written
            .take()
            .map_or(Ok(()), |_| timer.remove(self.id))
    }
}

impl WorkloadState {
    fn drop_it(&mut self) {
        *self = Self {
            is_dropped: true,
            ..Self::default()
        };
    }

    /// An earlier estimate stands if it lies above the time after which it was stopped.
    fn ran_over(&mut self, seconds: f64) {
        self.parts = None;
        if self
            .figure
            .as_ref()
            .is_none_or(|figure| figure.seconds < seconds)
        {
            self.figure = Some(TimeEstimate {
                seconds,
                timed_out: true,
                ..TimeEstimate::default()
            });
        }
    }
}

fn figure(
    parts: &WorkloadParts,
    parts_s: &[[f64; 2]],
    times: &[f64],
    is_written_whole: bool,
) -> TimeEstimate {
    let seconds = median(times.iter().copied()).unwrap_or_default();
    let typical =
        [0, 1].map(|part| median(parts_s.iter().map(|both| both[part])).unwrap_or_default());
    let extrapolation_error = parts.error(typical).hypot(if is_written_whole {
        0.0
    } else {
        ERROR_OF_PARTIAL_LAYOUT
    });
    TimeEstimate {
        seconds,
        noise: median_error(times),
        extrapolation_error,
        timed_out: false,
        is_extrapolated: !(parts.is_whole && is_written_whole),
        is_written_whole,
        parts: parts
            .shares
            .into_iter()
            .zip(typical)
            .filter(|&(share, _)| share > 0.0)
            .collect(),
        dollars: None,
    }
}
