//! What the search asks of the world: to write layouts and to time reads, each within a time limit.
//! The search has no clock of its own, so its tests give it a fake one.

use chunkbench_dataset::rewrite::Written;
use chunkbench_model::grid::Selection;
use chunkbench_model::record::Phase;

use super::parts::Parts;
use super::problem::Candidate;
use crate::Result;

/// How a step with a time limit ended.
pub(super) enum Ended<T> {
    Done(T),
    /// It was stopped when its time was up.
    Over,
    /// The reader cannot read it, or gave a wrong answer.
    Dropped,
}

/// What one sample gave.
pub(super) struct Sampled {
    /// The seconds of the small part and of the large one.
    pub(super) parts_s: [f64; 2],
    /// The whole workload's seconds in every round that counts so far.
    pub(super) times: Vec<f64>,
    /// Its requests and bytes, if they were counted.
    pub(super) counts: Option<[f64; 2]>,
}

/// A trial is known by its place in the order of entering, and a workload by its place in the problem.
pub(super) trait Bench {
    /// The seconds since the array's turn began.
    fn now(&self) -> f64;

    /// Adds a trial, and starts its reader. It gives false if that cannot read it.
    /// With `strict`, a reader that lacks something is an error.
    fn enter(
        &mut self,
        trial: usize,
        candidate: &Candidate,
        is_current: bool,
        strict: bool,
    ) -> Result<bool>;

    /// Writes a trial's layout anew. With `only`, it gets just the chunks of those selections.
    fn write(
        &mut self,
        trial: usize,
        only: Option<&[Selection]>,
        within_s: f64,
    ) -> Result<Option<Written>>;

    fn remove(&mut self, trial: usize) -> Result<()>;

    /// Sets what is timed of a workload, and forgets its samples. Given a time limit, it then reads that once, with no simulated link.
    fn warm_up(
        &mut self,
        trial: usize,
        workload: usize,
        parts: &Parts,
        within_s: Option<f64>,
    ) -> Result<Ended<()>>;

    /// Compares all that the large part reads with the source.
    fn check(&mut self, trial: usize, workload: usize, within_s: f64) -> Result<Ended<()>>;

    fn sample(
        &mut self,
        trial: usize,
        workload: usize,
        parts: &Parts,
        phase: Phase,
        within_s: f64,
    ) -> Result<Ended<Sampled>>;

    /// Samples before and after this do not pair up.
    fn end_round(&mut self);
}
