//! The interface of a reader, which is a library that reads a stored array and is timed doing so.
//!
//! Each reader implements [`Reader`] to take samples, and has a [`ReaderKind`] that describes it. A
//! *sample* is one timing. A *job* is a workload resolved on an array: the selections to read, and
//! what to compute from them. A *digest* is a hash of the values in a selection, by which we check
//! that they were read correctly. A *block* is the part of the array that one read call asks for. A
//! *case* is one thing to time: a layout in a store, with a reader and a workload.
//!
//! A *link* is a simulated network between the reader and the store, such as `--network cloud`.
//! INPUT is the dataset that the user names on the command line.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use chunkbench_dataset::convention::StoredArray;
use chunkbench_dataset::python::Environment;
use chunkbench_dataset::python::protocol::WriteFiles;
use chunkbench_model::format::FormatName;
use chunkbench_model::link::Link;
use chunkbench_model::record::Sample;
use chunkbench_model::shape::Dims;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::WorkloadJob;
use chunkbench_storage::store::{BehindLink, LinkLog, ReadableStore, Store};

use super::read_chunks::ReadChunks;
use super::settings::ReaderContext;
use crate::{Result, Stop};

/// Everything that a reader needs to take one sample.
#[derive(Clone)]
pub(crate) struct SampleRequest<'a> {
    pub(crate) store: &'a Arc<dyn Store>,
    pub(crate) store_url: &'a StoreUrl,
    /// The simulated network link in front of the store, if there is one.
    pub(crate) link: Option<&'a Link>,
    /// Seeds the latencies of that link.
    pub(crate) link_seed: u64,
    /// The log of that link's requests, if the times are to be those of typical luck on it.
    pub(crate) link_log: Option<Arc<LinkLog>>,
    /// The array to read: where it lies in the store, and its layout.
    pub(crate) array: &'a StoredArray,
    pub(crate) job: &'a WorkloadJob,
    /// The selections of a *spot check*, which checks some of the values that were read. They are
    /// digested from the same opened array, after the job has been timed and its requests counted.
    pub(crate) spot: Option<&'a WorkloadJob>,
    /// What to write, if the job writes.
    pub(crate) writing: Option<&'a WriteFiles>,
    /// The value of `--read-chunks`. `None` is the reader's default.
    pub(crate) read_chunks: Option<&'a ReadChunks>,
    /// The shape of the blocks to read in: `read_chunks` as lengths, clipped to the array.
    pub(crate) block: Dims,
    /// INPUT's attributes by which xarray decodes values, such as `scale_factor`. They are passed
    /// on so that xarray does the same work on our copy of the array as on INPUT.
    pub(crate) decoding: &'a BTreeMap<&'static str, f64>,
    /// How many threads, or Dask workers, read at once.
    pub(crate) workers: usize,
    /// How many threads each worker of a Dask cluster has.
    pub(crate) threads_per_worker: usize,
    /// The most requests that may be under way at once.
    pub(crate) in_flight: usize,
    /// Byte ranges that are at most this far apart share a request.
    pub(crate) merge_gap: u64,
    /// Whether the files were evicted from the page cache, so that reads wait for the disk.
    pub(crate) cold: bool,
    pub(crate) stop: &'a Stop,
}

impl SampleRequest<'_> {
    /// Returns the store to read from, behind the simulated link if there is one.
    ///
    /// The returned store may keep files open to be faster. So it serves only one sample, and
    /// nothing may be written while it is in use.
    pub(crate) fn linked_store(&self) -> Arc<dyn ReadableStore> {
        let store = self
            .store
            .for_one_sample()
            .unwrap_or_else(|| self.store.clone());
        let Some(link) = self.link else {
            return store;
        };
        let linked = BehindLink::new(
            store,
            link.figures.clone(),
            self.link_seed,
            self.stop.clone(),
        );
        Arc::new(linked.with_log(self.link_log.clone()))
    }

    /// Returns the seconds to record for opening or reading, which has just ended and took
    /// `measured_s`. The two differ only if the sample has a `link_log`.
    pub(crate) fn recorded_s(&self, measured_s: f64) -> f64 {
        match &self.link_log {
            Some(log) => log.with_typical_luck(measured_s),
            None => measured_s,
        }
    }
}

/// The measurements and the results of one sample.
#[derive(Debug, Default)]
pub(crate) struct SampleOutcome {
    /// The figures that the reader measured. The caller fills in the other fields, such as the
    /// state of the page cache.
    pub(crate) sample: Sample,
    /// The job's result in C order: [`WorkloadJob::answer_len`] numbers.
    pub(crate) answer: Vec<f64>,
    /// Whether the library computed in float32. The check of `answer` then allows larger rounding
    /// errors.
    pub(crate) single_precision: bool,
    /// Whether the library masked or scaled the values, as xarray does. `answer` then differs from
    /// the result on the stored values, so only the digests can be checked.
    pub(crate) decoded: bool,
    /// A digest for each selection that was checked.
    pub(crate) digests: Vec<u64>,
    /// About how many seconds it took to compute the digests.
    pub(crate) digest_s: f64,
    /// How many blocks, or Dask tasks, the job took.
    pub(crate) task_count: Option<u64>,
    /// The shape of the blocks, such as `256x1024`.
    pub(crate) read_chunksize: String,
    /// The size of the job's result in bytes.
    pub(crate) result_nbytes: Option<u64>,
    /// A note for the user if the array was not read in the reader's usual way, or else empty.
    pub(crate) fallback: String,
    /// The versions and settings of the libraries, by name.
    pub(crate) versions: BTreeMap<String, String>,
}

