//! The layout that an array gets when it moves to another format, such as from HDF5 to Zarr, and
//! the user asks for no new chunks or codec. It stays as near to the array's own layout as the
//! format allows.

use chunkbench_model::codec::{Codec, CodecReader, CodecStage};
use chunkbench_model::data_type::DataType;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::balanced;
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::MIB;
use chunkbench_storage::{codec, format};

/// The most bytes in a new chunk of an array that was contiguous.
const CHUNK_BYTES: u64 = 2 * MIB;
/// About the size of a value that has no fixed size, such as a text.
const TEXT_BYTES: u64 = 32;
/// The gzip level of the fallback codec. It is h5py's default.
const GZIP_LEVEL: i32 = 4;

/// Returns the layout of a dense array that moves from the format `from` to the format `to`.
///
/// `is_variable` says whether the array has named axes, so that xarray reads it as a variable.
/// `has_checksum` says whether its chunks have a checksum now.
pub(crate) fn in_format(
    array: &ArrayMeta,
    from: FormatName,
    to: FormatName,
    is_variable: bool,
    has_checksum: bool,
) -> Layout {
    let chunks = chunks_in(to, array);
    let codec = match &chunks {
        None => Codec::default(),
        Some(_) if from.is_zarr() && to.is_zarr() => {
            nearest_codec(to, &array.layout.codec, &array.data_type)
        }
        // HDF5 cannot compress a single value.
        Some(_) if array.shape.is_empty() => Codec::default(),
        Some(chunks) => portable_codec(array, chunks, is_variable, has_checksum, to),
    };
    Layout {
        format: to,
        chunks,
        shards: None,
        codec,
        hdf5_page: None,
        encoding: array.layout.encoding,
    }
}

/// Returns the chunks that an array gets in the format `to`, or `None` if it becomes contiguous.
pub(crate) fn chunks_in(to: FormatName, array: &ArrayMeta) -> Option<Dims> {
    let own = array.layout.chunks.as_ref();
    // Zarr has no contiguous arrays, so such an array gets chunks.
    if !to.features().contiguous {
        let lengths: Dims = array.shape.iter().map(|&length| length.max(1)).collect();
        let values_per_chunk =
            CHUNK_BYTES / array.data_type.packed_size().unwrap_or(TEXT_BYTES).max(1);
        return Some(
            own.cloned()
                .unwrap_or_else(|| balanced(&lengths, values_per_chunk)),
        );
    }
    // In HDF5, a chunk cannot be longer than its array may become. So a single value has no chunks,
    // and nor has an array that must stay empty.
    let max_shape = array.max_shape.as_ref().unwrap_or(&array.shape);
    if max_shape.is_empty() || max_shape.contains(&0) {
        return None;
    }
    // A chunk stays whole along an axis that is still empty.
    let clipped = |(&chunk, &length): (&u64, &u64)| {
        if length == 0 {
            chunk
        } else {
            chunk.min(length)
        }
    };
    Some(own?.iter().zip(&array.shape).map(clipped).collect())
}

/// Returns a replacement for a layout's codec, for use when we can read that codec but not write
/// it.
pub fn nearest_writable(layout: &Layout) -> Codec {
    let can_shuffle = true;
    codec::nearest(&layout.codec).unwrap_or_else(|| fallback_codec(layout.format, can_shuffle))
}

/// Returns a compressing codec that every reader of a format has. `can_shuffle` says whether the
/// values have a fixed size, which the shuffle filter needs.
fn fallback_codec(format: FormatName, can_shuffle: bool) -> Codec {
    let usual = format::writer(format).default_codec();
    if usual.is_none() {
        Codec {
            shuffle: can_shuffle,
            ..Codec::new(CodecStage::Gzip, Some(GZIP_LEVEL))
        }
    } else {
        usual
    }
}

/// Returns the array's `own` codec if the format `to` has it, or else the codec that is most like
/// it.
fn nearest_codec(to: FormatName, own: &Codec, data_type: &DataType) -> Codec {
    let can_shuffle = data_type.packed_size().is_some();
    let own = Codec {
        shuffle: own.shuffle && can_shuffle,
        ..own.clone()
    };
    // anndata and netCDF do not load hdf5plugin, so they could not open a file that needs it.
    let fits = |codec: &Codec| {
        codec::can_write(codec, to) && (to.is_zarr() || codec.opens_in(CodecReader::H5py, to))
    };
    if fits(&own) {
        return own;
    }
    codec::nearest(&own)
        .filter(fits)
        .unwrap_or_else(|| fallback_codec(to, can_shuffle))
}

/// Chooses the codec of an array that goes from HDF5 to Zarr, or back, so that all usual readers of
/// the format `to` have it. The flags are as in [`in_format`].
fn portable_codec(
    array: &ArrayMeta,
    chunks: &[u64],
    is_variable: bool,
    has_checksum: bool,
    to: FormatName,
) -> Codec {
    let mut codec = nearest_codec(to, &array.layout.codec, &array.data_type);
    if to.is_zarr() {
        let value_bytes = array.data_type.packed_size();
        let chunk_bytes = volume(chunks).saturating_mul(value_bytes.unwrap_or(TEXT_BYTES));
        let portable = codec::portable(&codec, to, value_bytes, has_checksum);
        let fits = codec::chunk_limit(&portable, to).is_none_or(|limit| chunk_bytes <= limit);
        codec = if fits {
            portable
        } else {
            Codec {
                shuffle: false,
                ..codec
            }
        };
    }
    // The netCDF library can read Zarr v2, but has no gzip codec there. zlib is the same
    // compression, and it has that.
    if to == FormatName::Zarr2 && is_variable && codec.stages == [CodecStage::Gzip] {
        codec.stages = vec![CodecStage::Zlib];
    }
    if has_checksum {
        codec::with_checksum(&codec, to)
    } else {
        codec
    }
}
