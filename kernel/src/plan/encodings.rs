//! Chooses the encodings that `run` measures: dense, or the sparse CSR and CSC.

use chunkbench_model::layout::Encoding;
use chunkbench_storage::array::MAX_LENGTH;

use super::memory;
use super::settings::{PlanSettings, given_or};
use crate::source_array::ArrayFacts;

/// Returns the encodings of the grid. Without `--encoding`, `--chunks` implies the dense encoding
/// and `--sparse-chunks` a sparse one.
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

/// Whether the array or one of its layouts is a sparse matrix.
pub(super) fn has_sparse(settings: &PlanSettings, array: &ArrayFacts) -> bool {
    let encodings = encodings(settings, array);
    array.whole.len() == 2
        && encodings
            .iter()
            .chain([&array.encoding])
            .any(|&encoding| encoding != Encoding::Dense)
}

/// Whether planning needs [`ArrayFacts::stored_values`], which for a dense array takes a pass over
/// it.
pub(crate) fn needs_stored_values(settings: &PlanSettings, array: &ArrayFacts) -> bool {
    // The pass is of no use for a matrix that is refused whatever it stores.
    let may_be_written = array.shape.iter().all(|&length| length <= MAX_LENGTH)
        && memory::line_offsets_bytes(&array.shape) <= settings.memory_budget;
    has_sparse(settings, array) && !settings.in_place && may_be_written
}
