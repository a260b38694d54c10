//! Reads netCDF-4 out of an HDF5 file, for a translation to Zarr. Afterwards the nodes are the
//! variables that xarray sees.
//!
//! netCDF stores each axis as a dimension scale: an array that other arrays refer to. Zarr has only
//! names for axes. An unlimited axis is one that can grow, and a record is one step along it.
//!
//! A draft is a copy of a node, which each step of the translation edits. A variable is an array
//! with named axes, as xarray reads it. The details are netCDF's facts that Zarr has no place for,
//! which are kept in an attribute of the root. A bare dimension is a scale with a length and no
//! values.
//!
//! An array's *origin* says from which stored array its values are read, and how they are reshaped
//! or padded. To *refuse* something is to record that it has no translation, which makes the
//! translation fail at its end.

use std::collections::{BTreeSet, HashMap, HashSet};

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, Node, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::{child, split};
use serde_json::Value as Json;

use super::draft::{Draft, Translation};
use super::netcdf_details::{ENUM_NAMES, NetcdfDetails, is_time_axis};
use super::netcdf_types::note_attribute_types;
use super::origin::Reshape;
use super::texts::UNMEASURED;
use crate::convention::netcdf::{
    self, DIMENSION_LABELS, DIMENSION_LIST, FILL_VALUE, NOT_A_COORDINATE, is_scale,
};
use crate::convention::{Tree, ancestors};

/// The attributes that netCDF keeps for itself, and hides from its readers.
const HIDDEN: [&str; 4] = [
    netcdf::PROPERTIES,
    netcdf::DIMENSION_ID,
    "_Netcdf4Coordinates",
    netcdf::CLASSIC,
];
/// An attribute of arrays that xarray does not show among the attributes, because xarray takes it
/// for a setting of the writer.
const WRITER_SETTING: &str = "least_significant_digit";

/// Returns the path of the dimension scale of each of a node's axes, with `None` for an axis that
/// has no scale. The list is empty unless the node is an array.
///
/// An axis is refused if it has several scales, or a scale outside the array's own group and the
/// groups above. A name in Zarr could not stand for those.
fn scales_of(node: &Node, translation: &mut Translation) -> Vec<Option<String>> {
    let Some(array) = node.array() else {
        return Vec::new();
    };
    let Some(AttributeValue::Typed {
        values: Values::Each(lists),
        ..
    }) = node.attribute(DIMENSION_LIST)
    else {
        // The array lists no scales. HDF5 forbids that list on an array that is itself a scale.
        // Such an array is the scale of its own first axis, and the scales of any further axes are
        // found by their names.
        let mut scales = vec![None; array.shape.len()];
        if !is_scale(&translation.tree, &node.path) {
            return scales;
        }
        for (axis, scale) in scales.iter_mut().enumerate() {
            if axis == 0 {
                *scale = Some(node.path.clone());
            } else if let Some(name) = array.axes.get(axis) {
                *scale = ancestors(&node.path)
                    .map(|group| child(group, name))
                    .find(|path| is_scale(&translation.tree, path));
            }
        }
        return scales;
    };
    let is_in_scope = |scale: &str| ancestors(&node.path).any(|group| group == split(scale).0);
    let of_axis = |axis: usize| match lists.get(axis) {
        Some(Value::Items(scales)) => match &scales[..] {
            [] => None,
            [Value::Reference(scale, _)] if is_in_scope(scale) => Some(scale.clone()),
            _ => {
                let why = "has several dimension scales, or one in another branch, and a name \
                           cannot stand for those";
                translation.refuse(&node.path, format!("{why}, on axis {axis}"));
                None
            }
        },
        _ => None,
    };
    (0..array.shape.len()).map(of_axis).collect()
}

