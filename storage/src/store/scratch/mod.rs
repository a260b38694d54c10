//! Scratch data: a private prefix in a store, which we write to and later remove.
//!
//! The prefix holds a *marker*, which shows that it is ours and whether its process still lives. A
//! run of timings makes a new prefix with [`Scratch::create`]. An attempt at writing a dataset can
//! be resumed, so it uses [`Scratch::take_over`].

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
    removed: bool,
}

impl Scratch {
    /// Claims a new prefix for a run, which also proves that the store can be written to.
    pub fn create(store: Arc<dyn Store>, run_id: &str) -> Result<Self> {
        let key = format!("{SCRATCH_PREFIX}{run_id}");
        let made_folders = store.path("").map_or(0, |root| missing_folders(&root));
        let marker = Marker::new(&key, made_folders);
        let marker_key = child(&key, MARKER);
        let lock = if let Some(folder) = store.path(&key) {
            let file = claim_folder(&folder, &marker)
                .inspect_err(|_| remove_empty_parents(&folder, made_folders))?;
            Some(Arc::new(file))
        } else {
            // Data that could not be removed again must not be written at all, so removing is tried
            // on the marker first.
            store.put(&marker_key, &marker.renewed())?;
            store
                .delete(&marker_key)
                .map_err(|error| left_behind(&error, store.as_ref()))?;
            store.put(&marker_key, &marker.renewed())?;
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
            removed: false,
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
                        .write_all_at(&marker.renewed(), 0)
                        .and_then(|()| file.sync_data());
                } else {
                    let _ = store.put(&marker_key, &marker.renewed());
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

    /// The prefix's key in the store.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Removes the prefix with all that is under it. Unlike dropping, this reports a failure.
    pub fn remove(mut self) -> Result<()> {
        self.end()
            .map_err(|error| left_behind(&error, self.store.as_ref()))
    }

    /// Ends the thread that renews the marker, and waits for it.
    fn stop_heartbeat(&mut self) {
        if let Some((sender, thread)) = self.heartbeat.take() {
            drop(sender);
            let _ = thread.join();
        }
    }

    /// Removes everything under the prefix, and the marker last. A second call does nothing.
    fn end(&mut self) -> Result<()> {
        if self.removed {
            return Ok(());
        }
        self.removed = true;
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
            let _ = self.end();
        } else if !self.removed {
            self.release();
        }
    }
}

/// Adds to the error of a failed removal how to remove the rest with `chunkbench clean`.
fn left_behind(error: &Error, store: &dyn Store) -> Error {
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
fn claim_folder(folder: &Path, marker: &Marker) -> Result<File> {
    let root = folder.parent().unwrap_or(folder);
    let failure = |error| host::file_error("write to", root, &error);
    host::create_private_folder(folder).map_err(failure)?;
    let claim = || {
        let file = File::create_new(folder.join(MARKER))?;
        // Some network file systems have no locks, and then the marker's contents decide.
        let _ = file.lock();
        file.write_all_at(&marker.renewed(), 0)?;
        Ok(file)
    };
    claim()
        .map_err(failure)
        .inspect_err(|_| drop(fs::remove_dir_all(folder)))
}

/// How many folders must be made for `root` to exist.
fn missing_folders(root: &Path) -> usize {
    let missing: Vec<&Path> = root
        .ancestors()
        .take_while(|folder| folder.symlink_metadata().is_err())
        .collect();
    // `new/../old` is missing only until `new` is made.
    let plain = missing
        .iter()
        .all(|folder| matches!(folder.components().next_back(), Some(Component::Normal(_))));
    if plain { missing.len() } else { 0 }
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
