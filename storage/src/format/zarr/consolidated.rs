//! Where a store's consolidated metadata says something else than its nodes do. xarray and zarr-python believe the
//! consolidated copy, and we believe the nodes.

use std::collections::{BTreeMap, BTreeSet};

use chunkbench_model::shape::join;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::documents::Documents;
use super::json::{parse_as, parse_json, print};
use super::metadata::{Metadata, names};
use super::objects::below;
use super::{CONSOLIDATED, DOCUMENTS};
use crate::Result;
use crate::format::Stale;
use crate::store::{MAX_METADATA_BYTES, Read, child, split};

/// The metadata objects of one node, by name.
type NodeDocuments = Map<String, Value>;

/// A metadata object as text. Parsed, those of a large store would take ten times the memory.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Text(String);

impl From<Value> for Text {
    fn from(json: Value) -> Self {
        Self(print(&json, false))
    }
}

/// v2's `.zmetadata`, or the same within the metadata of a v3 group.
#[derive(Deserialize)]
struct Consolidated {
    metadata: BTreeMap<String, Text>,
}

#[derive(Deserialize)]
struct Group {
    consolidated_metadata: Consolidated,
}

/// All that is stale, in the consolidated metadata of any group.
pub(super) fn stale(documents: &Documents) -> Result<Vec<Stale>> {
    let all = documents.all()?;
    let own_nodes: BTreeSet<&str> = all.texts.keys().map(|key| split(key).0).collect();
    let mut found = BTreeSet::new();
    for key in &all.consolidated {
        let Some(copies) = copies_in(documents, key)? else {
            continue;
        };
        let (group, name) = split(key);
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
            let copy = parse_node(path, |key| Some(copies.get(key)?.0.as_bytes()));
            if own != copy {
                compare(path, &own, &copy, &mut found);
            }
        }
    }
    Ok(found.into_iter().collect())
}

/// The copies in one object, by the keys of their originals. `None` if readers make no use of it.
fn copies_in(documents: &Documents, key: &str) -> Result<Option<BTreeMap<String, Text>>> {
    let (group, name) = split(key);
    let is_v3 = name == "zarr.json";
    if !is_v3 && (name != CONSOLIDATED[0] || documents.json(group, ".zgroup")?.is_none()) {
        return Ok(None);
    }
    let Some(text) = documents
        .objects
        .reads(MAX_METADATA_BYTES)
        .get(&documents.objects.key(key))?
    else {
        return Ok(None);
    };
    let parsed = if is_v3 {
        parse_as::<Group>(&text).map(|group| group.consolidated_metadata)
    } else {
        parse_as(&text)
    };
    let Ok(Consolidated { metadata }) = parsed else {
        return Ok(None);
    };
    // zarr-python leaves an empty list in a group that it changes through the consolidated metadata of the root.
    if metadata.is_empty() && !group.is_empty() {
        return Ok(None);
    }
    let original_key = |entry: &str| {
        if is_v3 {
            child(&child(group, entry), name)
        } else {
            child(group, entry)
        }
    };
    Ok(Some(
        metadata
            .into_iter()
            .map(|(entry, text)| (original_key(&entry), text))
            .collect(),
    ))
}

fn parse_node<'a>(path: &str, text_at: impl Fn(&str) -> Option<&'a [u8]>) -> NodeDocuments {
    let parsed = |name: &str| {
        Some((
            name.to_owned(),
            parse_json(text_at(&child(path, name))?).ok()?,
        ))
    };
    DOCUMENTS.into_iter().filter_map(parsed).collect()
}

fn compare(path: &str, own: &NodeDocuments, copy: &NodeDocuments, found: &mut BTreeSet<Stale>) {
    let own = facts(own);
    let copy = facts(copy);
    let mut topics: BTreeSet<&String> = own.keys().chain(copy.keys()).collect();
    if own.get(Stale::NODE) != copy.get(Stale::NODE) {
        topics.retain(|topic| *topic == Stale::NODE);
    }
    for topic in topics {
        if own.get(topic) != copy.get(topic) {
            let spelled = |facts: &Map<String, Value>| match facts.get(topic)? {
                Value::String(text) => Some(text.clone()),
                other => Some(print(other, false)),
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

/// What a node's metadata means to a reader, by topic. The text itself may differ, since zarr-python fills in defaults.
fn facts(documents: &NodeDocuments) -> Map<String, Value> {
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
    if is_array && let Ok(array) = Metadata::parse(node.clone()) {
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
        facts.insert(
            "compressor".into(),
            codec
                .stages
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join("+")
                .into(),
        );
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
