//! Finds the parts of a dataset that Zarr cannot hold, so that they are refused before anything is
//! written.
//!
//! A node is a group, an array, a link or a named type. The user block is the bytes that come
//! before HDF5's own data in a file.
//!
//! A key is the name under which a store keeps a file, such as `a/zarr.json`. To spell a type or a
//! value is to write it as the JSON of one version of Zarr.

use std::collections::HashMap;

use chunkbench_model::data_type::{ByteOrder, DataType};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, DatasetMeta, Link, Node, NodeKind};
use chunkbench_model::format::FormatName;
use serde_json::json;

use crate::format::zarr::data_type::{parts_in, to_v2, to_v3};
use crate::format::zarr::keys::is_like_a_key;
use crate::format::zarr::objects::{ancestors, below};
use crate::format::zarr::{CONSOLIDATED, DOCUMENTS, fill, node_name};
use crate::store::split;

/// The longest name of a file on the usual file systems.
const MAX_NAME_BYTES: usize = 255;

/// Returns one sentence for each part of a dataset that this version of Zarr cannot hold.
pub(in crate::format::zarr) fn refusals(dataset: &DatasetMeta, version: FormatName) -> Vec<String> {
    let mut found = Vec::new();
    if !dataset.user_block.is_empty() {
        found.push(format!(
            "the file starts with a user block of {} bytes, which Zarr has no place for",
            dataset.user_block.len()
        ));
    }
    for node in &dataset.nodes {
        let path = node_name(&node.path);
        for why in node_refusals(node, version) {
            found.push(format!("{path} {why}"));
        }
    }
    let nodes: HashMap<&str, &Node> = dataset
        .nodes
        .iter()
        .map(|node| (node.path.as_str(), node))
        .collect();
    for path in dataset.other_files.iter().map(|file| file.path.as_str()) {
        let array = ancestors(path)
            .find(|folder| nodes.get(folder).is_some_and(|node| node.array().is_some()));
        let (folder, name) = split(path);
        if !path.split('/').all(can_be_a_key) {
            found.push(format!(
                "the file {} has a name that cannot be a key",
                path.escape_debug()
            ));
        } else if nodes.contains_key(path)
            || (nodes.contains_key(folder) && DOCUMENTS.contains(&name))
            || array
                .and_then(|array| below(path, array))
                .is_some_and(is_like_a_key)
        {
            found.push(format!(
                "the file {path} is no part of Zarr, but has the name of a node, of metadata or of a chunk"
            ));
        }
    }
    found
}

/// Returns whether a name can be one part of a key, in every store.
fn can_be_a_key(name: &str) -> bool {
    !["", ".", ".."].contains(&name)
        && name.len() <= MAX_NAME_BYTES
        && !name.contains(|c: char| c.is_ascii_control())
}

/// Returns the reasons why Zarr cannot hold a node. Each is the rest of a sentence that starts with
/// the node's path.
fn node_refusals(node: &Node, version: FormatName) -> Vec<String> {
    let name = split(&node.path).1;
    let mut found = Vec::new();
    // zarr-python takes a backslash for a slash.
    if !node.path.is_empty() && (!can_be_a_key(name) || name.contains('\\')) {
        found.push("has a name that cannot be a key in Zarr".into());
    } else if DOCUMENTS.contains(&name) || name == CONSOLIDATED[0] {
        found.push("has a name that Zarr keeps for its metadata".into());
    }
    for attribute in &node.attributes {
        if !matches!(attribute.value, AttributeValue::Json(_)) {
            found.push(format!(
                "has the attribute {}, whose type JSON lacks",
                attribute.name
            ));
        }
    }
    match &node.kind {
        NodeKind::Group => {}
        NodeKind::Array(array) => found.extend(array_refusals(node, array, version)),
        NodeKind::Link(Link::Hard(target) | Link::Soft(target)) => {
            found.push(format!("is a link to {target}, and Zarr has no links"));
        }
        NodeKind::Link(Link::External(file, _)) => {
            found.push(format!("is a link into {file}, and Zarr has no links"));
        }
        NodeKind::NamedType(_) => found.push("is a named type, and Zarr has none".into()),
    }
    found
}

/// Names, for a message, the part of a type that `spell` has no spelling for.
fn unsupported_part(
    data_type: &DataType,
    spell: fn(&DataType) -> Option<serde_json::Value>,
) -> &'static str {
    match data_type {
        DataType::Enum(..) => "an enum",
        DataType::List(_) => "lists of any length",
        DataType::Reference | DataType::RegionReference => "references",
        DataType::Array(..) => "small arrays as its values",
        DataType::Complex(..) => "complex numbers with parts of that type",
        DataType::Compound(fields) => match fields.iter().find(|(_, field)| spell(field).is_none())
        {
            Some((_, field)) => unsupported_part(field, spell),
            None => "a compound with fields of any length",
        },
        _ => "values of that type",
    }
}

/// Returns the reasons why Zarr cannot hold an array's type, fill value, layout or axis names.
fn array_refusals(node: &Node, array: &ArrayMeta, version: FormatName) -> Vec<String> {
    let ArrayMeta {
        shape,
        axes,
        data_type,
        layout,
        ..
    } = array;
    let v2 = version == FormatName::Zarr2;
    let mut found = Vec::new();
    let spell = if v2 { to_v2 } else { to_v3 };
    if let DataType::Unknown(name) = data_type {
        // An unknown type from a Zarr store can still be copied if its chunks stay unchanged, which
        // `plan.rs` decides later. An unknown type from HDF5 can never be copied.
        if layout.format == FormatName::Hdf5 {
            found.push(format!(
                "holds values of the type {name}, which chunkbench cannot read"
            ));
        }
    } else if spell(data_type).is_none() {
        found.push(format!(
            "holds {}, which {version} cannot",
            unsupported_part(data_type, spell)
        ));
    } else if !v2
        && [ByteOrder::Little, ByteOrder::Big]
            .iter()
            .all(|&order| !parts_in(order, data_type).is_empty())
    {
        found.push("has fields of both byte orders, which only zarr2 can hold".into());
    } else if fill::spell(
        &fill::or_zero(array.fill.as_ref(), data_type),
        data_type,
        version,
    )
    .is_none()
    {
        found.push(format!(
            "has a fill value that {version} cannot spell, such as a NaN with a payload in zarr2"
        ));
    }
    if layout.chunks.is_none() && !shape.is_empty() {
        found.push("is contiguous, and every Zarr array has chunks".into());
    }
    if v2 && layout.shards.is_some() {
        found.push("has shards, which only zarr3 has".into());
    }
    if v2
        && !axes.is_empty()
        && node.attribute("_ARRAY_DIMENSIONS") != Some(&AttributeValue::Json(json!(axes)))
    {
        found.push(
            "has names for its axes, which zarr2 holds only in the attribute _ARRAY_DIMENSIONS"
                .into(),
        );
    }
    found
}
