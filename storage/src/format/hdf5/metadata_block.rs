//! Reserves room at the start of a netCDF-4 file for all of its metadata.
//!
//! A reader on a server then gets every chunk's address with its first request, and CMIP7 requires
//! it. libhdf5 must know the size beforehand, so that is estimated here, a little too high.

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{ArrayMeta, Attribute, AttributeValue, DatasetMeta};
use chunkbench_model::grid::grid_shape;
use chunkbench_model::shape::volume;
use chunkbench_model::units::{KIB, MIB};

/// The most that is reserved. A larger index is best read in parts anyway.
const MOST_BYTES: u64 = 4 * MIB;
/// The room for the superblock and the root's links.
const FILE_BYTES: u64 = 4 * KIB;
/// The room for the header of a group or an array, and for the index of its attributes.
const NODE_BYTES: u64 = 2 * KIB;
/// The room for an attribute's type and shape.
const ATTRIBUTE_BYTES: u64 = 80;
/// The chunks that one node of a chunk index has room for. A node that was split is half full.
const CHUNKS_IN_A_NODE: u64 = 64;

/// Returns the most bytes that the index of an array's chunks takes, as a version 1 B-tree.
fn index_bytes(array: &ArrayMeta) -> u64 {
    let Some(chunk) = &array.layout.chunks else {
        return 0;
    };
    let chunks = volume(&grid_shape(&array.shape, chunk));
    let key_bytes = 8 * (array.shape.len() as u64 + 2);
    let node_bytes = 24 + key_bytes + CHUNKS_IN_A_NODE * (key_bytes + 8);
    let mut level = chunks;
    let mut nodes = 1;
    while level > CHUNKS_IN_A_NODE {
        level = level.div_ceil(CHUNKS_IN_A_NODE / 2);
        nodes += level;
    }
    nodes.saturating_mul(node_bytes)
}

/// Returns the room for an attribute. The heap that holds many of them doubles when it is full.
fn attribute_bytes(attribute: &Attribute) -> u64 {
    let value_bytes = match &attribute.value {
        AttributeValue::Typed {
            values: Values::Packed(bytes),
            ..
        } => bytes.len(),
        _ => 0,
    };
    2 * (ATTRIBUTE_BYTES + (attribute.name.len() + value_bytes) as u64)
}

/// Returns the bytes to reserve, or `None` if the dataset is not netCDF, has pages, or has too much
/// metadata.
pub(super) fn size_for(dataset: &DatasetMeta) -> Option<u64> {
    let attributes = || dataset.nodes.iter().flat_map(|node| &node.attributes);
    let is_netcdfs = |attribute: &Attribute| {
        ["_NCProperties", "_Netcdf4Dimid", "_nc3_strict"].contains(&&*attribute.name)
    };
    if dataset.hdf5_page.is_some() || !attributes().any(is_netcdfs) {
        return None;
    }
    let headers =
        NODE_BYTES * dataset.nodes.len() as u64 + attributes().map(attribute_bytes).sum::<u64>();
    let indexes = dataset.arrays().map(|(_, array)| index_bytes(array));
    let bytes = indexes.fold(FILE_BYTES + headers, u64::saturating_add);
    (bytes <= MOST_BYTES).then_some(bytes)
}
