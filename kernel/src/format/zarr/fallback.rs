//! Decoding with zarrs, for codecs that have no stage of ours.

use std::num::NonZeroU64;
use std::sync::Arc;

use serde_json::Value;
use zarrs::array::{Array, ArrayToBytesCodecTraits, CodecOptions};
use zarrs::storage::store::MemoryStore;

use crate::array::Decode;
use crate::buffer::Buffer;
use crate::codec::Bytes;
use crate::{Error, Result};

/// The array is here for its codecs alone: the bytes come through our own stores.
struct Zarrs {
    array: Array<MemoryStore>,
    chunk: Vec<NonZeroU64>,
}

pub(super) fn decoder(json: &Value, chunk: &[u64]) -> Result<Box<dyn Decode>> {
    let lacking = |why: String| {
        Error::invalid(format!("it has a codec that chunkbench cannot decode: {why}"))
            .with_fix("make a copy with another codec, such as zstd")
    };
    let metadata = serde_json::from_str(&json.to_string()).map_err(|error| lacking(error.to_string()))?;
    let array = Array::new_with_metadata(Arc::new(MemoryStore::new()), "/", metadata)
        .map_err(|error| lacking(error.to_string()))?;
    Ok(Box::new(Zarrs { array, chunk: chunk.iter().copied().filter_map(NonZeroU64::new).collect() }))
}

impl Decode for Zarrs {
    fn decode<'a>(&self, stored: &'a [u8], _: u32, len: usize) -> Result<Bytes<'a>> {
        let Self { array, chunk } = self;
        let options = CodecOptions::default().with_concurrent_target(1);
        let values = array
            .codecs()
            .decode(stored.into(), chunk, array.data_type(), array.fill_value(), &options)
            .map_err(Error::invalid)?;
        let values = values.into_fixed().ok().filter(|values| values.len() == len);
        values
            .map(|values| Bytes::Made(Buffer::copy_of(&values)))
            .ok_or_else(|| Error::invalid("it decodes to the wrong size"))
    }
}
