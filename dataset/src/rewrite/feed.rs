//! Feeding one array to a writer: its chunks are encoded in parallel, and stored in order.
//!
//! The values arrive in blocks, which are pieces of the array that fit in memory. A cell is a
//! chunk's coordinates in the grid of chunks, and an object is a shard, or a chunk where there are
//! no shards.
//!
//! A *task* is a group of chunks that one worker thread encodes. A chunk's *place* is its index in
//! the order of the file.
//!
//! A *contiguous* array has no chunks. A *partial copy* is a copy for a benchmark that holds only
//! the chunks which the benchmark will read.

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

use crate::values::{ValueBlock, slabs};
use crate::{Error, Result};

/// Small chunks are encoded in groups of about this size. Unit tests reach it with small arrays.
const TASK_BYTES: u64 = if cfg!(test) { 128 } else { 512 * KIB };
/// The most chunks in such a group.
const TASK_CHUNKS: u64 = 1024;
/// Chunks over this size take a notable part of `--max-memory`. So each worker encodes only one at
/// a time, and their buffers are not kept for reuse.
const LARGE_CHUNK_BYTES: u64 = 2 * MIB;
/// A server gets about this many bytes at once, so that many objects are uploaded together.
const UPLOAD_BYTES: u64 = 32 * MIB;

/// The memory that a chunk takes beside its bytes while it waits for the store.
const WAITING_CHUNK_BYTES: u64 = 2 * KIB;

/// Returns the place of the chunk at `cell`. Chunks are ordered by shard, and then inside the
/// shard.
pub(super) fn place_in_file(array: &ArrayMeta, cell: &[u64]) -> u64 {
    let chunk = array.layout.chunks.as_deref().unwrap_or_default();
    let object = array.layout.shards.as_deref().unwrap_or(chunk);
    let inner = grid_shape(object, chunk);
    let (outer, within) = nest(cell, &inner);
    linear(&outer, &grid_shape(&array.shape, object)) * volume(&inner) + linear(&within, &inner)
}

/// Returns dummy index entries for chunks that a partial copy leaves out, and sets the gap before
/// the chunk `next`, which follows them. `left_out` has the places of those chunks.
///
/// A partial copy holds only the chunks that a benchmark reads, but reading it must cost as much as
/// reading the whole file. So unused bytes (a gap) and dummy entries in the chunk index stand in
/// for the other chunks. `partial` limits both.
fn placeholders(
    array: &ArrayMeta,
    left_out: Range<u64>,
    next: &mut Encoded,
    partial: Partial,
) -> Vec<Encoded> {
    let count = left_out.end - left_out.start;
    let chunk_bytes = next.bytes.len() as u64;
    let entries = count.min(partial.entries);
    let gap = |chunks: u64| chunks.saturating_mul(chunk_bytes).min(partial.gap);
    // The dummy entries fill a node of the chunk index. In a whole file, that node would lie about
    // halfway through the chunks that it lists. So the gap is split in two. Before the entries
    // comes the room for half of their chunks, and for all chunks that get no entry. The rest comes
    // after the entries. Each left-out chunk is taken to be as large as `next`.
    let before = entries.div_ceil(2) + if entries > 0 { count - entries } else { 0 };
    next.gap = gap(count - before);
    let grid = grid_shape(
        &array.shape,
        array.layout.chunks.as_deref().unwrap_or_default(),
    );
    let first = left_out.end - entries;
    // The last `entries` of the left-out chunks get an entry, which points at one dummy byte.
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

/// Encodes the chunks of one array.
struct ChunkEncoder<'a> {
    array: &'a ArrayMeta,
    dtype: Dtype,
    pipeline: Pipeline,
}

impl ChunkEncoder<'_> {
    /// Copies the chunk at `cell` out of a block, and encodes it. `chunk` is the shape of a chunk.
    fn encode(&self, (block, cell): (&ValueBlock, Dims), chunk: &[u64]) -> Result<Encoded> {
        let region = cell_region(&cell, chunk);
        let mut values = Buffer::with_len(self.dtype.bytes(volume(chunk)) as usize);
        // Values past the array's edge show if the array grows, and must then read as the fill
        // value.
        let reaches_past_edge = region
            .iter()
            .zip(&self.array.shape)
            .any(|(range, &edge)| range.end > edge);
        if reaches_past_edge {
            match &self.array.fill {
                Some(Value::Bytes(fill)) if fill.iter().any(|&byte| byte != 0) => {
                    for value in values.chunks_exact_mut(fill.len()) {
                        value.copy_from_slice(fill);
                    }
                }
                _ => values.fill(0),
            }
        }
        block.copy_out(&region, &mut values);
        let (bytes, skipped) = self.pipeline.encode(values)?;
        Ok(Encoded {
            cell,
            bytes: bytes.shrunk_to_fit(),
            skipped,
            gap: 0,
        })
    }
}

/// Takes the blocks of one array, and passes their chunks to a writer.
pub(super) struct Feed<'a> {
    encoder: ChunkEncoder<'a>,
    /// The store that is written to, with the threads and the memory for the work.
    to: &'a Destination<'a>,
    sink: Sink<'a>,
}

/// Hands encoded chunks to the writer.
struct Sink<'a> {
    writer: &'a mut dyn Writer,
    /// Chunks that are encoded, and not yet stored.
    waiting: Vec<Encoded>,
    /// The place after that of the last stored chunk. In a partial copy, the chunks from here to
    /// the next stored one were left out.
    next_place: u64,
    /// The first cell of the object that was begun last. All objects before it are complete.
    object_start: Option<Dims>,
    /// The size of all encoded chunks so far.
    encoded_bytes: u64,
}

