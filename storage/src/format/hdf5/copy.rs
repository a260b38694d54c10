//! Copies an array's stored bytes from one HDF5 file to another, without decoding them.
//!
//! The bytes move in batches. Each batch is fetched with several requests, and then written.
//!
//! The original is the file that is read. A request is one read of a byte range from the folder,
//! bucket or server that holds the original. A backing is the object through which our file driver
//! reads or writes one file's bytes for libhdf5. A workspace holds what a command may use: its
//! threads, its `--max-memory` and a folder for temporary files.

use std::ops::Range;

use chunkbench_model::grid::{grid_shape, unravel, whole};
use chunkbench_model::shape::volume;
use chunkbench_model::units::{KIB, MIB};
use hdf5_sys::h5d::{H5D_layout_t, H5Dget_offset, H5Dget_storage_size};
use hdf5_sys::h5t::H5Tequal;

use super::arena::Arena;
use super::array::Hdf5Array;
use super::driver::Backing;
use super::ffi::{StepResult, ask, call};
use super::index::{self, StoredChunk};
use super::{Hdf5File, sink};
use crate::Result;
use crate::format::MemoryLimit;
use crate::parallel::{self, IN_FLIGHT};
use crate::workspace::Workspace;

/// The most bytes of values in a batch, unless one chunk is larger. Larger batches gain nothing.
const MAX_BATCH_BYTES: u64 = 32 * MIB;
/// The most chunks in a batch. This bounds the time until a request to stop is noticed.
const BATCH_CHUNKS: usize = 8192;

/// Copies arrays from an original file into a new one.
pub(super) struct RawCopier<'a> {
    pub(super) original: &'a Hdf5File,
    /// The new file's bytes, into which contiguous arrays are written directly.
    pub(super) new: &'a Backing,
    /// Gives the limit on memory, the settings for requests, and the signal to stop.
    pub(super) workspace: &'a Workspace,
    /// A callback that gets the size of each piece that was copied.
    pub(super) progress: &'a (dyn Fn(u64) + Sync),
}

/// Returns whether the stored bytes of `from` would decode to the same values if they were put into
/// `to` unchanged. That needs the same shape, type, chunks and filters.
fn are_alike(from: &Hdf5Array, to: &Hdf5Array) -> hdf5::Result<bool> {
    let theirs = &from.storage;
    let ours = &to.storage;
    // A type has no packed size if it holds variable-length values or references. Those are stored
    // as addresses, which are valid only in their own file.
    Ok(from.transfer.element.packed_size.is_some()
        && !theirs.in_other_files
        && from.shape == to.shape
        && theirs.class == ours.class
        && theirs.chunks == ours.chunks
        && theirs.filters == ours.filters
        && theirs.unfiltered_edges == ours.unfiltered_edges
        && call!(H5Tequal(&from.transfer.id, &to.transfer.id))? > 0)
}

