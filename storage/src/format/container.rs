//! An opened dataset of any format.

use std::any::Any;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::Dims;
use serde_json::Value;

use crate::array::Dense;
use crate::store::StoredSize;
use crate::store::{Read, Store};
use crate::workspace::Workspace;
use crate::{Error, Result};

/// The entry in [`ArraySummary::extras`] for an array whose values lie in other files.
pub const IN_OTHER_FILES: &str = "data in other files";

/// What decodes an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// Our own read path, where it can.
    Native,
    /// `H5Dread`.
    Libhdf5,
}

/// What is at a path.
pub enum Found {
    Group,
    Array(Box<ArraySummary>),
}

/// What choosing an array and reading its numbers needs to know of it.
#[derive(Clone, Debug)]
pub struct ArraySummary {
    pub shape: Dims,
    /// Its type, or the name of one that holds no numbers.
    pub dtype: std::result::Result<Dtype, String>,
    pub layout: Layout,
    /// What it has that a copy by us would lack: a byte order, a checksum, another order of axes.
    pub extras: Vec<String>,
}

/// Which texts of a fixed size in a value end at their first NUL. The bytes after it mean nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Terminated {
    #[default]
    None,
    /// The value is such a text, or a small array of them.
    Text,
    /// The value is a compound, or a small array of them, with such a text in some field.
    Fields(Vec<Terminated>),
}

/// An opened HDF5 file or Zarr store. Paths have no leading `/`, and the root is empty.
pub trait Container: Any + Send + Sync {
    /// The format of its root.
    fn format(&self) -> Result<FormatName>;

    fn node(&self, path: &str) -> Result<Option<Found>>;

    /// Keeps its caches within a share of the workspace's memory from now on. Without this they are as in the
    /// format's usual reader, which is what a timed read needs.
    fn limit_memory(&mut self, workspace: &Workspace) -> Result<()>;

    /// The names in a group.
    fn members(&self, path: &str) -> Result<Vec<String>>;

    /// A key that is equal for all paths to one group. `None` if the store has no links.
    fn identity(&self, path: &str) -> Option<String>;

    /// An attribute that is text or numbers.
    fn attribute(&self, path: &str, name: &str) -> Option<Value>;

    /// The names of an array's axes, or none.
    fn axes(&self, path: &str) -> Vec<String>;

    /// The bytes and objects that an array takes up.
    fn stored(&self, path: &str) -> Result<StoredSize>;

    /// Opens an array for reading, with as few requests as it can.
    fn dense(&self, path: &str) -> Result<Dense>;

    /// The whole tree, with every attribute. It fails, naming the node, if anything cannot be described.
    fn describe(&self) -> Result<DatasetMeta>;

    /// What its description may lack, for the user.
    fn caveat(&self) -> Option<&'static str> {
        None
    }

    /// A box of an array of any type. A single value has a box with no axes.
    ///
    /// After [`Container::limit_memory`], it fails with an error that `exceeds_memory` if they are too long.
    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values>;

    /// Shows boxes of an array outside of which nothing was ever written. They may reach past its edge.
    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()>;

    /// For an array whose type or codec we cannot decode, a digest of its stored bytes and their encoding.
    fn undecoded_digest(&self, _path: &str, _stop: &crate::Stop) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Fails if an array has a codec that we lack, and no [`Container::undecoded_digest`] to stand in for its values.
    fn check_decodable(&self, _path: &str) -> Result<()> {
        Ok(())
    }

    /// All in which its consolidated metadata differs from that of its nodes.
    fn stale_metadata(&self) -> Result<Vec<Stale>> {
        Ok(Vec::new())
    }

    /// Its path, if it is an HDF5 file on a local disk.
    fn local_file(&self) -> Option<PathBuf> {
        None
    }

    /// Whether a copy of an array can have its codec in other chunks, even if `--codec` has no name for that.
    fn can_keep_codec(&self, _path: &str) -> bool {
        false
    }

    /// Whether an array's chunks have a checksum.
    fn has_checksum(&self, path: &str) -> bool;

    /// The terminated texts in an array, or in one of a node's attributes. Values are read with all their bytes.
    fn terminated(&self, _path: &str, _attribute: Option<&str>) -> Result<Terminated> {
        Ok(Terminated::None)
    }

    /// Whether the other version of its format can hold an array's stored bytes as they are.
    fn fits_other_version(&self, _path: &str) -> bool {
        false
    }

    /// A part of one of [`DatasetMeta::other_files`].
    fn other_file(&self, path: &str, _range: Range<u64>) -> Result<Vec<u8>> {
        Err(Error::invalid(format!("there is no file {path}")))
    }

    /// The other files that hold values of the arrays that [`Container::describe`] has found.
    fn source_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Fails if values of an array lie where a read would not find them, such as in files that are not there.
    fn check_sources(&self, _path: &str) -> Result<()> {
        Ok(())
    }
}

/// One thing in which consolidated metadata differs from a node's own.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stale {
    pub node: String,
    /// Such as `shape` or `attribute units`.
    pub what: String,
    /// What the node says. `None` if it lacks the thing.
    pub own: Option<String>,
    /// What the consolidated copy says.
    pub copy: Option<String>,
}

impl Stale {
    /// Stands in [`Stale::what`] for the node as a whole.
    pub(crate) const NODE: &str = "node";
}

/// Fails if a dataset's consolidated metadata contradicts its nodes, since it is then unknown which of them is meant.
/// A node that it only lacks was added later.
pub fn check_consolidated(container: &dyn Container) -> Result<()> {
    let is_added = |stale: &Stale| stale.what == Stale::NODE && stale.copy.is_none();
    let Some(stale) = container
        .stale_metadata()?
        .into_iter()
        .find(|stale| !is_added(stale))
    else {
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

/// A file or Zarr root in a store. Listing goes to `store`, and reading to `reads`, which may wrap it.
#[derive(Clone)]
pub struct Location {
    pub store: Arc<dyn Store>,
    pub reads: Arc<dyn Read>,
    pub key: String,
    /// Whether `key` is a zip file that holds a Zarr store.
    pub zipped: bool,
}

impl Location {
    pub fn new(store: &Arc<dyn Store>, key: &str) -> Self {
        Self {
            store: store.clone(),
            reads: store.clone(),
            key: key.to_owned(),
            zipped: false,
        }
    }
}

/// An array's path for a message.
pub fn shown(path: &str) -> &str {
    if path.is_empty() { "the array" } else { path }
}

pub fn not_numbers(array: &str, dtype: &str) -> Error {
    Error::invalid(format!("{array} holds {dtype} values, not numbers")).with_fix(
        "choose an array of integers or floats with --array; `chunkbench inspect` lists them",
    )
}
