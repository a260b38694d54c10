//! Plans the blocks in which an array is read and written when its chunks change, so that memory
//! stays bounded whatever the old and new chunks are. This file does arithmetic only.
//!
//! A block is a box of values that is in memory at once. Where possible, one pass reads and writes
//! the same blocks, and decodes some old chunks twice. Otherwise a first pass spills blocks of old
//! chunks to temporary storage (scratch), and a second reads blocks of new chunks from there.
//!
//! For example, maps of a whole globe that become time series need two passes if the array does not
//! fit in memory: each new chunk needs a little of every old one.
//!
//! A *box* is a range of indices along each axis. A *shard* is a Zarr object that holds several
//! chunks, and an *object* is a shard, or a chunk where there are no shards. The *source* is the
//! reader of the old chunks.

use std::ops::Range;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{
    Region, cell_region, grid_shape, linear, nest, overlap, unravel, whole,
};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::MIB;
use serde::{Deserialize, Serialize};

use super::tiling::{grow, values_in};

/// The usual size of a block. A larger one gains nothing, unless the chunks need it. Unit tests use
/// a low limit, to reach it with small arrays.
pub(super) const USUAL_BLOCK_BYTES: u64 = if cfg!(test) { MIB / 1024 } else { 16 * MIB };
/// The wanted size of a piece in scratch. A piece is the overlap of a block of the first pass with
/// a block of the second, and is read back with one seek. With smaller pieces, the seeks would take
/// most of the time.
const PIECE_BYTES: u64 = if cfg!(test) { 64 } else { MIB };
/// The most times that a value may be decoded. Beyond that, a pass through scratch is cheaper.
const MOST_DECODES: u64 = 2;

/// An array cut into equal blocks, each with a number that gives the order of the work.
///
/// The blocks are numbered in C order. If a shard is cut into several blocks, those have
/// consecutive numbers, so that one shard is finished before the next is begun.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BlockGrid {
    /// The shape of the array.
    shape: Vec<u64>,
    /// The shape of one block.
    pub size: Vec<u64>,
    /// The shape of a group of blocks that are numbered consecutively. It is a shard's shape if a
    /// shard is too large to be one block, and otherwise the same as `size`.
    group: Vec<u64>,
}

impl BlockGrid {
    /// Makes a grid of blocks in plain C order, which cut no shard.
    fn new(shape: &[u64], size: &[u64]) -> Self {
        Self {
            shape: shape.into(),
            size: size.into(),
            group: size.into(),
        }
    }

    /// Returns how many consecutive blocks make up one shard. That is 1 if the blocks cut no shard.
    pub(crate) fn per_shard(&self) -> u64 {
        volume(&grid_shape(&self.group, &self.size))
    }

    /// Returns the number of blocks. The shards at the array's edge count in full, so some blocks
    /// may lie outside the array.
    pub(crate) fn count(&self) -> u64 {
        volume(&grid_shape(&self.shape, &self.group)) * self.per_shard()
    }

    /// Returns the most values in one block.
    pub(crate) fn most_values(&self) -> u64 {
        values_in(&self.size, &self.shape)
    }

    /// Returns the box of the block with this number. Returns `None` if the block lies in a part of
    /// its shard that is past the array's edge.
    pub(crate) fn region(&self, number: u64) -> Option<Region> {
        let inner = grid_shape(&self.group, &self.size);
        let group = unravel(
            number / volume(&inner),
            &grid_shape(&self.shape, &self.group),
        );
        let within = unravel(number % volume(&inner), &inner);
        let cell: Dims = (0..inner.len())
            .map(|axis| group[axis] * inner[axis] + within[axis])
            .collect();
        overlap(&cell_region(&cell, &self.size), &whole(&self.shape))
    }

    /// Returns the number of the block in which a box starts.
    pub(crate) fn number_of(&self, region: &[Range<u64>]) -> u64 {
        let cell: Dims = region
            .iter()
            .zip(&self.size)
            .map(|(range, size)| range.start / size)
            .collect();
        let inner = grid_shape(&self.group, &self.size);
        let (group, within) = nest(&cell, &inner);
        linear(&group, &grid_shape(&self.shape, &self.group)) * volume(&inner)
            + linear(&within, &inner)
    }

