//! INPUT's store as an inspection sees it. The formats ask for metadata piece by piece, and on S3
//! each piece would be a round trip, so most are answered from memory.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::units::KIB;
use chunkbench_storage::array::Fetcher;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::store::{Read, Reply, Span, Store, Upload, child};
use chunkbench_storage::workspace::DEFAULT_MERGE_GAP;
use parking_lot::Mutex;
use rayon::iter::{IntoParallelRefIterator, ParallelIterator};

use super::listing::{Listing, consolidated, is_document};
use crate::{Error, Result};

/// A small read of a remote file brings the block around it.
const BLOCK_BYTES: u64 = 64 * KIB;
const MAX_BLOCKS: usize = 1024;
const IN_FLIGHT: usize = 16;

/// Whether a Zarr group has consolidated metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Consolidation {
    #[default]
    Missing,
    /// It lacks some of the store's arrays or groups.
    Stale,
    Whole,
}

enum Content {
    /// HDF5, or a zip.
    File {
        size: u64,
        blocks: Mutex<HashMap<u64, Vec<u8>>>,
        reads: Mutex<Vec<Range<u64>>>,
    },
    Tree {
        listing: Option<Listing>,
        documents: Mutex<HashMap<String, Option<Vec<u8>>>>,
    },
}

pub(super) struct View {
    store: Arc<dyn Store>,
    content: Content,
    pub(super) consolidation: Consolidation,
}

/// `None` if the store refuses, as a public bucket may for all but reading its objects.
fn unless_denied<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_denied() => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl View {
    /// A view of the file or Zarr root `key`. Of a Zarr store, it lists the folder `path`.
    pub(super) fn new(store: Arc<dyn Store>, key: &str, path: &str) -> Result<Self> {
        let probed = unless_denied(store.read(key, &Span::Range(0..1), &mut Buffer::default()))?;
        if let Some(size) = probed.and_then(|reply| reply.size) {
            let content = Content::File {
                size,
                blocks: Mutex::default(),
                reads: Mutex::default(),
            };
            return Ok(Self {
                store,
                content,
                consolidation: Consolidation::default(),
            });
        }
        let (known, root) = (consolidated(&*store, key)?, child(key, path));
        let listing = unless_denied(Listing::of(&*store, &root))?
            .or_else(|| Some(Listing::of_names(&root, known.as_ref()?.keys().cloned())));
        let listed = listing.iter().flat_map(|listing| &listing.documents);
        let lacking: Vec<&String> = listed
            .filter(|key| {
                !key.ends_with(".zmetadata")
                    && !known.as_ref().is_some_and(|known| known.contains_key(*key))
            })
            .collect();
        let consolidation = match known {
            None => Consolidation::Missing,
            Some(_) if lacking.iter().any(|key| !key.ends_with(".zattrs")) => Consolidation::Stale,
            Some(_) => Consolidation::Whole,
        };
        let mut documents: HashMap<_, _> = known
            .into_iter()
            .flatten()
            .map(|(key, bytes)| (key, Some(bytes)))
            .collect();
        if store.waits() {
            let fetch =
                |key: &&String| Ok(((*key).clone(), store.get(key)?.map(|bytes| bytes.to_vec())));
            documents.extend(
                Fetcher::pool(IN_FLIGHT)?
                    .install(|| lacking.par_iter().map(fetch).collect::<Result<Vec<_>>>())?,
            );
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

    /// The size of INPUT, if it is one file.
    pub(super) fn file_size(&self) -> Option<u64> {
        if let Content::File { size, .. } = self.content {
            Some(size)
        } else {
            None
        }
    }

    pub(super) fn listing(&self) -> Option<&Listing> {
        if let Content::Tree { listing, .. } = &self.content {
            listing.as_ref()
        } else {
            None
        }
    }

    /// In how many places of the file there were reads so far, too far apart to share a request.
    pub(super) fn places_read(&self) -> u64 {
        let Content::File { reads, .. } = &self.content else {
            return 0;
        };
        let (mut reads, mut places, mut reach) = (reads.lock(), 0, None);
        reads.sort_by_key(|range| range.start);
        for range in reads.iter() {
            places += u64::from(reach.is_none_or(|reach| range.start > reach));
            reach = reach.max(Some(range.end.saturating_add(DEFAULT_MERGE_GAP)));
        }
        places
    }

    /// A short range of the file, from the blocks that hold it.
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
        for start in (range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES))
            .map(|block| block * BLOCK_BYTES)
        {
            if let std::collections::hash_map::Entry::Vacant(slot) = blocks.entry(start) {
                let mut block = Buffer::default();
                self.store
                    .read(key, &Span::Range(start..start + BLOCK_BYTES), &mut block)?;
                slot.insert(block.to_vec());
            }
            let wanted = Span::Range(range.start.saturating_sub(start)..range.end - start);
            bytes.extend(cut(&blocks[&start], &wanted));
        }
        Ok(bytes)
    }
}

fn cut<'a>(bytes: &'a [u8], span: &Span) -> &'a [u8] {
    let range = span.clip(bytes.len() as u64);
    &bytes[range.start as usize..range.end as usize]
}

impl Read for View {
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply> {
        let size = match &self.content {
            Content::File {
                size,
                blocks,
                reads,
            } => {
                let range = span.clip(*size);
                reads.lock().push(range.clone());
                if !self.waits() || range.end - range.start > BLOCK_BYTES {
                    return self.store.read(key, span, out);
                }
                *out = Buffer::copy_of(&self.read_blocks(key, &range, &mut blocks.lock())?);
                Some(*size)
            }
            Content::Tree { listing, documents } if is_document(key) => {
                let absent = listing
                    .as_ref()
                    .is_some_and(|all| all.covers(key) && !all.documents.contains(key));
                let mut documents = documents.lock();
                if !absent && !documents.contains_key(key) {
                    if !self.waits() {
                        return self.store.read(key, span, out);
                    }
                    documents.insert(
                        key.to_owned(),
                        self.store.get(key)?.map(|bytes| bytes.to_vec()),
                    );
                }
                let document = documents
                    .get(key)
                    .and_then(Option::as_deref)
                    .filter(|_| !absent);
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

    fn waits(&self) -> bool {
        self.store.waits()
    }
}

fn read_only() -> Error {
    Error::invalid("an inspection never changes INPUT")
}

impl Store for View {
    fn create(&self, _: &str) -> Result<Box<dyn Upload + '_>> {
        Err(read_only())
    }

    fn delete(&self, _: &str) -> Result<()> {
        Err(read_only())
    }

    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.store.walk(key, visit)
    }

    fn survey(
        &self,
        key: &str,
        visit: &mut dyn FnMut(&str, chunkbench_storage::store::Entry),
    ) -> Result<()> {
        self.store.survey(key, visit)
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        let listing = self.listing().filter(|listing| listing.covers(key));
        listing.map_or_else(
            || self.store.folders(key),
            |listing| Ok(listing.folders(key)),
        )
    }

    fn location(&self, key: &str) -> String {
        self.store.location(key)
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        self.store.path(key)
    }
}
