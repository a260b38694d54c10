//! Writing a dense array of numbers in a new layout, a block at a time.
//!
//! The *source* is the reader that gives the values. Its *read unit* is the smallest region that is
//! worth reading from it, which is usually one of its chunks. A *block* is a piece of the array
//! that fits in memory, and a *cell* is a chunk's coordinates in the grid of chunks.
//!
//! If each new chunk needs values from very many old ones, the work takes two *passes*. The first
//! *spills* the source's blocks: it copies them to temporary storage, called scratch. The second
//! reads blocks of new chunks from there. INPUT is the user's dataset.
//!
//! Chunks that keep their shape and codec, and only change their shard, are *moved*: their stored
//! bytes are written as they are.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Instant;

use chunkbench_model::data_type::Value;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, cell_region, extent, grid_shape, linear, overlap};
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::{Dims, MAX_AXES, volume};
use chunkbench_model::units::MIB;
use chunkbench_storage::array::{ChunkCheck, ChunkForm, StoredChunks};
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::format::{Destination, Encoded, Writer};
use chunkbench_storage::parallel;
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use super::feed::Feed;
use super::written_chunks::WrittenChunks;
use crate::Result;
use crate::values::{
    BlockStream, DenseSource, Digest, Passes, Rechunking, ScratchPlace, cells_in, pieces,
};

/// If an old or a new chunk is larger than this, the worker threads free their cached buffers after
/// reading a block and after encoding it. Otherwise the buffers of both steps would take memory at
/// once.
const LARGE_BYTES: u64 = 2 * MIB;

/// Moving chunks asks for each object of an array, and so does verifying them. Neither is done if
/// less than this share of those objects exists.
pub(crate) const LEAST_SHARE_TO_ASK: f64 = 0.25;

/// Returns the metadata of a new array of numbers, which has no original in INPUT. Its unwritten
/// values read as zero.
pub fn new_array(shape: &[u64], dtype: Dtype, layout: Layout) -> ArrayMeta {
    let fill = (layout.format.is_zarr()).then(|| Value::Bytes(vec![0; dtype.size()].into()));
    ArrayMeta {
        shape: shape.into(),
        max_shape: None,
        axes: Vec::new(),
        data_type: dtype.into(),
        fill,
        layout,
    }
}

/// Collects the shapes from which an array's blocks are planned. `read_unit` is that of the source,
/// and `layout` is the new layout.
pub(crate) fn rechunking<'a>(
    shape: &'a [u64],
    dtype: Dtype,
    read_unit: &'a [u64],
    layout: &'a Layout,
) -> Rechunking<'a> {
    // A contiguous array counts as having chunks of one value.
    let chunk = layout
        .chunks
        .as_deref()
        .unwrap_or(&[1; MAX_AXES][..shape.len()]);
    let object = layout.shards.as_deref().unwrap_or(chunk);
    Rechunking {
        shape,
        dtype,
        old_chunk: read_unit,
        chunk,
        object,
        in_order: layout.format.features().one_file,
    }
}

/// Callbacks that follow the writing of an array, for example to show progress. By default they do
/// nothing.
pub(crate) trait Watcher {
    /// Is called after a region was read from the source. `bytes` has its values in C order.
    fn on_read(&mut self, _region: &[Range<u64>], _bytes: &[u8]) {}

    /// Is called after the stored chunks of a region were read, to be moved unchanged. `digest` is
    /// that of their bytes.
    fn on_moved(&mut self, _region: &[Range<u64>], _form: &ChunkForm, _digest: Digest) {}

    /// Is called after about `value_count` more values were stored. `resume_at` is the cell from
    /// which an interrupted writing could go on, since all shards or chunks before it are complete.
    /// It is `None` for a contiguous array.
    fn on_stored(&mut self, _value_count: u64, _resume_at: Option<&[u64]>) -> Result<()> {
        Ok(())
    }
}

