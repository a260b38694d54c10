//! For an HDF5 array's codec, the nearest one that zarr-python, TensorStore and zarrs all read.

use chunkbench_model::codec::Codec;
use chunkbench_model::codec::CodecStage;
use chunkbench_model::codec::{BloscCompressor, BloscShuffle};
use chunkbench_model::format::FormatName;

/// The level of gzip where it is chosen only for its checksum.
const FASTEST_GZIP: i32 = 1;

/// `codec` is one that `version` can hold. `value_bytes` is the size of a value, if a shuffle can use it.
///
/// TensorStore has no shuffle by itself, so Blosc's own stands in for it. In v2 it has no checksum either,
/// so an array that `has_checksum` gets deflate, which ends with one.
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
    // On real arrays this is about as small as a shuffle with gzip, and Blosc's own zlib is much slower.
    if codec.shuffle
        && value_bytes.is_some_and(|bytes| bytes > 1)
        && (is_gzip || codec.stages == [CodecStage::Zstd])
    {
        return Codec::new(
            CodecStage::Blosc(Some((BloscCompressor::Zstd, BloscShuffle::Bytes))),
            Some(3),
        );
    }
    unshuffled
}
