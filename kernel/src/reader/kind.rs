//! What a reader's file provides: a [`Reader`] that takes samples, and a [`ReaderKind`] that describes it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use chunkbench_dataset::convention::StoredArray;
use chunkbench_dataset::python::Environment;
use chunkbench_dataset::python::protocol::Writing;
use chunkbench_model::format::FormatName;
use chunkbench_model::record::Sample;
use chunkbench_model::shape::Dims;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::Job;
use chunkbench_storage::store::{BehindLink, Link, Read, Store};

use super::read_chunks::ReadChunks;
use super::settings::ReaderContext;
use crate::{Result, Stop};

/// One sample to take.
#[derive(Clone)]
pub(crate) struct SampleRequest<'a> {
    pub(crate) store: &'a Arc<dyn Store>,
    pub(crate) store_url: &'a StoreUrl,
    pub(crate) link: Option<&'a Link>,
    pub(crate) array: &'a StoredArray,
    pub(crate) job: &'a Job,
    /// Selections to digest from the same opened array, once the job is timed and counted.
    pub(crate) spot: Option<&'a Job>,
    pub(crate) writing: Option<&'a Writing>,
    /// The read chunks as asked. `None` is the reader's default.
    pub(crate) read_chunks: Option<&'a ReadChunks>,
    /// The read chunks as lengths, clipped to the array.
    pub(crate) block: Dims,
    /// The attributes by which xarray decodes INPUT's values, for a reader of a copy to do the same.
    pub(crate) decoding: &'a BTreeMap<&'static str, f64>,
    pub(crate) workers: usize,
    pub(crate) threads_per_worker: usize,
    pub(crate) in_flight: usize,
    pub(crate) merge_gap: u64,
    /// Whether the files were evicted from the page cache, so that reading them waits.
    pub(crate) cold: bool,
    pub(crate) stop: &'a Stop,
}

impl SampleRequest<'_> {
    /// The store behind the simulated link, if there is one.
    pub(crate) fn linked_store(&self) -> Arc<dyn Read> {
        let store = self
            .store
            .for_one_sample()
            .unwrap_or_else(|| self.store.clone());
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
    /// Whether the answer is of masked or scaled values, so that only digests can be checked.
    pub(crate) decoded: bool,
    /// One for each selection that was digested, and about how many seconds that arithmetic took.
    pub(crate) digests: Vec<u64>,
    pub(crate) digest_s: f64,
    /// These are saved as the fields of `Case` with the same names.
    pub(crate) task_count: Option<u64>,
    pub(crate) read_chunksize: String,
    pub(crate) result_nbytes: Option<u64>,
    pub(crate) fallback: String,
    pub(crate) versions: BTreeMap<String, String>,
}

pub(crate) trait Reader {
    /// Fails with the reason if it could never run this request. It is asked before anything is
    /// written, so it must not read the array.
    fn admit(&self, request: &SampleRequest) -> Result<()>;

    /// Starts what a sample needs, such as a cluster. Otherwise the first sample does that, outside its timing.
    fn get_ready(&mut self, _request: &SampleRequest) -> Result<()> {
        Ok(())
    }

    /// Opens the array afresh and runs the job. An error of the kind `Unsupported` skips the case,
    /// `Interrupted` ends the run, `Store` fails all cases on that store, and any other fails this one.
    fn run(&mut self, request: &SampleRequest) -> Result<Outcome>;

    /// Opens the array afresh, reads it as the job would, and gives only the digests of its selections.
    fn digest(&mut self, request: &SampleRequest) -> Result<Outcome>;
}

/// Starts a reader, and fails if it lacks something that the run needs.
pub(super) type Start = fn(&ReaderName, &Environment, &ReaderContext) -> Result<Box<dyn Reader>>;

/// One row of the table of readers.
#[derive(Debug)]
pub(crate) struct ReaderKind {
    /// As `--reader` takes it.
    pub(super) name: &'static str,
    /// The formats that it can read.
    pub(crate) formats: &'static [FormatName],
    pub(crate) runs: Runs,
    pub(super) habits: Habits,
    pub(super) start: Start,
}

pub(super) const ALL_FORMATS: &[FormatName] =
    &[FormatName::Hdf5, FormatName::Zarr2, FormatName::Zarr3];
pub(super) const HDF5: &[FormatName] = &[FormatName::Hdf5];
pub(super) const ZARR: &[FormatName] = &[FormatName::Zarr2, FormatName::Zarr3];

/// Where a reader runs, which decides the settings that apply to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runs {
    /// On our own read path, which keeps `--in-flight` requests going and decodes in place.
    OnOurReadPath,
    /// In a library that is linked into this program.
    InLibrary,
    InPython,
    /// On a Dask cluster.
    OnCluster,
}

/// Rough figures by which `tune` chooses what to measure first. Times are seconds on one thread.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Habits {
    pub(crate) chunk_s: f64,
    pub(crate) block_s: f64,
    pub(crate) sharded_block_s: f64,
    /// Whether it decodes on all workers.
    pub(crate) parallel: bool,
    /// Whether it finishes one block before it starts the next.
    pub(crate) block_by_block: bool,
    /// The most requests that it has in flight, whatever `--in-flight` is.
    pub(crate) most_in_flight: u64,
}

impl Habits {
    /// Those of a library that decodes and fetches in parallel, within one block at a time.
    pub(super) const fn parallel(chunk_s: f64, block_s: f64) -> Self {
        Self {
            chunk_s,
            block_s,
            sharded_block_s: block_s,
            parallel: true,
            block_by_block: true,
            most_in_flight: u64::MAX,
        }
    }

    /// Those of a library that does one thing at a time.
    pub(super) const fn serial(chunk_s: f64, block_s: f64) -> Self {
        Self {
            parallel: false,
            most_in_flight: 1,
            ..Self::parallel(chunk_s, block_s)
        }
    }
}

/// A reader as `--reader` names it.
#[derive(Clone, Debug)]
pub(crate) struct ReaderName {
    pub(crate) kind: &'static ReaderKind,
    /// The user's own Python file.
    pub(super) file: Option<String>,
}

impl ReaderName {
    pub(crate) fn is_python(&self) -> bool {
        matches!(self.kind.runs, Runs::InPython | Runs::OnCluster)
    }

    /// Whether it is a Python file of the user's.
    pub(crate) fn is_script(&self) -> bool {
        self.file.is_some()
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.kind.runs == Runs::OnCluster
    }

    pub(crate) fn is_native(&self) -> bool {
        self.kind.runs == Runs::OnOurReadPath
    }

    /// Starts the reader, and fails if it lacks something that the run needs.
    pub(crate) fn start(
        &self,
        environment: Option<&Environment>,
        context: &ReaderContext,
    ) -> Result<Box<dyn Reader>> {
        (self.kind.start)(
            self,
            environment.unwrap_or(&Environment::default()),
            context,
        )
    }
}

impl From<&'static ReaderKind> for ReaderName {
    fn from(kind: &'static ReaderKind) -> Self {
        Self { kind, file: None }
    }
}

impl PartialEq for ReaderName {
    fn eq(&self, other: &Self) -> bool {
        (self.kind.name, &self.file) == (other.kind.name, &other.file)
    }
}

impl fmt::Display for ReaderName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.name)?;
        self.file.iter().try_for_each(|file| write!(f, ":{file}"))
    }
}
