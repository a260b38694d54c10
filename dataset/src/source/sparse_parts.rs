//! The three dense arrays in which a sparse matrix is stored.

use chunkbench_model::dtype::Dtype;

use super::SparseSource;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Data,
    Indices,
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

/// Each of a matrix's arrays with its length and its type.
pub(super) fn parts_of(matrix: &dyn SparseSource) -> [(Part, u64, Dtype); 3] {
    let (pointers, stored) = (
        matrix.pointers().len() as u64,
        matrix.pointers().last().copied().unwrap_or(0),
    );
    let index_type = index_type(stored);
    [
        (Part::Data, stored, matrix.dtype()),
        (Part::Indices, stored, index_type),
        (Part::Indptr, pointers, index_type),
    ]
}
