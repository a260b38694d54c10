//! The words in which `tune` gives its advice, and the gains that were measured afterwards.
//!
//! The kernel measures and decides. This module turns its times into gains, and its decisions into
//! sentences and tables. A **gain** is a time before divided by the time after.

mod gains;
mod measured;
mod program;
mod remarks;
mod summary;
mod text;

pub use gains::{TimeEstimate, WorkloadTimes, gains};
pub use measured::{InputTimes, OutputTiming};
pub use program::{ProgramTiming, RerunObstacle};
pub use remarks::{Remark, Violation};
pub use summary::{ArrayChange, ArrayState, Recommendation};
pub use text::percent;
