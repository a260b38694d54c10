//! Looks up the arrays that the flag `--array` stands for, in `tune` and `apply`.

use std::collections::HashSet;

use chunkbench_model::dataset::DatasetMeta;
use chunkbench_storage::format::shown;
use chunkbench_storage::store::split;

use super::arrays::{Logical, large_arrays, main_arrays};
use crate::{Error, Result};

/// The most arrays that an error lists.
const MOST_LISTED: usize = 12;

/// The arrays that `--array` stands for.
#[derive(Default)]
pub struct SelectedArrays<'a> {
    /// The arrays that were named one by one, and the levels of the images that were named.
    pub named: Vec<&'a Logical>,
    /// The arrays that `all` stands for, or the default arrays if nothing was named.
    pub implied: Vec<&'a Logical>,
    /// Whether `implied` are the dataset's main arrays, rather than all of its large ones.
    pub are_main: bool,
}

/// Looks up the `names` that `--array` gave among all of a dataset's `arrays`. With no names, it
/// selects the default arrays.
pub fn select_arrays<'a>(
    names: &[String],
    dataset: &DatasetMeta,
    arrays: &'a [Logical],
) -> Result<SelectedArrays<'a>> {
    let with_paths = |paths: Vec<String>| -> Vec<&Logical> {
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
        selected.implied = with_paths(main.unwrap_or_else(|| large_arrays(arrays)));
    }
    for path in names.iter().map(|name| name.trim_matches('/')) {
        if let Some(array) = arrays.iter().find(|array| array.path == path) {
            selected.named.push(array);
        } else if path == "all" {
            selected.implied = with_paths(large_arrays(arrays));
        } else {
            let mut levels = arrays
                .iter()
                .filter(|array| array.is_level && split(&array.path).0 == path)
                .peekable();
            if levels.peek().is_none() {
                return Err(Error::invalid(format!("INPUT has no array {path}"))
                    .with_fix(format!("choose from {}", list_of_arrays(arrays))));
            }
            selected.named.extend(levels);
        }
    }
    Ok(selected)
}

/// The largest arrays that a user could name, with their axes, for an error's fix.
pub(crate) fn list_of_arrays(arrays: &[Logical]) -> String {
    let mut choices: Vec<&Logical> = arrays
        .iter()
        .filter(|array| array.private_to.is_none())
        .collect();
    if choices.iter().any(|array| array.is_numbers()) {
        choices.retain(|array| array.is_numbers());
    }
    choices.sort_by_key(|array| std::cmp::Reverse(array.bytes));
    let name = |array: &&Logical| {
        if array.axes.iter().all(String::is_empty) {
            shown(&array.path).to_owned()
        } else {
            format!("{} ({})", shown(&array.path), array.axes.join(", "))
        }
    };
    let names: Vec<String> = choices.iter().take(MOST_LISTED).map(name).collect();
    let more = if choices.len() > MOST_LISTED {
        " and more"
    } else {
        ""
    };
    format!("{}{more}", names.join(", "))
}
