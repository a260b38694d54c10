//! Reading a stored array: its numbers through the read path, a box of any type, and which of its
//! chunks were written.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::{DataType, Values};
use chunkbench_model::grid::{Selection, cell_region, extent, grid_shape, nest, overlap, unravel, whole};
use chunkbench_model::layout::MAX_CHUNK_BYTES;
use chunkbench_model::shape::{Dims, join, strides, volume};
use parking_lot::Mutex;

use super::chunk::{self, Frame, MAX_TEXT_BYTES, stored_strides};
use super::index::{self, ShardGrid};
use super::keys::Kind;
use super::metadata::Metadata;
use super::objects::Objects;
use super::{data_type, fallback, fill, probe};
use crate::buffer::Buffer;
use crate::codec::{Decoded, Pipeline};
use crate::format::limits::check_chunk;
use crate::format::{not_numbers, shown};
use crate::parallel;
use crate::read::array::{Chunked, Decode, Dense, Storage};
use crate::store::{Entry, Read, Span};
use crate::{Error, Result};

/// More than the headers of a chunk and its entry in a shard's index ever take.
const CHUNK_OVERHEAD_BYTES: u64 = 256;
/// The shards whose indexes are held at once while all are looked at.
const INDEXES_AT_ONCE: usize = 32;

pub(super) struct Array<'a> {
    pub(super) objects: &'a Objects,
    pub(super) path: &'a str,
    pub(super) metadata: Metadata,
}

/// What decodes a piece of packed values.
struct PieceDecoder {
    decoder: Box<dyn Decode>,
    /// The array's axes in the order in which it gives them.
    order: Vec<usize>,
    /// The codec that we have no stage for, if zarrs decodes instead of us.
    foreign: Option<String>,
}

/// Stages of which one stores the values in a larger type, so that they need more room than a chunk.
struct Widening(Pipeline, usize);

impl Decode for Widening {
    fn decode<'a>(&self, stored: &'a [u8], skipped: u32, len: usize) -> Result<Decoded<'a>> {
        let decoded = self.0.decode_within(stored, skipped, self.1)?;
        if decoded.len() == len { Ok(decoded) } else { Err(Error::invalid("it decodes to the wrong size")) }
    }
}

