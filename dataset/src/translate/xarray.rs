//! The names of axes and the value for "missing", which xarray spells differently in each version of Zarr.
//!
//! In v2 the names are an attribute, and the array's fill value means "missing". In v3 the names are
//! Zarr's own, the fill value means nothing, and `_FillValue` is an attribute.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chunkbench_model::data_type::{Charset, DataType, Value};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::json;
use serde_json::Value as Json;

use super::entry::{Entry, Job};
use super::recode::{self, is_text, text_of};
use crate::convention::attribute::number;
use crate::convention::netcdf::{ARRAY_DIMENSIONS, FILL_VALUE};
use crate::convention::{Tree, anndata, ome};

const MISSING_VALUE: &str = "missing_value";

/// Moves the names of a Zarr array's axes into its metadata, and marks the variables.
pub(super) fn find_variables(entries: &mut [Entry], job: &Job) {
    let mut singles = Vec::new();
    for (place, entry) in entries.iter_mut().enumerate() {
        let listed = entry
            .json(ARRAY_DIMENSIONS)
            .and_then(|names| serde_json::from_value(names.clone()).ok());
        let path = entry.node.path.clone();
        let Some(array) = entry.array_mut() else {
            continue;
        };
        let listed = listed.filter(|names: &Vec<String>| {
            job.from == FormatName::Zarr2 && names.len() == array.shape.len()
        });
        let is_listed = listed.is_some();
        array.axes = listed.unwrap_or(std::mem::take(&mut array.axes));
        let is_named =
            (is_listed || !array.axes.is_empty()) && array.axes.iter().all(|name| !name.is_empty());
        let is_free = !path.is_empty()
            && !ome::is_level(&job.tree, &path)
            && job.tree.json(&path, anndata::KIND).is_none();
        singles.extend(
            (is_free && array.shape.is_empty() && job.from == FormatName::Zarr3).then_some(place),
        );
        entry.is_variable = is_named && is_free;
        if is_listed {
            entry.take(ARRAY_DIMENSIONS);
        }
    }
    // In v3 a single value has no names to show what it is, so the other arrays decide.
    let has_variables = entries.iter().any(|entry| entry.is_variable);
    for place in singles {
        entries[place].is_variable = has_variables || entries[place].json(FILL_VALUE).is_some();
    }
    // An HDF5 file is netCDF as a whole, or not at all.
    if job.to == FormatName::Hdf5
        && entries
            .iter()
            .any(|entry| entry.node.array().is_some() && !entry.is_variable)
    {
        for entry in entries {
            entry.is_variable = false;
        }
    }
}

/// A fill value as a mask. `None` for the types that xarray does not mask.
fn mask_of(fill: &Value, data_type: &DataType) -> Option<Json> {
    let Value::Bytes(bytes) = fill else {
        return None;
    };
    match data_type {
        DataType::Number(dtype, _) => Some(number(*dtype, bytes)),
        DataType::Complex(part, _) => Some(
            bytes
                .chunks(part.size())
                .map(|bytes| number(*part, bytes))
                .collect(),
        ),
        DataType::Bool => Some((bytes[..] != [0]).into()),
        _ if is_text(data_type) => Some(String::from_utf8(text_of(fill, data_type)?).ok()?.into()),
        _ => None,
    }
}

/// A number in a type. A float is rounded, and an integer must fit.
pub(super) fn number_bytes(mask: &Json, dtype: Dtype) -> Option<Vec<u8>> {
    let mut bytes = [0; 16];
    if dtype.kind() == 'f' {
        // Zarr v2 can spell only the usual NaN.
        dtype.set(
            json::as_f64(mask).map(|float| if float.is_nan() { f64::NAN } else { float })?,
            &mut bytes,
        );
    } else {
        let whole = mask
            .as_f64()
            .filter(|float| mask.is_f64() && float.fract() == 0.0)
            .map(|float| float as i128);
        let whole = mask
            .as_i64()
            .map(i128::from)
            .or(mask.as_u64().map(i128::from))
            .or(whole)?;
        bytes = whole.to_le_bytes();
        (crate::convention::attribute::integer(dtype, &bytes) == whole).then_some(())?;
    }
    Some(bytes[..dtype.size()].to_vec())
}

