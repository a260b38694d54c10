//! How `--max-memory` is shared between the workers and the block that they work on.

use chunkbench_model::units::MIB;

/// What a worker takes whatever the chunks are: a merged request, and its codecs' contexts.
const WORKER_BYTES: u64 = 8 * MIB;
/// This much of the workers' overhead is not counted against `--max-memory`, just as the program's own code is not.
const FREE_BYTES: u64 = 20 * MIB;
/// A worker holds a chunk as it is stored, as it is decoded, and between two stages of its codec.
const COPIES_WHILE_READING: u64 = 3;
/// While writing, the chunk before it also waits for the store.
const COPIES_WHILE_WRITING: u64 = 4;
/// The most that requests to a server hold: chunks that were fetched ahead, or parts that are going up.
const NETWORK_BYTES: u64 = 160 * MIB;

/// What rewriting one array needs, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    /// The uncompressed size of an old chunk and of a new one.
    pub(crate) old_chunk: u64,
    pub(crate) new_chunk: u64,
    /// What is held throughout, such as the index of the old chunks.
    pub fixed: u64,
    /// Whether INPUT or OUTPUT is on a server.
    pub remote: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Budget {
    pub workers: u64,
    pub in_flight: u64,
}

impl Needs {
    fn largest_chunk(&self) -> u64 {
        self.old_chunk.max(self.new_chunk)
    }

    /// What this many workers hold beside the block.
    fn overhead(&self, workers: u64) -> u64 {
        let chunks =
            (self.old_chunk * COPIES_WHILE_READING).max(self.new_chunk * COPIES_WHILE_WRITING);
        (workers * (chunks + WORKER_BYTES))
            .saturating_add(self.fixed)
            .saturating_sub(FREE_BYTES)
    }

    /// The least memory with which it can be done: one worker, on blocks of one chunk.
    pub(crate) fn least_memory(&self) -> u64 {
        self.overhead(1) + self.largest_chunk() * if self.remote { 2 } else { 1 }
    }

    fn network(&self, memory: u64, workers: u64) -> u64 {
        if self.remote {
            (memory.saturating_sub(self.overhead(workers)) / 2)
                .min(NETWORK_BYTES.max(self.largest_chunk()))
        } else {
            0
        }
    }

    /// As many of the workers and requests that were asked for as leave half of the memory to the block.
    pub(crate) fn fit(&self, memory: u64, asked: Budget) -> Budget {
        let fits = |workers: &u64| {
            self.overhead(*workers) <= memory / 2
                && self.room(memory, *workers) >= self.largest_chunk()
        };
        let workers = (2..=asked.workers).rev().find(fits).unwrap_or(1);
        let requests =
            self.network(memory, workers).midpoint(FREE_BYTES) / self.largest_chunk().max(1);
        Budget {
            workers,
            in_flight: if self.remote {
                requests.clamp(1, asked.in_flight)
            } else {
                asked.in_flight
            },
        }
    }

    /// The bytes that are left for the block.
    pub(crate) fn room(&self, memory: u64, workers: u64) -> u64 {
        memory.saturating_sub(self.overhead(workers)) - self.network(memory, workers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASKED: Budget = Budget {
        workers: 64,
        in_flight: 16,
    };

    #[test]
    fn large_chunks_get_fewer_workers() {
        let with = |chunk| {
            Needs {
                old_chunk: MIB,
                new_chunk: chunk * MIB,
                ..Needs::default()
            }
            .fit(1024 * MIB, ASKED)
            .workers
        };
        // Half of the memory and the free 20 MiB, over 8 MiB and four chunks.
        assert_eq!([1, 16, 100].map(with), [532 / 12, 532 / 72, 1]);
    }

    #[test]
    fn the_least_memory_leaves_room_for_one_chunk() {
        for (old_chunk, new_chunk, remote) in [
            (1, 1, false),
            (900 * MIB, MIB, true),
            (MIB, 64 * MIB, false),
            (5, 99, true),
        ] {
            let needs = Needs {
                old_chunk,
                new_chunk,
                fixed: MIB,
                remote,
            };
            let memory = needs.least_memory();
            assert!(
                needs.room(memory, needs.fit(memory, ASKED).workers) >= old_chunk.max(new_chunk)
            );
        }
    }
}
