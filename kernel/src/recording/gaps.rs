//! Adds up the bytes that a process read while none of its logged reads was under way.
//!
//! Our Python code inside the program logs the reads of the libraries that it knows. As a check,
//! `python/chunkbench/recording/meter.py` also logs the kernel's count of the bytes read in each
//! *gap*, the time between two logged reads. Those bytes were read in some way that we do not know.

use serde::Deserialize;

/// A process with fewer unexplained bytes counts as having none. Compiled libraries read this much
/// as they start, such as certificates, and that must not add up over many workers.
const START_UP_BYTES: u64 = 1 << 20;

/// A time between two logged reads of one process, in nanoseconds, and the bytes read during it.
#[derive(Deserialize)]
pub(super) struct Gap {
    start: u64,
    end: u64,
    bytes: u64,
}

/// Returns the bytes of those gaps that no logged read or open overlaps. `busy` has the start and
/// the end of each of those. An overlap happens where threads read at once, or where one call, such
/// as `read_h5ad`, makes several reads. Returns 0 for less than [`START_UP_BYTES`].
pub(super) fn unexplained_bytes(mut gaps: Vec<Gap>, busy: &[(u64, u64)]) -> u64 {
    // The gaps of one process do not overlap, so this also sorts their ends.
    gaps.sort_by_key(|gap| gap.start);
    for &(start, end) in busy {
        let first = gaps.partition_point(|gap| gap.end <= start);
        for gap in gaps[first..].iter_mut().take_while(|gap| gap.start < end) {
            gap.bytes = 0;
        }
    }
    let bytes = gaps.iter().map(|gap| gap.bytes).sum();
    if bytes < START_UP_BYTES { 0 } else { bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_counts_unless_a_read_overlaps_it() {
        let gaps =
            serde_json::from_str("[[0, 10, 1], [20, 30, 2], [40, 50, 4], [60, 70, 8000000]]");
        assert_eq!(
            unexplained_bytes(gaps.unwrap(), &[(10, 20), (25, 45)]),
            8_000_001
        );
    }
}
