//! Change-point detection for a history: splits a series of positive values into *levels*, which
//! are stretches of similar values. A *step* lies between two levels.
//!
//! A *history* follows one measurement, such as a layout's read time, across saved results. A
//! series has one value for each result, oldest first. For example, the times 10, 11, 10, 20, 21,
//! 20 have two levels, with a step before the fourth value.

use crate::stats::median;

/// Two levels are told apart only if one is at least this many times the other.
pub(super) const THRESHOLD: f64 = 1.05;
/// The fewest values from which the noise can be estimated.
pub(super) const FEWEST_VALUES: usize = 6;
/// A slowdown by this factor needs no later results to confirm it, since a busy machine seldom
/// causes one.
pub(super) const JUMP_FACTOR: f64 = 2.0;
/// The least noise that is assumed, as a fraction of a value. A few times may be nearly equal by
/// luck, and without this floor any tiny change after them would look like a step.
const LEAST_NOISE: f64 = 0.005;
/// A value is an outlier if it is more than this many standard deviations from the values nearby.
const OUTLIER_DEVIATIONS: f64 = 2.5;

/// A stretch of values that are alike. It ends where the next one starts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    /// The index of the level's first value.
    pub start: usize,
    /// The level's typical value.
    pub value: f64,
}

/// Returns the levels of a count, such as requests. A count has no noise, so one value can be a
/// level.
pub(super) fn of_counts(values: &[f64]) -> Vec<Level> {
    let mut levels: Vec<Level> = Vec::new();
    for (start, &value) in values.iter().enumerate() {
        if levels
            .last()
            .is_none_or(|last| (value / last.value).ln().abs() >= THRESHOLD.ln())
        {
            levels.push(Level { start, value });
        }
    }
    levels
}

/// Returns the levels of a series of times. These are the lasting levels that [`noisy`] finds, and
/// one more if the newest few times are all at least [`JUMP_FACTOR`] times the level before them.
pub(super) fn of_times(values: &[f64]) -> Vec<Level> {
    let mut levels = noisy(values);
    let last_level_start = levels.last().map_or(0, |level| level.start);
    // Try each of the newest few values as the start of a jump. At least one value of the last
    // level must stay before the jump, hence `+ 1`.
    let newest_few_start = values.len().saturating_sub(FEWEST_VALUES);
    for start in newest_few_start.max(last_level_start + 1)..values.len() {
        let before = median(values[last_level_start..start].iter().copied());
        let after = median(values[start..].iter().copied());
        if let (Some(before), Some(after)) = (before, after)
            && values[start..]
                .iter()
                .all(|&value| value >= before * JUMP_FACTOR)
        {
            // Split the last level in two at the jump.
            levels.pop();
            levels.push(Level {
                start: last_level_start,
                value: before,
            });
            levels.push(Level {
                start,
                value: after,
            });
            break;
        }
    }
    levels
}

/// Returns the lasting levels of noisy values, or no level if there are under [`FEWEST_VALUES`].
///
/// The levels are a least-squares fit to the values' logarithms. More steps always fit better, so
/// each level adds a penalty to the fit's cost, and the penalty grows with the noise. A level needs
/// two values, so one slow run is no step.
pub(super) fn noisy(values: &[f64]) -> Vec<Level> {
    let n = values.len();
    if n < FEWEST_VALUES {
        return Vec::new();
    }
    let mut logs: Vec<f64> = values.iter().map(|value| value.ln()).collect();
    let noise = noise(&logs);
    replace_outliers(&mut logs, noise);
    // The cost of one more level, in multiples of the noise's variance. The term `5 ln n` grows
    // with the series, since a longer series has more places where noise can look like a step. The
    // term `400 / n` allows for a short series, whose noise is itself only roughly known.
    let penalty = noise * noise * (5.0 * (n as f64).ln() + 400.0 / n as f64);

    // `sums[i]` is the sum of the first `i` logarithms, each taken relative to the first one.
    let mut sums = vec![0.0; n + 1];
    for (at, log) in logs.iter().enumerate() {
        sums[at + 1] = sums[at] + log - logs[0];
    }
    // Dynamic programming over the first `end` values. `best_cost[end]` is the cost of their best
    // fit, up to a constant. The last level of that fit starts at `last_start[end]`.
    let mut best_cost = vec![f64::INFINITY; n + 1];
    let mut last_start = vec![0; n + 1];
    best_cost[0] = 0.0;
    for end in 2..=n {
        for start in 0..=end - 2 {
            let sum = sums[end] - sums[start];
            // A level's squared error is its sum of squares minus `sum * sum / length`. The sums of
            // squares add up to the same constant in every fit, so they are left out.
            let cost = best_cost[start] + penalty - sum * sum / (end - start) as f64;
            if cost < best_cost[end] {
                best_cost[end] = cost;
                last_start[end] = start;
            }
        }
    }
    // Walk back through the best fit, to list where each level starts and where the last one ends.
    let mut boundaries = vec![n];
    let mut end = n;
    while end > 0 {
        end = last_start[end];
        boundaries.push(end);
    }
    boundaries.reverse();

    // Merge neighbouring levels, the closest first, until every step reaches the threshold.
    loop {
        let level = |edge: &[usize]| Level {
            start: edge[0],
            value: median(values[edge[0]..edge[1]].iter().copied()).unwrap_or(0.0),
        };
        let levels: Vec<Level> = boundaries.windows(2).map(level).collect();
        let heights = levels
            .windows(2)
            .map(|pair| (pair[1].value / pair[0].value).ln().abs());
        match heights.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((at, height)) if height < THRESHOLD.ln() => boundaries.remove(at + 1),
            _ => return levels,
        };
    }
}

/// Estimates the standard deviation of the values around their level. It uses the differences
/// between neighbours, so that a few steps and spikes do not affect it.
fn noise(logs: &[f64]) -> f64 {
    let mut jumps: Vec<f64> = logs
        .windows(2)
        .map(|pair| (pair[1] - pair[0]).abs())
        .collect();
    jumps.sort_by(f64::total_cmp);
    // Under normal noise, three quarters of the jumps are below 1.63 standard deviations.
    (jumps[jumps.len() * 3 / 4] / 1.63).max(LEAST_NOISE)
}

/// Replaces each outlier by the median of itself and its two neighbours, so that one stray result
/// does not distort the fit. The first and the last value use the three values at their end of the
/// series.
fn replace_outliers(logs: &mut [f64], noise: f64) {
    let last = logs.len() - 1;
    for at in 0..=last {
        let centre = at.clamp(1, last - 1);
        let middle = median(logs[centre - 1..=centre + 1].iter().copied()).unwrap_or(logs[at]);
        if (logs[at] - middle).abs() > OUTLIER_DEVIATIONS * noise {
            logs[at] = middle;
        }
    }
}
