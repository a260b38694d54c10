//! HDF5's dimension scales, and the rest of netCDF-4, as xarray reads them.

use std::collections::{BTreeSet, HashMap, HashSet};

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, Node, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::{child, split};
use serde_json::Value as Json;

use super::entry::{Entry, Job};
use super::netcdf_details::{Details, ENUM_NAMES, is_time_axis};
use super::netcdf_types::note_attribute_types;
use super::origin::View;
use super::texts::UNMEASURED;
use crate::convention::netcdf::{
    self, DIMENSION_LABELS, DIMENSION_LIST, FILL_VALUE, NOT_A_COORDINATE, is_scale,
};
use crate::convention::{Tree, ancestors};

/// What netCDF keeps for itself. xarray takes the last for a setting of the writer.
const HIDDEN: [&str; 5] = [
    netcdf::PROPERTIES,
    netcdf::DIMENSION_ID,
    "_Netcdf4Coordinates",
    netcdf::CLASSIC,
    "least_significant_digit",
];

/// For each axis of an array, the path of its dimension scale.
type Scales = Vec<Option<String>>;

fn scales_of(node: &Node, array: &ArrayMeta, job: &mut Job) -> Scales {
    let Some(AttributeValue::Typed {
        values: Values::Each(lists),
        ..
    }) = node.attribute(DIMENSION_LIST)
    else {
        let named = |name: &String| {
            ancestors(&node.path)
                .map(|group| child(group, name))
                .find(|path| is_scale(&job.tree, path))
        };
        let own = is_scale(&job.tree, &node.path).then(|| node.path.clone());
        let of_axis = |axis: usize| {
            if axis == 0 {
                own.clone()
            } else {
                own.as_ref().and(named(array.axes.get(axis)?))
            }
        };
        return (0..array.shape.len()).map(of_axis).collect();
    };
    let is_in_scope = |scale: &str| ancestors(&node.path).any(|group| group == split(scale).0);
    let of_axis = |axis: usize| match lists.get(axis) {
        Some(Value::Items(scales)) => match &scales[..] {
            [] => None,
            [Value::Reference(scale, _)] if is_in_scope(scale) => Some(scale.clone()),
            _ => {
                let why = "has several dimension scales, or one in another branch, and a name cannot stand for those";
                job.refuse(&node.path, format!("{why}, on axis {axis}"));
                None
            }
        },
        _ => None,
    };
    (0..array.shape.len()).map(of_axis).collect()
}

/// Turns dimension scales into names of axes, and a netCDF file's arrays into the variables that xarray sees.
/// It returns whether the file is netCDF.
pub(super) fn translate(entries: &mut Vec<Entry>, job: &mut Job) -> bool {
    entries.retain(|entry| !netcdf::is_bare_dimension(&job.tree, &entry.node.path));
    let scales: Vec<Scales> = (entries.iter())
        .map(|entry| {
            entry
                .node
                .array()
                .map(|array| scales_of(&entry.node, array, job))
                .unwrap_or_default()
        })
        .collect();
    let mut axes = scales.iter().flatten();
    let is_netcdf = axes.clone().next().is_some() && axes.all(Option::is_some)
        || entries.iter().any(|entry| {
            HIDDEN[..4]
                .iter()
                .any(|name| entry.node.attribute(name).is_some())
        });
    for (entry, scales) in entries.iter_mut().zip(&scales) {
        name_axes(entry, scales, is_netcdf, job);
    }
    if !is_netcdf {
        return false;
    }
    let dimensions: BTreeSet<&String> = scales.iter().flatten().flatten().collect();
    let unlimited: BTreeSet<&String> = dimensions
        .iter()
        .copied()
        .filter(|path| is_unlimited(path, job))
        .collect();
    let mut details = Details {
        classic: job.tree.json("", netcdf::CLASSIC).is_some(),
        ..Details::default()
    };
    details.no_dimensions = dimensions.is_empty();
    let times = dimensions
        .iter()
        .filter(|path| is_time_axis(path, job.tree.text(path, "units").as_deref()));
    if !times.eq(&unlimited) {
        details.unlimited = unlimited.iter().map(|&path| path.clone()).collect();
    }
    pad_records(entries, &scales, &unlimited);
    name_other_axes(entries);
    for (entry, scales) in entries.iter_mut().zip(&scales) {
        let can_grow = unlimited.is_empty()
            || scales
                .iter()
                .flatten()
                .any(|scale| unlimited.contains(scale));
        let enum_type = entry
            .node
            .array()
            .and_then(|array| named_enum(&entry.node.path, array, job));
        as_netcdf_shows(entry, can_grow, job);
        details
            .enum_types
            .extend(enum_type.map(|path| (entry.node.path.clone(), path)));
        note_attribute_types(&entry.node, &mut details);
    }
    details.store(entries);
    join_characters(entries);
    // A type that an array has is spelled out in the array's own metadata.
    let used: Vec<&DataType> = job
        .source
        .meta()
        .arrays()
        .map(|(_, array)| &array.data_type)
        .collect();
    entries.retain(|Entry { node, .. }| {
        !matches!(&node.kind, NodeKind::NamedType(it) if node.attributes.is_empty() && used.contains(&it))
    });
    true
}

