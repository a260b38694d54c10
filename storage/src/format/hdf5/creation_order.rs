//! Orders the nodes of a new HDF5 file, so that each is made after the nodes that it points to.
//!
//! A node is a group, an array, a link or a named type.

use std::collections::{HashMap, HashSet};

use chunkbench_model::data_type::Value;
use chunkbench_model::dataset::{DatasetMeta, Link, Node, NodeKind};

/// Returns the nodes in the order in which to create them. That is the dataset's own order, except
/// that a node comes after those that it needs.
///
/// A hard link needs its target. An array needs any node that its fill value refers to, since the
/// fill value is set at creation. For example, MATLAB fills cell arrays with a reference to a node
/// that may come later.
pub(super) fn creation_order(dataset: &DatasetMeta) -> Vec<&Node> {
    let mut order = Vec::with_capacity(dataset.nodes.len());
    let mut made = HashSet::new();
    // The nodes that wait, by the path of the node that they wait for.
    let mut waiting = HashMap::<&str, Vec<&Node>>::new();
    // A stack of the nodes that are still to be tried. It is reversed, so that the first node is on
    // top.
    let mut left: Vec<&Node> = dataset.nodes.iter().rev().collect();
    while let Some(node) = left.pop() {
        if let Some(needed) = needs(node).into_iter().find(|path| !made.contains(path)) {
            waiting.entry(needed).or_default().push(node);
            continue;
        }
        order.push(node);
        made.insert(node.path.as_str());
        if let Some(released) = waiting.remove(node.path.as_str()) {
            left.extend(released.into_iter().rev());
        }
    }
    // The rest need a node that does not exist. Trying to make them gives the error.
    order.extend(
        dataset
            .nodes
            .iter()
            .filter(|node| !made.contains(node.path.as_str())),
    );
    order
}

/// Returns the paths of the nodes that must exist before this one is made, apart from its parent
/// group.
fn needs(node: &Node) -> Vec<&str> {
    match &node.kind {
        NodeKind::Link(Link::Hard(target)) => vec![target],
        NodeKind::Array(array) => array.fill.iter().flat_map(referenced).collect(),
        _ => Vec::new(),
    }
}

/// Returns the paths that the references in a value point to.
fn referenced(value: &Value) -> Vec<&str> {
    match value {
        Value::Reference(path, _) => vec![path],
        Value::Items(items) => items.iter().flat_map(referenced).collect(),
        Value::Bytes(_) | Value::Null => Vec::new(),
    }
}
