//! The axes of a grid. An empty list is a setting that was not given. In a list, `None` is the
//! value `none`, `default` or `contiguous`.

use chunkbench_model::axis::Base;
use chunkbench_model::codec::Codec;
use chunkbench_model::layout::{Encoding, FormatName};
use chunkbench_model::shape::Shape;
use chunkbench_storage::host::page_cache::Cache;
use chunkbench_storage::store::Link;

use crate::reader::{Chooser, Environment, NewArray, PythonSettings, ReadChunks, ReaderName};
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
        self.chunks.iter().chain(&self.shards).flatten().any(|shape| *shape == Shape::AUTO)
    }

    /// One of the chunks, with lengths for `auto`. zarr-python chooses other chunks if it chooses the shards too.
    pub(crate) fn chunks_of(&self, asked: &Shape, array: NewArray) -> Result<Shape> {
        if *asked != Shape::AUTO {
            return Ok(asked.clone());
        }
        let chosen = self.chooser.choose(array, None, self.shards == [Some(Shape::AUTO)]);
        Ok(chosen.map_err(|error| error.within("`auto`"))?.0[..].into())
    }

    /// One of the shards, with lengths for `auto` unless the library would make none.
    pub(crate) fn shards_of(&self, asked: &Shape, array: NewArray, chunks: &[u64]) -> Result<Option<Shape>> {
        if *asked != Shape::AUTO {
            return Ok(Some(asked.clone()));
        }
        let chosen = self.chooser.choose(array, Some(chunks), true);
        Ok(chosen.map_err(|error| error.within("`auto`"))?.1.map(|shards| shards[..].into()))
    }

    /// The first of [`Self::flags`] that was given.
    pub(super) fn first_flag(&self) -> Option<&'static str> {
        self.flags().into_iter().find_map(|(flag, values)| (values > 0).then_some(flag))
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
        self.reading.readers.iter().any(ReaderName::is_cluster) && array.current.is_none() && array.whole.len() == 2
    }
}

/// The values that were given, or else the default ones.
pub(super) fn given_or<T: Clone>(given: &[T], default: impl IntoIterator<Item = T>) -> Vec<T> {
    if given.is_empty() { default.into_iter().collect() } else { given.to_vec() }
}
