//! Joins the files that a program's processes wrote into one recording. `python/chunkbench/recording/log.py` writes them.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::index::slice_pick;
use chunkbench_model::recording::{Program, Read, Recording, Source, covered_s};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::dask::{self, Computation};
use crate::{Error, Result};

/// An index, or a part of one, as Python gave it.
enum Key {
    One(i64),
    Slice([Option<i64>; 3]),
    Rest,
    List(Vec<i64>),
    Parts(Vec<Key>),
    /// The read is left out.
    Unknown,
}

/// Serde's own way to try each variant in turn takes longer than h5py's reads do.
struct KeyVisitor;

impl<'de> Visitor<'de> for KeyVisitor {
    type Value = Key;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an index")
    }

    fn visit_i64<E>(self, index: i64) -> std::result::Result<Key, E> {
        Ok(Key::One(index))
    }

    fn visit_u64<E>(self, index: u64) -> std::result::Result<Key, E> {
        Ok(index.try_into().map_or(Key::Unknown, Key::One))
    }

    fn visit_str<E>(self, text: &str) -> std::result::Result<Key, E> {
        let mut bounds = [None; 3];
        for (bound, text) in bounds
            .iter_mut()
            .zip(text.split(':'))
            .filter(|(_, text)| *text != "None")
        {
            let Ok(number) = text.parse::<i128>() else {
                return Ok(if text == "..." {
                    Key::Rest
                } else {
                    Key::Unknown
                });
            };
            *bound = Some(number.clamp(-1 << 61, 1 << 61) as i64);
        }
        Ok(Key::Slice(bounds))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Key, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<std::result::Result<_, _>>()
            .map(Key::Parts)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> std::result::Result<Key, A::Error> {
        Ok(entries
            .next_entry::<&str, _>()?
            .map_or(Key::Unknown, |(_, list)| Key::List(list)))
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(KeyVisitor)
    }
}

impl Key {
    fn pick(&self, length: u64) -> Option<Pick> {
        let signed = length as i64;
        let at = |index: &i64| {
            (-signed..signed)
                .contains(index)
                .then(|| index.rem_euclid(signed) as u64)
        };
        let pick = match self {
            Self::One(index) => at(index).map(|at| (at..at + 1).into())?,
            Self::Slice(bounds) if bounds[2] != Some(0) => slice_pick(*bounds, length),
            Self::Rest => (0..length).into(),
            Self::List(indices) => {
                let mut list = indices.iter().map(at).collect::<Option<Vec<u64>>>()?;
                list.sort_unstable();
                list.dedup();
                let (first, last) = (*list.first()?, *list.last()?);
                if last - first < list.len() as u64 {
                    (first..last + 1).into()
                } else {
                    Pick::List(list)
                }
            }
            _ => return None,
        };
        (pick.count() > 0).then_some(pick)
    }

    /// What it picks from an array of this shape, unless that is nothing.
    fn select(&self, shape: &[u64]) -> Option<Selection> {
        let parts = if let Self::Parts(parts) = self {
            parts
        } else {
            std::slice::from_ref(self)
        };
        let gap = parts
            .iter()
            .position(|part| matches!(part, Self::Rest))
            .unwrap_or(parts.len());
        let (before, after) = (&parts[..gap], parts.get(gap + 1..).unwrap_or_default());
        let between = std::iter::repeat_n(
            &Self::Rest,
            shape.len().checked_sub(before.len() + after.len())?,
        );
        let picks = before
            .iter()
            .chain(between)
            .chain(after)
            .zip(shape)
            .map(|(part, &length)| part.pick(length));
        picks.collect::<Option<_>>().map(Selection)
    }
}

/// The reads of one line: four items for each, in one list.
#[derive(Default)]
struct Flat(Vec<(usize, Key, u64, u64)>);

