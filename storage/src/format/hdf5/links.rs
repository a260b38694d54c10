//! The links of groups, and the tree that they form.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use chunkbench_model::dataset::Link;
use hdf5::h5check;
use hdf5_sys::h5::{H5_index_t, H5_iter_order_t};
use hdf5_sys::h5g::{H5Gget_create_plist, H5Gopen2};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5l::{H5L_info2_t, H5L_type_t, H5Lget_info2, H5Lget_val, H5Literate2};
use hdf5_sys::h5o::{H5O_INFO_BASIC, H5O_info2_t, H5O_token_t, H5O_type_t, H5Oget_info_by_name3};
use hdf5_sys::h5p::{H5P_DEFAULT, H5Pget_link_creation_order};
use hdf5_sys::h5t::H5T_cset_t;

use super::ffi::{Id, Outcome, call, locked, make};
use super::names::{self, c_path};
use crate::Error;
use crate::store::child;

/// Mirrors `H5L_info2_t`, whose Rust enums lack values that a file may hold.
#[repr(C)]
#[derive(Default)]
struct LinkInfo {
    kind: c_int,
    has_order: bool,
    order: i64,
    charset: c_int,
    /// A hard link's token, or the size of another link's value.
    target: [u64; 2],
}

const _: () = assert!(size_of::<LinkInfo>() == size_of::<H5L_info2_t>());

fn link_info(file: &Id, path: &str) -> hdf5::Result<LinkInfo> {
    let (path, mut info) = (c_path(path)?, LinkInfo::default());
    // SAFETY: `info` has the layout that libhdf5 fills in.
    locked(|| {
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

pub(super) fn exists(file: &Id, path: &str) -> bool {
    link_info(file, path).is_ok()
}

/// Whether a link's name is marked as UTF-8, if there is such a link.
pub(super) fn is_utf8(file: &Id, path: &str) -> Option<bool> {
    link_info(file, path)
        .ok()
        .map(|info| info.charset == H5T_cset_t::H5T_CSET_UTF8 as c_int)
}

/// Where a soft or an external link leads. It is `None` for a hard link.
pub(super) fn target(file: &Id, path: &str) -> Outcome<Option<Link>> {
    let info = link_info(file, path)?;
    let [hard, soft, external] = [
        H5L_type_t::H5L_TYPE_HARD,
        H5L_type_t::H5L_TYPE_SOFT,
        H5L_type_t::H5L_TYPE_EXTERNAL,
    ]
    .map(|kind| info.kind == kind as c_int);
    if hard {
        return Ok(None);
    }
    if !soft && !external {
        let error = Error::invalid(format!(
            "{path} is a link of a kind that only the program that made it knows"
        ));
        return Err(error
            .with_fix("remove the link from a copy of the file")
            .into());
    }
    let (path, mut value) = (c_path(path)?, vec![0u8; info.target[0] as usize]);
    let (out, len) = (value.as_mut_ptr().cast(), value.len());
    // SAFETY: the buffer has the length given.
    locked(|| h5check(unsafe { H5Lget_val(file.id(), path.as_ptr(), out, len, H5P_DEFAULT) }))?;
    // An external link's value is a byte of flags, a file's name and a path.
    let mut parts = value
        .get(usize::from(external)..)
        .unwrap_or_default()
        .split(|&byte| byte == 0)
        .map(names::spell);
    let mut next = || parts.next().unwrap_or_default();
    Ok(Some(if soft {
        Link::Soft(next())
    } else {
        Link::External(next(), next())
    }))
}

/// What libhdf5 knows of the object that `path` leads to from `start`.
pub(super) fn object_info(start: &Id, path: &CStr, fields: u32) -> hdf5::Result<H5O_info2_t> {
    let mut info = MaybeUninit::zeroed();
    // SAFETY: there is room for the result, in which zeros are valid for the fields that are not asked for.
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

/// Where an object's header lies, which is also what an old kind of reference to it holds.
pub(super) fn address(info: &H5O_info2_t) -> u64 {
    // SAFETY: a token is 16 plain bytes.
    u64::from_le(unsafe { std::mem::transmute::<H5O_token_t, [u64; 2]>(info.token) }[0])
}

/// The names in a group: in the order in which they were made if that is wanted and known, and else sorted.
pub(super) fn members(file: &Id, path: &str, as_made: bool) -> hdf5::Result<Vec<String>> {
    unsafe extern "C" fn note(
        _: hid_t,
        name: *const c_char,
        _: *const H5L_info2_t,
        found: *mut c_void,
    ) -> c_int {
        // SAFETY: `found` is the list below, and `name` is a C string.
        unsafe {
            (*found.cast::<Vec<String>>()).push(names::spell(CStr::from_ptr(name).to_bytes()))
        };
        0
    }
    let (path, mut tracked, mut found) = (c_path(path)?, 0, Vec::<String>::new());
    let group = make!(H5Gopen2(file, &path, H5P_DEFAULT))?;
    if as_made {
        let creation = make!(H5Gget_create_plist(&group))?;
        call!(H5Pget_link_creation_order(&creation, &mut tracked))?;
    }
    let index = if tracked == 0 {
        H5_index_t::H5_INDEX_NAME
    } else {
        H5_index_t::H5_INDEX_CRT_ORDER
    };
    let (order, state) = (H5_iter_order_t::H5_ITER_INC, (&raw mut found).cast());
    // SAFETY: `found` outlives the call.
    locked(|| {
        h5check(unsafe { H5Literate2(group.id(), index, order, null_mut(), Some(note), state) })
    })?;
    Ok(found)
}

/// Every path of a file that leads through hard links alone, and enters no group twice.
#[derive(Default)]
pub(super) struct Tree {
    /// Depth first. The first path to an object has no link.
    entries: Vec<(String, Option<Link>)>,
    /// The place of each object's first path, by its address.
    places: HashMap<u64, usize>,
}

impl Tree {
    /// Adds a path, and gives the names under it if it is the first path to a group.
    pub(super) fn add(&mut self, file: &Id, path: &str) -> Outcome<Vec<String>> {
        let mut link = if path.is_empty() {
            None
        } else {
            target(file, path)?
        };
        let mut names = Vec::new();
        if link.is_none() {
            let info = object_info(file, &c_path(path)?, H5O_INFO_BASIC)?;
            match self.places.entry(address(&info)) {
                Entry::Occupied(first) => {
                    link = Some(Link::Hard(self.entries[*first.get()].0.clone()))
                }
                Entry::Vacant(slot) => {
                    slot.insert(self.entries.len());
                    if info.type_ == H5O_type_t::H5O_TYPE_GROUP {
                        names = members(file, path, true)?;
                    }
                }
            }
        }
        self.entries.push((path.to_owned(), link));
        Ok(names.iter().map(|name| child(path, name)).collect())
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|(path, _)| path.as_str())
    }

    pub(super) fn into_entries(self) -> Vec<(String, Option<Link>)> {
        self.entries
    }

    pub(super) fn path_of(&self, address: u64) -> Option<&str> {
        self.places
            .get(&address)
            .map(|&place| self.entries[place].0.as_str())
    }
}
