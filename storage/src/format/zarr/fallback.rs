//! Decoding with zarrs, for codecs that have no stage of ours.

use std::num::NonZeroU64;
use std::sync::Arc;

use serde_json::json;
use zarrs::array::{Array, ArrayToBytesCodecTraits, CodecOptions};
use zarrs::metadata::v3::MetadataV3;
use zarrs::metadata::{ArrayMetadata, Configuration};
use zarrs::storage::store::MemoryStore;

use super::chain::settings;
use super::data_type::unit;
use super::metadata::Metadata;
use crate::array::Decode;
use crate::buffer::Buffer;
use crate::codec::{self, Decoded, Pipeline, Role};
use crate::{Error, Result};

/// The array is here for its codecs alone: the bytes come through our own stores.
struct Zarrs {
    array: Array<MemoryStore>,
    chunk: Vec<NonZeroU64>,
    /// The last codecs, as far as we have them. Unlike those of zarrs, ours stop at `room` bytes.
    outer: Pipeline,
    room: usize,
}

pub(super) fn lacking(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!(
        "it has a codec that chunkbench cannot decode: {why}"
    ))
    .with_fix("make a copy with another codec, such as zstd")
}

/// A decoder for an array's pieces, none of which may take over `room` bytes at any step.
pub(super) fn decoder(metadata: &Metadata, room: usize) -> Result<Box<dyn Decode>> {
    // Our stage for a codec from bytes to bytes.
    let ours = |name: &str, configuration: Option<&Configuration>| {
        Some(codec::from_zarr(
            name,
            &settings(configuration),
            unit(&metadata.data_type).size(),
        ))
        .filter(|stage| !matches!(stage.role(), Role::Foreign | Role::Filter | Role::Rounding))
    };
    let (mut parsed, chunk, mut outer) = (
        metadata.parsed.clone(),
        &metadata.piece()[..],
        Pipeline::default(),
    );
    match &mut parsed {
        ArrayMetadata::V2(array) => {
            outer.0.extend(
                array
                    .compressor
                    .as_ref()
                    .and_then(|codec| ours(codec.id(), Some(codec.configuration()))),
            );
            array.compressor.take_if(|_| !outer.0.is_empty());
        }
        ArrayMetadata::V3(array) => {
            array.codecs.clone_from(&metadata.chain.chunk_codecs);
            while let Some(stage) = array
                .codecs
                .last()
                .and_then(|codec| ours(codec.name(), codec.configuration()))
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
    Ok(Box::new(Zarrs {
        array,
        chunk: chunk.iter().copied().filter_map(NonZeroU64::new).collect(),
        outer,
        room,
    }))
}

impl Decode for Zarrs {
    fn decode<'a>(&self, stored: &'a [u8], _: u32, len: usize) -> Result<Decoded<'a>> {
        let Self {
            array,
            chunk,
            outer,
            room,
        } = self;
        let stored = outer.decode_within(stored, 0, *room)?;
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
        let values = values
            .into_fixed()
            .ok()
            .filter(|values| values.len() == len);
        values
            .map(|values| Decoded::Made(Buffer::copy_of(&values)))
            .ok_or_else(|| Error::invalid("it decodes to the wrong size"))
    }
}
