//! Converts between dense and sparse values, and counts the values that a sparse matrix stores. A
//! line is a row of CSR, or a column of CSC.
//!
//! A box is a range of indices along each axis. A source's *read unit* is the smallest box that it
//! can read without reading more.
//!
//! `major` is the axis along which the lines are numbered: 0 for CSR, and 1 for CSC. So `1 - major`
//! is the axis along a line. `indptr` has the number of stored values before each line. A *staged*
//! matrix is one in uncompressed temporary files.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::{Dtype, Element, with_type};
use chunkbench_model::grid::{extent, whole};
use chunkbench_model::shape::{Dims, strides};
use chunkbench_storage::workspace::Workspace;

use super::passes::Rechunking;
use super::slab::{Slab, slabs};
use super::staged::StagedMatrix;
use super::stream::BlockStream;
use super::tiling::pieces;
use super::{DenseSource, Lines, SparseOutline, SparseSource, each_batch};
use crate::{Result, Stop};

/// How many values of a dense matrix are searched for nonzeros at once.
const BAND_VALUES: u64 = 1 << 18;

/// Chooses whether to read a box of these `lengths` by rows (0) or by columns (1), from a sparse
/// matrix of this `shape`.
///
/// A row or a column is always read whole. So rows are less work if the box covers a smaller
/// fraction of all rows than of all columns. A tie goes to the rows.
pub(super) fn narrower_axis(lengths: [u64; 2], shape: &[u64]) -> usize {
    // Both shares are multiplied by the size of the matrix, to compare them exactly.
    let row_share = u128::from(lengths[0]) * u128::from(shape[1]);
    let column_share = u128::from(lengths[1]) * u128::from(shape[0]);
    usize::from(column_share < row_share)
}

/// A sparse matrix, read as a dense array.
pub(super) struct Densified {
    pub(super) matrix: Arc<dyn SparseSource>,
    /// The same matrix as CSC, if `matrix` is CSR and both are at hand. Each box is then read by
    /// rows or by columns, whichever is less work.
    pub(super) as_csc: Option<Arc<dyn SparseSource>>,
    pub(super) stop: Stop,
}

impl DenseSource for Densified {
    fn shape(&self) -> &[u64] {
        self.matrix.shape()
    }

    fn dtype(&self) -> Dtype {
        self.matrix.dtype()
    }

    /// Returns the smallest box that can be read without reading more, such as a chunk.
    fn read_unit(&self) -> Dims {
        if self.as_csc.is_some() {
            return Dims::from_elem(1, self.shape().len());
        }
        let mut line = Dims::from(self.shape());
        line[self.matrix.major()] = 1;
        line
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let lengths = extent(region);
        let matrix = match &self.as_csc {
            Some(csc) if narrower_axis([lengths[0], lengths[1]], self.shape()) == 1 => csc,
            _ => &self.matrix,
        };
        let major = matrix.major();
        let size = self.dtype().size();
        let lines = &region[major];
        let wanted = &region[1 - major];
        let steps = strides(&lengths, size as u64);
        out.fill(0);
        // Copies the stored values of a batch of lines to their positions in `out`. `first` is the
        // number of the batch's first line, and `from..to` are the values of one line that lie
        // inside the box.
        let mut scatter = |first: u64, batch: Lines| {
            for (line, (indices, values)) in (first - lines.start..).zip(batch.iter(self.dtype())) {
                let from = indices.partition_point(|&index| u64::from(index) < wanted.start);
                let to = indices.partition_point(|&index| u64::from(index) < wanted.end);
                let values = values[from * size..].chunks_exact(size);
                for (&index, value) in indices[from..to].iter().zip(values) {
                    let across = u64::from(index) - wanted.start;
                    let offset = line * steps[major] + across * steps[1 - major];
                    out[offset as usize..][..size].copy_from_slice(value);
                }
            }
            Ok(())
        };
        each_batch(&**matrix, lines.clone(), &self.stop, &mut scatter)
    }
}

/// Returns whether a value must be stored in a sparse matrix. `-0.0` must, or it would come back as
/// `0.0`.
fn is_stored<T: Element>(raw: T::Raw) -> bool {
    T::widen(raw).to_bits() != 0
}

