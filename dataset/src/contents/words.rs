//! Describes nodes, types and values in words, for messages that say how two datasets differ.
//!
//! A node is a group, an array, a link or a named type. Packed values have a fixed size, and lie
//! one after another as plain bytes.

use std::borrow::Cow;

use chunkbench_model::data_type::{ByteOrder, Charset, DataType, Value, Values};
use chunkbench_model::dataset::{AttributeValue, Link, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::json::BARE_WORD;
use chunkbench_model::shape::join;

use crate::convention::attribute::{integer, unpadded};

/// The most items of a list that are written out.
const MOST_ITEMS: usize = 1000;

/// Describes a kind of node, such as "a group" or "a soft link to /x".
pub(crate) fn describe_kind(kind: &NodeKind) -> String {
    match kind {
        NodeKind::Group => "a group".into(),
        NodeKind::Array(_) => "an array".into(),
        NodeKind::Link(Link::Hard(target)) => format!("another name of /{target}"),
        NodeKind::Link(Link::Soft(target)) => format!("a soft link to {target}"),
        NodeKind::Link(Link::External(file, target)) => format!("a link to {target} in {file}"),
        NodeKind::NamedType(data_type) => format!("the named type {}", describe_type(data_type)),
    }
}

/// Describes a shape or a maximum shape, in which `u64::MAX` means unlimited.
pub(crate) fn describe_shape(shape: &[u64]) -> String {
    if shape.is_empty() {
        "a single value".into()
    } else {
        join(shape).replace(&u64::MAX.to_string(), "unlimited")
    }
}

/// Describes a data type, such as "big-endian int32" or "UTF-8 text".
pub(crate) fn describe_type(data_type: &DataType) -> String {
    let endian = |order: &ByteOrder| {
        if *order == ByteOrder::Big {
            "big-endian "
        } else {
            ""
        }
    };
    let text = |charset: &Charset| match charset {
        Charset::Bytes => "ASCII text".into(),
        Charset::Utf8 => "UTF-8 text".into(),
        Charset::Utf32(order) => format!("{}UTF-32 text", endian(order)),
    };
    match data_type {
        DataType::Number(dtype, order) => format!("{}{dtype}", endian(order)),
        DataType::Bool => "bool".into(),
        DataType::Complex(part, order) => format!("{}complex{}", endian(order), part.size() * 16),
        DataType::Text(charset) => text(charset),
        DataType::FixedText(charset, bytes) => format!("{} of {bytes} bytes", text(charset)),
        DataType::Time(name, order) => format!("{}{name}", endian(order)),
        DataType::Enum(dtype, order, names) => {
            let names: Vec<String> = names
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect();
            format!("an enum of {}{dtype} ({})", endian(order), names.join(", "))
        }
        DataType::Compound(fields) => {
            let fields: Vec<String> = fields
                .iter()
                .map(|(name, field)| format!("{name}: {}", describe_type(field)))
                .collect();
            format!("({})", fields.join(", "))
        }
        DataType::Array(item, shape) => format!("{} of {}", join(shape), describe_type(item)),
        DataType::List(item) => format!("a list of {}", describe_type(item)),
        DataType::Reference => "a reference".into(),
        DataType::RegionReference => "a reference to a region".into(),
        DataType::Opaque(bytes, name) => format!("{name} of {bytes} bytes"),
        DataType::Unknown(name) => name.clone(),
    }
}

/// Returns the bytes of a text without its padding. Valid UTF-32 is converted to UTF-8.
pub(crate) fn text_bytes<'a>(bytes: &'a [u8], data_type: &DataType) -> Cow<'a, [u8]> {
    match data_type {
        DataType::FixedText(Charset::Utf32(_), _) => {
            let letters = bytes
                .as_chunks()
                .0
                .iter()
                .map(|&code| char::from_u32(u32::from_le_bytes(code)));
            match letters.collect::<Option<String>>() {
                Some(text) => unpadded(text.as_bytes()).to_vec().into(),
                None => unpadded(bytes).into(),
            }
        }
        DataType::FixedText(..) => unpadded(bytes).into(),
        _ => bytes.into(),
    }
}

/// Writes bytes in hexadecimal, after `0x`.
fn hex<'a>(bytes: impl Iterator<Item = &'a u8>) -> String {
    std::iter::once("0x".to_owned())
        .chain(bytes.map(|byte| format!("{byte:02x}")))
        .collect()
}

