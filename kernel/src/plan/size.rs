//! How much room layouts will take, and which of them fit in it together.

use chunkbench_model::grid::grid_shape;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::{self, KIB};

use super::layouts::LayoutChoice;
use crate::source_array::ArrayFacts;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Estimate {
    pub(crate) bytes: u64,
    pub(crate) objects: u64,
}

/// What a layout will take up, if its codec leaves `share` of the size.
pub(crate) fn estimate(array: &ArrayFacts, choice: &LayoutChoice, share: f64) -> Estimate {
    let (layout, dtype) = (&choice.layout, array.dtype);
    let arrays = match layout.encoding.major() {
        None => vec![(array.shape.clone(), dtype.size() as u64)],
        Some(major) => {
            [(choice.stored_values, dtype.size() as u64), (choice.stored_values, 4), (array.shape[major] + 1, 4)]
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
    Estimate {
        bytes: layout.hdf5_page.map_or(bytes, |page| bytes.div_ceil(page).saturating_add(1).saturating_mul(page)),
        objects: layout.objects(&array.shape, choice.stored_values),
    }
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
