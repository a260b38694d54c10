//! One row of a ranking, with its times. The regression gate and the history use it too.
//!
//! A run first *screens* all cases for a few rounds, drops the slow ones, and then *confirms* the
//! rest with more rounds. Two times are *paired* if they come from the same round of one run.
//!
//! A *ranking* orders layouts by time. A *case* is an array's layout with a store, a reader and a
//! workload. A *round* times every case once. An *overall* ranking combines several workloads.
//!
//! A *choice* is what an entry stands for: a layout, with the way it is read. The *baseline* is the
//! entry that the others are compared with, usually the dataset's current layout. A *tier* is a
//! group of entries whose times are not clearly different, and tier 1 is the fastest. Wherever it
//! appears, `includes_open` says whether the time to open the array is added to the time to read
//! it.

use super::CaseRef;
use super::time::seconds;
use crate::stats::{Ratio, log_ratios, median, median_interval};
use chunkbench_model::record::{Case, Gain, Phase, Sample};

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
    /// The 95% confidence interval of `time`, as (low, high). It is `None` with fewer than 6
    /// rounds.
    pub interval: Option<(f64, f64)>,
    /// Whether the entry was dropped after screening.
    pub screened_out: bool,
    /// The tier, from 1. Entries of one tier are not clearly different. `None` if there are too few
    /// paired rounds to tell.
    pub tier: Option<u32>,
    /// Whether this entry is the baseline that the others are compared with.
    pub baseline: bool,
    /// The baseline's time divided by this entry's: above 1 is faster. It is `None` for the
    /// baseline itself, and if the ranking has no baseline.
    pub speedup: Option<Ratio>,
    /// The gain that `tune` promised for this very comparison, if it did. `speedup` then has the
    /// same figures.
    pub promised: Option<&'a Gain>,
    /// Each screening round's number and seconds. A dropped entry ran in no later round, so a
    /// comparison with a dropped entry needs these times.
    screening: Vec<(u32, f64)>,
}

impl<'a> Entry<'a> {
    /// Returns an unlabelled entry for a single case, for a caller that wants the case's ranked
    /// times without a ranking. Returns `None` if the case has no sample.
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
            promised: None,
            screening,
        })
    }

    /// Returns the entry's first case. All its cases have the same layout, and agree on whether the
    /// layout is the current or the recommended one, so any case answers for the entry.
    pub fn case(&self) -> &'a Case {
        self.cases[0].case
    }

    /// Returns a measured quantity, such as peak memory, for the entry as a whole. `of` reads the
    /// quantity from one sample. The result is the median over each case's samples, summed over the
    /// cases. Returns `None` if a case did not measure the quantity.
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

    /// Works out the entry's speed against `baseline`. `workload` is `None` in an overall ranking.
    pub(super) fn compare_with(&mut self, baseline: &Self, workload: Option<&str>) {
        self.promised = self.promise_over(baseline, workload);
        self.speedup = match self.promised {
            Some(gain) => Some(Ratio {
                value: gain.gain,
                interval: gain.interval,
                paired: true,
            }),
            None => baseline.ratio_to(self),
        };
    }

    /// Returns the gain that `tune` promised, if that compares this entry with `baseline` on the
    /// same array and workloads.
    fn promise_over(&self, baseline: &Self, workload: Option<&str>) -> Option<&'a Gain> {
        let CaseRef { run, case, .. } = self.cases[0];
        let advice = run.advice.as_ref().filter(|_| case.recommended)?;
        let old = baseline.case();
        let old_read_chunks = match advice.arrays.first()?.old_read_chunks.as_str() {
            "" => "default",
            given => given,
        };
        let is_same_pair = std::ptr::eq(run, baseline.cases[0].run)
            && old.current
            && old.read_chunks == old_read_chunks
            && run.cases.iter().all(|other| other.array == case.array);
        let gain = match workload {
            Some(workload) => advice.gains.iter().find(|gain| gain.workload == workload)?,
            // A program's overall gain weighs its reads in another way than a ranking does.
            None if advice.gains.iter().any(|gain| gain.program_s.is_some()) => return None,
            None => advice
                .gains
                .get(self.cases.len())
                .filter(|gain| gain.words.is_empty())?,
        };
        (is_same_pair && gain.interval.is_some()).then_some(gain)
    }

    /// Returns the logarithm of this entry's time divided by `other`'s, for each paired round.
    ///
    /// The statistical tests work on these values. If the entries share no confirming round, the
    /// screening rounds are used. The list is empty if the entries are from different runs, or if
    /// the run's cases did not take turns.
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

/// Combines several cases into one time for each round of a phase, as (round, seconds). The time is
/// the weighted geometric mean of the cases' times. A round that some case did not run is left out.
fn times(weighted: &[(CaseRef, f64)], phase: Phase, includes_open: bool) -> Vec<(u32, f64)> {
    let total_weight: f64 = weighted.iter().map(|(_, weight)| weight).sum();
    // A weighted geometric mean is the product of each time to the power of its weight's fraction
    // of the total. Collect those factors first, and then multiply the factors of each round.
    let mut factors: Vec<(u32, f64)> = Vec::new();
    for (at, weight) in weighted {
        for sample in &at.case.samples {
            if sample.phase == phase {
                let factor = seconds(sample, includes_open).powf(weight / total_weight);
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
