//! Makes the HDF5 type for one of our types, as h5py would make it.
//!
//! "Our types" are the values of [`DataType`], which describes a type in the same way for all
//! formats. A writer needs this file when there is no HDF5 original whose type it could copy. The
//! macros `ask!`, `call!` and `make!` call libhdf5 under its global lock. They return the raw
//! result, a checked result and a new identifier, respectively.

use chunkbench_model::data_type::{ByteOrder, Charset, DataType};
use chunkbench_model::dtype::Dtype;
use hdf5::globals::{H5T_C_S1, H5T_STD_REF_DSETREG, H5T_STD_REF_OBJ};
use hdf5::h5check;
use hdf5_sys::h5t::{
    H5T_VARIABLE, H5T_class_t, H5T_cset_t, H5T_order_t, H5T_str_t, H5Tarray_create2, H5Tcopy,
    H5Tcreate, H5Tenum_create, H5Tenum_insert, H5Tget_size, H5Tinsert, H5Tset_cset, H5Tset_order,
    H5Tset_size, H5Tset_strpad, H5Tset_tag, H5Tvlen_create,
};

use super::element::UNTAGGED;
use super::ffi::{Id, ask, call, locked, make, own};
use super::names::c_name;
use super::types;

/// Returns the type for integers or floats.
fn number(dtype: Dtype, order: ByteOrder) -> hdf5::Result<Id> {
    let id = types::to_hdf5(dtype)?;
    if order == ByteOrder::Big {
        call!(H5Tset_order(&id, H5T_order_t::H5T_ORDER_BE))?;
    }
    Ok(id)
}

/// Returns the type for texts of `size` bytes, or of any length if `size` is `H5T_VARIABLE`.
fn text(charset: Charset, size: usize) -> hdf5::Result<Id> {
    let id = make!(H5Tcopy(*H5T_C_S1))?;
    call!(H5Tset_size(&id, size))?;
    if size != H5T_VARIABLE {
        call!(H5Tset_strpad(&id, H5T_str_t::H5T_STR_NULLPAD))?;
    }
    match charset {
        Charset::Bytes => {}
        Charset::Utf8 => {
            call!(H5Tset_cset(&id, H5T_cset_t::H5T_CSET_UTF8))?;
        }
        Charset::Utf32(_) => return Err("HDF5 has no UTF-32 text".into()),
    }
    Ok(id)
}

/// Returns the type for integers whose values have these names.
fn enumeration(dtype: Dtype, order: ByteOrder, members: &[(String, i128)]) -> hdf5::Result<Id> {
    let base = number(dtype, order)?;
    let id = make!(H5Tenum_create(&base))?;
    for (name, value) in members {
        let name = c_name(name)?;
        let mut bytes = value.to_le_bytes();
        if order == ByteOrder::Big {
            bytes[..dtype.size()].reverse();
        }
        locked(|| {
            // SAFETY: the bytes start with one value of the base type.
            h5check(unsafe { H5Tenum_insert(id.id(), name.as_ptr(), bytes.as_ptr().cast()) })
        })?;
    }
    Ok(id)
}

/// Returns the type for these named fields, with no padding between them.
fn compound(fields: &[(String, DataType)]) -> hdf5::Result<Id> {
    let types = fields
        .iter()
        .map(|(_, field)| new_type(field))
        .collect::<hdf5::Result<Vec<_>>>()?;
    let size: usize = types.iter().map(|field| ask!(H5Tget_size(field))).sum();
    let id = make!(H5Tcreate(H5T_class_t::H5T_COMPOUND, size))?;
    let mut offset = 0;
    for ((name, _), field) in fields.iter().zip(&types) {
        let name = c_name(name)?;
        call!(H5Tinsert(&id, &name, offset, field))?;
        offset += ask!(H5Tget_size(field));
    }
    Ok(id)
}

/// Makes the HDF5 type for `data_type`. It fails for a type that HDF5 lacks.
pub(super) fn new_type(data_type: &DataType) -> hdf5::Result<Id> {
    match data_type {
        DataType::Number(dtype, order) => number(*dtype, *order),
        DataType::Bool => enumeration(
            Dtype::I8,
            ByteOrder::Little,
            &[("FALSE".into(), 0), ("TRUE".into(), 1)],
        ),
        DataType::Complex(part, order) => {
            compound(&["r", "i"].map(|name| (name.into(), DataType::Number(*part, *order))))
        }
        DataType::Text(charset) => text(*charset, H5T_VARIABLE),
        DataType::FixedText(charset, size) => text(*charset, *size as usize),
        DataType::Enum(dtype, order, members) => enumeration(*dtype, *order, members),
        DataType::Compound(fields) => compound(fields),
        DataType::Array(item, shape) => {
            let item = new_type(item)?;
            locked(|| {
                // SAFETY: the array has the length given.
                own(unsafe { H5Tarray_create2(item.id(), shape.len() as u32, shape.as_ptr()) })
            })
        }
        DataType::List(item) => {
            let item = new_type(item)?;
            make!(H5Tvlen_create(&item))
        }
        DataType::Reference => make!(H5Tcopy(*H5T_STD_REF_OBJ)),
        DataType::RegionReference => make!(H5Tcopy(*H5T_STD_REF_DSETREG)),
        DataType::Opaque(size, name) => {
            let id = make!(H5Tcreate(H5T_class_t::H5T_OPAQUE, *size as usize))?;
            let tag = c_name(name)?;
            if name != UNTAGGED {
                call!(H5Tset_tag(&id, &tag))?;
            }
            Ok(id)
        }
        DataType::Time(name, _) | DataType::Unknown(name) => {
            Err(format!("HDF5 has no type {name}").into())
        }
    }
}
