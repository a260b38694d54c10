//! A group that stands for a sparse matrix, in any convention.

use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::child;

/// The names of a sparse matrix's three arrays in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parts {
    /// What SciPy calls `data`, `indices` and `indptr`.
    pub names: [&'static str; 3],
    /// Whether only the last one exists, which is how MATLAB stores a matrix of zeros.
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
    /// The paths of those that exist.
    pub fn paths(self, group: &str) -> Vec<String> {
        self.names[if self.only_pointers { 2 } else { 0 }..]
            .iter()
            .map(|name| child(group, name))
            .collect()
    }
}

/// What a convention says of a group.
pub(super) struct Matrix {
    pub(super) encoding: Encoding,
    /// `None` if the metadata has no valid one.
    pub(super) shape: Option<Dims>,
    /// The path of an array that holds the shape in reverse. Where it can be read, it overrides `shape`.
    pub(super) reversed_shape: Option<String>,
    pub(super) parts: Parts,
    /// The name of the convention, if its readers know this encoding alone.
    pub(super) fixed_by: Option<&'static str>,
}

/// Lengths that were stored as any kind of number, if they are valid.
pub(super) fn valid_shape(lengths: [f64; 2]) -> Option<Dims> {
    lengths
        .iter()
        .map(|&length| (length >= 0.0 && length.fract() == 0.0).then_some(length as u64))
        .collect()
}
