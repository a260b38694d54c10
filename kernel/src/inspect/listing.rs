//! What one listing of a Zarr store and its consolidated metadata say about it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use chunkbench_storage::format::parse_json;
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::store::{Store, child, split};
use serde_json::Value;

use crate::Result;

const DOCUMENTS: [&str; 5] = ["zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"];

pub(super) fn is_document(key: &str) -> bool {
    DOCUMENTS.contains(&split(key).1)
}

/// What follows `folder/` in a key.
fn below<'a>(key: &'a str, folder: &str) -> Option<&'a str> {
    if folder.is_empty() {
        Some(key)
    } else {
        key.strip_prefix(folder)?.strip_prefix('/')
    }
}

/// The objects under one folder. Chunks are only counted, since there may be many millions.
pub(super) struct Listing {
    root: String,
    /// What lies directly in each folder. `None` if the names come from consolidated metadata alone.
    sizes: Option<BTreeMap<String, StoredSize>>,
    pub(super) documents: BTreeSet<String>,
}

impl Listing {
    pub(super) fn of(store: &dyn Store, root: &str) -> Result<Self> {
        let (mut sizes, mut documents) = (BTreeMap::<String, StoredSize>::new(), BTreeSet::new());
        store.walk(root, &mut |key, bytes| {
            let folder = sizes.entry(split(key).0.to_owned()).or_default();
            *folder = StoredSize {
                bytes: folder.bytes + bytes,
                objects: folder.objects + 1,
            };
            documents.extend(is_document(key).then(|| key.to_owned()));
        })?;
        Ok(Self {
            root: root.to_owned(),
            sizes: Some(sizes),
            documents,
        })
    }

    /// For a bucket that may be read but not listed.
    pub(super) fn of_names(root: &str, documents: impl IntoIterator<Item = String>) -> Self {
        Self {
            root: root.to_owned(),
            sizes: None,
            documents: documents.into_iter().collect(),
        }
    }

    /// Whether it knows all that is at or under a key.
    pub(super) fn covers(&self, key: &str) -> bool {
        key == self.root || below(key, &self.root).is_some()
    }

    pub(super) fn stored(&self, folder: &str) -> Option<StoredSize> {
        let sizes = self.sizes.as_ref()?;
        let nested = sizes
            .range(child(folder, "\0")..)
            .take_while(|(key, _)| below(key, folder).is_some());
        Some(
            sizes
                .get(folder)
                .into_iter()
                .chain(nested.map(|(_, stored)| stored))
                .fold(StoredSize::default(), |total, more| StoredSize {
                    bytes: total.bytes + more.bytes,
                    objects: total.objects + more.objects,
                }),
        )
    }

    /// The folders directly under one that hold metadata.
    pub(super) fn folders(&self, folder: &str) -> Vec<String> {
        let inside = self
            .documents
            .range(child(folder, "\0")..)
            .map_while(|key| below(key, folder));
        let names: BTreeSet<&str> = inside
            .filter_map(|rest| Some(rest.split_once('/')?.0))
            .collect();
        names.into_iter().map(String::from).collect()
    }
}

/// The documents in a root's consolidated metadata by their keys, its own too. `None` if it has none.
pub(super) fn consolidated(
    store: &dyn Store,
    root: &str,
) -> Result<Option<HashMap<String, Vec<u8>>>> {
    // What does not parse is left for the format to report, or is of no use to any reader.
    let read = |name: &str| {
        Ok(store
            .get(&child(root, name))?
            .and_then(|bytes| parse_json(&bytes).ok()))
    };
    let entry =
        |path: &str, document: &Value| (child(root, path), document.to_string().into_bytes());
    let v3: Result<Option<Value>> = read("zarr.json");
    Ok(match v3? {
        Some(mut own) => own
            .as_object_mut()
            .and_then(|own| own.remove("consolidated_metadata"))
            .and_then(|all| {
                let nodes = all["metadata"]
                    .as_object()?
                    .iter()
                    .map(|(path, node)| entry(&child(path, "zarr.json"), node));
                Some(nodes.chain([entry("zarr.json", &own)]).collect())
            }),
        None => read(".zmetadata")?.and_then(|all| {
            Some(
                all["metadata"]
                    .as_object()?
                    .iter()
                    .map(|(path, node)| entry(path, node))
                    .collect(),
            )
        }),
    })
}

#[cfg(test)]
mod tests {
    use chunkbench_storage::store::Memory;

    use super::*;

    #[test]
    fn a_folder_is_not_confused_with_one_whose_name_it_begins() {
        let store = Memory::default();
        for (key, len) in [
            ("a/zarr.json", 1),
            ("a/c/0", 2),
            ("a-b/zarr.json", 4),
            ("a.b/0", 8),
            ("ab/x/.zarray", 16),
        ] {
            store.put(key, &vec![0; len]).unwrap();
        }
        let listing = Listing::of(&store, "").unwrap();
        assert_eq!(
            listing.stored("a"),
            Some(StoredSize {
                bytes: 3,
                objects: 2
            })
        );
        assert_eq!(
            listing.stored(""),
            Some(StoredSize {
                bytes: 31,
                objects: 5
            })
        );
        assert_eq!(listing.folders(""), ["a", "a-b", "ab"]);
        assert_eq!(
            (listing.folders("a"), listing.folders("ab")),
            (vec![], vec!["x".to_owned()])
        );
    }
}
