//! One array that is being written: how its chunks are encoded, and the objects that they go into.

use std::ops::Range;

use chunkbench_model::data_type::Values;
use chunkbench_model::grid::{Selection, cell_region, extent};
use chunkbench_model::shape::{Dims, strides, volume};
use rayon::iter::{IntoParallelRefIterator, ParallelIterator};

use crate::buffer::Buffer;
use crate::codec::{self, Pipeline};
use crate::format::zarr::chunk::{self, Frame, stored_strides};
use crate::format::zarr::fill;
use crate::format::zarr::index::ShardGrid;
use crate::format::zarr::index_cache::ENTRY_BYTES;
use crate::format::zarr::metadata::Metadata;
use crate::format::{Destination, Encoded};
use crate::store::{Upload, child};
use crate::{Error, Result};

pub(super) struct Target<'a> {
    to: &'a Destination<'a>,
    pub(super) path: String,
    prefix: String,
    /// Parsed from what the store will get, so that the chunks cannot differ from what it says.
    metadata: Metadata,
    pub(super) shards: Option<ShardGrid>,
}

/// A shard on its way to the store. Only its index stays in memory.
pub(super) struct OpenShard<'a> {
    pub(super) cell: Dims,
    upload: Box<dyn Upload + 'a>,
    len: u64,
    index: Buffer,
}

impl OpenShard<'_> {
    pub(super) fn add(
        &mut self,
        shards: &ShardGrid,
        Encoded {
            cell, bytes, gap, ..
        }: &Encoded,
    ) -> Result<()> {
        if *gap > 0 && self.len > 0 {
            self.upload.append(&vec![0; *gap as usize])?;
            self.len += gap;
        }
        let entry = &mut self.index[shards.place(cell) * ENTRY_BYTES as usize..];
        entry[..8].copy_from_slice(&self.len.to_le_bytes());
        entry[8..16].copy_from_slice(&(bytes.len() as u64).to_le_bytes());
        self.len += bytes.len() as u64;
        self.upload.append(bytes)
    }

    pub(super) fn finish(mut self, shards: &ShardGrid) -> Result<()> {
        self.upload
            .append(&shards.shard.index.encode(self.index)?.0)?;
        self.upload.finish()
    }
}

impl<'a> Target<'a> {
    pub(super) fn new(to: &'a Destination, path: &str, metadata: Metadata) -> Result<Self> {
        let shards = ShardGrid::of(&metadata)?;
        let unwritable = metadata
            .stages()
            .0
            .iter()
            .find(|stage| stage.encoder().is_none())
            .map(|stage| stage.name().to_owned());
        let index_first = shards
            .as_ref()
            .is_some_and(|shards| shards.shard.index_at_start)
            .then(|| "shards that start with their index".into());
        if let Some(what) = metadata
            .chain
            .misplaced
            .clone()
            .or(unwritable)
            .or(index_first)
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

    /// The stages from a chunk of little-endian numbers in C order to its stored bytes.
    pub(super) fn pipeline(&self) -> Pipeline {
        let (mut stages, order) = (self.metadata.stages(), &self.metadata.chain.order);
        if let Some(dtype) = self
            .metadata
            .data_type
            .number()
            .filter(|_| !order.is_sorted())
        {
            stages.0.insert(
                0,
                codec::transpose(self.metadata.piece(), order, dtype.size()),
            );
        }
        stages
    }

    pub(super) fn put_chunk(&self, chunk: &Encoded) -> Result<()> {
        self.to.store.put(
            &self.metadata.keys.key(&self.prefix, &chunk.cell),
            &chunk.bytes,
        )
    }

    pub(super) fn open_shard(&self, shards: &ShardGrid, cell: Dims) -> Result<OpenShard<'a>> {
        let mut index = Buffer::with_len(shards.index_len() as usize);
        index.fill(0xFF);
        let key = self.metadata.keys.key(&self.prefix, &cell);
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

    /// The chunks of a box, shard by shard.
    pub(super) fn cells(&self, region: &[Range<u64>]) -> impl Iterator<Item = Dims> + use<> {
        let selection = Selection::from(region);
        let objects = selection.cells(&selection.positions(), &self.metadata.object);
        let piece = self.metadata.piece().clone();
        (0..objects.count()).flat_map(move |object| {
            let pieces = selection.cells(&objects.get(object).1, &piece);
            (0..pieces.count()).map(move |place| pieces.get(place).0)
        })
    }

    /// Encodes some chunks of a box of any type, on the workers.
    pub(super) fn encode(
        &self,
        cells: &[Dims],
        region: &[Range<u64>],
        values: &Values,
    ) -> Result<Vec<Encoded>> {
        let Metadata {
            data_type, chain, ..
        } = &self.metadata;
        let (lengths, size) = (extent(region), data_type.packed_size());
        let is_whole = match values {
            Values::Packed(bytes) => {
                size.is_some_and(|size| size * volume(&lengths) == bytes.len() as u64)
            }
            Values::Each(texts) => size.is_none() && volume(&lengths) == texts.len() as u64,
        };
        if !is_whole {
            return Err(Error::invalid("its values do not match its type and shape"));
        }
        let (piece, stages, fill) = (
            self.metadata.piece(),
            self.metadata.stages(),
            fill::or_zero(self.metadata.fill()?.as_ref(), data_type),
        );
        let (in_region, in_piece) = (strides(&lengths, 1), stored_strides(piece, &chain.order, 1));
        let encode = |cell: &Dims| {
            self.to.workspace.stop.check()?;
            let mut chunk = chunk::repeated(&fill, data_type, volume(piece));
            let (source, target) = (
                Frame {
                    region,
                    strides: &in_region,
                },
                Frame {
                    region: &cell_region(cell, piece),
                    strides: &in_piece,
                },
            );
            chunk::copy(
                size.unwrap_or(0) as usize,
                (values, &source),
                (&mut chunk, &target),
            );
            let (bytes, skipped) =
                stages.encode(Buffer::from(chunk::to_bytes(chunk, data_type)?))?;
            Ok(Encoded {
                cell: cell.clone(),
                bytes: bytes.fitted(),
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
