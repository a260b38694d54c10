//! The JSON that `apply --dry-run` prints: what would be done to each array, and how much space
//! that would take.
//!
//! It is made from the *job*, which is the plan of the `apply`. The user sees a sparse matrix as
//! one array, but it is stored as three *parts*: `data`, `indices` and `indptr`. A dense array is
//! its own single part. The job has one *step* for each part, which says how it is written.

use std::collections::HashMap;

use chunkbench_model::dataset::ArrayMeta;
use serde_json::{Value, json};

use super::change::LayoutChange;
use super::job::ApplyJob;
use super::space::staging_bytes;
use super::steps::{Method, Step};
use crate::Result;

/// Describes a job as JSON. For each array it gives the old and the new layout, the number of
/// passes over its values, and the scratch space that it needs.
///
/// It writes nothing, but reads some of INPUT to estimate the sizes. It fails if a text or a list
/// in INPUT is too long for the memory, as the real `apply` would.
pub(super) fn describe(job: &ApplyJob) -> Result<Value> {
    // The step and the metadata of each part, by the part's path.
    let mut steps: HashMap<&str, (&Step, &ArrayMeta)> = HashMap::new();
    for (step, (path, array)) in job.steps.iter().zip(job.target.dataset.arrays()) {
        steps.insert(path, (step, array));
    }
    // `is_chosen` says whether the user's flags give the array a new layout.
    let describe_array = |change: &LayoutChange, is_chosen: bool| {
        let mut is_copied = true;
        // A part is "spilled" if it must be copied to scratch before it can be rechunked. That
        // happens to one part at a time, so the largest decides the space.
        let mut spilled_bytes = None;
        for part in &change.parts {
            let (step, array) = steps[part.as_str()];
            is_copied &= matches!(step.method, Method::Copy);
            if job.spills(step, array) {
                spilled_bytes = spilled_bytes.max(Some(step.bytes));
            }
        }

        let mut passes: u64 = 1;
        let mut scratch_bytes = 0;
        if let Some(bytes) = spilled_bytes {
            passes += 1;
            scratch_bytes = bytes;
        }
        // A matrix that moves between dense, CSR and CSC is first converted into scratch.
        if change.reencodes() {
            passes += 1;
            let converted_bytes = staging_bytes(change, job.workspace.memory);
            scratch_bytes = scratch_bytes.saturating_add(converted_bytes);
        }
        json!({
            "path": change.array.path,
            "shape": change.array.shape[..],
            "chosen": is_chosen,
            "old": change.old.saved(),
            "new": change.new.saved(),
            "action": if is_copied { "copy" } else { "rewrite" },
            "passes": passes,
            "scratch_bytes": scratch_bytes,
        })
    };
    let mut arrays = Vec::new();
    job.target.each_array(
        job.input.meta(),
        job.translated.meta(),
        &mut |change, is_chosen| {
            arrays.push(describe_array(change, is_chosen));
        },
    );
    job.check_long_values()?;
    let samples_input = true;
    let space = job.disk_space(samples_input)?;
    Ok(json!({
        "format": job.target.dataset.format.to_string(),
        "arrays": arrays,
        "expected_bytes": space.output,
        "scratch_bytes": space.scratch,
        "max_memory": job.workspace.memory,
        "workers": job.workspace.pool.current_num_threads(),
        "notes": job.notes(),
    }))
}
