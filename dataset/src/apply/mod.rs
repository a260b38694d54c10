//! `apply`: writing all of a dataset anew, with the chosen arrays in a new layout, and verifying it.

mod attempt;
mod choice;
mod clean;
mod cluster;
mod foreign;
mod held_back;
mod input;
mod job;
mod journal;
mod judging;
mod matrices;
mod output;
mod place;
mod preview;
mod progress;
mod readable;
mod request;
mod room;
mod snapshot;
mod target;
mod task;
mod worker;
mod write;

use crate::Result;
use job::Job;

pub use attempt::{Applied, ArrayChange, Attempt};
pub use clean::clean;
pub use progress::Progress;
pub use request::Request;
pub use worker::apply_task;

/// What [`Attempt::begin`] would start, as JSON. It writes nothing.
pub fn dry_apply(request: &Request) -> Result<serde_json::Value> {
    let job = Job::plan(request)?;
    attempt::free_place(&job)?;
    preview::of(&job)
}

/// A number that changes whenever one of INPUT's files does, or `None` if its store may not be listed.
pub fn input_version(request: &Request) -> Result<Option<u64>> {
    let dataset = crate::open::Dataset::open(&request.input, &request.stop)?;
    Ok(snapshot::Snapshot::of(&dataset)?.version)
}
