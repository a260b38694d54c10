//! Decoding with zarrs, for codecs that have no stage of ours.

use std::num::NonZeroU64;
use std::sync::Arc;

use serde_json::{Value, json};
use zarrs::array::{Array, ArrayToBytesCodecTraits, CodecOptions};
use zarrs::storage::store::MemoryStore;

use super::metadata::extension;
use crate::buffer::Buffer;
use crate::codec::{self, Decoded, Pipeline, Role, SharedStage};
use crate::read::array::Decode;
use crate::{Error, Result};
use chunkbench_model::dtype::Dtype;

/// The array is here for its codecs alone: the bytes come through our own stores.
struct Zarrs {
    array: Array<MemoryStore>,
    chunk: Vec<NonZeroU64>,
    /// The last codecs, as far as we have them. Unlike those of zarrs, ours stop at `room` bytes.
    outer: Pipeline,
    room: usize,
}

/// More bytes than this many values take at any step of any codec.
pub(super) fn most_encoded(values: u64) -> u64 {
    values.saturating_mul(10).saturating_add(1 << 20)
}

/// Our stage for a codec from bytes to bytes.
fn ours(name: &str, settings: &Value, dtype: Dtype) -> Option<SharedStage> {
    Some(codec::from_zarr(name, settings, dtype.size()))
        .filter(|stage| !matches!(stage.role(), Role::Foreign | Role::Filter | Role::Rounding))
}

/// A decoder for chunks of an array with this metadata. For v3, `codecs` replaces the array's own.
pub(super) fn decoder(mut json: Value, mut codecs: Vec<Value>, chunk: &[u64], dtype: Dtype) -> Result<Box<dyn Decode>> {
    let mut outer = Pipeline::default();
    if json["zarr_format"] == 2 {
        let compressor = &json["compressor"];
        if let Some(stage) = ours(compressor["id"].as_str().unwrap_or_default(), compressor, dtype) {
            outer.0.push(stage);
            json["compressor"] = Value::Null;
        }
    } else {
        while let Some(stage) = codecs.last().map(extension).and_then(|(name, settings)| ours(name, settings, dtype)) {
            outer.0.insert(0, stage);
            codecs.pop();
        }
        json["codecs"] = codecs.into();
        json["chunk_grid"] = json!({"name": "regular", "configuration": {"chunk_shape": chunk}});
    }
    let lacking = |why: String| {
        Error::invalid(format!("it has a codec that chunkbench cannot decode: {why}"))
            .with_fix("make a copy with another codec, such as zstd")
    };
    let metadata = serde_json::from_str(&json.to_string()).map_err(|error| lacking(error.to_string()))?;
    let array = Array::new_with_metadata(Arc::new(MemoryStore::new()), "/", metadata)
        .map_err(|error| lacking(error.to_string()))?;
    let room = most_encoded(chunkbench_model::shape::volume(chunk)) as usize;
    Ok(Box::new(Zarrs { array, chunk: chunk.iter().copied().filter_map(NonZeroU64::new).collect(), outer, room }))
}

impl Decode for Zarrs {
    fn decode<'a>(&self, stored: &'a [u8], _: u32, len: usize) -> Result<Decoded<'a>> {
        let Self { array, chunk, outer, room } = self;
        let stored = outer.decode_within(stored, 0, *room)?;
        let options = CodecOptions::default().with_concurrent_target(1);
        let values = array
            .codecs()
            .decode((&*stored).into(), chunk, array.data_type(), array.fill_value(), &options)
            .map_err(Error::invalid)?;
        let values = values.into_fixed().ok().filter(|values| values.len() == len);
        values
            .map(|values| Decoded::Made(Buffer::copy_of(&values)))
            .ok_or_else(|| Error::invalid("it decodes to the wrong size"))
    }
}
