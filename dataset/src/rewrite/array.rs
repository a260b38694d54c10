//! Writing a dense array of numbers from a source, a block at a time.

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

/// Buffers over this size are given back between reading a block and encoding it.
const LARGE_BYTES: u64 = 2 * MIB;

/// An array of numbers that did not exist in INPUT. What is never written in it is zero.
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

/// The move of an array from the chunks `grain` into a layout.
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

/// Follows the writing of an array.
pub(crate) trait Watcher {
    /// A box was read from the source. Its values are in C order.
    fn read(&mut self, region: &[Range<u64>], values: &[u8]);

    /// About this many values were stored. All objects before the one that starts with the chunk `reached` are whole.
    fn stored(&mut self, values: u64, reached: Option<&[u64]>) -> Result<()>;
}

pub(crate) struct ArrayWriting<'a> {
    pub path: &'a str,
    pub array: &'a ArrayMeta,
    pub source: &'a dyn DenseSource,
    pub passes: &'a Passes,
    /// The chunks to write, if not all.
    pub written: Option<&'a WrittenChunks>,
    /// The blocks to read into scratch, and those to write. One process does all, or each of a cluster some.
    pub(crate) to_spill: Range<u64>,
    pub to_write: Range<u64>,
    /// The chunk with which an earlier try must be taken up again.
    pub(crate) resume_at: Option<&'a [u64]>,
    /// Scratch that other processes reach too.
    pub(crate) shared_scratch: Option<Medium>,
}

/// What writing an array took.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effort {
    /// The time to encode and store, without that to get the values from the source.
    pub(super) seconds: f64,
    pub(super) encoded_bytes: u64,
}

impl<'a> ArrayWriting<'a> {
    /// All of an array, from its start.
    pub(crate) fn whole(
        path: &'a str,
        array: &'a ArrayMeta,
        source: &'a dyn DenseSource,
        passes: &'a Passes,
    ) -> Self {
        let (to_spill, to_write) = (0..passes.spill_count(), 0..passes.write.count());
        Self {
            path,
            array,
            source,
            passes,
            written: None,
            to_spill,
            to_write,
            resume_at: None,
            shared_scratch: None,
        }
    }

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
        let (layout, dtype, workspace) = (&array.layout, source.dtype(), to.workspace);
        let chunk = layout.chunks.as_deref();
        let mut first = 0;
        if let Some((cell, chunk)) = resume_at.zip(chunk) {
            first = passes.write.number_of(&cell_region(cell, chunk));
            to_write.start = to_write.start.max(first);
        }
        let wanted = |region: &[Range<u64>]| written.is_none_or(|written| written.touches(region));
        let mut stream = BlockStream::new(source, passes, &wanted, shared_scratch, workspace)?;
        stream.fill_scratch(to_spill, first, &mut |region, values| {
            watcher.read(region, values)
        })?;

        let chunk_values = chunk.map_or(0, volume);
        let release = || {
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
            release();
            let start = Instant::now();
            if let Some(chunk) = chunk {
                let objects = pieces(&block.region, layout.shards.as_deref().unwrap_or(chunk));
                let first: Option<Dims> = resume_at.take().map(Dims::from);
                let cells = objects.flat_map(|object| cells_in(&object, chunk));
                let cells =
                    cells.skip_while(|cell| first.as_ref().is_some_and(|first| first != cell));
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
            release();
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
