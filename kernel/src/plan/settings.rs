//! The settings that a plan is made from. Most flags take several values, and `run` measures every
//! combination, so most fields are lists.
//!
//! An empty list means that the flag was not given. In a list, `None` stands for the flag's
//! keyword: `none`, `default` or `contiguous`.
//!
//! The *Dask chunk grid script* is a benchmark script whose flags `run` also takes. Using them can
//! select that script's defaults too. `docs/flags.md` describes this.
//!
//! A *case* is one thing to time, such as h5py summing a local HDF5 file with chunks of 256x1024. A
//! *plan* is the list of all cases. INPUT is the dataset that the user names on the command line.
//! An *environment* is a Python installation with its packages. A *layout request* has one value of
//! each layout flag. The value `auto` stands for the chunks or shards that a Python library would
//! choose.

use chunkbench_dataset::layout::{self, ArrayToLayOut, LayoutFlag, LayoutRequest};
use chunkbench_dataset::python::{Chooser, Environment};
use chunkbench_model::axis::Baseline;
use chunkbench_model::codec::Codec;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::link::Link;
use chunkbench_model::shape::Shape;
use chunkbench_storage::host::page_cache::Cache;

use crate::measured_array::ArrayFacts;
use crate::reader::{PythonSettings, ReadChunks, ReaderName};
use crate::{Result, Stop};

/// The flags that say how the array is stored.
#[derive(Clone, Debug, Default)]
pub(crate) struct LayoutSettings {
    /// The values of `--format`. `None` is Zarr in the version of `zarr_format`.
    pub(crate) formats: Vec<Option<FormatName>>,
    /// The version of Zarr for a format that is given without one.
    pub(crate) zarr_format: Option<FormatName>,
    pub(crate) chunks: Vec<Option<Shape>>,
    pub(crate) shards: Vec<Option<Shape>>,
    pub(crate) codecs: Vec<Option<Codec>>,
    pub(crate) encodings: Vec<Encoding>,
    /// The lengths of a sparse matrix's chunks, in stored values.
    pub(crate) sparse_chunks: Vec<Option<u64>>,
    /// The page sizes of an HDF5 file, in bytes.
    pub(crate) hdf5_pages: Vec<Option<u64>>,
    /// Asks Python libraries which chunks and shards `auto` stands for.
    pub(crate) chooser: Chooser,
    /// Whether a flag was given under the name that it has in the Dask chunk grid script.
    pub(crate) uses_script_flag: bool,
}

impl LayoutSettings {
    /// Returns the name of each layout flag except `--format`, with how many values it was given.
    pub(crate) fn flags(&self) -> [(&'static str, usize); 6] {
        [
            ("chunks", self.chunks.len()),
            ("shards", self.shards.len()),
            ("codec", self.codecs.len()),
            ("encoding", self.encodings.len()),
            ("sparse-chunks", self.sparse_chunks.len()),
            ("hdf5-page", self.hdf5_pages.len()),
        ]
    }

    /// Whether `--chunks` or `--shards` has the value `auto`.
    pub(crate) fn has_auto(&self) -> bool {
        self.chunks
            .iter()
            .chain(&self.shards)
            .flatten()
            .any(|shape| *shape == Shape::AUTO)
    }

    /// Returns the layout request with the first value of each flag.
    pub(crate) fn first_request(&self) -> LayoutRequest {
        LayoutRequest {
            format: flag_values(&self.formats)[0],
            zarr_format: self.zarr_format,
            encoding: self.encodings.first().copied(),
            chunks: flag_values(&self.chunks).swap_remove(0),
            sparse_chunks: flag_values(&self.sparse_chunks)[0],
            shards: flag_values(&self.shards).swap_remove(0),
            codec: flag_values(&self.codecs).swap_remove(0),
            hdf5_page: flag_values(&self.hdf5_pages)[0],
        }
    }

    /// Returns the layout that a request gives to an array. `auto` stands for what the libraries of
    /// this environment choose.
    pub(crate) fn resolve(
        &self,
        request: &LayoutRequest,
        array: &ArrayToLayOut,
        environment: Option<&Environment>,
    ) -> Result<Layout> {
        layout::resolve(request, array, &|question| {
            self.chooser.choose(environment, question)
        })
    }

    /// Returns the name of the first of [`Self::flags`] that was given, or `None` if the user gave
    /// no layout flag other than `--format`.
    pub(super) fn first_flag(&self) -> Option<&'static str> {
        self.flags()
            .into_iter()
            .find_map(|(flag, values)| (values > 0).then_some(flag))
    }
}

