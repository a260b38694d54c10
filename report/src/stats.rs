//! Statistics that assume nothing about how times are distributed.
//!
//! A run times its cases in *rounds*, in each of which every case runs once. Two times from the
//! same round form a *pair*. A busy machine slows both times of a pair alike, so ratios within
//! pairs are steadier than the times themselves.

/// Returns the median, or `None` if there are no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let sorted = sorted(values);
    let upper = *sorted.get(sorted.len() / 2)?;
    // With an odd number of values, both indices point at the middle value.
    Some(f64::midpoint(sorted[(sorted.len() - 1) / 2], upper))
}

/// Returns how far the median of some times may be off by noise, as a natural logarithm. It is
/// about half of the 95% interval, and unlike [`median_interval`] it exists for any number of
/// times.
pub fn median_error(times: &[f64]) -> f64 {
    /// The factor that turns the median absolute deviation into half of the median's 95% interval.
    /// The result holds for a single time, and shrinks with the square root of their number.
    const DEVIATION_TO_INTERVAL: f64 = 3.6;
    /// The error of a single time, about 8%, that is assumed if there are fewer than 3 times.
    const ASSUMED_ERROR: f64 = 0.08;
    let middle = median(times.iter().copied()).unwrap_or_default();
    let error_of_one = match median(times.iter().map(|time| (time / middle).ln().abs())) {
        Some(deviation) if times.len() >= 3 => deviation * DEVIATION_TO_INTERVAL,
        _ => ASSUMED_ERROR,
    };
    error_of_one / (times.len() as f64).sqrt()
}

/// Returns the values in ascending order.
fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values
}

/// Returns the chances of at most 0, 1, 2, ... heads in `n` tosses of a fair coin.
fn binomial_tails(n: usize) -> impl Iterator<Item = f64> {
    // `ln_term` is the logarithm of the chance of exactly `k` heads, and `total` is the running sum
    // of those chances. The logarithm is needed since the first chance, 2^-n, underflows for large
    // `n`.
    (0..=n).scan((n as f64 * 0.5f64.ln(), 0.0), move |(ln_term, total), k| {
        *total += ln_term.exp();
        *ln_term += ((n - k) as f64 / (k + 1) as f64).ln();
        Some(total.min(1.0))
    })
}

/// Returns the p-value of the one-sided sign test. One side was the higher in `above` of `n` pairs.
/// The p-value is the chance of that many or more, if each pair were a coin toss.
pub(crate) fn sign_test(above: usize, n: usize) -> f64 {
    binomial_tails(n)
        .nth(n.saturating_sub(above))
        .unwrap_or(1.0)
}

/// Returns the chance that `n` values all lie above `n` others from the same distribution: one in
/// "2n choose n".
pub(crate) fn no_overlap_test(n: usize) -> f64 {
    (1..=n).map(|k| k as f64 / (n + k) as f64).product()
}

/// Returns an interval between two of the values that holds their true median with a chance of at
/// least 95%. It needs 6 values.
pub(crate) fn median_interval(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    median_interval_at(values, 0.95)
}

/// Returns an interval between two of the values that holds their true median with at least this
/// chance.
pub(crate) fn median_interval_at(
    values: impl IntoIterator<Item = f64>,
    chance: f64,
) -> Option<(f64, f64)> {
    let sorted = sorted(values);
    // The number of values below the true median is like the number of heads in coin tosses. Drop
    // as many values from each end as keeps the chance of a miss on that side within half of
    // `1 - chance`. If even the whole range misses too often, there is no interval.
    let dropped = binomial_tails(sorted.len())
        .take_while(|&tail| tail <= (1.0 - chance) / 2.0)
        .count()
        .checked_sub(1)?;
    Some((sorted[dropped], sorted[sorted.len() - 1 - dropped]))
}

/// Returns for each test whether it stays significant at `level` after Holm's correction.
///
/// Among many tests, some look significant by luck. The correction keeps the chance of any false
/// finding, over all tests together, within `level`.
pub(crate) fn holm(p_values: &[f64], level: f64) -> Vec<bool> {
    step_down(p_values, level, |undecided| undecided)
}

/// Returns for each test whether it stays significant in Holm's step-down procedure.
///
/// The tests are taken from the smallest p-value up. Each p-value is multiplied by a factor, and
/// must then be at most `level`. The first test that fails ends the procedure. `comparisons`
/// computes the factor from the number of tests that are still undecided.
pub(crate) fn step_down(
    p_values: &[f64],
    level: f64,
    comparisons: impl Fn(usize) -> usize,
) -> Vec<bool> {
    let mut order: Vec<usize> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let mut significant = vec![false; order.len()];
    for (rank, &test) in order.iter().enumerate() {
        if p_values[test] * comparisons(order.len() - rank) as f64 > level {
            break;
        }
        significant[test] = true;
    }
    significant
}

/// Returns the fewest pairs with which one of `tests` sign tests can be significant at `level`.
///
/// The smallest p-value that `n` pairs can give is 2^-n, which must be at most `level / tests`.
pub(crate) fn rounds_needed(tests: usize, level: f64) -> usize {
    (tests.max(1) as f64 / level).log2().ceil() as usize
}

