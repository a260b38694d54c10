//! The part of a store that a run writes to, and removes.

mod clean;
mod marker;
mod takeover;
mod temporary;
#[cfg(test)]
mod tests;

use crate::host;
use std::fs::{self, File};
use std::path::{Component, Path};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError::Timeout, Sender};
use std::thread::JoinHandle;

use crate::host::PositionedIo;

pub use self::PREFIX as SCRATCH_PREFIX;
use super::{Store, child};
use crate::{Error, Result};
pub use clean::{Leftover, clean};
pub(super) use marker::random_id;
use marker::{HEARTBEAT, Marker};
pub use takeover::{find_attempt, has_marker};
pub use temporary::WORK_DIR_LOCK;
pub use temporary::temporary_file;

pub const PREFIX: &str = "chunkbench-scratch-";
const MARKER: &str = "chunkbench-scratch.json";

/// A private prefix of our own in a store. Dropping a run's removes everything under it: its name is never used again.
pub struct Scratch {
    store: Arc<dyn Store>,
    key: String,
    marker: Marker,
    /// Whether it is one that a later process may take over, and if so whether this process made it.
    outlives_process: bool,
    is_new: bool,
    /// In a folder, the marker. It is locked for as long as the run lives.
    lock: Option<Arc<File>>,
    /// Renews the marker until the sender is dropped.
    heartbeat: Option<(Sender<()>, JoinHandle<()>)>,
    removed: bool,
}

impl Scratch {
    /// Claims a new prefix, which also proves that the store can be written to.
    pub fn create(store: Arc<dyn Store>, run_id: &str) -> Result<Self> {
        let key = format!("{PREFIX}{run_id}");
        let marker = Marker::new(
            &key,
            store.path("").map_or(0, |root| missing_folders(&root)),
        );
        let (marker_key, made_folders) = (child(&key, MARKER), marker.made_folders);
        let lock = if let Some(folder) = store.path(&key) {
            Some(Arc::new(claim_folder(&folder, &marker).inspect_err(
                |_| remove_empty_parents(&folder, made_folders),
            )?))
        } else {
            // Data that could not be removed again must not be written at all.
            store.put(&marker_key, &marker.renewed())?;
            store
                .delete(&marker_key)
                .map_err(|error| left_behind(&error, store.as_ref()))?;
            store.put(&marker_key, &marker.renewed())?;
            None
        };
        Self::hold(store, key, marker, lock)
    }

    /// Claims the same prefix in another store.
    pub fn twin_in(&self, store: Arc<dyn Store>) -> Result<Self> {
        Self::create(store, &self.key[PREFIX.len()..])
    }

    /// Keeps the marker of a prefix that is ours fresh.
    fn hold(
        store: Arc<dyn Store>,
        key: String,
        marker: Marker,
        lock: Option<Arc<File>>,
    ) -> Result<Self> {
        let marker_key = child(&key, MARKER);
        let mut scratch = Self {
            store: store.clone(),
            key,
            marker: marker.clone(),
            outlives_process: false,
            is_new: true,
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
                match &lock {
                    Some(file) => drop(
                        file.write_all_at(&marker.renewed(), 0)
                            .and_then(|()| file.sync_data()),
                    ),
                    None => drop(store.put(&marker_key, &marker.renewed())),
                }
            }
        };
        let thread = std::thread::Builder::new()
            .name("heartbeat".into())
            .spawn(renew);
        scratch.heartbeat = Some((
            sender,
            thread.map_err(|error| Error::invalid(format!("cannot start a thread: {error}")))?,
        ));
        Ok(scratch)
    }

    /// The prefix.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Removes it now, so that a failure can be reported.
    pub fn remove(mut self) -> Result<()> {
        self.end()
            .map_err(|error| left_behind(&error, self.store.as_ref()))
    }

    fn stop_heartbeat(&mut self) {
        if let Some((sender, thread)) = self.heartbeat.take() {
            drop(sender);
            let _ = thread.join();
        }
    }

    fn end(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.removed, true) {
            return Ok(());
        }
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
        if !self.outlives_process {
            let _ = self.end();
        } else if !self.removed {
            self.release();
        }
    }
}

fn left_behind(error: &Error, store: &dyn Store) -> Error {
    let address = chunkbench_model::text::shell_word(&store.location(""));
    let first = error
        .fix()
        .map_or(String::new(), |fix| format!("{fix}; then "));
    Error::new(error.kind(), error.cause()).with_fix(format!(
        "{first}remove what is left with: chunkbench clean {address}"
    ))
}

/// Makes the folder, which must be new, with its marker locked before it is valid.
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

fn remove_empty_parents(folder: &Path, count: usize) {
    for parent in folder.ancestors().skip(1).take(count) {
        // This fails if anything is in it.
        let _ = fs::remove_dir(parent);
    }
}

/// Removes the marker. It goes last, so that `clean` still knows a prefix whose removal was cut short.
fn remove_emptied(store: &dyn Store, key: &str, made_folders: usize) -> Result<()> {
    store.delete(key)?;
    if let Some(folder) = store.path(key) {
        remove_empty_parents(&folder, made_folders);
    }
    Ok(())
}
