//! A checksum of an array's values and their positions, which does not depend on the order of reading.
//!
//! It is the sum of a 64-bit hash of each value with its position. Values whose bits are all zero are
//! left out, so a sparse matrix has the digest of its dense form. One changed value always shows, and
//! any other accidental change is missed about once in 2^64 times.

use std::ops::{AddAssign, Range};

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::extent;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::vectorised;
use rayon::iter::{IndexedParallelIterator, IntoParallelIterator, ParallelIterator};

use super::Lines;

/// A value's key is its position in C order times this odd number, which spreads neighbours over all 64 bits.
const KEY_STEP: u64 = 0x9E37_79B9_7F4A_7C15;
/// The values in one run of the inner loop. Their keys fit in the first-level cache.
const TILE_VALUES: u64 = if cfg!(test) { 8 } else { 2048 };
/// Less work than this is not worth handing to another thread.
const TILES_PER_TASK: usize = 64;
const LINES_PER_TASK: usize = 64;

/// The digests of the parts of an array add up to the digest of the whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(u64);

impl AddAssign for Digest {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

/// Evaluates an expression with a constant bound to the size of a type.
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
    /// The digest of a box of an array, whose values are in C order. A large one is shared among the current pool.
    pub(crate) fn of_box(shape: &[u64], dtype: Dtype, region: &[Range<u64>], bytes: &[u8]) -> Self {
        Self::of_box_without(0, shape, dtype, region, bytes)
    }

    /// As [`Digest::of_box`], but it leaves out the values with the bits of `background` instead of the zeros.
    pub(crate) fn of_box_without(
        background: u64,
        shape: &[u64],
        dtype: Dtype,
        region: &[Range<u64>],
        bytes: &[u8],
    ) -> Self {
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
            let bytes =
                &bytes[values.start as usize * dtype.size()..values.end as usize * dtype.size()];
            with_size!(dtype, SIZE => sum_of_tile::<SIZE>(bytes, first_key, &tiles.keys, background))
        };
        let sums = (0..tiles.count() as usize)
            .into_par_iter()
            .with_min_len(TILES_PER_TASK)
            .map(sum_of);
        Self(sums.reduce(|| 0, u64::wrapping_add))
    }

    /// The digest of one value, at its position in C order.
    pub(crate) fn of_value(position: u64, bits: u64) -> Self {
        Self(hash(position.wrapping_mul(KEY_STEP), bits.to_le_bytes(), 0))
    }

    /// The digest of some lines of a matrix that is compressed along `major`.
    pub fn of_lines(
        shape: &[u64],
        dtype: Dtype,
        major: usize,
        first_line: u64,
        lines: &Lines,
    ) -> Self {
        let steps = key_steps(shape);
        let sum_of = |line: usize| {
            let stored =
                line.checked_sub(1).map_or(0, |before| lines.ends[before])..lines.ends[line];
            let bytes = &lines.data[stored.start * dtype.size()..stored.end * dtype.size()];
            let first_key = (first_line + line as u64).wrapping_mul(steps[major]);
            with_size!(dtype, SIZE => sum_of_line::<SIZE>(bytes, first_key, &lines.indices[stored], steps[1 - major]))
        };
        let sums = (0..lines.ends.len())
            .into_par_iter()
            .with_min_len(LINES_PER_TASK)
            .map(sum_of);
        Self(sums.reduce(|| 0, u64::wrapping_add))
    }
}

/// How much a step along each axis adds to the key.
fn key_steps(shape: &[u64]) -> Dims {
    let (mut steps, mut step) = (Dims::from(shape), KEY_STEP);
    for slot in steps.iter_mut().rev() {
        (*slot, step) = (step, step.wrapping_mul(*slot));
    }
    steps
}

/// A box cut into runs that all have the same keys, but for a constant. So short rows cost no more than long ones.
struct Tiles {
    lengths: Dims,
    steps: Dims,
    first_key: u64,
    /// A tile takes up to `thickness` steps along this axis, and all of the later axes.
    axis: usize,
    thickness: u64,
    /// The keys of a tile's values, less the key of its first.
    keys: Vec<u64>,
}

