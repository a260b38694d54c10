//! A Zarr store on a server, whose metadata stays in memory until all else is written and verified.
//! A server cannot rename a store, so this is what keeps others from opening half of one.

use std::collections::BTreeSet;
use std::sync::Arc;

use rayon::iter::{IntoParallelRefIterator, ParallelIterator};

use crate::Result;
use crate::buffer::Buffer;
use crate::read::array::Fetcher;
use crate::store::{Memory, Read, Reply, Span, Store, Upload};

/// The names of Zarr's metadata. A reader looks for the last three first, so those of the root go up last.
const DOCUMENTS: [&str; 5] = [".zattrs", ".zarray", ".zgroup", ".zmetadata", "zarr.json"];
const UPLOADS: usize = 16;

pub(super) struct HeldBack {
    store: Arc<dyn Store>,
    held: Memory,
    /// Our scratch prefix, which is no part of the dataset.
    hidden: String,
}

fn is_document(key: &str) -> bool {
    DOCUMENTS.contains(&key.rsplit('/').next().unwrap_or(key))
}

/// Whether a store has the metadata of a Zarr root.
pub(super) fn opens(store: &dyn Store) -> Result<bool> {
    DOCUMENTS[1..].iter().try_fold(false, |found, name| Ok(found || store.get(name)?.is_some()))
}

impl HeldBack {
    pub(super) fn new(store: Arc<dyn Store>, hidden: &str) -> Self {
        Self { store, held: Memory::default(), hidden: hidden.into() }
    }

    /// Sends the metadata to the server.
    pub(super) fn release(&self) -> Result<()> {
        let mut keys = Vec::new();
        self.held.walk("", &mut |key, _| keys.push(key.to_owned()))?;
        let send = |key: &str| {
            let mut bytes = Buffer::default();
            self.held.read(key, &Span::Whole, &mut bytes)?;
            self.store.put(key, &bytes)
        };
        let below: Vec<&String> = keys.iter().filter(|key| key.contains('/')).collect();
        Fetcher::pool(UPLOADS)?.install(|| below.par_iter().try_for_each(|key| send(key)))?;
        DOCUMENTS.into_iter().filter(|name| keys.iter().any(|key| key == name)).try_for_each(send)
    }

    fn is_hidden(&self, key: &str) -> bool {
        key.split('/').next() == Some(&self.hidden)
    }
}

impl Read for HeldBack {
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply> {
        if is_document(key) { self.held.read(key, span, out) } else { self.store.read(key, span, out) }
    }

    fn waits(&self) -> bool {
        self.store.waits()
    }
}

impl Store for HeldBack {
    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        if is_document(key) { self.held.create(key) } else { self.store.create(key) }
    }

    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.held.walk(key, visit)?;
        self.store.walk(key, &mut |key, size| {
            if !is_document(key) && !self.is_hidden(key) {
                visit(key, size);
            }
        })
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        let names: BTreeSet<String> = self.held.folders(key)?.into_iter().chain(self.store.folders(key)?).collect();
        Ok(names.into_iter().filter(|name| !(key.is_empty() && self.is_hidden(name))).collect())
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.held.delete(key).and_then(|()| self.store.delete(key))
    }

    fn location(&self, key: &str) -> String {
        self.store.location(key)
    }
}
