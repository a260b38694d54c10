//! Names the axes of all arrays in a described HDF5 file, from the attributes that hold labels and
//! dimension scales. A dimension scale is an array that is attached to an axis of others, as
//! netCDF-4's coordinates are.
//!
//! A node is a group, an array, a link or a named type. The nodes here are descriptions that were
//! already read, so nothing in this file touches libhdf5.

use std::collections::HashMap;

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, Node, NodeKind};
use chunkbench_model::shared::Interner;

use super::names;

/// Returns the type and the values of a node's attribute. The result is `None` if the attribute is
/// missing, or is JSON and so has no HDF5 type.
fn values<'a>(node: &'a Node, name: &str) -> Option<(&'a DataType, &'a Values)> {
    match node.attribute(name)? {
        AttributeValue::Typed {
            data_type, values, ..
        } => Some((data_type, values)),
        AttributeValue::Json(_) => None,
    }
}

/// Returns the texts in a node's attribute, each cut at its first NUL. The list is empty if the
/// attribute is missing or holds no texts.
fn texts(node: &Node, name: &str) -> Vec<String> {
    let text =
        |bytes: &[u8]| names::spell(bytes.split(|&byte| byte == 0).next().unwrap_or_default());
    match values(node, name) {
        Some((DataType::FixedText(_, size), Values::Packed(bytes))) => {
            bytes.chunks(*size as usize).map(text).collect()
        }
        Some((DataType::Text(_), Values::Each(values))) => values
            .iter()
            .map(|value| match value {
                Value::Bytes(bytes) => text(bytes),
                _ => String::new(),
            })
            .collect(),
        _ => Vec::new(),
    }
}

/// Returns the numbers in a node's attribute as integers, or none if it holds no numbers.
fn integers(node: &Node, name: &str) -> Vec<i64> {
    let Some((DataType::Number(dtype, _), Values::Packed(bytes))) = values(node, name) else {
        return Vec::new();
    };
    bytes
        .chunks(dtype.size())
        .map(|value| dtype.get(value) as i64)
        .collect()
}

/// Returns the name at the end of a path.
fn last_part(path: &str) -> String {
    path.rsplit('/').next().unwrap_or_default().to_owned()
}

/// Returns whether a node is a dimension scale.
fn is_scale(node: &Node) -> bool {
    texts(node, "CLASS") == ["DIMENSION_SCALE"]
}

/// Returns the name of the first scale on each axis of a node, or an empty name for an axis that
/// has none. `by_id` maps netCDF's dimension numbers to their names.
fn scales(node: &Node, by_id: &HashMap<i64, String>) -> Vec<String> {
    if let Some((_, Values::Each(lists))) = values(node, "DIMENSION_LIST") {
        let first = |list: &Value| match list {
            Value::Items(scales) => match scales.first() {
                Some(Value::Reference(path, _)) => last_part(path),
                _ => String::new(),
            },
            _ => String::new(),
        };
        return lists.iter().map(first).collect();
    }
    if !is_scale(node) {
        return Vec::new();
    }
    // A scale is the coordinate of its own first axis, so that axis gets the scale's name. HDF5
    // lets no scale be attached to a scale. So netCDF lists the dimension numbers of all its axes
    // in an attribute, from which we take those after the first.
    let further = integers(node, "_Netcdf4Coordinates").into_iter().skip(1);
    std::iter::once(last_part(&node.path))
        .chain(further.map(|id| by_id.get(&id).cloned().unwrap_or_default()))
        .collect()
}

/// Sets the axis names of every array that has labels or scales. A label wins over a scale.
///
/// To save memory, arrays with equal metadata share one copy of it, which `interner` keeps. Setting
/// the names gives an array a copy of its own, so the array is interned again afterwards.
pub(super) fn name_all(nodes: &mut [Node], interner: &mut Interner<ArrayMeta>) {
    let id_of = |node: &Node| {
        let id = *integers(node, "_Netcdf4Dimid").first()?;
        Some((id, last_part(&node.path)))
    };
    let by_id = nodes
        .iter()
        .filter(|node| is_scale(node))
        .filter_map(id_of)
        .collect();
    for node in nodes {
        let labels = texts(node, "DIMENSION_LABELS");
        let scales = scales(node, &by_id);
        let NodeKind::Array(array) = &mut node.kind else {
            continue;
        };
        let name = |axis: usize| {
            labels
                .get(axis)
                .filter(|label| !label.is_empty())
                .or(scales.get(axis))
                .cloned()
        };
        let axes: Vec<String> = (0..array.shape.len())
            .map(|axis| name(axis).unwrap_or_default())
            .collect();
        if axes.iter().any(|name| !name.is_empty()) {
            array.axes = axes;
            interner.intern(array);
        }
    }
}
