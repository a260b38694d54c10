//! HDF5, through libhdf5 and our own file driver.
//!
//! Every raw call runs inside `ffi::locked`, since libhdf5 is not thread-safe.
#![expect(
    unsafe_code,
    reason = "the driver, the filters and chunk access need libhdf5's C interface"
)]

mod arena;
mod array;
mod attribute;
mod axes;
mod contents;
mod copy;
mod creation;
mod creation_order;
mod dataset;
mod driver;
mod element;
mod ffi;
mod file_names;
mod filter;
mod index;
mod library;
mod links;
mod metadata_cache;
mod names;
mod new_type;
mod nodes;
mod object;
mod other_files;
mod references;
mod refusals;
mod short_chunks;
mod sink;
mod space;
mod storage;
mod terminated;
#[cfg(test)]
mod tests;
mod transfer;
mod typed_attribute;
mod types;
mod write;

use crate::host;
use std::any::Any;
use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::ffi::CString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use chunkbench_model::codec::Codec;
use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{DatasetMeta, Link};
use chunkbench_model::format::FormatName;
use chunkbench_model::units::MIB;
use hdf5::globals::{H5P_DATASET_ACCESS, H5P_FILE_ACCESS};
use hdf5::h5check;
use hdf5_sys::h5d::H5Dopen2;
use hdf5_sys::h5f::{H5F_ACC_RDONLY, H5F_fspace_strategy_t, H5Fget_create_plist, H5Fopen};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5o::{H5O_INFO_BASIC, H5O_info2_t, H5O_type_t};
use hdf5_sys::h5p::{
    H5Pcreate, H5Pget_file_space_page_size, H5Pget_file_space_strategy, H5Pset_chunk_cache,
    H5Pset_file_locking, H5Pset_page_buffer_size,
};
use parking_lot::Mutex;
use serde_json::Value;

use super::FormatWriter;
use super::{Container, Destination, Engine, Format, Found, Location, MemoryLimit, Writer};
use crate::array::Dense;
use crate::store::StoredSize;
use crate::workspace::Workspace;
use crate::{Error, Result};
use dataset::Described;
use driver::Backing;
use ffi::{Fault, Id, call, into_dataset, into_file, locked, make, message};
use links::Tree;
use names::c_path;
use object::Object;

pub use file_names::{link_name, linked_file};
pub use index::{LOOKUP_COST, NODE_KEPT};
pub use space::boxes_of_run;

/// libhdf5's chunk cache. This is its default since version 2.0, set here so that it stays put.
pub const CHUNK_CACHE_BYTES: u64 = 8 * MIB;
const CHUNK_CACHE_SLOTS: usize = 8191;
/// The page buffer, without which paging saves no request. Only a paged file uses it.
const PAGE_BUFFER_BYTES: u64 = 64 * MIB;

pub fn library_version() -> String {
    let (major, minor, patch) = hdf5::library_version();
    format!("{major}.{minor}.{patch}")
}

/// An open file.
#[derive(Clone)]
struct File {
    handle: hdf5::File,
    location: Location,
    /// `None` if libhdf5 reads the disk itself.
    backing: Option<Arc<Backing>>,
    page: Option<u64>,
    engine: Engine,
    known: Arc<Known>,
    /// `None` while its caches are as in h5py.
    limit: Option<MemoryLimit>,
}

/// What takes a search of the whole file to learn.
#[derive(Default)]
struct Known {
    tree: OnceLock<Tree>,
    /// By address.
    scale_names: Mutex<HashMap<u64, String>>,
    /// The other files that hold values of the arrays that were opened.
    source_files: Mutex<BTreeSet<PathBuf>>,
}

pub(super) struct Hdf5;

pub(super) const FORMAT: Format = Format {
    name: FormatName::Hdf5,
    // A user block may come before HDF5's signature, so libhdf5 is asked about every file that is nothing else.
    signature: None,
    open: |location, engine| {
        filter::register();
        let backing = Backing::reading(location.reads.clone(), &location.key)?;
        Ok(Box::new(File::open(
            location,
            Some((backing, PAGE_BUFFER_BYTES)),
            engine,
        )?))
    },
    writer: &Hdf5,
};

