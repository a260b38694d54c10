//! Tracks which objects in a bucket one attempt at writing a dataset has written, so that only
//! those are ever replaced or removed. An *attempt* is one try at writing the dataset, which
//! several processes may carry on in turn. Its *scratch prefix* is a private folder in the store
//! for its bookkeeping.
//!
//! Each object gets a *tag* in its metadata that names the attempt. On a server that drops tags, we
//! first write a *receipt*: an empty object in the scratch prefix whose name is made of the
//! object's key and checksum.

use std::sync::{Arc, OnceLock};

use chunkbench_model::random::{digest, hash};
use chunkbench_model::units::MIB;
use parking_lot::Mutex;

use super::{KeySum, OwnedStore, PROOF_FOLDER, StoredSize, no_deleting_by_prefix};
use crate::buffer::Buffer;
use crate::store::bucket::{
    Bucket, BucketUpload, ListedObject, PartMemory, UploadOptions, WriteMode,
};
use crate::store::scratch::random_id;
use crate::store::{ByteSpan, ReadableStore, Reply, Store, Upload, child, each_piece};
use crate::{Error, ErrorKind, Result, parallel};

/// The folder in the scratch prefix for upload records. A *record* is a small object that holds the
/// ID of an unfinished multipart upload, so that a later process can abort that upload.
const UPLOAD_RECORDS: &str = "uploads";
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
    /// The dataset's key, if the dataset is one file. With `None`, the dataset is every object of
    /// the store outside the scratch prefix.
    single_file: Option<String>,
    /// The limit on the memory of all uploads together.
    part_memory: Arc<PartMemory>,
    /// The server's features, which are tested before the first write.
    abilities: OnceLock<Result<ServerAbilities>>,
    /// Whether [`RECEIPTS_IN_USE`] was found in the bucket. A process that has written nothing has
    /// not tested the server, and looks for that object instead.
    found_receipts: OnceLock<Result<bool>>,
    /// The *key sum* of the objects that this process knows to be ours: the hashes of their keys,
    /// added up.
    own_keys: KeySum,
}

impl OwnedObjects {
    /// Tracks the objects of the attempt with the ID `attempt`. Returns `None` if the store is no
    /// bucket.
    ///
    /// `scratch` is the key of the scratch prefix. `dataset` is the key of a dataset that is one
    /// file, or empty if the dataset fills the store. `memory` is `--max-memory`, of which the
    /// uploads hold about a quarter.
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
            single_file: (!dataset.is_empty()).then(|| dataset.to_owned()),
            part_memory: PartMemory::new((memory / 4).clamp(24 * MIB, 128 * MIB) as usize),
            abilities: OnceLock::new(),
            found_receipts: OnceLock::new(),
            own_keys: KeySum::default(),
        })
    }

    /// Returns whether there is an object at the key, and this attempt wrote it.
    pub fn is_ours(&self, key: &str) -> Result<bool> {
        Ok(self.owner(key)? == Owner::Us)
    }

    /// Aborts the multipart uploads that a killed process left. Deleting an upload's record makes
    /// the bucket abort the upload.
    pub fn abort_uploads(&self) -> Result<()> {
        self.bucket
            .delete_chosen(&child(&self.scratch, UPLOAD_RECORDS), &|_| true)
            .map(drop)
    }

    /// Starts an object, which appears only when it is finished.
    pub fn start(&self, key: &str, most_bytes: Option<u64>) -> Result<OwnedUpload<'_>> {
        let abilities = self
            .abilities
            .get_or_init(|| self.prepare_for_writing())
            .clone()?;
        let options = UploadOptions {
            most_bytes,
            tag: Some(self.tag(key)),
            record_folder: Some(child(&self.scratch, UPLOAD_RECORDS)),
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

    /// Returns the tag of our object at a key. The key is part of the tag, since a copy under
    /// another key would carry the tag along.
    fn tag(&self, key: &str) -> String {
        format!("{}{:016x}", self.attempt, digest(key))
    }

    /// Returns the key of the object with this name in the folder of receipts.
    fn key_among_receipts(&self, name: &str) -> String {
        child(&child(&self.scratch, PROOF_FOLDER), name)
    }

    /// Returns the key of the receipt for an object with these contents.
    fn receipt_key(&self, key: &str, checksum: ContentChecksum) -> String {
        let id = hash(digest(&self.tag(key)), checksum.size);
        self.key_among_receipts(&format!("{id:016x}-{:08x}", checksum.crc))
    }

    /// Tests what the server can do, by writing a small object that stays in the scratch prefix. If
    /// the server drops tags, this also writes [`RECEIPTS_IN_USE`] for later processes.
    fn prepare_for_writing(&self) -> Result<ServerAbilities> {
        let key = child(&self.scratch, &format!("{PROBE}-{}", random_id()));
        self.bucket
            .put_new(&key, PROBE.as_bytes(), Some(self.tag(&key)))?;
        let keeps_tags = self
            .bucket
            .head(&key)?
            .is_some_and(|head| head.tag == Some(self.tag(&key)));
        let honours_conditions = self.bucket.test_conditions(&key, PROBE.as_bytes())?;
        if !keeps_tags {
            self.bucket
                .put(&self.key_among_receipts(RECEIPTS_IN_USE), b"")?;
        }
        Ok(ServerAbilities {
            honours_conditions,
            keeps_tags,
        })
    }

    /// Returns whether the attempt's objects are known by receipts, because the server drops tags.
    fn uses_receipts(&self) -> Result<bool> {
        if let Some(Ok(abilities)) = self.abilities.get() {
            return Ok(!abilities.keeps_tags);
        }
        let look = || {
            Ok(self
                .bucket
                .head(&self.key_among_receipts(RECEIPTS_IN_USE))?
                .is_some())
        };
        self.found_receipts.get_or_init(look).clone()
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
            let receipt = self.receipt_key(key, checksum);
            is_ours = self.bucket.head(&receipt)?.is_some();
        }
        Ok(if is_ours { Owner::Us } else { Owner::Another })
    }

    /// Lists the objects at the dataset's address, and calls `visit` for up to [`CHECKED_AT_ONCE`]
    /// at a time.
    fn each_batch(&self, visit: &mut dyn FnMut(&[ListedObject]) -> Result<()>) -> Result<()> {
        // The empty key is the store's own address, at which someone may have put an object.
        let dataset_key = self.single_file.as_deref().unwrap_or("");
        if let Some(head) = self.bucket.head(dataset_key)? {
            visit(&[ListedObject {
                key: dataset_key.to_owned(),
                size: head.size,
                has_invalid_key: false,
            }])?;
        }
        if self.single_file.is_some() {
            return Ok(());
        }
        self.bucket.each_page(&mut |mut objects| {
            objects.retain(|object| object.key.split('/').next() != Some(&self.scratch));
            objects.chunks(CHECKED_AT_ONCE).try_for_each(&mut *visit)
        })
    }

    /// Checks the owner of each object of the dataset, and returns the size of ours. `on_foreign`
    /// gets the key of each other object.
    ///
    /// With `remove`, our objects are deleted. Otherwise `own_keys` is rebuilt from them.
    fn count_or_remove(
        &self,
        remove: bool,
        on_foreign: &mut dyn FnMut(&str),
    ) -> Result<StoredSize> {
        let mut totals = StoredSize::default();
        self.own_keys.reset();
        self.each_batch(&mut |objects| {
            // We never write an invalid key, so such an object is another's without a check.
            let owners = Mutex::new(vec![Owner::Another; objects.len()]);
            let candidates = objects
                .iter()
                .enumerate()
                .filter(|(_, object)| !object.has_invalid_key);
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
                    Owner::Another => on_foreign(&object.key),
                    Owner::Nobody => {}
                }
            }
            if remove {
                return self.bucket.remove_objects(&ours);
            }
            for key in ours {
                self.own_keys.add(key);
            }
            Ok(())
        })?;
        Ok(totals)
    }
}

