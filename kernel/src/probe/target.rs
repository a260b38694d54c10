//! Finds or writes the object that `probe` reads.
//!
//! A **prefix** is a place in a bucket, like a folder. A **scratch** object is one of ours, which we
//! remove again.

use std::sync::Arc;
use std::time::Instant;

use chunkbench_model::random::hash;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units::{MIB, size};
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::store::{self, Access, ByteSpan, Metered, Scratch, Store, child};

use super::{LEAST_STREAM_BYTES, MOST_STREAM_BYTES};
use crate::measure::new_run_id;
use crate::{Error, Result, Stop};

/// The size of the first scratch object, whose upload shows how large the real one can be.
const FIRST_UPLOAD_BYTES: u64 = MIB;
/// The seconds that uploading the real one should take at most.
const UPLOAD_S: f64 = 3.0;
/// The objects that show a prefix to be a Zarr store, or a part of one.
const ZARR_METADATA: [&str; 3] = ["zarr.json", ".zgroup", ".zarray"];

/// The object that is read.
pub(super) struct Target {
    /// The object's store, which counts the reads.
    pub(super) reads: Metered,
    pub(super) key: String,
    pub(super) size: u64,
    pub(super) stop: Stop,
    /// The prefix that holds the object, if we wrote it.
    scratch: Option<Scratch>,
}

/// Returns the size of an object, or `None` if there is none.
fn size_of(store: &dyn Store, key: &str) -> Result<Option<u64>> {
    let reply = store.read(key, &ByteSpan::Range(0..1), &mut Buffer::default())?;
    Ok(reply.size)
}

/// Returns bytes that nothing on the way can compress.
fn noise(bytes: u64) -> Vec<u8> {
    let words = (0..bytes / 8).map(|position| hash(0, position));
    words.flat_map(u64::to_le_bytes).collect()
}

impl Target {
    /// Takes the object at `url`, or else writes a scratch object under it.
    pub(super) fn open(url: &StoreUrl, access: Access, stop: &Stop) -> Result<Self> {
        let name = url.safe_name("that URL");
        if !url.is_remote() {
            return Err(Error::invalid(format!("{name} is not on a server"))
                .with_fix("give an s3://, gs://, az:// or https:// URL"));
        }
        let (parent, key) = url.split();
        if !key.is_empty() && !url.as_str().ends_with('/') {
            let store = store::open(&parent, access, stop)?;
            match size_of(&*store, key)? {
                Some(bytes) if bytes < LEAST_STREAM_BYTES => {
                    return Err(Error::invalid(format!(
                        "{name} has only {}, which is too little to show a bandwidth",
                        size(bytes)
                    ))
                    .with_fix("name an object of several MiB, or a prefix that you may write to"));
                }
                Some(bytes) => return Ok(Self::new(store, key.to_owned(), bytes, stop)),
                None => {}
            }
        }
        if store::check_writable(url).is_err() || access.anonymous {
            return Err(Error::invalid(format!(
                "there is no object at {name}, and none can be written there"
            ))
            .with_fix("name one large file, chunk or shard on that server"));
        }
        Self::write_scratch(url, access, stop)
    }

    fn new(store: Arc<dyn Store>, key: String, size: u64, stop: &Stop) -> Self {
        Self {
            reads: Metered::new(store, stop.clone()),
            key,
            size,
            stop: stop.clone(),
            scratch: None,
        }
    }

    /// Writes as large an object under the prefix `url` as can be uploaded quickly.
    fn write_scratch(url: &StoreUrl, access: Access, stop: &Stop) -> Result<Self> {
        let store = store::open(url, access, stop)?;
        for key in ZARR_METADATA {
            if size_of(&*store, key)?.is_some() {
                let name = url.safe_name("that URL");
                return Err(Error::invalid(format!(
                    "{name} is a Zarr store, and nothing is ever written into a dataset"
                ))
                .with_fix("name one of its large chunks or shards, or a prefix outside it"));
            }
        }
        let scratch = Scratch::create(store.clone(), &new_run_id()).map_err(|error| {
            if error.is_denied() {
                error.with_fix("name a large object instead, which is only read")
            } else {
                error
            }
        })?;
        let key = child(scratch.key(), "probe");
        let started = Instant::now();
        store.put(&key, &noise(FIRST_UPLOAD_BYTES))?;
        let affordable = (UPLOAD_S / started.elapsed().as_secs_f64()) as u64;
        let bytes = affordable
            .saturating_mul(FIRST_UPLOAD_BYTES)
            .clamp(FIRST_UPLOAD_BYTES, MOST_STREAM_BYTES);
        if bytes > FIRST_UPLOAD_BYTES {
            store.put(&key, &noise(bytes))?;
        }
        Ok(Self {
            scratch: Some(scratch),
            ..Self::new(store, key, bytes, stop)
        })
    }

    /// Returns whether the object is one that we wrote.
    pub(super) fn is_scratch(&self) -> bool {
        self.scratch.is_some()
    }

    /// Removes the object if we wrote it. Dropping does so too, but cannot report a failure.
    pub(super) fn close(self) -> Result<()> {
        self.scratch.map_or(Ok(()), Scratch::remove)
    }
}
