//! Sorts a program's recorded reads of one array into a few kinds, by their shape. Each kind gets a
//! workload that makes similar reads anywhere in the array, which `tune` can then time.
//!
//! A sweep is a series of reads in which each begins where the one before ended.
//!
//! A workload is a pattern of reads or writes to time, such as `window:64x64`. A window is a
//! rectangular read at any position. A tile is one that starts at a multiple of its own shape.

use std::collections::{BTreeMap, HashMap};

use super::{RecordedRead, spell};
use crate::grid::{Pick, Selection};
use crate::shape::{Dims, Shape, volume};
use crate::workload::Workload;

/// The number of kinds to aim for. Size classes are widened until the reads fit into this many.
const MAX_KINDS: usize = 5;
/// The widths of the size classes that are tried in turn, in doublings of a length. Lengths in one
/// class count as alike.
const SIZE_CLASS_WIDTHS: [f64; 4] = [0.5, 1.0, 3.0, 64.0];
/// The seconds that a workload should take, judged by the program's own reads. This sets its number
/// of reads.
const WORKLOAD_S: f64 = 1.0;
/// The fewest reads in a workload of windows or tiles.
const MIN_READS: u64 = 4;
/// The most reads in such a workload.
const MAX_READS: u64 = 256;
/// The most reads in a workload that is a sweep.
const MAX_SWEEP_READS: u64 = 4096;
/// Reads can be a sweep if this share of them begin where the one before ended.
const MIN_SWEEP_SHARE: f64 = 0.6;
/// A sweep must also have this many reads, or cover half of its axis. A few neighbouring reads are
/// chance, and the program's next run will make others.
const LONG_SWEEP: usize = 32;
/// A list is taken as ranges if its runs of neighbours are this long on average.
const LONG_RUN: u64 = 4;
/// A list of up to this many indices may be spelled out in a workload.
const SHORT_LIST: u64 = 32;
/// The most characters of a kind's example, which is saved in a result.
const LONGEST_EXAMPLE: usize = 4000;

/// A group of a program's reads that have about the same shape.
#[derive(Clone, Debug, PartialEq)]
pub struct ReadKind {
    /// The shape of a typical read.
    pub shape: Dims,
    /// That read as a NumPy index, or empty if it has a long list of indices.
    pub example: String,
    /// How many reads there were.
    pub reads: u64,
    /// The sum of the reads' times.
    pub seconds: f64,
    /// The seconds by which the reads delayed the program. Reads that overlap count once.
    pub held_up_s: f64,
    /// How much longer the first read delayed the program than any later one. That is mostly the
    /// import of a library.
    pub starting_s: f64,
    /// Whether most of the reads' time includes Dask's computation on the values.
    pub computed: bool,
    /// A workload that makes similar reads, at seeded random places.
    pub workload: Workload,
    /// How many runs of that workload the reads amount to.
    pub times: f64,
}

/// How a read selects along one axis.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PickPattern {
    /// Every coordinate.
    Whole,
    /// A single coordinate.
    One,
    /// Neighbouring coordinates.
    Range,
    /// Evenly spaced coordinates with gaps.
    Stride,
    /// Any other coordinates.
    List,
}

/// Classifies what a read picks along an axis of this length.
fn pattern_of(pick: &Pick, length: u64) -> PickPattern {
    let count = pick.count();
    match pick {
        _ if count >= length => PickPattern::Whole,
        _ if count == 1 => PickPattern::One,
        _ if pick.at(count - 1) - pick.at(0) < count => PickPattern::Range,
        Pick::Stride { .. } => PickPattern::Stride,
        Pick::List(_) => PickPattern::List,
    }
}

/// A read, the shape of its array, and the seconds by which it delayed the program.
type Timed<'a> = (&'a RecordedRead, &'a [u64], f64);

/// Returns the axis along which `after` begins just where `before` ends, if they are otherwise the
/// same.
fn continued_axis(before: &Selection, after: &Selection) -> Option<usize> {
    let mut differing = (0..before.0.len()).filter(|&axis| before.0[axis] != after.0[axis]);
    let axis = differing.next()?;
    if differing.next().is_some() {
        return None;
    }
    let last = before.0[axis].at(before.0[axis].count() - 1);
    (last + 1 == after.0[axis].at(0)).then_some(axis)
}

/// Returns the axis along which reads of about the shape `size` sweep an array of `shape`, if they
/// do.
fn swept_axis(reads: &[Timed], size: &[u64], shape: &[u64]) -> Option<usize> {
    // The latest selection of each process in each array.
    let mut last = HashMap::new();
    // For each axis, how many reads continued the one before along it.
    let mut steps = vec![0; shape.len()];
    for (read, ..) in reads {
        let before = last.insert((read.process, read.source), &read.selection);
        if let Some(before) = before
            && let Some(axis) = continued_axis(before, &read.selection)
        {
            steps[axis] += 1;
        }
    }
    let (axis, &most) = steps.iter().enumerate().max_by_key(|(_, steps)| **steps)?;
    let is_long = reads.len() >= LONG_SWEEP || 2 * reads.len() as u64 * size[axis] >= shape[axis];
    (is_long && most > 0 && f64::from(most) >= MIN_SWEEP_SHARE * (reads.len() - 1) as f64)
        .then_some(axis)
}

