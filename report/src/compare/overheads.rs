//! Open time and peak memory. Both are noisy and often tiny, so a change counts only if it is large
//! and stands clear of both sides' spread.

use super::Finding;
use super::figures::{Change, Figure};
use crate::stats::{Ratio, median, median_interval};
use chunkbench_model::record::Case;
use chunkbench_model::units::MIB;

/// Smaller changes come from the scheduler and the allocator, whatever share of the whole they are.
pub(super) const LEAST_OPEN_S: f64 = 1e-3;
pub(super) const LEAST_MEMORY: u64 = 16 * MIB;
/// The least ratio of open times that did not take turns for 6 rounds: a busy machine can double a time.
pub(super) const UNPAIRED_OPEN: f64 = 3.0;
/// One or two slow opens may be stalls of the machine.
pub(super) const FEWEST_OPENS: usize = 3;

/// One side's samples of a figure.
struct Spread {
    median: f64,
    /// The median's 95% interval, or the whole range if there are too few samples for that.
    range: (f64, f64),
    has_interval: bool,
}

impl Spread {
    fn of(figure: Figure, case: &Case) -> Option<Self> {
        let samples = case.samples.iter();
        let (values, fewest): (Vec<f64>, _) = match figure {
            Figure::Open => (
                samples.filter_map(|sample| sample.open_s).collect(),
                FEWEST_OPENS,
            ),
            _ => (
                samples
                    .filter_map(|sample| Some(sample.peak_rss_mb? * MIB as f64))
                    .collect(),
                1,
            ),
        };
        let values = || values.iter().copied();
        let interval = median_interval(values());
        let range = interval.or(values().reduce(f64::min).zip(values().reduce(f64::max)))?;
        let spread = Self {
            median: median(values())?,
            range,
            has_interval: interval.is_some(),
        };
        (values().len() >= fewest).then_some(spread)
    }
}

/// How a figure of [`Figure::OVERHEADS`] moved, if both sides have enough samples of it.
pub(super) fn change(
    figure: Figure,
    base: &Case,
    new: &Case,
    took_turns: bool,
    threshold: f64,
) -> Option<Change> {
    let (base, new) = (Spread::of(figure, base)?, Spread::of(figure, new)?);
    let (times, least) = match figure {
        Figure::Open if took_turns && base.has_interval && new.has_interval => {
            (threshold, LEAST_OPEN_S)
        }
        Figure::Open => (threshold.max(UNPAIRED_OPEN), LEAST_OPEN_S),
        _ => (threshold, LEAST_MEMORY as f64),
    };
    let is_above = |a: &Spread, b: &Spread| a.range.0 > (b.range.1 * times).max(b.range.1 + least);
    let finding = match (is_above(&new, &base), is_above(&base, &new)) {
        (true, _) => Finding::Worse,
        (_, true) => Finding::Better,
        _ => Finding::Same,
    };
    let ratio = Ratio::of(base.median, new.median);
    Some(Change {
        figure,
        base: base.median,
        new: new.median,
        ratio,
        logs: Vec::new(),
        finding,
    })
}
