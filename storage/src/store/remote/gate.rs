//! Limits the requests that are under way to one server, and finds the limit that fills the link.
//!
//! More requests at once hide a link's latency, until its bandwidth or the processors are used up.
//! Beyond that they only wait for each other. So the limit is doubled for as long as that makes
//! more requests end in a second.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::parallel::IN_FLIGHT;

/// A doubled limit stays if it makes requests end this many times as often.
const WORTHWHILE_GAIN: f64 = 1.2;
/// The rounds after a doubling that gained nothing, before it is tried again.
const RESTING_ROUNDS: u32 = 8;
/// A round lasts until each place under the limit has served this many requests.
const REQUESTS_PER_PLACE: usize = 2;

/// How many requests may be under way to one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// This many.
    Fixed(usize),
    /// As many as fill the link, up to this many.
    FillsLink(usize),
}

/// Chooses the limit from the rates of past rounds.
struct LimitSearch {
    limit: usize,
    most: usize,
    /// The limit and its requests a second before the last round, if that round tried a higher one.
    before_trial: Option<(usize, f64)>,
    rounds_to_rest: u32,
}

impl LimitSearch {
    fn new(pace: Pace) -> Self {
        let (limit, most) = match pace {
            Pace::Fixed(limit) => (limit, limit),
            Pace::FillsLink(most) => (most.min(IN_FLIGHT), most),
        };
        Self {
            limit,
            most,
            before_trial: None,
            rounds_to_rest: 0,
        }
    }

    /// Sets the next round's limit. `was_reached` says that some request had to wait for a place.
    fn end_round(&mut self, took: Duration, was_reached: bool) {
        let rate = (self.limit * REQUESTS_PER_PLACE) as f64 / took.as_secs_f64();
        if let Some((earlier_limit, earlier_rate)) = self.before_trial.take()
            && rate < WORTHWHILE_GAIN * earlier_rate
        {
            self.limit = earlier_limit;
            self.rounds_to_rest = RESTING_ROUNDS;
        } else if self.rounds_to_rest > 0 {
            self.rounds_to_rest -= 1;
        } else if was_reached && self.limit < self.most {
            self.before_trial = Some((self.limit, rate));
            self.limit = self.most.min(2 * self.limit);
        }
    }
}

/// What the threads at a gate share.
struct Traffic {
    search: LimitSearch,
    under_way: usize,
    round_began: Instant,
    ended_in_round: usize,
    waited_in_round: bool,
}

/// Lets requests pass while fewer than the limit are under way.
pub(super) struct Gate {
    traffic: Mutex<Traffic>,
    has_room: Condvar,
}

/// One request's place under the limit, which is freed when this is dropped.
pub(super) struct Place<'a>(&'a Gate);

impl Gate {
    pub(super) fn new(pace: Pace) -> Self {
        let traffic = Traffic {
            search: LimitSearch::new(pace),
            under_way: 0,
            round_began: Instant::now(),
            ended_in_round: 0,
            waited_in_round: false,
        };
        Self {
            traffic: Mutex::new(traffic),
            has_room: Condvar::new(),
        }
    }

    /// Waits for a place.
    pub(super) fn enter(&self) -> Place<'_> {
        let mut traffic = self.traffic.lock();
        while traffic.under_way >= traffic.search.limit {
            traffic.waited_in_round = true;
            self.has_room.wait(&mut traffic);
        }
        traffic.under_way += 1;
        Place(self)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Gate { traffic, has_room } = self.0;
        let mut traffic = traffic.lock();
        traffic.under_way -= 1;
        traffic.ended_in_round += 1;
        if traffic.ended_in_round < traffic.search.limit * REQUESTS_PER_PLACE {
            has_room.notify_one();
            return;
        }
        let took = traffic.round_began.elapsed();
        let was_reached = std::mem::take(&mut traffic.waited_in_round);
        traffic.search.end_round(took, was_reached);
        traffic.round_began = Instant::now();
        traffic.ended_in_round = 0;
        has_room.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the limit of each round, on a link of 30 ms that `filled_by` requests fill.
    fn limits(pace: Pace, filled_by: usize) -> Vec<usize> {
        let mut search = LimitSearch::new(pace);
        let round = || {
            let limit = search.limit;
            let slowdown = (limit as f64 / filled_by as f64).max(1.0);
            search.end_round(Duration::from_millis(60).mul_f64(slowdown), true);
            Some(limit)
        };
        std::iter::from_fn(round).take(6).collect()
    }

    #[test]
    fn the_limit_grows_only_while_the_link_has_room() {
        assert_eq!(limits(Pace::FillsLink(256), 64), [16, 32, 64, 128, 64, 64]);
        assert_eq!(limits(Pace::FillsLink(256), 4), [16, 32, 16, 16, 16, 16]);
        assert_eq!(limits(Pace::FillsLink(40), 500), [16, 32, 40, 40, 40, 40]);
        assert_eq!(limits(Pace::Fixed(3), 500), [3; 6]);
    }
}
