//! Splits a series of positive values into levels.

use crate::stats::median;

/// Two levels are told apart only if one is at least this many times the other.
pub(super) const THRESHOLD: f64 = 1.05;
/// With fewer values than this, nothing says how noisy they are.
pub(super) const FEWEST: usize = 6;
/// A busy machine seldom slows a run by this factor, so the newest results need no others to confirm it.
pub(super) const JUMP: f64 = 2.0;
/// No time repeats better than this, however alike a few of them happen to be.
const LEAST_NOISE: f64 = 0.005;

/// A stretch of values that are alike. It ends where the next one starts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    pub start: usize,
    pub value: f64,
}

/// The levels of a count. It has no noise, so one value can be a level.
pub(super) fn exact(values: &[f64]) -> Vec<Level> {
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

/// The levels of a time: those that last, and a jump in the newest few results.
pub(super) fn of_times(values: &[f64]) -> Vec<Level> {
    let mut levels = noisy(values);
    let from = levels.last().map_or(0, |level| level.start);
    let jump =
        (values.len().saturating_sub(FEWEST).max(from + 1)..values.len()).find_map(|start| {
            let [before, after] =
                [&values[from..start], &values[start..]].map(|part| median(part.iter().copied()));
            let (before, after) = (before?, after?);
            let is_jump = values[start..].iter().all(|&value| value >= before * JUMP);
            is_jump.then_some([
                Level {
                    start: from,
                    value: before,
                },
                Level {
                    start,
                    value: after,
                },
            ])
        });
    if let Some(jump) = jump {
        levels.pop();
        levels.extend(jump);
    }
    levels
}

/// The levels that last: the least-squares fit to the times' logarithms, where each step has a price
/// that follows the noise. A level needs two values, so one slow run is no step.
pub(super) fn noisy(values: &[f64]) -> Vec<Level> {
    let n = values.len();
    if n < FEWEST {
        return Vec::new();
    }
    let mut logs: Vec<f64> = values.iter().map(|value| value.ln()).collect();
    let noise = noise(&logs);
    despike(&mut logs, noise);
    // The second term allows for a short series, whose noise is itself only roughly known.
    let price = noise * noise * (5.0 * (n as f64).ln() + 400.0 / n as f64);

    let mut sums = vec![0.0; n + 1];
    for (at, log) in logs.iter().enumerate() {
        sums[at + 1] = sums[at] + log - logs[0];
    }
    // For each prefix: the cost of its best fit, less a constant, and where that fit's last level starts.
    let mut best = vec![(f64::INFINITY, 0); n + 1];
    best[0].0 = 0.0;
    for end in 2..=n {
        for start in 0..=end - 2 {
            let sum = sums[end] - sums[start];
            let cost = best[start].0 + price - sum * sum / (end - start) as f64;
            if cost < best[end].0 {
                best[end] = (cost, start);
            }
        }
    }
    let mut edges: Vec<usize> =
        std::iter::successors(Some(n), |&end| (end > 0).then(|| best[end].1)).collect();
    edges.reverse();

    loop {
        let level = |edge: &[usize]| Level {
            start: edge[0],
            value: median(values[edge[0]..edge[1]].iter().copied()).unwrap_or(0.0),
        };
        let levels: Vec<Level> = edges.windows(2).map(level).collect();
        let heights = levels
            .windows(2)
            .map(|pair| (pair[1].value / pair[0].value).ln().abs());
        match heights.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((at, height)) if height < THRESHOLD.ln() => edges.remove(at + 1),
            _ => return levels,
        };
    }
}

/// The spread of the values around their level, from the differences between neighbours, which a
/// few steps and spikes do not move.
fn noise(logs: &[f64]) -> f64 {
    let mut jumps: Vec<f64> = logs
        .windows(2)
        .map(|pair| (pair[1] - pair[0]).abs())
        .collect();
    jumps.sort_by(f64::total_cmp);
    // Under normal noise, three quarters of the jumps are below 1.63 standard deviations.
    (jumps[jumps.len() * 3 / 4] / 1.63).max(LEAST_NOISE)
}

/// Replaces each value that stands far from both of its neighbours, on the same side.
fn despike(logs: &mut [f64], noise: f64) {
    let last = logs.len() - 1;
    for at in 0..=last {
        let centre = at.clamp(1, last - 1);
        let middle = median(logs[centre - 1..=centre + 1].iter().copied()).unwrap_or(logs[at]);
        if (logs[at] - middle).abs() > 2.5 * noise {
            logs[at] = middle;
        }
    }
}
