//! A checksum of an array's values and their positions, which does not depend on the order of
//! reading.
//!
//! It is the sum of a 64-bit hash of each value with its position. Values whose bits are all zero
//! are left out, so a sparse matrix has the digest of its dense form. One changed value always
//! shows, and any other accidental change is missed about once in 2^64 times.
//!
//! A *box* is a range of indices along each axis. A value's *key* is a 64-bit number that is made
//! from its position, and is hashed with the value.
//!
//! The checksum is called a *digest*. It lets two copies of an array be compared though each is
//! read in its own chunks.

use std::ops::{AddAssign, Range};

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::extent;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::vectorised;
use rayon::iter::{IndexedParallelIterator, IntoParallelIterator, ParallelIterator};
use twox_hash::XxHash3_64;

use super::Lines;

/// A value's key is its position in C order times this number, which spreads neighbouring positions
/// over all 64 bits. The number is 2^64 divided by the golden ratio. It is odd, so no two positions
/// get the same key.
const KEY_STEP: u64 = 0x9E37_79B9_7F4A_7C15;
/// The most values in a tile, which is one run of the inner loop. Their keys fit in the first-level
/// cache.
const TILE_VALUES: u64 = if cfg!(test) { 8 } else { 2048 };
/// The fewest tiles that are worth handing to another thread.
const TILES_PER_TASK: usize = 64;
/// The fewest rows or columns of a sparse matrix that are worth handing to another thread.
const LINES_PER_TASK: usize = 64;

/// A checksum of values and their positions. The digests of an array's parts add up to the digest
/// of the whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(u64);

impl AddAssign for Digest {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

/// Evaluates an expression with a constant bound to the size of a type, so that a loop is compiled
/// for each size.
macro_rules! with_size {
    ($dtype:expr, $name:ident => $body:expr) => {
        with_size!(@arms $dtype, $name, $body, 1, 2, 4, 8)
    };
    (@arms $dtype:expr, $name:ident, $body:expr, $($size:literal),+) => {
        match $dtype.size() {
            $($size => {
                const $name: usize = $size;
                $body
            })+
            _ => unreachable!("a number has 1, 2, 4 or 8 bytes"),
        }
    };
}

impl Digest {
    /// Returns the digest of a box of an array of this `shape`, whose values are in C order. A
    /// large box is hashed on the threads of the current pool.
    pub(crate) fn of_box(shape: &[u64], dtype: Dtype, region: &[Range<u64>], bytes: &[u8]) -> Self {
        let background = 0;
        Self::of_box_without(background, shape, dtype, region, bytes)
    }

    /// Returns the digest of a box, leaving out the values whose bits are `background`, such as a
    /// fill value. [`Digest::of_box`] leaves out the zeros.
    pub(crate) fn of_box_without(
        background: u64,
        shape: &[u64],
        dtype: Dtype,
        region: &[Range<u64>],
        bytes: &[u8],
    ) -> Self {
        // A scalar counts as an array of one value.
        if shape.is_empty() {
            return Self::of_box_without(
                background,
                &[1],
                dtype,
                std::slice::from_ref(&(0..1)),
                bytes,
            );
        }
        if region.iter().any(Range::is_empty) {
            return Self::default();
        }
        let tiles = Tiles::new(shape, region);
        let sum_of = |tile: usize| {
            let (first_key, values) = tiles.get(tile as u64);
            let start = values.start as usize * dtype.size();
            let end = values.end as usize * dtype.size();
            with_size!(dtype, SIZE => {
                sum_of_tile::<SIZE>(&bytes[start..end], first_key, &tiles.keys, background)
            })
        };
        let tiles_along_axis = tiles.lengths[tiles.axis].div_ceil(tiles.thickness);
        let tile_count = volume(&tiles.lengths[..tiles.axis]) * tiles_along_axis;
        let sums = (0..tile_count as usize)
            .into_par_iter()
            .with_min_len(TILES_PER_TASK)
            .map(sum_of);
        Self(sums.reduce(|| 0, u64::wrapping_add))
    }

    /// Returns the digest of one stored chunk, at its position in the grid of chunks in C order.
    pub(crate) fn of_chunk(position: u64, bytes: &[u8]) -> Self {
        Self(XxHash3_64::oneshot_with_seed(position, bytes))
    }

    /// Returns the digest of one value, at its position in C order.
    pub(crate) fn of_value(position: u64, bits: u64) -> Self {
        Self(hash(position.wrapping_mul(KEY_STEP), bits.to_le_bytes(), 0))
    }

