//! Recognises requests and bytes that differ between two results only because two releases of
//! chunkbench counted them differently. [`COUNTING`] numbers the ways of counting.
//!
//! The regression gate compares a *base* result with a *new* one, and must not fail on such a
//! difference. A result that states no way of counting used the oldest way.
//!
//! A *case* is an array's layout with a store, a reader and a workload. fsspec is the Python
//! library through which h5py reads a remote file. It *reads ahead*: it fetches more bytes than
//! were asked for.

use chunkbench_model::record::{COUNTING, Case};
use chunkbench_model::units::MIB;

use super::change::Change;
use crate::figure::Figure;
use crate::rank::CaseRef;
use crate::stats::median;

/// The most bytes that one of fsspec's requests fetched while a file was being opened.
const READ_AHEAD_BYTES: f64 = 5.0 * MIB as f64;

/// Returns a case's median number of requests to open the array, or 0 if they were not counted.
fn open_requests(case: &Case) -> f64 {
    let requests = case
        .samples
        .iter()
        .filter_map(|sample| Some(sample.open_requests? as f64));
    median(requests).unwrap_or(0.0)
}

/// Returns whether a change in a count may come from the way of counting alone, and so should not
/// fail the gate. `threshold` is the highest ratio between two counts that the gate takes as no
/// change.
///
/// Some counts can be converted from one way of counting to the other. A change in such a count is
/// explained only if the converted counts are within `threshold` of each other.
pub(super) fn explains(change: &Change, base: CaseRef, new: CaseRef, threshold: f64) -> bool {
    let base_is_older = match (base.run.counting, new.run.counting) {
        (None, Some(COUNTING)) => true,
        (Some(COUNTING), None) => false,
        // Equal ways of counting explain nothing. If they differ here, one is from a later release
        // and unknown to us, so it may explain any change in requests or bytes read.
        (one, other) => {
            return one != other && matches!(change.figure, Figure::Requests | Figure::BytesRead);
        }
    };
    // Either side may be the one that was counted in the older way.
    let mut older_case = base.case;
    let mut newer_case = new.case;
    let mut older_count = change.base;
    let mut newer_count = change.new;
    if !base_is_older {
        std::mem::swap(&mut older_case, &mut newer_case);
        std::mem::swap(&mut older_count, &mut newer_count);
    }
    let is_within = |a: f64, b: f64| a <= b * threshold;
    let layout = newer_case.layout.typed();
    let is_paged = layout.is_some_and(|layout| layout.hdf5_page.is_some());
    let is_sharded = layout.is_some_and(|layout| layout.shards.is_some());
    // A `call:` workload runs the user's own function, so the rules for h5py below do not apply.
    let is_h5py = newer_case.reader == "h5py" && !newer_case.workload.starts_with("call:");
    match change.figure {
        // The older way gave h5py no page buffer, so these counts cannot be converted.
        Figure::Requests | Figure::BytesRead if is_h5py && is_paged => true,
        // What fsspec read ahead while opening the file used to count as opening, and spared the
        // workload some requests. So compare the totals of opening and reading.
        Figure::Requests if is_h5py => {
            let older_count = older_count + open_requests(older_case);
            let newer_count = newer_count + open_requests(newer_case);
            is_within(newer_count, older_count) && is_within(older_count, newer_count)
        }
        // For the same reason the older count may lack some bytes, but at most one read-ahead for
        // each request that opened the file.
        Figure::BytesRead if is_h5py => {
            newer_count >= older_count
                && is_within(
                    newer_count,
                    older_count + open_requests(older_case) * READ_AHEAD_BYTES,
                )
        }
        // The older native reader fetched each chunk of a shard with a request of its own.
        Figure::Requests => {
            newer_case.reader == "native" && is_sharded && newer_count < older_count
        }
        _ => false,
    }
}
