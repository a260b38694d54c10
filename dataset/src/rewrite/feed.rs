//! Encoding chunks in parallel, and storing them in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc;

use chunkbench_model::data_type::Value;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{cell_region, grid_shape, linear, nest, unravel};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::{KIB, MIB};
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::codec::Pipeline;
use chunkbench_storage::format::{Destination, Encoded, Partial, Writer};

use crate::source::{Block, slabs};
use crate::{Error, Result};

/// Small chunks are encoded in groups of about this size. Unit tests reach it with small arrays.
const TASK_BYTES: u64 = if cfg!(test) { 128 } else { 512 * KIB };
/// The most chunks in such a group.
const TASK_CHUNKS: u64 = 1024;
/// Chunks over this size count against `--max-memory` one by one, so none is encoded ahead or kept for reuse.
const LARGE_CHUNK_BYTES: u64 = 2 * MIB;
/// A store that waits gets about this much at once, so that many objects go up together.
const UPLOAD_BYTES: u64 = 32 * MIB;

/// What a chunk that waits for the store takes beside its bytes.
const WAITING_CHUNK_BYTES: u64 = 2 * KIB;

/// A chunk's place in the order of the file: by shard, then inside the shard.
pub(super) fn place_in_file(array: &ArrayMeta, cell: &[u64]) -> u64 {
    let chunk = array.layout.chunks.as_deref().unwrap_or_default();
    let object = array.layout.shards.as_deref().unwrap_or(chunk);
    let inner = grid_shape(object, chunk);
    let (outer, within) = nest(cell, &inner);
    linear(&outer, &grid_shape(&array.shape, object)) * volume(&inner) + linear(&within, &inner)
}

/// The entries that stand for the chunks which are left out before `next`. It gives that one its gap too.
fn stand_ins(
    array: &ArrayMeta,
    left_out: Range<u64>,
    next: &mut Encoded,
    partial: Partial,
) -> Vec<Encoded> {
    let (count, len) = (left_out.end - left_out.start, next.bytes.len() as u64);
    let (entries, gap) = (count.min(partial.entries), |chunks: u64| {
        chunks.saturating_mul(len).min(partial.gap)
    });
    // The node of the index that they fill lies among them, on average half of them before the next chunk.
    let before = entries.div_ceil(2) + if entries > 0 { count - entries } else { 0 };
    next.gap = gap(count - before);
    let grid = grid_shape(
        &array.shape,
        array.layout.chunks.as_deref().unwrap_or_default(),
    );
    let first = left_out.end - entries;
    let entry = |place: u64| {
        let gap = if place == first { gap(before) } else { 0 };
        Encoded {
            cell: unravel(place, &grid),
            bytes: vec![0].into(),
            skipped: 0,
            gap,
        }
    };
    (first..left_out.end).map(entry).collect()
}

/// What encodes the chunks of one array.
struct Encoder<'a> {
    array: &'a ArrayMeta,
    dtype: Dtype,
    pipeline: Pipeline,
}

impl Encoder<'_> {
    fn encode(&self, (block, cell): (&Block, Dims), chunk: &[u64]) -> Result<Encoded> {
        let (region, mut values) = (
            cell_region(&cell, chunk),
            Buffer::with_len(self.dtype.bytes(volume(chunk)) as usize),
        );
        // What lies past the edge shows if the array grows, and must then read as never written.
        if region
            .iter()
            .zip(&self.array.shape)
            .any(|(range, &edge)| range.end > edge)
        {
            match &self.array.fill {
                Some(Value::Bytes(fill)) if fill.iter().any(|&byte| byte != 0) => {
                    values
                        .chunks_exact_mut(fill.len())
                        .for_each(|value| value.copy_from_slice(fill));
                }
                _ => values.fill(0),
            }
        }
        block.copy_out(&region, &mut values);
        let (bytes, skipped) = self.pipeline.encode(values)?;
        Ok(Encoded {
            cell,
            bytes: bytes.fitted(),
            skipped,
            gap: 0,
        })
    }
}

/// One array on its way from blocks to a writer.
pub(super) struct Feed<'a> {
    encoder: Encoder<'a>,
    to: &'a Destination<'a>,
    sink: Sink<'a>,
}

/// Hands encoded chunks to the writer.
struct Sink<'a> {
    writer: &'a mut dyn Writer,
    /// Chunks that are encoded, and not yet stored.
    waiting: Vec<Encoded>,
    /// The place that the next chunk has unless some are left out.
    next_place: u64,
    /// The first chunk of the object that was begun last. All objects before it are whole.
    object_start: Option<Dims>,
    encoded_bytes: u64,
}

/// Is told how many chunks were stored, and the first one of the object that may not be whole yet.
pub(super) type OnStored<'a> = &'a mut dyn FnMut(u64, &[u64]) -> Result<()>;

impl<'a> Feed<'a> {
    pub(super) fn start(
        path: &str,
        array: &'a ArrayMeta,
        dtype: Dtype,
        to: &'a Destination,
        writer: &'a mut dyn Writer,
    ) -> Result<Self> {
        let encoder = Encoder {
            array,
            dtype,
            pipeline: writer.start_array(path)?,
        };
        Ok(Self {
            encoder,
            to,
            sink: Sink {
                writer,
                waiting: Vec::new(),
                next_place: 0,
                object_start: None,
                encoded_bytes: 0,
            },
        })
    }