    /// Returns the digest of consecutive lines of a sparse matrix, from number `first_line` on. The
    /// lines are rows if `major` is 0, and columns if it is 1.
    pub fn of_lines(
        shape: &[u64],
        dtype: Dtype,
        major: usize,
        first_line: u64,
        lines: &Lines,
    ) -> Self {
        let steps = key_steps(shape);
        let sum_of = |line: usize| {
            let stored = lines.range_of(line);
            let bytes = &lines.data[stored.start * dtype.size()..stored.end * dtype.size()];
            let first_key = (first_line + line as u64).wrapping_mul(steps[major]);
            let indices = &lines.indices[stored];
            with_size!(dtype, SIZE => {
                sum_of_line::<SIZE>(bytes, first_key, indices, steps[1 - major])
            })
        };
        let sums = (0..lines.ends.len())
            .into_par_iter()
            .with_min_len(LINES_PER_TASK)
            .map(sum_of);
        Self(sums.reduce(|| 0, u64::wrapping_add))
    }
}

/// Returns how much a step along each axis adds to the key.
fn key_steps(shape: &[u64]) -> Dims {
    let mut steps = Dims::from(shape);
    let mut step = KEY_STEP;
    for axis in (0..shape.len()).rev() {
        steps[axis] = step;
        step = step.wrapping_mul(shape[axis]);
    }
    steps
}

/// A box cut into tiles, which are runs of consecutive values.
///
/// The keys of any two tiles differ only by a constant. One table of keys therefore serves all
/// tiles, and short rows cost no more than long ones.
struct Tiles {
    /// The shape of the box.
    lengths: Dims,
    /// How much a step along each axis adds to the key.
    steps: Dims,
    /// The key of the box's first value.
    first_key: u64,
    /// The axis along which the box is cut. A tile spans all of the later axes.
    axis: usize,
    /// The most steps that a tile takes along `axis`.
    thickness: u64,
    /// The key of each value of a tile, minus the key of the tile's first value.
    keys: Vec<u64>,
}

impl Tiles {
    /// Cuts the box `region` of an array of this `shape`.
    fn new(shape: &[u64], region: &[Range<u64>]) -> Self {
        let lengths = extent(region);
        let steps = key_steps(shape);
        // The box is cut along the first axis for which all the later axes together fit in a tile.
        let axis = (0..shape.len() - 1).find(|axis| volume(&lengths[axis + 1..]) <= TILE_VALUES);
        let axis = axis.unwrap_or(shape.len() - 1);
        let thickness = (TILE_VALUES / volume(&lengths[axis + 1..])).min(lengths[axis]);
        // The table starts with one value, and grows from the last axis to `axis`. For each axis,
        // the table so far is repeated once for each index, and each repeat adds that axis's step
        // to the keys.
        let mut keys = vec![0_u64];
        for later in (axis..shape.len()).rev() {
            let inner = keys.len();
            let length = if later == axis {
                thickness
            } else {
                lengths[later]
            };
            for place in inner..inner * length as usize {
                keys.push(keys[place - inner].wrapping_add(steps[later]));
            }
        }
        let starts = region
            .iter()
            .zip(&steps)
            .map(|(range, &step)| range.start.wrapping_mul(step));
        Self {
            first_key: starts.fold(0, u64::wrapping_add),
            lengths,
            steps,
            axis,
            thickness,
            keys,
        }
    }

