//! The figures of a pair, and how far each moved.

use super::{Finding, Gate, counting, overheads};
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
    Open,
    Memory,
}

impl Figure {
    pub(crate) const COUNTS: [Self; 4] = [
        Self::Requests,
        Self::BytesRead,
        Self::Objects,
        Self::StoredSize,
    ];
    /// What fails a gate only on request.
    pub(super) const OVERHEADS: [Self; 2] = [Self::Open, Self::Memory];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Requests => "requests",
            Self::BytesRead => "bytes read",
            Self::Objects => "objects",
            Self::StoredSize => "stored size",
            Self::Open => "open time",
            Self::Memory => "peak memory",
        }
    }

    /// Its name in JSON, and in `--gate`.
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::BytesRead => "bytes_read",
            Self::StoredSize => "stored_bytes",
            Self::Open => "open",
            Self::Memory => "memory",
            Self::Time | Self::Requests | Self::Objects => self.name(),
        }
    }

    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Time | Self::Open => "seconds",
            Self::BytesRead | Self::StoredSize | Self::Memory => "bytes",
            Self::Requests | Self::Objects => self.name(),
        }
    }

    pub(super) fn show(self, value: f64) -> String {
        match self {
            Self::Time | Self::Open => duration(value),
            Self::Requests | Self::Objects => count(value as u64),
            Self::BytesRead | Self::StoredSize | Self::Memory => size(value as u64),
        }
    }

    /// A case's count. A retry is the store's doing, so it is left out.
    pub(crate) fn count(self, case: &Case) -> Option<f64> {
        let retries = |sample: &Sample| sample.retries.unwrap_or(0);
        let fewest = case.samples.iter().map(retries).min()?;
        let calmest = || {
            case.samples
                .iter()
                .filter(|sample| retries(sample) == fewest)
        };
        match self {
            Self::Time | Self::Open | Self::Memory => None,
            Self::Requests => median(
                calmest().filter_map(|sample| Some(sample.requests?.saturating_sub(fewest) as f64)),
            ),
            Self::BytesRead => {
                median(calmest().filter_map(|sample| Some(sample.bytes_read? as f64)))
            }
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

/// The time and the counts, each judged by the threshold alone, and then the overheads.
pub(super) fn changes<'a>(
    base: CaseRef<'a>,
    new: CaseRef<'a>,
    timing: Timing,
    gate: Gate,
) -> Option<Vec<Change>> {
    let threshold = gate.threshold;
    let change = |figure, base: f64, new: f64, ratio: Option<Ratio>, logs| {
        let ratio = ratio.unwrap_or(Ratio::of(base, new));
        let finding = match ratio.value {
            value if value > threshold => Finding::Worse,
            value if value * threshold < 1.0 => Finding::Better,
            _ => Finding::Same,
        };
        Change {
            figure,
            base,
            new,
            ratio,
            logs,
            finding,
        }
    };
    let includes_open = timing.includes_open([base.case, new.case].into_iter());
    let (before, after) = (
        Entry::of(base, includes_open)?,
        Entry::of(new, includes_open)?,
    );
    let time = change(
        Figure::Time,
        before.time,
        after.time,
        after.ratio_to(&before),
        after.log_ratios_to(&before),
    );
    let counts = Figure::COUNTS.into_iter().filter_map(|figure| {
        Some(change(
            figure,
            figure.count(base.case)?,
            figure.count(new.case)?,
            None,
            Vec::new(),
        ))
    });
    let counts = counts.map(|change| {
        let is_recounted =
            change.finding != Finding::Same && counting::explains(&change, base, new, threshold);
        if is_recounted {
            Change {
                finding: Finding::Recounted,
                ..change
            }
        } else {
            change
        }
    });
    let took_turns = time.ratio.paired;
    let overheads = Figure::OVERHEADS.into_iter().filter_map(|figure| {
        let change = overheads::change(figure, base.case, new.case, took_turns, threshold)?;
        let is_advice = change.finding == Finding::Worse && !gate.asks_for(figure);
        Some(if is_advice {
            Change {
                finding: Finding::Ungated,
                ..change
            }
        } else {
            change
        })
    });
    Some(
        std::iter::once(time)
            .chain(counts)
            .chain(overheads)
            .collect(),
    )
}
