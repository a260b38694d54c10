//! The trait through which a dataset of any format is written, and the types that it uses.
//!
//! A box, or region, is a rectangular part of an array: one range for each axis. A stage is one
//! step of encoding a chunk, such as a shuffle or a compressor. A pipeline is a list of stages. The
//! original is the dataset that is being copied.
//!
//! A store is the place that holds a dataset's bytes under keys: a folder, a bucket, a server or
//! memory. A benchmark times reads on copies of an array in several layouts. To save time, such a
//! copy may be partial: it then holds only the chunks that will be read.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::shape::Dims;

use crate::Result;
use crate::buffer::Buffer;
use crate::codec::Pipeline;
use crate::store::Store;
use crate::workspace::Workspace;

/// Where a new dataset is written, and with which options.
pub struct Destination<'a> {
    /// The store that gets the dataset.
    pub store: &'a Arc<dyn Store>,
    /// The dataset's key in the store.
    pub key: &'a str,
    /// The threads, memory and temporary files that the writer may use.
    pub workspace: &'a Workspace,
    /// Set if only some of the chunks will be written.
    pub partial: Option<Partial>,
    /// Whether a Zarr group gets consolidated metadata.
    pub consolidated: bool,
    /// The paths of the nodes that are just as in the original, with their values and all that is
    /// below them. A writer may copy each in one piece.
    pub unchanged: HashSet<&'a str>,
}

/// The settings of a partial copy, which holds only the chunks that a benchmark will read.
///
/// Simply leaving the other chunks out would make reads too fast: the kept chunks would lie side by
/// side, and the chunk index would be small. So each run of consecutive omitted chunks is replaced
/// by a gap of unused bytes and by some entries in the index.
#[derive(Clone, Copy)]
pub struct Partial {
    /// The most bytes that are left unused in place of one run.
    pub gap: u64,
    /// How many of the run's last chunks still get an entry in the chunk index. These chunks cannot
    /// be read.
    pub entries: u64,
}

/// A chunk that is ready to store. Contiguous data comes as runs of values in C order.
pub struct Encoded {
    /// The chunk's index in the grid of chunks. For contiguous data, it is the position of the
    /// first value in C order.
    pub cell: Dims,
    /// The bytes to store.
    pub bytes: Buffer,
    /// A bit for each stage of the pipeline that was skipped for this chunk, as in HDF5's filter
    /// mask.
    pub skipped: u32,
    /// The bytes to leave unused before this chunk, in place of chunks that are left out.
    pub gap: u64,
}

/// Makes further writers of one dataset, on any thread.
pub type Siblings<'a> = Box<dyn Fn() -> Box<dyn Writer + 'a> + Sync + 'a>;

/// Writes the values of a new dataset's arrays, one array after another. Values that it is not
/// given stay unwritten.
pub trait Writer {
    /// Returns a maker of further writers, if the format lets several arrays be written at once.
    /// Each of those must be flushed, and none finished.
    fn siblings(&self) -> Option<Siblings<'_>> {
        None
    }

    /// Starts to write an array of numbers, and returns the pipeline that must encode its chunks.
    fn start_array(&mut self, path: &str) -> Result<Pipeline>;

    /// Adds chunks to the array that was started last. The chunks of one shard must come together,
    /// in C order.
    fn put_chunks(&mut self, chunks: Vec<Encoded>) -> Result<()>;

    /// Writes a box of an array of any type. In Zarr the box must consist of whole chunks, and the
    /// boxes of one shard must come together. The last shard is complete only after
    /// [`Writer::flush`].
    fn put_values(&mut self, path: &str, region: &[Range<u64>], values: &Values) -> Result<()>;

    /// Copies an array from the original without decoding it, and calls `progress` with the size of
    /// each piece. Returns false, having written nothing, if the values must be written instead.
    fn copy_array(&mut self, path: &str, progress: &(dyn Fn(u64) + Sync)) -> Result<bool>;

    /// Hands everything written so far to the store. No more chunks may be added to a shard that
    /// already has some.
    fn flush(&mut self) -> Result<()>;

    /// Completes the dataset. A Zarr store gets its metadata only now, and that of its root last.
    fn finish(self: Box<Self>) -> Result<()>;
}
