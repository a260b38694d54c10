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
mod other_files;
mod types;
mod write;

use std::borrow::Cow;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use chunkbench_model::units::MIB;
use hdf5::globals::H5P_FILE_ACCESS;
use hdf5::{LocationType, h5check};
use hdf5_sys::h5f::{H5F_ACC_RDONLY, H5F_fspace_strategy_t, H5Fget_create_plist, H5Fopen};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{
    H5P_DEFAULT, H5Pcreate, H5Pget_file_space_page_size, H5Pget_file_space_strategy, H5Pset_chunk_cache,
    H5Pset_file_locking, H5Pset_page_buffer_size,
};
use serde_json::Value;

use super::{Container, Engine, Found, Location, Stored};
use super::{Destination, Format, Writer};
use crate::read::array::Dense;
use crate::{Error, Result};
use chunkbench_model::codec::Codec;
use chunkbench_model::dataset::Dataset;
use driver::Backing;

pub(crate) use index::LOOKUP_COST;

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
    handle: hdf5::File,
    location: Location,
    /// `None` if libhdf5 reads the disk itself.
    backing: Option<Arc<Backing>>,
    page: Option<u64>,
    engine: Engine,
}

pub(super) struct Hdf5;

impl Format for Hdf5 {
    fn default_codec(&self) -> Codec {
        Codec::default()
    }

    fn extension(&self) -> &'static str {
        "h5"
    }

    fn open(&self, location: &Location, engine: Engine) -> Result<Box<dyn Container>> {
        filter::register();
        Ok(Box::new(File::open(location, Some(Backing::reading(location.reads.clone(), &location.key)?), engine)?))
    }

    fn create<'a>(
        &self,
        to: &'a Destination,
        dataset: &'a Dataset,
        _: Option<&'a dyn Container>,
    ) -> Result<Box<dyn Writer + 'a>> {
        write::create(to, dataset)
    }
}

/// Opens a file with libhdf5's own driver, which can follow it to other files.
fn open_on_disk(path: &Path) -> hdf5::Result<hdf5::File> {
    let name = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
    // SAFETY: plain calls with live identifiers and a C string.
    locked(|| unsafe {
        let access = own(H5Pcreate(*H5P_FILE_ACCESS))?;
        h5check(H5Pset_file_locking(access.id(), 0, 1))?;
        hdf5::from_id(h5check(H5Fopen(name.as_ptr(), H5F_ACC_RDONLY, access.id()))?)
    })
}

impl File {
    fn open(location: &Location, backing: Option<Arc<Backing>>, engine: Engine) -> Result<Self> {
        // SAFETY: plain calls with live identifiers and pointers.
        let opened = locked(|| unsafe {
            let file: hdf5::File = if let Some(backing) = &backing {
                let access = own(H5Pcreate(*H5P_FILE_ACCESS))?;
                h5check(backing.install(access.id()))?;
                h5check(H5Pset_page_buffer_size(access.id(), PAGE_BUFFER_BYTES as usize, 0, 0))?;
                hdf5::from_id(h5check(H5Fopen(driver::NAME.as_ptr(), H5F_ACC_RDONLY, access.id()))?)?
            } else {
                open_on_disk(&location.store.path(&location.key).unwrap_or_default())?
            };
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
        Ok(Self { handle: file, location: location.clone(), backing, page, engine })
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

    /// The first part of a path that is a soft or external link which leads nowhere, and its target.
    fn dead_link<'a>(&self, path: &'a str) -> Option<(&'a str, String)> {
        let fails = |part: &&str| self.handle.loc_type_by_name(&format!("/{part}")).is_err();
        let path = Some(path).filter(fails)?;
        let link = path.match_indices('/').map(|(end, _)| &path[..end]).find(fails).unwrap_or(path);
        let mut value = [0u8; 4096];
        // SAFETY: a plain call with a live identifier, a C string, and a buffer of the length given.
        locked(|| unsafe {
            let (out, len) = (value.as_mut_ptr().cast(), value.len() - 1);
            h5check(hdf5_sys::h5l::H5Lget_val(self.handle.id(), c_path(link)?.as_ptr(), out, len, H5P_DEFAULT))
        })
        .ok()?;
        // An external link's value is a byte of flags, which is zero, a file's name and a path.
        let names = value.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(String::from_utf8_lossy);
        Some((link, names.rev().collect::<Vec<_>>().join(" in ")))
    }

    /// The file through which a path can be reached: our driver cannot follow a link to another file.
    fn reaching(&self, path: &str) -> Result<Cow<'_, Self>> {
        let Some((link, target)) = self.dead_link(path) else { return Ok(Cow::Borrowed(self)) };
        let on_disk = self.location.store.path("").is_some();
        if on_disk && self.backing.is_some() {
            return Ok(Cow::Owned(self.reopen_directly()?.reaching(path)?.into_owned()));
        }
        self.backing.as_ref().and_then(|backing| backing.take_error()).map_or(Ok(()), Err)?;
        let why = if on_disk { "is missing" } else { "is missing, or lies in another file and not on a local disk" };
        Err(Error::invalid(format!("{link} is a link to {target}, which {why}"))
            .with_fix("restore what it points to, or give the file that holds the values as INPUT"))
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
            hdf5::from_id(h5check(hdf5_sys::h5d::H5Dopen2(self.handle.id(), c_path(path)?.as_ptr(), access.id()))?)
        }))
    }
}

impl Container for File {
    fn node(&self, path: &str) -> Result<Option<Found>> {
        let file = self.reaching(path)?;
        match file.handle.loc_type_by_name(&format!("/{path}")) {
            Ok(LocationType::Group) => Ok(Some(Found::Group)),
            Ok(LocationType::Dataset) => Ok(Some(Found::Array(Box::new(dataset::Described::new(&file, path)?.meta)))),
            // Either the name is there and its object cannot be read, or the group's own list is damaged.
            Err(error)
                if file.handle.link_exists(path)
                    || !message(&error).contains("not found") && !message(&error).contains("exist") =>
            {
                file.check(Err(error))
            }
            _ => file.backing.as_ref().and_then(|backing| backing.take_error()).map_or(Ok(None), Err),
        }
    }

    fn members(&self, path: &str) -> Result<Vec<String>> {
        let file = self.reaching(path)?;
        file.check(file.handle.group(&format!("/{path}")).and_then(|group| group.member_names()))
    }

    fn identity(&self, path: &str) -> Option<String> {
        let file = self.reaching(path).ok()?;
        let group = file.handle.group(&format!("/{path}")).ok()?;
        let name = if file.backing.is_some() { String::new() } else { group.filename() };
        Some(format!("{name} {:?}", group.loc_info().ok()?.token))
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Value> {
        attribute::read(&self.reaching(path).ok()?.handle, path, name).ok().flatten()
    }

    fn axes(&self, path: &str) -> Vec<String> {
        self.reaching(path).ok().and_then(|file| attribute::axes(&file.handle, path).ok()).unwrap_or_default()
    }

    fn stored(&self, path: &str) -> Result<Stored> {
        Ok(Stored { bytes: self.reaching(path)?.dataset(path)?.storage_size(), objects: 1 })
    }

    fn dense(&self, path: &str) -> Result<Dense> {
        let file = self.reaching(path)?;
        dataset::Described::new(&file, path)?.open(&file, path)
    }

    fn check_sources(&self, path: &str) -> Result<()> {
        let file = self.reaching(path)?;
        if !dataset::Described::new(&file, path)?.in_other_files {
            return Ok(());
        }
        other_files::check(&file.reopen_directly()?.dataset(path)?)
    }
}
