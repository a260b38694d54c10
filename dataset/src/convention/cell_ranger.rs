//! Cell Ranger's matrices of counts.

use chunkbench_model::layout::Encoding;
use chunkbench_storage::store::child;
use smallvec::smallvec;

use super::matrix::{Matrix, Parts};
use super::tree::Tree;

/// It stores genes x cells as CSC. That is cells x genes as CSR, which is how Scanpy reads it.
pub(super) fn matrix(tree: &dyn Tree, path: &str) -> Option<Matrix> {
    let length = |name: &str| tree.shape(&child(path, name))?.first().copied();
    let cells = length("indptr")?.saturating_sub(1);
    let reversed_shape = Some(child(path, "shape"))
        .filter(|path| tree.shape(path).is_some_and(|it| it[..] == [2]))?;
    // Version 3 names the genes in the first of these, and version 2 in the second.
    let genes = length("features/id").or_else(|| length("genes"));
    Some(Matrix {
        encoding: Encoding::Csr,
        shape: genes.map(|genes| smallvec![cells, genes]),
        reversed_shape: Some(reversed_shape),
        parts: Parts::default(),
        fixed_by: Some("Cell Ranger"),
    })
}
