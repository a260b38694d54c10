//! Clears the bytes after the NUL that ends an HDF5 text of a fixed size. That NUL is called the
//! *terminator*. C programs leave old bytes after it, which h5py hides and Zarr would show. For
//! example, `ab\0xy` becomes `ab\0\0\0`.
//!
//! Not every HDF5 text ends at a NUL, since its type may say that it is only padded. So in each
//! function, `terminated` says which texts of `data_type` do: none, the text itself, or some fields
//! of a compound. A *box* is a range of indices along each axis.

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_storage::format::Terminated;

/// Clears the bytes after each terminator in the values of a box.
pub(super) fn cut_values(values: &mut Values, data_type: &DataType, terminated: &Terminated) {
    if *terminated == Terminated::None {
        return;
    }
    match values {
        Values::Packed(bytes) => cut_packed(bytes, data_type, terminated),
        Values::Each(values) => {
            for value in values {
                cut_value(value, data_type, terminated);
            }
        }
    }
}

/// Clears the bytes after each terminator in one value.
pub(super) fn cut_value(value: &mut Value, data_type: &DataType, terminated: &Terminated) {
    match (value, data_type, terminated) {
        (Value::Bytes(bytes), ..) => cut_packed(bytes, data_type, terminated),
        (Value::Items(items), DataType::Compound(fields), Terminated::Fields(of_fields)) => {
            for (item, ((_, field), terminated)) in
                items.iter_mut().zip(fields.iter().zip(of_fields))
            {
                cut_value(item, field, terminated);
            }
        }
        _ => {}
    }
}

/// Clears the bytes after each terminator in values of a fixed size that lie one after another.
pub(super) fn cut_packed(bytes: &mut [u8], data_type: &DataType, terminated: &Terminated) {
    let size_of = |data_type: &DataType| data_type.packed_size().unwrap_or(0) as usize;
    let size = size_of(data_type).max(1);
    match (data_type, terminated) {
        (DataType::Array(item, _), _) => cut_packed(bytes, item, terminated),
        (DataType::FixedText(..), Terminated::Text) => {
            for text in bytes.chunks_exact_mut(size) {
                let end = text.iter().position(|&byte| byte == 0).unwrap_or(size);
                text[end..].fill(0);
            }
        }
        (DataType::Compound(fields), Terminated::Fields(of_fields)) => {
            for value in bytes.chunks_exact_mut(size) {
                let mut start = 0;
                for ((_, field), terminated) in fields.iter().zip(of_fields) {
                    cut_packed(&mut value[start..][..size_of(field)], field, terminated);
                    start += size_of(field);
                }
            }
        }
        _ => {}
    }
}
