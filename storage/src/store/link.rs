//! A simulated network link in front of a store (`--link`). It delays each read, so that a local
//! disk shows how a layout would do over a network.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkbench_model::units::{parse_seconds, parse_size, squeeze};
use parking_lot::Mutex;

use super::{ByteSpan, ReadableStore, Reply};
use crate::buffer::Buffer;
use crate::{Error, Result, Stop};

/// The links that have a name, each with the settings that the name stands for.
const PRESETS: [(&str, &str); 3] = [
    ("lan", "latency=1ms,total=110MB/s"),
    ("cloud", "latency=30ms,bandwidth=90MB/s,total=1.25GB/s"),
    ("wan", "latency=100ms,total=12MB/s"),
];

/// The latency and bandwidth of a simulated network.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    /// The preset's name, or the settings as the user wrote them.
    name: String,
    /// Seconds before a request's first byte.
    pub latency: f64,
    /// Bytes per second of one request. It is infinite if there is no limit.
    pub bandwidth: f64,
    /// Bytes per second of all requests together.
    pub total: f64,
}

impl Link {
    /// Returns the same link with no delay. Readers still use it as they would a network.
    #[must_use]
    pub fn without_delay(&self) -> Self {
        Self {
            latency: 0.0,
            bandwidth: f64::INFINITY,
            total: f64::INFINITY,
            name: self.name.clone(),
        }
    }

    /// Books a reply of `bytes` on the link, and returns the time at which it has fully arrived.
    /// Its request was sent at `sent_at`.
    ///
    /// `busy_until` is the time at which the link has sent all earlier replies. This call moves it
    /// forward. Times are in seconds.
    fn schedule_reply(&self, sent_at: f64, bytes: u64, busy_until: &mut f64) -> f64 {
        let first_byte = sent_at + self.latency;
        *busy_until = busy_until.max(first_byte) + bytes as f64 / self.total;
        busy_until.max(first_byte + bytes as f64 / self.bandwidth)
    }
}

impl FromStr for Link {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let normalized = squeeze(text);
        let preset = PRESETS.iter().find(|(name, _)| *name == normalized);
        let name = if preset.is_some() {
            normalized.clone()
        } else {
            text.split_whitespace().collect()
        };
        let mut link = Self {
            name,
            latency: 0.0,
            bandwidth: f64::INFINITY,
            total: f64::INFINITY,
        };
        let parse_rate = |value: &str| match parse_size(value.trim_end_matches("/s"))? {
            0 => Err(Error::invalid(format!("`{text}` has a bandwidth of zero"))
                .with_fix("write it as 90MB/s")),
            bytes => Ok(bytes as f64),
        };
        let settings = preset.map_or(normalized.as_str(), |(_, settings)| settings);
        for setting in settings.split(',') {
            match setting.split_once('=') {
                Some(("latency", value)) if value != "0" && value.parse::<f64>().is_ok() => {
                    return Err(Error::invalid(format!("the latency `{value}` has no unit"))
                        .with_fix(format!("write latency={value}ms")));
                }
                Some(("latency", value)) => link.latency = parse_seconds(value)?,
                Some(("bandwidth", value)) => link.bandwidth = parse_rate(value)?,
                Some(("total", value)) => link.total = parse_rate(value)?,
                _ => {
                    let fix = "use none, lan, cloud, wan, or any of \
                               latency=50ms,bandwidth=90MB/s,total=1GB/s";
                    return Err(Error::invalid(format!("`{text}` is not a link")).with_fix(fix));
                }
            }
        }
        Ok(link)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// A store behind a [`Link`]. Each reply is held back until the link would have delivered it. The
/// real read runs during that delay, so a request takes the longer of the two times.
pub struct BehindLink {
    inner: Arc<dyn ReadableStore>,
    link: Link,
    stop: Stop,
    /// The moment from which this link's times are counted.
    epoch: Instant,
    /// The time at which the link has sent all replies so far, in seconds.
    busy_until: Mutex<f64>,
}

impl BehindLink {
    /// Puts `link` in front of the store `inner`.
    pub fn new(inner: Arc<dyn ReadableStore>, link: Link, stop: Stop) -> Self {
        Self {
            inner,
            link,
            stop,
            epoch: Instant::now(),
            busy_until: Mutex::new(0.0),
        }
    }
}

impl ReadableStore for BehindLink {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        let now = || self.epoch.elapsed().as_secs_f64();
        let sent_at = now();
        let reply = self.inner.read(key, span, out)?;
        let last_attempt = sent_at + reply.retries as f64 * self.link.latency;
        let bytes = out.len() as u64 + reply.discarded;
        let arrival = self
            .link
            .schedule_reply(last_attempt, bytes, &mut self.busy_until.lock());
        // Sleeping in short steps lets Ctrl-C take effect.
        while let Ok(left) = Duration::try_from_secs_f64(arrival - now()) {
            self.stop.check()?;
            std::thread::sleep(left.min(Duration::from_millis(200)));
        }
        Ok(reply)
    }

    fn waits_for_network(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrivals(link: &str, bytes: u64) -> [u64; 3] {
        let link = link.parse::<Link>().unwrap();
        let mut busy_until = 0.0;
        [(); 3].map(|()| (link.schedule_reply(0.0, bytes, &mut busy_until) * 1e3).round() as u64)
    }

    #[test]
    fn requests_share_the_total_but_not_the_latency() {
        assert_eq!(arrivals("wan", 1_200_000), [200, 300, 400]);
        assert_eq!(arrivals("Cloud", 9_000_000), [130, 130, 130]);
        assert_eq!(arrivals("latency = 50 ms", 9_000_000), [50, 50, 50]);
    }

    #[test]
    fn wrong_links_are_refused() {
        for text in [
            "fast",
            "latency=50",
            "total=0",
            "bandwidth=90Mbps",
            "latency=1ms,",
        ] {
            assert!(text.parse::<Link>().is_err(), "{text}");
        }
    }
}
