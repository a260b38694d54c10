//! The threads and the temporary files of work that is not timed, such as writing a layout.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::ThreadPool;

use crate::array::Fetcher;
use crate::buffer::Buffer;
use crate::parallel::IN_FLIGHT;
use crate::store::{Pace, ReadableStore};
use crate::{Result, Stop, host};

/// Ranges of one object that are this close become one request, unless `--merge-gap` says
/// otherwise.
pub const DEFAULT_MERGE_GAP: u64 = 64 << 10;
/// The default of `--max-memory`.
const DEFAULT_MEMORY: u64 = 1 << 30;
/// Without `--in-flight`, a server may get one request at once for each this many bytes of memory.
const MEMORY_PER_REQUEST: u64 = 8 << 20;
/// No more requests are sent at once, whatever the memory. Each takes a thread and a socket.
const MOST_IN_FLIGHT: usize = 512;
/// The requests that reading one block of an array makes, at the least.
const REQUESTS_PER_BLOCK: usize = 8;
/// A larger array keeps all workers busy by itself.
const LARGEST_SMALL_BYTES: u64 = 8 << 20;

/// The user's limits on what the commands `apply` and `verify` may use of the machine. `None`
/// stands for the default.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Resources {
    /// The memory for values, in bytes.
    pub max_memory: Option<u64>,
    /// The folder for temporary files.
    pub work_dir: Option<PathBuf>,
    /// The threads that decode and encode.
    pub workers: Option<usize>,
    /// The most requests at once.
    pub in_flight: Option<usize>,
}

/// The threads, memory and temporary folder that preparing data may use. None of that work is
/// timed.
#[derive(Clone)]
pub struct Workspace {
    /// The threads that decode and encode.
    pub pool: Arc<ThreadPool>,
    /// The folder for temporary files.
    pub folder: PathBuf,
    /// Byte ranges of one object that are at most this far apart are read in one request.
    pub merge_gap: u64,
    /// The memory that values may take, in bytes.
    pub memory: u64,
    /// The most requests at once.
    pub pace: Pace,
    /// Whether some dataset is on a server.
    pub is_remote: bool,
    /// Whether what is written will be synced to a disk, which may then begin early.
    pub syncs: bool,
    /// Ends the work early.
    pub stop: Stop,
}

impl Workspace {
    /// Makes a workspace with a thread for each core. Temporary files go to `folder`, or to its
    /// nearest ancestor that exists.
    pub fn new(folder: &Path, stop: &Stop) -> Result<Self> {
        Ok(Self {
            pool: Fetcher::pool(host::cores() as usize)?,
            folder: host::nearest_existing_folder(folder).to_owned(),
            merge_gap: DEFAULT_MERGE_GAP,
            memory: DEFAULT_MEMORY,
            pace: Pace::FillsLink(IN_FLIGHT.max(host::cores() as usize)),
            is_remote: false,
            syncs: false,
            stop: stop.clone(),
        })
    }

    /// Makes a workspace that keeps to the user's limits. Temporary files go to `default_folder`,
    /// unless `resources` names another. A memory limit below the default also makes the whole
    /// process keep less freed memory from now on.
    pub fn within(resources: &Resources, default_folder: &Path, stop: &Stop) -> Result<Self> {
        let folder = resources.work_dir.as_deref().unwrap_or(default_folder);
        let mut workspace = Self::new(folder, stop)?;
        if let Some(workers) = resources.workers {
            workspace.pool = Fetcher::pool(workers)?;
        }
        if let Some(in_flight) = resources.in_flight {
            workspace.pace = Pace::Fixed(in_flight);
        }
        workspace.memory = resources.max_memory.unwrap_or(DEFAULT_MEMORY);
        // Under a tight limit, memory that was freed is given back rather than kept for speed.
        if workspace.memory < DEFAULT_MEMORY {
            Buffer::limit_pools(workspace.memory as usize);
            host::stop_keeping_blocks_over(workspace.memory / 32);
        }
        Ok(workspace)
    }

    /// Creates a temporary file with no name, which vanishes even if we are killed. It is in the
    /// system's temporary folder if ours cannot be used.
    pub fn temporary(&self) -> Result<File> {
        let made = tempfile::tempfile_in(&self.folder).or_else(|_| tempfile::tempfile());
        made.map_err(|error| self.temporary_file_error(&error))
    }

    /// Returns the error for a failure to read or write a temporary file.
    pub fn temporary_file_error(&self, error: &std::io::Error) -> crate::Error {
        host::file_error("use a temporary file in", &self.folder, error)
    }

    /// Prepares for a dataset on a server. Without `--in-flight`, as many requests are then allowed
    /// as the memory holds.
    pub fn expect_a_server(&mut self) {
        self.is_remote = true;
        if let Pace::FillsLink(most) = &mut self.pace {
            *most = ((self.memory / MEMORY_PER_REQUEST) as usize).clamp(IN_FLIGHT, MOST_IN_FLIGHT);
        }
    }

    /// Returns the most requests at once.
    pub fn most_in_flight(&self) -> usize {
        let (Pace::Fixed(most) | Pace::FillsLink(most)) = self.pace;
        most
    }

    /// Lowers the most requests at once to `most`.
    pub fn limit_in_flight(&mut self, most: usize) {
        let (Pace::Fixed(own) | Pace::FillsLink(own)) = &mut self.pace;
        *own = most.min(*own);
    }

    /// Returns how many blocks, or small arrays, are worth working on at once. One more than there
    /// are workers keeps those busy, and a server needs enough to make all its requests.
    pub fn lanes(&self) -> usize {
        let for_workers = self.pool.current_num_threads() + 1;
        if self.is_remote {
            for_workers.max(self.most_in_flight() / REQUESTS_PER_BLOCK)
        } else {
            for_workers
        }
    }

    /// Returns the size of the largest array of which one may be worked on in each lane, with all
    /// its copies.
    pub fn small_array_bytes(&self) -> u64 {
        (self.memory / 16 / self.lanes() as u64).min(LARGEST_SMALL_BYTES)
    }

    /// Returns a fetcher that reads from `store` on this workspace's threads.
    pub fn fetcher(&self, store: &dyn ReadableStore) -> Fetcher {
        Fetcher {
            pool: self.pool.clone(),
            in_flight: self.most_in_flight(),
            ahead: store.waits_for_network(),
            merge_gap: self.merge_gap,
            stop: self.stop.clone(),
        }
    }
}
