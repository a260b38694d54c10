//! One array of a Zarr store: opens it for timed reads of numbers, and finds which of its chunks
//! were written. `values.rs` reads values of any type.
//!
//! An object is what one key holds: a chunk or a shard. A piece is the smallest part that can be
//! fetched: a chunk, or a whole shard if its index cannot be used. A cell is the index of either in
//! its grid.
//!
//! A timed read is one that a benchmark measures. A box, or region, is a rectangular part of an
//! array: one range for each axis. A stage is one step of encoding a chunk, such as a shuffle or a
//! compressor. A pipeline is a list of stages.
//!
//! zarrs is the Rust library for Zarr. It decodes the pieces whose codecs we have not implemented.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::DataType;
use chunkbench_model::grid::{cell_region, grid_shape, overlap, unravel, whole};
use chunkbench_model::shape::{Dims, volume};
use parking_lot::Mutex;

use super::chunk::{MAX_TEXT_BYTES, stored_strides};
use super::index::{self, ShardGrid};
use super::keys::EntryKind;
use super::metadata::ZarrMetadata;
use super::objects::StoreObjects;
use super::{fallback, fill, probe};
use crate::array::{Chunked, Decode, Dense, Storage};
use crate::codec::{Decoded, Pipeline};
use crate::format::limits::check_chunk;
use crate::format::{not_numbers, shown};
use crate::parallel;
use crate::store::{ListingEntry, ReadableStore};
use crate::{Error, Result};

/// More than the headers of a chunk and its entry in a shard's index ever take.
const CHUNK_OVERHEAD_BYTES: u64 = 256;
/// The most shard indexes that are in memory at once while all shards are searched for chunks.
const INDEXES_AT_ONCE: u64 = 1024;

/// An array in a store, with its parsed metadata.
pub(super) struct ZarrArray<'a> {
    /// Lists and reads the objects of the whole store.
    pub(super) objects: &'a StoreObjects,
    /// The array's path from the store's root.
    pub(super) path: &'a str,
    pub(super) metadata: ZarrMetadata,
}

/// The decoder for the pieces of an array whose values have a fixed size.
pub(super) struct PieceDecoder {
    pub(super) decoder: Box<dyn Decode>,
    /// The array's axes, in the order in which the decoded values have them. For example, `[1, 0]`
    /// is a matrix in Fortran order.
    pub(super) order: Vec<usize>,
    /// The name of the codec that we lack, if zarrs decodes the pieces for that reason.
    pub(super) foreign: Option<String>,
}

/// Decodes with a pipeline in which a filter stores the values in a larger type, so that the steps
/// in between need more room than the chunk itself.
struct WideningDecoder {
    stages: Pipeline,
    /// The most bytes that any step may produce.
    room: usize,
}

impl Decode for WideningDecoder {
    fn decode<'a>(&self, stored: &'a [u8], skipped: u32, len: usize) -> Result<Decoded<'a>> {
        let decoded = self.stages.decode_within(stored, skipped, self.room)?;
        if decoded.len() == len {
            Ok(decoded)
        } else {
            Err(Error::invalid("it decodes to the wrong size"))
        }
    }
}

