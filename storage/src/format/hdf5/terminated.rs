//! Finds the fixed-size texts whose HDF5 type says that a NUL ends them, as C programs write them.
//! The bytes after that NUL mean nothing.
//!
//! Two such texts are equal even if those bytes differ, so a comparison of datasets must know where
//! the texts are. The answer is a [`Terminated`]: `None` for a type without such texts, `Text` for
//! such a text, and `Fields` with one answer for each field of a compound.

use hdf5_sys::h5a::H5Aget_type;
use hdf5_sys::h5d::H5Dget_type;
use hdf5_sys::h5t::{
    H5T_class_t, H5T_str_t, H5Tget_class, H5Tget_member_type, H5Tget_nmembers, H5Tget_strpad,
    H5Tget_super, H5Tis_variable_str,
};

use super::ffi::{Id, ask, call, make};
use super::object::Object;
use super::{Hdf5File, typed_attribute};
use crate::format::Terminated;

/// Finds the terminated texts in the array at a path, or in the named attribute of the node there.
pub(super) fn find(
    file: &Hdf5File,
    path: &str,
    attribute: Option<&str>,
) -> hdf5::Result<Terminated> {
    let object = Object::open(&file.handle, path)?;
    match attribute {
        Some(name) => {
            let attribute = typed_attribute::open(&object.id, name)?;
            of_type(&make!(H5Aget_type(&attribute))?)
        }
        None => of_type(&make!(H5Dget_type(&object.id))?),
    }
}

/// Finds the terminated texts in a type, at any depth.
fn of_type(id: &Id) -> hdf5::Result<Terminated> {
    match ask!(H5Tget_class(id)) {
        H5T_class_t::H5T_STRING => {
            let is_fixed = call!(H5Tis_variable_str(id))? == 0;
            let is_terminated = ask!(H5Tget_strpad(id)) == H5T_str_t::H5T_STR_NULLTERM;
            Ok(if is_fixed && is_terminated {
                Terminated::Text
            } else {
                Terminated::None
            })
        }
        H5T_class_t::H5T_ARRAY => of_type(&make!(H5Tget_super(id))?),
        H5T_class_t::H5T_COMPOUND => {
            let mut fields = Vec::new();
            for place in 0..call!(H5Tget_nmembers(id))? as u32 {
                fields.push(of_type(&make!(H5Tget_member_type(id, place))?)?);
            }
            let has_any = fields.iter().any(|field| *field != Terminated::None);
            Ok(if has_any {
                Terminated::Fields(fields)
            } else {
                Terminated::None
            })
        }
        _ => Ok(Terminated::None),
    }
}
