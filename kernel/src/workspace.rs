//! The threads and the temporary files of work that is not timed, such as writing a layout.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use rayon::ThreadPool;

use crate::read::array::Fetcher;
use crate::store::{Local, Read};
use crate::{Result, Stop};

/// What preparing data needs. None of its work is timed as a sample.
#[derive(Clone)]
pub(crate) struct Workspace {
    pub(crate) pool: Arc<ThreadPool>,
    /// The folder for temporary files.
    pub(crate) folder: PathBuf,
    pub(crate) merge_gap: u64,
    pub(crate) stop: Stop,
}

impl Workspace {
    /// A file with no name, which vanishes even if we are killed.
    pub(crate) fn temporary(&self) -> Result<File> {
        let made = tempfile::tempfile_in(&self.folder).or_else(|_| tempfile::tempfile());
        made.map_err(|error| self.error(&error))
    }

    pub(crate) fn error(&self, error: &std::io::Error) -> crate::Error {
        Local::error("use a temporary file in", &self.folder, error)
    }

    pub(crate) fn fetcher(&self, store: &dyn Read) -> Fetcher {
        let in_flight = self.pool.current_num_threads().max(16);
        Fetcher { pool: self.pool.clone(), in_flight, ahead: store.waits(), merge_gap: self.merge_gap }
    }
}
