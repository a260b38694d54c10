//! The trait through which a dataset of any format is read, and the types that it uses.
//!
//! A dataset is a tree of nodes (groups and arrays). A box, or region, is one range of coordinates
//! for each axis of an array.
//!
//! A timed read is one that a benchmark measures. Consolidated metadata is one object with a copy
//! of the metadata of all nodes in a Zarr group.
//!
//! A store is the place that holds a dataset's bytes under keys: a folder, a bucket, a server or
//! memory. A workspace holds what a command may use: its threads, its `--max-memory` and a folder
//! for temporary files.

use std::any::Any;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{ArrayMeta, DatasetMeta};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::Dims;
use serde_json::Value;

use crate::array::Dense;
use crate::store::StoredSize;
use crate::store::{ReadableStore, Store};
use crate::workspace::Workspace;
use crate::{Error, Result};

/// The entry in [`ArraySummary::extras`] for an array whose values lie in other files.
pub const IN_OTHER_FILES: &str = "data in other files";

/// How the attribute `NAME` starts in netCDF's placeholder for an axis without values.
pub const BARE_DIMENSION: &str = "This is a netCDF dimension";

/// Which code reads and decodes an array's chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChunkDecoder {
    /// chunkbench's own read path. It falls back to a library for arrays that it cannot decode.
    Native,
    /// libhdf5's `H5Dread`, as h5py uses it.
    Libhdf5,
}

/// The node at a path of a dataset.
pub enum NodeSummary {
    /// A group, which holds other nodes.
    Group,
    /// An array of any type.
    Array(Box<ArraySummary>),
}

/// The facts about an array that are needed to choose it and to read its numbers.
#[derive(Clone, Debug)]
pub struct ArraySummary {
    /// The length of each axis.
    pub shape: Dims,
    /// The type of its numbers. If it does not hold numbers, `Err` has the name of its type.
    pub dtype: std::result::Result<Dtype, String>,
    /// How the array is stored.
    pub layout: Layout,
    /// Properties of the array, in words, that a copy made for a benchmark would lack. Examples are
    /// a byte order, a checksum, or another order of axes.
    pub extras: Vec<String>,
    /// For each axis, whether the file declares it unlimited. It is empty if the format cannot.
    pub unlimited_axes: Vec<bool>,
}

impl ArraySummary {
    /// Summarises an array that is described in full. `type_name` names its type, unless that is
    /// one of numbers.
    pub fn of(array: &ArrayMeta, type_name: &str) -> Self {
        let most = array.max_shape.iter().flatten();
        Self {
            shape: array.shape.clone(),
            dtype: array.data_type.number().ok_or_else(|| type_name.to_owned()),
            layout: array.layout.clone(),
            extras: Vec::new(),
            unlimited_axes: most.map(|&length| length == u64::MAX).collect(),
        }
    }
}

/// Which parts of a value are fixed-size texts that end at their first NUL. The bytes after that
/// NUL mean nothing, so comparisons must ignore them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Terminated {
    /// The value has no such text.
    #[default]
    None,
    /// The value is such a text, or a small array of them.
    Text,
    /// The value is a compound, or a small array of them, with such a text in some field.
    Fields(Vec<Terminated>),
}

/// An opened dataset in one format, such as an HDF5 file or a Zarr store.
///
/// Paths have no leading `/`, and the root's path is empty. A new format must implement the methods
/// that have no default. The defaults suit a format that lacks the feature in question.
pub trait FormatReader: Any + Send + Sync {
    /// Returns the dataset's format. For Zarr, that is the version of the root.
    fn format(&self) -> Result<FormatName>;

    /// Returns the group or array at a path, or `None` if there is none. It must also summarise
    /// arrays whose values cannot be read, so that `inspect` can list them.
    fn node(&self, path: &str) -> Result<Option<NodeSummary>>;

    /// Limits all caches to a share of the workspace's memory. A format without caches does
    /// nothing.
    ///
    /// Before this is called, the caches must be as large as in the format's usual library. Timed
    /// reads rely on that.
    fn limit_memory(&mut self, _workspace: &Workspace) -> Result<()> {
        Ok(())
    }

    /// Says that most nodes are about to be looked up. A format may then read all at once.
    fn expect_many_lookups(&self) {}

    /// Returns the names, not the paths, of the nodes directly inside a group.
    fn members(&self, path: &str) -> Result<Vec<String>>;

    /// Returns a key that is equal for all paths to one group, so that a walk of the tree notices
    /// loops. A format without links returns `None`.
    fn identity(&self, _path: &str) -> Option<String> {
        None
    }

    /// Returns an attribute that holds text or numbers as JSON. Returns `None` if the attribute is
    /// absent, unreadable or of another type.
    fn attribute(&self, path: &str, name: &str) -> Option<Value>;

    /// Returns a name for each of an array's axes, or an empty list if they have no names.
    fn axes(&self, path: &str) -> Vec<String>;

    /// Returns the bytes and the number of objects that an array takes up in its store.
    fn stored(&self, path: &str) -> Result<StoredSize>;

    /// Opens an array of numbers for timed reads. It must make as few requests as it can, and fail
    /// with [`not_numbers`] for an array of another type.
    fn dense(&self, path: &str) -> Result<Dense>;

    /// Describes the whole tree, with every attribute. It must fail, naming the node, if anything
    /// cannot be described.
    fn describe(&self) -> Result<DatasetMeta>;

