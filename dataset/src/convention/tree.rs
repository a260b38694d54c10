//! The [`Tree`] trait, through which the conventions look at a dataset's nodes. With it, each
//! convention is written once for an opened file and for a [`DatasetMeta`] in memory.
//!
//! A node is a group, an array or a link. A convention, such as AnnData or netCDF, says what the
//! nodes mean. Paths have no leading slash, so the root's path is empty.

use std::collections::HashMap;

use chunkbench_model::dataset::{DatasetMeta, Link, Node, NodeKind};
use chunkbench_model::shape::Dims;
use chunkbench_storage::format::{FormatReader, NodeSummary};
use chunkbench_storage::store::{child, split};
use serde_json::Value;

use super::attribute::as_read;

/// A longer chain of links is taken to be a cycle.
const MAX_LINKS: usize = 16;

/// Returns the paths of the groups that contain a node, from its parent up to the root. For `a/b/c`
/// these are `a/b`, `a` and the empty path. The root itself has none.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    let path_and_ancestors = std::iter::successors(Some(path), |path| match *path {
        "" => None,
        below_root => Some(split(below_root).0),
    });
    path_and_ancestors.skip(1)
}

/// Looks up a dataset's nodes by their paths. A node that cannot be read counts as absent, and the
/// damage is reported when that node is opened.
pub trait Tree {
    /// Returns whether there is a node of any kind at a path.
    fn has(&self, path: &str) -> bool;

    /// Returns the shape of a dense array.
    fn shape(&self, path: &str) -> Option<Dims>;

    /// Returns the paths of a group's members.
    fn children(&self, path: &str) -> Vec<String>;

    /// Returns the value of a node's attribute, if JSON can hold it.
    fn json(&self, path: &str, name: &str) -> Option<Value>;

    /// Returns the names that the format itself gives to an array's axes, or none.
    fn own_axes(&self, path: &str) -> Vec<String>;

    /// Returns the value of a node's attribute, if that is one text.
    fn text(&self, path: &str, name: &str) -> Option<String> {
        Some(self.json(path, name)?.as_str()?.to_owned())
    }
}

impl Tree for Box<dyn FormatReader> {
    fn has(&self, path: &str) -> bool {
        matches!(self.node(path), Ok(Some(_)))
    }

    fn shape(&self, path: &str) -> Option<Dims> {
        if let Ok(Some(NodeSummary::Array(array))) = self.node(path) {
            Some(array.shape)
        } else {
            None
        }
    }

    fn children(&self, path: &str) -> Vec<String> {
        self.members(path)
            .unwrap_or_default()
            .iter()
            .map(|name| child(path, name))
            .collect()
    }

    /// Returns the value of a node's attribute, if JSON can hold it.
    fn json(&self, path: &str, name: &str) -> Option<Value> {
        self.attribute(path, name)
    }

    /// Returns the names that the format itself gives to an array's axes, or none.
    fn own_axes(&self, path: &str) -> Vec<String> {
        self.axes(path)
    }
}

/// An index of a dataset's nodes in memory, for quick lookup by path.
pub struct NodeIndex<'a> {
    nodes: HashMap<&'a str, &'a Node>,
    /// The members of each group, by the group's path.
    members: HashMap<&'a str, Vec<&'a Node>>,
}

impl<'a> NodeIndex<'a> {
    /// Indexes all nodes of a dataset.
    pub fn new(dataset: &'a DatasetMeta) -> Self {
        let mut members = HashMap::<_, Vec<_>>::new();
        for node in dataset.nodes.iter().filter(|node| !node.path.is_empty()) {
            members.entry(split(&node.path).0).or_default().push(node);
        }
        Self {
            nodes: dataset
                .nodes
                .iter()
                .map(|node| (node.path.as_str(), node))
                .collect(),
            members,
        }
    }

    /// Returns the node at a path. Links are not followed.
    pub fn node(&self, path: &str) -> Option<&'a Node> {
        self.nodes.get(path).copied()
    }

    /// Returns the members of a group, in the order of the dataset.
    pub fn members(&self, path: &str) -> &[&'a Node] {
        self.members.get(path).map_or(&[], Vec::as_slice)
    }

    /// Returns the node at a path or, if that is a link inside the dataset, the one that it leads
    /// to.
    pub fn follow(&self, path: &str) -> Option<&'a Node> {
        let mut node = self.node(path)?;
        for _ in 0..MAX_LINKS {
            node = match &node.kind {
                NodeKind::Link(Link::Hard(target)) => self.node(target)?,
                NodeKind::Link(Link::Soft(target)) => match target.strip_prefix('/') {
                    Some(absolute) => self.node(absolute)?,
                    None => self.node(&child(split(&node.path).0, target))?,
                },
                _ => return Some(node),
            };
        }
        None
    }
}

impl Tree for NodeIndex<'_> {
    fn has(&self, path: &str) -> bool {
        self.nodes.contains_key(path)
    }

    fn shape(&self, path: &str) -> Option<Dims> {
        Some(self.follow(path)?.array()?.shape.clone())
    }

    fn children(&self, path: &str) -> Vec<String> {
        self.members(path)
            .iter()
            .map(|node| node.path.clone())
            .collect()
    }

    /// Returns the value of a node's attribute, if JSON can hold it.
    fn json(&self, path: &str, name: &str) -> Option<Value> {
        as_read(self.node(path)?.attribute(name)?)
    }

    /// Returns the names that the format itself gives to an array's axes, or none.
    fn own_axes(&self, path: &str) -> Vec<String> {
        self.node(path)
            .and_then(Node::array)
            .map(|array| array.axes.clone())
            .unwrap_or_default()
    }
}
