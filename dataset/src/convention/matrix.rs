//! Describes a group that stands for a sparse matrix, in terms that all conventions share.

use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::child;

/// The names of a sparse matrix's three arrays in its group.
// RENAME: MatrixParts
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parts {
    /// The names of the arrays that SciPy calls `data`, `indices` and `indptr`, in that order.
    pub names: [&'static str; 3],
    /// Whether only `indptr` exists, which is how MATLAB stores a matrix of zeros.
    pub only_pointers: bool,
}

impl Default for Parts {
    fn default() -> Self {
        Self {
            names: ["data", "indices", "indptr"],
            only_pointers: false,
        }
    }
}

impl Parts {
    /// The paths of the arrays that exist in the matrix's `group`.
    pub fn paths(self, group: &str) -> Vec<String> {
        let first = if self.only_pointers { 2 } else { 0 };
        self.names[first..]
            .iter()
            .map(|name| child(group, name))
            .collect()
    }
}

/// A sparse matrix, as a convention reads it from the metadata of a group.
pub(super) struct Matrix {
    pub(super) encoding: Encoding,
    /// `None` if the metadata has no valid shape.
    pub(super) shape: Option<Dims>,
    /// The path of an array that holds the columns and then the rows. Where values can be read,
    /// that array overrides `shape`.
    pub(super) reversed_shape: Option<String>,
    pub(super) parts: Parts,
    /// The name of the convention, if its readers know only this encoding.
    pub(super) fixed_by: Option<&'static str>,
}

/// The shape with these two lengths. `None` if one is negative or not a whole number.
pub(super) fn valid_shape(lengths: [f64; 2]) -> Option<Dims> {
    lengths
        .iter()
        .map(|&length| (length >= 0.0 && length.fract() == 0.0).then_some(length as u64))
        .collect()
}
