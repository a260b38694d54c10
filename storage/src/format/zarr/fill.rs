//! Converts fill values between Zarr's JSON, as zarr-python spells them, and our form: the bytes of
//! a little-endian value or of a text.
//!
//! To spell a value is to write it as JSON. For example, a float may be spelled `1.5`, `"NaN"`, or
//! in v3 by its bits, as `"0x7fc00001"`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chunkbench_model::data_type::{Charset, DataType};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use serde_json::{Value, json};

use super::data_type::{has_older_name, swap};
use super::json::word;

/// Parses a fill value that is a number into the first `dtype.size()` bytes of the result. Returns
/// `None` if it is not valid.
pub(super) fn parse_number(json: &Value, dtype: Dtype) -> Option<[u8; 8]> {
    let mut bytes = [0; 8];
    let integer = json
        .as_i64()
        .map(|n| n as u64)
        .or(json.as_u64())
        .filter(|_| dtype.kind() != 'f');
    let bits = json
        .as_str()
        .and_then(|text| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok());
    // `word` gives the text of a value such as `NaN` or `"Infinity"`. A null leaves the zeros.
    match (integer.or(bits), word(json)) {
        (Some(bits), _) => bytes = bits.to_le_bytes(),
        (None, Some(text)) => dtype.set(text.parse().ok()?, &mut bytes),
        (None, None) if json.is_null() => {}
        (None, None) => dtype.set(json.as_f64()?, &mut bytes),
    }
    Some(bytes)
}

/// Parses a fill value of any type. Returns `None` if it is not valid. For a type that we do not
/// know, the bytes are the JSON text itself.
pub(super) fn parse(json: &Value, data_type: &DataType) -> Option<Vec<u8>> {
    let number =
        |json: &Value, dtype: Dtype| Some(parse_number(json, dtype)?[..dtype.size()].to_vec());
    let mut bytes = match (data_type, json) {
        (DataType::Number(dtype, _), _) => number(json, *dtype)?,
        (DataType::Unknown(_), _) => json.to_string().into_bytes(),
        (DataType::Bool, _) => {
            let is_true = json
                .as_bool()
                .or(json.as_f64().map(|number| number != 0.0))?;
            vec![u8::from(is_true)]
        }
        (DataType::Complex(part, _), Value::Array(pair)) => {
            [number(pair.first()?, *part)?, number(pair.get(1)?, *part)?].concat()
        }
        (DataType::Complex(part, _), _) => number(json, *part)?,
        // With no fill value, zarr-python reads unwritten times as "not a time".
        (DataType::Time(..), _) if json == "NaT" || json.is_null() => i64::MIN.to_le_bytes().into(),
        (DataType::Time(..), _) => json.as_i64()?.to_le_bytes().into(),
        // zarr-python 2 gives arrays of objects the number 0, which zarr-python 3 reads as text.
        (DataType::Text(Charset::Utf8), _) => word(json)
            .map_or_else(|| json.to_string(), String::from)
            .into_bytes(),
        // The number 0 stands for zeros in any other type. The padding at the end adds them.
        (_, Value::Number(_)) if json == 0 => Vec::new(),
        (DataType::FixedText(Charset::Utf32(_), _), _) => json
            .as_str()?
            .chars()
            .flat_map(|c| u32::from(c).to_le_bytes())
            .collect(),
        (DataType::Compound(fields), Value::Object(values)) => {
            let field = |(name, field): &(String, DataType)| {
                parse(values.get(name).unwrap_or(&json!(0)), field)
            };
            fields
                .iter()
                .map(field)
                .collect::<Option<Vec<_>>>()?
                .concat()
        }
        (_, Value::Array(bytes)) => bytes
            .iter()
            .map(|byte| byte.as_u64()?.try_into().ok())
            .collect::<Option<_>>()?,
        _ => {
            let mut bytes = BASE64.decode(json.as_str()?).ok()?;
            swap(data_type, &mut bytes);
            bytes
        }
    };
    if let Some(size) = data_type.packed_size() {
        bytes.resize(size as usize, 0);
    }
    Some(bytes)
}

