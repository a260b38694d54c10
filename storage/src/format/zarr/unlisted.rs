//! Finds the nodes of a Zarr store that cannot be listed, as on a web server. They are the nodes
//! named by its consolidated metadata, or else by its OME-Zarr attributes.
//!
//! A node is a group or an array. Consolidated metadata is one object with a copy of the metadata
//! of all nodes in a Zarr group.
//!
//! OME-Zarr is a convention for microscopy images. An image is a group with one array for each
//! resolution level, and the group's attributes name those arrays.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::objects::ancestors;
use crate::Result;
use crate::store::{child, split};

/// How deep to follow OME-Zarr's attributes. A plate has wells, which have images, which have
/// labels, which have levels.
const MOST_DEPTH: usize = 6;
/// The group in which an image may have labels.
pub(super) const LABELS: &str = "labels";

/// Returns the paths of the nodes that the metadata names, some of which may not exist. The result
/// is `None` if it names none.
///
/// `root` is the root's metadata if it is an array or a v3 group, and `consolidated` is a v2 root's
/// `.zmetadata`. `attributes` fetches the attributes of a group.
pub(super) fn nodes(
    root: Option<Value>,
    consolidated: Option<Value>,
    attributes: &dyn Fn(&str) -> Result<Map<String, Value>>,
) -> Result<Option<BTreeSet<String>>> {
    let keys = |all: &Value| {
        all["metadata"]
            .as_object()
            .map(|all| all.keys().cloned().collect::<Vec<_>>())
    };
    let folder = |key: String| split(&key).0.to_owned();
    let named = match root {
        Some(root) if root["node_type"] == "group" => keys(&root["consolidated_metadata"]),
        // The root is an array, so it has no nodes below it.
        Some(_) => Some(Vec::new()),
        None => consolidated.and_then(|all| Some(keys(&all)?.into_iter().map(folder).collect())),
    };
    let named = if let Some(named) = named {
        named
    } else {
        let images = image_nodes(attributes, "", 0)?;
        if images.is_empty() {
            return Ok(None);
        }
        images
    };
    let mut paths = BTreeSet::from([String::new()]);
    for path in named {
        let is_inside = path.split('/').all(|part| !matches!(part, "" | "." | ".."));
        if is_inside {
            paths.extend(ancestors(&path).map(String::from));
            paths.insert(path);
        }
    }
    Ok(Some(paths))
}

/// Returns the nodes that OME-Zarr's attributes name below a group. It descends into the groups
/// that it finds. `depth` counts the groups that led here.
fn image_nodes(
    attributes: &dyn Fn(&str) -> Result<Map<String, Value>>,
    group: &str,
    depth: usize,
) -> Result<Vec<String>> {
    let mut all = attributes(group)?;
    // Newer versions of OME-Zarr keep their attributes under the key `ome`, and older ones at the
    // top.
    let own = all
        .remove("ome")
        .and_then(|ome| ome.as_object().cloned())
        .unwrap_or(all);
    let (levels, groups) = image_members(&own);
    let mut found: Vec<String> = levels.into_iter().map(|name| child(group, name)).collect();
    if depth >= MOST_DEPTH {
        return Ok(found);
    }
    for name in groups {
        let path = child(group, name);
        found.extend(image_nodes(attributes, &path, depth + 1)?);
        found.push(path);
    }
    Ok(found)
}

/// Returns the names of the arrays (resolution levels) and of the groups in one group's attributes.
fn image_members(attributes: &Map<String, Value>) -> (Vec<&str>, Vec<&str>) {
    /// Returns the items of a JSON list, if it is one.
    fn items(list: Option<&Value>) -> impl Iterator<Item = &Value> {
        list.and_then(Value::as_array).into_iter().flatten()
    }
    /// Returns the field `path` of each item of a JSON list.
    fn paths(list: Option<&Value>) -> impl Iterator<Item = &str> {
        items(list).filter_map(|item| item["path"].as_str())
    }
    let inner = |outer: &str, name: &str| attributes.get(outer)?.get(name);
    let levels: Vec<&str> = items(attributes.get("multiscales"))
        .flat_map(|image| paths(image.get("datasets")))
        .collect();
    // No attribute names the `labels` group of an image, so guess that it exists.
    let labels = items(attributes.get("labels"))
        .filter_map(Value::as_str)
        .chain((!levels.is_empty()).then_some(LABELS));
    let groups = paths(inner("plate", "wells"))
        .chain(paths(inner("well", "images")))
        .chain(labels)
        .collect();
    (levels, groups)
}
