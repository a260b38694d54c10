//! An HDF5 file that is open for reading: opening it, finding objects in it, and explaining
//! libhdf5's errors.
//!
//! A file is normally read through our own driver, which works on any store and counts requests.
//! That driver cannot follow links or virtual arrays into other files. For those, the file is
//! opened again directly, with libhdf5's own driver.
//!
//! A paged file is one that HDF5 has divided into pages of equal size, which are fetched whole. A
//! backing is the source or destination of the bytes that our file driver gives to libhdf5. A timed
//! read is one that a benchmark measures.
//!
//! A store is the place that holds a dataset's bytes under keys: a folder, a bucket, a server or
//! memory. A request is one read of a byte range from the store. An array is what libhdf5 calls a
//! dataset.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use chunkbench_model::dataset::Link;
use chunkbench_model::units::MIB;
use hdf5::globals::{H5P_DATASET_ACCESS, H5P_FILE_ACCESS};
use hdf5::h5check;
use hdf5_sys::h5d::H5Dopen2;
use hdf5_sys::h5f::{H5F_ACC_RDONLY, H5F_fspace_strategy_t, H5Fget_create_plist, H5Fopen};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5o::{H5O_INFO_BASIC, H5O_info2_t};
use hdf5_sys::h5p::{
    H5Pcreate, H5Pget_file_space_page_size, H5Pget_file_space_strategy, H5Pset_chunk_cache,
    H5Pset_file_locking, H5Pset_page_buffer_size,
};
use parking_lot::Mutex;

use super::direct::{FileBytes, PlainObject};
use super::driver::{self, Backing};
use super::ffi::{Id, StepError, call, into_dataset, into_file, locked, make, message};
use super::links::{self, LinkTree, MANY_PATHS};
use super::metadata_cache;
use super::names::c_path;
use super::plain::PlainObjects;
use crate::array::Fetcher;
use crate::format::{ChunkDecoder, Location, MemoryLimit};
use crate::{Error, Result};

/// The size of libhdf5's chunk cache. This is its default since version 2.0, and is set here so
/// that it cannot change with the library.
pub const CHUNK_CACHE_BYTES: u64 = 8 * MIB;
/// The size of the chunk cache's hash table.
const CHUNK_CACHE_SLOTS: usize = 8191;
/// The size of the page buffer, which is libhdf5's cache of whole pages. Without it, libhdf5 would
/// make as many small requests as for a file without pages. Only a paged file uses it.
pub(super) const PAGE_BUFFER_BYTES: u64 = 64 * MIB;

/// An HDF5 file that is open for reading. Its clones share the open file and the caches.
#[derive(Clone)]
pub(super) struct Hdf5File {
    /// libhdf5's handle of the open file.
    pub(super) handle: hdf5::File,
    /// The store that holds the file, and the file's key there.
    pub(super) location: Location,
    /// The bytes behind our driver. It is `None` if libhdf5 reads the disk directly.
    pub(super) backing: Option<Arc<Backing>>,
    /// The page size, if the file has pages.
    pub(super) page: Option<u64>,
    /// Which code decodes the chunks of timed reads.
    pub(super) engine: ChunkDecoder,
    /// Every path of the file. This and the next field are cached, since they take a search of the
    /// whole file to learn.
    tree: Arc<OnceLock<LinkTree>>,
    /// The names of dimension scales, by their addresses.
    pub(super) scale_names: Arc<Mutex<HashMap<u64, String>>>,
    /// The other files that hold values of the arrays that were opened.
    pub(super) source_files: Arc<Mutex<BTreeSet<PathBuf>>>,
    /// The user's `--max-memory`, which bounds the caches. It is `None` for timed reads, whose
    /// caches must be as large as h5py's.
    pub(super) limit: Option<MemoryLimit>,
    /// The threads that decode values of any type. It is set together with `limit`.
    pub(super) fetcher: Option<Fetcher>,
    /// The reader of the objects that need no libhdf5, if the file can have such.
    pub(super) plain: Option<Arc<PlainObjects>>,
}

/// Opens a file with libhdf5's own driver, which can follow it to other files.
pub(super) fn open_on_disk(path: &Path) -> hdf5::Result<hdf5::File> {
    let name = CString::new(path.as_os_str().as_encoded_bytes()).unwrap_or_default();
    let access = make!(H5Pcreate(*H5P_FILE_ACCESS))?;
    // Take no lock on the file, and ignore file systems that have locks disabled.
    call!(H5Pset_file_locking(&access, 0, 1))?;
    into_file(make!(H5Fopen(&name, H5F_ACC_RDONLY, &access))?)
}

/// Opens a file with our driver.
fn open_through(backing: &Arc<Backing>, page_buffer_bytes: u64) -> hdf5::Result<hdf5::File> {
    let access = make!(H5Pcreate(*H5P_FILE_ACCESS))?;
    locked(|| h5check(backing.install(access.id())))?;
    // The two zeros reserve no percentage of the buffer for metadata, and none for values.
    call!(H5Pset_page_buffer_size(
        &access,
        page_buffer_bytes as usize,
        0,
        0
    ))?;
    into_file(make!(H5Fopen(driver::NAME, H5F_ACC_RDONLY, &access))?)
}

