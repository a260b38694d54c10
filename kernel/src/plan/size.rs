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
        None => vec![(layout.clone(), array.shape.clone(), dtype.size() as u64)],
        Some(major) => {
            let (values, pointers) = (choice.stored_values, array.shape[major] + 1);
            let of_values = |size| (layout.of_values(values), Dims::from_elem(values, 1), size);
            vec![
                of_values(dtype.size() as u64),
                of_values(4),
                (layout.of_part(pointers), Dims::from_elem(pointers, 1), 4),
            ]
        }
    };
    let mut bytes = 2 * KIB;
    for (part, shape, size) in arrays {
        let chunk: Dims = part
            .chunks
            .as_ref()
            .unwrap_or(&shape)
            .iter()
            .map(|&length| length.max(1))
            .collect();
        let chunks = volume(&grid_shape(&shape, &chunk));
        // Padding at the edge costs its full size only if nothing compresses it.
        let values = if layout.codec.is_none() {
            chunks.saturating_mul(volume(&chunk))
        } else {
            volume(&shape)
        };
        bytes = bytes
            .saturating_add((values.saturating_mul(size) as f64 * share) as u64)
            .saturating_add(chunks.saturating_mul(40));
    }
    Estimate {
        bytes: layout.hdf5_page.map_or(bytes, |page| {
            bytes.div_ceil(page).saturating_add(1).saturating_mul(page)
        }),
        objects: layout.objects(&array.shape, choice.stored_values),
    }
}

/// A layout to write.
#[derive(Clone, Copy)]
pub(crate) struct BatchItem {
    /// Its place in the plan.
    pub(crate) layout: usize,
    pub(crate) bytes: u64,
    /// The baseline is in every batch.
    pub(crate) is_baseline: bool,
    /// A layout in the work folder is never removed, so its room is never free again.
    pub(crate) is_kept: bool,
}

/// Splits layouts into batches, so that at most `room` bytes are in the stores at any time.
pub(crate) fn batches(items: &[BatchItem], room: u64) -> Result<Vec<Vec<usize>>> {
    /// How many of the latest batches are searched for room, which keeps the search linear.
    const OPEN_BATCHES: usize = 64;
    let total = |among: fn(&&BatchItem) -> bool| {
        items
            .iter()
            .filter(among)
            .map(|item| item.bytes)
            .fold(0, u64::saturating_add)
    };
    let (kept, lasting) = (
        total(|item| item.is_kept),
        total(|item| item.is_kept || item.is_baseline),
    );
    let passing = |item: &BatchItem| {
        if item.is_kept || item.is_baseline {
            0
        } else {
            item.bytes
        }
    };
    let needed = lasting.saturating_add(items.iter().map(passing).max().unwrap_or(0));
    if needed > room {
        let (what, fix) = match (kept, needed - lasting) {
            (1.., _) => (
                "--work-dir keeps its layouts, so the grid needs",
                "use --store in place of --work-dir",
            ),
            (_, 0) => (
                "the baseline needs",
                "use less data with --sample or --shape",
            ),
            _ => (
                "the baseline and one other layout need",
                "use less data with --sample or --shape",
            ),
        };
        let cause = format!(
            "{what} about {}, but --max-scratch is {}",
            units::size(needed),
            units::size(room)
        );
        return Err(Error::invalid(cause).with_fix(format!("raise --max-scratch, or {fix}")));
    }
    let baseline: Vec<usize> = items
        .iter()
        .filter(|item| item.is_baseline)
        .map(|item| item.layout)
        .collect();
    let mut batches = vec![(baseline.clone(), lasting)];
    for item in items.iter().filter(|item| !item.is_baseline) {
        let (size, closed) = (passing(item), batches.len().saturating_sub(OPEN_BATCHES));
        if let Some((layouts, used)) = batches[closed..]
            .iter_mut()
            .find(|(_, used)| size <= room - used)
        {
            layouts.push(item.layout);
            *used += size;
        } else {
            batches.push(([&baseline[..], &[item.layout]].concat(), lasting + size));
        }
    }
    Ok(batches.into_iter().map(|(layouts, _)| layouts).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four layouts of 3, 4, 5 and 3 bytes, of which the second is the baseline.
    fn items(kept: &[usize]) -> Vec<BatchItem> {
        let item = |(layout, bytes)| BatchItem {
            layout,
            bytes,
            is_baseline: layout == 1,
            is_kept: kept.contains(&layout),
        };
        [3, 4, 5, 3].into_iter().enumerate().map(item).collect()
    }

    #[test]
    fn every_batch_holds_the_baseline() {
        assert_eq!(
            batches(&items(&[]), 10).unwrap(),
            [vec![1, 0, 3], vec![1, 2]]
        );
        assert!(
            batches(&items(&[]), 8)
                .unwrap_err()
                .cause()
                .contains("need about 9 B")
        );
    }

    #[test]
    fn a_kept_layout_takes_its_room_in_every_batch() {
        assert_eq!(
            batches(&items(&[2]), 12).unwrap(),
            [vec![1, 0, 2], vec![1, 3]]
        );
        assert!(
            batches(&items(&[2]), 11)
                .unwrap_err()
                .cause()
                .contains("needs about 12 B")
        );
    }
}