    /// Returns the most blocks that one chunk of this shape overlaps. The chunk is decoded once for
    /// each of them.
    fn max_decodes(&self, chunk: &[u64]) -> u64 {
        let along = |axis: usize| {
            let block = self.size[axis];
            let edge = self.shape[axis];
            let cell = chunk[axis].min(edge).max(1);
            // How many blocks one chunk overlaps along this axis. If the block's length is a
            // multiple of the chunk's, that is one. If the chunk's is a multiple of the block's, it
            // is their ratio. Otherwise the worst case counts: the chunk's first value lies at the
            // end of one block, and the other `cell - 1` values fill further blocks.
            let reach = match (block % cell, cell % block) {
                (0, _) => 1,
                (_, 0) => cell / block,
                _ => (cell - 1).div_ceil(block) + 1,
            };
            reach.min(edge.div_ceil(block))
        };
        volume(&(0..self.shape.len()).map(along).collect::<Dims>())
    }
}

/// The task to be planned: an array that moves from one chunk shape to another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rechunking<'a> {
    pub shape: &'a [u64],
    pub dtype: Dtype,
    /// The shape of the old chunks, or more exactly the source's read unit: the smallest box that
    /// it can read without reading more.
    pub old_chunk: &'a [u64],
    /// The shape of the new chunks.
    pub chunk: &'a [u64],
    /// The shape of one stored object: a new shard or, without shards, a new chunk.
    pub object: &'a [u64],
    /// Whether the new chunks must come in C order, as in a file that holds them all.
    pub in_order: bool,
}

/// The plan by which an array gets into its new chunks, in one pass or in two.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Passes {
    /// The blocks that are written, each of whole new chunks.
    pub write: BlockGrid,
    /// The blocks that a first pass reads into scratch, each of whole old chunks. `None` if one
    /// pass will do.
    pub(crate) spill: Option<BlockGrid>,
    /// The most times that a value is decoded.
    pub decodes: u64,
}

impl Passes {
    /// Returns the most values in a block of either pass.
    pub(crate) fn most_values(&self) -> u64 {
        let spilled = self.spill.as_ref().map_or(0, BlockGrid::most_values);
        self.write.most_values().max(spilled)
    }

    /// Returns how many blocks are read into scratch.
    pub(crate) fn spill_count(&self) -> u64 {
        self.spill.as_ref().map_or(0, BlockGrid::count)
    }
}

/// Returns the shortest length that is a multiple of both `a` and `b`, or `u64::MAX` if that
/// overflows.
fn least_common_multiple(a: u64, b: u64) -> u64 {
    // Euclid's algorithm leaves the greatest common divisor in `x`.
    let mut x = a;
    let mut y = b;
    while y > 0 {
        let remainder = x % y;
        x = y;
        y = remainder;
    }
    (a / x).saturating_mul(b)
}

