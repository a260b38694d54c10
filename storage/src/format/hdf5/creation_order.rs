//! The order in which the nodes of a new file are made.

use std::collections::{HashMap, HashSet};

use chunkbench_model::data_type::Value;
use chunkbench_model::dataset::{DatasetMeta, Link, Node, NodeKind};

/// The dataset's own order, except that a node waits for those that it needs. A fill value is set when its array is
/// made, and MATLAB fills cell arrays with a reference to a node that may come later.
pub(super) fn creation_order(dataset: &DatasetMeta) -> Vec<&Node> {
    let mut order = Vec::with_capacity(dataset.nodes.len());
    let mut made = HashSet::new();
    // By the path of the node that they wait for.
    let mut waiting = HashMap::<&str, Vec<&Node>>::new();
    let mut left: Vec<&Node> = dataset.nodes.iter().rev().collect();
    while let Some(node) = left.pop() {
        if let Some(needed) = needs(node).into_iter().find(|path| !made.contains(path)) {
            waiting.entry(needed).or_default().push(node);
            continue;
        }
        order.push(node);
        made.insert(node.path.as_str());
        left.extend(
            waiting
                .remove(node.path.as_str())
                .into_iter()
                .flatten()
                .rev(),
        );
    }
    // These need a node that never comes, and making them says which.
    order.extend(
        dataset
            .nodes
            .iter()
            .filter(|node| !made.contains(node.path.as_str())),
    );
    order
}

/// The paths of the nodes that must be there before this one is made, beside its group.
fn needs(node: &Node) -> Vec<&str> {
    match &node.kind {
        NodeKind::Link(Link::Hard(target)) => vec![target],
        NodeKind::Array(array) => array.fill.iter().flat_map(referenced).collect(),
        _ => Vec::new(),
    }
}

fn referenced(value: &Value) -> Vec<&str> {
    match value {
        Value::Reference(path, _) => vec![path],
        Value::Items(items) => items.iter().flat_map(referenced).collect(),
        Value::Bytes(_) | Value::Null => Vec::new(),
    }
}
