//! Adds up the right answer to a job, from the source's values as they come row by row.
//!
//! A **job** is a list of selections, its **steps**, with the arithmetic to do on them. A
//! **digest** is a hash of a step's values with their positions. A **spot check** reads a few
//! values again, for a job whose result proves nothing, such as a sum that is NaN.
//!
//! The **source** holds the values from which every layout is written. A **normalising** job scales
//! each row of a matrix to a target sum, and averages the logarithms by column.

use chunkbench_model::dtype::Dtype;
use chunkbench_model::random::hash;
use chunkbench_model::shape::{Dims, strides};
use chunkbench_model::workload::{Op, WorkloadJob};

use super::expected::{Digest, Expected, Sum};

/// Values of one step that differ only along one axis. Those that a sparse source does not store
/// are left out.
pub(super) struct Row<'a> {
    /// The index of the step among the job's selections.
    pub(super) step: usize,
    /// The values' positions in the selection along the other axes.
    pub(super) positions: &'a [u64],
    /// The axis along which the values differ.
    pub(super) axis: usize,
    /// The values' positions in the selection along that axis.
    pub(super) along: &'a [u64],
    pub(super) values: &'a [f64],
    /// The bits with which each value is stored.
    pub(super) bits: &'a [u64],
}

/// A job's answer while it is added up.
pub(super) struct Tally<'a> {
    pub(super) job: &'a WorkloadJob,
    pub(super) expected: Expected,
    /// The bit that makes a NaN of this type quiet.
    quiet_nan_bit: u64,
    /// The step and the positions of a value that is finite and not zero, for the spot check.
    pub(super) ordinary: Option<(usize, Dims)>,
    /// For a normalising job, each row's total.
    pub(super) totals: Vec<f64>,
    /// Whether all totals are known, so that the values are now being normalised.
    pub(super) second_pass: bool,
    /// Whether a normalising job has met a negative value.
    pub(super) negative: bool,
}

/// The offset of a row's first position in an array with these strides.
fn row_offset(row: &Row, strides: &[u64]) -> u64 {
    (0..strides.len())
        .filter(|&axis| axis != row.axis)
        .map(|axis| row.positions[axis] * strides[axis])
        .sum()
}

impl<'a> Tally<'a> {
    pub(super) fn new(job: &'a WorkloadJob, dtype: Dtype) -> Self {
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
        let quiet_nan_bit = match dtype {
            Dtype::F16 => 0x200,
            Dtype::F32 => 0x40_0000,
            _ => 0x8_0000_0000_0000,
        };
        Self {
            job,
            expected,
            quiet_nan_bit,
            ordinary: None,
            totals,
            second_pass: false,
            negative: false,
        }
    }

    /// Adds the values of a row to the answer.
    pub(super) fn add(&mut self, row: &Row) {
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

    fn add_to_digest(&mut self, row: &Row) {
        let strides = strides(&self.job.steps[row.step].shape(), 1);
        let start = row_offset(row, &strides);
        let stride = strides[row.axis];
        let mut digest = self.expected.digests[row.step];
        for ((&position, &value), &bits) in row.along.iter().zip(row.values).zip(row.bits) {
            // Multiplying, since a branch on counts that are often zero would be guessed wrong half
            // the time.
            let term = hash(
                bits | (self.quiet_nan_bit * u64::from(value.is_nan())),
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
                let start = row_offset(row, &strides);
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
}