fn is_unlimited(scale: &str, job: &Job) -> bool {
    let most = job
        .tree
        .node(scale)
        .and_then(|scale| scale.array()?.max_shape.as_ref());
    most.is_some_and(|most| most.first() == Some(&u64::MAX))
}

/// The path of the named type that an enum variable has.
fn named_enum(path: &str, array: &ArrayMeta, job: &Job) -> Option<String> {
    let DataType::Enum(..) = array.data_type else {
        return None;
    };
    let mut in_scope = ancestors(path).flat_map(|group| job.tree.members(group));
    let named = in_scope
        .find(|node| matches!(&node.kind, NodeKind::NamedType(it) if *it == array.data_type))?;
    Some(named.path.clone())
}

/// Names an array's axes, and removes the attributes that the names replace.
fn name_axes(entry: &mut Entry, scales: &Scales, is_netcdf: bool, job: &Job) {
    let path = entry.node.path.clone();
    let Some(array) = entry.array_mut() else {
        return;
    };
    for (name, scale) in array.axes.iter_mut().zip(scales) {
        if let Some(scale) = scale {
            split(scale).1.clone_into(name);
        }
    }
    let axes = array.axes.clone();
    entry.is_variable = is_netcdf || !axes.is_empty() && axes.iter().all(|name| !name.is_empty());
    entry.take(DIMENSION_LIST);
    if job
        .tree
        .json(&path, DIMENSION_LABELS)
        .is_some_and(|labels| {
            labels == Json::from(&axes[..]) || matches!(&axes[..], [only] if labels == *only)
        })
    {
        entry.take(DIMENSION_LABELS);
    }
    if is_scale(&job.tree, &path) {
        entry.take("CLASS");
        entry.take(netcdf::REFERENCE_LIST);
        if job
            .tree
            .text(&path, "NAME")
            .is_some_and(|name| name.is_empty() || name == split(&path).1)
        {
            entry.take("NAME");
        }
    }
}

/// An unlimited axis is as long as its longest variable, and netCDF pads the others when it reads them.
fn pad_records(entries: &mut [Entry], scales: &[Scales], unlimited: &BTreeSet<&String>) {
    let mut longest = HashMap::<&String, u64>::new();
    for (entry, scales) in entries.iter().zip(scales) {
        for (scale, &length) in scales
            .iter()
            .zip(entry.node.array().iter().flat_map(|array| &array.shape))
        {
            if let Some(scale) = scale.as_ref().filter(|scale| unlimited.contains(scale)) {
                longest
                    .entry(scale)
                    .and_modify(|most| *most = length.max(*most))
                    .or_insert(length);
            }
        }
    }
    for (entry, scales) in entries.iter_mut().zip(scales) {
        let Some((array, origin)) = entry.with_origin() else {
            continue;
        };
        // In no-fill mode HDF5 has no fill value. netCDF then pads with its default, whatever `_FillValue` says.
        if let (None, DataType::Number(dtype, _) | DataType::Enum(dtype, ..)) =
            (&array.fill, &array.data_type)
        {
            origin.padding = Some(Value::Bytes(netcdf::default_fill(*dtype)));
        }
        for (length, scale) in array.shape.iter_mut().zip(scales) {
            *length = scale
                .as_ref()
                .and_then(|scale| longest.get(scale))
                .copied()
                .unwrap_or(*length);
        }
    }
}

