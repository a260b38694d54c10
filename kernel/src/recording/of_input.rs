//! The reads of a recording that are INPUT's, by array.

use std::collections::BTreeMap;
use std::io::Read as _;
use std::path::Path;

use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::recording::{Kind, Program, Read, Recording, Source, kinds, spell};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_report::summary::listed;
use chunkbench_storage::store::real_path;

use crate::{Error, Result};

const MAX_RECORDING_BYTES: u64 = 2 << 30;
/// How much of a file is read to see whether it is a recording.
const HEAD_BYTES: u64 = 1 << 16;
/// The most kinds of reads of one array that are timed.
const MOST_KINDS: usize = 8;

/// The recording in a file, or `None` if the file is something else or cannot be opened.
pub(crate) fn load(path: &Path) -> Result<Option<Recording>> {
    // What was read of a pipe would be lost to whoever reads it next.
    let Some(mut file) = path
        .is_file()
        .then(|| std::fs::File::open(path).ok())
        .flatten()
    else {
        return Ok(None);
    };
    let (mut bytes, unreadable) = (Vec::new(), |error| {
        Error::invalid(format!("cannot read {}: {error}", path.display()))
    });
    file.by_ref()
        .take(HEAD_BYTES)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    if !Recording::seems_to_begin(&bytes) {
        return Ok(None);
    } else if file.metadata().map_err(unreadable)?.len() > MAX_RECORDING_BYTES {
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

/// What a program read of one array.
#[derive(Clone, Debug)]
pub(crate) struct ArrayReads {
    /// Its path in INPUT.
    pub(crate) path: String,
    /// How most of its time was read.
    pub(crate) source: Source,
    pub(crate) kinds: Vec<Kind>,
    pub(crate) held_up_s: f64,
    /// The places of its reads in the recording.
    reads: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct InputReads {
    pub(crate) program: Program,
    /// The processor time of its main thread outside the reads, which no layout can save.
    pub(crate) working_s: f64,
    /// The most costly first.
    pub(crate) arrays: Vec<ArrayReads>,
    /// The dataset that was read most.
    pub(crate) dataset: String,
}

/// An array's path in the dataset at an address, if it lies there. A program may have opened a group of it.
fn path_within(source: &Source, address: &str) -> Option<String> {
    let whole = format!("{}/{}/", source.dataset.trim_end_matches('/'), source.array);
    Some(
        whole
            .strip_prefix(address.trim_end_matches('/'))?
            .strip_prefix('/')?
            .trim_matches('/')
            .to_owned(),
    )
}

impl InputReads {
    /// A recording that does not name INPUT is taken to be of a copy, or of the files that are joined.
    pub(crate) fn of(recording: &Recording, input: Option<&StoreUrl>) -> Result<Self> {
        let (
            Recording {
                program,
                sources,
                reads,
            },
            held_up_s,
        ) = (recording, recording.held_up_s());
        let mut of_source = vec![0.0; sources.len()];
        reads
            .iter()
            .zip(&held_up_s)
            .for_each(|(read, held_up_s)| of_source[read.source] += held_up_s);
        let Some(busiest) =
            (0..sources.len()).max_by(|&a, &b| of_source[a].total_cmp(&of_source[b]))
        else {
            return Err(Error::invalid(
                "the program read no array through h5py, zarr-python, netCDF4, xarray or anndata",
            )
            .with_fix("describe its reads with --workloads"));
        };
        let address = match input {
            Some(input) => input.path().map_or_else(
                || input.to_string(),
                |it| real_path(it).display().to_string(),
            ),
            None => sources[busiest].dataset.clone(),
        };
        let mut paths: Vec<Option<String>> = sources
            .iter()
            .map(|source| path_within(source, &address))
            .collect();
        if paths.iter().all(Option::is_none) {
            paths = sources
                .iter()
                .map(|source| Some(source.array.clone()))
                .collect();
        }

        let mut by_path = BTreeMap::<&str, Vec<usize>>::new();
        for (place, read) in reads.iter().enumerate() {
            paths[read.source]
                .iter()
                .for_each(|path| by_path.entry(path).or_default().push(place));
        }
        let array = |(path, mut places): (&str, Vec<usize>)| {
            let own = places.iter().map(|&place| reads[place].source);
            let source =
                sources[own.max_by(|&a, &b| of_source[a].total_cmp(&of_source[b]))?].clone();
            let shape_of = |read: &Read| &sources[read.source].shape[..];
            places.retain(|&place| shape_of(&reads[place]).len() == source.shape.len());
            let timed: Vec<_> = places
                .iter()
                .map(|&at| (&reads[at], shape_of(&reads[at]), held_up_s[at]))
                .collect();
            let kinds: Vec<Kind> = kinds(&timed).into_iter().take(MOST_KINDS).collect();
            let held_up_s = kinds.iter().map(|kind| kind.held_up_s).sum();
            Some(ArrayReads {
                path: path.to_owned(),
                source,
                kinds,
                held_up_s,
                reads: places,
            })
        };
        let mut arrays: Vec<ArrayReads> = by_path.into_iter().filter_map(array).collect();
        arrays.sort_by(|a, b| b.held_up_s.total_cmp(&a.held_up_s));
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
        })
    }

    pub(crate) fn array(&self, path: &str) -> Option<&ArrayReads> {
        self.arrays
            .iter()
            .find(|array| array.path == path.trim_matches('/'))
    }

    /// The error for a recording that has no reads of what is to be measured.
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
    /// Its selections as the lines of a trace. That has one list in each, so any other becomes the range that it spans.
    pub(crate) fn trace(&self, recording: &Recording) -> String {
        let mut text = String::new();
        for read in self.reads.iter().map(|&place| &recording.reads[place]) {
            let mut lists = 0;
            let pick = |pick: &Pick| {
                lists += usize::from(matches!(pick, Pick::List(_)));
                if lists > 1 && matches!(pick, Pick::List(_)) {
                    pick.bounds(&(0..pick.count())).into()
                } else {
                    pick.clone()
                }
            };
            spell(
                &Selection(read.selection.0.iter().map(pick).collect()),
                &recording.sources[read.source].shape,
                &mut text,
            );
            text.push('\n');
        }
        text
    }
}
