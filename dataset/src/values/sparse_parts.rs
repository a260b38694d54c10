//! The three dense arrays, called parts, in which a CSR or CSC matrix is stored.
//!
//! CSR stores a matrix row by row, and CSC column by column. A *line* is such a row or column. A
//! *place* is the position of a value in a part. A *staged* matrix is one in temporary files.
//!
//! A writer stores only dense arrays. So this file presents each part as one, and a sparse matrix
//! is written like any three arrays.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::{Dtype, Element};
use parking_lot::Mutex;

use super::staged::{StagedMatrix, ValueFile, ValueOrder};
use super::{DenseSource, Lines, SparseSource};
use crate::Result;

/// One of the three arrays, by SciPy's name for it.
#[derive(Clone, Copy, PartialEq)]
enum PartKind {
    /// The stored values.
    Data,
    /// The column of each value in CSR, or its row in CSC.
    Indices,
    /// The number of values before each row of CSR, or each column of CSC.
    Indptr,
}

/// Returns the type that SciPy would choose for the indices of a matrix with this many stored
/// values.
pub(crate) fn index_type(value_count: u64) -> Dtype {
    if i32::try_from(value_count).is_ok() {
        Dtype::I32
    } else {
        Dtype::I64
    }
}

/// Fills `out` with little-endian integers of `size` bytes each.
fn write_integers(numbers: impl IntoIterator<Item = u64>, size: usize, out: &mut [u8]) {
    for (slot, number) in out.chunks_exact_mut(size).zip(numbers) {
        slot.copy_from_slice(&number.to_le_bytes()[..size]);
    }
}

/// Returns the kind, the shape and the type of each part of a matrix.
fn outlines(matrix: &dyn SparseSource) -> [(PartKind, [u64; 1], Dtype); 3] {
    let pointer_count = matrix.pointers().len() as u64;
    let value_count = matrix.pointers().last().copied().unwrap_or(0);
    let index_type = index_type(value_count);
    [
        (PartKind::Data, [value_count], matrix.dtype()),
        (PartKind::Indices, [value_count], index_type),
        (PartKind::Indptr, [pointer_count], index_type),
    ]
}

/// Fills `out` with `indptr`, from a place on.
fn write_pointers(pointers: &[u64], first: u64, size: usize, out: &mut [u8]) {
    write_integers(pointers.iter().skip(first as usize).copied(), size, out);
}

/// A part of a staged matrix, which is read straight from its file.
struct StagedPart {
    order: Arc<ValueOrder>,
    /// `None` for `indptr`.
    file: Option<ValueFile>,
    shape: [u64; 1],
    dtype: Dtype,
}

/// Returns `data`, `indices` and `indptr` of a staged matrix as dense arrays. Each holds only its own
/// file, so that a part that has been written and dropped makes room for the next.
pub(super) fn staged_parts(staged: &StagedMatrix) -> [Arc<dyn DenseSource>; 3] {
    let order = Arc::new(staged.order.clone());
    outlines(staged).map(|(kind, shape, dtype)| {
        let file = match kind {
            PartKind::Data => Some(staged.data.clone()),
            PartKind::Indices => Some(staged.indices.clone()),
            PartKind::Indptr => None,
        };
        Arc::new(StagedPart {
            order: order.clone(),
            file,
            shape,
            dtype,
        }) as _
    })
}

impl DenseSource for StagedPart {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let places = &region[0];
        let size = self.dtype.size();
        let Some(file) = &self.file else {
            write_pointers(&self.order.pointers, places.start, size, out);
            return Ok(());
        };
        if size == file.size {
            return self.order.read_in_parallel(file, places, out);
        }
        // The file has indices of 4 bytes, and longer ones are wanted.
        let bytes = self.order.read_to_vec(file, places)?;
        let indices = u32::raw(&bytes)
            .iter()
            .map(|&raw| u32::from_le_bytes(raw).into());
        write_integers(indices, size, out);
        Ok(())
    }
}

/// A part of any other matrix, which is computed from the matrix's lines.
struct MatrixPart {
    matrix: Arc<dyn SparseSource>,
    kind: PartKind,
    shape: [u64; 1],
    dtype: Dtype,
    /// A cache of the lines that were made last, with their numbers, since one long line may fill
    /// many chunks.
    cache: Mutex<(Range<u64>, Lines)>,
}

/// Returns `data`, `indices` and `indptr` of a matrix as dense arrays.
pub(super) fn parts(matrix: &Arc<dyn SparseSource>) -> [Arc<dyn DenseSource>; 3] {
    outlines(&**matrix).map(|(kind, shape, dtype)| {
        Arc::new(MatrixPart {
            matrix: matrix.clone(),
            kind,
            shape,
            dtype,
            cache: Mutex::default(),
        }) as _
    })
}

impl DenseSource for MatrixPart {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let places = &region[0];
        let size = self.dtype.size();
        let pointers = self.matrix.pointers();
        if self.kind == PartKind::Indptr || places.is_empty() {
            write_pointers(pointers, places.start, size, out);
            return Ok(());
        }
        // The lines `first..end` hold the wanted places. The first is the line before the first one
        // that starts after `places.start`.
        let first = pointers.partition_point(|&start| start <= places.start) as u64 - 1;
        let end = pointers.partition_point(|&start| start < places.end) as u64;
        let (cached_range, lines) = &mut *self.cache.lock();
        if first < cached_range.start || end > cached_range.end {
            *lines = self.matrix.lines(first..end)?;
            *cached_range = first..end;
        }
        // The number of cached values that come before the first wanted one.
        let skipped = (places.start - pointers[cached_range.start as usize]) as usize;
        if self.kind == PartKind::Data {
            out.copy_from_slice(&lines.data[skipped * size..][..out.len()]);
        } else {
            let indices = lines.indices[skipped..].iter().map(|&index| index.into());
            write_integers(indices, size, out);
        }
        Ok(())
    }
}
