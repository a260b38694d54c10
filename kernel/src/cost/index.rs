//! Where an imagined array's chunks lie, and what reading its index costs.

use std::collections::HashSet;

use chunkbench_report::grid::{Selection, grid_shape, linear};
use chunkbench_report::shape::{Dims, volume};

use crate::Result;
use crate::array::{Address, ChunkIndex, Fetcher};
use crate::layout::{Format, Layout};

/// A node of HDF5's B-tree has room for this many children, and keeps this many when it splits.
const NODE_ROOM: u64 = 64;
const NODE_KEPT: u64 = 57;
/// As in the reader: the whole index is listed unless under this part of the chunks is wanted.
const LOOKUP_COST: u64 = 8;
/// With more cells than this in a selection, they are taken to be new without looking.
const TRACKED: u64 = 4096;

/// Chunks of one stored size, side by side in the order in which we write them.
pub(super) struct Addresses {
    pub(super) layout: Layout,
    pub(super) shape: Dims,
    pub(super) stored: u64,
}

impl ChunkIndex for Addresses {
    fn load(&self, _: &[Selection], _: &Fetcher) -> Result<()> {
        Ok(())
    }

    fn locate(&self, cell: &[u64]) -> Result<Option<Address>> {
        let chunk = self.layout.chunks.as_ref().unwrap_or(&self.shape);
        let (grid, inner) =
            (grid_shape(&self.shape, chunk), grid_shape(self.layout.shards.as_ref().unwrap_or(&self.shape), chunk));
        let (object, within): (Dims, Dims) =
            cell.iter().zip(&inner).map(|(index, length)| (index / length, index % length)).unzip();
        // A shard at the edge holds only the chunks that lie inside the array.
        let held: Dims = (0..cell.len()).map(|axis| inner[axis].min(grid[axis] - object[axis] * inner[axis])).collect();
        let start = linear(&within, &held) * self.stored;
        let key = linear(&object, &grid_shape(&grid, &inner)).to_string().into();
        Ok(Some(Address { key, range: Some(start..start + self.stored), skipped: 0 }))
    }
}

/// The parts of a chunk index that a sample has read so far.
pub(super) struct IndexReads {
    layout: Layout,
    shape: Dims,
    /// Shards, or nodes of the B-tree with their level.
    known: HashSet<(usize, u64)>,
    read: u64,
}

impl IndexReads {
    pub(super) fn new(layout: Layout, shape: &[u64]) -> Self {
        Self { layout, shape: shape.into(), known: HashSet::new(), read: 0 }
    }

    /// The requests and bytes that locating these selections' chunks adds.
    pub(super) fn load(&mut self, selections: &[Selection]) -> (f64, f64) {
        let Some(chunk) = self.layout.chunks.clone() else { return (0.0, 0.0) };
        let cell = self.layout.shards.clone().unwrap_or(chunk.clone());
        let grid = grid_shape(&self.shape, &cell);
        let wanted = selections.iter().fold(0, |sum: u64, selection| sum.saturating_add(selection.cell_count(&cell)));
        let places = || {
            selections.iter().flat_map(|step| {
                step.cells(&step.positions(), &cell).iter().map(|(at, _)| linear(&at, &grid)).collect::<Vec<_>>()
            })
        };
        let (before, known) = (self.read, self.known.len());
        let (all, size) = if self.layout.shards.is_some() {
            if wanted <= TRACKED {
                self.known.extend(places().map(|place| (0, place)));
            }
            (volume(&grid), 16 * volume(&grid_shape(&cell, &chunk)) + 4)
        } else if self.layout.format == Format::Hdf5 {
            let nodes = |children: u64| 1 + children.saturating_sub(NODE_ROOM).div_ceil(NODE_KEPT);
            let levels: Vec<u64> =
                std::iter::successors(Some(nodes(volume(&grid))), |&count| (count > 1).then(|| nodes(count))).collect();
            let (all, size) =
                (levels.iter().sum::<u64>(), 24 + 8 * NODE_ROOM + (NODE_ROOM + 1) * 8 * (self.shape.len() as u64 + 2));
            if let Some(page) = self.layout.hdf5_page {
                // The first page came with opening the file.
                self.read = (all * size) / page;
                return ((self.read - before) as f64, ((self.read - before) * page) as f64);
            }
            if wanted.saturating_mul(LOOKUP_COST) >= volume(&grid) {
                self.read = all;
            } else if wanted <= TRACKED {
                for mut place in places() {
                    self.known.extend(levels.iter().enumerate().map(|(level, count)| {
                        place = (place / NODE_KEPT).min(count - 1);
                        (level, place)
                    }));
                }
            }
            (all, size)
        } else {
            return (0.0, 0.0);
        };
        self.read = (self.read + if wanted <= TRACKED { (self.known.len() - known) as u64 } else { wanted }).min(all);
        ((self.read - before) as f64, (self.read - before) as f64 * size as f64)
    }
}
