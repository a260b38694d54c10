//! Recognises requests and bytes that differ between two results only because two releases of
//! chunkbench counted them differently. [`COUNTING`] numbers the ways of counting.

use chunkbench_model::record::{COUNTING, Case};
use chunkbench_model::units::MIB;

use super::change::Change;
use crate::figure::Figure;
use crate::rank::CaseRef;
use crate::stats::median;

/// The most bytes that one of fsspec's requests fetched while a file was being opened.
const READ_AHEAD_BYTES: f64 = 5.0 * MIB as f64;

/// A case's median number of requests to open the array, or 0 if they were not counted.
fn open_requests(case: &Case) -> f64 {
    let requests = case
        .samples
        .iter()
        .filter_map(|sample| Some(sample.open_requests? as f64));
    median(requests).unwrap_or(0.0)
}

/// Whether the way of counting can account for a change. Where one way can be converted to the
/// other, it accounts only for a change that is within the threshold after the conversion.
pub(super) fn explains(change: &Change, base: CaseRef, new: CaseRef, threshold: f64) -> bool {
    let base_is_older = match (base.run.counting, new.run.counting) {
        (None, Some(COUNTING)) => true,
        (Some(COUNTING), None) => false,
        // A way of counting that only a later release knows may explain any change.
        (one, other) => {
            return one != other && matches!(change.figure, Figure::Requests | Figure::BytesRead);
        }
    };
    // `first` and `before` are the side that was counted in the older way.
    let mut first = base.case;
    let mut later = new.case;
    let mut before = change.base;
    let mut after = change.new;
    if !base_is_older {
        std::mem::swap(&mut first, &mut later);
        std::mem::swap(&mut before, &mut after);
    }
    let is_within = |a: f64, b: f64| a <= b * threshold;
    let layout = later.layout.typed();
    let is_paged = layout.is_some_and(|layout| layout.hdf5_page.is_some());
    let is_sharded = layout.is_some_and(|layout| layout.shards.is_some());
    let is_h5py = later.reader == "h5py" && !later.workload.starts_with("call:");
    match change.figure {
        Figure::Requests | Figure::BytesRead if is_h5py && is_paged => true,
        Figure::Requests if is_h5py => {
            let before = before + open_requests(first);
            let after = after + open_requests(later);
            is_within(after, before) && is_within(before, after)
        }
        Figure::BytesRead if is_h5py => {
            after >= before && is_within(after, before + open_requests(first) * READ_AHEAD_BYTES)
        }
        Figure::Requests => later.reader == "native" && is_sharded && after < before,
        _ => false,
    }
}
