//! Counts the objects and the bytes that a dataset takes up in a store.

use super::Store;
use crate::{Error, Result};

/// A number of objects, and their size together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct StoredSize {
    /// The size of all the objects together.
    pub bytes: u64,
    /// The number of objects.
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

    /// Measures the object `key`, or else all objects under `key/`.
    pub fn of(store: &dyn Store, key: &str) -> Result<Self> {
        let mut stored = Self::default();
        store.walk(key, &mut |_, size| stored.add(size))?;
        Ok(stored)
    }

    /// Handles an error from measuring. If the store denied the listing, this returns zeros, which
    /// stand for an unknown size. Any other error is passed on.
    pub fn unknown_if_denied(error: Error) -> Result<Self> {
        if error.is_denied() {
            Ok(Self::default())
        } else {
            Err(error)
        }
    }
}
