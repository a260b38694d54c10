//! A recording: the reads that a user's program made, as `record` saves them. The file has one JSON
//! object on each line: first one about the program's run, and then one for each read.

mod kinds;
mod time;

use std::collections::HashMap;
use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

use crate::grid::{Pick, Selection};
use crate::index::NumpyIndex;
use crate::shape::{MAX_AXES, volume};
use crate::{Error, Result};

pub use kinds::{ReadKind, kinds};
pub use time::covered_s;

/// The version of the format that this release writes.
const VERSION: u32 = 1;
/// The field by which the first line of a recording is recognised.
const MARK: &str = "chunkbench_recording";
/// Fewer unexplained bytes than this are normal. Compiled libraries read small files of their own,
/// such as those in `/proc`.
const MIN_UNEXPLAINED_BYTES: u64 = 2 << 20;
/// Unexplained bytes matter if they are at least this share of all that the program read.
const MIN_UNEXPLAINED_SHARE: f64 = 0.2;
/// The libraries whose reads are recorded, for messages.
pub const LIBRARIES: &str = "h5py, zarr-python, netCDF4, xarray, anndata or TensorStore";

/// Facts about the recorded run of a program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Program {
    /// The time from the program's start to its end.
    pub seconds: f64,
    /// How much of that time went into opening datasets, apart from the reads.
    pub opening_s: f64,
    /// The CPU time of the program's main thread.
    pub busy_s: f64,
    /// The interpreter that made the reads.
    pub python: String,
    /// Whether Dask computed on a cluster, and not on its own threads.
    pub has_cluster: bool,
    /// The kernel's count of the bytes that the program read, less those that are known to be no
    /// dataset's, such as its modules. It is 0 if the system has no such count.
    #[serde(skip_serializing_if = "is_zero")]
    pub read_bytes: u64,
    /// How many of those bytes were read while no recorded read was under way.
    #[serde(skip_serializing_if = "is_zero")]
    pub unexplained_bytes: u64,
}

/// Returns whether a count is 0, and so is left out of the file.
#[expect(
    clippy::trivially_copy_pass_by_ref,
    reason = "serde passes a reference"
)]
fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Program {
    /// Returns the unexplained bytes if they are so many that the recorded reads may not be the
    /// ones that matter.
    pub fn much_unexplained(&self) -> Option<u64> {
        let is_much = self.unexplained_bytes >= MIN_UNEXPLAINED_BYTES
            && self.unexplained_bytes as f64 >= MIN_UNEXPLAINED_SHARE * self.read_bytes as f64;
        is_much.then_some(self.unexplained_bytes)
    }
}

/// An array that the program read, and the library that it read it with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RecordedArray {
    /// The dataset's absolute path, or its URL.
    pub dataset: String,
    /// The array's path in the dataset.
    pub array: String,
    /// The array's shape.
    pub shape: Vec<u64>,
    /// One of the [`LIBRARIES`].
    pub library: String,
    /// Dask's blocks, spelled as for `--read-chunks`. It is empty without Dask.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub dask_chunks: String,
}

/// One selection that the program asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordedRead {
    /// The position of the array in [`Recording::sources`].
    pub source: usize,
    /// The values that were read.
    pub selection: Selection,
    /// When the read began, in seconds from the program's start.
    pub start_s: f64,
    /// How long the read took.
    pub seconds: f64,
    /// The process that read. Processes are numbered from 0, in the order in which they started.
    pub process: u32,
    /// How many reads this one stands for, if not all were logged. `seconds` is then their sum.
    pub times: u64,
    /// Whether `seconds` includes what Dask computed from the values.
    pub computed: bool,
}

/// One read, as a line of the file has it. The fields are those of [`RecordedRead`].
#[derive(Deserialize)]
struct ReadLine {
    #[serde(flatten)]
    source: RecordedArray,
    selection: String,
    start_s: f64,
    seconds: f64,
    #[serde(default)]
    process: u32,
    times: Option<u64>,
    #[serde(default)]
    computed: bool,
}

/// The first line of the file.
#[derive(Serialize, Deserialize)]
struct HeaderLine {
    /// The version of the format.
    chunkbench_recording: u32,
    #[serde(flatten)]
    program: Program,
}

