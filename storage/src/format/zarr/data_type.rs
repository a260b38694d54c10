//! Converts between our [`DataType`] and the types in Zarr's metadata, as zarr-python spells them
//! in v2 and v3. It also swaps the bytes of big-endian values.
//!
//! A type is packed if all its values have the same size.
//!
//! To spell a type is to write it as the JSON of one version, such as `"<f4"` in v2 and `"float32"`
//! in v3.

use std::ops::Range;

use chunkbench_model::data_type::{ByteOrder, Charset, DataType};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::volume;
use serde_json::{Value, json};

use crate::Error;

/// A type with larger values is taken for damaged metadata.
const MAX_VALUE_BYTES: u64 = 1 << 28;
/// The name that we give to an opaque type.
const RAW: &str = "raw bytes";

/// Returns the error for a [`DataType::Unknown`] whose values are needed.
pub(super) fn unreadable(name: &str) -> Error {
    Error::invalid(format!("chunkbench cannot read values of the type {name}"))
        .with_fix("keep its layout and its version of Zarr, so that it is copied as it is")
}

/// Returns the name and the settings of a v3 extension, such as a codec or a type. An extension is
/// either an object with both, or a bare name.
pub(super) fn extension(value: &Value) -> (&str, &Value) {
    let name = value.as_str().or(value["name"].as_str());
    (name.unwrap_or_default(), &value["configuration"])
}

/// Returns the type for numbers. Those of one byte always count as little-endian.
fn number(dtype: Dtype, order: ByteOrder) -> DataType {
    let order = if dtype.size() == 1 {
        ByteOrder::Little
    } else {
        order
    };
    DataType::Number(dtype, order)
}

/// Returns whether all values of a type have the same size, and that size is believable.
fn is_packed(data_type: &DataType) -> bool {
    data_type
        .packed_size()
        .is_some_and(|size| size <= MAX_VALUE_BYTES)
}

/// Parses a v2 `dtype`. What the object type `|O` holds depends on the array's first filter.
pub(super) fn from_v2(dtype: &Value, first_filter: &str) -> DataType {
    match (dtype.as_str(), first_filter) {
        (Some("|O" | "O"), "vlen-utf8") => DataType::Text(Charset::Utf8),
        (Some("|O" | "O"), "vlen-bytes") => DataType::Text(Charset::Bytes),
        (Some("|O" | "O"), filter) => DataType::Unknown(format!("object ({filter})")),
        (name, _) => packed_v2(dtype)
            .unwrap_or_else(|| DataType::Unknown(name.unwrap_or("compound").to_owned())),
    }
}

/// Parses a v2 type whose values have a fixed size: a NumPy type string, or a list of fields.
fn packed_v2(dtype: &Value) -> Option<DataType> {
    let Some(text) = dtype.as_str() else {
        let mut fields = Vec::new();
        // Each field is a name, a type, and for a small array its shape.
        for field in dtype.as_array()? {
            let mut data_type = packed_v2(&field[1])?;
            if let Some(shape) = field.get(2) {
                let lengths = shape.as_array()?.iter().map(Value::as_u64);
                data_type = DataType::Array(data_type.into(), lengths.collect::<Option<_>>()?);
            }
            if !is_packed(&data_type) {
                return None;
            }
            fields.push((field[0].as_str()?.to_owned(), data_type));
        }
        return Some(DataType::Compound(fields)).filter(is_packed);
    };
    let order = if text.starts_with('>') {
        ByteOrder::Big
    } else {
        ByteOrder::Little
    };
    let bare = text.trim_start_matches(['<', '>', '|', '=']);
    // A NumPy type string is a letter for the kind and then a size, as in `c16`. The size is in
    // bytes, except that `U` counts characters of 4 bytes each.
    let data_type = match bare.split_at_checked(1)? {
        ("b", "1") => DataType::Bool,
        ("c", "8") => DataType::Complex(Dtype::F32, order),
        ("c", "16") => DataType::Complex(Dtype::F64, order),
        ("M" | "m", rest) if rest.starts_with('8') => {
            DataType::Time(bare.replace("[generic]", ""), order)
        }
        ("S", len) => DataType::FixedText(Charset::Bytes, len.parse().ok()?),
        ("U", len) => DataType::FixedText(
            Charset::Utf32(order),
            len.parse::<u64>().ok()?.checked_mul(4)?,
        ),
        ("V", len) => DataType::Opaque(len.parse().ok()?, RAW.into()),
        _ => number(bare.parse().ok()?, order),
    };
    Some(data_type).filter(is_packed)
}