/// Returns the page size of a file, if it has pages.
fn page_size(file: &Id) -> hdf5::Result<Option<u64>> {
    let creation = make!(H5Fget_create_plist(file))?;
    let mut strategy = H5F_fspace_strategy_t::default();
    let mut persist = 0;
    let mut threshold = 0;
    let mut page = 0;
    call!(H5Pget_file_space_strategy(
        &creation,
        &mut strategy,
        &mut persist,
        &mut threshold
    ))?;
    call!(H5Pget_file_space_page_size(&creation, &mut page))?;
    Ok((strategy == H5F_fspace_strategy_t::H5F_FSPACE_STRATEGY_PAGE).then_some(page))
}

impl Hdf5File {
    /// Opens a file. To read it with our driver, pass its backing and the size of the page buffer
    /// as `our_driver`. With `None`, libhdf5 reads the disk directly.
    pub(super) fn open(
        location: &Location,
        our_driver: Option<(Arc<Backing>, u64)>,
        engine: ChunkDecoder,
    ) -> Result<Self> {
        let opened = match &our_driver {
            Some((backing, page_buffer_bytes)) => open_through(backing, *page_buffer_bytes),
            None => open_on_disk(&location.store.path(&location.key).unwrap_or_default()),
        };
        let backing = our_driver.map(|(backing, _)| backing);
        let opened = opened.and_then(|handle| Ok((page_size(&handle)?, handle)));
        let (page, handle) = opened.map_err(|error| Self::explain(backing.as_deref(), &error))?;
        let bytes = backing
            .as_ref()
            .and_then(|backing| FileBytes::of(&handle, backing));
        Ok(Self {
            plain: bytes.map(PlainObjects::new).map(Arc::new),
            fetcher: None,
            handle,
            location: location.clone(),
            backing,
            page,
            engine,
            tree: Arc::default(),
            scale_names: Arc::default(),
            source_files: Arc::default(),
            limit: None,
        })
    }

    /// Opens the file again, with the same limit on memory. `our_driver` is as for
    /// [`Hdf5File::open`].
    pub(super) fn reopen(&self, our_driver: Option<(Arc<Backing>, u64)>) -> Result<Self> {
        let file = Self {
            limit: self.limit,
            fetcher: self.fetcher.clone(),
            ..Self::open(&self.location, our_driver, self.engine)?
        };
        file.bound_cache(metadata_cache::USUAL_ROOM_BYTES)?;
        Ok(file)
    }

    /// Limits the size of libhdf5's metadata cache, if the file has a limit on memory. The cache
    /// may grow by `room` more bytes to hold a single large entry, such as the names of a large
    /// group.
    pub(super) fn bound_cache(&self, room: u64) -> Result<()> {
        let Some(limit) = self.limit else {
            return Ok(());
        };
        self.check(metadata_cache::bound(&self.handle, limit, room))
    }

    pub(super) fn id(&self) -> hid_t {
        self.handle.id()
    }

    /// Turns libhdf5's error into one for the user. If a request to the store failed, that is the
    /// cause.
    fn explain(backing: Option<&Backing>, error: &hdf5::Error) -> Error {
        if let Some(cause) = backing.and_then(Backing::take_error) {
            return cause;
        }
        let text = message(error);
        if text.contains("signature not found") {
            Error::invalid("it is neither an HDF5 file nor a Zarr store")
                .with_fix("give an .h5, .h5ad or .nc file, or a Zarr folder or zip")
        } else if text.starts_with("truncated file") {
            let details = text.trim_start_matches("truncated file: ");
            Error::invalid(format!("the file is truncated ({details})"))
                .with_fix("download or copy it again")
        } else {
            Error::invalid(format!(
                "the file is damaged, or libhdf5 cannot read it: {text}"
            ))
            .with_fix("check that h5py reads it, or restore it from a good copy")
        }
    }

    /// Turns the outcome of a step on this file into a result for the user.
    pub(super) fn check<T>(
        &self,
        outcome: std::result::Result<T, impl Into<StepError>>,
    ) -> Result<T> {
        outcome.map_err(|fault| match fault.into() {
            StepError::Library(error) => Self::explain(self.backing.as_deref(), &error),
            StepError::Ours(error) => error,
        })
    }

    /// Fails if a request to the store has failed. Call this after a libhdf5 call whose failure
    /// would otherwise be taken to mean that something is absent.
    pub(super) fn check_store(&self) -> Result<()> {
        self.backing
            .as_ref()
            .and_then(|backing| backing.take_error())
            .map_or(Ok(()), Err)
    }

    /// Returns whether the file is on a local file system.
    pub(super) fn is_on_disk(&self) -> bool {
        self.location.store.path("").is_some()
    }

    /// Returns the kind and the address of the object at a path.
    pub(super) fn info(&self, path: &str) -> hdf5::Result<H5O_info2_t> {
        links::object_info(&self.handle, &c_path(path)?, H5O_INFO_BASIC)
    }

