//! The figures of a pair, and how far each moved.

use super::Finding;
use crate::rank::CaseRef;
use crate::stats::{Ratio, log_ratios, median};
use chunkbench_model::axis::{Axis, Base};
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

/// A case's time in every round.
fn times(case: &Case, with_open: bool) -> Vec<(u32, f64)> {
    let time = |sample: &Sample| sample.elapsed_s + sample.open_s.filter(|_| with_open).unwrap_or(0.0);
    case.samples.iter().map(|sample| (sample.round, time(sample))).collect()
}

/// The time and then the counts, each judged by the threshold alone. With `axis`, the sides are of one run.
pub(super) fn changes(base: CaseRef, new: CaseRef, axis: Option<&Base>, threshold: f64) -> Vec<Change> {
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
    let with_open =
        (base.case.is_remote() || new.case.is_remote() || axis.is_some_and(|base| base.axis == Axis::Hdf5Page))
            && base.case.samples.iter().chain(&new.case.samples).all(|sample| sample.open_s.is_some());
    let (before, after) = (times(base.case, with_open), times(new.case, with_open));
    let middle = |times: &[(u32, f64)]| median(times.iter().map(|&(_, time)| time)).unwrap_or_default();
    let logs = if axis.is_some() && !new.run.unpaired { log_ratios(&after, &before) } else { Vec::new() };
    let time = change(Figure::Time, middle(&before), middle(&after), Ratio::from_logs(&logs), logs);
    let counts = Figure::COUNTS
        .into_iter()
        .filter_map(|figure| Some(change(figure, figure.count(base.case)?, figure.count(new.case)?, None, Vec::new())));
    std::iter::once(time).chain(counts).collect()
}
