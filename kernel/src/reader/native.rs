//! The rows of the readers `native` and `libhdf5` in the table of readers. Both run in this
//! process, and they differ only in the engine that fetches and decodes chunks.
//!
//! The two numbers of a profile are the seconds of overhead for each chunk and for each read call.
//!
//! A *reader* is a library whose reading is timed. Its *profile* is a rough model of its overheads,
//! by which `tune` predicts times before it measures them.

use chunkbench_model::units::exact_size;
use chunkbench_storage::format::{CHUNK_CACHE_BYTES, ChunkDecoder};

use super::in_process::InProcessReader;
use super::kind::{HDF5, HDF5_AND_ZARR, ReaderKind, ReaderProfile, Runtime};

/// Our own code for reading HDF5 and Zarr, which is the default reader.
pub(super) const NATIVE: ReaderKind = ReaderKind {
    name: "native",
    formats: HDF5_AND_ZARR,
    runs: Runtime::OnOurReadPath,
    profile: ReaderProfile {
        block_by_block: false,
        ..ReaderProfile::parallel(5e-7, 5e-7)
    },
    start: |name, _, _| {
        Ok(InProcessReader::start(
            name,
            |array, location| array.open(location, ChunkDecoder::Native),
            &[],
        ))
    },
};

/// The HDF5 C library, linked into this program.
pub(super) const LIBHDF5: ReaderKind = ReaderKind {
    name: "libhdf5",
    formats: HDF5,
    runs: Runtime::InLibrary,
    profile: ReaderProfile::serial(3e-6, 5e-6),
    start: |name, _, _| {
        let cache = [("hdf5_chunk_cache", exact_size(CHUNK_CACHE_BYTES))];
        Ok(InProcessReader::start(
            name,
            |array, location| array.open(location, ChunkDecoder::Libhdf5),
            &cache,
        ))
    },
};
