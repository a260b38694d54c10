//! An opened CSR or CSC matrix: three dense arrays. A *line* is a row of CSR, or a column of CSC.

use std::ops::Range;
use std::sync::OnceLock;

use chunkbench_report::grid::{Pick, Region, Selection};
use chunkbench_report::shape::Dims;
use parking_lot::Mutex;
use smallvec::smallvec;

use super::{Dense, Fetcher, Tile, Work, batches};
use crate::buffer::Buffer;
use crate::compute::vectorised;
use crate::dtype::{Dtype, Element, with_type};
use crate::{Error, Result};

/// A line may hold this many values more than it is long, since indices may repeat.
const MAX_REPEATS: u64 = 1 << 24;
/// The longest axis, since `indptr` is held whole.
pub(crate) const MAX_LENGTH: u64 = 200_000_000;

pub(crate) struct Sparse {
    pub(crate) shape: Dims,
    /// The axis of the lines.
    pub(crate) major: usize,
    pub(crate) data: Dense,
    pub(crate) indices: Dense,
    pub(crate) indptr: Dense,
    pointers: OnceLock<Vec<u64>>,
}

/// The stored values of some lines.
pub(crate) struct Entries {
    /// Each line's position in the selection, and how many of the values are its own.
    lines: Vec<(u64, usize)>,
    /// The ranges of `data` and `indices` that are wanted, each with its place in the buffers.
    ranges: Vec<(Range<u64>, usize)>,
    data: Mutex<Buffer>,
    /// Little-endian `u32`, each inside the minor axis.
    indices: Mutex<Buffer>,
    size: usize,
}

impl Entries {
    /// Each line's position, indices and values.
    pub(crate) fn lines(&mut self) -> impl Iterator<Item = (u64, &[[u8; 4]], &[u8])> {
        let (mut indices, mut data) = (self.indices.get_mut().as_chunks().0, &self.data.get_mut()[..]);
        let size = self.size;
        self.lines.iter().map(move |&(position, len)| {
            let own;
            (own, indices) = indices.split_at(len);
            let values;
            (values, data) = data.split_at(len * size);
            (position, own, values)
        })
    }

    /// Takes what it wants of a tile of `data` (tag 0) or of `indices` (tag 1).
    fn take(&self, tag: usize, tile: &Tile) {
        let (held, size) = (&tile.part[0], tile.dtype.size());
        let first = tile.origin.map_or(held.start, |origin| origin[0]);
        let from = self.ranges.partition_point(|(range, _)| range.end <= held.start);
        let mut out = if tag == 0 { &self.data } else { &self.indices }.lock();
        for (range, place) in self.ranges[from..].iter().take_while(|(range, _)| range.start < held.end) {
            let (start, end) = (range.start.max(held.start), range.end.min(held.end));
            let bytes = &tile.bytes[(start - first) as usize * size..(end - first) as usize * size];
            let place = place + (start - range.start) as usize;
            if tag == 0 || size == 4 {
                out[place * size..][..bytes.len()].copy_from_slice(bytes);
            } else {
                with_type!(tile.dtype, T => narrow::<T>(bytes, &mut out[place * 4..]));
            }
        }
    }
}

/// An index that is negative or too large becomes one that is outside every axis.
fn narrow<T: Element>(bytes: &[u8], out: &mut [u8]) {
    for (out, &raw) in u32::raw_mut(out).iter_mut().zip(T::raw(bytes)) {
        *out = if T::widen(raw) < 0.0 { u32::MAX } else { T::widen(raw) as u32 }.to_le_bytes();
    }
}

vectorised! {
    fn largest(indices: &[u8]) -> u32 {
        u32::raw(indices).iter().fold(0, |most, &raw| most.max(u32::from_le_bytes(raw)))
    }
}

