//! Where a store's consolidated metadata says something else than its nodes do. xarray and zarr-python believe the
//! consolidated copy, and we believe the nodes.

use std::collections::{BTreeMap, BTreeSet};

use chunkbench_model::shape::join;
use serde_json::{Map, Value};

use super::documents::{All, Documents};
use super::json::{parse_json, print};
use super::metadata::{Metadata, names};
use super::objects::below;
use super::{CONSOLIDATED, DOCUMENTS};
use crate::Result;
use crate::format::Stale;
use crate::store::{MAX_METADATA_BYTES, Read, child, split};

/// The metadata objects of one node, by name.
type NodeDocuments = Map<String, Value>;

/// All that is stale, in the consolidated metadata of any group.
pub(super) fn stale(documents: &Documents) -> Result<Vec<Stale>> {
    let all = documents.all()?;
    let mut found = BTreeSet::new();
    for key in &all.consolidated {
        let Some(mut copies) = copies_in(documents, key)? else { continue };
        let group = split(key).0;
        let has_own_copy = key.ends_with(CONSOLIDATED[0]);
        let folders = all.texts.keys().map(|path| split(path).0);
        let nodes: BTreeSet<&str> =
            folders.filter(|&path| if path == group { has_own_copy } else { below(path, group).is_some() }).collect();
        for path in nodes {
            compare(path, &own_documents(all, path), &copies.remove(path).unwrap_or_default(), &mut found);
        }
        for (path, copy) in copies {
            compare(&path, &NodeDocuments::new(), &copy, &mut found);
        }
    }
    Ok(found.into_iter().collect())
}

/// The copies in one object, by the paths of their nodes. `None` if readers make no use of it.
fn copies_in(documents: &Documents, key: &str) -> Result<Option<BTreeMap<String, NodeDocuments>>> {
    let (group, name) = split(key);
    let is_v3 = name == "zarr.json";
    if !is_v3 && (name != CONSOLIDATED[0] || documents.json(group, ".zgroup")?.is_none()) {
        return Ok(None);
    }
    let text = documents.objects.reads(MAX_METADATA_BYTES).get(&documents.objects.key(key))?;
    let Some(mut json) = text.and_then(|text| parse_json(&text).ok()) else { return Ok(None) };
    let pointer = if is_v3 { "/consolidated_metadata/metadata" } else { "/metadata" };
    let Some(Value::Object(entries)) = json.pointer_mut(pointer).map(Value::take) else { return Ok(None) };
    // zarr-python leaves an empty list in a group that it changes through the consolidated metadata of the root.
    if entries.is_empty() && !group.is_empty() {
        return Ok(None);
    }
    let mut copies = BTreeMap::<String, NodeDocuments>::new();
    for (entry, document) in entries {
        let (path, name) = if is_v3 { (entry.as_str(), "zarr.json") } else { split(&entry) };
        let path = if path.is_empty() { group.to_owned() } else { child(group, path) };
        copies.entry(path).or_default().insert(name.to_owned(), document);
    }
    Ok(Some(copies))
}

fn own_documents(all: &All, path: &str) -> NodeDocuments {
    let parsed = |name: &str| Some((name.to_owned(), parse_json(all.texts.get(&child(path, name))?).ok()?));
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
            found.insert(Stale { node: path.into(), what: topic.clone(), own: spelled(&own), copy: spelled(&copy) });
        }
    }
}

/// What a node's metadata means to a reader, by topic. The text itself may differ, since zarr-python fills in defaults.
fn facts(documents: &NodeDocuments) -> Map<String, Value> {
    let mut facts = Map::new();
    let v3 = documents.get("zarr.json");
    let Some(node) = v3.or(documents.get(".zarray")).or(documents.get(".zgroup")) else { return facts };
    let is_array = node.get("shape").is_some();
    facts.insert(Stale::NODE.into(), if is_array { "an array" } else { "a group" }.into());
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
        facts.insert("axis names".into(), axes.into_iter().filter(|name| !name.is_empty()).collect());
        facts.insert("chunks".into(), layout.chunks.as_deref().map(join).into());
        facts.insert("shards".into(), layout.shards.as_deref().map(join).into());
        facts.insert("order of values".into(), array.chain.order.iter().copied().collect());
        facts.insert("shuffle".into(), codec.shuffle.into());
        facts.insert("compressor".into(), codec.compressor.to_string().into());
        if let Some(dtype) = array.data_type.number() {
            let fill = super::fill::parse_number(&node["fill_value"], dtype).filter(|_| !node["fill_value"].is_null());
            facts.insert("fill value".into(), fill.map(|bytes| dtype.get(&bytes).to_string()).into());
        }
    }
    facts
}
