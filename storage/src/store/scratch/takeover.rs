//! Scratch data that outlives its process, so that the same command can go on with it. One process holds it at a time.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind::AlreadyExists, ErrorKind::NotFound, Read};
use std::path::Path;
use std::sync::Arc;

use chunkbench_model::random::digest;

use super::marker::Marker;
use super::{MARKER, PREFIX, Scratch, left_behind, missing_folders, remove_empty_parents};
use crate::host;
use crate::store::bucket::Bucket;
use crate::store::{Read as _, Store, child};
use crate::{Error, Result};

/// What the name of a ticket begins with. Whoever writes the ticket for a dead process's marker succeeds that process.
const TICKET: &str = "takeover-";

/// Whether a prefix has a marker of ours, even one that was cut short.
pub fn has_marker(store: &dyn Store, key: &str) -> Result<bool> {
    Ok(store.get(&child(key, MARKER))?.is_some())
}

/// What the marker of a prefix says.
pub struct FoundAttempt {
    pub id: String,
    /// Why its process may still be running.
    pub sign_of_life: Option<String>,
}

/// `None` unless the prefix has a valid marker.
pub fn find_attempt(store: &dyn Store, key: &str) -> Result<Option<FoundAttempt>> {
    let Some(marker) = Marker::read(store, key)? else {
        return Ok(None);
    };
    let sign_of_life = marker.sign_of_life(
        &Marker::new(key, 0),
        store.path(&child(key, MARKER)).as_deref(),
    );
    Ok(Some(FoundAttempt {
        id: marker.attempt,
        sign_of_life,
    }))
}

fn in_use(location: &str, why: &str) -> Error {
    Error::invalid(format!("{location} is in use: {why}"))
        .with_fix("wait for it to end, or stop it")
}

fn just_taken(location: &str) -> Error {
    in_use(location, "another process has just taken it")
}

fn not_ours(location: &str) -> Error {
    Error::invalid(format!("{location} is in the way, and is not ours")).with_fix("move it")
}

/// A claim that has succeeded.
struct Claim {
    marker: Marker,
    lock: Option<Arc<File>>,
    is_new: bool,
}

/// In a folder, the lock on the marker's file decides.
fn claim_folder(folder: &Path, key: &str) -> Result<Claim> {
    let location = folder.display().to_string();
    let path = folder.join(MARKER);
    let failure = |error| host::file_error("write to", folder.parent().unwrap_or(folder), &error);
    let mut marker = Marker::new(key, folder.parent().map_or(0, missing_folders));
    match host::create_private_folder(folder) {
        Err(error) if error.kind() != AlreadyExists => {
            remove_empty_parents(folder, marker.made_folders);
            return Err(failure(error));
        }
        _ if folder.is_symlink() || folder.is_file() || path.is_symlink() => {
            return Err(not_ours(&location));
        }
        _ => {}
    }
    let mut file = match File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(&path)
    {
        Err(error) if error.kind() == NotFound => return Err(just_taken(&location)),
        opened => opened.map_err(failure)?,
    };
    // Some network file systems have no locks, and then the marker's contents decide.
    let is_locked = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(failure)?;
    let earlier = Marker::parse(&bytes, key);
    if is_locked {
        return Err(earlier.map_or_else(
            || just_taken(&location),
            |earlier| in_use(&location, &earlier.in_progress()),
        ));
    }
    // The process before us may have removed the file after we had opened it.
    if host::is_unlinked(&file.metadata().map_err(failure)?) {
        return Err(just_taken(&location));
    }
    match &earlier {
        Some(earlier) => {
            // Under the same kernel, the lock has shown that its process is gone.
            if let Some(why) = earlier
                .sign_of_life(&marker, None)
                .filter(|_| earlier.boot != marker.boot)
            {
                return Err(in_use(&location, &why));
            }
            marker.succeed(earlier);
        }
        None if bytes.is_empty() => {}
        None => return Err(not_ours(&location)),
    }
    marker.write_over(&file).map_err(failure)?;
    Ok(Claim {
        marker,
        lock: Some(Arc::new(file)),
        is_new: earlier.is_none(),
    })
}