/// A line with its indices sorted and the values of repeated ones summed, as SciPy reads it.
/// `None` if it is so already.
pub(crate) fn canonical(dtype: Dtype, indices: &[[u8; 4]], values: &[u8]) -> Option<Vec<(u32, f64)>> {
    let indices = indices.iter().map(|&raw| u32::from_le_bytes(raw));
    if indices.clone().is_sorted_by(|a, b| a < b) {
        return None;
    }
    let mut entries: Vec<(u32, f64)> =
        indices.zip(values.chunks_exact(dtype.size()).map(|bytes| dtype.get(bytes))).collect();
    entries.sort_by_key(|&(index, _)| index);
    Some(entries.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.iter().map(|entry| entry.1).sum())).collect())
}

fn broken(part: &Dense, why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{} {why}", part.name))
        .with_fix("the sparse matrix is broken: write it again from its source")
}

impl Sparse {
    pub(crate) fn new(shape: Dims, major: usize, [data, indices, indptr]: [Dense; 3]) -> Result<Self> {
        if let Some(part) = [&data, &indices, &indptr].into_iter().find(|part| part.shape.len() != 1) {
            return Err(broken(part, format!("has {} axes instead of one", part.shape.len())));
        }
        if let Some(part) = [&indices, &indptr].into_iter().find(|part| part.dtype.kind() == 'f') {
            return Err(broken(part, format!("holds {} instead of integers", part.dtype)));
        }
        if indices.shape != data.shape {
            return Err(broken(
                &indices,
                format!("has {} elements, but {} has {}", indices.shape[0], data.name, data.shape[0]),
            ));
        }
        if shape.iter().any(|&length| length > MAX_LENGTH) {
            return Err(Error::invalid(format!("a sparse matrix may have at most {MAX_LENGTH} rows or columns"))
                .with_fix("measure a part of it"));
        }
        if indptr.shape[0] != shape[major] + 1 {
            return Err(broken(
                &indptr,
                format!("has {} elements, but the shape needs {}", indptr.shape[0], shape[major] + 1),
            ));
        }
        Ok(Self { shape, major, data, indices, indptr, pointers: OnceLock::new() })
    }

    /// Where each line starts, and the last one ends. It is read once, like a chunk index.
    pub(crate) fn pointers(&self, fetcher: &Fetcher) -> Result<&[u64]> {
        if let Some(pointers) = self.pointers.get() {
            return Ok(pointers);
        }
        let (indptr, stored) = (&self.indptr, self.data.shape[0]);
        let mut bytes = Buffer::with_len(indptr.dtype.bytes(indptr.shape[0]) as usize);
        indptr.read(&Selection::all(&indptr.shape).positions(), fetcher, &mut bytes)?;
        let signed: Vec<i64> =
            with_type!(indptr.dtype, T => T::raw(&bytes).iter().map(|&raw| T::widen(raw) as i64).collect());
        if let Some(place) = signed.windows(2).position(|pair| pair[1] < pair[0]) {
            let (from, to) = (signed[place], signed[place + 1]);
            let overflow = if to < 0 || from - to > 1 << 30 {
                format!(", as if it overflowed {}", indptr.dtype)
            } else {
                String::new()
            };
            return Err(broken(indptr, format!("decreases from {from} to {to} at element {}{overflow}", place + 1)));
        }
        let (first, last) = (signed[0], signed[signed.len() - 1]);
        if first != 0 {
            return Err(broken(indptr, format!("starts at {first} instead of 0")));
        }
        if last as u64 > stored {
            return Err(broken(indptr, format!("ends at {last}, but {} has {stored} elements", self.data.name)));
        }
        let length = self.shape[1 - self.major];
        if let Some(line) = signed.windows(2).position(|pair| (pair[1] - pair[0]) as u64 > length + MAX_REPEATS) {
            let values = signed[line + 1] - signed[line];
            return Err(broken(
                indptr,
                format!("claims {values} values at element {line}, for an axis of length {length}"),
            ));
        }
        Ok(self.pointers.get_or_init(|| signed.into_iter().map(|pointer| pointer as u64).collect()))
    }

