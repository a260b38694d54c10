//! The quantities of a case that the regression gate compares and the dashboards export.

use crate::stats::median;
use chunkbench_model::record::{Case, Sample};
use chunkbench_model::units::{count, duration, size};

/// A measured quantity of a case. Lower is better for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Figure {
    Time,
    Requests,
    BytesRead,
    Objects,
    /// The size of the layout in the store.
    StoredSize,
    /// The time to open the array.
    Open,
    /// The reading process's peak memory.
    Memory,
}

impl Figure {
    /// The figures that are counted, and so have no noise.
    pub(crate) const COUNTS: [Self; 4] = [
        Self::Requests,
        Self::BytesRead,
        Self::Objects,
        Self::StoredSize,
    ];
    /// The figures that fail the gate only if `--gate` names them.
    pub(crate) const OVERHEADS: [Self; 2] = [Self::Open, Self::Memory];

    /// The figure's name in running text.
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

    /// The figure's name in JSON and in `--gate`.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::BytesRead => "bytes_read",
            Self::StoredSize => "stored_bytes",
            Self::Open => "open",
            Self::Memory => "memory",
            Self::Time | Self::Requests | Self::Objects => self.name(),
        }
    }

    /// The name of the figure's unit in JSON.
    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Time | Self::Open => "seconds",
            Self::BytesRead | Self::StoredSize | Self::Memory => "bytes",
            Self::Requests | Self::Objects => self.name(),
        }
    }

    /// Formats a value with its unit.
    pub(crate) fn show(self, value: f64) -> String {
        match self {
            Self::Time | Self::Open => duration(value),
            Self::Requests | Self::Objects => count(value as u64),
            Self::BytesRead | Self::StoredSize | Self::Memory => size(value as u64),
        }
    }

    /// A case's value, if this is one of [`Self::COUNTS`] and was measured. Retries are the store's
    /// doing, so only the samples with the fewest are used, and retried requests are subtracted.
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
