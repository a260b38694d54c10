//! Models the chunk index of an array that was never written: where its chunks would lie, and how
//! many requests it would take to find them.
//!
//! The index consists of *parts* that are read one by one: the nodes of a B-tree in HDF5, or the
//! index of each shard in Zarr. A *cell* is the unit that is looked up: a shard if the array has
//! shards, and otherwise a chunk.
//!
//! This serves to predict what reading a layout would cost without writing it. The *effort* is how
//! many cells are looked up exactly before the rest is estimated, which bounds the time of a
//! prediction.

use std::collections::HashSet;

use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Selection, grid_shape, linear, nest};
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::array::{ChunkAddress, ChunkIndex, Fetcher};
use chunkbench_storage::format::{LOOKUP_COST, NODE_KEPT};

use crate::Result;

/// A node of HDF5's B-tree has room for this many children.
const NODE_CAPACITY: u64 = 64;

/// A chunk index for an array that does not exist, on which our reader can plan its requests. It
/// computes each chunk's address, on the assumption that all chunks have the same stored size and
/// lie side by side in the order in which we write them.
pub(super) struct ComputedIndex {
    pub(super) layout: Layout,
    pub(super) shape: Dims,
    /// The size of every chunk after compression.
    pub(super) stored_chunk_bytes: u64,
}

impl ChunkIndex for ComputedIndex {
    /// Does nothing, since computed addresses need not be fetched.
    fn load(&self, _: &[Selection], _: &Fetcher) -> Result<()> {
        Ok(())
    }

    /// Returns the object and the byte range of the chunk whose coordinates in the grid of chunks
    /// are `cell`. Here a cell is always a chunk, even in a sharded array.
    fn locate(&self, cell: &[u64]) -> Result<Option<ChunkAddress>> {
        let chunk = self.layout.chunks.as_ref().unwrap_or(&self.shape);
        let grid = grid_shape(&self.shape, chunk);
        // Without shards, the whole array is treated as one object.
        let object_shape = self.layout.shards.as_ref().unwrap_or(&self.shape);
        let chunks_in_object = grid_shape(object_shape, chunk);
        let (object, within) = nest(cell, &chunks_in_object);
        // A shard at the edge holds only the chunks that lie inside the array.
        let chunks_stored: Dims = (0..cell.len())
            .map(|axis| {
                let length = chunks_in_object[axis];
                length.min(grid[axis] - object[axis] * length)
            })
            .collect();
        let start = linear(&within, &chunks_stored) * self.stored_chunk_bytes;
        // Nothing is fetched, so any key will do that tells the objects apart.
        let object_number = linear(&object, &grid_shape(&grid, &chunks_in_object));
        let key = object_number.to_string().into();
        Ok(Some(ChunkAddress {
            key,
            range: Some(start..start + self.stored_chunk_bytes),
            skipped: 0,
        }))
    }
}

/// Counts the requests and bytes that a reader spends on a chunk index. A reader caches each part
/// of the index, so this remembers which parts were read, and counts each only once.
pub(super) struct IndexReads {
    layout: Layout,
    shape: Dims,
    /// The level and the number of each part that is known to have been read.
    known: HashSet<(usize, u64)>,
    /// How many parts have been read. It is a fraction once it is estimated.
    parts_read: f64,
    /// How many more cells are looked up one by one. After that, the new parts are estimated.
    effort: u64,
}

impl IndexReads {
    pub(super) fn new(layout: Layout, shape: &[u64], effort: u64) -> Self {
        Self {
            layout,
            shape: shape.into(),
            known: HashSet::new(),
            parts_read: 0.0,
            effort,
        }
    }

