//! The normal form of a dataset: its metadata without the choices that make no difference to xarray
//! or anndata. `verify` compares normal forms when two datasets have different formats.
//!
//! A variable is an array with named axes, as xarray reads it. Bounds are an array with the start
//! and the end of each time step. CF is the Climate and Forecast conventions.
//!
//! For example, `days since 2000-01-01T00:00:00` and `days since 2000-01-01` are the same units,
//! and have one normal form. A *level* is one resolution of an OME-Zarr image.

use std::collections::HashMap;

use chunkbench_model::data_type::{ByteOrder, DataType, Value};
use chunkbench_model::dataset::{AttributeValue, DatasetMeta, NodeKind};
use chunkbench_model::format::FormatName;
use chunkbench_model::json;
use chunkbench_model::shared::Interner;
use chunkbench_storage::store::{child, split};
use serde_json::Value as Json;

use super::netcdf_details::DETAILS;
use super::xarray::float_from_base64;
use crate::convention::anndata::{self, KIND, VERSION};
use crate::convention::netcdf::{self, FILL_VALUE};
use crate::convention::{NodeIndex, Tree, ome};

/// Returns a dataset without the metadata that makes no difference to xarray or anndata. To compare
/// two formats, translate one, and compare the normal forms of both. Shapes and values stay, at
/// their paths.
pub(crate) fn normal_form(dataset: &DatasetMeta) -> DatasetMeta {
    let tree = NodeIndex::new(dataset);
    let is_anndata = anndata::is_object(&tree, "");
    let has_variables = dataset
        .arrays()
        .any(|(path, _)| netcdf::axes(&tree, path).is_some());
    let mut normal = dataset.clone();
    normal
        .nodes
        .retain(|node| !anndata::is_absent_raw(&tree, &node.path));
    // Maps the path of each array of bounds to the path of its times, which name the bounds in
    // their attribute `bounds`.
    let bounds = |path| Some((child(split(path).0, &tree.text(path, "bounds")?), path));
    let times_of_bounds: HashMap<String, &str> = dataset
        .arrays()
        .filter_map(|(path, _)| bounds(path))
        .collect();
    let mut interner = Interner::default();
    for node in &mut normal.nodes {
        // Bounds have the units and the calendar of their coordinate, whether they repeat them or
        // not.
        if let Some(times) = times_of_bounds.get(&node.path) {
            let is_repeated = |name: &str| {
                ["units", "calendar"].contains(&name)
                    && tree.text(&node.path, name) == tree.text(times, name)
            };
            node.attributes
                .retain(|attribute| !is_repeated(&attribute.name));
        }
        node.attributes
            .retain(|attribute| attribute.name != DETAILS);
        if let NodeKind::Array(array) = &mut node.kind {
            // Zarr does not say which axes can grow.
            if array.max_shape.is_some() && !array.is_null() {
                array.max_shape = None;
            }
            // A scalar has no axis names, so it counts as a variable if there are others.
            let is_variable = netcdf::axes(&tree, &node.path).is_some()
                || (array.shape.is_empty() && has_variables);
            if is_variable && !ome::is_level(&tree, &node.path) {
                // NaN is missing anyway, and only in Zarr v2 does the fill value mean anything.
                let number = array.data_type.number();
                let is_nan = |fill: &Value| match (fill, number) {
                    (Value::Bytes(bytes), Some(dtype)) => dtype.get(bytes).is_nan(),
                    _ => false,
                };
                // xarray takes the fill value to mean "missing" only in Zarr v2, so elsewhere it
                // makes no difference. Nor does a fill value of NaN, since NaN counts as missing
                // anyway.
                if dataset.format != FormatName::Zarr2 || array.fill.as_ref().is_some_and(is_nan) {
                    array.fill = None;
                }
                if let DataType::Number(_, order) = &mut array.data_type {
                    *order = ByteOrder::Little;
                }
            } else if is_anndata {
                array.fill = None;
                array.max_shape = None;
                // The arrays inside a sparse matrix may or may not carry anndata's `encoding-type`
                // and `encoding-version`, and the matrix reads the same.
                let group_kind = tree.text(split(&node.path).0, KIND);
                if group_kind.is_some_and(|kind| kind.ends_with("_matrix")) {
                    node.attributes
                        .retain(|attribute| ![KIND, VERSION].contains(&&*attribute.name));
                }
            }
        }
        node.attributes
            .retain_mut(|attribute| match &mut attribute.value {
                AttributeValue::Json(json) if has_variables => normalise(&attribute.name, json),
                _ => true,
            });
        node.intern(&mut interner);
    }
    normal
}

/// Rewrites one of the CF conventions' attributes in a single standard spelling: `coordinates` are
/// sorted, and the date in `units` loses its `T` and a time of midnight.
///
/// Returns whether to keep the attribute. Only a `_FillValue` of NaN is not kept, since it means
/// the same as no `_FillValue`.
fn normalise(name: &str, json: &mut Json) -> bool {
    match (name, &mut *json) {
        (FILL_VALUE, _) => {
            let float = float_from_base64(json).and_then(|float| json::as_f64(&float));
            return !float.is_some_and(f64::is_nan);
        }
        ("coordinates", Json::String(list)) => {
            let mut names: Vec<&str> = list.split_whitespace().collect();
            names.sort_unstable();
            *list = names.join(" ");
        }
        ("units", Json::String(units)) => {
            if let Some((step, start)) = units.split_once(" since ") {
                let start = start.replacen('T', " ", 1);
                let midnights = [" 00:00:00.0", " 00:00:00", " 00:00"];
                let date = midnights
                    .iter()
                    .find_map(|midnight| start.strip_suffix(midnight))
                    .unwrap_or(&start);
                *units = format!("{step} since {date}");
            }
        }
        _ => {}
    }
    true
}
