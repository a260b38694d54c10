//! Lets a process take over the scratch prefix of one that has ended, so that running the same
//! command again resumes writing a dataset.
//!
//! A *scratch prefix* is our private folder in a store. Its *marker* is a small JSON object in it
//! that names the process that holds it. An *attempt* is one try at writing a dataset, which
//! several processes may carry on in turn.
//!
//! One process holds the prefix at a time. In a folder, a lock on the marker decides which. In a
//! bucket, a process that finds the marker of a dead one must win a *ticket*: an object named after
//! that marker, which only one process can create.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind::AlreadyExists, ErrorKind::NotFound, Read};
use std::path::Path;
use std::sync::Arc;

use chunkbench_model::random::digest;

use super::marker::Marker;
use super::{
    MARKER, Purpose, SCRATCH_PREFIX, Scratch, count_missing_folders, remove_empty_parents,
    with_clean_advice,
};
use crate::store::bucket::Bucket;
use crate::store::{ReadableStore as _, Store, child};
use crate::{Error, Result, host, parallel};

/// The start of a ticket's name.
const TICKET: &str = "takeover-";

/// Returns whether a prefix has a marker of ours, even one that was cut short.
pub fn has_marker(store: &dyn Store, key: &str) -> Result<bool> {
    Ok(store.get(&child(key, MARKER))?.is_some())
}

/// The attempt that a prefix's marker names.
pub struct FoundAttempt {
    /// The attempt's ID.
    pub id: String,
    /// The reason to think that its process may still be running. `None` if it has ended.
    pub sign_of_life: Option<String>,
}

/// Reads which attempt a prefix belongs to. `None` unless the prefix has a valid marker.
pub fn find_attempt(store: &dyn Store, key: &str) -> Result<Option<FoundAttempt>> {
    let Some(marker) = Marker::read(store, key)? else {
        return Ok(None);
    };
    let us = Marker::new(key, 0);
    let marker_file = store.path(&child(key, MARKER));
    let sign_of_life = marker.sign_of_life(&us, marker_file.as_deref());
    Ok(Some(FoundAttempt {
        id: marker.attempt,
        sign_of_life,
    }))
}

/// Returns the error for a prefix that another process holds.
fn in_use(location: &str, why: &str) -> Error {
    Error::invalid(format!("{location} is in use: {why}"))
        .with_fix("wait for it to end, or stop it")
}

/// Returns the error for a race that another process has won.
fn just_taken(location: &str) -> Error {
    in_use(location, "another process has just taken it")
}

/// Returns the error for something else that has the name of our prefix.
fn not_ours(location: &str) -> Error {
    Error::invalid(format!("{location} is in the way, and is not ours")).with_fix("move it")
}

/// Claims a scratch folder, new or not. The lock on the marker's file decides between processes.
fn claim_folder(store: Arc<dyn Store>, folder: &Path, key: &str) -> Result<Scratch> {
    let location = folder.display().to_string();
    let path = folder.join(MARKER);
    let failure = |error| host::file_error("write to", folder.parent().unwrap_or(folder), &error);
    let mut marker = Marker::new(key, folder.parent().map_or(0, count_missing_folders));
    if let Err(error) = host::create_private_folder(folder)
        && error.kind() != AlreadyExists
    {
        remove_empty_parents(folder, marker.made_folders);
        return Err(failure(error));
    }
    if folder.is_symlink() || folder.is_file() || path.is_symlink() {
        return Err(not_ours(&location));
    }
    let opened = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(&path);
    let mut file = match opened {
        Err(error) if error.kind() == NotFound => return Err(just_taken(&location)),
        opened => opened.map_err(failure)?,
    };
    // Some network file systems have no locks, and then the marker's contents decide.
    let locking = file.try_lock();
    let is_held_by_another = matches!(locking, Err(TryLockError::WouldBlock));
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(failure)?;
    let earlier = Marker::parse(&bytes, key);
    if is_held_by_another {
        return Err(match earlier {
            Some(earlier) => in_use(&location, &earlier.in_progress_message()),
            None => just_taken(&location),
        });
    }
    // The process before us may have removed the file after we had opened it.
    if host::is_unlinked(&file.metadata().map_err(failure)?) {
        return Err(just_taken(&location));
    }
    match &earlier {
        Some(earlier) => {
            // If the earlier process ran on this machine since its last boot, the free lock proves
            // that it has ended. Otherwise its marker must show that.
            if earlier.boot != marker.boot
                && let Some(why) = earlier.sign_of_life(&marker, None)
            {
                return Err(in_use(&location, &why));
            }
            marker.inherit_from(earlier);
        }
        None if bytes.is_empty() => {}
        None => return Err(not_ours(&location)),
    }
    marker.write_over(&file).map_err(failure)?;
    let purpose = if earlier.is_none() {
        Purpose::NewAttempt
    } else {
        Purpose::ResumedAttempt
    };
    Scratch::hold(store, key.to_owned(), marker, Some(Arc::new(file)), purpose)
}

