//! Attributes from HDF5's types to JSON, and back. One that would change its value is refused.

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dataset::AttributeValue;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::json;
use chunkbench_model::shape::Dims;
use serde_json::Value as Json;

use super::entry::{Entry, Job};
use crate::convention::attribute;

/// Converts every attribute. `convert` gives `Ok(None)` for one that is converted already.
fn convert_all(
    entries: &mut [Entry],
    job: &mut Job,
    convert: impl Fn(&AttributeValue) -> Result<Option<AttributeValue>, &'static str>,
) {
    for Entry { node, .. } in entries {
        node.attributes
            .retain_mut(|attribute| match convert(&attribute.value) {
                Ok(converted) => {
                    if let Some(value) = converted {
                        attribute.value = value;
                    }
                    true
                }
                Err(what) => {
                    let why = format!(
                        "has the attribute {} with {what}, which {} cannot hold",
                        attribute.name, job.to
                    );
                    job.refuse(&node.path, why);
                    false
                }
            });
    }
}

pub(super) fn to_json(entries: &mut [Entry], job: &mut Job) {
    convert_all(entries, job, |value| match value {
        AttributeValue::Json(_) => Ok(None),
        AttributeValue::Typed { .. } => {
            attribute::to_json(value).map(|json| Some(AttributeValue::Json(json)))
        }
    });
}

pub(super) fn to_typed(entries: &mut [Entry], job: &mut Job) {
    convert_all(entries, job, |value| match value {
        AttributeValue::Json(json) => typed(json).map(Some),
        AttributeValue::Typed { .. } => Ok(None),
    });
}

/// The items of nested lists in C order, and the lists' lengths.
fn flatten(json: &Json) -> Result<(Vec<&Json>, Dims), &'static str> {
    let (mut items, mut shape) = (vec![json], Dims::new());
    while let Some(length) = items
        .first()
        .and_then(|first| first.as_array())
        .map(Vec::len)
    {
        let lists = items
            .iter()
            .map(|item| item.as_array().filter(|list| list.len() == length));
        items = lists
            .collect::<Option<Vec<_>>>()
            .ok_or("lists of different lengths")?
            .into_iter()
            .flatten()
            .collect();
        shape.push(length as u64);
    }
    Ok((items, shape))
}

/// A number as a float64, if that holds it exactly.
fn exact_float(json: &Json) -> Option<f64> {
    let whole = json
        .as_i64()
        .map(i128::from)
        .or(json.as_u64().map(i128::from));
    json::as_f64(json).filter(|&float| whole.is_none_or(|whole| float as i128 == whole))
}

/// The type and the values that h5py would give to the same Python value.
pub(super) fn typed(json: &Json) -> Result<AttributeValue, &'static str> {
    let (items, shape) = flatten(json)?;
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
            .map(|item| Some(Value::Bytes(item.as_str()?.into())))
            .collect::<Option<_>>()
    };
    let booleans = || {
        items
            .iter()
            .map(|item| item.as_bool().map(u8::from))
            .collect::<Option<_>>()
    };
    let found = (items.is_empty().then(floats).flatten())
        .or_else(|| numbers(Dtype::I64, &|item| Some(item.as_i64()?.to_le_bytes())))
        .or_else(|| numbers(Dtype::U64, &|item| Some(item.as_u64()?.to_le_bytes())))
        .or_else(floats)
        .or_else(|| Some((DataType::Text(Charset::Utf8), Values::Each(texts()?))))
        .or_else(|| Some((DataType::Bool, Values::Packed(booleans()?))));
    match found {
        Some((data_type, values)) => Ok(AttributeValue::Typed {
            data_type,
            shape: Some(shape),
            values,
        }),
        None if items.iter().any(|item| item.is_null()) => Err("a null"),
        None if items
            .iter()
            .any(|item| item.is_object() && json::as_f64(item).is_none()) =>
        {
            Err("a JSON object")
        }
        None => Err("a list of mixed types"),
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