/// A started reader, which takes samples.
pub(crate) trait Reader {
    /// Fails with the reason if the reader could never run this request. This is called before
    /// anything is written, so it must not read the array.
    fn admit(&self, request: &SampleRequest) -> Result<()>;

    /// Starts what a sample needs, such as a cluster. Calling this is optional, since the first
    /// sample otherwise does it before its timing begins.
    fn get_ready(&mut self, _request: &SampleRequest) -> Result<()> {
        Ok(())
    }

    /// Takes one sample: opens the array afresh, and times the job.
    ///
    /// The kind of an error decides what follows. `Unsupported` skips the case, and `Interrupted`
    /// ends the run. `Store` fails all cases on that store. Any other kind fails only this case.
    fn run(&mut self, request: &SampleRequest) -> Result<SampleOutcome>;

    /// Opens the array afresh, reads it as the job would, and gives only the digests of its
    /// selections.
    fn digest(&mut self, request: &SampleRequest) -> Result<SampleOutcome>;
}

/// The description of a reader: one row of the table of readers.
#[derive(Debug)]
pub(crate) struct ReaderKind {
    /// The name that `--reader` takes.
    pub(super) name: &'static str,
    /// The formats that the reader can open, among those that we write. [`ReaderName::can_open`]
    /// answers for any format.
    pub(crate) formats: &'static [FormatName],
    /// Where the reader runs.
    pub(crate) runs: Runtime,
    /// The reader's estimated overheads.
    pub(super) profile: ReaderProfile,
    /// Starts the reader, and fails if it lacks something that the run needs.
    pub(super) start: fn(&ReaderName, &Environment, &ReaderContext) -> Result<Box<dyn Reader>>,
}

// The lists that `ReaderKind::formats` may be.
pub(super) const HDF5_AND_ZARR: &[FormatName] =
    &[FormatName::Hdf5, FormatName::Zarr2, FormatName::Zarr3];
pub(super) const HDF5: &[FormatName] = &[FormatName::Hdf5];
pub(super) const ZARR: &[FormatName] = &[FormatName::Zarr2, FormatName::Zarr3];

/// Returns a format's name for a message, without its version.
pub(super) fn format_family(format: FormatName) -> String {
    if format.is_zarr() {
        "Zarr".to_owned()
    } else if format == FormatName::Hdf5 {
        "HDF5".to_owned()
    } else {
        format.to_string()
    }
}

/// Where a reader runs, which decides the settings that apply to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runtime {
    /// In our own reading code, which keeps `--in-flight` requests going at once.
    OnOurReadPath,
    /// In a library that is linked into this program.
    InLibrary,
    /// In a Python process that we start.
    InPython,
    /// On a Dask cluster.
    OnCluster,
}

/// A rough model of a reader's overheads and parallelism, by which `tune` chooses what to measure
/// first. Times are seconds on one thread.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReaderProfile {
    /// The overhead of each stored chunk.
    pub(crate) chunk_s: f64,
    /// The overhead of each block, which is one read call to the library.
    pub(crate) block_s: f64,
    /// The overhead of each block of a sharded array.
    pub(crate) sharded_block_s: f64,
    /// Whether the reader decodes on all workers.
    pub(crate) parallel: bool,
    /// Whether the reader finishes one block before it starts the next.
    pub(crate) block_by_block: bool,
    /// The most requests that the reader has in flight, whatever `--in-flight` is.
    pub(crate) most_in_flight: u64,
}

impl ReaderProfile {
    /// Returns the profile of a library that fetches and decodes in parallel, but only within one
    /// block at a time.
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

    /// Returns the profile of a library that does one thing at a time.
    pub(super) const fn serial(chunk_s: f64, block_s: f64) -> Self {
        Self {
            parallel: false,
            most_in_flight: 1,
            ..Self::parallel(chunk_s, block_s)
        }
    }
}

/// A reader as `--reader` names it, such as `h5py` or `python:mine.py`. It says what the reader can
/// do, and [`Self::start`] turns it into a running [`Reader`].
#[derive(Clone, Debug)]
pub(crate) struct ReaderName {
    pub(crate) kind: &'static ReaderKind,
    /// The user's own Python file, for `python:FILE.py`.
    pub(super) file: Option<String>,
}

impl ReaderName {
    /// Whether the reader runs in Python, on a Dask cluster or not.
    pub(crate) fn is_python(&self) -> bool {
        matches!(self.kind.runs, Runtime::InPython | Runtime::OnCluster)
    }

    /// Whether the reader is a Python file of the user's.
    pub(crate) fn is_script(&self) -> bool {
        self.file.is_some()
    }

    /// Whether the reader runs on a Dask cluster.
    pub(crate) fn is_cluster(&self) -> bool {
        self.kind.runs == Runtime::OnCluster
    }

    /// Whether the reader is our own, `native`.
    pub(crate) fn is_native(&self) -> bool {
        self.kind.runs == Runtime::OnOurReadPath
    }

    /// Whether the reader can open a format. `native` opens every format, and the user's own file
    /// is free to try.
    pub(crate) fn can_open(&self, format: FormatName) -> bool {
        self.is_native() || self.is_script() || self.kind.formats.contains(&format)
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
        self.kind.name == other.kind.name && self.file == other.file
    }
}

impl fmt::Display for ReaderName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.name)?;
        if let Some(file) = &self.file {
            write!(f, ":{file}")?;
        }
        Ok(())
    }
}
