//! `apply`: writing all of a dataset anew, with the chosen arrays in a new layout, and verifying
//! it.
//!
//! Start reading at `attempt.rs`, which runs the stages in order. `job.rs` makes the plan,
//! `write.rs` carries it out, and `output.rs` puts the finished dataset in place. INPUT and OUTPUT
//! are the two datasets, as the command line names them.

mod applied;
mod attempt;
mod change;
mod choice;
mod clean;
mod cluster;
mod foreign;
mod held_back;
mod input;
mod job;
mod journal;
mod matrices;
mod output;
mod place;
mod preview;
mod progress;
mod read_back;
mod readable;
mod request;
mod resume;
mod snapshot;
mod space;
mod steps;
mod target;
mod task;
mod worker;
mod write;

use crate::Result;
use job::ApplyJob;

pub use applied::{Applied, ArrayChange};
pub use attempt::ApplyAttempt;
pub use clean::clean;
pub use progress::ApplyProgress;
pub use request::ApplyRequest;
pub use worker::apply_task;

/// Plans an `apply` and describes it as JSON, for `--dry-run`. It writes nothing.
pub fn dry_apply(request: &ApplyRequest) -> Result<serde_json::Value> {
    let job = ApplyJob::plan(request)?;
    // A dry run must fail too if OUTPUT is taken.
    resume::find_available_place(&job)?;
    preview::describe(&job)
}

/// Returns a number that changes whenever one of INPUT's files does, or `None` if we may not list
/// its store.
pub fn input_version(request: &ApplyRequest) -> Result<Option<u64>> {
    let dataset = crate::open::Dataset::open(&request.input, &request.stop)?;
    Ok(snapshot::Snapshot::of(&dataset)?.version)
}
