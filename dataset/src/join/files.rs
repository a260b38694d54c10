//! Reads from the files that are joined, and keeps only the most recently used ones open. A file is
//! known by its index.
//!
//! An array is *stacked* if the files hold it without the joined axis, and the result has that axis
//! in front of its own. Each step of a file then has the same values. A box is a range of indices
//! along each axis.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::grid::Region;
use chunkbench_model::shape::Dims;
use chunkbench_storage::format::{Location, shown};
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use crate::Result;
use crate::contents::{ContentsReader, DatasetContents};
use crate::convention::DatasetFile;
use crate::values::{DenseSource, stored_dense};

/// The most files that stay open. Each holds its metadata in memory, and may hold a file
/// descriptor.
const MOST_OPEN: usize = 32;

/// One of the files.
#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) location: Location,
    /// A view that is read in place of the file at `location`, such as its translation.
    pub(crate) view: Option<Arc<dyn DatasetContents>>,
}

/// A file in the cache.
struct OpenFile {
    /// The file's index among all that share the cache.
    number: usize,
    /// The opened file or store.
    input: DatasetFile,
    /// See [`Member::view`].
    view: Option<Arc<dyn DatasetContents>>,
    /// The arrays of numbers that were opened so far, by their paths.
    numbers: Mutex<HashMap<String, Arc<dyn DenseSource>>>,
}

/// Files that are joined, with a cache of the open ones.
pub(crate) struct MemberFiles {
    /// Each file, with its index among all that share the cache.
    members: Vec<(usize, Member)>,
    pub(super) workspace: Workspace,
    /// The paths of the stacked arrays.
    pub(super) stacked: HashSet<String>,
    /// The open files. The most recently used comes last.
    open: Arc<Mutex<VecDeque<Arc<OpenFile>>>>,
}

impl MemberFiles {
    /// Lists stored files, and opens none yet.
    pub(crate) fn stored(files: &[Location], workspace: &Workspace) -> Self {
        let member = |location: &Location| Member {
            location: location.clone(),
            view: None,
        };
        Self::new(files.iter().map(member).collect(), workspace)
    }

    pub(crate) fn new(members: Vec<Member>, workspace: &Workspace) -> Self {
        Self {
            members: members.into_iter().enumerate().collect(),
            workspace: workspace.clone(),
            stacked: HashSet::new(),
            open: Arc::default(),
        }
    }

    /// Returns some of the files, which share this cache.
    pub(super) fn only(&self, files: &[usize]) -> Self {
        Self {
            members: files
                .iter()
                .map(|&file| self.members[file].clone())
                .collect(),
            workspace: self.workspace.clone(),
            stacked: HashSet::new(),
            open: self.open.clone(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.members.len()
    }

    fn member(&self, file: usize) -> &Member {
        &self.members[file].1
    }

    /// Returns a file's name, for messages.
    pub(super) fn name(&self, file: usize) -> &str {
        &self.member(file).location.key
    }

    /// Returns how many files to work on at once: as many as the requests that a server may get at
    /// a time, or else the number of worker threads. It is at most half of [`MOST_OPEN`], so that
    /// the files in use fit in the cache.
    pub(super) fn threads(&self) -> usize {
        let fetcher = self.workspace.fetcher(&*self.member(0).location.store);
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
        let Member { location, view } = self.member(file);
        match view {
            Some(view) => Ok(ContentsReader::as_file(view.clone(), location, Vec::new())),
            None => DatasetFile::open(location.store.clone(), &location.key, ""),
        }
    }

    /// Returns a file from the cache, or opens it and adds it. That may close the least recently
    /// used file.
    fn get(&self, file: usize) -> Result<Arc<OpenFile>> {
        let number = self.members[file].0;
        let known = self
            .open
            .lock()
            .iter()
            .find(|open| open.number == number)
            .cloned();
        let opened = if let Some(opened) = known {
            opened
        } else {
            let mut input = self.open_uncached(file)?;
            input.container.limit_memory(&self.workspace)?;
            Arc::new(OpenFile {
                number,
                input,
                view: self.member(file).view.clone(),
                numbers: Mutex::default(),
            })
        };
        let mut open = self.open.lock();
        open.retain(|other| other.number != number);
        open.push_back(opened.clone());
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

    /// Returns the box of the stored array that holds a box's values, and how many times over the
    /// box has them. Only a stacked array has them more than once.
    fn stored_box<'r>(&self, path: &str, region: &'r [Range<u64>]) -> (&'r [Range<u64>], usize) {
        match region {
            [steps, stored @ ..] if self.stacked.contains(path) => {
                (stored, (steps.end - steps.start) as usize)
            }
            _ => (region, 1),
        }
    }

    /// Reads a box of one file's array of any type.
    pub(super) fn values(&self, file: usize, path: &str, region: &[Range<u64>]) -> Result<Values> {
        let (stored, times) = self.stored_box(path, region);
        let values =
            self.with_file(file, path, |open| open.input.container.values(path, stored))?;
        Ok(match values {
            _ if times == 1 => values,
            Values::Packed(bytes) => Values::Packed(bytes.repeat(times)),
            Values::Each(each) => Values::Each(vec![each; times].concat()),
        })
    }

    /// Calls `visit` with boxes that cover the written values of one file's array.
    pub(super) fn each_written(
        &self,
        file: usize,
        path: &str,
        visit: &mut dyn FnMut(&[Range<u64>]),
    ) -> Result<()> {
        let all_steps = self.stacked.contains(path).then_some(0..u64::MAX);
        self.with_file(file, path, |open| {
            open.input.container.each_written(path, &mut |stored| {
                let region = all_steps.iter().chain(stored).cloned();
                visit(&region.collect::<Region>());
            })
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
        let (stored, times) = self.stored_box(path, region);
        if stored.is_empty() || times > 1 {
            let Values::Packed(bytes) = self.values(file, path, region)? else {
                unreachable!("numbers are packed")
            };
            out.copy_from_slice(&bytes);
            return Ok(());
        }
        self.with_file(file, path, |open| {
            self.source(open, path)?.read(stored, out)
        })
    }

    /// Returns the read unit of one file's array, which has `axis_count` axes in the result. That
    /// is the shape of the smallest box that can be read without decoding more.
    pub(super) fn read_unit(&self, file: usize, path: &str, axis_count: usize) -> Result<Dims> {
        let mut unit = Dims::from_elem(1, self.stacked.contains(path).into());
        if unit.len() < axis_count {
            unit.extend(
                self.with_file(file, path, |open| Ok(self.source(open, path)?.read_unit()))?,
            );
        }
        Ok(unit)
    }

    /// Opens an array of numbers, or gives it from the file's cache.
    fn source(&self, open: &OpenFile, path: &str) -> Result<Arc<dyn DenseSource>> {
        if let Some(view) = &open.view {
            return view.numbers(path);
        }
        let mut numbers = open.numbers.lock();
        if !numbers.contains_key(path) {
            let array = Box::new(open.input.container.dense(path)?);
            let source = stored_dense(array, None, self.workspace.fetcher(&*open.input.store));
            numbers.insert(path.to_owned(), source);
        }
        Ok(numbers[path].clone())
    }
}
