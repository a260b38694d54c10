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

use crate::open::{Dataset, DatasetAddress};
use crate::{Result, Stop};
use job::ApplyJob;

pub use applied::{Applied, ArrayChange};
pub use attempt::ApplyAttempt;
pub use clean::clean;
pub(crate) use input::WatchedInput;
pub use progress::ApplyProgress;
pub use request::ApplyRequest;
pub(crate) use steps::{memory_needs, number_type};
pub use worker::apply_task;

/// Plans an `apply` and describes it as JSON, for `--dry-run`. It writes nothing.
pub fn dry_apply(request: &ApplyRequest) -> Result<serde_json::Value> {
    let job = ApplyJob::plan(request)?;
    // A dry run must fail too if OUTPUT is taken.
    resume::find_available_place(&job)?;
    preview::describe(&job)
}

/// Plans an `apply`, and returns the most files or objects that OUTPUT will have. Fails if `apply`
/// would refuse the layouts. It writes nothing.
pub fn planned_objects(request: &ApplyRequest) -> Result<u64> {
    let output = ApplyJob::plan(request)?.target.dataset;
    let mut objects = output.least_objects_as(output.format);
    for (_, array) in output.arrays() {
        objects = objects.saturating_add(array.layout.extra_objects(&array.shape, 0));
    }
    Ok(objects)
}

/// Returns a number that changes whenever one of INPUT's files does, or `None` if we may not list
/// its store.
pub fn input_version(input: &DatasetAddress, stop: &Stop) -> Result<Option<u64>> {
    let dataset = Dataset::open(input, stop)?;
    Ok(snapshot::Snapshot::of(&dataset)?.version)
}
