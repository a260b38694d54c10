//! Deciding whether an attempt may begin at OUTPUT, and whether it resumes an interrupted attempt
//! or starts again.
//!
//! An attempt is one run of `apply`. If it is interrupted, it leaves its scratch prefix (a folder
//! of working files) with a journal of what it has written.
//!
//! The *marker* in the scratch prefix holds the attempt's ID. To *publish* the dataset is to put it
//! at OUTPUT's address, which is the last stage. The *job* is the attempt's plan.

use chunkbench_model::random::{digest, hash};
use chunkbench_model::text::path_word;
use chunkbench_storage::store::{Scratch, has_marker};

use super::job::ApplyJob;
use super::journal::{self, Journal};
use super::output::Output;
use super::place::OutputPlace;
use crate::{Error, Result};

/// The stage at which an attempt begins.
pub(super) enum Start {
    /// The dataset must be written, from the journal's position on.
    Writing(Journal),
    /// An earlier attempt was killed after it had published the dataset.
    Published(Journal),
}

/// Returns the error for an OUTPUT that is already there.
fn output_exists(job: &ApplyJob) -> Error {
    Error::invalid(format!(
        "{} exists, and is never replaced",
        job.output.safe_name("OUTPUT")
    ))
    .with_fix("choose another OUTPUT, or remove it yourself")
}

/// Finds where OUTPUT and its scratch prefix go, and writes nothing. Fails if something is already
/// at OUTPUT, unless an earlier attempt may have put it there. Also fails if INPUT lies in either
/// place.
pub(super) fn find_available_place(job: &ApplyJob) -> Result<OutputPlace> {
    let place = OutputPlace::of_output(
        &job.output,
        job.target.dataset.format,
        job.request.input.access,
        &job.workspace.stop,
    )?;
    if place.is_taken()? && !has_marker(&*place.store, &place.scratch)? {
        return Err(output_exists(job));
    }
    job.watched_input
        .check_not_in(&place.store.location(&place.key))?;
    job.watched_input
        .check_not_in(&place.store.location(&place.scratch))?;
    Ok(place)
}

/// Resumes an earlier attempt if that is possible. Otherwise removes what that attempt wrote, and
/// starts a new journal. A sentence that tells the user which it was is added to `notes`.
pub(super) fn resume_or_restart(
    job: &ApplyJob,
    output: &Output,
    scratch: &Scratch,
    notes: &mut Vec<String>,
) -> Result<Start> {
    let store = &output.place.store;
    let prefix = &output.place.scratch;
    // The version changes whenever a file of INPUT does. It is `None` if we cannot list them.
    let version = job.watched_input.at_opening().version;
    // A journal is valid only for the same INPUT, the same planned OUTPUT and the same attempt ID.
    let input_and_output = hash(version.unwrap_or(0), job.dataset_digest());
    let identity = hash(input_and_output, digest(scratch.attempt()));
    if scratch.is_new() {
        // Another `apply` may have finished between our first look and our claim.
        if output.place.is_taken()? {
            return Err(output_exists(job));
        }
        return Journal::start(store, prefix, identity).map(Start::Writing);
    }
    let mut journal = Journal::find(store, prefix, identity)?;
    if version.is_none() {
        // Without a version, nothing says that INPUT is still what it was.
        journal = None;
    }
    if output.is_published()? {
        return journal
            .map(Start::Published)
            .ok_or_else(|| output_exists(job));
    }
    // This fails if somebody else has written into the unfinished dataset.
    output
        .take_inventory()
        .map_err(|error| with_resume_hint(error, job))?;
    match journal {
        Some(journal) if !job.target.dataset.format.features().one_file => {
            notes.push("going on from where an earlier try stopped".into());
            output.abort_uploads()?;
            return Ok(Start::Writing(journal));
        }
        // A half-written HDF5 file cannot be resumed.
        Some(_) => {}
        None => notes.push(
            "starting again, since INPUT or the layout has changed since the earlier try".into(),
        ),
    }
    // The journal is removed first, so that it never lists objects that are gone.
    journal::delete(&**store, prefix)?;
    output.discard()?;
    Journal::start(store, prefix, identity).map(Start::Writing)
}

/// Extends an error's fix, so that it tells how to resume or remove the unfinished OUTPUT.
pub(super) fn with_resume_hint(error: Error, job: &ApplyJob) -> Error {
    let first = error
        .fix()
        .map(|fix| format!("{fix}; then "))
        .unwrap_or_default();
    let output = path_word(job.output.safe_name("OUTPUT"));
    error.with_fix(format!(
        "{first}run the same command to go on, or remove what was written with: chunkbench clean {output}"
    ))
}
