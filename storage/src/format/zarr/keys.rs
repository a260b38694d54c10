//! The keys of a Zarr array's chunks or shards, and a check of the names found in its folder.
//!
//! A cell is the index of a chunk or a shard in its grid.
//!
//! An object is what one key holds: a chunk or a shard. A census sorts the names in an array's
//! folder, to notice chunks that are stored under wrong names.

use chunkbench_model::shape::Dims;

use super::DOCUMENTS;
use crate::store::ListingEntry;
use crate::{Error, Result};

/// How a cell is spelled as a key, such as `c/0/3` or `0.3`.
#[derive(Clone, Copy, Debug)]
pub(super) struct KeyEncoding {
    /// Whether a key starts with `c`, as by default in v3.
    pub(super) lettered: bool,
    /// The character between the indices: `/` or `.`.
    pub(super) separator: char,
}

impl KeyEncoding {
    /// Returns the key of a cell, inside the folder `prefix`.
    pub(super) fn key(self, prefix: &str, cell: &[u64]) -> String {
        use std::fmt::Write;
        // The 24 bytes are a guess at the length of the indices, to save growing the string.
        let mut key = String::with_capacity(prefix.len() + 24);
        key.push_str(prefix);
        if !prefix.is_empty() {
            key.push('/');
        }
        if self.lettered {
            key.push('c');
        }
        for (axis, index) in cell.iter().enumerate() {
            if self.lettered || axis > 0 {
                key.push(self.separator);
            }
            let _ = write!(key, "{index}");
        }
        // The only chunk of an array without axes is named `0`, or `c` if keys start with that
        // letter.
        if cell.is_empty() && !self.lettered {
            key.push('0');
        }
        key
    }

    /// Returns the indices in a name that is spelled like a key, however many there are. For
    /// example, `c/0/3` gives `[0, 3]`. The result is `None` for any other name, also one with `03`
    /// or `+3`, which no reader would ask for.
    fn indices(self, name: &str) -> Option<Dims> {
        let mut parts = name.split(self.separator);
        if self.lettered && parts.next() != Some("c") {
            return None;
        }
        parts
            .map(|part| {
                part.parse()
                    .ok()
                    .filter(|_| part == "0" || !part.starts_with(['0', '+']))
            })
            .collect()
    }

    /// Returns the cell whose key is `name`, in an array with this many axes.
    fn cell(self, name: &str, axes: usize) -> Option<Dims> {
        if axes == 0 {
            (name == self.key("", &[])).then(Dims::new)
        } else {
            self.indices(name).filter(|cell| cell.len() == axes)
        }
    }
}

/// Returns whether a name in an array's folder is a key with any encoding and any number of axes.
pub(super) fn is_like_a_key(name: &str) -> bool {
    [true, false].into_iter().any(|lettered| {
        let encodings = ['.', '/'].map(|separator| KeyEncoding {
            lettered,
            separator,
        });
        encodings.iter().any(|keys| keys.indices(name).is_some())
    })
}

/// Returns the error for an entry that cannot be read as a file, such as a broken link.
pub(super) fn unusable(name: &str, why: &str) -> Error {
    Error::invalid(format!("{name} {why}")).with_fix(
        "put a plain file in its place, or remove it; in a clone, `git annex get` or `datalad get` fetches the files",
    )
}

/// What an entry in an array's folder is.
pub(super) enum EntryKind {
    /// The chunk or shard at this cell.
    Object(Dims),
    /// Metadata, a folder, or a chunk that was left beyond the edge when the array shrank.
    NoValues,
    /// No part of the array.
    Other,
}

/// Classifies the entries of an array's folder. A read takes a missing chunk for one that was never
/// written, so only this check notices chunks that exist under the wrong names.
pub(super) struct FolderCensus {
    keys: KeyEncoding,
    /// How many chunks or shards the array has along each axis.
    pub(super) grid: Dims,
    /// Whether any object with a valid key was seen.
    has_objects: bool,
    /// The alphabetically first name that is not a valid key, but has a digit as a key would.
    stray: Option<String>,
}

