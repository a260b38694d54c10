//! Datasets on servers, as one tree of keys that the gateway can serve. `judge/stores.py` reads it.
//!
//! `N/objects/KEY` is an object of the dataset with the number N, and `N/folders/KEY` lists the folders under that key.

use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::format::Location;
use chunkbench_storage::store::{Read, Reply, SCRATCH_PREFIX, Span, Store, child};
use parking_lot::RwLock;

use crate::Result;

#[derive(Default)]
pub(super) struct Served(RwLock<Vec<Location>>);

impl Served {
    /// Adds a dataset, and gives its number.
    pub(super) fn add(&self, place: Location) -> usize {
        let mut places = self.0.write();
        places.push(place);
        places.len() - 1
    }
}

impl Read for Served {
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply> {
        let mut parts = key.splitn(3, '/');
        let place = parts
            .next()
            .and_then(|number| self.0.read().get(number.parse::<usize>().ok()?).cloned());
        let Some(Location {
            store, key: root, ..
        }) = place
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
            // A bucket that may not be listed denies every key that is no object, such as the root of a Zarr store.
            Err(error) if error.is_denied() && inner.is_none() => Ok(Reply::default()),
            reply => reply,
        }
    }

    fn waits(&self) -> bool {
        true
    }
}

/// The names as JSON. It is a missing object if the store cannot be listed.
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
