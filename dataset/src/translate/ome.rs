//! OME-Zarr 0.4, which is Zarr v2, and 0.5, which is v3.
//!
//! 0.5 has the same attributes inside one named `ome`, with the version once in place of in each
//! part, and it names the axes on each level too.

use chunkbench_model::format::FormatName;
use chunkbench_storage::store::split;
use serde_json::{Map, Value as Json};

use super::entry::{Entry, Job};
use crate::convention::ome;

const OME: &str = "ome";
const VERSION: &str = "version";
/// The attributes in which 0.4 states its version.
const VERSIONED: [&str; 4] = ["multiscales", "image-label", "plate", "well"];

pub(super) fn translate(entries: &mut [Entry], job: &mut Job) {
    let is_old = |entry: &Entry| {
        VERSIONED
            .iter()
            .any(|name| entry.json(name).is_some_and(|json| is_ome(name, json)))
    };
    if job.to == FormatName::Zarr3 && !entries.iter().any(is_old) {
        return;
    }
    for entry in entries {
        let path = entry.node.path.clone();
        match (entry.array_mut(), job.to) {
            (None, FormatName::Zarr3) => nest(entry, job),
            (None, _) => unnest(entry, job),
            (Some(array), to) => {
                let axes = ome::is_level(&job.tree, &path)
                    .then(|| ome::axes(&job.tree, &path))
                    .flatten();
                let Some(axes) = axes.filter(|axes| axes.len() == array.shape.len()) else {
                    continue;
                };
                if to == FormatName::Zarr2 && array.axes == axes {
                    array.axes.clear();
                } else if to == FormatName::Zarr3 && array.axes.is_empty() {
                    array.axes = axes;
                } else if to == FormatName::Zarr3 && array.axes != axes {
                    job.refuse(
                        &path,
                        "names its axes differently from its image, which OME-Zarr 0.5 forbids",
                    );
                }
            }
        }
    }
}

/// Other conventions use some of the same names, so the content decides.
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

/// The objects that have a version in 0.4: an attribute, or each image in its list.
fn versioned(json: &mut Json) -> Vec<&mut Map<String, Json>> {
    match json {
        Json::Array(images) => images.iter_mut().filter_map(Json::as_object_mut).collect(),
        _ => json.as_object_mut().into_iter().collect(),
    }
}

fn nest(group: &mut Entry, job: &mut Job) {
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
        .map(|it| &it.name)
        .filter(belongs)
        .cloned()
        .collect();
    let mut nested = Map::from_iter([(VERSION.to_owned(), "0.5".into())]);
    for name in names {
        let mut json = group.take_json(&name).unwrap_or_default();
        for part in versioned(&mut json)
            .into_iter()
            .filter(|_| VERSIONED.contains(&&*name))
        {
            let version = part.shift_remove(VERSION);
            // Images lacked what 0.5 requires before 0.4. The other parts did not change.
            if let Some(version) = version.filter(|it| name == "multiscales" && it != "0.4") {
                job.refuse(
                    &group.node.path,
                    format!("is OME-Zarr {version}, and only \"0.4\" can become \"0.5\""),
                );
            }
            // The text of 0.5 still asks a plate for its own version, and validators warn without it.
            part.extend((name == "plate").then(|| (VERSION.to_owned(), "0.5".into())));
        }
        nested.insert(name, json);
    }
    if nested.len() > 1 {
        group.add_json(OME, nested, job);
    }
}

fn unnest(group: &mut Entry, job: &mut Job) {
    let Some(version) = group.json(OME).and_then(|nested| nested[VERSION].as_str()) else {
        return;
    };
    if version != "0.5" {
        return job.refuse(
            &group.node.path,
            format!("is OME-Zarr {version}, and only 0.5 can become 0.4"),
        );
    }
    let Some(Json::Object(nested)) = group.take_json(OME) else {
        return;
    };
    for (name, mut json) in nested.into_iter().filter(|(name, _)| name != VERSION) {
        for part in versioned(&mut json)
            .into_iter()
            .filter(|_| VERSIONED.contains(&&*name))
        {
            part.insert(VERSION.into(), "0.4".into());
        }
        group.add_json(&name, json, job);
    }
}
