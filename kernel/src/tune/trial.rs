//! A candidate that is being measured: what is written of it, and what is known of each workload's time.

use chunkbench_model::grid::{Selection, grid_shape};
use chunkbench_model::record::Phase;
use chunkbench_model::shape::volume;
use chunkbench_model::units::MIB;
use chunkbench_report::stats::median;

use super::bench::{Bench, Ended};
use super::model::{Footprint, footprint};
use super::parts::{Parts, Size};
use super::problem::{Candidate, Problem, Read};
use crate::Result;

/// An array of up to this size is always written and timed whole.
const SMALL_BYTES: u64 = 8 * MIB;
/// From the median deviation of n logarithms, times the root of n, to half of their median's 95% interval.
const DEVIATIONS_TO_INTERVAL: f64 = 3.6;
/// What one sample is taken to be off by, as a logarithm, where there are too few to tell.
const ERROR_OF_ONE_SAMPLE: f64 = 0.08;
/// A partly written layout has a smaller index than the real one.
const ERROR_OF_PARTIAL_LAYOUT: f64 = 0.04;
/// About what the oracle and a reader take for the digest of a value.
const CHECK_S_PER_VALUE: f64 = 1.5e-8;
/// A real dataset is checked whole if that takes at most this share of the budget.
const QUICK_CHECK: f64 = 0.05;
/// A sample that has been this much quicker than its limit needs no timer, whose thread would disturb it.
const SURELY_IN_TIME: f64 = 100.0;

/// What is known of a workload's time.
#[derive(Clone, Debug, Default)]
pub(super) struct Figure {
    pub(super) seconds: f64,
    /// How far that may be off, as a logarithm: by noise, and by the step from the parts to the whole.
    pub(super) noise: f64,
    pub(super) error_of_estimate: f64,
    /// Whether it was stopped after `seconds`.
    pub(super) is_over: bool,
    pub(super) is_estimate: bool,
    pub(super) is_written_whole: bool,
    /// Each part's share of the work, and its seconds.
    pub(super) parts: Vec<(f64, f64)>,
    pub(super) dollars: Option<f64>,
}

/// One workload of a trial.
#[derive(Default)]
struct Reading {
    /// What is timed. There is none once no more samples can be taken.
    parts: Option<Parts>,
    /// Whether the reader cannot run it, or was wrong.
    is_dropped: bool,
    figure: Option<Figure>,
    parts_s: Vec<[f64; 2]>,
    /// What a sample takes in all, and what getting ready for the first took.
    sample_s: f64,
    ready_s: f64,
}

/// What preparing a trial may take.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    /// One sample of each workload, together.
    pub(super) round_s: f64,
    /// Uncompressed bytes and chunks to write.
    pub(super) bytes: f64,
    pub(super) chunks: f64,
    /// The stored bytes that it may take up.
    pub(super) room: f64,
    /// When the read that shows whether it is in time at all is stopped, if there is one, and when any other step is.
    pub(super) read_within_s: Option<f64>,
    pub(super) within_s: f64,
}

pub(super) struct Trial {
    pub(super) place: usize,
    pub(super) candidate: Candidate,
    /// Whether it is what the others must beat, and whether it has INPUT's layout.
    pub(super) is_baseline: bool,
    pub(super) is_current: bool,
    /// The seconds that each workload was expected to take.
    pub(super) expected_s: Vec<f64>,
    readings: Vec<Reading>,
    /// While it is in the store: whether all its chunks are.
    written: Option<bool>,
    /// Whether it is a dataset itself, and no copy of ours.
    is_real: bool,
    /// The share of the size that its codec left.
    pub(super) share: f64,
    pub(super) footprint: Footprint,
    /// The seconds that an uncompressed byte took to make, write and check, and those that our writer would take for all.
    pub(super) seconds_per_byte: f64,
    pub(super) write_s: f64,
    /// The seconds that making, writing and checking all of it would still take.
    pub(super) whole_write_s: f64,
}

