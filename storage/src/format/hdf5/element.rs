//! Analyses an HDF5 type of any class: which [`DataType`] it is, and how one value is laid out in
//! the memory that libhdf5 reads into.
//!
//! Values are read and written in the file's own type, so that libhdf5 changes no bit of them.
//! `packing.rs` converts them to and from our packed form, which is little-endian and has no padding.
//!
//! "Our types" are [`DataType`] and [`Dtype`], which all formats share. To analyse a type is to
//! return its [`DataType`] and its [`Representation`]. The macros `ask!`, `call!` and `make!` call
//! libhdf5 under its global lock. They return the raw result, a checked result and a new
//! identifier, respectively.

use std::ffi::{CStr, c_char};

use chunkbench_model::data_type::{ByteOrder, Charset, DataType};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::{MAX_AXES, volume};
use hdf5::h5check;
use hdf5_sys::h5::H5free_memory;
use hdf5_sys::h5t::{
    H5T_class_t, H5T_cset_t, H5T_order_t, H5T_str_t, H5Tcopy, H5Tget_array_dims2, H5Tget_class,
    H5Tget_cset, H5Tget_ebias, H5Tget_fields, H5Tget_member_name, H5Tget_member_offset,
    H5Tget_member_type, H5Tget_member_value, H5Tget_nmembers, H5Tget_order, H5Tget_size,
    H5Tget_strpad, H5Tget_super, H5Tget_tag, H5Tis_variable_str,
};

use super::ffi::{Id, ask, call, locked, make};
use super::types::{self, NumberForm};
use super::{names, references};

/// Our name for an opaque type that has no tag. Zarr's opaque types have the same name.
pub(super) const UNTAGGED: &str = "raw bytes";

/// An HDF5 type, and how one of its values is laid out in libhdf5's memory.
pub(super) struct ValueLayout {
    /// The type in our terms.
    pub(super) data_type: DataType,
    /// The bytes of one value in libhdf5's memory.
    pub(super) size: usize,
    /// The bytes of one value in our packed form. It is `None` if the type holds variable-length
    /// values or references, which have no packed form.
    pub(super) packed_size: Option<usize>,
    /// How the value is represented, with the layouts of any values inside it.
    pub(super) parts: Representation,
}

/// How a value is represented in libhdf5's memory.
pub(super) enum Representation {
    /// The bytes are already in our packed form.
    Plain,
    /// A number whose bytes must be reversed.
    BigEndian,
    /// A number with padding or non-standard bit fields, which only libhdf5 can convert. The first
    /// identifier is the file's type. The second is the standard little-endian type of the same
    /// size.
    Unusual(Id, Id),
    /// A fixed-size text that is padded with spaces, where ours has zeros.
    SpacePadded,
    /// The fields of a compound, each with its offset.
    Fields(Vec<(usize, ValueLayout)>),
    /// A fixed count of items, one after another.
    Repeated(Box<ValueLayout>),
    /// A pointer to a C string.
    Text,
    /// A length, and a pointer to the items.
    List(Box<ValueLayout>),
    /// A reference to an object or a region.
    Reference(references::ReferenceKind),
    /// A type that we do not know.
    Unreadable,
}

/// Calls `get` for a name that libhdf5 allocates, copies the name, and frees it.
fn take_name(get: impl FnOnce() -> *mut c_char) -> hdf5::Result<String> {
    locked(|| {
        let pointer = get();
        if pointer.is_null() {
            return Err("a type lacks a name".into());
        }
        // SAFETY: it is a C string, which we must free.
        unsafe {
            let name = names::spell(CStr::from_ptr(pointer).to_bytes());
            H5free_memory(pointer.cast());
            Ok(name)
        }
    })
}

/// Returns whether the usual float type `ours` can hold every value of the unusual float type `id`.
fn holds_all_values(id: &Id, ours: &Id) -> hdf5::Result<bool> {
    // Returns three measures of a float type: its bits of mantissa, and how far its exponent
    // reaches down and up.
    let widths = |id: &Id| {
        let mut sign_at = 0;
        let mut exponent_at = 0;
        let mut exponent = 0;
        let mut mantissa_at = 0;
        let mut mantissa = 0;
        call!(H5Tget_fields(
            id,
            &mut sign_at,
            &mut exponent_at,
            &mut exponent,
            &mut mantissa_at,
            &mut mantissa
        ))?;
        let bias = ask!(H5Tget_ebias(id)) as f64;
        Ok::<_, hdf5::Error>([mantissa as f64, bias, (exponent as f64).exp2() - bias])
    };
    Ok(widths(id)?
        .iter()
        .zip(widths(ours)?)
        .all(|(&theirs, ours)| theirs <= ours))
}

