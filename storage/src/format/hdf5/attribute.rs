//! Reads single HDF5 attributes as JSON, like Zarr's, and the names of one array's axes. This
//! serves quick look-ups. Copies use `typed_attribute.rs`, which keeps exact types.
//!
//! A dimension scale is an array that is attached to an axis of other arrays, as a coordinate is in
//! netCDF-4.

use hdf5::h5check;
use hdf5::types::{FixedAscii, FixedUnicode, TypeDescriptor, VarLenAscii, VarLenUnicode};
use hdf5_sys::h5::hsize_t;
use hdf5_sys::h5a::{H5Aopen_by_name, H5Aread};
use hdf5_sys::h5i::H5Iget_name;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5r::H5Rdereference2;
use hdf5_sys::h5t::{H5Tvlen_create, hvl_t};
use serde_json::Value;

use super::Hdf5File;
use super::ffi::{Id, locked, own, text_from};
use super::names::{self, c_name, c_path};

/// The most values in an attribute that is read here. Longer ones hold nothing that we look for.
const MAX_VALUES: usize = 1024;

/// Opens an attribute of the object at `path`.
fn open(file: &hdf5::File, path: &str, name: &str) -> hdf5::Result<hdf5::Attribute> {
    let name = c_name(name)?;
    // SAFETY: a plain call with a live identifier and C strings.
    locked(|| unsafe {
        hdf5::from_id(h5check(H5Aopen_by_name(
            file.id(),
            c_path(path)?.as_ptr(),
            name.as_ptr(),
            H5P_DEFAULT,
            H5P_DEFAULT,
        ))?)
    })
}

/// Reads an attribute that holds numbers or texts. Returns `None` if it has another type, or is too
/// long.
pub(super) fn read(file: &hdf5::File, path: &str, name: &str) -> hdf5::Result<Option<Value>> {
    /// Reads all values of an attribute whose texts have the type `T`.
    fn texts<T: hdf5::H5Type + AsRef<[u8]>>(
        attribute: &hdf5::Attribute,
    ) -> hdf5::Result<Vec<Value>> {
        Ok(attribute
            .read_raw::<T>()?
            .iter()
            .map(|text| String::from_utf8_lossy(text.as_ref()).into())
            .collect())
    }
    let attribute = open(file, path, name)?;
    if attribute.size() > MAX_VALUES {
        return Ok(None);
    }
    let mut values = match attribute.dtype()?.to_descriptor()? {
        TypeDescriptor::Integer(_) | TypeDescriptor::Unsigned(_) => attribute
            .read_raw::<i64>()?
            .into_iter()
            .map(Value::from)
            .collect(),
        TypeDescriptor::Float(_) => attribute
            .read_raw::<f64>()?
            .into_iter()
            .map(Value::from)
            .collect(),
        TypeDescriptor::VarLenUnicode => texts::<VarLenUnicode>(&attribute)?,
        TypeDescriptor::VarLenAscii => texts::<VarLenAscii>(&attribute)?,
        // Fixed-size texts are read into 256 bytes each, so longer texts are cut.
        TypeDescriptor::FixedAscii(_) => texts::<FixedAscii<256>>(&attribute)?,
        TypeDescriptor::FixedUnicode(_) => texts::<FixedUnicode<256>>(&attribute)?,
        _ => return Ok(None),
    };
    // A scalar is returned bare, and not as a list. So is a list of one text, since that is how the
    // R language writes a single string.
    let single = values.len() == 1 && (attribute.is_scalar() || values[0].is_string());
    Ok(if single {
        values.pop()
    } else {
        Some(values.into())
    })
}

/// Returns the name of a dimension scale, without the groups above it. `address` is the scale's
/// address in the file, as a reference in `attribute` gives it. The name is cached in `file`, since
/// libhdf5 searches the whole file to learn it.
fn scale_name(file: &Hdf5File, attribute: &Id, address: hsize_t) -> hdf5::Result<String> {
    locked(|| {
        if let Some(name) = file.scale_names.lock().get(&address) {
            return Ok(name.clone());
        }
        let kind = hdf5_sys::h5r::H5R_type_t::H5R_OBJECT1;
        // SAFETY: an object reference is an address.
        let scale = own(unsafe {
            H5Rdereference2(
                attribute.id(),
                H5P_DEFAULT,
                kind,
                (&raw const address).cast(),
            )
        })?;
        // SAFETY: the buffer has the length given.
        let path = text_from(|out, len| unsafe { H5Iget_name(scale.id(), out, len) })?;
        let name = names::spell(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        file.scale_names.lock().insert(address, name.clone());
        Ok(name)
    })
}

/// Returns the names of an array's axes: its labels, or else the names of its dimension scales, as
/// in netCDF-4. An axis without a scale gets an empty name. It fails if the array has neither of
/// the attributes `DIMENSION_LABELS` and `DIMENSION_LIST`.
pub(super) fn axes(opened: &Hdf5File, path: &str) -> hdf5::Result<Vec<String>> {
    let file = &opened.handle;
    if let Ok(Some(labels)) = read(file, path, "DIMENSION_LABELS") {
        return Ok(serde_json::from_value(labels).unwrap_or_default());
    }
    let attribute = open(file, path, "DIMENSION_LIST")?;
    // The attribute has one variable-length list for each axis, with references to the scales of
    // that axis. Only the first scale of each axis is used.
    let mut lists: Vec<hvl_t> = (0..attribute.size().min(MAX_VALUES))
        .map(|_| hvl_t {
            len: 0,
            p: std::ptr::null_mut(),
        })
        .collect();
    if lists.len() != attribute.size() {
        return Ok(Vec::new());
    }
    // SAFETY: `lists` has room for the attribute's elements. libhdf5 allocates each list, whose
    // elements are object references, and each is freed once.
    locked(|| unsafe {
        let list_type = own(H5Tvlen_create(*hdf5::globals::H5T_STD_REF_OBJ))?;
        h5check(H5Aread(
            attribute.id(),
            list_type.id(),
            lists.as_mut_ptr().cast(),
        ))?;
        let name = |list: &hvl_t| {
            let reference = (list.len > 0).then(|| *list.p.cast::<hsize_t>());
            hdf5_sys::h5::H5free_memory(list.p);
            scale_name(opened, &attribute, reference?).ok()
        };
        Ok(lists
            .iter()
            .map(|list| name(list).unwrap_or_default())
            .collect())
    })
}
