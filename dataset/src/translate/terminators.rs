//! Texts of a fixed size that end at a NUL. C programs leave old bytes after it, which h5py hides and Zarr would show.

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_storage::format::Terminated;

/// Sets all bytes after a terminator to zero.
pub(super) fn cut_values(values: &mut Values, data_type: &DataType, terminated: &Terminated) {
    match values {
        _ if *terminated == Terminated::None => {}
        Values::Packed(bytes) => cut_packed(bytes, data_type, terminated),
        Values::Each(values) => values
            .iter_mut()
            .for_each(|value| cut_value(value, data_type, terminated)),
    }
}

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

/// `bytes` hold any number of packed values.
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