/// An array to write, and which part of the work this process does. One process may do all of it,
/// or several workers of a cluster may each do some blocks.
pub(crate) struct ArrayWriting<'a> {
    /// The array's path in the new dataset.
    pub(crate) path: &'a str,
    /// The new array's metadata.
    pub(crate) array: &'a ArrayMeta,
    pub(crate) source: &'a dyn DenseSource,
    /// How the array is cut into blocks.
    pub(crate) passes: &'a Passes,
    /// The chunks to write, or `None` for all.
    pub(crate) only_chunks: Option<&'a WrittenChunks>,
    /// The numbers of the blocks to spill. One process does all, or each worker of a cluster does
    /// some.
    pub(crate) to_spill: Range<u64>,
    /// The numbers of the blocks to write.
    pub(crate) to_write: Range<u64>,
    /// The cell from which to go on, if an earlier writing of the array was interrupted.
    pub(crate) resume_at: Option<&'a [u64]>,
    /// Where to spill, if other processes must reach the blocks too.
    pub(crate) shared_scratch: Option<ScratchPlace>,
    /// The most blocks in memory at once.
    pub(crate) lanes: usize,
    /// Whether the source's chunks are stored as they are, since they have the new shape and codec.
    /// A chunk that the source lacks then stays unwritten.
    pub(crate) moves_chunks: bool,
}

/// The time that writing an array took, and the array's size after encoding.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effort {
    /// The time to encode and store, without the time to read the source.
    pub(super) seconds: f64,
    pub(super) encoded_bytes: u64,
}

impl<'a> ArrayWriting<'a> {
    /// Describes the writing of a whole array from its start, by this process alone.
    pub(crate) fn whole(
        path: &'a str,
        array: &'a ArrayMeta,
        source: &'a dyn DenseSource,
        passes: &'a Passes,
    ) -> Self {
        Self {
            path,
            array,
            source,
            passes,
            only_chunks: None,
            to_spill: 0..passes.spill_count(),
            to_write: 0..passes.write.count(),
            resume_at: None,
            shared_scratch: None,
            lanes: 1,
            moves_chunks: false,
        }
    }

    /// Spills the blocks `to_spill`, and then encodes and stores the blocks `to_write`.
    ///
    /// Chunks before `resume_at`, and those that `only_chunks` lacks, are skipped. `watcher` is
    /// told of each read and each store. Returns the time spent on encoding and storing, and the
    /// encoded size.
    pub(crate) fn run(
        mut self,
        to: &Destination,
        writer: &mut dyn Writer,
        watcher: &mut dyn Watcher,
    ) -> Result<Effort> {
        let chunk = self.array.layout.chunks.as_deref();
        let mut first_block = 0;
        if let Some((cell, chunk)) = self.resume_at.zip(chunk) {
            first_block = self.passes.write.number_of(&cell_region(cell, chunk));
            self.to_write.start = self.to_write.start.max(first_block);
        }
        let moved = self.source.stored_chunks().filter(|_| self.moves_chunks);
        let only_chunks = self.only_chunks;
        let is_wanted =
            |region: &[Range<u64>]| only_chunks.is_none_or(|chunks| chunks.touches(region));
        let stream = BlockStream::new(
            self.source,
            self.passes,
            &is_wanted,
            self.shared_scratch.take(),
            self.lanes,
            to.workspace,
        )?;
        if moved.is_none() {
            stream.fill_scratch(self.to_spill.clone(), first_block, &mut |region, bytes| {
                watcher.on_read(region, bytes);
            })?;
        }

        let start = Instant::now();
        let mut feed = Feed::start(self.path, self.array, self.source.dtype(), to, writer)?;
        let mut seconds = start.elapsed().as_secs_f64();
        match moved {
            Some(stored) => self.move_blocks(&stored, &mut feed, watcher)?,
            None => seconds += self.encode_blocks(&stream, &mut feed, to.workspace, watcher)?,
        }
        let start = Instant::now();
        let encoded_bytes = feed.finish(&mut self.telling(watcher))?;
        Ok(Effort {
            seconds: seconds + start.elapsed().as_secs_f64(),
            encoded_bytes,
        })
    }

