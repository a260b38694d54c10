//! Where an imagined array's chunks lie, and what reading its index costs.

use std::collections::HashSet;

use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Selection, grid_shape, linear, nest};
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::array::{Address, ChunkIndex, Fetcher};
use chunkbench_storage::format::{LOOKUP_COST, NODE_KEPT};

use crate::Result;

/// A node of HDF5's B-tree has room for this many children.
const NODE_ROOM: u64 = 64;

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
        let (grid, inner) = (
            grid_shape(&self.shape, chunk),
            grid_shape(self.layout.shards.as_ref().unwrap_or(&self.shape), chunk),
        );
        let (object, within) = nest(cell, &inner);
        // A shard at the edge holds only the chunks that lie inside the array.
        let held: Dims = (0..cell.len())
            .map(|axis| inner[axis].min(grid[axis] - object[axis] * inner[axis]))
            .collect();
        let start = linear(&within, &held) * self.stored;
        let key = linear(&object, &grid_shape(&grid, &inner))
            .to_string()
            .into();
        Ok(Some(Address {
            key,
            range: Some(start..start + self.stored),
            skipped: 0,
        }))
    }
}

/// The parts of a chunk index that a sample has read so far.
pub(super) struct IndexReads {
    layout: Layout,
    shape: Dims,
    /// Shards, or nodes of the B-tree with their level.
    known: HashSet<(usize, u64)>,
    read: f64,
    /// How many more cells are followed one by one. After them, what is new follows from chance.
    effort: u64,
}

impl IndexReads {
    pub(super) fn new(layout: Layout, shape: &[u64], effort: u64) -> Self {
        Self {
            layout,
            shape: shape.into(),
            known: HashSet::new(),
            read: 0.0,
            effort,
        }
    }

    /// The requests and bytes that locating these selections' chunks adds.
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
        let (grid, last) = (grid_shape(&self.shape, cell), cell.len() - 1);
        // How many parts each level of the index has, how many cells share one, and the size of one.
        let (levels, sharing, size) = if shards.is_some() {
            (
                vec![volume(&grid)],
                1,
                16 * volume(&grid_shape(cell, chunk)) + 4,
            )
        } else if *format == FormatName::Hdf5 {
            let nodes = |children: u64| 1 + children.saturating_sub(NODE_ROOM).div_ceil(NODE_KEPT);
            let levels = std::iter::successors(Some(nodes(volume(&grid))), |&count| {
                (count > 1).then(|| nodes(count))
            });
            (
                levels.collect(),
                NODE_KEPT,
                24 + 8 * NODE_ROOM + (NODE_ROOM + 1) * 8 * (self.shape.len() as u64 + 2),
            )
        } else {
            return (0.0, 0.0);
        };
        let (all, before) = (levels.iter().sum::<u64>(), self.read);
        if let Some(page) = hdf5_page {
            // The first page came with opening the file.
            self.read = (all * size / page) as f64;
            return (self.read - before, (self.read - before) * *page as f64);
        }

        let wanted = selections.iter().fold(0, |sum: u64, selection| {
            sum.saturating_add(selection.cell_count(cell))
        });
        if shards.is_none() && wanted.saturating_mul(LOOKUP_COST) >= volume(&grid) {
            self.read = all as f64;
        } else if let Some(effort) = self.effort.checked_sub(wanted) {
            let known = self.known.len();
            for selection in selections {
                for (at, _) in selection.cells(&selection.positions(), cell).iter() {
                    let mut place = linear(&at, &grid);
                    self.known
                        .extend(levels.iter().enumerate().map(|(level, count)| {
                            place = (place / sharing).min(count - 1);
                            (level, place)
                        }));
                }
            }
            (self.effort, self.read) = (effort, self.read + (self.known.len() - known) as f64);
        } else {
            let side_by_side =
                |step: &Selection| step.0[last].cell_count(0..step.0[last].count(), cell[last]);
            let parts =
                wanted as f64 / selections.first().map_or(1, side_by_side).clamp(1, sharing) as f64;
            (self.effort, self.read) = (0, self.read + parts * (1.0 - self.read / all as f64));
        }
        self.read = self.read.min(all as f64);
        (self.read - before, (self.read - before) * size as f64)
    }
}
