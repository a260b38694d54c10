//! Finds the key and byte range of each chunk of a Zarr array. A chunk is either an object of its
//! own, or lies in a shard, whose index gives its range.
//!
//! A cell is the index of a chunk or a shard in its grid.
//!
//! An object is what one key holds. A shard is an object with many chunks, and an index of their
//! byte ranges.
//!
//! A workspace holds what a command may use: its threads, its `--max-memory` and a folder for
//! temporary files.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::grid::{Selection, grid_shape, nest};
use chunkbench_model::layout::MAX_CHUNKS;
use chunkbench_model::shape::{Dims, join, volume};
use parking_lot::RwLock;

use super::chain::ShardingCodec;
use super::index_cache::{ENTRY_BYTES, IndexCache, IndexEntry, entry_in};
use super::keys::KeyEncoding;
use super::metadata::ZarrMetadata;
use crate::array::{ByteSource, ChunkAddress, ChunkIndex, Fetcher, Request};
use crate::buffer::Buffer;
use crate::codec::Role;
use crate::store::{ByteSpan, ReadableStore};
use crate::workspace::Workspace;
use crate::{Error, Result};

/// How the shards of an array are divided into chunks, and how their indexes are read.
pub(super) struct ShardGrid {
    /// The chunks of one shard along each axis.
    pub(super) grid: Dims,
    /// The settings of the sharding codec.
    pub(super) shard: ShardingCodec,
    /// The shape of one shard, in values.
    shape: Dims,
}

/// Wraps an error that shows the index of the shard at `key` to be corrupt.
fn corrupt(key: &str, error: Error) -> Error {
    error
        .within(format!("the chunk index of shard {key} is corrupt"))
        .with_fix("restore the shard from a good copy, or write it again")
}

impl ShardGrid {
    /// Returns the grid of an array's shards. The result is `None` if it has no shards, or we
    /// cannot use their index.
    pub(super) fn of(metadata: &ZarrMetadata) -> Result<Option<Self>> {
        let ZarrMetadata { chain, object, .. } = metadata;
        let Some(shard) = chain.shard.as_ref().filter(|shard| shard.indexed) else {
            return Ok(None);
        };
        let grid = grid_shape(object, &shard.chunk);
        if volume(&grid) > MAX_CHUNKS
            || object
                .iter()
                .zip(&shard.chunk)
                .any(|(shard, chunk)| shard % chunk != 0)
        {
            return Err(Error::invalid(format!(
                "its shards {} do not fit its chunks {}",
                join(object),
                join(&shard.chunk)
            ))
            .with_fix(format!(
                "a shard must be a multiple of the chunk, and hold at most {MAX_CHUNKS} chunks"
            )));
        }
        Ok(Some(Self {
            grid,
            shard: shard.clone(),
            shape: object.clone(),
        }))
    }

    /// Returns the bytes of a decoded index.
    pub(super) fn index_len(&self) -> u64 {
        volume(&self.grid) * ENTRY_BYTES
    }

    /// Returns the bytes of a shard that hold its index.
    pub(super) fn index_span(&self) -> ByteSpan {
        // The index is stored with its codecs applied. Each of them either sets the byte order,
        // which adds no bytes, or appends a checksum of 4 bytes.
        let stages = self.shard.index.0.iter();
        let checksums = stages
            .filter(|stage| stage.role() != Role::ByteOrder)
            .count() as u64;
        let stored = self.index_len() + 4 * checksums;
        if self.shard.index_at_start {
            ByteSpan::Range(0..stored)
        } else {
            ByteSpan::Suffix(stored)
        }
    }

    /// Decodes a shard's index. For a shard that was never written, `stored` is `None` and the
    /// result is empty.
    pub(super) fn decode_index(&self, key: &str, stored: Option<&[u8]>) -> Result<Vec<u8>> {
        let Some(bytes) = stored else {
            return Ok(Vec::new());
        };
        let index = self.shard.index.decode(bytes, 0, self.index_len() as usize);
        Ok(index.map_err(|error| corrupt(key, error))?.to_vec())
    }

    /// Reads and decodes a shard's index.
    pub(super) fn read_index(&self, store: &dyn ReadableStore, key: &str) -> Result<Vec<u8>> {
        let mut bytes = Buffer::default();
        let found = store
            .read(key, &self.index_span(), &mut bytes)?
            .size
            .is_some();
        self.decode_index(key, found.then_some(&bytes))
    }

    /// Returns the position of a chunk's entry in its shard's index. `cell` is the chunk's index in
    /// the whole array, not in the shard.
    pub(super) fn place(&self, cell: &[u64]) -> usize {
        self.shard.order.iter().fold(0, |place, &axis| {
            place * self.grid[axis] + cell[axis] % self.grid[axis]
        }) as usize
    }

