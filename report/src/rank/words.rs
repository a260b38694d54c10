//! The names that reports use for arrays, runs, stores and a case's other properties.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. An *axis* is one respect in which cases differ, such as codec, store or reader.
//!
//! INPUT is the dataset that the user gave to a run. A *link* is a simulated network between the
//! reader and the store, such as `--network cloud`.

use std::collections::HashSet;

use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Case, Run};
use chunkbench_model::shape::join;
use chunkbench_model::store_url::StoreKind;

/// Returns the name of a run's first array, such as `cells.h5ad X 700x765 float32`. Different data
/// may have the same name.
pub fn data_name(run: &Run) -> String {
    array_name(run, &run.data.array)
}

/// Returns the name of the array at the path `array` in a run's INPUT.
///
/// The name joins whichever of these are known: the file's name, the array's path, the generator of
/// synthetic data, the shape and the data type.
pub fn array_name(run: &Run, array: &str) -> String {
    let data = &run.data;
    let file = data
        .input
        .trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default();
    // Older results have the shape and the type of their first array only, and a name must be
    // the same in old and new ones.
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

/// Returns the name by which reports call a run: the label that the user gave it, or else its id.
pub fn run_name(run: &Run) -> &str {
    if run.label.is_empty() {
        &run.run_id
    } else {
        &run.label
    }
}

/// Returns the kind of a case's store: `disk`, `memory` or a scheme such as `s3`. Unlike the
/// store's path, it stays the same when a run moves to another checkout or bucket.
pub(crate) fn store_kind(case: &Case) -> &str {
    match case.store.kind() {
        StoreKind::Memory => "memory",
        StoreKind::Remote(scheme) => scheme,
        StoreKind::Folder => "disk",
    }
}

/// Describes a case's value on an axis, such as `2 workers`. Returns `None` if the axis does not
/// apply.
pub fn describe(axis: Axis, case: &Case) -> Option<String> {
    let value = axis.of(case);
    if value.is_empty() {
        return None;
    }
    let plural = if value == "1" { "" } else { "s" };
    Some(match axis {
        Axis::Network if !case.simulated() => "no simulated link".to_owned(),
        Axis::Network => format!("simulated {} link", case.network),
        Axis::Store if value == "." => "on the local disk".to_owned(),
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

/// Like [`describe`], but with a link's figures wherever its name does not settle them. The text is
/// equal only for cases that may be compared, also if they are from different runs.
pub(crate) fn describe_exactly(axis: Axis, case: &Case) -> Option<String> {
    if axis == Axis::Network && case.simulated() {
        return Some(format!("simulated {} link", axis.of(case)));
    }
    describe(axis, case)
}

/// Returns whether two of these cases are on different links of one name, such as a link file that
/// was probed again.
pub(crate) fn links_share_a_name<'a>(cases: impl Iterator<Item = &'a Case> + Clone) -> bool {
    let names: HashSet<&str> = cases.clone().map(|case| case.network.as_str()).collect();
    let links: HashSet<_> = cases
        .map(|case| (&case.network, case.link_identity()))
        .collect();
    links.len() > names.len()
}
