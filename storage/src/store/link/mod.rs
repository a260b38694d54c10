//! Puts a simulated network link (`--network`) in front of a store. It delays each read, so that a
//! local disk shows how a layout would do over a network.
//!
//! A request's **latency** is the time until its first byte. On a link with a **tail**, each request
//! draws its own. A **moment** is a time in seconds since the link was set up.

mod luck;
mod schedule;

use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkbench_model::link::LinkFigures;
use parking_lot::Mutex;

use super::{ByteSpan, ReadableStore, Reply};
use crate::buffer::Buffer;
use crate::{Result, Stop};
use luck::LoggedRequest;
use schedule::Schedule;

pub use luck::LinkLog;

/// The longest sleep, after which Ctrl-C can take effect.
const LONGEST_SLEEP: Duration = Duration::from_millis(200);

/// A store behind a simulated link. Each reply is held back until the link would have delivered it.
/// The real read runs during that delay, so a request takes the longer of the two times.
pub struct BehindLink {
    inner: Arc<dyn ReadableStore>,
    schedule: Mutex<Schedule>,
    /// Gets every request that has been answered.
    log: Option<Arc<LinkLog>>,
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
            log: None,
            stop,
            epoch: Instant::now(),
        }
    }

    /// Enters each request in a log, if one is given. It must have this link's figures and seed.
    #[must_use]
    pub fn with_log(self, log: Option<Arc<LinkLog>>) -> Self {
        Self { log, ..self }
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
        // The moment is taken under the lock, so that the draws go out in the order of the moments.
        let (sent_at, mut ready_at) = {
            let mut schedule = self.schedule.lock();
            let sent_at = self.now();
            (sent_at, schedule.book_request(sent_at))
        };
        let reply = self.inner.read(key, span, out)?;
        for _ in 0..reply.retries {
            ready_at = self.schedule.lock().book_request(ready_at);
        }
        // Bytes are booked only once they are due, or a slow request would hold up all later ones.
        self.sleep_until(ready_at)?;
        let all_bytes = (out.len() as u64 + reply.discarded) as f64;
        let mut left = all_bytes;
        while left > 0.0 {
            let (bytes, arrived_at) = self.schedule.lock().book_turn(ready_at, left);
            self.sleep_until(arrived_at)?;
            left -= bytes;
            ready_at = arrived_at;
        }
        if let Some(log) = &self.log {
            log.add(LoggedRequest {
                sent_at,
                ended_at: self.now(),
                bytes: all_bytes,
            });
        }
        Ok(reply)
    }

    fn waits_for_network(&self) -> bool {
        true
    }
}
