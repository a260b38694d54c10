//! The link file, which `chunkbench probe` writes and `--network` reads: the figures of a real
//! server, as JSON. Users may edit it, or write one by hand.

use serde::Serialize;
use serde_json::{Map, Value};

use super::LinkFigures;
use crate::{Error, Result};

/// The version of the link file that this release writes.
pub const LINK_VERSION: u64 = 1;
/// The longest median latency in a file. A longer one was surely meant as milliseconds.
const MAX_LATENCY_S: f64 = 10.0;
/// The longest 95th percentile in a file, for the same reason.
const MAX_P95_S: f64 = 60.0;
/// The fewest bytes a second in a file. A lower figure was surely meant as megabytes.
const MIN_BANDWIDTH: f64 = 10_000.0;
/// The keys that shape a simulated link.
const FIGURE_KEYS: [&str; 6] = [
    "latency_s",
    "p95_s",
    "bandwidth",
    "total",
    "rate",
    "percentiles_s",
];
/// The fix for a file that is no link file at all.
const PROBE_AGAIN: &str = "make one with: chunkbench probe URL --output link.json";

/// What `probe` has found out about a server.
#[derive(Clone, Debug, Serialize)]
pub struct LinkFile {
    /// See [`LINK_VERSION`].
    pub link_version: u64,
    /// What was probed, without secrets.
    pub url: String,
    /// When it was probed, in RFC 3339.
    pub probed_at: String,
    /// How many requests are worth having under way at once.
    pub in_flight: u64,
    /// What a simulated link needs to be like the server.
    #[serde(flatten)]
    pub figures: LinkFigures,
}

/// The keys and values of a link file.
struct Fields(Map<String, Value>);

impl Fields {
    /// Returns the number under a key, or `None` for `null` and for a missing key.
    fn optional(&self, key: &str) -> Result<Option<f64>> {
        match self.0.get(key) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::Number(number)) => Ok(number.as_f64()),
            Some(_) => Err(Error::invalid(format!("its {key} is not a number"))
                .with_fix("write a bare number, with no quotes or unit")),
        }
    }

    /// Returns a latency, which must be there.
    fn seconds(&self, key: &str, most: f64) -> Result<f64> {
        let fix = format!("give {key} in seconds, such as 0.03 for 30 ms");
        match self.optional(key)? {
            Some(seconds) if (0.0..=most).contains(&seconds) => Ok(seconds),
            Some(seconds) => Err(Error::invalid(format!(
                "its {key}, {seconds}, is not from 0 to {most} seconds"
            ))
            .with_fix(fix)),
            None => Err(Error::invalid(format!("it has no {key}")).with_fix(fix)),
        }
    }

    /// Returns a limit in bytes a second. Its key must be there, so that a misspelt one is noticed.
    fn bandwidth(&self, key: &str) -> Result<Option<f64>> {
        let fix = format!("give {key} in bytes a second, such as 90000000, or null for no limit");
        if !self.0.contains_key(key) {
            return Err(Error::invalid(format!("it has no {key}")).with_fix(fix));
        }
        match self.optional(key)? {
            Some(bytes) if bytes < MIN_BANDWIDTH => Err(Error::invalid(format!(
                "its {key}, {bytes}, is below {MIN_BANDWIDTH} bytes a second"
            ))
            .with_fix(fix)),
            limit => Ok(limit),
        }
    }

    /// Fails unless the file has a version that we read.
    fn check_version(&self) -> Result<()> {
        match self.0.get("link_version").map(Value::as_u64) {
            Some(Some(1..=LINK_VERSION)) => Ok(()),
            Some(Some(newer @ 1..)) => Err(Error::invalid(format!(
                "it has link_version {newer}, which is newer than this chunkbench reads ({LINK_VERSION})"
            ))
            .with_fix("upgrade chunkbench")),
            Some(_) => Err(Error::invalid("its link_version is not a version")
                .with_fix(format!("set it to {LINK_VERSION}"))),
            None => Err(
                Error::invalid("it is not a link file, since it has no link_version")
                    .with_fix(PROBE_AGAIN),
            ),
        }
    }
}

impl LinkFile {
    /// Returns the text of the file.
    pub fn to_json(&self) -> String {
        // Serialising cannot fail: every key is a text or a whole number.
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// Reads the figures from a file's text. Unknown keys are ignored, unless they look misspelt.
    pub fn parse_figures(text: &str) -> Result<LinkFigures> {
        let fields = serde_json::from_str(text).map(Fields).map_err(|error| {
            let place = format!("line {}, column {}", error.line(), error.column());
            Error::invalid(format!("it is not a JSON object: see {place}"))
                .with_fix(format!("correct that, or {PROBE_AGAIN}"))
        })?;
        fields.check_version()?;
        let is_misspelt = |key: &&String| {
            !FIGURE_KEYS.contains(&key.as_str()) && crate::nearest_word(key, &FIGURE_KEYS).is_some()
        };
        if let Some(key) = fields.0.keys().find(is_misspelt) {
            return Err(Error::unknown("key", key, &FIGURE_KEYS));
        }
        if fields.optional("in_flight")?.is_some_and(|most| most < 1.0) {
            return Err(Error::invalid("its in_flight is below 1").with_fix("raise or remove it"));
        }
        let measured = fields.0.get("percentiles_s").cloned().unwrap_or_default();
        let measured: Option<_> = serde_json::from_value(measured).map_err(|_| {
            Error::invalid("its percentiles_s are not seconds by percentile")
                .with_fix("remove percentiles_s")
        })?;
        let figures = LinkFigures {
            latency_s: fields.seconds("latency_s", MAX_LATENCY_S)?,
            p95_s: fields.seconds("p95_s", MAX_P95_S)?,
            bandwidth: fields.bandwidth("bandwidth")?,
            total: fields.bandwidth("total")?,
            rate: fields.optional("rate")?,
            percentiles_s: measured.unwrap_or_default(),
        };
        figures.check()?;
        Ok(figures)
    }
}
