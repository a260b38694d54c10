//! Estimates the storage and the memory that a layout takes, without writing it.
//!
//! A **candidate** is a layout with its read chunks. **Read chunks** are the blocks that one task
//! of a reader reads.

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
    /// The stored size.
    pub(crate) bytes: u64,
    /// The files or objects.
    pub(crate) objects: u64,
    /// The buffers that the reader holds at once.
    pub(crate) memory: u64,
}

/// The footprint of a candidate whose codec leaves `size_ratio` of the uncompressed size.
pub(crate) fn footprint(setup: &TimingSetup, candidate: &Candidate, size_ratio: f64) -> Footprint {
    let layout = &candidate.layout;
    let is_dense = layout.encoding == Encoding::Dense;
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
    let in_flight = if setup.is_remote() {
        setup.case.in_flight * (chunk_bytes as f64 * size_ratio) as u64
    } else {
        0
    };
    // Python's libraries hold a whole block, and may hold a whole shard.
    let decoding = if setup.reader(layout.format).is_native() {
        workers * 2 * chunk_bytes
    } else if candidate.uses_dask(setup) {
        workers * 2 * (block_bytes + shard_bytes.max(chunk_bytes))
    } else {
        2 * block_bytes + workers * shard_bytes.max(2 * chunk_bytes)
    };
    in_flight + decoding
}
