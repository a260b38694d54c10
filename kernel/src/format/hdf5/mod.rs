//! HDF5, through libhdf5 and our own file driver.
//!
//! Every raw call runs inside `locked`, since libhdf5 is not thread-safe.
#![expect(unsafe_code, reason = "the driver, the filters and chunk access need libhdf5's C interface")]

mod attribute;
mod dataset;
mod driver;
mod filter;
mod index;
mod library;
mod types;
mod write;

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use chunkbench_report::units::MIB;
use hdf5::globals::H5P_FILE_ACCESS;
use hdf5::{LocationType, h5check};
use hdf5_sys::h5f::{H5F_ACC_RDONLY, H5F_fspace_strategy_t, H5Fget_create_plist, H5Fopen};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{
    H5Pcreate, H5Pget_file_space_page_size, H5Pget_file_space_strategy, H5Pset_chunk_cache, H5Pset_file_locking,
    H5Pset_page_buffer_size,
};
use serde_json::Value;

use super::{Container, Engine, Location, Node, Stored};
use crate::array::Dense;
use crate::{Error, Result};
use driver::Backing;

pub(super) use write::create;

/// libhdf5's chunk cache. This is its default since version 2.0, set here so that it stays put.
pub(crate) const CHUNK_CACHE_BYTES: u64 = 8 * MIB;
const CHUNK_CACHE_SLOTS: usize = 8191;
/// The page buffer, without which paging saves no request. Only a paged file uses it.
const PAGE_BUFFER_BYTES: u64 = 64 * MIB;

pub(crate) fn library_version() -> String {
    let (major, minor, patch) = hdf5::library_version();
    format!("{major}.{minor}.{patch}")
}

fn locked<T>(calls: impl FnOnce() -> hdf5::Result<T>) -> hdf5::Result<T> {
    hdf5::sync::sync(calls)
}

/// Owns a new identifier, and closes it when dropped.
fn own(id: hid_t) -> hdf5::Result<hdf5::Object> {
    // SAFETY: the identifier is checked, and nothing else owns it.
    unsafe { hdf5::from_id(h5check(id)?) }
}

/// libhdf5's innermost message, which is the one that names the cause.
fn message(error: &hdf5::Error) -> String {
    let frames = error.stack().map(|stack| stack.iter().map(|frame| frame.desc().to_owned()).collect::<Vec<_>>());
    frames.and_then(|frames| frames.last().cloned()).unwrap_or_else(|| error.to_string())
}

fn c_path(path: &str) -> hdf5::Result<CString> {
    CString::new(format!("/{path}")).map_err(|_| "the path holds a NUL character".into())
}

/// An open file.
#[derive(Clone)]
struct File {
    file: hdf5::File,
    location: Location,
    /// `None` if libhdf5 reads the disk itself.
    backing: Option<Arc<Backing>>,
    page: Option<u64>,
    engine: Engine,
}

/// Opens a file to read `array` from it.
pub(super) fn open(location: &Location, array: &str, engine: Engine) -> Result<Box<dyn Container>> {
    filter::register();
    let file = File::open(location, Some(Backing::reading(location.reads.clone(), &location.key)?), engine)?;
    Ok(Box::new(if file.leaves_the_file(array) { file.reopen_directly()? } else { file }))
}

impl File {
    fn open(location: &Location, backing: Option<Arc<Backing>>, engine: Engine) -> Result<Self> {
        let path = location.store.path(&location.key).unwrap_or_default();
        // SAFETY: plain calls with live identifiers and pointers.
        let opened = locked(|| unsafe {
            let access = own(H5Pcreate(*H5P_FILE_ACCESS))?;
            let name = if let Some(backing) = &backing {
                h5check(backing.install(access.id()))?;
                driver::NAME.to_owned()
            } else {
                h5check(H5Pset_file_locking(access.id(), 0, 1))?;
                CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
            };
            h5check(H5Pset_page_buffer_size(access.id(), PAGE_BUFFER_BYTES as usize, 0, 0))?;
            let file: hdf5::File = hdf5::from_id(h5check(H5Fopen(name.as_ptr(), H5F_ACC_RDONLY, access.id()))?)?;
            let creation = own(H5Fget_create_plist(file.id()))?;
            let (mut strategy, mut persist, mut threshold, mut page) = (H5F_fspace_strategy_t::default(), 0, 0, 0);
            h5check(H5Pget_file_space_strategy(
                creation.id(),
                &raw mut strategy,
                &raw mut persist,
                &raw mut threshold,
            ))?;
            h5check(H5Pget_file_space_page_size(creation.id(), &raw mut page))?;
            Ok((file, (strategy == H5F_fspace_strategy_t::H5F_FSPACE_STRATEGY_PAGE).then_some(page)))
        });
        let (file, page) = opened.map_err(|error| Self::explain(backing.as_deref(), &error))?;
        Ok(Self { file, location: location.clone(), backing, page, engine })
    }

