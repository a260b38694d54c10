//! The files that are joined, of which only a few are open at a time.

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
use crate::source::{DenseSource, stored_dense};

/// Each open file holds its metadata in memory, and may hold a descriptor.
const MOST_OPEN: usize = 32;

struct Open {
    input: DatasetFile,
    numbers: Mutex<HashMap<String, Arc<dyn DenseSource>>>,
}

pub(super) struct Files {
    pub(super) members: Vec<Location>,
    pub(super) workspace: Workspace,
    /// By their places among the members. The one that was used last comes last.
    open: Mutex<VecDeque<(usize, Arc<Open>)>>,
}

impl Files {
    pub(super) fn new(members: Vec<Location>, workspace: &Workspace) -> Self {
        Self {
            members,
            workspace: workspace.clone(),
            open: Mutex::default(),
        }
    }

    pub(super) fn name(&self, file: usize) -> &str {
        &self.members[file].key
    }

    /// How many files to work on at once.
    pub(super) fn threads(&self) -> usize {
        let fetcher = self.workspace.fetcher(&*self.members[0].store);
        if fetcher.ahead {
            fetcher.in_flight
        } else {
            fetcher.pool.current_num_threads()
        }
        .min(MOST_OPEN / 2)
    }

    /// Opens a file anew.
    pub(super) fn input(&self, file: usize) -> Result<DatasetFile> {
        self.workspace.stop.check()?;
        DatasetFile::open(self.members[file].store.clone(), self.name(file), "")
    }

    fn get(&self, file: usize) -> Result<Arc<Open>> {
        let known = self
            .open
            .lock()
            .iter()
            .find(|(place, _)| *place == file)
            .map(|(_, open)| open.clone());
        let opened = if let Some(opened) = known {
            opened
        } else {
            let mut input = self.input(file)?;
            input.container.limit_memory(&self.workspace)?;
            Arc::new(Open {
                input,
                numbers: Mutex::default(),
            })
        };
        let mut open = self.open.lock();
        open.retain(|(place, _)| *place != file);
        open.push_back((file, opened.clone()));
        let closed = (open.len() > MOST_OPEN).then(|| open.pop_front());
        // Closing a file may have to wait for libhdf5.
        drop((open, closed));
        Ok(opened)
    }

    /// Works with one array of a file, and names both in an error.
    fn with<T>(&self, file: usize, path: &str, work: impl FnOnce(&Open) -> Result<T>) -> Result<T> {
        let done = self
            .get(file)
            .and_then(|open| work(&open).map_err(|error| error.within(shown(path))));
        done.map_err(|error| error.within(self.name(file)))
    }

    pub(super) fn values(&self, file: usize, path: &str, region: &[Range<u64>]) -> Result<Values> {
        self.with(file, path, |open| open.input.container.values(path, region))
    }

    pub(super) fn each_written(
        &self,
        file: usize,
        path: &str,
        visit: &mut dyn FnMut(&[Range<u64>]),
    ) -> Result<()> {
        self.with(file, path, |open| {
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
        self.with(file, path, |open| {
            self.source(open, path)?.read(region, out)
        })
    }

    pub(super) fn grain(&self, file: usize, path: &str) -> Result<Dims> {
        self.with(file, path, |open| Ok(self.source(open, path)?.grain()))
    }

    fn source(&self, open: &Open, path: &str) -> Result<Arc<dyn DenseSource>> {
        let mut numbers = open.numbers.lock();
        if !numbers.contains_key(path) {
            let array = Box::new(open.input.container.dense(path)?);
            let source = stored_dense(array, None, self.workspace.fetcher(&*open.input.store));
            numbers.insert(path.to_owned(), source);
        }
        Ok(numbers[path].clone())
    }
}
