//! Questions about a node that several conventions may answer, such as the names of its axes. Each
//! function asks the conventions in turn, so a new convention is added here.
//!
//! A convention, such as AnnData or netCDF, says what a dataset's groups and arrays mean. The main
//! array is the one that clearly holds the data, and is used if the user names none. A coordinate
//! is an array that labels the positions along an axis, as `time` or `lat` do. The root's path is
//! empty.

use std::collections::HashSet;

use super::matrix::Matrix;
use super::tree::Tree;
use super::{anndata, cell_ranger, matlab, netcdf, ome};

/// Kinds of file whose readers know only dense arrays. Each pair is a node or an attribute that
/// marks the root of such a file, and the name of the kind.
const DENSE_ONLY: [(&str, &str); 3] = [
    ("row_attrs", "loom"),
    ("nwb_version", "NWB"),
    ("ImarisVersion", "Imaris"),
];

/// Returns the sparse matrix that a group stands for, if it does.
pub(super) fn matrix(tree: &dyn Tree, path: &str) -> Option<Matrix> {
    [anndata::matrix, cell_ranger::matrix, matlab::matrix]
        .iter()
        .find_map(|recognise| recognise(tree, path))
}

/// Returns the names of an array's `count` axes, some of which may be empty. There are none if no
/// axis has a name.
pub(super) fn axes(tree: &dyn Tree, path: &str, count: usize) -> Vec<String> {
    let fits = |axes: &Vec<String>| axes.len() == count && axes.iter().any(|name| !name.is_empty());
    let stored = netcdf::axes(tree, path).or_else(|| ome::axes(tree, path));
    stored
        .filter(fits)
        .or_else(|| anndata::axes(tree, path, count))
        .unwrap_or_default()
}

/// Returns the paths of the coordinates among `arrays`, which only say where the values of other
/// arrays lie.
pub(super) fn coordinates(tree: &dyn Tree, arrays: &[&str]) -> HashSet<String> {
    let mut found = netcdf::coordinates(tree, arrays.iter().copied());
    // With no convention, `X` and `Y` are coordinates if they are the two edges of a grid.
    if let Some(&[x]) = tree.shape("X").as_deref()
        && let Some(&[y]) = tree.shape("Y").as_deref()
    {
        let is_grid = |shape: &[u64]| {
            shape
                .windows(2)
                .any(|pair| pair == [x, y] || pair == [y, x])
        };
        if arrays
            .iter()
            .any(|path| tree.shape(path).is_some_and(|shape| is_grid(&shape)))
        {
            found.extend(["X", "Y"].map(String::from));
        }
    }
    found
}

/// Returns `X`, the usual path of the main array, without checking that it exists. Returns `None`
/// if `X` is a coordinate.
pub(super) fn main_array(tree: &dyn Tree) -> Option<&'static str> {
    let main = anndata::MAIN;
    // Listing costs requests, so it is done only if `X` could be a coordinate.
    let may_be_coordinate = tree
        .shape(main)
        .is_some_and(|shape| shape.len() == 1 || netcdf::axes(tree, main).is_some());
    if may_be_coordinate {
        let members = tree.children("");
        let members: Vec<&str> = members.iter().map(String::as_str).collect();
        if coordinates(tree, &members).contains(main) {
            return None;
        }
    }
    Some(main)
}

/// Returns whether no array other than `X` may be the main array. That is so in AnnData, whose
/// other arrays are annotations.
pub(super) fn allows_only_x_as_main(tree: &dyn Tree) -> bool {
    let annotations = ["obs", "var"];
    // xarray's datasets of observations often have a variable or an axis called `obs` too.
    annotations.iter().any(|name| tree.has(name))
        && annotations
            .iter()
            .all(|name| netcdf::axes(tree, name).is_none())
}

/// Returns the array that is clearly the data: the only one of `arrays`, or else the only one that
/// is not a coordinate.
pub(super) fn only_data_array<'a>(tree: &dyn Tree, arrays: &[&'a str]) -> Option<&'a str> {
    if allows_only_x_as_main(tree) {
        return None;
    }
    let coordinates = if arrays.len() > 1 {
        coordinates(tree, arrays)
    } else {
        HashSet::new()
    };
    let mut data = arrays.iter().filter(|path| !coordinates.contains(**path));
    let first = data.next()?;
    if data.next().is_some() {
        return None;
    }
    Some(first)
}

/// Returns the name of a convention whose readers would fail if this dense array became sparse, or
/// `None` if it may become sparse.
pub(super) fn convention_requiring_dense(tree: &dyn Tree, path: &str) -> Option<&'static str> {
    if ome::is_level(tree, path) {
        Some("OME-Zarr")
    } else if tree.json(path, matlab::CLASS).is_some() {
        Some("MATLAB")
    } else if netcdf::axes(tree, path).is_some() {
        Some("netCDF and xarray")
    } else {
        DENSE_ONLY
            .iter()
            .find(|(sign, _)| tree.has(sign) || tree.json("", sign).is_some())
            .map(|(_, name)| *name)
    }
}

/// Returns whether an HDF5 user block can be dropped in Zarr. The user block is free space at the
/// start of a file. It can be dropped if it is empty, or only says what kind of file this is.
pub(crate) fn is_signature(user_block: &[u8]) -> bool {
    /// MuData and MATLAB each write one line and a few flags, which fit in this many bytes.
    const MOST_BYTES: usize = 128;
    let known = [anndata::MUDATA_SIGNATURE, matlab::SIGNATURE]
        .iter()
        .any(|start| user_block.starts_with(start));
    let signature_bytes = if known { MOST_BYTES } else { 0 };
    user_block
        .iter()
        .skip(signature_bytes)
        .all(|&byte| byte == 0)
}
