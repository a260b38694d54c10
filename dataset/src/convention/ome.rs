//! The OME-Zarr convention: an image that is stored at several resolutions, called levels. Version
//! 0.4 is Zarr v2, and 0.5 is Zarr v3 with its attributes under `ome`.

use chunkbench_storage::store::{child, split};
use serde_json::Value;

use super::tree::{Tree, ancestors};

/// Returns the descriptions of the images that a group holds. They are the items of its attribute
/// `multiscales`.
fn images(tree: &dyn Tree, group: &str) -> Vec<Value> {
    let multiscales = tree
        .json(group, "multiscales")
        .or_else(|| tree.json(group, "ome")?.get("multiscales").cloned());
    match multiscales {
        Some(Value::Array(images)) => images,
        _ => Vec::new(),
    }
}

/// Returns the paths of the levels that one image's description lists. `group` holds the image.
fn levels_of(image: &Value, group: &str) -> Vec<String> {
    let levels = image["datasets"].as_array().into_iter().flatten();
    levels
        .filter_map(|level| Some(child(group, level["path"].as_str()?)))
        .collect()
}

/// Returns the paths of the levels of a group's images, from the full resolution down.
pub(super) fn levels(tree: &dyn Tree, group: &str) -> Vec<String> {
    images(tree, group)
        .iter()
        .flat_map(|image| levels_of(image, group))
        .collect()
}

/// Returns the description of the image that has this array as a level.
fn image_of(tree: &dyn Tree, path: &str) -> Option<Value> {
    ancestors(path).find_map(|group| {
        images(tree, group)
            .into_iter()
            .find(|image| levels_of(image, group).iter().any(|level| level == path))
    })
}

/// Returns whether an array is one resolution level of an image.
pub(crate) fn is_level(tree: &dyn Tree, path: &str) -> bool {
    image_of(tree, path).is_some()
}

/// Returns whether an array lies in a group that OME-Zarr describes.
pub(super) fn is_in_image(tree: &dyn Tree, path: &str) -> bool {
    ["multiscales", "ome"]
        .iter()
        .any(|name| tree.json(split(path).0, name).is_some())
}

/// Returns the names of the axes of one of an image's levels.
pub(crate) fn axes(tree: &dyn Tree, path: &str) -> Option<Vec<String>> {
    let image = image_of(tree, path).or_else(|| images(tree, split(path).0).into_iter().next())?;
    let name = |axis: &Value| {
        axis.as_str()
            .or(axis["name"].as_str())
            .unwrap_or_default()
            .to_owned()
    };
    Some(image["axes"].as_array()?.iter().map(name).collect())
}
