//! Lists and reads the objects (files) of a Zarr store, whether or not it is zipped.
//!
//! A path starts at the root of the Zarr store. A key starts at the root of the underlying store or
//! zip file.
//!
//! For example, in the bucket folder `runs/a.zarr`, the path `t/.zarray` has the key
//! `runs/a.zarr/t/.zarray`. To survey a folder is to list all that is under it, at any depth.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use chunkbench_model::shape::Dims;
use parking_lot::Mutex;

use super::capped::CappedReads;
use super::zip::ZipStore;
use crate::buffer::Buffer;
use crate::format::{Location, MemoryLimit};
use crate::store::StoredSize;
use crate::store::{ByteSpan, ListingEntry, child};
use crate::workspace::Workspace;
use crate::{Error, Result, parallel};

/// A listing of up to this many entries is cached, which saves listing each array again.
const MAX_CACHED_ENTRIES: usize = if cfg!(test) { 40 } else { 250_000 };
/// An object is copied in pieces of this size.
pub(super) const PIECE_BYTES: u64 = if cfg!(test) { 100 } else { 4 << 20 };

/// The objects of one Zarr store.
pub(super) struct StoreObjects {
    /// The underlying folder, bucket or server, and the Zarr store's key there.
    location: Location,
    /// The opened zip file, or `None` if the store is not zipped.
    zip: Option<Arc<ZipStore>>,
    /// The cached listing of the whole store, sorted by path.
    listing: OnceLock<Vec<(Box<str>, ListingEntry)>>,
    /// For a store that cannot be listed: the chunks that were found by asking for each possible
    /// key, by the array's path. `probe.rs` caches them here, since each took a request.
    pub(super) probed: Mutex<HashMap<String, ProbedObjects>>,
    /// The memory and the temporary files that reads may use, if they are limited.
    pub(super) workspace: Option<Workspace>,
}

/// The grid index and the size of each chunk or shard of an array that could not be listed.
pub(super) type ProbedObjects = Arc<Vec<(Dims, u64)>>;

/// Returns the rest of a path after `folder/`, or `None` if the path is not inside that folder. The
/// empty folder is the root, which holds every path.
pub(super) fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    if folder.is_empty() {
        Some(path)
    } else {
        path.strip_prefix(folder)?.strip_prefix('/')
    }
}

/// Returns the folders above a path, from the root down.
pub(super) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    let root = if path.is_empty() { None } else { Some("") };
    let others = path.match_indices('/').map(|(end, _)| &path[..end]);
    root.into_iter().chain(others)
}

impl StoreObjects {
    /// Opens a store. Nothing is read yet, except a zip file's directory.
    pub(super) fn open(location: &Location) -> Result<Self> {
        let mut zip = None;
        if location.zipped {
            zip = Some(Arc::new(ZipStore::open(
                location.reads.clone(),
                &location.key,
            )?));
        }
        Ok(Self {
            location: location.clone(),
            zip,
            listing: OnceLock::new(),
            probed: Mutex::default(),
            workspace: None,
        })
    }

    /// Returns the key of the object at a path.
    pub(super) fn key(&self, path: &str) -> String {
        match &self.zip {
            Some(zip) => child(&zip.root, path),
            None => child(&self.location.key, path),
        }
    }

    /// Returns the user's `--max-memory`, or no limit if no workspace was set.
    pub(super) fn memory_limit(&self) -> MemoryLimit {
        self.workspace
            .as_ref()
            .map_or(MemoryLimit::NONE, |workspace| MemoryLimit(workspace.memory))
    }

    /// Returns whether requests have a latency, so that it pays to have many in flight.
    pub(super) fn waits_for_network(&self) -> bool {
        self.location.reads.waits_for_network()
    }

    /// Returns how many threads should read objects at once.
    pub(super) fn threads(&self) -> usize {
        match &self.workspace {
            Some(workspace) if self.waits_for_network() => workspace.most_in_flight(),
            _ => parallel::threads(self.waits_for_network()),
        }
    }

    /// Returns read access by key, which refuses objects of over `most` bytes.
    pub(super) fn reads(&self, most: u64) -> CappedReads {
        CappedReads {
            store: self.location.reads.clone(),
            zip: self.zip.clone(),
            most,
        }
    }

