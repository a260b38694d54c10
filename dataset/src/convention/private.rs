//! Recognises private arrays, which a library keeps for its own bookkeeping. The library may depend
//! on their chunk shapes, so they keep their layout unless the user names them.

use chunkbench_model::dataset::DatasetMeta;
use chunkbench_storage::store::{child, split};

use super::tree::{Tree, ancestors};

/// The prefixes of the names of PyTables' hidden nodes: its indexes, and its undo log.
const PYTABLES_PREFIXES: [&str; 2] = ["_i_", "_p_"];
/// Groups in the root that belong to a library, each with that library's name.
const PRIVATE_GROUPS: [(&str, &str); 2] = [
    ("#subsystem#", "MATLAB"),
    ("_version_data", "versioned-hdf5"),
];

/// Returns the name of the library that keeps the array at `path` for itself, such as `PyTables`.
/// Returns `None` for an ordinary array.
pub(super) fn owning_library(tree: &dyn Tree, path: &str) -> Option<&'static str> {
    for node in std::iter::once(path).chain(ancestors(path)) {
        let is_hidden = PYTABLES_PREFIXES
            .iter()
            .any(|prefix| split(node).1.starts_with(prefix));
        // PyTables gives each of its nodes a class.
        if is_hidden && tree.text(node, "CLASS").is_some() {
            return Some("PyTables");
        }
        if let Some((_, library)) = PRIVATE_GROUPS.iter().find(|(group, _)| *group == node) {
            return Some(library);
        }
    }
    None
}

/// Returns whether new chunks would break an index of the PyTables table at `path`.
///
/// Most kinds of index find rows by their chunks. Only a full index survives, because it stores the
/// number of each row, in eight bytes.
pub(crate) fn has_index_by_chunks(dataset: &DatasetMeta, tree: &dyn Tree, path: &str) -> bool {
    let (group, name) = split(path);
    let indexes = child(group, &format!("_i_{name}"));
    if owning_library(tree, &indexes).is_none() {
        return false;
    }
    let inside = indexes + "/";
    let mut row_numbers = dataset
        .arrays()
        .filter(|(path, _)| path.starts_with(&inside) && path.ends_with("/indices"));
    row_numbers.any(|(_, array)| array.data_type.packed_size() != Some(8))
}
