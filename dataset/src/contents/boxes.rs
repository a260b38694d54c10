//! Reads an array of any type in boxes that fit in memory, however long its values turn out to be.
//! A box is a range of indices along each axis.
//!
//! Texts and lists have no fixed size, so the size of each box is estimated from the values in the
//! box before. A read that meets much longer values gives up at the memory limit, and is retried
//! with a smaller box.
//!
//! A value counts as written if its chunk exists in the store. All other values are the fill value,
//! and need not be read.

use std::ops::Range;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::grid::{Region, extent, overlap, whole};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::MIB;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::format::{VALUE_OVERHEAD_BYTES, boxes_of_run, shown, size_in_memory};
use chunkbench_storage::host;

use super::DatasetContents;
use crate::{Error, Result};

/// The most memory that a box aims for. A larger box gains nothing.
const MOST_BOX_BYTES: u64 = 16 * MIB;
/// The estimated memory of a value of no fixed size, until some values were read.
const FIRST_GUESS_BYTES: u64 = VALUE_OVERHEAD_BYTES + 48;

/// An array with up to this many values is read whole, which costs less than listing its written
/// chunks.
const SMALL_VALUES: u64 = 1 << 16;

/// An array is read whole if at least 1/`MOST_WASTE` of it was written. That limits the work spent
/// on fill values.
const MOST_WASTE: u64 = 4;

/// Reads one array of a dataset, box by box. The callback `visit` of its methods gets each box, and
/// its values in C order.
pub(crate) struct BoxReader<'a> {
    contents: &'a dyn DatasetContents,
    path: &'a str,
    /// The cell sizes of grids from coarse to fine: shards, chunks, single values. A box is made of
    /// whole cells of one grid.
    grids: Vec<Dims>,
    /// The estimated memory of each of the next values.
    value_bytes: u64,
}

/// Returns an upper bound on how many values of an array were written. `shape` is the array's.
pub(crate) fn count_written(
    contents: &dyn DatasetContents,
    path: &str,
    shape: &[u64],
) -> Result<u64> {
    let all = whole(shape);
    let mut written = 0_u64;
    let mut add = |region: &[Range<u64>]| {
        if let Some(inside) = overlap(region, &all) {
            written = written.saturating_add(volume(&extent(&inside)));
        }
    };
    match contents.each_written(path, &mut add) {
        // A public bucket may allow reading but not listing.
        Err(error) if error.is_denied() => Ok(volume(shape)),
        listed => listed.map(|()| written),
    }
}

/// Returns whether so few values were written that only their chunks should be read.
pub(crate) fn is_hollow(written: u64, shape: &[u64]) -> bool {
    written < volume(shape) / MOST_WASTE
}

/// Returns the memory of a large box to the system. The next box may need other sizes, on other
/// threads, and would not reuse it.
fn release_memory() {
    host::stop_keeping_blocks_over(0);
    Buffer::release_large();
    host::return_free_memory();
}

impl<'a> BoxReader<'a> {
    /// Returns a reader whose boxes follow the shards and the chunks of `array`. It splits a chunk
    /// that is too large for one box.
    pub(crate) fn new(contents: &'a dyn DatasetContents, path: &'a str, array: &ArrayMeta) -> Self {
        let mut reader = Self::of_whole_chunks(contents, path, array);
        // Cutting a chunk saves no memory if its values all have one size, since it is decoded
        // whole.
        if array.layout.chunks.is_some() && array.data_type.packed_size().is_none() {
            reader.grids.push(Dims::from_elem(1, array.shape.len()));
        }
        reader
    }

    /// Returns a reader that never splits a chunk, and so fails on a chunk that is too large for
    /// one box.
    pub(crate) fn of_whole_chunks(
        contents: &'a dyn DatasetContents,
        path: &'a str,
        array: &ArrayMeta,
    ) -> Self {
        let mut grids = Vec::from_iter(array.layout.shards.clone());
        grids.push(
            array
                .layout
                .chunks
                .clone()
                .unwrap_or_else(|| Dims::from_elem(1, array.shape.len())),
        );
        let value_bytes = array
            .data_type
            .packed_size()
            .unwrap_or(FIRST_GUESS_BYTES)
            .max(1);
        Self {
            contents,
            path,
            grids,
            value_bytes,
        }
    }

