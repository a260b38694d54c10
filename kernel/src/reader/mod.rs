//! Readers: each runs a job on a stored array, and times itself.

mod native;
mod python;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use chunkbench_model::record::Sample;
use chunkbench_model::shape::{Dims, Shape};
use chunkbench_model::units::squeeze;
use chunkbench_model::workload::Job;

use crate::convention::StoredArray;
use crate::format::Engine;
use crate::spec::{Environment, Spec};
use crate::store::{BehindLink, Link, Read, Store};
use crate::{Error, Result, Stop};
use chunkbench_model::layout::FormatName;

pub(crate) use python::can_import;

/// One sample to take.
#[derive(Clone)]
pub(crate) struct Trial<'a> {
    pub(crate) store: &'a Arc<dyn Store>,
    pub(crate) link: Option<&'a Link>,
    pub(crate) stored_array: &'a StoredArray,
    pub(crate) job: &'a Job,
    /// The read chunks as asked. `None` is the reader's default.
    pub(crate) read_chunks: Option<&'a Shape>,
    /// The read chunks as lengths, clipped to the array.
    pub(crate) block: Dims,
    pub(crate) workers: usize,
    pub(crate) threads_per_worker: usize,
    pub(crate) in_flight: usize,
    pub(crate) merge_gap: u64,
    /// Whether the files were evicted from the page cache, so that reading them waits.
    pub(crate) cold: bool,
    pub(crate) stop: &'a Stop,
}

impl Trial<'_> {
    /// The store behind the simulated link, if there is one.
    pub(crate) fn linked_store(&self) -> Arc<dyn Read> {
        let store = self.store.for_one_sample().unwrap_or_else(|| self.store.clone());
        match self.link {
            Some(link) => Arc::new(BehindLink::new(store, link.clone(), self.stop.clone())),
            None => store,
        }
    }
}

/// What a sample gave.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    /// The figures that the reader measured. The scheduler adds the round, the phase, the cache's
    /// state and the answer's sum.
    pub(crate) sample: Sample,
    /// The job's result in C order: [`Job::answer_len`] numbers.
    pub(crate) answer: Vec<f64>,
    /// Whether the library computed in float32, which widens the tolerance.
    pub(crate) single_precision: bool,
    /// These are saved as the fields of `Case` with the same names.
    pub(crate) task_count: Option<u64>,
    pub(crate) read_chunksize: String,
    pub(crate) result_nbytes: Option<u64>,
    pub(crate) fallback: String,
    pub(crate) versions: BTreeMap<String, String>,
}

pub(crate) trait Reader {
    /// Fails with the reason if it could never run this trial. It is asked before anything is
    /// written, so it must not read the array.
    fn admit(&self, trial: &Trial) -> Result<()>;

    /// Opens the array afresh and runs the job. An error of the kind `Unsupported` skips the case,
    /// `Interrupted` ends the run, `Store` fails all cases on that store, and any other fails this one.
    fn run(&mut self, trial: &Trial) -> Result<Outcome>;
}

/// A reader as `--reader` names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Native,
    Libhdf5,
    Dask,
    H5py,
    ZarrPython,
    ZarrsPython,
    Tensorstore,
    /// The user's own Python file.
    File(String),
}

const NAMED: [(Kind, &str); 7] = [
    (Kind::Native, "native"),
    (Kind::Libhdf5, "libhdf5"),
    (Kind::Dask, "dask"),
    (Kind::H5py, "h5py"),
    (Kind::ZarrPython, "zarr-python"),
    (Kind::ZarrsPython, "zarrs-python"),
    (Kind::Tensorstore, "tensorstore"),
];

impl Kind {
    /// The library that most people read a format with.
    pub(crate) fn usual_for(format: FormatName) -> Self {
        if format == FormatName::Hdf5 { Self::H5py } else { Self::ZarrPython }
    }

    pub(crate) fn is_python(&self) -> bool {
        !matches!(self, Self::Native | Self::Libhdf5)
    }

    /// Starts the reader, and fails if it lacks something that the spec needs.
    pub(crate) fn start(&self, environment: Option<&Environment>, spec: &Spec) -> Result<Box<dyn Reader>> {
        match self {
            Self::Native => Ok(Box::new(native::Native::new(Engine::Native))),
            Self::Libhdf5 => Ok(Box::new(native::Native::new(Engine::Libhdf5))),
            _ => python::start(self, environment.unwrap_or(&Environment::default()), spec),
        }
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some((prefix, file)) = text.split_once(':')
            && squeeze(prefix) == "python"
            && !file.trim().is_empty()
        {
            return Ok(Self::File(file.trim().to_owned()));
        }
        let name = squeeze(text).replace('_', "-");
        NAMED.into_iter().find(|(_, known)| *known == name).map(|(kind, _)| kind).ok_or_else(|| {
            Error::unknown("reader", text, &[&NAMED.map(|(_, name)| name)[..], &["python:FILE.py"]].concat())
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(file) => write!(f, "python:{file}"),
            _ => NAMED.iter().filter(|(kind, _)| kind == self).try_for_each(|(_, name)| f.write_str(name)),
        }
    }
}
