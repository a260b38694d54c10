//! Computes the workloads on the stored values of a sparse matrix, with no dense copy.
//!
//! A *line* is a row of a CSR matrix or a column of a CSC matrix. The *major* axis counts the
//! lines, and the *minor* axis runs along each. A [`SparseLine`] is a tuple of the line's position
//! in the selection, its indices, and the bytes of its values. An *entry* is one index with its
//! value.
//!
//! *Normalising* scales each row to a target total, and then sums `log1p` of the first `vars`
//! columns.
//!
//! A *pick* is the indices that a selection takes along one axis, and a *position* counts within a
//! pick: in the pick `10..20`, the index 12 has the position 2. A *scan* is the reading of one
//! selection. The *sums* are the workload's result, of which each worker thread has a copy.

use chunkbench_model::dtype::{Dtype, Element, with_type};
use chunkbench_model::grid::{Pick, Selection};
use chunkbench_storage::array::{Sparse, SparseLine};

use super::kernels::{log1p, sum};
use super::{SelectionScan, Sums, scale};
use crate::Result;

/// Calls `add` with each selected line and the worker's sums. Unless `whole_lines` is set, a line
/// may come in several pieces.
fn each_line(
    array: &Sparse,
    scan: &SelectionScan,
    whole_lines: bool,
    sums: &Sums,
    add: &(dyn Fn(SparseLine, &mut [f64]) + Sync),
) -> Result<()> {
    array.scan(
        &scan.selection.0[array.major],
        scan.block[array.major],
        whole_lines,
        scan.fetcher,
        &|entries| sums.add(|out| entries.each_line(|line| add(line, out))),
    )
}

/// Calls `visit` for each entry of a line whose index is in `minor`, the selection's pick along the
/// minor axis. `visit` gets the entry's position within the pick, and its value.
#[inline]
fn picked<T: Element>(
    minor: &Pick,
    (_, indices, values): SparseLine,
    mut visit: impl FnMut(u64, f64),
) {
    let entries = indices
        .iter()
        .zip(T::raw(values))
        .map(|(&index, &raw)| (u64::from(u32::from_le_bytes(index)), raw));
    if let Pick::Stride {
        start,
        step: 1,
        len,
    } = *minor
    {
        // An index before `start` wraps around, so one comparison checks both ends.
        let inside = entries
            .map(|(index, raw)| (index.wrapping_sub(start), raw))
            .filter(|&(position, _)| position < len);
        inside.for_each(|(position, raw)| visit(position, T::widen(raw)));
    } else {
        entries
            .filter_map(|(index, raw)| Some((minor.position(index)?, raw)))
            .for_each(|(position, raw)| visit(position, T::widen(raw)));
    }
}

/// Adds each value to `out` at its index, as `out[index] += value` would. Each index is a
/// little-endian `u32`. Returns `None` at an index that is out of bounds.
///
/// For speed, the entries are taken in groups of 16. A group's indices are loaded as 8 pairs, each
/// a `u64` with the first index in its low half, before any sum is stored. So the processor need
/// not wait between loads.
fn scatter<T: Element>(indices: &[[u8; 4]], values: &[u8], out: &mut [f64]) -> Option<()> {
    let (indices, last_indices) = indices.as_chunks::<16>();
    let (values, last_values) = T::raw(values).as_chunks::<16>();
    for (indices, values) in indices.iter().zip(values) {
        let pairs: [u64; 8] =
            std::array::from_fn(|pair| u64::from_le_bytes(u64::raw(indices.as_flattened())[pair]));
        for pair in 0..8 {
            *out.get_mut(pairs[pair] as u32 as usize)? += T::widen(values[2 * pair]);
            *out.get_mut((pairs[pair] >> 32) as usize)? += T::widen(values[2 * pair + 1]);
        }
    }
    for (&index, &raw) in last_indices.iter().zip(last_values) {
        *out.get_mut(u32::from_le_bytes(index) as usize)? += T::widen(raw);
    }
    Some(())
}

