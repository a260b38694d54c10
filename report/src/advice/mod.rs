//! The text in which `tune` recommends layouts, and reports the gains that were measured after the
//! dataset was rewritten.
//!
//! The `kernel` crate measures and decides. This module turns the kernel's times into gains, and
//! its decisions into sentences and tables.
//!
//! - A **layout** is how an array is stored: its format, chunks, shards and codec.
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.

mod bill;
mod gains;
mod measured;
mod outcome;
mod printed;
mod program;
mod recommendation;
mod remarks;
mod savings;
mod summary;
mod tables;
mod text;

pub use bill::Bill;
pub use gains::{TimeEstimate, WorkloadTimes, gains};
pub use measured::{InputTimes, OutputTiming};
pub use outcome::Outcome;
pub use printed::PrintedOutput;
pub use program::{ProgramTiming, RerunObstacle};
pub use recommendation::{ArrayChange, ArrayState, DatasetSize, Recommendation};
pub use remarks::{Remark, Violation};
pub use text::percent;