impl FormatWriter for Hdf5 {
    fn name(&self) -> FormatName {
        FormatName::Hdf5
    }

    fn default_codec(&self) -> Codec {
        Codec::default()
    }

    fn extension(&self) -> &'static str {
        "h5"
    }

    fn refusals(&self, dataset: &DatasetMeta) -> Vec<String> {
        refusals::refusals(dataset)
    }

    fn create<'a>(
        &self,
        to: &'a Destination,
        dataset: &'a DatasetMeta,
        original: Option<&'a dyn Container>,
    ) -> Result<Box<dyn Writer + 'a>> {
        write::create(
            to,
            dataset,
            original.and_then(|original| (original as &dyn Any).downcast_ref()),
        )
    }
}

/// Opens a file with libhdf5's own driver, which can follow it to other files.
fn open_on_disk(path: &Path) -> hdf5::Result<hdf5::File> {
    let name = CString::new(path.as_os_str().as_encoded_bytes()).unwrap_or_default();
    let access = make!(H5Pcreate(*H5P_FILE_ACCESS))?;
    call!(H5Pset_file_locking(&access, 0, 1))?;
    into_file(make!(H5Fopen(&name, H5F_ACC_RDONLY, &access))?)
}

fn open_through(backing: &Arc<Backing>, page_buffer_bytes: u64) -> hdf5::Result<hdf5::File> {
    let access = make!(H5Pcreate(*H5P_FILE_ACCESS))?;
    locked(|| h5check(backing.install(access.id())))?;
    call!(H5Pset_page_buffer_size(
        &access,
        page_buffer_bytes as usize,
        0,
        0
    ))?;
    into_file(make!(H5Fopen(driver::NAME, H5F_ACC_RDONLY, &access))?)
}

fn page_size(file: &Id) -> hdf5::Result<Option<u64>> {
    let creation = make!(H5Fget_create_plist(file))?;
    let (mut strategy, mut persist, mut threshold, mut page) =
        (H5F_fspace_strategy_t::default(), 0, 0, 0);
    call!(H5Pget_file_space_strategy(
        &creation,
        &mut strategy,
        &mut persist,
        &mut threshold
    ))?;
    call!(H5Pget_file_space_page_size(&creation, &mut page))?;
    Ok((strategy == H5F_fspace_strategy_t::H5F_FSPACE_STRATEGY_PAGE).then_some(page))
}

impl File {
    /// `through` is our driver's backing, and the size of the page buffer.
    fn open(
        location: &Location,
        through: Option<(Arc<Backing>, u64)>,
        engine: Engine,
    ) -> Result<Self> {
        let opened = match &through {
            Some((backing, page_buffer_bytes)) => open_through(backing, *page_buffer_bytes),
            None => open_on_disk(&location.store.path(&location.key).unwrap_or_default()),
        };
        let backing = through.map(|(backing, _)| backing);
        let opened = opened.and_then(|handle| Ok((page_size(&handle)?, handle)));
        let (page, handle) = opened.map_err(|error| Self::explain(backing.as_deref(), &error))?;
        Ok(Self {
            handle,
            location: location.clone(),
            backing,
            page,
            engine,
            known: Arc::default(),
            limit: None,
        })
    }

    /// Opens it again with the same limit on its memory.
    fn reopen(&self, through: Option<(Arc<Backing>, u64)>) -> Result<Self> {
        let file = Self {
            limit: self.limit,
            ..Self::open(&self.location, through, self.engine)?
        };
        file.bound_cache(metadata_cache::USUAL_ROOM_BYTES)?;
        Ok(file)
    }

    /// Bounds the metadata cache, if the file has a limit on its memory.
    fn bound_cache(&self, room: u64) -> Result<()> {
        let Some(limit) = self.limit else {
            return Ok(());
        };
        self.check(metadata_cache::bound(&self.handle, limit, room))
    }

    fn id(&self) -> hid_t {
        self.handle.id()
    }