/// Returns whether a type is big-endian. A type of one byte never counts as such.
fn is_big_endian(id: &Id) -> bool {
    ask!(H5Tget_size(id)) > 1 && ask!(H5Tget_order(id)) == H5T_order_t::H5T_ORDER_BE
}

/// Treats a type that we cannot interpret as plain bytes, so that it can still be copied and
/// compared. `name` describes the type to the user. "big-endian" is put before it where that
/// applies, since the same bytes mean something else in the other byte order.
fn opaque(id: &Id, name: &str) -> (DataType, Representation) {
    let name = if is_big_endian(id) {
        format!("big-endian {name}")
    } else {
        name.to_owned()
    };
    let size = ask!(H5Tget_size(id)) as u64;
    (DataType::Opaque(size, name), Representation::Plain)
}

/// Analyses an integer or float type. One that our numbers cannot hold becomes opaque.
fn number(id: &Id) -> hdf5::Result<(DataType, Representation)> {
    let (dtype, form) = match types::from_hdf5(id.id())? {
        Ok(found) => found,
        Err(name) => return Ok(opaque(id, &name)),
    };
    let order = if is_big_endian(id) {
        ByteOrder::Big
    } else {
        ByteOrder::Little
    };
    let parts = match form {
        NumberForm::Same => Representation::Plain,
        NumberForm::BigEndian => Representation::BigEndian,
        NumberForm::Unusual => {
            let ours = types::to_hdf5(dtype)?;
            if dtype.kind() == 'f' && !holds_all_values(id, &ours)? {
                return Ok(opaque(id, &format!("non-IEEE {dtype}")));
            }
            Representation::Unusual(make!(H5Tcopy(id))?, ours)
        }
    };
    Ok((DataType::Number(dtype, order), parts))
}

/// Analyses a string type.
fn text(id: &Id) -> hdf5::Result<(DataType, Representation)> {
    let charset = if ask!(H5Tget_cset(id)) == H5T_cset_t::H5T_CSET_UTF8 {
        Charset::Utf8
    } else {
        Charset::Bytes
    };
    if call!(H5Tis_variable_str(id))? > 0 {
        return Ok((DataType::Text(charset), Representation::Text));
    }
    let parts = if ask!(H5Tget_strpad(id)) == H5T_str_t::H5T_STR_SPACEPAD {
        Representation::SpacePadded
    } else {
        Representation::Plain
    };
    let size = ask!(H5Tget_size(id)) as u64;
    Ok((DataType::FixedText(charset, size), parts))
}

/// Analyses an enum type, with the name and the value of each member.
fn enumeration(id: &Id) -> hdf5::Result<(DataType, Representation)> {
    let base = ValueLayout::of(&make!(H5Tget_super(id))?)?;
    let DataType::Number(dtype, order) = base.data_type else {
        return Ok(opaque(id, "enum"));
    };
    let mut members = Vec::new();
    for place in 0..call!(H5Tget_nmembers(id))? as u32 {
        let mut stored = [0u8; 8];
        let mut bytes = Vec::new();
        locked(|| {
            // SAFETY: no integer of ours is larger than the buffer.
            h5check(unsafe { H5Tget_member_value(id.id(), place, stored.as_mut_ptr().cast()) })
        })?;
        base.pack(&stored[..base.size], &mut bytes)?;
        // Widen the little-endian integer to 128 bits. It is negative if it is signed and the top
        // bit of its last byte is set. The fold then starts from -1, whose bits are all set, which
        // extends the sign.
        let negative = dtype.kind() == 'i' && bytes[base.size - 1] >= 0x80;
        let value = bytes
            .iter()
            .rev()
            .fold(-i128::from(negative), |value, &byte| {
                value << 8 | i128::from(byte)
            });
        members.push((take_name(|| ask!(H5Tget_member_name(id, place)))?, value));
    }
    // This is how h5py stores NumPy's bool.
    let is_bool = dtype.size() == 1
        && members.len() == 2
        && members
            .iter()
            .all(|(name, value)| matches!((name.as_str(), value), ("FALSE", 0) | ("TRUE", 1)));
    let data_type = if is_bool {
        DataType::Bool
    } else {
        DataType::Enum(dtype, order, members)
    };
    Ok((data_type, base.parts))
}

