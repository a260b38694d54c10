//! The unfinished dataset of one attempt: writing it, publishing it, and removing it. It touches nothing of another's.

use std::sync::Arc;

use chunkbench_model::units::MIB;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::host::disk;
use chunkbench_storage::host::permissions::Readers;
use chunkbench_storage::parallel;
use chunkbench_storage::store::{
    Owned, OwnedFiles, OwnedObjects, Read, Span, Store, StoredSize, UnnamedFile, Upload,
};
use chunkbench_storage::workspace::Workspace;

use super::foreign::Foreign;
use super::held_back::{self, HeldBack};
use super::job::Job;
use super::place::{Place, Publishing};
use crate::{Error, ErrorKind, Result};

enum Unfinished {
    OnDisk(Arc<OwnedFiles>),
    InBucket(Arc<OwnedObjects>, Arc<HeldBack>),
    ToUpload(Arc<OwnedObjects>, Arc<UnnamedFile>),
}

pub(super) struct Output {
    pub(super) place: Place,
    unfinished: Unfinished,
    workspace: Workspace,
}

/// What an unfinished dataset holds.
pub(super) struct Inventory {
    pub(super) ours: StoredSize,
    /// Others' objects under OUTPUT that no reader would take for a part of the dataset.
    pub(super) foreign: Foreign,
}

