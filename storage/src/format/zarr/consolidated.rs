//! Parses consolidated metadata: one object that holds a copy of the metadata of every node in a
//! group. In v2 that object is `.zmetadata`, and in v3 it is the group's own `zarr.json`.
//!
//! A node is a group or an array. A metadata object is a file such as `.zarray`, `.zattrs` or
//! `zarr.json`.

use std::collections::{BTreeMap, HashMap};

use chunkbench_model::format::FormatName;
use serde::Deserialize;
use serde_json::Value;

use super::json::{parse_as, print};
use crate::store::child;

/// One metadata object, kept as JSON text. Each is turned back into text as soon as it is read,
/// since the parsed objects of a large store would take ten times the memory.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct JsonText(String);

impl From<Value> for JsonText {
    fn from(json: Value) -> Self {
        let indented = false;
        Self(print(&json, indented))
    }
}

/// The contents of v2's `.zmetadata`, or of the field `consolidated_metadata` of a v3 group.
#[derive(Deserialize)]
struct Consolidated {
    /// The copies, by their paths from the group. In v2 a path names a metadata object, and in v3 a
    /// node.
    metadata: BTreeMap<String, JsonText>,
}

/// The one field of a v3 group's metadata that is needed here.
#[derive(Deserialize)]
struct ConsolidatedGroup {
    consolidated_metadata: Consolidated,
}

/// Parses the consolidated object `text` of the group at the path `group`. The result maps the path
/// of each metadata object, such as `a/.zarray`, to the text of its copy. It is `None` if `text`
/// holds no consolidated metadata.
pub(super) fn copies(
    text: &[u8],
    group: &str,
    version: FormatName,
) -> Option<HashMap<String, Vec<u8>>> {
    let is_v3 = version == FormatName::Zarr3;
    let consolidated: Consolidated = if is_v3 {
        parse_as::<ConsolidatedGroup>(text)
            .ok()?
            .consolidated_metadata
    } else {
        parse_as(text).ok()?
    };
    let mut copies = HashMap::new();
    for (entry, JsonText(copy)) in consolidated.metadata {
        // v2 lists metadata objects, and v3 lists nodes.
        let mut path = child(group, &entry);
        if is_v3 {
            path = child(&path, "zarr.json");
        }
        copies.insert(path, copy.into_bytes());
    }
    Some(copies)
}