/// Claims a scratch prefix in a bucket, new or not. A conditional write decides between processes:
/// that of the marker if there is none yet, and otherwise that of a ticket.
fn claim_prefix(store: Arc<dyn Store>, bucket: &Bucket, key: &str) -> Result<Scratch> {
    let location = bucket.location(key);
    let marker_key = child(key, MARKER);
    let mut marker = Marker::new(key, 0);
    let is_first = bucket.claim(&marker_key, &marker.renewed_json())?;
    if is_first {
        return Scratch::hold(store, key.to_owned(), marker, None, Purpose::NewAttempt);
    }
    let found = bucket.get(&marker_key)?;
    let found = found.ok_or_else(|| just_taken(&location))?;
    // A ticket holds the marker of the process that won it. That process may have been killed
    // before it replaced the prefix's marker. We then take over from it in turn, with a new ticket.
    let mut predecessor = found.to_vec();
    let ticket = loop {
        let earlier = Marker::parse(&predecessor, key).ok_or_else(|| not_ours(&location))?;
        if let Some(why) = earlier.sign_of_life(&marker, None) {
            return Err(in_use(&location, &why));
        }
        marker.inherit_from(&earlier);
        let id = digest(&String::from_utf8_lossy(&predecessor));
        let ticket = child(key, &format!("{TICKET}{id:016x}"));
        let has_won = bucket.claim(&ticket, &marker.renewed_json())?;
        if has_won {
            break ticket;
        }
        predecessor = bucket
            .get(&ticket)?
            .ok_or_else(|| just_taken(&location))?
            .to_vec();
    };
    // Since we read the marker, another process may have taken over, finished and removed its
    // ticket. The marker has then changed.
    if bucket.get(&marker_key)?.is_none_or(|now| *now != *found) {
        bucket.remove_objects(&[&ticket])?;
        return Err(just_taken(&location));
    }
    bucket.put(&marker_key, &marker.renewed_json())?;
    Scratch::hold(store, key.to_owned(), marker, None, Purpose::ResumedAttempt)
}

/// Fails unless we may remove what is under a prefix, since we must not write data that we cannot
/// remove later. It tests the permission on a key that does not exist.
fn check_may_remove(bucket: &Bucket, key: &str) -> Result<()> {
    let absent = child(key, TICKET);
    let removed = bucket.remove_objects(&[&absent]);
    removed.map_err(|error| with_clean_advice(&error, bucket))
}

