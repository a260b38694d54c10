//! Estimates how well a codec compresses an array, from a few small pieces of its real values,
//! called probes.
//!
//! A *box* is a range of indices along each axis. A sparse matrix is stored as CSR or CSC, whose
//! `pointers` give the number of stored values before each row or column.

use chunkbench_model::codec::Codec;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Region, balanced};
use chunkbench_model::shape::Dims;
use chunkbench_model::units::KIB;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::codec;

use super::slab::Slab;
use super::{ArrayValues, ValueSource};
use crate::Result;

/// The size of one probe.
const PROBE_BYTES: u64 = 256 * KIB;
/// The number of probes, which are evenly spaced.
const PROBES: u64 = 3;

/// Reads the probes of an array, and returns the bytes of each with the type of its numbers. Empty
/// probes are left out.
///
/// `dense` says whether the values are to be stored as a dense array. If so, or if `data` is dense,
/// a probe is a box of values. Otherwise a probe is some whole rows or columns of the sparse
/// matrix, and gives two buffers: their values and their indices.
pub fn probes(data: &ArrayValues, dense: bool) -> Result<Vec<(Dtype, Buffer)>> {
    let shape = data.shape();
    let dtype = data.dtype();
    let probe_values = PROBE_BYTES / dtype.size() as u64;
    // Returns the middle of one of `PROBES` equal parts of the range `0..room`.
    let middle_of_part = |probe: u64, room: u64| room * (2 * probe + 1) / (2 * PROBES);
    let mut buffers = Vec::new();
    for probe in 0..PROBES {
        if !dense && let ValueSource::Sparse(source) = &data.source {
            let pointers = source.pointers();
            let from = middle_of_part(probe, pointers[pointers.len() - 1]);
            // The probe starts at the stored value `from`, and has as many values as their 4-byte
            // indices need to fill `PROBE_BYTES`. For the probe's first and last value, find the
            // row or column that follows the one holding the value. So the rows or columns to read
            // are `first - 1..last`.
            let [first, last] = [from, from + PROBE_BYTES / 4].map(|at| {
                pointers
                    .partition_point(|&start| start <= at)
                    .min(pointers.len() - 1) as u64
            });
            let lines = source.lines(first - 1..last)?;
            let indices: Vec<u8> = lines
                .indices
                .iter()
                .flat_map(|index| index.to_le_bytes())
                .collect();
            buffers.extend([
                (dtype, Buffer::copy_of(&lines.data)),
                (Dtype::I32, Buffer::copy_of(&indices)),
            ]);
        } else {
            // The probe is shaped to lie inside few of the source's read units, so that little else
            // is read. A read unit is the smallest box that the source can read, usually a chunk.
            let source = data.dense();
            let around: Dims = source
                .read_unit()
                .iter()
                .zip(balanced(shape, probe_values))
                .map(|(&unit_length, length)| unit_length.max(length))
                .collect();
            let size = balanced(&around, probe_values);
            let region: Region = shape
                .iter()
                .zip(&size)
                .map(|(edge, length)| {
                    let start = middle_of_part(probe, edge - length);
                    start..start + length
                })
                .collect();
            let mut slab = Slab::new(region, dtype);
            source.read(&slab.region, &mut slab.bytes)?;
            buffers.push((dtype, slab.bytes));
        }
    }
    buffers.retain(|(_, bytes)| !bytes.is_empty());
    Ok(buffers)
}

/// Estimates the size of the values after a codec, as a fraction of their size before. `dense` says
/// whether they are to be stored as a dense array.
pub fn compression(
    data: &ArrayValues,
    dense: bool,
    codec: &Codec,
    format: FormatName,
) -> Result<f64> {
    if codec.is_none() {
        return Ok(1.0);
    }
    // Both start at 1, so that an array with no values gives 1.
    let mut before = 1;
    let mut after = 1;
    for (dtype, bytes) in probes(data, dense)? {
        before += bytes.len();
        let (encoded, _skipped_stages) = codec::pipeline(codec, dtype, format)?.encode(bytes)?;
        after += encoded.len();
    }
    Ok(after as f64 / before as f64)
}
