//! The quantities that a chart can show, such as time or requests, and their units.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. An *overall* ranking
//! combines several workloads. The *ranked time* is the median time by which the entries are
//! ordered.
//!
//! A *case* is a layout timed with one store, reader and workload. An entry has one case for each
//! workload that its ranking covers. A *request* is one read from the store, such as an HTTP GET.

use crate::rank::{Entry, Ranking};
use crate::stats::median;
use chunkbench_model::units::{self, MIB};

/// The unit of the numbers on an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Seconds,
    Bytes,
    /// Bytes per second.
    Rate,
    Count,
}

impl Unit {
    /// Formats a value with this unit.
    pub(super) fn show(self, value: f64) -> String {
        match self {
            Self::Seconds => units::duration(value),
            Self::Bytes => units::size(value.round() as u64),
            Self::Rate => format!("{}/s", units::size(value.round() as u64)),
            Self::Count => units::count(value.round() as u64),
        }
    }

    /// Returns the multiple of the unit in which to write `value`, as its size and its name. That
    /// is the largest multiple not above the value: 5,000 bytes give `(1024.0, "KiB")`. A value
    /// below every multiple gets the smallest.
    pub(super) fn step(self, value: f64) -> (f64, &'static str) {
        let (smallest, factor, names): (f64, f64, &[&str]) = match self {
            Self::Seconds => (1e-6, 1000.0, &["µs", "ms", "s"]),
            Self::Bytes => (1.0, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]),
            Self::Rate => (1.0, 1024.0, &["B/s", "KiB/s", "MiB/s", "GiB/s", "TiB/s"]),
            Self::Count => (1.0, 1.0, &[""]),
        };
        // The factor 1.000001 below keeps a rounding error from writing 1 ms as 1000 µs.
        let steps = (0..)
            .zip(names)
            .map(|(power, name)| (smallest * factor.powi(power), *name));
        steps
            .filter(|(step, _)| *step <= value * 1.000_001)
            .last()
            .unwrap_or((smallest, names[0]))
    }
}

/// A quantity that a chart can show for each entry of a ranking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Metric {
    /// The ranked time.
    #[default]
    Time,
    /// The size of the selected values divided by the ranked time.
    Throughput,
    /// Reads from the store.
    Requests,
    /// The bytes that those reads brought.
    Bytes,
    /// The reading process's peak memory.
    Memory,
}

impl Metric {
    /// Every metric.
    pub const ALL: [Self; 5] = [
        Self::Time,
        Self::Throughput,
        Self::Requests,
        Self::Bytes,
        Self::Memory,
    ];

    /// Returns the metric's name in running text.
    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Throughput => "throughput",
            Self::Requests => "requests",
            Self::Bytes => "bytes read",
            Self::Memory => "peak memory",
        }
    }

    /// Returns the unit of the metric's values.
    pub(super) fn unit(self) -> Unit {
        match self {
            Self::Time => Unit::Seconds,
            Self::Throughput => Unit::Rate,
            Self::Requests => Unit::Count,
            Self::Bytes | Self::Memory => Unit::Bytes,
        }
    }

    /// Formats a value with its unit.
    pub fn show(self, value: f64) -> String {
        self.unit().show(value)
    }

    /// Returns an entry's value, if it was measured. For an entry with several workloads,
    /// the axis title says how their values are combined.
    pub fn of(self, entry: &Entry) -> Option<f64> {
        let value = match self {
            Self::Time => Some(entry.time),
            Self::Throughput => Some(selected(entry)? / entry.time),
            Self::Requests => entry.count(|sample| sample.requests),
            Self::Bytes => entry.count(|sample| sample.bytes_read),
            Self::Memory => {
                let mut highest: f64 = 0.0;
                for at in &entry.cases {
                    let peaks = at
                        .case
                        .samples
                        .iter()
                        .filter_map(|sample| sample.peak_rss_mb);
                    highest = highest.max(median(peaks)? * MIB as f64);
                }
                Some(highest)
            }
        };
        value.filter(|value| value.is_finite() && *value >= 0.0)
    }

    /// Returns the 95% interval of an entry's value, for the metrics that follow from its time.
    pub(super) fn interval(self, entry: &Entry) -> Option<(f64, f64)> {
        let (low, high) = entry.interval?;
        match self {
            Self::Time => Some((low, high)),
            Self::Throughput => selected(entry).map(|bytes| (bytes / high, bytes / low)),
            _ => None,
        }
    }

    /// Converts a value to a number of which less is better.
    pub(super) fn cost(self, value: f64) -> f64 {
        if self == Self::Throughput {
            value.recip()
        } else {
            value
        }
    }

    /// Returns the entry that ranks first by this metric, and its value.
    pub fn best<'e, 'a>(self, ranking: &'e Ranking<'a>) -> Option<(&'e Entry<'a>, f64)> {
        let mut measured = ranking
            .entries
            .iter()
            .filter_map(|entry| Some((entry, self.of(entry)?)));
        if self.follows_time() {
            // The ranking is already in order of time.
            measured.next()
        } else {
            measured.min_by(|a, b| a.1.total_cmp(&b.1))
        }
    }

    /// Returns whether the metric follows from the time, so that the ranking's order and tiers hold
    /// for it.
    pub fn follows_time(self) -> bool {
        matches!(self, Self::Time | Self::Throughput)
    }

    /// Returns the title of an axis. For an `overall` ranking, it says how the workloads were
    /// combined.
    pub(super) fn title(self, overall: bool) -> String {
        let what = match self {
            Self::Time => "Median time",
            Self::Throughput => "Selected data per second",
            Self::Requests => "Requests",
            Self::Bytes => "Bytes read",
            Self::Memory => "Peak memory",
        };
        if !overall {
            return what.to_owned();
        }
        let how = match self {
            Self::Time | Self::Throughput => ", geometric mean of the workloads",
            Self::Requests | Self::Bytes => ", sum of the workloads",
            Self::Memory => ", highest of the workloads",
        };
        format!("{what}{how}")
    }
}

/// Returns the bytes that an entry's workload selects, from which throughput is computed. Several
/// workloads are combined by a weighted geometric mean, because their times are combined that way
/// too. Returns `None` if a case did not save its selected size.
fn selected(entry: &Entry) -> Option<f64> {
    let mut logs = 0.0;
    let mut weights = 0.0;
    for at in &entry.cases {
        let weight = at.case.weight_or_one();
        logs += weight * (at.case.selected_bytes? as f64).ln();
        weights += weight;
    }
    Some((logs / weights).exp())
}
