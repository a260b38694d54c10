//! Adds up the right answer to a job, from the source's values as they come row by row.
//!
//! A **job** is a list of selections, its **steps**, with the arithmetic to do on them. A
//! **digest** is a hash of a step's values with their positions. A **spot check** reads a few
//! values again, for a job whose result proves nothing, such as a sum that is NaN.
//!
//! The **source** holds the values from which every layout is written. A **normalising** job scales
//! each row of a matrix to a target sum, and averages the logarithms by column.
//!
//! A **position** counts within a selection: in the rows 10, 20 and 30, row 20 has position 1.

use chunkbench_model::dtype::Dtype;
use chunkbench_model::random::hash;
use chunkbench_model::shape::{Dims, strides};
use chunkbench_model::workload::{Op, WorkloadJob};

use super::expected::{Digest, Expected, Sum};

/// A run of selected values along one axis, which is the unit in which a tally gets its values. The
/// axis may be any, so this need not be a row of a matrix. Values that a sparse source does not
/// store are left out.
pub(super) struct Row<'a> {
    /// The index of the step among the job's selections.
    pub(super) step: usize,
    /// For each axis, the position that all the values share. The entry for `axis` is ignored.
    pub(super) positions: &'a [u64],
    /// The axis along which the values differ.
    pub(super) axis: usize,
    /// Each value's position along `axis`.
    pub(super) along: &'a [u64],
    /// The values as float64, for the sums.
    pub(super) values: &'a [f64],
    /// Each value's bits as they are stored, for the digest.
    pub(super) bits: &'a [u64],
}

/// A job's answer while it is added up.
pub(super) struct Tally<'a> {
    pub(super) job: &'a WorkloadJob,
    /// The sums and the digests so far.
    pub(super) expected: Expected,
    /// The bit that makes a NaN of the array's type quiet: the highest bit of the mantissa. It is
    /// set in every NaN before hashing, so that a signalling NaN and its quiet form have the same
    /// digest.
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

/// Returns where a row starts in a flat array with these strides: the offset of its position 0
/// along its own axis.
fn row_offset(row: &Row, strides: &[u64]) -> u64 {
    (0..strides.len())
        .filter(|&axis| axis != row.axis)
        .map(|axis| row.positions[axis] * strides[axis])
        .sum()
}

impl<'a> Tally<'a> {
    /// Starts an empty tally for a job on an array of this type.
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

    /// Adds the values of a row to the sums and, in the first pass, to the digest. Also remembers
    /// the first value that suits a spot check.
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

    /// Adds one hash for each value to its step's digest. The hash covers the value's bits and its
    /// offset in the selection. Hashes are summed, so the rows may come in any order.
    fn add_to_digest(&mut self, row: &Row) {
        let strides = strides(&self.job.steps[row.step].shape(), 1);
        let start = row_offset(row, &strides);
        let stride = strides[row.axis];
        let mut digest = self.expected.digests[row.step];
        for ((&position, &value), &bits) in row.along.iter().zip(row.values).zip(row.bits) {
            // The conditions below are written as multiplications by 0 or 1. Data such as counts is
            // zero at random places, so the processor would often mispredict a branch.
            let term = hash(
                bits | (self.quiet_nan_bit * u64::from(value.is_nan())),
                start + position * stride,
            );
            // A zero adds nothing, so that dense and sparse sources give the same digest.
            let term = term * u64::from(bits != 0);
            digest.all = digest.all.wrapping_add(term);
            // The only zero whose term is left is -0.0.
            digest.negative_zeros = digest
                .negative_zeros
                .wrapping_add(term * u64::from(value == 0.0));
        }
        self.expected.digests[row.step] = digest;
    }

    /// Does the job's arithmetic on a row. For a normalising job, the first pass adds up each
    /// matrix row's total, and the second adds the scaled values' logarithms to their columns'
    /// sums.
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
                    let [matrix_row, column] = if row.axis == 1 {
                        [row.positions[0], position]
                    } else {
                        [position, row.positions[1]]
                    };
                    let total = &mut self.totals[matrix_row as usize];
                    if !self.second_pass {
                        *total += value;
                        self.negative |= value < 0.0;
                    } else if column < vars {
                        sums[column as usize].add((value / *total * target_sum).ln_1p());
                    }
                }
            }
            Op::Call { .. } | Op::WriteAll | Op::Append { .. } => {}
        }
    }
}
