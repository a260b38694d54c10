//! Plans the blocks in which an array is read and written when its chunks change, so that memory
//! stays bounded whatever the old and new chunks are. This file does arithmetic only.
//!
//! A block is a box of values that is in memory at once. Where possible, one pass reads and writes
//! the same blocks, and decodes some old chunks twice. Otherwise a first pass spills blocks of old
//! chunks to temporary storage (scratch), and a second reads blocks of new chunks from there.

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
/// The wanted size of a piece in scratch, which is the overlap of a block that is read and one that
/// is written. With smaller pieces, seeks would take the time.
const PIECE_BYTES: u64 = if cfg!(test) { 64 } else { MIB };
/// The most times that a value may be decoded. Beyond that, a pass through scratch is cheaper.
const MOST_DECODES: u64 = 2;

/// An array cut into equal blocks. They are numbered shard by shard, and otherwise in C order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BlockGrid {
    /// The shape of the array.
    shape: Vec<u64>,
    /// The shape of one block.
    pub size: Vec<u64>,
    /// The shape of a shard, if that is too large to be one block, or else the same as `size`.
    group: Vec<u64>,
}

impl BlockGrid {
    /// A grid of blocks in plain C order, which cut no shard.
    fn new(shape: &[u64], size: &[u64]) -> Self {
        Self {
            shape: shape.into(),
            size: size.into(),
            group: size.into(),
        }
    }

    /// How many consecutive blocks make up one shard. That is 1 if the blocks cut no shard.
    pub(crate) fn per_shard(&self) -> u64 {
        volume(&grid_shape(&self.group, &self.size))
    }

    /// How many blocks there are, with those past the array's edge in the last shards.
    pub(crate) fn count(&self) -> u64 {
        volume(&grid_shape(&self.shape, &self.group)) * self.per_shard()
    }

    /// The most values in one block.
    pub(crate) fn most_values(&self) -> u64 {
        values_in(&self.size, &self.shape)
    }

    /// The box of the block with this number. `None` if the block lies in a part of its shard that
    /// is past the array's edge.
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

    /// The number of the block in which a box starts.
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

    /// The most times that a chunk of this shape is decoded, which is the most blocks that it
    /// reaches into.
    fn decodes(&self, chunk: &[u64]) -> u64 {
        let along = |axis: usize| {
            let block = self.size[axis];
            let edge = self.shape[axis];
            let cell = chunk[axis].min(edge).max(1);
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
    /// The shape of the old chunks.
    // RENAME: old_chunk
    pub grain: &'a [u64],
    /// The shape of the new chunks.
    pub chunk: &'a [u64],
    /// The shape of the new shards or, without shards, of the new chunks again.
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
    /// How many blocks are read into scratch.
    pub(crate) fn spill_count(&self) -> u64 {
        self.spill.as_ref().map_or(0, BlockGrid::count)
    }
}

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
    /// Plans blocks that take at most `room` bytes each, or else one chunk.
    pub(crate) fn plan(&self, room: u64) -> Passes {
        let shape = self.shape;
        let item = self.dtype.size() as u64;
        let candidates = self.direct_blocks(room / item);
        let direct = candidates
            .into_iter()
            .map(|blocks| (blocks.decodes(self.grain), blocks))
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
        // With blocks of this size in both passes, their overlaps have about `PIECE_BYTES`.
        let wanted = (self.dtype.bytes(volume(shape)) as f64 * PIECE_BYTES as f64).sqrt() as u64;
        let most = wanted.max(USUAL_BLOCK_BYTES).min(room) / item;
        let spill = BlockGrid::new(shape, &grow(self.grain, shape, shape, most, false));
        Passes {
            write: self.blocks_of(most, room / item),
            spill: Some(spill),
            decodes: 1,
        }
    }

    /// A grid of blocks of about `wanted` values that take no account of the old chunks. A shard of
    /// over `most` values is cut into several blocks.
    fn blocks_of(&self, wanted: u64, most: u64) -> BlockGrid {
        let Self {
            shape,
            chunk,
            object,
            ..
        } = *self;
        if values_in(object, shape) <= most {
            return BlockGrid::new(shape, &grow(object, shape, shape, wanted, false));
        }
        BlockGrid {
            group: object.into(),
            ..BlockGrid::new(shape, &grow(chunk, object, shape, wanted, true))
        }
    }

    /// The blocks of at most `most` values that are worth trying without scratch, the smallest
    /// first.
    fn direct_blocks(&self, most: u64) -> Vec<BlockGrid> {
        let Self {
            shape,
            grain,
            object,
            ..
        } = *self;
        let usual = most.min(USUAL_BLOCK_BYTES / self.dtype.size() as u64);
        let edge = |axis: usize| shape[axis].max(1).next_multiple_of(object[axis]);
        // The smallest block that cuts neither an old chunk nor a new one.
        let mut aligned: Dims = (0..shape.len())
            .map(|axis| least_common_multiple(object[axis], grain[axis]).min(edge(axis)))
            .collect();
        let mut may_shrink = 0..shape.len();
        // To keep C order, a block with several chunks along one axis must span all later axes.
        if let Some(first) =
            (0..shape.len()).find(|&axis| self.in_order && aligned[axis] > object[axis])
        {
            for axis in first + 1..shape.len() {
                aligned[axis] = edge(axis);
            }
            may_shrink = first..first + 1;
        }
        let mut found = vec![self.blocks_of(usual, usual)];
        if values_in(&aligned, shape) <= most {
            found.push(BlockGrid::new(
                shape,
                &grow(&aligned, shape, shape, usual, false),
            ));
        }
        for axis in may_shrink {
            let mut size = aligned.clone();
            size[axis] = object[axis];
            let times = (most / values_in(&size, shape).max(1)).min(aligned[axis] / object[axis]);
            size[axis] *= times;
            if times > 0 {
                found.push(BlockGrid::new(shape, &size));
            }
        }
        found.push(self.blocks_of(most, most));
        found
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;
    use crate::source::tiling::{cells_in, pieces, values_before};

    fn plan(shape: &[u64], grain: &[u64], chunk: &[u64], room: u64) -> Passes {
        Rechunking {
            shape,
            dtype: Dtype::F32,
            grain,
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
            let [shape, grain, chunk, gathered] =
                [0, 1, 2, 3].map(|at| axes.iter().map(|axis| axis[at]).collect::<Dims>());
            let grain: Dims = grain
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
                grain: &grain,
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
                        <= room.max(volume(&chunk)).max(volume(&grain))
                );
                cells_in(&region, &grain).for_each(|cell| *decoded.entry(cell).or_default() += 1);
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
