//! Writing a dataset where others may write too, so that any later process can tell which objects one attempt wrote.
//!
//! | Store | The proof that an object is ours |
//! |---|---|
//! | a folder | its name and its inode are in a list that we extend as we create it |
//! | a bucket | it carries a tag made of the attempt and its key, which any write by another drops |
//! | a bucket that keeps no tags | we left a receipt for its key and its checksum before we wrote it |
//!
//! The lists and receipts lie in the attempt's scratch prefix.

mod files;
mod objects;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use chunkbench_model::random::digest;

use super::Store;
use super::StoredSize;
use crate::{Error, Result};

pub use files::OwnedFiles;
pub use objects::OwnedObjects;

/// In the scratch prefix, the folder of the lists or the receipts.
const WRITTEN: &str = "written";

/// A store that notes what is written through it. Both methods show the key of each object that is not ours.
pub trait Owned: Store {
    fn count_own(&self, foreign: &mut dyn FnMut(&str)) -> Result<StoredSize>;

    fn remove_own(&self, foreign: &mut dyn FnMut(&str)) -> Result<StoredSize>;
}

/// A sum over the keys that this process knows to be ours. If a listing has the same sum, it holds no other key, and no
/// object need be looked at.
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

fn no_deleting_by_prefix() -> Error {
    Error::invalid("an unfinished dataset is removed object by object")
}
