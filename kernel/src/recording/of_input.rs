//! Loads a recording of a program's reads, and picks out those of INPUT, grouped by array.
//!
//! A *source* is an array as one library read it. A *kind* is a group of similar reads of one
//! array. The time for which reads *held up* the program is their part of its wall-clock time.
//!
//! INPUT is the dataset that the user wants to measure or tune. The program may have read other
//! datasets too.

use std::collections::BTreeMap;
use std::io::Read as _;
use std::path::Path;

use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::recording::{
    LIBRARIES, Program, ReadKind, RecordedArray, Recording, kinds, spell,
};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_report::summary::listed;
use chunkbench_storage::store::real_path;

use super::joined::{Join, JoinedArray};
use crate::{Error, Result};

/// The size of the largest recording that is loaded, since all of it is kept in memory.
const MAX_RECORDING_BYTES: u64 = 2 << 30;
/// How much of a file is read to see whether it is a recording.
const HEAD_BYTES: u64 = 1 << 16;
/// The most kinds of reads of one array that are timed.
const MAX_KINDS: usize = 8;

/// Loads the recording in a file. Returns `None` if the file is something else or cannot be opened.
pub(crate) fn load(path: &Path) -> Result<Option<Recording>> {
    // Only a regular file is opened, since what we read of a pipe would be lost to its next reader.
    if !path.is_file() {
        return Ok(None);
    }
    let Ok(mut file) = std::fs::File::open(path) else {
        return Ok(None);
    };
    let unreadable = |error| Error::invalid(format!("cannot read {}: {error}", path.display()));
    let mut bytes = Vec::new();
    file.by_ref()
        .take(HEAD_BYTES)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    if !Recording::seems_to_begin(&bytes) {
        return Ok(None);
    }
    if file.metadata().map_err(unreadable)?.len() > MAX_RECORDING_BYTES {
        return Err(
            Error::invalid(format!("{} is larger than 2 GiB", path.display()))
                .with_fix("record a shorter run"),
        );
    }
    file.read_to_end(&mut bytes).map_err(unreadable)?;
    let recording = chunkbench_model::text::decode(&bytes).and_then(|text| Recording::parse(&text));
    recording
        .map(Some)
        .map_err(|error| error.within(path.display()))
}

/// The reads that a program made of one array, grouped into the kinds that are timed on each
/// layout.
#[derive(Clone, Debug)]
pub(crate) struct ArrayReads {
    /// The array's path in INPUT.
    pub(crate) path: String,
    /// The array as one library read it. If several libraries did, this is the source whose reads
    /// took the most time.
    pub(crate) source: RecordedArray,
    /// The kinds of reads to time.
    pub(crate) kinds: Vec<ReadKind>,
    /// The seconds for which the reads in `kinds` held up the program.
    pub(crate) held_up_s: f64,
    /// The indexes of the array's reads in the recording.
    reads: Vec<usize>,
    /// With `--concat`, those reads as selections of the joined array. Otherwise it is empty.
    joined: Vec<Selection>,
}

/// The reads that a program made of INPUT. They tell `tune` which arrays matter, and how each is
/// read.
#[derive(Clone, Debug)]
pub(crate) struct InputReads {
    /// The facts about the program's whole run, such as how long it took.
    pub(crate) program: Program,
    /// The processor time of the program's main thread outside the reads, which no layout can save.
    pub(crate) working_s: f64,
    /// The arrays that were read, the most costly first.
    pub(crate) arrays: Vec<ArrayReads>,
    /// The path or URL of the dataset with the array whose reads held up the program longest.
    pub(crate) dataset: String,
    /// About how many bytes the program read in ways that were not recorded. It is `None`
    /// unless that is much of its reading, in which case the recorded reads cannot show that a
    /// layout is good enough.
    pub(crate) unexplained_bytes: Option<u64>,
}

