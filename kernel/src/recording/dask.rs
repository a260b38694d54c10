//! Rewrites the reads that a program made through Dask.
//!
//! Dask cuts a selection into *pieces*, one for each task, and the pieces follow the dataset's
//! present chunks. To judge another layout we need the *intended* read: what the program asked Dask
//! for. The *recorder*, our Python code inside the program, logs both. This file puts the intended
//! reads in place of the pieces.
//!
//! For example, `x[10:90]` on chunks of 50 values is one intended read. Its pieces are the reads of
//! the two chunks. A *computation* is one run of a Dask graph, as `.compute()` starts it.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::recording::{RecordedRead, Recording};
use chunkbench_model::shape::volume;
use chunkbench_report::rank::group;

/// The longest list of indices that is built to join pieces with gaps between them.
const MAX_JOINED_INDICES: u64 = 1 << 22;

/// One run of a Dask graph.
pub(super) struct Computation {
    /// When it started and ended, in seconds from the program's start.
    pub(super) span: Range<f64>,
    /// The seconds spent beforehand on indexing its Dask arrays, which also depend on the chunks.
    pub(super) building_s: f64,
    /// The selections that the program asked for.
    pub(super) intended: Vec<RecordedRead>,
}

/// Returns how many values a read selects.
fn value_count(read: &RecordedRead) -> u64 {
    volume(&read.selection.shape())
}

/// Returns the union of the indices that the pieces pick along an axis. Returns `None` if there are
/// no pieces, or if the union has gaps and is too long to list.
fn joined_along(pieces: &[&RecordedRead], axis: usize) -> Option<Pick> {
    let mut picks: Vec<&Pick> = pieces
        .iter()
        .map(|piece| &piece.selection.0[axis])
        .collect();
    picks.sort_by_key(|pick| pick.at(0));
    picks.dedup();
    let count: u64 = picks.iter().map(|pick| pick.count()).sum();
    let first = picks.first()?.at(0);
    let last = picks.iter().map(|pick| pick.at(pick.count() - 1)).max()?;
    // If there are as many indices as fit from the first to the last, they form a range.
    if count == last + 1 - first {
        return Some((first..last + 1).into());
    }
    if count > MAX_JOINED_INDICES {
        return None;
    }
    let indices: BTreeSet<u64> = picks
        .iter()
        .flat_map(|pick| (0..pick.count()).map(|position| pick.at(position)))
        .collect();
    Some(Pick::List(indices.into_iter().collect()))
}

/// Returns the reads that replace one array's pieces in one computation.
///
/// These are normally the intended reads. But where the recorder cannot follow a graph, it logs the
/// whole array as intended, which may be far too much. We notice this when an intended read has
/// more values than all pieces together. The pieces are then returned, joined into one selection
/// where possible.
fn reads_of(intended: Vec<RecordedRead>, pieces: &[&RecordedRead]) -> Vec<RecordedRead> {
    let values_read = pieces
        .iter()
        .map(|piece| value_count(piece).saturating_mul(piece.times))
        .fold(0, u64::saturating_add);
    if pieces.is_empty() || intended.iter().all(|read| value_count(read) <= values_read) {
        return intended;
    }
    let with_selection = |selection| RecordedRead {
        selection,
        ..intended[0].clone()
    };
    let axes = intended[0].selection.0.len();
    let picks: Option<Vec<Pick>> = (0..axes).map(|axis| joined_along(pieces, axis)).collect();
    if let Some(picks) = picks {
        let joined = with_selection(Selection(picks));
        // The joined selection is larger than the pieces unless they form a full grid.
        if value_count(&joined) <= values_read {
            return vec![joined];
        }
    }
    pieces
        .iter()
        .map(|piece| with_selection(piece.selection.clone()))
        .collect()
}

