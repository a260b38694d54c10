//! Divides `--max-memory` among the values, chunks and caches of an opened dataset.
//!
//! Data is usually in memory several times at once, such as before and after decoding. So the limit
//! for one buffer is the memory divided by the number of such copies. A box is a rectangular part
//! of an array.

use chunkbench_model::data_type::{Value, Values};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::shape::volume;
use chunkbench_model::units::{self, KIB, MIB};

use crate::{Error, Result};

/// Values and chunks may take this much beyond `--max-memory`. The whole program may use 100 MiB
/// more than `--max-memory`, and these bytes are a part of those 100 MiB.
const HEADROOM_BYTES: u64 = 40 * MIB;
/// A long value is in memory this many times at once. Most copies are libhdf5's, in its heap and
/// its conversions.
const VALUE_COPIES: u64 = 8;
/// A chunk of numbers is in memory as it is stored, as it is decoded, and in the box that was asked
/// for.
const NUMBER_CHUNK_COPIES: u64 = 3;
/// A chunk of another type needs one more copy, to convert it from the format's form to ours.
const OTHER_CHUNK_COPIES: u64 = 4;
/// The memory that a [`Value`] takes beside its bytes: the enum, and the smallest allocation.
pub const VALUE_OVERHEAD_BYTES: u64 = 80;
/// The memory that the cached address of one HDF5 chunk takes.
const HDF5_ENTRY_BYTES: u64 = 64;
/// The size of one chunk's entry in a Zarr shard's index.
const SHARD_ENTRY_BYTES: u64 = 16;

/// The value of `--max-memory` in bytes, from which the limit of each buffer and cache follows.
#[derive(Clone, Copy, Debug)]
pub struct MemoryLimit(pub u64);

impl MemoryLimit {
    /// No limit.
    pub const NONE: Self = Self(u64::MAX);

    /// Returns the most bytes that a buffer may have, if `copies` copies of it are in memory at
    /// once.
    fn share(self, copies: u64) -> u64 {
        self.0.saturating_add(HEADROOM_BYTES) / copies
    }

    /// Fails unless `copies` copies of `bytes` bytes fit. `what` names the thing in the error.
    fn check(self, what: &str, bytes: u64, copies: u64) -> Result<()> {
        if bytes <= self.share(copies) {
            return Ok(());
        }
        let needed = bytes.saturating_mul(copies) - HEADROOM_BYTES;
        Err(too_little_memory(
            &format!("{what} of {} needs", units::size(bytes)),
            needed,
            self.0,
        ))
    }

    /// Returns the most bytes that one read of variable-length values may return, as
    /// [`size_in_memory`] counts them.
    pub fn values(self) -> u64 {
        self.share(VALUE_COPIES)
    }

    /// Fails if variable-length values of this size exceed [`MemoryLimit::values`].
    pub fn check_values(self, what: &str, bytes: u64) -> Result<()> {
        self.check(what, bytes, VALUE_COPIES)
    }

    /// Returns the most bytes that the decoded chunks of one read may take together.
    pub(super) fn chunks(self) -> u64 {
        self.share(OTHER_CHUNK_COPIES)
    }

    /// Fails if one decoded chunk of this size exceeds [`MemoryLimit::chunks`].
    pub(super) fn check_decoded_chunk(self, bytes: u64) -> Result<()> {
        self.check("a chunk", bytes, OTHER_CHUNK_COPIES)
    }

    /// Fails unless one chunk of an array can be read or written, or one value if it has no chunks.
    /// The index of one shard must fit too. An array of variable-length values always passes, since
    /// their size is known only when they are read.
    pub fn check_chunk(self, array: &ArrayMeta) -> Result<()> {
        let Some(size) = array.data_type.packed_size() else {
            return Ok(());
        };
        if array.shape.contains(&0) {
            return Ok(());
        }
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

    /// Returns the most bytes that the cache of an array's chunk addresses may take: an eighth of
    /// the memory, and at least 1 MiB.
    pub(super) fn chunk_index(self) -> u64 {
        (self.0 / 8).max(MIB)
    }

    /// Returns whether the addresses of this many HDF5 chunks may all be kept.
    pub(super) fn can_keep_addresses(self, chunks: u64) -> bool {
        chunks <= self.chunk_index() / HDF5_ENTRY_BYTES
    }

    /// Estimates the memory that an array's chunk addresses take while the array is read.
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

    /// Returns the size to set for libhdf5's metadata cache. It is only 1/512 of the memory, within
    /// fixed bounds. libhdf5 counts an entry by its size in the file, but the entry takes over ten
    /// times as much in memory.
    pub(super) fn hdf5_metadata_cache(self) -> u64 {
        (self.0 / 512).clamp(512 * KIB, 2 * MIB)
    }

    /// Returns the most bytes for libhdf5's cache of the pages of a paged file: a sixteenth of the
    /// memory.
    pub(super) fn hdf5_page_buffer(self) -> u64 {
        self.0 / 16
    }
}

/// Returns the bytes of the index of one of an array's shards, or 0 if it has no shards.
pub fn shard_index_bytes(array: &ArrayMeta) -> u64 {
    match (&array.layout.shards, &array.layout.chunks) {
        (Some(shard), Some(chunk)) => {
            volume(&grid_shape(shard, chunk)).saturating_mul(SHARD_ENTRY_BYTES)
        }
        _ => 0,
    }
}

/// Returns the error for work that needs more memory than `--max-memory`, and cannot be split
/// further. `what` starts the sentence and ends with a verb, as in "a chunk of 2 GiB needs".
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

/// Estimates the memory that values take.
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
