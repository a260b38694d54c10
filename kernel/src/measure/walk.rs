//! Walks over the source's values that some selections pick, and shows them to tallies row by row.
//! A tally adds up the right answer to one job. The oracle computes the right answers that way, in
//! time that follows the size of the selections.
//!
//! A **step** is one selection of a job. A dense source is read in **slabs**, which are boxes that
//! fit in memory and are cut along its **read unit**, the shape that it reads cheaply. A sparse
//! source is read in **lines**: its rows if it is CSR, and its columns if it is CSC.
//!
//! The **source** holds the values from which every layout is written. A **job** is a workload's
//! list of selections, with the arithmetic to do on them. The **oracle** is the code that computes
//! what readers must return. A **position** counts within a selection, not within the array.
//!
//! A **row** here is a run of selected values along any one axis.

use std::ops::Range;

use chunkbench_dataset::values::{DenseSource, Slab, SparseSource, ValueSource, each_batch, slabs};
use chunkbench_model::dtype::{Dtype, Element, with_type};
use chunkbench_model::grid::{Region, Selection, extent, split, unravel, whole};
use chunkbench_model::shape::{Dims, strides, volume};
use chunkbench_storage::workspace::Workspace;
use rayon::iter::{IndexedParallelIterator, IntoParallelRefMutIterator, ParallelIterator};

use super::tally::{Row, Tally};
use crate::Result;

/// The most values in one row of a dense source. It bounds the buffers' memory, and the time until
/// a request to stop is noticed. Tests use a small number, so that their small arrays are split
/// too.
const ROW_VALUES: u64 = if cfg!(test) { 16 } else { 1 << 13 };

/// One selection, with the tally that is to get its values.
#[derive(Clone, Copy)]
struct Step<'a> {
    /// The index of the tally.
    tally: usize,
    /// The index of the selection among the tally's.
    index_in_job: usize,
    selection: &'a Selection,
}

/// Reads the selected values from the source, and adds them to the tallies. `selections[i]` lists
/// the selections of `tallies[i]`.
pub(super) fn walk(
    source: &ValueSource,
    selections: &[&[Selection]],
    tallies: &mut [Tally],
    workspace: &Workspace,
) -> Result<()> {
    let all = selections
        .iter()
        .enumerate()
        .flat_map(|(tally, job_selections)| {
            job_selections
                .iter()
                .enumerate()
                .map(move |(index_in_job, selection)| Step {
                    tally,
                    index_in_job,
                    selection,
                })
        });
    let steps: Vec<Step> = all
        .filter(|step| volume(&step.selection.shape()) > 0)
        .collect();
    match source {
        ValueSource::Dense(source) => {
            walk_dense(&**source, whole(source.shape()), &steps, tallies, workspace)
        }
        ValueSource::Sparse(source) => walk_sparse(&**source, steps, tallies, workspace),
    }
}

/// Calls `show` for each step, with the step's tally. Different tallies run in parallel, and the
/// steps of one tally run in order.
fn each_step(
    steps: &[Step],
    tallies: &mut [Tally],
    workspace: &Workspace,
    show: &(dyn Fn(&mut Tally, Step) -> Result<()> + Sync),
) -> Result<()> {
    let show_own = |(tally_index, tally): (usize, &mut Tally)| {
        steps
            .iter()
            .filter(|step| step.tally == tally_index)
            .try_for_each(|&step| show(tally, step))
    };
    match steps {
        &[step] => show(&mut tallies[step.tally], step),
        _ => workspace
            .pool
            .install(|| tallies.par_iter_mut().enumerate().try_for_each(show_own)),
    }
}

/// Buffers for the values of a row, which are reused from row to row.
#[derive(Default)]
struct RowBuffers {
    /// The values as float64.
    values: Vec<f64>,
    /// Each value's bits as they are stored, padded with zeros.
    bits: Vec<u64>,
}