impl Output {
    /// `attempt` is the ID in the marker of the place's scratch prefix. It writes nothing yet.
    pub(super) fn new(place: Place, attempt: &str, job: &Job) -> Result<Self> {
        let workspace = job.workspace.clone();
        let unfinished = match place.publishing {
            Publishing::Rename => Unfinished::OnDisk(Arc::new(place.owned_files())),
            Publishing::Metadata => {
                let owned = Arc::new(place.owned_objects(attempt, workspace.memory)?);
                let held_back = HeldBack::new(owned.clone(), &place.scratch, &job.target.dataset);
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

    /// The store and the key to write the dataset to.
    pub(super) fn writable(&self) -> (Arc<dyn Store>, String) {
        match &self.unfinished {
            Unfinished::OnDisk(owned) => (owned.clone(), self.place.staged()),
            _ => self.unfinished(),
        }
    }

    /// The store and the key to read the dataset from until it is published.
    pub(super) fn unfinished(&self) -> (Arc<dyn Store>, String) {
        match &self.unfinished {
            Unfinished::OnDisk(_) => (self.place.store.clone(), self.place.staged()),
            Unfinished::InBucket(_, held_back) => (held_back.clone(), String::new()),
            Unfinished::ToUpload(_, file) => (file.clone(), self.place.key.clone()),
        }
    }

    /// The same once it is published.
    pub(super) fn published(&self) -> (Arc<dyn Store>, String) {
        match &self.unfinished {
            Unfinished::InBucket(_, held_back) => {
                (Arc::new(held_back.as_published()), String::new())
            }
            _ => (self.place.store.clone(), self.place.key.clone()),
        }
    }

    /// Whether what is at OUTPUT's address is the dataset of this attempt.
    pub(super) fn is_published(&self) -> Result<bool> {
        let Place { store, key, .. } = &self.place;
        match &self.unfinished {
            Unfinished::OnDisk(_) => {
                let noted = store.get(&self.place.publishing_note())?;
                let found = store.path(key).and_then(|path| disk::identity(&path));
                Ok(noted
                    .zip(found)
                    .is_some_and(|(noted, found)| *noted == *found.as_bytes()))
            }
            Unfinished::InBucket(owned, _) => {
                held_back::root_document(&**store)?.map_or(Ok(false), |it| owned.is_ours(it))
            }
            Unfinished::ToUpload(owned, _) => owned.is_ours(key),
        }
    }

    /// Fails if something of another's is at OUTPUT, or would pass for a part of the dataset.
    pub(super) fn take_inventory(&self) -> Result<Inventory> {
        let store = &self.place.store;
        let mut in_the_way = Foreign::default();
        let mut foreign = Foreign::default();
        let ours = match &self.unfinished {
            Unfinished::OnDisk(owned) => {
                owned.count_own(&mut |key| in_the_way.add(store.location(key)))?
            }
            Unfinished::InBucket(owned, held_back) => {
                let stored = owned.count_own(&mut |key| {
                    let list = if held_back.would_hold(key) {
                        &mut in_the_way
                    } else {
                        &mut foreign
                    };
                    list.add(store.location(key));
                })?;
                held_back.with_metadata(stored)?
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

    /// Drops the parts that a killed process had uploaded.
    pub(super) fn abort_uploads(&self) -> Result<()> {
        match &self.unfinished {
            Unfinished::OnDisk(_) => Ok(()),
            Unfinished::InBucket(owned, _) | Unfinished::ToUpload(owned, _) => {
                owned.abort_uploads()
            }
        }
    }

    /// Removes what this attempt wrote of the dataset, and gives all else that it found there.
    pub(super) fn discard(&self) -> Result<Foreign> {
        let owned: &dyn Owned = match &self.unfinished {
            Unfinished::OnDisk(owned) => &**owned,
            Unfinished::InBucket(owned, _) | Unfinished::ToUpload(owned, _) => &**owned,
        };
        let mut foreign = Foreign::default();
        owned.remove_own(&mut |key| foreign.add(self.place.store.location(key)))?;
        self.place.store.delete(&self.place.publishing_note())?;
        Ok(foreign)
    }

    /// On a disk, closes the dataset to all but these readers, and waits until the disk holds it.
    pub(super) fn seal(&self, readers: Readers) -> Result<()> {
        let Some(path) = self.place.store.path(&self.place.staged()) else {
            return Ok(());
        };
        readers.restrict(&path)?;
        disk::sync(&path)
    }

    /// Gives the dataset OUTPUT's address, unless something else has that. `last_check` runs just before.
    pub(super) fn publish(&self, last_check: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let Place { store, key, .. } = &self.place;
        let note = self.place.publishing_note();
        match &self.unfinished {
            Unfinished::OnDisk(_) => {
                last_check()?;
                let staged = store.path(&self.place.staged()).unwrap_or_default();
                store.put(
                    &note,
                    disk::identity(&staged).unwrap_or_default().as_bytes(),
                )?;
                disk::publish(&staged, &store.path(key).unwrap_or_default())
            }
            Unfinished::InBucket(_, held_back) => {
                last_check()?;
                held_back.release_members()?;
                store.put(&note, b"")?;
                let released = held_back.release_root();
                if released.is_err() && self.is_published() == Ok(false) {
                    store.delete(&note)?;
                }
                released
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

    /// Whether the server holds the very bytes of the file that was uploaded, if one was.
    pub(super) fn upload_is_intact(&self) -> Result<bool> {
        let Unfinished::ToUpload(owned, file) = &self.unfinished else {
            return Ok(true);
        };
        let key = &self.place.key;
        let size = file.size()?;
        let threads = self.workspace.most_in_flight();
        // Each thread holds two pieces, and all of them take a quarter of the memory.
        let piece = (self.workspace.memory / 8 / threads as u64).clamp(MIB, 8 * MIB);
        let differs = std::sync::atomic::AtomicBool::new(false);
        parallel::each(threads, 0..size.div_ceil(piece), |index| {
            let span = Span::Range(index * piece..(index + 1) * piece);
            let mut sent = Buffer::default();
            let mut stored = Buffer::default();
            file.read(key, &span, &mut sent)?;
            if owned.read(key, &span, &mut stored)?.size != Some(size) || *stored != *sent {
                differs.store(true, std::sync::atomic::Ordering::Relaxed);
            }
            Ok(())
        })?;
        Ok(!differs.into_inner())
    }
}