/// Adds each selected value to `sums`. A value's index there is `at`, plus `position * step` for
/// each axis. So an axis with the step 0 is summed over.
///
/// For example, the steps `[1, 0]` give a sum for each row, and `[0, 0]` give one total at `at`.
pub(super) fn reduce(
    array: &Sparse,
    scan: &SelectionScan,
    steps: &[u64],
    at: usize,
    sums: &Sums,
) -> Result<()> {
    let lines = &scan.selection.0[array.major];
    let minor = &scan.selection.0[1 - array.major];
    let line_step = steps[array.major];
    let minor_step = steps[1 - array.major];
    let dtype = array.data.dtype;
    let picks_whole_lines = minor.count() == array.shape[1 - array.major];
    // A sum comes out the same if a line arrives in pieces.
    let needs_whole_lines = false;
    // This is the fast path for the column sums of CSR, or the row sums of CSC.
    if picks_whole_lines && minor_step == 1 {
        let block = scan.block[array.major];
        // Every line adds to the same sums, so where one ends does not matter.
        return array.scan(lines, block, needs_whole_lines, scan.fetcher, &|entries| {
            sums.add(|out| {
                let out = &mut out[at..][..minor.count() as usize];
                entries.each_run(
                    |indices, values| with_type!(dtype, T => scatter::<T>(indices, values, out)),
                )
            })
        });
    }
    with_type!(dtype, T => each_line(array, scan, needs_whole_lines, sums, &|line, out| {
        let (position, _, values) = line;
        let out = &mut out[at + (position * line_step) as usize..];
        if minor_step != 0 {
            picked::<T>(minor, line, |position, value| out[position as usize] += value);
        } else if picks_whole_lines {
            out[0] += sum::<T>(values);
        } else {
            picked::<T>(minor, line, |_, value| out[0] += value);
        }
    }))
}

/// Returns a line's entries with the indices sorted and the values of repeated ones summed, as
/// SciPy reads them. Returns `None` if the line is in that form already.
fn canonical(dtype: Dtype, indices: &[[u8; 4]], values: &[u8]) -> Option<Vec<(u32, f64)>> {
    let indices = indices.iter().map(|&raw| u32::from_le_bytes(raw));
    if indices.clone().is_sorted_by(|a, b| a < b) {
        return None;
    }
    let values = values
        .chunks_exact(dtype.size())
        .map(|bytes| dtype.get(bytes));
    let mut entries: Vec<(u32, f64)> = indices.zip(values).collect();
    entries.sort_by_key(|&(index, _)| index);
    let repeats = entries.chunk_by(|(a, _), (b, _)| a == b);
    let summed = repeats.map(|same| (same[0].0, same.iter().map(|(_, value)| value).sum()));
    Some(summed.collect())
}

/// Scales each row to the total `target`, and adds `log1p` of its first `vars` values to `sums`.
pub(super) fn normalize(
    array: &Sparse,
    scan: &SelectionScan,
    vars: u64,
    target: f64,
    sums: &Sums,
) -> Result<()> {
    let dtype = array.data.dtype;
    let needs_whole_lines = true;
    // Visits the entries of a line whose indices are below `end`. The values of a repeated index
    // are summed first, since `log1p` must see their sum.
    let each_entry_below = |end: u64, line: SparseLine, visit: &mut dyn FnMut(usize, f64)| {
        let (_, indices, values) = line;
        if let Some(entries) = canonical(dtype, indices, values) {
            for (index, value) in entries {
                if u64::from(index) < end {
                    visit(index as usize, value);
                }
            }
        } else {
            let wanted = Pick::from(0..end);
            with_type!(dtype, T => {
                picked::<T>(&wanted, line, |index, value| visit(index as usize, value));
            });
        }
    };
    // In CSR each row comes whole, so one pass is enough.
    if array.major == 0 {
        let columns = &scan.selection.0[1];
        return each_line(array, scan, needs_whole_lines, sums, &|line, out| {
            let (_, _, values) = line;
            let mut total = 0.0;
            if columns.count() == array.shape[1] {
                total = with_type!(dtype, T => sum::<T>(values));
            } else {
                // With `--sample` and `--in-place`, the selection may lack the last columns.
                with_type!(dtype, T => picked::<T>(columns, line, |_, value| total += value));
            }
            let scale = scale(total, target);
            if scale.is_nan() {
                // In NumPy the NaN spreads to the values that are not stored too.
                out.fill(f64::NAN);
            }
            each_entry_below(vars, line, &mut |column, value| {
                out[column] += log1p(value * scale);
            });
        });
    }
    // A row's total needs every column, so CSC takes one pass for the totals, and another over the
    // first columns.
    let rows = &scan.selection.0[0];
    let totals = Sums::new(rows.count(), scan.fetcher);
    let one_sum_per_row = [1, 0];
    reduce(array, scan, &one_sum_per_row, 0, &totals)?;
    let scales: Vec<f64> = totals
        .total()
        .into_iter()
        .map(|total| scale(total, target))
        .collect();
    if scales.iter().any(|scale| scale.is_nan()) {
        sums.add(|out| out.fill(f64::NAN));
    }
    let selection = &Selection(vec![rows.clone(), (0..vars).into()]);
    each_line(
        array,
        &SelectionScan { selection, ..*scan },
        needs_whole_lines,
        sums,
        &|line, out| {
            let (column, ..) = line;
            each_entry_below(rows.count(), line, &mut |row, value| {
                out[column as usize] += log1p(value * scales[row]);
            });
        },
    )
}