    /// Marks the parts as read that are needed to find the chunks of these selections. Returns the
    /// requests and the bytes for those that had not been read before.
    pub(super) fn load(&mut self, selections: &[Selection]) -> (f64, f64) {
        let Layout {
            format,
            chunks: Some(chunk),
            shards,
            hdf5_page,
            ..
        } = &self.layout
        else {
            return (0.0, 0.0);
        };
        let cell = shards.as_ref().unwrap_or(chunk);
        let grid = grid_shape(&self.shape, cell);
        // How many parts each level of the index has, from the leaves up.
        let mut levels = Vec::new();
        // How many cells, or parts of the level below, one part covers.
        let fan_out;
        let part_bytes;
        if shards.is_some() {
            levels.push(volume(&grid));
            fan_out = 1;
            // A shard's index has an offset and a length of 8 bytes each for every chunk, and a
            // checksum of 4 bytes.
            part_bytes = 16 * volume(&grid_shape(cell, chunk)) + 4;
        } else if *format == FormatName::Hdf5 {
            // How many nodes it takes to hold this many children. The last node may be full, and
            // each of the others has the `NODE_KEPT` children that it kept when it split.
            let nodes =
                |children: u64| 1 + children.saturating_sub(NODE_CAPACITY).div_ceil(NODE_KEPT);
            // Each level has a node for every group of nodes below it, up to a single root.
            let level_above = |&count: &u64| (count > 1).then(|| nodes(count));
            let leaves = nodes(volume(&grid));
            levels.extend(std::iter::successors(Some(leaves), level_above));
            fan_out = NODE_KEPT;
            // A node has a header of 24 bytes, an address of 8 bytes for each child, and one key
            // more than it has children. A key has 8 bytes for the chunk's size and filter mask, 8
            // for its offset on each axis, and 8 for a last offset that is always zero.
            let key_bytes = 8 * (self.shape.len() as u64 + 2);
            part_bytes = 24 + 8 * NODE_CAPACITY + (NODE_CAPACITY + 1) * key_bytes;
        } else {
            // Without shards, Zarr finds a chunk by its key and has no index.
            return (0.0, 0.0);
        }
        let all_parts: u64 = levels.iter().sum();
        let before = self.parts_read;
        if let Some(page) = hdf5_page {
            // In a paged file, whole pages are read in place of parts. The first page came with
            // opening the file.
            self.parts_read = (all_parts * part_bytes / page) as f64;
            let added_pages = self.parts_read - before;
            return (added_pages, added_pages * *page as f64);
        }

        let wanted = selections.iter().fold(0, |sum: u64, selection| {
            sum.saturating_add(selection.cell_count(cell))
        });
        if shards.is_none() && wanted.saturating_mul(LOOKUP_COST) >= volume(&grid) {
            // With this many lookups, the reader lists the whole B-tree instead.
            self.parts_read = all_parts as f64;
        } else if let Some(effort) = self.effort.checked_sub(wanted) {
            let known = self.known.len();
            for selection in selections {
                for (position, _) in selection.cells(&selection.positions(), cell).iter() {
                    let mut number = linear(&position, &grid);
                    for (level, count) in levels.iter().enumerate() {
                        number = (number / fan_out).min(count - 1);
                        self.known.insert((level, number));
                    }
                }
            }
            self.effort = effort;
            self.parts_read += (self.known.len() - known) as f64;
        } else {
            // The effort is used up, so the new parts are estimated. Cells that are neighbours
            // along the last axis share a part, so the wanted cells lie in about `parts` parts.
            // Some of those were read before. For example, if a third of the whole index is still
            // unread, a third of `parts` is counted as new.
            let last = cell.len() - 1;
            let neighbours = selections.first().map_or(1, |selection| {
                let pick = &selection.0[last];
                pick.cell_count(0..pick.count(), cell[last])
            });
            let parts = wanted as f64 / neighbours.clamp(1, fan_out) as f64;
            self.effort = 0;
            self.parts_read += parts * (1.0 - self.parts_read / all_parts as f64);
        }
        self.parts_read = self.parts_read.min(all_parts as f64);
        let added = self.parts_read - before;
        (added, added * part_bytes as f64)
    }
}
