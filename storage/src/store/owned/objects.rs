//! Tracks which objects in a bucket one attempt at writing a dataset has written, so that only
//! those are ever replaced or removed.
//!
//! Each object gets a *tag* in its metadata that names the attempt. On a server that drops tags, we
//! first write a *receipt*: an empty object in the scratch prefix whose name is made of the
//! object's key and checksum.

use std::sync::{Arc, OnceLock};

use chunkbench_model::random::{digest, hash};
use chunkbench_model::units::MIB;
use parking_lot::Mutex;

use super::{KeySum, Owned, StoredSize, WRITTEN, no_deleting_by_prefix};
use crate::buffer::Buffer;
use crate::store::bucket::{
    Bucket, BucketUpload, ListedObject, PartMemory, UploadOptions, WriteMode,
};
use crate::store::scratch::random_id;
use crate::store::{Read, Reply, Span, Store, Upload, child, each_piece};
use crate::{Error, ErrorKind, Result, parallel};

/// The folder in the scratch prefix that holds the records of unfinished uploads.
const UPLOADS: &str = "uploads";
/// The name and the contents of the object that tests what the server can do.
const PROBE: &str = "probe";
/// The object among the receipts that tells later processes that receipts are in use.
const RECEIPTS_IN_USE: &str = "in-use";
/// How many objects are checked before those that are ours are removed. It is small, since no
/// server can make a removal depend on a tag, and another writer could replace an object in
/// between.
const CHECKED_AT_ONCE: usize = 64;

/// Who wrote the object at a key.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    /// There is no such object.
    Nobody,
    /// This attempt.
    Us,
    /// Someone else.
    Another,
}

/// The features that a test has shown the server to have.
#[derive(Clone, Copy)]
struct ServerAbilities {
    /// Whether it refuses a conditional write to a key that is taken.
    honours_conditions: bool,
    /// Whether it stores an object's metadata.
    keeps_tags: bool,
}

/// A store in a bucket that marks each object that is written through it, and never replaces
/// another's.
pub struct OwnedObjects {
    bucket: Bucket,
    /// The key of the attempt's scratch prefix.
    scratch: String,
    /// The attempt's ID.
    attempt: String,
    /// The key of a dataset that is one file. It is empty if the dataset is all of the store but
    /// the scratch prefix.
    dataset: String,
    /// The limit on the memory of all uploads together.
    part_memory: Arc<PartMemory>,
    /// The server's features, which are tested before the first write.
    abilities: OnceLock<Result<ServerAbilities>>,
    /// Whether an earlier process left receipts, for a process that has not written.
    uses_receipts: OnceLock<Result<bool>>,
    /// The sum of the keys that this process knows to be ours.
    known: KeySum,
}

impl OwnedObjects {
    /// Tracks the objects of the attempt with the ID `attempt`. `None` if the store is no bucket.
    /// `memory` is `--max-memory`, of which the uploads hold about a quarter.
    pub fn new(
        store: &dyn Store,
        scratch: &str,
        attempt: &str,
        dataset: &str,
        memory: u64,
    ) -> Option<Self> {
        Some(Self {
            bucket: store.as_bucket()?.clone(),
            scratch: scratch.to_owned(),
            attempt: attempt.to_owned(),
            dataset: dataset.to_owned(),
            part_memory: PartMemory::new((memory / 4).clamp(24 * MIB, 128 * MIB) as usize),
            abilities: OnceLock::new(),
            uses_receipts: OnceLock::new(),
            known: KeySum::default(),
        })
    }

    /// Whether there is an object at the key, and this attempt wrote it.
    pub fn is_ours(&self, key: &str) -> Result<bool> {
        Ok(self.owner(key)? == Owner::Us)
    }

    /// Drops the parts of the uploads that a killed process left.
    pub fn abort_uploads(&self) -> Result<()> {
        self.bucket
            .delete_chosen(&child(&self.scratch, UPLOADS), &|_| true)
            .map(drop)
    }

