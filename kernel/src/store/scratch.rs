//! The part of a store that a run writes to, and removes.

use std::sync::Arc;

use super::{Access, Store};
use crate::{Error, Result};

/// A prefix of our own in a store. Dropping it removes everything under the prefix.
pub(crate) struct Scratch {
    store: Arc<dyn Store>,
    key: String,
}

impl Scratch {
    /// Claims a new prefix, which also proves that the store can be written to.
    pub(crate) fn create(store: Arc<dyn Store>, run_id: &str) -> Result<Self> {
        let key = format!("chunkbench-scratch-{run_id}");
        store.put(&format!("{key}/chunkbench-scratch.json"), b"{}")?;
        Ok(Self { store, key })
    }

    /// The prefix.
    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    /// Removes it now, so that a failure can be reported.
    pub(crate) fn remove(self) -> Result<()> {
        self.store.delete(&self.key)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.store.delete(&self.key);
    }
}

/// Removes the scratch data that killed runs left in a store.
pub fn clean(address: &str, _access: Access) -> Result<()> {
    Err(Error::invalid(format!("{address}: this build cannot clean")))
}
