//! The right answers, computed from the source in the plainest way. It shares no loop with the
//! readers that it checks.

use chunkbench_model::grid::{Region, Selection, extent, unravel, whole};
use chunkbench_model::shape::{Dims, strides, volume};
use chunkbench_model::workload::{Job, Op, weight};
use rayon::iter::{IntoParallelRefMutIterator, ParallelIterator};

use crate::source::{DenseSource, Slab, Source, SparseSource, each_batch, slabs};
use crate::workspace::Workspace;
use crate::{Error, ErrorKind, Result};
use chunkbench_model::dtype::{Dtype, Element, with_type};

/// A sum, and the sum of the absolute values in it, which scales its tolerance.
#[derive(Clone, Copy, Debug, Default)]
struct Sum {
    value: f64,
    magnitude: f64,
}

impl Sum {
    #[inline]
    fn add(&mut self, value: f64) {
        self.value += value;
        self.magnitude += value.abs();
    }
}

/// What a job must give.
#[derive(Debug, Default)]
pub(crate) struct Expected {
    answer: Vec<Sum>,
    /// What [`Op::Weighted`] must give on the same selections.
    weighted: Vec<Sum>,
}

impl Expected {
    /// Fails unless every number of an answer is right.
    pub(crate) fn check(&self, op: &Op, answer: &[f64], single_precision: bool) -> Result<()> {
        let (expected, what) =
            if *op == Op::Weighted { (&self.weighted, "position-weighted sum") } else { (&self.answer, "element") };
        if answer.len() != expected.len() {
            return Err(Error::invalid(format!(
                "wrong answer: it has {} numbers instead of {}",
                answer.len(),
                expected.len()
            )));
        }
        let tolerance = if single_precision { 1e-4 } else { 1e-6 };
        let right = |(found, sum): (&f64, &Sum)| {
            let close = sum.value.is_finite() && (found - sum.value).abs() <= tolerance * sum.magnitude;
            close || found.to_bits() == sum.value.to_bits() || (found.is_nan() && sum.value.is_nan())
        };
        match answer.iter().zip(expected).position(|pair| !right(pair)) {
            Some(at) => Err(Error::invalid(format!(
                "wrong answer: {what} {at} is {} instead of {}",
                answer[at], expected[at].value
            ))),
            None => Ok(()),
        }
    }
}

/// Values of one step that differ only along one axis.
struct Row<'a> {
    step: usize,
    /// Their positions in the selection along the other axes.
    positions: &'a [u64],
    axis: usize,
    /// Their positions along that axis.
    along: &'a [u64],
    values: &'a [f64],
}

struct Tally<'a> {
    job: &'a Job,
    expected: Expected,
    /// For a normalising job: each row's total, and whether all of them are known.
    totals: Vec<f64>,
    second_pass: bool,
    negative: bool,
}

impl Tally<'_> {
    fn take(&mut self, row: &Row) {
        let (selection, Expected { answer, weighted }) = (&self.job.steps[row.step], &mut self.expected);
        let entries = row.along.iter().copied().zip(row.values.iter().copied());
        let others = || (0..row.positions.len()).filter(|&axis| axis != row.axis);
        match self.job.op {
            Op::Total | Op::Weighted => {
                let factor: f64 =
                    others().map(|axis| weight(axis, selection.0[axis].at(row.positions[axis]))).product();
                let (mut plain, mut placed) = (answer[row.step], weighted[row.step]);
                for (position, value) in entries.filter(|&(_, value)| value != 0.0) {
                    plain.add(value);
                    placed.add(value * factor * weight(row.axis, selection.0[row.axis].at(position)));
                }
                (answer[row.step], weighted[row.step]) = (plain, placed);
            }
            Op::Sum { .. } | Op::Mean => {
                let gone = if let Op::Sum { axis } = self.job.op { axis } else { 0 };
                let mut steps = strides(&self.job.result_shape(), 1);
                steps.insert(gone, 0);
                let start: u64 = others().map(|axis| row.positions[axis] * steps[axis]).sum();
                let step = steps[row.axis];
                entries.for_each(|(position, value)| answer[(start + position * step) as usize].add(value));
            }
            Op::Normalize { vars, target_sum, .. } => {
                for (position, value) in entries.filter(|&(_, value)| value != 0.0) {
                    let [i, j] =
                        if row.axis == 1 { [row.positions[0], position] } else { [position, row.positions[1]] };
                    let total = &mut self.totals[i as usize];
                    if !self.second_pass {
                        *total += value;
                        self.negative |= value < 0.0;
                    } else if j < vars {
                        answer[j as usize].add((value / *total * target_sum).ln_1p());
                    }
                }
            }
            Op::Call { .. } => {}
        }
    }

    /// The part of a step that is still needed.
    fn wanted(&self, step: &Selection) -> Selection {
        match self.job.op {
            Op::Normalize { vars, .. } if self.second_pass => Selection(vec![step.0[0].clone(), (0..vars).into()]),
            _ => step.clone(),
        }
    }

    fn finish(mut self) -> Result<Expected> {
        if self.negative {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the array has negative values, which cannot be normalised",
            ));
        }
        if let Op::Mean | Op::Normalize { .. } = self.job.op {
            let spoiled = self.totals.iter().any(|total| total.is_nan());
            let rows = if spoiled { f64::NAN } else { self.job.steps[0].0[0].count() as f64 };
            self.expected
                .answer
                .iter_mut()
                .for_each(|sum| *sum = Sum { value: sum.value / rows, magnitude: sum.magnitude / rows });
        }
        Ok(self.expected)
    }
}

