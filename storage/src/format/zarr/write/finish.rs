//! Writes a new Zarr store's metadata, after its chunks. The root's comes last, so that the store
//! cannot be opened until it is complete.
//!
//! A node is a group or an array. Consolidated metadata is one object with a copy of the metadata
//! of all nodes in a Zarr group. The original is the dataset that is being copied.
//!
//! A [`MetadataPlan`] gives the JSON of each node, and knows the new store's version and the
//! original.

use chunkbench_model::dataset::Node;
use chunkbench_model::format::FormatName;
use serde_json::{Value, json};

use super::each;
use super::plan::{MetadataPlan, attributes};
use crate::Result;
use crate::format::Destination;
use crate::format::zarr::CONSOLIDATED;
use crate::format::zarr::json::print;
use crate::format::zarr::objects::below;
use crate::store::{MAX_METADATA_BYTES, child};

/// Returns a node's metadata objects, each with its name. The last is the one that marks the folder
/// as an array or a group.
fn documents(plan: &MetadataPlan, node: &Node) -> Result<Vec<(&'static str, Value)>> {
    let mut json = plan.node(node)?;
    let attributes = attributes(node);
    if plan.version == FormatName::Zarr3 {
        json["attributes"] = attributes.into();
        return Ok(vec![("zarr.json", json)]);
    }
    let mut documents = Vec::new();
    if !attributes.is_empty() {
        documents.push((".zattrs", attributes.into()));
    }
    let name = if node.array().is_some() {
        ".zarray"
    } else {
        ".zgroup"
    };
    documents.push((name, json));
    Ok(documents)
}

/// Calls `visit` with each entry of a group's consolidated metadata, until it returns false. An
/// entry is the text of one member of a JSON object, with the comma before it. `nodes` are all
/// nodes, sorted by path.
fn each_member(
    plan: &MetadataPlan,
    group: &Node,
    nodes: &[&Node],
    visit: &mut dyn FnMut(&str) -> bool,
) -> Result<()> {
    // This sorts before every path inside the group.
    let first = child(&group.path, "\0");
    let inside = nodes[nodes.partition_point(|node| node.path < first)..].iter();
    let inside = inside.map_while(|node| Some((below(&node.path, &group.path)?, *node)));
    let v2 = plan.version == FormatName::Zarr2;
    let mut comma = "";
    // v2 also lists the group itself.
    for (path, node) in v2.then_some(("", group)).into_iter().chain(inside) {
        for (name, mut json) in documents(plan, node)? {
            // Without this field, zarr-python would list the group's members from the store.
            if !v2 && node.array().is_none() {
                json["consolidated_metadata"] =
                    json!({"kind": "inline", "must_understand": false, "metadata": {}});
            }
            // v2 lists metadata objects, and v3 lists nodes.
            let entry = child(path, if v2 { name } else { "" });
            let indented = false;
            let key = print(&entry.into(), indented);
            let goes_on = visit(&format!("{comma}\n{key}:{}", print(&json, indented)));
            if !goes_on {
                return Ok(());
            }
            comma = ",";
        }
    }
    Ok(())
}

/// Returns the text of a group's consolidated metadata, with its entries between `before` and
/// `after`.
///
/// Returns `None` if it would be too large for us to open the store again. That is harmless, since
/// consolidated metadata only saves requests.
fn consolidate(
    plan: &MetadataPlan,
    group: &Node,
    nodes: &[&Node],
    before: &str,
    after: &str,
) -> Result<Option<String>> {
    let most = MAX_METADATA_BYTES as usize;
    let mut len = before.len() + after.len();
    each_member(plan, group, nodes, &mut |member| {
        len += member.len();
        len < most
    })?;
    if len >= most {
        return Ok(None);
    }
    let mut text = String::with_capacity(len);
    text.push_str(before);
    // The entries are made a second time, so that a text that is too large is never held.
    each_member(plan, group, nodes, &mut |member| {
        text.push_str(member);
        true
    })?;
    Ok(Some(text + after))
}

/// Returns the v2 file names under which a node gets consolidated metadata, such as `.zmetadata`.
/// An empty list means that it gets none. In v3 the consolidated metadata lies inside `zarr.json`,
/// so only whether the list is empty matters.
///
/// The root gets consolidated metadata if the user asked for it, and other groups if their original
/// had it. A group whose original had `zmetadata`, without the dot, gets that file again.
fn consolidated_names(
    plan: &MetadataPlan,
    to: &Destination,
    node: &Node,
) -> Result<Vec<&'static str>> {
    let original_documents = match plan.original {
        Some(original) => Some(original.all()?),
        None => None,
    };
    let had = |name| {
        original_documents.is_some_and(|all| all.consolidated.contains(&child(&node.path, name)))
    };
    let [usual, undotted] = CONSOLIDATED;
    let wanted = if node.path.is_empty() {
        to.consolidated
    } else {
        had(usual) || had("zarr.json")
    };
    let mut names = Vec::new();
    if node.array().is_none() {
        if wanted {
            names.push(usual);
        }
        if had(undotted) {
            names.push(undotted);
        }
    }
    Ok(names)
}

/// Writes all metadata objects of one node. `nodes` are all nodes, sorted by path.
fn write_node(plan: &MetadataPlan, to: &Destination, node: &Node, nodes: &[&Node]) -> Result<()> {
    let indented = true;
    let mut texts: Vec<(&str, String)> = documents(plan, node)?
        .iter()
        .map(|(name, json)| (*name, print(json, indented)))
        .collect();
    let names = consolidated_names(plan, to, node)?;
    let put = |name: &str, text: &str| {
        to.store
            .put(&child(&child(to.key, &node.path), name), text.as_bytes())
    };
    // `own` is the object that makes the folder a node: `zarr.json`, `.zarray` or `.zgroup`. It is
    // written last.
    let (own_name, mut own) = texts.pop().expect("a node has metadata");
    for (name, text) in &texts {
        put(name, text)?;
    }
    if names.is_empty() {
        return put(own_name, &own);
    }
    if plan.version == FormatName::Zarr2 {
        let before = "{\"zarr_consolidated_format\": 1, \"metadata\": {";
        if let Some(all) = consolidate(plan, node, nodes, before, "\n}}")? {
            for name in names {
                put(name, &all)?;
            }
        }
    } else {
        // Reopen the group's JSON by cutting off its closing brace, and add the consolidated field.
        let before = format!(
            "{},\n  \"consolidated_metadata\": {{\"kind\": \"inline\", \"must_understand\": false, \"metadata\": {{",
            own.strip_suffix("\n}").unwrap_or_default()
        );
        own = consolidate(plan, node, nodes, &before, "\n}}\n}")?.unwrap_or(own);
    }
    put(own_name, &own)
}

/// Writes the metadata of every node in parallel, and then the root's.
pub(super) fn write_metadata(plan: &MetadataPlan, to: &Destination) -> Result<()> {
    let mut nodes: Vec<&Node> = plan.dataset.nodes.iter().collect();
    nodes.sort_unstable_by_key(|&node| &node.path);
    let Some((root, others)) = nodes.split_first() else {
        return Ok(());
    };
    each(to, others.to_vec(), |node| {
        write_node(plan, to, node, &nodes)
    })?;
    write_node(plan, to, root, &nodes)
}