impl ZarrArray<'_> {
    /// Returns an upper bound on the bytes that a box of this shape takes at any step of any codec.
    fn most_encoded(&self, shape: &[u64]) -> u64 {
        let Some(size) = self.metadata.data_type.packed_size() else {
            return MAX_TEXT_BYTES;
        };
        // Round a value's size up to a multiple of 8 bytes, and allow 10 bytes for each 8. Then add
        // 1 MiB for the whole box.
        volume(shape)
            .saturating_mul(size.div_ceil(8) * 10)
            .saturating_add(1 << 20)
    }

    /// Returns read access to the store that refuses objects which are too large to be this
    /// array's.
    pub(super) fn reads(&self) -> Arc<dyn ReadableStore> {
        let ZarrMetadata {
            object, summary, ..
        } = &self.metadata;
        let chunk = summary.layout.chunks.as_ref().unwrap_or(object);
        let chunks = volume(&grid_shape(object, chunk));
        let overhead = chunks.saturating_mul(CHUNK_OVERHEAD_BYTES);
        let most_bytes = self.most_encoded(object).saturating_add(overhead);
        Arc::new(self.objects.reads(most_bytes))
    }

    /// Chooses the decoder: our own stages if we have them all, and otherwise zarrs.
    pub(super) fn decoder(&self) -> Result<PieceDecoder> {
        let metadata = &self.metadata;
        let chain = &metadata.chain;
        let stages = metadata.stages();
        let room = self.most_encoded(metadata.piece()) as usize;
        let foreign = chain.foreign(&stages);
        let (decoder, order): (Box<dyn Decode>, _) = match foreign {
            Some(_) => (
                fallback::decoder(metadata, room)?,
                (0..chain.order.len()).collect(),
            ),
            None if chain.widens => (
                Box::new(WideningDecoder { stages, room }),
                chain.order.clone(),
            ),
            None => (Box::new(stages), chain.order.clone()),
        };
        Ok(PieceDecoder {
            decoder,
            order,
            foreign,
        })
    }

    /// Opens the array for timed reads. It must hold numbers.
    pub(super) fn dense(&self) -> Result<Dense> {
        let ZarrMetadata {
            summary,
            keys,
            json,
            ..
        } = &self.metadata;
        let dtype = summary
            .dtype
            .clone()
            .map_err(|name| not_numbers("it", &name))?;
        let chunk = self.metadata.piece().clone();
        let store = self.reads();
        check_chunk(&chunk, &summary.shape, dtype)?;
        let shards = ShardGrid::of(&self.metadata)?;
        // On a store with a latency, the chunks of a shard share requests. On any other store, each
        // core reads its own chunks.
        let shard =
            (shards.is_some() && store.waits_for_network()).then(|| self.metadata.object.clone());
        let index = index::new(
            store.clone(),
            self.objects.key(self.path),
            *keys,
            shards,
            self.objects.workspace.clone(),
        );
        let PieceDecoder {
            decoder,
            order,
            foreign,
        } = self.decoder()?;
        let strides = stored_strides(&chunk, &order, dtype.size() as u64);
        Ok(Dense {
            name: shown(self.path).to_owned(),
            shape: summary.shape.clone(),
            dtype,
            store,
            storage: Storage::Chunked(Chunked {
                chunk,
                shard,
                strides,
                index,
                decoder,
            }),
            fill: fill::parse_number(&json["fill_value"], dtype),
            fallback: foreign.map(|name| format!("zarrs, for the {name} codec")),
            counted: true,
        })
    }

    /// Calls `visit` with the cell and the size of each stored object. If the store refuses to be
    /// listed, it asks for each possible key instead. It fails if chunks are stored under wrong
    /// names, since a read would take those chunks for unwritten.
    pub(super) fn each_object(&self, visit: &mut dyn FnMut(Dims, u64) -> Result<()>) -> Result<()> {
        // `visit` may write to another store, which can also answer "access denied". So a denial
        // means that listing is forbidden only if it comes before the first call of `visit`.
        let mut has_visited = false;
        let listed = self.each_listed(&mut |cell, size| {
            has_visited = true;
            visit(cell, size)
        });
        match listed {
            Err(error) if error.is_denied() && !has_visited => {
                for (cell, size) in probe::all(self.objects, self.path, &self.metadata)?.iter() {
                    visit(cell.clone(), *size)?;
                }
                Ok(())
            }
            listed => listed,
        }
    }

    /// Like [`ZarrArray::each_object`], but fails if the store cannot be listed.
    pub(super) fn each_listed(&self, visit: &mut dyn FnMut(Dims, u64) -> Result<()>) -> Result<()> {
        // The census tells chunks from other files by their names, and remembers misnamed chunks
        // for the check at the end.
        let mut census = self.metadata.census();
        self.objects.survey(
            self.path,
            &mut |name, entry| match (census.sort(name, entry)?, entry) {
                (EntryKind::Object(cell), ListingEntry::Object(size)) => visit(cell, size),
                _ => Ok(()),
            },
        )?;
        census.check()
    }

    /// Returns the store's key for the object at a cell.
    pub(super) fn key(&self, cell: &[u64]) -> String {
        self.metadata.keys.key(&self.objects.key(self.path), cell)
    }

    /// Reads and decodes the index of the shard at each of these cells. The index of a shard that
    /// was never written is empty.
    pub(super) fn indexes(
        &self,
        shards: &ShardGrid,
        cells: impl Iterator<Item = Dims> + Send,
    ) -> Result<HashMap<Dims, Vec<u8>>> {
        let indexes = Mutex::new(HashMap::new());
        let store = self.reads();
        let threads = if store.waits_for_network() {
            self.objects.threads()
        } else {
            1
        };
        parallel::each(threads, cells, |cell| {
            let index = shards.read_index(&*store, &self.key(&cell))?;
            indexes.lock().insert(cell, index);
            Ok(())
        })?;
        Ok(indexes.into_inner())
    }

    /// Calls `visit` with the box of each piece that was written.
    pub(super) fn each_written(&self, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        let piece = self.metadata.piece();
        let all = whole(&self.metadata.summary.shape);
        let Some(shards) = ShardGrid::of(&self.metadata)? else {
            return self.each_object(&mut |cell, _| {
                visit(&cell_region(&cell, piece));
                Ok(())
            });
        };
        // Visits the written chunks of a batch of shards, and empties the batch.
        let mut visit_batch = |cells: &mut Vec<Dims>| {
            for (shard, index) in self.indexes(&shards, cells.drain(..))? {
                let key = self.key(&shard);
                for inner in (0..volume(&shards.grid)).map(|place| unravel(place, &shards.grid)) {
                    let cell: Dims = (0..inner.len())
                        .map(|axis| shard[axis] * shards.grid[axis] + inner[axis])
                        .collect();
                    let region = cell_region(&cell, piece);
                    if shards.locate(&key, &index, &cell)?.is_some()
                        && overlap(&region, &all).is_some()
                    {
                        visit(&region);
                    }
                }
            }
            Ok(())
        };
        let at_once =
            (self.objects.memory_limit().chunk_index() / shards.index_len()).min(INDEXES_AT_ONCE);
        let mut cells = Vec::new();
        self.each_object(&mut |cell, _| {
            cells.push(cell);
            if (cells.len() as u64) < at_once {
                Ok(())
            } else {
                visit_batch(&mut cells)
            }
        })?;
        visit_batch(&mut cells)
    }

    /// Returns whether we know the array's type, and either we or zarrs have its codecs.
    pub(super) fn can_be_decoded(&self) -> bool {
        match &self.metadata.data_type {
            DataType::Unknown(_) => false,
            DataType::Text(_) => {
                let stages = self.metadata.stages();
                self.metadata.chain.foreign(&stages).is_none()
            }
            _ => self.decoder().is_ok(),
        }
    }
}