    fn explain(backing: Option<&Backing>, error: &hdf5::Error) -> Error {
        backing.and_then(Backing::take_error).unwrap_or_else(|| match message(error) {
            text if text.contains("signature not found") => {
                Error::invalid("it is neither an HDF5 file nor a Zarr store")
                    .with_fix("give an .h5, .h5ad or .nc file, or a Zarr folder or zip")
            }
            text if text.starts_with("truncated file") => {
                Error::invalid(format!("the file is truncated ({})", text.trim_start_matches("truncated file: ")))
                    .with_fix("download or copy it again")
            }
            text => Error::invalid(format!("the file is damaged, or libhdf5 cannot read it: {text}"))
                .with_fix("check that h5py reads it, or restore it from a good copy"),
        })
    }

    fn check<T>(&self, outcome: hdf5::Result<T>) -> Result<T> {
        outcome.map_err(|error| Self::explain(self.backing.as_deref(), &error))
    }

    /// Whether a path is a link that leads out of this file, where our driver cannot follow.
    fn leaves_the_file(&self, path: &str) -> bool {
        let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        let mut parents = ends.map(|end| &path[..end]).filter(|parent| !parent.is_empty());
        self.location.store.path("").is_some()
            && self.file.loc_type_by_name(&format!("/{path}")).is_err()
            && parents.any(|parent| self.file.link_exists(parent) && self.file.loc_type_by_name(parent).is_err())
    }

    /// For data in other files: libhdf5 then finds and reads them itself, uncounted.
    fn reopen_directly(&self) -> Result<Self> {
        if self.location.store.path("").is_none() {
            return Err(Error::invalid("its values lie in other files, which works only on a local disk")
                .with_fix("give the file that holds them"));
        }
        Self::open(&self.location, None, self.engine)
    }

    fn dataset(&self, path: &str) -> Result<hdf5::Dataset> {
        // SAFETY: plain calls with live identifiers and pointers.
        self.check(locked(|| unsafe {
            let access = own(H5Pcreate(*hdf5::globals::H5P_DATASET_ACCESS))?;
            h5check(H5Pset_chunk_cache(access.id(), CHUNK_CACHE_SLOTS, CHUNK_CACHE_BYTES as usize, 0.75))?;
            hdf5::from_id(h5check(hdf5_sys::h5d::H5Dopen2(self.file.id(), c_path(path)?.as_ptr(), access.id()))?)
        }))
    }
}

impl Container for File {
    fn node(&self, path: &str) -> Result<Option<Node>> {
        match self.file.loc_type_by_name(&format!("/{path}")) {
            Ok(LocationType::Group) => Ok(Some(Node::Group)),
            Ok(LocationType::Dataset) => Ok(Some(Node::Array(Box::new(dataset::Described::new(self, path)?.meta)))),
            Err(error)
                if self.file.link_exists(path)
                    && !message(&error).contains("open")
                    && !message(&error).contains("exist") =>
            {
                self.check(Err(error))
            }
            _ => self.backing.as_ref().and_then(|backing| backing.take_error()).map_or(Ok(None), Err),
        }
    }

    fn members(&self, path: &str) -> Result<Vec<String>> {
        self.check(self.file.group(&format!("/{path}")).and_then(|group| group.member_names()))
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Value> {
        attribute::read(&self.file, path, name).ok().flatten()
    }

    fn axes(&self, path: &str) -> Vec<String> {
        attribute::axes(&self.file, path).unwrap_or_default()
    }

    fn stored(&self, path: &str) -> Result<Stored> {
        Ok(Stored { bytes: self.dataset(path)?.storage_size(), objects: 1 })
    }

    fn dense(&self, path: &str) -> Result<Dense> {
        dataset::Described::new(self, path)?.open(self, path)
    }
}
