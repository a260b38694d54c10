//! Our own reader, and `libhdf5`, which differs from it only in what reads and decodes.

use chunkbench_model::units::exact_size;
use chunkbench_storage::format::{CHUNK_CACHE_BYTES, Engine};

use super::in_process::InProcess;
use super::kind::{ALL_FORMATS, HDF5, Habits, ReaderKind, Runs};

pub(super) const NATIVE: ReaderKind = ReaderKind {
    name: "native",
    formats: ALL_FORMATS,
    runs: Runs::OnOurReadPath,
    habits: Habits {
        block_by_block: false,
        ..Habits::parallel(5e-7, 5e-7)
    },
    start: |name, _, _| {
        Ok(InProcess::start(
            name,
            |array, location| array.open(location, Engine::Native),
            &[],
        ))
    },
};

pub(super) const LIBHDF5: ReaderKind = ReaderKind {
    name: "libhdf5",
    formats: HDF5,
    runs: Runs::InLibrary,
    habits: Habits::serial(3e-6, 5e-6),
    start: |name, _, _| {
        let cache = [("hdf5_chunk_cache", exact_size(CHUNK_CACHE_BYTES))];
        Ok(InProcess::start(
            name,
            |array, location| array.open(location, Engine::Libhdf5),
            &cache,
        ))
    },
};
