//! Decoded values where they lie, and walking them without a copy.

use std::ops::Range;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Pick, Selection, extent, unravel};
use chunkbench_model::shape::{Dims, strides, volume};

use crate::buffer::Buffer;

/// The values of one part of a selection, inside a decoded chunk or a fetched run of rows.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    pub bytes: &'a [u8],
    /// The buffer that `bytes` lie in, if it can be kept.
    pub memory: Option<&'a bytes::Bytes>,
    pub dtype: Dtype,
    pub selection: &'a Selection,
    /// Positions in the selection.
    pub part: &'a [Range<u64>],
    /// The coordinates of the first value of `bytes`. `None` if `bytes` holds only selected values.
    pub origin: Option<&'a [u64]>,
    /// Bytes between neighbours along each axis. One axis has the size of a value.
    pub strides: &'a [u64],
}

/// Rows of neighbouring values, and where each value goes in an output.
pub struct Rows<'a> {
    pub bytes: &'a [u8],
    pub count: usize,
    /// The bytes of one row.
    pub width: usize,
    /// The bytes from one row to the next.
    pub stride: usize,
    /// The value at (row, column) belongs at `at + row * row_step + column * column_step`.
    pub at: usize,
    pub row_step: usize,
    pub column_step: usize,
}

impl<'a> Rows<'a> {
    #[inline]
    pub fn row(&self, row: usize) -> &'a [u8] {
        &self.bytes[row * self.stride..][..self.width]
    }
}

impl Tile<'_> {
    /// Visits all its values in runs of rows, for an output that has the steps `out` along the
    /// selection's axes, and begins at the positions `start`.
    pub fn each_run(&self, out: &[u64], start: &[u64], visit: &mut dyn FnMut(Rows)) {
        let size = self.dtype.size();
        let mut outer = extent(self.part);
        let axes = || 0..self.part.len();
        let columns = axes()
            .filter(|&axis| self.strides[axis] == size as u64)
            .max_by_key(|&axis| outer[axis])
            .unwrap_or(0);
        let rows = axes()
            .filter(|&axis| axis != columns)
            .max_by_key(|&axis| outer[axis]);
        for axis in rows.into_iter().chain([columns]) {
            outer[axis] = 1;
        }

        // What a position along an axis adds to a place in the tile, and to one in the output.
        let offsets = |axis: usize, position: u64| {
            let index = match self.origin {
                Some(origin) => self.selection.0[axis].at(position) - origin[axis],
                None => position - self.part[axis].start,
            };
            (
                (index * self.strides[axis]) as usize,
                ((position - start[axis]) * out[axis]) as usize,
            )
        };
        let packed = Pick::from(0..u64::MAX);
        let runs = |axis: usize| {
            let pick = if self.origin.is_some() {
                &self.selection.0[axis]
            } else {
                &packed
            };
            pick.runs(self.part[axis].clone())
                .map(move |run| (offsets(axis, run.start), (run.end - run.start) as usize))
        };
        let (stride, row_step) = rows.map_or((0, 0), |axis| {
            (self.strides[axis] as usize, out[axis] as usize)
        });
        let column_step = out[columns] as usize;

        for place in 0..volume(&outer) {
            let index = unravel(place, &outer);
            let others = axes().filter(|&axis| axis != columns && Some(axis) != rows);
            let (from, to) = others
                .map(|axis| offsets(axis, self.part[axis].start + index[axis]))
                .fold((0, 0), |sum, next| (sum.0 + next.0, sum.1 + next.1));
            for (row, count) in rows
                .into_iter()
                .flat_map(runs)
                .chain(rows.is_none().then_some(((0, 0), 1)))
            {
                for (column, len) in runs(columns) {
                    let (bytes, at) = (
                        &self.bytes[from + row.0 + column.0..],
                        to + row.1 + column.1,
                    );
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

    /// Copies its values into `out`, which holds the positions `region` of the selection in C order.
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

    /// Its values alone, in C order.
    pub fn packed(&self) -> Buffer {
        let mut out = Buffer::with_len(self.dtype.bytes(volume(&extent(self.part))) as usize);
        self.copy_into(&mut out, self.part);
        out
    }
}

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

/// Copies what two boxes of an array share, from one to the other. Each is in C order.
pub fn copy_box(
    dtype: Dtype,
    from: (&[u8], &[Range<u64>]),
    (out, region): (&mut [u8], &[Range<u64>]),
) {
    let selection = Selection::from(region);
    let Some(part) = selection.within(from.1) else {
        return;
    };
    let origin: Dims = from.1.iter().map(|range| range.start).collect();
    let strides = strides(&extent(from.1), dtype.size() as u64);
    let origin = Some(&origin[..]);
    let tile = Tile {
        bytes: from.0,
        memory: None,
        dtype,
        selection: &selection,
        part: &part,
        origin,
        strides: &strides,
    };
    tile.copy_into(out, &selection.positions());
}
