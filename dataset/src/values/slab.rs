//! Slabs: boxes of an array's values that are small enough to hold in memory, in plain C order. A
//! box is a range of indices along each axis.

use std::ops::Range;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, Selection, extent};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::buffer::Buffer;

use super::passes::USUAL_BLOCK_BYTES;

/// The most chunks in a slab, which bounds it when the chunks are tiny.
pub(super) const SLAB_CHUNKS: u64 = 1 << 12;

/// A box of values in C order.
pub struct Slab {
    /// The box of the array.
    pub region: Region,
    /// The bytes of the box's values.
    pub bytes: Buffer,
}

impl Slab {
    /// Allocates the memory for a box, whose values are yet to be read.
    pub fn new(region: Region, dtype: Dtype) -> Self {
        Self {
            bytes: Buffer::with_len(dtype.bytes(volume(&extent(&region))) as usize),
            region,
        }
    }
}

/// Cuts `region` into boxes of at most [`USUAL_BLOCK_BYTES`], so that it can be read one slab at a
/// time. `unit` is the shape of the chunks to be read, and no chunk is split between two boxes.
pub fn slabs(
    region: &[Range<u64>],
    unit: &[u64],
    dtype: Dtype,
) -> impl Iterator<Item = Region> + use<> {
    slabs_of(USUAL_BLOCK_BYTES / dtype.size() as u64, region, unit)
}

/// Cuts `region` into boxes of at most `max_values` values, without splitting a chunk of the shape
/// `unit`. A larger chunk is a box by itself.
pub(crate) fn slabs_of(
    max_values: u64,
    region: &[Range<u64>],
    unit: &[u64],
) -> impl Iterator<Item = Region> + use<> {
    let mut size = Dims::from(unit);
    // A unit of one value means that the array has no chunks, so the limit on chunks does not
    // apply.
    let max_units = if volume(unit) == 1 {
        u64::MAX
    } else {
        SLAB_CHUNKS
    };
    let mut units = (max_values / volume(unit).max(1)).clamp(1, max_units);
    // `size` starts as one chunk, and grows from the last axis to the first. `needed` is how many
    // chunks `region` touches along an axis, and `units` is how many the slab may still take. If
    // there are enough, the length becomes `u64::MAX`, so that the axis is not cut at all.
    for (size, range) in size.iter_mut().zip(region).rev() {
        let needed = (range.end.div_ceil(*size) - range.start / *size).max(1);
        *size = if units >= needed {
            u64::MAX
        } else {
            *size * units
        };
        units = (units / needed).max(1);
    }
    let selection = Selection::from(region);
    let cells = selection.cells(&selection.positions(), &size);
    (0..cells.count()).map(move |place| selection.bounds(&cells.get(place).1))
}
