//! The unfinished dataset of one attempt: where to write it, how to publish it, and how to remove
//! it.
//!
//! To publish is to give the dataset OUTPUT's address; `place.rs` describes the three ways. All
//! writes go through an "owned" store, which records what this attempt wrote. So foreign objects,
//! which somebody else wrote, are never replaced or removed.
//!
//! An attempt is one run of `apply`. The scratch prefix is the folder in which `apply` keeps its
//! working files. Just before publishing, we write a small *note* there, so that a later attempt
//! can tell that the dataset at OUTPUT is ours.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use chunkbench_model::units::MIB;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::host::disk;
use chunkbench_storage::host::permissions::Audience;
use chunkbench_storage::parallel;
use chunkbench_storage::store::{
    ByteSpan, OwnedFiles, OwnedObjects, OwnedStore, ReadableStore, Store, StoredSize, UnnamedFile,
    Upload, WriteBehind,
};
use chunkbench_storage::workspace::Workspace;

use super::foreign::ForeignObjects;
use super::held_back::{self, HeldBackStore};
use super::job::ApplyJob;
use super::place::{OutputPlace, Publishing};
use crate::{Error, ErrorKind, Result};

/// Where the dataset is kept until it is published.
enum Unfinished {
    /// A file or a folder inside the scratch folder.
    OnDisk(Arc<OwnedFiles>),
    /// A Zarr store at its final address in a bucket, whose metadata is held back in memory.
    InBucket(Arc<OwnedObjects>, Arc<HeldBackStore>),
    /// An HDF5 file for a bucket, in a local temporary file.
    ToUpload(Arc<OwnedObjects>, Arc<UnnamedFile>),
}

/// The dataset that an attempt is making.
pub(super) struct Output {
    pub(super) place: OutputPlace,
    unfinished: Unfinished,
    workspace: Workspace,
}

/// The objects that were found at an unfinished dataset.
pub(super) struct Inventory {
    /// The number and the size of the objects that this attempt wrote.
    pub(super) ours: StoredSize,
    /// The foreign objects under OUTPUT that are harmless, such as a `notes.txt` that readers
    /// ignore.
    pub(super) foreign: ForeignObjects,
}

impl Output {
    /// Prepares the stores, and writes nothing yet. `attempt` is the ID in the marker of the
    /// place's scratch prefix.
    pub(super) fn new(place: OutputPlace, attempt: &str, job: &ApplyJob) -> Result<Self> {
        let workspace = job.workspace.clone();
        place.store.set_pace(workspace.pace);
        let unfinished = match place.publishing {
            Publishing::Rename => Unfinished::OnDisk(Arc::new(place.owned_files())),
            Publishing::Metadata => {
                let owned = Arc::new(place.owned_objects(attempt, workspace.memory)?);
                let held_back =
                    HeldBackStore::new(owned.clone(), &place.scratch, &job.target.dataset);
                Unfinished::InBucket(owned, Arc::new(held_back))
            }
            Publishing::Upload => {
                let owned = Arc::new(place.owned_objects(attempt, workspace.memory)?);
                let file =
                    UnnamedFile::new(workspace.temporary()?, &place.key, workspace.folder.clone());
                Unfinished::ToUpload(owned, Arc::new(file))
            }
        };
        Ok(Self {
            place,
            unfinished,
            workspace,
        })
    }

    /// Returns the store and the key to write the dataset to. The key is empty if the dataset is
    /// the whole store, as Zarr in a bucket is.
    pub(super) fn write_location(&self) -> (Arc<dyn Store>, String) {
        match &self.unfinished {
            Unfinished::OnDisk(owned) => (owned.clone(), self.place.staged()),
            _ => self.unfinished_location(),
        }
    }

    /// Returns the store of [`Self::write_location`] with uploads that go on in the background, if
    /// the dataset is written into a bucket.
    pub(super) fn in_the_background(&self) -> Option<Arc<WriteBehind>> {
        let Unfinished::InBucket(_, held_back) = &self.unfinished else {
            return None;
        };
        let queued_bytes = (self.workspace.memory / 32) as usize;
        let objects = self.workspace.most_in_flight();
        Some(Arc::new(WriteBehind::new(
            held_back.clone(),
            objects,
            queued_bytes,
        )))
    }

    /// Returns the store and the key to read the dataset from until it is published.
    pub(super) fn unfinished_location(&self) -> (Arc<dyn Store>, String) {
        match &self.unfinished {
            Unfinished::OnDisk(_) => (self.place.store.clone(), self.place.staged()),
            Unfinished::InBucket(_, held_back) => (held_back.clone(), String::new()),
            Unfinished::ToUpload(_, file) => (file.clone(), self.place.key.clone()),
        }
    }

    /// Returns the store and the key to read the dataset from once it is published.
    pub(super) fn published_location(&self) -> (Arc<dyn Store>, String) {
        match &self.unfinished {
            Unfinished::InBucket(_, held_back) => {
                (Arc::new(held_back.as_published()), String::new())
            }
            _ => (self.place.store.clone(), self.place.key.clone()),
        }
    }

    /// Returns whether this attempt's dataset is at OUTPUT's address. It is false if nothing is
    /// there, or if somebody else wrote what is there.
    pub(super) fn is_published(&self) -> Result<bool> {
        let OutputPlace { store, key, .. } = &self.place;
        match &self.unfinished {
            Unfinished::OnDisk(_) => {
                // The note holds our dataset's identity on the disk, which a rename keeps.
                let noted_identity = store.get(&self.place.publishing_note())?;
                let found_identity = store.path(key).and_then(|path| disk::identity(&path));
                let (Some(noted), Some(found)) = (noted_identity, found_identity) else {
                    return Ok(false);
                };
                Ok(*noted == *found.as_bytes())
            }
            Unfinished::InBucket(owned, _) => match held_back::root_document(&**store)? {
                Some(document) => owned.is_ours(document),
                None => Ok(false),
            },
            Unfinished::ToUpload(owned, _) => owned.is_ours(key),
        }
    }