impl Scratch {
    /// Claims the prefix of an attempt whose process has ended, or else makes a new one. Dropping
    /// the result leaves its data in the store.
    pub fn take_over(store: Arc<dyn Store>, name: &str) -> Result<Self> {
        let key = format!("{SCRATCH_PREFIX}{name}");
        let location = store.location(&key);
        let scratch = if let Some(folder) = store.path(&key) {
            claim_folder(store, &folder, &key)?
        } else if let Some(bucket) = store.as_bucket() {
            claim_prefix(store.clone(), bucket, &key)?
        } else {
            let cause = format!("{location} is neither in a folder nor in a bucket");
            return Err(Error::invalid(cause));
        };
        if !scratch.is_new() {
            return Ok(scratch);
        }
        // Choosing nothing to delete only lists the prefix. A new one must hold only our marker.
        let list = || scratch.store.delete_chosen(&key, &|_| false);
        let contents = match scratch.store.as_bucket() {
            Some(bucket) => parallel::both(list, || check_may_remove(bucket, &key))?.0,
            None => list()?,
        };
        if contents.len() > 1 {
            scratch.remove_only(&[])?;
            return Err(not_ours(&location));
        }
        Ok(scratch)
    }

    /// Returns the store that the prefix is in.
    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// Returns the attempt's ID. It is the same for every process that has held this prefix, and
    /// differs for any other prefix.
    pub fn attempt(&self) -> &str {
        &self.marker.attempt
    }

    /// Returns whether no other process has held the prefix before.
    pub fn is_new(&self) -> bool {
        self.purpose != Purpose::ResumedAttempt
    }

    /// Fails if another process has taken the prefix over, as one may while this machine sleeps.
    pub fn check_held(&self) -> Result<()> {
        if self.marker.is_current(&*self.store)? {
            Ok(())
        } else {
            Err(just_taken(&self.store.location(&self.key)))
        }
    }

    /// Returns whether the marker is known to be no longer ours. A failure to read it does not
    /// count.
    fn is_lost(&self) -> bool {
        self.marker.is_current(&*self.store) == Ok(false)
    }

    /// Removes the marker, the tickets, and each object or folder in the prefix that has one of
    /// `names`. A `*` at the end of a name matches any ending. Returns the locations of what is
    /// left.
    pub fn remove_only(mut self, names: &[&str]) -> Result<Vec<String>> {
        self.removal_has_begun = true;
        self.stop_heartbeat();
        if self.is_lost() {
            return Ok(Vec::new());
        }
        let is_named = |name: &str, pattern: &str| match pattern.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => name == pattern,
        };
        let is_ours =
            |name: &str| name.starts_with(TICKET) || names.iter().any(|ours| is_named(name, ours));
        let marker_key = child(&self.key, MARKER);
        let store = self.store.clone();
        let failure = |error| with_clean_advice(&error, &*store);
        let mut left = store.delete_chosen(&self.key, &is_ours).map_err(failure)?;
        left.retain(|key| *key != marker_key);
        // The marker goes last, so that `clean` still knows a prefix whose removal was cut short.
        let removed = match store.as_bucket() {
            Some(bucket) => bucket.remove_objects(&[&marker_key]),
            None => store.delete(&marker_key),
        };
        removed.map_err(failure)?;
        // NFS keeps a removed file, and so its folder, for as long as it is open.
        self.lock = None;
        if let Some(folder) = store.path(&self.key) {
            // This fails if anything is left in it.
            let _ = fs::remove_dir(&folder);
            remove_empty_parents(&folder, self.marker.made_folders);
        }
        Ok(left.iter().map(|key| store.location(key)).collect())
    }

    /// Lets go of the prefix and leaves its data. Any machine may then take it over at once.
    pub(super) fn release(&mut self) {
        self.stop_heartbeat();
        if self.is_lost() {
            return;
        }
        // With no heartbeat and no namespace, every machine takes the process to have ended.
        let released = Marker {
            heartbeat: 0,
            pid_namespace: String::new(),
            ..self.marker.clone()
        };
        // A failure here does little harm: other machines must wait until the marker expires.
        if let Some(file) = &self.lock {
            let _ = released.write_over(file);
        } else {
            let marker_key = child(&self.key, MARKER);
            let _ = self.store.put(&marker_key, &released.to_bytes());
        }
    }
}
