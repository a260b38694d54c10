//! Stores for writing a dataset where others may write too. Any later process can tell which
//! objects one attempt wrote, and so removes only those.
//!
//! An *attempt* is one try at writing a dataset, which several processes may carry on in turn.
//!
//! | Store | The proof that an object is ours |
//! |---|---|
//! | a folder | its name and its inode are in a list that we extend as we create it |
//! | a bucket | it carries a tag made of the attempt and its key, which any write by another drops |
//! | a bucket that keeps no tags | we left a receipt for its key and its checksum before we wrote it |
//!
//! A *tag* is a word in an object's metadata. A *receipt* is an empty object whose name is made of
//! another object's key and checksum. The lists and receipts lie in the attempt's *scratch prefix*,
//! a private folder in the store.

mod files;
mod objects;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use chunkbench_model::random::digest;

use super::Store;
use super::StoredSize;
use crate::{Error, Result};

pub use files::OwnedFiles;
pub use objects::OwnedObjects;

/// The folder in the scratch prefix that holds the lists or the receipts.
const PROOF_FOLDER: &str = "written";

/// A store that records what is written through it.
pub trait OwnedStore: Store {
    /// Measures the dataset's objects that the attempt wrote. `on_foreign` gets the key of each
    /// other object.
    fn count_own(&self, on_foreign: &mut dyn FnMut(&str)) -> Result<StoredSize>;

    /// Removes the objects that the attempt wrote, and returns their size. `on_foreign` gets the
    /// key of each other object, which stays.
    fn remove_own(&self, on_foreign: &mut dyn FnMut(&str)) -> Result<StoredSize>;
}

/// A fingerprint of a set of keys: their hashes, added up in any order. Two sets with the same sum
/// are taken to be equal. One listing can thus show that all objects are ours, with no check of
/// each.
#[derive(Default)]
struct KeySum(AtomicU64);

impl KeySum {
    fn add(&self, key: &str) {
        self.0.fetch_add(digest(key), Relaxed);
    }

    fn equals(&self, other: &Self) -> bool {
        self.0.load(Relaxed) == other.0.load(Relaxed)
    }

    fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}

/// Returns the error for [`Store::delete`], which could remove what others wrote.
fn no_deleting_by_prefix() -> Error {
    Error::invalid("an unfinished dataset is removed object by object")
}
