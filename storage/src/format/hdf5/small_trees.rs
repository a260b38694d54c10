//! Finds the parts of a dataset that libhdf5 can copy from the original in one call, with all their
//! attributes and values. That is several times as fast as making each object, if they are small.
//!
//! A *tree* is a node with all that is below it. The *original* is the HDF5 file that is copied.

use std::collections::{HashMap, HashSet};

use chunkbench_model::data_type::DataType;
use chunkbench_model::dataset::{ArrayMeta, DatasetMeta, Node, NodeKind};
use chunkbench_model::shape::volume;
use chunkbench_model::units::{KIB, MIB};

use super::Hdf5File;
use super::links::MANY_PATHS;
use super::nodes::points_to_others;
use crate::format::VALUE_OVERHEAD_BYTES;
use crate::store::split;

/// Larger arrays are copied with fewer requests by our own code.
const LARGEST_ARRAY_BYTES: u64 = 256 * KIB;
/// One call cannot be stopped, so this bounds its work.
const LARGEST_TREE_BYTES: u64 = 128 * MIB;
/// Copying one node takes about as long as copying this many bytes.
const NODE_BYTES: u64 = 4 * KIB;
/// libhdf5 goes down a tree by recursion.
const DEEPEST: usize = 32;

/// Returns the size of an array's values, if they are few and libhdf5's copy keeps them.
fn bytes_of_values(path: &str, array: &ArrayMeta, original: &Hdf5File) -> Option<u64> {
    if array.is_within(LARGEST_ARRAY_BYTES) {
        return Some(volume(&array.shape) * array.data_type.packed_size()?);
    }
    // A text as a fill value is an address that would be copied as it is.
    let is_few_texts = matches!(array.data_type, DataType::Text(_))
        && array.fill.is_none()
        && array.layout.chunks.is_none()
        && volume(&array.shape) <= LARGEST_ARRAY_BYTES / VALUE_OVERHEAD_BYTES;
    let object = original.plain_object(path).filter(|_| is_few_texts)?;
    let plain = original.plain.as_ref()?;
    let bytes = plain.memory_of_texts(object.array.as_ref()?)?;
    (bytes <= LARGEST_ARRAY_BYTES).then_some(bytes)
}

/// Returns the work of copying a node alone, in bytes, or `None` if libhdf5's copy would not do.
fn work_of(node: &Node, original: &Hdf5File) -> Option<u64> {
    let value_bytes = match &node.kind {
        NodeKind::Group => 0,
        NodeKind::Array(array) => bytes_of_values(&node.path, array, original)?,
        _ => return None,
    };
    let is_copyable = !points_to_others(node)
        && node.path.matches('/').count() < DEEPEST
        && original.plain_object(&node.path)?.survives_copying;
    is_copyable.then_some(NODE_BYTES + value_bytes)
}

/// Returns the paths of all nodes in such trees. `unchanged` has the nodes whose trees are just as
/// in the original. The root is never among them.
///
/// A dataset with few nodes has none, so that its headers come before all values.
pub(super) fn find<'a>(
    dataset: &'a DatasetMeta,
    original: &Hdf5File,
    unchanged: &HashSet<&str>,
) -> HashSet<&'a str> {
    let mut found = HashSet::new();
    if dataset.nodes.len() <= MANY_PATHS {
        return found;
    }
    let mut work_below = HashMap::<&str, u64>::new();
    // Backwards, a group comes after its members.
    for node in dataset.nodes.iter().rev() {
        let path = node.path.as_str();
        let own_work = unchanged.contains(path).then(|| work_of(node, original));
        let work = own_work
            .flatten()
            .unwrap_or(u64::MAX)
            .saturating_add(work_below.remove(path).unwrap_or(0));
        if work <= LARGEST_TREE_BYTES && !path.is_empty() {
            found.insert(path);
        }
        let of_group = work_below.entry(split(path).0).or_default();
        *of_group = of_group.saturating_add(work);
    }
    found
}