    /// Stores a block of contiguous data, which must be a run of values in C order.
    pub(super) fn add_contiguous(&mut self, block: &Block) -> Result<()> {
        let Encoder {
            array,
            dtype,
            pipeline,
        } = &self.encoder;
        for run in slabs(
            &block.region,
            &Dims::from_elem(1, array.shape.len()),
            *dtype,
        ) {
            self.to.workspace.stop.check()?;
            let start = linear(
                &run.iter().map(|range| range.start).collect::<Dims>(),
                &array.shape,
            );
            let (bytes, skipped) = pipeline.encode(block.slab(run).bytes)?;
            self.sink.encoded_bytes += bytes.len() as u64;
            self.sink.writer.put_chunks(vec![Encoded {
                cell: Dims::from_elem(start, 1),
                bytes,
                skipped,
                gap: 0,
            }])?;
        }
        Ok(())
    }

    /// Encodes some chunks on the workers, while those before them are stored.
    pub(super) fn add_chunks<'b>(
        &mut self,
        mut cells: impl Iterator<Item = (&'b Block, Dims)>,
        on_stored: OnStored,
    ) -> Result<()> {
        let Self { encoder, to, sink } = self;
        let (encoder, pool) = (&*encoder, &to.workspace.pool);
        let chunk = encoder.array.layout.chunks.as_deref().unwrap_or_default();
        let (chunk_bytes, workers) = (
            encoder.dtype.bytes(volume(chunk)),
            pool.current_num_threads(),
        );
        let (per_task, large) = (
            (TASK_BYTES / chunk_bytes).clamp(1, TASK_CHUNKS),
            chunk_bytes > LARGE_CHUNK_BYTES,
        );
        // On a disk, working just ahead reuses a few buffers.
        let uploads = if to.store.waits() {
            (UPLOAD_BYTES.min(to.workspace.memory / 8)
                / (per_task * (chunk_bytes + WAITING_CHUNK_BYTES))) as usize
        } else {
            0
        };
        let ahead = uploads.max(if large { workers } else { 2 * workers });
        pool.in_place_scope_fifo(|scope| {
            let mut coming = VecDeque::new();
            loop {
                to.workspace.stop.check()?;
                while coming.len() < ahead {
                    let task: Vec<_> = cells.by_ref().take(per_task as usize).collect();
                    if task.is_empty() {
                        break;
                    }
                    let (sender, receiver) = mpsc::channel();
                    let encode = move || {
                        task.into_iter()
                            .map(|cell| encoder.encode(cell, chunk))
                            .collect::<Result<Vec<_>>>()
                    };
                    scope.spawn_fifo(move |_| drop(sender.send(encode())));
                    coming.push_back(receiver);
                }
                // The last chunks wait for the next block's, so that storing them keeps no worker idle.
                let Some(next) = coming.pop_front() else {
                    break;
                };
                sink.flush(encoder.array, to, on_stored)?;
                if large {
                    Buffer::release_large();
                }
                sink.waiting = next.recv().map_err(Error::invalid)??;
                while let Some(ready) = coming.front().and_then(|next| next.try_recv().ok()) {
                    sink.waiting.extend(ready?);
                    coming.pop_front();
                }
            }
            if large {
                sink.flush(encoder.array, to, on_stored)
            } else {
                Ok(())
            }
        })
    }

    /// Stores the last chunks, and gives the size of all that were encoded.
    pub(super) fn finish(mut self, on_stored: OnStored) -> Result<u64> {
        self.sink.flush(self.encoder.array, self.to, on_stored)?;
        self.sink.writer.flush().map(|()| self.sink.encoded_bytes)
    }
}

impl Sink<'_> {
    fn flush(&mut self, array: &ArrayMeta, to: &Destination, on_stored: OnStored) -> Result<()> {
        let (layout, count) = (&array.layout, self.waiting.len() as u64);
        let Some(chunk) = layout.chunks.as_ref().filter(|_| count > 0) else {
            return Ok(());
        };
        let inner = grid_shape(layout.shards.as_ref().unwrap_or(chunk), chunk);
        let mut ready = Vec::with_capacity(self.waiting.len());
        for mut chunk in std::mem::take(&mut self.waiting) {
            self.encoded_bytes += chunk.bytes.len() as u64;
            if let Some(partial) = to.partial.filter(|_| layout.hdf5_page.is_none()) {
                let place = place_in_file(array, &chunk.cell);
                ready.extend(stand_ins(
                    array,
                    self.next_place..place,
                    &mut chunk,
                    partial,
                ));
                self.next_place = place + 1;
            }
            let in_same_object = |start: &Dims| {
                (0..inner.len())
                    .all(|axis| start[axis] / inner[axis] == chunk.cell[axis] / inner[axis])
            };
            if !self.object_start.as_ref().is_some_and(in_same_object) {
                self.object_start = Some(chunk.cell.clone());
            }
            ready.push(chunk);
        }
        self.writer.put_chunks(ready)?;
        on_stored(count, self.object_start.as_deref().unwrap_or_default())
    }
}