/// Analyses a compound type, field by field.
fn compound(id: &Id) -> hdf5::Result<(DataType, Representation)> {
    let mut named = Vec::new();
    let mut fields = Vec::new();
    for place in 0..call!(H5Tget_nmembers(id))? as u32 {
        let field = ValueLayout::of(&make!(H5Tget_member_type(id, place))?)?;
        let name = take_name(|| ask!(H5Tget_member_name(id, place)))?;
        named.push((name, field.data_type.clone()));
        fields.push((ask!(H5Tget_member_offset(id, place)), field));
    }
    let size = ask!(H5Tget_size(id));
    if fields
        .iter()
        .any(|(offset, field)| offset.saturating_add(field.size) > size)
    {
        return Err("a field lies outside its compound".into());
    }
    // This is how h5py stores complex numbers.
    let data_type = match &named[..] {
        [
            (r, real @ DataType::Number(part @ (Dtype::F32 | Dtype::F64), order)),
            (i, imaginary),
        ] if r == "r" && i == "i" && real == imaginary => DataType::Complex(*part, *order),
        _ => DataType::Compound(named),
    };
    // Fields that lie in order, with no padding, are in our packed form already.
    let packed_end = fields.iter().try_fold(0, |end, (offset, field)| {
        let is_packed = *offset == end && matches!(field.parts, Representation::Plain);
        is_packed.then_some(end + field.size)
    });
    if packed_end == Some(size) {
        return Ok((data_type, Representation::Plain));
    }
    Ok((data_type, Representation::Fields(fields)))
}

impl ValueLayout {
    /// Analyses a type, as libhdf5 gives it for an array or an attribute.
    pub(super) fn of(id: &Id) -> hdf5::Result<Self> {
        let size = ask!(H5Tget_size(id));
        let item = || Self::of(&make!(H5Tget_super(id))?).map(Box::new);
        let (data_type, parts) = match ask!(H5Tget_class(id)) {
            _ if size == 0 => return Err("a type has no size".into()),
            H5T_class_t::H5T_INTEGER | H5T_class_t::H5T_FLOAT => number(id)?,
            H5T_class_t::H5T_STRING => text(id)?,
            H5T_class_t::H5T_ENUM => enumeration(id)?,
            H5T_class_t::H5T_COMPOUND => compound(id)?,
            H5T_class_t::H5T_BITFIELD => opaque(id, &format!("bitfield{}", 8 * size)),
            H5T_class_t::H5T_TIME => opaque(id, "time"),
            H5T_class_t::H5T_OPAQUE => {
                let tag = take_name(|| ask!(H5Tget_tag(id)))?;
                let name = if tag.is_empty() { UNTAGGED.into() } else { tag };
                (DataType::Opaque(size as u64, name), Representation::Plain)
            }
            H5T_class_t::H5T_COMPLEX => {
                let part = item()?;
                match part.data_type {
                    DataType::Number(dtype, order) => (
                        DataType::Complex(dtype, order),
                        Representation::Repeated(part),
                    ),
                    _ => opaque(id, &format!("complex{}", 8 * size)),
                }
            }
            H5T_class_t::H5T_ARRAY => {
                let item = item()?;
                let mut lengths = [0; MAX_AXES];
                let axes = locked(|| {
                    // SAFETY: libhdf5 has no more axes than the array has room for.
                    h5check(unsafe { H5Tget_array_dims2(id.id(), lengths.as_mut_ptr()) })
                })?;
                let shape = &lengths[..axes as usize];
                if volume(shape).saturating_mul(item.size as u64) != size as u64 {
                    return Err("an array type has another size than its items".into());
                }
                (
                    DataType::Array(Box::new(item.data_type.clone()), shape.into()),
                    Representation::Repeated(item),
                )
            }
            H5T_class_t::H5T_VLEN => {
                let item = item()?;
                (
                    DataType::List(Box::new(item.data_type.clone())),
                    Representation::List(item),
                )
            }
            _ => match references::ReferenceKind::of(id) {
                Some(kind @ references::ReferenceKind::Region) => {
                    (DataType::RegionReference, Representation::Reference(kind))
                }
                Some(kind) => (DataType::Reference, Representation::Reference(kind)),
                None => (
                    DataType::Unknown("an unknown HDF5 type".into()),
                    Representation::Unreadable,
                ),
            },
        };
        Ok(Self {
            packed_size: data_type.packed_size().map(|size| size as usize),
            data_type,
            size,
            parts,
        })
    }
}
