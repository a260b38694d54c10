//! The second judge of an `apply`: the dataset's own library, which must read OUTPUT as it reads INPUT.

use super::job::Job;
use crate::verify::{Opinion, Original, SecondJudge};
use crate::{Error, Result};

/// The most differences that an error lists.
pub(super) const MOST_DIFFERENCES: usize = 10;

/// Starts it on INPUT, unless the job changes only chunks and codecs.
pub(super) fn start(job: &Job) -> Option<SecondJudge> {
    let dataset = job.input.meta();
    let axis = job.request.input.concat.as_deref();
    if !SecondJudge::is_needed(dataset, &job.target.dataset, axis) {
        return None;
    }
    let original = Original {
        dataset,
        places: job.origin.dataset.files.clone(),
        axis,
    };
    Some(SecondJudge::start(
        original,
        job.request.python.as_ref(),
        ["INPUT", "OUTPUT"],
    ))
}

/// Fails if it has found a difference.
pub(super) fn check(opinion: &Opinion) -> Result<()> {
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