/// A program's run and its reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    /// Facts about the run.
    pub program: Program,
    /// The arrays that the reads refer to.
    pub sources: Vec<RecordedArray>,
    /// The reads, in the order in which they began.
    pub reads: Vec<RecordedRead>,
}

/// Appends a selection in an array of this shape to `text`, as a NumPy index.
pub fn spell(selection: &Selection, shape: &[u64], text: &mut String) {
    for (axis, (pick, &length)) in selection.0.iter().zip(shape).enumerate() {
        if axis > 0 {
            text.push(',');
        }
        let _ = match *pick {
            Pick::Stride { start, len: 1, .. } => write!(text, "{start}"),
            Pick::Stride { len, .. } if len == length => text.write_char(':'),
            Pick::Stride {
                start,
                step: 1,
                len,
            } => write!(text, "{start}:{}", start + len),
            Pick::Stride { start, step, len } => {
                write!(text, "{start}:{}:{step}", start + (len - 1) * step + 1)
            }
            Pick::List(ref list) => {
                text.write_str(&serde_json::to_string(list).unwrap_or_default())
            }
        };
    }
}

/// Returns the first line of `head` that is not blank. `head` is the start of a file, and may end
/// within a character.
fn first_line(head: &[u8]) -> String {
    let text = crate::text::decode(head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head))
        .unwrap_or_default();
    text.lines()
        .map(str::trim)
        .find(|line| !line.is_empty())
        .unwrap_or_default()
        .to_owned()
}

impl Recording {
    /// Returns whether a file that begins with these bytes is a recording.
    pub fn begins(head: &[u8]) -> bool {
        let fields = serde_json::from_str::<serde_json::Value>(&first_line(head));
        fields.is_ok_and(|fields| fields[MARK].is_u64())
    }

    /// Returns whether a file that begins with these bytes is meant to be a recording, though it
    /// may be damaged.
    pub fn seems_to_begin(head: &[u8]) -> bool {
        let line = first_line(head);
        line.starts_with('{') && line.contains(MARK)
    }

    /// Parses the text of a recording. Reads that select nothing are dropped.
    pub fn parse(text: &str) -> Result<Self> {
        let damaged = |number: usize, why: &dyn fmt::Display| {
            Error::invalid(format!(
                "line {} of the recording is damaged: {why}",
                number + 1
            ))
            .with_fix("record the program again")
        };
        let mut lines = text
            .lines()
            .enumerate()
            .filter(|(_, line)| !line.trim().is_empty());
        let (number, first) = lines.next().unwrap_or_default();
        let head: HeaderLine =
            serde_json::from_str(first).map_err(|error| damaged(number, &error))?;
        if head.chunkbench_recording > VERSION {
            return Err(Error::invalid("a newer chunkbench made this recording")
                .with_fix("upgrade chunkbench"));
        }
        let is_time = |seconds: &f64| (0.0..1e9).contains(seconds);
        let program = head.program;
        if ![program.seconds, program.opening_s, program.busy_s]
            .iter()
            .all(is_time)
        {
            return Err(damaged(number, &"a time is out of range"));
        }
        let mut recording = Self {
            program,
            ..Self::default()
        };
        // The position of each array in `recording.sources`.
        let mut places = HashMap::new();
        for (number, line) in lines {
            let ReadLine {
                source,
                selection,
                start_s,
                seconds,
                process,
                times,
                computed,
            } = serde_json::from_str(line).map_err(|error| damaged(number, &error))?;
            if !source.is_measurable() || ![start_s, seconds].iter().all(is_time) {
                return Err(damaged(number, &"its shape or a time is out of range"));
            }
            let selection = NumpyIndex::with_many_lists(&selection)
                .and_then(|index| index.select(&source.shape));
            let selection = selection.map_err(|error| damaged(number, &error.cause()))?;
            // Find the array's position, and add the array if it is new.
            let source = *places.entry(source).or_insert_with_key(|source| {
                recording.sources.push(source.clone());
                recording.sources.len() - 1
            });
            let times = times.unwrap_or(1).clamp(1, u32::MAX.into());
            let read = RecordedRead {
                source,
                selection,
                start_s,
                seconds,
                process,
                times,
                computed,
            };
            if volume(&read.selection.shape()) > 0 {
                recording.reads.push(read);
            }
        }
        recording
            .reads
            .sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
        Ok(recording)
    }