/// xarray opens no group in which an axis lacks a name, so those get one for each length, as in netCDF.
fn name_other_axes(entries: &mut [Entry]) {
    let mut numbers = HashMap::new();
    for array in entries.iter_mut().filter_map(Entry::array_mut) {
        array.axes.resize(array.shape.len(), String::new());
        for (axis, name) in array
            .axes
            .iter_mut()
            .enumerate()
            .filter(|(_, name)| name.is_empty())
        {
            let length = array.shape[axis];
            let (earlier, next) = (
                array.shape[..axis]
                    .iter()
                    .filter(|&&other| other == length)
                    .count(),
                numbers.len(),
            );
            *name = format!(
                "phony_dim_{}",
                numbers.entry((length, earlier)).or_insert(next)
            );
        }
    }
}

/// Gives a node the name, the attributes and the type that xarray gets from netCDF.
/// `can_grow` says whether values may be appended to it.
fn as_netcdf_shows(entry: &mut Entry, can_grow: bool, job: &mut Job) {
    let is_array = entry.node.array().is_some();
    entry
        .node
        .attributes
        .retain(|attribute| !HIDDEN[..4 + usize::from(is_array)].contains(&&*attribute.name));
    for attribute in &mut entry.node.attributes {
        let AttributeValue::Typed {
            data_type, shape, ..
        } = &mut attribute.value
        else {
            continue;
        };
        if let DataType::Enum(dtype, order, _) = *data_type {
            *data_type = DataType::Number(dtype, order);
        }
        match shape.as_deref() {
            Some([1]) => *shape = Some(Dims::new()),
            None if data_type.number().is_some() => {
                attribute.value = AttributeValue::Json(Json::Array(Vec::new()))
            }
            None => attribute.value = AttributeValue::Json("".into()),
            _ => {}
        }
    }
    let is_flags = job
        .tree
        .text(&entry.node.path, "dtype")
        .is_some_and(|name| name == "bool")
        && entry.node.attribute(FILL_VALUE).is_none();
    let Some(array) = entry.array_mut() else {
        return;
    };
    match array.data_type.clone() {
        DataType::Number(Dtype::I8, _) if is_flags => {
            array.data_type = DataType::Bool;
            entry.take("dtype");
        }
        DataType::Enum(dtype, order, names) => {
            array.data_type = DataType::Number(dtype, order);
            let number = |value: i128| {
                i64::try_from(value).map_or_else(|_| Json::from(value as u64), Json::from)
            };
            let names = names.into_iter().map(|(name, value)| (name, number(value)));
            entry.add_json(ENUM_NAMES, Json::Object(names.collect()), job);
        }
        // A fixed size would cut longer strings that are appended.
        DataType::Text(_) | DataType::FixedText(_, 2..) if can_grow => {
            array.data_type = DataType::Text(Charset::Utf8)
        }
        // To append a file's records, xarray wants its other strings in the very type that it read them in.
        DataType::Text(_) | DataType::FixedText(_, 2..) => array.data_type = UNMEASURED,
        _ => {}
    }
    let (group, name) = split(&entry.node.path);
    if let Some(name) = name.strip_prefix(NOT_A_COORDINATE) {
        entry.node.path = child(group, name);
    }
}

/// Makes one text of the characters along an axis that nothing but such texts has.
fn join_characters(entries: &mut [Entry]) {
    let is_character = |array: &ArrayMeta| {
        matches!(
            array.data_type,
            DataType::FixedText(Charset::Bytes | Charset::Utf8, 1)
        )
    };
    let mut kept: HashSet<String> = entries
        .iter()
        .map(|entry| entry.node.path.clone())
        .collect();
    for Entry { node, .. } in entries.iter() {
        let Some(array) = node.array() else { continue };
        let others = &array.axes[..array
            .axes
            .len()
            .saturating_sub(usize::from(is_character(array)))];
        kept.extend(others.iter().map(|name| child(split(&node.path).0, name)));
    }
    for entry in entries {
        let group = split(&entry.node.path).0.to_owned();
        let Some((array, origin)) = entry.with_origin().filter(|(array, _)| is_character(array))
        else {
            continue;
        };
        // Texts of one character would be joined again, along the next axis, when xarray reads them.
        let Some((&length @ 2.., name)) = array.shape.last().zip(array.axes.last()) else {
            continue;
        };
        if !kept.contains(&child(&group, name)) {
            array.shape.pop();
            array.axes.pop();
            array.layout.chunks.as_mut().and_then(Dims::pop);
            (array.data_type, array.fill, origin.view) = (
                DataType::FixedText(Charset::Bytes, length),
                None,
                View::Joined,
            );
        }
    }
}
