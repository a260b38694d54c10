//! Scratch data: a private prefix in a store, which we write to and later remove.
//!
//! The prefix holds a *marker*: a small JSON object that shows that the prefix is ours, and whether
//! its process still lives. A thread, the *heartbeat*, writes the current time into the marker
//! every minute.
//!
//! A run of timings makes a new prefix with [`Scratch::create`]. An *attempt* is one try at writing
//! a dataset. A later process can resume it, so it uses [`Scratch::take_over`].

mod clean;
mod marker;
mod takeover;
mod temporary;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::path::{Component, Path};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError::Timeout, Sender};
use std::thread::JoinHandle;

use super::{Store, child};
use crate::host::{self, PositionedIo};
use crate::{Error, Result};
pub use clean::{Leftover, clean};
pub(super) use marker::random_id;
use marker::{HEARTBEAT, Marker};
pub use takeover::{find_attempt, has_marker};
pub use temporary::WORK_DIR_LOCK;
pub use temporary::temporary_file;

/// The start of the name of every scratch prefix.
pub const SCRATCH_PREFIX: &str = "chunkbench-scratch-";
/// The name of the marker inside a scratch prefix.
const MARKER: &str = "chunkbench-scratch.json";

/// What a scratch prefix is for, which decides what dropping it does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// A run of timings. Its name is never used again, so dropping it removes all that is under it.
    Run,
    /// An attempt that this process began. Dropping it leaves its data for a later process.
    NewAttempt,
    /// An attempt that an earlier process began. Dropping it leaves its data too.
    ResumedAttempt,
}

/// A scratch prefix that this process holds.
pub struct Scratch {
    store: Arc<dyn Store>,
    /// The prefix's key in the store.
    key: String,
    marker: Marker,
    purpose: Purpose,
    /// The marker's file, if the store is a folder. It is locked for as long as we hold the prefix.
    lock: Option<Arc<File>>,
    /// The thread that renews the marker, and a sender whose drop ends that thread.
    heartbeat: Option<(Sender<()>, JoinHandle<()>)>,
    /// Whether removing has begun, so that dropping has nothing left to do.
    removal_has_begun: bool,
}

impl Scratch {
    /// Claims a new prefix for a run, which also proves that the store can be written to.
    pub fn create(store: Arc<dyn Store>, run_id: &str) -> Result<Self> {
        let key = format!("{SCRATCH_PREFIX}{run_id}");
        let made_folders = store
            .path("")
            .map_or(0, |root| count_missing_folders(&root));
        let marker = Marker::new(&key, made_folders);
        let marker_key = child(&key, MARKER);
        let lock = if let Some(folder) = store.path(&key) {
            let created = create_locked_folder(&folder, &marker);
            if created.is_err() {
                remove_empty_parents(&folder, made_folders);
            }
            Some(Arc::new(created?))
        } else {
            // We must not write data that we cannot remove later. So test the permission, by
            // removing the marker once.
            store.put(&marker_key, &marker.renewed_json())?;
            store
                .delete(&marker_key)
                .map_err(|error| with_clean_advice(&error, store.as_ref()))?;
            store.put(&marker_key, &marker.renewed_json())?;
            None
        };
        Self::hold(store, key, marker, lock, Purpose::Run)
    }

    /// Claims the same prefix in another store.
    pub fn twin_in(&self, store: Arc<dyn Store>) -> Result<Self> {
        Self::create(store, &self.key[SCRATCH_PREFIX.len()..])
    }

    /// Holds a prefix that has just been claimed, and starts the thread that renews its marker.
    fn hold(
        store: Arc<dyn Store>,
        key: String,
        marker: Marker,
        lock: Option<Arc<File>>,
        purpose: Purpose,
    ) -> Result<Self> {
        let marker_key = child(&key, MARKER);
        let mut scratch = Self {
            store: store.clone(),
            key,
            marker: marker.clone(),
            purpose,
            lock: lock.clone(),
            heartbeat: None,
            removal_has_begun: false,
        };

        let (sender, ended) = mpsc::channel();
        let renew = move || {
            while ended.recv_timeout(HEARTBEAT) == Err(Timeout) {
                if marker.is_current(&*store) == Ok(false) {
                    return;
                }
                // A store that fails here fails the run's own requests too, and they report it.
                if let Some(file) = &lock {
                    let _ = file
                        .write_all_at(&marker.renewed_json(), 0)
                        .and_then(|()| file.sync_data());
                } else {
                    let _ = store.put(&marker_key, &marker.renewed_json());
                }
            }
        };
        let thread = std::thread::Builder::new()
            .name("heartbeat".into())
            .spawn(renew)
            .map_err(|error| Error::invalid(format!("cannot start a thread: {error}")))?;
        scratch.heartbeat = Some((sender, thread));
        Ok(scratch)
    }

