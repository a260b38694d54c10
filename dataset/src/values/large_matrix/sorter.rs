//! An external merge sort: sorts more of a sparse matrix's entries than fit in memory, through a
//! temporary file. The sort is stable.
//!
//! An entry is a stored value with a key, which is its position in the wanted order. As many
//! entries as fit in memory are sorted and stored as a *run*. The runs are merged at the end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::ops::Range;

use chunkbench_model::units::MIB;
use chunkbench_storage::host::PositionedIo;
use chunkbench_storage::workspace::Workspace;

use super::{BATCH_ENTRIES, MatrixEntry};
use crate::Result;

/// The size of an entry in the file: its key, and then its value.
pub(super) const ENTRY_BYTES: u64 = 16;
/// The most entries in one write to the file, or in one read from it.
const PIECE_ENTRIES: usize = 1 << 14;

/// Collects entries in any order, and gives them back sorted by key.
pub(super) struct Sorter<'a> {
    workspace: &'a Workspace,
    file: File,
    /// The entries that are not yet in the file.
    waiting: Vec<MatrixEntry>,
    /// The most entries that `waiting` may hold.
    capacity: usize,
    /// The range of each sorted run in the file, counted in entries.
    runs: Vec<Range<u64>>,
    /// The key of the last entry in the file. If the next entries to be written start at or above
    /// this key, they extend the last run, and the merge has one run fewer.
    last_key: u64,
}

/// The entries that are left of a run while it is merged.
struct RunReader {
    /// The range of the entries that are yet to be read from the file.
    in_file: Range<u64>,
    /// The next entries in reverse order, so that `pop` gives the first.
    in_memory: Vec<MatrixEntry>,
}

impl<'a> Sorter<'a> {
    /// Makes a sorter that holds entries in a sixth of the workspace's memory, but in at least 4
    /// MiB and at most 256 MiB.
    pub(super) fn new(workspace: &'a Workspace) -> Result<Self> {
        // The share is small for two reasons. Sorting needs half as much memory again, and two
        // sorters may be in use at once.
        let bytes = (workspace.memory / 6).clamp(4 * MIB, 256 * MIB);
        Self::with_capacity((bytes / ENTRY_BYTES) as usize, workspace)
    }

    /// Makes a sorter that holds up to `capacity` entries in memory.
    fn with_capacity(capacity: usize, workspace: &'a Workspace) -> Result<Self> {
        let file = workspace.temporary()?;
        Ok(Self {
            workspace,
            file,
            waiting: Vec::with_capacity(capacity),
            capacity,
            runs: Vec::new(),
            last_key: 0,
        })
    }

    /// Returns how many entries were added.
    pub(super) fn count(&self) -> u64 {
        self.runs.last().map_or(0, |run| run.end) + self.waiting.len() as u64
    }

    /// Adds an entry, and writes a run once the memory is full.
    pub(super) fn add(&mut self, entry: MatrixEntry) -> Result<()> {
        self.waiting.push(entry);
        if self.waiting.len() == self.capacity {
            self.write_run()
        } else {
            Ok(())
        }
    }

    /// Sorts the waiting entries, and appends them to the file.
    fn write_run(&mut self) -> Result<()> {
        self.waiting.sort_by_key(|entry| entry.key);
        let (Some(first), Some(last)) = (self.waiting.first(), self.waiting.last()) else {
            return Ok(());
        };
        let start = self.runs.last().map_or(0, |run| run.end);
        let mut end = start;
        for piece in self.waiting.chunks(PIECE_ENTRIES) {
            let bytes: Vec<[[u8; 8]; 2]> = piece
                .iter()
                .map(|entry| [entry.key.to_le_bytes(), entry.value])
                .collect();
            self.file
                .write_all_at(bytes.as_flattened().as_flattened(), end * ENTRY_BYTES)
                .map_err(|error| self.workspace.temporary_file_error(&error))?;
            end += piece.len() as u64;
        }
        // Entries that continue the last run's order extend that run.
        match self.runs.last_mut() {
            Some(run) if self.last_key <= first.key => run.end = end,
            _ => self.runs.push(start..end),
        }
        self.last_key = last.key;
        self.waiting.clear();
        Ok(())
    }

