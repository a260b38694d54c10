//! Puts a simulated network link (`--network`) in front of a store. It delays each read, so that a
//! local disk shows how a layout would do over a network.
//!
//! A request's **latency** is the time until its first byte. On a link with a **tail**, each request
//! draws its own. A **moment** is a time in seconds since the link was set up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkbench_model::link::LinkFigures;
use chunkbench_model::random::{Random, unit};
use parking_lot::Mutex;

use super::{ByteSpan, ReadableStore, Reply};
use crate::buffer::Buffer;
use crate::{Result, Stop};

/// The seconds for which a reply has the link to itself before the next reply gets a turn.
const TURN_S: f64 = 0.002;
/// The longest sleep, after which Ctrl-C can take effect.
const LONGEST_SLEEP: Duration = Duration::from_millis(200);

/// Keeps the book of a link: when it is free for the next request, and for the next bytes.
struct Schedule {
    link: LinkFigures,
    /// Gives the requests their latencies, in the order in which they are sent.
    draws: Random,
    /// The earliest moment at which the limit on requests a second allows another.
    next_request_at: f64,
    /// The moment at which the link has sent all bytes that are booked.
    busy_until: f64,
}

impl Schedule {
    fn new(link: LinkFigures, seed: u64) -> Self {
        Self {
            link,
            draws: Random::new(seed, "latencies"),
            next_request_at: 0.0,
            busy_until: 0.0,
        }
    }

    /// Books a request that is sent at the moment `sent_at`, and returns the moment of its first
    /// byte.
    fn book_request(&mut self, sent_at: f64) -> f64 {
        let accepted_at = sent_at.max(self.next_request_at);
        if let Some(rate) = self.link.rate {
            self.next_request_at = accepted_at + 1.0 / rate;
        }
        accepted_at + self.link.latency_at(unit(self.draws.bits()))
    }

    /// Books the next turn of a reply that is ready at the moment `ready_at`, and has `left` bytes
    /// to send. Returns the bytes of the turn, and the moment at which they have arrived.
    ///
    /// On a link with a tail, replies share the total in short turns, as connections do. A link
    /// without one sends each reply whole, which is how stored results were measured on it.
    fn book_turn(&mut self, ready_at: f64, left: f64) -> (f64, f64) {
        let total = self.link.total.unwrap_or(f64::INFINITY);
        let bandwidth = self.link.bandwidth.unwrap_or(f64::INFINITY);
        let bytes = if self.link.has_tail() {
            left.min(TURN_S * total)
        } else {
            left
        };
        self.busy_until = self.busy_until.max(ready_at) + bytes / total;
        (bytes, self.busy_until.max(ready_at + bytes / bandwidth))
    }
}

/// A store behind a simulated link. Each reply is held back until the link would have delivered it.
/// The real read runs during that delay, so a request takes the longer of the two times.
pub struct BehindLink {
    inner: Arc<dyn ReadableStore>,
    schedule: Mutex<Schedule>,
    stop: Stop,
    /// The time from which moments are counted.
    epoch: Instant,
}

impl BehindLink {
    /// Puts a link in front of the store `inner`. Under the same `seed`, the first request always
    /// gets the same latency, and so does the second, whatever they ask for.
    pub fn new(inner: Arc<dyn ReadableStore>, link: LinkFigures, seed: u64, stop: Stop) -> Self {
        Self {
            inner,
            schedule: Mutex::new(Schedule::new(link, seed)),
            stop,
            epoch: Instant::now(),
        }
    }

    fn now(&self) -> f64 {
        self.epoch.elapsed().as_secs_f64()
    }

    fn sleep_until(&self, moment: f64) -> Result<()> {
        while let Ok(left) = Duration::try_from_secs_f64(moment - self.now()) {
            self.stop.check()?;
            std::thread::sleep(left.min(LONGEST_SLEEP));
        }
        Ok(())
    }
}

impl ReadableStore for BehindLink {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        let mut ready_at = self.schedule.lock().book_request(self.now());
        let reply = self.inner.read(key, span, out)?;
        for _ in 0..reply.retries {
            ready_at = self.schedule.lock().book_request(ready_at);
        }
        // Bytes are booked only once they are due, or a slow request would hold up all later ones.
        self.sleep_until(ready_at)?;
        let mut left = (out.len() as u64 + reply.discarded) as f64;
        while left > 0.0 {
            let (bytes, arrived_at) = self.schedule.lock().book_turn(ready_at, left);
            self.sleep_until(arrived_at)?;
            left -= bytes;
            ready_at = arrived_at;
        }
        Ok(reply)
    }

    fn waits_for_network(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use chunkbench_model::link::Link;

    use super::*;

    fn schedule(link: &str, seed: u64) -> Schedule {
        Schedule::new(link.parse::<Link>().unwrap().figures, seed)
    }

    /// Returns the milliseconds at which three replies arrive that were asked for at once.
    fn arrivals(link: &str, bytes: f64) -> [u64; 3] {
        let mut schedule = schedule(link, 0);
        // Each reply's next moment, and the bytes that it has left.
        let mut replies = [(); 3].map(|()| (schedule.book_request(0.0), bytes));
        loop {
            let unfinished = replies.iter_mut().filter(|(_, left)| *left > 0.0);
            let Some((moment, left)) = unfinished.min_by(|a, b| a.0.total_cmp(&b.0)) else {
                return replies.map(|(moment, _)| (moment * 1e3).round() as u64);
            };
            let (sent, arrived_at) = schedule.book_turn(*moment, *left);
            *moment = arrived_at;
            *left -= sent;
        }
    }

    #[test]
    fn requests_share_the_total_but_not_the_latency() {
        assert_eq!(arrivals("wan", 1.2e6), [200, 300, 400]);
        assert_eq!(arrivals("latency=30ms,bandwidth=90MB/s", 9e6), [130; 3]);
        assert_eq!(arrivals("latency = 50 ms", 9e6), [50; 3]);
    }

    #[test]
    fn with_a_tail_replies_share_the_total_as_they_go() {
        let mut found = arrivals("latency=100ms,p95=100.001ms,total=12MB/s", 1.2e6);
        found.sort_unstable();
        assert_eq!(found, [396, 398, 400]);
    }

    #[test]
    fn a_rate_spaces_the_requests() {
        assert_eq!(arrivals("latency=5ms,rate=100", 1.0), [5, 15, 25]);
    }

    #[test]
    fn latencies_follow_the_seed_and_have_the_links_tail() {
        let draw = |seed: u64| -> Vec<f64> {
            let mut schedule = schedule("latency=30ms,p95=75ms", seed);
            (0..10_000).map(|_| schedule.book_request(0.0)).collect()
        };
        assert_eq!(draw(1), draw(1));
        assert_ne!(draw(1), draw(2));
        let within = |seconds: f64| draw(1).iter().filter(|&&each| each <= seconds).count();
        assert!((4850..5150).contains(&within(0.03)));
        assert!((9430..9570).contains(&within(0.075)));
    }
}
