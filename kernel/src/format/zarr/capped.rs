//! A Zarr store's objects, but for those that are far too large to be what their names say.

use std::sync::Arc;

use chunkbench_report::units;

use super::zip::Zipped;
use crate::buffer::Buffer;
use crate::store::{Read, Reply, Span};
use crate::{Error, Result};

pub(super) enum Objects {
    Zip(Arc<Zipped>),
    Folder(Arc<dyn Read>),
    Other(Arc<dyn Read>),
}

/// Refuses to hold an object of over `most` bytes in memory.
pub(super) struct Capped {
    pub(super) objects: Objects,
    pub(super) most: u64,
}

impl Read for Capped {
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply> {
        let check = |size: Option<u64>| match size.filter(|&size| size > self.most) {
            Some(size) => {
                let (size, most) = (units::size(size), units::size(self.most));
                Err(Error::invalid(format!("{key} is corrupt: it holds {size}, over the limit of {most}"))
                    .with_fix("restore it from a good copy"))
            }
            None => Ok(()),
        };
        match &self.objects {
            Objects::Zip(zip) => check(zip.unpacked_len(key, span)).and_then(|()| zip.read(key, span, out)),
            // In a folder, asking for a range costs nothing.
            Objects::Folder(store) if *span == Span::Whole => {
                let reply = store.read(key, &Span::Range(0..self.most), out)?;
                check(reply.size).map(|()| reply)
            }
            Objects::Folder(store) | Objects::Other(store) => store.read(key, span, out),
        }
    }

    fn waits(&self) -> bool {
        match &self.objects {
            Objects::Zip(zip) => zip.waits(),
            Objects::Folder(store) | Objects::Other(store) => store.waits(),
        }
    }
}
