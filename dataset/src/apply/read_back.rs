//! Checking the dataset that `apply` has written, before it is put at OUTPUT's address.
//!
//! First chunkbench compares the new dataset with INPUT. If more than chunks and codecs changed,
//! the *second judge* compares them too. That is the dataset's own Python library, such as xarray,
//! which must read both alike. A job is the plan of one `apply`.

use std::sync::Arc;

use chunkbench_storage::store::Store;

use super::job::ApplyJob;
use crate::contents::StoredContents;
use crate::convention::DatasetFile;
use crate::values::KnownDigests;
use crate::verify::{self, Opinion, SecondJudge};
use crate::{Error, Result};

/// The most differences that an error lists.
const MOST_DIFFERENCES: usize = 10;

/// Starts the second judge on INPUT. It returns `None` if the job changes only chunks and codecs.
pub(super) fn start_judge(job: &ApplyJob) -> Option<SecondJudge> {
    let dataset = job.input.meta();
    let join = job.watched_input.dataset.join_facts();
    if !SecondJudge::is_needed(dataset, &job.target.dataset, join.is_some()) {
        return None;
    }
    let files = job.watched_input.dataset.files.clone();
    let python = job.request.python.as_ref();
    Some(SecondJudge::start(
        dataset,
        files,
        join,
        python,
        ["INPUT", "OUTPUT"],
    ))
}

/// Fails if the second judge has found a difference.
pub(crate) fn check_opinion(opinion: &Opinion) -> Result<()> {
    if opinion.differences.is_empty() {
        return Ok(());
    }
    let libraries = opinion.libraries.join(" with ");
    let shown = &opinion.differences[..opinion.differences.len().min(MOST_DIFFERENCES)];
    let cause =
        format!("{libraries} reads what was written otherwise than INPUT, so it is removed again");
    Err(Error::invalid(format!("{cause}:\n  - {}", shown.join("\n  - "))).with_fix(
        "choose another --format, or name the Python that will read it with --python; --no-verify writes it all the same",
    ))
}

/// Reads back the dataset at `key`, and fails unless it holds the same as INPUT.
///
/// `digests` has a checksum for each array of INPUT that need not be read again. `progress` is
/// called with the size of each piece that was compared.
pub(super) fn compare(
    job: &ApplyJob,
    store: &Arc<dyn Store>,
    key: &str,
    digests: &KnownDigests,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<()> {
    // All arrays will be read, so no single one is named.
    let no_array = "";
    let output = DatasetFile::open(store.clone(), key, no_array)
        .and_then(|file| StoredContents::open(file, &job.workspace))
        .map_err(|error| error.within("what was written does not open"))?;
    let output = Arc::new(output);
    // Some servers do not tell us when a file changes. Then INPUT is opened afresh, so that the
    // comparison sees any change.
    let detects_every_change = job.watched_input.at_opening().detects_every_change;
    let input = if detects_every_change {
        job.input.clone()
    } else {
        job.watched_input.contents(&job.workspace)?
    };
    let differences = verify::compare(input, output, digests, &job.workspace, progress)?;
    if differences.is_empty() {
        return Ok(());
    }
    let lines: Vec<String> = differences
        .iter()
        .take(MOST_DIFFERENCES)
        .map(ToString::to_string)
        .collect();
    Err(Error::invalid(format!(
        "what was written differs from INPUT, and is removed again:\n  - {}",
        lines.join("\n  - ")
    ))
    .with_fix("check that nothing writes to INPUT, and that the disk or the store is sound; then run it again"))
}
