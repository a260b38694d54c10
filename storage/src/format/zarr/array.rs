//! Reading a stored array: its numbers through the read path, and which of its chunks were written.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::DataType;
use chunkbench_model::grid::{cell_region, grid_shape, overlap, unravel, whole};
use chunkbench_model::shape::{Dims, volume};
use parking_lot::Mutex;

use super::chunk::{MAX_TEXT_BYTES, stored_strides};
use super::index::{self, ShardGrid};
use super::keys::Kind;
use super::metadata::Metadata;
use super::objects::Objects;
use super::{fallback, fill, probe};
use crate::array::{Chunked, Decode, Dense, Storage};
use crate::codec::{Decoded, Pipeline};
use crate::format::limits::check_chunk;
use crate::format::{not_numbers, shown};
use crate::parallel;
use crate::store::{Entry, Read};
use crate::{Error, Result};

/// More than the headers of a chunk and its entry in a shard's index ever take.
const CHUNK_OVERHEAD_BYTES: u64 = 256;
/// The shards whose indexes are held at once while all are looked at.
const INDEXES_AT_ONCE: u64 = 32;

pub(super) struct Array<'a> {
    pub(super) objects: &'a Objects,
    pub(super) path: &'a str,
    pub(super) metadata: Metadata,
}

/// What decodes a piece of packed values.
pub(super) struct PieceDecoder {
    pub(super) decoder: Box<dyn Decode>,
    /// The array's axes in the order in which it gives them.
    pub(super) order: Vec<usize>,
    /// The codec that we have no stage for, if zarrs decodes instead of us.
    pub(super) foreign: Option<String>,
}

/// Stages of which one stores the values in a larger type, so that they need more room than a chunk.
struct Widening(Pipeline, usize);

impl Decode for Widening {
    fn decode<'a>(&self, stored: &'a [u8], skipped: u32, len: usize) -> Result<Decoded<'a>> {
        let decoded = self.0.decode_within(stored, skipped, self.1)?;
        if decoded.len() == len {
            Ok(decoded)
        } else {
            Err(Error::invalid("it decodes to the wrong size"))
        }
    }
}

impl Array<'_> {
    /// More bytes than a box of this shape takes at any step of any codec.
    fn most_encoded(&self, shape: &[u64]) -> u64 {
        let Some(size) = self.metadata.data_type.packed_size() else {
            return MAX_TEXT_BYTES;
        };
        volume(shape)
            .saturating_mul(size.div_ceil(8) * 10)
            .saturating_add(1 << 20)
    }

    pub(super) fn reads(&self) -> Arc<dyn Read> {
        let Metadata {
            object, summary, ..
        } = &self.metadata;
        let chunks = volume(&grid_shape(
            object,
            summary.layout.chunks.as_ref().unwrap_or(object),
        ));
        Arc::new(
            self.objects.reads(
                self.most_encoded(object)
                    .saturating_add(chunks.saturating_mul(CHUNK_OVERHEAD_BYTES)),
            ),
        )
    }

    pub(super) fn decoder(&self) -> Result<PieceDecoder> {
        let (metadata, stages) = (&self.metadata, self.metadata.stages());
        let (chain, room) = (
            &metadata.chain,
            self.most_encoded(metadata.piece()) as usize,
        );
        let foreign = chain.foreign(&stages);
        let (decoder, order): (Box<dyn Decode>, _) = match foreign {
            Some(_) => (
                fallback::decoder(metadata, room)?,
                (0..chain.order.len()).collect(),
            ),
            None if chain.widens => (Box::new(Widening(stages, room)), chain.order.clone()),
            None => (Box::new(stages), chain.order.clone()),
        };
        Ok(PieceDecoder {
            decoder,
            order,
            foreign,
        })
    }

    pub(super) fn dense(&self) -> Result<Dense> {
        let Metadata {
            summary,
            keys,
            json,
            ..
        } = &self.metadata;
        let dtype = summary
            .dtype
            .clone()
            .map_err(|name| not_numbers("it", &name))?;
        let (chunk, store) = (self.metadata.piece().clone(), self.reads());
        check_chunk(&chunk, &summary.shape, dtype)?;
        let shards = ShardGrid::of(&self.metadata)?;
        // A shard's chunks share requests only on a store that waits. Elsewhere each core reads its own chunks.
        let shard = (shards.is_some() && store.waits()).then(|| self.metadata.object.clone());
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

    /// Shows the index and the size of each stored chunk or shard. It fails if there are some that a read would not find.
    pub(super) fn each_object(&self, visit: &mut dyn FnMut(Dims, u64) -> Result<()>) -> Result<()> {
        // A denial may also come from a write in `visit`. Only one before the first visit means that listing is denied.
        let mut is_listed = false;
        let listed = self.each_listed(&mut |cell, size| {
            is_listed = true;
            visit(cell, size)
        });
        match listed {
            Err(error) if error.is_denied() && !is_listed => {
                probe::all(self.objects, self.path, &self.metadata)?
                    .iter()
                    .try_for_each(|(cell, size)| visit(cell.clone(), *size))
            }
            listed => listed,
        }
    }

    /// The same, but it also fails if the store cannot be listed.
    pub(super) fn each_listed(&self, visit: &mut dyn FnMut(Dims, u64) -> Result<()>) -> Result<()> {
        let mut census = self.metadata.census();
        self.objects.survey(
            self.path,
            &mut |name, entry| match (census.sort(name, entry)?, entry) {
                (Kind::Object(cell), Entry::Object(size)) => visit(cell, size),
                _ => Ok(()),
            },
        )?;
        census.check()
    }

    pub(super) fn key(&self, cell: &[u64]) -> String {
        self.metadata.keys.key(&self.objects.key(self.path), cell)
    }

    /// The decoded index of each of these shards.
    pub(super) fn indexes(
        &self,
        shards: &ShardGrid,
        cells: impl Iterator<Item = Dims> + Send,
    ) -> Result<HashMap<Dims, Vec<u8>>> {
        let (indexes, store) = (Mutex::new(HashMap::new()), self.reads());
        parallel::each(
            if store.waits() {
                parallel::IN_FLIGHT
            } else {
                1
            },
            cells,
            |cell| {
                let index = shards.read_index(&*store, &self.key(&cell))?;
                indexes.lock().insert(cell, index);
                Ok(())
            },
        )?;
        Ok(indexes.into_inner())
    }

    pub(super) fn each_written(&self, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        let (piece, all) = (self.metadata.piece(), whole(&self.metadata.summary.shape));
        let Some(shards) = ShardGrid::of(&self.metadata)? else {
            return self.each_object(&mut |cell, _| {
                visit(&cell_region(&cell, piece));
                Ok(())
            });
        };
        let mut look_into = |cells: &mut Vec<Dims>| {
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
                look_into(&mut cells)
            }
        })?;
        look_into(&mut cells)
    }

    /// Whether we know its type, and we or zarrs have its codecs.
    pub(super) fn can_be_decoded(&self) -> bool {
        match &self.metadata.data_type {
            DataType::Unknown(_) => false,
            DataType::Text(_) => self
                .metadata
                .chain
                .foreign(&self.metadata.stages())
                .is_none(),
            _ => self.decoder().is_ok(),
        }
    }
}
