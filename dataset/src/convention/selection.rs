//! Looks up the arrays that the flag `--array` selects, in `tune` and `apply`.
//!
//! The user may give the path of an array, the path of an OME-Zarr image, or `all`. An image stands
//! for its levels, which are its arrays at each resolution. `all` stands for the large arrays,
//! which are the arrays of numbers over 1 MiB.
//!
//! Without `--array`, the main arrays are selected. Those are the arrays that clearly hold the
//! data: the levels of an image, or AnnData's `X`, or the only array of numbers apart from
//! coordinates such as `time`. If no array is clearly the data, the large arrays are selected.
//!
//! A private array is one that a library keeps for its own bookkeeping, such as a PyTables index.
//! It is selected only by its path.

use std::collections::HashSet;

use chunkbench_model::dataset::DatasetMeta;
use chunkbench_storage::format::shown;
use chunkbench_storage::store::split;

use super::arrays::{LogicalArray, large_arrays, main_arrays};
use crate::{Error, Result};

/// The most arrays that an error lists.
const MOST_LISTED: usize = 12;

/// The arrays that `--array` stands for.
#[derive(Default)]
pub struct SelectedArrays<'a> {
    /// The arrays that were named one by one, and the levels of the images that were named.
    pub named: Vec<&'a LogicalArray>,
    /// The arrays that were selected without being named. These are the large arrays for `all`, and
    /// the main or the large arrays if `--array` was not given.
    pub implied: Vec<&'a LogicalArray>,
    /// Whether `implied` holds the main arrays. Otherwise it holds the large arrays, or nothing.
    pub are_main: bool,
}

/// Selects from a dataset's `arrays`. `names` are the values of `--array`, and are empty if it was
/// not given. Fails if a name matches no array and no image.
pub fn select_arrays<'a>(
    names: &[String],
    dataset: &DatasetMeta,
    arrays: &'a [LogicalArray],
) -> Result<SelectedArrays<'a>> {
    let arrays_at = |paths: Vec<String>| -> Vec<&LogicalArray> {
        let paths: HashSet<String> = paths.into_iter().collect();
        arrays
            .iter()
            .filter(|array| paths.contains(&array.path))
            .collect()
    };
    let mut selected = SelectedArrays::default();
    if names.is_empty() {
        let main = main_arrays(dataset, arrays);
        selected.are_main = main.is_some();
        selected.implied = arrays_at(main.unwrap_or_else(|| large_arrays(arrays)));
    }
    for path in names.iter().map(|name| name.trim_matches('/')) {
        if let Some(array) = arrays.iter().find(|array| array.path == path) {
            selected.named.push(array);
        } else if path == "all" {
            selected.implied = arrays_at(large_arrays(arrays));
        } else {
            // The path may be that of an image, which is the group that holds its levels.
            let levels: Vec<&LogicalArray> = arrays
                .iter()
                .filter(|array| array.is_level && split(&array.path).0 == path)
                .collect();
            if levels.is_empty() {
                return Err(Error::invalid(format!("INPUT has no array {path}"))
                    .with_fix(format!("choose from {}", list_of_arrays(arrays))));
            }
            selected.named.extend(levels);
        }
    }
    Ok(selected)
}

/// Lists the largest arrays with their axes, such as `tas (time, lat, lon), lat (lat)`. An error
/// shows this list so that the user can choose from it.
pub(crate) fn list_of_arrays(arrays: &[LogicalArray]) -> String {
    let mut choices: Vec<&LogicalArray> = arrays
        .iter()
        .filter(|array| array.private_to.is_none())
        .collect();
    if choices.iter().any(|array| array.is_numbers()) {
        choices.retain(|array| array.is_numbers());
    }
    choices.sort_by_key(|array| std::cmp::Reverse(array.bytes));
    let describe = |array: &&LogicalArray| {
        if array.axes.iter().all(String::is_empty) {
            shown(&array.path).to_owned()
        } else {
            format!("{} ({})", shown(&array.path), array.axes.join(", "))
        }
    };
    let names: Vec<String> = choices.iter().take(MOST_LISTED).map(describe).collect();
    let more = if choices.len() > MOST_LISTED {
        " and more"
    } else {
        ""
    };
    format!("{}{more}", names.join(", "))
}
