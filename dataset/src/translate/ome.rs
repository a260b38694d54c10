//! Translates OME-Zarr images between version 0.4, which is Zarr v2, and 0.5, which is Zarr v3.
//!
//! Version 0.5 has the same attributes inside one named `ome`, and states its version once instead
//! of in each of them. It also names the axes on each resolution level.
//!
//! A draft is a copy of a node, which each step of the translation edits. To refuse something is to
//! record that it has no translation, which makes the translation fail at its end.
//!
//! A *level* is one of an image's arrays, which holds the image at one resolution. The *target* is
//! the format that the dataset is translated to.

use chunkbench_model::format::FormatName;
use chunkbench_storage::store::split;
use serde_json::{Map, Value as Json};

use super::draft::{Draft, Translation};
use crate::convention::ome;

/// The attribute in which version 0.5 nests all others.
const OME: &str = "ome";
/// The key under which OME-Zarr states its version.
const VERSION: &str = "version";
/// The attributes in which 0.4 states its version.
const VERSIONED: [&str; 4] = ["multiscales", "image-label", "plate", "well"];

/// Translates the attributes of all groups, and the axis names of all levels, to the target's
/// version.
///
/// A level gets its image's axis names in 0.5, and loses them in 0.4. A level with other names than
/// its image is refused in 0.5. A dataset that is not OME-Zarr is left alone.
pub(super) fn translate(drafts: &mut [Draft], translation: &mut Translation) {
    let is_old = |draft: &Draft| {
        VERSIONED
            .iter()
            .any(|name| draft.json(name).is_some_and(|json| is_ome(name, json)))
    };
    if translation.to == FormatName::Zarr3 && !drafts.iter().any(is_old) {
        return;
    }
    for draft in drafts {
        let path = draft.node.path.clone();
        match (draft.array_mut(), translation.to) {
            (None, FormatName::Zarr3) => nest(draft, translation),
            (None, _) => unnest(draft, translation),
            (Some(array), to) => {
                if !ome::is_level(&translation.tree, &path) {
                    continue;
                }
                let axes = ome::axes(&translation.tree, &path);
                let Some(axes) = axes.filter(|axes| axes.len() == array.shape.len()) else {
                    continue;
                };
                if to == FormatName::Zarr2 && array.axes == axes {
                    array.axes.clear();
                } else if to == FormatName::Zarr3 && array.axes.is_empty() {
                    array.axes = axes;
                } else if to == FormatName::Zarr3 && array.axes != axes {
                    translation.refuse(
                        &path,
                        "names its axes differently from its image, which OME-Zarr 0.5 forbids",
                    );
                }
            }
        }
    }
}

/// Returns whether an attribute is one of those that mark OME-Zarr 0.4. Other conventions use some
/// of the same names, such as `multiscales`, so the attribute's content decides.
fn is_ome(name: &str, json: &Json) -> bool {
    match name {
        "multiscales" => {
            json[0]["datasets"].is_array()
                && (json[0]["axes"].is_array() || json[0][VERSION].is_string())
        }
        "plate" => json["wells"].is_array(),
        "well" => json["images"].is_array(),
        _ => name == "image-label" && json.is_object(),
    }
}

/// Returns the JSON objects in an attribute that have a version in 0.4: the attribute itself, or
/// each image in its list.
fn versioned<'a>(name: &str, json: &'a mut Json) -> Vec<&'a mut Map<String, Json>> {
    if !VERSIONED.contains(&name) {
        return Vec::new();
    }
    match json {
        Json::Array(images) => images.iter_mut().filter_map(Json::as_object_mut).collect(),
        _ => json.as_object_mut().into_iter().collect(),
    }
}

/// Moves a group's attributes of version 0.4 into the attribute `ome` of version 0.5.
///
/// An image of a version other than 0.4 is refused.
fn nest(group: &mut Draft, translation: &mut Translation) {
    let folder = split(&group.node.path).1;
    let belongs = |name: &&String| match name.as_str() {
        "omero" | "bioformats2raw.layout" => true,
        "labels" => folder == "labels",
        "series" => folder == "OME",
        name => group.json(name).is_some_and(|json| is_ome(name, json)),
    };
    let names: Vec<String> = group
        .node
        .attributes
        .iter()
        .map(|attribute| &attribute.name)
        .filter(belongs)
        .cloned()
        .collect();
    let mut nested = Map::from_iter([(VERSION.to_owned(), "0.5".into())]);
    for name in names {
        let mut json = group.take_json(&name).unwrap_or_default();
        for part in versioned(&name, &mut json) {
            let version = part.shift_remove(VERSION);
            // Images of versions before 0.4 lack metadata that 0.5 requires, so they are refused.
            // Labels, plates and wells did not change, so their versions do not matter.
            if let Some(version) = version
                && name == "multiscales"
                && version != "0.4"
            {
                translation.refuse(
                    &group.node.path,
                    format!("is OME-Zarr {version}, and only \"0.4\" can become \"0.5\""),
                );
            }
            // The specification of 0.5 still asks a plate for its own version, and validators warn
            // without it.
            if name == "plate" {
                part.insert(VERSION.into(), "0.5".into());
            }
        }
        nested.insert(name, json);
    }
    // If `nested` holds only its version, the group has no OME-Zarr attributes.
    if nested.len() > 1 {
        group.add_json(OME, nested, translation);
    }
}

/// Moves the contents of a group's attribute `ome` out into the attributes of version 0.4.
///
/// A group without `ome` is left alone, and one of a version other than 0.5 is refused.
fn unnest(group: &mut Draft, translation: &mut Translation) {
    let Some(version) = group.json(OME).and_then(|nested| nested[VERSION].as_str()) else {
        return;
    };
    if version != "0.5" {
        return translation.refuse(
            &group.node.path,
            format!("is OME-Zarr {version}, and only 0.5 can become 0.4"),
        );
    }
    let Some(Json::Object(nested)) = group.take_json(OME) else {
        return;
    };
    for (name, mut json) in nested.into_iter().filter(|(name, _)| name != VERSION) {
        for part in versioned(&name, &mut json) {
            part.insert(VERSION.into(), "0.4".into());
        }
        group.add_json(&name, json, translation);
    }
}