/// Parses a v3 `data_type`. In v3 the byte order comes from the codecs, so the caller gives it.
pub(super) fn from_v3(data_type: &Value, order: ByteOrder) -> DataType {
    match extension(data_type).0 {
        "string" => DataType::Text(Charset::Utf8),
        "bytes" | "variable_length_bytes" => DataType::Text(Charset::Bytes),
        name => packed_v3(data_type, order).unwrap_or_else(|| DataType::Unknown(name.to_owned())),
    }
}

/// Parses a v3 type whose values have a fixed size.
fn packed_v3(data_type: &Value, order: ByteOrder) -> Option<DataType> {
    let (name, settings) = extension(data_type);
    let len = settings["length_bytes"].as_u64();
    let data_type = match name {
        "bool" => DataType::Bool,
        "complex64" => DataType::Complex(Dtype::F32, order),
        "complex128" => DataType::Complex(Dtype::F64, order),
        "numpy.datetime64" | "numpy.timedelta64" => {
            let kind = if name == "numpy.datetime64" {
                "M8"
            } else {
                "m8"
            };
            let unit = settings["unit"].as_str()?.replace('μ', "u");
            let name = match settings["scale_factor"].as_u64()? {
                _ if unit == "generic" => kind.to_owned(),
                1 => format!("{kind}[{unit}]"),
                scale => format!("{kind}[{scale}{unit}]"),
            };
            DataType::Time(name, order)
        }
        "null_terminated_bytes" => DataType::FixedText(Charset::Bytes, len?),
        "fixed_length_utf32" => {
            DataType::FixedText(Charset::Utf32(order), len.filter(|len| len % 4 == 0)?)
        }
        "raw_bytes" => DataType::Opaque(len?, RAW.into()),
        // `structured` is the older name, whose fields are pairs and not objects.
        "struct" | "structured" => {
            let field = |field: &Value| {
                let name = field["name"].as_str().or(field[0].as_str())?;
                let data_type = field.get("data_type").or(field.get(1))?;
                Some((name.to_owned(), packed_v3(data_type, order)?))
            };
            let fields = settings["fields"].as_array()?.iter().map(field);
            DataType::Compound(fields.collect::<Option<_>>()?)
        }
        // `r16` is v3's name for 16 raw bits. Any other name must be a number, such as `int32`.
        _ => match name
            .strip_prefix('r')
            .and_then(|bits| bits.parse::<u64>().ok())
        {
            Some(bits) if bits % 8 == 0 => DataType::Opaque(bits / 8, RAW.into()),
            _ => number(name.parse().ok()?, order),
        },
    };
    Some(data_type).filter(is_packed)
}

/// Spells a type for v2. Returns `None` for a type that v2 lacks.
pub(super) fn to_v2(data_type: &DataType) -> Option<Value> {
    let ordered = |order: &ByteOrder, name: String| {
        format!("{}{name}", if *order == ByteOrder::Big { '>' } else { '<' })
    };
    let name = match data_type {
        DataType::Number(dtype, _) if dtype.size() == 1 => format!("|{}1", dtype.kind()),
        DataType::Number(dtype, order) => {
            ordered(order, format!("{}{}", dtype.kind(), dtype.size()))
        }
        DataType::Bool => "|b1".into(),
        DataType::Complex(part @ (Dtype::F32 | Dtype::F64), order) => {
            ordered(order, format!("c{}", part.bytes(2)))
        }
        DataType::Time(name, order) => ordered(order, name.clone()),
        DataType::Text(Charset::Bytes | Charset::Utf8) => "|O".into(),
        DataType::FixedText(Charset::Utf32(order), len) => ordered(order, format!("U{}", len / 4)),
        DataType::FixedText(_, len) => format!("|S{len}"),
        DataType::Opaque(len, _) => format!("|V{len}"),
        DataType::Compound(fields) if is_packed(data_type) => {
            let field = |(name, field): &(String, DataType)| match field {
                DataType::Array(item, shape) => Some(json!([name, to_v2(item)?, shape[..]])),
                _ => Some(json!([name, to_v2(field)?])),
            };
            return fields.iter().map(field).collect();
        }
        _ => return None,
    };
    Some(name.into())
}

/// Returns whether we write a compound to v3 under the older name `structured`, and not as
/// `struct`. zarr-python has read the older name since 3.1. But its readers take every field for
/// little-endian, so it does not suit big-endian fields.
pub(super) fn has_older_name(compound: &DataType) -> bool {
    parts_in(ByteOrder::Big, compound).is_empty()
}

