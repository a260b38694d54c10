//! A read-only wrapper of INPUT's store that caches metadata for `inspect`.
//!
//! The formats ask for metadata piece by piece, and on S3 each piece would be a round trip. So a
//! remote file is fetched in blocks, and the JSON *documents* of a Zarr store are fetched
//! beforehand. *Consolidated metadata*, a copy of all documents in one file, saves those requests.
//!
//! A store *waits* if its requests have a latency, as those of S3 do. Blocks and documents are
//! fetched into the cache only from such a store.
//!
//! INPUT is the dataset that the user names on the command line. A *block* here is a range of 64
//! KiB of a file.

use std::collections::HashMap;
use std::collections::hash_map;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::units::KIB;
use chunkbench_storage::array::Fetcher;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::store::{
    self, ByteSpan, ReadableStore, Reply, Store, StoredSize, Upload, child,
};
use chunkbench_storage::workspace::DEFAULT_MERGE_GAP;
use parking_lot::Mutex;
use rayon::iter::{IntoParallelRefIterator, ParallelIterator};

use super::listing::{StoreListing, consolidated, is_document};
use crate::{Error, Result};

/// The size of the blocks in which a remote file is cached. A longer read bypasses the cache.
const BLOCK_BYTES: u64 = 64 * KIB;
/// The cache of blocks is emptied when it holds this many.
const MAX_BLOCKS: usize = 1024;
/// How many documents are fetched at once.
const IN_FLIGHT: usize = 16;
/// The error message for any attempt to write.
const READ_ONLY: &str = "an inspection never changes INPUT";

/// Whether a Zarr group has consolidated metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Consolidation {
    Missing,
    /// The consolidated metadata lacks some of the store's arrays or groups.
    Stale,
    Complete,
}

/// The cached data, which depends on whether INPUT is one file or a tree of objects.
enum Content {
    /// One file, such as HDF5 or a zip.
    File {
        size: u64,
        /// The blocks that were fetched, by their offset.
        blocks: Mutex<HashMap<u64, Vec<u8>>>,
        /// The byte range of every read so far.
        reads: Mutex<Vec<Range<u64>>>,
    },
    /// A Zarr store.
    Tree {
        /// `None` if the store cannot be listed and has no consolidated metadata.
        listing: Option<StoreListing>,
        /// The documents by their keys, with `None` for a key that is known not to exist.
        documents: Mutex<HashMap<String, Option<Vec<u8>>>>,
    },
}

/// A store that answers requests for metadata from memory where it can, and refuses all writes.
pub(super) struct MetadataCache {
    store: Arc<dyn Store>,
    content: Content,
    /// The state of INPUT's consolidated metadata. It is `Missing` if INPUT is one file.
    pub(super) consolidation: Consolidation,
}

/// Turns an error of denied access into `None`. A public bucket may deny everything except reading
/// its objects.
fn unless_denied<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_denied() => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl MetadataCache {
    /// Wraps a store in which `key` is a file or the root of a Zarr store. For a Zarr store, this
    /// lists the folder `path` under `key`, and fetches its documents.
    ///
    /// It also reads the consolidated metadata, and compares it with the listing to see whether it
    /// is complete.
    pub(super) fn new(store: Arc<dyn Store>, key: &str, path: &str) -> Result<Self> {
        // Reading one byte shows whether `key` is a file, and how large it is.
        let probed =
            unless_denied(store.read(key, &ByteSpan::Range(0..1), &mut Buffer::default()))?;
        if let Some(size) = probed.and_then(|reply| reply.size) {
            let content = Content::File {
                size,
                blocks: Mutex::default(),
                reads: Mutex::default(),
            };
            return Ok(Self {
                store,
                content,
                consolidation: Consolidation::Missing,
            });
        }
        // The documents in the consolidated metadata, or `None` if there is none.
        let known = consolidated(&*store, key)?;
        let root = child(key, path);
        let mut listing = unless_denied(StoreListing::of(&*store, &root))?;
        if listing.is_none()
            && let Some(known) = &known
        {
            listing = Some(StoreListing::of_names(&root, known.keys().cloned()));
        }

        // The documents that are in the listing, but not in the consolidated metadata.
        let listed = listing.iter().flat_map(|listing| &listing.documents);
        let is_known = |key: &String| known.as_ref().is_some_and(|known| known.contains_key(key));
        let lacking: Vec<&String> = listed
            .filter(|key| !key.ends_with(".zmetadata") && !is_known(key))
            .collect();
        // A missing `.zattrs` hides no array or group, so it does not make the metadata stale.
        let consolidation = match known {
            None => Consolidation::Missing,
            Some(_) if lacking.iter().any(|key| !key.ends_with(".zattrs")) => Consolidation::Stale,
            Some(_) => Consolidation::Complete,
        };
        let mut documents: HashMap<_, _> = known
            .into_iter()
            .flatten()
            .map(|(key, bytes)| (key, Some(bytes)))
            .collect();
        if store.waits_for_network() {
            let fetch = |key: &&String| {
                let document = store.get(key)?.map(|bytes| bytes.to_vec());
                Ok(((*key).clone(), document))
            };
            let pool = Fetcher::pool(IN_FLIGHT)?;
            let fetched: Result<Vec<_>> = pool.install(|| lacking.par_iter().map(fetch).collect());
            documents.extend(fetched?);
        }
        Ok(Self {
            store,
            content: Content::Tree {
                listing,
                documents: Mutex::new(documents),
            },
            consolidation,
        })
    }

    /// Returns the size of INPUT, if it is one file.
    pub(super) fn file_size(&self) -> Option<u64> {
        if let Content::File { size, .. } = self.content {
            Some(size)
        } else {
            None
        }
    }

    /// Returns the total size of the objects under a folder, if INPUT is a tree that could be
    /// listed.
    pub(super) fn stored(&self, folder: &str) -> Option<StoredSize> {
        match &self.content {
            Content::Tree { listing, .. } => listing.as_ref()?.stored(folder),
            Content::File { .. } => None,
        }
    }

    /// Counts the places in the file that were read so far. Reads that are close enough to share a
    /// request are one place.
    ///
    /// `inspect` reads only metadata, so this tells how scattered the file's metadata is. The count
    /// is 0 for a Zarr store.
    pub(super) fn places_read(&self) -> u64 {
        let Content::File { reads, .. } = &self.content else {
            return 0;
        };
        let mut reads = reads.lock();
        reads.sort_by_key(|range| range.start);
        let mut places = 0;
        // The last offset at which a read would still belong to the current place.
        let mut reach = None;
        for range in reads.iter() {
            if reach.is_none_or(|reach| range.start > reach) {
                places += 1;
            }
            reach = reach.max(Some(range.end.saturating_add(DEFAULT_MERGE_GAP)));
        }
        places
    }

    /// Reads a short range of the file from the cached blocks, and fetches those that are missing.
    ///
    /// A full cache is emptied first.
    fn read_blocks(
        &self,
        key: &str,
        range: &Range<u64>,
        blocks: &mut HashMap<u64, Vec<u8>>,
    ) -> Result<Vec<u8>> {
        if blocks.len() >= MAX_BLOCKS {
            blocks.clear();
        }
        let mut bytes = Vec::new();
        for number in range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES) {
            let start = number * BLOCK_BYTES;
            if let hash_map::Entry::Vacant(slot) = blocks.entry(start) {
                let mut block = Buffer::default();
                self.store.read(
                    key,
                    &ByteSpan::Range(start..start + BLOCK_BYTES),
                    &mut block,
                )?;
                slot.insert(block.to_vec());
            }
            let wanted = ByteSpan::Range(range.start.saturating_sub(start)..range.end - start);
            bytes.extend(cut(&blocks[&start], &wanted));
        }
        Ok(bytes)
    }
}

