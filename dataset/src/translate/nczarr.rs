//! Prepares an NCZarr store for translation to netCDF-4. NCZarr is Zarr v2 as the netCDF library
//! writes it, with attributes of its own that say what the other metadata means.
//!
//! A draft is a copy of a node, which each step of the translation edits. A mask is the value that
//! stands for "missing". The details are netCDF's facts that Zarr has no place for, which are kept
//! in an attribute of the root.
//!
//! An *unlimited* dimension is one that can grow. An array's *origin* says from which stored array
//! its values are read, and how they are reshaped.

use chunkbench_model::data_type::{Charset, DataType};
use chunkbench_model::dataset::{Attribute, AttributeValue};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::json;
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::{child, split};
use serde_json::Value as Json;

use super::draft::{Draft, Translation};
use super::netcdf_details::NetcdfDetails;
use super::origin::Reshape;
use crate::convention::attribute::number;
use crate::convention::netcdf::{ARRAY_DIMENSIONS, PROPERTIES};

/// The prefix of the names of NCZarr's own attributes. Older versions write them in capitals.
const PREFIX: &str = "_nczarr_";

/// Returns whether an attribute is one of NCZarr's own.
fn is_own(attribute: &Attribute) -> bool {
    attribute.name.to_ascii_lowercase().starts_with(PREFIX)
}

/// Returns the value of one of NCZarr's own attributes, such as `array` for `_nczarr_array`. It is
/// null if the node lacks it.
fn own_attribute(draft: &Draft, name: &str) -> Json {
    let name = format!("{PREFIX}{name}");
    draft
        .json(&name)
        .or_else(|| draft.json(&name.to_ascii_uppercase()))
        .cloned()
        .unwrap_or_default()
}

/// Rewrites an NCZarr store's metadata as xarray would have written it, so that the later steps
/// need not know NCZarr. The dimensions and the attributes' types go into [`NetcdfDetails`], and
/// NCZarr's own attributes are removed.
///
/// It does nothing if the store is not NCZarr, or if the new format is not HDF5.
pub(super) fn translate(drafts: &mut [Draft], translation: &Translation) {
    let is_nczarr = drafts
        .iter()
        .any(|draft| draft.node.attributes.iter().any(is_own));
    if !is_nczarr || translation.to != FormatName::Hdf5 {
        return;
    }
    let mut details = NetcdfDetails::default();
    for draft in drafts.iter_mut() {
        let group = own_attribute(draft, "group");
        for (name, dimension) in group["dimensions"].as_object().into_iter().flatten() {
            details.dimensions.insert(child(&draft.node.path, name));
            if dimension["unlimited"] == 1 {
                details.unlimited.insert(child(&draft.node.path, name));
            }
        }
        translate_variable(draft);
        let types = own_attribute(draft, "attr")["types"].take();
        draft
            .node
            .attributes
            .retain(|attribute| !is_own(attribute) && attribute.name != PROPERTIES);
        translate_attributes(draft, &types, &mut details);
    }
    details.store(drafts);
}

/// Gives an array the type, the shape and the axis names that netCDF reads.
fn translate_variable(draft: &mut Draft) {
    let facts = own_attribute(draft, "array");
    let references = facts
        .get("dimension_references")
        .or(facts.get("dimrefs"))
        .and_then(Json::as_array);
    let Some((array, origin)) = draft.array_and_origin() else {
        return;
    };
    // NCZarr's strings have a fixed size. A size of one byte is a character instead.
    if let DataType::FixedText(Charset::Bytes, 2..) = array.data_type {
        array.data_type = DataType::Text(Charset::Utf8);
    }
    // NCZarr stores a scalar as an array of one value, and marks it in one of two ways.
    if (facts["scalar"] == 1 || facts["storage"] == "scalar") && array.shape[..] == [1] {
        array.shape = Dims::new();
        array.axes.clear();
        array.layout.chunks = None;
        origin.reshape = Reshape::Scalar;
    }
    // For netCDF, only the attribute `_FillValue` is a mask.
    draft.fill_is_mask = false;
    // NCZarr lists the full path of each axis's dimension, such as `/group/time`. xarray's
    // attribute gets the last part of each path.
    if let Some(references) = references {
        let names = references
            .iter()
            .map(|path| split(path.as_str().unwrap_or_default()).1)
            .collect();
        draft.take(ARRAY_DIMENSIONS);
        let value = AttributeValue::Json(names);
        draft.node.attributes.push(Attribute {
            name: ARRAY_DIMENSIONS.into(),
            value,
        });
    }
}

/// Gives a node's attributes the values that netCDF reads, and records the types of the numeric
/// ones in `details`. `types` maps each attribute's name to NumPy's name for its type, such as
/// `<f4`.
fn translate_attributes(draft: &mut Draft, types: &Json, details: &mut NetcdfDetails) {
    for attribute in &mut draft.node.attributes {
        let AttributeValue::Json(value) = &mut attribute.value else {
            continue;
        };
        let Some(name) = types[&attribute.name].as_str() else {
            continue;
        };
        let name = name.trim_start_matches(['<', '>', '|']);
        if let Ok(dtype) = name.parse::<Dtype>() {
            match value {
                Json::Array(items) => items.iter_mut().for_each(|item| round(item, dtype)),
                single => round(single, dtype),
            }
            let of_node = details
                .attribute_types
                .entry(draft.node.path.clone())
                .or_default();
            of_node.insert(attribute.name.clone(), dtype.to_string());
        } else if ["S1", "U1", "J0"].contains(&name) && !value.is_string() {
            // `S1`, `U1` and `J0` are NCZarr's types of text. A text that is valid JSON, such as
            // `42`, is stored without quotes, so it is turned back into a text.
            *value = value.to_string().into();
        }
    }
}

/// Replaces a float by the nearest value of the type `dtype`, which is what netCDF reads. NCZarr
/// prints only a few digits, and puts NaN in quotes. Values of an integer type are left alone.
fn round(value: &mut Json, dtype: Dtype) {
    let float = json::as_f64(value).or_else(|| value.as_str()?.parse().ok());
    if let Some(float) = float
        && dtype.kind() == 'f'
    {
        let mut bytes = [0; 8];
        dtype.set(float, &mut bytes);
        *value = number(dtype, &bytes);
    }
}
