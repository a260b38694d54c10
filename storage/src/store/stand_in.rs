//! Lets us time reads of HDF5 files from a bucket without uploading the files. They stay in a local
//! folder, and each read also fetches as many bytes from the bucket, so it takes the bucket's time.
//!
//! The files for a timing may be only partly written. They keep long gaps in place of the missing
//! chunks, so that the chunks lie as far apart as in the real file. A disk stores those gaps for
//! free, but a bucket would have to be sent them.

use std::path::PathBuf;
use std::sync::Arc;

use super::{ByteSpan, ReadableStore, Reply, Store, Upload, child};
use crate::Result;
use crate::buffer::Buffer;

/// A store that keeps the files with one extension in a folder, and all other objects in a bucket.
pub struct StandIn {
    bucket: Arc<dyn Store>,
    folder: Arc<dyn Store>,
    /// The extension, with its dot, of the files that stay in the folder.
    suffix: String,
    /// The key of a dummy object in the bucket. Each read of a file in the folder also fetches as
    /// many bytes of this object, to take the bucket's time.
    dummy_key: String,
}

impl StandIn {
    /// Writes the dummy object under `prefix`, and returns the store. `prefix` must be our *scratch
    /// prefix*, the private folder that we later remove, in both stores. No later read may be for
    /// more than `longest_read` bytes.
    pub fn new(
        bucket: Arc<dyn Store>,
        folder: Arc<dyn Store>,
        prefix: &str,
        extension: &str,
        longest_read: u64,
    ) -> Result<Self> {
        let dummy_key = child(prefix, "ballast");
        bucket.put(&dummy_key, &vec![1; longest_read as usize])?;
        Ok(Self {
            bucket,
            folder,
            suffix: format!(".{extension}"),
            dummy_key,
        })
    }

    /// Returns the store that holds this key.
    fn holder_of(&self, key: &str) -> &dyn Store {
        if key.ends_with(&self.suffix) {
            &*self.folder
        } else {
            &*self.bucket
        }
    }
}

impl ReadableStore for StandIn {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        let reply = self.holder_of(key).read(key, span, out)?;
        if !key.ends_with(&self.suffix) {
            return Ok(reply);
        }
        let same_length = ByteSpan::Range(0..out.len() as u64);
        let fetched = self
            .bucket
            .read(&self.dummy_key, &same_length, &mut Buffer::default())?;
        Ok(Reply {
            size: reply.size,
            ..fetched
        })
    }

    fn waits_for_network(&self) -> bool {
        self.bucket.waits_for_network()
    }
}

impl Store for StandIn {
    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        self.holder_of(key).create(key)
    }

    /// Calls `visit` with the key and size of the object `key`, or else of each object under
    /// `key/`.
    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.holder_of(key).walk(key, visit)
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        self.holder_of(key).folders(key)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.holder_of(key).delete(key)
    }

    fn location(&self, key: &str) -> String {
        self.holder_of(key).location(key)
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        self.holder_of(key).path(key)
    }
}
