//! The marker: a small JSON object inside a *scratch prefix*, our private folder in a store. It
//! shows that the prefix is ours, and tells whether the process that holds it, its *run*, is still
//! going.
//!
//! On the same machine, a file lock or the process ID tells that. For other machines the run writes
//! a *heartbeat*, the current time, into the marker every minute.

use std::fs::{File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::MARKER;
use crate::Result;
use crate::buffer::Buffer;
use crate::host;
use crate::host::PositionedIo;
use crate::store::{ByteSpan, Store, child};

/// The most that is read of a marker. A real one is far smaller.
const MAX_MARKER_BYTES: u64 = 64 << 10;
/// How often a run renews its marker.
pub(super) const HEARTBEAT: Duration = Duration::from_mins(1);
/// Seconds without a heartbeat after which a run on another machine is taken for dead. It leaves
/// room for clocks that differ.
const EXPIRY_SECONDS: i64 = 15 * 60;

/// The contents of a marker. Later versions may add fields, but must keep these.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Marker {
    /// The prefix's own name, so that a copy under another name is not ours.
    pub(super) chunkbench_scratch: String,
    /// The name of the run's machine.
    pub(super) host: String,
    /// The ID of the machine's boot, which all processes under one running kernel share, containers
    /// included.
    pub(super) boot: String,
    /// The namespace in which `pid` is valid, such as a container's.
    pub(super) pid_namespace: String,
    /// The ID of the run's process.
    pub(super) pid: u32,
    /// When the process started, since its ID may be used again.
    pub(super) process_start: Option<u64>,
    /// When the marker was last renewed, in seconds since 1970.
    pub(super) heartbeat: i64,
    /// How many of the folders above the prefix were made for it.
    pub(super) made_folders: usize,
    /// The random ID of the *attempt*: one try at writing a dataset. A process that takes the
    /// prefix over keeps the ID, and tags the objects that it writes with it.
    #[serde(default = "random_id")]
    pub(super) attempt: String,
}

/// Returns 128 random bits, in hexadecimal.
pub(crate) fn random_id() -> String {
    let random = RandomState::new();
    format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1))
}

impl Marker {
    /// Returns the marker of this process for the prefix `name`, with a new attempt ID.
    pub(super) fn new(name: &str, made_folders: usize) -> Self {
        let host = host::name();
        let mut boot = host::boot_id();
        if boot.is_empty() {
            boot.clone_from(&host);
        }
        Self {
            chunkbench_scratch: name.to_owned(),
            boot,
            host,
            pid_namespace: host::process::pid_namespace(),
            pid: std::process::id(),
            process_start: host::process::status(std::process::id()).map(|(_, start)| start),
            heartbeat: Timestamp::now().as_second(),
            made_folders,
            attempt: random_id(),
        }
    }

    /// Parses a marker. `None` unless the bytes are a marker for the prefix `key`.
    pub(super) fn parse(bytes: &[u8], key: &str) -> Option<Self> {
        serde_json::from_slice::<Self>(bytes)
            .ok()
            .filter(|marker| marker.chunkbench_scratch == key)
    }

    /// Reads the marker of the prefix `key`, if it has a valid one. A link to a folder has none.
    pub(super) fn read(store: &dyn Store, key: &str) -> Result<Option<Self>> {
        if store.path(key).is_some_and(|folder| folder.is_symlink()) {
            return Ok(None);
        }
        let mut bytes = Buffer::default();
        let span = ByteSpan::Range(0..MAX_MARKER_BYTES);
        store.read(&child(key, MARKER), &span, &mut bytes)?;
        Ok(Self::parse(&bytes, key))
    }

    /// Returns whether the marker in the store still names this marker's attempt and process.
    pub(super) fn is_current(&self, store: &dyn Store) -> Result<bool> {
        let Some(found) = Self::read(store, &self.chunkbench_scratch)? else {
            return Ok(false);
        };
        Ok(found.attempt == self.attempt
            && found.boot == self.boot
            && found.pid == self.pid
            && found.process_start == self.process_start)
    }

    /// Takes on the attempt of `earlier`, the marker of a process that has ended.
    pub(super) fn inherit_from(&mut self, earlier: &Self) {
        self.attempt.clone_from(&earlier.attempt);
        self.made_folders = earlier.made_folders;
    }

    /// Returns the marker as JSON.
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("a marker is plain data")
    }

    /// Writes the marker over an earlier one. Spaces cover what is left of a longer marker, so that
    /// the file is valid at every moment.
    pub(super) fn write_over(&self, file: &File) -> io::Result<()> {
        let mut bytes = self.to_bytes();
        bytes.resize(bytes.len().max(file.metadata()?.len() as usize), b' ');
        file.write_all_at(&bytes, 0)
    }

    /// Returns the message that says that this marker's process is still running.
    pub(super) fn in_progress_message(&self) -> String {
        format!(
            "its run is in progress (process {} on {})",
            self.pid, self.host
        )
    }

    /// Returns the marker as JSON, with a heartbeat of now. The length stays the same, so a file
    /// can be overwritten in place.
    pub(super) fn renewed_json(&self) -> Vec<u8> {
        Self {
            heartbeat: Timestamp::now().as_second(),
            ..self.clone()
        }
        .to_bytes()
    }

    /// Returns the reason to think that this marker's run may still be going, or `None` if it has
    /// ended. `us` is the marker of the process that asks. `file` is this marker's path, if it is
    /// in a folder.
    pub(super) fn sign_of_life(&self, us: &Self, file: Option<&Path>) -> Option<String> {
        let running = || self.in_progress_message();
        let file = file.and_then(|file| File::open(file).ok());
        let lock = file.map(|file| file.try_lock_shared());
        match lock {
            Some(Err(TryLockError::WouldBlock)) => return Some(running()),
            // A free lock proves the end of a run only if that ran on this machine. A lock that was
            // taken on another machine may not show here.
            Some(Ok(())) if self.boot == us.boot => return None,
            _ => {}
        }
        if self.boot == us.boot && self.pid_namespace == us.pid_namespace {
            return host::process::is_alive(self.pid, self.process_start).then(running);
        }
        let seconds_left = self
            .heartbeat
            .saturating_add(EXPIRY_SECONDS)
            .saturating_sub(us.heartbeat);
        if seconds_left <= 0 {
            return None;
        }
        let minutes = seconds_left.unsigned_abs().div_ceil(60);
        let host = &self.host;
        Some(format!(
            "its run on {host} may be in progress; if it was killed, try again in {minutes} min"
        ))
    }
}