/// Returns the path of a source's array within the dataset at `address`, or `None` if it lies
/// elsewhere. The program may have opened a group of that dataset, rather than its root.
fn path_within(source: &RecordedArray, address: &str) -> Option<String> {
    let whole = format!("{}/{}/", source.dataset.trim_end_matches('/'), source.array);
    let rest = whole.strip_prefix(address.trim_end_matches('/'))?;
    let path = rest.strip_prefix('/')?;
    Some(path.trim_matches('/').to_owned())
}

/// Returns, for each source, its array's path in the INPUT at `address`, or `None` if it lies in
/// another dataset. `located` says which sources belong to the files that `--concat` joins, and is
/// empty without that flag.
/// If no source lies in INPUT, each gets the path that it has in its own dataset.
fn paths_in_input(
    sources: &[RecordedArray],
    address: &str,
    located: &[Option<(usize, String)>],
) -> Vec<Option<String>> {
    let paths: Vec<Option<String>> = if located.is_empty() {
        sources
            .iter()
            .map(|source| path_within(source, address))
            .collect()
    } else {
        located
            .iter()
            .map(|found| Some(found.as_ref()?.1.clone()))
            .collect()
    };
    if paths.iter().any(Option::is_some) {
        return paths;
    }
    sources
        .iter()
        .map(|source| Some(source.array.clone()))
        .collect()
}

impl InputReads {
    /// Finds the reads of `input`, which by default is the dataset whose reads took longest. Fails
    /// if the program read no array.
    ///
    /// If no read in the recording is of `input`, then all reads count, and arrays are matched by
    /// their paths alone. The program is taken to have read a copy of `input`.
    ///
    /// With `join`, INPUT is files that `--concat` joins, and the reads of those files become reads
    /// of the joined arrays.
    pub(crate) fn of(
        recording: &Recording,
        input: Option<&StoreUrl>,
        join: Option<&Join>,
    ) -> Result<Self> {
        let Recording {
            program,
            sources,
            reads,
        } = recording;
        let held_up_s = recording.held_up_s();
        let mut seconds_by_source = vec![0.0; sources.len()];
        for (read, seconds) in reads.iter().zip(&held_up_s) {
            seconds_by_source[read.source] += seconds;
        }
        let by_time =
            |&a: &usize, &b: &usize| f64::total_cmp(&seconds_by_source[a], &seconds_by_source[b]);
        let Some(busiest) = (0..sources.len()).max_by(by_time) else {
            return Err(
                Error::invalid(format!("the program read no array through {LIBRARIES}"))
                    .with_fix("describe its reads with --workloads"),
            );
        };
        let address = match input {
            Some(input) => match input.path() {
                Some(path) => real_path(path).display().to_string(),
                None => input.to_string(),
            },
            None => sources[busiest].dataset.clone(),
        };
        let located = join.map(|join| join.locate(sources)).unwrap_or_default();
        let paths = paths_in_input(sources, &address, &located);
        // Reads of other files than the joined ones have no place along the joined axis.
        let join = join.filter(|_| located.iter().any(Option::is_some));

        let mut by_path = BTreeMap::<&str, Vec<usize>>::new();
        for (index, read) in reads.iter().enumerate() {
            if let Some(path) = &paths[read.source] {
                by_path.entry(path).or_default().push(index);
            }
        }
        let shape_of = |index: usize| &sources[reads[index].source].shape[..];
        let mut arrays = Vec::new();
        for (path, mut indexes) in by_path {
            let own_sources = indexes.iter().map(|&index| reads[index].source);
            let Some(main_source) = own_sources.max_by(by_time) else {
                continue;
            };
            let mut source = sources[main_source].clone();
            // If all reads count, two datasets may have different arrays at this path. Reads with
            // another number of axes cannot be replayed on this array, so they are dropped.
            indexes.retain(|&index| shape_of(index).len() == source.shape.len());
            let mut merged = Vec::new();
            let mut kinds = if let Some(join) = join
                && let Some((shape, axis)) = join.array(path)
                && shape.len() == source.shape.len()
            {
                source.shape = shape.to_vec();
                let member_count = join.members.len();
                let joined = JoinedArray {
                    shape,
                    axis,
                    member_count,
                    located: &located,
                };
                merged = joined.reads(recording, &indexes, &held_up_s);
                let timed: Vec<_> = merged
                    .iter()
                    .map(|(read, seconds)| (read, shape, *seconds))
                    .collect();
                kinds(&timed)
            } else {
                let timed: Vec<_> = indexes
                    .iter()
                    .map(|&index| (&reads[index], shape_of(index), held_up_s[index]))
                    .collect();
                kinds(&timed)
            };
            kinds.truncate(MAX_KINDS);
            arrays.push(ArrayReads {
                path: path.to_owned(),
                source,
                held_up_s: kinds.iter().map(|kind| kind.held_up_s).sum(),
                kinds,
                reads: indexes,
                joined: merged.into_iter().map(|(read, _)| read.selection).collect(),
            });
        }
        arrays.sort_by(|a, b| b.held_up_s.total_cmp(&a.held_up_s));
        // Process 0 is the program's first, which has its main thread.
        let own_reads_s: f64 = reads
            .iter()
            .filter(|read| read.process == 0)
            .map(|read| read.seconds)
            .sum();
        let working_s = (program.busy_s - own_reads_s).max(0.0);
        Ok(Self {
            program: program.clone(),
            working_s,
            arrays,
            dataset: sources[busiest].dataset.clone(),
            unexplained_bytes: program.much_unexplained(),
        })
    }