    /// Returns every path of the file. The tree is cached, since references need it again and
    /// again.
    pub(super) fn tree(&self) -> Result<&LinkTree> {
        if let Some(tree) = self.tree.get() {
            return Ok(tree);
        }
        let tree = self.walk()?;
        Ok(self.tree.get_or_init(|| tree))
    }

    /// Walks the whole file for its paths, without caching them. It also resizes the metadata
    /// cache. During the walk the cache may grow as far as libhdf5 allows, and afterwards only as
    /// far as the names that were found need.
    pub(super) fn walk(&self) -> Result<LinkTree> {
        self.bound_cache(metadata_cache::LARGEST_BYTES)?;
        let mut tree = LinkTree::default();
        let is_group = |address: u64| {
            let object = PlainObject::read(&self.plain.as_ref()?.bytes, address)?;
            Some(object.array.is_none())
        };
        // Start at the root, whose path is empty.
        let mut left = vec![(String::new(), None)];
        while let Some((path, address)) = left.pop() {
            let below = self
                .check(tree.add(&self.handle, &path, address, is_group))
                .map_err(|error| error.within(format!("/{path}")))?;
            left.extend(below.into_iter().rev());
            if tree.entries.len() + left.len() > MANY_PATHS
                && let Some(backing) = &self.backing
            {
                backing.cache_short_reads();
            }
        }
        if let Some(plain) = &self.plain {
            plain.learn_paths(tree.objects());
        }
        let paths = tree.entries.iter().map(|(path, _)| path.as_str());
        self.bound_cache(metadata_cache::room_for(paths))?;
        Ok(tree)
    }

    /// Returns the object at a path as its header gives it, if it is plain and the file has been
    /// walked.
    pub(super) fn plain_object(&self, path: &str) -> Option<Arc<PlainObject>> {
        self.plain.as_ref()?.at(path)
    }

    /// Finds the first soft or external link along a path that leads nowhere. Returns the link's
    /// path, and its target in words.
    fn dead_link<'a>(&self, path: &'a str) -> Option<(&'a str, String)> {
        let fails = |part: &&str| self.info(part).is_err();
        if !fails(&path) {
            return None;
        }
        let link = path
            .match_indices('/')
            .map(|(end, _)| &path[..end])
            .find(fails)
            .unwrap_or(path);
        match links::target(&self.handle, link).ok()?? {
            Link::Hard(target) | Link::Soft(target) => Some((link, target)),
            Link::External(file, target) => Some((link, format!("{target} in {file}"))),
        }
    }

    /// Returns a file through which a path can be reached. Usually that is `self`.
    ///
    /// To our driver, a link into another file looks like a link that leads nowhere. So if the path
    /// has such a link and the file is on a local disk, the file is opened again with libhdf5's own
    /// driver, and that file is returned. It fails if the link still leads nowhere.
    pub(super) fn reaching(&self, path: &str) -> Result<Cow<'_, Self>> {
        let Some((link, target)) = self.dead_link(path) else {
            return Ok(Cow::Borrowed(self));
        };
        if self.is_on_disk() && self.backing.is_some() {
            return Ok(Cow::Owned(
                self.reopen_directly()?.reaching(path)?.into_owned(),
            ));
        }
        self.check_store()?;
        let why = match self.info(link) {
            Err(error) if message(&error).contains("too many links") => "leads round in a loop",
            _ if self.is_on_disk() => "is missing",
            _ => "is missing, or lies in another file and not on a local disk",
        };
        Err(
            Error::invalid(format!("{link} is a link to {target}, which {why}")).with_fix(
                "restore what it points to, or give the file that holds the values as INPUT",
            ),
        )
    }

    /// Opens the file again with libhdf5's own driver, which can reach values in other files. Its
    /// reads are not counted.
    pub(super) fn reopen_directly(&self) -> Result<Self> {
        if !self.is_on_disk() {
            return Err(Error::invalid(
                "its values lie in other files, which works only on a local disk",
            )
            .with_fix("give the file that holds them"));
        }
        self.reopen(None)
    }

    /// Opens the array at a path, with our size of chunk cache.
    pub(super) fn array(&self, path: &str) -> Result<Id> {
        self.check(locked(|| {
            let path = c_path(path)?;
            let access = make!(H5Pcreate(*H5P_DATASET_ACCESS))?;
            // 0.75 is libhdf5's default for how strongly it prefers to evict chunks that were read
            // whole.
            call!(H5Pset_chunk_cache(
                &access,
                CHUNK_CACHE_SLOTS,
                CHUNK_CACHE_BYTES as usize,
                0.75
            ))?;
            make!(H5Dopen2(self.id(), &path, &access))
        }))
    }

    /// Like [`Hdf5File::array`], but returns the `hdf5` crate's type for arrays.
    pub(super) fn dataset(&self, path: &str) -> Result<hdf5::Dataset> {
        self.check(into_dataset(self.array(path)?))
    }
}
