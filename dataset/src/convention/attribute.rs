//! Reads attributes as JSON, whatever their format, and makes new ones. HDF5's attributes have a
//! type and a shape, while Zarr's are JSON.

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dataset::{Attribute, AttributeValue};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::json;
use chunkbench_model::shape::{Dims, volume};
use serde_json::Value as Json;

/// Returns a new attribute that holds one text.
pub fn text(name: &str, text: &str, format: FormatName) -> Attribute {
    let value = if format.features().typed_attributes {
        let values = Values::Each(vec![Value::from_bytes(text.as_bytes())]);
        AttributeValue::Typed {
            data_type: DataType::Text(Charset::Utf8),
            shape: Some(Dims::new()),
            values,
        }
    } else {
        AttributeValue::Json(text.into())
    };
    Attribute {
        name: name.into(),
        value,
    }
}

/// Returns a new attribute that holds the lengths of a shape, as 64-bit integers.
pub(super) fn lengths(name: &str, lengths: &[u64], format: FormatName) -> Attribute {
    let value = if format.features().typed_attributes {
        let bytes = lengths.iter().flat_map(|length| length.to_le_bytes());
        let values = Values::Packed(bytes.collect());
        let shape = Some(Dims::from_elem(lengths.len() as u64, 1));
        AttributeValue::Typed {
            data_type: Dtype::I64.into(),
            shape,
            values,
        }
    } else {
        AttributeValue::Json(lengths.into())
    };
    Attribute {
        name: name.into(),
        value,
    }
}

/// Reads a little-endian integer of any integer type from the start of `bytes`.
pub fn integer(dtype: Dtype, bytes: &[u8]) -> i128 {
    let sign_extension = if dtype.get(bytes) < 0.0 { 0xFF } else { 0 };
    let mut wide = [sign_extension; 16];
    wide[..dtype.size()].copy_from_slice(&bytes[..dtype.size()]);
    i128::from_le_bytes(wide)
}

/// Reads a number as JSON, exactly: a float32 is widened, and not printed in its shortest form.
pub fn number(dtype: Dtype, bytes: &[u8]) -> Json {
    match dtype.kind() {
        'f' => json::from_f64(dtype.get(bytes)),
        'i' => (integer(dtype, bytes) as i64).into(),
        _ => (integer(dtype, bytes) as u64).into(),
    }
}

/// Returns text of a fixed size without the zeros that pad it.
pub(crate) fn unpadded(bytes: &[u8]) -> &[u8] {
    let last = bytes.iter().rposition(|&byte| byte != 0);
    &bytes[..last.map_or(0, |last| last + 1)]
}

/// Returns an attribute's value as JSON, with a nested list for each axis. The error names the
/// content that JSON cannot hold.
pub fn to_json(value: &AttributeValue) -> Result<Json, &'static str> {
    let (data_type, shape, values) = match value {
        AttributeValue::Json(json) => return Ok(json.clone()),
        AttributeValue::Typed { shape: None, .. } => return Err("no value at all"),
        AttributeValue::Typed {
            data_type,
            shape: Some(shape),
            values,
        } => (data_type, shape, values),
    };
    let utf8 = |bytes: &[u8]| {
        str::from_utf8(bytes)
            .map(Json::from)
            .map_err(|_| "text that is not UTF-8")
    };
    let items: Result<Vec<Json>, _> = match (data_type, values) {
        _ if volume(shape) == 0 => Ok(Vec::new()),
        (DataType::Number(dtype, _), Values::Packed(bytes)) => Ok(bytes
            .chunks_exact(dtype.size())
            .map(|bytes| number(*dtype, bytes))
            .collect()),
        (DataType::Bool, Values::Packed(bytes)) => {
            Ok(bytes.iter().map(|&byte| (byte != 0).into()).collect())
        }
        (
            DataType::FixedText(Charset::Bytes | Charset::Utf8, size @ 1..),
            Values::Packed(bytes),
        ) => bytes
            .chunks_exact(*size as usize)
            .map(|bytes| utf8(unpadded(bytes)))
            .collect(),
        (DataType::Text(_), Values::Each(texts)) => texts
            .iter()
            .map(|text| {
                if let Value::Bytes(bytes) = text {
                    utf8(bytes)
                } else {
                    Ok("".into())
                }
            })
            .collect(),
        (DataType::Reference | DataType::RegionReference, _) => Err("references"),
        (DataType::Compound(_), _) => Err("compound values"),
        (DataType::Complex(..), _) => Err("complex numbers"),
        (DataType::Enum(..), _) => Err("values of an enum"),
        (DataType::List(_) | DataType::Array(..), _) => Err("lists"),
        _ => Err("values of an opaque type"),
    };
    Ok(nested(&mut items?.into_iter(), shape))
}

/// Returns an attribute's value as the conventions read it, if JSON can hold it.
pub(crate) fn as_read(value: &AttributeValue) -> Option<Json> {
    let mut json = to_json(value).ok()?;
    // R writes a single string as a list of one.
    if let AttributeValue::Typed { .. } = value
        && let Json::Array(items) = &mut json
        && matches!(items[..], [Json::String(_)])
    {
        return items.pop();
    }
    Some(json)
}

/// Arranges items that come in C order into nested lists of a shape.
fn nested(items: &mut impl Iterator<Item = Json>, shape: &[u64]) -> Json {
    match shape {
        [] => items.next().unwrap_or_default(),
        // The other lengths of an empty attribute may be huge.
        _ if volume(shape) == 0 => Json::Array(Vec::new()),
        [length, rest @ ..] => (0..*length).map(|_| nested(items, rest)).collect(),
    }
}
