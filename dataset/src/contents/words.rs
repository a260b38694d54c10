//! Nodes, types and values in words, for messages that say how two datasets differ.

use chunkbench_model::data_type::{ByteOrder, Charset, DataType, Value, Values};
use chunkbench_model::dataset::{AttributeValue, Link, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::json::BARE_WORD;
use chunkbench_model::shape::join;

use crate::convention::attribute::{integer, unpadded};

/// Of a list, only this many items are spelled.
const MOST_ITEMS: usize = 1000;

pub(crate) fn kind_name(kind: &NodeKind) -> String {
    match kind {
        NodeKind::Group => "a group".into(),
        NodeKind::Array(_) => "an array".into(),
        NodeKind::Link(Link::Hard(target)) => format!("another name of /{target}"),
        NodeKind::Link(Link::Soft(target)) => format!("a soft link to {target}"),
        NodeKind::Link(Link::External(file, target)) => format!("a link to {target} in {file}"),
        NodeKind::NamedType(data_type) => format!("the named type {}", type_name(data_type)),
    }
}

pub(crate) fn shape_name(shape: &[u64]) -> String {
    if shape.is_empty() {
        "a single value".into()
    } else {
        join(shape).replace(&u64::MAX.to_string(), "unlimited")
    }
}

pub(crate) fn type_name(data_type: &DataType) -> String {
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
                .map(|(name, it)| format!("{name}: {}", type_name(it)))
                .collect();
            format!("({})", fields.join(", "))
        }
        DataType::Array(item, shape) => format!("{} of {}", join(shape), type_name(item)),
        DataType::List(item) => format!("a list of {}", type_name(item)),
        DataType::Reference => "a reference".into(),
        DataType::RegionReference => "a reference to a region".into(),
        DataType::Opaque(bytes, name) => format!("{name} of {bytes} bytes"),
        DataType::Unknown(name) => name.clone(),
    }
}

/// A text without its padding, and in UTF-8 if it is valid UTF-32.
pub(crate) fn text_bytes(bytes: &[u8], data_type: &DataType) -> Vec<u8> {
    match data_type {
        DataType::FixedText(Charset::Utf32(_), _) => {
            let letters = bytes
                .as_chunks()
                .0
                .iter()
                .map(|&code| char::from_u32(u32::from_le_bytes(code)));
            unpadded(
                letters
                    .collect::<Option<String>>()
                    .as_ref()
                    .map_or(bytes, String::as_bytes),
            )
            .to_vec()
        }
        DataType::FixedText(..) => unpadded(bytes).to_vec(),
        _ => bytes.to_vec(),
    }
}

fn hex<'a>(bytes: impl Iterator<Item = &'a u8>) -> String {
    std::iter::once("0x".to_owned())
        .chain(bytes.map(|byte| format!("{byte:02x}")))
        .collect()
}

fn number_name(dtype: Dtype, bytes: &[u8]) -> String {
    match dtype.get(bytes) {
        _ if dtype.kind() != 'f' => integer(dtype, bytes).to_string(),
        float if float.is_nan() => format!("NaN ({})", hex(bytes[..dtype.size()].iter().rev())),
        float if dtype == Dtype::F64 => format!("{float:?}"),
        float => format!("{:?}", float as f32),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!(
        "[{}]",
        items.take(MOST_ITEMS).collect::<Vec<_>>().join(", ")
    )
}

fn packed_name(bytes: &[u8], data_type: &DataType) -> String {
    match data_type {
        DataType::Number(dtype, _) | DataType::Enum(dtype, ..) => number_name(*dtype, bytes),
        DataType::Time(..) => number_name(Dtype::I64, bytes),
        DataType::Bool => (bytes != [0]).to_string(),
        DataType::Complex(part, _) => list(
            bytes
                .chunks(part.size())
                .map(|bytes| number_name(*part, bytes)),
        ),
        DataType::Text(_) | DataType::FixedText(..) => {
            match String::from_utf8(text_bytes(bytes, data_type)) {
                Ok(text) => format!("{text:?}"),
                Err(error) => format!("\"{}\"", error.as_bytes().escape_ascii()),
            }
        }
        DataType::Compound(fields) => {
            let mut rest = bytes;
            let mut next = |field| {
                Some(packed_name(
                    rest.split_off(..DataType::packed_size(field)? as usize)?,
                    field,
                ))
            };
            list(fields.iter().filter_map(|(_, field)| next(field)))
        }
        DataType::Array(item, _) | DataType::List(item) => all_packed_names(bytes, item),
        _ => hex(bytes.iter()),
    }
}

fn all_packed_names(bytes: &[u8], data_type: &DataType) -> String {
    let size = data_type.packed_size().unwrap_or(0).max(1) as usize;
    list(
        bytes
            .chunks_exact(size)
            .map(|bytes| packed_name(bytes, data_type)),
    )
}

pub fn value_name(value: &Value, data_type: &DataType) -> String {
    match (value, data_type) {
        (Value::Bytes(bytes), _) => packed_name(bytes, data_type),
        (Value::Items(items), DataType::Compound(fields)) => list(
            items
                .iter()
                .zip(fields)
                .map(|(item, (_, field))| value_name(item, field)),
        ),
        (Value::Items(items), DataType::Array(item, _) | DataType::List(item)) => {
            list(items.iter().map(|value| value_name(value, item)))
        }
        (Value::Reference(path, None), _) => format!("a reference to /{path}"),
        (Value::Reference(path, Some(region)), _) => {
            format!("a reference into /{path} ({})", hex(region.iter()))
        }
        (Value::Items(_) | Value::Null, _) => "nothing".into(),
    }
}

/// The first of some values.
pub(crate) fn first_name(values: &Values, data_type: &DataType) -> String {
    match values {
        Values::Packed(bytes) => packed_name(bytes, data_type),
        Values::Each(values) => value_name(values.first().unwrap_or(&Value::Null), data_type),
    }
}

pub(crate) fn attribute_name(value: &AttributeValue) -> String {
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
            _ if shape.is_empty() => first_name(values, data_type),
            Values::Packed(bytes) => all_packed_names(bytes, data_type),
            Values::Each(values) => list(values.iter().map(|value| value_name(value, data_type))),
        },
    }
}
