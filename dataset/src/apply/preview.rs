//! What `apply --dry-run` prints.

use std::collections::HashMap;

use chunkbench_model::dataset::ArrayMeta;
use serde_json::{Value, json};

use super::job::{Job, Step, Way};
use super::room::staging_bytes;
use super::target::Change;
use crate::Result;

/// Each array's old and new layout, its passes and its scratch space.
pub(super) fn of(job: &Job) -> Result<Value> {
    let steps: HashMap<&str, (&Step, &ArrayMeta)> = job
        .steps
        .iter()
        .zip(job.target.dataset.arrays())
        .map(|(step, (path, array))| (path, (step, array)))
        .collect();
    let describe = |change: &Change, is_chosen: bool| {
        let parts = || change.parts.iter().map(|part| steps[&**part]);
        let spilled = parts()
            .filter(|(step, array)| job.spills(step, array))
            .map(|(step, _)| step.bytes)
            .max();
        let staged = change
            .reencodes()
            .then(|| staging_bytes(change, job.workspace.memory));
        let copied = parts().all(|(step, _)| matches!(step.way, Way::Copy));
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
        job.source.meta(),
        &mut |change, is_chosen| {
            arrays.push(describe(change, is_chosen));
        },
    );
    job.check_long_values()?;
    let room = job.room(true)?;
    Ok(json!({
        "format": job.target.dataset.format.to_string(),
        "arrays": arrays,
        "expected_bytes": room.output,
        "scratch_bytes": room.scratch,
        "max_memory": job.workspace.memory,
        "workers": job.workspace.pool.current_num_threads(),
        "notes": job.notes(),
    }))
}
