//! The file formats. Each opens a dataset as a [`Container`], and the writable ones create one through a [`Writer`].
//!
//! A format that is only read is a module here, a row of [`FORMATS`], and a variant of [`FormatName`].

mod container;
mod detect;
mod hdf5;
mod limits;
mod memory;
mod writer;
mod zarr;

use chunkbench_model::codec::Codec;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;

use crate::Result;

pub use container::{
    ArraySummary, Container, Engine, Found, IN_OTHER_FILES, Location, Stale, Terminated,
    check_consolidated, not_numbers, shown,
};
pub use detect::open_any;
pub use hdf5::{
    CHUNK_CACHE_BYTES, LOOKUP_COST, NODE_KEPT, boxes_of_run, library_version, link_name,
    linked_file,
};
pub use limits::{check_layout, check_shape};
pub use memory::{
    MemoryLimit, VALUE_OVERHEAD_BYTES, shard_index_bytes, size_in_memory, too_little_memory,
};
pub use writer::{Destination, Encoded, Partial, Writer};
pub use zarr::parse_json;

/// How datasets of one format are recognised, opened and written.
struct Format {
    name: FormatName,
    /// The bytes that each of its files starts with, if that tells it from the other formats.
    signature: Option<&'static [u8]>,
    open: fn(&Location, Engine) -> Result<Box<dyn Container>>,
    /// A format that is only read borrows another's writer. It then describes its datasets in that format's terms,
    /// and copies of them have that format by default.
    writer: &'static dyn FormatWriter,
}

const FORMATS: &[Format] = &[hdf5::FORMAT, zarr::V2, zarr::V3];

/// What a format needs for writing.
pub trait FormatWriter: Sync {
    /// The format that it writes.
    fn name(&self) -> FormatName;

    /// What the format's usual writer compresses with.
    fn default_codec(&self) -> Codec;

    /// The usual ending of a dataset's name, without the dot.
    fn extension(&self) -> &'static str;

    /// What of a dataset this format cannot hold: a sentence for each thing, which names it.
    fn refusals(&self, dataset: &DatasetMeta) -> Vec<String>;

    /// Fails if [`FormatWriter::create`] would, for a reason that only the original shows.
    fn check_copy(&self, _dataset: &DatasetMeta, _original: &dyn Container) -> Result<()> {
        Ok(())
    }

    /// Starts to write a dataset. The writer makes every node and attribute, and is then given the arrays' values.
    ///
    /// `original` is the dataset that it is a copy of, if that has the same format or another version
    /// of it. What a [`DatasetMeta`] has no words for is taken from the nodes at the same paths there.
    fn create<'a>(
        &self,
        to: &'a Destination,
        dataset: &'a DatasetMeta,
        original: Option<&'a dyn Container>,
    ) -> Result<Box<dyn Writer + 'a>>;
}

/// The endings of HDF5 files, and of the formats that are built on it.
const HDF5_ENDINGS: [&str; 20] = [
    "h5", "hdf5", "hdf", "he5", "h5ad", "h5mu", "h5seurat", "loom", "nc", "nc4", "cdf", "netcdf",
    "nwb", "mat", "cool", "mcool", "scool", "ims", "nxs", "jld2",
];

/// The format that the ending of a dataset's name stands for, where Zarr has the version `zarr`.
pub fn by_name(name: &str, zarr: FormatName) -> Option<FormatName> {
    match name
        .trim_end_matches('/')
        .rsplit_once('.')?
        .1
        .to_ascii_lowercase()
        .as_str()
    {
        "zarr" => Some(zarr),
        ending if HDF5_ENDINGS.contains(&ending) => Some(FormatName::Hdf5),
        _ => None,
    }
}

fn find(name: FormatName) -> &'static Format {
    FORMATS
        .iter()
        .find(|format| format.name == name)
        .expect("every format has a row")
}

/// Opens a dataset that is known to have this format.
pub fn open(name: FormatName, location: &Location, engine: Engine) -> Result<Box<dyn Container>> {
    (find(name).open)(location, engine)
}

/// The writer of a format. For a format that is only read, it is the writer of its copies.
pub fn writer(name: FormatName) -> &'static dyn FormatWriter {
    find(name).writer
}
