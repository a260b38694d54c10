//! The three dense arrays, called parts, in which a CSR or CSC matrix is stored.
//!
//! CSR stores a matrix row by row, and CSC column by column.

use chunkbench_model::dtype::Dtype;

use super::SparseSource;

/// One of the three arrays, by SciPy's name for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PartKind {
    /// The stored values.
    Data,
    /// The column of each value in CSR, or its row in CSC.
    Indices,
    /// The number of values before each row of CSR, or each column of CSC.
    Indptr,
}

/// Returns the type that SciPy would choose for the indices of a matrix with this many stored
/// values.
pub(super) fn index_type(value_count: u64) -> Dtype {
    if i32::try_from(value_count).is_ok() {
        Dtype::I32
    } else {
        Dtype::I64
    }
}

/// Fills `out` with little-endian integers of `size` bytes each.
pub(super) fn write_integers(numbers: impl IntoIterator<Item = u64>, size: usize, out: &mut [u8]) {
    for (slot, number) in out.chunks_exact_mut(size).zip(numbers) {
        slot.copy_from_slice(&number.to_le_bytes()[..size]);
    }
}

/// Lists `data`, `indices` and `indptr` of a matrix, each with its length and its type.
pub(super) fn parts_of(matrix: &dyn SparseSource) -> [(PartKind, u64, Dtype); 3] {
    let pointer_count = matrix.pointers().len() as u64;
    let value_count = matrix.pointers().last().copied().unwrap_or(0);
    let index_type = index_type(value_count);
    [
        (PartKind::Data, value_count, matrix.dtype()),
        (PartKind::Indices, value_count, index_type),
        (PartKind::Indptr, pointer_count, index_type),
    ]
}
