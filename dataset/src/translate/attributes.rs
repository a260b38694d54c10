//! Converts attributes from HDF5's typed values to Zarr's JSON, and back. An attribute whose value
//! would change is refused.
//!
//! A draft is a copy of a node, which each step of the translation edits. To refuse something is to
//! record that it has no translation, which makes the translation fail at its end.
//!
//! A *node* is a group or an array, and the *target* is the format that the dataset is translated
//! to.

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dataset::AttributeValue;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::json;
use chunkbench_model::shape::Dims;
use serde_json::Value as Json;

use super::draft::{Draft, Translation};
use crate::convention::attribute;

/// Converts every attribute of every node to the target's kind: typed for HDF5, and JSON for Zarr.
///
/// An attribute that cannot be converted exactly is refused, and removed from its draft.
pub(super) fn translate(drafts: &mut [Draft], translation: &mut Translation) {
    let to = translation.to;
    for Draft { node, .. } in drafts {
        node.attributes.retain_mut(|attribute| {
            let converted = match &attribute.value {
                AttributeValue::Json(json) if !to.is_zarr() => typed(json),
                AttributeValue::Typed { .. } if to.is_zarr() => {
                    attribute::to_json(&attribute.value).map(AttributeValue::Json)
                }
                _ => return true,
            };
            match converted {
                Ok(value) => {
                    attribute.value = value;
                    true
                }
                Err(what) => {
                    let name = &attribute.name;
                    let why =
                        format!("has the attribute {name} with {what}, which {to} cannot hold");
                    translation.refuse(&node.path, why);
                    false
                }
            }
        });
    }
}

/// Returns the items of nested lists in C order, and the lists' lengths as a shape. For example,
/// `[[1, 2], [3, 4]]` gives the four numbers and the shape `[2, 2]`. A single value has the empty
/// shape. Fails if the lists of one level differ in length.
fn flatten(json: &Json) -> Result<(Vec<&Json>, Dims), &'static str> {
    let mut items = vec![json];
    let mut shape = Dims::new();
    while let Some(Json::Array(first)) = items.first() {
        let length = first.len();
        let mut inner = Vec::new();
        for item in items {
            match item {
                Json::Array(list) if list.len() == length => inner.extend(list),
                _ => return Err("lists of different lengths"),
            }
        }
        items = inner;
        shape.push(length as u64);
    }
    Ok((items, shape))
}

/// Returns a number as a float64, if that holds it exactly.
fn exact_float(json: &Json) -> Option<f64> {
    let whole = json.as_number().and_then(serde_json::Number::as_i128);
    json::as_f64(json).filter(|&float| whole.is_none_or(|whole| float as i128 == whole))
}

/// Converts JSON to the type and the values that h5py would give to the same Python value. The
/// error names the content that HDF5 cannot hold.
pub(crate) fn typed(json: &Json) -> Result<AttributeValue, &'static str> {
    let (items, shape) = flatten(json)?;
    // Each of these closures converts all items to one type, and gives `None` if any item does not
    // fit that type.
    let numbers = |dtype: Dtype, bytes: &dyn Fn(&Json) -> Option<[u8; 8]>| {
        let bytes: Vec<[u8; 8]> = items
            .iter()
            .map(|item| bytes(item))
            .collect::<Option<_>>()?;
        Some((DataType::from(dtype), Values::Packed(bytes.concat())))
    };
    let floats = || numbers(Dtype::F64, &|item| Some(exact_float(item)?.to_le_bytes()));
    let texts = || {
        items
            .iter()
            .map(|item| Some(Value::from_bytes(item.as_str()?.as_bytes())))
            .collect::<Option<_>>()
    };
    let booleans = || {
        items
            .iter()
            .map(|item| item.as_bool().map(u8::from))
            .collect::<Option<_>>()
    };
    // The first type that holds all items wins. An empty list is float64, as in NumPy.
    let if_empty = if items.is_empty() { floats() } else { None };
    let found = if_empty
        .or_else(|| numbers(Dtype::I64, &|item| Some(item.as_i64()?.to_le_bytes())))
        .or_else(|| numbers(Dtype::U64, &|item| Some(item.as_u64()?.to_le_bytes())))
        .or_else(floats)
        .or_else(|| Some((DataType::Text(Charset::Utf8), Values::Each(texts()?))))
        .or_else(|| Some((DataType::Bool, Values::Packed(booleans()?))));
    if let Some((data_type, values)) = found {
        return Ok(AttributeValue::Typed {
            data_type,
            shape: Some(shape),
            values,
        });
    }
    // No type fits, so find the reason. Our JSON spells NaN and the infinities as objects, and
    // those are numbers that must not be reported as objects.
    let is_object = |item: &&Json| item.is_object() && json::as_f64(item).is_none();
    if items.iter().any(|item| item.is_null()) {
        Err("a null")
    } else if items.iter().any(is_object) {
        Err("a JSON object")
    } else {
        Err("a list of mixed types")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_hdf5_can_hold_comes_back_the_same() {
        let nan = json::from_f64(f64::NAN);
        for json in [
            json!("é"),
            json!([]),
            json!([[1, 2], [3, -4]]),
            json!(u64::MAX),
            json!([true]),
            json!([0.1, nan]),
        ] {
            assert_eq!(attribute::to_json(&typed(&json).unwrap()), Ok(json));
        }
    }

    #[test]
    fn what_would_change_is_refused() {
        for (json, why) in [
            (json!([[1], [2, 3]]), "lists of different lengths"),
            (json!([1, [2]]), "a list of mixed types"),
            (json!([1, "a"]), "a list of mixed types"),
            (
                json!([0.5, 9_007_199_254_740_993_u64]),
                "a list of mixed types",
            ),
            (json!([-1, u64::MAX]), "a list of mixed types"),
            (json!({"a": 1}), "a JSON object"),
            (json!(null), "a null"),
        ] {
            assert_eq!(typed(&json), Err(why), "{json}");
        }
    }
}
