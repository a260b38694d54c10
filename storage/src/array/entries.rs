//! Pairs the stored values of a sparse matrix with their indices, for one batch of lines. A *line*
//! is a row of CSR or a column of CSC.
//!
//! The arrays `data` and `indices` arrive in parts and in any order. [`Entries`] collects the
//! parts, and then walks both arrays side by side, with as few copies as it can.
//!
//! An *element* is an index into those two arrays. The *minor axis* is the one that the indices
//! count along: the columns of CSR, or the rows of CSC. A *tile* is a view of one decoded chunk.

use std::ops::Range;

use bytes::Bytes;
use chunkbench_model::dtype::{Element, with_type};
use chunkbench_model::grid::Pick;
use parking_lot::Mutex;

use super::{Batch, Dense, Tile};
use crate::buffer::Buffer;
use crate::vectorised;
use crate::{Error, Result};

/// A line's position in the selection, its indices as little-endian `u32`, and its values.
pub type SparseLine<'a> = (u64, &'a [[u8; 4]], &'a [u8]);

/// The tag of a request for the array `data`. A tag is a number that comes back with the fetched
/// bytes, to say which array they are from.
pub(super) const DATA: usize = 0;
/// The tag of a request for the array `indices`.
pub(super) const INDICES: usize = 1;

/// Returns the error for a sparse matrix whose array at the path `part` breaks the rules of CSR or
/// CSC. `why` follows the path in the message.
pub fn broken_matrix(part: &str, why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{part} {why}"))
        .with_fix("the sparse matrix is broken: write it again from its source")
}

/// The arrays of a sparse matrix whose `indptr` has been read.
#[derive(Clone, Copy)]
pub(super) struct MatrixArrays<'a> {
    pub(super) data: &'a Dense,
    pub(super) indices: &'a Dense,
    /// The values of `indptr`.
    pub(super) pointers: &'a [u64],
    /// The length of the minor axis, which every index must be below.
    pub(super) line_length: u64,
}

impl MatrixArrays<'_> {
    /// Returns the error for an index that is outside the minor axis.
    fn out_of_range(&self, index: u32) -> Error {
        let index = if index > i32::MAX as u32 {
            "that is negative or huge".into()
        } else {
            format!("of {index}")
        };
        broken_matrix(
            &self.indices.name,
            format!(
                "holds an index {index}, out of range for an axis of length {}",
                self.line_length
            ),
        )
    }
}

/// The indices and values of one batch of lines.
pub struct Entries<'a> {
    matrix: MatrixArrays<'a>,
    lines: &'a Pick,
    batch: &'a Batch,
    /// The elements of `data` and `indices` that are wanted.
    pub(super) ranges: Vec<Range<u64>>,
    /// For [`DATA`] and for [`INDICES`], the parts that have arrived, each with the number of its
    /// first element.
    parts: [Mutex<Vec<(u64, Bytes)>>; 2],
}

impl<'a> Entries<'a> {
    /// Makes an empty collection, which [`Self::take`] fills with one batch of the picked lines.
    pub(super) fn new(matrix: MatrixArrays<'a>, lines: &'a Pick, batch: &'a Batch) -> Self {
        let ranges = batch.ranges(lines, |line| matrix.pointers[line as usize]);
        Self {
            matrix,
            lines,
            batch,
            ranges,
            parts: Default::default(),
        }
    }

    /// Keeps the wanted elements of a decoded tile. `tag` says which of the two arrays the tile is
    /// from.
    pub(super) fn take(&self, tag: usize, tile: &Tile) {
        let in_tile = &tile.part[0];
        let size = tile.dtype.size();
        let first = tile.origin.map_or(in_tile.start, |origin| origin[0]);
        let bytes_of = |range: &Range<u64>| {
            let start = range.start.max(in_tile.start);
            let end = range.end.min(in_tile.end);
            &tile.bytes[(start - first) as usize * size..(end - first) as usize * size]
        };
        let from = self
            .ranges
            .partition_point(|range| range.end <= in_tile.start);
        let wanted = self.ranges[from..]
            .iter()
            .take_while(|range| range.start < in_tile.end)
            .map(bytes_of);
        // Keeping the tile's own buffer saves a copy. That is done only for a single wanted range
        // that is at least half as large as the buffer.
        let worth_keeping = |memory: &&Bytes| match &self.ranges[..] {
            [range] => 2 * tile.dtype.bytes(range.end - range.start) >= memory.len() as u64,
            _ => false,
        };
        let part = match tile.memory.filter(worth_keeping) {
            Some(memory) => memory.slice_ref(bytes_of(&self.ranges[0])),
            None => wanted.collect::<Vec<_>>().concat().into(),
        };
        let part = if tag == INDICES && size != 4 {
            let mut narrowed = Buffer::with_len(part.len() / size * 4);
            with_type!(tile.dtype, T => narrow_to_u32::<T>(&part, &mut narrowed));
            Bytes::from_owner(narrowed)
        } else {
            part
        };
        self.parts[tag].lock().push((in_tile.start, part));
    }

