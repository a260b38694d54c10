//! Finds the libraries whose versions differ between the base and the new side of a comparison.
//!
//! The *base* is the measurement from before a change, and the *new side* is the one from after it.
//! A library's upgrade may explain a regression, so the report lists these differences. A *run* is
//! one saved result, and a *case* is one layout with a store, a reader and a workload in that run.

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
    // A case's `versions` also holds settings of its libraries. Keep only the values that look like
    // a version number, such as `2.1.0`.
    let is_version =
        |value: &str| value.starts_with(|c: char| c.is_ascii_digit()) && value.contains('.');
    let all = at.run.versions.iter().chain(&at.case.versions);
    all.map(|(name, value)| (name.as_str(), value.as_str()))
        .filter(|(_, value)| is_version(value))
        .collect()
}

/// Returns the versions that differ within any pair of a base case and its new counterpart, each
/// once and sorted by name. A library that only one side records is left out, since a result that
/// was saved as CSV records only a few libraries.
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
