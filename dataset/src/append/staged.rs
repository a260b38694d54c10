//! The objects that an append has *staged*: written into its scratch prefix, and not yet into the
//! store. This shows the store as it will be, and then makes it so.
//!
//! Chunks go in first. One that replaces another has the same old values, and what lies beyond an
//! array's shape is not read. Then a *note* saves the new metadata, from which a later run can finish.
//! The root's consolidated metadata comes last, and is the moment at which readers see the new steps.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;
use std::sync::Arc;

use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::format::Document;
use chunkbench_storage::store::{
    ByteSpan, ReadableStore, Reply, Scratch, Store, Upload, child, copy_object,
};
use chunkbench_storage::{host, parallel};

use crate::append_scratch::NOTE;
use crate::{Error, Result, Stop};

/// The folder of the staged chunks, within the scratch prefix.
pub(super) const CHUNKS: &str = "chunks";
/// The name under which a local file is written before it is renamed.
pub(super) const UNFINISHED: &str = "unfinished";

/// A store with an append's objects laid over it.
pub(super) struct StagedStore {
    store: Arc<dyn Store>,
    /// The key of the folder with the staged chunks.
    folder: String,
    /// The size of each staged chunk or shard, by the key that it will have.
    pub(super) chunks: BTreeMap<String, u64>,
    /// The new text of each metadata object.
    documents: HashMap<String, String>,
}

impl StagedStore {
    /// Lists the chunks that were staged in `scratch`.
    pub(super) fn new(
        store: Arc<dyn Store>,
        scratch: &Scratch,
        documents: &[Document],
    ) -> Result<Self> {
        let folder = child(scratch.key(), CHUNKS);
        let mut chunks = BTreeMap::new();
        store.walk(&folder, &mut |key, size| {
            chunks.insert(key[folder.len() + 1..].to_owned(), size);
        })?;
        Ok(Self {
            store,
            folder,
            chunks,
            documents: documents.iter().cloned().collect(),
        })
    }

    /// Puts each staged chunk in its place. Returns the bytes of those that it replaced. On a disk,
    /// each gets the permissions of the file at the key `model`.
    pub(super) fn publish_chunks(&self, model: &str, stop: &Stop) -> Result<u64> {
        let store = &*self.store;
        if let Some(folder) = store.path(&self.folder) {
            host::disk::sync(&folder)?;
        }
        let replaced = std::sync::atomic::AtomicU64::new(0);
        parallel::each(
            parallel::threads(store.waits_for_network()),
            &self.chunks,
            |(key, &size)| {
                stop.check()?;
                let old = store.read(key, &ByteSpan::Range(0..1), &mut Buffer::default())?;
                replaced.fetch_add(old.size.unwrap_or(0), std::sync::atomic::Ordering::Relaxed);
                let staged = child(&self.folder, key);
                match [&staged, key, model].map(|key| store.path(key)) {
                    [Some(from), Some(to), Some(model)] => replace_file(&from, &to, &model),
                    _ => copy_object(store, &staged, key, size),
                }
            },
        )?;
        Ok(replaced.into_inner())
    }
}

/// Moves a file into place, with the permissions of `model`.
fn replace_file(from: &Path, to: &Path, model: &Path) -> Result<()> {
    let replace = || {
        fs::set_permissions(from, model.metadata()?.permissions())?;
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        fs::rename(from, to)
    };
    replace().map_err(|error| host::file_error("write", to, &error))
}

/// Writes an object, so that a reader gets all of the old one or all of the new one. On a disk, all
/// earlier writes are synced first, and a new file gets the permissions of that at the key `model`.
fn put_at_once(scratch: &Scratch, key: &str, text: &str, model: &str) -> Result<()> {
    let store = scratch.store();
    let unfinished = child(scratch.key(), UNFINISHED);
    let [Some(from), Some(to), Some(model), Some(root)] =
        [&unfinished, key, model, ""].map(|key| store.path(key))
    else {
        return store.put(key, text.as_bytes());
    };
    store.delete(&unfinished)?;
    store.put(&unfinished, text.as_bytes())?;
    host::disk::sync(&root)?;
    replace_file(&from, &to, if to.exists() { &to } else { &model })
}

/// Saves the note, and then writes the documents in their order. `model` is the key of any metadata
/// object of the store.
pub(super) fn publish_documents(
    scratch: &Scratch,
    documents: &[Document],
    model: &str,
) -> Result<()> {
    scratch.check_held()?;
    let note = serde_json::json!([model, documents]);
    put_at_once(
        scratch,
        &child(scratch.key(), NOTE),
        &note.to_string(),
        model,
    )?;
    finish_publishing(scratch).map(drop)
}

/// Writes the documents that the note lists, and removes it. Returns whether there was a note.
pub(super) fn finish_publishing(scratch: &Scratch) -> Result<bool> {
    let store = scratch.store();
    let note_key = child(scratch.key(), NOTE);
    let Some(note) = store.get(&note_key)? else {
        return Ok(false);
    };
    let (model, documents): (String, Vec<Document>) = serde_json::from_slice(&note)
        .map_err(|error| Error::invalid(error).within(store.location(&note_key)))?;
    for (index, (key, text)) in documents.iter().enumerate() {
        // The root's first metadata is written before its last. Readers may have seen the last one
        // already, and must not be taken back.
        let last = documents[index..].iter().rfind(|(later, _)| later == key);
        let is_final = |(_, last): &Document| {
            store
                .get(key)
                .is_ok_and(|now| now.as_deref() == Some(last.as_bytes()))
        };
        if !last.is_some_and(is_final) {
            put_at_once(scratch, key, text, &model)?;
        }
    }
    if let Some(root) = store.path("") {
        host::disk::sync(&root)?;
    }
    store.delete(&note_key)?;
    Ok(true)
}

impl ReadableStore for StagedStore {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        if let Some(text) = self.documents.get(key) {
            let size = text.len() as u64;
            let range = span.clip(size);
            *out = Buffer::copy_of(&text.as_bytes()[range.start as usize..range.end as usize]);
            return Ok(Reply {
                size: Some(size),
                ..Reply::default()
            });
        }
        if self.chunks.contains_key(key) {
            return self.store.read(&child(&self.folder, key), span, out);
        }
        self.store.read(key, span, out)
    }

    fn waits_for_network(&self) -> bool {
        self.store.waits_for_network()
    }
}

impl Store for StagedStore {
    fn create(&self, _: &str) -> Result<Box<dyn Upload + '_>> {
        Err(Error::invalid("a staged store is only read"))
    }

    fn delete(&self, _: &str) -> Result<()> {
        Err(Error::invalid("a staged store is only read"))
    }

    /// Lists the store's own objects. Staged chunks are read by their keys, and need no listing.
    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.store.walk(key, visit)
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        self.store.folders(key)
    }

    fn location(&self, key: &str) -> String {
        self.store.location(key)
    }
}
