//! Puts what a Dask computation was meant to read in place of the pieces that its tasks read.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::recording::{Read, Recording};
use chunkbench_model::shape::volume;
use chunkbench_report::rank::group;

/// Pieces are joined index by index along an axis only if they pick at most this many.
const MOST_JOINED: u64 = 1 << 22;

pub(super) struct Computation {
    pub(super) span: Range<f64>,
    /// What indexing its arrays took beforehand, which also depends on the chunks.
    pub(super) building_s: f64,
    pub(super) meant: Vec<Read>,
}

fn values(read: &Read) -> u64 {
    volume(&read.selection.shape())
}

/// All that some pieces pick along an axis.
fn joined_along(pieces: &[&Read], axis: usize) -> Option<Pick> {
    let mut picks: Vec<&Pick> = pieces
        .iter()
        .map(|piece| &piece.selection.0[axis])
        .collect();
    picks.sort_by_key(|pick| pick.at(0));
    picks.dedup();
    let count: u64 = picks.iter().map(|pick| pick.count()).sum();
    let (first, last) = (
        picks.first()?.at(0),
        picks.iter().map(|pick| pick.at(pick.count() - 1)).max()?,
    );
    if count == last + 1 - first {
        return Some((first..last + 1).into());
    }
    let all = picks
        .iter()
        .flat_map(|pick| (0..pick.count()).map(|position| pick.at(position)));
    (count <= MOST_JOINED).then(|| Pick::List(all.collect::<BTreeSet<u64>>().into_iter().collect()))
}

/// The reads of one array. A graph that could not be followed is taken to need all of it, so
/// where the tasks read less than was meant, they know better.
fn reads_of(meant: Vec<Read>, pieces: &[&Read]) -> Vec<Read> {
    let read = pieces
        .iter()
        .map(|piece| values(piece).saturating_mul(piece.times))
        .fold(0, u64::saturating_add);
    if pieces.is_empty() || meant.iter().all(|meant| values(meant) <= read) {
        return meant;
    }
    let like_meant = |selection| Read {
        selection,
        ..meant[0].clone()
    };
    let joined = (0..meant[0].selection.0.len())
        .map(|axis| joined_along(pieces, axis))
        .collect::<Option<_>>();
    match joined
        .map(|picks| like_meant(Selection(picks)))
        .filter(|joined| values(joined) <= read)
    {
        Some(joined) => vec![joined],
        None => pieces
            .iter()
            .map(|piece| like_meant(piece.selection.clone()))
            .collect(),
    }
}

/// Replaces the reads of each computation's tasks by what it was meant to read, and sorts all reads by their start.
pub(super) fn replace_pieces(recording: &mut Recording, computations: Vec<Computation>) {
    let Recording { sources, reads, .. } = recording;
    let mut numbers = HashMap::new();
    let mut array_of = |place: usize| {
        *numbers
            .entry((&sources[place].dataset, &sources[place].array))
            .or_insert(place)
    };
    let arrays: Vec<usize> = (0..sources.len()).map(&mut array_of).collect();
    reads.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));

    let (mut is_piece, mut added) = (vec![false; reads.len()], Vec::new());
    for Computation {
        span,
        building_s,
        meant,
    } in computations
    {
        let mut pieces = HashMap::<usize, Vec<&Read>>::new();
        let meant = group(meant, |read| arrays[read.source]);
        pieces.extend(
            meant
                .iter()
                .map(|same| (arrays[same[0].source], Vec::new())),
        );
        let [first, end] =
            [span.start, span.end].map(|time| reads.partition_point(|read| read.start_s < time));
        for place in first..end {
            if let Some(own) = pieces.get_mut(&arrays[reads[place].source]) {
                own.push(&reads[place]);
                is_piece[place] = true;
            }
        }
        // The arrays share the time as their pieces took it, or evenly if those were read on a cluster elsewhere.
        let is_seen = pieces.values().any(|own| !own.is_empty());
        let weight = |own: &[&Read]| {
            if is_seen {
                own.iter().map(|piece| piece.seconds).sum()
            } else {
                1.0
            }
        };
        let (all, mut start_s) = (
            pieces.values().map(|own| weight(own)).sum::<f64>(),
            (span.start - building_s).max(0.0),
        );
        for same in meant {
            let own = &pieces[&arrays[same[0].source]];
            if is_seen && own.is_empty() {
                continue;
            }
            let found = reads_of(same, own);
            let seconds = (span.end - span.start + building_s) * weight(own)
                / all.max(1e-12)
                / found.len() as f64;
            for read in found {
                added.push(Read {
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
