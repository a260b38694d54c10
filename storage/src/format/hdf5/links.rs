//! Reads the links of an HDF5 file, which give objects their names, and records the tree that the
//! links form.
//!
//! Paths have no leading `/`, and the root's path is empty. The macros `ask!`, `call!` and `make!`
//! call libhdf5 under its global lock. They return the raw result, a checked result and a new
//! identifier, respectively.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use chunkbench_model::dataset::Link;
use hdf5::h5check;
use hdf5_sys::h5::{H5_index_t, H5_iter_order_t};
use hdf5_sys::h5g::H5Gopen2;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5l::{H5L_info2_t, H5L_type_t, H5Lget_info2, H5Lget_val, H5Literate2};
use hdf5_sys::h5o::{H5O_INFO_BASIC, H5O_info2_t, H5O_token_t, H5O_type_t, H5Oget_info_by_name3};
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5t::H5T_cset_t;

use super::ffi::{Id, StepResult, locked, make};
use super::names::{self, c_path};
use crate::Error;
use crate::store::child;

/// A file with more paths than this has many, and is read and copied in the ways that suit that.
pub(super) const MANY_PATHS: usize = if cfg!(test) { 2 } else { 200 };

/// The layout of `H5L_info2_t` with plain integers, since the Rust enums in that struct lack values
/// that a file may hold.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct LinkInfo {
    /// Hard, soft, external or user-defined, as a value of `H5L_type_t`.
    kind: c_int,
    /// Whether `order`, the link's position in creation order, is valid.
    has_order: bool,
    order: i64,
    /// The character set of the link's name, as a value of `H5T_cset_t`.
    charset: c_int,
    /// For a hard link, the token that identifies its object. For any other link, the first number
    /// is the size in bytes of the link's value, which is the text that names its target.
    target: [u64; 2],
}

const _: () = assert!(size_of::<LinkInfo>() == size_of::<H5L_info2_t>());

/// Asks libhdf5 about the link at a path, without following it.
fn link_info(file: &Id, path: &str) -> hdf5::Result<LinkInfo> {
    let path = c_path(path)?;
    let mut info = LinkInfo::default();
    locked(|| {
        // SAFETY: `info` has the layout that libhdf5 fills in.
        h5check(unsafe {
            H5Lget_info2(
                file.id(),
                path.as_ptr(),
                (&raw mut info).cast(),
                H5P_DEFAULT,
            )
        })
    })?;
    Ok(info)
}

/// Returns whether there is a link at a path, even one that leads nowhere.
pub(super) fn exists(file: &Id, path: &str) -> bool {
    link_info(file, path).is_ok()
}

/// Returns whether a link's name is marked as UTF-8, if there is such a link.
pub(super) fn is_utf8(file: &Id, path: &str) -> Option<bool> {
    link_info(file, path)
        .ok()
        .map(|info| info.charset == H5T_cset_t::H5T_CSET_UTF8 as c_int)
}

/// Returns where the soft or external link at a path leads. The result is `None` for a hard link.
pub(super) fn target(file: &Id, path: &str) -> StepResult<Option<Link>> {
    let info = link_info(file, path)?;
    if info.kind == H5L_type_t::H5L_TYPE_HARD as c_int {
        return Ok(None);
    }
    let soft = info.kind == H5L_type_t::H5L_TYPE_SOFT as c_int;
    let external = info.kind == H5L_type_t::H5L_TYPE_EXTERNAL as c_int;
    if !soft && !external {
        let error = Error::invalid(format!(
            "{path} is a link of a kind that only the program that made it knows"
        ));
        return Err(error
            .with_fix("remove the link from a copy of the file")
            .into());
    }
    let path = c_path(path)?;
    let len = info.target[0] as usize;
    let mut value = vec![0u8; len];
    let out = value.as_mut_ptr().cast();
    // SAFETY: the buffer has the length given.
    locked(|| h5check(unsafe { H5Lget_val(file.id(), path.as_ptr(), out, len, H5P_DEFAULT) }))?;
    // An external link's value is a byte of flags, a file's name and a path.
    let mut parts = value
        .get(usize::from(external)..)
        .unwrap_or_default()
        .split(|&byte| byte == 0)
        .map(names::spell);
    // Each call takes the next of those NUL-terminated texts.
    let mut next = || parts.next().unwrap_or_default();
    Ok(Some(if soft {
        Link::Soft(next())
    } else {
        Link::External(next(), next())
    }))
}

/// Asks libhdf5 about the object that `path` leads to from `start`. `fields` selects what to fill
/// in.
pub(super) fn object_info(start: &Id, path: &CStr, fields: u32) -> hdf5::Result<H5O_info2_t> {
    let mut info = MaybeUninit::zeroed();
    // SAFETY: there is room for the result, in which zeros are valid for the fields that are not
    // asked for.
    locked(|| unsafe {
        h5check(H5Oget_info_by_name3(
            start.id(),
            path.as_ptr(),
            info.as_mut_ptr(),
            fields,
            H5P_DEFAULT,
        ))?;
        Ok(info.assume_init())
    })
}

