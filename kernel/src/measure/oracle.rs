//! The oracle: computes the right answers and digests from the source, in the plainest way. It
//! shares no loop with the readers that it checks, so that they cannot share a bug.

use chunkbench_dataset::values::ValueSource;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Pick, Region, Selection};
use chunkbench_model::random::hash;
use chunkbench_model::shape::{Dims, strides, volume};
use chunkbench_model::workload::{Op, WorkloadJob};
use chunkbench_storage::workspace::Workspace;

use super::expected::{Digest, Expected, Sum};
use super::walk::{Row, Visitor, walk};
use crate::compute::check_memory;
use crate::{Error, ErrorKind, Result};

/// The values along the last axis that are read again after a sample whose result proves nothing.
const SPOT_VALUES: u64 = 8;

/// A job's answer while it is added up.
struct Tally<'a> {
    job: &'a WorkloadJob,
    expected: Expected,
    /// The bit that makes a NaN of this type quiet.
    quiet: u64,
    /// The step and the positions of a value that is finite and not zero, for the spot check.
    ordinary: Option<(usize, Dims)>,
    /// For a normalising job, each row's total.
    totals: Vec<f64>,
    /// Whether all totals are known, so that the values are now being normalised.
    second_pass: bool,
    /// Whether a normalising job has met a negative value.
    negative: bool,
}

impl Visitor for Tally<'_> {
    fn take(&mut self, row: &Row) {
        if !self.second_pass {
            self.add_to_digest(row);
        }
        self.add_to_sums(row);
        if self.ordinary.is_none()
            && let Some(place) = row
                .values
                .iter()
                .position(|value| value.is_finite() && *value != 0.0)
        {
            let mut positions = Dims::from(row.positions);
            positions[row.axis] = row.along[place];
            self.ordinary = Some((row.step, positions));
        }
    }
}

/// The offset of a row's first position in an array with these strides.
fn start(row: &Row, strides: &[u64]) -> u64 {
    (0..strides.len())
        .filter(|&axis| axis != row.axis)
        .map(|axis| row.positions[axis] * strides[axis])
        .sum()
}

impl<'a> Tally<'a> {
    fn new(job: &'a WorkloadJob, dtype: Dtype) -> Self {
        let rows = job.steps.first().map_or(0, |step| step.0[0].count());
        let expected = Expected {
            sums: vec![Sum::default(); job.answer_len() as usize],
            divisor: if let Op::Mean | Op::Normalize { .. } = job.op {
                rows as f64
            } else {
                1.0
            },
            digests: vec![Digest::default(); job.steps.len()],
            ..Expected::default()
        };
        let is_normalising = matches!(job.op, Op::Normalize { .. });
        let totals = if is_normalising {
            vec![0.0; rows as usize]
        } else {
            Vec::new()
        };
        let quiet = match dtype {
            Dtype::F16 => 0x200,
            Dtype::F32 => 0x40_0000,
            _ => 0x8_0000_0000_0000,
        };
        Self {
            job,
            expected,
            quiet,
            ordinary: None,
            totals,
            second_pass: false,
            negative: false,
        }
    }

    fn add_to_digest(&mut self, row: &Row) {
        let strides = strides(&self.job.steps[row.step].shape(), 1);
        let start = start(row, &strides);
        let stride = strides[row.axis];
        let mut digest = self.expected.digests[row.step];
        for ((&position, &value), &bits) in row.along.iter().zip(row.values).zip(row.bits) {
            // Multiplying, since a branch on counts that are often zero would be guessed wrong half the time.
            let term = hash(
                bits | (self.quiet * u64::from(value.is_nan())),
                start + position * stride,
            );
            let term = term * u64::from(bits != 0);
            digest.all = digest.all.wrapping_add(term);
            digest.negative_zeros = digest
                .negative_zeros
                .wrapping_add(term * u64::from(value == 0.0));
        }
        self.expected.digests[row.step] = digest;
    }

    fn add_to_sums(&mut self, row: &Row) {
        let sums = &mut self.expected.sums;
        let entries = row.along.iter().copied().zip(row.values.iter().copied());
        match self.job.op {
            Op::Total => {
                let mut sum = sums[row.step];
                row.values.iter().for_each(|&value| sum.add(value));
                sums[row.step] = sum;
            }
            Op::Sum { .. } | Op::Mean => {
                let mut strides = strides(&self.job.result_shape(), 1);
                // Values that differ only along the summed axis go into the same sum.
                let summed_axis = if let Op::Sum { axis } = self.job.op {
                    axis
                } else {
                    0
                };
                strides.insert(summed_axis, 0);
                let start = start(row, &strides);
                let stride = strides[row.axis];
                entries.for_each(|(position, value)| {
                    sums[(start + position * stride) as usize].add(value);
                });
            }
            Op::Normalize {
                vars, target_sum, ..
            } => {
                for (position, value) in entries.filter(|&(_, value)| value != 0.0) {
                    let [i, j] = if row.axis == 1 {
                        [row.positions[0], position]
                    } else {
                        [position, row.positions[1]]
                    };
                    let total = &mut self.totals[i as usize];
                    if !self.second_pass {
                        *total += value;
                        self.negative |= value < 0.0;
                    } else if j < vars {
                        sums[j as usize].add((value / *total * target_sum).ln_1p());
                    }
                }
            }
            Op::Call { .. } | Op::WriteAll | Op::Append { .. } => {}
        }
    }

