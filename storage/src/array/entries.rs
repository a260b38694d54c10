//! The stored values of some lines of a sparse matrix, paired with their indices where they lie.

use std::ops::Range;

use bytes::Bytes;
use chunkbench_model::dtype::{Dtype, Element, with_type};
use chunkbench_model::grid::Pick;
use parking_lot::Mutex;

use super::{Batch, Dense, Tile};
use crate::buffer::Buffer;
use crate::vectorised;
use crate::{Error, Result};

/// A line's position in the selection, its indices as little-endian `u32`, and its values.
pub type Line<'a> = (u64, &'a [[u8; 4]], &'a [u8]);

/// The tags of the requests for a matrix's two long arrays.
pub(super) const DATA: usize = 0;
pub(super) const INDICES: usize = 1;

/// The error for one of a sparse matrix's arrays that breaks the rules of the encoding.
pub(super) fn broken(part: &Dense, why: impl std::fmt::Display) -> Error {
    broken_matrix(&part.name, why)
}

/// The same for the array at a path.
pub fn broken_matrix(part: &str, why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{part} {why}"))
        .with_fix("the sparse matrix is broken: write it again from its source")
}

/// A matrix whose `indptr` was read.
#[derive(Clone, Copy)]
pub(super) struct Parts<'a> {
    pub(super) data: &'a Dense,
    pub(super) indices: &'a Dense,
    pub(super) pointers: &'a [u64],
    pub(super) line_length: u64,
}

impl Parts<'_> {
    fn out_of_range(&self, index: u32) -> Error {
        let index = if index > i32::MAX as u32 {
            "that is negative or huge".into()
        } else {
            format!("of {index}")
        };
        broken(
            self.indices,
            format!(
                "holds an index {index}, out of range for an axis of length {}",
                self.line_length
            ),
        )
    }
}

pub struct Entries<'a> {
    matrix: Parts<'a>,
    lines: &'a Pick,
    batch: &'a Batch,
    /// The elements of `data` and `indices` that are wanted.
    pub(super) ranges: Vec<Range<u64>>,
    /// By tag, the parts that have come, each after its first element.
    parts: [Mutex<Vec<(u64, Bytes)>>; 2],
}

impl<'a> Entries<'a> {
    /// Waits for one batch of the picked lines.
    pub(super) fn new(matrix: Parts<'a>, lines: &'a Pick, batch: &'a Batch) -> Self {
        let ranges = batch.ranges(lines, |line| matrix.pointers[line as usize]);
        Self {
            matrix,
            lines,
            batch,
            ranges,
            parts: Default::default(),
        }
    }

    /// Takes what it wants of a tile of one of the two arrays.
    pub(super) fn take(&self, tag: usize, tile: &Tile) {
        let (held, size) = (&tile.part[0], tile.dtype.size());
        let first = tile.origin.map_or(held.start, |origin| origin[0]);
        let cut = |range: &Range<u64>| {
            let (start, end) = (range.start.max(held.start), range.end.min(held.end));
            &tile.bytes[(start - first) as usize * size..(end - first) as usize * size]
        };
        let from = self.ranges.partition_point(|range| range.end <= held.start);
        let wanted = self.ranges[from..]
            .iter()
            .take_while(|range| range.start < held.end)
            .map(cut);
        // Keeping a buffer saves a copy, but must not hold much more memory than is wanted.
        let worth_keeping = |memory: &&Bytes| match &self.ranges[..] {
            [range] => 2 * tile.dtype.bytes(range.end - range.start) >= memory.len() as u64,
            _ => false,
        };
        let part = match tile.memory.filter(worth_keeping) {
            Some(memory) => memory.slice_ref(cut(&self.ranges[0])),
            None => wanted.collect::<Vec<_>>().concat().into(),
        };
        let part = if tag == INDICES && size != 4 {
            narrow(tile.dtype, &part)
        } else {
            part
        };
        self.parts[tag].lock().push((held.start, part));
    }

