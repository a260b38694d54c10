//! A large box of values in memory.

use std::ops::Range;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, cell_region, extent, overlap};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::array::copy_box;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::workspace::Workspace;

use super::DenseSource;
use super::passes::{USUAL_BLOCK_BYTES, cells_in, grow, pieces, values_before};
use super::slab::{SLAB_CHUNKS, Slab};
use crate::Result;

/// A box that is held as tiles, one after another and each in C order, since that is how it was read.
pub(crate) struct Block {
    pub region: Region,
    pub(super) dtype: Dtype,
    /// The grid that cuts it into tiles.
    tile: Dims,
    bytes: Buffer,
}

impl Block {
    /// Room for blocks of up to this many values.
    pub(crate) fn with_room(values: u64, dtype: Dtype) -> Self {
        Self {
            region: Region::new(),
            dtype,
            tile: Dims::new(),
            bytes: Buffer::with_len(dtype.bytes(values) as usize),
        }
    }

    /// A slab as a block of one tile.
    pub(crate) fn of(Slab { region, bytes }: Slab, dtype: Dtype) -> Self {
        Self {
            tile: region.iter().map(|range| range.end).collect(),
            region,
            dtype,
            bytes,
        }
    }

    /// Makes it another box, and gives each tile with the memory that its values must go to.
    pub(super) fn reset(
        &mut self,
        region: &[Range<u64>],
        tile: &[u64],
    ) -> Vec<(Region, &mut [u8])> {
        (self.region, self.tile) = (region.into(), tile.into());
        let size = |region: &[Range<u64>]| self.dtype.bytes(volume(&extent(region))) as usize;
        let mut rest = self.bytes.reset(size(region));
        let with_memory = |tile: Region| {
            let own;
            (own, rest) = std::mem::take(&mut rest).split_at_mut(size(&tile));
            (tile, own)
        };
        pieces(region, tile).map(with_memory).collect()
    }

    /// Reads a box of a source, and shows each tile as it comes.
    pub(crate) fn read(
        &mut self,
        source: &dyn DenseSource,
        region: &[Range<u64>],
        workspace: &Workspace,
        visit: &mut (impl FnMut(&[Range<u64>], &[u8]) + ?Sized),
    ) -> Result<()> {
        // A tile keeps all workers busy, and is read soon enough for a stop to be noticed.
        let (grain, workers) = (source.grain(), workspace.pool.current_num_threads() as u64);
        let most = (USUAL_BLOCK_BYTES / self.dtype.size() as u64)
            .max(volume(&grain).saturating_mul(workers.max(workspace.most_in_flight() as u64)));
        let most = if volume(&grain) > 1 {
            most.min(volume(&grain).saturating_mul(SLAB_CHUNKS))
        } else {
            most
        };
        // Its size follows the box, and its grid starts where the array does, as the source's chunks do.
        let lengths = extent(region);
        let mut tile = grow(&grain, &lengths, &lengths, most, false);
        for (axis, length) in tile
            .iter_mut()
            .enumerate()
            .filter(|(axis, length)| **length >= lengths[*axis])
        {
            *length = region[axis].end;
        }
        for (tile, memory) in self.reset(region, &tile) {
            workspace.stop.check()?;
            source.read(&tile, memory)?;
            visit(&tile, memory);
        }
        Ok(())
    }

    /// Copies what it has of a box into `out`, which holds that box in C order.
    pub(crate) fn copy_out(&self, region: &[Range<u64>], out: &mut [u8]) {
        let Some(shared) = overlap(region, &self.region) else {
            return;
        };
        for tile in cells_in(&shared, &self.tile)
            .filter_map(|cell| overlap(&cell_region(&cell, &self.tile), &self.region))
        {
            let start = self.dtype.bytes(values_before(&self.region, &tile)) as usize;
            copy_box(self.dtype, (&self.bytes[start..], &tile), (out, region));
        }
    }

    /// A part of it in C order.
    pub(crate) fn slab(&self, region: Region) -> Slab {
        let mut slab = Slab::new(region, self.dtype);
        self.copy_out(&slab.region, &mut slab.bytes);
        slab
    }
}
