//! Reads the values of one array in pieces of bounded size, so that an array may be larger than
//! memory. The values come from a generator or from the user's array. This file has the two traits
//! through which they are read, and a reader that has either trait is called a *source*.
//!
//! A dense array is read in *boxes*, which are a range of indices along each axis. A sparse matrix
//! is read in *lines*, which are the rows of CSR or the columns of CSC. A *batch* is as many
//! consecutive lines as are held in memory at once.

mod array_values;
mod block;
mod convert;
mod digest;
mod generated;
mod held;
mod known;
mod large_matrix;
mod passes;
mod probes;
mod repeated;
mod repeated_matrix;
mod sample;
mod slab;
mod sparse_parts;
mod spill;
mod staged;
mod stored;
mod stream;
mod tiling;

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::Dims;
use chunkbench_storage::array::StoredChunks;

use crate::{Result, Stop};

pub use array_values::ArrayValues;
pub(crate) use block::ValueBlock;
pub use digest::Digest;
pub use generated::{Pattern, generate};
pub(crate) use held::held_numbers;
pub(crate) use known::{KnownDigest, KnownDigests, SummingMatrix};
pub(crate) use large_matrix::{
    FREE_STAGING_BYTES, LargeMatrix, is_large_matrix, reencode, scratch_bytes, scratch_read_unit,
};
pub(crate) use passes::{Passes, Rechunking};
pub use probes::{compression, probes};
pub use repeated::hold_box;
pub use sample::{Bands, choose_part};
pub(crate) use slab::slabs_of;
pub use slab::{Slab, slabs};
pub(crate) use sparse_parts::index_type;
pub(crate) use spill::ScratchPlace;
pub(crate) use staged::staging_memory;
pub(crate) use stored::{add_line, stored_dense, sum_overflows};
pub(crate) use stream::BlockStream;
pub use stream::scattered;
pub(crate) use tiling::cells_in;
pub use tiling::{grow, pieces};

/// Reads any box of a dense array.
///
/// A source hands its decoding to the workspace's pool of worker threads, and waits for the result.
/// So call it from a thread that is not one of those workers.
pub trait DenseSource: Send + Sync {
    /// Returns the length of each axis.
    fn shape(&self) -> &[u64];

    /// Returns the type of the values.
    fn dtype(&self) -> Dtype;

    /// Returns the read unit: the shape of the smallest box that can be read without reading more.
    /// That is usually a chunk. The default is a single value.
    fn read_unit(&self) -> Dims {
        Dims::from_elem(1, self.shape().len())
    }

    /// Fills `out` with a box's values in C order.
    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()>;

    /// Returns the chunks as they are stored, if they hold just these values.
    fn stored_chunks(&self) -> Option<StoredChunks<'_>> {
        None
    }
}

/// What is known about a sparse matrix before any line is read. Each field is described at the
/// method of [`SparseSource`] with the same name.
pub struct SparseOutline<'a> {
    pub(crate) shape: &'a [u64],
    pub(crate) dtype: Dtype,
    pub(crate) major: usize,
    pub(crate) pointers: &'a [u64],
}

/// Reads any range of a sparse matrix's lines: the rows of CSR, or the columns of CSC.
pub trait SparseSource: Send + Sync {
    /// Returns the matrix's shape, type, major axis and `indptr` together.
    fn outline(&self) -> SparseOutline<'_>;

    /// Returns the number of rows and the number of columns.
    fn shape(&self) -> &[u64] {
        self.outline().shape
    }

    /// Returns the type of the values.
    fn dtype(&self) -> Dtype {
        self.outline().dtype
    }

    /// Returns the axis that the lines are numbered along: 0 for CSR, and 1 for CSC.
    fn major(&self) -> usize {
        self.outline().major
    }

    /// Returns SciPy's `indptr`: the number of stored values before each line, and after the last.
    /// [`SparseSource::lines`] may give fewer values than this counts, as when it sums values with
    /// the same index.
    fn pointers(&self) -> &[u64] {
        self.outline().pointers
    }

    /// Reads a range of lines.
    fn lines(&self, lines: Range<u64>) -> Result<Lines>;