/// Builds a workload that resembles some reads. Returns it with the number of those reads that one
/// run of it stands for. `typical` is one of the reads, and `wanted` is the number of reads to aim
/// for.
fn workload(reads: &[Timed], typical: Timed, wanted: u64) -> (Workload, f64) {
    let (typical, shape, _) = typical;
    let picks = &typical.selection.0;
    let patterns: Vec<PickPattern> = picks
        .iter()
        .zip(shape)
        .map(|(pick, &length)| pattern_of(pick, length))
        .collect();
    // How many runs of neighbouring coordinates the typical read has along an axis.
    let runs = |axis: usize| picks[axis].runs(0..picks[axis].count()).count() as u64;
    let partial: Vec<usize> = (0..patterns.len())
        .filter(|&axis| patterns[axis] != PickPattern::Whole)
        .collect();
    let lists: Vec<usize> = partial
        .iter()
        .copied()
        .filter(|&axis| patterns[axis] == PickPattern::List)
        .collect();
    let is_scattered = |axis: usize| picks[axis].count() < LONG_RUN * runs(axis);
    if partial.is_empty() {
        return (Workload::ReadAll, 1.0);
    }
    if let [axis] = lists[..]
        && partial == lists
        && is_scattered(axis)
    {
        return (Workload::Take(axis, picks[axis].count()), 1.0);
    }
    if patterns.contains(&PickPattern::Stride) || matches!(lists[..], [axis] if is_scattered(axis))
    {
        let mut text = String::new();
        spell(&typical.selection, shape, &mut text);
        let are_short = lists.iter().all(|&axis| picks[axis].count() <= SHORT_LIST);
        if are_short && let Ok(index) = text.parse() {
            return (Workload::Slice(index), 1.0);
        }
    }

    // All other reads count as boxes: one for each read, or one for each run in its lists.
    let size: Dims = (0..patterns.len())
        .map(|axis| picks[axis].count().div_ceil(runs(axis)))
        .collect();
    let boxes_per_read = (0..patterns.len())
        .map(|axis| runs(axis) as f64)
        .product::<f64>();
    let lengths = (0..patterns.len()).map(|axis| {
        if partial.contains(&axis) {
            size[axis].to_string()
        } else {
            "-1".into()
        }
    });
    let spelled: Shape = lengths
        .collect::<Vec<_>>()
        .join("x")
        .parse()
        .unwrap_or_else(|_| Shape::from(&size[..]));
    if lists.is_empty()
        && let Some(axis) = swept_axis(reads, &size, shape)
    {
        let boxes = reads
            .iter()
            .map(|(read, ..)| read.times)
            .sum::<u64>()
            .min(MAX_SWEEP_READS);
        return (Workload::Sweep(axis, spelled, boxes), boxes as f64);
    }
    let is_on_grid = |(read, ..): &Timed| {
        partial
            .iter()
            .all(|&axis| read.selection.0[axis].at(0) % size[axis] == 0)
    };
    let are_tiles = reads.len() as u64 >= MIN_READS && partial.iter().any(|&axis| size[axis] > 1);
    let boxes = ((wanted as f64 * boxes_per_read) as u64).min(MAX_READS);
    let workload = if are_tiles && reads.iter().all(is_on_grid) {
        Workload::Tile(spelled, Some(boxes))
    } else {
        Workload::Window(spelled, Some(boxes))
    };
    (workload, boxes as f64 / boxes_per_read)
}

/// Summarises a group of similar reads. The one of median size is taken as typical.
fn kind(reads: &[Timed]) -> ReadKind {
    let mut by_size = reads.to_vec();
    let (_, &mut typical, _) = by_size.select_nth_unstable_by_key(reads.len() / 2, |(read, ..)| {
        volume(&read.selection.shape())
    });
    let count: u64 = reads.iter().map(|(read, ..)| read.times).sum();
    let seconds: f64 = reads.iter().map(|(read, ..)| read.seconds).sum();
    let wanted = ((count as f64 * WORKLOAD_S / seconds) as u64)
        .min(count)
        .clamp(MIN_READS, MAX_READS);
    let (workload, stands_for) = workload(reads, typical, wanted);
    let longest_later = reads[1..]
        .iter()
        .map(|(.., held_up_s)| *held_up_s)
        .reduce(f64::max);
    let (.., first_held_up_s) = reads[0];
    let computed = reads.iter().filter(|(read, ..)| read.computed);
    let computed_s: f64 = computed.map(|(read, ..)| read.seconds).sum();
    let mut example = String::new();
    spell(&typical.0.selection, typical.1, &mut example);
    if example.len() > LONGEST_EXAMPLE {
        example.clear();
    }
    ReadKind {
        shape: typical.0.selection.shape(),
        example,
        reads: count,
        seconds,
        held_up_s: reads.iter().map(|(.., held_up_s)| held_up_s).sum(),
        starting_s: longest_later.map_or(0.0, |longest| (first_held_up_s - longest).max(0.0)),
        computed: 2.0 * computed_s > seconds,
        workload,
        times: count as f64 / stands_for,
    }
}

