//! Parses a link from its name, or from settings such as `latency=50ms,total=1GB/s`.

use std::str::FromStr;

use super::{Link, LinkFigures};
use crate::units::{parse_seconds, parse_size, squeeze};
use crate::{Error, Result};

/// The links that have a name, each with the settings that the name stands for. `docs/stores.md`
/// gives the sources of the figures of `cloud`.
const PRESETS: [(&str, &str); 3] = [
    ("lan", "latency=1ms,total=110MB/s"),
    (
        "cloud",
        "latency=30ms,p95=75ms,bandwidth=90MB/s,total=1.25GB/s,rate=5500",
    ),
    ("wan", "latency=100ms,total=12MB/s"),
];
/// What `cloud` stands for in a result that does not hold its link's figures.
const CLOUD_WITHOUT_FIGURES: &str = "latency=30ms,bandwidth=90MB/s,total=1.25GB/s";

/// Parses the value of `latency=` or `p95=`. A bare number is refused, since it could be meant as
/// seconds or as milliseconds.
fn parse_latency(name: &str, value: &str) -> Result<f64> {
    if value != "0" && value.parse::<f64>().is_ok() {
        return Err(Error::invalid(format!("the {name} `{value}` has no unit"))
            .with_fix(format!("write {name}={value}ms")));
    }
    parse_seconds(value)
}

/// Parses the value of `bandwidth=` or `total=` into bytes a second.
fn parse_bandwidth(name: &str, value: &str) -> Result<f64> {
    match parse_size(value.trim_end_matches("/s"))? {
        0 => Err(Error::invalid(format!("the link has a {name} of zero"))
            .with_fix(format!("write it as {name}=90MB/s"))),
        bytes => Ok(bytes as f64),
    }
}

/// Parses the value of `rate=` into requests a second.
fn parse_rate(value: &str) -> Result<f64> {
    let number = value.trim_end_matches("/s").replace('_', "");
    number.parse().map_err(|_| {
        Error::invalid(format!("`{value}` is not a number of requests a second"))
            .with_fix("write it as rate=5500")
    })
}

impl FromStr for Link {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let normalized = squeeze(text);
        let preset = PRESETS.iter().find(|(name, _)| *name == normalized);
        let settings = preset.map_or(normalized.as_str(), |(_, settings)| settings);
        let mut figures = LinkFigures::default();
        let mut p95_s = None;
        let mut given = std::collections::HashSet::new();
        for setting in settings.split(',') {
            let (name, value) = setting.split_once('=').unwrap_or_default();
            if !given.insert(name) {
                let cause = format!("`{text}` gives {name} twice");
                return Err(Error::invalid(cause)
                    .with_fix("give two links apart, with a space between them"));
            }
            match name {
                "latency" => figures.latency_s = parse_latency(name, value)?,
                "p95" => p95_s = Some(parse_latency(name, value)?),
                "bandwidth" => figures.bandwidth = Some(parse_bandwidth(name, value)?),
                "total" => figures.total = Some(parse_bandwidth(name, value)?),
                "rate" => figures.rate = Some(parse_rate(value)?),
                _ => {
                    let fix = "use none, lan, cloud, wan, a file from `chunkbench probe`, or any of \
                               latency=50ms,p95=120ms,bandwidth=90MB/s,total=1GB/s,rate=5500";
                    return Err(Error::invalid(format!("`{text}` is not a link")).with_fix(fix));
                }
            }
        }
        figures.p95_s = p95_s.unwrap_or(figures.latency_s);
        figures.check()?;
        let name = match preset {
            Some(_) => normalized,
            None => text.split_whitespace().collect(),
        };
        Ok(Self { name, figures })
    }
}

impl LinkFigures {
    /// Returns the figures that a link's name stands for in a result that does not hold them.
    /// Returns `None` if the name alone says nothing, as a file's does not.
    pub fn implied_by(name: &str) -> Option<Self> {
        let settings = if name == "cloud" {
            CLOUD_WITHOUT_FIGURES
        } else {
            name
        };
        settings.parse::<Link>().ok().map(|link| link.figures)
    }
}
