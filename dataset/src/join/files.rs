//! Reads from the files that are joined, and keeps only the most recently used ones open. A file is
//! known by its index among the files as they were given.
//!
//! Joining puts several files end to end along one named axis, such as `time`, which is called the
//! joined axis. A box is a range of indices along each axis.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::shape::Dims;
use chunkbench_storage::format::Location;
use chunkbench_storage::format::shown;
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use crate::Result;
use crate::convention::DatasetFile;
use crate::values::{DenseSource, stored_dense};

/// The most files that stay open. Each holds its metadata in memory, and may hold a file
/// descriptor.
const MOST_OPEN: usize = 32;

/// A file in the cache.
struct OpenFile {
    /// The opened file or store.
    input: DatasetFile,
    /// The arrays of numbers that were opened so far, by their paths.
    numbers: Mutex<HashMap<String, Arc<dyn DenseSource>>>,
}

/// All files that are joined, with a cache of the open ones.
pub(super) struct MemberFiles {
    /// Where each file lies.
    pub(super) members: Vec<Location>,
    pub(super) workspace: Workspace,
    /// The open files with their indices. The most recently used comes last.
    open: Mutex<VecDeque<(usize, Arc<OpenFile>)>>,
}

impl MemberFiles {
    /// Lists the files, and opens none yet.
    pub(super) fn new(members: Vec<Location>, workspace: &Workspace) -> Self {
        Self {
            members,
            workspace: workspace.clone(),
            open: Mutex::default(),
        }
    }

    /// Returns a file's name, for messages.
    pub(super) fn name(&self, file: usize) -> &str {
        &self.members[file].key
    }

    /// Returns how many files to work on at once: as many as the requests that a server may get at
    /// a time, or else the number of worker threads. It is at most half of [`MOST_OPEN`], so that
    /// the files in use fit in the cache.
    pub(super) fn threads(&self) -> usize {
        let fetcher = self.workspace.fetcher(&*self.members[0].store);
        let wanted = if fetcher.ahead {
            fetcher.in_flight
        } else {
            fetcher.pool.current_num_threads()
        };
        wanted.min(MOST_OPEN / 2)
    }

    /// Opens a file anew, without the cache.
    pub(super) fn open_uncached(&self, file: usize) -> Result<DatasetFile> {
        self.workspace.stop.check()?;
        DatasetFile::open(self.members[file].store.clone(), self.name(file), "")
    }

    /// Returns a file from the cache, or opens it and adds it. That may close the least recently
    /// used file.
    fn get(&self, file: usize) -> Result<Arc<OpenFile>> {
        let known = self
            .open
            .lock()
            .iter()
            .find(|(place, _)| *place == file)
            .map(|(_, open)| open.clone());
        let opened = if let Some(opened) = known {
            opened
        } else {
            let mut input = self.open_uncached(file)?;
            input.container.limit_memory(&self.workspace)?;
            Arc::new(OpenFile {
                input,
                numbers: Mutex::default(),
            })
        };
        let mut open = self.open.lock();
        open.retain(|(place, _)| *place != file);
        open.push_back((file, opened.clone()));
        let evicted = if open.len() > MOST_OPEN {
            open.pop_front()
        } else {
            None
        };
        // Closing a file may have to wait for libhdf5, so the lock is released first.
        drop(open);
        drop(evicted);
        Ok(opened)
    }

    /// Runs `work` on a file, which is opened first unless it is in the cache. An error gets the
    /// file's name, and an error from `work` also gets the array's `path`.
    fn with_file<T>(
        &self,
        file: usize,
        path: &str,
        work: impl FnOnce(&OpenFile) -> Result<T>,
    ) -> Result<T> {
        let done = self
            .get(file)
            .and_then(|open| work(&open).map_err(|error| error.within(shown(path))));
        done.map_err(|error| error.within(self.name(file)))
    }

    /// Reads a box of one file's array of any type.
    pub(super) fn values(&self, file: usize, path: &str, region: &[Range<u64>]) -> Result<Values> {
        self.with_file(file, path, |open| open.input.container.values(path, region))
    }

    /// Calls `visit` with boxes that cover the written values of one file's array.
    pub(super) fn each_written(
        &self,
        file: usize,
        path: &str,
        visit: &mut dyn FnMut(&[Range<u64>]),
    ) -> Result<()> {
        self.with_file(file, path, |open| {
            open.input.container.each_written(path, visit)
        })
    }

    /// Fills `out` with a box of an array of numbers.
    pub(super) fn read(
        &self,
        file: usize,
        path: &str,
        region: &[Range<u64>],
        out: &mut [u8],
    ) -> Result<()> {
        self.with_file(file, path, |open| {
            self.source(open, path)?.read(region, out)
        })
    }

    /// Returns the read unit of one file's array. That is the shape of the smallest box that can be
    /// read without decoding more, which is usually a chunk.
    pub(super) fn read_unit(&self, file: usize, path: &str) -> Result<Dims> {
        self.with_file(file, path, |open| Ok(self.source(open, path)?.read_unit()))
    }

    /// Opens an array of numbers, or gives it from the file's cache.
    fn source(&self, open: &OpenFile, path: &str) -> Result<Arc<dyn DenseSource>> {
        let mut numbers = open.numbers.lock();
        if !numbers.contains_key(path) {
            let array = Box::new(open.input.container.dense(path)?);
            let source = stored_dense(array, None, self.workspace.fetcher(&*open.input.store));
            numbers.insert(path.to_owned(), source);
        }
        Ok(numbers[path].clone())
    }
}
