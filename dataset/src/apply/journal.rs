//! The journal: a record of how much of a Zarr OUTPUT has been written, so that the same command
//! can resume after an interruption. It lies in the folder of `apply`'s working files, whose key is
//! called `prefix` here.
//!
//! The writing consists of *steps*, one for each array. A large array is cut into *blocks* that fit
//! in memory. An *attempt* is one run of `apply`.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkbench_storage::host;
use chunkbench_storage::store::{Store, WriteBehind, child};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::values::Passes;

/// The journal is saved to these two objects in turn, since a kill may leave the one that is being
/// written empty.
pub(super) const SLOTS: [&str; 2] = ["progress-a.json", "progress-b.json"];
/// How often the position is saved on a disk.
const ON_DISK_EVERY: Duration = Duration::from_millis(50);
/// How often the position is saved on a server, where that takes a round trip.
const ON_SERVER_EVERY: Duration = Duration::from_millis(500);
/// How often a disk is synced, so that little work is lost if the machine loses power.
const SYNC_EVERY: Duration = Duration::from_secs(30);

/// How far the writing has got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// How many steps are done.
    pub(super) steps: usize,
    /// How the next step is cut into blocks. The fields below are valid only for this plan.
    pub(super) passes: Option<Passes>,
    /// Where one process resumes inside the next step, as coordinates in the grid of chunks. All
    /// shards before this chunk are complete, or all chunks if there are no shards.
    pub(super) chunk: Option<Vec<u64>>,
    /// The numbers of the blocks that a cluster has copied to scratch.
    pub(super) spilled: BTreeSet<u64>,
    /// The numbers of the blocks that a cluster has written to OUTPUT.
    pub(super) written: BTreeSet<u64>,
}

/// The contents of one journal object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct JournalEntry {
    /// Identifies the work that the journal is about. It is a hash of INPUT's version, OUTPUT's
    /// metadata and the attempt's ID.
    job: u64,
    /// A serial number, which tells which of the two objects is the later one.
    number: u64,
    /// The machine's boot ID. After a reboot only `synced` counts, since later writes may not have
    /// reached the disk.
    boot: String,
    /// The last position, when the entry was saved, up to which all had reached the store.
    latest: Position,
    /// The position when the disk was last synced.
    synced: Position,
}

/// The current position, which is saved to the store from time to time.
pub(super) struct Journal {
    store: Arc<dyn Store>,
    prefix: String,
    entry: JournalEntry,
    current: Position,
    /// OUTPUT's uploads, if they go on in the background.
    uploads: Option<Arc<WriteBehind>>,
    /// The positions that wait for uploads, oldest first. Each has the number of objects that must
    /// arrive before it may be saved.
    waiting: VecDeque<(u64, Position)>,
    saved_at: Instant,
    synced_at: Instant,
}

/// Removes the journal under a prefix, so that the next attempt starts again.
pub(super) fn delete(store: &dyn Store, prefix: &str) -> Result<()> {
    SLOTS
        .iter()
        .try_for_each(|slot| store.delete(&child(prefix, slot)))
}

impl Journal {
    /// Loads the journal under a prefix. Returns `None` if there is none, or if it is about other
    /// work. `job` is the hash that identifies the work.
    pub(super) fn find(store: &Arc<dyn Store>, prefix: &str, job: u64) -> Result<Option<Self>> {
        let mut entries = Vec::new();
        for slot in SLOTS {
            if let Some(bytes) = store.get(&child(prefix, slot))?
                && let Ok(entry) = serde_json::from_slice::<JournalEntry>(&bytes)
            {
                entries.push(entry);
            }
        }
        let latest = entries.into_iter().max_by_key(|entry| entry.number);
        let Some(mut entry) = latest.filter(|entry| entry.job == job) else {
            return Ok(None);
        };
        let is_on_disk = !store.waits_for_network();
        if is_on_disk && entry.boot != host::boot_id() {
            entry.latest = entry.synced.clone();
        }
        Ok(Some(Self::from_entry(store, prefix, entry)))
    }

    /// Starts a new journal. Any earlier one must have been deleted.
    pub(super) fn start(store: &Arc<dyn Store>, prefix: &str, job: u64) -> Result<Self> {
        let entry = JournalEntry {
            job,
            ..JournalEntry::default()
        };
        let mut journal = Self::from_entry(store, prefix, entry);
        journal.save()?;
        Ok(journal)
    }

    /// Makes a journal that goes on from an entry. Nothing is saved yet.
    fn from_entry(store: &Arc<dyn Store>, prefix: &str, mut entry: JournalEntry) -> Self {
        entry.boot = host::boot_id();
        let now = Instant::now();
        Self {
            store: store.clone(),
            prefix: prefix.into(),
            current: entry.latest.clone(),
            entry,
            uploads: None,
            waiting: VecDeque::new(),
            saved_at: now,
            synced_at: now,
        }
    }

