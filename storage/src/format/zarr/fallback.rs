//! Decodes Zarr chunks with the zarrs library, for codecs that we have not implemented.
//!
//! A stage is one step of encoding a chunk, such as a shuffle or a compressor. A pipeline is a list
//! of stages. A piece is the smallest part that can be fetched: a chunk, or a whole shard if its
//! index cannot be used.

use std::num::NonZeroU64;
use std::sync::Arc;

use serde_json::json;
use zarrs::array::{Array, ArrayToBytesCodecTraits, CodecOptions};
use zarrs::metadata::v3::MetadataV3;
use zarrs::metadata::{ArrayMetadata, Configuration};
use zarrs::storage::store::MemoryStore;

use super::chain::settings;
use super::data_type::unit;
use super::metadata::ZarrMetadata;
use crate::array::Decode;
use crate::buffer::Buffer;
use crate::codec::{self, Decoded, Pipeline, Role};
use crate::{Error, Result};

/// A decoder that runs zarrs' codecs.
struct ZarrsDecoder {
    /// Only the array's codecs are used. Its store stays empty, since the bytes come from our own.
    array: Array<MemoryStore>,
    /// The shape of the pieces that are decoded.
    chunk: Vec<NonZeroU64>,
    /// The codecs at the end of the list for which we have stages. We undo these ourselves, since
    /// our stages can limit their output and zarrs' codecs cannot.
    outer: Pipeline,
    /// The most bytes that any of those stages may produce.
    room: usize,
}

/// Returns the error for a codec that neither we nor zarrs can decode.
pub(super) fn lacking(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!(
        "it has a codec that chunkbench cannot decode: {why}"
    ))
    .with_fix("make a copy with another codec, such as zstd")
}

/// Makes a decoder for an array's chunks, none of which may take over `room` bytes at any step. It
/// gives zarrs a changed copy of the metadata, which lacks the last codecs if we can undo those
/// ourselves. It fails if zarrs does not know one of the remaining codecs.
pub(super) fn decoder(metadata: &ZarrMetadata, room: usize) -> Result<Box<dyn Decode>> {
    // Returns our own stage for a codec, if we have one and it works on bytes.
    let own_stage = |name: &str, configuration: Option<&Configuration>| {
        let size = unit(&metadata.data_type).size();
        let stage = codec::from_zarr(name, &settings(configuration), size);
        match stage.role() {
            Role::Foreign | Role::Filter | Role::Rounding => None,
            _ => Some(stage),
        }
    };
    let mut parsed = metadata.parsed.clone();
    let chunk = &metadata.piece()[..];
    let mut outer = Pipeline::default();
    match &mut parsed {
        ArrayMetadata::V2(array) => {
            if let Some(codec) = &array.compressor
                && let Some(stage) = own_stage(codec.id(), Some(codec.configuration()))
            {
                outer.0.push(stage);
                array.compressor = None;
            }
        }
        ArrayMetadata::V3(array) => {
            array.codecs.clone_from(&metadata.chain.chunk_codecs);
            while let Some(stage) = array
                .codecs
                .last()
                .and_then(|codec| own_stage(codec.name(), codec.configuration()))
            {
                outer.0.insert(0, stage);
                array.codecs.pop();
            }
            let grid = MetadataV3::new_with_serializable_configuration(
                "regular".into(),
                &json!({"chunk_shape": chunk}),
            );
            array.chunk_grid = grid.map_err(lacking)?;
        }
    }
    let array =
        Array::new_with_metadata(Arc::new(MemoryStore::new()), "/", parsed).map_err(lacking)?;
    Ok(Box::new(ZarrsDecoder {
        array,
        chunk: chunk.iter().copied().filter_map(NonZeroU64::new).collect(),
        outer,
        room,
    }))
}

impl Decode for ZarrsDecoder {
    fn decode<'a>(&self, stored: &'a [u8], _: u32, len: usize) -> Result<Decoded<'a>> {
        let Self {
            array,
            chunk,
            outer,
            room,
        } = self;
        let stored = outer.decode_within(stored, 0, *room)?;
        // Decode on this thread alone. Callers run the chunks in parallel themselves.
        let options = CodecOptions::default().with_concurrent_target(1);
        let values = array
            .codecs()
            .decode(
                (&*stored).into(),
                chunk,
                array.data_type(),
                array.fill_value(),
                &options,
            )
            .map_err(Error::invalid)?;
        match values.into_fixed() {
            Ok(values) if values.len() == len => Ok(Decoded::Made(Buffer::copy_of(&values))),
            _ => Err(Error::invalid("it decodes to the wrong size")),
        }
    }
}
