//! The objects of a Zarr store, in a zip or not. Paths start at the store's root.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use chunkbench_model::shape::Dims;
use parking_lot::Mutex;

use super::capped::{Capped, Source};
use super::zip::Zipped;
use crate::buffer::Buffer;
use crate::format::{Location, MemoryLimit};
use crate::store::StoredSize;
use crate::store::{Entry, Span, child};
use crate::workspace::Workspace;
use crate::{Error, Result};

/// A listing of up to this many entries is kept, which saves one for each array.
const MOST_KEPT: usize = if cfg!(test) { 40 } else { 250_000 };
/// An object is copied in pieces of this size.
pub(super) const PIECE_BYTES: u64 = if cfg!(test) { 100 } else { 4 << 20 };

pub(super) struct Objects {
    location: Location,
    zip: Option<Arc<Zipped>>,
    /// Every entry, sorted by path.
    listing: OnceLock<Vec<(Box<str>, Entry)>>,
    /// By the array's path. They are kept, since each took a request.
    pub(super) probed: Mutex<HashMap<String, Probed>>,
    /// The memory and the temporary files that reads may use, if they are limited.
    pub(super) workspace: Option<Workspace>,
}

/// The index and the size of each object of an array that could not be listed.
pub(super) type Probed = Arc<Vec<(Dims, u64)>>;

/// What follows `folder/` in a path.
pub(super) fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    if folder.is_empty() {
        Some(path)
    } else {
        path.strip_prefix(folder)?.strip_prefix('/')
    }
}

/// The folders above a path, from the root down.
pub(super) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    (!path.is_empty())
        .then_some("")
        .into_iter()
        .chain(path.match_indices('/').map(|(end, _)| &path[..end]))
}

impl Objects {
    /// Nothing is read yet, but a zip's directory.
    pub(super) fn open(location: &Location) -> Result<Self> {
        let zip = location
            .zipped
            .then(|| Zipped::open(location.reads.clone(), &location.key))
            .transpose()?;
        Ok(Self {
            location: location.clone(),
            zip: zip.map(Arc::new),
            listing: OnceLock::new(),
            probed: Mutex::default(),
            workspace: None,
        })
    }

    pub(super) fn key(&self, path: &str) -> String {
        child(
            self.zip
                .as_ref()
                .map_or(&self.location.key, |zip| zip.root()),
            path,
        )
    }

    pub(super) fn memory_limit(&self) -> MemoryLimit {
        self.workspace
            .as_ref()
            .map_or(MemoryLimit::NONE, |workspace| MemoryLimit(workspace.memory))
    }

    pub(super) fn waits(&self) -> bool {
        self.location.reads.waits()
    }

    /// The objects by their keys, each of which may have at most this many bytes.
    pub(super) fn reads(&self, most: u64) -> Capped {
        let source = self
            .zip
            .clone()
            .map_or_else(|| Source::Store(self.location.reads.clone()), Source::Zip);
        Capped { source, most }
    }

    /// A place on the disk, if the store is a folder.
    pub(super) fn on_disk(&self, path: &str) -> Option<PathBuf> {
        self.location
            .store
            .path(&self.key(path))
            .filter(|_| self.zip.is_none())
    }

    /// Whether there is a folder at a path, as far as that can be told without a request.
    pub(super) fn has_folder(&self, path: &str) -> bool {
        match &self.zip {
            Some(zip) => zip.files(&self.key(path)).next().is_some(),
            None => self.on_disk(path).is_some_and(|place| place.is_dir()),
        }
    }

    pub(super) fn folders(&self, path: &str) -> Result<Vec<String>> {
        match &self.zip {
            Some(zip) => Ok(zip.folders(&self.key(path))),
            None => self.location.store.folders(&self.key(path)),
        }
    }

    pub(super) fn stored(&self, path: &str) -> Result<StoredSize> {
        match &self.zip {
            Some(zip) => Ok(StoredSize {
                bytes: zip.size_under(&self.key(path)),
                objects: 1,
            }),
            None => StoredSize::of(&*self.location.store, &self.key(path)),
        }
    }

    /// Shows all that is under a folder, by its path from there.
    pub(super) fn survey(
        &self,
        folder: &str,
        visit: &mut dyn FnMut(&str, Entry) -> Result<()>,
    ) -> Result<()> {
        let key = self.key(folder);
        if let Some(zip) = &self.zip {
            return zip
                .files(&key)
                .try_for_each(|(name, len)| visit(name, Entry::Object(len)));
        }
        if let Some(listing) = self.listing.get() {
            let first = child(folder, "\0");
            let from = &listing[listing.partition_point(|(path, _)| **path < *first)..];
            let mut inside = from
                .iter()
                .map_while(|(path, entry)| Some((below(path, folder)?, *entry)));
            return inside.try_for_each(|(name, entry)| visit(name, entry));
        }
        let mut outcome = Ok(());
        self.location.store.survey(&key, &mut |found, entry| {
            if let Some(name) = below(found, &key).filter(|_| outcome.is_ok()) {
                outcome = visit(name, entry);
            }
        })?;
        outcome
    }

    /// Shows all that is in the store, and keeps the listing for later surveys unless it is long.
    pub(super) fn survey_all(&self, visit: &mut dyn FnMut(&str, Entry)) -> Result<()> {
        let mut kept = self.zip.is_none().then(Vec::new);
        self.survey("", &mut |path, entry| {
            visit(path, entry);
            kept.take_if(|kept| kept.len() >= MOST_KEPT);
            if let Some(kept) = &mut kept {
                kept.push((Box::<str>::from(path), entry));
            }
            Ok(())
        })?;
        if let Some(mut kept) = kept {
            kept.sort_by(|a, b| a.0.cmp(&b.0));
            let _ = self.listing.set(kept);
        }
        Ok(())
    }

    /// Shows an object a piece at a time. It must still have the size with which it was listed.
    pub(super) fn stream(
        &self,
        path: &str,
        size: u64,
        take: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (key, mut piece) = (self.key(path), Buffer::default());
        if let Some(zip) = &self.zip {
            return zip.stream(&key, PIECE_BYTES, take);
        }
        let mut size = size;
        let mut start = 0;
        while start < size {
            let reply = self.location.reads.read(
                &key,
                &Span::Range(start..start + PIECE_BYTES),
                &mut piece,
            )?;
            // A listing gives the size of an object as the server has compressed it.
            if start == 0 && reply.encoding.is_some() {
                size = reply.size.unwrap_or(size);
            }
            if reply.size != Some(size) {
                return Err(
                    Error::invalid(format!("{path} changed while it was copied"))
                        .with_fix("wait until nothing writes to the store, and try again"),
                );
            }
            start += PIECE_BYTES;
            take(&piece)?;
        }
        Ok(())
    }
}
