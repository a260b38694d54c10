//! Aligns the genes of several AnnData files by their names.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::columns::Entry;
use super::sources::Sources;
use super::survey::CellSurvey;
use crate::joining::GeneJoin;
use crate::{Error, Result};

/// In an [`Alignment`], a column that the result lacks.
pub(super) const DROPPED: u32 = u32::MAX;

/// Where the columns of each file's matrix go in the result.
#[derive(Clone)]
pub(super) struct Alignment {
    /// The number of columns in the result.
    pub(super) width: u64,
    /// For each file, the new column of each of its columns, or `None` if they stay where they are.
    pub(super) columns: Vec<Option<Arc<[u32]>>>,
}

impl Alignment {
    /// Returns the alignment in which the columns of all files stay where they are.
    pub(super) fn unchanged(width: u64, files: usize) -> Self {
        Self {
            width,
            columns: vec![None; files],
        }
    }
}

/// Finds the genes of the result in the data frame at `path`, and aligns each file's with them.
///
/// As in anndata, they keep their order if every file has the same. Otherwise an outer join sorts
/// them, and an inner one keeps the order of the first file.
pub(super) fn align(
    path: &str,
    join: GeneJoin,
    sources: &Sources,
    surveys: &[CellSurvey],
) -> Result<(Vec<Entry>, Alignment)> {
    let names_in = |file: usize| {
        let names = sources
            .open(file)
            .and_then(|opened| surveys[file].frames[path].index.read_all(&opened));
        names.map_err(|error| error.within(&sources.files[file].key))
    };
    let first = names_in(0)?;
    let mut files_with = HashMap::<Entry, usize>::new();
    let mut are_all_equal = true;
    let mut first_with_repeats = None;
    for file in 0..surveys.len() {
        let names = names_in(file)?;
        are_all_equal &= names == first;
        let distinct: HashSet<&Entry> = names.iter().collect();
        if distinct.len() < names.len() {
            first_with_repeats.get_or_insert(file);
        }
        for name in distinct {
            *files_with.entry(name.clone()).or_default() += 1;
        }
    }
    if are_all_equal {
        let alignment = Alignment::unchanged(first.len() as u64, surveys.len());
        return Ok((first, alignment));
    }
    if let Some(file) = first_with_repeats {
        let cause = format!(
            "{}: some names in {path} repeat, so its genes cannot be matched with those of the other files",
            sources.files[file].key
        );
        return Err(Error::invalid(cause)
            .with_fix("call var_names_make_unique() on it, and write it again"));
    }

    let mut genes = first;
    if join == GeneJoin::Inner {
        genes.retain(|name| files_with[name] == surveys.len());
        if genes.is_empty() {
            return Err(
                Error::invalid(format!("no name in {path} is in all files")).with_fix(
                    "give the genes the same kind of name in each, or leave out --join inner",
                ),
            );
        }
    } else {
        genes = files_with.into_keys().collect();
        genes.sort_by_cached_key(|name| match name {
            Entry::Text(text) => text.clone(),
            other => format!("{other:?}").into_bytes().into(),
        });
    }
    let places: HashMap<&Entry, u32> = genes.iter().zip(0..).collect();
    // Files with the same genes share the memory of their columns.
    let mut distinct = HashSet::<Arc<[u32]>>::new();
    let mut columns = Vec::new();
    for file in 0..surveys.len() {
        let names = names_in(file)?;
        let own: Arc<[u32]> = names
            .iter()
            .map(|name| places.get(name).copied().unwrap_or(DROPPED))
            .collect();
        distinct.insert(own.clone());
        columns.push(distinct.get(&own).cloned());
    }
    let width = genes.len() as u64;
    Ok((genes, Alignment { width, columns }))
}
