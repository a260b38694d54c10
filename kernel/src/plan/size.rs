//! Estimates the storage that layouts need, and splits them into *batches* that fit in
//! `--max-scratch`. One batch at a time is written, measured and removed.
//!
//! The *baseline* is the layout that the others are compared with. It is part of every batch.
//!
//! A *layout* is the way an array is stored: its format, chunks, shards and codec. `--max-scratch`
//! is the most bytes that the copies of the array in those layouts may take at one time.

use chunkbench_model::grid::grid_shape;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::{self, KIB};

use super::layouts::LayoutChoice;
use crate::measured_array::ArrayFacts;
use crate::{Error, Result};

/// The allowance for a dataset's metadata.
const METADATA_BYTES: u64 = 2 * KIB;
/// The allowance for each chunk's entry in an index.
const INDEX_BYTES_PER_CHUNK: u64 = 40;
/// How many of the latest batches are searched for room, which keeps the search linear.
const OPEN_BATCHES: usize = 64;

/// The estimated size of a layout in its store.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SizeEstimate {
    pub(crate) bytes: u64,
    /// How many files, or objects in a bucket, the layout has.
    pub(crate) objects: u64,
}

/// Estimates a layout's size before it is written. `share` is the compressed size divided by the
/// uncompressed size, such as 0.25 for a codec that saves three quarters.
pub(crate) fn estimate(array: &ArrayFacts, choice: &LayoutChoice, share: f64) -> SizeEstimate {
    let layout = &choice.layout;
    let dtype = array.dtype;
    // The stored arrays, each with its layout, its shape and the size of an element.
    let arrays = match layout.encoding.major() {
        None => vec![(layout.clone(), array.shape.clone(), dtype.size() as u64)],
        Some(major) => {
            // A sparse matrix is stored as `data`, `indices` and `indptr`. The last two are taken
            // to have elements of 4 bytes.
            let values = choice.stored_values;
            let pointers = array.shape[major] + 1;
            let of_values = |size| (layout.of_values(values), Dims::from_elem(values, 1), size);
            vec![
                of_values(dtype.size() as u64),
                of_values(4),
                (layout.of_part(pointers), Dims::from_elem(pointers, 1), 4),
            ]
        }
    };
    let mut bytes = METADATA_BYTES;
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
            .saturating_add(chunks.saturating_mul(INDEX_BYTES_PER_CHUNK));
    }
    if let Some(page) = layout.hdf5_page {
        // A paged HDF5 file is a whole number of pages. One more is allowed for.
        bytes = bytes.div_ceil(page).saturating_add(1).saturating_mul(page);
    }
    SizeEstimate {
        bytes,
        objects: layout.objects(&array.shape, choice.stored_values),
    }
}

/// What [`batches`] needs to know of one layout in order to place it.
#[derive(Clone, Copy)]
pub(crate) struct BatchItem {
    /// The layout's index in the plan.
    pub(crate) layout: usize,
    /// The layout's estimated size in its store.
    pub(crate) bytes: u64,
    /// Whether this is a baseline, which must be in every batch for the others to be compared with.
    pub(crate) is_baseline: bool,
    /// Whether the layout is in `--work-dir`. It is then never removed, so its room is never free
    /// again.
    pub(crate) is_kept: bool,
}

/// Splits layouts into batches, so that at most `room` bytes are in the stores at any time. Returns
/// the indexes of each batch's layouts.
///
/// Fails if the baseline, the layouts that `--work-dir` keeps and the largest other layout do not
/// fit in `room` together.
pub(crate) fn batches(items: &[BatchItem], room: u64) -> Result<Vec<Vec<usize>>> {
    let mut kept_bytes = 0u64;
    // The bytes of the layouts that stay in the store during all batches.
    let mut lasting = 0u64;
    let mut largest_temporary = 0;
    for item in items {
        if item.is_kept {
            kept_bytes = kept_bytes.saturating_add(item.bytes);
        }
        if item.is_kept || item.is_baseline {
            lasting = lasting.saturating_add(item.bytes);
        } else {
            largest_temporary = largest_temporary.max(item.bytes);
        }
    }
    let needed = lasting.saturating_add(largest_temporary);
    if needed > room {
        let use_less = "use less data with --sample or --shape";
        let (what, fix) = if kept_bytes > 0 {
            (
                "--work-dir keeps its layouts, so the grid needs",
                "use --store in place of --work-dir",
            )
        } else if needed == lasting {
            ("the baseline needs", use_less)
        } else {
            ("the baseline and one other layout need", use_less)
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
    // Each layout goes into the first batch that has room. A batch is its layouts and their size.
    let mut batches = vec![(baseline.clone(), lasting)];
    for item in items.iter().filter(|item| !item.is_baseline) {
        // A kept layout is counted in `lasting` already.
        let size = if item.is_kept { 0 } else { item.bytes };
        let first_open = batches.len().saturating_sub(OPEN_BATCHES);
        if let Some((layouts, used)) = batches[first_open..]
            .iter_mut()
            .find(|(_, used)| size <= room - used)
        {
            layouts.push(item.layout);
            *used += size;
        } else {
            let mut layouts = baseline.clone();
            layouts.push(item.layout);
            batches.push((layouts, lasting + size));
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
