//! HDF5 and Zarr behind one trait. A [`Format`] opens a dataset as a [`Container`], and creates one through a [`Writer`].

mod container;
mod detect;
mod hdf5;
mod limits;
mod memory;
mod writer;
mod zarr;

use chunkbench_model::codec::Codec;
use chunkbench_model::dataset::Dataset;
use chunkbench_model::layout::FormatName;

use crate::Result;

pub use container::{
    ArraySummary, Container, Engine, Found, IN_OTHER_FILES, Location, Stale, Stored, Terminated, check_consolidated,
    not_numbers, shown,
};
pub use detect::open_any;
pub use hdf5::{CHUNK_CACHE_BYTES, LOOKUP_COST, NODE_KEPT, boxes_of_run, library_version, link_name, linked_file};
pub use limits::{check_layout, check_shape};
pub use memory::{MemoryLimit, VALUE_OVERHEAD_BYTES, shard_index_bytes, size_in_memory, too_little_memory};
pub use writer::{Destination, Encoded, Partial, Writer};
pub use zarr::parse_json;

pub trait Format: Sync {
    /// What the format's usual writer compresses with.
    fn default_codec(&self) -> Codec;

    /// The usual ending of a dataset's name, without the dot.
    fn extension(&self) -> &'static str;

    /// Opens a dataset that is known to have this format.
    fn open(&self, location: &Location, engine: Engine) -> Result<Box<dyn Container>>;

    /// What of a dataset this format cannot hold: a sentence for each thing, which names it.
    fn refusals(&self, dataset: &Dataset) -> Vec<String>;

    /// Fails if [`Format::create`] would, for a reason that only the original shows.
    fn check_copy(&self, _dataset: &Dataset, _original: &dyn Container) -> Result<()> {
        Ok(())
    }

    /// Starts to write a dataset. The writer makes every node and attribute, and is then given the arrays' values.
    ///
    /// `original` is the dataset that it is a copy of, if that has the same format or another version
    /// of it. What a [`Dataset`] has no words for is taken from the nodes at the same paths there.
    fn create<'a>(
        &self,
        to: &'a Destination,
        dataset: &'a Dataset,
        original: Option<&'a dyn Container>,
    ) -> Result<Box<dyn Writer + 'a>>;
}

/// The endings of HDF5 files, and of the formats that are built on it.
const HDF5_ENDINGS: [&str; 20] = [
    "h5", "hdf5", "hdf", "he5", "h5ad", "h5mu", "h5seurat", "loom", "nc", "nc4", "cdf", "netcdf", "nwb", "mat", "cool",
    "mcool", "scool", "ims", "nxs", "jld2",
];

/// The format that the ending of a dataset's name stands for, where Zarr has the version `zarr`.
pub fn by_name(name: &str, zarr: FormatName) -> Option<FormatName> {
    match name.trim_end_matches('/').rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "zarr" => Some(zarr),
        ending if HDF5_ENDINGS.contains(&ending) => Some(FormatName::Hdf5),
        _ => None,
    }
}

/// The format with this name.
pub fn of(name: FormatName) -> &'static dyn Format {
    match name {
        FormatName::Hdf5 => &hdf5::Hdf5,
        FormatName::Zarr2 => &zarr::Zarr(FormatName::Zarr2),
        FormatName::Zarr3 => &zarr::Zarr(FormatName::Zarr3),
    }
}
