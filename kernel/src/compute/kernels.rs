//! The inner loops of the workloads: sums, and sums of logarithms. All sums are in float64.
//!
//! The loops are shaped so that the compiler turns them into SIMD instructions, and `vectorised!`
//! compiles each for several instruction sets.
//!
//! A *workload* is a pattern of reads with a computation on the values. `T::raw` views bytes as
//! values of the array's type, and `T::widen` converts such a value to `f64`.

use chunkbench_model::dtype::Element;
use chunkbench_storage::array::Rows;
use chunkbench_storage::vectorised;

/// How many independent partial sums [`sum_of`] keeps. The compiler may not reorder additions of
/// floats, so it could not vectorise a single running sum.
const LANES: usize = 32;
/// How many rows share one logarithm in [`add_log1p`]. Their values are multiplied as the factors
/// of one product, since a multiplication is much cheaper than a logarithm.
const FACTORS: usize = 8;
/// The largest total that the normalising workload may scale a row to. [`add_log1p`] multiplies
/// [`FACTORS`] scaled values, and 1e30 to the power of 8 still fits in an `f64`.
pub(crate) const MAX_TARGET_SUM: f64 = 1e30;

/// Returns the sum of some values. It is inlined into the vectorised loops below, whereas [`sum`]
/// is the entry point for other files.
#[expect(
    clippy::inline_always,
    reason = "it must be compiled for its caller's instruction set"
)]
#[inline(always)]
fn sum_of<T: Element>(values: &[T::Raw]) -> f64 {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut total = rest.iter().fold(0.0, |total, &raw| total + T::widen(raw));
    if !groups.is_empty() {
        let mut lanes = [0.0; LANES];
        for group in groups {
            for lane in 0..LANES {
                lanes[lane] += T::widen(group[lane]);
            }
        }
        // The partial sums are added up four at a time.
        let quarter = LANES / 4;
        for lane in 0..quarter {
            total += (lanes[lane] + lanes[lane + quarter])
                + (lanes[lane + 2 * quarter] + lanes[lane + 3 * quarter]);
        }
    }
    total
}

/// Returns `ln(1 + x)` for `x >= 0`, to a relative error of 1e-11. It has no branch or table, so
/// that it vectorises.
#[expect(
    clippy::inline_always,
    reason = "it must be compiled for its caller's instruction set"
)]
#[inline(always)]
#[expect(
    clippy::many_single_char_names,
    reason = "they are the names in the formulas"
)]
pub(super) fn log1p(x: f64) -> f64 {
    // Write 1 + x as 2^k (1 + f), with 1 + f between the square roots of 1/2 and 2. Then ln(1 + x)
    // = k ln(2) + ln(1 + f). The exponent of an `f64` starts at bit 52, so shifting by 52 extracts
    // k, and subtracting `k << 52` divides by 2^k.
    let bits = (1.0 + x).to_bits();
    let k = bits.wrapping_sub(std::f64::consts::FRAC_1_SQRT_2.to_bits()) >> 52;
    let f = if k == 0 {
        x
    } else {
        f64::from_bits(bits.wrapping_sub(k << 52)) - 1.0
    };
    // With s = f / (2 + f), ln(1 + f) = 2 atanh(s) = s (2 + 2/3 s^2 + 2/5 s^4 + ...). `series` is
    // the bracket, up to the term in s^12.
    let s = f / (2.0 + f);
    let z = s * s;
    let z2 = z * z;
    let series = (2.0 + z * (2.0 / 3.0))
        + z2 * ((0.4 + z * (2.0 / 7.0))
            + z2 * ((2.0 / 9.0 + z * (2.0 / 11.0)) + z2 * (2.0 / 13.0)));
    // This converts k to a float, since not every instruction set has an instruction for 64-bit
    // integers. Putting k into the low bits of the float 2^52 gives 2^52 + k, from which 2^52 is
    // subtracted.
    let big = (1u64 << 52) as f64;
    let k = f64::from_bits(big.to_bits() | k) - big;
    // `x * 0.0` is zero for any finite x, and makes the result NaN if x is NaN.
    k * std::f64::consts::LN_2 + s * series + x * 0.0
}

/// Returns `(1 + a)(1 + b) - 1`, whose `log1p` is the sum of those of `a` and `b`. This form keeps
/// its precision for tiny values that are not negative.
#[inline]
fn combine(a: f64, b: f64) -> f64 {
    (a + b) + a * b
}

