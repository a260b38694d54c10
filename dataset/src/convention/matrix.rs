//! Describes a group that stands for a sparse matrix, in terms that all conventions share.
//!
//! A convention is one program's way to arrange its data in groups and arrays, such as AnnData's or
//! MATLAB's. Each stores a CSR or CSC matrix as a group of three arrays, which are its parts.

use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::child;

/// The names of a sparse matrix's three arrays in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixParts {
    /// The names of the arrays that SciPy calls `data`, `indices` and `indptr`, in that order.
    pub names: [&'static str; 3],
    /// Whether `data` and `indices` are missing. MATLAB leaves them out of a matrix that is all
    /// zeros.
    pub has_only_indptr: bool,
}

impl Default for MatrixParts {
    fn default() -> Self {
        Self {
            names: ["data", "indices", "indptr"],
            has_only_indptr: false,
        }
    }
}

impl MatrixParts {
    /// Returns the paths of the arrays that exist in the matrix's `group`.
    pub fn paths(self, group: &str) -> Vec<String> {
        let missing_parts = if self.has_only_indptr { 2 } else { 0 };
        self.names[missing_parts..]
            .iter()
            .map(|name| child(group, name))
            .collect()
    }
}

/// A sparse matrix, as a convention reads it from the metadata of a group.
pub(super) struct Matrix {
    /// CSR or CSC.
    pub(super) encoding: Encoding,
    /// `None` if the metadata has no valid shape.
    pub(super) shape: Option<Dims>,
    /// The path of the array in which Cell Ranger stores the shape, with the number of columns
    /// first. A caller that can read values prefers that array to `shape`.
    pub(super) shape_array: Option<String>,
    pub(super) parts: MatrixParts,
    /// The name of a convention, such as `MATLAB`, whose readers would fail if the matrix got
    /// another encoding. `None` allows any encoding.
    pub(super) encoding_required_by: Option<&'static str>,
}

/// Returns the shape with these two lengths. Returns `None` if one is negative or not a whole
/// number.
pub(super) fn valid_shape(lengths: [f64; 2]) -> Option<Dims> {
    lengths
        .iter()
        .map(|&length| (length >= 0.0 && length.fract() == 0.0).then_some(length as u64))
        .collect()
}