/// Replaces the pieces of each computation by its intended reads, and sorts all reads by their
/// start.
///
/// The time of a computation, including that of building its graph, is divided among the reads that
/// replace its pieces. Those reads are laid end to end in time.
pub(super) fn replace_pieces(recording: &mut Recording, computations: Vec<Computation>) {
    let Recording { sources, reads, .. } = recording;
    // A *source* is an array as one library read it, so an array may have several. `array_of` maps
    // each source to the first source of the same array, which then identifies the array.
    let mut first_sources = HashMap::new();
    let mut array_of = Vec::new();
    for (index, source) in sources.iter().enumerate() {
        let array = (&source.dataset, &source.array);
        array_of.push(*first_sources.entry(array).or_insert(index));
    }
    reads.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));

    let mut is_piece = vec![false; reads.len()];
    let mut added = Vec::new();
    for computation in computations {
        let Computation {
            span,
            building_s,
            intended,
        } = computation;
        let intended_by_array = group(intended, |read| array_of[read.source]);

        // A piece is any read of one of these arrays that starts during the computation.
        let mut pieces = HashMap::<usize, Vec<&RecordedRead>>::new();
        for intended in &intended_by_array {
            pieces.insert(array_of[intended[0].source], Vec::new());
        }
        let first = reads.partition_point(|read| read.start_s < span.start);
        let end = reads.partition_point(|read| read.start_s < span.end);
        for index in first..end {
            if let Some(own) = pieces.get_mut(&array_of[reads[index].source]) {
                own.push(&reads[index]);
                is_piece[index] = true;
            }
        }

        // The arrays share the computation's time in proportion to the time of their pieces. If no
        // piece was recorded, as on a remote cluster, they share it evenly.
        let has_pieces = pieces.values().any(|own| !own.is_empty());
        let weight = |own: &[&RecordedRead]| {
            if has_pieces {
                own.iter().map(|piece| piece.seconds).sum()
            } else {
                1.0
            }
        };
        let total_weight: f64 = pieces.values().map(|own| weight(own)).sum();
        let total_s = span.end - span.start + building_s;
        let mut start_s = (span.start - building_s).max(0.0);
        for intended in intended_by_array {
            let own = &pieces[&array_of[intended[0].source]];
            if has_pieces && own.is_empty() {
                continue;
            }
            let found = reads_of(intended, own);
            // The array's time is divided evenly among its reads. `1e-12` avoids dividing by zero.
            let seconds = total_s * weight(own) / total_weight.max(1e-12) / found.len() as f64;
            for read in found {
                added.push(RecordedRead {
                    start_s,
                    seconds,
                    ..read
                });
                start_s += seconds;
            }
        }
    }
    let mut is_piece = is_piece.into_iter();
    reads.retain(|_| is_piece.next() == Some(false));
    reads.extend(added);
    reads.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
}

#[cfg(test)]
mod tests {
    use chunkbench_model::recording::RecordedArray;

    use super::*;

    fn read(indices: Range<u64>, start_s: f64, seconds: f64) -> RecordedRead {
        RecordedRead {
            source: 0,
            selection: Selection(vec![indices.into()]),
            start_s,
            seconds,
            process: 0,
            times: 1,
            computed: false,
        }
    }

    /// Replaces the pieces of a computation that took 1 s to build, and ran from 2 s to 4 s.
    fn replaced(intended: Range<u64>, reads: Vec<RecordedRead>) -> Vec<RecordedRead> {
        let mut recording = Recording {
            sources: vec![RecordedArray::default()],
            reads,
            ..Recording::default()
        };
        let computation = Computation {
            span: 2.0..4.0,
            building_s: 1.0,
            intended: vec![read(intended, 2.0, 2.0)],
        };
        replace_pieces(&mut recording, vec![computation]);
        recording.reads
    }

    #[test]
    fn the_intended_read_replaces_its_pieces_and_leaves_later_reads() {
        let reads = vec![
            read(0..50, 2.0, 0.5),
            read(50..100, 3.0, 0.5),
            read(7..8, 5.0, 0.25),
        ];
        assert_eq!(
            replaced(10..90, reads),
            [read(10..90, 1.0, 3.0), read(7..8, 5.0, 0.25)]
        );
    }

    #[test]
    fn pieces_that_read_less_than_was_intended_are_joined() {
        let reads = vec![read(20..30, 2.0, 0.5), read(10..20, 3.0, 0.5)];
        assert_eq!(replaced(0..100, reads), [read(10..30, 1.0, 3.0)]);
    }

    #[test]
    fn a_computation_without_recorded_pieces_keeps_its_intended_read() {
        assert_eq!(replaced(0..100, Vec::new()), [read(0..100, 1.0, 3.0)]);
    }
}
