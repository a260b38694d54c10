//! Writing a store's metadata. The root's comes last, so that the store opens only once it is whole.

use chunkbench_model::dataset::Node;
use chunkbench_model::format::FormatName;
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
    let own = (
        if node.array().is_some() {
            ".zarray"
        } else {
            ".zgroup"
        },
        json,
    );
    Ok((!attributes.is_empty())
        .then(|| (".zattrs", attributes.into()))
        .into_iter()
        .chain([own])
        .collect())
}

/// Shows the metadata of all that is in a group, as the members of a JSON object with their commas, for as long as
/// `visit` returns true. `nodes` are sorted by path.
fn each_member(
    plan: &Plan,
    group: &Node,
    nodes: &[&Node],
    visit: &mut dyn FnMut(&str) -> bool,
) -> Result<()> {
    let first = child(&group.path, "\0");
    let inside = nodes[nodes.partition_point(|node| node.path < first)..].iter();
    let inside = inside.map_while(|node| Some((below(&node.path, &group.path)?, *node)));
    let v2 = plan.version == FormatName::Zarr2;
    let mut comma = "";
    for (path, node) in v2.then_some(("", group)).into_iter().chain(inside) {
        for (name, mut json) in documents(plan, node)? {
            // zarr-python takes a group without this for one whose members must be listed from the store.
            if !v2 && node.array().is_none() {
                json["consolidated_metadata"] =
                    json!({"kind": "inline", "must_understand": false, "metadata": {}});
            }
            let key = print(&child(path, if v2 { name } else { "" }).into(), false);
            if !visit(&format!("{comma}\n{key}:{}", print(&json, false))) {
                return Ok(());
            }
            comma = ",";
        }
    }
    Ok(())
}

/// The consolidated metadata of a group, between two texts. It only saves requests, so there is none if it would be
/// too large for us to open the store again.
fn consolidate(
    plan: &Plan,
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
    each_member(plan, group, nodes, &mut |member| {
        text.push_str(member);
        true
    })?;
    Ok(Some(text + after))
}

/// The names under which a group gets consolidated metadata.
fn consolidated_names(plan: &Plan, to: &Destination, node: &Node) -> Result<Vec<&'static str>> {
    let earlier = plan.original.map(|original| original.0.all()).transpose()?;
    let had = |name| earlier.is_some_and(|all| all.consolidated.contains(&child(&node.path, name)));
    let [usual, undotted] = CONSOLIDATED;
    let wanted = if node.path.is_empty() {
        to.consolidated
    } else {
        had(usual) || had("zarr.json")
    };
    let names = [(usual, wanted), (undotted, had(undotted))].into_iter();
    Ok(names
        .filter(|(_, wanted)| *wanted && node.array().is_none())
        .map(|(name, _)| name)
        .collect())
}

fn write_node(plan: &Plan, to: &Destination, node: &Node, nodes: &[&Node]) -> Result<()> {
    let mut texts: Vec<(&str, String)> = documents(plan, node)?
        .iter()
        .map(|(name, json)| (*name, print(json, true)))
        .collect();
    let names = consolidated_names(plan, to, node)?;
    let put = |name: &str, text: &str| {
        to.store
            .put(&child(&child(to.key, &node.path), name), text.as_bytes())
    };
    let (own_name, mut own) = texts.pop().expect("a node has metadata");
    texts.iter().try_for_each(|(name, text)| put(name, text))?;
    if names.is_empty() {
        return put(own_name, &own);
    }
    if plan.version == FormatName::Zarr2 {
        if let Some(all) = consolidate(
            plan,
            node,
            nodes,
            "{\"zarr_consolidated_format\": 1, \"metadata\": {",
            "\n}}",
        )? {
            names.iter().try_for_each(|name| put(name, &all))?;
        }
    } else {
        let before = format!(
            "{},\n  \"consolidated_metadata\": {{\"kind\": \"inline\", \"must_understand\": false, \"metadata\": {{",
            own.strip_suffix("\n}").unwrap_or_default()
        );
        own = consolidate(plan, node, nodes, &before, "\n}}\n}")?.unwrap_or(own);
    }
    put(own_name, &own)
}

pub(super) fn write_metadata(plan: &Plan, to: &Destination) -> Result<()> {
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
