//! The types that netCDF has and JSON or Zarr lacks: those of attributes, enums, and the classic model's few.

use std::collections::{HashMap, HashSet};

use chunkbench_model::data_type::{DataType, Values};
use chunkbench_model::dataset::{AttributeValue, Node, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::json;
use chunkbench_storage::store::split;
use serde_json::Value as Json;
use smallvec::smallvec;

use super::entry::Entry;
use super::netcdf_details::{Details, ENUM_NAMES};
use super::xarray::number_bytes;
use crate::convention::netcdf::FILL_VALUE;
use crate::convention::{ancestors, attribute};

/// The attributes to which the CF conventions give the type of their variable. netCDF4 ignores some of another type.
const LIKE_THEIR_VARIABLE: [&str; 7] = [
    "missing_value",
    "valid_range",
    "valid_min",
    "valid_max",
    "actual_range",
    "flag_values",
    "flag_masks",
];
const CLASSIC_NUMBERS: [Dtype; 5] = [Dtype::I8, Dtype::I16, Dtype::I32, Dtype::F32, Dtype::F64];

/// A number or a list of numbers in a type, if that holds each exactly.
fn exactly(json: &Json, dtype: Dtype) -> Option<AttributeValue> {
    let items = json
        .as_array()
        .map_or(std::slice::from_ref(json), Vec::as_slice);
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

/// The type of an attribute of numbers that the details do not name. `variable` is the type of its variable.
fn usual_type(name: &str, json: &Json, variable: Option<Dtype>, is_classic: bool) -> Option<Dtype> {
    let items = json
        .as_array()
        .map_or(std::slice::from_ref(json), Vec::as_slice);
    let is_whole = !items.is_empty() && items.iter().all(|item| item.is_i64() || item.is_u64());
    // A float on a variable of integers may be meant for its unpacked values.
    let like_variable = variable
        .filter(|dtype| LIKE_THEIR_VARIABLE.contains(&name) && (is_whole || dtype.kind() == 'f'));
    let others: &[Dtype] = match (is_whole, is_classic) {
        (true, true) => &[Dtype::I32, Dtype::I64, Dtype::U64],
        (true, false) => &[Dtype::I64, Dtype::U64],
        // Integers among floats might be rounded.
        (false, _) if items.iter().any(|item| item.is_i64() || item.is_u64()) => &[],
        (false, _) => &[Dtype::F64],
    };
    like_variable
        .iter()
        .chain(others)
        .copied()
        .find(|&dtype| exactly(json, dtype).is_some())
}

fn number_type(node: &Node) -> Option<Dtype> {
    node.array()?.data_type.number()
}

/// Notes the types of a node's attributes that [`type_attributes`] would not choose by itself.
pub(super) fn note_attribute_types(node: &Node, details: &mut Details) {
    for attribute in node
        .attributes
        .iter()
        .filter(|attribute| attribute.name != FILL_VALUE)
    {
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
        if usual_type(&attribute.name, &json, number_type(node), details.classic) != Some(*dtype) {
            let of_node = details
                .attribute_types
                .entry(node.path.clone())
                .or_default();
            of_node.insert(attribute.name.clone(), dtype.to_string());
        }
    }
}

/// Gives a type to each of a node's attributes of numbers.
pub(super) fn type_attributes(node: &mut Node, details: &Details) {
    let variable = number_type(node);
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
        if let Some(typed) = types.find_map(|dtype| exactly(json, dtype)) {
            attribute.value = typed;
        }
    }
}

/// The enum that a variable's `_nc_enum` describes, if that is valid.
fn enum_of(entry: &Entry) -> Option<DataType> {
    let DataType::Number(dtype, order) = entry.node.array()?.data_type else {
        return None;
    };
    let mut members = Vec::new();
    for (name, value) in entry.json(ENUM_NAMES)?.as_object()? {
        members.push((
            name.clone(),
            attribute::integer(dtype, &number_bytes(value, dtype)?),
        ));
    }
    let values: HashSet<i128> = members.iter().map(|&(_, value)| value).collect();
    let is_valid = dtype.kind() != 'f' && !members.is_empty() && values.len() == members.len();
    is_valid.then_some(DataType::Enum(dtype, order, members))
}

/// Turns the variables that list names for their values into enums, and adds a named type for each.
pub(super) fn restore_enums(entries: &mut Vec<Entry>, details: &Details) {
    let mut taken: HashSet<String> = entries
        .iter()
        .map(|entry| entry.node.path.clone())
        .collect();
    let mut types = HashMap::<String, DataType>::new();
    let mut by_group = HashMap::<String, Vec<Entry>>::new();
    for entry in entries.iter_mut() {
        let Some(data_type) = enum_of(entry) else {
            continue;
        };
        entry.take(ENUM_NAMES);
        let variable = &entry.node.path;
        let is_in_scope = |path: &&String| ancestors(variable).any(|group| group == split(path).0);
        let noted = details.enum_types.get(variable).filter(is_in_scope);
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
            by_group.entry(group).or_default().push(Entry::new(&node));
        }
        if let Some(array) = entry.array_mut() {
            array.data_type = data_type;
        }
    }
    // netCDF must meet a type before the variables that have it.
    for entry in std::mem::take(entries) {
        let types = by_group.remove(&entry.node.path).unwrap_or_default();
        entries.push(entry);
        entries.extend(types);
    }
}

/// Whether the classic model holds a node. A store may have gained others since it was classic.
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
    has_classic_attributes
        && node.array().map_or(node.path.is_empty(), |array| {
            has_classic_type(&array.data_type)
        })
}
