//! The room that something takes up in a store.

use super::Store;
use crate::{Error, Result};

/// A number of objects, and their size together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct StoredSize {
    pub bytes: u64,
    pub objects: u64,
}

impl std::ops::AddAssign for StoredSize {
    fn add_assign(&mut self, more: Self) {
        self.bytes += more.bytes;
        self.objects += more.objects;
    }
}

impl StoredSize {
    /// Counts one more object of this size.
    pub fn add(&mut self, bytes: u64) {
        self.objects += 1;
        self.bytes += bytes;
    }

    /// The object `key`, or those under it.
    pub fn of(store: &dyn Store, key: &str) -> Result<Self> {
        let mut stored = Self::default();
        store.walk(key, &mut |_, size| stored.add(size))?;
        Ok(stored)
    }

    /// Zeros, which stand for an unknown size, in place of a store's refusal to be listed.
    pub fn unless_denied(error: Error) -> Result<Self> {
        if error.is_denied() {
            Ok(Self::default())
        } else {
            Err(error)
        }
    }
}
