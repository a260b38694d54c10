//! Encoding chunks in parallel, and storing them in order.

use std::collections::VecDeque;
use std::sync::mpsc;

use chunkbench_model::grid::linear;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::KIB;

use super::target::TargetArray;
use crate::codec::Pipeline;
use crate::format::{Destination, Encoded, Writer};
use crate::source::Slab;
use crate::{Error, Result};

/// Small chunks are encoded in groups of about this size. Unit tests reach it with small arrays.
const TASK_BYTES: u64 = if cfg!(test) { 128 } else { 512 * KIB };

/// One part on its way from slabs to a writer.
pub(super) struct Feed<'a> {
    part: &'a TargetArray,
    to: &'a Destination<'a>,
    writer: &'a mut dyn Writer,
    pipeline: &'a Pipeline,
    /// Chunks that are encoded, and not yet stored.
    waiting: Vec<Encoded>,
    /// The place that the next chunk has unless some are left out.
    next_place: u64,
    pub(super) encoded_bytes: u64,
}

impl<'a> Feed<'a> {
    pub(super) fn new(
        part: &'a TargetArray,
        to: &'a Destination,
        writer: &'a mut dyn Writer,
        pipeline: &'a Pipeline,
    ) -> Self {
        Self { part, to, writer, pipeline, waiting: Vec::new(), next_place: 0, encoded_bytes: 0 }
    }

    /// Encodes some slabs on the workers, while the chunks before them are stored.
    pub(super) fn add(&mut self, slabs: Vec<Slab>) -> Result<()> {
        let (part, pool) = (self.part, &self.to.workspace.pool);
        let Some(chunk) = &part.layout.chunks else {
            self.waiting.extend(slabs.into_iter().map(|Slab { region, bytes }| {
                let start = linear(&region.iter().map(|range| range.start).collect::<Dims>(), part.source.shape());
                Encoded { cell: Dims::from_elem(start, 1), bytes, skipped: 0, gap: 0 }
            }));
            return self.flush();
        };
        let (cells, pipeline) = (part.cells(&slabs, chunk), self.pipeline);
        let mut tasks = cells.chunks((TASK_BYTES / part.source.dtype().bytes(volume(chunk))).max(1) as usize);
        // On a disk, working just ahead reuses a few buffers. A store that waits wants many objects at once.
        let ahead = if self.to.store.waits() { usize::MAX } else { 2 * pool.current_num_threads() };
        pool.in_place_scope_fifo(|workers| {
            let mut coming = VecDeque::new();
            loop {
                for task in tasks.by_ref().take(ahead - coming.len()) {
                    let (sender, receiver) = mpsc::channel();
                    let encode =
                        || task.iter().map(|cell| part.encode(cell, chunk, pipeline)).collect::<Result<Vec<_>>>();
                    workers.spawn_fifo(move |_| drop(sender.send(encode())));
                    coming.push_back(receiver);
                }
                let Some(next) = coming.pop_front() else { return Ok(()) };
                self.flush()?;
                self.waiting = next.recv().map_err(Error::invalid)??;
                while let Some(ready) = coming.front().and_then(|next| next.try_recv().ok()) {
                    self.waiting.extend(ready?);
                    coming.pop_front();
                }
            }
        })
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        let leaves_gaps = self.part.only.is_some() && self.part.layout.hdf5_page.is_none();
        for chunk in &mut self.waiting {
            self.encoded_bytes += chunk.bytes.len() as u64;
            if leaves_gaps {
                let place = self.part.place(&chunk.cell);
                let left_out = (place - self.next_place).saturating_mul(chunk.bytes.len() as u64);
                (chunk.gap, self.next_place) = (left_out.min(self.to.workspace.merge_gap.min(1 << 20) + 1), place + 1);
            }
        }
        self.writer.put_chunks(std::mem::take(&mut self.waiting))
    }
}
