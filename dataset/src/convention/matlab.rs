//! MATLAB's files of version 7.3, which are HDF5.

use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Encoding;
use chunkbench_storage::store::child;

use super::matrix::{Matrix, Parts, valid_shape};
use super::tree::Tree;

const CLASS: &str = "MATLAB_class";

/// How its user block starts.
pub(super) const SIGNATURE: &[u8] = b"MATLAB";

pub(super) fn is_variable(tree: &dyn Tree, path: &str) -> bool {
    tree.json(path, CLASS).is_some()
}

/// A sparse matrix is CSC, with its number of rows in an attribute. It has the shape that MATLAB shows.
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
        shape: rows
            .zip(columns)
            .and_then(|shape| valid_shape(shape.into())),
        reversed_shape: None,
        parts: Parts {
            names: ["data", "ir", "jc"],
            only_pointers,
        },
        fixed_by: Some("MATLAB"),
    })
}

/// The type of a sparse matrix that stores no value.
pub(super) fn type_of_zeros(tree: &dyn Tree, path: &str) -> Dtype {
    match tree.text(path, CLASS).as_deref() {
        Some("logical") => Dtype::U8,
        Some("single") => Dtype::F32,
        _ => Dtype::F64,
    }
}