/// Turns dimension scales into names of axes, and returns whether the file is netCDF. It counts as
/// netCDF if every axis has a scale, or if any node has one of netCDF's hidden attributes.
///
/// A netCDF file's arrays also become the variables that xarray sees: short ones are padded, types
/// and attributes are converted, and characters are joined into texts. The details are stored in
/// the root. Bare dimensions are dropped, and so are the named types that arrays use.
pub(super) fn translate(drafts: &mut Vec<Draft>, translation: &mut Translation) -> bool {
    drafts.retain(|draft| !netcdf::is_bare_dimension(&translation.tree, &draft.node.path));
    let scales: Vec<_> = drafts
        .iter()
        .map(|draft| scales_of(&draft.node, translation))
        .collect();
    let has_axes = scales.iter().any(|of_array| !of_array.is_empty());
    let all_axes_have_scales = scales.iter().flatten().all(Option::is_some);
    let has_hidden = |draft: &Draft| {
        HIDDEN
            .iter()
            .any(|name| draft.node.attribute(name).is_some())
    };
    let is_netcdf = (has_axes && all_axes_have_scales) || drafts.iter().any(has_hidden);
    for (draft, scales) in drafts.iter_mut().zip(&scales) {
        name_axes(draft, scales, is_netcdf, translation);
    }
    if !is_netcdf {
        return false;
    }
    let dimensions: BTreeSet<&String> = scales.iter().flatten().flatten().collect();
    // The dimensions that can grow without limit.
    let mut unlimited = BTreeSet::new();
    for &path in &dimensions {
        let scale = translation.tree.node(path).and_then(Node::array);
        let max_shape = scale.and_then(|scale| scale.max_shape.as_ref());
        if max_shape.is_some_and(|most| most.first() == Some(&u64::MAX)) {
            unlimited.insert(path);
        }
    }
    let mut details = NetcdfDetails {
        classic: translation.tree.json("", netcdf::CLASSIC).is_some(),
        no_dimensions: dimensions.is_empty(),
        ..NetcdfDetails::default()
    };
    let times = dimensions
        .iter()
        .filter(|path| is_time_axis(path, translation.tree.text(path, "units").as_deref()));
    // On the way back to netCDF, the axes of time become unlimited by default. So the unlimited
    // axes are recorded only if they are different ones.
    if !times.eq(&unlimited) {
        details.unlimited = unlimited.iter().map(|&path| path.clone()).collect();
    }
    pad_records(drafts, &scales, &unlimited);
    name_other_axes(drafts);
    for (draft, scales) in drafts.iter_mut().zip(&scales) {
        // If the file has no unlimited axis, it does not show along which axis values might be
        // appended, so every variable counts as one that can grow.
        let can_grow = unlimited.is_empty()
            || scales
                .iter()
                .flatten()
                .any(|scale| unlimited.contains(scale));
        let enum_type = named_enum(&draft.node, translation);
        convert_attributes(&mut draft.node);
        convert_array(draft, can_grow, translation);
        if let Some(path) = enum_type {
            details.enum_types.insert(draft.node.path.clone(), path);
        }
        note_attribute_types(&draft.node, &mut details);
    }
    details.store(drafts);
    join_characters(drafts);
    // Zarr has no named types. One that an array uses can be dropped, since the array's own
    // metadata spells the type out. One that is unused, or has attributes, would be lost, so it is
    // kept.
    let used: Vec<&DataType> = translation
        .source
        .meta()
        .arrays()
        .map(|(_, array)| &array.data_type)
        .collect();
    drafts.retain(|Draft { node, .. }| match &node.kind {
        NodeKind::NamedType(named) => !node.attributes.is_empty() || !used.contains(&named),
        _ => true,
    });
    true
}

/// Returns the path of a variable's named type, if the variable is an enum.
fn named_enum(variable: &Node, translation: &Translation) -> Option<String> {
    let data_type = &variable.array()?.data_type;
    let DataType::Enum(..) = data_type else {
        return None;
    };
    let mut in_scope = ancestors(&variable.path).flat_map(|group| translation.tree.members(group));
    let named = in_scope
        .find(|node| matches!(&node.kind, NodeKind::NamedType(named) if named == data_type))?;
    Some(named.path.clone())
}

