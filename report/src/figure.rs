//! The quantities of a case that the regression gate compares and the dashboards export.
//!
//! A *case* is an array's layout with a store, a reader and a workload. The *regression gate*
//! (`chunkbench compare`) fails if a new case is worse than the same case in the *base*, the
//! version before the change.
//!
//! A *sample* is one timing of a case.

use crate::stats::median;
use chunkbench_model::record::{Case, Sample};
use chunkbench_model::units::{count, duration, size};

/// A measured quantity of a case. Lower is better for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Figure {
    /// The time by which the case is ranked.
    Time,
    /// The number of reads that the workload asked of the store.
    Requests,
    /// The bytes that those reads fetched.
    BytesRead,
    /// The number of files or objects that the layout takes in the store.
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

    /// Returns the figure's name in running text.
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

    /// Returns the figure's name in JSON and in `--gate`.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::BytesRead => "bytes_read",
            Self::StoredSize => "stored_bytes",
            Self::Open => "open",
            Self::Memory => "memory",
            Self::Time | Self::Requests | Self::Objects => self.name(),
        }
    }

    /// Returns the name of the figure's unit in JSON.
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

    /// Returns a case's value, if this figure is one of [`Self::COUNTS`] and was measured.
    ///
    /// A retry is a request that was sent again after it failed. Retries depend on the store and
    /// not on the layout, so they must not look like a regression. Only the samples with the fewest
    /// retries are used, and those retries are subtracted from the requests.
    pub(crate) fn count(self, case: &Case) -> Option<f64> {
        let retries = |sample: &Sample| sample.retries.unwrap_or(0);
        let fewest_retries = case.samples.iter().map(retries).min()?;
        let least_retried = || {
            case.samples
                .iter()
                .filter(|sample| retries(sample) == fewest_retries)
        };
        match self {
            Self::Time | Self::Open | Self::Memory => None,
            Self::Requests => {
                median(least_retried().filter_map(|sample| {
                    Some(sample.requests?.saturating_sub(fewest_retries) as f64)
                }))
            }
            Self::BytesRead => {
                median(least_retried().filter_map(|sample| Some(sample.bytes_read? as f64)))
            }
            Self::Objects => case.objects.map(|objects| objects as f64),
            Self::StoredSize => case.stored_bytes.map(|bytes| bytes as f64),
        }
    }
}
