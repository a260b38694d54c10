//! Finds the chunks of an array that has only a few.

use chunkbench_model::grid::{Region, cell_region, grid_shape, unravel};
use chunkbench_model::shape::volume;

use super::bytes::{Cursor, FileBytes};
use super::object::{PlainArray, ValuesAt};

/// The most chunks of such an array. They are fetched one after another.
const MOST_CHUNKS: u64 = 8;
/// How a B-tree of chunks begins if it is a single node: its mark, its type and its level.
const LEAF_START: &[u8] = b"TREE\x01\x00";
/// The bytes of that start, of the number of entries, and of the addresses of two neighbours.
const NODE_HEADER_BYTES: u64 = 24;

/// One stored chunk.
pub(crate) struct PlainChunk {
    /// Its range along each axis, which may reach past the array's edge.
    pub(crate) region: Region,
    pub(crate) address: u64,
    pub(crate) len: u64,
    /// A bit for each filter that it was stored without.
    pub(crate) skipped: u32,
}

/// Returns an array's chunks, if they are few and all were written. `chunk` is their shape, and
/// `chunk_bytes` their size without filters.
pub(crate) fn few_chunks(
    file: &FileBytes,
    array: &PlainArray,
    chunk: &[u64],
    chunk_bytes: u64,
) -> Option<Vec<PlainChunk>> {
    let grid = grid_shape(&array.shape, chunk);
    let count = volume(&grid);
    let regions = (0..count).map(|place| cell_region(&unravel(place, &grid), chunk));
    match array.values_at {
        ValuesAt::OneChunk {
            address,
            len,
            skipped,
        } if count == 1 => {
            let with_region = |region| PlainChunk {
                region,
                address,
                len: len.unwrap_or(chunk_bytes),
                skipped,
            };
            Some(regions.map(with_region).collect())
        }
        ValuesAt::Tree(address) if count <= MOST_CHUNKS => {
            // An entry has a length, a filter mask, a start on each axis, a zero, and an address.
            let entry_bytes = 8 * (chunk.len() as u64 + 3);
            let node = file.read(address, NODE_HEADER_BYTES + count * entry_bytes)?;
            let listed = Cursor(node.strip_prefix(LEAF_START)?).number(2)?;
            if listed != count {
                return None;
            }
            let mut entries = Cursor(&node[NODE_HEADER_BYTES as usize..]);
            regions
                .map(|region| next_entry(&mut entries, region))
                .collect()
        }
        _ => None,
    }
}

/// Takes the next entry of a B-tree's node, which must be that of the chunk with this region.
fn next_entry(entries: &mut Cursor, region: Region) -> Option<PlainChunk> {
    let len = entries.number(4)?;
    let skipped = entries.number(4)? as u32;
    for start in region.iter().map(|range| range.start).chain([0]) {
        if entries.number(8)? != start {
            return None;
        }
    }
    Some(PlainChunk {
        region,
        address: entries.number(8)?,
        len,
        skipped,
    })
}
