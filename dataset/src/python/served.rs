//! Several datasets on servers as one tree of keys, which our local HTTP server (the gateway)
//! serves to Python. `judge/stores.py` reads it.
//!
//! `N/objects/KEY` is an object of the dataset with the number N, and `N/folders/KEY` lists the
//! folders under that key.

use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::format::Location;
use chunkbench_storage::store::{ByteSpan, ReadableStore, Reply, SCRATCH_PREFIX, Store, child};
use parking_lot::RwLock;

use crate::Result;

/// A read-only store over a list of datasets. A dataset's number is its index in the list.
#[derive(Default)]
pub(super) struct ServedDatasets(RwLock<Vec<Location>>);

impl ServedDatasets {
    /// Adds a dataset, and returns its number.
    pub(super) fn add(&self, dataset: Location) -> usize {
        let mut datasets = self.0.write();
        datasets.push(dataset);
        datasets.len() - 1
    }
}

impl ReadableStore for ServedDatasets {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        // A default `Reply` has no size, which means that there is no such object.
        let mut parts = key.splitn(3, '/');
        let number = parts.next().and_then(|number| number.parse::<usize>().ok());
        let dataset = number.and_then(|number| self.0.read().get(number).cloned());
        let Some(Location {
            store, key: root, ..
        }) = dataset
        else {
            return Ok(Reply::default());
        };
        let wants_folders = parts.next() == Some("folders");
        let inner = parts.next();
        let key = inner.map_or(root.clone(), |inner| child(&root, inner));
        if wants_folders {
            return Ok(list_folders(&*store, &key, out));
        }
        if key.is_empty() {
            return Ok(Reply::default());
        }
        match store.read(&key, span, out) {
            // If we may not list a bucket, it answers "denied" in place of "not found". Python asks
            // for the root of a Zarr store, which is no object, so that denial means "not found".
            Err(error) if error.is_denied() && inner.is_none() => Ok(Reply::default()),
            reply => reply,
        }
    }

    fn waits_for_network(&self) -> bool {
        true
    }
}

/// Puts the names of the folders under a key into `out`, as JSON. If the store cannot be listed,
/// the reply says that there is no such object.
fn list_folders(store: &dyn Store, key: &str, out: &mut Buffer) -> Reply {
    let Ok(mut names) = store.folders(key) else {
        return Reply::default();
    };
    names.retain(|name| !name.starts_with(SCRATCH_PREFIX));
    let json = serde_json::Value::from(names).to_string();
    *out = Buffer::copy_of(json.as_bytes());
    Reply {
        size: Some(json.len() as u64),
        ..Reply::default()
    }
}
