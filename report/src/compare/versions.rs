//! Finds the libraries whose versions differ between the base and the new side of a comparison.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Pair;
use crate::rank::CaseRef;

/// A library, with its version in the base and on the new side.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct VersionChange<'a> {
    pub(super) library: &'a str,
    pub(super) base: &'a str,
    pub(super) new: &'a str,
}

/// Returns the version of each library that a case or its run recorded.
fn versions(at: CaseRef<'_>) -> BTreeMap<&str, &str> {
    // A case keeps its libraries' settings among their versions.
    let is_version =
        |value: &str| value.starts_with(|c: char| c.is_ascii_digit()) && value.contains('.');
    let all = at.run.versions.iter().chain(&at.case.versions);
    all.map(|(name, value)| (name.as_str(), value.as_str()))
        .filter(|(_, value)| is_version(value))
        .collect()
}

/// Returns the differing versions, each once and sorted by name. A library that only one side
/// records is left out, since a CSV records few.
pub(super) fn differences<'a>(pairs: &[Pair<'a>]) -> BTreeSet<VersionChange<'a>> {
    let mut differences = BTreeSet::new();
    for (base, new) in pairs.iter().filter_map(|pair| pair.base.zip(pair.new)) {
        let new_versions = versions(new);
        for (library, base) in versions(base) {
            if let Some(&new) = new_versions.get(library)
                && new != base
            {
                differences.insert(VersionChange { library, base, new });
            }
        }
    }
    differences
}