/// The answers to these jobs, from as few passes over the source as they allow. The answer to a
/// job that does not apply to the values is an error of the kind `Unsupported`.
pub(crate) fn answers(source: &Source, jobs: &[&Job], workspace: &Workspace) -> Result<Vec<Result<Expected>>> {
    let tally = |&job: &&'_ Job| {
        let sums = |len: u64| vec![Sum::default(); len as usize];
        let expected = Expected { answer: sums(job.answer_len()), weighted: sums(job.steps.len() as u64) };
        let rows = if let Op::Normalize { .. } = job.op { job.steps[0].0[0].count() } else { 0 };
        (expected, vec![0.0; rows as usize])
    };
    let mut tallies: Vec<Tally> = jobs
        .iter()
        .zip(jobs.iter().map(tally))
        .map(|(job, (expected, totals))| Tally { job, expected, totals, second_pass: false, negative: false })
        .collect();
    let pass = |tallies: &mut Vec<&mut Tally>| match source {
        _ if tallies.iter().all(|tally| tally.job.steps.is_empty()) => Ok(()),
        Source::Dense(source) => dense_pass(&**source, tallies, workspace),
        Source::Sparse(source) => sparse_pass(&**source, tallies, workspace),
    };
    pass(&mut tallies.iter_mut().collect())?;
    for tally in &mut tallies {
        tally.second_pass = !tally.totals.is_empty() && !tally.negative;
    }
    pass(&mut tallies.iter_mut().filter(|tally| tally.second_pass).collect())?;
    Ok(tallies.into_iter().map(Tally::finish).collect())
}

fn widen(dtype: Dtype, bytes: &[u8], places: impl Iterator<Item = usize>, out: &mut Vec<f64>) {
    out.clear();
    with_type!(dtype, T => out.extend(places.map(|place| T::widen(T::raw(bytes)[place]))));
}

fn dense_pass(source: &dyn DenseSource, tallies: &mut Vec<&mut Tally>, workspace: &Workspace) -> Result<()> {
    let (dtype, grain) = (source.dtype(), source.grain());
    let steps: Vec<Vec<Selection>> =
        tallies.iter().map(|tally| tally.job.steps.iter().map(|step| tally.wanted(step)).collect()).collect();
    let read = |region: Region| {
        workspace.stop.check()?;
        let mut slab = Slab::new(region, dtype);
        source.read(&slab.region, &mut slab.bytes).map(|()| slab)
    };
    // Small selections are read each on its own. Otherwise one pass serves them all.
    let cells = |step: &Selection| Selection::from(&step.bounds(&step.positions())[..]).cell_count(&grain);
    let apart = steps.iter().flatten().fold(0, |sum: u64, step| sum.saturating_add(cells(step)));
    if apart < Selection::all(source.shape()).cell_count(&grain) {
        for (tally, steps) in tallies.iter_mut().zip(&steps) {
            for (place, step) in steps.iter().enumerate().filter(|(_, step)| volume(&step.shape()) > 0) {
                for region in
                    slabs(&step.bounds(&step.positions()), &grain, dtype).filter_map(|region| step.within(&region))
                {
                    take_slab(tally, place, step, &read(step.bounds(&region))?, dtype);
                }
            }
        }
        return Ok(());
    }
    for region in slabs(&whole(source.shape()), &grain, dtype) {
        if steps.iter().flatten().any(|step| step.within(&region).is_some()) {
            let slab = read(region)?;
            let mut pairs: Vec<_> = tallies.iter_mut().zip(&steps).collect();
            workspace.pool.install(|| {
                pairs.par_iter_mut().for_each(|(tally, steps)| {
                    steps.iter().enumerate().for_each(|(place, step)| take_slab(tally, place, step, &slab, dtype));
                });
            });
        }
    }
    Ok(())
}

