//! The change in one figure (time, requests, ...) of one case, and what it means for the regression
//! gate.
//!
//! The *regression gate* (`chunkbench compare`) fails if a new case is worse than the same case in
//! the *base*, the version before the change. A *case* is an array's layout with a store, a reader
//! and a workload. A figure is *gated* if it can fail the gate. The *threshold* is the highest
//! ratio of new to base that passes.
//!
//! A *count* is a figure without noise, such as requests or bytes read. A *round* times every case
//! once.

use crate::figure::Figure;
use crate::stats::Ratio;

/// How far one figure moved between a base case and a new one.
#[derive(Debug)]
pub(super) struct Change {
    /// The quantity that was compared.
    pub(super) figure: Figure,
    /// The figure's value in the base.
    pub(super) base: f64,
    /// The figure's value in the new case.
    pub(super) new: f64,
    /// The new value divided by the base's: above 1 is worse.
    pub(super) ratio: Ratio,
    /// For time, the logarithm of the ratio in each round that timed both cases. It is empty for
    /// other figures.
    pub(super) logs: Vec<f64>,
    /// The gate's judgement on the change.
    pub(super) finding: Finding,
}

/// What a figure's change means for the gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    /// The change fails the gate.
    Worse,
    /// A time that is over the threshold, but is not gated or not significant.
    Doubtful,
    /// Open time or peak memory that would fail the gate if `--gate` named it.
    Ungated,
    /// A count that moved only because two releases of chunkbench count differently.
    Recounted,
    /// The figure improved by more than the threshold.
    Better,
    /// The figure is within the threshold, or did not clearly move.
    Same,
}