/// The flags that say how the array is read.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReadingSettings {
    /// The simulated network links of `--network`.
    pub(crate) links: Vec<Option<Link>>,
    /// The limits on how many requests are under way at once.
    pub(crate) in_flight: Vec<u64>,
    /// The states of the page cache.
    pub(crate) caches: Vec<Cache>,
    pub(crate) readers: Vec<ReaderName>,
    /// How much of the array each read call asks for.
    pub(crate) read_chunks: Vec<Option<ReadChunks>>,
    /// The numbers of threads, or of Dask workers, that read at once.
    pub(crate) workers: Vec<u64>,
    /// The numbers of threads in each worker of a Dask cluster.
    pub(crate) threads_per_worker: Vec<u64>,
    pub(crate) environments: Vec<Environment>,
    pub(crate) python: PythonSettings,
}

impl ReadingSettings {
    /// Whether `--reader` names xarray.
    pub(crate) fn has_xarray(&self) -> bool {
        self.readers.iter().any(ReaderName::is_xarray)
    }
}

/// All that a plan depends on besides the array, its workloads and the stores.
#[derive(Clone, Copy)]
pub(crate) struct PlanSettings<'a> {
    pub(crate) layouts: &'a LayoutSettings,
    pub(crate) reading: &'a ReadingSettings,
    /// The value of `--base`, whose cases the others are compared with.
    pub(crate) base: Option<&'a Baseline>,
    /// Whether INPUT is timed where it lies, with no copy.
    pub(crate) in_place: bool,
    /// Whether `--quick` was given.
    pub(crate) quick: bool,
    /// How many cores this process may use.
    pub(crate) cores: u64,
    /// How many bytes of memory this process may use, if that is known.
    pub(crate) memory: Option<u64>,
    /// The most bytes that writing a layout or reading it may allocate.
    pub(crate) memory_budget: u64,
    /// The request to end the run early, as Ctrl-C makes it.
    pub(crate) stop: &'a Stop,
}

impl PlanSettings<'_> {
    /// Whether the user left the layouts to us, in which case a few default ones are measured.
    ///
    /// That is so if no layout flag was given. For generated data, which has no layout of its own,
    /// it is also so if only `--format` was given.
    pub(super) fn uses_default_grid(&self, array: &ArrayFacts) -> bool {
        self.layouts.first_flag().is_none()
            && (self.layouts.formats.is_empty() || array.current.is_none())
    }

    /// Whether the run takes the defaults of the Dask chunk grid script. It does if a flag of that
    /// script was given, and Dask reads a generated matrix.
    pub(super) fn has_script_defaults(&self, array: &ArrayFacts) -> bool {
        self.layouts.uses_script_flag
            && self.reading.readers.iter().any(ReaderName::is_cluster)
            && array.current.is_none()
            && array.whole.len() == 2
    }
}

/// Returns each value that a layout flag was given, or else a single [`LayoutFlag::Absent`].
pub(super) fn flag_values<T: Clone>(given: &[Option<T>]) -> Vec<LayoutFlag<T>> {
    if given.is_empty() {
        return vec![LayoutFlag::Absent];
    }
    given.iter().cloned().map(LayoutFlag::from).collect()
}

/// Returns the values that were given, or the defaults if there are none.
pub(super) fn given_or<T: Clone>(given: &[T], default: impl IntoIterator<Item = T>) -> Vec<T> {
    if given.is_empty() {
        default.into_iter().collect()
    } else {
        given.to_vec()
    }
}