/// A mask as a value of the array's type, if that can hold it.
pub(super) fn value_of(mask: &Json, data_type: &DataType) -> Option<Value> {
    let bytes = match (data_type, mask) {
        (DataType::Number(dtype, _) | DataType::Enum(dtype, ..), _) => number_bytes(mask, *dtype)?,
        (DataType::Complex(part, _), Json::Array(pair)) if pair.len() == 2 => [
            number_bytes(&pair[0], *part)?,
            number_bytes(&pair[1], *part)?,
        ]
        .concat(),
        (DataType::Bool, Json::Bool(flag)) => vec![u8::from(*flag)],
        (_, Json::String(text)) if is_text(data_type) => {
            return Some(recode::value(
                Value::Bytes(text.as_bytes().into()),
                &DataType::Text(Charset::Utf8),
                data_type,
            ));
        }
        _ => return None,
    };
    Some(Value::Bytes(bytes))
}

/// Applies a function to a float, or to both parts of a complex number.
fn each_float(mask: Json, data_type: &DataType, change: fn(&Json) -> Option<Json>) -> Json {
    match (data_type, mask) {
        (DataType::Number(dtype, _), mask) if dtype.kind() == 'f' => change(&mask).unwrap_or(mask),
        (DataType::Complex(..), Json::Array(pair)) => pair
            .into_iter()
            .map(|it| change(&it).unwrap_or(it))
            .collect(),
        (_, mask) => mask,
    }
}

/// A float from the base64 in which v3's `_FillValue` holds it.
pub fn from_base64(spelled: &Json) -> Option<Json> {
    Some(json::from_f64(f64::from_le_bytes(
        BASE64.decode(spelled.as_str()?).ok()?.try_into().ok()?,
    )))
}

fn to_base64(float: &Json) -> Option<Json> {
    Some(BASE64.encode(json::as_f64(float)?.to_le_bytes()).into())
}

/// Finds each variable's value for "missing".
pub(super) fn take_masks(entries: &mut [Entry], job: &mut Job) {
    for entry in entries.iter_mut().filter(|entry| entry.is_variable) {
        let Some(array) = entry.node.array().cloned() else {
            continue;
        };
        let attribute = entry.take_json(FILL_VALUE).filter(|mask| !mask.is_null());
        let fill = array.fill.as_ref().filter(|_| entry.fill_is_mask);
        entry.mask = (fill.and_then(|fill| mask_of(fill, &array.data_type)))
            .or(attribute.map(|mask| each_float(mask, &array.data_type, from_base64)));
        if entry
            .mask
            .take_if(|mask| value_of(mask, &array.data_type).is_none())
            .is_some()
        {
            job.refuse(
                &entry.node.path,
                format!("has a {FILL_VALUE} that is no value of its type"),
            );
        }
    }
}

/// Spells an array's axes and its mask for a version of Zarr.
pub(super) fn spell(entry: &mut Entry, job: &mut Job) {
    let (is_variable, mask) = (entry.is_variable, entry.mask.take());
    let Some(array) = entry.array_mut() else {
        return;
    };
    let value = mask.and_then(|mask| value_of(&mask, &array.data_type));
    if job.to == FormatName::Zarr2 {
        let axes = std::mem::take(&mut array.axes);
        if is_variable {
            array.fill = value;
        }
        if is_variable || !axes.is_empty() {
            entry.add_json(ARRAY_DIMENSIONS, axes, job);
        }
    } else if let Some(mask) = value.and_then(|value| mask_of(&value, &array.data_type)) {
        let spelled = each_float(mask, &array.data_type, to_base64);
        // xarray cannot append to strings of any length that have a `_FillValue` in v3. It masks both names alike.
        let is_string = matches!(array.data_type, DataType::Text(_));
        let is_renamed = is_string
            && job.from == FormatName::Hdf5
            && entry.node.attribute(MISSING_VALUE).is_none();
        entry.add_json(
            if is_renamed {
                MISSING_VALUE
            } else {
                FILL_VALUE
            },
            spelled,
            job,
        );
    }
}
