//! Arrays that share an axis and disagree on its length, as after an append that was cut off.

use std::collections::BTreeMap;

use chunkbench_dataset::convention::{DatasetFile, Tree, ancestors, anndata, netcdf};
use chunkbench_model::units::count;
use chunkbench_storage::store::{child, split};

use super::Inspection;
use super::entry::Entry;
use super::warnings::Warning;

const MISMATCH: &str = "mismatched-axis";
/// netCDF allows this, and pads the variable.
const SHORT_VARIABLE: &str = "short-variable";

/// One array's length along a shared axis.
#[derive(Clone, Copy)]
struct Length<'a> {
    path: &'a str,
    length: u64,
}

pub(super) fn warnings(input: &DatasetFile, inspection: &Inspection) -> Vec<Warning> {
    let mut found = of_variables(input, inspection);
    found.extend(of_anndata(input, &inspection.arrays));
    found
}

fn named_axes(array: &Entry) -> impl Iterator<Item = (&str, Length<'_>)> {
    let axes = array
        .axes
        .iter()
        .flatten()
        .zip(array.shape.iter().flatten());
    axes.map(|(axis, &length)| {
        (
            axis.as_str(),
            Length {
                path: &array.path,
                length,
            },
        )
    })
}

/// xarray needs one length for each axis in a group.
fn of_variables(input: &DatasetFile, inspection: &Inspection) -> Vec<Warning> {
    let mut axes = BTreeMap::<_, Vec<Length>>::new();
    for (axis, length) in inspection.arrays.iter().flat_map(named_axes) {
        axes.entry((split(length.path).0, axis))
            .or_default()
            .push(length);
    }
    let mut found = Vec::new();
    for ((_, axis), mut lengths) in axes {
        // The other questions read attributes, which may cost requests.
        if disagreement(axis, &lengths).is_none() {
            continue;
        }
        lengths.retain(|length| input.is_labelled(length.path));
        let Some((path, what)) = disagreement(axis, &lengths) else {
            continue;
        };
        if inspection.format.is_zarr() {
            let reason = format!(
                "{what}, so xarray cannot open their group; an append may have been cut off"
            );
            found.push(Warning {
                code: MISMATCH,
                array: Some(path.into()),
                reason,
                command: None,
            });
        } else if ancestors(path)
            .any(|group| netcdf::is_scale(&input.container, &child(group, axis)))
        {
            let reason = format!(
                "{what}, so netCDF reads fill values for the steps that were never written"
            );
            found.push(Warning {
                code: SHORT_VARIABLE,
                array: Some(path.into()),
                reason,
                command: None,
            });
        }
    }
    found
}

/// anndata needs one number of cells in an object, and one number of genes beside those of `raw`.
fn of_anndata(input: &DatasetFile, arrays: &[Entry]) -> Vec<Warning> {
    let mut axes = BTreeMap::<_, Vec<Length>>::new();
    for array in arrays {
        let mut named: Vec<_> = named_axes(array).collect();
        if array.kind == "dataframe"
            && let Some(shape) = &array.shape
        {
            named.push((
                split(&array.path).1,
                Length {
                    path: &array.path,
                    length: shape[0],
                },
            ));
        }
        for (axis, length) in named
            .into_iter()
            .filter(|(axis, _)| ["obs", "var"].contains(axis))
        {
            let is_object = |group: &&str| anndata::is_object(&input.container, group);
            let Some(object) = ancestors(&array.path).take(3).find(is_object) else {
                continue;
            };
            let inside = array.path[object.len()..].trim_start_matches('/');
            let is_element = array.kind != "dataframe" || inside == axis || inside == "raw/var";
            if is_element && input.container.shape(&child(object, axis)).is_none() {
                let is_raw = axis == "var" && inside.starts_with("raw");
                axes.entry((object, axis, is_raw)).or_default().push(length);
            }
        }
    }
    let mut found = Vec::new();
    for ((_, axis, _), lengths) in axes {
        if let Some((path, what)) = disagreement(axis, &lengths) {
            let reason = format!(
                "{what}, so anndata cannot read them together; an append may have been cut off"
            );
            found.push(Warning {
                code: MISMATCH,
                array: Some(path.into()),
                reason,
                command: None,
            });
        }
    }
    found
}

/// The path of the shortest array and a sentence about it, unless all have one length.
fn disagreement<'a>(axis: &str, lengths: &[Length<'a>]) -> Option<(&'a str, String)> {
    let shortest = lengths.iter().min_by_key(|it| it.length)?;
    let longest = lengths.iter().max_by_key(|it| it.length)?;
    if shortest.length == longest.length {
        return None;
    }
    let sentence = format!(
        "its axis {axis} has the length {}, and that of {} has {}",
        count(shortest.length),
        longest.path,
        count(longest.length)
    );
    Some((shortest.path, sentence))
}
