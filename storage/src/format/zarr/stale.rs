//! Finds where a store's consolidated metadata differs from the nodes' own. That matters because
//! xarray and zarr-python believe the consolidated copy, while we believe the nodes.
//!
//! Consolidated metadata is one object with a copy of the metadata of all nodes in a Zarr group. A
//! node is a group or an array. A fact is one property of a node, such as its shape, and a topic is
//! that property's name.
//!
//! In names here, `own` is what a node's own metadata files say, and `copy` is what the
//! consolidated metadata says about that node.

use std::collections::{BTreeSet, HashMap};

use chunkbench_model::format::FormatName;
use chunkbench_model::shape::join;
use serde_json::{Map, Value};

use super::documents::Documents;
use super::json::{parse_json, print};
use super::metadata::{ZarrMetadata, names};
use super::objects::below;
use super::{CONSOLIDATED, DOCUMENTS, consolidated};
use crate::Result;
use crate::format::Stale;
use crate::store::{MAX_METADATA_BYTES, ReadableStore, child, split};

/// Lists the differences in the consolidated metadata of every group.
pub(super) fn find(documents: &Documents) -> Result<Vec<Stale>> {
    let all = documents.all()?;
    let own_nodes: BTreeSet<&str> = all.texts.keys().map(|key| split(key).0).collect();
    let mut found = BTreeSet::new();
    for key in &all.consolidated {
        let Some(copies) = copies_in(documents, key)? else {
            continue;
        };
        let (group, name) = split(key);
        // This sorts before every path inside the group.
        let first = child(group, "\0");
        let inside = own_nodes
            .range(first.as_str()..)
            .copied()
            .take_while(|path| below(path, group).is_some());
        let mut nodes: BTreeSet<&str> = inside
            .chain(copies.keys().map(|key| split(key).0))
            .collect();
        // In v2, the copy is of the group itself too.
        if name == CONSOLIDATED[0] {
            nodes.insert(group);
        }
        for path in nodes {
            let own = parse_node(path, |key| Some(all.texts.get(key)?));
            let copy = parse_node(path, |key| Some(copies.get(key)?));
            if own != copy {
                compare(path, &own, &copy, &mut found);
            }
        }
    }
    Ok(found.into_iter().collect())
}

/// Reads the copies in one consolidated object, by the paths of their originals. Returns `None` if
/// other readers ignore that object.
fn copies_in(documents: &Documents, key: &str) -> Result<Option<HashMap<String, Vec<u8>>>> {
    let (group, name) = split(key);
    let version = if name == "zarr.json" {
        FormatName::Zarr3
    } else if name == CONSOLIDATED[0] && documents.json(group, ".zgroup")?.is_some() {
        FormatName::Zarr2
    } else {
        return Ok(None);
    };
    let objects = &documents.objects;
    let Some(text) = objects.reads(MAX_METADATA_BYTES).get(&objects.key(key))? else {
        return Ok(None);
    };
    let copies = consolidated::copies(&text, group, version);
    // When zarr-python changes a group through the root's consolidated metadata, it leaves an empty
    // list of copies in that group. The empty list does not mean that the group has no members, so
    // it is ignored in every group but the root.
    Ok(copies.filter(|copies| !copies.is_empty() || group.is_empty()))
}

/// Parses the metadata objects of one node, and returns them by name. `text_at` gives the text of
/// the object at a path.
fn parse_node<'a>(path: &str, text_at: impl Fn(&str) -> Option<&'a [u8]>) -> Map<String, Value> {
    let parsed = |name: &str| {
        let json = parse_json(text_at(&child(path, name))?).ok()?;
        Some((name.to_owned(), json))
    };
    DOCUMENTS.into_iter().filter_map(parsed).collect()
}

/// Adds to `found` each fact in which a node's own metadata objects differ from their copies.
fn compare(
    path: &str,
    own: &Map<String, Value>,
    copy: &Map<String, Value>,
    found: &mut BTreeSet<Stale>,
) {
    let own = facts(own);
    let copy = facts(copy);
    let mut topics: BTreeSet<&String> = own.keys().chain(copy.keys()).collect();
    // If the node is missing or of another kind on one side, all its facts differ. Report only that
    // cause.
    if own.get(Stale::NODE) != copy.get(Stale::NODE) {
        topics.retain(|topic| *topic == Stale::NODE);
    }
    for topic in topics {
        if own.get(topic) != copy.get(topic) {
            let spelled = |facts: &Map<String, Value>| match facts.get(topic)? {
                Value::String(text) => Some(text.clone()),
                other => {
                    let indented = false;
                    Some(print(other, indented))
                }
            };
            found.insert(Stale {
                node: path.into(),
                what: topic.clone(),
                own: spelled(&own),
                copy: spelled(&copy),
            });
        }
    }
}

/// Returns the facts that a reader takes from a node's metadata objects, by topic. We compare these
/// and not the texts, since zarr-python fills in defaults when it consolidates.
fn facts(documents: &Map<String, Value>) -> Map<String, Value> {
    let mut facts = Map::new();
    let v3 = documents.get("zarr.json");
    let Some(node) = v3.or(documents.get(".zarray")).or(documents.get(".zgroup")) else {
        return facts;
    };
    let is_array = node.get("shape").is_some();
    facts.insert(
        Stale::NODE.into(),
        if is_array { "an array" } else { "a group" }.into(),
    );
    let attributes = v3.map_or(documents.get(".zattrs"), |node| node.get("attributes"));
    for (name, value) in attributes.and_then(Value::as_object).into_iter().flatten() {
        facts.insert(format!("attribute {name}"), value.clone());
    }
    if is_array && let Ok(array) = ZarrMetadata::parse(node.clone()) {
        let layout = &array.summary.layout;
        let codec = array.stages().codec();
        let axes = names(&node["dimension_names"]).unwrap_or_default();
        facts.insert("shape".into(), join(&array.summary.shape).into());
        facts.insert("type".into(), format!("{:?}", array.data_type).into());
        facts.insert(
            "axis names".into(),
            axes.into_iter().filter(|name| !name.is_empty()).collect(),
        );
        facts.insert("chunks".into(), layout.chunks.as_deref().map(join).into());
        facts.insert("shards".into(), layout.shards.as_deref().map(join).into());
        facts.insert(
            "order of values".into(),
            array.chain.order.iter().copied().collect(),
        );
        facts.insert("shuffle".into(), codec.shuffle.into());
        let stages: Vec<String> = codec.stages.iter().map(ToString::to_string).collect();
        facts.insert("compressor".into(), stages.join("+").into());
        if let Some(dtype) = array.data_type.number() {
            let fill = super::fill::parse_number(&node["fill_value"], dtype)
                .filter(|_| !node["fill_value"].is_null());
            facts.insert(
                "fill value".into(),
                fill.map(|bytes| dtype.get(&bytes).to_string()).into(),
            );
        }
    }
    facts
}
