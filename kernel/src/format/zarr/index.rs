//! Where a Zarr array's chunks are: each in an object of its own, or in shards.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use chunkbench_model::grid::{Selection, grid_shape, nest};
use chunkbench_model::shape::{Dims, join, volume};
use parking_lot::RwLock;

use super::metadata::{Keys, Shard};
use crate::codec::Role;
use crate::read::array::{Address, ChunkIndex, Fetcher, Request, Supply};
use crate::store::{Read, Span};
use crate::{Error, Result};
use chunkbench_model::layout::MAX_CHUNKS;

/// An offset and a length for each chunk.
pub(super) const ENTRY_BYTES: u64 = 16;

pub(super) fn new(
    store: Arc<dyn Read>,
    prefix: String,
    keys: Keys,
    object: &Dims,
    shard: Option<Shard>,
) -> Result<Box<dyn ChunkIndex>> {
    let objects = Objects { prefix, keys };
    let Some(shard) = shard else { return Ok(Box::new(objects)) };
    let grid = grid_shape(object, &shard.chunk);
    if volume(&grid) > MAX_CHUNKS || object.iter().zip(&shard.chunk).any(|(shard, chunk)| shard % chunk != 0) {
        return Err(Error::invalid(format!(
            "its shards {} do not fit its chunks {}",
            join(object),
            join(&shard.chunk)
        ))
        .with_fix(format!("a shard must be a multiple of the chunk, and hold at most {MAX_CHUNKS} chunks")));
    }
    Ok(Box::new(Shards { store, objects, shape: object.clone(), grid, shard, indexes: RwLock::default() }))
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
        Ok(Some(Address { key: self.key(cell), range: None, skipped: 0 }))
    }
}

struct Shards {
    store: Arc<dyn Read>,
    objects: Objects,
    shape: Dims,
    /// The chunks of one shard along each axis.
    grid: Dims,
    shard: Shard,
    indexes: RwLock<HashMap<Dims, Known>>,
}

/// A shard's key and decoded index, which is empty if the shard was never written.
type Known = (Arc<str>, Vec<u8>);

fn corrupt(key: &str, error: Error) -> Error {
    error
        .within(format!("the chunk index of shard {key} is corrupt"))
        .with_fix("restore the shard from a good copy, or write it again")
}

impl ChunkIndex for Shards {
    fn load(&self, selections: &[Selection], fetcher: &Fetcher) -> Result<()> {
        let mut wanted = BTreeSet::new();
        for selection in selections {
            let (cells, known) = (selection.cells(&selection.positions(), &self.shape), self.indexes.read());
            wanted.extend(cells.iter().map(|(cell, _)| cell).filter(|cell| !known.contains_key(cell)));
        }
        let wanted: Vec<(Arc<str>, Dims)> = wanted.into_iter().map(|cell| (self.objects.key(&cell), cell)).collect();
        let len = volume(&self.grid) * ENTRY_BYTES;
        let stored = len + 4 * self.shard.index.0.iter().filter(|stage| stage.role() != Role::ByteOrder).count() as u64;
        let span = if self.shard.index_at_start { Span::Range(0..stored) } else { Span::Suffix(stored) };
        fetcher.each(
            wanted.len() as u64,
            false,
            &|place| {
                Ok(vec![Request::bare(Supply::Store(&*self.store, wanted[place as usize].0.clone(), span.clone()))])
            },
            &|place, fetched| {
                let (key, cell) = wanted[place as usize].clone();
                let index = fetched.bytes.map(|bytes| self.shard.index.decode(bytes, 0, len as usize)).transpose();
                let index = index.map_err(|error| corrupt(&key, error))?.map_or(Vec::new(), |index| index.to_vec());
                self.indexes.write().insert(cell, (key, index));
                Ok(())
            },
        )
    }

    fn locate(&self, cell: &[u64]) -> Result<Option<Address>> {
        let (shard, inner) = nest(cell, &self.grid);
        let indexes = self.indexes.read();
        let (key, index) = &indexes[&shard];
        let place = self.shard.order.iter().fold(0, |place, &axis| place * self.grid[axis] + inner[axis]);
        let Some(entry) = index.as_chunks::<8>().0.as_chunks::<2>().0.get(place as usize) else {
            return Ok(None);
        };
        match entry.map(u64::from_le_bytes) {
            [u64::MAX, u64::MAX] => Ok(None),
            [start, len] if start < 1 << 62 && len < 1 << 33 => {
                Ok(Some(Address { key: key.clone(), range: Some(start..start + len), skipped: 0 }))
            }
            _ => Err(corrupt(key, Error::invalid(format!("chunk {cell:?} has an impossible place")))),
        }
    }
}
