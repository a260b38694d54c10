//! The JSON that `apply --dry-run` prints.

use std::collections::HashMap;

use chunkbench_model::dataset::ArrayMeta;
use serde_json::{Value, json};

use super::change::LayoutChange;
use super::job::ApplyJob;
use super::space::staging_bytes;
use super::steps::{Method, Step};
use crate::Result;

/// Describes a job: each array's old and new layout, how many passes over its values it takes, and
/// the scratch space.
pub(super) fn describe(job: &ApplyJob) -> Result<Value> {
    let steps: HashMap<&str, (&Step, &ArrayMeta)> = job
        .steps
        .iter()
        .zip(job.target.dataset.arrays())
        .map(|(step, (path, array))| (path, (step, array)))
        .collect();
    let describe_array = |change: &LayoutChange, is_chosen: bool| {
        let parts = || change.parts.iter().map(|part| steps[&**part]);
        // An array takes one more pass if it goes through scratch to be rechunked ("spilled"), and
        // one more if its encoding changes ("staged").
        let spilled = parts()
            .filter(|(step, array)| job.spills(step, array))
            .map(|(step, _)| step.bytes)
            .max();
        let staged = change
            .reencodes()
            .then(|| staging_bytes(change, job.workspace.memory));
        let copied = parts().all(|(step, _)| matches!(step.method, Method::Copy));
        json!({
            "path": change.array.path,
            "shape": change.array.shape[..],
            "chosen": is_chosen,
            "old": change.old.saved(),
            "new": change.new.saved(),
            "action": if copied { "copy" } else { "rewrite" },
            "passes": 1 + u64::from(spilled.is_some()) + u64::from(staged.is_some()),
            "scratch_bytes": spilled.unwrap_or(0).saturating_add(staged.unwrap_or(0)),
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
    let space = job.disk_space(true)?;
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
