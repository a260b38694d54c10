//! Cuts boxes along regular grids, and chooses the cell size of such grids. A box is a range of
//! indices along each axis. A grid starts at the array's origin, and is given by the `size` of its
//! cells.

use std::ops::Range;

use chunkbench_model::grid::{Region, cell_region, overlap, unravel};
use chunkbench_model::shape::{Dims, volume};

/// Returns the coordinates of the grid's cells that a box touches, in C order.
pub(crate) fn cells_in(region: &[Range<u64>], size: &[u64]) -> impl Iterator<Item = Dims> + use<> {
    let first: Dims = region
        .iter()
        .zip(size)
        .map(|(range, size)| range.start / size)
        .collect();
    let count = |axis: usize| {
        if region[axis].is_empty() {
            0
        } else {
            region[axis].end.div_ceil(size[axis]) - first[axis]
        }
    };
    let counts: Dims = (0..region.len()).map(count).collect();
    (0..volume(&counts)).map(move |place| {
        unravel(place, &counts)
            .iter()
            .zip(&first)
            .map(|(at, first)| at + first)
            .collect()
    })
}

/// Cuts a box along a grid, and gives the pieces in C order.
pub fn pieces(region: &[Range<u64>], size: &[u64]) -> impl Iterator<Item = Region> + use<> {
    let all = Region::from(region);
    let size = Dims::from(size);
    cells_in(region, &size).filter_map(move |cell| overlap(&cell_region(&cell, &size), &all))
}

/// Returns the offset of `piece` in values, if all [`pieces`] of the box `region` are stored one
/// after another.
///
/// The pieces are in C order. So an earlier piece is level with `piece` on some leading axes, and
/// lies before it on the next axis. The sum has one term for each such axis: the piece's lengths on
/// the leading axes, times its distance from the box's start on that axis, times the box's lengths
/// on the later axes.
pub(super) fn values_before(region: &[Range<u64>], piece: &[Range<u64>]) -> u64 {
    let values = |ranges: &[Range<u64>]| {
        ranges
            .iter()
            .map(|range| range.end - range.start)
            .product::<u64>()
    };
    (0..region.len())
        .map(|axis| {
            values(&piece[..axis])
                * (piece[axis].start - region[axis].start)
                * values(&region[axis + 1..])
        })
        .sum()
}

/// Enlarges a cell `size` by whole multiples, from the last axis to the first, for an array of this
/// `shape`.
///
/// An axis stops growing once it reaches its `limit`, and only then does the axis before it grow.
/// The cell stays within `max_values`, unless it was larger to begin with. With `must_divide`, each
/// new length must divide its limit.
///
/// For example, `[1, 10]` with the limit `[8, 30]` and at most 100 values grows to `[3, 30]`, or to
/// `[2, 30]` with `must_divide`.
pub fn grow(
    size: &[u64],
    limit: &[u64],
    shape: &[u64],
    max_values: u64,
    must_divide: bool,
) -> Dims {
    let mut size = Dims::from(size);
    for axis in (0..size.len()).rev() {
        let needed = limit[axis].div_ceil(size[axis]).max(1);
        let mut times = (max_values / values_in(&size, shape).max(1)).clamp(1, needed);
        while must_divide && !needed.is_multiple_of(times) {
            times -= 1;
        }
        size[axis] *= times;
        if times < needed {
            break;
        }
    }
    size
}

/// Returns the most values that a cell of this size holds in an array of this shape.
pub(super) fn values_in(size: &[u64], shape: &[u64]) -> u64 {
    let clipped: Dims = size
        .iter()
        .zip(shape)
        .map(|(&length, &edge)| length.min(edge))
        .collect();
    volume(&clipped)
}
