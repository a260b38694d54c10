//! The layout and the fill value that an array keeps in another format.

use chunkbench_model::codec::Codec;
use chunkbench_model::codec::CodecReader;
use chunkbench_model::codec::CodecStage;
use chunkbench_model::data_type::DataType;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::grid::balanced;
use chunkbench_model::layout::{FormatName, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::MIB;
use chunkbench_storage::{codec, format};

use super::entry::{Entry, Job};
use super::recode::zero;

/// The most bytes in a chunk of an array that was contiguous.
const CHUNK_BYTES: u64 = 2 * MIB;
/// About the size of a value that has no fixed one.
const TEXT_BYTES: u64 = 32;

/// The same codec if the target has it, or else the nearest or the usual one.
fn nearest_codec(to: FormatName, own: &Codec, data_type: &DataType) -> Codec {
    let has_size = data_type.packed_size().is_some();
    let own = Codec { shuffle: own.shuffle && has_size, ..own.clone() };
    // anndata and netCDF do not load hdf5plugin, so they could not open the file.
    let fits =
        |it: &Codec| codec::can_write(it, to) && !(to == FormatName::Hdf5 && !it.opens_in(CodecReader::H5py, to));
    Some(own.clone()).filter(fits).or_else(|| codec::nearest(&own).filter(fits)).unwrap_or_else(|| match to {
        FormatName::Hdf5 => Codec { shuffle: has_size, ..Codec::new(CodecStage::Gzip, Some(4)) },
        _ => format::writer(to).default_codec(),
    })
}

/// The codec of an array that goes from HDF5 to Zarr, or back. All usual readers of the target have it.
fn portable_codec(array: &ArrayMeta, chunks: &[u64], is_variable: bool, has_checksum: bool, to: FormatName) -> Codec {
    let mut codec = nearest_codec(to, &array.layout.codec, &array.data_type);
    if to != FormatName::Hdf5 {
        let value_bytes = array.data_type.packed_size();
        let chunk_bytes = volume(chunks).saturating_mul(value_bytes.unwrap_or(TEXT_BYTES));
        let portable = codec::portable(&codec, to, value_bytes, has_checksum);
        let fits = codec::chunk_limit(&portable, to).is_none_or(|limit| chunk_bytes <= limit);
        codec = if fits { portable } else { Codec { shuffle: false, ..codec } };
    }
    // netCDF reads Zarr v2 too, but deflate only as zlib.
    if to == FormatName::Zarr2 && is_variable && codec.stages == [CodecStage::Gzip] {
        codec.stages = vec![CodecStage::Zlib];
    }
    if has_checksum { codec::with_checksum(&codec, to) } else { codec }
}

pub(super) fn chunks_in(
    to: FormatName,
    ArrayMeta { shape, max_shape, data_type, layout, .. }: &ArrayMeta,
) -> Option<Dims> {
    if to != FormatName::Hdf5 {
        let lengths: Dims = shape.iter().map(|&length| length.max(1)).collect();
        let values = CHUNK_BYTES / data_type.packed_size().unwrap_or(TEXT_BYTES).max(1);
        return layout.chunks.clone().or_else(|| Some(balanced(&lengths, values)));
    }
    // HDF5 has no chunk that is longer than its array may become, so none at all for an empty one.
    let most = max_shape.as_ref().unwrap_or(shape);
    let chunks = layout.chunks.as_ref().filter(|_| !most.is_empty() && !most.contains(&0))?;
    // A chunk stays whole along an axis that is still empty.
    let clipped = |(&chunk, &length): (&u64, &u64)| if length == 0 { chunk } else { chunk.min(length) };
    Some(chunks.iter().zip(shape).map(clipped).collect())
}

pub(super) fn translate(entry: &mut Entry, job: &mut Job) {
    let (to, is_variable, path) = (job.to, entry.is_variable, entry.node.path.clone());
    let Some((array, origin)) = entry.with_origin() else { return };
    if job.from == FormatName::Hdf5 {
        if array.is_null() {
            job.refuse(&path, "has no shape and no value, and every Zarr array has a shape");
        } else if let DataType::Opaque(_, name) = &array.data_type {
            job.refuse(&path, format!("holds values of the type `{name}`, which Zarr has no name for"));
        }
        array.max_shape = None;
    }
    let chunks = chunks_in(to, array);
    let is_plain = chunks.is_none() || array.shape.is_empty() && [job.from, to].contains(&FormatName::Hdf5);
    let is_copied = to != FormatName::Hdf5 && job.source.original().is_some_and(|it| it.fits_other_version(&path));
    let codec = match (is_plain, is_copied) {
        (true, _) => Codec::default(),
        (_, true) => array.layout.codec.clone(),
        _ if [job.from, to].contains(&FormatName::Hdf5) => {
            let has_checksum = job.source.has_checksum(&origin.path);
            portable_codec(array, chunks.as_deref().unwrap_or_default(), is_variable, has_checksum, to)
        }
        _ => nearest_codec(to, &array.layout.codec, &array.data_type),
    };
    array.layout = Layout { format: to, chunks, shards: None, codec, hdf5_page: None, ..array.layout.clone() };

    // Each format spells a fill value of zero in its own way. In v2, xarray would take it for "missing".
    let zero = zero(&array.data_type);
    if to == FormatName::Hdf5 {
        array.fill.take_if(|fill| *fill == zero && !is_variable);
    } else if (to == FormatName::Zarr3 || !is_variable) && !matches!(array.data_type, DataType::Unknown(_)) {
        array.fill.get_or_insert(zero);
    }
}
