//! Reads a Zarr store's objects with a limit on their size, so that a damaged store cannot fill the
//! memory with one huge chunk or metadata file.
//!
//! An object is what one key holds, such as a file in a folder.

use std::sync::Arc;

use super::zip::ZipStore;
use crate::Result;
use crate::buffer::Buffer;
use crate::store::{ByteSpan, ReadableStore, Reply, check_size};

/// Read access that refuses to hold an object of over `most` bytes in memory.
pub(super) struct CappedReads {
    /// The folder, bucket or server that is read.
    pub(super) store: Arc<dyn ReadableStore>,
    /// The zip file in `store` that holds the objects, if the Zarr store is zipped.
    pub(super) zip: Option<Arc<ZipStore>>,
    /// The most bytes that an object may have if it is read whole. A read of a byte range is not
    /// limited, unless a compressed zip entry must be unpacked whole for it.
    pub(super) most: u64,
}

impl ReadableStore for CappedReads {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        if let Some(zip) = &self.zip {
            check_size(key, zip.unpacked_len(key, span), self.most)?;
            return zip.read(key, span, out);
        }
        if !span.is_whole() {
            return self.store.read(key, span, out);
        }
        let most = match span {
            ByteSpan::AtMost(asked) => self.most.min(*asked),
            _ => self.most,
        };
        let reply = self.store.read(key, &ByteSpan::AtMost(most), out)?;
        check_size(key, reply.size, self.most)?;
        Ok(reply)
    }

    fn waits_for_network(&self) -> bool {
        self.store.waits_for_network()
    }
}