    /// The pointers, once [`Sparse::pointers`] has read them.
    pub(crate) fn known_pointers(&self) -> &[u64] {
        self.pointers.get().map_or(&[], Vec::as_slice)
    }

    /// Reads the picked lines in blocks of `block` lines, each of which fetches and decodes for
    /// itself. Unless `whole_lines` is set, `visit` may get a line in several parts.
    pub(crate) fn scan(
        &self,
        lines: &Pick,
        block: u64,
        whole_lines: bool,
        fetcher: &Fetcher,
        visit: &(dyn Fn(Entries) + Sync),
    ) -> Result<()> {
        let pointers = self.pointers(fetcher)?;
        let elements = |positions: &Range<u64>| {
            let bounds = lines.bounds(positions);
            pointers[bounds.start as usize]..pointers[bounds.end as usize]
        };
        let wanted = lines.runs(0..lines.count()).map(|run| Selection(vec![elements(&run).into()])).collect::<Vec<_>>();
        self.data.prepare(&wanted, fetcher)?;
        self.indices.prepare(&wanted, fetcher)?;

        // A batch ends where a chunk of both arrays does, so that no chunk is fetched twice.
        let [a, b] = [&self.data, &self.indices].map(|part| part.chunk().map_or(1, |chunk| chunk[0]));
        let unit = (1..=64).map(|times| a.max(b) * times).find(|unit| unit % a.min(b) == 0);
        let unit = unit.filter(|_| !whole_lines && !self.data.reads_in_order());
        let batches = batches(lines, block, unit, &|line| pointers[line as usize]);

        let all = Selection::all(&self.data.shape);
        let plan = &|place: u64| {
            let (positions, limit) = &batches[place as usize];
            let entries =
                self.entries(positions.clone().map(|position| (position, elements(&(position..position + 1)))), limit);
            let parts: Vec<Region> = entries.ranges.iter().map(|(range, _)| smallvec![range.clone()]).collect();
            let mut requests = self.indices.requests(&all, &parts, fetcher.merge_gap)?;
            for request in &mut requests {
                request.tag = 1;
            }
            requests.extend(self.data.requests(&all, &parts, fetcher.merge_gap)?);
            Ok((entries, requests))
        };
        let work = Work {
            plan,
            take: &|entries, fetched| {
                [&self.data, &self.indices][fetched.tag]
                    .deliver(&all, &fetched, &|tile| entries.take(fetched.tag, tile))
            },
            finish: &|mut entries| {
                let (index, length) = (largest(entries.indices.get_mut()), self.shape[1 - self.major]);
                if u64::from(index) >= length {
                    let index =
                        if index > i32::MAX as u32 { "that is negative or huge".into() } else { format!("of {index}") };
                    return Err(broken(
                        &self.indices,
                        format!("holds an index {index}, out of range for an axis of length {length}"),
                    ));
                }
                visit(entries);
                Ok(())
            },
        };
        fetcher.run(batches.len() as u64, self.data.reads_in_order() || self.indices.reads_in_order(), &work)
    }

    /// Room for the elements of these lines that lie within `limit`.
    fn entries(&self, lines: impl Iterator<Item = (u64, Range<u64>)>, limit: &Range<u64>) -> Entries {
        let (mut kept, mut ranges, mut total) = (Vec::new(), Vec::<(Range<u64>, usize)>::new(), 0);
        for (position, elements) in lines {
            let range = elements.start.max(limit.start)..elements.end.min(limit.end);
            let len = range.end.saturating_sub(range.start) as usize;
            kept.push((position, len));
            match ranges.last_mut() {
                _ if len == 0 => {}
                Some((last, _)) if last.end == range.start => last.end = range.end,
                _ => ranges.push((range, total)),
            }
            total += len;
        }
        let size = self.data.dtype.size();
        let [data, indices] = [size, 4].map(|size| Mutex::new(Buffer::with_len(total * size)));
        Entries { lines: kept, ranges, data, indices, size }
    }
}
