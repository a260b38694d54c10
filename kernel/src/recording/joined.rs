//! Turns a program's reads of single files into reads of the array that `--concat` joins them into.
//!
//! For example, with one day in each file, all of one file is a map of the joined array. One point
//! from each file is a single time series. A *member* is one of the files, and the *joined axis* is
//! the one along which they are joined.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use chunkbench_dataset::convention::LogicalArray;
use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::recording::{RecordedArray, RecordedRead, Recording, spell};

/// The reads of one Dask computation are saved end to end. A read belongs to the same computation
/// if it starts within this many seconds of the end of the one before, which allows for rounding.
const END_TO_END_S: f64 = 5e-8;

/// The files that `--concat` joins, and the arrays that result.
pub(crate) struct Join {
    /// The name of the joined axis.
    pub(crate) axis: String,
    /// The end of each member's path, such as `2020/01.nc`. They are sorted by name, which is taken
    /// to be their order along the axis. Another order would only move reads along that axis.
    pub(crate) members: Vec<String>,
    /// The arrays, with their joined shapes.
    pub(crate) arrays: Vec<LogicalArray>,
}

/// Reads of several members that are being merged into one read of the joined array.
struct Merge {
    /// The first of the reads, with the sum of their times.
    read: RecordedRead,
    /// The seconds for which they held up the program.
    held_up_s: f64,
    /// The runs of positions that they select along the joined axis.
    runs: Vec<Range<u64>>,
    /// The number of the computation that made the first read.
    computation: usize,
    /// Whether there is more than one read.
    is_merged: bool,
}

impl Merge {
    /// Returns the merged read, and the seconds for which it held up the program.
    fn finish(mut self, axis: usize) -> (RecordedRead, f64) {
        if !self.is_merged {
            return (self.read, self.held_up_s);
        }
        let positions: BTreeSet<u64> = self.runs.into_iter().flatten().collect();
        if let (Some(&first), Some(&last)) = (positions.first(), positions.last()) {
            self.read.selection.0[axis] = if last - first < positions.len() as u64 {
                (first..last + 1).into()
            } else {
                Pick::List(positions.into_iter().collect())
            };
        }
        (self.read, self.held_up_s)
    }
}

/// Returns a pick with `offset` added to each of its positions.
fn shifted(pick: &Pick, offset: u64) -> Pick {
    match pick {
        &Pick::Stride { start, step, len } => Pick::Stride {
            start: start + offset,
            step,
            len,
        },
        Pick::List(list) => Pick::List(list.iter().map(|position| position + offset).collect()),
    }
}

/// Returns the runs of neighbouring positions in a pick.
fn runs_of(pick: &Pick) -> Vec<Range<u64>> {
    match *pick {
        Pick::Stride {
            start,
            step: 1,
            len,
        } => std::iter::once(start..start + len).collect(),
        _ => (0..pick.count())
            .map(|number| pick.at(number)..pick.at(number) + 1)
            .collect(),
    }
}

/// Returns where each member begins along a joined axis of `total` positions. `lengths` has the
/// lengths of the members that the program read. The others share the rest equally.
fn member_starts(lengths: &[Option<u64>], total: u64) -> Vec<u64> {
    let known: u64 = lengths.iter().flatten().sum();
    let unknown = lengths.iter().filter(|length| length.is_none()).count() as u64;
    let usual = total.saturating_sub(known) / unknown.max(1);
    let mut starts = Vec::new();
    let mut start = 0;
    for length in lengths {
        starts.push(start);
        start += length.unwrap_or(usual);
    }
    starts
}

impl Join {
    /// Returns, for each source, the number of its member and its array's path in that member. It
    /// is `None` for a source in another dataset. The program may have read a copy of the folder,
    /// so only the end of a member's path has to match.
    pub(super) fn locate(&self, sources: &[RecordedArray]) -> Vec<Option<(usize, String)>> {
        let numbers: HashMap<Vec<&str>, usize> = self
            .members
            .iter()
            .map(|member| member.trim_matches('/').split('/').collect())
            .zip(0..)
            .collect();
        let locate = |source: &RecordedArray| {
            let address = format!("{}/{}", source.dataset, source.array);
            let names: Vec<&str> = address.trim_end_matches('/').split('/').collect();
            for start in 0..names.len() {
                for end in start + 1..=names.len() {
                    if let Some(&member) = numbers.get(&names[start..end]) {
                        return Some((member, names[end..].join("/")));
                    }
                }
            }
            None
        };
        sources.iter().map(locate).collect()
    }

