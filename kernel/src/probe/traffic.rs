//! Sends many timed requests for `probe`, and sums up their times.
//!
//! A **moment** is a time in seconds since the first request was due.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use chunkbench_model::random::Random;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::store::{ByteSpan, ReadableStore};

use super::target::Target;
use crate::{Error, Result};

/// The longest sleep, after which Ctrl-C can take effect.
const LONGEST_SLEEP: Duration = Duration::from_millis(200);

/// The requests to send.
pub(super) struct Load {
    /// The most that are under way at once.
    pub(super) in_flight: u64,
    /// The sizes from which each draws its own.
    pub(super) bytes: RangeInclusive<u64>,
    /// The most that are sent.
    pub(super) requests: u64,
    /// None but the first is sent after this moment.
    pub(super) seconds: f64,
    /// The most that are sent in a second.
    pub(super) pace: f64,
}

/// One request that has been answered.
struct TimedRequest {
    sent_at: f64,
    ended_at: f64,
    bytes: u64,
}

/// The requests of one [`Load`], the quickest first. There is at least one.
pub(super) struct Traffic(Vec<TimedRequest>);

impl Load {
    /// Returns the load of some requests of one size, each sent when the last has ended.
    pub(super) fn in_turn(bytes: u64, requests: u64) -> Self {
        Self {
            in_flight: 1,
            bytes: bytes..=bytes,
            requests,
            seconds: f64::INFINITY,
            pace: f64::INFINITY,
        }
    }

    /// Sends the requests, each for a random range of the object, and waits for all of them.
    pub(super) fn send(&self, target: &Target) -> Result<Traffic> {
        let started = Instant::now();
        let next = AtomicU64::new(0);
        let stream = || {
            let outcome = self.send_one_by_one(target, &next, started);
            if outcome.is_err() {
                // This leaves no request for the other streams.
                next.store(self.requests, Relaxed);
            }
            outcome
        };
        let streams: Result<Vec<_>> = thread::scope(|threads| {
            let all: Vec<_> = (0..self.in_flight).map(|_| threads.spawn(stream)).collect();
            let ended = all.into_iter().map(thread::ScopedJoinHandle::join);
            ended
                .map(|outcome| outcome.expect("no stream panics"))
                .collect()
        });
        Ok(Traffic::new(streams?.into_iter().flatten().collect()))
    }

    /// Sends requests one after another until none is left. `next` has the number of the next
    /// request, and all streams share it.
    fn send_one_by_one(
        &self,
        target: &Target,
        next: &AtomicU64,
        started: Instant,
    ) -> Result<Vec<TimedRequest>> {
        let now = || started.elapsed().as_secs_f64();
        let mut timed = Vec::new();
        let mut buffer = Buffer::default();
        loop {
            let number = next.fetch_add(1, Relaxed);
            let due_at = number as f64 / self.pace;
            let is_late = number > 0 && due_at.max(now()) > self.seconds;
            if number >= self.requests || is_late {
                return Ok(timed);
            }
            while let Ok(left) = Duration::try_from_secs_f64(due_at - now()) {
                target.stop.check()?;
                thread::sleep(left.min(LONGEST_SLEEP));
            }
            let mut random = Random::new(number, "probe");
            let bytes =
                self.bytes.start() + random.below(self.bytes.end() - self.bytes.start() + 1);
            let start = random.below(target.size - bytes + 1);
            let span = ByteSpan::Range(start..start + bytes);
            let sent_at = now();
            target.reads.read(&target.key, &span, &mut buffer)?;
            if buffer.len() as u64 != bytes {
                return Err(Error::invalid("the object changed while it was probed")
                    .with_fix("probe again, or name another"));
            }
            timed.push(TimedRequest {
                sent_at,
                ended_at: now(),
                bytes,
            });
        }
    }
}

impl TimedRequest {
    fn seconds(&self) -> f64 {
        self.ended_at - self.sent_at
    }
}

/// Returns the mean seconds of some requests.
fn mean_s(requests: &[TimedRequest]) -> f64 {
    requests.iter().map(TimedRequest::seconds).sum::<f64>() / requests.len() as f64
}

impl Traffic {
    fn new(mut requests: Vec<TimedRequest>) -> Self {
        requests.sort_by(|a, b| a.seconds().total_cmp(&b.seconds()));
        Self(requests)
    }

    /// Returns the seconds within which this percentage of the requests ended.
    pub(super) fn percentile_s(&self, percentile: u8) -> f64 {
        let place = (self.0.len() - 1) as f64 * f64::from(percentile) / 100.0;
        self.0[place.round() as usize].seconds()
    }

    pub(super) fn mean_s(&self) -> f64 {
        mean_s(&self.0)
    }

    /// Returns the mean seconds of the quicker half of the requests. Under a long tail, that varies
    /// far less than the mean or the median does.
    pub(super) fn quick_mean_s(&self) -> f64 {
        mean_s(&self.0[..self.0.len().div_ceil(2)])
    }

    pub(super) fn requests_a_second(&self) -> f64 {
        self.steady_flow(|_| 1.0)
    }

    pub(super) fn bytes_a_second(&self) -> f64 {
        self.steady_flow(|request| request.bytes as f64)
    }

    /// Returns how much got through in a second, where `amount` gives what one request counts for.
    /// Each request's amount is spread evenly over its time.
    ///
    /// The end is left out, in which streams run dry, and so is the start, in which connections are
    /// opened and a server may allow a burst. If little lies in between, all of the time counts.
    fn steady_flow(&self, amount: impl Fn(&TimedRequest) -> f64) -> f64 {
        let latest =
            |moment: fn(&TimedRequest) -> f64| self.0.iter().map(moment).fold(0.0, f64::max);
        let last_sent_at = latest(|request| request.sent_at);
        let last_ended_at = latest(|request| request.ended_at);
        let (from, to) = if last_sent_at > last_ended_at / 4.0 {
            (last_sent_at / 3.0, last_sent_at)
        } else {
            (0.0, last_ended_at)
        };
        let mut sum = 0.0;
        for request in &self.0 {
            let overlap_s = request.ended_at.min(to) - request.sent_at.max(from);
            if overlap_s > 0.0 {
                sum += amount(request) * overlap_s / request.seconds();
            }
        }
        sum / (to - from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_start_and_a_straggler_do_not_lower_the_flow() {
        let request = |sent_at: f64, seconds: f64, bytes: u64| TimedRequest {
            sent_at,
            ended_at: sent_at + seconds,
            bytes,
        };
        // After a second of connecting, 100 bytes arrive in each tenth of a second.
        let mut all = vec![request(0.0, 1.0, 100), request(4.0, 5.0, 100)];
        all.extend((10..40).map(|tenth| request(f64::from(tenth) / 10.0, 0.1, 100)));
        let traffic = Traffic::new(all);
        assert!((traffic.bytes_a_second() - 1000.0).abs() < 1e-6);
        assert!((traffic.percentile_s(100) - 5.0).abs() < 1e-9);
    }
}
