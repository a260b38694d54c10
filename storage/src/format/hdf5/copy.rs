//! Copying an array's stored bytes from one file to another, without decoding them.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use chunkbench_model::grid::{grid_shape, unravel, whole};
use chunkbench_model::shape::volume;
use chunkbench_model::units::{KIB, MIB};
use hdf5_sys::h5d::{H5D_layout_t, H5Dget_offset, H5Dget_storage_size};
use hdf5_sys::h5t::H5Tequal;

use super::arena::Arena;
use super::array::Array;
use super::driver::Backing;
use super::ffi::{Outcome, ask, call};
use super::index::{self, Entry};
use super::{File, sink};
use crate::buffer::Buffer;
use crate::format::MemoryLimit;
use crate::workspace::Workspace;
use crate::{Error, Result};

/// The most bytes of values in a batch, unless one chunk is larger. More would gain nothing.
const MAX_BATCH_BYTES: u64 = 32 * MIB;
/// The most chunks in a batch, which bounds the time until a stop is seen.
const BATCH_CHUNKS: usize = 8192;
/// The requests in flight to a store that waits, unless the user has said. A batch has enough for them.
const IN_FLIGHT: usize = 16;

pub(super) struct Copying<'a> {
    pub(super) original: &'a File,
    pub(super) new: &'a Backing,
    pub(super) workspace: &'a Workspace,
    pub(super) progress: &'a (dyn Fn(u64) + Sync),
}

/// Whether the stored bytes of one array mean the same in the other.
fn are_alike(from: &Array, to: &Array) -> hdf5::Result<bool> {
    let (theirs, ours) = (&from.storage, &to.storage);
    // Other types hold addresses in their file.
    Ok(from.transfer.element.packed_size.is_some()
        && !theirs.in_other_files
        && (&from.shape, theirs.class, &theirs.chunks) == (&to.shape, ours.class, &ours.chunks)
        && (&theirs.filters, theirs.unfiltered_edges) == (&ours.filters, ours.unfiltered_edges)
        && call!(H5Tequal(&from.transfer.id, &to.transfer.id))? > 0)
}

impl Copying<'_> {
    /// A batch is held in buffers with some slack, and may bring as many bytes again in its gaps.
    fn batch_bytes(&self) -> u64 {
        (self.workspace.memory / 4).clamp(KIB, MAX_BATCH_BYTES)
    }

    fn request_bytes(&self) -> u64 {
        self.batch_bytes() / IN_FLIGHT as u64
    }

    /// Gives false, having written nothing, if the bytes cannot be copied as they are.
    pub(super) fn array(&self, path: &str, to: Array) -> Outcome<bool> {
        let original = self.original;
        let from = original.check(Array::new(original.array(path)?))?;
        if !are_alike(&from, &to)? {
            return Ok(false);
        }
        let len = volume(&from.shape).saturating_mul(from.transfer.element.size as u64);
        match &from.storage.chunks {
            _ if len == 0 => {}
            Some(chunk) => self.chunks(path, chunk, &to)?,
            None if from.storage.class == H5D_layout_t::H5D_COMPACT => {
                let region = whole(&from.shape);
                to.write(
                    &region,
                    &original.check(from.read(
                        original,
                        &region,
                        &Arena::new(MemoryLimit::NONE),
                    ))?,
                )?;
                (self.progress)(len);
            }
            None if ask!(H5Dget_storage_size(&from.id)) == 0 => {}
            None => self.contiguous(ask!(H5Dget_offset(&from.id)), sink::allocate(to)?, len)?,
        }
        Ok(true)
    }

    fn contiguous(&self, from: u64, to: u64, len: u64) -> Result<()> {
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

    fn chunks(&self, path: &str, chunk: &[u64], to: &Array) -> Result<()> {
        let (grid, mut batch, mut bytes) = (grid_shape(&to.shape, chunk), Vec::new(), 0u64);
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

    /// Copies chunks in the order in which they lie in the original.
    fn batch(&self, mut chunks: Vec<(u64, Entry)>, grid: &[u64], to: &Array) -> Result<()> {
        chunks.sort_unstable_by_key(|(_, entry)| entry.start);
        // Each request, and the place of its first chunk. The gaps in them may add up to one more batch.
        let (mut requests, mut firsts, mut spare) =
            (Vec::<Range<u64>>::new(), Vec::new(), self.batch_bytes());
        for (place, (_, Entry { start, len, .. })) in chunks.iter().enumerate() {
            let end = start.saturating_add(*len);
            if let Some(last) = requests.last_mut()
                && let Some(gap) = start.checked_sub(last.end)
                && gap <= self.workspace.merge_gap.min(spare)
                && end - last.start <= self.request_bytes()
            {
                (last.end, spare) = (end, spare - gap);
            } else {
                requests.push(*start..end);
                firsts.push(place);
            }
        }
        firsts.push(chunks.len());
        self.fetch(&requests, &mut |request, bytes| {
            for (
                place,
                Entry {
                    start,
                    len,
                    skipped,
                },
            ) in &chunks[firsts[request]..firsts[request + 1]]
            {
                let stored = &bytes[(start - requests[request].start) as usize..][..*len as usize];
                self.new.check(sink::write_chunk(
                    to,
                    &unravel(*place, grid),
                    *skipped,
                    stored,
                ))?;
                (self.progress)(*len);
            }
            Ok(())
        })
    }

    /// Reads ranges of the original, and hands them to `take` in order, each with its place.
    ///
    /// It uses threads of its own, since the caller may hold libhdf5's lock, for which a worker may be waiting.
    fn fetch(
        &self,
        ranges: &[Range<u64>],
        take: &mut dyn FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let backing = self
            .original
            .backing
            .as_deref()
            .expect("an original is read through its store");
        let stop = &self.workspace.stop;
        let read = |place: usize| {
            stop.check()
                .and_then(|()| backing.read_exactly(ranges[place].clone()))
        };
        if ranges.len() < 2 || !self.original.location.reads.waits() {
            return (0..ranges.len()).try_for_each(|place| take(place, &read(place)?));
        }
        let (next, in_flight) = (
            AtomicUsize::new(0),
            self.workspace.in_flight.unwrap_or(IN_FLIGHT).max(1),
        );
        let read_some = || {
            let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let found = places
                .take_while(|&place| place < ranges.len())
                .map(|place| Ok((place, read(place)?)));
            found
                .collect::<Result<Vec<_>>>()
                .inspect_err(|_| next.store(ranges.len(), Ordering::Relaxed))
        };
        let found = std::thread::scope(|threads| {
            let started: Vec<_> = (0..in_flight.min(ranges.len()))
                .map(|_| threads.spawn(read_some))
                .collect();
            let ended = started.into_iter().map(|thread| {
                thread
                    .join()
                    .map_err(|_| Error::invalid("a read crashed"))?
            });
            ended.collect::<Result<Vec<_>>>()
        })?;
        let mut found: Vec<(usize, Buffer)> = found.into_iter().flatten().collect();
        found.sort_unstable_by_key(|(place, _)| *place);
        found
            .into_iter()
            .try_for_each(|(place, bytes)| take(place, &bytes))
    }
}
