//! The nodes of a store that cannot be listed, as on a web server: those that its metadata names.

use std::collections::{BTreeSet, HashMap};

use chunkbench_model::format::FormatName;
use serde_json::{Map, Value};

use super::json::{parse_json, print};
use super::objects::ancestors;
use crate::Result;
use crate::store::{child, split};

/// An OME-Zarr plate has wells, which have images, which have labels, which have levels.
const MOST_DEPTH: usize = 6;
/// The group in which an image may have labels.
pub(super) const LABELS: &str = "labels";

/// Gives a group's attributes.
type Attributes<'a> = &'a dyn Fn(&str) -> Result<Map<String, Value>>;

/// Their paths, some of which may lead to nothing. `None` if it names none. `root` is the metadata of an array or of a
/// v3 group, and `consolidated` that of a v2 group.
pub(super) fn nodes(
    root: Option<Value>,
    consolidated: Option<Value>,
    attributes: Attributes,
) -> Result<Option<BTreeSet<String>>> {
    let keys = |all: &Value| {
        all["metadata"]
            .as_object()
            .map(|all| all.keys().cloned().collect::<Vec<_>>())
    };
    let folder = |key: String| split(&key).0.to_owned();
    let named = match root {
        Some(root) if root["node_type"] == "group" => keys(&root["consolidated_metadata"]),
        Some(_) => Some(Vec::new()),
        None => consolidated.and_then(|all| Some(keys(&all)?.into_iter().map(folder).collect())),
    };
    let named = if named.is_some() {
        named
    } else {
        Some(image_nodes(attributes, "", 0)?).filter(|it| !it.is_empty())
    };
    let is_inside = |path: &String| path.split('/').all(|part| !matches!(part, "" | "." | ".."));
    let with_groups = |path: String| {
        ancestors(&path)
            .map(String::from)
            .chain([path.clone()])
            .collect::<Vec<_>>()
    };
    Ok(named.map(|all| {
        all.into_iter()
            .filter(is_inside)
            .flat_map(with_groups)
            .chain([String::new()])
            .collect()
    }))
}

/// The text of each object that consolidated metadata has a copy of, by its path. `text` is the root's `zarr.json`, or
/// its `.zmetadata`. `None` if it holds no such copies.
pub(super) fn copies(text: &[u8], format: FormatName) -> Option<HashMap<String, Vec<u8>>> {
    let json = parse_json(text).ok()?;
    let (all, name) = if format == FormatName::Zarr3 {
        (&json["consolidated_metadata"], "zarr.json")
    } else {
        (&json, "")
    };
    let copies = all["metadata"].as_object()?.iter();
    Some(
        copies
            .map(|(path, copy)| (child(path, name), print(copy, false).into_bytes()))
            .collect(),
    )
}

/// The nodes that OME-Zarr's attributes name below a group.
fn image_nodes(attributes: Attributes, group: &str, depth: usize) -> Result<Vec<String>> {
    let mut all = attributes(group)?;
    let own = all
        .remove("ome")
        .and_then(|ome| ome.as_object().cloned())
        .unwrap_or(all);
    let (levels, groups) = image_members(&own);
    let mut found: Vec<String> = levels.into_iter().map(|name| child(group, name)).collect();
    for path in groups
        .into_iter()
        .map(|name| child(group, name))
        .filter(|_| depth < MOST_DEPTH)
    {
        found.extend(image_nodes(attributes, &path, depth + 1)?);
        found.push(path);
    }
    Ok(found)
}

/// The arrays and the groups that one group's attributes name.
fn image_members(attributes: &Map<String, Value>) -> (Vec<&str>, Vec<&str>) {
    fn items(list: Option<&Value>) -> impl Iterator<Item = &Value> {
        list.and_then(Value::as_array).into_iter().flatten()
    }
    fn paths(list: Option<&Value>) -> impl Iterator<Item = &str> {
        items(list).filter_map(|item| item["path"].as_str())
    }
    let inner = |outer: &str, name: &str| attributes.get(outer)?.get(name);
    let levels: Vec<&str> = items(attributes.get("multiscales"))
        .flat_map(|image| paths(image.get("datasets")))
        .collect();
    let labels = items(attributes.get("labels"))
        .filter_map(Value::as_str)
        .chain((!levels.is_empty()).then_some(LABELS));
    let groups = paths(inner("plate", "wells"))
        .chain(paths(inner("well", "images")))
        .chain(labels)
        .collect();
    (levels, groups)
}
