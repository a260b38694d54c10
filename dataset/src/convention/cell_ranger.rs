//! The convention of Cell Ranger (10x Genomics), whose HDF5 files hold a sparse matrix of counts.

use chunkbench_model::layout::Encoding;
use chunkbench_storage::store::child;
use smallvec::smallvec;

use super::matrix::{Matrix, MatrixParts};
use super::tree::Tree;

/// Recognises Cell Ranger's matrix: a group with `indptr` and an array `shape` of two numbers.
///
/// Cell Ranger stores genes x cells as CSC. That is cells x genes as CSR, which is how Scanpy reads
/// it.
pub(super) fn matrix(tree: &dyn Tree, path: &str) -> Option<Matrix> {
    let length = |name: &str| tree.shape(&child(path, name))?.first().copied();
    let cells = length("indptr")?.saturating_sub(1);
    let shape_array = child(path, "shape");
    if tree.shape(&shape_array)?[..] != [2] {
        return None;
    }
    // Cell Ranger 3 lists the genes in `features/id`, and version 2 in `genes`.
    let genes = length("features/id").or_else(|| length("genes"));
    Some(Matrix {
        encoding: Encoding::Csr,
        shape: genes.map(|genes| smallvec![cells, genes]),
        shape_array: Some(shape_array),
        parts: MatrixParts::default(),
        encoding_required_by: Some("Cell Ranger"),
    })
}