impl<'de> Visitor<'de> for Flat {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of reads")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> std::result::Result<Self, A::Error> {
        while let Some(source) = items.next_element()? {
            if let (Some(key), Some(start), Some(end)) = (
                items.next_element()?,
                items.next_element()?,
                items.next_element()?,
            ) {
                self.0.push((source, key, start, end));
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Flat {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

#[derive(Deserialize)]
struct Compute {
    start: u64,
    end: u64,
    building_ns: u64,
    is_computed: bool,
    has_cluster: bool,
    reads: Vec<(usize, Key)>,
}

/// Times are in nanoseconds on a clock that all processes share.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    python: String,
    sources: Vec<(String, String, Vec<u64>, String, String)>,
    reads: Flat,
    sums: Vec<(usize, Key, u64, u64, u64)>,
    opens: Vec<(u64, u64)>,
    computes: Vec<Compute>,
    busy_ns: u64,
}

#[derive(Default)]
struct Joined {
    recording: Recording,
    places: HashMap<Source, usize>,
    computations: Vec<Computation>,
    opens: Vec<(f64, f64)>,
    /// When the first process started.
    zero: u64,
}

impl Joined {
    /// `own` has the place of each source that the process has named so far.
    fn add(&mut self, line: Line, process: u32, own: &mut Vec<usize>) {
        let Recording {
            program,
            sources,
            reads,
        } = &mut self.recording;
        for (dataset, array, shape, library, dask_chunks) in line.sources {
            own.push(
                *self
                    .places
                    .entry(Source {
                        dataset,
                        array,
                        shape,
                        library,
                        dask_chunks,
                    })
                    .or_insert_with_key(|source| {
                        sources.push(source.clone());
                        sources.len() - 1
                    }),
            );
        }
        let at = |time: u64| time.saturating_sub(self.zero) as f64 / 1e9;
        let read = |source: usize, key: &Key, start: u64, end: u64, times: u64| {
            let source = own
                .get(source)
                .copied()
                .filter(|&source| sources[source].is_measurable())?;
            let (selection, seconds) = (
                key.select(&sources[source].shape)?,
                end.saturating_sub(start) as f64 / 1e9,
            );
            Some(Read {
                source,
                selection,
                start_s: at(start),
                seconds,
                process,
                times,
                computed: false,
            })
        };
        reads.extend(
            line.reads
                .0
                .iter()
                .filter_map(|(source, key, start, end)| read(*source, key, *start, *end, 1)),
        );
        reads.extend(
            line.sums
                .iter()
                .filter_map(|sum| read(sum.0, &sum.1, sum.2, sum.3, sum.4)),
        );
        for Compute {
            start,
            end,
            building_ns,
            is_computed,
            has_cluster,
            reads: meant,
        } in &line.computes
        {
            program.has_cluster |= has_cluster;
            let meant = meant
                .iter()
                .filter_map(|(source, key)| read(*source, key, *start, *end, 1));
            self.computations.push(Computation {
                span: at(*start)..at(*end),
                building_s: *building_ns as f64 / 1e9,
                meant: meant
                    .map(|read| Read {
                        computed: *is_computed,
                        ..read
                    })
                    .collect(),
            });
        }
        self.opens
            .extend(line.opens.iter().map(|&(start, end)| (at(start), at(end))));
        if program.python.is_empty() && !own.is_empty() {
            program.python = line.python;
        }
        if process == 0 && line.busy_ns > 0 {
            program.busy_s = line.busy_ns as f64 / 1e9;
        }
    }
}

/// The recording of a program that ran for `seconds`, from the files in a folder. There is none if no Python wrote one.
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
        parts.extend(started.map(|started| (started, entry.path())));
    }
    parts.sort();
    let Some(&(zero, _)) = parts.first() else {
        return Ok(None);
    };
    let mut joined = Joined {
        zero,
        ..Joined::default()
    };
    for (process, (_, path)) in parts.iter().enumerate() {
        let (bytes, mut own) = (std::fs::read(path).map_err(unreadable)?, Vec::new());
        // A process that was killed may have left half a line.
        for line in serde_json::Deserializer::from_slice(&bytes)
            .into_iter()
            .map_while(std::result::Result::ok)
        {
            joined.add(line, process as u32, &mut own);
        }
    }
    let Joined {
        mut recording,
        computations,
        mut opens,
        ..
    } = joined;
    dask::replace_pieces(&mut recording, computations);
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