    /// Counts the objects that this attempt wrote, and lists the foreign ones. Fails if a foreign
    /// object is in the way. That is so if it has OUTPUT's address, or if readers would take it for
    /// a part of the dataset.
    pub(super) fn take_inventory(&self) -> Result<Inventory> {
        let store = &self.place.store;
        let mut in_the_way = ForeignObjects::default();
        let mut foreign = ForeignObjects::default();
        let ours = match &self.unfinished {
            Unfinished::OnDisk(owned) => {
                owned.count_own(&mut |key| in_the_way.add(store.location(key)))?
            }
            Unfinished::InBucket(owned, held_back) => {
                let stored = owned.count_own(&mut |key| {
                    let list = if held_back.affects_dataset(key) {
                        &mut in_the_way
                    } else {
                        &mut foreign
                    };
                    list.add(store.location(key));
                })?;
                held_back.plus_held_documents(stored)?
            }
            Unfinished::ToUpload(_, file) => StoredSize {
                objects: 1,
                bytes: file.size()?,
            },
        };
        if self.place.publishing != Publishing::Metadata && self.place.is_taken()? {
            in_the_way.add(store.location(&self.place.key));
        }
        if in_the_way.is_empty() {
            return Ok(Inventory { ours, foreign });
        }
        let cause = format!(
            "what this apply did not write is in its way, and is never replaced: {in_the_way}"
        );
        Err(Error::new(ErrorKind::Store, cause)
            .with_fix("move that away, or choose another OUTPUT"))
    }

    /// Aborts the multipart uploads that a killed process left open.
    pub(super) fn abort_uploads(&self) -> Result<()> {
        match &self.unfinished {
            Unfinished::OnDisk(_) => Ok(()),
            Unfinished::InBucket(owned, _) | Unfinished::ToUpload(owned, _) => {
                owned.abort_uploads()
            }
        }
    }

    /// Removes what this attempt wrote of the dataset, and returns the foreign objects that stay.
    pub(super) fn discard(&self) -> Result<ForeignObjects> {
        let owned: &dyn OwnedStore = match &self.unfinished {
            Unfinished::OnDisk(owned) => &**owned,
            Unfinished::InBucket(owned, _) | Unfinished::ToUpload(owned, _) => &**owned,
        };
        let mut foreign = ForeignObjects::default();
        owned.remove_own(&mut |key| foreign.add(self.place.store.location(key)))?;
        self.place.store.delete(&self.place.publishing_note())?;
        Ok(foreign)
    }

    /// Lets only `readers` read the dataset's files, and waits until those are safely on the disk.
    /// In a bucket it does nothing.
    pub(super) fn restrict_and_sync(&self, readers: Audience) -> Result<()> {
        let Some(path) = self.place.store.path(&self.place.staged()) else {
            return Ok(());
        };
        readers.restrict(&path)?;
        disk::sync(&path)
    }

    /// Gives the dataset OUTPUT's address, unless that is taken. `last_check` runs just before, and
    /// its error stops the publishing.
    pub(super) fn publish(&self, last_check: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let OutputPlace { store, key, .. } = &self.place;
        let note = self.place.publishing_note();
        match &self.unfinished {
            Unfinished::OnDisk(_) => {
                last_check()?;
                let staged = store.path(&self.place.staged()).unwrap_or_default();
                // By this note, a later attempt can tell that the dataset at OUTPUT is ours.
                let identity = disk::identity(&staged).unwrap_or_default();
                store.put(&note, identity.as_bytes())?;
                disk::publish(&staged, &store.path(key).unwrap_or_default())
            }
            Unfinished::InBucket(_, held_back) => {
                last_check()?;
                held_back.upload_inner_documents()?;
                store.put(&note, b"")?;
                let uploaded = held_back.upload_root_documents();
                if uploaded.is_err() && self.is_published() == Ok(false) {
                    store.delete(&note)?;
                }
                uploaded
            }
            Unfinished::ToUpload(owned, file) => {
                let mut upload = Box::new(owned.start(key, Some(file.size()?))?);
                file.append_to(&mut *upload, &self.workspace.stop)?;
                upload.send_all_parts()?;
                last_check()?;
                upload.finish()
            }
        }
    }

    /// Downloads an uploaded HDF5 file again, and returns whether it equals the local file. For any
    /// other kind of OUTPUT it does nothing, and returns true.
    pub(super) fn check_upload(&self) -> Result<bool> {
        let Unfinished::ToUpload(owned, file) = &self.unfinished else {
            return Ok(true);
        };
        let key = &self.place.key;
        let size = file.size()?;
        let threads = self.workspace.most_in_flight();
        // Each thread holds two pieces, and all of them take a quarter of the memory.
        let piece = (self.workspace.memory / 8 / threads as u64).clamp(MIB, 8 * MIB);
        let differs = AtomicBool::new(false);
        parallel::each(threads, 0..size.div_ceil(piece), |index| {
            let span = ByteSpan::Range(index * piece..(index + 1) * piece);
            let mut sent = Buffer::default();
            let mut stored = Buffer::default();
            file.read(key, &span, &mut sent)?;
            let reply = owned.read(key, &span, &mut stored)?;
            if reply.size != Some(size) || *stored != *sent {
                differs.store(true, Ordering::Relaxed);
            }
            Ok(())
        })?;
        Ok(!differs.into_inner())
    }
}
