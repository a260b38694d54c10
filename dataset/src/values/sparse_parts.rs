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

use super::staged::StagedMatrix;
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

/// A matrix's `data`, `indices` or `indptr`, as a dense array.
struct MatrixPart {
    matrix: Arc<dyn SparseSource>,
    /// The same matrix, if it is staged. Its files are then read directly, without making lines.
    staged: Option<Arc<StagedMatrix>>,
    kind: PartKind,
    shape: [u64; 1],
    dtype: Dtype,
    /// A cache of the lines that were made last, with their numbers, since one long line may fill
    /// many chunks.
    cache: Mutex<(Range<u64>, Lines)>,
}

/// Returns `data`, `indices` and `indptr` of a matrix as dense arrays. `staged` is the same matrix,
/// if it is staged. Otherwise the arrays are computed from its lines as they are read.
pub(super) fn parts(
    matrix: &Arc<dyn SparseSource>,
    staged: Option<&Arc<StagedMatrix>>,
) -> [Arc<dyn DenseSource>; 3] {
    let pointer_count = matrix.pointers().len() as u64;
    let value_count = matrix.pointers().last().copied().unwrap_or(0);
    let index_type = index_type(value_count);
    let parts = [
        (PartKind::Data, value_count, matrix.dtype()),
        (PartKind::Indices, value_count, index_type),
        (PartKind::Indptr, pointer_count, index_type),
    ];
    parts.map(|(kind, len, dtype)| {
        Arc::new(MatrixPart {
            matrix: matrix.clone(),
            staged: staged.cloned(),
            kind,
            shape: [len],
            dtype,
            cache: Mutex::default(),
        }) as _
    })
}

impl MatrixPart {
    /// Fills `out` with these places of `data` or `indices`, from the files of a staged matrix.
    fn read_staged(
        &self,
        staged: &StagedMatrix,
        places: &Range<u64>,
        out: &mut [u8],
    ) -> Result<()> {
        if self.kind == PartKind::Data {
            return staged.read_in_parallel(&staged.data, places, out);
        }
        // The file has indices of 4 bytes, so only longer ones must be converted.
        let size = self.dtype.size();
        if size == 4 {
            return staged.read_in_parallel(&staged.indices, places, out);
        }
        let bytes = staged.read_to_vec(&staged.indices, places)?;
        let indices = u32::raw(&bytes)
            .iter()
            .map(|&raw| u32::from_le_bytes(raw).into());
        write_integers(indices, size, out);
        Ok(())
    }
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
            write_integers(
                pointers.iter().skip(places.start as usize).copied(),
                size,
                out,
            );
            return Ok(());
        }
        if let Some(staged) = &self.staged {
            return self.read_staged(staged, places, out);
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