impl FolderCensus {
    pub(super) fn new(keys: KeyEncoding, grid: Dims) -> Self {
        Self {
            keys,
            grid,
            has_objects: false,
            stray: None,
        }
    }

    /// Classifies one entry by its name within the array's folder, and notes it for
    /// [`FolderCensus::check`]. It fails if the entry stands in the way of a chunk.
    pub(super) fn sort(&mut self, name: &str, entry: ListingEntry) -> Result<EntryKind> {
        let keys = self.keys;
        let axes = self.grid.len();
        let misplaced = |name: &str, what: &str| {
            Err(Error::invalid(format!("{name} is {what}"))
                .with_fix("restore the array from a good copy"))
        };
        let cell = keys.cell(name, axes);
        // Whether the name is the start of a nested key, such as `c/0` in an array with two axes.
        let is_chunk_folder = cell.is_none()
            && keys.separator == '/'
            && keys.indices(name).is_some_and(|start| start.len() < axes);
        let is_needed = cell.is_some() || is_chunk_folder || DOCUMENTS.contains(&name);
        // A folder above the entry that has the name of a chunk, if there is one.
        let folder = name
            .match_indices('/')
            .map(|(end, _)| &name[..end])
            .find(|folder| keys.cell(folder, axes).is_some());
        match (entry, cell, folder) {
            (_, _, Some(folder)) => misplaced(folder, "a folder, where a chunk should be"),
            (ListingEntry::Folder, Some(_), _) => {
                misplaced(name, "a folder, where a chunk should be")
            }
            (ListingEntry::Unusable(why), ..) if is_needed => Err(unusable(name, why)),
            (ListingEntry::Object(_), Some(cell), _) => {
                self.has_objects = true;
                let inside = cell
                    .iter()
                    .zip(&self.grid)
                    .all(|(index, length)| index < length);
                Ok(if inside {
                    EntryKind::Object(cell)
                } else {
                    EntryKind::NoValues
                })
            }
            // Some tools mark each folder on S3 with an empty object.
            (ListingEntry::Object(1..), ..) if is_chunk_folder => {
                misplaced(name, "a file, where a folder of chunks should be")
            }
            _ if is_needed || entry == ListingEntry::Folder => Ok(EntryKind::NoValues),
            _ => {
                let is_stray = !name.starts_with('.')
                    && (name == "c" || name.contains(|c: char| c.is_ascii_digit()));
                if is_stray && self.stray.as_deref().is_none_or(|first| name < first) {
                    self.stray = Some(name.to_owned());
                }
                Ok(EntryKind::Other)
            }
        }
    }

    /// Fails if the folder has files that look like chunks, but none with a valid key.
    pub(super) fn check(&self) -> Result<()> {
        let Some(stray) = &self.stray else {
            return Ok(());
        };
        if self.has_objects || self.grid.contains(&0) {
            return Ok(());
        }
        let first = self.keys.key("", &vec![0; self.grid.len()]);
        Err(Error::invalid(format!(
            "none of its objects has the name of a chunk: its metadata says {first}, and the store has {stray}"
        ))
        .with_fix("correct `dimension_separator` in .zarray, or `chunk_key_encoding` in zarr.json"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_key_gives_its_cell_back(cell in prop::collection::vec(0..120u64, 0..4), lettered: bool, nested: bool) {
            let keys = KeyEncoding { lettered, separator: if nested { '/' } else { '.' } };
            let key = keys.key("", &cell);
            prop_assert_eq!(keys.cell(&key, cell.len()).map(|cell| cell.to_vec()), Some(cell.clone()));
            prop_assert!(is_like_a_key(&key));
            prop_assert_eq!(keys.cell(&format!("0{key}"), cell.len()), None);
            prop_assert_eq!(keys.cell(&key, cell.len() + 2), None);
        }
    }
}
