//! What data, runs and the values of axes are called.

use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Case, Run};
use chunkbench_model::shape::join;

/// What a run's array is called: `cells.h5ad X 700x765 float32`. Different data may have one name.
pub fn data_name(run: &Run) -> String {
    array_name(run, &run.data.array)
}

pub(super) fn array_name(run: &Run, array: &str) -> String {
    let data = &run.data;
    let file = data
        .input
        .trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default();
    // A run keeps the shape and the type of its first array only.
    let (shape, dtype) = if array == data.array {
        (join(&data.shape), &*data.dtype)
    } else {
        (String::new(), "")
    };
    let parts = [file, array, &data.generator, &shape, dtype];
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

/// The run's label, or else its id.
pub fn run_name(run: &Run) -> &str {
    if run.label.is_empty() {
        &run.run_id
    } else {
        &run.label
    }
}

/// A case's value on an axis in words, or `None` where it says nothing.
pub fn describe(axis: Axis, case: &Case) -> Option<String> {
    let value = axis.of(case);
    let plural = if value == "1" { "" } else { "s" };
    Some(match axis {
        _ if value.is_empty() => return None,
        Axis::Network if !case.simulated() => "no simulated link".to_owned(),
        Axis::Network => format!("simulated {value} link"),
        Axis::Store if value == "." => "in the current folder".to_owned(),
        Axis::Store => format!("on {value}"),
        Axis::ReadChunks => format!("read {value}"),
        Axis::Workers => format!("{value} worker{plural}"),
        Axis::ThreadsPerWorker => format!("{value} thread{plural} each"),
        Axis::InFlight => format!("{value} in flight"),
        Axis::Cache => format!("{value} cache"),
        Axis::Reader => format!("{value} reader"),
        Axis::Workload => value.into_owned(),
        _ => format!("{} {value}", axis.name()),
    })
}
