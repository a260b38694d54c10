//! The warnings of `inspect` about arrays that share an axis but disagree on its length, as they do
//! after an append that was cut off.
//!
//! For example, `temperature` may have 365 steps along `time`, while the array `time` has 366.

use std::collections::BTreeMap;

use chunkbench_dataset::convention::{DatasetFile, Tree, ancestors, anndata, netcdf};
use chunkbench_model::units::count;
use chunkbench_storage::store::{child, split};

use super::Inspection;
use super::entry::InspectedItem;
use super::warnings::Warning;

/// The warning's code where a library refuses to open the arrays together.
const MISMATCH: &str = "mismatched-axis";
/// The warning's code in netCDF, which allows a short variable and pads it.
const SHORT_VARIABLE: &str = "short-variable";

/// One array's length along a shared axis.
#[derive(Clone, Copy)]
struct AxisLength<'a> {
    path: &'a str,
    length: u64,
}

/// Returns the name and the length of each axis of an array. There are none if its axes have no
/// names.
fn named_axes(array: &InspectedItem) -> impl Iterator<Item = (&str, AxisLength<'_>)> {
    let axes = array
        .axes
        .iter()
        .flatten()
        .zip(array.shape.iter().flatten());
    axes.map(|(axis, &length)| {
        (
            axis.as_str(),
            AxisLength {
                path: &array.path,
                length,
            },
        )
    })
}

/// Returns a warning for each axis on whose length the variables of a group disagree. A *variable*
/// is an array with named axes, and xarray needs one length for each name in a group.
pub(super) fn of_variables(input: &DatasetFile, inspection: &Inspection) -> Vec<Warning> {
    let mut axes = BTreeMap::<_, Vec<AxisLength>>::new();
    for (axis, length) in inspection.arrays.iter().flat_map(named_axes) {
        let (group, _) = split(length.path);
        axes.entry((group, axis)).or_default().push(length);
    }
    let mut found = Vec::new();
    for ((_, axis), mut lengths) in axes {
        // Finding out which arrays are variables reads their attributes, which may cost requests.
        // So the lengths of all arrays are compared first, and again once only the variables are
        // left.
        if disagreement(axis, &lengths).is_none() {
            continue;
        }
        lengths.retain(|length| input.is_labelled(length.path));
        let Some((path, what)) = disagreement(axis, &lengths) else {
            continue;
        };
        // netCDF stores each dimension as an HDF5 dimension scale, in the variable's group or
        // above.
        let is_dimension = |group| netcdf::is_scale(&input.container, &child(group, axis));
        let (code, consequence) = if inspection.format.is_zarr() {
            (
                MISMATCH,
                "xarray cannot open their group; an append may have been cut off",
            )
        } else if ancestors(path).any(is_dimension) {
            (
                SHORT_VARIABLE,
                "netCDF reads fill values for the steps that were never written",
            )
        } else {
            continue;
        };
        found.push(Warning {
            code,
            array: Some(path.into()),
            reason: format!("{what}, so {consequence}"),
            command: None,
        });
    }
    found
}

/// Returns a warning for each axis on whose length the elements of an AnnData object disagree.
/// anndata needs one length for `obs`, the cells, and one for `var`, the genes. Only `raw` may have
/// another number of genes.
pub(super) fn of_anndata(input: &DatasetFile, arrays: &[InspectedItem]) -> Vec<Warning> {
    let mut axes = BTreeMap::<_, Vec<AxisLength>>::new();
    for array in arrays {
        let mut named: Vec<_> = named_axes(array).collect();
        if array.kind == "dataframe"
            && let Some(shape) = &array.shape
        {
            // The rows of the data frames `obs` and `var` are the axes of those names.
            let (_, name) = split(&array.path);
            named.push((
                name,
                AxisLength {
                    path: &array.path,
                    length: shape[0],
                },
            ));
        }
        for (axis, length) in named {
            if axis != "obs" && axis != "var" {
                continue;
            }
            // An element lies at most three levels below its object, as `raw/varm/NAME` does.
            let is_object = |group: &&str| anndata::is_object(&input.container, group);
            let Some(object) = ancestors(&array.path).take(3).find(is_object) else {
                continue;
            };
            let inside = array.path[object.len()..].trim_start_matches('/');
            // Of the data frames, only `obs`, `var` and `raw/var` define an axis.
            let is_element = array.kind != "dataframe" || inside == axis || inside == "raw/var";
            // AnnData stores `obs` and `var` as groups. If the object has a plain array of that
            // name instead, the axis is not checked.
            if is_element && input.container.shape(&child(object, axis)).is_none() {
                // The genes of `raw` are compared only among themselves.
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

/// Returns the path of the shortest array and a sentence about it, or `None` if all lengths agree.
fn disagreement<'a>(axis: &str, lengths: &[AxisLength<'a>]) -> Option<(&'a str, String)> {
    let shortest = lengths.iter().min_by_key(|array| array.length)?;
    let longest = lengths.iter().max_by_key(|array| array.length)?;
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