vectorised! {
    /// Returns the sum of the values in `bytes`.
    pub(super) fn sum<T: Element>(bytes: &[u8]) -> f64 {
        sum_of::<T>(T::raw(bytes))
    }

    /// Adds each value of `run` to `out`. Its index there is `at + row * row_step + column *
    /// column_step`, with those fields of `run`.
    pub(super) fn add_rows<T: Element>(run: &Rows, out: &mut [f64]) {
        let out = &mut out[run.at..];
        let len = run.width / T::SIZE;
        match (run.row_step, run.column_step) {
            // All values go to one sum, and the rows have no gaps between them.
            (0, 0) if run.stride == run.width => {
                out[0] += sum_of::<T>(T::raw(&run.bytes[..run.count * run.width]));
            }
            // Each row goes to one sum.
            (step, 0) => {
                for row in 0..run.count {
                    out[row * step] += sum_of::<T>(T::raw(run.row(row)));
                }
            }
            // Each row is added to a row of sums.
            (step, 1) => {
                // Rows that go to the same place are added four at a time, which saves most loads
                // and stores.
                let fours = if step == 0 { run.count / 4 * 4 } else { 0 };
                for row in (0..fours).step_by(4) {
                    let values = |next: usize| &T::raw(run.row(row + next))[..len];
                    let out = &mut out[..len];
                    let first = values(0);
                    let second = values(1);
                    let third = values(2);
                    let fourth = values(3);
                    for at in 0..len {
                        out[at] += (T::widen(first[at]) + T::widen(second[at]))
                            + (T::widen(third[at]) + T::widen(fourth[at]));
                    }
                }
                for row in fours..run.count {
                    let out = &mut out[row * step..][..len];
                    for (out, &raw) in out.iter_mut().zip(T::raw(run.row(row))) {
                        *out += T::widen(raw);
                    }
                }
            }
            (row_step, column_step) => {
                for row in 0..run.count {
                    for (column, &raw) in T::raw(run.row(row)).iter().enumerate() {
                        out[row * row_step + column * column_step] += T::widen(raw);
                    }
                }
            }
        }
    }

    /// Multiplies each row by its scale, and adds `log1p` of each product to its column's sum in
    /// `out`. Each row is as long as `out`.
    pub(super) fn add_log1p<T: Element>(rows: &[u8], scales: &[f64], out: &mut [f64]) {
        // A sum of logarithms is the logarithm of a product, so several rows need only one.
        let rows = T::raw(rows);
        let len = out.len();
        let (groups, rest) = scales.as_chunks::<FACTORS>();
        for (rows, scales) in rows.chunks_exact(FACTORS * len).zip(groups) {
            let rows: [&[T::Raw]; FACTORS] = std::array::from_fn(|row| &rows[row * len..][..len]);
            for at in 0..len {
                let x = |row: usize| T::widen(rows[row][at]) * scales[row];
                // The eight rows of the group are combined in pairs, into one argument for `log1p`.
                let first_half = combine(combine(x(0), x(1)), combine(x(2), x(3)));
                let second_half = combine(combine(x(4), x(5)), combine(x(6), x(7)));
                out[at] += log1p(combine(first_half, second_half));
            }
        }
        // The rows that do not fill a group each take a logarithm of their own.
        for (row, &scale) in rows[groups.len() * FACTORS * len..].chunks_exact(len).zip(rest) {
            for (out, &raw) in out.iter_mut().zip(row) {
                *out += log1p(T::widen(raw) * scale);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn log1p_matches_the_standard_one(exponent in prop_oneof![-300.0..300.0f64, -1.0..1.0f64]) {
            let x = 10f64.powf(exponent);
            prop_assert!((super::log1p(x) / x.ln_1p() - 1.0).abs() < 1e-11);
        }
    }

    #[test]
    fn rows_that_share_a_logarithm_give_the_sum_of_their_own() {
        let values: Vec<f64> = (0..19 * 3).map(|at| f64::from(at % 7) / 6.0).collect();
        let bytes: Vec<u8> = values
            .iter()
            .flat_map(|value| value.to_le_bytes())
            .collect();
        for scale in [1e-200, 1e-9, 1.0, 1e4, super::MAX_TARGET_SUM] {
            let mut sums = [0.0; 3];
            super::add_log1p::<f64>(&bytes, &[scale; 19], &mut sums);
            for (column, sum) in sums.iter().enumerate() {
                let expected: f64 = values
                    .iter()
                    .skip(column)
                    .step_by(3)
                    .map(|value| (value * scale).ln_1p())
                    .sum();
                assert!(
                    (sum / expected - 1.0).abs() < 1e-11,
                    "{sum} for {expected} at {scale}"
                );
            }
        }
    }

    #[test]
    fn log1p_keeps_zero_and_nan() {
        assert_eq!(super::log1p(0.0).to_bits(), 0);
        assert!(super::log1p(f64::NAN).is_nan() && super::log1p(-f64::NAN).is_nan());
    }
}
