//! Reading a Zarr store's objects, and refusing any that is far too large for a chunk or for metadata.

use std::sync::Arc;

use super::zip::Zipped;
use crate::Result;
use crate::buffer::Buffer;
use crate::store::{Read, Reply, Span, check_size};

pub(super) enum Source {
    Zip(Arc<Zipped>),
    Store(Arc<dyn Read>),
}

/// Refuses to hold an object of over `most` bytes in memory.
pub(super) struct Capped {
    pub(super) source: Source,
    pub(super) most: u64,
}

impl Read for Capped {
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply> {
        match &self.source {
            Source::Zip(zip) => check_size(key, zip.unpacked_len(key, span), self.most)
                .and_then(|()| zip.read(key, span, out)),
            Source::Store(store) if span.is_whole() => {
                let most = if let Span::AtMost(most) = span {
                    self.most.min(*most)
                } else {
                    self.most
                };
                let reply = store.read(key, &Span::AtMost(most), out)?;
                check_size(key, reply.size, self.most).map(|()| reply)
            }
            Source::Store(store) => store.read(key, span, out),
        }
    }

    fn waits(&self) -> bool {
        match &self.source {
            Source::Zip(zip) => zip.waits(),
            Source::Store(store) => store.waits(),
        }
    }
}
