//! Compares open time and peak memory for the regression gate. Both are noisy and often tiny, so a
//! change counts only if it is large and stands clear of both sides' spread.
//!
//! The *regression gate* (`chunkbench compare`) fails if a new case is worse than the same case in
//! the *base*, the version before the change. A *side* is the base or the new case, and a *sample*
//! is one measurement of it.
//!
//! Two cases *took turns* if one run timed them alternately, so that a busy machine slowed both
//! alike. The *threshold* is the highest ratio of new to base that passes the gate.

use super::change::{Change, Finding};
use crate::figure::Figure;
use crate::stats::{Ratio, median, median_interval};
use chunkbench_model::record::Case;
use chunkbench_model::units::MIB;

/// The least change in open time that counts, in seconds. Smaller ones come from the scheduler.
pub(super) const LEAST_OPEN_S: f64 = 1e-3;
/// The least change in peak memory that counts, in bytes. Smaller ones come from the allocator.
pub(super) const LEAST_MEMORY: u64 = 16 * MIB;
/// The least ratio of open times that counts, unless both sides took turns for 6 rounds. A busy
/// machine can double a time.
pub(super) const UNPAIRED_OPEN_RATIO: f64 = 3.0;
/// The fewest samples of open time that are judged. One or two slow opens may be stalls.
pub(super) const FEWEST_OPENS: usize = 3;

/// The median of one side's open times or peak memory, and how far noise may have moved that
/// median.
struct Spread {
    median: f64,
    /// The median's 95% interval as (low, high), or the lowest and the highest sample if there are
    /// too few samples for an interval.
    range: (f64, f64),
    /// Whether `range` is the 95% interval.
    has_interval: bool,
}

impl Spread {
    /// Sums up a case's open times or peak memory, or returns `None` if it has too few samples.
    fn of(figure: Figure, case: &Case) -> Option<Self> {
        let samples = case.samples.iter();
        let values: Vec<f64> = match figure {
            Figure::Open => samples.filter_map(|sample| sample.open_s).collect(),
            _ => samples
                .filter_map(|sample| Some(sample.peak_rss_mb? * MIB as f64))
                .collect(),
        };
        if figure == Figure::Open && values.len() < FEWEST_OPENS {
            return None;
        }
        let values = || values.iter().copied();
        let interval = median_interval(values());
        let lowest = values().reduce(f64::min)?;
        let highest = values().reduce(f64::max)?;
        Some(Self {
            median: median(values())?,
            range: interval.unwrap_or((lowest, highest)),
            has_interval: interval.is_some(),
        })
    }
}

/// Returns how a figure of [`Figure::OVERHEADS`] moved, if both sides have enough samples of it.
/// `took_turns` says whether the two cases were timed in the same rounds of one run.
pub(super) fn change(
    figure: Figure,
    base: &Case,
    new: &Case,
    took_turns: bool,
    threshold: f64,
) -> Option<Change> {
    let base = Spread::of(figure, base)?;
    let new = Spread::of(figure, new)?;
    let is_open = figure == Figure::Open;
    let is_paired = took_turns && base.has_interval && new.has_interval;
    let least_ratio = if is_open && !is_paired {
        threshold.max(UNPAIRED_OPEN_RATIO)
    } else {
        threshold
    };
    let least_difference = if is_open {
        LEAST_OPEN_S
    } else {
        LEAST_MEMORY as f64
    };
    // Even the low end of `a` must exceed the high end of `b`, by both the ratio and the
    // difference.
    let is_clearly_above = |a: &Spread, b: &Spread| {
        let (low, _) = a.range;
        let (_, high) = b.range;
        low > (high * least_ratio).max(high + least_difference)
    };
    let finding = if is_clearly_above(&new, &base) {
        Finding::Worse
    } else if is_clearly_above(&base, &new) {
        Finding::Better
    } else {
        Finding::Same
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
