//! Writing a Zarr store into a bucket so that nobody can open it half-written.
//!
//! On a disk we write under another name and then rename, but a bucket cannot rename. So the chunks
//! go straight to their final keys, while the metadata *documents* (`zarr.json` and the like) are
//! *held back* in memory. Without them, no reader sees a dataset. Once all is verified, we
//! *publish* the store by uploading the documents, the root's last.
//!
//! The bucket may have other objects under the store's address: files of other people, and our
//! *scratch prefix*, the folder with the working files of `apply`. [`HeldBackStore`] leaves the
//! scratch prefix out of every listing, and lists only those objects that could affect the dataset.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::random::digest;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::parallel;
use chunkbench_storage::store::{
    ByteSpan, MemoryStore, ReadableStore, Reply, Store, StoredSize, Upload, child, split,
};

use crate::Result;

/// The key of a store's root. Walking it visits every object.
const ROOT: &str = "";
/// The names of Zarr's metadata documents. The root's are uploaded in this order, so those that let
/// a reader open the store come last.
const DOCUMENTS: [&str; 5] = [".zattrs", ".zmetadata", ".zarray", ".zgroup", "zarr.json"];
/// The documents whose presence at the root lets a reader open the store.
const ROOT_DOCUMENTS: [&str; 3] = [".zarray", ".zgroup", "zarr.json"];

/// A store that keeps Zarr metadata in memory, and passes all other objects on to the server.
pub(super) struct HeldBackStore {
    /// The store on the server.
    server: Arc<dyn Store>,
    /// The documents that are held back. It is `None` after [`Self::as_published`], where documents
    /// are read from the server like all else.
    held: Option<MemoryStore>,
    /// The key of the scratch prefix.
    scratch_prefix: String,
    /// A hash of the path of each array of the dataset, and of each of its files that is no part of
    /// Zarr, such as `OME/METADATA.ome.xml`.
    path_hashes: Arc<HashSet<u64>>,
}

/// Returns whether a key names a Zarr metadata document, as `a/b/zarr.json` does.
fn is_document(key: &str) -> bool {
    let (_, name) = split(key);
    DOCUMENTS.contains(&name)
}

