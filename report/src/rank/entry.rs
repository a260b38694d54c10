//! A row of a ranking, which is also a side of the gate and a point in a history.

use super::CaseRef;
use super::time::seconds;
use crate::stats::{Ratio, log_ratios, median, median_interval};
use chunkbench_model::record::{Case, Phase, Sample};

/// One choice in a ranking.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    /// What sets it apart from the others, such as `zarr3 256x1024 zstd:3, read 1024x-1`.
    pub label: String,
    /// Its case, or in an overall ranking one case for each workload.
    pub cases: Vec<CaseRef<'a>>,
    /// The ranked times by round: of the confirming rounds if it has any, else of the screening.
    /// Overall, each is the weighted geometric mean across the workloads.
    pub times: Vec<(u32, f64)>,
    /// Their median in seconds.
    pub time: f64,
    /// The median's 95% interval, which needs 6 rounds.
    pub interval: Option<(f64, f64)>,
    /// Whether it was dropped after screening.
    pub screened_out: bool,
    /// Its tier, from 1. It has none if it has too few rounds to tell, or no paired ones.
    pub tier: Option<u32>,
    /// Whether it is the baseline.
    pub baseline: bool,
    /// The baseline's time over its own: above 1 is faster.
    pub speedup: Option<Ratio>,
    /// The times of the screening, which are all that pairs with a choice that was dropped.
    screening: Vec<(u32, f64)>,
}

impl<'a> Entry<'a> {
    /// One case alone. It is `None` before its first sample.
    pub(crate) fn of(at: CaseRef<'a>, includes_open: bool) -> Option<Self> {
        Self::new(String::new(), &[(at, 1.0)], includes_open)
    }

    /// A choice's case for each workload, with that workload's weight.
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
        let (time, interval) = (median(seconds())?, median_interval(seconds()));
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

    /// Its first case, which has the layout and the role that all its cases share.
    pub fn case(&self) -> &'a Case {
        self.cases[0].case
    }

    /// The median of a figure over its samples, summed over its cases, if each case measured it.
    pub fn figure(&self, of: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        self.cases
            .iter()
            .map(|at| median(at.case.samples.iter().filter_map(&of)))
            .sum()
    }

    /// The same for a whole number, such as requests or bytes.
    pub fn count(&self, of: impl Fn(&Sample) -> Option<u64>) -> Option<f64> {
        self.figure(|sample| of(sample).map(|number| number as f64))
    }

    /// The logarithms of its time over another's, in each round in which both took turns.
    pub(crate) fn log_ratios_to(&self, other: &Self) -> Vec<f64> {
        let (a, b) = (self.cases[0].run, other.cases[0].run);
        if !std::ptr::eq(a, b) || a.unpaired {
            return Vec::new();
        }
        let logs = log_ratios(&self.times, &other.times);
        if logs.is_empty() {
            log_ratios(&self.screening, &other.screening)
        } else {
            logs
        }
    }

    /// Its time over another's, paired by round where both took turns in one run.
    pub fn ratio_to(&self, other: &Self) -> Option<Ratio> {
        Ratio::from_logs(&self.log_ratios_to(other))
            .or_else(|| Ratio::unpaired(&self.times, &other.times))
    }
}

/// The weighted geometric mean of the cases' times, in each round of a phase that all of them ran.
fn times(weighted: &[(CaseRef, f64)], phase: Phase, includes_open: bool) -> Vec<(u32, f64)> {
    let total: f64 = weighted.iter().map(|(_, weight)| weight).sum();
    let mut factors: Vec<(u32, f64)> = Vec::new();
    for (at, weight) in weighted {
        let samples = at
            .case
            .samples
            .iter()
            .filter(|sample| sample.phase == phase);
        factors.extend(samples.map(|sample| {
            (
                sample.round,
                seconds(sample, includes_open).powf(weight / total),
            )
        }));
    }
    factors.sort_by_key(|&(round, _)| round);
    if weighted.len() == 1 {
        return factors;
    }
    let rounds = factors
        .chunk_by(|a, b| a.0 == b.0)
        .filter(|round| round.len() == weighted.len());
    rounds
        .map(|round| {
            (
                round[0].0,
                round.iter().map(|&(_, factor)| factor).product(),
            )
        })
        .collect()
}
