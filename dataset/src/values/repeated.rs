//! A dense array of any size, made by repeating a box of real values that is held in memory. It
//! lets a benchmark use a larger shape than the input has, and any chunk can be made without
//! reading the rest.
//!
//! A box is a range of indices along each axis. Each copy of the box is called a *repeat*.
//!
//! Each repeat but the first is *rolled*: its values are shifted along each axis, and those that
//! fall off one end come back at the other, as with `numpy.roll`. A *source* is a reader of an
//! array's values.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, Selection, grid_shape, linear, unravel};
use chunkbench_model::random::hash;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::array::copy_box;

use super::{DenseSource, Slab};
use crate::Result;

/// A dense array that is tiled with copies of one box.
struct RepeatedBox {
    shape: Dims,
    dtype: Dtype,
    /// The shape of the box.
    size: Dims,
    /// The values of the box, in C order.
    values: Vec<u8>,
}

/// Reads a box of at most `limit` bytes from the middle of a source, and keeps it in memory.
/// Returns an array of the shape `filled` that repeats the box, and the shape of the box.
pub fn hold_box(
    source: &dyn DenseSource,
    filled: &[u64],
    limit: u64,
) -> Result<(Arc<dyn DenseSource>, Dims)> {
    let shape = Dims::from(source.shape());
    let dtype = source.dtype();
    // The read unit is the smallest box that the source can read, usually a chunk.
    let unit = source.read_unit();
    // The longest axis is halved until the box fits. Axes that span several read units go first,
    // and are cut between units.
    let mut size = shape.clone();
    // The box may always have 8 bytes, which hold one value of any type, so the loop ends.
    while dtype.bytes(volume(&size)) > limit.max(8) {
        let axis = (0..size.len())
            .max_by_key(|&axis| (size[axis] > unit[axis], size[axis]))
            .unwrap_or(0);
        size[axis] = if size[axis] > unit[axis] {
            (size[axis].div_ceil(unit[axis]) / 2) * unit[axis]
        } else {
            size[axis] / 2
        };
    }
    // The box is centred, since the middle is more typical than a corner, which is often empty. Its
    // start is rounded down to a whole read unit.
    let start = |axis: usize| (shape[axis] - size[axis]) / 2 / unit[axis] * unit[axis];
    let region: Region = (0..shape.len())
        .map(|axis| start(axis)..start(axis) + size[axis])
        .collect();
    let mut values = vec![0; dtype.bytes(volume(&size)) as usize];
    source.read(&region, &mut values)?;
    let repeated = RepeatedBox {
        shape: filled.into(),
        dtype,
        size: size.clone(),
        values,
    };
    Ok((Arc::new(repeated), size))
}

impl DenseSource for RepeatedBox {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        // All coordinates are shifted up by one box, so that a rolled copy never starts below zero.
        let shifted: Region = region
            .iter()
            .zip(&self.size)
            .map(|(range, size)| range.start + size..range.end + size)
            .collect();
        let selection = Selection::from(&shifted[..]);
        for (cell, part) in selection.cells(&selection.positions(), &self.size).iter() {
            // `cell` is the repeat's position in the grid of repeats, and `- 1` undoes the shift
            // above. The repeat's number then decides how far it is rolled. Without rolling, a long
            // thin chunk would hold the same values again and again, and compress far too well.
            let unshifted: Dims = cell.iter().map(|index| index - 1).collect();
            let repeat = linear(&unshifted, &grid_shape(&self.shape, &self.size));
            // Rolling wraps the box around, so a repeat has a seam along each axis, where the box's
            // first value lies. For each axis, this lists the wanted range before the seam and the
            // one after it. Each range comes with the coordinate at which the box in memory starts
            // for that range.
            let mut pieces: Vec<Vec<(Range<u64>, u64)>> = Vec::new();
            for (axis, range) in selection.bounds(&part).into_iter().enumerate() {
                let size = self.size[axis];
                let roll = if repeat == 0 {
                    0
                } else {
                    hash(repeat, axis as u64) % size
                };
                let seam = cell[axis] * size + roll;
                let before = range.start..seam.min(range.end);
                let after = seam.max(range.start)..range.end;
                let mut sides = vec![(before, seam - size), (after, seam)];
                sides.retain(|(side, _)| !side.is_empty());
                pieces.push(sides);
            }
            // Each choice of one side of the seam along every axis is a plain copy from the box in
            // memory.
            let counts: Dims = pieces.iter().map(|pieces| pieces.len() as u64).collect();
            for place in 0..volume(&counts) {
                let index = unravel(place, &counts);
                let (piece, origin): (Region, Dims) = pieces
                    .iter()
                    .zip(index)
                    .map(|(pieces, at)| pieces[at as usize].clone())
                    .unzip();
                let held_region: Region = origin
                    .iter()
                    .zip(&self.size)
                    .map(|(start, size)| *start..start + size)
                    .collect();
                if piece == shifted {
                    copy_box(self.dtype, (&self.values, &held_region), (out, &shifted));
                } else {
                    let mut slab = Slab::new(piece, self.dtype);
                    copy_box(
                        self.dtype,
                        (&self.values, &held_region),
                        (&mut slab.bytes, &slab.region),
                    );
                    copy_box(self.dtype, (&slab.bytes, &slab.region), (out, &shifted));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_repeat_holds_each_value_once_however_it_is_read() {
        let source = RepeatedBox {
            shape: [6, 8][..].into(),
            dtype: Dtype::U8,
            size: [3, 4][..].into(),
            values: (0..12).collect(),
        };
        let mut all = [0; 48];
        source.read(&[0..6, 0..8], &mut all).unwrap();
        assert_eq!(all[..4], [0, 1, 2, 3]);
        let mut last: Vec<u8> = (3..6)
            .flat_map(|row| all[row * 8 + 4..row * 8 + 8].to_vec())
            .collect();
        assert_ne!(last, source.values, "a repeat is rolled");
        last.sort_unstable();
        assert_eq!(last, source.values);
        let mut part = [0; 6];
        source.read(&[2..4, 3..6], &mut part).unwrap();
        assert_eq!(part[..], [&all[19..22], &all[27..30]].concat());
    }
}
