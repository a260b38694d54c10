//! Writing a dense array of numbers in a new layout, a block at a time.
//!
//! The *source* is the reader that gives the values. Its *read unit* is the smallest region that is
//! worth reading from it, which is usually one of its chunks. A *block* is a piece of the array
//! that fits in memory, and a *cell* is a chunk's coordinates in the grid of chunks.
//!
//! If each new chunk needs values from very many old ones, the work takes two *passes*. The first
//! *spills* the source's blocks: it copies them to temporary storage, called scratch. The second
//! reads blocks of new chunks from there. INPUT is the user's dataset.

use std::ops::Range;
use std::time::Instant;

use chunkbench_model::data_type::Value;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{cell_region, extent};
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::{Dims, MAX_AXES, volume};
use chunkbench_model::units::MIB;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::format::{Destination, Writer};

use super::feed::Feed;
use super::written_chunks::WrittenChunks;
use crate::Result;
use crate::values::{BlockStream, DenseSource, Passes, Rechunking, ScratchPlace, cells_in, pieces};

/// If an old or a new chunk is larger than this, the worker threads free their cached buffers after
/// reading a block and after encoding it. Otherwise the buffers of both steps would take memory at
/// once.
const LARGE_BYTES: u64 = 2 * MIB;

/// Returns the metadata of a new array of numbers, which has no original in INPUT. Its unwritten
/// values read as zero.
pub fn new_array(shape: &[u64], dtype: Dtype, layout: Layout) -> ArrayMeta {
    let fill = (layout.format.is_zarr()).then(|| Value::Bytes(vec![0; dtype.size()]));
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
        }
    }

    /// Spills the blocks `to_spill`, and then encodes and stores the blocks `to_write`.
    ///
    /// Chunks before `resume_at`, and those that `only_chunks` lacks, are skipped. `watcher` is
    /// told of each read and each store. Returns the time spent on encoding and storing, and the
    /// encoded size.
    pub(crate) fn run(
        self,
        to: &Destination,
        writer: &mut dyn Writer,
        watcher: &mut dyn Watcher,
    ) -> Result<Effort> {
        let Self {
            path,
            array,
            source,
            passes,
            only_chunks,
            to_spill,
            mut to_write,
            mut resume_at,
            shared_scratch,
        } = self;
        let layout = &array.layout;
        let dtype = source.dtype();
        let workspace = to.workspace;
        let chunk = layout.chunks.as_deref();
        let mut first_block = 0;
        if let Some((cell, chunk)) = resume_at.zip(chunk) {
            first_block = passes.write.number_of(&cell_region(cell, chunk));
            to_write.start = to_write.start.max(first_block);
        }
        let is_wanted =
            |region: &[Range<u64>]| only_chunks.is_none_or(|chunks| chunks.touches(region));
        let mut stream = BlockStream::new(source, passes, &is_wanted, shared_scratch, workspace)?;
        stream.fill_scratch(to_spill, first_block, &mut |region, bytes| {
            watcher.on_read(region, bytes);
        })?;

        let values_per_chunk = chunk.map_or(0, volume);
        let free_large_buffers = || {
            if dtype.bytes(values_per_chunk.max(volume(&source.read_unit()))) > LARGE_BYTES {
                workspace.pool.broadcast(|_| Buffer::release_large());
            }
        };
        let start = Instant::now();
        let mut feed = Feed::start(path, array, dtype, to, writer)?;
        let mut seconds = start.elapsed().as_secs_f64();
        for number in to_write {
            let Some(block) =
                stream.block(number, &mut |region, bytes| watcher.on_read(region, bytes))?
            else {
                continue;
            };
            free_large_buffers();
            let start = Instant::now();
            if let Some(chunk) = chunk {
                // Chunks are written shard by shard. Without shards, each chunk is its own object.
                let objects = pieces(&block.region, layout.shards.as_deref().unwrap_or(chunk));
                // When we resume, only the first block has chunks that were written earlier. So
                // `resume_at` is used once, and then cleared.
                let first_cell: Option<Dims> = resume_at.take().map(Dims::from);
                let cells = objects.flat_map(|object| cells_in(&object, chunk));
                let cells =
                    cells.skip_while(|cell| first_cell.as_ref().is_some_and(|first| first != cell));
                let cells = cells
                    .filter(|cell| only_chunks.is_none_or(|chunks| chunks.has(cell)))
                    .map(|cell| (block, cell));
                feed.add_chunks(cells, &mut |count, next_cell| {
                    watcher.on_stored(count * values_per_chunk, Some(next_cell))
                })?;
            } else {
                feed.add_contiguous(block)?;
                watcher.on_stored(volume(&extent(&block.region)), None)?;
            }
            seconds += start.elapsed().as_secs_f64();
            free_large_buffers();
        }
        let start = Instant::now();
        let encoded_bytes = feed.finish(&mut |count, next_cell| {
            watcher.on_stored(count * values_per_chunk, Some(next_cell))
        })?;
        Ok(Effort {
            seconds: seconds + start.elapsed().as_secs_f64(),
            encoded_bytes,
        })
    }
}
