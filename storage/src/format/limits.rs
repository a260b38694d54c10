//! Checks that a shape or a layout is within the limits of what chunkbench can read and write.
//!
//! A layout is the way in which an array is stored: its format, chunks, shards and codec, and
//! whether it is dense or a sparse matrix.

use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::{Encoding, Layout, MAX_CHUNK_BYTES, MAX_CHUNKS};
use chunkbench_model::shape::{Dims, MAX_AXES, join, volume};
use chunkbench_model::units;

use crate::{Error, Result, codec};

/// The most values in an array, which keeps all arithmetic on it inside 64 bits.
const MAX_VALUES: u64 = 1 << 56;

/// Fails unless a benchmark can time an array of this shape. It needs at least one axis and one
/// value, and not too many of either.
pub fn check_shape(shape: &[u64]) -> Result<()> {
    let cause = if shape.is_empty() {
        "it is a single value, not an array".to_owned()
    } else if shape.contains(&0) {
        format!("it is empty: its shape is {}", join(shape))
    } else if shape.len() > MAX_AXES {
        format!("it has {} axes, over the limit of {MAX_AXES}", shape.len())
    } else if volume(shape) > MAX_VALUES {
        format!("its shape {} has over 2^56 values", join(shape))
    } else {
        return Ok(());
    };
    Err(Error::invalid(cause).with_fix("choose another array or shape"))
}

/// Fails unless chunks of this shape can be read.
pub(super) fn check_chunk(chunk: &[u64], shape: &[u64], dtype: Dtype) -> Result<()> {
    let bytes = dtype.bytes(volume(chunk));
    let cause = if chunk.len() != shape.len() || bytes == 0 {
        format!(
            "its chunks {} do not fit its shape {}",
            join(chunk),
            join(shape)
        )
    } else if bytes > MAX_CHUNK_BYTES {
        format!(
            "its chunks {} hold {}, over the limit of 4 GiB",
            join(chunk),
            units::size(bytes)
        )
    } else {
        return Ok(());
    };
    Err(Error::invalid(cause)
        .with_fix("check that its metadata is not damaged, or write it again with other chunks"))
}

/// Fails unless we can write a layout. `stored` is the shape that the chunks divide. For a dense
/// array that is its own shape, and for a sparse matrix the number of stored values.
pub fn check_layout(layout: &Layout, stored: &[u64], dtype: Dtype) -> Result<()> {
    let Layout { format, codec, .. } = layout;
    let refuse = |cause: String, fix: &str| Err(Error::invalid(cause).with_fix(fix));
    codec::pipeline(codec, dtype, *format)?;
    if layout.encoding != Encoding::Dense && dtype == Dtype::F16 {
        return refuse(
            "SciPy's sparse matrices cannot hold float16".into(),
            "try --encoding dense",
        );
    }
    let Some(chunks) = &layout.chunks else {
        return match format {
            FormatName::Hdf5 if codec.is_none() => Ok(()),
            FormatName::Hdf5 => refuse(
                format!("contiguous data cannot have the codec {codec}"),
                "try --codec none, or give --chunks",
            ),
            _ => refuse(
                format!("only HDF5 can be contiguous, not {format}"),
                "try --chunks full for one chunk",
            ),
        };
    };
    let bytes = dtype.bytes(volume(chunks));
    let codec_limit = codec::chunk_limit(codec, *format).unwrap_or(u64::MAX);
    let limit = codec_limit.min(MAX_CHUNK_BYTES);
    if bytes > limit {
        let chunks = join(chunks);
        let bytes = units::size(bytes);
        let limit = units::size(limit);
        return refuse(
            format!("chunks {chunks} hold {bytes}, over the limit of {limit} with codec {codec}"),
            "use smaller chunks",
        );
    }
    let Some(shards) = &layout.shards else {
        return Ok(());
    };
    if let Some(axis) = (0..stored.len()).find(|&axis| !shards[axis].is_multiple_of(chunks[axis])) {
        let fitting: Dims = shards
            .iter()
            .zip(chunks)
            .map(|(shard, &chunk)| shard.next_multiple_of(chunk))
            .collect();
        return refuse(
            format!(
                "shards {} are not a multiple of chunks {} on axis {axis}",
                join(shards),
                join(chunks)
            ),
            &format!("try --shards {}", join(&fitting)),
        );
    }
    if volume(&grid_shape(shards, chunks)) > MAX_CHUNKS {
        return refuse(
            format!(
                "shards {} hold over {} chunks",
                join(shards),
                units::count(MAX_CHUNKS)
            ),
            "use smaller shards",
        );
    }
    Ok(())
}
