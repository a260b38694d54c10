//! Opens an HDF5 object of any kind: a group, an array or a named type.
//!
//! An array is what libhdf5 calls a dataset. A named type is a datatype that is stored in the file
//! under a path. Paths have no leading `/`.

use hdf5_sys::h5d::H5Dget_create_plist;
use hdf5_sys::h5g::H5Gget_create_plist;
use hdf5_sys::h5i::{H5I_type_t, H5Iget_type};
use hdf5_sys::h5o::{H5Oget_comment, H5Oopen};
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5t::H5Tget_create_plist;

use super::ffi::{Id, ask, make, text_from};
use super::names::c_path;

/// The kind of an HDF5 object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ObjectClass {
    Group,
    Array,
    NamedType,
}

/// An open group, array or named type. It serves code that needs only what all three have, such as
/// attributes, a comment and creation properties.
pub(super) struct Object {
    pub(super) id: Id,
    pub(super) class: ObjectClass,
    /// The object's creation property list.
    pub(super) creation: Id,
}

impl Object {
    /// Opens the object at a path of a file.
    pub(super) fn open(file: &Id, path: &str) -> hdf5::Result<Self> {
        let path = c_path(path)?;
        let id = make!(H5Oopen(file, &path, H5P_DEFAULT))?;
        let (class, creation) = match ask!(H5Iget_type(&id)) {
            H5I_type_t::H5I_GROUP => (ObjectClass::Group, make!(H5Gget_create_plist(&id))?),
            H5I_type_t::H5I_DATASET => (ObjectClass::Array, make!(H5Dget_create_plist(&id))?),
            _ => (ObjectClass::NamedType, make!(H5Tget_create_plist(&id))?),
        };
        Ok(Self {
            id,
            class,
            creation,
        })
    }

    /// Returns the object's comment, which is empty if it has none.
    pub(super) fn comment(&self) -> hdf5::Result<Vec<u8>> {
        // SAFETY: the buffer has the length given.
        text_from(|out, len| unsafe { H5Oget_comment(self.id.id(), out, len) })
    }
}
