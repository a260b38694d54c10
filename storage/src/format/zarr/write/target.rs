//! Encodes and stores the chunks of one new Zarr array, each as an object or inside a shard.
//!
//! A cell is the index of a chunk or a shard in its grid.
//!
//! A box, or region, is a rectangular part of an array: one range for each axis. A stage is one
//! step of encoding a chunk, such as a shuffle or a compressor. A pipeline is a list of stages. A
//! piece is the smallest part that can be fetched: a chunk, or a whole shard if its index cannot be
//! used.

use std::ops::Range;

use chunkbench_model::data_type::Values;
use chunkbench_model::grid::{Selection, cell_region, extent};
use chunkbench_model::shape::{Dims, strides, volume};
use rayon::iter::{IntoParallelRefIterator, ParallelIterator};

use crate::buffer::Buffer;
use crate::codec::{self, Pipeline};
use crate::format::zarr::chunk::{self, BoxLayout, stored_strides};
use crate::format::zarr::fill;
use crate::format::zarr::index::ShardGrid;
use crate::format::zarr::index_cache::ENTRY_BYTES;
use crate::format::zarr::metadata::ZarrMetadata;
use crate::format::{Destination, Encoded};
use crate::store::{Upload, child};
use crate::{Error, Result};

/// Holds what is needed to encode the chunks of one new array, and to put them in the store.
pub(super) struct ArrayWriter<'a> {
    to: &'a Destination<'a>,
    pub(super) path: String,
    /// The key of the array's folder in the store.
    prefix: String,
    /// The metadata that the store will get. The chunks are encoded by it, so the two cannot
    /// disagree.
    metadata: ZarrMetadata,
    /// How a shard is divided into chunks, or `None` if each chunk is an object of its own.
    pub(super) shards: Option<ShardGrid>,
}

/// A shard on its way to the store. Only its index stays in memory.
pub(super) struct OpenShard<'a> {
    /// The shard's index in the grid of shards.
    pub(super) cell: Dims,
    /// The upload, which takes each chunk as it comes.
    upload: Box<dyn Upload + 'a>,
    /// The bytes uploaded so far, which is the offset of the next chunk.
    len: u64,
    /// An offset and a length for each chunk. All bits are set for a chunk that was not added.
    index: Buffer,
}

impl OpenShard<'_> {
    /// Appends a chunk to the shard, and enters it in the index.
    pub(super) fn add(&mut self, shards: &ShardGrid, chunk: &Encoded) -> Result<()> {
        let Encoded {
            cell, bytes, gap, ..
        } = chunk;
        // A copy that omits chunks leaves a gap in their place, so that the others lie as far apart
        // as in a whole copy.
        if *gap > 0 && self.len > 0 {
            self.upload.append(&vec![0; *gap as usize])?;
            self.len += gap;
        }
        // An entry is the chunk's offset and then its length, as little-endian numbers of 8 bytes
        // each.
        let entry = &mut self.index[shards.place(cell) * ENTRY_BYTES as usize..];
        entry[..8].copy_from_slice(&self.len.to_le_bytes());
        entry[8..16].copy_from_slice(&(bytes.len() as u64).to_le_bytes());
        self.len += bytes.len() as u64;
        self.upload.append(bytes)
    }

    /// Appends the index, and completes the upload.
    pub(super) fn finish(mut self, shards: &ShardGrid) -> Result<()> {
        let (index, _) = shards.shard.index.encode(self.index)?;
        self.upload.append(&index)?;
        self.upload.finish()
    }
}

impl<'a> ArrayWriter<'a> {
    /// Prepares to write an array. It fails if we cannot encode chunks as its metadata says.
    pub(super) fn new(to: &'a Destination, path: &str, metadata: ZarrMetadata) -> Result<Self> {
        let shards = ShardGrid::of(&metadata)?;
        let unwritable = metadata
            .stages()
            .0
            .iter()
            .find(|stage| stage.encoder().is_none())
            .map(|stage| stage.name().to_owned());
        let index_at_start = shards
            .as_ref()
            .is_some_and(|shards| shards.shard.index_at_start)
            .then(|| "shards that start with their index".into());
        if let Some(what) = metadata
            .chain
            .misplaced
            .clone()
            .or(unwritable)
            .or(index_at_start)
        {
            return Err(Error::invalid(format!(
                "chunkbench can copy {what}, but cannot write new values with that"
            ))
            .with_fix("give it another --codec, --chunks or --shards"));
        }
        Ok(Self {
            to,
            path: path.to_owned(),
            prefix: child(to.key, path),
            metadata,
            shards,
        })
    }