    /// Returns the current position, which may not have been saved yet.
    pub(super) fn position(&self) -> &Position {
        &self.current
    }

    /// From now on, saves a position only once the uploads that were begun before it have arrived.
    pub(super) fn follow(&mut self, uploads: Arc<WriteBehind>) {
        self.uploads = Some(uploads);
    }

    /// Puts into the entry the last position up to which all has reached the store.
    fn settle(&mut self) {
        let Some(uploads) = &self.uploads else {
            self.entry.latest.clone_from(&self.current);
            return;
        };
        let arrived = uploads.arrived();
        let settled = self
            .waiting
            .partition_point(|(needed, _)| *needed <= arrived);
        if let Some((_, position)) = self.waiting.drain(..settled).next_back() {
            self.entry.latest = position;
        }
    }

    /// Records that the first `steps` steps are done, and that the next has not begun.
    pub(super) fn finish_steps(&mut self, steps: usize) -> Result<()> {
        self.advance(|position| {
            *position = Position {
                steps,
                ..Position::default()
            }
        })
    }

    /// Changes the position, and saves it if the last save was long enough ago.
    pub(super) fn advance(&mut self, change: impl FnOnce(&mut Position)) -> Result<()> {
        change(&mut self.current);
        if let Some(uploads) = &self.uploads {
            self.waiting
                .push_back((uploads.begun(), self.current.clone()));
        }
        let is_on_server = self.store.waits_for_network();
        let every = if is_on_server {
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

    /// Saves the position now. A disk is synced first, if that is due.
    pub(super) fn save(&mut self) -> Result<()> {
        self.settle();
        if let Some(folder) = self.store.path(&self.prefix)
            && self.synced_at.elapsed() >= SYNC_EVERY
        {
            host::disk::sync(&folder)?;
            self.entry.synced = self.entry.latest.clone();
            self.synced_at = Instant::now();
        }
        self.entry.number += 1;
        let slot = SLOTS[self.entry.number as usize % SLOTS.len()];
        let json = serde_json::to_vec(&self.entry).expect("an entry is plain data");
        self.store.put(&child(&self.prefix, slot), &json)?;
        self.saved_at = Instant::now();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use chunkbench_storage::store::MemoryStore;

    use super::*;

    const JOB: u64 = 7;

    /// A store whose journal was saved after 3 steps, and again after 4.
    fn store_with_journal() -> Arc<dyn Store> {
        let store: Arc<dyn Store> = Arc::new(MemoryStore::default());
        let mut journal = Journal::start(&store, "scratch", JOB).unwrap();
        for steps in [3, 4] {
            journal.current.steps = steps;
            journal.save().unwrap();
        }
        store
    }

    fn steps_done(store: &Arc<dyn Store>, job: u64) -> Option<usize> {
        let journal = Journal::find(store, "scratch", job).unwrap()?;
        Some(journal.position().steps)
    }

    #[test]
    fn only_the_same_job_resumes_from_the_last_save() {
        let store = store_with_journal();
        assert_eq!(steps_done(&store, JOB), Some(4));
        assert_eq!(steps_done(&store, JOB + 1), None);
    }

    #[test]
    fn a_kill_while_saving_loses_one_save_at_most() {
        let mut found = SLOTS.map(|slot| {
            let store = store_with_journal();
            store.put(&child("scratch", slot), b"").unwrap();
            steps_done(&store, JOB)
        });
        found.sort_unstable();
        assert_eq!(found, [Some(3), Some(4)]);
    }

    #[test]
    fn a_deleted_journal_is_gone_and_a_new_one_starts_from_nothing() {
        let store = store_with_journal();
        delete(&*store, "scratch").unwrap();
        assert_eq!(steps_done(&store, JOB), None);
        Journal::start(&store, "scratch", JOB).unwrap();
        assert_eq!(steps_done(&store, JOB), Some(0));
    }

    #[test]
    fn after_a_reboot_only_the_synced_position_counts() {
        let store = store_with_journal();
        let mut journal = Journal::find(&store, "scratch", JOB).unwrap().unwrap();
        journal.entry.boot = "an earlier boot".into();
        journal.entry.synced.steps = 2;
        journal.save().unwrap();
        assert_eq!(steps_done(&store, JOB), Some(2));
    }

    #[test]
    fn finishing_a_step_drops_the_position_inside_it() {
        let mut journal = Journal::find(&store_with_journal(), "scratch", JOB)
            .unwrap()
            .unwrap();
        journal
            .advance(|position| position.chunk = Some(vec![2, 0]))
            .unwrap();
        journal.finish_steps(5).unwrap();
        assert_eq!(journal.position().steps, 5);
        assert_eq!(journal.position().chunk, None);
    }
}
