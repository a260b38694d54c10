//! The few kinds of reads that a program makes of an array, each with a workload that reads the like anywhere in it.

use std::collections::{BTreeMap, HashMap};

use super::{Read, spell};
use crate::grid::{Pick, Selection};
use crate::shape::{Dims, Shape, volume};
use crate::workload::Workload;

/// Reads of ever more different sizes are taken as one kind until there are this few.
const FEW_KINDS: usize = 5;
/// The doublings within which two lengths count as alike, from the finest to the coarsest.
const ALIKE: [f64; 4] = [0.5, 1.0, 3.0, 64.0];
/// A workload has as many reads as took this long in the program, but within these bounds.
const WORKLOAD_S: f64 = 1.0;
const READS: (u64, u64) = (4, 256);
const MOST_SWEPT: u64 = 4096;
/// Reads are a sweep if this share of them begin where the one before ended, and they are
/// this many or cover half of an axis. A few neighbours are chance, and tomorrow's will be others.
const SWEEPING: f64 = 0.6;
const LONG_SWEEP: usize = 32;
/// A list is taken as ranges if its runs of neighbours are this long on average.
const LONG_RUN: u64 = 4;
/// A list of up to this many indices may be spelled out in a workload.
const SHORT_LIST: u64 = 32;

/// Reads of about one shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Kind {
    /// The shape of a typical one.
    pub shape: Dims,
    /// How many there were.
    pub reads: u64,
    /// What they took, added up.
    pub seconds: f64,
    /// By how much they held up the program.
    pub held_up_s: f64,
    /// How much of that was the first one's excess over all others, which is mostly the import of a library.
    pub starting_s: f64,
    /// Whether most of their time includes what Dask computed.
    pub computed: bool,
    /// Reads like them, at seeded places.
    pub workload: Workload,
    /// How many times that workload they amount to.
    pub times: f64,
}

/// How a read picks along one axis.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Along {
    Whole,
    One,
    Range,
    Stride,
    List,
}

fn along(pick: &Pick, length: u64) -> Along {
    let count = pick.count();
    match pick {
        _ if count >= length => Along::Whole,
        _ if count == 1 => Along::One,
        _ if pick.at(count - 1) - pick.at(0) < count => Along::Range,
        Pick::Stride { .. } => Along::Stride,
        Pick::List(_) => Along::List,
    }
}

/// A read, its array's shape, and the seconds by which it held up the program.
type Timed<'a> = (&'a Read, &'a [u64], f64);

/// The axis along which a selection begins just where another ends, with all else the same.
fn continued_axis(before: &Selection, after: &Selection) -> Option<usize> {
    let mut differing = (0..before.0.len()).filter(|&axis| before.0[axis] != after.0[axis]);
    let axis = differing.next().filter(|_| differing.next().is_none())?;
    (before.0[axis].at(before.0[axis].count() - 1) + 1 == after.0[axis].at(0)).then_some(axis)
}

fn swept_axis(reads: &[Timed], size: &[u64], shape: &[u64]) -> Option<usize> {
    let (mut last, mut steps) = (HashMap::new(), vec![0; shape.len()]);
    for (read, ..) in reads {
        let before = last.insert((read.process, read.source), &read.selection);
        before
            .and_then(|before| continued_axis(before, &read.selection))
            .inspect(|&axis| steps[axis] += 1);
    }
    let (axis, &most) = steps.iter().enumerate().max_by_key(|(_, steps)| **steps)?;
    let is_long = reads.len() >= LONG_SWEEP || 2 * reads.len() as u64 * size[axis] >= shape[axis];
    (is_long && most > 0 && f64::from(most) >= SWEEPING * (reads.len() - 1) as f64).then_some(axis)
}