    /// Returns the stages from a chunk of little-endian numbers in C order to its stored bytes.
    pub(super) fn pipeline(&self) -> Pipeline {
        let mut stages = self.metadata.stages();
        let order = &self.metadata.chain.order;
        if !order.is_sorted()
            && let Some(dtype) = self.metadata.data_type.number()
        {
            let transpose = codec::transpose(self.metadata.piece(), order, dtype.size());
            stages.0.insert(0, transpose);
        }
        stages
    }

    /// Stores a chunk as an object of its own.
    pub(super) fn put_chunk(&self, chunk: &Encoded) -> Result<()> {
        self.to.store.put(
            &self.metadata.keys.key(&self.prefix, &chunk.cell),
            &chunk.bytes,
        )
    }

    /// Starts the upload of the shard at a cell.
    pub(super) fn open_shard(&self, shards: &ShardGrid, cell: Dims) -> Result<OpenShard<'a>> {
        let mut index = Buffer::with_len(shards.index_len() as usize);
        // An entry with all bits set marks a chunk that was never written.
        index.fill(0xFF);
        let key = self.metadata.keys.key(&self.prefix, &cell);
        // Tell the store roughly how large the shard will be, if its values have a fixed size.
        let upload = match self.metadata.data_type.packed_size() {
            Some(size) => self
                .to
                .store
                .create_sized(&key, size.saturating_mul(volume(&self.metadata.object))),
            None => self.to.store.create(&key),
        };
        Ok(OpenShard {
            upload: upload?,
            cell,
            len: 0,
            index,
        })
    }

    /// Returns the cells of the chunks that a box touches, shard by shard.
    pub(super) fn cells(&self, region: &[Range<u64>]) -> impl Iterator<Item = Dims> + use<> {
        let selection = Selection::from(region);
        let objects = selection.cells(&selection.positions(), &self.metadata.object);
        let piece = self.metadata.piece().clone();
        (0..objects.count()).flat_map(move |object| {
            let pieces = selection.cells(&objects.get(object).1, &piece);
            (0..pieces.count()).map(move |place| pieces.get(place).0)
        })
    }

    /// Encodes the chunks at `cells` in parallel. `values` are those of the box `region`, and may
    /// have any type. The rest of a chunk gets the fill value.
    pub(super) fn encode(
        &self,
        cells: &[Dims],
        region: &[Range<u64>],
        values: &Values,
    ) -> Result<Vec<Encoded>> {
        let ZarrMetadata {
            data_type, chain, ..
        } = &self.metadata;
        let lengths = extent(region);
        let size = data_type.packed_size();
        let matches_region = match values {
            Values::Packed(bytes) => {
                size.is_some_and(|size| size * volume(&lengths) == bytes.len() as u64)
            }
            Values::Each(texts) => size.is_none() && volume(&lengths) == texts.len() as u64,
        };
        if !matches_region {
            return Err(Error::invalid("its values do not match its type and shape"));
        }
        let piece = self.metadata.piece();
        let stages = self.metadata.stages();
        let fill = fill::or_zero(self.metadata.fill()?.as_ref(), data_type);
        let in_region = strides(&lengths, 1);
        let in_piece = stored_strides(piece, &chain.order, 1);
        let encode = |cell: &Dims| {
            self.to.workspace.stop.check()?;
            let mut chunk = chunk::repeated(&fill, data_type, volume(piece));
            let source = BoxLayout {
                region,
                strides: &in_region,
            };
            let target = BoxLayout {
                region: &cell_region(cell, piece),
                strides: &in_piece,
            };
            chunk::copy(
                size.unwrap_or(0) as usize,
                values,
                &source,
                &mut chunk,
                &target,
            );
            let (bytes, skipped) =
                stages.encode(Buffer::from(chunk::to_bytes(chunk, data_type)?))?;
            Ok(Encoded {
                cell: cell.clone(),
                bytes: bytes.shrunk_to_fit(),
                skipped,
                gap: 0,
            })
        };
        self.to
            .workspace
            .pool
            .install(|| cells.par_iter().map(encode).collect())
    }
}
