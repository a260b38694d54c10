//! Which libraries have other versions on the two sides.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Pair;
use crate::rank::CaseRef;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Difference<'a> {
    pub(super) library: &'a str,
    pub(super) base: &'a str,
    pub(super) new: &'a str,
}

fn versions(at: CaseRef<'_>) -> BTreeMap<&str, &str> {
    // A case keeps its libraries' settings among their versions.
    let is_version =
        |value: &str| value.starts_with(|c: char| c.is_ascii_digit()) && value.contains('.');
    let all = at.run.versions.iter().chain(&at.case.versions);
    all.map(|(name, value)| (name.as_str(), value.as_str()))
        .filter(|(_, value)| is_version(value))
        .collect()
}

/// Each once, by name. A library that only one side records is left out, since a CSV records few.
pub(super) fn differences<'a>(pairs: &[Pair<'a>]) -> BTreeSet<Difference<'a>> {
    let of_pair = |(base, new)| {
        let new = versions(new);
        versions(base)
            .into_iter()
            .filter_map(move |(library, base)| {
                Some(Difference {
                    library,
                    base,
                    new: new.get(library).filter(|new| **new != base)?,
                })
            })
    };
    pairs
        .iter()
        .filter_map(|pair| pair.base.zip(pair.new))
        .flat_map(of_pair)
        .collect()
}