    /// Visits the lines in order. It fails at the first that has an index outside the minor axis.
    pub fn each_line(self, mut visit: impl FnMut(Line)) -> Result<()> {
        let (size, length) = (self.matrix.data.dtype.size(), self.matrix.line_length);
        let pointers = self.matrix.pointers;
        let [mut data, mut indices] = self.parts.map(|parts| Cursor::new(parts.into_inner()));
        for position in self.batch.positions.clone() {
            let line = self.lines.at(position) as usize;
            let elements = self.batch.clip(pointers[line]..pointers[line + 1]);
            let len = elements.end.saturating_sub(elements.start) as usize;
            let indices = indices.next(len * 4);
            match largest(indices) {
                index if u64::from(index) >= length => return Err(self.matrix.out_of_range(index)),
                _ => visit((position, indices.as_chunks().0, data.next(len * size))),
            }
        }
        Ok(())
    }

    /// Visits the indices and values in runs that take no account of lines. `visit` must check the
    /// indices itself, and give `None` if one is outside the minor axis.
    pub fn each_run(self, mut visit: impl FnMut(&[[u8; 4]], &[u8]) -> Option<()>) -> Result<()> {
        let size = self.matrix.data.dtype.size();
        let [mut data, mut indices] = self.parts.map(|parts| Cursor::new(parts.into_inner()));
        while let len @ 1.. = (indices.ready() / 4).min(data.ready() / size) {
            let indices = indices.next(len * 4);
            visit(indices.as_chunks().0, data.next(len * size))
                .ok_or_else(|| self.matrix.out_of_range(largest(indices)))?;
        }
        Ok(())
    }
}

/// Reads parts as if they were one run of bytes.
struct Cursor {
    parts: std::vec::IntoIter<(u64, Bytes)>,
    current: Bytes,
    at: usize,
    /// Holds a line that lies in several parts.
    joined: Vec<u8>,
}

impl Cursor {
    fn new(mut parts: Vec<(u64, Bytes)>) -> Self {
        parts.sort_unstable_by_key(|&(start, _)| start);
        Self {
            parts: parts.into_iter(),
            current: Bytes::new(),
            at: 0,
            joined: Vec::new(),
        }
    }

    /// How many of the next bytes lie in one part. None do only at the end.
    fn ready(&mut self) -> usize {
        while self.at == self.current.len() {
            let Some((_, part)) = self.parts.next() else {
                break;
            };
            (self.current, self.at) = (part, 0);
        }
        self.current.len() - self.at
    }

    fn next(&mut self, len: usize) -> &[u8] {
        self.joined.clear();
        while self.current.len() - self.at < len - self.joined.len() {
            self.joined.extend_from_slice(&self.current[self.at..]);
            (self.current, self.at) = (
                self.parts
                    .next()
                    .expect("every wanted element was requested")
                    .1,
                0,
            );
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

/// Indices of any integer type as `u32`.
fn narrow(dtype: Dtype, bytes: &[u8]) -> Bytes {
    let mut out = Buffer::with_len(bytes.len() / dtype.size() * 4);
    with_type!(dtype, T => narrow_from::<T>(bytes, &mut out));
    Bytes::from_owner(out)
}

vectorised! {
    /// An index that is negative or too large becomes one that is outside every axis.
    fn narrow_from<T: Element>(bytes: &[u8], out: &mut [u8]) {
        if T::SIZE == 8 {
            for (out, &raw) in u32::raw_mut(out).iter_mut().zip(u64::raw(bytes)) {
                *out = (u64::from_le_bytes(raw).min(u32::MAX.into()) as u32).to_le_bytes();
            }
        } else {
            for (out, &raw) in u32::raw_mut(out).iter_mut().zip(T::raw(bytes)) {
                *out = if T::widen(raw) < 0.0 { u32::MAX } else { T::widen(raw) as u32 }.to_le_bytes();
            }
        }
    }

    fn largest(indices: &[u8]) -> u32 {
        u32::raw(indices).iter().fold(0, |most, &raw| most.max(u32::from_le_bytes(raw)))
    }
}
