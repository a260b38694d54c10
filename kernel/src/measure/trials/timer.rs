//! The steps that a trial is made of: writing a layout, and checking and timing reads of it.
//!
//! They are a trait so that the search can be tested on a fake clock.
//!
//! A **candidate** is a layout with its read chunks, and a **trial** is a candidate that is being
//! timed. A slow workload is timed on a small and a large **part** of it.
//!
//! A **sample** is one timing. A **round** is one sample of each trial. The **budget** is the time
//! limit of the whole search. INPUT is the user's dataset. The **source** holds the values from
//! which every layout is written.
//!
//! **Read chunks** are the blocks that one task of a reader reads. A **workload** is a pattern of
//! reads, such as `sum_axis0`. A **link** is a simulated network between the reader and the store,
//! such as `--network cloud`.

use chunkbench_dataset::rewrite::WrittenCopy;
use chunkbench_model::grid::Selection;
use chunkbench_model::record::Phase;

use super::parts::WorkloadParts;
use super::setup::Candidate;
use crate::Result;

/// How a step with a timeout ended.
pub(crate) enum StepResult<T> {
    Done(T),
    TimedOut,
    /// The reader cannot read the layout, or gave a wrong answer.
    Failed,
}

/// What one sample of a workload's parts gave.
pub(crate) struct PartSample {
    /// The seconds of the small part and of the large part.
    pub(crate) parts_s: [f64; 2],
    /// The whole workload's seconds, extrapolated from the parts, in each of the rounds so far by
    /// which the trial is ranked.
    pub(crate) times: Vec<f64>,
    /// The whole workload's requests and bytes, if they were counted.
    pub(crate) counts: Option<[f64; 2]>,
}

/// Writes and times trials. Trials are numbered in the order in which they were added, and
/// workloads by their index in the setup.
pub(crate) trait Timer {
    /// The seconds since the budget began.
    fn now(&self) -> f64;

    /// Adds a trial, and starts its reader. Returns false if the reader can run no workload on the
    /// candidate. `is_current` says that the candidate has INPUT's layout. If the reader lacks a
    /// Python package, that is an error with `strict`, and otherwise only rules the candidate out.
    fn add_trial(&mut self, candidate: &Candidate, is_current: bool, strict: bool) -> Result<bool>;

    /// Writes a trial's layout anew, and returns `None` after a timeout. With `only`, just the
    /// chunks of those selections are written.
    fn write(
        &mut self,
        trial: usize,
        only: Option<&[Selection]>,
        timeout_s: f64,
    ) -> Result<Option<WrittenCopy>>;

    /// Deletes what was written of a trial.
    fn remove(&mut self, trial: usize) -> Result<()>;

    /// Sets the parts of a workload that are timed from now on, forgets the workload's samples, and
    /// computes the right answers for the parts. Given a timeout, it then reads the large part
    /// once, without a link's delays. With `None`, the reader does not run.
    fn warm_up(
        &mut self,
        trial: usize,
        workload: usize,
        parts: &WorkloadParts,
        timeout_s: Option<f64>,
    ) -> Result<StepResult<()>>;

    /// Compares all that the large part reads with the source.
    fn check(&mut self, trial: usize, workload: usize, timeout_s: f64) -> Result<StepResult<()>>;

    /// Times both parts once, and records the extrapolated time as a sample. `phase` says whether
    /// the sample is from the quick first rounds or from the final ones.
    fn sample(
        &mut self,
        trial: usize,
        workload: usize,
        parts: &WorkloadParts,
        phase: Phase,
        timeout_s: f64,
    ) -> Result<StepResult<PartSample>>;

    /// Ends a round. Two trials are compared by pairing their samples from the same round.
    fn end_round(&mut self);
}
