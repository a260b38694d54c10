//! Finding each node of one dataset, OLD, in the other, NEW. A node is a group, an array or a link.
//!
//! In every pair `[T; 2]`, OLD's item comes first and NEW's second. A `side` is an index into such
//! a pair.
//!
//! Two nodes that are matched with each other are *partners*. A *hard link* is a further name for a
//! node in an HDF5 file. A sparse matrix is a group whose *parts* are the arrays `data`, `indices`
//! and `indptr`.

use std::collections::{HashMap, HashSet};

use chunkbench_model::dataset::{DatasetMeta, Link, Node, NodeKind};
use chunkbench_storage::store::split;

use super::difference::Difference;
use crate::contents::words::describe_kind;
use crate::convention::{self, LogicalArray, NodeIndex};

/// Reads two nodes as matrices of numbers. Returns `None` unless both are such matrices, and at
/// least one is sparse.
pub(super) fn as_matrices(trees: &[NodeIndex; 2], nodes: [&Node; 2]) -> Option<[LogicalArray; 2]> {
    // A sparse matrix is a group, so two arrays are both dense.
    if nodes.iter().all(|node| node.array().is_some()) {
        return None;
    }
    let old = convention::logical(&trees[0], nodes[0])?;
    let new = convention::logical(&trees[1], nodes[1])?;
    (old.is_numbers() && new.is_numbers()).then_some([old, new])
}

/// Matches the items of two lists by name. A side that lacks a name has `None`. OLD's names come
/// first, in OLD's order.
pub(super) fn by_name<T>(sides: [Vec<&T>; 2], name: impl Fn(&T) -> &str) -> Vec<[Option<&T>; 2]> {
    let [old, new] = sides;
    let mut unmatched: HashMap<&str, &T> = new.iter().map(|&item| (name(item), item)).collect();
    let mut both: Vec<_> = old
        .into_iter()
        .map(|item| [Some(item), unmatched.remove(name(item))])
        .collect();
    both.extend(
        new.into_iter()
            .filter(|item| unmatched.contains_key(name(item)))
            .map(|item| [None, Some(item)]),
    );
    both
}

/// Walks both trees by name, and returns each pair of nodes once. The arrays inside a sparse matrix
/// are left out. A node without a partner is added to `differences`.
///
/// A node with hard links has several names. The first one that is listed counts as the node and
/// the others as links, and that order may differ between the datasets. So hard links are followed.
/// If two partners then have different paths, `renamed` maps OLD's path to NEW's.
pub(super) fn pair_nodes<'a>(
    datasets: [&'a DatasetMeta; 2],
    trees: &[NodeIndex<'a>; 2],
    differences: &mut Vec<Difference>,
    renamed: &mut HashMap<String, String>,
) -> Vec<[&'a Node; 2]> {
    // The walk starts at the root, and at each node without a parent, which Zarr allows.
    let tops = [0, 1].map(|side| {
        let is_top =
            |node: &&Node| node.path.is_empty() || trees[side].node(split(&node.path).0).is_none();
        datasets[side].nodes.iter().filter(is_top).collect()
    });
    // Pairs are pushed in reverse, so that they are popped in OLD's order.
    let mut stack: Vec<_> = by_name(tops, |node| &node.path).into_iter().rev().collect();
    let mut paired = Vec::new();
    // NEW's path for each paired node of OLD, and the set of those paths.
    let mut partners = HashMap::new();
    let mut taken = HashSet::new();
    while let Some(same_name) = stack.pop() {
        let mut record_difference = |what: &str| {
            let path = same_name[0].or(same_name[1]).map_or("", |node| &node.path);
            let kinds = same_name.map(|node| node.map(|node| describe_kind(&node.kind)));
            differences.push(Difference::new(path, what, kinds));
        };
        let [Some(old), Some(new)] = same_name else {
            record_difference("node");
            continue;
        };
        let nodes = [(old, &trees[0]), (new, &trees[1])].map(|(node, tree)| match &node.kind {
            NodeKind::Link(Link::Hard(target)) => tree.node(target).unwrap_or(node),
            _ => node,
        });
        let [old, new] = nodes.map(|node| &node.path);
        // A node that is met again must have the same partner as before.
        if partners.contains_key(old) || taken.contains(new) {
            if partners.get(old) != Some(&new) {
                record_difference("hard link");
            }
            continue;
        }
        partners.insert(old, new);
        taken.insert(new);
        if old != new {
            renamed.insert(old.clone(), new.clone());
        }
        paired.push(nodes);
        let matrices = as_matrices(trees, nodes);
        let members = [0, 1].map(|side| {
            let parts = matrices.as_ref().map_or(&[][..], |both| &both[side].parts);
            trees[side]
                .members(&nodes[side].path)
                .iter()
                .copied()
                .filter(|node| !parts.contains(&node.path))
                .collect()
        });
        stack.extend(
            by_name(members, |node| split(&node.path).1)
                .into_iter()
                .rev(),
        );
    }
    paired
}