fn take_slab(tally: &mut Tally, step: usize, selection: &Selection, slab: &Slab, dtype: Dtype) {
    let Some(part) = selection.within(&slab.region) else { return };
    let (mut lengths, steps) = (extent(&part), strides(&extent(&slab.region), 1));
    let axis = (0..lengths.len()).rfind(|&axis| lengths[axis] > 1).unwrap_or(0);
    lengths[axis] = 1;
    let offset =
        |axis: usize, position| ((selection.0[axis].at(position) - slab.region[axis].start) * steps[axis]) as usize;
    let along: Vec<u64> = part[axis].clone().collect();
    let offsets: Vec<usize> = along.iter().map(|&position| offset(axis, position)).collect();
    let mut values = Vec::new();
    for row in 0..volume(&lengths) {
        let positions: Dims =
            unravel(row, &lengths).iter().zip(&part).map(|(index, range)| range.start + index).collect();
        let start: usize =
            (0..part.len()).filter(|&other| other != axis).map(|other| offset(other, positions[other])).sum();
        widen(dtype, &slab.bytes, offsets.iter().map(|offset| start + offset), &mut values);
        tally.take(&Row { step, positions: &positions, axis, along: &along, values: &values });
    }
}

fn sparse_pass(source: &dyn SparseSource, tallies: &mut Vec<&mut Tally>, workspace: &Workspace) -> Result<()> {
    let (dtype, major) = (source.dtype(), source.major());
    // The runs of lines that some step touches.
    let touched = tallies.iter().flat_map(|tally| tally.job.steps.iter().map(|step| tally.wanted(step)));
    let mut runs: Vec<_> = touched.map(|step| step.bounds(&step.positions())[major].clone()).collect();
    runs.sort_by_key(|run| run.start);
    let mut done = 0;
    for run in runs {
        each_batch(source, run.start.max(done)..run.end, &workspace.stop, &mut |first, batch| {
            let lines: Vec<(&[u32], &[u8])> = batch.iter(dtype).collect();
            let take = |tally: &mut Tally| {
                let (mut along, mut places, mut values) = (Vec::new(), Vec::new(), Vec::new());
                for (step, selection) in tally.job.steps.iter().enumerate() {
                    let (own, across) = (&selection.0[major], &selection.0[1 - major]);
                    let bounds = across.bounds(&(0..across.count()));
                    for position in own.within(&(first..first + lines.len() as u64)) {
                        let (indices, data) = lines[(own.at(position) - first) as usize];
                        let [from, to] = [bounds.start, bounds.end]
                            .map(|edge| indices.partition_point(|&index| u64::from(index) < edge));
                        along.clear();
                        places.clear();
                        for (place, found) in
                            (from..to).filter_map(|place| Some((place, across.position(indices[place].into())?)))
                        {
                            along.push(found);
                            places.push(place);
                        }
                        widen(dtype, data, places.iter().copied(), &mut values);
                        tally.take(&Row {
                            step,
                            positions: &[position; 2],
                            axis: 1 - major,
                            along: &along,
                            values: &values,
                        });
                    }
                }
            };
            workspace.pool.install(|| tallies.par_iter_mut().for_each(|tally| take(tally)));
            Ok(())
        })?;
        done = done.max(run.end);
    }
    Ok(())
}