    /// Returns the shape of the joined array at `path`, and the number of its joined axis. Returns
    /// `None` if there is no such array, or it lacks that axis.
    pub(super) fn array(&self, path: &str) -> Option<(&[u64], usize)> {
        let array = self.arrays.iter().find(|array| array.path == path)?;
        let axis = array.axes.iter().position(|name| *name == self.axis)?;
        Some((&array.shape, axis))
    }
}

/// One joined array, and which member each of a recording's sources lies in.
pub(super) struct JoinedArray<'a> {
    pub(super) shape: &'a [u64],
    /// The number of the joined axis.
    pub(super) axis: usize,
    pub(super) member_count: usize,
    /// The result of [`Join::locate`].
    pub(super) located: &'a [Option<(usize, String)>],
}

impl JoinedArray<'_> {
    /// Returns the array's reads, each with the seconds for which it held up the program. `indexes`
    /// are its members' reads in the recording, and `held_up_s` has an item for every read in that.
    ///
    /// Reads that select the same along the other axes are merged in two cases: if one Dask
    /// computation made them, or if a loop takes the same part from one file after another. A loop
    /// over whole maps stays a series of maps, since it never holds them all.
    pub(super) fn reads(
        &self,
        recording: &Recording,
        indexes: &[usize],
        held_up_s: &[f64],
    ) -> Vec<(RecordedRead, f64)> {
        let axis = self.axis;
        let member_of = |read: &RecordedRead| Some(self.located[read.source].as_ref()?.0);
        let mut lengths = vec![None; self.member_count];
        for read in indexes.iter().map(|&index| &recording.reads[index]) {
            if let Some(member) = member_of(read) {
                lengths[member] = Some(recording.sources[read.source].shape[axis]);
            }
        }
        let starts = member_starts(&lengths, self.shape[axis]);
        let computations = computation_numbers(&recording.reads);

        let mut merges: Vec<Merge> = Vec::new();
        // The latest merge for each process and each selection along the other axes.
        let mut latest = HashMap::new();
        for &index in indexes {
            let mut read = recording.reads[index].clone();
            let Some(member) = member_of(&read) else {
                continue;
            };
            let source = &recording.sources[read.source];
            let is_dask = !source.dask_chunks.is_empty();
            let mut others = read.selection.0.clone();
            others[axis] = (0..source.shape[axis]).into();
            let others = Selection(others);
            let is_part = others.shape()[..] != source.shape[..];
            let mut key = String::new();
            spell(&others, &source.shape, &mut key);

            let pick = shifted(&read.selection.0[axis], starts[member]);
            let spans_member = pick.count() == source.shape[axis];
            let runs = runs_of(&pick);
            // All reads are now of one array, so that a sweep can be seen to cross files.
            read.source = recording.reads[indexes[0]].source;
            read.selection.0[axis] = pick;

            let key = (read.process, key);
            if let Some(&number) = latest.get(&key) {
                let merge: &mut Merge = &mut merges[number];
                let continues = merge.runs.last().map(|run| run.end) == Some(starts[member]);
                let belongs = if is_dask {
                    merge.computation == computations[index]
                } else {
                    is_part && spans_member && continues
                };
                if belongs {
                    merge.read.seconds += read.seconds;
                    merge.held_up_s += held_up_s[index];
                    merge.runs.extend(runs);
                    merge.is_merged = true;
                    continue;
                }
            }
            latest.insert(key, merges.len());
            merges.push(Merge {
                read,
                held_up_s: held_up_s[index],
                runs,
                computation: computations[index],
                is_merged: false,
            });
        }
        merges.into_iter().map(|merge| merge.finish(axis)).collect()
    }
}

/// Returns a number for each read, which reads share if they lie end to end in one process.
fn computation_numbers(reads: &[RecordedRead]) -> Vec<usize> {
    let mut numbers = Vec::new();
    // The end and the number of each process's latest read.
    let mut latest: HashMap<u32, (f64, usize)> = HashMap::new();
    for (index, read) in reads.iter().enumerate() {
        let number = match latest.get(&read.process) {
            Some(&(end_s, number)) if (read.start_s - end_s).abs() < END_TO_END_S => number,
            _ => index,
        };
        latest.insert(read.process, (read.start_s + read.seconds, number));
        numbers.push(number);
    }
    numbers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_that_were_not_read_share_the_rest_of_the_axis() {
        let lengths = [Some(31), None, None, Some(30)];
        assert_eq!(member_starts(&lengths, 121), [0, 31, 61, 91]);
    }
}
