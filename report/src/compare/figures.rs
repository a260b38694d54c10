//! The figures of a pair, and how far each moved.

use super::Finding;
use crate::rank::{CaseRef, Entry, Timing};
use crate::stats::{Ratio, median};
use chunkbench_model::record::{Case, Sample};
use chunkbench_model::units::{count, duration, size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Figure {
    Time,
    Requests,
    BytesRead,
    Objects,
    StoredSize,
}

impl Figure {
    pub(crate) const COUNTS: [Self; 4] = [Self::Requests, Self::BytesRead, Self::Objects, Self::StoredSize];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Requests => "requests",
            Self::BytesRead => "bytes read",
            Self::Objects => "objects",
            Self::StoredSize => "stored size",
        }
    }

    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Time => "seconds",
            Self::BytesRead | Self::StoredSize => "bytes",
            Self::Requests | Self::Objects => self.name(),
        }
    }

    pub(super) fn show(self, value: f64) -> String {
        match self {
            Self::Time => duration(value),
            Self::Requests | Self::Objects => count(value as u64),
            Self::BytesRead | Self::StoredSize => size(value as u64),
        }
    }

    /// A case's count. A retry is the store's doing, so it is left out.
    pub(crate) fn count(self, case: &Case) -> Option<f64> {
        let retries = |sample: &Sample| sample.retries.unwrap_or(0);
        let fewest = case.samples.iter().map(retries).min()?;
        let calmest = || case.samples.iter().filter(|sample| retries(sample) == fewest);
        match self {
            Self::Time => None,
            Self::Requests => {
                median(calmest().filter_map(|sample| Some(sample.requests?.saturating_sub(fewest) as f64)))
            }
            Self::BytesRead => median(calmest().filter_map(|sample| Some(sample.bytes_read? as f64))),
            Self::Objects => case.objects.map(|objects| objects as f64),
            Self::StoredSize => case.stored_bytes.map(|bytes| bytes as f64),
        }
    }
}

#[derive(Debug)]
pub(super) struct Change {
    pub(super) figure: Figure,
    pub(super) base: f64,
    pub(super) new: f64,
    /// New over base: above 1 is worse.
    pub(super) ratio: Ratio,
    /// For time, the logarithm of the ratio in each paired round.
    pub(super) logs: Vec<f64>,
    pub(super) finding: Finding,
}

/// The time and then the counts, each judged by the threshold alone.
pub(super) fn changes<'a>(base: CaseRef<'a>, new: CaseRef<'a>, timing: Timing, threshold: f64) -> Option<Vec<Change>> {
    let change = |figure, base: f64, new: f64, ratio: Option<Ratio>, logs| {
        let value = if base > 0.0 || new > 0.0 { new / base } else { 1.0 };
        let ratio = ratio.unwrap_or(Ratio { value, interval: None, paired: false });
        let finding = match ratio.value {
            value if value > threshold => Finding::Worse,
            value if value * threshold < 1.0 => Finding::Better,
            _ => Finding::Same,
        };
        Change { figure, base, new, ratio, logs, finding }
    };
    let includes_open = timing.includes_open([base.case, new.case].into_iter());
    let (before, after) = (Entry::of(base, includes_open)?, Entry::of(new, includes_open)?);
    let time = change(Figure::Time, before.time, after.time, after.ratio_to(&before), after.log_ratios_to(&before));
    let counts = Figure::COUNTS
        .into_iter()
        .filter_map(|figure| Some(change(figure, figure.count(base.case)?, figure.count(new.case)?, None, Vec::new())));
    Some(std::iter::once(time).chain(counts).collect())
}