/// Shares a total among needs: each gets what it needs, or else as much as any other gets.
pub(super) fn fair_shares(needs: &[f64], mut total: f64) -> Vec<f64> {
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
    pub(super) fn new(
        problem: &Problem,
        place: usize,
        candidate: Candidate,
        expected_s: Vec<f64>,
        share: f64,
    ) -> Self {
        Self {
            place,
            footprint: footprint(problem, &candidate, share),
            candidate,
            is_baseline: false,
            is_current: false,
            readings: expected_s.iter().map(|_| Reading::default()).collect(),
            expected_s,
            written: None,
            is_real: false,
            share,
            seconds_per_byte: 0.0,
            write_s: 0.0,
            whole_write_s: f64::INFINITY,
        }
    }

    /// Notes that its layout is a dataset's own, which needs no writing.
    pub(super) fn take_as_written(&mut self) {
        (self.written, self.is_real, self.whole_write_s) = (Some(true), true, 0.0);
    }

    pub(super) fn is_written_whole(&self) -> bool {
        self.written == Some(true)
    }

    /// Whether more samples can be taken of it.
    pub(super) fn is_ready(&self) -> bool {
        self.written.is_some() && self.readings.iter().any(|reading| reading.parts.is_some())
    }

    pub(super) fn figure(&self, workload: usize) -> Option<&Figure> {
        self.readings[workload].figure.as_ref()
    }

    /// Its overall time, if each workload has a figure. That is a lower bound if one was stopped.
    pub(super) fn time(&self, problem: &Problem) -> Option<f64> {
        let seconds = (0..self.readings.len()).map(|workload| Some(self.figure(workload)?.seconds));
        seconds
            .collect::<Option<Vec<f64>>>()
            .map(|seconds| problem.mean(seconds))
    }

    pub(super) fn is_over(&self) -> bool {
        self.readings
            .iter()
            .any(|reading| reading.figure.as_ref().is_some_and(|figure| figure.is_over))
    }

    /// What its workloads cost on S3, each times its weight.
    pub(super) fn dollars(&self, problem: &Problem) -> Option<f64> {
        problem
            .reads
            .iter()
            .enumerate()
            .map(|(workload, read)| Some(self.figure(workload)?.dollars? * read.times()))
            .sum()
    }

    fn live(&self) -> impl Iterator<Item = (&Reading, &Parts)> {
        self.readings
            .iter()
            .filter_map(|reading| Some((reading, reading.parts.as_ref()?)))
    }

    /// The seconds of a round as it is timed now, and if every workload were timed whole.
    pub(super) fn round_s(&self) -> f64 {
        self.live().map(|(reading, _)| reading.sample_s).sum()
    }

    pub(super) fn whole_round_s(&self) -> f64 {
        let whole = |(reading, parts): (&Reading, &Parts)| match &reading.figure {
            Some(figure) if !parts.is_whole => figure.seconds.max(reading.sample_s),
            _ => reading.sample_s,
        };
        self.live().map(whole).sum()
    }

    pub(super) fn is_timed_whole(&self) -> bool {
        self.live().all(|(_, parts)| parts.is_whole)
    }

    /// Whether its reads go unchecked from now on. A real dataset holds the right values by definition, and a
    /// part has shown that the reader reads them. So the time goes into timing it whole, which the promise rests on.
    fn is_only_timed(&self, problem: &Problem) -> bool {
        self.is_real
            && (problem.array.record.sampled.is_some()
                || self.checking_s(problem) > QUICK_CHECK * problem.budget_s)
    }

    /// The seconds that the exact check of every workload would still take if it were whole.
    pub(super) fn whole_check_s(&self, problem: &Problem) -> f64 {
        if self.is_only_timed(problem) {
            0.0
        } else {
            self.checking_s(problem)
        }
    }

    /// A part's check may consist mostly of what does not grow with it.
    fn checking_s(&self, problem: &Problem) -> f64 {
        let whole = |(reading, read): (&Reading, &Read)| {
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
            .zip(&problem.reads)
            .filter_map(whole)
            .sum()
    }

    /// The uncompressed bytes that must be written to time every workload whole.
    pub(super) fn whole_read_bytes(&self) -> f64 {
        self.live()
            .map(|(_, parts)| parts.bytes / parts.shares[1])
            .sum()
    }

    /// How far the least sure of its times may be off by noise alone, as a logarithm.
    pub(super) fn noise(&self) -> f64 {
        self.readings
            .iter()
            .filter_map(|reading| Some(reading.figure.as_ref()?.noise))
            .fold(0.0, f64::max)
    }

    /// Writes what its workloads need, and gets them ready to be timed. What is ready already stays as it is.
    pub(super) fn prepare(
        &mut self,
        problem: &Problem,
        bench: &mut dyn Bench,
        allowance: Allowance,
    ) -> Result<()> {
        let (layout, count) = (&self.candidate.layout, problem.reads.len() as f64);
        let all_bytes = problem.bytes(layout.encoding) as f64;
        let chunks = layout.chunks.as_ref().map_or(1, |chunk| {
            volume(&grid_shape(&problem.stored(layout.encoding), chunk))
        });
        let most_bytes = allowance.room / self.share.max(1e-3) * 0.8;
        let bytes = allowance
            .bytes
            .min(most_bytes)
            .min(all_bytes * allowance.chunks / chunks as f64);
        let is_small = all_bytes <= most_bytes.min(SMALL_BYTES as f64);
        // The chunks of a paged file lie side by side, however many are left out.
        let whole = self.is_written_whole()
            || is_small
            || (problem.must_be_written_whole(layout.format) && all_bytes <= most_bytes)
            || all_bytes
                <= if layout.hdf5_page.is_some() {
                    most_bytes.min(4.0 * bytes)
                } else {
                    bytes
                };

        let needs: Vec<f64> = (0..problem.reads.len())
            .map(|at| self.figure(at).map_or(self.expected_s[at], |it| it.seconds))
            .collect();
        let sizes = fair_shares(&needs, allowance.round_s)
            .into_iter()
            .zip(&needs)
            .map(|(seconds, need)| Size {
                wanted: if is_small { 1.0 } else { seconds / need },
                bytes: if whole { f64::INFINITY } else { bytes / count },
                most_bytes: if whole {
                    f64::INFINITY
                } else {
                    most_bytes / count
                },
            });
        let mut parts: Vec<Parts> = sizes
            .zip(&problem.reads)
            .map(|(size, read)| Parts::of(problem, &self.candidate, &read.job, size))
            .collect();
        for (new, reading) in parts.iter_mut().zip(&self.readings) {
            new.are_only_timed = self.is_only_timed(problem);
            if let Some(old) = reading.parts.as_ref().filter(|old| {
                old.is_whole
                    || old.large == new.large
                    || (!whole && old.shares[1] * 1.5 > new.shares[1])
            }) {
                new.clone_from(old);
            }
        }
        problem.spec.stop.check()?;
        if !whole
            && parts
                .iter()
                .map(|parts| parts.bytes)
                .sum::<f64>()
                .min(all_bytes)
                * self.share
                > allowance.room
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
                problem,
                bench,
                (!whole).then_some(&selections),
                allowance.within_s,
            )? {
                return Ok(());
            }
        }
        for (workload, parts) in parts.into_iter().enumerate() {
            let reading = &self.readings[workload];
            let has_ended =
                reading.is_dropped || reading.figure.as_ref().is_some_and(|figure| figure.is_over);
            if !has_ended
                && (!stays || reading.parts.as_ref() != Some(&parts))
                && (self.is_baseline || !self.is_over())
            {
                self.get_ready(bench, workload, parts, allowance)?;
            }
        }
        Ok(())
    }

    fn write(
        &mut self,
        problem: &Problem,
        bench: &mut dyn Bench,
        only: Option<&[Selection]>,
        within_s: f64,
    ) -> Result<bool> {
        let start = bench.now();
        self.written = None;
        let Some(written) = bench.write(self.place, only, within_s)? else {
            return Ok(false);
        };
        let (layout, values) = (&self.candidate.layout, written.value_bytes.max(1) as f64);
        (self.written, self.seconds_per_byte) =
            (Some(only.is_none()), (bench.now() - start) / values);
        self.write_s =
            written.seconds * problem.bytes(layout.encoding) as f64 / values * problem.growth;
        let by_this_part = self.seconds_per_byte * problem.bytes(layout.encoding) as f64;
        self.whole_write_s = if only.is_none() {
            0.0
        } else {
            self.whole_write_s.min(by_this_part)
        };
        if !layout.codec.is_none() {
            self.share = written.encoded_bytes as f64 / values;
        }
        self.footprint = footprint(problem, &self.candidate, self.share);
        if only.is_none() && problem.growth <= 1.0 {
            (self.footprint.bytes, self.footprint.objects) =
                (written.stored.bytes, written.stored.objects);
        }
        Ok(true)
    }

    fn get_ready(
        &mut self,
        bench: &mut dyn Bench,
        workload: usize,
        parts: Parts,
        allowance: Allowance,
    ) -> Result<()> {
        let (start, reading) = (bench.now(), &mut self.readings[workload]);
        // Only a sample's reading grows with its parts. Opening and checking it do not.
        let added = reading
            .parts
            .take()
            .map(|old| parts.shares.iter().sum::<f64>() - old.shares.iter().sum::<f64>());
        let added_s = added
            .zip(reading.figure.as_ref())
            .map_or(0.0, |(share, figure)| share.max(0.0) * figure.seconds);
        let check = |bench: &mut dyn Bench| {
            if parts.are_only_timed {
                Ok(Ended::Done(()))
            } else {
                bench.check(self.place, workload, allowance.within_s)
            }
        };
        match bench.warm_up(self.place, workload, &parts, allowance.read_within_s)? {
            Ended::Done(()) => match check(bench)? {
                Ended::Done(()) => {
                    (reading.ready_s, reading.sample_s) =
                        (bench.now() - start, reading.sample_s + added_s);
                    (reading.parts, reading.parts_s) = (Some(parts), Vec::new());
                }
                Ended::Over => {}
                Ended::Dropped => reading.drop_it(),
            },
            Ended::Over => reading.ran_over(allowance.read_within_s.unwrap_or_default()),
            Ended::Dropped => reading.drop_it(),
        }
        Ok(())
    }

    /// Takes a sample of each workload. Once one has been stopped, only the baseline goes on with the others.
    pub(super) fn sample(
        &mut self,
        problem: &Problem,
        bench: &mut dyn Bench,
        phase: Phase,
        within_s: f64,
    ) -> Result<()> {
        for workload in 0..self.readings.len() {
            let goes_on = self.written.is_some() && (self.is_baseline || !self.is_over());
            let is_written_whole =
                self.is_written_whole() && !problem.stands_in(self.candidate.layout.format);
            let (start, reading) = (bench.now(), &mut self.readings[workload]);
            let Some(parts) = reading.parts.as_ref().filter(|_| goes_on) else {
                continue;
            };
            let is_quick =
                !reading.parts_s.is_empty() && reading.sample_s * SURELY_IN_TIME < within_s;
            match bench.sample(
                self.place,
                workload,
                parts,
                phase,
                if is_quick { f64::INFINITY } else { within_s },
            )? {
                Ended::Done(sampled) => {
                    reading.sample_s = bench.now() - start;
                    reading.parts_s.push(sampled.parts_s);
                    let dollars = sampled
                        .counts
                        .map(|[requests, bytes]| problem.dollars(requests, bytes));
                    reading.figure = Some(Figure {
                        dollars,
                        ..figure(parts, &reading.parts_s, &sampled.times, is_written_whole)
                    });
                }
                // The end of the budget says nothing about a workload that has been timed before.
                Ended::Over if !reading.parts_s.is_empty() => reading.parts = None,
                Ended::Over => {
                    // The limit was for both parts together.
                    reading
                        .ran_over(within_s * parts.shares[1] / (parts.shares[0] + parts.shares[1]));
                }
                Ended::Dropped => reading.drop_it(),
            }
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, bench: &mut dyn Bench) -> Result<()> {
        self.written
            .take()
            .map_or(Ok(()), |_| bench.remove(self.place))
    }
}

impl Reading {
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
            self.figure = Some(Figure {
                seconds,
                is_over: true,
                ..Figure::default()
            });
        }
    }
}

fn figure(parts: &Parts, parts_s: &[[f64; 2]], times: &[f64], is_written_whole: bool) -> Figure {
    let seconds = median(times.iter().copied()).unwrap_or_default();
    let deviation =
        median(times.iter().map(|time| (time / seconds).ln().abs())).filter(|_| times.len() >= 3);
    let of_samples = deviation.map_or(ERROR_OF_ONE_SAMPLE, |it| it * DEVIATIONS_TO_INTERVAL)
        / (times.len() as f64).sqrt();
    let typical =
        [0, 1].map(|part| median(parts_s.iter().map(|both| both[part])).unwrap_or_default());
    let error_of_estimate = parts.error(typical).hypot(if is_written_whole {
        0.0
    } else {
        ERROR_OF_PARTIAL_LAYOUT
    });
    Figure {
        seconds,
        noise: of_samples,
        error_of_estimate,
        is_over: false,
        is_estimate: !(parts.is_whole && is_written_whole),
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
