//! Joins the logs of a program's processes into one recording.
//!
//! Each Python process writes one log, called a *part*, through
//! `python/chunkbench/recording/log.py`. A part has a JSON object on each line, and its file name
//! begins with the time at which the process started. A *source* is an array as one library read
//! it. Each process numbers its own sources from 0.
//!
//! A *recording* lists every read that a user's program made, with its selection and its time.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use chunkbench_model::recording::{Program, RecordedArray, RecordedRead, Recording, covered_s};
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::dask::{self, Computation};
use super::gaps::{self, Gap};
use super::raw_index::RawIndex;
use crate::{Error, Result};

/// One read as a process logged it.
#[derive(Deserialize)]
struct LoggedRead {
    /// The process's own number for the source.
    source: usize,
    index: RawIndex,
    /// When the read began and ended, in nanoseconds.
    start: u64,
    end: u64,
    /// How many reads this entry represents. It exceeds 1 only in [`LogLine::sums`].
    times: u64,
}

/// Reads that are logged in one flat list, with four items for each: source, index, start and end.
/// The type is its own serde visitor, and collects the reads as it parses them.
#[derive(Default)]
struct FlatReads(Vec<LoggedRead>);

impl<'de> Visitor<'de> for FlatReads {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of reads")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> std::result::Result<Self, A::Error> {
        while let Some(source) = items.next_element()? {
            if let (Some(index), Some(start), Some(end)) = (
                items.next_element()?,
                items.next_element()?,
                items.next_element()?,
            ) {
                self.0.push(LoggedRead {
                    source,
                    index,
                    start,
                    end,
                    times: 1,
                });
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for FlatReads {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

/// One run of a Dask graph, as a process logged it.
#[derive(Deserialize)]
struct LoggedComputation {
    /// When the run began and ended, in nanoseconds.
    start: u64,
    end: u64,
    /// The time spent beforehand on indexing its Dask arrays.
    building_ns: u64,
    /// Whether the time includes arithmetic on the values.
    is_computed: bool,
    /// Whether the graph ran on a Dask cluster.
    has_cluster: bool,
    /// The source and the index of each selection that the program asked Dask for.
    reads: Vec<(usize, RawIndex)>,
}

/// One line of a part, with all that happened since the line before. Times are nanoseconds on a
/// clock that all processes share.
#[derive(Default, Deserialize)]
#[serde(default)]
struct LogLine {
    /// The path of the interpreter.
    python: String,
    /// The new sources, each with the fields of [`RecordedArray`] in their order.
    sources: Vec<(String, String, Vec<u64>, String, String)>,
    reads: FlatReads,
    /// Once the log is full, the process stops logging single reads, and logs these summaries. Each
    /// summary represents all reads of one source, and its `times` says how many there were.
    sums: Vec<LoggedRead>,
    /// The start and the end of each opening of a dataset.
    opens: Vec<(u64, u64)>,
    /// The runs of Dask graphs.
    computes: Vec<LoggedComputation>,
    /// The processor time of the main thread. Only the last line has it.
    busy_ns: u64,
    /// Reading rows of a sparse matrix takes two reads, and only the first is in `reads`. For each
    /// second one, this has the start of the first, and the nanoseconds that it added.
    second_halves: Vec<(u64, u64)>,
    /// The kernel's count of the bytes that the process read, less those that are no dataset's.
    read_bytes: u64,
    /// The times between reads in which the process read bytes all the same.
    gaps: Vec<Gap>,
}

/// Makes each read of a sparse matrix in a process's lines last as long as its two halves together.
fn add_second_halves(lines: &mut [LogLine]) {
    let added_ns: HashMap<u64, u64> = lines
        .iter()
        .flat_map(|line| line.second_halves.iter().copied())
        .collect();
    if added_ns.is_empty() {
        return;
    }
    for read in lines.iter_mut().flat_map(|line| &mut line.reads.0) {
        read.end += added_ns.get(&read.start).unwrap_or(&0);
    }
}

/// Takes the gaps out of a process's lines, and returns the bytes in them that no read explains.
fn take_unexplained_bytes(lines: &mut [LogLine]) -> u64 {
    let mut all_gaps = Vec::new();
    let mut busy = Vec::new();
    for line in lines {
        all_gaps.append(&mut line.gaps);
        busy.extend(line.reads.0.iter().map(|read| (read.start, read.end)));
        busy.extend(&line.opens);
    }
    gaps::unexplained_bytes(all_gaps, &busy)
}

/// Builds one recording from the lines of all parts. It gives the sources numbers that all
/// processes share, and converts times into seconds from the start of the first process.
#[derive(Default)]
struct RecordingBuilder {
    recording: Recording,
    /// The index of each source in `recording.sources`.
    source_indexes: HashMap<RecordedArray, usize>,
    /// The runs of Dask graphs. They are kept apart until all parts are in, since the tasks of a
    /// graph may have run in other processes.
    computations: Vec<Computation>,
    /// The start and the end of each opening of a dataset, in seconds.
    opens: Vec<(f64, f64)>,
    /// When the first process started. The recording's times count from here.
    first_start_ns: u64,
}

impl RecordingBuilder {
    /// Adds a line of a process's part. `own_sources` maps the process's numbers for its sources to
    /// their indexes in the recording, and grows as lines name new ones.
    ///
    /// `process` numbers the processes in the order in which they started, so 0 is the program
    /// itself.
    fn add(&mut self, line: LogLine, process: u32, own_sources: &mut Vec<usize>) {
        let Recording {
            program,
            sources,
            reads,
        } = &mut self.recording;
        for (dataset, array, shape, library, dask_chunks) in line.sources {
            let source = RecordedArray {
                dataset,
                array,
                shape,
                library,
                dask_chunks,
            };
            let index = self
                .source_indexes
                .entry(source)
                .or_insert_with_key(|source| {
                    sources.push(source.clone());
                    sources.len() - 1
                });
            own_sources.push(*index);
        }

        let seconds_at = |time: u64| time.saturating_sub(self.first_start_ns) as f64 / 1e9;
        // A read is left out if its array cannot be measured, or if its index selects nothing.
        let resolve = |logged: &LoggedRead| {
            let source = *own_sources.get(logged.source)?;
            if !sources[source].is_measurable() {
                return None;
            }
            Some(RecordedRead {
                source,
                selection: logged.index.select(&sources[source].shape)?,
                start_s: seconds_at(logged.start),
                seconds: logged.end.saturating_sub(logged.start) as f64 / 1e9,
                process,
                times: logged.times,
                computed: false,
            })
        };
        reads.extend(line.reads.0.iter().chain(&line.sums).filter_map(resolve));

        for computation in line.computes {
            let LoggedComputation { start, end, .. } = computation;
            program.has_cluster |= computation.has_cluster;
            let mut intended = Vec::new();
            for (source, index) in computation.reads {
                let logged = LoggedRead {
                    source,
                    index,
                    start,
                    end,
                    times: 1,
                };
                if let Some(mut read) = resolve(&logged) {
                    read.computed = computation.is_computed;
                    intended.push(read);
                }
            }
            self.computations.push(Computation {
                span: seconds_at(start)..seconds_at(end),
                building_s: computation.building_ns as f64 / 1e9,
                intended,
            });
        }
        for (start, end) in line.opens {
            self.opens.push((seconds_at(start), seconds_at(end)));
        }
        // Several interpreters may have run. The recording names the first that read an array.
        if program.python.is_empty() && !own_sources.is_empty() {
            program.python = line.python;
        }
        program.read_bytes += line.read_bytes;
        if process == 0 && line.busy_ns > 0 {
            program.busy_s = line.busy_ns as f64 / 1e9;
        }
    }
}

/// Joins the parts in a folder into the recording of a program that ran for `seconds`. Returns
/// `None` if no Python process wrote a part.
///
/// The reads of single Dask tasks are replaced by the selections that the program asked Dask for.
/// This also works out how long the program spent on opening datasets.
pub fn join_parts(folder: &Path, seconds: f64) -> Result<Option<Recording>> {
    let unreadable = |error| {
        Error::invalid(format!(
            "cannot read what was recorded in {}: {error}",
            folder.display()
        ))
    };
    let mut parts = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let started = entry
            .file_name()
            .to_str()
            .and_then(|name| name.split_once('-')?.0.parse::<u64>().ok());
        // A file with any other name is not a part.
        if let Some(started) = started {
            parts.push((started, entry.path()));
        }
    }
    parts.sort();
    let Some(&(first_start_ns, _)) = parts.first() else {
        return Ok(None);
    };
    let mut builder = RecordingBuilder {
        first_start_ns,
        ..RecordingBuilder::default()
    };
    for (process, (_, path)) in parts.iter().enumerate() {
        let bytes = std::fs::read(path).map_err(unreadable)?;
        // A process that was killed may have left half a line.
        let mut lines: Vec<LogLine> = serde_json::Deserializer::from_slice(&bytes)
            .into_iter()
            .map_while(std::result::Result::ok)
            .collect();
        add_second_halves(&mut lines);
        builder.recording.program.unexplained_bytes += take_unexplained_bytes(&mut lines);
        let mut own_sources = Vec::new();
        for line in lines {
            builder.add(line, process as u32, &mut own_sources);
        }
    }
    let RecordingBuilder {
        mut recording,
        computations,
        mut opens,
        ..
    } = builder;
    // The kernel's count leaves out the network, so it says nothing about datasets on servers. It
    // would only show the certificates that each of their clients loads.
    let is_remote = |source: &RecordedArray| source.dataset.contains("://");
    if !recording.sources.is_empty() && recording.sources.iter().all(is_remote) {
        recording.program.unexplained_bytes = 0;
    }
    dask::replace_pieces(&mut recording, computations);
    // Time counts as opening only while no read was under way. So it is the time that opens and
    // reads cover together, less the time that reads cover.
    let reading: Vec<_> = recording
        .reads
        .iter()
        .map(|read| (read.start_s, read.start_s + read.seconds))
        .collect();
    opens.extend(&reading);
    let opening_s = (covered_s(opens) - covered_s(reading)).clamp(0.0, seconds);
    recording.program = Program {
        seconds,
        opening_s,
        ..recording.program
    };
    Ok(Some(recording))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_two_processes_share_their_sources_and_their_clock() {
        let folder = tempfile::tempdir().unwrap();
        let sources = r#""sources": [["/a.h5", "X", [10], "h5py", ""]]"#;
        let parent =
            r#""opens": [[1000000000, 2500000000]], "reads": [0, 3, 2000000000, 3000000000]"#;
        let child = r#""sums": [[0, 4, 4000000000, 4500000000, 7]]"#;
        let parent = format!("{{{sources}, {parent}}}\n");
        // The child was killed while it wrote its second line.
        let child = format!("{{{sources}, {child}}}\n{{\"reads\": [0, ");
        std::fs::write(folder.path().join("1000000000-1"), parent).unwrap();
        std::fs::write(folder.path().join("3000000000-2"), child).unwrap();

        let recording = join_parts(folder.path(), 5.0).unwrap().unwrap();
        assert_eq!(recording.sources.len(), 1);
        let reads: Vec<_> = recording
            .reads
            .iter()
            .map(|read| (read.process, read.start_s, read.seconds, read.times))
            .collect();
        assert_eq!(reads, [(0, 1.0, 1.0, 1), (1, 3.0, 0.5, 7)]);
        // The last 0.5 s of the 1.5 s of opening overlap a read.
        assert!((recording.program.opening_s - 1.0).abs() < 1e-9);
    }
}