/// Spells a type for v3. Returns `None` for a type that v3 lacks.
pub(super) fn to_v3(data_type: &DataType) -> Option<Value> {
    let sized =
        |name: &str, len: &u64| json!({"name": name, "configuration": {"length_bytes": len}});
    Some(match data_type {
        DataType::Number(dtype, _) => dtype.to_string().into(),
        DataType::Bool => "bool".into(),
        DataType::Complex(part @ (Dtype::F32 | Dtype::F64), _) => {
            format!("complex{}", part.bytes(2) * 8).into()
        }
        DataType::Time(name, _) => {
            // The name is NumPy's, such as `M8[10s]`, which has the scale 10 and the unit `s`.
            let step = name.split(['[', ']']).nth(1).unwrap_or("generic");
            let (scale, unit) = step.split_at(step.find(|c: char| !c.is_ascii_digit())?);
            let name = if name.starts_with('M') {
                "numpy.datetime64"
            } else {
                "numpy.timedelta64"
            };
            let scale = scale.parse::<u64>().unwrap_or(1);
            json!({"name": name, "configuration": {"unit": unit, "scale_factor": scale}})
        }
        DataType::Text(Charset::Utf8) => "string".into(),
        DataType::Text(Charset::Bytes) => "variable_length_bytes".into(),
        DataType::FixedText(Charset::Utf32(_), len) => sized("fixed_length_utf32", len),
        DataType::FixedText(_, len) => sized("null_terminated_bytes", len),
        DataType::Opaque(len, _) => sized("raw_bytes", len),
        DataType::Compound(fields) if is_packed(data_type) && has_older_name(data_type) => {
            let field = |(name, field): &(String, DataType)| Some(json!([name, to_v3(field)?]));
            let fields: Value = fields.iter().map(field).collect::<Option<_>>()?;
            json!({"name": "structured", "configuration": {"fields": fields}})
        }
        DataType::Compound(fields) if is_packed(data_type) => {
            let field = |(name, field): &(String, DataType)| {
                Some(json!({"name": name, "data_type": to_v3(field)?}))
            };
            let fields: Value = fields.iter().map(field).collect::<Option<_>>()?;
            json!({"name": "struct", "configuration": {"fields": fields}})
        }
        _ => return None,
    })
}

/// Returns the codec that turns texts of any length into bytes, if the type needs one.
pub(super) fn text_codec(data_type: &DataType) -> Option<&'static str> {
    match data_type {
        DataType::Text(Charset::Bytes) => Some("vlen-bytes"),
        DataType::Text(_) => Some("vlen-utf8"),
        _ => None,
    }
}

/// Returns the unsigned type that a shuffle treats values as. Its size is the largest of 1, 2, 4
/// and 8 that divides the size of a value.
pub(super) fn unit(data_type: &DataType) -> Dtype {
    let size = 1 << data_type.packed_size().unwrap_or(1).trailing_zeros().min(3);
    Dtype::new('u', size).unwrap_or(Dtype::U8)
}

/// Finds the parts of a packed value that have this byte order. Returns the byte range of each
/// part, with the size of the numbers in it. For example, a compound of a little-endian `i2` and a
/// big-endian `f4` has one big-endian part, `(2..6, 4)`. An empty list means that nothing in the
/// type has this byte order.
pub(super) fn parts_in(order: ByteOrder, data_type: &DataType) -> Vec<(Range<usize>, usize)> {
    let size = |data_type: &DataType| data_type.packed_size().unwrap_or(0) as usize;
    let items: Vec<&DataType> = match data_type {
        DataType::Number(dtype, own) | DataType::Complex(dtype, own)
            if *own == order && dtype.size() > 1 =>
        {
            return vec![(0..size(data_type), dtype.size())];
        }
        DataType::Time(_, own) if *own == order => return vec![(0..8, 8)],
        DataType::FixedText(Charset::Utf32(own), _) if *own == order => {
            return vec![(0..size(data_type), 4)];
        }
        DataType::Compound(fields) => fields.iter().map(|(_, field)| field).collect(),
        DataType::Array(item, shape) => match parts_in(order, item)[..] {
            [] => Vec::new(),
            [(ref all, width)] if all.len() == size(item) => {
                return vec![(0..size(data_type), width)];
            }
            _ => vec![item; volume(shape) as usize],
        },
        _ => Vec::new(),
    };
    let mut parts = Vec::new();
    let mut start = 0;
    for item in items {
        for (part, width) in parts_in(order, item) {
            parts.push((start + part.start..start + part.end, width));
        }
        start += size(item);
    }
    parts
}

/// Reverses the bytes of each big-endian number in packed values. This converts stored values to
/// our little-endian form, and back.
pub(super) fn swap(data_type: &DataType, values: &mut [u8]) {
    let size = data_type.packed_size().unwrap_or(0).max(1) as usize;
    for (part, width) in parts_in(ByteOrder::Big, data_type) {
        for value in values.chunks_exact_mut(size) {
            value[part.clone()]
                .chunks_exact_mut(width)
                .for_each(<[u8]>::reverse);
        }
    }
}
