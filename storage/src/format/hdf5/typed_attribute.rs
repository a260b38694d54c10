//! Reads and writes HDF5 attributes with their exact types and shapes, as a copy of a file needs
//! them.
//!
//! An object is a group, an array or a named type. The macros `ask!`, `call!` and `make!` call
//! libhdf5 under its global lock. They return the raw result, a checked result and a new
//! identifier, respectively.

use std::ptr::null_mut;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{Attribute, AttributeValue};
use chunkbench_model::shape::volume;
use hdf5::globals::H5P_ATTRIBUTE_CREATE;
use hdf5::h5check;
use hdf5_sys::h5::{H5_index_t, H5_iter_order_t};
use hdf5_sys::h5a::{
    H5Acreate2, H5Aget_space, H5Aget_type, H5Aiterate2, H5Aopen, H5Aread, H5Awrite,
};
use hdf5_sys::h5p::{H5P_DEFAULT, H5Pcreate, H5Pget_attr_creation_order, H5Pset_char_encoding};
use hdf5_sys::h5t::H5T_cset_t;

use super::ffi::{Id, StepResult, call, locked, make};
use super::names::{self, c_name};
use super::transfer::Transfer;
use super::{Hdf5File, space};

/// Returns the names of an object's attributes. They are in creation order if the object's
/// `creation` properties track that order, and otherwise sorted.
pub(super) fn names(object: &Id, creation: &Id) -> hdf5::Result<Vec<String>> {
    let mut tracked = 0;
    let mut found = Vec::<String>::new();
    call!(H5Pget_attr_creation_order(creation, &mut tracked))?;
    let index = if tracked == 0 {
        H5_index_t::H5_INDEX_NAME
    } else {
        H5_index_t::H5_INDEX_CRT_ORDER
    };
    let order = H5_iter_order_t::H5_ITER_INC;
    let state = (&raw mut found).cast();
    locked(|| {
        // SAFETY: `found` outlives the call.
        h5check(unsafe {
            H5Aiterate2(
                object.id(),
                index,
                order,
                null_mut(),
                Some(names::push_name),
                state,
            )
        })
    })?;
    Ok(found)
}

/// Opens one of an object's attributes.
pub(super) fn open(object: &Id, name: &str) -> hdf5::Result<Id> {
    let name = c_name(name)?;
    make!(H5Aopen(object, &name, H5P_DEFAULT))
}

/// Reads one attribute of an object in `file`.
pub(super) fn read(file: &Hdf5File, object: &Id, name: &str) -> StepResult<Attribute> {
    let attribute = open(object, name)?;
    let transfer = Transfer::new(make!(H5Aget_type(&attribute))?)?;
    let shape = space::lengths(&make!(H5Aget_space(&attribute))?)?.map(|(shape, _)| shape);
    // `shape` is `None` for a null dataspace, which holds no value. An empty shape is a scalar.
    let count = shape.as_deref().map_or(0, volume);
    // SAFETY: the attribute has `count` values, which are read in their own type.
    let values = unsafe {
        transfer.read(file, count, |out| {
            H5Aread(attribute.id(), transfer.id.id(), out)
        })
    }?;
    let value = AttributeValue::Typed {
        data_type: transfer.element.data_type,
        shape,
        values,
    };
    Ok(Attribute {
        name: name.to_owned(),
        value,
    })
}

/// Adds an attribute to an object. `charset` is the character set of its name. Without a `shape`,
/// the attribute holds no value at all.
pub(super) fn write(
    object: &Id,
    name: &str,
    charset: H5T_cset_t,
    file_type: &Id,
    shape: Option<&[u64]>,
    values: &Values,
) -> StepResult<()> {
    let name = c_name(name)?;
    let space = match shape {
        Some(shape) => space::fixed(shape)?,
        None => space::null_space()?,
    };
    let creation = make!(H5Pcreate(*H5P_ATTRIBUTE_CREATE))?;
    call!(H5Pset_char_encoding(&creation, charset))?;
    let attribute = make!(H5Acreate2(
        object,
        &name,
        file_type,
        &space,
        &creation,
        H5P_DEFAULT
    ))?;
    let transfer = Transfer::new(make!(H5Aget_type(&attribute))?)?;
    // SAFETY: the buffer holds all of the attribute's values, in their own type.
    let write = |values| unsafe { H5Awrite(attribute.id(), transfer.id.id(), values) };
    transfer.write(object, shape.map_or(0, volume), values, write)
}