impl Rechunking<'_> {
    /// Plans one pass if possible, and otherwise two. A block takes at most `room` bytes, unless a
    /// single chunk is larger.
    pub(crate) fn plan(&self, room: u64) -> Passes {
        let shape = self.shape;
        let value_bytes = self.dtype.size() as u64;
        let candidates = self.one_pass_candidates(room / value_bytes);
        let direct = candidates
            .into_iter()
            .map(|blocks| (blocks.max_decodes(self.old_chunk), blocks))
            .min_by_key(|(decodes, _)| *decodes);
        if let Some((decodes, write)) = direct
            && decodes <= MOST_DECODES
        {
            return Passes {
                write,
                spill: None,
                decodes,
            };
        }
        // An array of `A` bytes has `A / B` blocks of `B` bytes. At worst each block of the second
        // pass overlaps every block of the first, in pieces of `B * B / A` bytes. Setting that to
        // `PIECE_BYTES` and solving for `B` gives this square root.
        let wanted = (self.dtype.bytes(volume(shape)) as f64 * PIECE_BYTES as f64).sqrt() as u64;
        let max_values = wanted.max(USUAL_BLOCK_BYTES).min(room) / value_bytes;
        let must_divide = false;
        let spill_size = grow(self.old_chunk, shape, shape, max_values, must_divide);
        let spill = BlockGrid::new(shape, &spill_size);
        Passes {
            write: self.blocks_of(max_values, room / value_bytes),
            spill: Some(spill),
            decodes: 1,
        }
    }

    /// Returns a grid of blocks of about `wanted` values, which fit the new chunks and ignore the
    /// old ones. A shard of over `max_values` is cut into several blocks.
    fn blocks_of(&self, wanted: u64, max_values: u64) -> BlockGrid {
        let Self {
            shape,
            chunk,
            object,
            ..
        } = *self;
        // `cuts_shard` is also passed to `grow` as `must_divide`, since the blocks that a shard is
        // cut into must fill the shard exactly.
        let cuts_shard = values_in(object, shape) > max_values;
        if !cuts_shard {
            return BlockGrid::new(shape, &grow(object, shape, shape, wanted, cuts_shard));
        }
        BlockGrid {
            group: object.into(),
            ..BlockGrid::new(shape, &grow(chunk, object, shape, wanted, cuts_shard))
        }
    }

    /// Lists the grids that are worth trying for a single pass, with the smallest blocks first.
    /// Each aims at blocks of at most `max_values`.
    fn one_pass_candidates(&self, max_values: u64) -> Vec<BlockGrid> {
        let Self {
            shape,
            old_chunk: read_unit,
            object,
            ..
        } = *self;
        let usual = max_values.min(USUAL_BLOCK_BYTES / self.dtype.size() as u64);
        // The array's length, rounded up to whole objects.
        let edge = |axis: usize| shape[axis].max(1).next_multiple_of(object[axis]);
        // The smallest block that cuts neither an old chunk nor a new one.
        let mut aligned: Dims = (0..shape.len())
            .map(|axis| least_common_multiple(object[axis], read_unit[axis]).min(edge(axis)))
            .collect();
        // The axes along which the aligned block may be shortened if it is too large.
        let mut may_shrink = 0..shape.len();
        // To keep C order, a block with several chunks along one axis must span all later axes.
        let first_with_several = (0..shape.len()).find(|&axis| aligned[axis] > object[axis]);
        if self.in_order
            && let Some(first) = first_with_several
        {
            for axis in first + 1..shape.len() {
                aligned[axis] = edge(axis);
            }
            may_shrink = first..first + 1;
        }
        // First, blocks of the usual size that ignore the old chunks. Then the aligned block, if it
        // fits, enlarged towards the usual size.
        let mut candidates = vec![self.blocks_of(usual, usual)];
        if values_in(&aligned, shape) <= max_values {
            let must_divide = false;
            let size = grow(&aligned, shape, shape, usual, must_divide);
            candidates.push(BlockGrid::new(shape, &size));
        }
        // The aligned block is also tried with one axis shortened until it fits, which cuts old
        // chunks.
        for axis in may_shrink {
            let mut size = aligned.clone();
            size[axis] = object[axis];
            let times =
                (max_values / values_in(&size, shape).max(1)).min(aligned[axis] / object[axis]);
            size[axis] *= times;
            if times > 0 {
                candidates.push(BlockGrid::new(shape, &size));
            }
        }
        // Last, the largest blocks that fit, again ignoring the old chunks.
        candidates.push(self.blocks_of(max_values, max_values));
        candidates
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;
    use crate::values::tiling::{cells_in, pieces, values_before};

    fn plan(shape: &[u64], read_unit: &[u64], chunk: &[u64], room: u64) -> Passes {
        Rechunking {
            shape,
            dtype: Dtype::F32,
            old_chunk: read_unit,
            chunk,
            object: chunk,
            in_order: false,
        }
        .plan(room)
    }

    #[test]
    fn maps_become_time_series_in_memory_or_else_through_scratch() {
        let with = |room| plan(&[1024, 361, 360], &[1, 361, 360], &[1024, 16, 16], room);
        let summary = |passes: Passes| (passes.decodes, passes.spill.is_some());
        assert_eq!(
            [600, 300, 200].map(|mib| summary(with(mib * MIB))),
            [(1, false), (2, false), (1, true)]
        );
    }

    #[test]
    fn a_huge_volume_needs_no_scratch_to_halve_its_chunks() {
        assert_eq!(
            plan(&[100_000; 3], &[128; 3], &[64; 3], 16 * MIB).spill,
            None
        );
    }

    /// For each axis: the array's length, an old chunk's, a new chunk's, and the chunks in a shard.
    fn axes() -> impl Strategy<Value = Vec<[u64; 4]>> {
        prop::collection::vec([1..24u64, 1..24u64, 1..9u64, 1..4u64], 1..4)
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn blocks_fit_and_cover_each_chunk_once_and_no_value_is_decoded_thrice(
            axes in axes(), room in 1..6000u64, in_order: bool,
        ) {
            let [shape, read_unit, chunk, gathered] =
                [0, 1, 2, 3].map(|at| axes.iter().map(|axis| axis[at]).collect::<Dims>());
            let read_unit: Dims = read_unit
                .iter()
                .zip(&shape)
                .map(|(&length, &edge)| length.min(edge))
                .collect();
            let object: Dims = chunk
                .iter()
                .zip(&gathered)
                .map(|(&length, &count)| if in_order { length } else { length * count })
                .collect();
            let passes = Rechunking {
                shape: &shape,
                dtype: Dtype::U8,
                old_chunk: &read_unit,
                chunk: &chunk,
                object: &object,
                in_order,
            }
            .plan(room);
            let regions = |blocks: &BlockGrid| {
                (0..blocks.count())
                    .filter_map(|number| blocks.region(number))
                    .collect::<Vec<_>>()
            };

            let mut chunks = Vec::new();
            let mut shards = Vec::new();
            for region in regions(&passes.write) {
                prop_assert!(
                    region
                        .iter()
                        .map(|range| range.end - range.start)
                        .product::<u64>()
                        <= room.max(volume(&chunk))
                );
                prop_assert_eq!(
                    passes.write.region(passes.write.number_of(&region)),
                    Some(region.clone())
                );
                chunks.extend(cells_in(&region, &chunk));
                shards.extend(cells_in(&region, &object));
            }
            prop_assert!(!in_order || chunks.is_sorted());
            chunks.sort();
            prop_assert_eq!(chunks, cells_in(&whole(&shape), &chunk).collect::<Vec<_>>());
            shards.dedup();
            prop_assert_eq!(
                shards.len() as u64,
                volume(&grid_shape(&shape, &object)),
                "a shard was left and entered again"
            );

            let mut decoded = HashMap::<Dims, u64>::new();
            for region in regions(passes.spill.as_ref().unwrap_or(&passes.write)) {
                prop_assert!(
                    region
                        .iter()
                        .map(|range| range.end - range.start)
                        .product::<u64>()
                        <= room.max(volume(&chunk)).max(volume(&read_unit))
                );
                cells_in(&region, &read_unit).for_each(|cell| *decoded.entry(cell).or_default() += 1);
            }
            prop_assert!(
                decoded
                    .values()
                    .all(|&times| times <= passes.decodes && times <= 2)
            );
        }

        #[test]
        fn pieces_lie_one_after_another(axes in axes()) {
            let region: Region = axes.iter().map(|axis| axis[0]..axis[0] + axis[1]).collect();
            let mut before = 0;
            for piece in pieces(&region, &axes.iter().map(|axis| axis[2]).collect::<Dims>()) {
                prop_assert_eq!(values_before(&region, &piece), before);
                before += piece
                    .iter()
                    .map(|range| range.end - range.start)
                    .product::<u64>();
            }
        }
    }
}
