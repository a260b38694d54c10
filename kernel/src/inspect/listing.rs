//! Learns the contents of a Zarr store in few requests: from one listing of its objects, and from
//! its consolidated metadata.
//!
//! A *document* is one of Zarr's JSON files of metadata. *Consolidated metadata* is a copy of all
//! documents of a group, which is kept in one file at its root.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use chunkbench_storage::format::parse_json;
use chunkbench_storage::store::{Store, StoredSize, child, split};
use serde_json::Value;

use crate::Result;

/// The file names of documents, in Zarr v3 and v2.
const DOCUMENTS: [&str; 5] = ["zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"];

/// Whether a key names a document.
pub(super) fn is_document(key: &str) -> bool {
    DOCUMENTS.contains(&split(key).1)
}

/// Returns the rest of a key after `folder/`, or `None` if the key lies elsewhere. The empty folder
/// is the top of the store, and contains every key.
fn below<'a>(key: &'a str, folder: &str) -> Option<&'a str> {
    if folder.is_empty() {
        Some(key)
    } else {
        key.strip_prefix(folder)?.strip_prefix('/')
    }
}

/// A summary of the objects under one folder of a store, which answers questions about sizes and
/// subfolders without further requests. It keeps the keys of the documents. Chunks are only
/// counted, since there may be many millions.
pub(super) struct StoreListing {
    /// The folder that was listed.
    root: String,
    /// The total size of the objects directly in each folder. `None` if the store could not be
    /// listed.
    sizes: Option<BTreeMap<String, StoredSize>>,
    /// The keys of all documents.
    pub(super) documents: BTreeSet<String>,
}

impl StoreListing {
    /// Lists every object under `root`.
    pub(super) fn of(store: &dyn Store, root: &str) -> Result<Self> {
        let mut sizes = BTreeMap::<String, StoredSize>::new();
        let mut documents = BTreeSet::new();
        store.walk(root, &mut |key, bytes| {
            let folder = sizes.entry(split(key).0.to_owned()).or_default();
            folder.bytes += bytes;
            folder.objects += 1;
            if is_document(key) {
                documents.insert(key.to_owned());
            }
        })?;
        Ok(Self {
            root: root.to_owned(),
            sizes: Some(sizes),
            documents,
        })
    }

    /// Makes a listing from the keys of the documents alone, so it has no sizes. This is for a
    /// bucket that may be read but not listed.
    pub(super) fn of_names(root: &str, documents: impl IntoIterator<Item = String>) -> Self {
        Self {
            root: root.to_owned(),
            sizes: None,
            documents: documents.into_iter().collect(),
        }
    }

    /// Whether the listing includes everything at or under a key.
    pub(super) fn covers(&self, key: &str) -> bool {
        key == self.root || below(key, &self.root).is_some()
    }

    /// Returns the total size of all objects under a folder, if sizes are known.
    pub(super) fn stored(&self, folder: &str) -> Option<StoredSize> {
        let sizes = self.sizes.as_ref()?;
        // The keys under a folder are adjacent in sorted order. The zero byte sorts before every
        // other, so `folder/\0` is where they begin. Starting at `folder` itself would not do,
        // since a sibling such as `folder-b` sorts in between.
        let nested = sizes
            .range(child(folder, "\0")..)
            .take_while(|(key, _)| below(key, folder).is_some());
        let mut total = sizes.get(folder).copied().unwrap_or_default();
        for (_, stored) in nested {
            total.bytes += stored.bytes;
            total.objects += stored.objects;
        }
        Some(total)
    }

    /// Returns the names of the folders directly under `folder` that hold a document at any depth.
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

/// Returns every document in the consolidated metadata of `root`, by its key, including the root's
/// own. Returns `None` if there is no consolidated metadata.
pub(super) fn consolidated(
    store: &dyn Store,
    root: &str,
) -> Result<Option<HashMap<String, Vec<u8>>>> {
    // A document that does not parse counts as missing. If it matters, opening the store reports
    // it later.
    let read_json = |name: &str| -> Result<Option<Value>> {
        let bytes = store.get(&child(root, name))?;
        Ok(bytes.and_then(|bytes| parse_json(&bytes).ok()))
    };
    let mut documents = HashMap::new();
    let mut add = |path: &str, document: &Value| {
        documents.insert(child(root, path), document.to_string().into_bytes());
    };

    if let Some(mut own) = read_json("zarr.json")? {
        // Zarr v3 keeps the consolidated metadata in a field of the root's document. Its keys are
        // the paths of the arrays and groups.
        let field = own
            .as_object_mut()
            .and_then(|own| own.remove("consolidated_metadata"))
            .unwrap_or_default();
        let Some(nodes) = field["metadata"].as_object() else {
            return Ok(None);
        };
        for (path, node) in nodes {
            add(&child(path, "zarr.json"), node);
        }
        add("zarr.json", &own);
    } else {
        // Zarr v2 keeps it in a file of its own. Its keys are the paths of the documents.
        let file = read_json(".zmetadata")?.unwrap_or_default();
        let Some(listed) = file["metadata"].as_object() else {
            return Ok(None);
        };
        for (path, document) in listed {
            add(path, document);
        }
    }
    Ok(Some(documents))
}

#[cfg(test)]
mod tests {
    use chunkbench_storage::store::MemoryStore;

    use super::*;

    #[test]
    fn a_folder_is_not_confused_with_one_whose_name_it_begins() {
        let store = MemoryStore::default();
        for (key, len) in [
            ("a/zarr.json", 1),
            ("a/c/0", 2),
            ("a-b/zarr.json", 4),
            ("a.b/0", 8),
            ("ab/x/.zarray", 16),
        ] {
            store.put(key, &vec![0; len]).unwrap();
        }
        let listing = StoreListing::of(&store, "").unwrap();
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