    /// Returns the read unit: how many stored values may have to be decoded to read a single one.
    /// That is usually a chunk's length.
    fn read_unit(&self) -> u64 {
        1
    }
}

/// Consecutive lines of a sparse matrix in memory. Each line has sorted, distinct indices.
#[derive(Debug, Default)]
pub struct Lines {
    /// The position in `indices` at which each line ends.
    pub ends: Vec<usize>,
    /// The index of each stored value within its line.
    pub indices: Vec<u32>,
    /// The bytes of the stored values.
    pub data: Vec<u8>,
}

impl Lines {
    /// Returns each line's indices and values.
    pub fn iter(&self, dtype: Dtype) -> impl Iterator<Item = (&[u32], &[u8])> {
        let ranges = std::iter::once(&0).chain(&self.ends).zip(&self.ends);
        ranges.map(move |(&start, &end)| {
            (
                &self.indices[start..end],
                &self.data[start * dtype.size()..end * dtype.size()],
            )
        })
    }

    /// Returns the positions in `indices` of one line's values.
    fn range_of(&self, line: usize) -> Range<usize> {
        let start = if line == 0 { 0 } else { self.ends[line - 1] };
        start..self.ends[line]
    }

    /// Adds the lines of `other` after the lines of `self`.
    fn append(&mut self, other: Self) {
        if self.ends.is_empty() {
            *self = other;
            return;
        }
        let before = self.indices.len();
        self.ends.extend(other.ends.iter().map(|end| before + end));
        self.indices.extend(other.indices);
        self.data.extend(other.data);
    }
}

/// The most stored values in one batch of lines. Unit tests use a low limit, to reach it with small
/// matrices.
const BATCH_VALUES: u64 = if cfg!(test) { 1 << 8 } else { 1 << 22 };

/// Splits a range of lines into batches, to bound the memory of reading them. `max_values` limits
/// both the stored values and the lines of a batch. A longer line is a batch by itself. `pointers`
/// is the matrix's `indptr`.
pub fn batches(
    pointers: &[u64],
    lines: Range<u64>,
    max_values: u64,
) -> impl Iterator<Item = Range<u64>> + '_ {
    chunkbench_model::grid::split(lines, move |rest| {
        let limit = pointers[rest.start as usize] + max_values;
        // The end of the longest range of lines that stays within the limit. `partition_point`
        // finds the first pointer above the limit, so the pointer before that is the last that
        // fits.
        let fitting = pointers.partition_point(|&pointer| pointer <= limit) as u64 - 1;
        fitting
            .clamp(rest.start + 1, rest.end)
            .min(rest.start + max_values)
    })
}

/// Reads a range of lines in batches, and calls `visit` with the number of each batch's first line
/// and the batch.
pub fn each_batch(
    source: &dyn SparseSource,
    lines: Range<u64>,
    stop: &Stop,
    visit: &mut dyn FnMut(u64, Lines) -> Result<()>,
) -> Result<()> {
    each_batch_of(BATCH_VALUES, source, lines, stop, visit)
}

/// Does what [`each_batch`] does, in batches of at most `max_values` stored values, or of one line.
fn each_batch_of(
    max_values: u64,
    source: &dyn SparseSource,
    lines: Range<u64>,
    stop: &Stop,
    visit: &mut dyn FnMut(u64, Lines) -> Result<()>,
) -> Result<()> {
    for batch in batches(source.pointers(), lines, max_values) {
        stop.check()?;
        visit(batch.start, source.lines(batch)?)?;
    }
    Ok(())
}

/// The reader of an array's values, in the encoding that they come in.
#[derive(Clone)]
pub enum ValueSource {
    /// A dense array.
    Dense(Arc<dyn DenseSource>),
    /// A CSR or CSC matrix.
    Sparse(Arc<dyn SparseSource>),
}

impl ValueSource {
    /// Returns the type of the values.
    pub fn dtype(&self) -> Dtype {
        match self {
            Self::Dense(source) => source.dtype(),
            Self::Sparse(source) => source.dtype(),
        }
    }
}
