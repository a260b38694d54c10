//! What xarray and anndata choose freely when they write Zarr, taken out of a dataset.

use std::collections::HashMap;

use chunkbench_model::data_type::{ByteOrder, DataType, Value};
use chunkbench_model::dataset::{AttributeValue, DatasetMeta, NodeKind};
use chunkbench_model::format::FormatName;
use chunkbench_model::json;
use chunkbench_model::shared::Interner;
use chunkbench_storage::store::{child, split};
use serde_json::Value as Json;

use super::netcdf_details::DETAILS;
use super::xarray::from_base64;
use crate::convention::anndata::{self, KIND, VERSION};
use crate::convention::netcdf::{self, FILL_VALUE};
use crate::convention::{Indexed, Tree};

/// A dataset without the metadata that makes no difference to xarray or anndata. To compare two
/// formats, translate one, and compare the normal forms of both. Shapes and values stay, at their paths.
pub(crate) fn normal_form(dataset: &DatasetMeta) -> DatasetMeta {
    let tree = Indexed::new(dataset);
    let is_anndata = anndata::is_object(&tree, "");
    let has_variables = dataset
        .arrays()
        .any(|(path, _)| netcdf::axes(&tree, path).is_some());
    let mut normal = dataset.clone();
    normal
        .nodes
        .retain(|node| !anndata::is_absent_raw(&tree, &node.path));
    let bounds = |path| Some((child(split(path).0, &tree.text(path, "bounds")?), path));
    let owners: HashMap<String, &str> = dataset
        .arrays()
        .filter_map(|(path, _)| bounds(path))
        .collect();
    let mut alike = Interner::default();
    for node in &mut normal.nodes {
        // Bounds have the units and the calendar of their coordinate, whether they repeat them or not.
        if let Some(owner) = owners.get(&node.path) {
            let is_repeated = |name: &str| tree.text(&node.path, name) == tree.text(owner, name);
            node.attributes.retain(|it| {
                !(["units", "calendar"].contains(&&*it.name) && is_repeated(&it.name))
            });
        }
        node.attributes
            .retain(|attribute| attribute.name != DETAILS);
        let is_variable =
            |single: bool| netcdf::axes(&tree, &node.path).is_some() || single && has_variables;
        if let NodeKind::Array(array) = &mut node.kind {
            // Zarr does not say which axes can grow.
            if array.max_shape.is_some() && !array.is_null() {
                array.max_shape = None;
            }
            if is_variable(array.shape.is_empty())
                && !crate::convention::ome::is_level(&tree, &node.path)
            {
                // NaN is missing anyway, and only v2's fill value means anything.
                let number = array.data_type.number();
                let is_nan = |fill: &mut Value| match (fill, number) {
                    (Value::Bytes(bytes), Some(dtype)) => dtype.get(bytes).is_nan(),
                    _ => false,
                };
                array
                    .fill
                    .take_if(|fill| dataset.format != FormatName::Zarr2 || is_nan(fill));
                if let DataType::Number(_, order) = &mut array.data_type {
                    *order = ByteOrder::Little;
                }
            } else if is_anndata {
                (array.fill, array.max_shape) = (None, None);
                if tree
                    .text(split(&node.path).0, KIND)
                    .is_some_and(|kind| kind.ends_with("_matrix"))
                {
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
        node.intern(&mut alike);
    }
    normal
}

/// Gives one of the CF conventions' attributes one spelling. It returns false if that is to leave it out.
fn normalise(name: &str, json: &mut Json) -> bool {
    match (name, &mut *json) {
        (FILL_VALUE, _) => {
            return !from_base64(json)
                .and_then(|it| json::as_f64(&it))
                .is_some_and(f64::is_nan);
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
