//! A Zarr store in a bucket, whose metadata stays in memory until all else is written and verified.
//! A server cannot rename a store, so this is what keeps others from opening half of one.
//!
//! Listings of this store show only the parts of the dataset: neither our scratch prefix (the
//! folder of working files inside the store), nor what others put beside the dataset.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::random::digest;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::parallel;
use chunkbench_storage::store::{
    Memory, Read, Reply, Span, Store, StoredSize, Upload, child, split,
};

use crate::Result;

/// The names of Zarr's metadata documents, in the order in which the root's are uploaded.
const DOCUMENTS: [&str; 5] = [".zattrs", ".zmetadata", ".zarray", ".zgroup", "zarr.json"];
/// The documents whose presence at the root lets a reader open the store.
const ROOT_DOCUMENTS: [&str; 3] = [".zarray", ".zgroup", "zarr.json"];

/// A store that keeps Zarr metadata in memory, and passes all other objects on to the server.
pub(super) struct HeldBackStore {
    /// The store on the server.
    store: Arc<dyn Store>,
    /// The metadata documents. It is `None` in the view of a store that has been published.
    held: Option<Memory>,
    /// The key of the scratch prefix.
    scratch: String,
    /// The hashes of the paths of the dataset's arrays and other files.
    members: Arc<HashSet<u64>>,
}

/// Whether a key names a Zarr metadata document.
fn is_document(key: &str) -> bool {
    DOCUMENTS.contains(&split(key).1)
}

/// The name of the metadata that makes a store a Zarr root, if it has any.
pub(super) fn root_document(store: &dyn Store) -> Result<Option<&'static str>> {
    for name in ROOT_DOCUMENTS {
        let reply = store.read(name, &Span::Range(0..0), &mut Buffer::default())?;
        if reply.size.is_some() {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

impl HeldBackStore {
    /// Wraps the store into which `dataset` will be written.
    pub(super) fn new(store: Arc<dyn Store>, scratch: &str, dataset: &DatasetMeta) -> Self {
        let arrays = dataset.arrays().map(|(path, _)| digest(path));
        let members = arrays
            .chain(dataset.other_files.iter().map(|file| digest(&file.path)))
            .collect();
        Self {
            store,
            held: Some(Memory::default()),
            scratch: scratch.to_owned(),
            members: Arc::new(members),
        }
    }

    /// A view of this store that reads metadata from the server, as other readers do.
    pub(super) fn as_published(&self) -> Self {
        Self {
            store: self.store.clone(),
            held: None,
            scratch: self.scratch.clone(),
            members: self.members.clone(),
        }
    }

    /// Whether a reader would take an object at this key for a part of the dataset, or for a
    /// dataset in its place.
    pub(super) fn would_hold(&self, key: &str) -> bool {
        if key.split('/').next() == Some(&self.scratch) {
            return false;
        }
        let folders = key.match_indices('/').map(|(end, _)| &key[..end]);
        key.is_empty()
            || is_document(key)
            || folders
                .chain(["", key])
                .any(|path| self.members.contains(&digest(path)))
    }

    /// Adds the size of the metadata in memory to `totals`, the size of the objects on the server.
    pub(super) fn with_metadata(&self, mut totals: StoredSize) -> Result<StoredSize> {
        if let Some(held) = &self.held {
            held.walk("", &mut |_, size| totals.add(size))?;
        }
        Ok(totals)
    }

    /// Sends the metadata of all nodes but the root to the server.
    pub(super) fn release_members(&self) -> Result<()> {
        let mut keys = Vec::new();
        if let Some(held) = &self.held {
            held.walk("", &mut |key, _| {
                if key.contains('/') {
                    keys.push(key.to_owned());
                }
            })?;
        }
        parallel::each(parallel::IN_FLIGHT, keys, |key| self.release(&key))
    }

    /// Sends the root's metadata to the server. From then on, readers can open the store.
    pub(super) fn release_root(&self) -> Result<()> {
        DOCUMENTS
            .into_iter()
            .try_for_each(|name| self.release(name))
    }

    /// Sends one document to the server, if there is one at this key.
    fn release(&self, key: &str) -> Result<()> {
        let mut bytes = Buffer::default();
        if let Some(held) = &self.held
            && held.read(key, &Span::Whole, &mut bytes)?.size.is_some()
        {
            self.store.put(key, &bytes)?;
        }
        Ok(())
    }

    /// The store that a key belongs in: memory for metadata, and the server for all else.
    fn holder_of(&self, key: &str) -> &dyn Store {
        match &self.held {
            Some(held) if is_document(key) => held,
            _ => &*self.store,
        }
    }
}

impl Read for HeldBackStore {
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply> {
        self.holder_of(key).read(key, span, out)
    }

    fn waits(&self) -> bool {
        self.store.waits()
    }
}

impl Store for HeldBackStore {
    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        self.holder_of(key).create(key)
    }

    fn create_sized(&self, key: &str, most_bytes: u64) -> Result<Box<dyn Upload + '_>> {
        self.holder_of(key).create_sized(key, most_bytes)
    }

    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        if let Some(held) = &self.held {
            held.walk(key, visit)?;
        }
        self.store.walk(key, &mut |key, size| {
            let is_held = self.held.is_some() && is_document(key);
            if !is_held && self.would_hold(key) {
                visit(key, size);
            }
        })
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        let mut names = BTreeSet::from_iter(self.store.folders(key)?);
        names.retain(|name| child(key, name) != self.scratch);
        if let Some(held) = &self.held {
            names.extend(held.folders(key)?);
        }
        Ok(names.into_iter().collect())
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.holder_of(key).delete(key)
    }

    fn location(&self, key: &str) -> String {
        self.store.location(key)
    }
}