/// A workload like some reads, and how many of those it stands for.
fn workload(reads: &[Timed], (typical, shape, _): Timed, wanted: u64) -> (Workload, f64) {
    let picks = &typical.selection.0;
    let ways: Vec<Along> = picks
        .iter()
        .zip(shape)
        .map(|(pick, &length)| along(pick, length))
        .collect();
    let runs = |axis: usize| picks[axis].runs(0..picks[axis].count()).count() as u64;
    let partial: Vec<usize> = (0..ways.len())
        .filter(|&axis| ways[axis] != Along::Whole)
        .collect();
    let lists: Vec<usize> = partial
        .iter()
        .copied()
        .filter(|&axis| ways[axis] == Along::List)
        .collect();
    let is_scattered = |axis: usize| picks[axis].count() < LONG_RUN * runs(axis);
    if partial.is_empty() {
        return (Workload::ReadAll, 1.0);
    } else if let ([axis], true) = (&lists[..], partial == lists)
        && is_scattered(*axis)
    {
        return (Workload::Take(*axis, picks[*axis].count()), 1.0);
    } else if ways.contains(&Along::Stride) || matches!(lists[..], [axis] if is_scattered(axis)) {
        let mut text = String::new();
        spell(&typical.selection, shape, &mut text);
        if let (Ok(index), true) = (
            text.parse(),
            lists.iter().all(|&axis| picks[axis].count() <= SHORT_LIST),
        ) {
            return (Workload::Slice(index), 1.0);
        }
    }

    // What is left are boxes: one for each read, or one for each run of its lists.
    let size: Dims = (0..ways.len())
        .map(|axis| picks[axis].count().div_ceil(runs(axis)))
        .collect();
    let each = (0..ways.len())
        .map(|axis| runs(axis) as f64)
        .product::<f64>();
    let lengths = (0..ways.len()).map(|axis| {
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
    if let Some(axis) = swept_axis(reads, &size, shape).filter(|_| lists.is_empty()) {
        let boxes = reads
            .iter()
            .map(|(read, ..)| read.times)
            .sum::<u64>()
            .min(MOST_SWEPT);
        return (Workload::Sweep(axis, spelled, boxes), boxes as f64);
    }
    let is_on_grid = |(read, ..): &Timed| {
        partial
            .iter()
            .all(|&axis| read.selection.0[axis].at(0) % size[axis] == 0)
    };
    let are_tiles = reads.len() as u64 >= READS.0 && partial.iter().any(|&axis| size[axis] > 1);
    let boxes = ((wanted as f64 * each) as u64).min(READS.1);
    let name = if are_tiles && reads.iter().all(is_on_grid) {
        Workload::Tile
    } else {
        Workload::Window
    };
    (name(spelled, Some(boxes)), boxes as f64 / each)
}

fn kind(reads: &[Timed]) -> Kind {
    let mut by_size = reads.to_vec();
    let (_, &mut typical, _) = by_size.select_nth_unstable_by_key(reads.len() / 2, |(read, ..)| {
        volume(&read.selection.shape())
    });
    let count: u64 = reads.iter().map(|(read, ..)| read.times).sum();
    let seconds: f64 = reads.iter().map(|(read, ..)| read.seconds).sum();
    let wanted = ((count as f64 * WORKLOAD_S / seconds) as u64)
        .min(count)
        .clamp(READS.0, READS.1);
    let (workload, stands_for) = workload(reads, typical, wanted);
    let longest_later = reads[1..]
        .iter()
        .map(|(.., held_up_s)| *held_up_s)
        .reduce(f64::max);
    Kind {
        shape: typical.0.selection.shape(),
        reads: count,
        seconds,
        held_up_s: reads.iter().map(|(.., held_up_s)| held_up_s).sum(),
        starting_s: longest_later.map_or(0.0, |longest| (reads[0].2 - longest).max(0.0)),
        computed: 2.0
            * reads
                .iter()
                .filter(|(read, ..)| read.computed)
                .map(|(read, ..)| read.seconds)
                .sum::<f64>()
            > seconds,
        workload,
        times: count as f64 / stands_for,
    }
}

/// The kinds among one array's reads, the most costly first. Each read comes with its array's shape, and with the
/// seconds by which it held up the program. A kind that is quick today is kept: another layout may make it slow.
pub fn kinds(reads: &[Timed]) -> Vec<Kind> {
    let mut groups = BTreeMap::<Vec<(Along, u8)>, Vec<Timed>>::new();
    for doublings in ALIKE {
        groups.clear();
        let mut key = Vec::new();
        for timed @ (read, shape, _) in reads {
            key.clear();
            key.extend(read.selection.0.iter().zip(*shape).map(|(pick, &length)| {
                match along(pick, length) {
                    way @ (Along::Whole | Along::One) => (way, 0),
                    way => (
                        way,
                        ((pick.count() as f64).log2() / doublings).round() as u8,
                    ),
                }
            }));
            match groups.get_mut(&key) {
                Some(group) => group.push(*timed),
                None => drop(groups.insert(key.clone(), vec![*timed])),
            }
        }
        if groups.len() <= FEW_KINDS {
            break;
        }
    }
    let mut kinds: Vec<Kind> = Vec::new();
    for new in groups.values().map(|reads| kind(reads)) {
        match kinds.iter_mut().find(|kind| kind.workload == new.workload) {
            Some(kind) => {
                (kind.reads, kind.times) = (kind.reads + new.reads, kind.times + new.times);
                (kind.seconds, kind.held_up_s) =
                    (kind.seconds + new.seconds, kind.held_up_s + new.held_up_s);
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
    use crate::index::Index;

    /// Each kind's workload and how many times it is done, if each read of a 1000x800 array took 0.1 s.
    fn found(indices: impl IntoIterator<Item = String>) -> Vec<(String, f64)> {
        let shape = [1000, 800];
        let read = |index: String| Read {
            source: 0,
            selection: Index::with_many_lists(&index)
                .unwrap()
                .select(&shape)
                .unwrap(),
            start_s: 0.0,
            seconds: 0.1,
            process: 0,
            times: 1,
            computed: false,
        };
        let reads: Vec<Read> = indices.into_iter().map(read).collect();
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
            kinds.len() <= FEW_KINDS && kinds.contains(&("read_all".into(), 1.0)),
            "{kinds:?}"
        );
    }
}