/// Returns the address of an object's header in its file. It identifies the object, and is what an
/// old-style reference holds.
pub(super) fn address(info: &H5O_info2_t) -> u64 {
    // SAFETY: a token is 16 plain bytes.
    u64::from_le(unsafe { std::mem::transmute::<H5O_token_t, [u64; 2]>(info.token) }[0])
}

/// Returns the links in a group, sorted by name.
fn links_in(file: &Id, path: &str) -> hdf5::Result<Vec<(String, LinkInfo)>> {
    /// libhdf5's callback for one link.
    unsafe extern "C" fn push(
        _: hid_t,
        name: *const c_char,
        info: *const H5L_info2_t,
        found: *mut c_void,
    ) -> c_int {
        // SAFETY: `found` is the vector below, and libhdf5 gives a C string and the link's facts.
        unsafe {
            let name = names::spell(CStr::from_ptr(name).to_bytes());
            let found = &mut *found.cast::<Vec<(String, LinkInfo)>>();
            found.push((name, *info.cast()));
        }
        0
    }
    let path = c_path(path)?;
    let mut found = Vec::new();
    let group = make!(H5Gopen2(file, &path, H5P_DEFAULT))?;
    let index = H5_index_t::H5_INDEX_NAME;
    let order = H5_iter_order_t::H5_ITER_INC;
    let state = (&raw mut found).cast();
    locked(|| {
        // SAFETY: `found` outlives the call.
        h5check(unsafe { H5Literate2(group.id(), index, order, null_mut(), Some(push), state) })
    })?;
    Ok(found)
}

/// Returns the names in a group, sorted.
pub(super) fn members(file: &Id, path: &str) -> hdf5::Result<Vec<String>> {
    let links = links_in(file, path)?;
    Ok(links.into_iter().map(|(name, _)| name).collect())
}

/// The paths of a file, found by following only hard links and entering each group once.
#[derive(Default)]
pub(super) struct LinkTree {
    /// Each path with its link, depth first. The first path to an object has `None`, and later
    /// paths to it are hard links to that first one.
    pub(super) entries: Vec<(String, Option<Link>)>,
    /// For each object's address, the position in `entries` of its first path.
    places: HashMap<u64, usize>,
}

impl LinkTree {
    /// Adds a path. `known_address` is that of its object, if the path is known to be a hard link.
    /// `is_group` may know that of an address without libhdf5.
    ///
    /// If it is the first path to a group, this returns the paths and known addresses of the
    /// group's members, which the caller must add next. They are in the order of their creation if
    /// the group tracks that.
    pub(super) fn add(
        &mut self,
        file: &Id,
        path: &str,
        known_address: Option<u64>,
        is_group: impl Fn(u64) -> Option<bool>,
    ) -> StepResult<Vec<(String, Option<u64>)>> {
        if known_address.is_none()
            && !path.is_empty()
            && let Some(link) = target(file, path)?
        {
            self.entries.push((path.to_owned(), Some(link)));
            return Ok(Vec::new());
        }
        let info = || object_info(file, &c_path(path)?, H5O_INFO_BASIC);
        let object = match known_address {
            Some(known) => known,
            None => address(&info()?),
        };
        if let Some(first) = self.path_of(object) {
            let link = Link::Hard(first.to_owned());
            self.entries.push((path.to_owned(), Some(link)));
            return Ok(Vec::new());
        }
        self.places.insert(object, self.entries.len());
        self.entries.push((path.to_owned(), None));
        let is_group = match is_group(object) {
            Some(known) => known,
            None => info()?.type_ == H5O_type_t::H5O_TYPE_GROUP,
        };
        if !is_group {
            return Ok(Vec::new());
        }
        let mut links = links_in(file, path)?;
        links.sort_by_key(|(_, link)| link.has_order.then_some(link.order));
        let member = |(name, link): (String, LinkInfo)| {
            let is_hard = link.kind == H5L_type_t::H5L_TYPE_HARD as c_int;
            (child(path, &name), is_hard.then_some(link.target[0]))
        };
        Ok(links.into_iter().map(member).collect())
    }

    /// Returns each object's address with its first path.
    pub(super) fn objects(&self) -> impl Iterator<Item = (u64, &str)> {
        let places = self.places.iter();
        places.map(|(&address, &place)| (address, self.entries[place].0.as_str()))
    }

    /// Returns the first path to the object at an address.
    pub(super) fn path_of(&self, address: u64) -> Option<&str> {
        self.places
            .get(&address)
            .map(|&place| self.entries[place].0.as_str())
    }
}
