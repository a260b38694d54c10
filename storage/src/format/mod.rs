//! The file formats. Each opens a dataset as a [`FormatReader`], and the writable ones create a
//! dataset through a [`Writer`].
//!
//! To add a format that is only read, add its module here, a row to [`FORMATS`], and a variant to
//! [`FormatName`]. The module implements [`FormatReader`], and defines the [`Format`] for its row.
//!
//! A dataset here is a whole HDF5 file or Zarr store, and not one array. Its nodes are the groups
//! and arrays in it.

mod detect;
mod hdf5;
mod limits;
mod memory;
mod netcdf3;
mod reader;
mod writer;
mod zarr;

use chunkbench_model::codec::Codec;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;

use crate::Result;

pub use detect::open_any;
pub use hdf5::{
    CHUNK_CACHE_BYTES, LOOKUP_COST, NODE_KEPT, boxes_of_run, library_version, link_name,
    linked_file,
};
pub use limits::{check_layout, check_shape};
pub use memory::{
    MemoryLimit, VALUE_OVERHEAD_BYTES, shard_index_bytes, size_in_memory, too_little_memory,
};
pub use reader::{
    ArraySummary, BARE_DIMENSION, ChunkDecoder, FormatReader, IN_OTHER_FILES, Location,
    NodeSummary, Stale, Terminated, check_consolidated, not_numbers, shown,
};
pub use writer::{Destination, Encoded, Partial, Siblings, Writer};
pub use zarr::{Document, Resizing, parse_json};

/// How datasets of one format are recognised, opened and written.
struct Format {
    /// The format's name in flags and results.
    name: FormatName,
    /// The bytes that each of its files starts with, if that tells it from the other formats.
    signature: Option<&'static [u8]>,
    /// Opens a dataset that has this format.
    open: fn(&Location, ChunkDecoder) -> Result<Box<dyn FormatReader>>,
    /// Writes datasets. A format that we only read borrows another's writer, such as
    /// `hdf5::FORMAT.writer`, and its copies get that other format by default.
    writer: &'static dyn FormatWriter,
}

/// Every format, with one row for each variant of [`FormatName`].
const FORMATS: &[Format] = &[hdf5::FORMAT, zarr::V2, zarr::V3, netcdf3::FORMAT];

/// Creates datasets of one format, and knows that format's defaults and limits.
pub trait FormatWriter: Sync {
    /// Returns the format that it writes.
    fn name(&self) -> FormatName;

    /// Returns the codec that the format's usual library compresses with by default.
    fn default_codec(&self) -> Codec;

    /// Returns the usual ending of a dataset's name, without the dot.
    fn extension(&self) -> &'static str;

    /// Lists the parts of a dataset that this format cannot hold, with one sentence for each.
    fn refusals(&self, dataset: &DatasetMeta) -> Vec<String>;

    /// Fails early if [`FormatWriter::create`] could not copy `original`. It covers the reasons
    /// that [`FormatWriter::refusals`] cannot see in the metadata alone.
    fn check_copy(&self, _dataset: &DatasetMeta, _original: &dyn FormatReader) -> Result<()> {
        Ok(())
    }

    /// Starts to write a dataset. The writer makes every node and attribute, and is then given the
    /// arrays' values.
    ///
    /// `original` is the dataset that is being copied, if it has the same format in any version.
    /// Details that a [`DatasetMeta`] cannot express are taken from its nodes at the same paths.
    fn create<'a>(
        &self,
        to: &'a Destination,
        dataset: &'a DatasetMeta,
        original: Option<&'a dyn FormatReader>,
    ) -> Result<Box<dyn Writer + 'a>>;
}

/// The endings of HDF5 files, and of the formats that are built on it.
const HDF5_ENDINGS: [&str; 20] = [
    "h5", "hdf5", "hdf", "he5", "h5ad", "h5mu", "h5seurat", "loom", "nc", "nc4", "cdf", "netcdf",
    "nwb", "mat", "cool", "mcool", "scool", "ims", "nxs", "jld2",
];

/// Guesses a dataset's format from the ending of its name. `.zarr` does not tell the version, so
/// the caller passes the one to assume as `zarr`.
pub fn by_name(name: &str, zarr: FormatName) -> Option<FormatName> {
    let (_, ending) = name.trim_end_matches('/').rsplit_once('.')?;
    match ending.to_ascii_lowercase().as_str() {
        "zarr" => Some(zarr),
        ending if HDF5_ENDINGS.contains(&ending) => Some(FormatName::Hdf5),
        _ => None,
    }
}

/// Returns the row of [`FORMATS`] for a format.
fn find(name: FormatName) -> &'static Format {
    FORMATS
        .iter()
        .find(|format| format.name == name)
        .expect("every format has a row")
}

/// Opens a dataset that is known to have this format. `engine` chooses whether our own code or
/// libhdf5 decodes the chunks that a benchmark reads. Zarr ignores it.
pub fn open(
    name: FormatName,
    location: &Location,
    engine: ChunkDecoder,
) -> Result<Box<dyn FormatReader>> {
    (find(name).open)(location, engine)
}

/// Returns the writer of a format. For a format that is only read, it is the writer of its copies.
pub fn writer(name: FormatName) -> &'static dyn FormatWriter {
    find(name).writer
}
