//! A cache of the decoded indexes of Zarr shards, within a limit on memory.
//!
//! When the memory is full, adding a small index empties the cache, since reading such an index
//! again costs little. A large index goes to a temporary file instead. Otherwise a read that
//! crosses many shards would fetch it again for every few chunks.
//!
//! A shard is one stored object with many chunks, and its index gives the byte range of each. A
//! workspace holds what a command may use: its threads, its `--max-memory` and a folder for
//! temporary files.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;

use chunkbench_model::shape::Dims;
use chunkbench_model::units::KIB;

use crate::Result;
use crate::format::MemoryLimit;
use crate::host::PositionedIo;
use crate::workspace::Workspace;

/// The size of a chunk's entry in an index: a 64-bit offset and a 64-bit length.
pub(super) const ENTRY_BYTES: u64 = 16;
/// An index that is no larger than this is never written to the file.
const SMALL_BYTES: usize = 4 * KIB as usize;
/// The memory that the cache takes for each shard, in addition to the index itself.
const OVERHEAD_BYTES: u64 = 256;

/// A chunk's entry in an index. `None` if its shard was never written.
pub(super) type IndexEntry = Option<[u8; ENTRY_BYTES as usize]>;

/// Returns the entry at a position of a decoded index.
pub(super) fn entry_in(index: &[u8], place: usize) -> IndexEntry {
    index.as_chunks().0.get(place).copied()
}

/// The indexes of one array's shards, by each shard's cell (its index in the grid of shards).
pub(super) struct IndexCache {
    /// Gives the limit and the temporary file. Without a workspace there is no limit.
    workspace: Option<Workspace>,
    /// Each shard's key and decoded index.
    in_memory: HashMap<Dims, (Arc<str>, Vec<u8>)>,
    /// The bytes that `in_memory` takes, with [`OVERHEAD_BYTES`] for each shard.
    memory_bytes: u64,
    /// For each shard whose index is in `file`: its key, and the offset of that index.
    in_file: HashMap<Dims, (Arc<str>, u64)>,
    /// The temporary file, which is created when the first index goes there.
    file: Option<File>,
    /// The length of `file`, which is the offset of the next index.
    file_bytes: u64,
}

impl IndexCache {
    pub(super) fn new(workspace: Option<Workspace>) -> Self {
        Self {
            workspace,
            in_memory: HashMap::new(),
            memory_bytes: 0,
            in_file: HashMap::new(),
            file: None,
            file_bytes: 0,
        }
    }

    /// Returns whether a shard's index is cached, in memory or in the file.
    pub(super) fn has(&self, shard: &Dims) -> bool {
        self.in_memory.contains_key(shard) || self.in_file.contains_key(shard)
    }

    /// Returns the most bytes that the indexes in memory may take.
    pub(super) fn most_bytes(&self) -> u64 {
        self.workspace.as_ref().map_or(u64::MAX, |workspace| {
            MemoryLimit(workspace.memory).chunk_index()
        })
    }

    /// Adds the index of the shard that has this cell and key. If the memory is full, a large index
    /// goes to the file, and a small one replaces all indexes in memory. Either way,
    /// [`IndexCache::get`] finds the new index at least until the next is added.
    pub(super) fn insert(&mut self, shard: Dims, key: Arc<str>, index: Vec<u8>) -> Result<()> {
        let bytes = index.len() as u64 + OVERHEAD_BYTES;
        if self.memory_bytes + bytes > self.most_bytes() {
            if index.len() > SMALL_BYTES {
                let offset = self.append(&index)?;
                self.in_file.insert(shard, (key, offset));
                return Ok(());
            }
            self.in_memory.clear();
            self.memory_bytes = 0;
        }
        self.memory_bytes += bytes;
        self.in_memory.insert(shard, (key, index));
        Ok(())
    }

    /// Writes an index to the end of the temporary file, and returns its offset there.
    fn append(&mut self, index: &[u8]) -> Result<u64> {
        let workspace = self
            .workspace
            .as_ref()
            .expect("only a limit fills the memory");
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(workspace.temporary()?),
        };
        let offset = self.file_bytes;
        file.write_all_at(index, offset)
            .map_err(|error| workspace.temporary_file_error(&error))?;
        self.file_bytes += index.len() as u64;
        Ok(offset)
    }

    /// Returns a shard's key, and the entry at a position of its index. The result is `None` if
    /// that index is not in the cache.
    pub(super) fn get(&self, shard: &Dims, place: usize) -> Result<Option<(Arc<str>, IndexEntry)>> {
        if let Some((key, index)) = self.in_memory.get(shard) {
            return Ok(Some((key.clone(), entry_in(index, place))));
        }
        let (Some((key, offset)), Some(file), Some(workspace)) =
            (self.in_file.get(shard), &self.file, &self.workspace)
        else {
            return Ok(None);
        };
        let mut entry = [0; ENTRY_BYTES as usize];
        file.read_exact_at(&mut entry, offset + place as u64 * ENTRY_BYTES)
            .map_err(|error| workspace.temporary_file_error(&error))?;
        Ok(Some((key.clone(), Some(entry))))
    }
}