/// Looks for a document at the root of a store that lets readers open it, and returns its name.
/// `None` means that the store has not been published.
pub(super) fn root_document(store: &dyn Store) -> Result<Option<&'static str>> {
    for name in ROOT_DOCUMENTS {
        // Reading no bytes is enough to learn whether the object exists.
        let reply = store.read(name, &ByteSpan::Range(0..0), &mut Buffer::default())?;
        if reply.size.is_some() {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

impl HeldBackStore {
    /// Wraps the store into which `dataset` will be written.
    pub(super) fn new(store: Arc<dyn Store>, scratch_prefix: &str, dataset: &DatasetMeta) -> Self {
        let arrays = dataset.arrays().map(|(path, _)| digest(path));
        let path_hashes = arrays
            .chain(dataset.other_files.iter().map(|file| digest(&file.path)))
            .collect();
        Self {
            server: store,
            held: Some(MemoryStore::default()),
            scratch_prefix: scratch_prefix.to_owned(),
            path_hashes: Arc::new(path_hashes),
        }
    }

    /// Returns a view of the same dataset that reads the documents from the server, as other
    /// readers do.
    pub(super) fn as_published(&self) -> Self {
        Self {
            server: self.server.clone(),
            held: None,
            scratch_prefix: self.scratch_prefix.clone(),
            path_hashes: self.path_hashes.clone(),
        }
    }

    /// Returns whether an object at this key would change what readers see. Somebody else's object
    /// at such a key is in our way, while any other is harmless.
    ///
    /// For a dataset with the array `t`, both `t/c/0` and `other/zarr.json` affect it. `notes.txt`
    /// does not, and nor does anything in the scratch prefix.
    pub(super) fn affects_dataset(&self, key: &str) -> bool {
        if key.split('/').next() == Some(&self.scratch_prefix) {
            return false;
        }
        // The root is the store's own address. A reader could take an object there for a
        // dataset in one file.
        if key == ROOT || is_document(key) {
            return true;
        }
        let is_in_dataset = |path: &str| self.path_hashes.contains(&digest(path));
        // If the root itself is an array, any key could be a chunk of it.
        let root_is_array = is_in_dataset(ROOT);
        let mut folders_above = key.match_indices('/').map(|(end, _)| &key[..end]);
        root_is_array || is_in_dataset(key) || folders_above.any(is_in_dataset)
    }

    /// Returns the size that the dataset will have once it is published. `totals` is the size of
    /// its objects on the server, to which the held documents are added.
    pub(super) fn plus_held_documents(&self, mut totals: StoredSize) -> Result<StoredSize> {
        if let Some(held) = &self.held {
            held.walk(ROOT, &mut |_, size| totals.add(size))?;
        }
        Ok(totals)
    }

    /// Uploads the documents of all groups and arrays below the root. Readers still cannot open the
    /// store by its root.
    pub(super) fn upload_inner_documents(&self) -> Result<()> {
        let mut keys = Vec::new();
        if let Some(held) = &self.held {
            held.walk(ROOT, &mut |key, _| {
                if key.contains('/') {
                    keys.push(key.to_owned());
                }
            })?;
        }
        parallel::each(parallel::IN_FLIGHT, keys, |key| self.upload_document(&key))
    }

    /// Uploads the root's documents, which publishes the store.
    pub(super) fn upload_root_documents(&self) -> Result<()> {
        DOCUMENTS
            .into_iter()
            .try_for_each(|name| self.upload_document(name))
    }

    /// Uploads the held document at a key. Does nothing if none is held there.
    fn upload_document(&self, key: &str) -> Result<()> {
        let mut bytes = Buffer::default();
        let Some(held) = &self.held else {
            return Ok(());
        };
        let reply = held.read(key, &ByteSpan::Whole, &mut bytes)?;
        if reply.size.is_some() {
            self.server.put(key, &bytes)?;
        }
        Ok(())
    }

    /// Returns the store that a key is read from and written to: memory for a document that is held
    /// back, and the server for all else.
    fn store_for(&self, key: &str) -> &dyn Store {
        match &self.held {
            Some(held) if is_document(key) => held,
            _ => &*self.server,
        }
    }
}

impl ReadableStore for HeldBackStore {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        self.store_for(key).read(key, span, out)
    }

    fn waits_for_network(&self) -> bool {
        self.server.waits_for_network()
    }
}

impl Store for HeldBackStore {
    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        self.store_for(key).create(key)
    }

    fn create_sized(&self, key: &str, most_bytes: u64) -> Result<Box<dyn Upload + '_>> {
        self.store_for(key).create_sized(key, most_bytes)
    }

    /// Visits the held documents under a key, and the objects on the server that affect the
    /// dataset.
    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        if let Some(held) = &self.held {
            held.walk(key, visit)?;
        }
        self.server.walk(key, &mut |key, size| {
            // While documents are held back, only those in memory count.
            let is_held = self.held.is_some() && is_document(key);
            if !is_held && self.affects_dataset(key) {
                visit(key, size);
            }
        })
    }

    /// Lists the folders under a key, on the server or in memory, without the scratch prefix.
    fn folders(&self, key: &str) -> Result<Vec<String>> {
        let mut names = BTreeSet::from_iter(self.server.folders(key)?);
        names.retain(|name| child(key, name) != self.scratch_prefix);
        if let Some(held) = &self.held {
            names.extend(held.folders(key)?);
        }
        Ok(names.into_iter().collect())
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.store_for(key).delete(key)
    }

    fn location(&self, key: &str) -> String {
        self.server.location(key)
    }
}
