//! Writing a dataset of any format.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::shape::Dims;

use crate::Result;
use crate::buffer::Buffer;
use crate::codec::Pipeline;
use crate::store::Store;
use crate::workspace::Workspace;

/// Where a dataset goes.
pub struct Destination<'a> {
    pub store: &'a Arc<dyn Store>,
    pub key: &'a str,
    pub workspace: &'a Workspace,
    /// For a copy that gets only some of its chunks.
    pub partial: Option<Partial>,
    /// Whether a Zarr group gets consolidated metadata.
    pub consolidated: bool,
}

/// What stands in a copy for each run of chunks that is left out, so that reading the others costs what it would.
#[derive(Clone, Copy)]
pub struct Partial {
    /// The most bytes that stay unused.
    pub gap: u64,
    /// How many of the run's last chunks get an entry in the index all the same. Those cannot be read.
    pub entries: u64,
}

/// A chunk that is ready to store. Contiguous data comes as runs of values in C order.
pub struct Encoded {
    /// Its index in the grid of chunks, or for contiguous data the place of its first value.
    pub cell: Dims,
    pub bytes: Buffer,
    pub skipped: u32,
    /// Bytes to leave unused before it, in place of chunks that are left out.
    pub gap: u64,
}

/// Takes the values of a dataset's arrays, one array after another. What it is not given stays unwritten.
pub trait Writer {
    /// Starts on an array of numbers, and says how its chunks must be encoded.
    fn start_array(&mut self, path: &str) -> Result<Pipeline>;

    /// Adds chunks to that array. Those of one shard come together, in C order.
    fn put_chunks(&mut self, chunks: Vec<Encoded>) -> Result<()>;

    /// Writes a box of an array of any type. In Zarr it is made of whole chunks, and the boxes of one
    /// shard come together. The last shard is whole only after [`Writer::flush`].
    fn put_values(&mut self, path: &str, region: &[Range<u64>], values: &Values) -> Result<()>;

    /// Copies an array from the original without decoding it, and tells `progress` of the stored
    /// bytes as they pass. It gives false, having written nothing, if the values must be given instead.
    fn copy_array(&mut self, path: &str, progress: &(dyn Fn(u64) + Sync)) -> Result<bool>;

    /// Hands to the store all that it was given. No more chunks may come for a shard that has some.
    fn flush(&mut self) -> Result<()>;

    /// Completes the dataset. A Zarr store gets its metadata only now, and that of its root last.
    fn finish(self: Box<Self>) -> Result<()>;
}
