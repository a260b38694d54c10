//! How much room layouts will take, and which of them fit in it together.

use std::collections::HashMap;

use chunkbench_model::grid::{Region, grid_shape};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::{self, KIB};

use super::{Choice, balanced};
use crate::buffer::Buffer;

use crate::source::{Data, Slab, Source};
use crate::{Error, Result};
use chunkbench_model::codec::Codec;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Encoding;

/// The size of the pieces from which a codec's effect is judged.
const PROBE_BYTES: u64 = 256 * KIB;
const PROBES: u64 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Estimate {
    pub(crate) bytes: u64,
    pub(crate) objects: u64,
}

/// Real values from a few places, as the chunks of a dense or of a sparse layout would hold them.
pub(crate) fn probes(data: &Data, dense: bool) -> Result<Vec<(Dtype, Buffer)>> {
    let (shape, dtype) = (data.shape(), data.dtype());
    let place = |probe: u64, room: u64| room * (2 * probe + 1) / (2 * PROBES);
    let mut found = Vec::new();
    for probe in 0..PROBES {
        if let (Source::Sparse(source), false) = (&data.source, dense) {
            let pointers = source.pointers();
            let from = place(probe, pointers[pointers.len() - 1]);
            let [first, last] = [from, from + PROBE_BYTES / 4]
                .map(|at| pointers.partition_point(|&start| start <= at).min(pointers.len() - 1) as u64);
            let lines = source.lines(first - 1..last)?;
            let indices: Vec<u8> = lines.indices.iter().flat_map(|index| index.to_le_bytes()).collect();
            found.extend([(dtype, Buffer::copy_of(&lines.data)), (Dtype::I32, Buffer::copy_of(&indices))]);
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
                .map(|(edge, length)| place(probe, edge - length)..place(probe, edge - length) + length)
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
fn compression(data: &Data, dense: bool, codec: &Codec) -> Result<f64> {
    let (mut before, mut after) = (1, 1);
    for (dtype, bytes) in if codec.is_none() { Vec::new() } else { probes(data, dense)? } {
        before += bytes.len();
        after +=
            crate::codec::pipeline(codec, dtype, chunkbench_model::layout::FormatName::Hdf5)?.encode(bytes)?.0.len();
    }
    Ok(after as f64 / before as f64)
}

/// What a layout will take up. `shares` remembers each codec's effect.
pub(crate) fn estimate(data: &Data, choice: &Choice, shares: &mut HashMap<(bool, Codec), f64>) -> Result<Estimate> {
    let (layout, dtype) = (&choice.layout, data.dtype());
    let dense = layout.encoding == Encoding::Dense;
    let share = match shares.entry((dense, layout.codec.clone())) {
        std::collections::hash_map::Entry::Occupied(known) => *known.get(),
        // Probes of a dense source hold its zeros, which says nothing about a sparse layout.
        std::collections::hash_map::Entry::Vacant(_) if !dense && data.stored_values().is_none() => 1.0,
        std::collections::hash_map::Entry::Vacant(slot) => *slot.insert(compression(data, dense, &layout.codec)?),
    };
    let arrays = match layout.encoding.major() {
        None => vec![(Dims::from(data.shape()), dtype.size() as u64)],
        Some(major) => {
            [(choice.stored_values, dtype.size() as u64), (choice.stored_values, 4), (data.shape()[major] + 1, 4)]
                .map(|(len, size)| (Dims::from_elem(len, 1), size))
                .into()
        }
    };
    let mut bytes = 2 * KIB;
    for (shape, size) in arrays {
        let chunk: Dims = layout
            .chunks
            .as_ref()
            .unwrap_or(&shape)
            .iter()
            .zip(&shape)
            .map(|(&length, &edge)| length.min(edge).max(1))
            .collect();
        let chunks = volume(&grid_shape(&shape, &chunk));
        // Padding at the edge costs its full size only if nothing compresses it.
        let values = if layout.codec.is_none() { chunks.saturating_mul(volume(&chunk)) } else { volume(&shape) };
        bytes = bytes
            .saturating_add((values.saturating_mul(size) as f64 * share) as u64)
            .saturating_add(chunks.saturating_mul(40));
    }
    Ok(Estimate {
        bytes: layout.hdf5_page.map_or(bytes, |page| bytes.div_ceil(page).saturating_add(1).saturating_mul(page)),
        objects: layout.objects(data.shape(), choice.stored_values),
    })
}

/// Splits items of these sizes into batches of at most `room` bytes, each with all that are `always` in it.
pub(crate) fn batches(sizes: &[(usize, u64)], always: &dyn Fn(usize) -> bool, room: u64) -> Result<Vec<Vec<usize>>> {
    let (fixed, rest): (Vec<(usize, u64)>, Vec<_>) = sizes.iter().partition(|&&(item, _)| always(item));
    let base = fixed.iter().fold(0, |sum: u64, &(_, size)| sum.saturating_add(size));
    let needed = base.saturating_add(rest.iter().map(|&(_, size)| size).max().unwrap_or(0));
    if needed > room {
        let what = if rest.is_empty() { "the baseline needs" } else { "the baseline and one other layout need" };
        return Err(Error::invalid(format!(
            "{what} about {}, but --max-scratch is {}",
            units::size(needed),
            units::size(room)
        ))
        .with_fix("raise --max-scratch, or use less data with --sample or --shape"));
    }
    let start: Vec<usize> = fixed.iter().map(|&(item, _)| item).collect();
    let mut batches = vec![(start.clone(), base)];
    for (item, size) in rest {
        if let Some((items, used)) = batches.iter_mut().find(|(_, used)| size <= room - used) {
            items.push(item);
            *used += size;
        } else {
            batches.push(([&start[..], &[item]].concat(), base + size));
        }
    }
    Ok(batches.into_iter().map(|(items, _)| items).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_batch_holds_the_baseline() {
        let sizes = [(0, 3), (1, 4), (2, 5), (3, 3)];
        assert_eq!(super::batches(&sizes, &|item| item == 1, 10).unwrap(), [vec![1, 0, 3], vec![1, 2]]);
        assert!(super::batches(&sizes, &|item| item == 1, 8).unwrap_err().cause().contains("need about 9 B"));
    }
}