    /// Starts an object, which appears only when it is finished.
    pub fn start(&self, key: &str, most_bytes: Option<u64>) -> Result<OwnedUpload<'_>> {
        let abilities = self.abilities.get_or_init(|| self.probe()).clone()?;
        let options = UploadOptions {
            most_bytes,
            tag: Some(self.tag(key)),
            records: Some(child(&self.scratch, UPLOADS)),
            memory: Some(self.part_memory.clone()),
        };
        let upload = BucketUpload::new(&self.bucket, key, options)?;
        Ok(OwnedUpload {
            owned: self,
            abilities,
            key: key.to_owned(),
            upload,
            checksum: ContentChecksum::default(),
        })
    }

    /// The tag of our object at a key. The key is part of the tag, since a copy under another key
    /// would carry the tag along.
    fn tag(&self, key: &str) -> String {
        format!("{}{:016x}", self.attempt, digest(key))
    }

    /// The key of the object with this name in the folder of receipts.
    fn receipt(&self, name: &str) -> String {
        child(&child(&self.scratch, WRITTEN), name)
    }

    /// The key of the receipt for an object with these contents.
    fn receipt_for(&self, key: &str, checksum: ContentChecksum) -> String {
        let id = hash(digest(&self.tag(key)), checksum.size);
        self.receipt(&format!("{id:016x}-{:08x}", checksum.crc))
    }

    /// Writes a small object in the scratch prefix to test what the server can do.
    fn probe(&self) -> Result<ServerAbilities> {
        let key = child(&self.scratch, &format!("{PROBE}-{}", random_id()));
        self.bucket
            .put_new(&key, PROBE.as_bytes(), Some(self.tag(&key)))?;
        let keeps_tags = self
            .bucket
            .head(&key)?
            .is_some_and(|head| head.tag == Some(self.tag(&key)));
        let honours_conditions = self.bucket.honours_conditions(&key, PROBE.as_bytes())?;
        if !keeps_tags {
            self.bucket.put(&self.receipt(RECEIPTS_IN_USE), b"")?;
        }
        Ok(ServerAbilities {
            honours_conditions,
            keeps_tags,
        })
    }

    /// Whether the attempt's objects are known by receipts, because the server drops tags.
    fn uses_receipts(&self) -> Result<bool> {
        if let Some(Ok(abilities)) = self.abilities.get() {
            return Ok(!abilities.keeps_tags);
        }
        let look = || Ok(self.bucket.head(&self.receipt(RECEIPTS_IN_USE))?.is_some());
        self.uses_receipts.get_or_init(look).clone()
    }

    /// Finds out who wrote an object, from its tag or else by reading it and looking for its
    /// receipt.
    fn owner(&self, key: &str) -> Result<Owner> {
        let Some(head) = self.bucket.head(key)? else {
            return Ok(Owner::Nobody);
        };
        let mut is_ours = head.tag == Some(self.tag(key));
        if !is_ours && self.uses_receipts()? {
            let mut checksum = ContentChecksum::default();
            each_piece(&self.bucket, key, &mut |piece| {
                checksum.add(piece);
                Ok(())
            })?;
            let receipt = self.receipt_for(key, checksum);
            is_ours = self.bucket.head(&receipt)?.is_some();
        }
        Ok(if is_ours { Owner::Us } else { Owner::Another })
    }

    /// Lists the objects at the dataset's address, and calls `visit` for up to [`CHECKED_AT_ONCE`]
    /// at a time.
    fn each_batch(&self, visit: &mut dyn FnMut(&[ListedObject]) -> Result<()>) -> Result<()> {
        if let Some(head) = self.bucket.head(&self.dataset)? {
            visit(&[ListedObject {
                key: self.dataset.clone(),
                size: head.size,
                is_odd: false,
            }])?;
        }
        if !self.dataset.is_empty() {
            return Ok(());
        }
        self.bucket.each_page(&mut |mut objects| {
            objects.retain(|object| object.key.split('/').next() != Some(&self.scratch));
            objects.chunks(CHECKED_AT_ONCE).try_for_each(&mut *visit)
        })
    }

    /// Checks the owner of each object of the dataset, and returns the size of ours. `foreign` gets
    /// the key of each other object. With `remove`, ours are removed.
    fn check_each(&self, remove: bool, foreign: &mut dyn FnMut(&str)) -> Result<StoredSize> {
        let mut totals = StoredSize::default();
        self.known.reset();
        self.each_batch(&mut |objects| {
            let owners = Mutex::new(vec![Owner::Another; objects.len()]);
            let candidates = objects
                .iter()
                .enumerate()
                .filter(|(_, object)| !object.is_odd);
            parallel::each(parallel::IN_FLIGHT, candidates, |(index, object)| {
                let owner = self.owner(&object.key)?;
                owners.lock()[index] = owner;
                Ok(())
            })?;
            let mut ours = Vec::new();
            for (object, owner) in objects.iter().zip(owners.into_inner()) {
                match owner {
                    Owner::Us => {
                        totals.add(object.size);
                        ours.push(object.key.as_str());
                    }
                    Owner::Another => foreign(&object.key),
                    Owner::Nobody => {}
                }
            }
            if remove {
                return self.bucket.remove_objects(&ours);
            }
            for key in ours {
                self.known.add(key);
            }
            Ok(())
        })?;
        Ok(totals)
    }
}