impl RowBuffers {
    /// Replaces the buffers' content with some of the values in `bytes`, which are of type `dtype`.
    /// `places` are the indices of those values, counted in values and not in bytes.
    fn fill(&mut self, dtype: Dtype, bytes: &[u8], places: &[usize]) {
        self.values.clear();
        self.bits.clear();
        with_type!(dtype, T => {
            let raw = T::raw(bytes);
            self.values.extend(places.iter().map(|&place| T::widen(raw[place])));
            self.bits.extend(places.iter().map(|&place| {
                let mut bits = [0; 8];
                bits[..T::SIZE].copy_from_slice(&raw[place]);
                u64::from_le_bytes(bits)
            }));
        });
    }
}

/// Adds a dense source's selected values to the tallies. It halves `region` until a piece is one
/// slab, and keeps for each half only the steps that touch it.
fn walk_dense(
    source: &dyn DenseSource,
    region: Region,
    steps: &[Step],
    tallies: &mut [Tally],
    workspace: &Workspace,
) -> Result<()> {
    let dtype = source.dtype();
    let read_unit = source.read_unit();
    let mut read_and_tally = |region: Region, steps: &[Step]| {
        workspace.stop.check()?;
        let mut slab = Slab::new(region, dtype);
        source.read(&slab.region, &mut slab.bytes)?;
        each_step(steps, tallies, workspace, &|tally, step| {
            tally_slab(tally, step, &slab, dtype, workspace)
        })
    };
    // How many read units a box touches, which is what reading it costs.
    let unit_count = |region: &Region| Selection::from(&region[..]).cell_count(&read_unit);
    // The smallest box around what a step selects within a region, or `None` if that is nothing.
    let bounds = |step: &Step, region: &Region| {
        step.selection
            .within(region)
            .map(|part| step.selection.bounds(&part))
    };
    let mut waiting = vec![(region, steps.to_vec())];
    while let Some((region, mut steps)) = waiting.pop() {
        workspace.stop.check()?;
        steps.retain(|step| step.selection.within(&region).is_some());
        let boxes = || {
            steps
                .iter()
                .filter_map(|step| Some((step, bounds(step, &region)?)))
        };
        // If the steps' boxes together cost less than the region, each step is read on its own.
        // Otherwise one read of the region serves all steps, once halving has made the region small
        // enough to be one slab.
        if boxes().fold(0, |sum: u64, (_, step_box)| {
            sum.saturating_add(unit_count(&step_box))
        }) < unit_count(&region)
            || steps.len() == 1
        {
            for (&step, step_box) in boxes() {
                let mut parts =
                    slabs(&step_box, &read_unit, dtype).filter_map(|slab| bounds(&step, &slab));
                parts.try_for_each(|part| read_and_tally(part, &[step]))?;
            }
        } else if let Some(halves) = halves(&region, &read_unit)
            .filter(|_| slabs(&region, &read_unit, dtype).nth(1).is_some())
        {
            waiting.extend(halves.into_iter().rev().map(|half| (half, steps.clone())));
        } else {
            read_and_tally(region.clone(), &steps)?;
        }
    }
    Ok(())
}

/// Cuts a box in two at a border between read units, on the first axis along which the box spans
/// several. Returns `None` if the box lies within one read unit.
fn halves(region: &Region, read_unit: &[u64]) -> Option<[Region; 2]> {
    let read_units = |axis: usize| {
        region[axis].start / read_unit[axis]..region[axis].end.div_ceil(read_unit[axis])
    };
    let axis = (0..region.len()).find(|&axis| read_units(axis).end - read_units(axis).start > 1)?;
    let middle = read_units(axis).start.midpoint(read_units(axis).end) * read_unit[axis];
    let mut first = region.clone();
    let mut second = region.clone();
    first[axis].end = middle;
    second[axis].start = middle;
    Some([first, second])
}