impl Tiles {
    fn new(shape: &[u64], region: &[Range<u64>]) -> Self {
        let (lengths, steps) = (extent(region), key_steps(shape));
        let axis = (0..shape.len() - 1).find(|axis| volume(&lengths[axis + 1..]) <= TILE_VALUES);
        let axis = axis.unwrap_or(shape.len() - 1);
        let thickness = (TILE_VALUES / volume(&lengths[axis + 1..])).min(lengths[axis]);
        let mut keys = vec![0_u64];
        for later in (axis..shape.len()).rev() {
            let inner = keys.len();
            for place in inner
                ..inner
                    * if later == axis {
                        thickness
                    } else {
                        lengths[later]
                    } as usize
            {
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

    fn count(&self) -> u64 {
        volume(&self.lengths[..self.axis]) * self.lengths[self.axis].div_ceil(self.thickness)
    }

    /// The key of a tile's first value, and the places of its values in the box.
    fn get(&self, tile: u64) -> (u64, Range<u64>) {
        let (length, inner) = (
            self.lengths[self.axis],
            self.keys.len() as u64 / self.thickness,
        );
        let across = length.div_ceil(self.thickness);
        let (outer, start) = (tile / across, tile % across * self.thickness);
        let (mut key, mut rest) = (
            self.first_key
                .wrapping_add(start.wrapping_mul(self.steps[self.axis])),
            outer,
        );
        for axis in (0..self.axis).rev() {
            key = key.wrapping_add((rest % self.lengths[axis]).wrapping_mul(self.steps[axis]));
            rest /= self.lengths[axis];
        }
        (
            key,
            (outer * length + start) * inner
                ..(outer * length + length.min(start + self.thickness)) * inner,
        )
    }
}

/// For one key, no two values have the same hash.
#[expect(
    clippy::inline_always,
    reason = "it must be compiled with the instruction set of the loop that calls it"
)]
#[inline(always)]
fn hash<const SIZE: usize>(key: u64, raw: [u8; SIZE], background: u64) -> u64 {
    let mut wide = [0; 8];
    wide[..SIZE].copy_from_slice(&raw);
    let bits = u64::from_le_bytes(wide) ^ background;
    // The constant keeps small values at the first positions from cancelling their keys.
    let mut mixed = key.wrapping_add(0x6A09_E667_F3BC_C908) ^ bits;
    mixed = (mixed ^ (mixed >> 32)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    mixed = (mixed ^ (mixed >> 29)).wrapping_mul(0x94D0_49BB_1331_11EB);
    if bits == 0 { 0 } else { mixed ^ (mixed >> 32) }
}

vectorised! {
    fn sum_of_tile<const SIZE: usize>(bytes: &[u8], first_key: u64, keys: &[u64], background: u64) -> u64 {
        let mut sum = 0_u64;
        for (&raw, &key) in bytes.as_chunks::<SIZE>().0.iter().zip(keys) {
            sum = sum.wrapping_add(hash(first_key.wrapping_add(key), raw, background));
        }
        sum
    }

    fn sum_of_line<const SIZE: usize>(bytes: &[u8], first_key: u64, indices: &[u32], step: u64) -> u64 {
        let mut sum = 0_u64;
        for (&raw, &index) in bytes.as_chunks::<SIZE>().0.iter().zip(indices) {
            sum = sum.wrapping_add(hash(first_key.wrapping_add(u64::from(index).wrapping_mul(step)), raw, 0));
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
            let shape: Vec<u64> = axes.iter().map(|(before, length, after)| before + length + after).collect();
            let region: Vec<Range<u64>> = axes.iter().map(|&(before, length, _)| before..before + length).collect();
            let (mut bytes, mut expected) = (Vec::new(), 0_u64);
            for position in 0..volume(&shape) {
                let index = |axis: usize| position / volume(&shape[axis + 1..]) % shape[axis];
                if region.iter().enumerate().all(|(axis, range)| range.contains(&index(axis))) {
                    let raw = ((position as u16).wrapping_mul(seed) % 5).to_le_bytes();
                    bytes.extend(raw);
                    expected = expected.wrapping_add(hash(position.wrapping_mul(KEY_STEP), raw, 0));
                }
            }
            prop_assert_eq!(Digest::of_box(&shape, Dtype::U16, &region, &bytes), Digest(expected));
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
