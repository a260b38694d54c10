//! The object that marks a prefix as ours, and tells whether its run is still going.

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
use crate::store::{Span, Store, child};

/// A marker is far smaller.
const MAX_MARKER_BYTES: u64 = 64 << 10;
pub(super) const HEARTBEAT: Duration = Duration::from_mins(1);
/// Seconds without a heartbeat after which a run on another machine is taken for dead. It leaves
/// room for clocks that differ.
const EXPIRY: i64 = 15 * 60;

/// Later versions may add fields, but must keep these.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Marker {
    /// The prefix's own name, so that a copy under another name is not ours.
    pub(super) chunkbench_scratch: String,
    pub(super) host: String,
    /// The same for all processes under one running kernel, containers included.
    pub(super) boot: String,
    /// Where `pid` has its meaning.
    pub(super) pid_namespace: String,
    pub(super) pid: u32,
    /// When the process started, since its number may be used again.
    pub(super) process_start: Option<u64>,
    /// Seconds since 1970.
    pub(super) heartbeat: i64,
    /// How many of the folders above the prefix were made for it.
    pub(super) made_folders: usize,
    /// A random ID, which each process that takes the prefix over keeps. What the attempt writes is tagged with it.
    #[serde(default = "random_id")]
    pub(super) attempt: String,
}

/// 128 random bits, in hexadecimal.
pub(in crate::store) fn random_id() -> String {
    let random = RandomState::new();
    format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1))
}

impl Marker {
    pub(super) fn new(name: &str, made_folders: usize) -> Self {
        let host = host::name();
        Self {
            chunkbench_scratch: name.to_owned(),
            boot: Some(host::boot_id())
                .filter(|id| !id.is_empty())
                .unwrap_or_else(|| host.clone()),
            host,
            pid_namespace: host::process::pid_namespace(),
            pid: std::process::id(),
            process_start: host::process::status(std::process::id()).map(|(_, start)| start),
            heartbeat: Timestamp::now().as_second(),
            made_folders,
            attempt: random_id(),
        }
    }

    /// `None` unless the bytes are a marker for the prefix `key`.
    pub(super) fn parse(bytes: &[u8], key: &str) -> Option<Self> {
        serde_json::from_slice::<Self>(bytes)
            .ok()
            .filter(|marker| marker.chunkbench_scratch == key)
    }

    /// The marker of the prefix `key`. A link to a folder has none.
    pub(super) fn read(store: &dyn Store, key: &str) -> Result<Option<Self>> {
        if store.path(key).is_some_and(|folder| folder.is_symlink()) {
            return Ok(None);
        }
        let mut bytes = Buffer::default();
        store.read(
            &child(key, MARKER),
            &Span::Range(0..MAX_MARKER_BYTES),
            &mut bytes,
        )?;
        Ok(Self::parse(&bytes, key))
    }

    /// Whether the marker in the store is still that of this marker's process.
    pub(super) fn is_current(&self, store: &dyn Store) -> Result<bool> {
        let process = |marker: &Self| (marker.boot.clone(), marker.pid, marker.process_start);
        let found = Self::read(store, &self.chunkbench_scratch)?;
        Ok(found
            .is_some_and(|found| found.attempt == self.attempt && process(&found) == process(self)))
    }

    /// Carries on the attempt of a process that has ended.
    pub(super) fn succeed(&mut self, earlier: &Self) {
        self.attempt.clone_from(&earlier.attempt);
        self.made_folders = earlier.made_folders;
    }

    /// The same marker, which every machine takes for that of a process that has ended.
    pub(super) fn released(&self) -> Self {
        Self {
            heartbeat: 0,
            pid_namespace: String::new(),
            ..self.clone()
        }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("a marker is plain data")
    }

    /// Spaces cover what is left of a longer marker, so that the file is valid at every moment.
    pub(super) fn write_over(&self, file: &File) -> io::Result<()> {
        let mut bytes = self.to_bytes();
        bytes.resize(bytes.len().max(file.metadata()?.len() as usize), b' ');
        file.write_all_at(&bytes, 0)
    }

    pub(super) fn in_progress(&self) -> String {
        format!(
            "its run is in progress (process {} on {})",
            self.pid, self.host
        )
    }

    /// Its contents with a heartbeat of now. The length stays the same, so a file can be overwritten in place.
    pub(super) fn renewed(&self) -> Vec<u8> {
        Self {
            heartbeat: Timestamp::now().as_second(),
            ..self.clone()
        }
        .to_bytes()
    }

    /// Why its run may still be going, as the process `us` sees it. `file` is the marker's, in a folder.
    pub(super) fn sign_of_life(&self, us: &Self, file: Option<&Path>) -> Option<String> {
        let running = || self.in_progress();
        match file
            .and_then(|file| File::open(file).ok())
            .map(|file| file.try_lock_shared())
        {
            Some(Err(TryLockError::WouldBlock)) => return Some(running()),
            // A lock taken on another machine may not show here.
            Some(Ok(())) if self.boot == us.boot => return None,
            _ => {}
        }
        if (&self.boot, &self.pid_namespace) == (&us.boot, &us.pid_namespace) {
            return host::process::is_alive(self.pid, self.process_start).then(running);
        }
        let left = self
            .heartbeat
            .saturating_add(EXPIRY)
            .saturating_sub(us.heartbeat);
        (left > 0).then(|| {
            let minutes = left.unsigned_abs().div_ceil(60);
            format!(
                "its run on {} may be in progress; if it was killed, try again in {minutes} min",
                self.host
            )
        })
    }
}
