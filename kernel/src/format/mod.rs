//! Formats. Each opens a file as a [`Container`] of arrays, and writes one through a [`Writer`].

pub(crate) mod catalog;
#[cfg(test)]
mod fuzz;
mod hdf5;
#[cfg(test)]
mod tests;
mod write;
mod zarr;

use std::sync::Arc;

use chunkbench_report::shape::{Dims, MAX_AXES, join, volume};
use chunkbench_report::units;
use serde_json::Value;

use crate::array::{Array, Dense, Sparse};
use crate::buffer::Buffer;
use crate::codec::Pipeline;
use crate::dtype::Dtype;
use crate::layout::{Format, Layout, MAX_CHUNK_BYTES, Placed};
use crate::store::{Read, Store, child};
use crate::{Error, Result};

pub(crate) use hdf5::{CHUNK_CACHE_BYTES, LOOKUP_COST, library_version};
pub(crate) use write::{Destination, Written, check, write};
pub(crate) use zarr::parse_json;

/// The most values in an array, which keeps all arithmetic on it inside 64 bits.
const MAX_VALUES: u64 = 1 << 56;

/// Among the extras of an array whose values lie in other files.
pub(crate) const ELSEWHERE: &str = "data in other files";

/// What decodes an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Engine {
    /// Our own read path, where it can.
    Native,
    /// `H5Dread`.
    Libhdf5,
}

/// What is at a path.
pub(crate) enum Node {
    Group,
    Array(Box<Meta>),
}

/// A dense array, as its metadata describes it.
#[derive(Clone, Debug)]
pub(crate) struct Meta {
    pub(crate) shape: Dims,
    /// Its type, or the name of one that holds no numbers.
    pub(crate) dtype: std::result::Result<Dtype, String>,
    pub(crate) layout: Layout,
    /// Whether it has something that a copy by us would lack: a byte order, a checksum, another order of axes.
    pub(crate) extras: Vec<String>,
}

/// An opened HDF5 file or Zarr store. Paths have no leading `/`, and the root is empty.
pub(crate) trait Container: Send + Sync {
    fn node(&self, path: &str) -> Result<Option<Node>>;

    /// The names in a group.
    fn members(&self, path: &str) -> Result<Vec<String>>;

    /// What is the same for all links to one group, if there can be several.
    fn identity(&self, path: &str) -> Option<String>;

    /// An attribute that is text or numbers.
    fn attribute(&self, path: &str, name: &str) -> Option<Value>;

    /// The names of an array's axes, or none.
    fn axes(&self, path: &str) -> Vec<String>;

    /// The bytes and objects that an array takes up.
    fn stored(&self, path: &str) -> Result<Stored>;

    /// Opens an array for reading, with as few requests as it can.
    fn dense(&self, path: &str) -> Result<Dense>;

    /// Fails if an array takes values from other files, and some are not there.
    fn check_sources(&self, _path: &str) -> Result<()> {
        Ok(())
    }
}

/// What something takes up in a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Stored {
    pub(crate) bytes: u64,
    pub(crate) objects: u64,
}

impl Stored {
    /// The object `key`, or those under it.
    pub(crate) fn of(store: &dyn Store, key: &str) -> Result<Self> {
        let mut stored = Self::default();
        store.walk(key, &mut |_, size| stored = Self { bytes: stored.bytes + size, objects: stored.objects + 1 })?;
        Ok(stored)
    }
}

/// A file or Zarr root in a store. Listing goes to `store`, and reading to `reads`, which may wrap it.
#[derive(Clone)]
pub(crate) struct Location {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) reads: Arc<dyn Read>,
    pub(crate) key: String,
}

impl Location {
    pub(crate) fn new(store: &Arc<dyn Store>, key: &str) -> Self {
        Self { store: store.clone(), reads: store.clone(), key: key.to_owned() }
    }
}

/// Opens an array whose layout is known.
pub(crate) fn open(location: &Location, placed: &Placed, engine: Engine) -> Result<Array> {
    let container = match placed.layout.format {
        Format::Hdf5 => hdf5::open(location, engine)?,
        format => zarr::open(location, placed.zipped, Some(format))?,
    };
    let dense = |path: &str| {
        let array = container.dense(path).map_err(|error| error.within(shown(path)))?;
        Ok(Dense { fill: array.fill.filter(|_| !placed.ours), ..array })
    };
    let Some(major) = placed.layout.encoding.major() else { return Ok(Array::Dense(Box::new(dense(&placed.array)?))) };
    let part = |name| dense(&child(&placed.array, name));
    let parts = [part("data")?, part("indices")?, part("indptr")?];
    Ok(Array::Sparse(Box::new(Sparse::new(placed.shape.clone(), major, parts)?)))
}

/// An array's path for a message.
pub(crate) fn shown(path: &str) -> &str {
    if path.is_empty() { "the array" } else { path }
}

fn not_numbers(array: &str, dtype: &str) -> Error {
    Error::invalid(format!("{array} holds {dtype} values, not numbers"))
        .with_fix("choose an array of integers or floats with --array; `chunkbench inspect` lists them")
}

/// Fails unless an array of this shape can be measured.
pub(crate) fn check_shape(shape: &[u64]) -> Result<()> {
    let cause = if shape.is_empty() {
        "it is a single value, not an array".to_owned()
    } else if shape.contains(&0) {
        format!("it is empty: its shape is {}", join(shape))
    } else if shape.len() > MAX_AXES {
        format!("it has {} axes, over the limit of {MAX_AXES}", shape.len())
    } else if volume(shape) > MAX_VALUES {
        format!("its shape {} has over 2^56 values", join(shape))
    } else {
        return Ok(());
    };
    Err(Error::invalid(cause).with_fix("choose another array or shape"))
}

/// Fails unless chunks of this shape can be read.
fn check_chunk(chunk: &[u64], shape: &[u64], dtype: Dtype) -> Result<()> {
    let bytes = dtype.bytes(volume(chunk));
    let cause = if chunk.len() != shape.len() || bytes == 0 {
        format!("its chunks {} do not fit its shape {}", join(chunk), join(shape))
    } else if bytes > MAX_CHUNK_BYTES {
        format!("its chunks {} hold {}, over the limit of 4 GiB", join(chunk), units::size(bytes))
    } else {
        return Ok(());
    };
    Err(Error::invalid(cause).with_fix("check that its metadata is not damaged, or write it again with other chunks"))
}

/// One dense array to write.
struct Shaped<'a> {
    path: &'a str,
    shape: &'a [u64],
    dtype: Dtype,
    layout: &'a Layout,
    attributes: &'a Attributes,
}

type Attributes = serde_json::Map<String, Value>;

/// A chunk that is ready to store. Contiguous data comes as runs of values in C order.
struct Encoded {
    /// Its index in the grid of chunks, or for contiguous data the place of its first value.
    cell: Dims,
    bytes: Buffer,
    skipped: u32,
    /// Bytes to leave unused before it, in place of chunks that are left out.
    gap: u64,
}

/// Writes groups and arrays, one after another.
trait Writer {
    fn group(&mut self, path: &str, attributes: &Attributes) -> Result<()>;

    /// Starts an array, and says how its chunks must be encoded.
    fn array(&mut self, array: &Shaped) -> Result<Pipeline>;

    /// Adds chunks to the array, in C order of shards and then of the chunks in each.
    fn chunks(&mut self, chunks: Vec<Encoded>) -> Result<()>;

    fn finish(self: Box<Self>) -> Result<()>;
}
