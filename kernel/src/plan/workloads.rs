//! The workloads of a run: those that were given, or the default ones.

use chunkbench_model::shape::Shape;
use chunkbench_model::units::MIB;
use chunkbench_model::workload::Workload;
use chunkbench_storage::host;

use super::memory;
use super::settings::{PlanSettings, given_or};
use crate::source_array::ArrayFacts;
use crate::{Error, Result};

/// `sum_axis0`, and a window along the first and along the last axis.
fn default_workloads(array: &ArrayFacts) -> Vec<(Workload, f64)> {
    // A window against the chunks reads much of the array, so a large array gets fewer.
    let boxes = (array.bytes(false) > 16 * MIB).then_some(8);
    let axes = array.whole.len();
    let along = |axis: usize| {
        let lengths: Vec<&str> = (0..axes)
            .map(|other| if other == axis { "-1" } else { "1" })
            .collect();
        let single = || Shape::from(&[array.whole[0].div_ceil(100)][..]);
        Workload::Window(
            lengths
                .join("x")
                .parse()
                .ok()
                .filter(|_| axes > 1)
                .unwrap_or_else(single),
            boxes,
        )
    };
    let mut workloads = vec![Workload::Sum(0), along(axes - 1), along(0)];
    workloads.dedup();
    workloads
        .into_iter()
        .map(|workload| (workload, 1.0))
        .collect()
}

/// Each workload with its weight.
pub(crate) fn workloads(
    given: &[(Workload, f64)],
    settings: &PlanSettings,
    array: &ArrayFacts,
) -> Result<Vec<(Workload, f64)>> {
    let script = [
        Workload::Sum(0),
        Workload::Sum(1),
        Workload::NormalizeSlice,
        Workload::Normalize,
    ]
    .map(|workload| (workload, 1.0));
    let workloads = given_or(
        given,
        if settings.has_script_defaults(array) {
            script.to_vec()
        } else {
            default_workloads(array)
        },
    );
    let needed = workloads
        .iter()
        .map(|(workload, _)| memory::to_select(workload, &array.whole))
        .sum();
    let fix = "give fewer windows, indices or workloads";
    host::check_memory(
        "listing what the workloads read",
        needed,
        settings.memory_budget,
        fix,
    )?;
    match (1..workloads.len()).find(|&later| {
        workloads[..later]
            .iter()
            .any(|(earlier, _)| *earlier == workloads[later].0)
    }) {
        Some(twice) => Err(Error::invalid(format!(
            "{} is given with two weights",
            workloads[twice].0
        ))
        .with_fix("give it once")),
        None => Ok(workloads),
    }
}
