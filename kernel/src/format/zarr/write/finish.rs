//! Writing a store's metadata. The root's comes last, so that the store opens only once it is whole.

use chunkbench_model::dataset::Node;
use chunkbench_model::layout::FormatName;
use serde_json::{Value, json};

use super::each;
use super::plan::{Plan, attributes};
use crate::Result;
use crate::format::Destination;
use crate::format::zarr::CONSOLIDATED;
use crate::format::zarr::json::print;
use crate::format::zarr::objects::below;
use crate::store::{MAX_METADATA_BYTES, child};

/// A node's metadata objects by name. The one that makes it a node is the last.
fn documents(plan: &Plan, node: &Node) -> Result<Vec<(&'static str, Value)>> {
    let (mut json, attributes) = (plan.node(node)?, attributes(node));
    if plan.version == FormatName::Zarr3 {
        json["attributes"] = attributes.into();
        return Ok(vec![("zarr.json", json)]);
    }
    let own = (if node.array().is_some() { ".zarray" } else { ".zgroup" }, json);
    Ok((!attributes.is_empty()).then(|| (".zattrs", attributes.into())).into_iter().chain([own]).collect())
}

/// The metadata of all that is in a group, as the text of a JSON object. `nodes` are sorted by path.
fn consolidate(plan: &Plan, group: &Node, nodes: &[&Node]) -> Result<String> {
    let first = child(&group.path, "\0");
    let inside = nodes[nodes.partition_point(|node| node.path < first)..].iter();
    let inside = inside.map_while(|node| Some((below(&node.path, &group.path)?, *node)));
    let (v2, mut text) = (plan.version == FormatName::Zarr2, String::from("{"));
    for (path, node) in v2.then_some(("", group)).into_iter().chain(inside) {
        for (name, mut json) in documents(plan, node)? {
            // zarr-python takes a group without this for one whose members must be listed from the store.
            if !v2 && node.array().is_none() {
                json["consolidated_metadata"] = json!({"kind": "inline", "must_understand": false, "metadata": {}});
            }
            let key = print(&child(path, if v2 { name } else { "" }).into(), false);
            text.extend([if text.len() > 1 { ",\n" } else { "\n" }, &key, ":", &print(&json, false)]);
        }
    }
    Ok(text + "\n}")
}

/// The names under which a group gets consolidated metadata.
fn consolidated_names(plan: &Plan, to: &Destination, node: &Node) -> Result<Vec<&'static str>> {
    let earlier = plan.original.map(|original| original.0.all()).transpose()?;
    let had = |name| earlier.is_some_and(|all| all.consolidated.contains(&child(&node.path, name)));
    let [usual, undotted] = CONSOLIDATED;
    let wanted = if node.path.is_empty() { to.consolidated } else { had(usual) || had("zarr.json") };
    let names = [(usual, wanted), (undotted, had(undotted))].into_iter();
    Ok(names.filter(|(_, wanted)| *wanted && node.array().is_none()).map(|(name, _)| name).collect())
}

fn write_node(plan: &Plan, to: &Destination, node: &Node, nodes: &[&Node]) -> Result<()> {
    let mut texts: Vec<(&str, String)> =
        documents(plan, node)?.iter().map(|(name, json)| (*name, print(json, true))).collect();
    let (names, last) = (consolidated_names(plan, to, node)?, texts.len() - 1);
    let all = (!names.is_empty()).then(|| consolidate(plan, node, nodes)).transpose()?;
    // It only saves requests, and with one that is too large we could not open the store again.
    if let Some(all) = all.filter(|all| ((all.len() + texts[last].1.len()) as u64) < MAX_METADATA_BYTES - 1024) {
        if plan.version == FormatName::Zarr2 {
            let text = format!("{{\"zarr_consolidated_format\": 1, \"metadata\": {all}}}");
            texts.splice(last..last, names.into_iter().map(|name| (name, text.clone())));
        } else {
            let own = texts[last].1.strip_suffix("\n}").unwrap_or_default();
            texts[last].1 = format!(
                "{own},\n  \"consolidated_metadata\": {{\"kind\": \"inline\", \"must_understand\": false, \"metadata\": {all}}}\n}}"
            );
        }
    }
    texts.iter().try_for_each(|(name, text)| to.store.put(&child(&child(to.key, &node.path), name), text.as_bytes()))
}

pub(super) fn write_metadata(plan: &Plan, to: &Destination) -> Result<()> {
    let mut nodes: Vec<&Node> = plan.dataset.nodes.iter().collect();
    nodes.sort_unstable_by_key(|&node| &node.path);
    let Some((root, others)) = nodes.split_first() else { return Ok(()) };
    each(to, others.to_vec(), |node| write_node(plan, to, node, &nodes))?;
    write_node(plan, to, root, &nodes)
}
