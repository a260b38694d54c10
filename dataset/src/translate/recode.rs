//! Converts values to the type that their array has in another format. Most keep their bytes. Texts
//! may change their character set, and between a fixed and a variable size.
//!
//! A box is a range of indices along each axis. Packed values have a fixed size, and lie one after
//! another as plain bytes.
//!
//! A *compound* is a record with named fields, like a NumPy structured type.

use std::borrow::Cow;

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dataset::ArrayMeta;

use crate::convention::attribute::unpadded;

/// Returns the value whose bytes are all zero, or the empty one for a type of no fixed size.
pub(super) fn zero(data_type: &DataType) -> Value {
    match (data_type, data_type.packed_size()) {
        (_, Some(size)) => Value::Bytes(vec![0; size as usize].into()),
        (DataType::Compound(fields), _) => {
            Value::Items(fields.iter().map(|(_, field)| zero(field)).collect())
        }
        _ => Value::from_bytes(&[]),
    }
}

/// Returns the value that an array holds where nothing was written.
pub(super) fn fill_or_zero(array: &ArrayMeta) -> Value {
    match &array.fill {
        None | Some(Value::Null) => zero(&array.data_type),
        Some(fill) => fill.clone(),
    }
}

/// Returns whether a type is text, of a fixed size or not.
pub(super) fn is_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Text(_) | DataType::FixedText(..))
}

/// Returns a text's bytes without padding, and in UTF-8 if they were UTF-32. Returns `None` if that
/// UTF-32 is not valid.
pub(super) fn text_of<'a>(value: &'a Value, data_type: &DataType) -> Option<Cow<'a, [u8]>> {
    let Value::Bytes(bytes) = value else {
        return Some(Cow::default());
    };
    Some(match data_type {
        DataType::FixedText(Charset::Utf32(_), _) => {
            let letters = bytes
                .as_chunks()
                .0
                .iter()
                .map(|&code| char::from_u32(u32::from_le_bytes(code)));
            Cow::Owned(unpadded(letters.collect::<Option<String>>()?.as_bytes()).to_vec())
        }
        DataType::FixedText(..) => Cow::Borrowed(unpadded(bytes)),
        _ => Cow::Borrowed(bytes),
    })
}

/// Splits a compound value into the values of its fields.
pub(super) fn fields_of(value: Value, fields: &[(String, DataType)]) -> Vec<Value> {
    match value {
        Value::Items(items) => items,
        Value::Bytes(bytes) => {
            let mut rest = &bytes[..];
            let mut next = |field: &DataType| rest.split_off(..field.packed_size()? as usize);
            fields
                .iter()
                .map(|(_, field)| next(field).map_or_else(|| zero(field), Value::from_bytes))
                .collect()
        }
        _ => fields.iter().map(|(_, field)| zero(field)).collect(),
    }
}

/// Splits the values of a box into one [`Value`] each.
pub(super) fn each(values: Values, data_type: &DataType) -> Vec<Value> {
    match values {
        Values::Each(values) => values,
        Values::Packed(bytes) => {
            let size = data_type.packed_size().unwrap_or(0).max(1) as usize;
            bytes.chunks_exact(size).map(Value::from_bytes).collect()
        }
    }
}

/// Puts the bytes of values of a fixed size one after another.
fn packed(values: impl Iterator<Item = Value>) -> Vec<u8> {
    let mut all = Vec::new();
    for value in values {
        if let Value::Bytes(bytes) = value {
            all.extend_from_slice(&bytes);
        }
    }
    all
}

/// Converts one value from the type `old` to the type `new`. Texts are encoded anew, compounds are
/// converted field by field, and a number that becomes a boolean is true unless it is zero. Any
/// other value keeps its bytes.
///
/// A text that is too long for `new` would be cut, so the caller must have checked that all texts
/// fit.
pub(super) fn value(value: Value, old: &DataType, new: &DataType) -> Value {
    match (old, new) {
        (DataType::Text(_), DataType::Text(_)) if value != Value::Null => value,
        _ if is_text(old) && is_text(new) => {
            let mut bytes = text_of(&value, old).unwrap_or_default().into_owned();
            if let DataType::FixedText(charset, size) = new {
                if let Charset::Utf32(_) = charset {
                    bytes = String::from_utf8_lossy(&bytes)
                        .chars()
                        .flat_map(|c| u32::from(c).to_le_bytes())
                        .collect();
                }
                bytes.resize(*size as usize, 0);
            }
            Value::Bytes(bytes.into())
        }
        (DataType::Compound(old_fields), DataType::Compound(new_fields)) => {
            let items = fields_of(value, old_fields).into_iter();
            let types = old_fields.iter().zip(new_fields);
            let items = items
                .zip(types)
                .map(|(item, ((_, old), (_, new)))| self::value(item, old, new));
            if new.packed_size().is_some() {
                Value::Bytes(packed(items).into())
            } else {
                Value::Items(items.collect())
            }
        }
        (DataType::Number(..), DataType::Bool) => {
            Value::from_bytes(&[u8::from(value != zero(old))])
        }
        _ => value,
    }
}

/// Converts the values of a box from the type `old` to the type `new`.
pub(super) fn values(values: Values, old: &DataType, new: &DataType) -> Values {
    // Numbers and enums have the same bytes in memory in every format, and so do packed values
    // whose type stays the same.
    let same_bytes = matches!(new, DataType::Number(..) | DataType::Enum(..))
        || (old == new && matches!(values, Values::Packed(_)));
    if same_bytes {
        return values;
    }
    let converted = each(values, old)
        .into_iter()
        .map(|one| value(one, old, new));
    if new.packed_size().is_some() {
        Values::Packed(packed(converted))
    } else {
        Values::Each(converted.collect())
    }
}
