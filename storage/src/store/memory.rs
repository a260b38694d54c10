//! A store in this process's memory, which takes the file system out of a measurement.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::RwLock;

use super::{ByteSpan, ReadableStore, Reply, Store, Upload};
use crate::Result;
use crate::buffer::Buffer;

/// A store that keeps each object's bytes in a map.
#[derive(Default)]
pub struct MemoryStore {
    objects: RwLock<BTreeMap<String, Vec<u8>>>,
}

/// Returns `other` relative to the folder `key`: `a/b/c` under `a` gives `b/c`. The result is empty
/// if the keys are equal, and `None` if `other` is not under `key`.
fn relative_key<'a>(key: &str, other: &'a str) -> Option<&'a str> {
    let rest = other.strip_prefix(key)?;
    if key.is_empty() || rest.is_empty() {
        Some(rest)
    } else {
        rest.strip_prefix('/')
    }
}

impl ReadableStore for MemoryStore {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        let objects = self.objects.read();
        let object = objects.get(key);
        let bytes = object.map_or(&[][..], Vec::as_slice);
        span.copy_from(bytes, out);
        Ok(Reply {
            size: object.map(|bytes| bytes.len() as u64),
            ..Reply::default()
        })
    }
}

impl Store for MemoryStore {
    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        Ok(Box::new(MemoryUpload {
            store: self,
            key: key.to_owned(),
            bytes: Vec::new(),
        }))
    }

    /// Calls `visit` with the key and size of the object `key`, or else of each object under
    /// `key/`.
    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        let objects = self.objects.read();
        for (other, bytes) in objects.iter() {
            if relative_key(key, other).is_some() {
                visit(other, bytes.len() as u64);
            }
        }
        Ok(())
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        let objects = self.objects.read();
        let mut names = BTreeSet::new();
        for other in objects.keys() {
            if let Some(rest) = relative_key(key, other)
                && let Some((folder, _)) = rest.split_once('/')
            {
                names.insert(folder.to_owned());
            }
        }
        Ok(names.into_iter().collect())
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.objects
            .write()
            .retain(|other, _| relative_key(key, other).is_none());
        Ok(())
    }

    fn location(&self, key: &str) -> String {
        format!("memory://{key}")
    }
}

/// An object that is being written. It enters the store when it is finished.
struct MemoryUpload<'a> {
    store: &'a MemoryStore,
    key: String,
    bytes: Vec<u8>,
}

impl Upload for MemoryUpload<'_> {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.bytes.shrink_to_fit();
        self.store.objects.write().insert(self.key, self.bytes);
        Ok(())
    }
}