/// Writes the nonzero values of a dense matrix to temporary files, as CSR.
pub(super) fn sparsify(source: &dyn DenseSource, workspace: &Workspace) -> Result<StagedMatrix> {
    let shape = source.shape();
    let dtype = source.dtype();
    let row = [1, shape[1]];
    // CSR is written row by row, so the reading is planned as if each row were a new chunk.
    let rechunking = Rechunking {
        shape,
        dtype,
        old_chunk: &source.read_unit(),
        chunk: &row,
        object: &row,
        in_order: true,
    };
    // The other half of the memory is for decoding, and for the rows on their way to the file.
    let passes = rechunking.plan(workspace.memory / 2);
    let mut staged = StagedMatrix::new(shape, dtype, 0, workspace)?;
    let shared_scratch = None;
    let lanes = 1;
    let stream = BlockStream::new(source, &passes, &|_| true, shared_scratch, lanes, workspace)?;
    // A band is a group of whole rows that is converted at once.
    let band_rows = (BAND_VALUES / shape[1]).max(1);
    // If the plan has two passes, the first copies the matrix to a temporary file.
    let first_block = 0;
    stream.fill_scratch(0..passes.spill_count(), first_block, &mut |_, _| {})?;
    stream.each_block(0..passes.write.count(), |block| {
        for band in pieces(&block.region, &[band_rows, shape[1]]) {
            workspace.stop.check()?;
            let mut lines = Lines::default();
            let slab = block.slab(band);
            for row in slab.bytes.chunks_exact(dtype.bytes(shape[1]) as usize) {
                with_type!(dtype, T => {
                    for (column, &raw) in (0..).zip(T::raw(row)) {
                        if is_stored::<T>(raw) {
                            lines.indices.push(column);
                            lines.data.extend(raw);
                        }
                    }
                });
                lines.ends.push(lines.indices.len());
            }
            staged.push(&lines)?;
        }
        Ok(())
    })?;
    Ok(staged)
}

/// Reads a whole dense array to count the values that a sparse form of it would store.
pub(super) fn count_nonzero(source: &dyn DenseSource, workspace: &Workspace) -> Result<u64> {
    let dtype = source.dtype();
    let mut count = 0;
    for region in slabs(&whole(source.shape()), &source.read_unit(), dtype) {
        workspace.stop.check()?;
        let mut slab = Slab::new(region, dtype);
        source.read(&slab.region, &mut slab.bytes)?;
        let in_slab = with_type!(dtype, T => {
            let values = T::raw(&slab.bytes).iter();
            values.filter(|&&raw| is_stored::<T>(raw)).count()
        });
        count += in_slab as u64;
    }
    Ok(count)
}

/// A sparse matrix whose `indptr` is exact. The `indptr` of `inner` may count more values than its
/// lines have.
pub(super) struct CountedMatrix {
    inner: Arc<dyn SparseSource>,
    pointers: Vec<u64>,
    stop: Stop,
}

impl CountedMatrix {
    /// Reads the whole matrix once, to count the values in each line.
    pub(super) fn new(inner: Arc<dyn SparseSource>, stop: &Stop) -> Result<Self> {
        let mut pointers = vec![0];
        let all = 0..inner.shape()[inner.major()];
        each_batch(&*inner, all, stop, &mut |first, lines| {
            let before = pointers[first as usize];
            pointers.extend(lines.ends.iter().map(|&end| before + end as u64));
            Ok(())
        })?;
        Ok(Self {
            inner,
            pointers,
            stop: stop.clone(),
        })
    }
}

impl SparseSource for CountedMatrix {
    /// Returns the matrix's shape, type, major axis and `indptr` together.
    fn outline(&self) -> SparseOutline<'_> {
        SparseOutline {
            pointers: &self.pointers,
            ..self.inner.outline()
        }
    }

    /// Reads a range of lines.
    fn lines(&self, lines: Range<u64>) -> Result<Lines> {
        // The inner source may read far more values than it gives, so it is read in batches.
        let mut all = Lines::default();
        each_batch(&*self.inner, lines, &self.stop, &mut |_, batch| {
            all.append(batch);
            Ok(())
        })?;
        Ok(all)
    }
}