    /// Returns the byte range of a chunk within the shard that has this key and index. The result
    /// is `None` if the chunk was never written.
    pub(super) fn locate(
        &self,
        key: &str,
        index: &[u8],
        cell: &[u64],
    ) -> Result<Option<Range<u64>>> {
        Self::range_of(key, entry_in(index, self.place(cell)), cell)
    }

    /// Parses an index entry, which is a 64-bit offset and a 64-bit length. All bits are set for a
    /// chunk that was never written.
    fn range_of(key: &str, entry: IndexEntry, cell: &[u64]) -> Result<Option<Range<u64>>> {
        let Some(both) = entry.map(u128::from_le_bytes) else {
            return Ok(None);
        };
        let start = both as u64;
        let len = (both >> 64) as u64;
        match (start, len) {
            (u64::MAX, u64::MAX) => Ok(None),
            // Larger numbers can only come from damage. These bounds also keep the sum from
            // overflowing.
            _ if start < 1 << 62 && len < 1 << 33 => Ok(Some(start..start + len)),
            _ => Err(corrupt(
                key,
                Error::invalid(format!("chunk {cell:?} has an impossible place")),
            )),
        }
    }
}

/// Makes the chunk index of the array whose keys start with `prefix`. A workspace limits the memory
/// for cached shard indexes.
pub(super) fn new(
    store: Arc<dyn ReadableStore>,
    prefix: String,
    keys: KeyEncoding,
    shards: Option<ShardGrid>,
    workspace: Option<Workspace>,
) -> Box<dyn ChunkIndex> {
    Box::new(ZarrIndex {
        store,
        prefix,
        keys,
        shards,
        indexes: RwLock::new(IndexCache::new(workspace)),
    })
}

/// The chunk index of one array. If the array has shards, it fetches and caches their indexes.
struct ZarrIndex {
    store: Arc<dyn ReadableStore>,
    /// The key of the array's folder.
    prefix: String,
    keys: KeyEncoding,
    /// `None` if each chunk is an object of its own.
    shards: Option<ShardGrid>,
    /// The shard indexes that were read so far.
    indexes: RwLock<IndexCache>,
}

impl ChunkIndex for ZarrIndex {
    fn load(&self, selections: &[Selection], fetcher: &Fetcher) -> Result<()> {
        let Some(shards) = &self.shards else {
            return Ok(());
        };
        // Fetching ahead pays only if the indexes stay in the cache. So unless at least 8 fit,
        // `locate` reads each index when a chunk needs it.
        if shards.index_len() > self.indexes.read().most_bytes() / 8 {
            return Ok(());
        }
        let mut wanted = BTreeSet::new();
        for selection in selections {
            let cells = selection.cells(&selection.positions(), &shards.shape);
            let known = self.indexes.read();
            wanted.extend(
                cells
                    .iter()
                    .map(|(cell, _)| cell)
                    .filter(|cell| !known.has(cell)),
            );
        }
        let wanted: Vec<(Arc<str>, Dims)> = wanted
            .into_iter()
            .map(|cell| (self.keys.key(&self.prefix, &cell).into(), cell))
            .collect();
        let span = shards.index_span();
        let in_order = false;
        fetcher.each(
            wanted.len() as u64,
            in_order,
            &|place| {
                let (key, _) = &wanted[place as usize];
                let supply = ByteSource::Store(&*self.store, key.clone(), span.clone());
                Ok(vec![Request::bare(supply)])
            },
            &|place, fetched| {
                let (key, cell) = wanted[place as usize].clone();
                let index = shards.decode_index(&key, fetched.bytes.map(|bytes| &bytes[..]))?;
                self.indexes.write().insert(cell, key, index)
            },
        )
    }

    fn locate(&self, cell: &[u64]) -> Result<Option<ChunkAddress>> {
        let Some(shards) = &self.shards else {
            return Ok(Some(ChunkAddress {
                key: self.keys.key(&self.prefix, cell).into(),
                range: None,
                skipped: 0,
            }));
        };
        // The cell of the shard that holds the chunk.
        let shard = nest(cell, &shards.grid).0;
        let place = shards.place(cell);
        let mut found = self.indexes.read().get(&shard, place)?;
        if found.is_none() {
            let mut indexes = self.indexes.write();
            if !indexes.has(&shard) {
                let key = self.keys.key(&self.prefix, &shard);
                let index = shards.read_index(&*self.store, &key)?;
                indexes.insert(shard.clone(), key.into(), index)?;
            }
            found = indexes.get(&shard, place)?;
        }
        let (key, entry) = found.expect("its index was just read");
        let range = ShardGrid::range_of(&key, entry, cell)?;
        Ok(range.map(|range| ChunkAddress {
            key,
            range: Some(range),
            skipped: 0,
        }))
    }
}
