//! Chooses the encodings that `run` measures: dense, or the sparse CSR and CSC.
//!
//! A *layout* is one way to store the array, and the encoding is a part of it. The *default
//! layouts* are those that `run` tries if the user gives no layout flag.

use chunkbench_model::layout::Encoding;
use chunkbench_storage::array::MAX_LENGTH;

use super::memory;
use super::settings::{PlanSettings, given_or};
use crate::measured_array::ArrayFacts;

/// Returns the encodings to measure. Without `--encoding`, `--chunks` implies the dense encoding
/// and `--sparse-chunks` a sparse one. With none of these flags, the array keeps its own encoding,
/// except that the default layouts try a sparse matrix as both CSR and CSC.
pub(crate) fn encodings(settings: &PlanSettings, array: &ArrayFacts) -> Vec<Encoding> {
    let own = array.encoding;
    let sparse = if own == Encoding::Dense {
        Encoding::Csr
    } else {
        own
    };
    let mut implied = Vec::new();
    if !settings.layouts.chunks.is_empty() {
        implied.push(Encoding::Dense);
    }
    if !settings.layouts.sparse_chunks.is_empty() {
        implied.push(sparse);
    }
    if implied.is_empty() {
        let tries_both =
            own != Encoding::Dense && settings.uses_default_grid(array) && !settings.in_place;
        implied = if tries_both {
            vec![Encoding::Csr, Encoding::Csc]
        } else {
            vec![own]
        };
    }
    given_or(&settings.layouts.encodings, implied)
}

/// Whether the run involves a sparse matrix: the array has two axes, and it is either sparse
/// already or will be measured in a sparse encoding.
pub(super) fn has_sparse(settings: &PlanSettings, array: &ArrayFacts) -> bool {
    let encodings = encodings(settings, array);
    array.whole.len() == 2
        && encodings
            .iter()
            .chain([&array.encoding])
            .any(|&encoding| encoding != Encoding::Dense)
}

/// Whether planning needs [`ArrayFacts::stored_values`], the number of values that are not zero. It
/// does if a sparse layout may be written. Counting those values means reading all of a dense
/// array, so the caller counts them only if this returns true.
pub(crate) fn needs_stored_values(settings: &PlanSettings, array: &ArrayFacts) -> bool {
    // Counting is of no use if the shape alone rules out a sparse layout.
    let may_be_written = array.shape.iter().all(|&length| length <= MAX_LENGTH)
        && memory::line_offsets_bytes(&array.shape) <= settings.memory_budget;
    has_sparse(settings, array) && !settings.in_place && may_be_written
}