/// Returns the part of `bytes` that a span covers.
fn cut<'a>(bytes: &'a [u8], span: &ByteSpan) -> &'a [u8] {
    let range = span.clip(bytes.len() as u64);
    &bytes[range.start as usize..range.end as usize]
}

impl ReadableStore for MetadataCache {
    /// Reads from the cache where it can, and otherwise from the store. In a single file, each read
    /// is also logged for [`MetadataCache::places_read`].
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        let size = match &self.content {
            Content::File {
                size,
                blocks,
                reads,
            } => {
                let range = span.clip(*size);
                reads.lock().push(range.clone());
                if !self.waits_for_network() || range.end - range.start > BLOCK_BYTES {
                    return self.store.read(key, span, out);
                }
                let bytes = self.read_blocks(key, &range, &mut blocks.lock())?;
                *out = Buffer::copy_of(&bytes);
                Some(*size)
            }
            Content::Tree { listing, documents } if is_document(key) => {
                // A document that the listing lacks does not exist, even if the consolidated
                // metadata has it. A reply without a size says so.
                let is_absent = listing
                    .as_ref()
                    .is_some_and(|listing| listing.covers(key) && !listing.documents.contains(key));
                if is_absent {
                    *out = Buffer::copy_of(&[]);
                    return Ok(Reply::default());
                }
                let mut documents = documents.lock();
                if !documents.contains_key(key) {
                    if !self.waits_for_network() {
                        return self.store.read(key, span, out);
                    }
                    let fetched = self.store.get(key)?.map(|bytes| bytes.to_vec());
                    documents.insert(key.to_owned(), fetched);
                }
                let document = documents[key].as_deref();
                *out = Buffer::copy_of(cut(document.unwrap_or_default(), span));
                document.map(|bytes| bytes.len() as u64)
            }
            Content::Tree { .. } => return self.store.read(key, span, out),
        };
        Ok(Reply {
            size,
            ..Reply::default()
        })
    }

    fn waits_for_network(&self) -> bool {
        self.store.waits_for_network()
    }
}

impl Store for MetadataCache {
    fn create(&self, _: &str) -> Result<Box<dyn Upload + '_>> {
        Err(Error::invalid(READ_ONLY))
    }

    fn delete(&self, _: &str) -> Result<()> {
        Err(Error::invalid(READ_ONLY))
    }

    /// Calls `visit` with the key and size of the object `key`, or else of each object under
    /// `key/`.
    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.store.walk(key, visit)
    }

    /// Visits every object under `key`, and also folders and anything that cannot be read.
    fn survey(&self, key: &str, visit: &mut dyn FnMut(&str, store::ListingEntry)) -> Result<()> {
        self.store.survey(key, visit)
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        match &self.content {
            Content::Tree {
                listing: Some(listing),
                ..
            } if listing.covers(key) => Ok(listing.folders(key)),
            _ => self.store.folders(key),
        }
    }

    fn location(&self, key: &str) -> String {
        self.store.location(key)
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        self.store.path(key)
    }
}