    /// Returns a callback for [`Feed`] that tells a watcher of the chunks that were stored.
    fn telling(&self, watcher: &mut dyn Watcher) -> impl FnMut(u64, &[u64]) -> Result<()> {
        let values_per_chunk = self.array.layout.chunks.as_deref().map_or(0, volume);
        move |count, next_cell| watcher.on_stored(count * values_per_chunk, Some(next_cell))
    }

    /// Returns the cells of a block that are to be written, shard by shard. Without shards, each
    /// chunk is its own object.
    fn cells_to_write(&self, block: &Region, chunk: &[u64]) -> impl Iterator<Item = Dims> {
        let objects = pieces(block, self.array.layout.shards.as_deref().unwrap_or(chunk));
        // When we resume, only the first block has chunks that were written earlier.
        let is_in_block = |cell: &&[u64]| overlap(&cell_region(cell, chunk), block).is_some();
        let first_cell = self.resume_at.filter(is_in_block);
        objects
            .flat_map(|object| cells_in(&object, chunk))
            .skip_while(move |cell| first_cell.is_some_and(|first| *first != cell[..]))
            .filter(|cell| self.only_chunks.is_none_or(|chunks| chunks.has(cell)))
    }

    /// Encodes and stores the blocks `to_write`. Returns the seconds that took, without reading.
    fn encode_blocks(
        &self,
        stream: &BlockStream,
        feed: &mut Feed,
        workspace: &Workspace,
        watcher: &mut dyn Watcher,
    ) -> Result<f64> {
        let chunk = self.array.layout.chunks.as_deref();
        let largest_chunk = chunk
            .map_or(0, volume)
            .max(volume(&self.source.read_unit()));
        let free_large_buffers = || {
            if self.source.dtype().bytes(largest_chunk) > LARGE_BYTES {
                workspace.pool.broadcast(|_| Buffer::release_large());
            }
        };
        let mut seconds = 0.0;
        stream.each_block(self.to_write.clone(), |block| {
            if self.passes.spill.is_none() {
                block.each_tile(&mut |region, bytes| watcher.on_read(region, bytes));
            }
            free_large_buffers();
            let start = Instant::now();
            if let Some(chunk) = chunk {
                let cells = self.cells_to_write(&block.region, chunk);
                feed.add_chunks(cells.map(|cell| (block, cell)), &mut self.telling(watcher))?;
            } else {
                feed.add_contiguous(block)?;
                watcher.on_stored(volume(&extent(&block.region)), None)?;
            }
            seconds += start.elapsed().as_secs_f64();
            free_large_buffers();
            Ok(())
        })?;
        Ok(seconds)
    }

    /// Stores the source's own chunks of the blocks `to_write`, as they are.
    fn move_blocks(
        &self,
        stored: &StoredChunks,
        feed: &mut Feed,
        watcher: &mut dyn Watcher,
    ) -> Result<()> {
        let chunk = &stored.form.chunk;
        let grid = grid_shape(&self.array.shape, chunk);
        let read = |region: Region| {
            let found = Mutex::new((HashMap::new(), Digest::default()));
            stored.each(&region, ChunkCheck::Decodes, &|cell, bytes| {
                let digest = Digest::of_chunk(linear(&cell, &grid), bytes);
                let bytes = Buffer::from(bytes.to_vec());
                let (chunks, sum) = &mut *found.lock();
                chunks.insert(cell, bytes);
                *sum += digest;
            })?;
            Ok((region, found.into_inner()))
        };
        let numbers = self.to_write.clone();
        let regions = numbers.filter_map(|number| self.passes.write.region(number));
        parallel::ahead(self.lanes, regions, read, |(region, (mut chunks, sum))| {
            watcher.on_moved(&region, &stored.form, sum);
            let in_order = self.cells_to_write(&region, chunk).filter_map(|cell| {
                Some(Encoded {
                    bytes: chunks.remove(&cell)?,
                    cell,
                    skipped: 0,
                    gap: 0,
                })
            });
            feed.add_encoded(in_order.collect(), &mut self.telling(watcher))
        })
    }
}
