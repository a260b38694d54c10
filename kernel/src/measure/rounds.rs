//! The one loop that times things in rounds, for `run`, `tune` and `apply`.
//!
//! A **round** takes one sample of everything that is being compared. Each round has a new random
//! order, so that a machine whose speed drifts favours nothing.

use chunkbench_model::random::Random;

use crate::Result;

/// Decides who takes part in each round and when the rounds end, and takes the samples. An entry is
/// a case of a grid or a trial of a search, known by its index.
pub(super) trait Schedule {
    /// The entries of the round with this number, counted from 0. No entries end the rounds, which
    /// is how a schedule keeps to a number of rounds or to a time limit.
    fn begin_round(&mut self, round: u64) -> Vec<usize>;

    fn sample(&mut self, entry: usize) -> Result<()>;

    fn end_round(&mut self);
}

/// Runs rounds until the schedule has no entries for the next one.
pub(super) fn run_rounds(schedule: &mut dyn Schedule, order: &mut Random) -> Result<()> {
    for round in 0.. {
        let mut entries = schedule.begin_round(round);
        if entries.is_empty() {
            break;
        }
        order.shuffle(&mut entries);
        for entry in entries {
            schedule.sample(entry)?;
        }
        schedule.end_round();
    }
    Ok(())
}
