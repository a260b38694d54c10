//! Keeps the book of a simulated link: when it is free for the next request, and for the next bytes.
//!
//! A request's **latency** is the time until its first byte. On a link with a **tail**, each request
//! draws its own. A **moment** is a time in seconds since the link was set up.

use chunkbench_model::link::LinkFigures;
use chunkbench_model::random::{Random, unit};

/// The seconds for which a reply has the link to itself before the next reply gets a turn.
const TURN_S: f64 = 0.002;

/// What has been booked on one link.
#[derive(Clone)]
pub(super) struct Schedule {
    link: LinkFigures,
    /// Gives the requests their latencies, in the order in which they are sent.
    draws: Random,
    /// Whether each draw is as far into the other half of the curve, so that luck turns to bad luck.
    is_mirrored: bool,
    /// The earliest moment at which the limit on requests a second allows another.
    next_request_at: f64,
    /// The moment at which the link has sent all bytes that are booked.
    busy_until: f64,
}

impl Schedule {
    pub(super) fn new(link: LinkFigures, seed: u64) -> Self {
        Self {
            link,
            draws: Random::new(seed, "latencies"),
            is_mirrored: false,
            next_request_at: 0.0,
            busy_until: 0.0,
        }
    }

    /// Returns the same schedule with the opposite luck.
    pub(super) fn mirrored(&self) -> Self {
        Self {
            is_mirrored: true,
            ..self.clone()
        }
    }

    /// Books a request that is sent at the moment `sent_at`, and returns the moment of its first
    /// byte.
    pub(super) fn book_request(&mut self, sent_at: f64) -> f64 {
        let accepted_at = sent_at.max(self.next_request_at);
        if let Some(rate) = self.link.rate {
            self.next_request_at = accepted_at + 1.0 / rate;
        }
        let bits = self.draws.bits();
        let fraction = unit(if self.is_mirrored { !bits } else { bits });
        accepted_at + self.link.latency_at(fraction)
    }

    /// Books the next turn of a reply that is ready at the moment `ready_at`, and has `left` bytes
    /// to send. Returns the bytes of the turn, and the moment at which they have arrived.
    ///
    /// On a link with a tail, replies share the total in short turns, as connections do. A link
    /// without one sends each reply whole, which is how stored results were measured on it.
    pub(super) fn book_turn(&mut self, ready_at: f64, left: f64) -> (f64, f64) {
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
