//! Counts that differ between two results only because the way of counting did. See [`COUNTING`].

use chunkbench_model::record::{COUNTING, Case};
use chunkbench_model::units::MIB;

use super::figures::{Change, Figure};
use crate::rank::CaseRef;
use crate::stats::median;

/// The most that one of fsspec's requests brought while a file was opened.
const READ_AHEAD_BYTES: f64 = 5.0 * MIB as f64;

fn open_requests(case: &Case) -> f64 {
    median(
        case.samples
            .iter()
            .filter_map(|sample| Some(sample.open_requests? as f64)),
    )
    .unwrap_or(0.0)
}

/// Whether the way of counting can account for a change. Where the two ways can be set side by side,
/// it cannot account for one that is still over the threshold then.
pub(super) fn explains(change: &Change, base: CaseRef, new: CaseRef, threshold: f64) -> bool {
    let (first, later, [before, after]) = match (base.run.counting, new.run.counting) {
        (None, Some(COUNTING)) => (base.case, new.case, [change.base, change.new]),
        (Some(COUNTING), None) => (new.case, base.case, [change.new, change.base]),
        // Of a way that only a later release knows, nothing can be said.
        (one, other) => {
            return one != other && matches!(change.figure, Figure::Requests | Figure::BytesRead);
        }
    };
    let (layout, is_within) = (later.layout.typed(), |a: f64, b: f64| a <= b * threshold);
    let is_sharded = layout.is_some_and(|layout| layout.shards.is_some());
    let is_h5py = later.reader == "h5py" && !later.workload.starts_with("call:");
    match change.figure {
        Figure::Requests | Figure::BytesRead
            if is_h5py && layout.is_some_and(|it| it.hdf5_page.is_some()) =>
        {
            true
        }
        Figure::Requests if is_h5py => {
            let [before, after] = [before + open_requests(first), after + open_requests(later)];
            is_within(after, before) && is_within(before, after)
        }
        Figure::BytesRead if is_h5py => {
            after >= before && is_within(after, before + open_requests(first) * READ_AHEAD_BYTES)
        }
        Figure::Requests => later.reader == "native" && is_sharded && after < before,
        _ => false,
    }
}