/// Shows a tally the values of a step that lie in a slab.
fn tally_slab(
    tally: &mut Tally,
    step: Step,
    slab: &Slab,
    dtype: Dtype,
    workspace: &Workspace,
) -> Result<()> {
    let Some(part) = step.selection.within(&slab.region) else {
        return Ok(());
    };
    let mut lengths = extent(&part);
    let strides = strides(&extent(&slab.region), 1);
    // Rows run along the last axis that has more than one value. With that axis's length set to 1,
    // `lengths` counts the rows.
    let axis = (0..lengths.len())
        .rfind(|&axis| lengths[axis] > 1)
        .unwrap_or(0);
    lengths[axis] = 1;
    // What a position along one axis adds to a value's index in the slab.
    let offset = |axis: usize, position| {
        ((step.selection.0[axis].at(position) - slab.region[axis].start) * strides[axis]) as usize
    };
    let mut buffers = RowBuffers::default();
    for piece in split(part[axis].clone(), |rest| {
        rest.end.min(rest.start + ROW_VALUES)
    }) {
        let along: Vec<u64> = piece.collect();
        let offsets: Vec<usize> = along
            .iter()
            .map(|&position| offset(axis, position))
            .collect();
        for row in 0..volume(&lengths) {
            workspace.stop.check()?;
            let positions: Dims = unravel(row, &lengths)
                .iter()
                .zip(&part)
                .map(|(index, range)| range.start + index)
                .collect();
            let start: usize = (0..part.len())
                .filter(|&other| other != axis)
                .map(|other| offset(other, positions[other]))
                .sum();
            buffers.fill(dtype, &slab.bytes[start * dtype.size()..], &offsets);
            let RowBuffers { values, bits } = &buffers;
            tally.add(&Row {
                step: step.index_in_job,
                positions: &positions,
                axis,
                along: &along,
                values,
                bits,
            });
        }
    }
    Ok(())
}

/// Adds a sparse source's selected values to the tallies. It reads the lines that the steps span
/// once, in batches, and gives each batch to the steps that overlap it.
fn walk_sparse(
    source: &dyn SparseSource,
    mut steps: Vec<Step>,
    tallies: &mut [Tally],
    workspace: &Workspace,
) -> Result<()> {
    let dtype = source.dtype();
    // The axis that numbers the lines: 0 for CSR, and 1 for CSC. `1 - major` is the other axis.
    let major = source.major();
    let span = |step: &Step| step.selection.0[major].bounds(&(0..step.selection.0[major].count()));
    steps.sort_by_key(|step| span(step).start);
    // Merge the steps' ranges of lines where they overlap or touch, so that no line is read twice.
    let mut runs: Vec<Range<u64>> = Vec::new();
    for step_lines in steps.iter().map(span) {
        match runs.last_mut() {
            Some(run) if step_lines.start <= run.end => run.end = run.end.max(step_lines.end),
            _ => runs.push(step_lines),
        }
    }
    let mut later_steps = steps.into_iter().peekable();
    let mut active_steps = Vec::new();
    for run in runs {
        each_batch(source, run, &workspace.stop, &mut |first_line, batch| {
            let lines: Vec<(&[u32], &[u8])> = batch.iter(dtype).collect();
            let batch_lines = first_line..first_line + lines.len() as u64;
            active_steps.retain(|step| span(step).end > batch_lines.start);
            active_steps.extend(std::iter::from_fn(|| {
                later_steps.next_if(|step| span(step).start < batch_lines.end)
            }));
            each_step(&active_steps, tallies, workspace, &|tally, step| {
                let picked_lines = &step.selection.0[major];
                let across = &step.selection.0[1 - major];
                let bounds = across.bounds(&(0..across.count()));
                let mut along = Vec::new();
                let mut places = Vec::new();
                let mut buffers = RowBuffers::default();
                for position in picked_lines.within(&batch_lines) {
                    workspace.stop.check()?;
                    let (indices, data) = lines[(picked_lines.at(position) - first_line) as usize];
                    // A line's indices are sorted, so a binary search finds the stored values that
                    // lie within the selection's bounds.
                    let [from, to] = [bounds.start, bounds.end]
                        .map(|edge| indices.partition_point(|&index| u64::from(index) < edge));
                    along.clear();
                    places.clear();
                    let picked = (from..to)
                        .filter_map(|place| Some((place, across.position(indices[place].into())?)));
                    for (place, found) in picked {
                        along.push(found);
                        places.push(place);
                    }
                    buffers.fill(dtype, data, &places);
                    let RowBuffers { values, bits } = &buffers;
                    // Only the entry for the `major` axis is used.
                    let positions = &[position; 2];
                    tally.add(&Row {
                        step: step.index_in_job,
                        positions,
                        axis: 1 - major,
                        along: &along,
                        values,
                        bits,
                    });
                }
                Ok(())
            })
        })?;
    }
    Ok(())
}
