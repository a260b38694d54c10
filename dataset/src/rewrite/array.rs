//! Writing a dense array of numbers from a source, a block at a time.
//!
//! A block is a piece of the array that fits in memory, and a cell is a chunk's coordinates in the
//! grid of chunks. If the old and the new chunks overlap too much for the memory, a first pass
//! spills the source's blocks: it copies them to scratch.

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
use crate::source::{BlockStream, DenseSource, Medium, Passes, Rechunking, cells_in, pieces};

/// If a chunk is larger than this, the workers free their buffers between reading a block and
/// encoding it.
const LARGE_BYTES: u64 = 2 * MIB;

/// The metadata of an array of numbers that did not exist in INPUT. Its unwritten values read as
/// zero.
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

/// Describes the move of an array into a layout, from which its blocks are planned. `grain` is the
/// shape of its old chunks.
pub(crate) fn rechunking<'a>(
    shape: &'a [u64],
    dtype: Dtype,
    grain: &'a [u64],
    layout: &'a Layout,
) -> Rechunking<'a> {
    let chunk = layout
        .chunks
        .as_deref()
        .unwrap_or(&[1; MAX_AXES][..shape.len()]);
    let object = layout.shards.as_deref().unwrap_or(chunk);
    Rechunking {
        shape,
        dtype,
        grain,
        chunk,
        object,
        in_order: layout.format.features().one_file,
    }
}

/// Is told how the writing of an array goes on. By default it ignores both events.
pub(crate) trait Watcher {
    /// A box (a rectangular region) was read from the source. Its values are in C order.
    fn read(&mut self, _region: &[Range<u64>], _values: &[u8]) {}

    /// About this many more values were stored. All shards or chunks before the one that starts
    /// with the cell `reached` are complete.
    fn stored(&mut self, _values: u64, _reached: Option<&[u64]>) -> Result<()> {
        Ok(())
    }
}

/// An array to write, and which part of the work this process does.
pub(crate) struct ArrayWriting<'a> {
    pub(crate) path: &'a str,
    /// The new array's metadata.
    pub(crate) array: &'a ArrayMeta,
    pub(crate) source: &'a dyn DenseSource,
    /// How the array is cut into blocks.
    pub(crate) passes: &'a Passes,
    /// The chunks to write, if not all.
    pub(crate) written: Option<&'a WrittenChunks>,
    /// The numbers of the blocks to spill. One process does all, or each worker of a cluster does
    /// some.
    pub(crate) to_spill: Range<u64>,
    /// The numbers of the blocks to write.
    pub(crate) to_write: Range<u64>,
    /// The cell at which to resume an interrupted attempt.
    pub(crate) resume_at: Option<&'a [u64]>,
    /// Where to spill, if other processes must reach the blocks too.
    pub(crate) shared_scratch: Option<Medium>,
}

/// The time that writing an array took, and the bytes that it gave.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effort {
    /// The time to encode and store, without the time to read the source.
    pub(super) seconds: f64,
    pub(super) encoded_bytes: u64,
}

impl<'a> ArrayWriting<'a> {
    /// The writing of a whole array, from its start.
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
            written: None,
            to_spill: 0..passes.spill_count(),
            to_write: 0..passes.write.count(),
            resume_at: None,
            shared_scratch: None,
        }
    }

    /// Spills the blocks `to_spill`, and then encodes and stores the blocks `to_write`.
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
            written,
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
        let wanted = |region: &[Range<u64>]| written.is_none_or(|written| written.touches(region));
        let mut stream = BlockStream::new(source, passes, &wanted, shared_scratch, workspace)?;
        stream.fill_scratch(to_spill, first_block, &mut |region, values| {
            watcher.read(region, values);
        })?;

        let chunk_values = chunk.map_or(0, volume);
        let free_large_buffers = || {
            if dtype.bytes(chunk_values.max(volume(&source.grain()))) > LARGE_BYTES {
                workspace.pool.broadcast(|_| Buffer::release_large());
            }
        };
        let start = Instant::now();
        let mut feed = Feed::start(path, array, dtype, to, writer)?;
        let mut seconds = start.elapsed().as_secs_f64();
        for number in to_write {
            let Some(block) =
                stream.block(number, &mut |region, values| watcher.read(region, values))?
            else {
                continue;
            };
            free_large_buffers();
            let start = Instant::now();
            if let Some(chunk) = chunk {
                let objects = pieces(&block.region, layout.shards.as_deref().unwrap_or(chunk));
                // Only the first block has chunks that an earlier attempt has written.
                let first_cell: Option<Dims> = resume_at.take().map(Dims::from);
                let cells = objects.flat_map(|object| cells_in(&object, chunk));
                let cells =
                    cells.skip_while(|cell| first_cell.as_ref().is_some_and(|first| first != cell));
                let cells = cells
                    .filter(|cell| written.is_none_or(|written| written.has(cell)))
                    .map(|cell| (block, cell));
                feed.add_chunks(cells, &mut |count, reached| {
                    watcher.stored(count * chunk_values, Some(reached))
                })?;
            } else {
                feed.add_contiguous(block)?;
                watcher.stored(volume(&extent(&block.region)), None)?;
            }
            seconds += start.elapsed().as_secs_f64();
            free_large_buffers();
        }
        let start = Instant::now();
        let encoded_bytes =
            feed.finish(&mut |count, reached| watcher.stored(count * chunk_values, Some(reached)))?;
        Ok(Effort {
            seconds: seconds + start.elapsed().as_secs_f64(),
            encoded_bytes,
        })
    }
}
