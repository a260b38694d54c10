//! A few real values, from which a codec's effect is judged.

use chunkbench_model::codec::Codec;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Region, balanced};
use chunkbench_model::shape::Dims;
use chunkbench_model::units::KIB;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::codec;

use super::slab::Slab;
use super::{Data, Source};
use crate::Result;

/// The size of the pieces from which a codec's effect is judged.
const PROBE_BYTES: u64 = 256 * KIB;
const PROBES: u64 = 3;

/// Real values from a few places, as the chunks of a dense or of a sparse layout would hold them.
pub fn probes(data: &Data, dense: bool) -> Result<Vec<(Dtype, Buffer)>> {
    let (shape, dtype) = (data.shape(), data.dtype());
    let place = |probe: u64, room: u64| room * (2 * probe + 1) / (2 * PROBES);
    let mut found = Vec::new();
    for probe in 0..PROBES {
        if let (Source::Sparse(source), false) = (&data.source, dense) {
            let pointers = source.pointers();
            let from = place(probe, pointers[pointers.len() - 1]);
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
            found.extend([
                (dtype, Buffer::copy_of(&lines.data)),
                (Dtype::I32, Buffer::copy_of(&indices)),
            ]);
        } else {
            // Inside few of the source's own chunks, so that little else is read.
            let source = data.dense();
            let around: Dims = source
                .grain()
                .iter()
                .zip(balanced(shape, PROBE_BYTES / dtype.size() as u64))
                .map(|(&grain, length)| grain.max(length))
                .collect();
            let size = balanced(&around, PROBE_BYTES / dtype.size() as u64);
            let region: Region = shape
                .iter()
                .zip(&size)
                .map(|(edge, length)| {
                    place(probe, edge - length)..place(probe, edge - length) + length
                })
                .collect();
            let mut slab = Slab::new(region, dtype);
            source.read(&slab.region, &mut slab.bytes)?;
            found.push((dtype, slab.bytes));
        }
    }
    found.retain(|(_, bytes)| !bytes.is_empty());
    Ok(found)
}

/// The share of its size that is left of the data after a codec.
pub fn compression(data: &Data, dense: bool, codec: &Codec, format: FormatName) -> Result<f64> {
    let (mut before, mut after) = (1, 1);
    for (dtype, bytes) in if codec.is_none() {
        Vec::new()
    } else {
        probes(data, dense)?
    } {
        before += bytes.len();
        after += codec::pipeline(codec, dtype, format)?
            .encode(bytes)?
            .0
            .len();
    }
    Ok(after as f64 / before as f64)
}