    /// Returns the key of a run's next entry, or `None` at its end. If the run has no entry in
    /// memory, this first reads up to `max_entries` from the file.
    fn load_next_key(&self, run: &mut RunReader, max_entries: u64) -> Result<Option<u64>> {
        if run.in_memory.is_empty() && !run.in_file.is_empty() {
            self.workspace.stop.check()?;
            let count = max_entries.min(run.in_file.end - run.in_file.start);
            let mut bytes = vec![[[0; 8]; 2]; count as usize];
            self.file
                .read_exact_at(
                    bytes.as_flattened_mut().as_flattened_mut(),
                    run.in_file.start * ENTRY_BYTES,
                )
                .map_err(|error| self.workspace.temporary_file_error(&error))?;
            run.in_file.start += count;
            run.in_memory
                .extend(bytes.iter().rev().map(|&[key, value]| MatrixEntry {
                    key: u64::from_le_bytes(key),
                    value,
                }));
        }
        Ok(run.in_memory.last().map(|entry| entry.key))
    }

    /// Merges the runs, and calls `visit` with all entries in batches, sorted by key. Entries with
    /// one key come in one batch, in the order in which they were added.
    pub(super) fn finish(
        mut self,
        visit: &mut dyn FnMut(&[MatrixEntry]) -> Result<()>,
    ) -> Result<()> {
        self.write_run()?;
        self.waiting = Vec::new();
        // The runs share the memory that `waiting` has just freed.
        let entries_per_read =
            (self.capacity / self.runs.len().max(1)).clamp(1, PIECE_ENTRIES) as u64;
        let mut runs: Vec<RunReader> = self
            .runs
            .iter()
            .map(|run| RunReader {
                in_file: run.clone(),
                in_memory: Vec::new(),
            })
            .collect();
        // A min-heap of each run's next key, with the run's number.
        let mut heads = BinaryHeap::new();
        for (number, run) in runs.iter_mut().enumerate() {
            let first_key = self.load_next_key(run, entries_per_read)?;
            if let Some(key) = first_key {
                heads.push(Reverse((key, number)));
            }
        }
        let mut batch: Vec<MatrixEntry> = Vec::new();
        while let Some(mut head) = heads.peek_mut() {
            let Reverse((key, number)) = *head;
            // A full batch is passed on only where the key changes, so that the caller can sum the
            // entries with one key.
            if batch.len() >= BATCH_ENTRIES.min(self.capacity)
                && batch.last().is_some_and(|last| last.key != key)
            {
                visit(&batch)?;
                batch.clear();
            }
            batch.extend(runs[number].in_memory.pop());
            let next_key = self.load_next_key(&mut runs[number], entries_per_read)?;
            match next_key {
                Some(key) => *head = Reverse((key, number)),
                None => drop(PeekMut::pop(head)),
            }
        }
        visit(&batch)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Stop;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn it_sorts_as_a_stable_sort_in_memory(
            keys in prop::collection::vec(0..20u64, 0..60),
            capacity in 1..9usize,
        ) {
            let workspace = Workspace::new(&std::env::temp_dir(), &Stop::default()).unwrap();
            let mut sorter = Sorter::with_capacity(capacity, &workspace).unwrap();
            let mut expected: Vec<(u64, [u8; 8])> = keys
                .into_iter()
                .zip((0u64..).map(u64::to_le_bytes))
                .collect();
            for &(key, value) in &expected {
                sorter.add(MatrixEntry { key, value }).unwrap();
            }
            expected.sort_by_key(|&(key, _)| key);
            let mut batches: Vec<Vec<(u64, [u8; 8])>> = Vec::new();
            sorter
                .finish(&mut |batch| {
                    batches.push(batch.iter().map(|entry| (entry.key, entry.value)).collect());
                    Ok(())
                })
                .unwrap();
            prop_assert_eq!(batches.concat(), expected);
            prop_assert!(
                batches
                    .windows(2)
                    .all(|pair| pair[0].last().unwrap().0 < pair[1][0].0)
            );
        }
    }
}