    /// Returns where a path lies in the file system, if the store is a local folder.
    pub(super) fn on_disk(&self, path: &str) -> Option<PathBuf> {
        self.location
            .store
            .path(&self.key(path))
            .filter(|_| self.zip.is_none())
    }

    /// Returns whether there is a folder at a path, as far as that can be told without a request.
    pub(super) fn has_folder(&self, path: &str) -> bool {
        match &self.zip {
            Some(zip) => zip.files(&self.key(path)).next().is_some(),
            None => self.on_disk(path).is_some_and(|place| place.is_dir()),
        }
    }

    /// Returns the names of the folders directly inside a folder.
    pub(super) fn folders(&self, path: &str) -> Result<Vec<String>> {
        match &self.zip {
            Some(zip) => Ok(zip.folders(&self.key(path))),
            None => self.location.store.folders(&self.key(path)),
        }
    }

    /// Returns the size of all that is stored under a path.
    pub(super) fn stored(&self, path: &str) -> Result<StoredSize> {
        match &self.zip {
            Some(zip) => Ok(StoredSize {
                bytes: zip.size_under(&self.key(path)),
                objects: 1,
            }),
            None => StoredSize::of(&*self.location.store, &self.key(path)),
        }
    }

    /// Calls `visit` for every entry under a folder, at any depth, with its path from that folder.
    pub(super) fn survey(
        &self,
        folder: &str,
        visit: &mut dyn FnMut(&str, ListingEntry) -> Result<()>,
    ) -> Result<()> {
        let key = self.key(folder);
        if let Some(zip) = &self.zip {
            return zip
                .files(&key)
                .try_for_each(|(name, len)| visit(name, ListingEntry::Object(len)));
        }
        if let Some(listing) = self.listing.get() {
            // This sorts before every path inside the folder.
            let first = child(folder, "\0");
            let from = &listing[listing.partition_point(|(path, _)| **path < *first)..];
            let mut inside = from
                .iter()
                .map_while(|(path, entry)| Some((below(path, folder)?, *entry)));
            return inside.try_for_each(|(name, entry)| visit(name, entry));
        }
        let mut outcome = Ok(());
        self.location.store.survey(&key, &mut |found, entry| {
            if outcome.is_ok()
                && let Some(name) = below(found, &key)
            {
                outcome = visit(name, entry);
            }
        })?;
        outcome
    }

    /// Calls `visit` for every entry of the store, and caches the listing unless it is long.
    pub(super) fn survey_all(&self, visit: &mut dyn FnMut(&str, ListingEntry)) -> Result<()> {
        let mut cached = self.zip.is_none().then(Vec::new);
        self.survey("", &mut |path, entry| {
            visit(path, entry);
            // Give up on caching once the listing is too long.
            cached.take_if(|cached| cached.len() >= MAX_CACHED_ENTRIES);
            if let Some(cached) = &mut cached {
                cached.push((Box::<str>::from(path), entry));
            }
            Ok(())
        })?;
        if let Some(mut cached) = cached {
            cached.sort_by(|a, b| a.0.cmp(&b.0));
            let _ = self.listing.set(cached);
        }
        Ok(())
    }

    /// Passes an object to `on_piece` a piece at a time. It fails unless the object still has the
    /// `size` with which it was listed.
    pub(super) fn stream(
        &self,
        path: &str,
        size: u64,
        on_piece: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let key = self.key(path);
        let mut piece = Buffer::default();
        if let Some(zip) = &self.zip {
            return zip.stream(&key, PIECE_BYTES, on_piece);
        }
        let mut size = size;
        let mut start = 0;
        while start < size {
            let reply = self.location.reads.read(
                &key,
                &ByteSpan::Range(start..start + PIECE_BYTES),
                &mut piece,
            )?;
            // A server may keep an object compressed (`Content-Encoding`). The listing then gave
            // the compressed size, while we receive the unpacked bytes. So take the size from the
            // first reply.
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
            on_piece(&piece)?;
        }
        Ok(())
    }
}
