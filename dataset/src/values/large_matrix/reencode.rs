//! Converts a matrix that is too large for memory between dense, CSR and CSC. Its stored values are
//! sorted into the new order, and written to temporary files (scratch). A line is a row of CSR, or
//! a column of CSC.
//!
//! Each stored value is sorted as an *entry*: its bytes with a key, which is its position in the
//! new order.
//!
//! `major` is the axis along which the new lines are numbered: 0 for CSR, and 1 for CSC. A *box* is
//! a range of indices along each axis, and a *slab* is a box with its values in memory.

use std::fs::File;
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{extent, linear, whole};
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::host::PositionedIo;
use chunkbench_storage::workspace::Workspace;

use super::cursor::padded;
use super::sorter::{ENTRY_BYTES, Sorter};
use super::{BATCH_ENTRIES, LargeMatrix, MatrixEntry};
use crate::Result;
use crate::convention::LogicalArray;
use crate::values::sparse_parts::index_type;
use crate::values::{DenseSource, Slab, grow, slabs_of};

/// The fewest values to read from a temporary file at once, since a shorter read saves nothing.
const READ_UNIT_VALUES: u64 = 1 << 14;
/// A run of zeros of at least this size becomes a hole in the file.
const HOLE_BYTES: u64 = 4096;
/// The size of the write buffer of each temporary file.
const BUFFER_BYTES: usize = 1 << 20;

/// Returns the read unit of an array of this shape that [`reencode`] has written. A read unit is
/// the shape of the smallest box that is worth reading.
pub(crate) fn scratch_read_unit(shape: &[u64]) -> Dims {
    let single = Dims::from_elem(1, shape.len());
    let must_divide = false;
    grow(&single, shape, shape, READ_UNIT_VALUES, must_divide)
}

/// Estimates the bytes of scratch that [`reencode`] takes for a sparse matrix of `stored_bytes`.
/// Scratch holds the sorted entries and the new arrays.
pub(crate) fn scratch_bytes(stored_bytes: u64, dtype: Dtype) -> u64 {
    // The number of stored values, taking each to come with a 32-bit index.
    let stored = stored_bytes / (dtype.bytes(1) + Dtype::I32.bytes(1));
    stored
        .saturating_mul(ENTRY_BYTES)
        .saturating_add(stored_bytes)
}

/// Converts a matrix, and returns its new stored arrays: the dense array, or `data`, `indices` and
/// `indptr`. `open` opens one of its present stored arrays by its path.
pub(crate) fn reencode(
    matrix: &LogicalArray,
    open: &dyn Fn(&str) -> Result<Arc<dyn DenseSource>>,
    encoding: Encoding,
    workspace: &Workspace,
) -> Result<Vec<Arc<dyn DenseSource>>> {
    // A dense array is written row by row, which is the order of CSR.
    let major = encoding.major().unwrap_or(0);
    let line_length = matrix.shape[1 - major];
    let mut sorter = Sorter::new(workspace)?;
    let add = |at: [u64; 2], value| {
        sorter.add(MatrixEntry {
            key: at[major] * line_length + at[1 - major],
            value,
        })
    };
    let dtype = if matrix.layout.encoding == Encoding::Dense {
        let dense = open(&matrix.path)?;
        each_nonzero(&*dense, workspace, add)?;
        dense.dtype()
    } else {
        let sparse = LargeMatrix::open(matrix, open)?;
        sparse.each_value(workspace, add)?;
        sparse.dtype
    };
    if encoding == Encoding::Dense {
        let mut dense = ValueWriter::new(dtype, workspace)?;
        sorter.finish(&mut |entries| {
            for entry in entries {
                dense.skip_to(entry.key)?;
                dense.push(entry.value)?;
            }
            Ok(())
        })?;
        return Ok(vec![dense.finish(&matrix.shape)?]);
    }
    write_sparse_arrays(sorter, dtype, matrix.shape[major], line_length, workspace)
}

/// Calls `visit` with the row, the column and the bytes of each value whose bits are not all zero.
fn each_nonzero(
    source: &dyn DenseSource,
    workspace: &Workspace,
    mut visit: impl FnMut([u64; 2], [u8; 8]) -> Result<()>,
) -> Result<()> {
    let dtype = source.dtype();
    let slab_values = 4 * BATCH_ENTRIES as u64;
    for region in slabs_of(slab_values, &whole(source.shape()), &source.read_unit()) {
        workspace.stop.check()?;
        let mut slab = Slab::new(region, dtype);
        source.read(&slab.region, &mut slab.bytes)?;
        let row_bytes = dtype.bytes(extent(&slab.region)[1]) as usize;
        let rows = slab.bytes.chunks_exact(row_bytes);
        for (row, bytes) in slab.region[0].clone().zip(rows) {
            let values = bytes.chunks_exact(dtype.size()).map(padded);
            for (column, value) in slab.region[1].clone().zip(values) {
                if value != [0; 8] {
                    visit([row, column], value)?;
                }
            }
        }
    }
    Ok(())
}