    /// Returns the key of a tile's first value, and the range of its values among those of the box.
    fn get(&self, tile: u64) -> (u64, Range<u64>) {
        let length = self.lengths[self.axis];
        let values_per_step = self.keys.len() as u64 / self.thickness;
        let tiles_along = length.div_ceil(self.thickness);
        // The tile's position among the earlier axes in C order, and its range along `axis`.
        let outer = tile / tiles_along;
        let start = tile % tiles_along * self.thickness;
        let end = length.min(start + self.thickness);
        let mut key = self
            .first_key
            .wrapping_add(start.wrapping_mul(self.steps[self.axis]));
        // Split `outer` into an index along each earlier axis, and add what each index adds to the
        // key.
        let mut rest = outer;
        for axis in (0..self.axis).rev() {
            key = key.wrapping_add((rest % self.lengths[axis]).wrapping_mul(self.steps[axis]));
            rest /= self.lengths[axis];
        }
        let before = outer * length;
        (
            key,
            (before + start) * values_per_step..(before + end) * values_per_step,
        )
    }
}

/// Hashes a value with the key of its position. For one key, no two values have the same hash. A
/// value with the bits of `background` gives 0.
#[expect(
    clippy::inline_always,
    reason = "it must be compiled with the instruction set of the loop that calls it"
)]
#[inline(always)]
fn hash<const SIZE: usize>(key: u64, raw: [u8; SIZE], background: u64) -> u64 {
    let mut wide = [0; 8];
    wide[..SIZE].copy_from_slice(&raw);
    let bits = u64::from_le_bytes(wide) ^ background;
    // The key and the value's bits are combined by XOR, so equal ones would cancel. Adding a
    // constant to every key keeps that from happening to small values at the first positions.
    let mut mixed = key.wrapping_add(0x6A09_E667_F3BC_C908) ^ bits;
    // These steps scramble the bits, with the multipliers of SplitMix64. Each step can be undone,
    // so different inputs stay different.
    mixed = (mixed ^ (mixed >> 32)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    mixed = (mixed ^ (mixed >> 29)).wrapping_mul(0x94D0_49BB_1331_11EB);
    if bits == 0 { 0 } else { mixed ^ (mixed >> 32) }
}

vectorised! {
    // Adds up the hashes of a tile's values.
    fn sum_of_tile<const SIZE: usize>(
        bytes: &[u8],
        first_key: u64,
        keys: &[u64],
        background: u64
    ) -> u64 {
        let mut sum = 0_u64;
        for (&raw, &key) in bytes.as_chunks::<SIZE>().0.iter().zip(keys) {
            sum = sum.wrapping_add(hash(first_key.wrapping_add(key), raw, background));
        }
        sum
    }

    // Adds up the hashes of one sparse line's values. Each index adds `step` to the key.
    fn sum_of_line<const SIZE: usize>(
        bytes: &[u8],
        first_key: u64,
        indices: &[u32],
        step: u64
    ) -> u64 {
        let mut sum = 0_u64;
        for (&raw, &index) in bytes.as_chunks::<SIZE>().0.iter().zip(indices) {
            let key = first_key.wrapping_add(u64::from(index).wrapping_mul(step));
            sum = sum.wrapping_add(hash(key, raw, 0));
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use chunkbench_model::grid::whole;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_box_has_the_sum_of_the_hashes_of_its_values(
            axes in prop::collection::vec((0_u64..3, 1_u64..12, 0_u64..3), 1..4),
            seed: u16,
        ) {
            let shape: Vec<u64> = axes
                .iter()
                .map(|(before, length, after)| before + length + after)
                .collect();
            let region: Vec<Range<u64>> = axes
                .iter()
                .map(|&(before, length, _)| before..before + length)
                .collect();
            let mut bytes = Vec::new();
            let mut expected = 0_u64;
            for position in 0..volume(&shape) {
                let index = |axis: usize| position / volume(&shape[axis + 1..]) % shape[axis];
                if region
                    .iter()
                    .enumerate()
                    .all(|(axis, range)| range.contains(&index(axis)))
                {
                    let raw = ((position as u16).wrapping_mul(seed) % 5).to_le_bytes();
                    bytes.extend(raw);
                    expected = expected.wrapping_add(hash(position.wrapping_mul(KEY_STEP), raw, 0));
                }
            }
            prop_assert_eq!(
                Digest::of_box(&shape, Dtype::U16, &region, &bytes),
                Digest(expected)
            );
        }
    }

    #[test]
    fn a_matrix_has_one_digest_in_every_encoding_and_another_once_values_move() {
        let dense = |bytes: &[u8]| Digest::of_box(&[2, 3], Dtype::U8, &whole(&[2, 3]), bytes);
        let rows = Lines {
            ends: vec![2, 4],
            indices: vec![1, 2, 0, 1],
            data: vec![7, 8, 9, 0],
        };
        let columns = Lines {
            ends: vec![1, 2, 3],
            indices: vec![1, 0, 0],
            data: vec![9, 7, 8],
        };
        assert_eq!(
            Digest::of_lines(&[2, 3], Dtype::U8, 0, 0, &rows),
            dense(&[0, 7, 8, 9, 0, 0])
        );
        assert_eq!(
            Digest::of_lines(&[2, 3], Dtype::U8, 1, 0, &columns),
            dense(&[0, 7, 8, 9, 0, 0])
        );
        assert_ne!(dense(&[0, 8, 7, 9, 0, 0]), dense(&[0, 7, 8, 9, 0, 0]));
    }
}
