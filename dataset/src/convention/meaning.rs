//! Questions that several conventions may answer. A new convention is registered here.

use std::collections::HashSet;

use chunkbench_model::dtype::Dtype;

use super::matrix::Matrix;
use super::tree::Tree;
use super::{anndata, cell_ranger, matlab, netcdf, ome};

/// Files whose readers know dense arrays alone: a node or an attribute that only their root has, and their name.
const DENSE_ONLY: [(&str, &str); 3] = [
    ("row_attrs", "loom"),
    ("nwb_version", "NWB"),
    ("ImarisVersion", "Imaris"),
];

/// The sparse matrix that a group stands for, if it does.
pub(super) fn matrix(tree: &dyn Tree, path: &str) -> Option<Matrix> {
    [anndata::matrix, cell_ranger::matrix, matlab::matrix]
        .iter()
        .find_map(|recognise| recognise(tree, path))
}

/// The type of a sparse matrix that has no array of values.
pub(super) fn type_of_zeros(tree: &dyn Tree, path: &str) -> Dtype {
    matlab::type_of_zeros(tree, path)
}

/// The names that the dataset stores for an array's axes.
fn stored_axes(tree: &dyn Tree, path: &str) -> Option<Vec<String>> {
    netcdf::axes(tree, path).or_else(|| ome::axes(tree, path))
}

/// The names of an array's `count` axes, some of which may be empty. There are none if no axis has a name.
pub(super) fn axes(tree: &dyn Tree, path: &str, count: usize) -> Vec<String> {
    let fits = |axes: &Vec<String>| axes.len() == count && axes.iter().any(|name| !name.is_empty());
    stored_axes(tree, path)
        .filter(fits)
        .or_else(|| anndata::axes(tree, path, count))
        .unwrap_or_default()
}

/// Whether an array is a variable that xarray reads. An OME image names its axes too, but is none.
pub(super) fn is_labelled(tree: &dyn Tree, path: &str) -> bool {
    let named =
        netcdf::axes(tree, path).is_some_and(|axes| axes.iter().all(|name| !name.is_empty()));
    named && !path.is_empty() && !ome::is_in_image(tree, path)
}

/// Whether an array is only bookkeeping, which its convention's readers do not show.
pub(super) fn is_hidden(tree: &dyn Tree, path: &str) -> bool {
    netcdf::is_bare_dimension(tree, path)
}

/// Those of these arrays that only say where the values of others lie.
pub(super) fn coordinates(tree: &dyn Tree, arrays: &[&str]) -> HashSet<String> {
    let mut found = netcdf::coordinates(tree, arrays.iter().copied());
    // With no convention, `X` and `Y` are coordinates if they are the two edges of a grid.
    if let [Some([x]), Some([y])] =
        ["X", "Y"].map(|name| <[u64; 1]>::try_from(&tree.shape(name)?[..]).ok())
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

/// What a group stands for, best first: the levels of its image, if it is one.
pub(super) fn levels(tree: &dyn Tree, group: &str) -> Vec<String> {
    ome::levels(tree, group)
}

/// The path of the array that is the data by its name, unless what has that name is a coordinate.
pub(super) fn main_array(tree: &dyn Tree) -> Option<&'static str> {
    let main = anndata::MAIN;
    let is_coordinate = || {
        let members = tree.children("");
        coordinates(
            tree,
            &members.iter().map(String::as_str).collect::<Vec<_>>(),
        )
        .contains(main)
    };
    // Listing costs requests, so it is done only where the answer could be yes.
    let may_be_coordinate = tree
        .shape(main)
        .is_some_and(|shape| shape.len() == 1 || netcdf::axes(tree, main).is_some());
    (!(may_be_coordinate && is_coordinate())).then_some(main)
}

/// Whether only the main array can be the default, since all others are annotations.
pub(super) fn needs_main_array(tree: &dyn Tree) -> bool {
    // xarray's datasets of observations often have a variable or an axis called `obs`.
    anndata::has_annotations(tree, "")
        && ["obs", "var"]
            .iter()
            .all(|name| netcdf::axes(tree, name).is_none())
}

/// The only one of these arrays, or else the only one that is no coordinate.
pub(super) fn only_data<'a>(tree: &dyn Tree, arrays: &[&'a str]) -> Option<&'a str> {
    if needs_main_array(tree) {
        return None;
    }
    let coordinates = if arrays.len() > 1 {
        coordinates(tree, arrays)
    } else {
        HashSet::new()
    };
    let mut data = arrays.iter().filter(|path| !coordinates.contains(**path));
    data.next().filter(|_| data.next().is_none()).copied()
}

/// The convention whose readers need a dense array to stay dense, if there is one.
pub(super) fn needs_dense(tree: &dyn Tree, path: &str) -> Option<&'static str> {
    if ome::is_level(tree, path) {
        Some("OME-Zarr")
    } else if matlab::is_variable(tree, path) {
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

/// Whether a user block only tells other programs what kind of file it is, so that Zarr needs none.
pub(crate) fn is_signature(user_block: &[u8]) -> bool {
    /// Each writes one line and a few flags.
    const MOST_BYTES: usize = 128;
    let known = [anndata::MUDATA_SIGNATURE, matlab::SIGNATURE]
        .iter()
        .any(|start| user_block.starts_with(start));
    user_block
        .iter()
        .skip(if known { MOST_BYTES } else { 0 })
        .all(|&byte| byte == 0)
}
