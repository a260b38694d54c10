//! Converts between HDF5's integer and float types and our [`Dtype`]. `element.rs` handles all
//! other types.

use chunkbench_model::dtype::Dtype;
use hdf5::globals::{H5T_IEEE_F32LE, H5T_IEEE_F64LE, H5T_STD_I64LE, H5T_STD_U64LE};
use hdf5::h5check;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5t::{
    H5T_class_t, H5T_order_t, H5T_sign_t, H5Tcopy, H5Tequal, H5Tget_class, H5Tget_sign,
    H5Tget_size, H5Tset_ebias, H5Tset_fields, H5Tset_order, H5Tset_precision, H5Tset_size,
};

use super::ffi::{locked, own};

/// How a file's numbers relate to those in our memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NumberForm {
    /// They are little-endian, like ours.
    Same,
    /// They differ from ours only in their byte order.
    BigEndian,
    /// They have padding or unusual fields, so only libhdf5 can convert them.
    Unusual,
}

/// Makes the little-endian HDF5 type for a type of numbers.
pub(super) fn to_hdf5(dtype: Dtype) -> hdf5::Result<hdf5::Object> {
    // SAFETY: plain calls with live identifiers.
    locked(|| unsafe {
        // Start from a standard type of the same kind, and narrow it to the right size below.
        let wide = match (dtype.kind(), dtype.size()) {
            ('i', _) => *H5T_STD_I64LE,
            ('u', _) => *H5T_STD_U64LE,
            (_, 8) => *H5T_IEEE_F64LE,
            _ => *H5T_IEEE_F32LE,
        };
        let made = own(H5Tcopy(wide))?;
        if dtype == Dtype::F16 {
            // A half float has its sign at bit 15, 5 bits of exponent at bit 10, and 10 bits of
            // mantissa.
            h5check(H5Tset_fields(made.id(), 15, 10, 5, 0, 10))?;
            h5check(H5Tset_ebias(made.id(), 15))?;
        }
        h5check(H5Tset_precision(made.id(), 8 * dtype.size()))?;
        h5check(H5Tset_size(made.id(), dtype.size()))?;
        Ok(made)
    })
}

/// Returns our type for an HDF5 type, and how its numbers differ from ours. If it is not a type of
/// numbers that we can compute on, the inner `Err` has its name.
pub(super) fn from_hdf5(id: hid_t) -> hdf5::Result<Result<(Dtype, NumberForm), String>> {
    // SAFETY: plain calls with live identifiers.
    locked(|| unsafe {
        let size = H5Tget_size(id);
        // `kind` is NumPy's letter for the type. `?` is no such letter, so `Dtype::new` refuses it.
        let (kind, name) = match H5Tget_class(id) {
            H5T_class_t::H5T_INTEGER if H5Tget_sign(id) == H5T_sign_t::H5T_SGN_NONE => {
                ('u', format!("uint{}", 8 * size))
            }
            H5T_class_t::H5T_INTEGER => ('i', format!("int{}", 8 * size)),
            H5T_class_t::H5T_FLOAT => ('f', format!("float{}", 8 * size)),
            H5T_class_t::H5T_STRING => ('?', "string".into()),
            H5T_class_t::H5T_COMPOUND => ('?', "compound".into()),
            H5T_class_t::H5T_ENUM => ('?', if size == 1 { "bool or enum" } else { "enum" }.into()),
            H5T_class_t::H5T_REFERENCE => ('?', "reference".into()),
            H5T_class_t::H5T_VLEN => ('?', "variable-length list".into()),
            _ => ('?', "opaque".into()),
        };
        let Some(dtype) = Dtype::new(kind, size) else {
            return Ok(Err(name));
        };
        let ours = to_hdf5(dtype)?;
        let same = H5Tequal(id, ours.id()) > 0;
        h5check(H5Tset_order(ours.id(), H5T_order_t::H5T_ORDER_BE))?;
        let is_big_endian = H5Tequal(id, ours.id()) > 0;
        let form = if same {
            NumberForm::Same
        } else if is_big_endian {
            NumberForm::BigEndian
        } else if dtype == Dtype::F16 {
            // Converting bfloat16 to float16 would lose its range.
            return Ok(Err("non-IEEE 16-bit float".into()));
        } else {
            NumberForm::Unusual
        };
        Ok(Ok((dtype, form)))
    })
}
