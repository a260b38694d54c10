//! The axes of a grid. An empty list is a setting that was not given. In a list, `None` is the
//! value `none`, `default` or `contiguous`.

use chunkbench_dataset::layout::{self, ArrayToLayOut, Flag, LayoutRequest};
use chunkbench_dataset::python::Chooser;
use chunkbench_dataset::python::Environment;
use chunkbench_model::axis::Base;
use chunkbench_model::codec::Codec;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::Shape;
use chunkbench_storage::host::page_cache::Cache;
use chunkbench_storage::store::Link;

use crate::reader::{PythonSettings, ReadChunks, ReaderName};
use crate::source_array::ArrayFacts;
use crate::{Result, Stop};

/// How the array is stored.
#[derive(Clone, Debug, Default)]
pub(crate) struct LayoutSettings {
    /// `None` is Zarr in the version of `zarr_format`.
    pub(crate) formats: Vec<Option<FormatName>>,
    pub(crate) zarr_format: Option<FormatName>,
    pub(crate) chunks: Vec<Option<Shape>>,
    pub(crate) shards: Vec<Option<Shape>>,
    pub(crate) codecs: Vec<Option<Codec>>,
    pub(crate) encodings: Vec<Encoding>,
    pub(crate) sparse_chunks: Vec<Option<u64>>,
    pub(crate) hdf5_pages: Vec<Option<u64>>,
    /// What says which chunks and shards `auto` stands for.
    pub(crate) chooser: Chooser,
    /// Whether a flag was given under its name in the Dask chunk grid script.
    pub(crate) uses_script_flag: bool,
}

impl LayoutSettings {
    /// The flags besides `--format`, each with how many values it was given.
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

    pub(crate) fn has_auto(&self) -> bool {
        self.chunks
            .iter()
            .chain(&self.shards)
            .flatten()
            .any(|shape| *shape == Shape::AUTO)
    }

    /// The request that the first value of each flag makes.
    pub(crate) fn first_request(&self) -> LayoutRequest {
        LayoutRequest {
            format: choices_of(&self.formats)[0],
            zarr_format: self.zarr_format,
            encoding: self.encodings.first().copied(),
            chunks: choices_of(&self.chunks).swap_remove(0),
            sparse_chunks: choices_of(&self.sparse_chunks)[0],
            shards: choices_of(&self.shards).swap_remove(0),
            codec: choices_of(&self.codecs).swap_remove(0),
            hdf5_page: choices_of(&self.hdf5_pages)[0],
        }
    }

    /// The layout that a request gives to an array. `auto` is what the libraries of this environment choose.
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

    /// The first of [`Self::flags`] that was given.
    pub(super) fn first_flag(&self) -> Option<&'static str> {
        self.flags()
            .into_iter()
            .find_map(|(flag, values)| (values > 0).then_some(flag))
    }
}

/// How it is read.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReadingSettings {
    pub(crate) links: Vec<Option<Link>>,
    pub(crate) in_flight: Vec<u64>,
    pub(crate) caches: Vec<Cache>,
    pub(crate) readers: Vec<ReaderName>,
    pub(crate) read_chunks: Vec<Option<ReadChunks>>,
    pub(crate) workers: Vec<u64>,
    pub(crate) threads_per_worker: Vec<u64>,
    pub(crate) environments: Vec<Environment>,
    pub(crate) python: PythonSettings,
}

impl ReadingSettings {
    pub(crate) fn has_xarray(&self) -> bool {
        self.readers.iter().any(ReaderName::is_xarray)
    }
}

/// All that a plan depends on besides the array, its workloads and the stores.
#[derive(Clone, Copy)]
pub(crate) struct PlanSettings<'a> {
    pub(crate) layouts: &'a LayoutSettings,
    pub(crate) reading: &'a ReadingSettings,
    pub(crate) base: Option<&'a Base>,
    pub(crate) in_place: bool,
    pub(crate) quick: bool,
    /// What this process may use of the machine.
    pub(crate) cores: u64,
    pub(crate) memory: Option<u64>,
    /// The most that writing a layout or reading it may allocate.
    pub(crate) memory_budget: u64,
    pub(crate) stop: &'a Stop,
}

impl PlanSettings<'_> {
    /// Whether the defaults are those of the Dask chunk grid script, which `docs/flags.md` describes.
    pub(super) fn has_script_defaults(&self, array: &ArrayFacts) -> bool {
        self.layouts.uses_script_flag
            && self.reading.readers.iter().any(ReaderName::is_cluster)
            && array.current.is_none()
            && array.whole.len() == 2
    }
}

/// Each value that a layout flag was given, or else the one choice of leaving it out.
pub(super) fn choices_of<T: Clone>(given: &[Option<T>]) -> Vec<Flag<T>> {
    if given.is_empty() {
        return vec![Flag::Absent];
    }
    given.iter().cloned().map(Flag::from).collect()
}

/// The values that were given, or else the default ones.
pub(super) fn given_or<T: Clone>(given: &[T], default: impl IntoIterator<Item = T>) -> Vec<T> {
    if given.is_empty() {
        default.into_iter().collect()
    } else {
        given.to_vec()
    }
}
