//! Where a Zarr array's chunks are: each in an object of its own, or in shards.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::grid::{Selection, grid_shape, nest};
use chunkbench_model::layout::MAX_CHUNKS;
use chunkbench_model::shape::{Dims, join, volume};
use parking_lot::RwLock;

use super::chain::Shard;
use super::index_cache::{ENTRY_BYTES, Entry, IndexCache, entry_in};
use super::keys::Keys;
use super::metadata::Metadata;
use crate::array::{Address, ChunkIndex, Fetcher, Request, Supply};
use crate::buffer::Buffer;
use crate::codec::Role;
use crate::store::{Read, Span};
use crate::workspace::Workspace;
use crate::{Error, Result};

/// The chunks of a shard, and the index that says where each is.
pub(super) struct ShardGrid {
    /// The chunks of one shard along each axis.
    pub(super) grid: Dims,
    pub(super) shard: Shard,
    shape: Dims,
}

fn corrupt(key: &str, error: Error) -> Error {
    error
        .within(format!("the chunk index of shard {key} is corrupt"))
        .with_fix("restore the shard from a good copy, or write it again")
}

impl ShardGrid {
    /// `None` if the array has no shards, or none whose index we can use.
    pub(super) fn of(Metadata { chain, object, .. }: &Metadata) -> Result<Option<Self>> {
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

    /// The bytes of a decoded index.
    pub(super) fn index_len(&self) -> u64 {
        volume(&self.grid) * ENTRY_BYTES
    }

    pub(super) fn index_span(&self) -> Span {
        let checksums = self
            .shard
            .index
            .0
            .iter()
            .filter(|stage| stage.role() != Role::ByteOrder)
            .count() as u64;
        let stored = self.index_len() + 4 * checksums;
        if self.shard.index_at_start {
            Span::Range(0..stored)
        } else {
            Span::Suffix(stored)
        }
    }

    /// The index is empty if the shard was never written.
    pub(super) fn decode_index(&self, key: &str, stored: Option<&[u8]>) -> Result<Vec<u8>> {
        let index = stored
            .map(|bytes| self.shard.index.decode(bytes, 0, self.index_len() as usize))
            .transpose();
        Ok(index
            .map_err(|error| corrupt(key, error))?
            .map_or(Vec::new(), |index| index.to_vec()))
    }

    /// Reads and decodes a shard's index.
    pub(super) fn read_index(&self, store: &dyn Read, key: &str) -> Result<Vec<u8>> {
        let mut bytes = Buffer::default();
        let found = store
            .read(key, &self.index_span(), &mut bytes)?
            .size
            .is_some();
        self.decode_index(key, found.then_some(&bytes))
    }

    /// The place in its shard's index of the chunk with this index in the array.
    pub(super) fn place(&self, cell: &[u64]) -> usize {
        self.shard.order.iter().fold(0, |place, &axis| {
            place * self.grid[axis] + cell[axis] % self.grid[axis]
        }) as usize
    }

    /// The bytes of its shard that a chunk takes, if it was written.
    pub(super) fn locate(
        &self,
        key: &str,
        index: &[u8],
        cell: &[u64],
    ) -> Result<Option<Range<u64>>> {
        Self::range_of(key, entry_in(index, self.place(cell)), cell)
    }

    fn range_of(key: &str, entry: Entry, cell: &[u64]) -> Result<Option<Range<u64>>> {
        match entry
            .map(u128::from_le_bytes)
            .map(|both| [both as u64, (both >> 64) as u64])
        {
            None | Some([u64::MAX, u64::MAX]) => Ok(None),
            Some([start, len]) if start < 1 << 62 && len < 1 << 33 => Ok(Some(start..start + len)),
            _ => Err(corrupt(
                key,
                Error::invalid(format!("chunk {cell:?} has an impossible place")),
            )),
        }
    }
}

pub(super) fn new(
    store: Arc<dyn Read>,
    prefix: String,
    keys: Keys,
    shards: Option<ShardGrid>,
    workspace: Option<Workspace>,
) -> Box<dyn ChunkIndex> {
    let objects = Objects { prefix, keys };
    match shards {
        Some(shards) => Box::new(Sharded {
            store,
            objects,
            shards,
            indexes: RwLock::new(IndexCache::new(workspace)),
        }),
        None => Box::new(objects),
    }
}

struct Objects {
    prefix: String,
    keys: Keys,
}

impl Objects {
    fn key(&self, cell: &[u64]) -> Arc<str> {
        self.keys.key(&self.prefix, cell).into()
    }
}

impl ChunkIndex for Objects {
    fn load(&self, _: &[Selection], _: &Fetcher) -> Result<()> {
        Ok(())
    }

    fn locate(&self, cell: &[u64]) -> Result<Option<Address>> {
        Ok(Some(Address {
            key: self.key(cell),
            range: None,
            skipped: 0,
        }))
    }
}

struct Sharded {
    store: Arc<dyn Read>,
    objects: Objects,
    shards: ShardGrid,
    indexes: RwLock<IndexCache>,
}

impl ChunkIndex for Sharded {
    fn load(&self, selections: &[Selection], fetcher: &Fetcher) -> Result<()> {
        // Large indexes are read one at a time, when a chunk needs them.
        if !self
            .indexes
            .read()
            .has_room_for_several(self.shards.index_len())
        {
            return Ok(());
        }
        let mut wanted = BTreeSet::new();
        for selection in selections {
            let (cells, known) = (
                selection.cells(&selection.positions(), &self.shards.shape),
                self.indexes.read(),
            );
            wanted.extend(
                cells
                    .iter()
                    .map(|(cell, _)| cell)
                    .filter(|cell| !known.has(cell)),
            );
        }
        let wanted: Vec<(Arc<str>, Dims)> = wanted
            .into_iter()
            .map(|cell| (self.objects.key(&cell), cell))
            .collect();
        let span = self.shards.index_span();
        fetcher.each(
            wanted.len() as u64,
            false,
            &|place| {
                Ok(vec![Request::bare(Supply::Store(
                    &*self.store,
                    wanted[place as usize].0.clone(),
                    span.clone(),
                ))])
            },
            &|place, fetched| {
                let (key, cell) = wanted[place as usize].clone();
                let index = self
                    .shards
                    .decode_index(&key, fetched.bytes.map(|bytes| &bytes[..]))?;
                self.indexes.write().insert(cell, key, index)
            },
        )
    }

    fn locate(&self, cell: &[u64]) -> Result<Option<Address>> {
        let shard = nest(cell, &self.shards.grid).0;
        let place = self.shards.place(cell);
        let mut found = self.indexes.read().get(&shard, place)?;
        if found.is_none() {
            let mut indexes = self.indexes.write();
            if !indexes.has(&shard) {
                let key = self.objects.key(&shard);
                let index = self.shards.read_index(&*self.store, &key)?;
                indexes.insert(shard.clone(), key, index)?;
            }
            found = indexes.get(&shard, place)?;
        }
        let (key, entry) = found.expect("its index was just read");
        let range = ShardGrid::range_of(&key, entry, cell)?;
        Ok(range.map(|range| Address {
            key,
            range: Some(range),
            skipped: 0,
        }))
    }
}