/// Names an array's axes after their scales, and marks the array as a variable if the file is
/// netCDF or all its axes have names. It also removes the HDF5 attributes that the names replace.
/// `scales` has the path of each axis's dimension scale.
fn name_axes(
    draft: &mut Draft,
    scales: &[Option<String>],
    is_netcdf: bool,
    translation: &Translation,
) {
    let path = draft.node.path.clone();
    let Some(array) = draft.array_mut() else {
        return;
    };
    for (name, scale) in array.axes.iter_mut().zip(scales) {
        if let Some(scale) = scale {
            split(scale).1.clone_into(name);
        }
    }
    let axes = array.axes.clone();
    let all_are_named = !axes.is_empty() && axes.iter().all(|name| !name.is_empty());
    draft.is_variable = is_netcdf || all_are_named;
    draft.take(DIMENSION_LIST);
    if let Some(labels) = translation.tree.json(&path, DIMENSION_LABELS) {
        let repeats_names =
            labels == Json::from(&axes[..]) || matches!(&axes[..], [only] if labels == *only);
        if repeats_names {
            draft.take(DIMENSION_LABELS);
        }
    }
    if is_scale(&translation.tree, &path) {
        draft.take("CLASS");
        draft.take(netcdf::REFERENCE_LIST);
        if let Some(name) = translation.tree.text(&path, "NAME")
            && (name.is_empty() || name == split(&path).1)
        {
            draft.take("NAME");
        }
    }
}

/// Lengthens all variables along an unlimited axis to the longest one. netCDF pads the shorter ones
/// when it reads them. `scales` has what [`scales_of`] found for each draft.
fn pad_records(
    drafts: &mut [Draft],
    scales: &[Vec<Option<String>>],
    unlimited: &BTreeSet<&String>,
) {
    let mut longest = HashMap::<&String, u64>::new();
    for (draft, scales) in drafts.iter().zip(scales) {
        let Some(array) = draft.node.array() else {
            continue;
        };
        for (scale, &length) in scales.iter().zip(&array.shape) {
            if let Some(scale) = scale
                && unlimited.contains(scale)
            {
                let most = longest.entry(scale).or_default();
                *most = length.max(*most);
            }
        }
    }
    for (draft, scales) in drafts.iter_mut().zip(scales) {
        let Some((array, origin)) = draft.array_and_origin() else {
            continue;
        };
        // In no-fill mode HDF5 has no fill value. netCDF then pads with its default, whatever
        // `_FillValue` says.
        if array.fill.is_none()
            && let DataType::Number(dtype, _) | DataType::Enum(dtype, ..) = &array.data_type
        {
            origin.padding = Some(Value::from_bytes(&netcdf::default_fill_bytes(*dtype)));
        }
        for (length, scale) in array.shape.iter_mut().zip(scales) {
            if let Some(scale) = scale
                && let Some(&most) = longest.get(scale)
            {
                *length = most;
            }
        }
    }
}

/// Names the axes that still lack a name, since xarray opens no group with such an axis. As in
/// netCDF, they become `phony_dim_N`, with one number for each length.
fn name_other_axes(drafts: &mut [Draft]) {
    let mut numbers = HashMap::new();
    for array in drafts.iter_mut().filter_map(Draft::array_mut) {
        array.axes.resize(array.shape.len(), String::new());
        for (axis, name) in array.axes.iter_mut().enumerate() {
            if !name.is_empty() {
                continue;
            }
            let length = array.shape[axis];
            // Two axes of one array get different names, even if they have the same length.
            let earlier = array.shape[..axis]
                .iter()
                .filter(|&&other| other == length)
                .count();
            let next = numbers.len();
            let number = numbers.entry((length, earlier)).or_insert(next);
            *name = format!("phony_dim_{number}");
        }
    }
}

/// Gives a node's attributes the form in which xarray gets them from netCDF.
///
/// Hidden attributes are removed, an enum becomes its integer, and a list of one becomes a single
/// value. An attribute with no value becomes an empty list if its type is a number, and otherwise
/// an empty text.
fn convert_attributes(node: &mut Node) {
    let is_array = node.array().is_some();
    let is_hidden = |name: &str| HIDDEN.contains(&name) || (is_array && name == WRITER_SETTING);
    node.attributes
        .retain(|attribute| !is_hidden(&attribute.name));
    for attribute in &mut node.attributes {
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
                attribute.value = AttributeValue::Json(Json::Array(Vec::new()));
            }
            None => attribute.value = AttributeValue::Json("".into()),
            _ => {}
        }
    }
}

