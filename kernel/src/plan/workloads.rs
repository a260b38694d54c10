//! Chooses the workloads of a run: those that were given, or the default ones.
//!
//! A *workload* is a pattern of reads, such as a sum over the whole array. Its *weight* says how
//! much its time counts when layouts are ranked. A *window* is a box that is read at several
//! places in the array.
//!
//! The *Dask chunk grid script* is a benchmark script whose flags `run` also takes. A run that
//! imitates that script gets the script's default workloads.

use chunkbench_model::shape::Shape;
use chunkbench_model::units::MIB;
use chunkbench_model::workload::Workload;
use chunkbench_storage::host;

use super::memory;
use super::settings::{PlanSettings, given_or};
use crate::measured_array::ArrayFacts;
use crate::{Error, Result};

/// Returns the workloads for a user who named none: a sum along axis 0, windows that span the last
/// axis, and windows that span the first axis. For a matrix, the windows are rows and columns.
fn default_workloads(array: &ArrayFacts) -> Vec<Workload> {
    // A window that crosses many chunks makes the reader fetch much of the array. So an array over
    // 16 MiB is read in only 8 windows. `None` stands for the usual number of windows.
    let as_dense = false;
    let windows = (array.bytes(as_dense) > 16 * MIB).then_some(8);
    let axes = array.whole.len();
    // Makes a window that spans one axis, which `-1` means, and has the length 1 on the others.
    let along = |axis: usize| {
        let lengths: Vec<&str> = (0..axes)
            .map(|other| if other == axis { "-1" } else { "1" })
            .collect();
        let shape = match lengths.join("x").parse() {
            Ok(shape) if axes > 1 => shape,
            // With one axis, a window that spans it would be the whole array. So the window gets a
            // hundredth of the array's length.
            _ => Shape::from(&[array.whole[0].div_ceil(100)][..]),
        };
        Workload::Window(shape, windows)
    };
    let mut workloads = vec![Workload::Sum(0), along(axes - 1), along(0)];
    workloads.dedup();
    workloads
}

/// Returns each workload of the run with its weight. These are the workloads in `given`, or if that
/// is empty the default ones, each with the weight 1.
///
/// Fails if a workload is given twice, or if the lists of the selections that the workloads read
/// would take too much memory.
pub(crate) fn workloads(
    given: &[(Workload, f64)],
    settings: &PlanSettings,
    array: &ArrayFacts,
) -> Result<Vec<(Workload, f64)>> {
    let defaults = if settings.has_script_defaults(array) {
        vec![
            Workload::Sum(0),
            Workload::Sum(1),
            Workload::NormalizeSlice,
            Workload::Normalize,
        ]
    } else {
        default_workloads(array)
    };
    let workloads = given_or(given, defaults.into_iter().map(|workload| (workload, 1.0)));
    let needed = workloads
        .iter()
        .map(|(workload, _)| memory::selections_bytes(workload, &array.whole))
        .sum();
    let fix = "give fewer windows, indices or workloads";
    host::check_memory(
        "listing what the workloads read",
        needed,
        settings.memory_budget,
        fix,
    )?;
    for (index, (workload, _)) in workloads.iter().enumerate() {
        if workloads[..index]
            .iter()
            .any(|(earlier, _)| earlier == workload)
        {
            let cause = format!("{workload} is given with two weights");
            return Err(Error::invalid(cause).with_fix("give it once"));
        }
    }
    Ok(workloads)
}