/// Returns the logarithm of `a / b` in each round that both have. Each side is a list of (round,
/// seconds), sorted by round.
pub(crate) fn log_ratios(a: &[(u32, f64)], b: &[(u32, f64)]) -> Vec<f64> {
    let partner = |round| {
        b.binary_search_by_key(&round, |&(round, _)| round)
            .ok()
            .map(|at| b[at].1)
    };
    let ratios = a
        .iter()
        .filter_map(|&(round, time)| Some((time / partner(round)?).ln()));
    ratios.filter(|ratio| ratio.is_finite()).collect()
}

/// One measurement divided by another, such as a speed-up, with how certain the quotient is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio {
    /// The median of the paired ratios, or else the ratio of the medians.
    pub value: f64,
    /// The 95% confidence interval of `value`, as (low, high). It is `None` with fewer than 6
    /// pairs.
    pub interval: Option<(f64, f64)>,
    /// Whether both sides took turns in the same rounds.
    pub paired: bool,
}

impl Ratio {
    /// Returns `new / base` for two single numbers, such as request counts. It is 1 if both are
    /// zero.
    pub fn of(base: f64, new: f64) -> Self {
        Self {
            value: if base > 0.0 || new > 0.0 {
                new / base
            } else {
                1.0
            },
            interval: None,
            paired: false,
        }
    }

    /// Returns the ratio the other way round.
    #[must_use]
    pub fn inverse(self) -> Self {
        Self {
            value: self.value.recip(),
            interval: self.interval.map(|(low, high)| (high.recip(), low.recip())),
            ..self
        }
    }

    /// Returns a paired ratio from the logarithm of each round's ratio, if there is any round.
    pub(crate) fn from_logs(logs: &[f64]) -> Option<Self> {
        let interval =
            median_interval(logs.iter().copied()).map(|(low, high)| (low.exp(), high.exp()));
        Some(Self {
            value: median(logs.iter().copied())?.exp(),
            interval,
            paired: true,
        })
    }

    /// Returns the median of `a` divided by the median of `b`, for times that share no round. Each
    /// side is a list of (round, seconds). Returns `None` if a side is empty or the ratio is not
    /// finite.
    pub(crate) fn unpaired(a: &[(u32, f64)], b: &[(u32, f64)]) -> Option<Self> {
        let middle = |times: &[(u32, f64)]| median(times.iter().map(|&(_, time)| time));
        let value = middle(a)? / middle(b)?;
        value.is_finite().then_some(Self {
            value,
            interval: None,
            paired: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sign_test_is_the_binomial_tail() {
        // 15 or more heads of 20: (15504 + 4845 + 1140 + 190 + 20 + 1) / 2^20.
        assert!((sign_test(15, 20) - 21700.0 / 1_048_576.0).abs() < 1e-12);
        assert!((sign_test(6, 6) - 1.0 / 64.0).abs() < 1e-12);
        assert!((sign_test(0, 6) - 1.0).abs() < 1e-12);
        assert!((no_overlap_test(8) * 12870.0 - 1.0).abs() < 1e-12);
        assert!((sign_test(2501, 5001) - 0.5).abs() < 1e-6);
    }

    #[test]
    fn intervals_use_the_textbook_ranks() {
        let ranks = |n: u32| median_interval((1..=n).map(f64::from));
        assert_eq!(ranks(5), None);
        assert_eq!(ranks(6), Some((1.0, 6.0)));
        assert_eq!(ranks(20), Some((6.0, 15.0)));
        assert_eq!(ranks(30), Some((10.0, 21.0)));
    }

    #[test]
    fn holm_stops_at_the_first_failure() {
        assert_eq!(holm(&[0.04, 0.01, 0.03], 0.05), [false, true, false]);
        assert_eq!(holm(&[0.04, 0.01, 0.02], 0.05), [true; 3]);
        assert_eq!([rounds_needed(1, 0.05), rounds_needed(8, 0.01)], [5, 10]);
    }

    #[test]
    fn pairing_cancels_drift() {
        let slow: Vec<_> = (0..8)
            .map(|round| (round, 2.0 * f64::from(round + 1)))
            .collect();
        let fast: Vec<_> = (2..10).map(|round| (round, f64::from(round + 1))).collect();
        let Ratio {
            value, interval, ..
        } = Ratio::from_logs(&log_ratios(&slow, &fast)).unwrap();
        let (low, high) = interval.unwrap();
        assert!(
            [value, low, high]
                .iter()
                .all(|ratio| (ratio - 2.0).abs() < 1e-12)
        );
    }

    #[test]
    fn the_median_of_an_even_number_lies_between_the_middle_two() {
        assert_eq!(
            [
                median([9.0, 1.0, 2.0, 4.0]),
                median([9.0, 1.0, 2.0]),
                median([])
            ],
            [Some(3.0), Some(2.0), None]
        );
    }
}
