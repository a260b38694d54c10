//! The three dense arrays in which a sparse matrix is stored.

use chunkbench_model::dtype::Dtype;

use super::SparseSource;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Data,
    Indices,
    Indptr,
}

/// Each of a matrix's arrays with its length and its type. The index type is the one that SciPy would choose.
pub(super) fn parts_of(matrix: &dyn SparseSource) -> [(Part, u64, Dtype); 3] {
    let (pointers, stored) = (matrix.pointers().len() as u64, matrix.pointers().last().copied().unwrap_or(0));
    let index_type = if i32::try_from(stored).is_ok() { Dtype::I32 } else { Dtype::I64 };
    [(Part::Data, stored, matrix.dtype()), (Part::Indices, stored, index_type), (Part::Indptr, pointers, index_type)]
}
