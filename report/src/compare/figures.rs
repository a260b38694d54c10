//! Works out how far each figure (time, requests, ...) moved between a base case and a new one.
//!
//! The *regression gate* (`chunkbench compare`) fails if a new case is worse than the same case in
//! the *base*, the version before the change. The *counts* are requests, bytes read, objects and
//! stored size. The *overheads* are open time and peak memory.
//!
//! A *case* is an array's layout with a store, a reader and a workload. The *threshold* is the
//! highest ratio of new to base that passes. A *finding* is the judgement on one figure, such as
//! worse or better.

use super::change::{Change, Finding};
use super::{Gate, counting, overheads};
use crate::figure::Figure;
use crate::rank::{CaseRef, Entry, Timing};
use crate::stats::Ratio;

/// Returns the change in time, then in each count, then in each overhead. Time and counts are
/// judged by the threshold alone. Returns `None` if a side has no sample.
///
/// A figure that a side did not measure is left out. Two findings are softened so that they do not
/// fail the gate: a count that moved only because two releases count differently, and a worse
/// overhead that `--gate` does not name. `timing` says whether opening the array counts towards the
/// time.
pub(super) fn changes<'a>(
    base: CaseRef<'a>,
    new: CaseRef<'a>,
    timing: Timing,
    gate: Gate,
) -> Option<Vec<Change>> {
    let threshold = gate.threshold;
    let finding_of = |ratio: Ratio| {
        if ratio.value > threshold {
            Finding::Worse
        } else if ratio.value * threshold < 1.0 {
            Finding::Better
        } else {
            Finding::Same
        }
    };

    let includes_open = timing.includes_open([base.case, new.case].into_iter());
    let before = Entry::of(base, includes_open)?;
    let after = Entry::of(new, includes_open)?;
    let time_ratio = after
        .ratio_to(&before)
        .unwrap_or(Ratio::of(before.time, after.time));
    let mut changes = vec![Change {
        figure: Figure::Time,
        base: before.time,
        new: after.time,
        ratio: time_ratio,
        logs: after.log_ratios_to(&before),
        finding: finding_of(time_ratio),
    }];

    for figure in Figure::COUNTS {
        let (Some(before), Some(after)) = (figure.count(base.case), figure.count(new.case)) else {
            continue;
        };
        let ratio = Ratio::of(before, after);
        let mut change = Change {
            figure,
            base: before,
            new: after,
            ratio,
            logs: Vec::new(),
            finding: finding_of(ratio),
        };
        if change.finding != Finding::Same && counting::explains(&change, base, new, threshold) {
            change.finding = Finding::Recounted;
        }
        changes.push(change);
    }

    for figure in Figure::OVERHEADS {
        let Some(mut change) =
            overheads::change(figure, base.case, new.case, time_ratio.paired, threshold)
        else {
            continue;
        };
        if change.finding == Finding::Worse && !gate.asks_for(figure) {
            change.finding = Finding::Ungated;
        }
        changes.push(change);
    }
    Some(changes)
}
