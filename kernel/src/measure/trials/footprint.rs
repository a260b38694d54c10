//! Estimates the storage and the memory that a layout takes, without writing it.
//!
//! A **candidate** is a layout with its read chunks. **Read chunks** are the blocks that one task
//! of a reader reads.
//!
//! A **reader** is the library whose reads are timed, such as h5py. `tune` may time only a piece of
//! the user's array, but holds a layout's footprint for the whole array against limits such as
//! `--max-size`.

use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::{Dims, volume};

use super::setup::{Candidate, TimingSetup};

/// About what one chunk adds to the index of an HDF5 file.
const HDF5_INDEX_BYTES: u64 = 48;
/// What one chunk adds to the index of a Zarr shard: an offset and a length.
const SHARD_INDEX_BYTES: u64 = 16;

/// The storage and memory that the whole array takes in a layout, even if only a piece is timed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    /// The stored size in bytes.
    pub(crate) bytes: u64,
    /// The number of files or objects.
    pub(crate) objects: u64,
    /// The bytes of the buffers that the reader holds at once.
    pub(crate) memory: u64,
}

/// Estimates a candidate's footprint. `size_ratio` is the compressed size over the uncompressed
/// size, such as 0.25 for a codec that shrinks the data to a quarter.
pub(crate) fn footprint(setup: &TimingSetup, candidate: &Candidate, size_ratio: f64) -> Footprint {
    let layout = &candidate.layout;
    let is_dense = layout.encoding == Encoding::Dense;
    // The shape that the chunks divide. For a sparse matrix it has one axis: the stored values.
    // `growth` is how many times larger the whole array is than the piece that is timed.
    let stored_shape = if is_dense {
        setup.array.whole.clone()
    } else {
        Dims::from_elem((setup.stored_values as f64 * setup.growth) as u64, 1)
    };
    let value_bytes = if is_dense {
        setup.dtype.bytes(volume(&stored_shape)) as f64
    } else {
        setup.bytes(layout.encoding) as f64 * setup.growth
    };
    let mut chunks = 1;
    // The factor by which chunks that reach past the array's edges enlarge the data.
    let mut padding = 1.0;
    if let Some(chunk) = &layout.chunks {
        chunks = volume(&grid_shape(&stored_shape, chunk));
        // Chunks at the edges are stored whole, and only a codec makes their padding vanish.
        if layout.codec.is_none() {
            padding = chunks as f64 * volume(chunk) as f64 / volume(&stored_shape).max(1) as f64;
        }
    }
    let index_bytes = if layout.format.features().one_file {
        HDF5_INDEX_BYTES
    } else if layout.shards.is_some() {
        SHARD_INDEX_BYTES
    } else {
        0
    };
    let data_bytes = (value_bytes * size_ratio * padding) as u64;
    Footprint {
        bytes: data_bytes.saturating_add(chunks.saturating_mul(index_bytes)),
        objects: layout.objects(&setup.array.whole, stored_shape[0]),
        memory: reading_memory(setup, candidate, size_ratio),
    }
}

/// Estimates the bytes of buffers that the reader holds at once, for requests and for decoding.
fn reading_memory(setup: &TimingSetup, candidate: &Candidate, size_ratio: f64) -> u64 {
    let layout = &candidate.layout;
    let workers = setup.case.workers;
    let chunk_bytes = setup.chunk_bytes(layout);
    let shard_bytes = layout
        .shards
        .as_deref()
        .map_or(0, |shard| setup.dtype.bytes(volume(shard)));
    let block_values = volume(&candidate.block(setup)) as f64;
    let block_bytes =
        (setup.bytes(layout.encoding) as f64 * block_values / volume(&setup.shape) as f64) as u64;
    // With a remote store, each request under way holds one compressed chunk.
    let in_flight = if setup.is_remote() {
        setup.case.in_flight * (chunk_bytes as f64 * size_ratio) as u64
    } else {
        0
    };
    // Our native reader is counted with two chunks for each worker. Python's libraries hold a whole
    // block of read chunks, and may hold a whole shard. With Dask each worker has its own block,
    // and without Dask the workers share one.
    let decoding = if setup.reader(layout.format).is_native() {
        workers * 2 * chunk_bytes
    } else if candidate.uses_dask(setup) {
        workers * 2 * (block_bytes + shard_bytes.max(chunk_bytes))
    } else {
        2 * block_bytes + workers * shard_bytes.max(2 * chunk_bytes)
    };
    in_flight + decoding
}
