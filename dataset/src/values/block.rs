//! A block: a large box of an array's values in memory, which is reused from one box to the next. A
//! box is a range of indices along each axis.
//!
//! A block is read in smaller boxes, called tiles. A tile is a multiple of the source's read unit:
//! the smallest box that the source can read without reading more, usually a chunk.
//!
//! A *source* is the reader of the array's values, such as the user's file.

use std::ops::Range;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, cell_region, extent, overlap};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::array::copy_box;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::workspace::Workspace;

use super::DenseSource;
use super::passes::USUAL_BLOCK_BYTES;
use super::slab::{SLAB_CHUNKS, Slab};
use super::tiling::{cells_in, grow, pieces, values_before};
use crate::Result;

/// A box of values that is held as smaller boxes, called tiles, since that is how it was read. The
/// tiles lie one after another, and each is in C order.
pub(crate) struct ValueBlock {
    /// The box of the array that the block holds now.
    pub region: Region,
    pub(super) dtype: Dtype,
    /// The cell size of the grid that cuts the box into tiles. The grid starts at the array's
    /// origin.
    tile: Dims,
    bytes: Buffer,
}

impl ValueBlock {
    /// Makes an empty block with memory for up to this many values.
    pub(crate) fn with_room(values: u64, dtype: Dtype) -> Self {
        Self {
            region: Region::new(),
            dtype,
            tile: Dims::new(),
            bytes: Buffer::with_len(dtype.bytes(values) as usize),
        }
    }

    /// Turns a slab, which is a box in plain C order, into a block without copying the values.
    ///
    /// The block has one tile, which reaches from the array's origin to the end of the box.
    pub(crate) fn from_slab(Slab { region, bytes }: Slab, dtype: Dtype) -> Self {
        Self {
            tile: region.iter().map(|range| range.end).collect(),
            region,
            dtype,
            bytes,
        }
    }

    /// Reuses the block for the box `region`, cut into tiles of the shape `tile`. Returns each
    /// tile's box with the memory that the caller must fill with its values.
    pub(super) fn reset(
        &mut self,
        region: &[Range<u64>],
        tile: &[u64],
    ) -> Vec<(Region, &mut [u8])> {
        self.region = region.into();
        self.tile = tile.into();
        let size = |region: &[Range<u64>]| self.dtype.bytes(volume(&extent(region))) as usize;
        let mut rest = self.bytes.reset(size(region));
        let mut tiles = Vec::new();
        for tile in pieces(region, tile) {
            let memory = rest
                .split_off_mut(..size(&tile))
                .expect("the tiles fill the box");
            tiles.push((tile, memory));
        }
        tiles
    }

    /// Reads a box of a source into the block.
    pub(crate) fn read(
        &mut self,
        source: &dyn DenseSource,
        region: &[Range<u64>],
        workspace: &Workspace,
    ) -> Result<()> {
        // A tile is large enough to keep all workers busy. It is also small enough that a request
        // to cancel, which is checked between tiles, is noticed soon.
        let chunk = source.read_unit();
        let chunk_values = volume(&chunk);
        let busy_chunks = workspace
            .pool
            .current_num_threads()
            .max(workspace.most_in_flight()) as u64;
        let usual_values = USUAL_BLOCK_BYTES / self.dtype.size() as u64;
        let mut max_tile_values = usual_values.max(chunk_values.saturating_mul(busy_chunks));
        if chunk_values > 1 {
            max_tile_values = max_tile_values.min(chunk_values.saturating_mul(SLAB_CHUNKS));
        }
        let lengths = extent(region);
        let must_divide = false;
        // Start from one chunk, and enlarge it by whole chunks towards the shape of the box.
        let mut tile = grow(&chunk, &lengths, &lengths, max_tile_values, must_divide);
        // The grid of tiles starts at the array's origin, and not at the box. For the box 90..110,
        // a tile length of 20 would cut at 100. So where one tile is meant to span the box, its
        // length becomes the box's end, here 110.
        for (axis, length) in tile.iter_mut().enumerate() {
            if *length >= lengths[axis] {
                *length = region[axis].end;
            }
        }
        for (tile, memory) in self.reset(region, &tile) {
            workspace.stop.check()?;
            source.read(&tile, memory)?;
        }
        Ok(())
    }

    /// Calls `visit` with each tile's box and its values.
    pub(crate) fn each_tile(&self, visit: &mut impl FnMut(&[Range<u64>], &[u8])) {
        let mut rest = &self.bytes[..];
        for tile in pieces(&self.region, &self.tile) {
            let (values, later) = rest.split_at(self.dtype.bytes(volume(&extent(&tile))) as usize);
            visit(&tile, values);
            rest = later;
        }
    }

    /// Copies the values that lie both in the block and in `region` into `out`. `out` holds all of
    /// `region` in C order, and its other values are left as they are.
    pub(crate) fn copy_out(&self, region: &[Range<u64>], out: &mut [u8]) {
        let Some(shared) = overlap(region, &self.region) else {
            return;
        };
        for cell in cells_in(&shared, &self.tile) {
            let Some(tile) = overlap(&cell_region(&cell, &self.tile), &self.region) else {
                continue;
            };
            let start = self.dtype.bytes(values_before(&self.region, &tile)) as usize;
            copy_box(self.dtype, (&self.bytes[start..], &tile), (out, region));
        }
    }

    /// Returns a copy of one box of the block as a slab, which has its values in plain C order.
    pub(crate) fn slab(&self, region: Region) -> Slab {
        let mut slab = Slab::new(region, self.dtype);
        self.copy_out(&slab.region, &mut slab.bytes);
        slab
    }
}
