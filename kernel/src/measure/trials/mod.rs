//! Timing layouts within a time limit, for `tune` and for `apply`'s check of OUTPUT.
//!
//! A **trial** is one candidate layout that is being timed on every workload. Where the time does
//! not allow more, only some of its chunks are written, only parts of each workload are timed, and
//! the whole workload's time is extrapolated. Which candidates get a trial is the caller's choice.
//!
//! OUTPUT is the copy of the user's dataset that `apply` writes.
//!
//! A **workload** is a pattern of reads, such as `sum_axis0`. Trials are first **screened**, with a
//! few quick timings each, and the best are then **confirmed** with more and longer timings.

mod confirm;
mod footprint;
mod parts;
mod screen;
mod session_timer;
mod setup;
mod timer;
mod trial;

pub(crate) use confirm::{confirm, whole_confirmation_s};
pub(crate) use footprint::{Footprint, footprint};
pub(crate) use parts::first_positions;
pub(crate) use screen::{ScreeningLimits, screen};
pub(crate) use session_timer::SessionTimer;
pub(crate) use setup::{Candidate, TimedWorkload, TimingSetup};
pub(crate) use timer::Timer;
pub(crate) use trial::{Trial, TrialBudget};
#[cfg(test)]
pub(crate) use {
    parts::WorkloadParts,
    timer::{PartSample, StepResult},
};