    /// Returns the prefix's key in the store.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Removes the prefix with all that is under it. Unlike dropping, this reports a failure.
    pub fn remove(mut self) -> Result<()> {
        self.remove_all()
            .map_err(|error| with_clean_advice(&error, self.store.as_ref()))
    }

    /// Ends the thread that renews the marker, and waits for it.
    fn stop_heartbeat(&mut self) {
        if let Some((sender, thread)) = self.heartbeat.take() {
            drop(sender);
            let _ = thread.join();
        }
    }

    /// Removes everything under the prefix, and the marker last. A second call does nothing.
    fn remove_all(&mut self) -> Result<()> {
        if self.removal_has_begun {
            return Ok(());
        }
        self.removal_has_begun = true;
        // A late heartbeat would bring the marker back.
        self.stop_heartbeat();
        self.store
            .delete_chosen(&self.key, &|name| name != MARKER)?;
        // NFS keeps a removed file, and so its folder, for as long as it is open.
        self.lock = None;
        remove_emptied(self.store.as_ref(), &self.key, self.marker.made_folders)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.purpose == Purpose::Run {
            let _ = self.remove_all();
        } else if !self.removal_has_begun {
            self.release();
        }
    }
}

/// Returns the error of a failed removal, with the advice to remove the rest with `chunkbench
/// clean`.
fn with_clean_advice(error: &Error, store: &dyn Store) -> Error {
    let address = chunkbench_model::text::shell_word(&store.location(""));
    let first = error
        .fix()
        .map_or(String::new(), |fix| format!("{fix}; then "));
    Error::new(error.kind(), error.cause()).with_fix(format!(
        "{first}remove what is left with: chunkbench clean {address}"
    ))
}

/// Makes a scratch folder, which must be new, and returns its marker's file. The file is locked
/// before it is written, so that `clean` never sees a valid marker without a lock.
fn create_locked_folder(folder: &Path, marker: &Marker) -> Result<File> {
    let root = folder.parent().unwrap_or(folder);
    let failure = |error| host::file_error("write to", root, &error);
    host::create_private_folder(folder).map_err(failure)?;
    let claim = || {
        let file = File::create_new(folder.join(MARKER))?;
        // Some network file systems have no locks, and then the marker's contents decide.
        let _ = file.lock();
        file.write_all_at(&marker.renewed_json(), 0)?;
        Ok(file)
    };
    let claimed = claim().map_err(failure);
    if claimed.is_err() {
        let _ = fs::remove_dir_all(folder);
    }
    claimed
}

/// Counts the folders that must be made for `root` to exist, so that they can be removed again
/// later.
fn count_missing_folders(root: &Path) -> usize {
    let missing: Vec<&Path> = root
        .ancestors()
        .take_while(|folder| folder.symlink_metadata().is_err())
        .collect();
    // A path such as `new/../old` is missing only until `new` is made. Such a path counts as 0, so
    // that we never remove `old`.
    let has_only_plain_names = missing
        .iter()
        .all(|folder| matches!(folder.components().next_back(), Some(Component::Normal(_))));
    if has_only_plain_names {
        missing.len()
    } else {
        0
    }
}

/// Removes up to `count` folders above `folder`, as far as they are empty.
fn remove_empty_parents(folder: &Path, count: usize) {
    for parent in folder.ancestors().skip(1).take(count) {
        // This fails if anything is in it.
        let _ = fs::remove_dir(parent);
    }
}

/// Removes a prefix that holds only its marker, and the folders that were made for it. The marker
/// goes last, so that `clean` still knows a prefix whose removal was cut short.
fn remove_emptied(store: &dyn Store, key: &str, made_folders: usize) -> Result<()> {
    store.delete(key)?;
    if let Some(folder) = store.path(key) {
        remove_empty_parents(&folder, made_folders);
    }
    Ok(())
}