/// Writes out a number. A NaN comes with its bits, since two NaNs can differ.
fn describe_number(dtype: Dtype, bytes: &[u8]) -> String {
    if dtype.kind() != 'f' {
        return integer(dtype, bytes).to_string();
    }
    let float = dtype.get(bytes);
    if float.is_nan() {
        format!("NaN ({})", hex(bytes[..dtype.size()].iter().rev()))
    } else if dtype == Dtype::F64 {
        format!("{float:?}")
    } else {
        format!("{:?}", float as f32)
    }
}

/// Returns the first `most` items. If there are others, a last item such as `and 3 more` counts
/// them.
pub(crate) fn first_and_more<'a>(
    items: impl ExactSizeIterator<Item = &'a String>,
    most: usize,
) -> Vec<String> {
    let more = items.len().saturating_sub(most);
    let mut listed: Vec<String> = items.take(most).cloned().collect();
    if more > 0 {
        listed.push(format!("and {more} more"));
    }
    listed
}

/// Writes items in brackets, with commas between them.
fn list(items: impl Iterator<Item = String>) -> String {
    let items: Vec<String> = items.take(MOST_ITEMS).collect();
    format!("[{}]", items.join(", "))
}

/// Writes out one value that is held as plain bytes.
fn describe_packed(bytes: &[u8], data_type: &DataType) -> String {
    match data_type {
        DataType::Number(dtype, _) | DataType::Enum(dtype, ..) => describe_number(*dtype, bytes),
        DataType::Time(..) => describe_number(Dtype::I64, bytes),
        DataType::Bool => (bytes != [0]).to_string(),
        DataType::Complex(part, _) => list(
            bytes
                .chunks(part.size())
                .map(|bytes| describe_number(*part, bytes)),
        ),
        DataType::Text(_) | DataType::FixedText(..) => {
            match String::from_utf8(text_bytes(bytes, data_type).into()) {
                Ok(text) => format!("{text:?}"),
                Err(error) => format!("\"{}\"", error.as_bytes().escape_ascii()),
            }
        }
        DataType::Compound(fields) => {
            let mut rest = bytes;
            let mut next = |field: &DataType| {
                let size = field.packed_size()? as usize;
                let own = rest.split_off(..size)?;
                Some(describe_packed(own, field))
            };
            list(fields.iter().filter_map(|(_, field)| next(field)))
        }
        DataType::Array(item, _) | DataType::List(item) => describe_packed_list(bytes, item),
        _ => hex(bytes.iter()),
    }
}

/// Writes out, as a list, values of a fixed size that lie one after another.
fn describe_packed_list(bytes: &[u8], data_type: &DataType) -> String {
    let size = data_type.packed_size().unwrap_or(0).max(1) as usize;
    list(
        bytes
            .chunks_exact(size)
            .map(|bytes| describe_packed(bytes, data_type)),
    )
}

/// Writes out one value of any type.
pub fn describe_value(value: &Value, data_type: &DataType) -> String {
    match (value, data_type) {
        (Value::Bytes(bytes), _) => describe_packed(bytes, data_type),
        (Value::Items(items), DataType::Compound(fields)) => list(
            items
                .iter()
                .zip(fields)
                .map(|(item, (_, field))| describe_value(item, field)),
        ),
        (Value::Items(items), DataType::Array(item, _) | DataType::List(item)) => {
            list(items.iter().map(|value| describe_value(value, item)))
        }
        (Value::Reference(path, None), _) => format!("a reference to /{path}"),
        (Value::Reference(path, Some(region)), _) => {
            format!("a reference into /{path} ({})", hex(region.iter()))
        }
        (Value::Items(_) | Value::Null, _) => "nothing".into(),
    }
}

/// Writes out the first of some values.
pub(crate) fn describe_first_value(values: &Values, data_type: &DataType) -> String {
    match values {
        Values::Packed(bytes) => describe_packed(bytes, data_type),
        Values::Each(values) => describe_value(values.first().unwrap_or(&Value::Null), data_type),
    }
}

/// Writes out the value of an attribute.
pub(crate) fn describe_attribute(value: &AttributeValue) -> String {
    match value {
        AttributeValue::Json(json) => json[BARE_WORD]
            .as_str()
            .map_or_else(|| json.to_string(), String::from),
        AttributeValue::Typed { shape: None, .. } => "no value".into(),
        AttributeValue::Typed {
            data_type,
            shape: Some(shape),
            values,
        } => match values {
            _ if shape.is_empty() => describe_first_value(values, data_type),
            Values::Packed(bytes) => describe_packed_list(bytes, data_type),
            Values::Each(values) => {
                list(values.iter().map(|value| describe_value(value, data_type)))
            }
        },
    }
}
