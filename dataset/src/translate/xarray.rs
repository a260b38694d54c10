//! Translates the names of axes and the mask, which is the value for "missing". xarray stores both
//! differently in each version of Zarr.
//!
//! In v2 the names are an attribute, and the array's fill value means "missing". In v3 the names
//! are Zarr's own, the fill value means nothing, and `_FillValue` is an attribute.
//!
//! A draft is a copy of a node, which each step of the translation edits. A variable is an array
//! with named axes, as xarray reads it. To refuse something is to record that it has no
//! translation, which makes the translation fail at its end.
//!
//! The *target* is the format that the dataset is translated to. A *level* is one resolution of an
//! OME-Zarr image, and an *element* is a group or an array that anndata wrote.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chunkbench_model::data_type::{Charset, DataType, Value};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::json;
use serde_json::Value as Json;

use super::draft::{Draft, Translation};
use super::recode::{self, is_text, text_of};
use crate::convention::attribute::{integer, number};
use crate::convention::netcdf::{ARRAY_DIMENSIONS, FILL_VALUE};
use crate::convention::{Tree, anndata, ome};

/// The CF conventions' other attribute for a mask.
const MISSING_VALUE: &str = "missing_value";

/// Moves the names of each Zarr array's axes into its metadata, and marks the arrays that xarray
/// reads as variables.
///
/// If the target is HDF5 and any array is no variable, then no array is marked, since an HDF5 file
/// is netCDF as a whole or not at all.
pub(super) fn find_variables(drafts: &mut [Draft], translation: &Translation) {
    let mut scalars = Vec::new();
    for (place, draft) in drafts.iter_mut().enumerate() {
        let listed = draft
            .json(ARRAY_DIMENSIONS)
            .and_then(|names| serde_json::from_value(names.clone()).ok());
        let path = draft.node.path.clone();
        let Some(array) = draft.array_mut() else {
            continue;
        };
        let listed = listed.filter(|names: &Vec<String>| {
            translation.from == FormatName::Zarr2 && names.len() == array.shape.len()
        });
        let is_listed = listed.is_some();
        if let Some(names) = listed {
            array.axes = names;
        }
        let is_named =
            (is_listed || !array.axes.is_empty()) && array.axes.iter().all(|name| !name.is_empty());
        // The levels of images and AnnData's elements belong to other conventions.
        let may_be_variable = !path.is_empty()
            && !ome::is_level(&translation.tree, &path)
            && translation.tree.json(&path, anndata::KIND).is_none();
        if may_be_variable && array.shape.is_empty() && translation.from == FormatName::Zarr3 {
            scalars.push(place);
        }
        draft.is_variable = is_named && may_be_variable;
        if is_listed {
            draft.take(ARRAY_DIMENSIONS);
        }
    }
    // In v3 a scalar has no axis names to show whether xarray wrote it. It counts as a variable if
    // the dataset has other variables, or if it has a `_FillValue`.
    let has_variables = drafts.iter().any(|draft| draft.is_variable);
    for place in scalars {
        drafts[place].is_variable = has_variables || drafts[place].json(FILL_VALUE).is_some();
    }
    // An HDF5 file is netCDF as a whole, or not at all.
    let is_plain_array = |draft: &Draft| draft.node.array().is_some() && !draft.is_variable;
    if translation.to == FormatName::Hdf5 && drafts.iter().any(is_plain_array) {
        for draft in drafts {
            draft.is_variable = false;
        }
    }
}

/// Converts a fill value to a mask in JSON. Returns `None` for the types that xarray does not mask.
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
        _ if is_text(data_type) => Some(
            String::from_utf8(text_of(fill, data_type)?.into_owned())
                .ok()?
                .into(),
        ),
        _ => None,
    }
}

/// Returns the bytes of a JSON number in a type. A float is rounded. Returns `None` if an integer
/// does not fit.
pub(super) fn number_bytes(json: &Json, dtype: Dtype) -> Option<Vec<u8>> {
    let mut bytes = [0; 16];
    if dtype.kind() == 'f' {
        let float = json::as_f64(json)?;
        // Zarr v2 can store only the usual NaN.
        dtype.set(if float.is_nan() { f64::NAN } else { float }, &mut bytes);
    } else {
        let number = json.as_number()?;
        let whole = match number.as_i128() {
            Some(whole) => whole,
            None => number.as_f64().filter(|float| float.fract() == 0.0)? as i128,
        };
        // The integer fits if its low bytes, read back as `dtype`, give the same integer.
        bytes = whole.to_le_bytes();
        if integer(dtype, &bytes) != whole {
            return None;
        }
    }
    Some(bytes[..dtype.size()].to_vec())
}