/// Spells a number as JSON. Returns `None` if the version cannot spell exactly these bits.
fn spell_number(bytes: &[u8], dtype: Dtype, version: FormatName) -> Option<Value> {
    let mut wide = [0; 8];
    wide[..dtype.size()].copy_from_slice(bytes.get(..dtype.size())?);
    let bits = u64::from_le_bytes(wide);
    // Shifting a signed integer up and down by this many bits extends its sign.
    let unused = 64 - 8 * dtype.size();
    Some(match (dtype.kind(), dtype.get(&wide)) {
        ('i', _) => ((bits << unused) as i64 >> unused).into(),
        (kind, _) if kind == 'u' || bits == 0 => bits.into(),
        (_, f64::INFINITY) => "Infinity".into(),
        (_, f64::NEG_INFINITY) => "-Infinity".into(),
        (_, number) if !number.is_nan() => number.into(),
        // Many bit patterns are NaN, and the word stands for just one. Only v3 can spell the
        // others.
        _ if parse_number(&json!("NaN"), dtype) == Some(wide) => "NaN".into(),
        _ if version == FormatName::Zarr3 => format!("0x{bits:x}").into(),
        _ => return None,
    })
}

/// Spells a fill value as JSON. Returns `None` if the version has no spelling for this value.
pub(super) fn spell(bytes: &[u8], data_type: &DataType, version: FormatName) -> Option<Value> {
    if data_type
        .packed_size()
        .is_some_and(|size| size != bytes.len() as u64)
    {
        return None;
    }
    let last_used = bytes.iter().rposition(|&byte| byte != 0);
    let unpadded = &bytes[..last_used.map_or(0, |last| last + 1)];
    Some(match data_type {
        DataType::Number(dtype, _) => spell_number(bytes, *dtype, version)?,
        DataType::Bool => (bytes[0] != 0).into(),
        DataType::Complex(part, _) => bytes
            .chunks(part.size())
            .map(|bytes| spell_number(bytes, *part, version))
            .collect::<Option<_>>()?,
        DataType::Time(..) => spell_number(bytes, Dtype::I64, version)?,
        DataType::Text(Charset::Utf8) => std::str::from_utf8(bytes).ok()?.into(),
        DataType::FixedText(Charset::Utf32(_), _) => {
            let characters = bytes
                .as_chunks()
                .0
                .iter()
                .map(|&code| char::from_u32(u32::from_le_bytes(code)));
            characters
                .collect::<Option<String>>()?
                .trim_end_matches('\0')
                .into()
        }
        DataType::FixedText(..) => BASE64.encode(unpadded).into(),
        DataType::Compound(fields)
            if version == FormatName::Zarr3 && !has_older_name(data_type) =>
        {
            let mut rest = bytes;
            let field = |(name, field): &(String, DataType)| {
                let bytes = rest.split_off(..field.packed_size()? as usize)?;
                Some((name.clone(), spell(bytes, field, version)?))
            };
            Value::Object(fields.iter().map(field).collect::<Option<_>>()?)
        }
        DataType::Unknown(_) => serde_json::from_slice(bytes).ok()?,
        _ => {
            let mut stored = bytes.to_vec();
            swap(data_type, &mut stored);
            BASE64.encode(stored).into()
        }
    })
}

/// Returns the bytes that unwritten values read as: the fill value, or zeros if there is none.
pub(super) fn or_zero(
    fill: Option<&chunkbench_model::data_type::Value>,
    data_type: &DataType,
) -> Vec<u8> {
    match fill {
        Some(chunkbench_model::data_type::Value::Bytes(bytes)) => bytes.to_vec(),
        _ => vec![0; data_type.packed_size().unwrap_or(0) as usize],
    }
}
