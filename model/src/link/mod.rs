//! Describes a simulated network link (`--network`): how long a request waits, and how fast its
//! bytes arrive. A link has a name, is written out as in `latency=50ms`, or comes from a link file.
//!
//! A request's **latency** is the time until its first byte. A link has a **tail** if the latency
//! varies, so that some requests wait much longer than the median one.

mod file;
mod spelling;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::units::{bandwidth, count, duration};
use crate::{Error, Result};

pub use file::{LINK_VERSION, LinkFile};

/// No request waits longer than this many times the 95th percentile. The curve of a very heavy tail
/// would otherwise hold a request for hours.
const LONGEST_WAIT: f64 = 10.0;

/// A simulated link.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    /// The link as `--network` named it: a word, its settings, or the path of its file.
    pub name: String,
    /// What the link does to a request.
    pub figures: LinkFigures,
}

/// The latency and the limits of a link. A limit of `None` is no limit, and the default delays
/// nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkFigures {
    /// The median latency in seconds.
    pub latency_s: f64,
    /// The seconds within which 95% of the requests get their first byte. Without a tail, it equals
    /// the median.
    pub p95_s: f64,
    /// The bytes a second of one request.
    pub bandwidth: Option<f64>,
    /// The bytes a second of all requests together.
    pub total: Option<f64>,
    /// The most requests a second.
    pub rate: Option<f64>,
    /// Measured latencies by their percentile, which give the tail its shape. Without them, the
    /// latency is log-normal.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub percentiles_s: BTreeMap<u8, f64>,
}

impl Link {
    /// Returns the same link with no delay. Readers still use it as they would a network.
    #[must_use]
    pub fn without_delay(&self) -> Self {
        Self {
            name: self.name.clone(),
            figures: LinkFigures::default(),
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// Returns the value below which this fraction of a standard normal distribution lies. It is
/// Tukey's lambda approximation, which is within 1% up to the 99th percentile.
fn normal_quantile(fraction: f64) -> f64 {
    4.91 * (fraction.powf(0.14) - (1.0 - fraction).powf(0.14))
}

impl LinkFigures {
    /// Returns whether the latency varies from request to request.
    pub fn has_tail(&self) -> bool {
        self.p95_s > self.latency_s
    }

    /// Returns the latency that this fraction of the requests stays within. A random fraction from
    /// 0 to 1 gives a random latency.
    pub fn latency_at(&self, fraction: f64) -> f64 {
        if !self.has_tail() {
            return self.latency_s;
        }
        // On a logarithmic scale, the position is 0 at the median and 1 at the 95th percentile.
        let position = self
            .measured_position(fraction)
            .unwrap_or_else(|| normal_quantile(fraction) / normal_quantile(0.95));
        let latency_s = self.latency_s * (self.p95_s / self.latency_s).powf(position);
        latency_s.min(LONGEST_WAIT * self.p95_s)
    }

    /// Returns where a fraction of the measured latencies lies between their median, which is 0,
    /// and their 95th percentile, which is 1. So they give only the shape, and a user may edit
    /// `latency_s` and `p95_s`. Returns `None` if they show no tail.
    fn measured_position(&self, fraction: f64) -> Option<f64> {
        let median = self.percentiles_s.get(&50)?.ln();
        let p95 = self.percentiles_s.get(&95)?.ln();
        if p95 <= median {
            return None;
        }
        let percent = 100.0 * fraction;
        let points = || {
            let all = self.percentiles_s.iter();
            all.map(|(&percentile, seconds)| (f64::from(percentile), seconds.ln()))
        };
        let below = points().rfind(|&(percentile, _)| percentile <= percent);
        let above = points().find(|&(percentile, _)| percentile > percent);
        let logarithm = match (below, above) {
            (Some((from, low)), Some((to, high))) => {
                low + (high - low) * (percent - from) / (to - from)
            }
            _ => below.or(above)?.1,
        };
        Some((logarithm - median) / (p95 - median))
    }

    /// Returns the mean latency, which a tail puts above the median.
    pub fn mean_latency_s(&self) -> f64 {
        const STEPS: u32 = 200;
        let fractions = (0..STEPS).map(|step| (f64::from(step) + 0.5) / f64::from(STEPS));
        let sum: f64 = fractions.map(|fraction| self.latency_at(fraction)).sum();
        sum / f64::from(STEPS)
    }

    /// Fails unless a link can have these figures.
    pub fn check(&self) -> Result<()> {
        let is_time = |seconds: f64| (0.0..1e9).contains(&seconds);
        if !is_time(self.latency_s) || !is_time(self.p95_s) {
            return Err(Error::invalid("its latency is not a time")
                .with_fix("give the median and the 95th percentile in seconds"));
        }
        if self.p95_s < self.latency_s {
            let p95 = duration(self.p95_s);
            let median = duration(self.latency_s);
            return Err(Error::invalid(format!(
                "its 95th percentile, {p95}, is below its median latency, {median}"
            ))
            .with_fix("raise the percentile, or make the two equal for a link with no tail"));
        }
        if self.has_tail() && self.latency_s == 0.0 {
            return Err(Error::invalid("it has a 95th percentile, but no latency")
                .with_fix("give both, as in latency=30ms,p95=75ms"));
        }
        let limits = [
            ("bandwidth", self.bandwidth),
            ("total", self.total),
            ("rate", self.rate),
        ];
        for (name, limit) in limits {
            if limit.is_some_and(|limit| !(1e-3..1e19).contains(&limit)) {
                return Err(Error::invalid(format!("its {name} lets nothing through"))
                    .with_fix("give it a number above zero"));
            }
        }
        let measured = &self.percentiles_s;
        let is_valid = |(&percentile, &seconds): (&u8, &f64)| {
            percentile <= 100 && seconds > 0.0 && is_time(seconds)
        };
        if !measured.iter().all(is_valid) || !measured.values().is_sorted() {
            return Err(
                Error::invalid("its percentiles_s are not times that rise from 0 to 100")
                    .with_fix("remove percentiles_s"),
            );
        }
        Ok(())
    }
}

impl fmt::Display for LinkFigures {
    /// Writes the figures in words, such as `a latency of 1.00 ms, 110 MB/s in all`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a latency of {}", duration(self.latency_s))?;
        if self.has_tail() {
            write!(f, ", 95% within {}", duration(self.p95_s))?;
        }
        if let Some(bytes) = self.bandwidth {
            write!(f, ", {} for one request", bandwidth(bytes))?;
        }
        if let Some(bytes) = self.total {
            write!(f, ", {} in all", bandwidth(bytes))?;
        }
        if let Some(rate) = self.rate {
            write!(f, ", up to {} requests a second", count(rate.ceil() as u64))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
