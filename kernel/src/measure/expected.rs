//! The right answer to a job, and the cheap check of a timed read's numbers against it.
//!
//! A reader may add values in any order and precision, so its numbers get a tolerance. The exact
//! check uses **digests**: hashes of every selected value with its position.
//!
//! A **job** is a workload's list of selections, with the arithmetic to do on them. The **source**
//! holds the values from which every layout is written.
//!
//! A **normalising** job scales each row so that it adds up to a target sum.
//!
//! A **workload** is a pattern of reads, such as `sum_axis0`. A **reader** is the library whose
//! reads are timed, such as h5py. A job's **answer** is the list of numbers that its arithmetic
//! gives, such as one sum for each column. The exact check runs once, untimed, while the cheap
//! check follows every timed read.

use chunkbench_model::random::hash;
use chunkbench_model::workload::WorkloadJob;

use crate::{Error, Result};

/// How far a result in single precision may be off, as a fraction of the sum of its terms' absolute
/// values. Dask adds up to 8,192 float32 values one after another, and the rounding error of such a
/// sum can reach half of this tolerance.
const SINGLE_TOLERANCE: f64 = 1e-3;
/// The tolerance for a result in double precision.
const DOUBLE_TOLERANCE: f64 = 1e-6;

/// One number of a right answer, while its terms are added up.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sum {
    /// The sum of the terms so far.
    value: f64,
    /// The sum of the absolute values of the finite terms. Rounding errors grow with it, so the
    /// tolerance is a fraction of it.
    magnitude: f64,
}

impl Sum {
    #[inline]
    pub(super) fn add(&mut self, value: f64) {
        self.value += value;
        self.magnitude += if value.is_finite() { value.abs() } else { 0.0 };
    }
}

/// The source's digest of one selection, in two parts so that it serves dense and sparse layouts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Digest {
    /// The wrapping sum of one hash for each value. A value whose bits are all zero adds nothing.
    pub(super) all: u64,
    /// What the values that are -0.0 have added to `all`.
    pub(super) negative_zeros: u64,
}

impl Digest {
    /// Returns the digest that a reader must find in a dense or a `sparse` layout. A sparse layout
    /// leaves out zeros, so a -0.0 may be read back as 0.0, and negative zeros do not count there.
    pub(super) fn in_layout(self, sparse: bool) -> u64 {
        self.all
            .wrapping_sub(if sparse { self.negative_zeros } else { 0 })
    }
}

/// The right answer to one job.
#[derive(Debug, Default)]
pub(crate) struct Expected {
    /// The numbers of the result, before each is divided by `divisor`.
    pub(super) sums: Vec<Sum>,
    /// What each sum is divided by, such as the number of terms for a mean.
    pub(super) divisor: f64,
    /// For a normalising job, the largest total or scale factor of a row. If this number may
    /// overflow in the reader's precision, any answer is accepted.
    pub(super) largest_factor: f64,
    /// For a normalising job, whether some row's total is NaN.
    pub(super) nan_total: bool,
    /// The digest of each of the job's selections.
    pub(super) digests: Vec<Digest>,
    /// A spot check: a small job that reads a few values after each timed read, with the right
    /// digests for it. It is `None` unless the answer proves nothing. For example, if the right sum
    /// is NaN, a reader could return NaN without reading anything.
    pub(super) spot: Option<(WorkloadJob, Box<Self>)>,
}

impl Expected {
    /// Returns one digest, in hexadecimal, of all that the job selects. A result file saves it, so
    /// that two result files can show whether their runs read the same data. The formula must stay
    /// as it is, or no new digest would match a saved one.
    pub(super) fn saved_digest(&self) -> String {
        format!(
            "{:016x}",
            self.digests
                .iter()
                .fold(0, |earlier, step| hash(earlier, step.all))
        )
    }

