//! The objects that one attempt wrote in a bucket. Writing never replaces another's object.

use std::sync::{Arc, OnceLock};

use chunkbench_model::random::{digest, hash};
use chunkbench_model::units::MIB;
use parking_lot::Mutex;

use super::{KeySum, Owned, StoredSize, WRITTEN, no_deleting_by_prefix};
use crate::buffer::Buffer;
use crate::store::bucket::{Bucket, BucketUpload, Listed, Mode, PartMemory, UploadOptions};
use crate::store::{Read, Reply, Span, Store, Upload, child, each_piece};
use crate::{Error, ErrorKind, Result, parallel};

/// In the scratch prefix: the records of unfinished uploads, and the object that shows what the server can do.
const UPLOADS: &str = "uploads";
const PROBE: &str = "probe";
/// Among the receipts, the object that says that they are in use.
const RECEIPTS_IN_USE: &str = "in-use";
/// Objects are removed soon after they were found to be ours, since no server can make the removal depend on a tag.
const CHECKED_AT_ONCE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Nobody,
    Us,
    Another,
}

#[derive(Clone, Copy)]
struct ServerAbilities {
    honours_conditions: bool,
    keeps_tags: bool,
}

pub struct OwnedObjects {
    bucket: Bucket,
    scratch: String,
    attempt: String,
    /// The key of a dataset that is one file. It is empty if the dataset is all of the store but the scratch prefix.
    dataset: String,
    part_memory: Arc<PartMemory>,
    abilities: OnceLock<Result<ServerAbilities>>,
    uses_receipts: OnceLock<Result<bool>>,
    known: KeySum,
}

impl OwnedObjects {
    /// `memory` is `--max-memory`, of which the uploads hold at most a quarter. `None` if the store is no bucket.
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
        let upload = self.bucket.start_upload(key, options)?;
        Ok(OwnedUpload {
            owned: self,
            abilities,
            key: key.to_owned(),
            upload,
            checksum: Checksum::default(),
        })
    }

    /// The key is part of the tag, since a copy under another key would carry the tag along.
    fn tag(&self, key: &str) -> String {
        format!("{}{:016x}", self.attempt, digest(key))
    }

    fn receipt(&self, name: &str) -> String {
        child(&child(&self.scratch, WRITTEN), name)
    }

    fn receipt_for(&self, key: &str, checksum: Checksum) -> String {
        self.receipt(&format!(
            "{:016x}-{:08x}",
            hash(digest(&self.tag(key)), checksum.size),
            checksum.crc
        ))
    }

    fn probe(&self) -> Result<ServerAbilities> {
        let key = child(
            &self.scratch,
            &format!("{PROBE}-{}", crate::store::scratch::random_id()),
        );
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

    fn uses_receipts(&self) -> Result<bool> {
        if let Some(Ok(abilities)) = self.abilities.get() {
            return Ok(!abilities.keeps_tags);
        }
        let look = || Ok(self.bucket.head(&self.receipt(RECEIPTS_IN_USE))?.is_some());
        self.uses_receipts.get_or_init(look).clone()
    }

    fn owner(&self, key: &str) -> Result<Owner> {
        let Some(head) = self.bucket.head(key)? else {
            return Ok(Owner::Nobody);
        };
        let mut is_ours = head.tag == Some(self.tag(key));
        if !is_ours && self.uses_receipts()? {
            let mut checksum = Checksum::default();
            each_piece(&self.bucket, key, &mut |piece| {
                checksum.add(piece);
                Ok(())
            })?;
            is_ours = self
                .bucket
                .head(&self.receipt_for(key, checksum))?
                .is_some();
        }
        Ok(if is_ours { Owner::Us } else { Owner::Another })
    }

    /// Shows what is at the dataset's address, some objects at a time.
    fn each_batch(&self, visit: &mut dyn FnMut(&[Listed]) -> Result<()>) -> Result<()> {
        if let Some(head) = self.bucket.head(&self.dataset)? {
            visit(&[Listed {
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
                listed.add(if object.key.is_empty() {
                    "/"
                } else {
                    &object.key
                });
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

#[derive(Clone, Copy, Default)]
struct Checksum {
    crc: u32,
    size: u64,
}

impl Checksum {
    fn add(&mut self, bytes: &[u8]) {
        self.crc = crc32c::crc32c_append(self.crc, bytes);
        self.size += bytes.len() as u64;
    }
}

pub struct OwnedUpload<'a> {
    owned: &'a OwnedObjects,
    abilities: ServerAbilities,
    key: String,
    upload: BucketUpload,
    /// Kept up only where it is needed for a receipt.
    checksum: Checksum,
}

impl OwnedUpload<'_> {
    /// Waits until the server has all parts, so that finishing is quick.
    pub fn send_all_parts(&mut self) -> Result<()> {
        self.upload.send_all_parts()
    }

    fn taken(&self) -> Error {
        let location = self.owned.location(&self.key);
        Error::new(
            ErrorKind::Store,
            format!("someone else has written {location}, and it is never replaced"),
        )
        .with_fix("move it away, or choose another OUTPUT")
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
            owned
                .bucket
                .put(&owned.receipt_for(&self.key, self.checksum), b"")?;
        }
        if owner == Owner::Nobody {
            if self.upload.commit(Mode::Create)? {
                owned.known.add(&self.key);
                return Ok(());
            }
            // It is ours if an earlier try wrote it, or if the reply to this write was lost.
            if !owned.is_ours(&self.key)? {
                return Err(self.taken());
            }
        }
        self.upload.commit(Mode::Replace).map(drop)
    }
}
