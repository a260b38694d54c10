//! What has been written of a Zarr OUTPUT, so that the same command can go on from there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkbench_storage::host;
use chunkbench_storage::store::{Store, child};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::source::Passes;

/// Two objects take turns, since a kill may leave the one that is being written empty.
const SLOTS: [&str; 2] = ["progress-a.json", "progress-b.json"];
/// How often the position is saved. A server takes a round trip for it.
const ON_DISK_EVERY: Duration = Duration::from_millis(50);
const ON_SERVER_EVERY: Duration = Duration::from_millis(500);
/// How often a disk is made to hold what was written, for the sake of a machine that loses power.
const SYNC_EVERY: Duration = Duration::from_secs(30);

/// A place in the work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// How many of the job's steps are done.
    pub(super) steps: usize,
    /// The plan of the next step. The rest holds only for this plan.
    pub(super) passes: Option<Passes>,
    /// The first chunk of the first object that may not be whole.
    pub(super) chunk: Option<Vec<u64>>,
    /// The blocks that a cluster has put into scratch, and those that it has written.
    pub(super) spilled: BTreeSet<u64>,
    pub(super) written: BTreeSet<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Entry {
    /// Stands for INPUT as it was, and for the dataset that is being made of it.
    job: u64,
    /// Counts the entries, so that the later of the two is known.
    number: u64,
    /// The machine's boot ID. After a reboot only `synced` counts, since later writes may not have reached the disk.
    boot: String,
    latest: Position,
    synced: Position,
}

pub(super) struct Journal {
    store: Arc<dyn Store>,
    prefix: String,
    entry: Entry,
    saved_at: Instant,
    synced_at: Instant,
}

/// Removes the journal under a prefix, so that the next try starts again.
pub(super) fn forget(store: &dyn Store, prefix: &str) -> Result<()> {
    SLOTS
        .iter()
        .try_for_each(|slot| store.delete(&child(prefix, slot)))
}

impl Journal {
    /// The journal under a prefix, if it is of this job.
    pub(super) fn find(store: &Arc<dyn Store>, prefix: &str, job: u64) -> Result<Option<Self>> {
        let mut entries = Vec::new();
        for slot in SLOTS {
            entries.extend(
                store
                    .get(&child(prefix, slot))?
                    .and_then(|bytes| serde_json::from_slice::<Entry>(&bytes).ok()),
            );
        }
        let Some(mut entry) = entries
            .into_iter()
            .max_by_key(|entry| entry.number)
            .filter(|entry| entry.job == job)
        else {
            return Ok(None);
        };
        if !store.waits() && entry.boot != host::boot_id() {
            entry.latest = entry.synced.clone();
        }
        Ok(Some(Self::with(store, prefix, entry)))
    }

    /// A new journal, in place of any that is there.
    pub(super) fn start(store: &Arc<dyn Store>, prefix: &str, job: u64) -> Result<Self> {
        let mut journal = Self::with(
            store,
            prefix,
            Entry {
                job,
                ..Entry::default()
            },
        );
        SLOTS.iter().try_for_each(|_| journal.save())?;
        Ok(journal)
    }

    fn with(store: &Arc<dyn Store>, prefix: &str, entry: Entry) -> Self {
        let (entry, now) = (
            Entry {
                boot: host::boot_id(),
                ..entry
            },
            Instant::now(),
        );
        Self {
            store: store.clone(),
            prefix: prefix.into(),
            entry,
            saved_at: now,
            synced_at: now,
        }
    }

    pub(super) fn position(&self) -> &Position {
        &self.entry.latest
    }

    /// Moves on, and saves that if the last saving is a while ago.
    pub(super) fn advance(&mut self, change: impl FnOnce(&mut Position)) -> Result<()> {
        change(&mut self.entry.latest);
        let every = if self.store.waits() {
            ON_SERVER_EVERY
        } else {
            ON_DISK_EVERY
        };
        if self.saved_at.elapsed() < every {
            Ok(())
        } else {
            self.save()
        }
    }

    pub(super) fn save(&mut self) -> Result<()> {
        if let Some(folder) = self
            .store
            .path(&self.prefix)
            .filter(|_| self.synced_at.elapsed() >= SYNC_EVERY)
        {
            host::disk::sync(&folder)?;
            (self.entry.synced, self.synced_at) = (self.entry.latest.clone(), Instant::now());
        }
        self.entry.number += 1;
        let slot = child(
            &self.prefix,
            SLOTS[self.entry.number as usize % SLOTS.len()],
        );
        self.store.put(
            &slot,
            &serde_json::to_vec(&self.entry).expect("an entry is plain data"),
        )?;
        self.saved_at = Instant::now();
        Ok(())
    }
}