/// Converts a mask in JSON to a value of the array's type, if that type can hold it.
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
            let text = Value::from_bytes(text.as_bytes());
            return Some(recode::value(
                text,
                &DataType::Text(Charset::Utf8),
                data_type,
            ));
        }
        _ => return None,
    };
    Some(Value::Bytes(bytes.into()))
}

/// Applies `change` to a mask that is a float, or to both parts of a complex one. Where `change`
/// gives `None`, the value stays.
fn each_float(mask: Json, data_type: &DataType, change: fn(&Json) -> Option<Json>) -> Json {
    match (data_type, mask) {
        (DataType::Number(dtype, _), mask) if dtype.kind() == 'f' => change(&mask).unwrap_or(mask),
        (DataType::Complex(..), Json::Array(pair)) => pair
            .into_iter()
            .map(|part| change(&part).unwrap_or(part))
            .collect(),
        (_, mask) => mask,
    }
}

/// Decodes a float from the base64 in which xarray writes `_FillValue` in Zarr v3.
pub fn float_from_base64(text: &Json) -> Option<Json> {
    let bytes = BASE64.decode(text.as_str()?).ok()?;
    let float = f64::from_le_bytes(bytes.try_into().ok()?);
    Some(json::from_f64(float))
}

/// Encodes a float as xarray writes `_FillValue` in Zarr v3.
fn to_base64(float: &Json) -> Option<Json> {
    Some(BASE64.encode(json::as_f64(float)?.to_le_bytes()).into())
}

/// Finds each variable's mask, and puts it in the draft's field `mask`. The attribute `_FillValue`
/// is removed, since a later step writes the mask in the target's way.
///
/// The mask is the fill value where that means "missing", as in Zarr v2, and otherwise the
/// attribute. A mask that the array's type cannot hold is refused.
pub(super) fn take_masks(drafts: &mut [Draft], translation: &mut Translation) {
    for draft in drafts.iter_mut().filter(|draft| draft.is_variable) {
        let Some(array) = draft.node.array().cloned() else {
            continue;
        };
        let attribute = draft.take_json(FILL_VALUE).filter(|mask| !mask.is_null());
        let fill = array.fill.as_ref().filter(|_| draft.fill_is_mask);
        let from_fill = fill.and_then(|fill| mask_of(fill, &array.data_type));
        let from_attribute =
            attribute.map(|mask| each_float(mask, &array.data_type, float_from_base64));
        draft.mask = from_fill.or(from_attribute);
        if let Some(mask) = &draft.mask
            && value_of(mask, &array.data_type).is_none()
        {
            draft.mask = None;
            translation.refuse(
                &draft.node.path,
                format!("has a {FILL_VALUE} that is no value of its type"),
            );
        }
    }
}

/// Writes an array's axis names and its mask as xarray does in the target's version of Zarr.
pub(super) fn write_axes_and_mask(draft: &mut Draft, translation: &mut Translation) {
    let is_variable = draft.is_variable;
    let mask = draft.mask.take();
    let Some(array) = draft.array_mut() else {
        return;
    };
    let value = mask.and_then(|mask| value_of(&mask, &array.data_type));
    if translation.to == FormatName::Zarr2 {
        let axes = std::mem::take(&mut array.axes);
        if is_variable {
            array.fill = value;
        }
        if is_variable || !axes.is_empty() {
            draft.add_json(ARRAY_DIMENSIONS, axes, translation);
        }
    } else if let Some(mask) = value.and_then(|value| mask_of(&value, &array.data_type)) {
        let encoded = each_float(mask, &array.data_type, to_base64);
        // In v3, xarray cannot append to an array of strings of any length if it has a
        // `_FillValue`. xarray masks the value of `missing_value` in the same way, so strings from
        // HDF5 get that attribute instead, unless they have one already.
        let is_string = matches!(array.data_type, DataType::Text(_));
        let is_renamed = is_string
            && translation.from == FormatName::Hdf5
            && draft.node.attribute(MISSING_VALUE).is_none();
        let name = if is_renamed {
            MISSING_VALUE
        } else {
            FILL_VALUE
        };
        draft.add_json(name, encoded, translation);
    }
}
