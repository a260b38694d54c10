//! A view of the selected values inside a decoded chunk, and ways to walk or copy them. The values
//! stay where they were decoded, in whatever order the chunk has.
//!
//! A *selection* is the indices that a read picks along each axis. A *position* counts only those:
//! if rows 5 and 9 are picked, row 9 has position 1. A *stride* is the distance between neighbours
//! along an axis.

use std::ops::Range;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Pick, Selection, extent, unravel};
use chunkbench_model::shape::{Dims, strides, volume};

use crate::buffer::Buffer;

/// The values of one part of a selection, inside a decoded chunk or a fetched run of rows.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    /// The decoded bytes, which may also hold values that are not selected.
    pub bytes: &'a [u8],
    /// The shared buffer that `bytes` lie in, if there is one. A caller can clone it to keep the
    /// values without a copy.
    pub memory: Option<&'a bytes::Bytes>,
    /// The type of the values.
    pub dtype: Dtype,
    /// The whole selection that is being read.
    pub selection: &'a Selection,
    /// The positions in the selection that this tile holds, along each axis.
    pub part: &'a [Range<u64>],
    /// The coordinates of the first value of `bytes`. `None` if `bytes` holds only selected values.
    pub origin: Option<&'a [u64]>,
    /// Bytes between neighbours along each axis. One axis has the size of a value.
    pub strides: &'a [u64],
}

/// Rows of neighbouring values, and where each value goes in an output.
pub struct Rows<'a> {
    /// The bytes from the first row's start on.
    pub bytes: &'a [u8],
    /// The number of rows.
    pub count: usize,
    /// The bytes of one row.
    pub width: usize,
    /// The bytes from one row to the next.
    pub stride: usize,
    /// The first value's offset in the output.
    pub at: usize,
    /// How far the offset in the output moves from one row to the next.
    pub row_step: usize,
    /// How far the offset in the output moves from one value of a row to the next.
    pub column_step: usize,
}

impl<'a> Rows<'a> {
    /// Returns the bytes of one row.
    #[inline]
    pub fn row(&self, row: usize) -> &'a [u8] {
        &self.bytes[row * self.stride..][..self.width]
    }
}

impl Tile<'_> {
    /// Calls `visit` with all the tile's values, as groups of evenly spaced rows.
    ///
    /// Each group also says where its values belong in the caller's output. That output has the
    /// strides `out_strides`, and its first value is at the positions `out_start` of the selection.
    pub fn each_run(&self, out_strides: &[u64], out_start: &[u64], visit: &mut dyn FnMut(Rows)) {
        let size = self.dtype.size();
        let mut outer = extent(self.part);
        let axes = || 0..self.part.len();
        // A row runs along the axis whose values are neighbours in memory. The longest other axis
        // numbers the rows, and the loop at the end goes through the axes that are left in `outer`.
        let column_axis = axes()
            .filter(|&axis| self.strides[axis] == size as u64)
            .max_by_key(|&axis| outer[axis])
            .unwrap_or(0);
        let row_axis = axes()
            .filter(|&axis| axis != column_axis)
            .max_by_key(|&axis| outer[axis]);
        for axis in row_axis.into_iter().chain([column_axis]) {
            outer[axis] = 1;
        }

        // Returns what a position along an axis adds to the offset in the tile, and to the offset
        // in the output.
        let offsets = |axis: usize, position: u64| {
            let index = match self.origin {
                Some(origin) => self.selection.0[axis].at(position) - origin[axis],
                None => position - self.part[axis].start,
            };
            (
                (index * self.strides[axis]) as usize,
                ((position - out_start[axis]) * out_strides[axis]) as usize,
            )
        };
        // Without an origin, `bytes` has only selected values, as if every index were picked.
        let packed = Pick::from(0..u64::MAX);
        // Lists the runs of consecutive indices along an axis, each with its two offsets and its
        // length.
        let runs = |axis: usize| {
            let pick = if self.origin.is_some() {
                &self.selection.0[axis]
            } else {
                &packed
            };
            pick.runs(self.part[axis].clone())
                .map(move |run| (offsets(axis, run.start), (run.end - run.start) as usize))
        };
        let stride = row_axis.map_or(0, |axis| self.strides[axis] as usize);
        let row_step = row_axis.map_or(0, |axis| out_strides[axis] as usize);
        let column_step = out_strides[column_axis] as usize;

        for place in 0..volume(&outer) {
            let index = unravel(place, &outer);
            let others = axes().filter(|&axis| axis != column_axis && Some(axis) != row_axis);
            let mut from = 0;
            let mut to = 0;
            for axis in others {
                let (in_tile, in_output) = offsets(axis, self.part[axis].start + index[axis]);
                from += in_tile;
                to += in_output;
            }
            // A tile with one axis is a single row.
            let single_row = row_axis.is_none().then_some(((0, 0), 1));
            let row_runs = row_axis.into_iter().flat_map(runs).chain(single_row);
            for ((row_from, row_to), count) in row_runs {
                for ((column_from, column_to), len) in runs(column_axis) {
                    let bytes = &self.bytes[from + row_from + column_from..];
                    let at = to + row_to + column_to;
                    visit(Rows {
                        bytes,
                        count,
                        width: len * size,
                        stride,
                        at,
                        row_step,
                        column_step,
                    });
                }
            }
        }
    }

    /// Copies the tile's values into `out`, which holds the positions `region` of the selection in
    /// C order.
    pub fn copy_into(&self, out: &mut [u8], region: &[Range<u64>]) {
        let size = self.dtype.size();
        let start: Dims = region.iter().map(|range| range.start).collect();
        self.each_run(
            &strides(&extent(region), size as u64),
            &start,
            &mut |run| match size {
                1 => copy::<1>(&run, out),
                2 => copy::<2>(&run, out),
                4 => copy::<4>(&run, out),
                _ => copy::<8>(&run, out),
            },
        );
    }

    /// Returns a copy of the tile's values alone, in C order.
    pub fn packed(&self) -> Buffer {
        let mut out = Buffer::with_len(self.dtype.bytes(volume(&extent(self.part))) as usize);
        self.copy_into(&mut out, self.part);
        out
    }
}

/// Copies rows of values of `N` bytes to their places in `out`.
fn copy<const N: usize>(run: &Rows, out: &mut [u8]) {
    for row in 0..run.count {
        let out = &mut out[run.at + row * run.row_step..];
        if run.column_step == N && run.width > N {
            out[..run.width].copy_from_slice(run.row(row));
        } else {
            for (column, value) in run.row(row).as_chunks::<N>().0.iter().enumerate() {
                out[column * run.column_step..][..N].copy_from_slice(value);
            }
        }
    }
}

/// Copies the values that two boxes of an array share, from the first box to the second. Each box
/// is given as its values in C order, and its range along each axis.
pub fn copy_box(
    dtype: Dtype,
    (source, source_region): (&[u8], &[Range<u64>]),
    (out, region): (&mut [u8], &[Range<u64>]),
) {
    let selection = Selection::from(region);
    let Some(part) = selection.within(source_region) else {
        return;
    };
    let origin: Dims = source_region.iter().map(|range| range.start).collect();
    let strides = strides(&extent(source_region), dtype.size() as u64);
    let origin = Some(&origin[..]);
    let tile = Tile {
        bytes: source,
        memory: None,
        dtype,
        selection: &selection,
        part: &part,
        origin,
        strides: &strides,
    };
    tile.copy_into(out, &selection.positions());
}