    fn explain(backing: Option<&Backing>, error: &hdf5::Error) -> Error {
        backing
            .and_then(Backing::take_error)
            .unwrap_or_else(|| match message(error) {
                text if text.contains("signature not found") => {
                    Error::invalid("it is neither an HDF5 file nor a Zarr store")
                        .with_fix("give an .h5, .h5ad or .nc file, or a Zarr folder or zip")
                }
                text if text.starts_with("truncated file") => Error::invalid(format!(
                    "the file is truncated ({})",
                    text.trim_start_matches("truncated file: ")
                ))
                .with_fix("download or copy it again"),
                text => Error::invalid(format!(
                    "the file is damaged, or libhdf5 cannot read it: {text}"
                ))
                .with_fix("check that h5py reads it, or restore it from a good copy"),
            })
    }

    fn check<T>(&self, outcome: std::result::Result<T, impl Into<Fault>>) -> Result<T> {
        outcome.map_err(|fault| match fault.into() {
            Fault::Library(error) => Self::explain(self.backing.as_deref(), &error),
            Fault::Ours(error) => error,
        })
    }

    /// Fails if a request failed during a call whose failure would otherwise mean that something is absent.
    fn check_store(&self) -> Result<()> {
        self.backing
            .as_ref()
            .and_then(|backing| backing.take_error())
            .map_or(Ok(()), Err)
    }

    fn is_on_disk(&self) -> bool {
        self.location.store.path("").is_some()
    }

    fn info(&self, path: &str) -> hdf5::Result<H5O_info2_t> {
        links::object_info(&self.handle, &c_path(path)?, H5O_INFO_BASIC)
    }

    fn tree(&self) -> Result<&Tree> {
        if let Some(tree) = self.known.tree.get() {
            return Ok(tree);
        }
        let tree = self.walk()?;
        Ok(self.known.tree.get_or_init(|| tree))
    }

    /// The same without keeping it, since only references need it again.
    fn walk(&self) -> Result<Tree> {
        self.bound_cache(metadata_cache::LARGEST_BYTES)?;
        let (mut tree, mut left) = (Tree::default(), vec![String::new()]);
        while let Some(path) = left.pop() {
            let below = self
                .check(tree.add(&self.handle, &path))
                .map_err(|error| error.within(format!("/{path}")))?;
            left.extend(below.into_iter().rev());
        }
        self.bound_cache(metadata_cache::room_for(tree.paths()))?;
        Ok(tree)
    }

    /// The first part of a path that is a soft or external link which leads nowhere, and its target.
    fn dead_link<'a>(&self, path: &'a str) -> Option<(&'a str, String)> {
        let fails = |part: &&str| self.info(part).is_err();
        let path = Some(path).filter(fails)?;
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

    /// The file through which a path can be reached: our driver cannot follow a link to another file.
    fn reaching(&self, path: &str) -> Result<Cow<'_, Self>> {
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

    /// For looking up single chunks, which the page buffer would turn into reads of whole pages.
    fn reopen_unbuffered(&self) -> Result<Self> {
        let backing = Backing::reading(self.location.reads.clone(), &self.location.key)?;
        self.reopen(Some((backing, 0)))
    }

    /// For data in other files: libhdf5 then finds and reads them itself, uncounted.
    fn reopen_directly(&self) -> Result<Self> {
        if !self.is_on_disk() {
            return Err(Error::invalid(
                "its values lie in other files, which works only on a local disk",
            )
            .with_fix("give the file that holds them"));
        }
        self.reopen(None)
    }

    fn array(&self, path: &str) -> Result<Id> {
        self.check(locked(|| {
            let (path, access) = (c_path(path)?, make!(H5Pcreate(*H5P_DATASET_ACCESS))?);
            call!(H5Pset_chunk_cache(
                &access,
                CHUNK_CACHE_SLOTS,
                CHUNK_CACHE_BYTES as usize,
                0.75
            ))?;
            make!(H5Dopen2(self.id(), &path, &access))
        }))
    }

    fn dataset(&self, path: &str) -> Result<hdf5::Dataset> {
        self.check(into_dataset(self.array(path)?))
    }
}

impl Container for File {
    fn format(&self) -> Result<FormatName> {
        Ok(FormatName::Hdf5)
    }

