//! NCZarr, which is Zarr v2 as netCDF writes it, on its way to netCDF-4. Its own attributes say what the others mean.

use chunkbench_model::data_type::{Charset, DataType};
use chunkbench_model::dataset::AttributeValue;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::json;
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::{child, split};
use serde_json::Value as Json;

use super::entry::{Entry, Job};
use super::netcdf_details::Details;
use super::origin::View;
use crate::convention::attribute::number;
use crate::convention::netcdf::{ARRAY_DIMENSIONS, PROPERTIES};

/// How the names of its own attributes start. Older versions spell them in capitals.
const PREFIX: &str = "_nczarr_";

fn is_own(name: &str) -> bool {
    name.to_ascii_lowercase().starts_with(PREFIX)
}

/// One of its own attributes, such as `array`, or null.
fn own(entry: &Entry, name: &str) -> Json {
    let name = format!("{PREFIX}{name}");
    entry
        .json(&name)
        .or_else(|| entry.json(&name.to_ascii_uppercase()))
        .cloned()
        .unwrap_or_default()
}

/// Makes the store one as xarray would have written it, with [`Details`] for the rest.
pub(super) fn translate(entries: &mut [Entry], job: &Job) {
    let is_nczarr = entries.iter().any(|entry| {
        entry
            .node
            .attributes
            .iter()
            .any(|attribute| is_own(&attribute.name))
    });
    if !is_nczarr || job.to != FormatName::Hdf5 {
        return;
    }
    let mut details = Details::default();
    for entry in entries.iter_mut() {
        let group = own(entry, "group");
        for (name, dimension) in group["dimensions"].as_object().into_iter().flatten() {
            details.dimensions.insert(child(&entry.node.path, name));
            if dimension["unlimited"] == 1 {
                details.unlimited.insert(child(&entry.node.path, name));
            }
        }
        variable(entry);
        let types = own(entry, "attr")["types"].take();
        entry
            .node
            .attributes
            .retain(|attribute| !is_own(&attribute.name) && attribute.name != PROPERTIES);
        attributes(entry, &types, &mut details);
    }
    details.store(entries);
}

fn variable(entry: &mut Entry) {
    let facts = own(entry, "array");
    let references = facts
        .get("dimension_references")
        .or(facts.get("dimrefs"))
        .and_then(Json::as_array);
    let Some((array, origin)) = entry.with_origin() else {
        return;
    };
    // Its strings have a fixed size, and its characters have one byte.
    if let DataType::FixedText(Charset::Bytes, 2..) = array.data_type {
        array.data_type = DataType::Text(Charset::Utf8);
    }
    if (facts["scalar"] == 1 || facts["storage"] == "scalar") && array.shape[..] == [1] {
        array.shape = Dims::new();
        array.axes.clear();
        array.layout.chunks = None;
        origin.view = View::Single;
    }
    // For netCDF, only the attribute `_FillValue` is a mask.
    entry.fill_is_mask = false;
    if let Some(references) = references {
        let names = references
            .iter()
            .map(|path| split(path.as_str().unwrap_or_default()).1)
            .collect();
        entry.take(ARRAY_DIMENSIONS);
        let value = AttributeValue::Json(names);
        entry
            .node
            .attributes
            .push(chunkbench_model::dataset::Attribute {
                name: ARRAY_DIMENSIONS.into(),
                value,
            });
    }
}

/// Gives the attributes the values that netCDF reads. `types` has NumPy's name for the type of each.
fn attributes(entry: &mut Entry, types: &Json, details: &mut Details) {
    for attribute in &mut entry.node.attributes {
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
                .entry(entry.node.path.clone())
                .or_default();
            of_node.insert(attribute.name.clone(), dtype.to_string());
        } else if ["S1", "U1", "J0"].contains(&name) && !value.is_string() {
            // It stores a text that is valid JSON without the quotes.
            *value = value.to_string().into();
        }
    }
}

/// Rounds a float to its type. NCZarr prints only a few digits, and puts NaN in quotes.
fn round(value: &mut Json, dtype: Dtype) {
    let float = json::as_f64(value).or_else(|| value.as_str()?.parse().ok());
    if let (Some(float), 'f') = (float, dtype.kind()) {
        let mut bytes = [0; 8];
        dtype.set(float, &mut bytes);
        *value = number(dtype, &bytes);
    }
}