    /// Returns the reads of the array at a path, if it was read.
    pub(crate) fn array(&self, path: &str) -> Option<&ArrayReads> {
        self.arrays
            .iter()
            .find(|array| array.path == path.trim_matches('/'))
    }

    /// Returns the error for a recording that has no reads of `what`, the data to be measured. The
    /// message names up to three arrays that the program did read.
    pub(crate) fn lacks(&self, what: &str) -> Error {
        let name = |array: &ArrayReads| format!("{}/{}", array.source.dataset, array.source.array);
        Error::invalid(format!(
            "the program did not read {what}, but {}",
            listed(self.arrays.iter().map(name), 3)
        ))
        .with_fix("name the dataset and the array that it reads")
    }
}

impl ArrayReads {
    /// Returns the array's reads as a *trace*, a text with one selection on each line. A selection
    /// in a trace may have only one list of indices. Any further list becomes the range that it
    /// spans.
    pub(crate) fn trace(&self, recording: &Recording) -> String {
        let mut text = String::new();
        let as_recorded = |&index: &usize| {
            let read = &recording.reads[index];
            (&read.selection, &recording.sources[read.source].shape)
        };
        let selections: Vec<_> = if self.joined.is_empty() {
            self.reads.iter().map(as_recorded).collect()
        } else {
            self.joined
                .iter()
                .map(|selection| (selection, &self.source.shape))
                .collect()
        };
        for (selection, shape) in selections {
            let mut picks = selection.0.clone();
            let lists = picks
                .iter_mut()
                .filter(|pick| matches!(pick, Pick::List(_)));
            for list in lists.skip(1) {
                *list = list.bounds(&(0..list.count())).into();
            }
            spell(&Selection(picks), shape, &mut text);
            text.push('\n');
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(dataset: &str, array: &str) -> RecordedArray {
        RecordedArray {
            dataset: dataset.into(),
            array: array.into(),
            ..RecordedArray::default()
        }
    }

    #[test]
    fn an_array_is_found_through_a_group_that_the_program_opened() {
        let in_group = source("/data/a.zarr/layers", "counts");
        assert_eq!(
            path_within(&in_group, "/data/a.zarr/").as_deref(),
            Some("layers/counts")
        );
    }

    #[test]
    fn a_dataset_whose_name_only_begins_alike_is_another_dataset() {
        assert_eq!(
            path_within(&source("/data/a.zarr2", "X"), "/data/a.zarr"),
            None
        );
    }
}
