//! netCDF-4, and xarray's Zarr: variables with named axes, some of which are the coordinates of others.

use std::collections::HashSet;

use chunkbench_model::dtype::Dtype;
use chunkbench_storage::store::{child, split};

use super::tree::{Tree, ancestors};

/// Where xarray keeps the names of the axes in Zarr v2.
pub(crate) const ARRAY_DIMENSIONS: &str = "_ARRAY_DIMENSIONS";
/// The value that stands for "missing".
pub const FILL_VALUE: &str = "_FillValue";
/// On an array: the dimension scales of each axis.
pub(crate) const DIMENSION_LIST: &str = "DIMENSION_LIST";
/// On an array: HDF5's own names for its axes, which netCDF does not use.
pub(crate) const DIMENSION_LABELS: &str = "DIMENSION_LABELS";
/// On a dimension scale: the axes that have it.
pub(crate) const REFERENCE_LIST: &str = "REFERENCE_LIST";
/// The `CLASS` of a dimension scale.
pub(crate) const SCALE_CLASS: &str = "DIMENSION_SCALE";
/// How the `NAME` of a bare dimension starts.
pub(crate) const BARE_DIMENSION: &str = "This is a netCDF dimension";
/// What comes before the stored name of a variable that is named like a dimension, and is not its coordinate.
pub(crate) const NOT_A_COORDINATE: &str = "_nc4_non_coord_";
/// On a dimension scale: its number among the file's dimensions.
pub(crate) const DIMENSION_ID: &str = "_Netcdf4Dimid";
/// On the root: what wrote the file.
pub(crate) const PROPERTIES: &str = "_NCProperties";
/// On the root: it keeps to the classic model, which has no groups, no strings and few types of integers.
pub(crate) const CLASSIC: &str = "_nc3_strict";

/// What netCDF reads where a variable of numbers has no value and no fill value of its own. Its tools take
/// that for "missing". These are the `NC_FILL_*` of netcdf.h.
pub(crate) fn default_fill(dtype: Dtype) -> Vec<u8> {
    let mut bytes = vec![0; dtype.size()];
    let whole: i128 = match dtype {
        Dtype::I64 => i128::from(i64::MIN) + 2,
        Dtype::U64 => i128::from(u64::MAX) - 1,
        _ if dtype.kind() == 'i' => 1 - (1 << (8 * dtype.size() - 1)),
        _ if dtype.kind() == 'u' => (1 << (8 * dtype.size())) - 1,
        _ => {
            dtype.set(9.969_209_968_386_869e36, &mut bytes);
            return bytes;
        }
    };
    bytes.copy_from_slice(&whole.to_le_bytes()[..dtype.size()]);
    bytes
}

/// Whether an HDF5 array is a dimension scale, which gives its name to an axis of others.
pub fn is_scale(tree: &dyn Tree, path: &str) -> bool {
    tree.text(path, "CLASS")
        .is_some_and(|class| class == SCALE_CLASS)
}

/// Whether it is one of the unwritten arrays in which netCDF-4 keeps the length of an axis.
pub fn is_bare_dimension(tree: &dyn Tree, path: &str) -> bool {
    tree.text(path, "NAME")
        .is_some_and(|name| name.starts_with(BARE_DIMENSION))
}

/// The names of a variable's axes.
pub fn axes(tree: &dyn Tree, path: &str) -> Option<Vec<String>> {
    let listed = || serde_json::from_value(tree.json(path, ARRAY_DIMENSIONS)?).ok();
    Some(tree.own_axes(path))
        .filter(|axes| !axes.is_empty())
        .or_else(listed)
        .or_else(|| axes_of_scale(tree, path))
}

/// A scale cannot have scales. Its first axis has its own name, and netCDF lists the others by number.
fn axes_of_scale(tree: &dyn Tree, path: &str) -> Option<Vec<String>> {
    let count = is_scale(tree, path).then(|| tree.shape(path))??.len();
    let numbers = tree.json(path, "_Netcdf4Coordinates").unwrap_or_default();
    let name = |axis: usize| {
        let is_it = |scale: &String| {
            tree.json(scale, DIMENSION_ID)
                .is_some_and(|number| number == numbers[axis])
        };
        let scale = ancestors(path)
            .flat_map(|group| tree.children(group))
            .find(|it| is_it(it) && is_scale(tree, it));
        scale
            .map(|scale| split(&scale).1.to_owned())
            .unwrap_or_default()
    };
    Some(
        (0..count)
            .map(|axis| {
                if axis == 0 {
                    split(path).1.to_owned()
                } else {
                    name(axis)
                }
            })
            .collect(),
    )
}

/// The paths of the coordinates and the bare dimensions among these arrays, and of what they name as such.
pub(super) fn coordinates<'a>(
    tree: &dyn Tree,
    arrays: impl IntoIterator<Item = &'a str>,
) -> HashSet<String> {
    let (mut found, mut groups) = (HashSet::new(), HashSet::new());
    for path in arrays {
        let (group, name) = split(path);
        let Some(axes) = axes(tree, path) else {
            continue;
        };
        if axes == [name] || is_scale(tree, path) {
            found.insert(path.to_owned());
        }
        // xarray lists on the group those that belong to no variable.
        let loose = groups
            .insert(group)
            .then(|| tree.text(group, "coordinates"))
            .flatten();
        let lists = ["coordinates", "bounds"]
            .into_iter()
            .filter_map(|list| tree.text(path, list));
        for list in lists.chain(loose) {
            found.extend(list.split_whitespace().map(|name| child(group, name)));
        }
    }
    found
}