    /// Returns a warning for the user if [`FormatReader::describe`] may have missed some nodes.
    fn caveat(&self) -> Option<&'static str> {
        None
    }

    /// Reads a box of an array of any type, in C order. A single value has a box with no axes.
    ///
    /// After [`FormatReader::limit_memory`], values that are too long for the limit must give an
    /// error for which `exceeds_memory` is true.
    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values>;

    /// Calls `visit` with boxes that together cover all that was ever written to an array. The
    /// boxes may reach past the array's edge. A format that cannot tell passes the whole array.
    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()>;

    /// Returns the fraction of an array's files or objects that exist, without reading any of them.
    fn share_of_objects(&self, _path: &str) -> Result<f64> {
        Ok(1.0)
    }

    /// Returns a digest of an array's stored bytes and their encoding, if we cannot decode its type
    /// or codec. Such arrays are compared by this digest. Returns `None` for any other array.
    fn undecoded_digest(&self, _path: &str, _stop: &crate::Stop) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Fails if an array cannot be compared with another. That happens if we lack its codec, and it
    /// has no [`FormatReader::undecoded_digest`] either.
    fn check_decodable(&self, _path: &str) -> Result<()> {
        Ok(())
    }

    /// Lists every difference between the dataset's consolidated metadata and the nodes' own. Only
    /// Zarr has consolidated metadata.
    fn stale_metadata(&self) -> Result<Vec<Stale>> {
        Ok(Vec::new())
    }

    /// Returns whether a file has the addresses of all its chunks before any chunk. `dataset` is
    /// from [`FormatReader::describe`].
    fn has_indexes_first(&self, _dataset: &DatasetMeta) -> Result<bool> {
        Ok(true)
    }

    /// Returns the dataset's path if it is an HDF5 file on a local disk. External links are
    /// resolved from there.
    fn local_file(&self) -> Option<PathBuf> {
        None
    }

    /// Returns whether a copy of an array with other chunks can keep the array's codec, even if
    /// `--codec` has no name for that codec.
    fn can_keep_codec(&self, _path: &str) -> bool {
        false
    }

    /// Returns whether an array's chunks have a checksum, which a copy should keep.
    fn has_checksum(&self, _path: &str) -> bool {
        false
    }

    /// Returns which texts end at a NUL in an array, or in the named attribute of a node.
    /// [`FormatReader::values`] must still return all their bytes.
    fn terminated(&self, _path: &str, _attribute: Option<&str>) -> Result<Terminated> {
        Ok(Terminated::None)
    }

    /// Returns whether the other version of Zarr can hold an array's stored bytes unchanged.
    fn fits_other_version(&self, _path: &str) -> bool {
        false
    }

    /// Reads a byte range of one of [`DatasetMeta::other_files`]. A format that lists no such files
    /// keeps the default.
    fn other_file(&self, path: &str, _range: Range<u64>) -> Result<Vec<u8>> {
        Err(Error::invalid(format!("there is no file {path}")))
    }

    /// Lists the files, other than the dataset itself, that hold values of the arrays that
    /// [`FormatReader::describe`] has found.
    fn source_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Fails if some of an array's values lie where a read would miss them without an error, such
    /// as in a source file that is gone.
    fn check_sources(&self, _path: &str) -> Result<()> {
        Ok(())
    }
}

/// One difference between a node's own metadata and the copy of it in the consolidated metadata.
/// For example, an array was resized, and the copy still has the old shape.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stale {
    /// The node's path.
    pub node: String,
    /// The property that differs, such as `shape` or `attribute units`.
    pub what: String,
    /// The property's value in the node's own metadata, or `None` if that lacks the property.
    pub own: Option<String>,
    /// The property's value in the consolidated copy, or `None` if that lacks the property.
    pub copy: Option<String>,
}

impl Stale {
    /// The value of [`Stale::what`] when the node itself is missing or of another kind on one side.
    pub(crate) const NODE: &str = "node";
}

/// Fails if a dataset's consolidated metadata contradicts its nodes, since it is then unknown which
/// of them is meant. A node that is only missing from the copy was added later, which is fine.
pub fn check_consolidated(container: &dyn FormatReader) -> Result<()> {
    let is_added = |stale: &Stale| stale.what == Stale::NODE && stale.copy.is_none();
    let differences = container.stale_metadata()?;
    let Some(stale) = differences.into_iter().find(|stale| !is_added(stale)) else {
        return Ok(());
    };
    let cause = format!(
        "its consolidated metadata, which xarray and zarr-python believe, is stale: /{}: {}: {} there, but {} in the store",
        stale.node,
        stale.what,
        stale.copy.as_deref().unwrap_or("nothing"),
        stale.own.as_deref().unwrap_or("nothing"),
    );
    Err(Error::invalid(cause)
        .with_fix("if the store is right, renew the copy with zarr.consolidate_metadata"))
}

/// Where a dataset is: a file or a Zarr root in a store.
#[derive(Clone)]
pub struct Location {
    /// The store, which is used for listings.
    pub store: Arc<dyn Store>,
    /// The way to read the store's objects. It may wrap `store`, for example to count requests.
    pub reads: Arc<dyn ReadableStore>,
    /// The dataset's key in the store.
    pub key: String,
    /// Whether `key` is a zip file that holds a Zarr store.
    pub zipped: bool,
}

impl Location {
    /// Returns the location of a dataset that is not zipped, and is read straight from `store`.
    pub fn new(store: &Arc<dyn Store>, key: &str) -> Self {
        Self {
            store: store.clone(),
            reads: store.clone(),
            key: key.to_owned(),
            zipped: false,
        }
    }
}

/// Returns an array's name in a message: its path, or "the array" if it is the root.
pub fn shown(path: &str) -> &str {
    if path.is_empty() { "the array" } else { path }
}

/// Returns the error for an array whose type, named by `dtype`, does not hold numbers.
pub fn not_numbers(array: &str, dtype: &str) -> Error {
    Error::invalid(format!("{array} holds {dtype} values, not numbers")).with_fix(
        "choose an array of integers or floats with --array; `chunkbench inspect` lists them",
    )
}