    /// Reads all of a region, and calls `visit` with each box.
    pub(crate) fn read(
        &mut self,
        region: &[Range<u64>],
        visit: &mut impl FnMut(&[Range<u64>], Values) -> Result<()>,
    ) -> Result<()> {
        // A scalar has no axes.
        if region.is_empty() {
            return visit(region, self.contents.values(self.path, region)?);
        }
        if region.iter().any(Range::is_empty) {
            return Ok(());
        }
        self.read_cells(region, 0, visit)
    }

    /// Reads at least every value that was ever written, and calls `visit` with each box. `shape`
    /// is the array's.
    pub(crate) fn read_written(
        &mut self,
        shape: &[u64],
        visit: &mut impl FnMut(&[Range<u64>], Values) -> Result<()>,
    ) -> Result<()> {
        let all = whole(shape);
        if volume(shape) <= SMALL_VALUES
            || !is_hollow(count_written(self.contents, self.path, shape)?, shape)
        {
            return self.read(&all, visit);
        }
        let mut outcome = Ok(());
        let contents = self.contents;
        contents.each_written(self.path, &mut |written| {
            if outcome.is_ok()
                && let Some(region) = overlap(written, &all)
            {
                outcome = self.read(&region, visit);
            }
        })?;
        outcome
    }

    /// Reads a region in boxes that are made of neighbouring cells of `self.grids[level]`. A cell
    /// that is too large for memory is split by the next finer grid.
    fn read_cells(
        &mut self,
        region: &[Range<u64>],
        level: usize,
        visit: &mut impl FnMut(&[Range<u64>], Values) -> Result<()>,
    ) -> Result<()> {
        let cell = self.grids[level].clone();
        let is_finest = level + 1 == self.grids.len();
        let limit = self.contents.memory_limit().values();
        let first_cell: Dims = region
            .iter()
            .zip(&cell)
            .map(|(range, length)| range.start / length)
            .collect();
        let cells_per_axis: Dims = (0..cell.len())
            .map(|axis| region[axis].end.div_ceil(cell[axis]) - first_cell[axis])
            .collect();
        let mut remaining = 0..volume(&cells_per_axis);
        while !remaining.is_empty() {
            let box_bytes = (limit / 2).min(MOST_BOX_BYTES);
            let wanted_cells = (box_bytes / self.value_bytes / volume(&cell)).max(1);
            let run = remaining.start..remaining.end.min(remaining.start + wanted_cells);
            let cells = boxes_of_run(run, &cells_per_axis)
                .next()
                .expect("the run is not empty");
            let cell_count = volume(&extent(&cells));
            let side = |axis: usize| {
                let start = first_cell[axis] + cells[axis].start;
                let end = first_cell[axis] + cells[axis].end;
                start * cell[axis]..end * cell[axis]
            };
            let covered: Region = (0..cell.len()).map(side).collect();
            let part = overlap(&covered, region).expect("its cells touch it");
            let count = volume(&extent(&part));
            if cell_count == 1 && !is_finest && count.saturating_mul(self.value_bytes) > limit {
                self.read_cells(&part, level + 1, visit)?;
            } else {
                match self.contents.values(self.path, &part) {
                    Ok(values) => {
                        let bytes = size_in_memory(&values);
                        self.value_bytes = bytes.div_ceil(count).max(self.value_bytes / 2).max(1);
                        visit(&part, values)?;
                        if bytes > limit / 4 {
                            release_memory();
                        }
                    }
                    Err(error) if !error.exceeds_memory() => return Err(error),
                    Err(error) if cell_count == 1 && is_finest => {
                        return Err(self.chunk_too_large(&part, error));
                    }
                    Err(_) => {
                        release_memory();
                        // With this guess, the next box has at most an eighth of these values.
                        self.value_bytes =
                            (limit / count + 1).saturating_mul(4).max(self.value_bytes);
                        continue;
                    }
                }
            }
            remaining.start += cell_count;
        }
        Ok(())
    }

    /// Returns the error for a chunk that does not fit in memory. The read that failed with `error`
    /// did not see all values, so they are measured here to report the chunk's true size.
    fn chunk_too_large(&self, chunk: &[Range<u64>], error: Error) -> Error {
        if volume(&extent(chunk)) == 1 {
            return error;
        }
        let mut by_value = Self {
            grids: vec![Dims::from_elem(1, chunk.len())],
            ..*self
        };
        let mut bytes = 0;
        let measured = by_value.read(chunk, &mut |_, values| {
            bytes += size_in_memory(&values);
            Ok(())
        });
        if let Err(error) = measured {
            return error;
        }
        match self.contents.memory_limit().check_values("a chunk", bytes) {
            Ok(()) => error,
            Err(with_size) => with_size.within(shown(self.path)),
        }
    }
}
