//! The one loop that times things in rounds, for `run`, `tune` and `apply`.
//!
//! A **round** takes one sample of everything that is being compared. Each round has a new random
//! order, so that a machine whose speed drifts favours nothing.
//!
//! A **sample** is one timing. An **entry** is one of the things compared, known by its index: for
//! `run` a layout with a reader and a workload, and for `tune` a candidate layout.

use chunkbench_model::random::Random;

use crate::Result;

/// Decides which entries take part in each round and when the rounds end, and takes the samples.
pub(super) trait Schedule {
    /// Starts a round, counted from 0, and returns its entries. An empty list ends the rounds.
    fn begin_round(&mut self, round: u64) -> Vec<usize>;

    /// Times one entry once.
    fn sample(&mut self, entry: usize) -> Result<()>;

    /// Tells the schedule that every entry of the round has been timed.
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