impl RawCopier<'_> {
    /// Returns the most bytes of chunks in a batch: a quarter of `--max-memory`, within fixed
    /// bounds. A batch takes more memory than its chunks. Buffers are allocated with some slack,
    /// and a request also fetches the gaps between its chunks, which may double its bytes.
    fn batch_bytes(&self) -> u64 {
        (self.workspace.memory / 4).clamp(KIB, MAX_BATCH_BYTES)
    }

    /// Returns the most bytes in one request, unless one chunk is larger.
    fn request_bytes(&self) -> u64 {
        self.batch_bytes() / IN_FLIGHT as u64
    }

    /// Copies the original's array at `path` into `to`. Returns false, having written nothing, if
    /// the bytes cannot be copied unchanged.
    pub(super) fn array(&self, path: &str, to: Hdf5Array) -> StepResult<bool> {
        let original = self.original;
        let from = original.check(Hdf5Array::new(original.array(path)?))?;
        if !are_alike(&from, &to)? {
            return Ok(false);
        }
        let len = volume(&from.shape).saturating_mul(from.transfer.element.size as u64);
        match &from.storage.chunks {
            // Nothing is copied from an empty array, or from a contiguous one that was never
            // written.
            _ if len == 0 => {}
            Some(chunk) => self.chunks(path, chunk, &to)?,
            // A compact array lies inside its own header, so only libhdf5 can copy its values.
            None if from.storage.class == H5D_layout_t::H5D_COMPACT => {
                let region = whole(&from.shape);
                let values = from.read(original, &region, &Arena::new(MemoryLimit::NONE));
                to.write(&region, &original.check(values)?)?;
                (self.progress)(len);
            }
            None if ask!(H5Dget_storage_size(&from.id)) == 0 => {}
            None => {
                let source = ask!(H5Dget_offset(&from.id));
                let target = sink::allocate(to)?;
                self.copy_contiguous(source, target, len)?;
            }
        }
        Ok(true)
    }

    /// Copies `len` bytes from the address `from` in the original to the address `to` in the new
    /// file.
    fn copy_contiguous(&self, from: u64, to: u64, len: u64) -> Result<()> {
        let pieces = |all: Range<u64>, size: u64| {
            all.clone()
                .step_by(size as usize)
                .map(move |start| start..all.end.min(start + size))
        };
        for batch in pieces(from..from.saturating_add(len), self.batch_bytes()) {
            let requests: Vec<_> = pieces(batch, self.request_bytes()).collect();
            self.fetch(&requests, &mut |place, bytes| {
                self.new
                    .write_at(to + (requests[place].start - from), bytes)?;
                (self.progress)(bytes.len() as u64);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Copies every stored chunk of the original's array at `path`, a batch at a time.
    fn chunks(&self, path: &str, chunk: &[u64], to: &Hdf5Array) -> Result<()> {
        let grid = grid_shape(&to.shape, chunk);
        let mut batch = Vec::new();
        let mut bytes = 0u64;
        index::each_chunk(
            self.original,
            path,
            &to.shape,
            chunk,
            &mut |place, entry| {
                bytes = bytes.saturating_add(entry.len);
                batch.push((place, entry));
                if bytes < self.batch_bytes() && batch.len() < BATCH_CHUNKS {
                    return Ok(());
                }
                bytes = 0;
                self.batch(std::mem::take(&mut batch), &grid, to)
            },
        )?;
        self.batch(batch, &grid, to)
    }

    /// Copies a batch of chunks in the order in which they lie in the original. Each comes with its
    /// position in the grid, in C order. Chunks that lie close together share a request.
    fn batch(
        &self,
        mut chunks: Vec<(u64, StoredChunk)>,
        grid: &[u64],
        to: &Hdf5Array,
    ) -> Result<()> {
        chunks.sort_unstable_by_key(|(_, entry)| entry.start);
        let mut requests: Vec<Range<u64>> = Vec::new();
        // For each request, the position in `chunks` of its first chunk.
        let mut first_chunks = Vec::new();
        // The gaps inside requests may add up to the size of one more batch.
        let mut gap_budget = self.batch_bytes();
        for (place, (_, StoredChunk { start, len, .. })) in chunks.iter().enumerate() {
            let end = start.saturating_add(*len);
            if let Some(last) = requests.last_mut()
                && let Some(gap) = start.checked_sub(last.end)
                && gap <= self.workspace.merge_gap.min(gap_budget)
                && end - last.start <= self.request_bytes()
            {
                last.end = end;
                gap_budget -= gap;
            } else {
                requests.push(*start..end);
                first_chunks.push(place);
            }
        }
        // This last entry marks where the chunks of the last request end.
        first_chunks.push(chunks.len());
        self.fetch(&requests, &mut |request, bytes| {
            for (place, entry) in &chunks[first_chunks[request]..first_chunks[request + 1]] {
                let offset = entry.start - requests[request].start;
                let stored = &bytes[offset as usize..][..entry.len as usize];
                let cell = unravel(*place, grid);
                self.new
                    .check(sink::write_chunk(to, &cell, entry.skipped, stored))?;
                (self.progress)(entry.len);
            }
            Ok(())
        })
    }

    /// Reads byte ranges of the original, and hands them to `on_bytes` in order, each with its
    /// position in `ranges`. The reads run in parallel only if the store has a network's latency.
    ///
    /// It starts new threads for that, and does not use the workspace's pool. The caller may hold
    /// libhdf5's lock, and a thread of the pool may be waiting for that lock, so the pool might
    /// never run the reads.
    fn fetch(
        &self,
        ranges: &[Range<u64>],
        on_bytes: &mut dyn FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let backing = self
            .original
            .backing
            .as_deref()
            .expect("an original is read through its store");
        let stop = &self.workspace.stop;
        let read = |place: usize| {
            stop.check()?;
            backing.read_exactly(ranges[place].clone())
        };
        if ranges.len() < 2 || !self.original.location.reads.waits_for_network() {
            return (0..ranges.len()).try_for_each(|place| on_bytes(place, &read(place)?));
        }
        let threads = self.workspace.most_in_flight();
        let read = |place| Ok((place, read(place)?));
        parallel::ahead(threads, 0..ranges.len(), read, |(place, bytes)| {
            on_bytes(place, &bytes)
        })
    }
}
