//! Screening: a few quick rounds that show which trials deserve more time.
//!
//! A **candidate** is a layout with its read chunks, and a **trial** is a candidate that is being
//! timed. A **round** is one sample of each trial.
//!
//! A **sample** is one timing. The **budget** is the time limit of the whole search. **Read
//! chunks** are the blocks that one task of a reader reads.

use chunkbench_model::random::Random;
use chunkbench_model::record::Phase;

use super::setup::TimingSetup;
use super::timer::Timer;
use super::trial::Trial;
use crate::Result;
use crate::measure::rounds::{Schedule, run_rounds};

/// How long screening goes on. Moments are seconds since the budget began.
#[derive(Clone, Copy)]
pub(crate) struct ScreeningLimits {
    /// The rounds that are run whatever the time.
    pub(crate) min_rounds: u64,
    /// The most rounds, however much time is left.
    pub(crate) max_rounds: u64,
    /// A further round begins only if it should end by this moment.
    pub(crate) until_s: f64,
    /// The longest that one sample may take.
    pub(crate) timeout_s: f64,
    /// A sample that is still running at this moment is stopped.
    pub(crate) deadline_s: f64,
}

/// The schedule of the screening rounds, in each of which every trial takes part.
struct Screening<'a, 't> {
    setup: &'a TimingSetup<'a>,
    timer: &'a mut dyn Timer,
    trials: &'a mut [&'t mut Trial],
    limits: ScreeningLimits,
}

impl Schedule for Screening<'_, '_> {
    fn begin_round(&mut self, round: u64) -> Vec<usize> {
        let round_s: f64 = self.trials.iter().map(|trial| trial.round_s()).sum();
        let fits =
            round < self.limits.max_rounds && self.timer.now() + round_s <= self.limits.until_s;
        if round < self.limits.min_rounds || fits {
            (0..self.trials.len()).collect()
        } else {
            Vec::new()
        }
    }

    fn sample(&mut self, index: usize) -> Result<()> {
        let timeout_s = self
            .limits
            .timeout_s
            .min(self.limits.deadline_s - self.timer.now());
        self.trials[index].sample(self.setup, self.timer, Phase::Screen, timeout_s)
    }

    fn end_round(&mut self) {
        self.timer.end_round();
    }
}

/// Gives these trials as many screening rounds as the limits allow. Their layouts must have been
/// written. Each trial keeps its own times, from which the caller then picks the best.
pub(crate) fn screen(
    setup: &TimingSetup,
    timer: &mut dyn Timer,
    trials: &mut [&mut Trial],
    limits: ScreeningLimits,
) -> Result<()> {
    let mut screening = Screening {
        setup,
        timer,
        trials,
        limits,
    };
    run_rounds(&mut screening, &mut Random::new(setup.seed, "screening"))
}
