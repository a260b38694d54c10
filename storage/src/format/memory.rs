//! What an opened dataset may hold in memory, as shares of `--max-memory`.

use chunkbench_model::data_type::{Value, Values};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::shape::volume;
use chunkbench_model::units::{self, KIB, MIB};

use crate::{Error, Result};

/// Values and chunks may take this much beyond `--max-memory`, out of the 100 MiB that the program has.
const FREE_BYTES: u64 = 40 * MIB;
/// A long value is in memory this many times at once. Most copies are libhdf5's, in its heap and its conversions.
const VALUE_COPIES: u64 = 8;
/// A chunk of numbers is in memory as it is stored, as it is decoded, and in the box that was asked for.
const NUMBER_CHUNK_COPIES: u64 = 3;
/// A chunk of another type is also converted between the format's spelling and ours.
const OTHER_CHUNK_COPIES: u64 = 4;
/// What a [`Value`] takes beside its bytes: itself, and the least that an allocation takes.
pub const VALUE_OVERHEAD_BYTES: u64 = 80;
/// What is kept of a chunk in a listing of an HDF5 array's chunks, and in a shard's index.
const HDF5_ENTRY_BYTES: u64 = 64;
const SHARD_ENTRY_BYTES: u64 = 16;

/// A value of `--max-memory`.
#[derive(Clone, Copy, Debug)]
pub struct MemoryLimit(pub u64);

impl MemoryLimit {
    pub const NONE: Self = Self(u64::MAX);

    fn share(self, copies: u64) -> u64 {
        self.0.saturating_add(FREE_BYTES) / copies
    }

    /// Fails unless `what` fits, which is in memory this many times.
    fn check(self, what: &str, bytes: u64, copies: u64) -> Result<()> {
        if bytes <= self.share(copies) {
            return Ok(());
        }
        let needed = bytes.saturating_mul(copies) - FREE_BYTES;
        Err(too_little_memory(
            &format!("{what} of {} needs", units::size(bytes)),
            needed,
            self.0,
        ))
    }

    /// The most that one read of values with no fixed size may bring, as [`size_in_memory`] counts it.
    pub fn values(self) -> u64 {
        self.share(VALUE_COPIES)
    }

    pub fn check_values(self, what: &str, bytes: u64) -> Result<()> {
        self.check(what, bytes, VALUE_COPIES)
    }

    /// The most that the decoded chunks of one read of any type may take together.
    pub(super) fn chunks(self) -> u64 {
        self.share(OTHER_CHUNK_COPIES)
    }

    pub(super) fn check_decoded_chunk(self, bytes: u64) -> Result<()> {
        self.check("a chunk", bytes, OTHER_CHUNK_COPIES)
    }

    /// Fails unless one chunk of an array can be read or written, or one value if it has no chunks.
    pub fn check_chunk(self, array: &ArrayMeta) -> Result<()> {
        let Some(size) = array
            .data_type
            .packed_size()
            .filter(|_| !array.shape.contains(&0))
        else {
            return Ok(());
        };
        let copies = if array.data_type.number().is_some() {
            NUMBER_CHUNK_COPIES
        } else {
            OTHER_CHUNK_COPIES
        };
        match &array.layout.chunks {
            Some(chunk) => self.check("a chunk", volume(chunk).saturating_mul(size), copies)?,
            None => self.check("a value", size, copies)?,
        }
        self.check(
            "a shard's index",
            shard_index_bytes(array),
            NUMBER_CHUNK_COPIES,
        )
    }

    /// The most that is kept of where an array's chunks are.
    pub(super) fn chunk_index(self) -> u64 {
        (self.0 / 8).max(MIB)
    }

    /// Whether the addresses of this many HDF5 chunks may all be kept.
    pub(super) fn can_keep_addresses(self, chunks: u64) -> bool {
        chunks <= self.chunk_index() / HDF5_ENTRY_BYTES
    }

    /// What finding the chunks of an array takes while it is read.
    pub fn index_bytes(self, array: &ArrayMeta) -> u64 {
        let Some(chunk) = &array.layout.chunks else {
            return 0;
        };
        let entry = match array.layout.format {
            FormatName::Hdf5 => HDF5_ENTRY_BYTES,
            _ if array.layout.shards.is_some() => SHARD_ENTRY_BYTES,
            _ => 0,
        };
        let all = volume(&grid_shape(&array.shape, chunk)).saturating_mul(entry);
        // A shard's index is read whole, and copied as it is decoded.
        all.min(self.chunk_index())
            .saturating_add(shard_index_bytes(array).saturating_mul(2))
    }

    /// The size of libhdf5's metadata cache. It counts bytes in the file, and takes over ten times those in memory.
    pub(super) fn hdf5_metadata_cache(self) -> u64 {
        (self.0 / 512).clamp(512 * KIB, 2 * MIB)
    }

    pub(super) fn hdf5_page_buffer(self) -> u64 {
        self.0 / 16
    }
}

/// The size of the index of one of an array's shards, or 0.
pub fn shard_index_bytes(array: &ArrayMeta) -> u64 {
    match (&array.layout.shards, &array.layout.chunks) {
        (Some(shard), Some(chunk)) => {
            volume(&grid_shape(shard, chunk)).saturating_mul(SHARD_ENTRY_BYTES)
        }
        _ => 0,
    }
}

/// The refusal of work that cannot be split further. `what` ends with its verb.
pub fn too_little_memory(what: &str, needed: u64, memory: u64) -> Error {
    let enough = units::exact_size(needed.checked_next_multiple_of(MIB).unwrap_or(needed));
    Error::invalid(format!(
        "{what} {} of memory, and --max-memory is {}",
        units::size(needed),
        units::size(memory)
    ))
    .with_fix(format!("give --max-memory {enough} or more"))
    .exceeding_memory()
}

/// About the memory that values take.
pub fn size_in_memory(values: &Values) -> u64 {
    fn of_one(value: &Value) -> u64 {
        match value {
            Value::Bytes(bytes) => VALUE_OVERHEAD_BYTES + bytes.len() as u64,
            Value::Items(items) => VALUE_OVERHEAD_BYTES + items.iter().map(of_one).sum::<u64>(),
            Value::Reference(..) | Value::Null => VALUE_OVERHEAD_BYTES,
        }
    }
    match values {
        Values::Packed(bytes) => bytes.len() as u64,
        Values::Each(values) => values.iter().map(of_one).sum(),
    }
}