/// In a bucket, a write on the condition that its key is free decides: of the marker, or else of a ticket.
fn claim_prefix(bucket: &Bucket, key: &str) -> Result<Claim> {
    let location = bucket.location(key);
    let marker_key = child(key, MARKER);
    let mut marker = Marker::new(key, 0);
    let Some(found) = bucket.get(&marker_key)? else {
        if !bucket.claim(&marker_key, &marker.renewed())? {
            return Err(just_taken(&location));
        }
        return Ok(Claim {
            marker,
            lock: None,
            is_new: true,
        });
    };
    // A successor that was killed as it took over has left a ticket, and is succeeded in turn.
    let mut predecessor = found.to_vec();
    let ticket = loop {
        let earlier = Marker::parse(&predecessor, key).ok_or_else(|| not_ours(&location))?;
        if let Some(why) = earlier.sign_of_life(&marker, None) {
            return Err(in_use(&location, &why));
        }
        marker.succeed(&earlier);
        let ticket = child(
            key,
            &format!(
                "{TICKET}{:016x}",
                digest(&String::from_utf8_lossy(&predecessor))
            ),
        );
        if bucket.claim(&ticket, &marker.renewed())? {
            break ticket;
        }
        predecessor = bucket
            .get(&ticket)?
            .ok_or_else(|| just_taken(&location))?
            .to_vec();
    };
    // Another successor may have come and gone, with its ticket, since we read the marker.
    if bucket.get(&marker_key)?.is_none_or(|now| *now != *found) {
        bucket.remove_objects(&[&ticket])?;
        return Err(just_taken(&location));
    }
    bucket.put(&marker_key, &marker.renewed())?;
    Ok(Claim {
        marker,
        lock: None,
        is_new: false,
    })
}

impl Scratch {
    /// Claims the prefix with this name after its process has ended, or else makes it. Dropping it leaves its data.
    pub fn take_over(store: Arc<dyn Store>, name: &str) -> Result<Self> {
        let key = format!("{PREFIX}{name}");
        let location = store.location(&key);
        let claim = match (store.path(&key), store.as_bucket()) {
            (Some(folder), _) => claim_folder(&folder, &key)?,
            (None, Some(bucket)) => claim_prefix(bucket, &key)?,
            (None, None) => {
                return Err(Error::invalid(format!(
                    "{location} is neither in a folder nor in a bucket"
                )));
            }
        };
        let mut scratch = Self::hold(store, key, claim.marker, claim.lock)?;
        scratch.outlives_process = true;
        scratch.is_new = claim.is_new;
        if !claim.is_new {
            return Ok(scratch);
        }
        if scratch.store.delete_chosen(&scratch.key, &|_| false)?.len() > 1 {
            scratch.remove_only(&[])?;
            return Err(not_ours(&location));
        }
        if let Some(bucket) = scratch.store.as_bucket() {
            // Data that could not be removed again must not be written at all.
            let absent = child(&scratch.key, TICKET);
            bucket
                .remove_objects(&[&absent])
                .map_err(|error| left_behind(&error, bucket))?;
        }
        Ok(scratch)
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// The same for every process that has held this prefix, and for no other prefix.
    pub fn attempt(&self) -> &str {
        &self.marker.attempt
    }

    /// Whether no process has held it before.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Fails if another process has taken it over, as one may while this machine sleeps.
    pub fn check_held(&self) -> Result<()> {
        if self.marker.is_current(&*self.store)? {
            Ok(())
        } else {
            Err(just_taken(&self.store.location(&self.key)))
        }
    }

    fn is_lost(&self) -> bool {
        self.marker.is_current(&*self.store) == Ok(false)
    }

    /// Removes the marker, and what has one of these names, in which `*` at the end stands for anything. It gives the
    /// locations of all else, which stays.
    pub fn remove_only(mut self, names: &[&str]) -> Result<Vec<String>> {
        self.removed = true;
        self.stop_heartbeat();
        if self.is_lost() {
            return Ok(Vec::new());
        }
        let is_named = |name: &str, ours: &str| {
            ours.strip_suffix('*')
                .map_or(name == ours, |it| name.starts_with(it))
        };
        let is_ours =
            |name: &str| name.starts_with(TICKET) || names.iter().any(|ours| is_named(name, ours));
        let marker_key = child(&self.key, MARKER);
        let store = self.store.clone();
        let failure = |error| left_behind(&error, &*store);
        let mut left = store.delete_chosen(&self.key, &is_ours).map_err(failure)?;
        left.retain(|key| *key != marker_key);
        // The marker goes last, so that `clean` still knows a prefix whose removal was cut short.
        store.delete(&marker_key).map_err(failure)?;
        // NFS keeps a removed file, and so its folder, for as long as it is open.
        self.lock = None;
        if let Some(folder) = store.path(&self.key) {
            // This fails if anything is left in it.
            let _ = fs::remove_dir(&folder);
            remove_empty_parents(&folder, self.marker.made_folders);
        }
        Ok(left.iter().map(|key| store.location(key)).collect())
    }

    /// Lets go of it and leaves its data. Any machine may then take it over at once.
    pub(super) fn release(&mut self) {
        self.stop_heartbeat();
        if self.is_lost() {
            return;
        }
        let released = self.marker.released();
        // If this fails, the marker only looks alive from elsewhere for a while longer.
        match &self.lock {
            Some(file) => drop(released.write_over(file)),
            None => drop(
                self.store
                    .put(&child(&self.key, MARKER), &released.to_bytes()),
            ),
        }
    }
}