impl Owned for OwnedObjects {
    fn count_own(&self, foreign: &mut dyn FnMut(&str)) -> Result<StoredSize> {
        let mut totals = StoredSize::default();
        let listed = KeySum::default();
        self.each_batch(&mut |objects| {
            for object in objects {
                // The slash makes an empty key count too.
                let key = if object.key.is_empty() {
                    "/"
                } else {
                    &object.key
                };
                listed.add(key);
                totals.add(object.size);
            }
            Ok(())
        })?;
        if listed.equals(&self.known) {
            Ok(totals)
        } else {
            self.check_each(false, foreign)
        }
    }

    fn remove_own(&self, foreign: &mut dyn FnMut(&str)) -> Result<StoredSize> {
        self.abort_uploads()?;
        self.check_each(true, foreign)
    }
}

impl Read for OwnedObjects {
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply> {
        self.bucket.read(key, span, out)
    }

    fn waits(&self) -> bool {
        true
    }
}

impl Store for OwnedObjects {
    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        Ok(Box::new(self.start(key, None)?))
    }

    fn create_sized(&self, key: &str, most_bytes: u64) -> Result<Box<dyn Upload + '_>> {
        Ok(Box::new(self.start(key, Some(most_bytes))?))
    }

    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.bucket.walk(key, visit)
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        self.bucket.folders(key)
    }

    fn delete(&self, _: &str) -> Result<()> {
        Err(no_deleting_by_prefix())
    }

    fn location(&self, key: &str) -> String {
        self.bucket.location(key)
    }
}

/// The CRC-32C and the length of an object's bytes.
#[derive(Clone, Copy, Default)]
struct ContentChecksum {
    crc: u32,
    size: u64,
}

impl ContentChecksum {
    fn add(&mut self, bytes: &[u8]) {
        self.crc = crc32c::crc32c_append(self.crc, bytes);
        self.size += bytes.len() as u64;
    }
}

/// An object that is being written, and that will not replace another writer's.
pub struct OwnedUpload<'a> {
    owned: &'a OwnedObjects,
    abilities: ServerAbilities,
    key: String,
    upload: BucketUpload,
    /// The checksum so far. It is computed only if a receipt needs it.
    checksum: ContentChecksum,
}

impl OwnedUpload<'_> {
    /// Waits until the server has all parts, so that finishing is quick.
    pub fn send_all_parts(&mut self) -> Result<()> {
        self.upload.send_all_parts()
    }

    /// The error for a key at which someone else has written.
    fn taken(&self) -> Error {
        let location = self.owned.location(&self.key);
        let cause = format!("someone else has written {location}, and it is never replaced");
        Error::new(ErrorKind::Store, cause).with_fix("move it away, or choose another OUTPUT")
    }
}

impl Upload for OwnedUpload<'_> {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if !self.abilities.keeps_tags {
            self.checksum.add(bytes);
        }
        self.upload.append(bytes)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.upload.send_all_parts()?;
        let owned = self.owned;
        // Some servers honour the condition on a single request, and not on an upload in parts.
        let can_rely_on_server = self.abilities.honours_conditions
            && self.abilities.keeps_tags
            && !self.upload.is_in_parts();
        let owner = if can_rely_on_server {
            Owner::Nobody
        } else {
            owned.owner(&self.key)?
        };
        if owner == Owner::Another {
            return Err(self.taken());
        }
        if !self.abilities.keeps_tags {
            let receipt = owned.receipt_for(&self.key, self.checksum);
            owned.bucket.put(&receipt, b"")?;
        }
        if owner == Owner::Nobody {
            if self.upload.commit(WriteMode::Create)? {
                owned.known.add(&self.key);
                return Ok(());
            }
            // The key is taken. The object is ours if an earlier try wrote it, or if the reply to
            // this write was lost.
            if !owned.is_ours(&self.key)? {
                return Err(self.taken());
            }
        }
        self.upload.commit(WriteMode::Replace).map(drop)
    }
}