    /// Appends another recording, as if its program ran `weight` times after this one.
    pub fn append(&mut self, other: Self, weight: f64) {
        let sources = self.sources.len();
        let start_s = self.program.seconds;
        self.reads
            .extend(other.reads.into_iter().map(|read| RecordedRead {
                source: read.source + sources,
                start_s: start_s + read.start_s * weight,
                seconds: read.seconds * weight,
                times: ((read.times as f64 * weight).round() as u64).max(1),
                ..read
            }));
        self.sources.extend(other.sources);
        self.program.seconds += other.program.seconds * weight;
        self.program.opening_s += other.program.opening_s * weight;
        self.program.busy_s += other.program.busy_s * weight;
        let add_weighted =
            |own: u64, added: u64| own.saturating_add((added as f64 * weight) as u64);
        self.program.read_bytes = add_weighted(self.program.read_bytes, other.program.read_bytes);
        self.program.unexplained_bytes = add_weighted(
            self.program.unexplained_bytes,
            other.program.unexplained_bytes,
        );
        self.program.has_cluster |= other.program.has_cluster;
        if self.program.python.is_empty() {
            self.program.python = other.program.python;
        }
    }
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let head = HeaderLine {
            chunkbench_recording: VERSION,
            program: self.program.clone(),
        };
        writeln!(f, "{}", serde_json::to_string(&head).unwrap_or_default())?;
        // Each line starts with its array's fields, so those are serialised once.
        let starts: Vec<String> = self
            .sources
            .iter()
            .map(|source| serde_json::to_string(source).unwrap_or_default())
            .collect();
        let mut line = String::new();
        for read in &self.reads {
            line.clear();
            line.extend([
                starts[read.source].trim_end_matches('}'),
                ",\"selection\":\"",
            ]);
            spell(&read.selection, &self.sources[read.source].shape, &mut line);
            for (name, seconds) in [
                ("\",\"start_s\":", read.start_s),
                (",\"seconds\":", read.seconds),
            ] {
                let nanoseconds = (seconds * 1e9).round() as u64;
                write!(
                    line,
                    "{name}{}.{:09}",
                    nanoseconds / 1_000_000_000,
                    nanoseconds % 1_000_000_000
                )?;
            }
            write!(line, ",\"process\":{}", read.process)?;
            if read.times > 1 {
                write!(line, ",\"times\":{}", read.times)?;
            }
            line.push_str(if read.computed {
                ",\"computed\":true}\n"
            } else {
                "}\n"
            });
            f.write_str(&line)?;
        }
        Ok(())
    }
}

impl RecordedArray {
    /// Returns whether the array's shape is one that chunkbench can work with. A single value has
    /// no layout to choose.
    pub fn is_measurable(&self) -> bool {
        (1..=MAX_AXES).contains(&self.shape.len())
            && self
                .shape
                .iter()
                .all(|length| (1..1 << 62).contains(length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const HEAD: &str = r#"{"chunkbench_recording":1,"seconds":2}"#;

    fn line(selection: &str) -> String {
        format!(
            r#"{{"dataset":"/d","array":"X","shape":[9,7],"library":"h5py","selection":"{selection}","start_s":0,"seconds":1}}"#
        )
    }

    #[test]
    fn a_damaged_line_is_named() {
        for wrong in [
            line("9"),
            line("1,2,3"),
            line("1")[..40].to_owned(),
            line("1").replace("9,7", "0,7"),
        ] {
            let error = Recording::parse(&format!("{HEAD}\n\n{wrong}")).unwrap_err();
            assert!(error.cause().starts_with("line 3 "), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn what_is_saved_opens_the_same(index in r"([0-6]|[0-6]?:[0-9]?(:[1-3])?|\[[0-2],[3-6]\])(,([0-6]|:|\[1,[2-6]\]))?") {
            let recording = Recording::parse(&format!("{HEAD}\n{}", line(&index))).unwrap();
            prop_assert_eq!(&Recording::parse(&recording.to_string()).unwrap().reads, &recording.reads);
        }
    }
}