    fn node(&self, path: &str) -> Result<Option<Found>> {
        let file = self.reaching(path)?;
        match file.info(path).map(|info| info.type_) {
            Ok(H5O_type_t::H5O_TYPE_GROUP) => Ok(Some(Found::Group)),
            Ok(H5O_type_t::H5O_TYPE_DATASET) => Ok(Some(Found::Array(Box::new(
                Described::new(&file, path)?.summary(&file, path)?,
            )))),
            // Either the name is there and its object cannot be read, or the group's own list is damaged.
            Err(error)
                if links::exists(&file.handle, path)
                    || !message(&error).contains("not found")
                        && !message(&error).contains("exist") =>
            {
                file.check(Err(error))
            }
            _ => file.check_store().map(|()| None),
        }
    }

    fn limit_memory(&mut self, workspace: &Workspace) -> Result<()> {
        let limit = MemoryLimit(workspace.memory);
        self.limit = Some(limit);
        if let Some(page) = self.page
            && limit.hdf5_page_buffer() < PAGE_BUFFER_BYTES
        {
            // A page buffer gets its size when the file is opened.
            let backing = Backing::reading(self.location.reads.clone(), &self.location.key)?;
            *self = self.reopen(Some((backing, limit.hdf5_page_buffer().max(page))))?;
        }
        self.bound_cache(metadata_cache::USUAL_ROOM_BYTES)
    }

    fn members(&self, path: &str) -> Result<Vec<String>> {
        let file = self.reaching(path)?;
        file.check(links::members(&file.handle, path, false))
    }

    fn identity(&self, path: &str) -> Option<String> {
        let file = self.reaching(path).ok()?;
        // Links to other files may spell the name of one file in endless ways.
        let holder = match file.backing {
            Some(_) => self.location.store.path(&self.location.key),
            None => other_files::holder(&Object::open(&file.handle, path).ok()?.id).ok(),
        };
        let holder = holder.and_then(|path| host::FileId::at(&path));
        Some(format!(
            "{holder:?} {}",
            links::address(&file.info(path).ok()?)
        ))
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Value> {
        attribute::read(&self.reaching(path).ok()?.handle, path, name)
            .ok()
            .flatten()
    }

    fn axes(&self, path: &str) -> Vec<String> {
        self.reaching(path)
            .ok()
            .and_then(|file| attribute::axes(&file, path).ok())
            .unwrap_or_default()
    }

    fn stored(&self, path: &str) -> Result<StoredSize> {
        Ok(StoredSize {
            bytes: self.reaching(path)?.dataset(path)?.storage_size(),
            objects: 1,
        })
    }

    fn dense(&self, path: &str) -> Result<Dense> {
        let file = self.reaching(path)?;
        Described::new(&file, path)?.open(&file, path)
    }

    fn describe(&self) -> Result<DatasetMeta> {
        contents::describe(self)
    }

    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        contents::values(self, path, region)
    }

    fn check_decodable(&self, path: &str) -> Result<()> {
        let file = self.reaching(path)?;
        filter::check_decodable(
            &file
                .check(storage::Storage::of(&file.array(path)?))?
                .pipeline(1),
        )
    }

    fn local_file(&self) -> Option<PathBuf> {
        self.location.store.path(&self.location.key)
    }

    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        contents::each_written(self, path, visit)
    }

    fn has_checksum(&self, path: &str) -> bool {
        let storage = self
            .array(path)
            .ok()
            .and_then(|array| storage::Storage::of(&array).ok());
        storage.is_some_and(|storage| storage.pipeline(1).has_checksum())
    }

    fn terminated(&self, path: &str, attribute: Option<&str>) -> Result<super::Terminated> {
        self.check(terminated::find(self, path, attribute))
    }

    fn source_files(&self) -> Vec<PathBuf> {
        self.known.source_files.lock().iter().cloned().collect()
    }

    fn check_sources(&self, path: &str) -> Result<()> {
        let file = self.reaching(path)?;
        if !Described::new(&file, path)?.in_other_files {
            return Ok(());
        }
        other_files::check(&file.reopen_directly()?.dataset(path)?).map(drop)
    }
}
