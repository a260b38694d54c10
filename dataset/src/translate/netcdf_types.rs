//! Restores the types that netCDF has and Zarr lacks: the exact types of attributes, which JSON
//! forgets, and enums. It also knows the few types of netCDF's classic model.
//!
//! A draft is a copy of a node, which each step of the translation edits. The details are netCDF's
//! facts that Zarr has no place for, which are kept in an attribute of the root. netCDF's classic
//! model is its older subset, which has no groups, no strings and few types of integers.
//!
//! A *variable* is an array as netCDF sees it. An *enum* is an integer type with a name for each
//! value, and netCDF stores each enum as a *named type*, which is a node of its own. CF is the
//! Climate and Forecast conventions.

use std::collections::{HashMap, HashSet};

use chunkbench_model::data_type::{Charset, DataType, Values};
use chunkbench_model::dataset::{AttributeValue, Node, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::json;
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::split;
use serde_json::Value as Json;
use smallvec::smallvec;

use super::draft::Draft;
use super::netcdf_details::{ENUM_NAMES, NetcdfDetails};
use super::xarray::number_bytes;
use crate::convention::netcdf::FILL_VALUE;
use crate::convention::{ancestors, attribute};

/// The attributes that, by the CF conventions, have the same type as their variable. The netCDF4
/// library ignores some of these attributes if their type is a different one.
const LIKE_THEIR_VARIABLE: [&str; 7] = [
    "missing_value",
    "valid_range",
    "valid_min",
    "valid_max",
    "actual_range",
    "flag_values",
    "flag_masks",
];
/// The types of numbers that netCDF's classic model has.
const CLASSIC_NUMBERS: [Dtype; 5] = [Dtype::I8, Dtype::I16, Dtype::I32, Dtype::F32, Dtype::F64];

/// Returns a text attribute as netCDF's tools write it, with room for the NUL that ends it.
pub(super) fn characters(text: &str) -> AttributeValue {
    let charset = if text.is_ascii() {
        Charset::Bytes
    } else {
        Charset::Utf8
    };
    let bytes = [text.as_bytes(), &[0]].concat();
    AttributeValue::Typed {
        data_type: DataType::FixedText(charset, bytes.len() as u64),
        shape: Some(Dims::new()),
        values: Values::Packed(bytes),
    }
}

/// Returns an attribute that holds one 32-bit integer.
pub(super) fn integer(number: i32) -> AttributeValue {
    AttributeValue::Typed {
        data_type: Dtype::I32.into(),
        shape: Some(Dims::new()),
        values: Values::Packed(number.to_le_bytes().into()),
    }
}

/// Returns the items of a JSON list. Any other value counts as a list of one.
pub(super) fn items_of(json: &Json) -> &[Json] {
    match json {
        Json::Array(items) => items,
        single => std::slice::from_ref(single),
    }
}

/// Converts a number, or a list of numbers, to an attribute of a type. Returns `None` unless that
/// type holds each exactly.
fn exact_attribute(json: &Json, dtype: Dtype) -> Option<AttributeValue> {
    let items = items_of(json);
    let mut packed = Vec::new();
    for item in items {
        let bytes = number_bytes(item, dtype)?;
        let is_same_float =
            json::as_f64(item).map(json::from_f64) == Some(attribute::number(dtype, &bytes));
        if dtype.kind() == 'f' && !is_same_float {
            return None;
        }
        packed.extend(bytes);
    }
    let shape = Some(smallvec![items.len() as u64]);
    Some(AttributeValue::Typed {
        data_type: dtype.into(),
        shape,
        values: Values::Packed(packed),
    })
}

/// Returns the default type of an attribute of numbers, for when the [`NetcdfDetails`] do not name
/// one. `variable` is the type of the attribute's variable, and `is_classic` says whether the file
/// keeps to the classic model.
///
/// The default is the first of these that holds every number exactly: the variable's type, for the
/// attributes in [`LIKE_THEIR_VARIABLE`]; an integer type, for whole numbers; and float64. `None`
/// means that no type fits.
fn usual_type(name: &str, json: &Json, variable: Option<Dtype>, is_classic: bool) -> Option<Dtype> {
    let items = items_of(json);
    let is_integer = |item: &Json| item.is_i64() || item.is_u64();
    let is_whole = !items.is_empty() && items.iter().all(is_integer);
    // A variable of integers may be packed, which means that readers scale it to floats. An
    // attribute with floats may then be meant for the scaled values, so it does not get the
    // variable's type.
    let like_variable = variable
        .filter(|dtype| LIKE_THEIR_VARIABLE.contains(&name) && (is_whole || dtype.kind() == 'f'));
    let others: &[Dtype] = if is_whole && is_classic {
        &[Dtype::I32, Dtype::I64, Dtype::U64]
    } else if is_whole {
        &[Dtype::I64, Dtype::U64]
    } else if items.iter().any(is_integer) {
        // Integers among floats might be rounded.
        &[]
    } else {
        &[Dtype::F64]
    };
    like_variable
        .iter()
        .chain(others)
        .copied()
        .find(|&dtype| exact_attribute(json, dtype).is_some())
}

/// Records in `details` the types of a node's numeric attributes, so that [`type_attributes`] can
/// restore them on the way back to netCDF. A type is left out if it is the default from
/// [`usual_type`]. `_FillValue` is left out, since it always has its variable's type.
pub(super) fn note_attribute_types(node: &Node, details: &mut NetcdfDetails) {
    let variable = node.array().and_then(|array| array.data_type.number());
    for attribute in &node.attributes {
        if attribute.name == FILL_VALUE {
            continue;
        }
        let AttributeValue::Typed {
            data_type: DataType::Number(dtype, _),
            ..
        } = &attribute.value
        else {
            continue;
        };
        let Ok(json) = attribute::to_json(&attribute.value) else {
            continue;
        };
        if usual_type(&attribute.name, &json, variable, details.classic) != Some(*dtype) {
            let of_node = details
                .attribute_types
                .entry(node.path.clone())
                .or_default();
            of_node.insert(attribute.name.clone(), dtype.to_string());
        }
    }
}

/// Gives each of a node's attributes of numbers the type that the details note, or else the default
/// one.
pub(super) fn type_attributes(node: &mut Node, details: &NetcdfDetails) {
    let variable = node.array().and_then(|array| array.data_type.number());
    let noted = details.attribute_types.get(&node.path);
    for attribute in &mut node.attributes {
        let AttributeValue::Json(json) = &attribute.value else {
            continue;
        };
        let own: Option<Dtype> = noted.and_then(|noted| noted.get(&attribute.name)?.parse().ok());
        let usual = usual_type(&attribute.name, json, variable, details.classic);
        let mut types = own
            .into_iter()
            .chain(usual)
            .filter(|&dtype| dtype != Dtype::F16);
        if let Some(typed) = types.find_map(|dtype| exact_attribute(json, dtype)) {
            attribute.value = typed;
        }
    }
}

/// Returns the enum that a variable's `_nc_enum` describes, if that is valid.
fn enum_of(draft: &Draft) -> Option<DataType> {
    let DataType::Number(dtype, order) = draft.node.array()?.data_type else {
        return None;
    };
    let mut members = Vec::new();
    for (name, value) in draft.json(ENUM_NAMES)?.as_object()? {
        let bytes = number_bytes(value, dtype)?;
        members.push((name.clone(), attribute::integer(dtype, &bytes)));
    }
    let values: HashSet<i128> = members.iter().map(|&(_, value)| value).collect();
    let is_valid = dtype.kind() != 'f' && !members.is_empty() && values.len() == members.len();
    is_valid.then_some(DataType::Enum(dtype, order, members))
}

/// Turns the variables that list names for their values into enums, and adds a named type for each.
pub(super) fn restore_enums(drafts: &mut Vec<Draft>, details: &NetcdfDetails) {
    let mut taken: HashSet<String> = drafts.iter().map(|draft| draft.node.path.clone()).collect();
    let mut types = HashMap::<String, DataType>::new();
    let mut by_group = HashMap::<String, Vec<Draft>>::new();
    for draft in drafts.iter_mut() {
        let Some(data_type) = enum_of(draft) else {
            continue;
        };
        draft.take(ENUM_NAMES);
        let variable = &draft.node.path;
        let is_in_scope = |path: &&String| ancestors(variable).any(|group| group == split(path).0);
        let noted = details.enum_types.get(variable).filter(is_in_scope);
        // The named type gets its original path if the details have one that the variable can see,
        // and otherwise the variable's path plus `_t`. Underscores are added while the path belongs
        // to another node or to a different type.
        let mut path = noted.cloned().unwrap_or_else(|| format!("{variable}_t"));
        while taken.contains(&path) && types.get(&path) != Some(&data_type) {
            path.push('_');
        }
        if taken.insert(path.clone()) {
            types.insert(path.clone(), data_type.clone());
            let group = split(&path).0.to_owned();
            let node = Node {
                path,
                attributes: Vec::new(),
                kind: NodeKind::NamedType(data_type.clone()),
            };
            by_group.entry(group).or_default().push(Draft::new(&node));
        }
        if let Some(array) = draft.array_mut() {
            array.data_type = data_type;
        }
    }
    // netCDF must meet a type before the variables that have it, so each group's new types are put
    // right after the group.
    for draft in std::mem::take(drafts) {
        let types = by_group.remove(&draft.node.path).unwrap_or_default();
        drafts.push(draft);
        drafts.extend(types);
    }
}

/// Returns whether netCDF's classic model can hold a node. A store that was classic may have gained
/// other nodes since.
pub(super) fn is_classic(node: &Node) -> bool {
    let has_classic_type = |data_type: &DataType| match data_type {
        DataType::Number(dtype, _) => CLASSIC_NUMBERS.contains(dtype),
        other => matches!(other, DataType::FixedText(..)),
    };
    let has_classic_attributes = node
        .attributes
        .iter()
        .all(|attribute| match &attribute.value {
            AttributeValue::Typed { data_type, .. } => has_classic_type(data_type),
            AttributeValue::Json(json) => json.is_string(),
        });
    let is_classic_kind = match node.array() {
        Some(array) => has_classic_type(&array.data_type),
        // The root is the only group.
        None => node.path.is_empty(),
    };
    has_classic_attributes && is_classic_kind
}
