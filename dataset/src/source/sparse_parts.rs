//! The three dense arrays, called parts, in which a CSR or CSC matrix is stored.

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

/// The type that SciPy would choose for the indices of a matrix with this many stored values.
pub(super) fn index_type(stored: u64) -> Dtype {
    if i32::try_from(stored).is_ok() {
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

/// Each of a matrix's arrays with its length and its type.
pub(super) fn parts_of(matrix: &dyn SparseSource) -> [(PartKind, u64, Dtype); 3] {
    let pointers = matrix.pointers().len() as u64;
    let stored = matrix.pointers().last().copied().unwrap_or(0);
    let index_type = index_type(stored);
    [
        (PartKind::Data, stored, matrix.dtype()),
        (PartKind::Indices, stored, index_type),
        (PartKind::Indptr, pointers, index_type),
    ]
}