/// Writes the sorter's entries to temporary files, and returns them as `data`, `indices` and
/// `indptr`. The new matrix has this many `lines`.
fn write_sparse_arrays(
    sorter: Sorter,
    dtype: Dtype,
    lines: u64,
    line_length: u64,
    workspace: &Workspace,
) -> Result<Vec<Arc<dyn DenseSource>>> {
    let stored = sorter.count();
    let mut data = ValueWriter::new(dtype, workspace)?;
    let mut indices = ValueWriter::new(index_type(stored), workspace)?;
    let mut pointers = ValueWriter::new(index_type(stored), workspace)?;
    sorter.finish(&mut |entries| {
        for entry in entries {
            // Every line up to this entry's own gets its start, empty lines included.
            while pointers.len <= entry.key / line_length {
                pointers.push(data.len.to_le_bytes())?;
            }
            indices.push((entry.key % line_length).to_le_bytes())?;
            data.push(entry.value)?;
        }
        Ok(())
    })?;
    // The empty lines at the end start after all values. One more pointer marks the end of the last
    // line.
    while pointers.len <= lines {
        pointers.push(stored.to_le_bytes())?;
    }
    Ok(vec![
        data.finish(&[stored])?,
        indices.finish(&[stored])?,
        pointers.finish(&[lines + 1])?,
    ])
}

/// Writes an array's values to a temporary file, in C order.
struct ValueWriter<'a> {
    file: BufWriter<File>,
    dtype: Dtype,
    /// How many values were written or skipped so far.
    len: u64,
    workspace: &'a Workspace,
}

impl<'a> ValueWriter<'a> {
    /// Creates an empty temporary file for values of this type.
    fn new(dtype: Dtype, workspace: &'a Workspace) -> Result<Self> {
        Ok(Self {
            file: BufWriter::with_capacity(BUFFER_BYTES, workspace.temporary()?),
            dtype,
            len: 0,
            workspace,
        })
    }

    /// Appends one value, whose bytes are padded with zeros.
    fn push(&mut self, value: [u8; 8]) -> Result<()> {
        self.len += 1;
        self.file
            .write_all(&value[..self.dtype.size()])
            .map_err(|error| self.workspace.temporary_file_error(&error))
    }

    /// Appends zeros until there are `position` values. A long run of zeros is not written: seeking
    /// past it leaves a hole in the file, which reads as zeros.
    fn skip_to(&mut self, position: u64) -> Result<()> {
        let gap = self.dtype.bytes(position - self.len);
        self.len = position;
        let skipped = match gap {
            0 => return Ok(()),
            1..HOLE_BYTES => self
                .file
                .write_all(&[0; HOLE_BYTES as usize][..gap as usize]),
            _ => self
                .file
                .seek(SeekFrom::Start(self.dtype.bytes(position)))
                .map(drop),
        };
        skipped.map_err(|error| self.workspace.temporary_file_error(&error))
    }

    /// Finishes the file, and opens it as an array of this shape. The array has zeros after the
    /// last value that was written.
    fn finish(self, shape: &[u64]) -> Result<Arc<dyn DenseSource>> {
        let Self {
            file,
            dtype,
            workspace,
            ..
        } = self;
        let file = file
            .into_inner()
            .map_err(|error| workspace.temporary_file_error(error.error()))?;
        file.set_len(dtype.bytes(volume(shape)))
            .map_err(|error| workspace.temporary_file_error(&error))?;
        Ok(Arc::new(FileArray {
            file,
            shape: shape.into(),
            dtype,
            workspace: workspace.clone(),
        }))
    }
}

/// An array of one or two axes that lies in a temporary file in C order.
struct FileArray {
    file: File,
    shape: Dims,
    dtype: Dtype,
    workspace: Workspace,
}

impl DenseSource for FileArray {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Returns the smallest box that can be read without reading more, such as a chunk.
    fn read_unit(&self) -> Dims {
        scratch_read_unit(&self.shape)
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let mut corner: Dims = region.iter().map(|range| range.start).collect();
        // Whole rows are contiguous in the file. A narrower box takes one read for each row.
        let run_bytes = match extent(region)[..] {
            [_, width] if width < self.shape[1] => self.dtype.bytes(width) as usize,
            _ => out.len(),
        };
        for run in out.chunks_mut(run_bytes.max(1)) {
            let offset = self.dtype.bytes(linear(&corner, &self.shape));
            self.file
                .read_exact_at(run, offset)
                .map_err(|error| self.workspace.temporary_file_error(&error))?;
            corner[0] += 1;
        }
        Ok(())
    }
}
