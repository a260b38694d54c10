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

/// The library to which the array at a path is private, if there is one.
pub(super) fn private_to(tree: &dyn Tree, path: &str) -> Option<&'static str> {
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

/// Whether a PyTables table has an index that finds rows by their chunks, so that new chunks would
/// break it. Only a full index does not, since it stores each row's own number in eight bytes.
pub(crate) fn has_index_by_chunks(dataset: &DatasetMeta, tree: &dyn Tree, path: &str) -> bool {
    let (group, name) = split(path);
    let indexes = child(group, &format!("_i_{name}"));
    if private_to(tree, &indexes).is_none() {
        return false;
    }
    let inside = indexes + "/";
    let mut row_numbers = dataset
        .arrays()
        .filter(|(path, _)| path.starts_with(&inside) && path.ends_with("/indices"));
    row_numbers.any(|(_, array)| array.data_type.packed_size() != Some(8))
}
