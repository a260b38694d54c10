//! Workloads on the stored values of a sparse matrix, with no dense copy.

use chunkbench_report::grid::{Pick, Selection};
use chunkbench_report::workload::weight;

use super::kernels::{log1p, sum};
use super::{Scan, Sums, scale};
use crate::Result;
use crate::array::{Sparse, canonical};
use crate::dtype::{Element, with_type};

/// One line: its position, its indices and its values.
type Line<'a> = (u64, &'a [[u8; 4]], &'a [u8]);

fn each_line(
    array: &Sparse,
    scan: &Scan,
    whole: bool,
    sums: &Sums,
    add: &(dyn Fn(Line, &mut [f64]) + Sync),
) -> Result<()> {
    array.scan(&scan.selection.0[array.major], scan.block[array.major], whole, scan.fetcher, &|mut entries| {
        sums.add(|out| entries.lines().for_each(|line| add(line, out)));
    })
}

/// Calls `visit` with the position and value of each entry that is picked on the minor axis.
#[inline]
fn picked<T: Element>(minor: &Pick, (_, indices, values): Line, mut visit: impl FnMut(u64, f64)) {
    let entries = indices.iter().zip(T::raw(values)).map(|(&index, &raw)| (u64::from(u32::from_le_bytes(index)), raw));
    if let Pick::Stride { start, step: 1, len } = *minor {
        let inside =
            entries.map(|(index, raw)| (index.wrapping_sub(start), raw)).filter(|&(position, _)| position < len);
        inside.for_each(|(position, raw)| visit(position, T::widen(raw)));
    } else {
        entries
            .filter_map(|(index, raw)| Some((minor.position(index)?, raw)))
            .for_each(|(position, raw)| visit(position, T::widen(raw)));
    }
}

/// Adds each value of a line at its index. Loading eight before storing any keeps the processor busy.
fn scatter<T: Element>((_, indices, values): Line, out: &mut [f64]) {
    let ((indices, last_indices), (values, last_values)) = (indices.as_chunks::<8>(), T::raw(values).as_chunks::<8>());
    for (indices, values) in indices.iter().zip(values) {
        let (indices, values) = (indices.map(|index| u32::from_le_bytes(index) as usize), values.map(T::widen));
        for lane in 0..8 {
            out[indices[lane]] += values[lane];
        }
    }
    for (&index, &raw) in last_indices.iter().zip(last_values) {
        out[u32::from_le_bytes(index) as usize] += T::widen(raw);
    }
}

pub(super) fn reduce(array: &Sparse, scan: &Scan, steps: &[u64], at: usize, sums: &Sums) -> Result<()> {
    let minor = &scan.selection.0[1 - array.major];
    let (line_step, step) = (steps[array.major], steps[1 - array.major]);
    let all = minor.count() == array.shape[1 - array.major];
    with_type!(array.data.dtype, T => each_line(array, scan, false, sums, &|line, out| {
        let out = &mut out[at + (line.0 * line_step) as usize..];
        match (step, all) {
            (0, true) => out[0] += sum::<T>(line.2),
            (0, false) => picked::<T>(minor, line, |_, value| out[0] += value),
            (_, true) => scatter::<T>(line, out),
            _ => picked::<T>(minor, line, |position, value| out[position as usize] += value),
        }
    }))
}

pub(super) fn weighted(array: &Sparse, scan: &Scan, at: usize, sums: &Sums) -> Result<()> {
    let (major, picks) = (array.major, &scan.selection.0);
    let weight = |axis: usize, position| weight(axis, picks[axis].at(position));
    with_type!(array.data.dtype, T => each_line(array, scan, false, sums, &|line, out| {
        let factor = weight(major, line.0);
        picked::<T>(&picks[1 - major], line, |position, value| out[at] += factor * weight(1 - major, position) * value);
    }))
}

pub(super) fn normalize(array: &Sparse, scan: &Scan, vars: u64, target: f64, sums: &Sums) -> Result<()> {
    let dtype = array.data.dtype;
    // The entries of a line below `end`. Repeated ones must be summed before log1p.
    let below = |end: u64, line: Line, visit: &mut dyn FnMut(usize, f64)| match canonical(dtype, line.1, line.2) {
        Some(entries) => entries
            .into_iter()
            .filter(|entry| u64::from(entry.0) < end)
            .for_each(|(index, value)| visit(index as usize, value)),
        None => {
            with_type!(dtype, T => picked::<T>(&(0..end).into(), line, |index, value| visit(index as usize, value)));
        }
    };
    if array.major == 0 {
        let columns = &scan.selection.0[1];
        return each_line(array, scan, true, sums, &|line, out| {
            let mut total = 0.0;
            if columns.count() == array.shape[1] {
                total = with_type!(dtype, T => sum::<T>(line.2));
            } else {
                // A sample that is read in place may lack the last columns.
                with_type!(dtype, T => picked::<T>(columns, line, |_, value| total += value));
            }
            let scale = scale(total, target);
            if scale.is_nan() {
                // In NumPy it spreads to the values that are not stored too.
                out.fill(f64::NAN);
            }
            below(vars, line, &mut |column, value| out[column] += log1p(value * scale));
        });
    }
    // A row's total needs every column, so CSC takes one pass for the totals, and another over the first columns.
    let rows = &scan.selection.0[0];
    let totals = Sums::new(rows.count(), scan.fetcher);
    reduce(array, scan, &[1, 0], 0, &totals)?;
    let scales: Vec<f64> = totals.total().into_iter().map(|total| scale(total, target)).collect();
    if scales.iter().any(|scale| scale.is_nan()) {
        sums.add(|out| out.fill(f64::NAN));
    }
    let selection = &Selection(vec![rows.clone(), (0..vars).into()]);
    each_line(array, &Scan { selection, ..*scan }, true, sums, &|line, out| {
        below(rows.count(), line, &mut |row, value| out[line.0 as usize] += log1p(value * scales[row]));
    })
}
