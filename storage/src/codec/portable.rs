//! Chooses the codec for an HDF5 array that is converted to Zarr: the nearest one that zarr-python,
//! TensorStore and zarrs all read.

use chunkbench_model::codec::{BloscCompressor, BloscShuffle, Codec, CodecStage};
use chunkbench_model::format::FormatName;

/// The level of gzip where it is chosen only for its checksum.
const FASTEST_GZIP: i32 = 1;

/// Returns the codec nearest to `codec` that all three libraries read. `codec` must be one that the
/// Zarr `version` can hold. `value_bytes` is the size of a value, if a shuffle can use it.
///
/// TensorStore lacks two things. It has no separate shuffle, so Blosc's built-in one is used. It
/// also has no separate checksum in Zarr v2, so an array that `has_checksum` gets gzip or zlib,
/// whose data ends with a checksum.
pub fn portable(
    codec: &Codec,
    version: FormatName,
    value_bytes: Option<u64>,
    has_checksum: bool,
) -> Codec {
    let is_gzip = codec.stages == [CodecStage::Gzip];
    let unshuffled = Codec {
        shuffle: false,
        ..codec.clone()
    };
    if version == FormatName::Zarr2 && has_checksum {
        return if is_gzip {
            unshuffled
        } else {
            Codec::new(CodecStage::Zlib, Some(FASTEST_GZIP))
        };
    }
    let shuffle_matters = codec.shuffle && value_bytes.is_some_and(|bytes| bytes > 1);
    if shuffle_matters && (is_gzip || codec.stages == [CodecStage::Zstd]) {
        // On real arrays this is about as small as a shuffle with gzip, and Blosc's own zlib is
        // much slower.
        let blosc_zstd = CodecStage::Blosc(Some((BloscCompressor::Zstd, BloscShuffle::Bytes)));
        return Codec::new(blosc_zstd, Some(3));
    }
    unshuffled
}