impl<'a> Feed<'a> {
    /// Starts the array at `path` in the writer.
    pub(super) fn start(
        path: &str,
        array: &'a ArrayMeta,
        dtype: Dtype,
        to: &'a Destination,
        writer: &'a mut dyn Writer,
    ) -> Result<Self> {
        let encoder = ChunkEncoder {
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

    /// Stores chunks that are encoded already. `on_stored` is as for [`Self::add_chunks`].
    pub(super) fn add_encoded(
        &mut self,
        chunks: Vec<Encoded>,
        on_stored: &mut dyn FnMut(u64, &[u64]) -> Result<()>,
    ) -> Result<()> {
        self.sink.waiting.extend(chunks);
        self.sink.flush(self.encoder.array, self.to, on_stored)
    }

    /// Stores a block of contiguous data, which must be a run of values in C order.
    pub(super) fn add_contiguous(&mut self, block: &ValueBlock) -> Result<()> {
        let ChunkEncoder {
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
            let corner: Dims = run.iter().map(|range| range.start).collect();
            // A contiguous array has no cells. The writer takes the position of the run's first
            // value in C order instead.
            let start = linear(&corner, &array.shape);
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

    /// Encodes the chunks at `cells` on the workers, while this thread stores the earlier ones.
    ///
    /// `on_stored` is called after chunks were stored. It gets their number, and the first cell of
    /// the object that may still be incomplete.
    pub(super) fn add_chunks<'b>(
        &mut self,
        mut cells: impl Iterator<Item = (&'b ValueBlock, Dims)>,
        on_stored: &mut dyn FnMut(u64, &[u64]) -> Result<()>,
    ) -> Result<()> {
        let Self { encoder, to, sink } = self;
        let encoder = &*encoder;
        let pool = &to.workspace.pool;
        let chunk = encoder.array.layout.chunks.as_deref().unwrap_or_default();
        let chunk_bytes = encoder.dtype.bytes(volume(chunk));
        let workers = pool.current_num_threads();
        let chunks_per_task = (TASK_BYTES / chunk_bytes).clamp(1, TASK_CHUNKS);
        let has_large_chunks = chunk_bytes > LARGE_CHUNK_BYTES;
        // How many tasks may be started before their chunks are stored. On a disk, one or two for
        // each worker keep the workers busy, and reuse a few buffers.
        let mut ahead = if has_large_chunks {
            workers
        } else {
            2 * workers
        };
        let is_on_server = to.store.waits_for_network();
        // A server needs more chunks at once, to upload them together. They may take an eighth of
        // the memory.
        if is_on_server {
            let upload_bytes = UPLOAD_BYTES.min(to.workspace.memory / 8);
            let task_bytes = chunks_per_task * (chunk_bytes + WAITING_CHUNK_BYTES);
            ahead = ahead.max((upload_bytes / task_bytes) as usize);
        }
        pool.in_place_scope_fifo(|scope| {
            // The receivers of the running tasks' results, in the order of the file.
            let mut running = VecDeque::new();
            loop {
                to.workspace.stop.check()?;
                while running.len() < ahead {
                    let task: Vec<_> = cells.by_ref().take(chunks_per_task as usize).collect();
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
                    running.push_back(receiver);
                }
                // If no task is left, the loop ends. Small chunks that are still waiting are stored
                // during the next call, while the workers encode the next block, or else by
                // `finish`.
                let Some(next) = running.pop_front() else {
                    break;
                };
                sink.flush(encoder.array, to, on_stored)?;
                if has_large_chunks {
                    Buffer::release_large();
                }
                // Wait for the next task, and take along those after it that are done too.
                sink.waiting = next.recv().map_err(Error::invalid)??;
                while let Some(ready) = running.front().and_then(|next| next.try_recv().ok()) {
                    sink.waiting.extend(ready?);
                    running.pop_front();
                }
            }
            if has_large_chunks {
                sink.flush(encoder.array, to, on_stored)
            } else {
                Ok(())
            }
        })
    }

    /// Stores the last chunks, and returns the size of all encoded chunks.
    pub(super) fn finish(
        mut self,
        on_stored: &mut dyn FnMut(u64, &[u64]) -> Result<()>,
    ) -> Result<u64> {
        self.sink.flush(self.encoder.array, self.to, on_stored)?;
        self.sink.writer.flush()?;
        Ok(self.sink.encoded_bytes)
    }
}

impl Sink<'_> {
    /// Stores the waiting chunks. In a partial copy, it first adds the gaps and the dummy index
    /// entries for the chunks that were left out, unless the file is paged HDF5.
    ///
    /// Then it calls `on_stored` with the number of chunks, and the first cell of the object that
    /// may still be incomplete. An interrupted writing can resume from that cell.
    fn flush(
        &mut self,
        array: &ArrayMeta,
        to: &Destination,
        on_stored: &mut dyn FnMut(u64, &[u64]) -> Result<()>,
    ) -> Result<()> {
        let layout = &array.layout;
        let count = self.waiting.len() as u64;
        if count == 0 {
            return Ok(());
        }
        let Some(chunk) = &layout.chunks else {
            return Ok(());
        };
        // The number of chunks in an object, along each axis.
        let inner = grid_shape(layout.shards.as_ref().unwrap_or(chunk), chunk);
        let mut ready = Vec::with_capacity(self.waiting.len());
        for mut chunk in std::mem::take(&mut self.waiting) {
            self.encoded_bytes += chunk.bytes.len() as u64;
            if let Some(partial) = to.partial
                && layout.hdf5_page.is_none()
            {
                let place = place_in_file(array, &chunk.cell);
                ready.extend(placeholders(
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