    /// Visits the lines in order. It fails at the first that has an index outside the minor axis.
    pub fn each_line(self, mut visit: impl FnMut(SparseLine)) -> Result<()> {
        let size = self.matrix.data.dtype.size();
        let length = self.matrix.line_length;
        let pointers = self.matrix.pointers;
        let [mut data, mut indices] = self.parts.map(|parts| PartReader::new(parts.into_inner()));
        for position in self.batch.positions.clone() {
            let line = self.lines.at(position) as usize;
            let elements = self.batch.clip(pointers[line]..pointers[line + 1]);
            let len = elements.end.saturating_sub(elements.start) as usize;
            let indices = indices.next(len * 4);
            let largest_index = largest(indices);
            if u64::from(largest_index) >= length {
                return Err(self.matrix.out_of_range(largest_index));
            }
            visit((position, indices.as_chunks().0, data.next(len * size)));
        }
        Ok(())
    }

    /// Visits the indices and values in runs that take no account of lines. `visit` must check the
    /// indices itself, and give `None` if one is outside the minor axis.
    pub fn each_run(self, mut visit: impl FnMut(&[[u8; 4]], &[u8]) -> Option<()>) -> Result<()> {
        let size = self.matrix.data.dtype.size();
        let [mut data, mut indices] = self.parts.map(|parts| PartReader::new(parts.into_inner()));
        // Each run is as long as both arrays can give without a copy.
        while let len @ 1.. = (indices.refill() / 4).min(data.refill() / size) {
            let indices = indices.next(len * 4);
            visit(indices.as_chunks().0, data.next(len * size))
                .ok_or_else(|| self.matrix.out_of_range(largest(indices)))?;
        }
        Ok(())
    }
}

/// Reads the parts of one array as if they were one run of bytes.
struct PartReader {
    /// The parts after the current one.
    parts: std::vec::IntoIter<(u64, Bytes)>,
    current: Bytes,
    /// The offset of the next byte in `current`.
    at: usize,
    /// Holds a line that lies in several parts.
    joined: Vec<u8>,
}

impl PartReader {
    /// Puts the parts in order, and starts before the first.
    fn new(mut parts: Vec<(u64, Bytes)>) -> Self {
        parts.sort_unstable_by_key(|&(start, _)| start);
        Self {
            parts: parts.into_iter(),
            current: Bytes::new(),
            at: 0,
            joined: Vec::new(),
        }
    }

    /// Moves on to the next part if the current one is used up, and returns how many bytes are left
    /// in it. Those can be read without a copy. It returns 0 only at the end.
    fn refill(&mut self) -> usize {
        while self.at == self.current.len() {
            let Some((_, part)) = self.parts.next() else {
                break;
            };
            self.current = part;
            self.at = 0;
        }
        self.current.len() - self.at
    }

    /// Returns the next `len` bytes. They are copied only if they lie in several parts.
    fn next(&mut self, len: usize) -> &[u8] {
        self.joined.clear();
        while self.current.len() - self.at < len - self.joined.len() {
            self.joined.extend_from_slice(&self.current[self.at..]);
            let (_, part) = self
                .parts
                .next()
                .expect("every wanted element was requested");
            self.current = part;
            self.at = 0;
        }
        let rest = &self.current[self.at..][..len - self.joined.len()];
        self.at += rest.len();
        if self.joined.is_empty() {
            return rest;
        }
        self.joined.extend_from_slice(rest);
        &self.joined
    }
}

vectorised! {
    /// Converts indices of any integer type to `u32`. An index that is negative or too large
    /// becomes one that is outside every axis.
    fn narrow_to_u32<T: Element>(bytes: &[u8], out: &mut [u8]) {
        if T::SIZE == 8 {
            for (out, &raw) in u32::raw_mut(out).iter_mut().zip(u64::raw(bytes)) {
                *out = (u64::from_le_bytes(raw).min(u32::MAX.into()) as u32).to_le_bytes();
            }
        } else {
            for (out, &raw) in u32::raw_mut(out).iter_mut().zip(T::raw(bytes)) {
                let index = T::widen(raw);
                let narrowed = if index < 0.0 { u32::MAX } else { index as u32 };
                *out = narrowed.to_le_bytes();
            }
        }
    }

    /// Returns the largest of these little-endian `u32` indices, or 0 if there are none.
    fn largest(indices: &[u8]) -> u32 {
        u32::raw(indices).iter().fold(0, |most, &raw| most.max(u32::from_le_bytes(raw)))
    }
}