impl Array<'_> {
    /// More bytes than a box of this shape takes at any step of any codec.
    fn most_encoded(&self, shape: &[u64]) -> u64 {
        let Some(size) = self.metadata.data_type.packed_size() else { return MAX_TEXT_BYTES };
        volume(shape).saturating_mul(size.div_ceil(8) * 10).saturating_add(1 << 20)
    }

    fn reads(&self) -> Arc<dyn Read> {
        let Metadata { object, summary, .. } = &self.metadata;
        let chunks = volume(&grid_shape(object, summary.layout.chunks.as_ref().unwrap_or(object)));
        Arc::new(
            self.objects.reads(self.most_encoded(object).saturating_add(chunks.saturating_mul(CHUNK_OVERHEAD_BYTES))),
        )
    }

    fn decoder(&self) -> Result<PieceDecoder> {
        let (metadata, stages) = (&self.metadata, self.metadata.stages());
        let (chain, room) = (&metadata.chain, self.most_encoded(metadata.piece()) as usize);
        let foreign = chain.foreign(&stages);
        let (decoder, order): (Box<dyn Decode>, _) = match foreign {
            Some(_) => (fallback::decoder(metadata, room)?, (0..chain.order.len()).collect()),
            None if chain.widens => (Box::new(Widening(stages, room)), chain.order.clone()),
            None => (Box::new(stages), chain.order.clone()),
        };
        Ok(PieceDecoder { decoder, order, foreign })
    }

    pub(super) fn dense(&self) -> Result<Dense> {
        let Metadata { summary, keys, json, .. } = &self.metadata;
        let dtype = summary.dtype.clone().map_err(|name| not_numbers("it", &name))?;
        let (chunk, store) = (self.metadata.piece().clone(), self.reads());
        check_chunk(&chunk, &summary.shape, dtype)?;
        let shards = ShardGrid::of(&self.metadata)?;
        // A shard's chunks share requests only on a store that waits. Elsewhere each core reads its own chunks.
        let shard = (shards.is_some() && store.waits()).then(|| self.metadata.object.clone());
        let index = index::new(store.clone(), self.objects.key(self.path), *keys, shards);
        let PieceDecoder { decoder, order, foreign } = self.decoder()?;
        let strides = stored_strides(&chunk, &order, dtype.size() as u64);
        Ok(Dense {
            name: shown(self.path).to_owned(),
            shape: summary.shape.clone(),
            dtype,
            store,
            storage: Storage::Chunked(Chunked { chunk, shard, strides, index, decoder }),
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
            Err(error) if error.is_denied() && !is_listed => probe::all(self.objects, self.path, &self.metadata)?
                .iter()
                .try_for_each(|(cell, size)| visit(cell.clone(), *size)),
            listed => listed,
        }
    }

    /// The same, but it also fails if the store cannot be listed.
    pub(super) fn each_listed(&self, visit: &mut dyn FnMut(Dims, u64) -> Result<()>) -> Result<()> {
        let mut census = self.metadata.census();
        self.objects.survey(self.path, &mut |name, entry| match (census.sort(name, entry)?, entry) {
            (Kind::Object(cell), Entry::Object(size)) => visit(cell, size),
            _ => Ok(()),
        })?;
        census.check()
    }

    fn key(&self, cell: &[u64]) -> String {
        self.metadata.keys.key(&self.objects.key(self.path), cell)
    }

    /// The decoded index of each of these shards.
    fn indexes(&self, shards: &ShardGrid, cells: impl Iterator<Item = Dims> + Send) -> Result<HashMap<Dims, Vec<u8>>> {
        let (indexes, store) = (Mutex::new(HashMap::new()), self.reads());
        parallel::each(if store.waits() { parallel::IN_FLIGHT } else { 1 }, cells, |cell| {
            let (key, mut bytes) = (self.key(&cell), Buffer::default());
            let found = store.read(&key, &shards.index_span(), &mut bytes)?.size.is_some();
            let index = shards.decode_index(&key, found.then_some(&bytes))?;
            indexes.lock().insert(cell, index);
            Ok(())
        })?;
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
                    let cell: Dims =
                        (0..inner.len()).map(|axis| shard[axis] * shards.grid[axis] + inner[axis]).collect();
                    let region = cell_region(&cell, piece);
                    if shards.locate(&key, &index, &cell)?.is_some() && overlap(&region, &all).is_some() {
                        visit(&region);
                    }
                }
            }
            Ok(())
        };
        let mut cells = Vec::new();
        self.each_object(&mut |cell, _| {
            cells.push(cell);
            if cells.len() < INDEXES_AT_ONCE { Ok(()) } else { look_into(&mut cells) }
        })?;
        look_into(&mut cells)
    }

    /// Whether we know its type, and we or zarrs have its codecs.
    pub(super) fn can_be_decoded(&self) -> bool {
        match &self.metadata.data_type {
            DataType::Unknown(_) => false,
            DataType::Text(_) => self.metadata.chain.foreign(&self.metadata.stages()).is_none(),
            _ => self.decoder().is_ok(),
        }
    }

    /// Fails unless a piece fits in memory, and we know its type.
    fn check_readable(&self) -> Result<()> {
        let (data_type, piece) = (&self.metadata.data_type, self.metadata.piece());
        if let DataType::Unknown(name) = data_type {
            return Err(data_type::unreadable(name));
        }
        if volume(piece).saturating_mul(data_type.packed_size().unwrap_or(4)) > MAX_CHUNK_BYTES {
            return Err(Error::invalid(format!("its chunks {} are over the limit of 4 GiB", join(piece)))
                .with_fix("check that its metadata is not damaged, or write it again with other chunks"));
        }
        Ok(())
    }

    pub(super) fn values(&self, region: &[Range<u64>]) -> Result<Values> {
        self.check_readable()?;
        let Metadata { data_type, chain, object, .. } = &self.metadata;
        let (piece, stages, size) = (self.metadata.piece(), self.metadata.stages(), data_type.packed_size());
        let packed = size.map(|_| self.decoder()).transpose()?;
        if let Some(name) = chain.foreign(&stages).filter(|_| packed.is_none()) {
            return Err(fallback::lacking(name));
        }
        let decode = |stored: &[u8]| {
            let Some(PieceDecoder { decoder, foreign, .. }) = &packed else {
                return chunk::decode_texts(stored, &stages, volume(piece));
            };
            let mut bytes = decoder.decode(stored, 0, (volume(piece) * size.unwrap_or(0)) as usize)?.to_vec();
            if foreign.is_none() && data_type.number().is_none() {
                data_type::swap(data_type, &mut bytes);
            }
            Ok(Values::Packed(bytes))
        };
        let in_piece = stored_strides(piece, packed.as_ref().map_or(&chain.order, |packed| &packed.order), 1);

        let (lengths, fill) = (extent(region), fill::or_zero(self.metadata.fill()?.as_ref(), data_type));
        let (values, in_region) =
            (Mutex::new(chunk::repeated(&fill, data_type, volume(&lengths))), strides(&lengths, 1));
        let (selection, shards, store) = (Selection::from(region), ShardGrid::of(&self.metadata)?, self.reads());
        let [objects, pieces] = [object, piece].map(|size| selection.cells(&selection.positions(), size));
        let indexes =
            shards.as_ref().map(|shards| self.indexes(shards, objects.iter().map(|(cell, _)| cell))).transpose()?;
        parallel::each(parallel::threads(store.waits()), pieces.iter(), |(cell, _)| {
            let (key, span) = if let Some((shards, indexes)) = shards.as_ref().zip(indexes.as_ref()) {
                let shard = nest(&cell, &shards.grid).0;
                let key = self.key(&shard);
                let Some(range) = shards.locate(&key, &indexes[&shard], &cell)? else { return Ok(()) };
                (key, Span::Range(range))
            } else {
                (self.key(&cell), Span::Whole)
            };
            let mut stored = Buffer::default();
            if store.read(&key, &span, &mut stored)?.size.is_none() && span.is_whole() {
                return Ok(());
            }
            let decoded = decode(&stored).map_err(|error: Error| {
                error.within(format!("chunk {cell:?} ({key}) is corrupt")).with_fix("restore it from a good copy")
            })?;
            let (source, target) = (
                Frame { region: &cell_region(&cell, piece), strides: &in_piece },
                Frame { region, strides: &in_region },
            );
            chunk::copy(size.unwrap_or(0) as usize, (&decoded, &source), (&mut values.lock(), &target));
            Ok(())
        })?;
        Ok(values.into_inner())
    }
}