impl OwnedStore for OwnedObjects {
    /// Measures the dataset's objects that the attempt wrote.
    fn count_own(&self, on_foreign: &mut dyn FnMut(&str)) -> Result<StoredSize> {
        // Asking who owns an object costs a request, so first try a shortcut. If the listing has
        // the same key sum as the keys that we know to be ours, it holds exactly those keys.
        let mut totals = StoredSize::default();
        let listed_keys = KeySum::default();
        self.each_batch(&mut |objects| {
            for object in objects {
                // An empty key hashes to zero, and would not change the sum. A slash, which is no
                // key of ours, stands in for it.
                let key = if object.key.is_empty() {
                    "/"
                } else {
                    &object.key
                };
                listed_keys.add(key);
                totals.add(object.size);
            }
            Ok(())
        })?;
        if listed_keys.equals(&self.own_keys) {
            Ok(totals)
        } else {
            let remove = false;
            self.count_or_remove(remove, on_foreign)
        }
    }

    /// Removes the objects that the attempt wrote, and returns their size.
    fn remove_own(&self, on_foreign: &mut dyn FnMut(&str)) -> Result<StoredSize> {
        self.abort_uploads()?;
        let remove = true;
        self.count_or_remove(remove, on_foreign)
    }
}

impl ReadableStore for OwnedObjects {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        self.bucket.read(key, span, out)
    }

    fn waits_for_network(&self) -> bool {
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

    /// Calls `visit` with the key and size of the object `key`, or else of each object under
    /// `key/`.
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

    /// Returns the error for a key at which someone else has written.
    fn key_taken_error(&self) -> Error {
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
        // If the server will refuse to overwrite an object, we need not look for one first.
        let mut is_rewrite = false;
        if !can_rely_on_server {
            match owned.owner(&self.key)? {
                Owner::Nobody => {}
                Owner::Us => is_rewrite = true,
                Owner::Another => return Err(self.key_taken_error()),
            }
        }
        if !self.abilities.keeps_tags {
            let receipt = owned.receipt_key(&self.key, self.checksum);
            owned.bucket.put(&receipt, b"")?;
        }
        if !is_rewrite {
            let was_created = self.upload.commit(WriteMode::Create)?;
            if was_created {
                owned.own_keys.add(&self.key);
                return Ok(());
            }
            // The key is taken. The object is ours if an earlier try wrote it, or if the reply to
            // this write was lost.
            if !owned.is_ours(&self.key)? {
                return Err(self.key_taken_error());
            }
        }
        self.upload.commit(WriteMode::Replace).map(drop)
    }
}
