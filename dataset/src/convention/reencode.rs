//! Changes a dataset's metadata so that one array becomes dense, CSR or CSC. The values are
//! converted elsewhere.
//!
//! The parts of a sparse matrix are the three arrays in its group: `data`, `indices` and `indptr`.
//! A dense array is its own only part.

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::dataset::{
    ArrayMeta, Attribute, AttributeValue, DatasetMeta, Link, Node, NodeKind,
};
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::join;
use chunkbench_storage::format::shown;

use super::anndata;
use super::arrays::{LogicalArray, logical};
use super::tree::NodeIndex;
use crate::{Error, Result};

/// Gives an array another encoding, and returns the paths of its new stored arrays. `parts`
/// describe those arrays: the dense array itself, or `data`, `indices` and `indptr`.
///
/// The array keeps its place in its group, and the attributes that do not state its encoding.
pub(crate) fn reencode(
    dataset: &mut DatasetMeta,
    path: &str,
    encoding: Encoding,
    parts: Vec<ArrayMeta>,
) -> Result<Vec<String>> {
    let tree = NodeIndex::new(dataset);
    let found = tree
        .node(path)
        .and_then(|node| Some((node, logical(&tree, node)?)));
    let (node, old) = found.ok_or_else(|| {
        Error::invalid(format!("it has no array {}", shown(path)))
            .with_fix("`chunkbench inspect` lists them")
    })?;
    if encoding == old.layout.encoding {
        // Paired from the end, since MATLAB's matrix of zeros has only `indptr`.
        for (path, part) in old.parts.iter().rev().zip(parts.into_iter().rev()) {
            if let Some(node) = dataset.nodes.iter_mut().find(|node| node.path == *path) {
                node.kind = NodeKind::Array(part.into());
            }
        }
        return Ok(old.parts);
    }
    if let Some(why) = obstacle(dataset, &tree, node, &old, encoding) {
        let cause = format!("{} cannot become {encoding}: {why}", shown(path));
        let fix = format!(
            "keep it {}: leave out --encoding, or choose other arrays",
            old.layout.encoding
        );
        return Err(Error::invalid(cause).with_fix(fix));
    }
    // The first new node is the dense array, or the matrix's group. The parts follow that group.
    let mut new = anndata::nodes(path, &old.shape, encoding, parts);
    let h5sparse = anndata::h5sparse_attributes(&tree, path, &old.shape, encoding, dataset.format);
    if let Some(attributes) = h5sparse {
        new[0].attributes = attributes;
    }
    new[0]
        .attributes
        .extend(own_attributes(node, old.layout.encoding).cloned());
    for part in &mut new[1..] {
        part.attributes = tree
            .node(&part.path)
            .map(|old| old.attributes.clone())
            .unwrap_or_default();
    }
    let paths = new
        .iter()
        .filter(|node| node.array().is_some())
        .map(|node| node.path.clone())
        .collect();
    dataset
        .nodes
        .retain(|node| node.path == path || !old.parts.contains(&node.path));
    let place = dataset
        .nodes
        .iter()
        .take_while(|node| node.path != path)
        .count();
    dataset.nodes.splice(place..=place, new);
    Ok(paths)
}

/// Returns a node's attributes, except those that state its encoding.
fn own_attributes(node: &Node, encoding: Encoding) -> impl Iterator<Item = &Attribute> {
    node.attributes
        .iter()
        .filter(move |attribute| !anndata::markers(encoding).contains(&&*attribute.name))
}

/// Explains what would break or be lost if the array `old` got the new encoding. Returns `None` if
/// the change is safe.
fn obstacle(
    dataset: &DatasetMeta,
    tree: &NodeIndex,
    node: &Node,
    old: &LogicalArray,
    encoding: Encoding,
) -> Option<String> {
    if let Some(convention) = old.encoding_fixed_by {
        return Some(format!(
            "readers of {convention} know it only as {}",
            old.layout.encoding
        ));
    } else if old.shape.len() != 2 {
        return Some(format!(
            "its shape is {}, and a sparse matrix has two axes",
            join(&old.shape)
        ));
    } else if old.data_type.number().is_none() {
        return Some("it holds no integers or floats".into());
    }
    let is_taken = |attribute: &&Attribute| anndata::markers(encoding).contains(&&*attribute.name);
    if let Some(attribute) = own_attributes(node, old.layout.encoding).find(is_taken) {
        return Some(format!(
            "its attribute {} would be replaced",
            attribute.name
        ));
    }
    // A dense array has no members, so the members of the matrix's group would be removed.
    let removed = if encoding == Encoding::Dense {
        tree.members(&old.path)
    } else {
        &[]
    };
    for member in removed {
        if !old.parts.contains(&member.path) {
            return Some(format!("{} would be lost", member.path));
        } else if let Some(attribute) = own_attributes(member, Encoding::Dense).next() {
            return Some(format!(
                "the attribute {} of {} would be lost",
                attribute.name, member.path
            ));
        }
    }
    let referrer = dataset
        .nodes
        .iter()
        .find(|other| uses_parts(tree, other, old))?;
    Some(format!(
        "{} points into it as it is stored now",
        shown(&referrer.path)
    ))
}

/// Returns whether a node links or refers to stored arrays that re-encoding `array` would change or
/// remove.
fn uses_parts(tree: &NodeIndex, node: &Node, array: &LogicalArray) -> bool {
    let is_part = |path: &String| *path != array.path && array.parts.contains(path);
    let refers = |attribute: &Attribute| match &attribute.value {
        AttributeValue::Typed {
            values: Values::Each(values),
            ..
        } => values.iter().any(|value| match value {
            Value::Reference(path, region) => {
                is_part(path) || region.is_some() && *path == array.path
            }
            _ => false,
        }),
        _ => false,
    };
    if node.attributes.iter().any(refers) {
        return true;
    }
    match &node.kind {
        NodeKind::Link(Link::Hard(_) | Link::Soft(_)) => {
            tree.follow(&node.path).is_some_and(|to| is_part(&to.path))
        }
        // The targets of region references are among the array's values, which are not read here.
        NodeKind::Array(other) => other.data_type == DataType::RegionReference,
        _ => false,
    }
}
