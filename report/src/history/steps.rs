//! Change-point detection for a history: splits a series of positive values into *levels*, which
//! are stretches of similar values. A *step* lies between two levels.
//!
//! A *history* follows one measurement, such as a layout's read time, across saved results. A
//! series has one value for each result, oldest first. For example, the times 10, 11, 10, 20, 21,
//! 20 have two levels, with a step before the fourth value.

use crate::stats::median;

/// Two levels are told apart only if one is at least this many times the other.
pub(super) const THRESHOLD: f64 = 1.05;
/// The noise between runs that is usual on a shared machine, as a fraction of a value. A short
/// series says little about its own noise, so the estimate starts from this.
const USUAL_NOISE: f64 = 0.07;
/// How many of a series' own differences count as much as [`USUAL_NOISE`] does.
const WEIGHT_OF_USUAL_NOISE: f64 = 10.0;
/// Under normal noise, the smaller three quarters of the differences between neighbours have a mean
/// square of this many variances.
const SMALLER_JUMPS_IN_VARIANCES: f64 = 0.74;
/// A step is found nine times in ten if it is this many standard errors above the least that counts.
/// With known noise that would be 1.28. The rest allows for the error of its estimate.
const NINE_IN_TEN: f64 = 2.0;
/// A value is an outlier if it is more than this many standard deviations from the values nearby.
const OUTLIER_DEVIATIONS: f64 = 2.5;

/// A stretch of values that are alike. It ends where the next one starts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    /// The index of the level's first value.
    pub start: usize,
    /// The level's typical value.
    pub value: f64,
    /// The standard error of that value, as a fraction of it.
    pub error: f64,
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
            levels.push(Level {
                start,
                value,
                error: 0.0,
            });
        }
    }
    levels
}

/// Returns the levels of a series of times. These are the lasting levels, and one more at each end
/// where a single time shows a slowdown: the oldest is much lower than those after it, or the newest
/// much higher than those before. With `must_last`, there are only the lasting ones.
pub(super) fn of_times(values: &[f64], must_last: bool) -> Vec<Level> {
    let n = values.len();
    if n < 2 {
        return Vec::new();
    }
    let logs: Vec<f64> = values.iter().map(|value| value.ln()).collect();
    let noise = noise(&logs);
    let mut boundaries = lasting_boundaries(&logs, noise);
    // How far one time lies above the median of some others, beyond what noise explains.
    let stands_out = |sign: f64, one: f64, others: &[f64]| {
        let least = noise * (evidence(n) * (1.0 + 1.0 / others.len() as f64)).sqrt();
        median(others.iter().copied()).is_some_and(|middle| sign * (one - middle) > least)
    };
    let last_start = boundaries[boundaries.len() - 2];
    if !must_last && stands_out(1.0, logs[n - 1], &logs[last_start..n - 1]) {
        boundaries.insert(boundaries.len() - 1, n - 1);
    }
    if !must_last && stands_out(-1.0, logs[0], &logs[1..boundaries[1]]) {
        boundaries.insert(1, 1);
    }

    // Merge neighbouring levels, the closest first, until every step reaches the threshold.
    loop {
        let level = |edge: &[usize]| Level {
            start: edge[0],
            value: median(values[edge[0]..edge[1]].iter().copied()).unwrap_or(0.0),
            error: noise / ((edge[1] - edge[0]) as f64).sqrt(),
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

/// Returns the factor of the smallest slowdown that is found nine times in ten, if only the newest
/// two of these times show it. There must be at least two times.
pub(super) fn smallest_step(values: &[f64]) -> f64 {
    let n = values.len();
    let logs: Vec<f64> = values.iter().map(|value| value.ln()).collect();
    let after = if n < 4 { 1 } else { 2 };
    let error = noise(&logs) * (1.0 / after as f64 + 1.0 / (n - after) as f64).sqrt();
    (error * (evidence(n).sqrt() + NINE_IN_TEN)).exp()
}

/// Returns how much better a fit must get from one more level, in multiples of the noise's variance.
/// It grows with the number of values, since a longer series has more places where noise can look
/// like a step. The constants keep false steps under 1% in the tests' simulated histories.
fn evidence(values: usize) -> f64 {
    8.0 + 4.0 * (values as f64).ln()
}

/// Returns the index at which each lasting level starts, and last the number of values.
///
/// The levels are a least-squares fit to the values' logarithms. More steps always fit better, so
/// each level adds a penalty to the fit's cost, and the penalty grows with the noise. A level needs
/// two values, so one slow run is no step.
fn lasting_boundaries(logs: &[f64], noise: f64) -> Vec<usize> {
    let n = logs.len();
    let mut logs = logs.to_vec();
    replace_outliers(&mut logs, noise);
    let penalty = noise * noise * evidence(n);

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
    boundaries
}

/// Estimates the standard deviation of the values around their level. It uses the smaller
/// differences between neighbours, so that a few steps and spikes do not affect it.
fn noise(logs: &[f64]) -> f64 {
    let mut squares: Vec<f64> = logs
        .windows(2)
        .map(|pair| (pair[1] - pair[0]).powi(2))
        .collect();
    squares.sort_by(f64::total_cmp);
    squares.truncate(squares.len() * 3 / 4);
    let own = squares.iter().sum::<f64>() / SMALLER_JUMPS_IN_VARIANCES;
    let usual = WEIGHT_OF_USUAL_NOISE * USUAL_NOISE * USUAL_NOISE;
    ((own + usual) / (squares.len() as f64 + WEIGHT_OF_USUAL_NOISE)).sqrt()
}

/// Replaces each outlier by the median of itself and its two neighbours, so that one stray result
/// does not distort the fit. The first and the last value use the three values at their end of the
/// series.
fn replace_outliers(logs: &mut [f64], noise: f64) {
    if logs.len() < 3 {
        return;
    }
    let last = logs.len() - 1;
    for at in 0..=last {
        let centre = at.clamp(1, last - 1);
        let middle = median(logs[centre - 1..=centre + 1].iter().copied()).unwrap_or(logs[at]);
        if (logs[at] - middle).abs() > OUTLIER_DEVIATIONS * noise {
            logs[at] = middle;
        }
    }
}
