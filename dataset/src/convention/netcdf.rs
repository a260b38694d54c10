//! The convention of netCDF-4 and of xarray's Zarr: variables with named axes, some of which are
//! the coordinates of others.
//!
//! netCDF stores each axis as an HDF5 dimension scale, which is an array that other arrays refer
//! to. A bare dimension is a scale with a length and no values, for an axis that has no coordinate.
//!
//! A coordinate is an array that labels the positions along an axis, as `time` or `lat` do. Its
//! bounds are another array, which holds the start and the end of each of its steps.

use std::collections::HashSet;

use chunkbench_model::dtype::Dtype;
pub(crate) use chunkbench_storage::format::BARE_DIMENSION;
use chunkbench_storage::store::{child, split};

use super::tree::{Tree, ancestors};

/// The attribute in which xarray keeps the names of the axes in Zarr v2.
pub(crate) const ARRAY_DIMENSIONS: &str = "_ARRAY_DIMENSIONS";
/// The attribute with the value that stands for "missing".
pub const FILL_VALUE: &str = "_FillValue";
/// An array's attribute that refers to the dimension scales of each axis.
pub(crate) const DIMENSION_LIST: &str = "DIMENSION_LIST";
/// An array's attribute with HDF5's own names for its axes, which netCDF does not use.
pub(crate) const DIMENSION_LABELS: &str = "DIMENSION_LABELS";
/// A dimension scale's attribute that lists the arrays and axes that use the scale.
pub(crate) const REFERENCE_LIST: &str = "REFERENCE_LIST";
/// The `CLASS` of a dimension scale.
pub(crate) const SCALE_CLASS: &str = "DIMENSION_SCALE";
/// The prefix of the stored name of a variable that is named like a dimension, but is not its
/// coordinate.
pub(crate) const NOT_A_COORDINATE: &str = "_nc4_non_coord_";
/// A dimension scale's attribute with its number among the file's dimensions.
pub(crate) const DIMENSION_ID: &str = "_Netcdf4Dimid";
/// The root's attribute that names the program that wrote the file.
pub(crate) const PROPERTIES: &str = "_NCProperties";
/// The root's attribute that marks the classic model, which has no groups, no strings and few types
/// of integers.
pub(crate) const CLASSIC: &str = "_nc3_strict";

/// Returns netCDF's default fill value for a type, as little-endian bytes. These are the constants
/// `NC_FILL_*` of netcdf.h, such as -127 for int8 and 255 for uint8.
///
/// A variable with no fill value of its own has this value wherever nothing was written. netCDF's
/// tools show it as missing.
pub(crate) fn default_fill_bytes(dtype: Dtype) -> Vec<u8> {
    let mut bytes = vec![0; dtype.size()];
    let integer: i128 = match dtype {
        Dtype::I64 => i128::from(i64::MIN) + 2,
        Dtype::U64 => i128::from(u64::MAX) - 1,
        // One more than the type's smallest value.
        _ if dtype.kind() == 'i' => 1 - (1 << (8 * dtype.size() - 1)),
        // The type's largest value.
        _ if dtype.kind() == 'u' => (1 << (8 * dtype.size())) - 1,
        _ => {
            dtype.set(9.969_209_968_386_869e36, &mut bytes);
            return bytes;
        }
    };
    bytes.copy_from_slice(&integer.to_le_bytes()[..dtype.size()]);
    bytes
}

/// Returns whether an HDF5 array is a dimension scale, which gives its name to an axis of others.
pub fn is_scale(tree: &dyn Tree, path: &str) -> bool {
    tree.text(path, "CLASS")
        .is_some_and(|class| class == SCALE_CLASS)
}

/// Returns whether an array is a bare dimension, which only records the length of an axis.
pub fn is_bare_dimension(tree: &dyn Tree, path: &str) -> bool {
    tree.text(path, "NAME")
        .is_some_and(|name| name.starts_with(BARE_DIMENSION))
}

/// Returns the names of a variable's axes.
pub fn axes(tree: &dyn Tree, path: &str) -> Option<Vec<String>> {
    let own = tree.own_axes(path);
    if !own.is_empty() {
        return Some(own);
    }
    if let Some(listed) = tree.json(path, ARRAY_DIMENSIONS)
        && let Ok(names) = serde_json::from_value(listed)
    {
        return Some(names);
    }
    axes_of_scale(tree, path)
}

/// Returns the names of the axes of a dimension scale, which cannot have scales itself. Its first
/// axis has the scale's own name, and netCDF lists the others by their numbers.
fn axes_of_scale(tree: &dyn Tree, path: &str) -> Option<Vec<String>> {
    if !is_scale(tree, path) {
        return None;
    }
    let count = tree.shape(path)?.len();
    let numbers = tree.json(path, "_Netcdf4Coordinates").unwrap_or_default();
    let name = |axis: usize| {
        if axis == 0 {
            return split(path).1.to_owned();
        }
        let has_number = |node: &String| {
            tree.json(node, DIMENSION_ID)
                .is_some_and(|number| number == numbers[axis])
        };
        let mut in_scope = ancestors(path).flat_map(|group| tree.children(group));
        match in_scope.find(|node| has_number(node) && is_scale(tree, node)) {
            Some(scale) => split(&scale).1.to_owned(),
            None => String::new(),
        }
    };
    Some((0..count).map(name).collect())
}

/// Returns the paths of the arrays that only describe axes, and so are not the data. Of `arrays`,
/// these are the dimension scales, and each array that is named after its only axis.
///
/// A variable may name more such arrays in its attributes `coordinates` and `bounds`, as in
/// `coordinates = "lat lon"`. Those paths are returned too, whether they exist or not.
pub(super) fn coordinates<'a>(
    tree: &dyn Tree,
    arrays: impl IntoIterator<Item = &'a str>,
) -> HashSet<String> {
    let mut found = HashSet::new();
    let mut seen_groups = HashSet::new();
    for path in arrays {
        let (group, name) = split(path);
        let Some(axes) = axes(tree, path) else {
            continue;
        };
        if axes == [name] || is_scale(tree, path) {
            found.insert(path.to_owned());
        }
        let mut name_lists = vec![tree.text(path, "coordinates"), tree.text(path, "bounds")];
        // xarray lists on the group the coordinates that belong to no variable.
        let is_new_group = seen_groups.insert(group);
        if is_new_group {
            name_lists.push(tree.text(group, "coordinates"));
        }
        for list in name_lists.into_iter().flatten() {
            found.extend(list.split_whitespace().map(|name| child(group, name)));
        }
    }
    found
}
