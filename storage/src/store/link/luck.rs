//! Takes the luck out of one timing on a link with a tail.
//!
//! On such a link each request draws its **latency**, the time until its first byte. A read of a few
//! requests may so take half or twice its usual time, and only dozens of timings would show which.
//! But one timing shows which requests wait for which. So they are **replayed**: their time is worked
//! out, with no waiting, under many other draws. The median of those is the **typical** time.
//!
//! A **moment** is a time in seconds since the link was set up. A **stage** is a part of a timing
//! whose requests all end before the next stage begins, such as opening an array.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use chunkbench_model::link::LinkFigures;
use parking_lot::Mutex;

use super::schedule::Schedule;

/// The number of replays. They come in pairs of opposite luck, so that their median errs little. All
/// timings use the same draws for them, so that the error favours no layout.
const REPLAYS: usize = 400;

/// A request that has been answered.
#[derive(Clone, Copy, Debug)]
pub(super) struct LoggedRequest {
    pub(super) sent_at: f64,
    pub(super) ended_at: f64,
    pub(super) bytes: f64,
}

/// A request as it is replayed. It waits for a number of replies, and not for particular ones. That
/// describes a reader that sends a request for each reply, and also one that reads in batches.
struct Dependent {
    /// How many of the stage's replies must have arrived.
    after_replies: usize,
    /// The seconds from the last of those until it is sent, in which the reader works.
    delay_s: f64,
    bytes: f64,
}

/// Works out from the moments of a stage's requests what each one waited for.
fn dependents(mut requests: Vec<LoggedRequest>) -> Vec<Dependent> {
    requests.sort_by(|a, b| a.sent_at.total_cmp(&b.sent_at));
    let mut ends: Vec<f64> = requests.iter().map(|request| request.ended_at).collect();
    ends.sort_by(f64::total_cmp);
    let dependent = |request: &LoggedRequest| {
        let after_replies = ends.partition_point(|&ended_at| ended_at < request.sent_at);
        let free_at = ends[..after_replies].last().unwrap_or(&requests[0].sent_at);
        Dependent {
            after_replies,
            delay_s: request.sent_at - free_at,
            bytes: request.bytes,
        }
    };
    requests.iter().map(dependent).collect()
}

/// A link on which stages are replayed, one after another.
struct Replay {
    schedule: Schedule,
    /// The moment at which the last reply arrived.
    now: f64,
}

impl Replay {
    fn new(schedule: Schedule) -> Self {
        Self { schedule, now: 0.0 }
    }

    /// Replays a stage, and returns its seconds.
    fn run(&mut self, stage: &[Dependent]) -> f64 {
        let start = self.now;
        let mut unsent = stage.iter().peekable();
        let mut replies = 0;
        // Each reply that is under way, as its next moment and the bytes that it has left. The bits
        // of floats that are not negative sort as the floats do.
        let mut under_way = BinaryHeap::new();
        let entry = |moment: f64, left: f64| Reverse((moment.to_bits(), left.to_bits()));
        loop {
            while let Some(request) = unsent.next_if(|next| next.after_replies <= replies) {
                let ready_at = self.schedule.book_request(self.now + request.delay_s);
                under_way.push(entry(ready_at, request.bytes));
            }
            let Some(Reverse((moment, left))) = under_way.pop() else {
                return self.now - start;
            };
            let moment = f64::from_bits(moment);
            let left = f64::from_bits(left);
            if left > 0.0 {
                let (bytes, arrived_at) = self.schedule.book_turn(moment, left);
                under_way.push(entry(arrived_at, left - bytes));
            } else {
                replies += 1;
                self.now = moment;
            }
        }
    }
}

/// The replays of one timing.
struct Replays {
    /// The replay with the draws that the timing had.
    as_drawn: Replay,
    /// Those with other draws.
    others: Vec<Replay>,
}

impl Replays {
    /// Returns the median seconds of all stages so far.
    fn typical_s(&self) -> f64 {
        let mut seconds: Vec<f64> = self.others.iter().map(|replay| replay.now).collect();
        seconds.sort_by(f64::total_cmp);
        seconds[REPLAYS / 2]
    }
}

/// The requests of one timing on a link.
pub struct LinkLog {
    /// The requests of the stage that is under way.
    stage: Mutex<Vec<LoggedRequest>>,
    replays: Mutex<Replays>,
}

impl LinkLog {
    /// Begins the log of a timing whose latencies follow `seed`.
    pub fn new(link: LinkFigures, seed: u64) -> Self {
        let schedules = (0..REPLAYS as u64 / 2).map(|seed| Schedule::new(link.clone(), seed));
        let pairs = schedules.flat_map(|schedule| [schedule.mirrored(), schedule]);
        let others = pairs.map(Replay::new).collect();
        let as_drawn = Replay::new(Schedule::new(link, seed));
        Self {
            stage: Mutex::default(),
            replays: Mutex::new(Replays { as_drawn, others }),
        }
    }

    pub(super) fn add(&self, request: LoggedRequest) {
        self.stage.lock().push(request);
    }

    /// Ends a stage that took `measured_s`, and returns what it would have taken with typical luck.
    /// The times of all stages add up to the typical time of the whole.
    pub fn with_typical_luck(&self, measured_s: f64) -> f64 {
        let stage = dependents(std::mem::take(&mut *self.stage.lock()));
        let mut replays = self.replays.lock();
        let earlier_s = replays.typical_s();
        for replay in &mut replays.others {
            replay.run(&stage);
        }
        // The time that the link does not explain, such as decoding the last chunk, stays as it was.
        let rest_s = (measured_s - replays.as_drawn.run(&stage)).max(0.0);
        rest_s + replays.typical_s() - earlier_s
    }
}

#[cfg(test)]
mod tests {
    use chunkbench_model::link::Link;

    use super::*;

    /// Logs batches of tiny requests, each sent when the last batch has ended. Returns the seconds
    /// that they took with 10 ms of work at the end, and those seconds with typical luck.
    fn timed(seed: u64, batches: usize, in_each: usize) -> (f64, f64) {
        let link = "latency=30ms,p95=150ms".parse::<Link>().unwrap().figures;
        let log = LinkLog::new(link.clone(), seed);
        let mut schedule = Schedule::new(link, seed);
        let mut now = 0.0;
        for _ in 0..batches {
            let sent_at = now + 1e-6;
            for _ in 0..in_each {
                let ended_at = schedule.book_request(sent_at);
                now = ended_at.max(now);
                log.add(LoggedRequest {
                    sent_at,
                    ended_at,
                    bytes: 0.0,
                });
            }
        }
        (now + 0.01, log.with_typical_luck(now + 0.01))
    }

    #[test]
    fn one_timing_gives_the_median_of_many() {
        for (batches, in_each) in [(1, 1), (5, 1), (1, 16), (3, 4)] {
            let timings = (1000..3001).map(|seed| timed(seed, batches, in_each));
            let (mut measured, evened): (Vec<f64>, Vec<f64>) = timings.unzip();
            measured.sort_by(f64::total_cmp);
            assert!(measured[1800] > 2.0 * measured[200]);
            let is_near = |seconds: &f64| (seconds / measured[1000] - 1.0).abs() < 0.1;
            assert!(evened.iter().all(is_near), "{batches} x {in_each}");
        }
    }

    #[test]
    fn a_stage_without_requests_keeps_its_time() {
        assert_eq!(timed(0, 0, 0), (0.01, 0.01));
    }
}