/// Sorts one array's reads into kinds, the most costly first. Each read comes with its array's
/// shape, and with the seconds by which it delayed the program. A kind that is quick today is kept,
/// since another layout may make it slow.
pub fn kinds(reads: &[Timed]) -> Vec<ReadKind> {
    // The key of a group has the pattern and the size class of each axis.
    let mut groups = BTreeMap::<Vec<(PickPattern, u8)>, Vec<Timed>>::new();
    for doublings in SIZE_CLASS_WIDTHS {
        groups.clear();
        let mut key = Vec::new();
        for timed @ (read, shape, _) in reads {
            key.clear();
            for (pick, &length) in read.selection.0.iter().zip(*shape) {
                let pattern = pattern_of(pick, length);
                let size_class = match pattern {
                    PickPattern::Whole | PickPattern::One => 0,
                    _ => ((pick.count() as f64).log2() / doublings).round() as u8,
                };
                key.push((pattern, size_class));
            }
            if let Some(group) = groups.get_mut(&key) {
                group.push(*timed);
            } else {
                groups.insert(key.clone(), vec![*timed]);
            }
        }
        if groups.len() <= MAX_KINDS {
            break;
        }
    }
    // Groups that give the same workload become one kind.
    let mut kinds: Vec<ReadKind> = Vec::new();
    for new in groups.values().map(|reads| kind(reads)) {
        match kinds.iter_mut().find(|kind| kind.workload == new.workload) {
            Some(kind) => {
                kind.reads += new.reads;
                kind.times += new.times;
                kind.seconds += new.seconds;
                kind.held_up_s += new.held_up_s;
            }
            None => kinds.push(new),
        }
    }
    kinds.sort_by(|a, b| b.held_up_s.total_cmp(&a.held_up_s));
    kinds
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::NumpyIndex;

    /// Each kind's workload and how many times it is done, if each read of a 1000x800 array took
    /// 0.1 s.
    fn found(indices: impl IntoIterator<Item = String>) -> Vec<(String, f64)> {
        let shape = [1000, 800];
        let read = |index: String| RecordedRead {
            source: 0,
            selection: NumpyIndex::with_many_lists(&index)
                .unwrap()
                .select(&shape)
                .unwrap(),
            start_s: 0.0,
            seconds: 0.1,
            process: 0,
            times: 1,
            computed: false,
        };
        let reads: Vec<RecordedRead> = indices.into_iter().map(read).collect();
        let timed: Vec<Timed> = reads.iter().map(|read| (read, &shape[..], 0.1)).collect();
        kinds(&timed)
            .into_iter()
            .map(|kind| (kind.workload.to_string(), kind.times))
            .collect()
    }

    fn one(workload: &str, times: f64) -> Vec<(String, f64)> {
        vec![(workload.into(), times)]
    }

    #[test]
    fn a_few_neighbours_stand_for_reads_anywhere() {
        assert_eq!(
            found((0..5).map(|gene| format!(":,{gene}"))),
            one("window:-1x1:5", 1.0)
        );
        assert_eq!(found([":,[7]".into()]), one("window:-1x1:4", 0.25));
    }

    #[test]
    fn a_loop_over_the_rows_is_a_sweep() {
        assert_eq!(
            found((0..100).map(|row| format!("{}:{}", row * 10, row * 10 + 10))),
            one("sweep:0:10x-1:100", 1.0)
        );
    }

    #[test]
    fn only_boxes_on_their_own_grid_are_tiles() {
        let boxes = |shift| {
            [3, 0, 7, 5]
                .map(|at| format!("{}:{},100:200", at * 100 + shift, at * 100 + shift + 100))
        };
        assert_eq!(found(boxes(0)), one("tile:100x100:4", 1.0));
        assert_eq!(found(boxes(1)), one("window:100x100:4", 1.0));
    }

    #[test]
    fn lists_are_batches_unless_they_are_runs() {
        assert_eq!(
            found(["[1,5,9]".into(), "[2,70,99]".into()]),
            one("take:0:3", 2.0)
        );
        assert_eq!(
            found(["[1,2,3,4,11,12,13,14]".into()]),
            one("window:4x-1:8", 0.25)
        );
        assert_eq!(found(["::10,5".into()]), one("slice:0:991:10,5", 1.0));
    }

    #[test]
    fn many_sizes_become_few_kinds_and_no_read_is_lost() {
        let kinds = found(
            (1..=400)
                .map(|length| format!("7:{},3:9", 7 + length))
                .chain([":".into()]),
        );
        assert!(
            kinds.len() <= MAX_KINDS && kinds.contains(&("read_all".into(), 1.0)),
            "{kinds:?}"
        );
    }
}