    /// The selection that a normalising job reads again, once the rows' totals are known.
    fn second_selection(&self) -> Option<Selection> {
        let Op::Normalize { vars, .. } = self.job.op else {
            return None;
        };
        (!self.negative).then(|| Selection(vec![self.job.steps[0].0[0].clone(), (0..vars).into()]))
    }

    /// The job of a spot check: a few neighbouring values, with an ordinary one among them if there
    /// is any.
    fn spot(&self) -> Option<WorkloadJob> {
        let (step, positions) = self.ordinary.clone().or_else(|| {
            let step = self
                .job
                .steps
                .iter()
                .position(|step| volume(&step.shape()) > 0)?;
            Some((step, Dims::from_elem(0, self.job.steps[step].0.len())))
        })?;
        let step = &self.job.steps[step];
        let last = positions.len() - 1;
        let mut part: Region = positions
            .iter()
            .map(|&position| position..position + 1)
            .collect();
        let end = (positions[last] + SPOT_VALUES).min(step.0[last].count());
        part[last] = end.saturating_sub(SPOT_VALUES)..end;
        Some(WorkloadJob {
            op: Op::Total,
            steps: vec![part_of(step, &part)],
            batch: true,
            starts_a_scan: false,
        })
    }

    /// The answer, once all values have been added.
    fn finish(mut self, source: &ValueSource, workspace: &Workspace) -> Result<Expected> {
        if self.negative {
            let cause = "the array has negative values, which cannot be normalised";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        if let Op::Normalize { target_sum, .. } = self.job.op {
            let factors = self
                .totals
                .iter()
                .filter(|&&total| total > 0.0)
                .map(|&total| total.max(target_sum / total));
            self.expected.largest_factor = factors.fold(0.0, f64::max);
            self.expected.nan_total = self.totals.iter().any(|total| total.is_nan());
        }
        if let Some(spot) = self.spot().filter(|_| self.expected.proves_nothing()) {
            let expected = of_selections(source, &spot.steps, workspace)?;
            self.expected.spot = Some((spot, Box::new(expected)));
        }
        Ok(self.expected)
    }
}

/// The selection of some positions of another.
pub(super) fn part_of(selection: &Selection, part: &Region) -> Selection {
    let picks = selection
        .0
        .iter()
        .zip(part)
        .map(|(pick, positions)| match pick {
            &Pick::Stride { step, .. } => Pick::Stride {
                start: pick.at(positions.start),
                step,
                len: positions.end - positions.start,
            },
            Pick::List(list) => {
                Pick::List(list[positions.start as usize..positions.end as usize].to_vec())
            }
        });
    Selection(picks.collect())
}

/// The totals and digests of some selections.
pub(super) fn of_selections(
    source: &ValueSource,
    steps: &[Selection],
    workspace: &Workspace,
) -> Result<Expected> {
    let job = WorkloadJob {
        op: Op::Total,
        steps: steps.to_vec(),
        batch: false,
        starts_a_scan: false,
    };
    let mut tallies = [Tally::new(&job, source.dtype())];
    walk(source, &[steps], &mut tallies, workspace)?;
    let [tally] = tallies;
    Ok(tally.expected)
}

/// The right answers to these jobs, from as few passes over the source as they allow. A job that
/// does not apply to the values, or that needs too much memory, gets an error of the kind
/// `Unsupported`.
pub(crate) fn answers(
    source: &ValueSource,
    jobs: &[&WorkloadJob],
    workspace: &Workspace,
) -> Result<Vec<Result<Expected>>> {
    // A sum and its magnitude take the room of two copies of the result.
    let room: Vec<Result<()>> = jobs.iter().map(|job| check_memory(job, 2)).collect();
    let fitting = jobs.iter().zip(&room).filter(|(_, room)| room.is_ok());
    let mut tallies: Vec<Tally> = fitting
        .map(|(job, _)| Tally::new(job, source.dtype()))
        .collect();
    let steps: Vec<&[Selection]> = tallies.iter().map(|tally| &tally.job.steps[..]).collect();
    walk(source, &steps, &mut tallies, workspace)?;

    let again: Vec<Option<Selection>> = tallies.iter().map(Tally::second_selection).collect();
    for tally in &mut tallies {
        tally.second_pass = true;
    }
    walk(
        source,
        &again.iter().map(Option::as_slice).collect::<Vec<_>>(),
        &mut tallies,
        workspace,
    )?;

    let mut finished = tallies
        .into_iter()
        .map(|tally| tally.finish(source, workspace));
    let answers = room
        .into_iter()
        .filter_map(|room| room.map_or_else(|error| Some(Err(error)), |()| finished.next()));
    let answers = answers.collect();
    workspace.stop.check()?;
    Ok(answers)
}
