//! How `--max-memory` is divided while `apply` rewrites one array from INPUT to OUTPUT.
//!
//! Three things need memory. The *workers* are the threads that decode old chunks and encode new
//! ones. The *requests* are the downloads and uploads that are under way, if a dataset is on a
//! server. The *block* is the piece of the array that is in memory between being read and being
//! written, and gets what the other two leave.

use chunkbench_model::units::MIB;

/// The memory that a worker takes whatever the size of the chunks. It is for a buffer that several
/// neighbouring chunks are read into, and for the state of the codecs.
const WORKER_BYTES: u64 = 8 * MIB;
/// This much of the workers' overhead is not counted against `--max-memory`, just as the program's
/// own code is not.
const FREE_BYTES: u64 = 20 * MIB;
/// A worker holds a chunk as it is stored, as it is decoded, and between two stages of its codec.
const COPIES_WHILE_READING: u64 = 3;
/// While a worker writes, its previous chunk also waits for the store.
const COPIES_WHILE_WRITING: u64 = 4;
/// The most memory that requests to a server hold: chunks that were fetched ahead, or parts that
/// are being uploaded.
const NETWORK_BYTES: u64 = 160 * MIB;

/// The sizes, in bytes, on which the memory for rewriting one array depends.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MemoryNeeds {
    /// The uncompressed size of an old chunk.
    pub(crate) old_chunk: u64,
    /// The uncompressed size of a new chunk.
    pub(crate) new_chunk: u64,
    /// The memory that is held throughout, such as the index of the old chunks.
    pub(crate) fixed: u64,
    /// Whether INPUT or OUTPUT is on a server.
    pub(crate) remote: bool,
}

/// How much work goes on at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Concurrency {
    /// The number of worker threads.
    pub(crate) workers: u64,
    /// The number of requests to a server.
    pub(crate) in_flight: u64,
}

impl MemoryNeeds {
    /// Returns the size of an old or a new chunk, whichever is larger.
    fn largest_chunk(&self) -> u64 {
        self.old_chunk.max(self.new_chunk)
    }

    /// Returns the memory that this many workers take, together with `fixed`, less the
    /// [`FREE_BYTES`] that are not counted. The block and the requests are not included.
    fn overhead(&self, workers: u64) -> u64 {
        let chunks =
            (self.old_chunk * COPIES_WHILE_READING).max(self.new_chunk * COPIES_WHILE_WRITING);
        (workers * (chunks + WORKER_BYTES))
            .saturating_add(self.fixed)
            .saturating_sub(FREE_BYTES)
    }

    /// Returns the least memory with which the array can be rewritten: by one worker, in blocks of
    /// one chunk.
    pub(crate) fn least_memory(&self) -> u64 {
        // A request to a server holds one more chunk.
        let chunks = if self.remote { 2 } else { 1 };
        self.overhead(1) + chunks * self.largest_chunk()
    }

    /// Returns how much of `memory` goes to requests to a server. It is at most half of what the
    /// workers leave.
    ///
    /// It is also at most [`NETWORK_BYTES`], or one chunk if that is larger. Without a server it is
    /// 0.
    fn network(&self, memory: u64, workers: u64) -> u64 {
        if self.remote {
            (memory.saturating_sub(self.overhead(workers)) / 2)
                .min(NETWORK_BYTES.max(self.largest_chunk()))
        } else {
            0
        }
    }

    /// Returns how many workers and requests `memory` allows, up to those that were `asked` for.
    /// The workers may take half of the memory, and must leave room for a block of one chunk. There
    /// is always at least one worker.
    pub(crate) fn fit(&self, memory: u64, asked: Concurrency) -> Concurrency {
        let fits = |workers: &u64| {
            self.overhead(*workers) <= memory / 2
                && self.block_memory(memory, *workers) >= self.largest_chunk()
        };
        let workers = (2..=asked.workers).rev().find(fits).unwrap_or(1);
        // Each request that is under way holds one chunk. Those chunks may take half of the memory
        // for requests plus half of `FREE_BYTES`, which is the midpoint of the two.
        let requests =
            self.network(memory, workers).midpoint(FREE_BYTES) / self.largest_chunk().max(1);
        Concurrency {
            workers,
            in_flight: if self.remote {
                requests.clamp(1, asked.in_flight)
            } else {
                asked.in_flight
            },
        }
    }

    /// Returns how much of `memory` is left for the block, after the workers and the requests.
    pub(crate) fn block_memory(&self, memory: u64, workers: u64) -> u64 {
        memory.saturating_sub(self.overhead(workers)) - self.network(memory, workers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASKED: Concurrency = Concurrency {
        workers: 64,
        in_flight: 16,
    };

    #[test]
    fn large_chunks_get_fewer_workers() {
        let with = |chunk| {
            MemoryNeeds {
                old_chunk: MIB,
                new_chunk: chunk * MIB,
                ..MemoryNeeds::default()
            }
            .fit(1024 * MIB, ASKED)
            .workers
        };
        // Half of the memory and the free 20 MiB, over 8 MiB and four chunks.
        assert_eq!([1, 16, 100].map(with), [532 / 12, 532 / 72, 1]);
    }

    #[test]
    fn the_block_gets_what_workers_and_requests_leave() {
        let local = MemoryNeeds {
            old_chunk: 4 * MIB,
            new_chunk: MIB,
            fixed: 4 * MIB,
            remote: false,
        };
        // Each of 4 workers has 8 MiB and three old chunks. With the fixed 4 MiB, less the free 20
        // MiB, that is 64 MiB.
        assert_eq!(local.block_memory(1024 * MIB, 4), 960 * MIB);
        let remote = MemoryNeeds {
            remote: true,
            ..local
        };
        assert_eq!(remote.block_memory(1024 * MIB, 4), (960 - 160) * MIB);
        assert_eq!(remote.block_memory(128 * MIB, 4), 32 * MIB);
    }

    #[test]
    fn large_chunks_get_fewer_requests_only_on_a_server() {
        let local = MemoryNeeds {
            old_chunk: 30 * MIB,
            new_chunk: MIB,
            ..MemoryNeeds::default()
        };
        assert_eq!(local.fit(1024 * MIB, ASKED).in_flight, 16);
        // Half of 160 MiB and the free 20 MiB holds three chunks.
        let remote = MemoryNeeds {
            remote: true,
            ..local
        };
        assert_eq!(remote.fit(1024 * MIB, ASKED).in_flight, 3);
    }

    #[test]
    fn the_least_memory_leaves_room_for_one_chunk() {
        for (old_chunk, new_chunk, remote) in [
            (1, 1, false),
            (900 * MIB, MIB, true),
            (MIB, 64 * MIB, false),
            (5, 99, true),
        ] {
            let needs = MemoryNeeds {
                old_chunk,
                new_chunk,
                fixed: MIB,
                remote,
            };
            let memory = needs.least_memory();
            assert!(
                needs.block_memory(memory, needs.fit(memory, ASKED).workers)
                    >= old_chunk.max(new_chunk)
            );
        }
    }
}
