//! One row of a ranking, with its times. The regression gate and the history use it too.
//!
//! A run first *screens* all cases for a few rounds, drops the slow ones, and then *confirms* the
//! rest with more rounds. Two times are *paired* if they come from the same round of one run.
//!
//! A *ranking* orders layouts by time. A *case* is an array's layout with a store, a reader and a
//! workload. A *round* times every case once. An *overall* ranking combines several workloads.

use super::CaseRef;
use super::time::seconds;
use crate::stats::{Ratio, log_ratios, median, median_interval};
use chunkbench_model::record::{Case, Phase, Sample};

/// One ranked choice: a layout, with the way it is read.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    /// The words that set this entry apart, such as `zarr3 256x1024 zstd:3, read 1024x-1`.
    pub label: String,
    /// The entry's case, or in an overall ranking one case for each workload.
    pub cases: Vec<CaseRef<'a>>,
    /// Each round's number and seconds, from the confirming rounds if there are any, and else from
    /// the screening. In an overall ranking, each time is the weighted geometric mean of the
    /// workloads.
    pub times: Vec<(u32, f64)>,
    /// The median of `times`, in seconds.
    pub time: f64,
    /// The median's 95% interval, which needs 6 rounds.
    pub interval: Option<(f64, f64)>,
    /// Whether the entry was dropped after screening.
    pub screened_out: bool,
    /// The tier, from 1. Entries of one tier are not clearly different. `None` if there are too few
    /// paired rounds to tell.
    pub tier: Option<u32>,
    /// Whether this entry is the baseline that the others are compared with.
    pub baseline: bool,
    /// The baseline's time divided by this entry's: above 1 is faster.
    pub speedup: Option<Ratio>,
    /// The screening times, which are the only ones that can be paired with a dropped entry's.
    screening: Vec<(u32, f64)>,
}

impl<'a> Entry<'a> {
    /// Returns an unlabelled entry for a single case, or `None` if the case has no sample.
    pub(crate) fn of(at: CaseRef<'a>, includes_open: bool) -> Option<Self> {
        Self::new(String::new(), &[(at, 1.0)], includes_open)
    }

    /// Builds an entry from a choice's case for each workload, with that workload's weight. Returns
    /// `None` if the cases have no round in common.
    pub(super) fn new(
        label: String,
        weighted: &[(CaseRef<'a>, f64)],
        includes_open: bool,
    ) -> Option<Self> {
        let screening = times(weighted, Phase::Screen, includes_open);
        let confirmed = times(weighted, Phase::Confirm, includes_open);
        let screened_out = confirmed.is_empty();
        let times = if screened_out {
            screening.clone()
        } else {
            confirmed
        };
        let seconds = || times.iter().map(|&(_, time)| time);
        let time = median(seconds())?;
        let interval = median_interval(seconds());
        Some(Self {
            label,
            cases: weighted.iter().map(|&(at, _)| at).collect(),
            times,
            time,
            interval,
            screened_out,
            tier: None,
            baseline: false,
            speedup: None,
            screening,
        })
    }

    /// Returns the entry's first case, which has the layout and the role that all its cases share.
    pub fn case(&self) -> &'a Case {
        self.cases[0].case
    }

    /// Takes the median of a value over each case's samples, and sums those medians. Returns `None`
    /// if a case did not measure the value.
    pub fn figure(&self, of: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        self.cases
            .iter()
            .map(|at| median(at.case.samples.iter().filter_map(&of)))
            .sum()
    }

    /// Like [`Self::figure`], for a whole number such as requests or bytes.
    pub fn count(&self, of: impl Fn(&Sample) -> Option<u64>) -> Option<f64> {
        self.figure(|sample| of(sample).map(|number| number as f64))
    }

    /// Returns the logarithm of this entry's time divided by `other`'s, for each paired round.
    pub(crate) fn log_ratios_to(&self, other: &Self) -> Vec<f64> {
        let run = self.cases[0].run;
        if !std::ptr::eq(run, other.cases[0].run) || run.unpaired {
            return Vec::new();
        }
        let logs = log_ratios(&self.times, &other.times);
        if logs.is_empty() {
            log_ratios(&self.screening, &other.screening)
        } else {
            logs
        }
    }

    /// Returns this entry's time divided by `other`'s: by paired rounds if there are any, else by
    /// medians.
    pub fn ratio_to(&self, other: &Self) -> Option<Ratio> {
        Ratio::from_logs(&self.log_ratios_to(other))
            .or_else(|| Ratio::unpaired(&self.times, &other.times))
    }
}

/// Returns the weighted geometric mean of the cases' times, in each round of a phase that all of
/// them ran.
fn times(weighted: &[(CaseRef, f64)], phase: Phase, includes_open: bool) -> Vec<(u32, f64)> {
    let total: f64 = weighted.iter().map(|(_, weight)| weight).sum();
    let mut factors: Vec<(u32, f64)> = Vec::new();
    for (at, weight) in weighted {
        for sample in &at.case.samples {
            if sample.phase == phase {
                let factor = seconds(sample, includes_open).powf(weight / total);
                factors.push((sample.round, factor));
            }
        }
    }
    factors.sort_by_key(|&(round, _)| round);
    if weighted.len() == 1 {
        return factors;
    }
    let mut means = Vec::new();
    for same_round in factors.chunk_by(|(a, _), (b, _)| a == b) {
        if same_round.len() == weighted.len() {
            let (round, _) = same_round[0];
            let mean = same_round.iter().map(|&(_, factor)| factor).product();
            means.push((round, mean));
        }
    }
    means
}
