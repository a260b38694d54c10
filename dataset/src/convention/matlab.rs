//! The convention of MATLAB's `.mat` files of version 7.3, which are HDF5.

use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Encoding;
use chunkbench_storage::store::child;

use super::matrix::{Matrix, MatrixParts, valid_shape};
use super::tree::Tree;

/// The attribute that names a variable's MATLAB type. Every variable has it.
pub(super) const CLASS: &str = "MATLAB_class";

/// The first bytes of a MATLAB file's HDF5 user block.
pub(super) const SIGNATURE: &[u8] = b"MATLAB";

/// Recognises MATLAB's sparse matrix, and gives it the shape that MATLAB shows.
///
/// The matrix is CSC, with its number of rows in an attribute. `ir` holds the indices and `jc` the
/// start of each column. SciPy calls them `indices` and `indptr`.
pub(super) fn matrix(tree: &dyn Tree, path: &str) -> Option<Matrix> {
    let rows = tree.json(path, "MATLAB_sparse")?;
    let rows = rows.get(0).unwrap_or(&rows).as_f64();
    let columns = tree
        .shape(&child(path, "jc"))
        .and_then(|shape| Some(*shape.first()? as f64 - 1.0));
    let only_pointers = ["data", "ir"]
        .iter()
        .all(|name| !tree.has(&child(path, name)));
    Some(Matrix {
        encoding: Encoding::Csc,
        shape: match (rows, columns) {
            (Some(rows), Some(columns)) => valid_shape([rows, columns]),
            _ => None,
        },
        shape_array: None,
        parts: MatrixParts {
            names: ["data", "ir", "jc"],
            has_only_indptr: only_pointers,
        },
        encoding_required_by: Some("MATLAB"),
    })
}

/// Returns the type of a sparse matrix that is all zeros, and so has no `data` to show it.
pub(super) fn type_of_zeros(tree: &dyn Tree, path: &str) -> Dtype {
    match tree.text(path, CLASS).as_deref() {
        Some("logical") => Dtype::U8,
        Some("single") => Dtype::F32,
        _ => Dtype::F64,
    }
}