    /// The cheap check: fails unless every number of a reader's `answer` could have come from the
    /// right values. `single_precision` says that the reader computed in float32.
    pub(crate) fn check(&self, answer: &[f64], single_precision: bool) -> Result<()> {
        if answer.len() != self.sums.len() {
            let found = answer.len();
            let right = self.sums.len();
            return Err(Error::invalid(format!(
                "wrong answer: it has {found} numbers instead of {right}"
            )));
        }
        match answer
            .iter()
            .zip(&self.sums)
            .position(|(&found, sum)| !self.allows(sum, found, single_precision))
        {
            Some(at) => {
                let right = if self.nan_total {
                    f64::NAN
                } else {
                    self.sums[at].value / self.divisor
                };
                Err(Error::invalid(format!(
                    "wrong answer: element {at} is {:?} instead of {right:?}",
                    answer[at]
                )))
            }
            None => Ok(()),
        }
    }

    /// Whether a reader that reads nothing could pass [`Expected::check`] with a result that is not
    /// finite.
    pub(super) fn proves_nothing(&self) -> bool {
        let passes = |found: f64| self.sums.iter().all(|sum| self.allows(sum, found, true));
        !self.sums.is_empty()
            && [f64::NAN, f64::INFINITY, f64::NEG_INFINITY]
                .into_iter()
                .any(passes)
    }

    /// Whether a reader could have got `found` by adding up the terms of `sum` in some order and
    /// dividing by the divisor. Rounding and overflow are both allowed for.
    fn allows(&self, sum: &Sum, found: f64, single_precision: bool) -> bool {
        let (tolerance, smallest_normal, largest_finite) = if single_precision {
            (SINGLE_TOLERANCE, f32::MIN_POSITIVE.into(), f32::MAX.into())
        } else {
            (DOUBLE_TOLERANCE, f64::MIN_POSITIVE, f64::MAX)
        };
        // Whether a sum overflows depends on the order of its terms, which is the reader's choice.
        let may_overflow = |magnitude: f64| magnitude >= largest_finite * (1.0 - tolerance);
        if sum.magnitude.is_infinite() || may_overflow(self.largest_factor) {
            return true;
        }
        let right = sum.value / self.divisor;
        if found.is_finite() {
            (found - right).abs() <= tolerance * sum.magnitude / self.divisor + smallest_normal
        } else {
            // If a row's total is NaN, NumPy turns the row's zeros into NaN too, while Scanpy on a
            // sparse matrix does not. So with such a row, NaN is accepted in any column.
            let nan = found.is_nan() && (right.is_nan() || self.nan_total);
            nan || found.to_bits() == right.to_bits() || may_overflow(sum.magnitude)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum_of(terms: &[f64]) -> Expected {
        let mut sum = Sum::default();
        for &term in terms {
            sum.add(term);
        }
        Expected {
            sums: vec![sum],
            divisor: 1.0,
            ..Expected::default()
        }
    }

    #[test]
    fn every_order_of_summing_passes() {
        let fill = 9.969_21e36;
        let big = f64::from(f32::MAX);
        let orders: [(&[f64], &[f64]); 4] = [
            (
                &[big, big, -big, -big],
                &[0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN],
            ),
            (&[f64::MAX, f64::MAX, -f64::MAX], &[f64::MAX, f64::INFINITY]),
            (&[fill, 3.0, -fill], &[0.0, 3.0]),
            (&[f64::INFINITY, 1.0], &[f64::INFINITY]),
        ];
        for (terms, results) in orders {
            for &result in results {
                sum_of(terms).check(&[result], true).unwrap();
            }
        }
    }

    #[test]
    fn what_no_order_gives_fails() {
        let big = f64::from(f32::MAX);
        let wrong: [(&[f64], f64); 6] = [
            (&[1.0, 2.0], f64::NAN),
            (&[1.0, 2.0], 3.001),
            (&[1.0, f64::NAN], 1.0),
            (&[f64::INFINITY, 1.0], f64::NAN),
            (&[f64::INFINITY, 1.0], f64::NEG_INFINITY),
            (&[big, big, -big, -big], f64::NAN),
        ];
        for (terms, result) in wrong {
            assert!(
                sum_of(terms).check(&[result], false).is_err(),
                "{result} for {terms:?}"
            );
        }
    }

    #[test]
    fn only_a_result_that_need_not_be_finite_proves_nothing() {
        assert!(
            sum_of(&[1.0, f64::NAN]).proves_nothing() && sum_of(&[f64::INFINITY]).proves_nothing()
        );
        assert!(!sum_of(&[1.0, 9.969_21e36]).proves_nothing());
    }
}
