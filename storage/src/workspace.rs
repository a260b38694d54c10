//! The threads and the temporary files of work that is not timed, such as writing a layout.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::ThreadPool;

use crate::array::Fetcher;
use crate::buffer::Buffer;
use crate::store::ReadableStore;
use crate::{Result, Stop, host};

/// Ranges of one object that are this close become one request, unless `--merge-gap` says
/// otherwise.
pub const DEFAULT_MERGE_GAP: u64 = 64 << 10;
/// The default of `--max-memory`.
const DEFAULT_MEMORY: u64 = 1 << 30;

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
    /// The most requests of one read at once, if `--in-flight` was given.
    pub in_flight: Option<usize>,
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
            in_flight: None,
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
        workspace.in_flight = resources.in_flight;
        workspace.memory = resources.max_memory.unwrap_or(DEFAULT_MEMORY);
        // Under a tight limit, memory that was freed is given back rather than kept for speed.
        if workspace.memory < DEFAULT_MEMORY {
            Buffer::limit_pools(workspace.memory as usize);
            host::stop_keeping_large_blocks();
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

    /// Returns the most requests of one read at once: `--in-flight`, or else a default.
    pub fn most_in_flight(&self) -> usize {
        self.in_flight
            .unwrap_or(self.pool.current_num_threads().max(16))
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