/// Gives an array the type and the name that xarray gets from netCDF. `can_grow` says whether
/// values may be appended to the array.
fn convert_array(draft: &mut Draft, can_grow: bool, translation: &mut Translation) {
    // xarray stores booleans as int8, with the attribute `dtype`.
    let is_boolean = translation
        .tree
        .text(&draft.node.path, "dtype")
        .is_some_and(|name| name == "bool")
        && draft.node.attribute(FILL_VALUE).is_none();
    let Some(array) = draft.array_mut() else {
        return;
    };
    match array.data_type.clone() {
        DataType::Number(Dtype::I8, _) if is_boolean => {
            array.data_type = DataType::Bool;
            draft.take("dtype");
        }
        DataType::Enum(dtype, order, names) => {
            array.data_type = DataType::Number(dtype, order);
            let number = |value: i128| {
                i64::try_from(value).map_or_else(|_| Json::from(value as u64), Json::from)
            };
            let names = names.into_iter().map(|(name, value)| (name, number(value)));
            draft.add_json(ENUM_NAMES, Json::Object(names.collect()), translation);
        }
        // Strings that may be appended to get a variable size, since a fixed size would cut longer
        // ones. A fixed text of 1 byte is a character and no string, hence `2..`.
        DataType::Text(_) | DataType::FixedText(_, 2..) if can_grow => {
            array.data_type = DataType::Text(Charset::Utf8);
        }
        // These strings lack the unlimited axis. xarray appends to a store only if they have the
        // type that it reads from netCDF, which is NumPy's `U`. Their size is measured later.
        DataType::Text(_) | DataType::FixedText(_, 2..) => array.data_type = UNMEASURED,
        _ => {}
    }
    let (group, name) = split(&draft.node.path);
    // netCDF stores a variable under this prefix if it has a dimension's name and is not that
    // dimension's coordinate. Readers see the name without the prefix.
    if let Some(name) = name.strip_prefix(NOT_A_COORDINATE) {
        draft.node.path = child(group, name);
    }
}

/// Turns arrays of characters into arrays of texts, as xarray does. For example, 10 x 8 characters
/// become 10 texts of 8 bytes. An array stays as it is if its last axis also has another use.
fn join_characters(drafts: &mut [Draft]) {
    let is_character = |array: &ArrayMeta| {
        matches!(
            array.data_type,
            DataType::FixedText(Charset::Bytes | Charset::Utf8, 1)
        )
    };
    // The paths of the axes that must stay: those with the name of a node, such as a coordinate,
    // and those that any array uses other than as the last axis of characters.
    let mut used_otherwise: HashSet<String> =
        drafts.iter().map(|draft| draft.node.path.clone()).collect();
    for Draft { node, .. } in drafts.iter() {
        let Some(array) = node.array() else { continue };
        let mut axes = &array.axes[..];
        if is_character(array) {
            axes.split_off_last();
        }
        used_otherwise.extend(axes.iter().map(|name| child(split(&node.path).0, name)));
    }
    for draft in drafts {
        let group = split(&draft.node.path).0.to_owned();
        let Some((array, origin)) = draft
            .array_and_origin()
            .filter(|(array, _)| is_character(array))
        else {
            continue;
        };
        // A last axis of length 1 is not joined. The result would again be an array of single
        // characters, which xarray would join a second time, along the next axis.
        let Some((&length @ 2.., name)) = array.shape.last().zip(array.axes.last()) else {
            continue;
        };
        if !used_otherwise.contains(&child(&group, name)) {
            array.shape.pop();
            array.axes.pop();
            if let Some(chunks) = &mut array.layout.chunks {
                chunks.pop();
            }
            array.data_type = DataType::FixedText(Charset::Bytes, length);
            array.fill = None;
            origin.reshape = Reshape::JoinedCharacters;
        }
    }
}
