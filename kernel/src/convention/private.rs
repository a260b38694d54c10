//! Arrays that a library keeps for itself. It may depend on their chunk shapes, so they keep their layout unless the
//! user names them.

use super::tree::{Tree, ancestors};
use crate::store::split;

/// How the names of PyTables' hidden nodes start: those of indexes, and those of its undo log.
const PYTABLES_PREFIXES: [&str; 2] = ["_i_", "_p_"];
/// Groups in the root that belong to a library, each with that library's name.
const PRIVATE_GROUPS: [(&str, &str); 2] = [("#subsystem#", "MATLAB"), ("_version_data", "versioned-hdf5")];

/// The library to which the array at a path is private, if there is one.
pub(super) fn private_to(tree: &dyn Tree, path: &str) -> Option<&'static str> {
    for node in std::iter::once(path).chain(ancestors(path)) {
        let is_hidden = PYTABLES_PREFIXES.iter().any(|prefix| split(node).1.starts_with(prefix));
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
