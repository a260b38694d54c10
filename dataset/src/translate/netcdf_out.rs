//! Names of axes in HDF5: xarray's variables become netCDF-4, and other arrays get labels.

use std::collections::{HashMap, HashSet};

use chunkbench_model::codec::Codec;
use chunkbench_model::data_type::{ByteOrder, Charset, DataType, Value, Values};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, Node, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::{child, split};
use serde_json::Value as Json;
use smallvec::smallvec;

use super::entry::{Entry, Job};
use super::netcdf_details::{Details, is_time_axis};
use super::netcdf_types::{is_classic, restore_enums, type_attributes};
use super::origin::{Origin, View};
use super::recode::{self, is_text};
use super::xarray::value_of;
use crate::convention::netcdf::{
    BARE_DIMENSION, CLASSIC, DIMENSION_ID, DIMENSION_LABELS, DIMENSION_LIST, FILL_VALUE,
    NOT_A_COORDINATE, PROPERTIES, REFERENCE_LIST, SCALE_CLASS, default_fill,
};
use crate::convention::{Tree, ancestors, anndata};

/// What a file says about its writer, in netCDF's form.
const PROVENANCE: &str = "version=2,writer=chunkbench";

/// One of netCDF's dimensions.
struct Dimension {
    length: u64,
    /// The arrays that have it, each with the number of that axis.
    users: Vec<(String, u32)>,
}

/// Text as netCDF's tools write it, with room for the zero that ends it.
fn characters(text: &str) -> AttributeValue {
    let (charset, bytes) = (
        if text.is_ascii() {
            Charset::Bytes
        } else {
            Charset::Utf8
        },
        [text.as_bytes(), &[0]].concat(),
    );
    let data_type = DataType::FixedText(charset, bytes.len() as u64);
    AttributeValue::Typed {
        data_type,
        shape: Some(Dims::new()),
        values: Values::Packed(bytes),
    }
}

fn integer(number: i32) -> AttributeValue {
    let values = Values::Packed(number.to_le_bytes().into());
    AttributeValue::Typed {
        data_type: Dtype::I32.into(),
        shape: Some(Dims::new()),
        values,
    }
}

fn list(data_type: DataType, values: Vec<Value>) -> AttributeValue {
    AttributeValue::Typed {
        data_type,
        shape: Some(smallvec![values.len() as u64]),
        values: Values::Each(values),
    }
}

pub(super) fn translate(entries: &mut Vec<Entry>, job: &mut Job) {
    let details = Details::take(entries);
    let has_axes = entries.iter().any(|entry| {
        entry
            .node
            .array()
            .is_some_and(|array| !array.shape.is_empty())
    });
    let was_netcdf = details.no_dimensions && !has_axes;
    if !was_netcdf && !entries.iter().any(|entry| entry.is_variable) {
        return plain_arrays(entries, job);
    }
    restore_enums(entries, &details);
    for entry in entries.iter_mut() {
        variable(entry, job);
        attributes(entry, job);
        type_attributes(&mut entry.node, &details);
    }
    let has_classic_types = entries.iter().all(|entry| is_classic(&entry.node));
    let dimensions = attach(entries, &details, job);
    add_bare_dimensions(entries, &dimensions);
    let mut unlimited = choose_unlimited(&dimensions, &details, job);
    // The classic model has one unlimited dimension, which comes first in its variables.
    if details.classic && has_classic_types {
        unlimited.retain(|path| dimensions[path].users.iter().all(|&(_, axis)| axis == 0));
        unlimited.truncate(1);
        entries[0].add(CLASSIC, integer(1), job);
    }
    make_unlimited(entries, &dimensions, &unlimited);
    make_scales(entries, dimensions, job);
    entries[0].take(PROPERTIES);
    entries[0].add(PROPERTIES, characters(PROVENANCE), job);
}

/// Arrays that are no variables get labels on their axes, and can grow as they could in Zarr.
fn plain_arrays(entries: &mut [Entry], job: &mut Job) {
    let is_anndata = anndata::is_object(&job.tree, "");
    for entry in entries {
        let Some(array) = entry.array_mut() else {
            continue;
        };
        if !is_anndata && !array.shape.is_empty() && array.max_shape.is_none() {
            array.max_shape = Some(Dims::from_elem(u64::MAX, array.shape.len()));
        }
        let axes = array.axes.clone();
        if !axes.is_empty() {
            entry.add_json(DIMENSION_LABELS, axes, job);
        }
    }
}

/// Adds an array without values for each dimension that has no coordinate.
fn add_bare_dimensions(entries: &mut Vec<Entry>, dimensions: &HashMap<String, Dimension>) {
    let Some(layout) = entries
        .iter()
        .find_map(|entry| Some(entry.node.array()?.layout.clone()))
    else {
        return;
    };
    let paths: HashSet<&String> = entries.iter().map(|entry| &entry.node.path).collect();
    let mut bare: Vec<_> = dimensions
        .iter()
        .filter(|(path, _)| !paths.contains(path))
        .collect();
    bare.sort_by_key(|&(path, _)| path);
    for (path, dimension) in bare {
        let array = ArrayMeta {
            shape: smallvec![dimension.length],
            max_shape: None,
            axes: vec![split(path).1.to_owned()],
            data_type: DataType::Number(Dtype::F32, ByteOrder::Big),
            fill: None,
            layout: Layout {
                chunks: None,
                codec: Codec::default(),
                ..layout.clone()
            },
        };
        let kind = NodeKind::Array(array.into());
        let mut entry = Entry::new(&Node {
            path: path.clone(),
            attributes: Vec::new(),
            kind,
        });
        entry
            .origin
            .iter_mut()
            .for_each(|origin| origin.view = View::Nothing);
        entries.push(entry);
    }
}

/// The dimensions that were unlimited in netCDF, or else those of time. In netCDF, an empty one is always unlimited.
fn choose_unlimited(
    dimensions: &HashMap<String, Dimension>,
    details: &Details,
    job: &Job,
) -> Vec<String> {
    let is_chosen = |path: &String| {
        if details.unlimited.is_empty() {
            is_time_axis(path, job.tree.text(path, "units").as_deref())
        } else {
            // A dimension without a coordinate may have moved down to the group that uses it.
            ancestors(path).any(|group| details.unlimited.contains(&child(group, split(path).1)))
        }
    };
    let chosen = dimensions
        .iter()
        .filter(|(path, dimension)| dimension.length == 0 || is_chosen(path));
    let mut paths: Vec<String> = chosen.map(|(path, _)| path.clone()).collect();
    paths.sort();
    paths
}

/// Lets these dimensions grow, and all variables along them.
fn make_unlimited(
    entries: &mut [Entry],
    dimensions: &HashMap<String, Dimension>,
    unlimited: &[String],
) {
    let mut growing = HashMap::<&String, Vec<usize>>::new();
    for path in unlimited {
        growing.entry(path).or_default().push(0);
        for (user, axis) in &dimensions[path].users {
            growing.entry(user).or_default().push(*axis as usize);
        }
    }
    for entry in entries {
        let Some(axes) = growing.get(&entry.node.path) else {
            continue;
        };
        let has_mask = entry.node.attribute(FILL_VALUE).is_some();
        let Some((array, origin)) = entry.with_origin() else {
            continue;
        };
        let mut most = array.shape.clone();
        for &axis in axes {
            most[axis] = u64::MAX;
        }
        array.max_shape = Some(most);
        array
            .layout
            .chunks
            .get_or_insert_with(|| Dims::from_elem(1, array.shape.len()));
        // Records that an append leaves out must read as missing, and not as zero.
        let is_zero = recode::fill_or_zero(array) == recode::zero(&array.data_type);
        if let Some(dtype) = array
            .data_type
            .number()
            .filter(|_| is_zero && !has_mask && origin.has_values())
        {
            array.fill = Some(Value::Bytes(default_fill(dtype)));
        }
    }
}

/// Turns the array of each dimension into a dimension scale.
fn make_scales(entries: &mut [Entry], mut dimensions: HashMap<String, Dimension>, job: &mut Job) {
    let mut number = 0;
    for entry in entries {
        let Some(dimension) = dimensions.remove(&entry.node.path) else {
            continue;
        };
        let name = if entry.origin.as_ref().is_some_and(Origin::has_values) {
            split(&entry.node.path).1.to_owned()
        } else {
            format!(
                "{BARE_DIMENSION} but not a netCDF variable.{:10}",
                dimension.length
            )
        };
        make_scale(entry, &name, number, dimension, job);
        number += 1;
    }
}

/// Gives a variable one of netCDF's types, and its `_FillValue`.
fn variable(entry: &mut Entry, job: &mut Job) {
    let (mask, path) = (entry.mask.take(), entry.node.path.clone());
    let Some((array, origin)) = entry.with_origin() else {
        return;
    };
    let value = mask.and_then(|mask| value_of(&mask, &array.data_type));
    match array.data_type {
        DataType::Number(dtype, _) if dtype != Dtype::F16 => {}
        DataType::FixedText(Charset::Bytes, length @ 2..) => {
            // An empty text is the only mask that one character can stand for.
            if value
                .as_ref()
                .is_some_and(|value| *value != recode::zero(&array.data_type))
            {
                job.refuse(
                    &path,
                    format!("has a {FILL_VALUE} of several characters, which netCDF cannot hold"),
                );
            }
            array.shape.push(length);
            array.axes.push(format!("string{length}"));
            array
                .layout
                .chunks
                .iter_mut()
                .for_each(|chunks| chunks.push(length));
            (array.data_type, array.fill, origin.view) = (
                DataType::FixedText(Charset::Bytes, 1),
                None,
                View::Inside(0),
            );
        }
        DataType::FixedText(Charset::Bytes, _) | DataType::Bool | DataType::Enum(..) => {}
        _ if is_text(&array.data_type) => array.data_type = DataType::Text(Charset::Utf8),
        _ => return job.refuse(&path, "is a variable of a type that netCDF lacks"),
    }
    // xarray would turn a masked value into `True`, so booleans with a mask stay plain integers.
    let is_flags = array.data_type == DataType::Bool && value.is_none();
    if array.data_type == DataType::Bool {
        array.data_type = Dtype::I8.into();
    }
    let data_type = array.data_type.clone();
    if let Some(value) = value {
        // netCDF expects the two to be the same.
        array.fill = Some(value.clone()).filter(|_| origin.view == View::Whole);
        let values = match recode::value(value, &origin.array.data_type, &data_type) {
            Value::Bytes(bytes) if data_type.packed_size().is_some() => Values::Packed(bytes),
            value => Values::Each(vec![value]),
        };
        let shape = Some(if matches!(data_type, DataType::FixedText(..)) {
            Dims::new()
        } else {
            smallvec![1]
        });
        entry.add(
            FILL_VALUE,
            AttributeValue::Typed {
                data_type,
                shape,
                values,
            },
            job,
        );
    }
    if is_flags {
        entry.add_json("dtype", "bool", job);
    }
}

fn attributes(Entry { node, .. }: &mut Entry, job: &mut Job) {
    for attribute in &mut node.attributes {
        let AttributeValue::Json(json) = &attribute.value else {
            continue;
        };
        let items = json
            .as_array()
            .map_or(std::slice::from_ref(json), Vec::as_slice);
        if items
            .iter()
            .any(|item| item.is_boolean() || item.is_array())
        {
            let what = "a boolean or nested lists, which netCDF cannot hold";
            job.refuse(
                &node.path,
                format!("has the attribute {} with {what}", attribute.name),
            );
        } else if let Json::String(text) = json
            && !text.contains('\0')
        {
            attribute.value = characters(text);
        }
    }
}

/// Finds the dimension of each axis, and lists it on the variable. It returns them by their paths.
fn attach(entries: &mut [Entry], details: &Details, job: &mut Job) -> HashMap<String, Dimension> {
    let is_coordinate = |node: &Node| {
        node.array()
            .is_some_and(|array| array.axes == [split(&node.path).1])
    };
    let mut dimensions = HashMap::new();
    for Entry { node, .. } in entries.iter().filter(|entry| is_coordinate(&entry.node)) {
        let length = node.array().map_or(0, |array| array.shape[0]);
        dimensions.insert(
            node.path.clone(),
            Dimension {
                length,
                users: Vec::new(),
            },
        );
    }
    // A group shares the dimensions of the groups above it, so those come first.
    let mut others: Vec<&mut Entry> = entries
        .iter_mut()
        .filter(|entry| !is_coordinate(&entry.node))
        .collect();
    others.sort_by_key(|entry| entry.node.path.matches('/').count());
    let axes_of = |entry: &Entry| -> Vec<(String, u64)> {
        entry
            .node
            .array()
            .iter()
            .flat_map(|array| array.axes.iter().cloned().zip(array.shape.clone()))
            .collect()
    };
    let mut scales: Vec<Vec<String>> = Vec::new();
    for entry in &others {
        let path = &entry.node.path;
        let mut find = |(name, length): (String, u64)| {
            let is_known = |scale: &String| {
                dimensions.contains_key(scale) || details.dimensions.contains(scale)
            };
            let nearest = ancestors(path)
                .map(|group| child(group, &name))
                .find(is_known);
            let scale = nearest.filter(|scale| {
                dimensions
                    .get(scale)
                    .is_none_or(|known| known.length == length)
            });
            let scale = scale.unwrap_or_else(|| child(split(path).0, &name));
            let own = dimensions.entry(scale.clone()).or_insert(Dimension {
                length,
                users: Vec::new(),
            });
            if own.length != length || name.contains('/') {
                job.refuse(
                    path,
                    format!("has an axis {name} whose length differs in its group, or whose name has a /"),
                );
            }
            scale
        };
        scales.push(axes_of(entry).into_iter().map(&mut find).collect());
    }
    for (entry, scales) in others.into_iter().zip(scales) {
        if dimensions.contains_key(&entry.node.path) {
            let (group, name) = split(&entry.node.path);
            if entry.node.array().is_none() {
                job.refuse(
                    &entry.node.path,
                    "is a group with the name of an axis, which netCDF cannot hold",
                );
            }
            entry.node.path = child(group, &format!("{NOT_A_COORDINATE}{name}"));
        }
        for (axis, scale) in (0..).zip(&scales) {
            dimensions
                .entry(scale.clone())
                .and_modify(|it| it.users.push((entry.node.path.clone(), axis)));
        }
        if !scales.is_empty() {
            let lists = scales
                .into_iter()
                .map(|scale| Value::Items(vec![Value::Reference(scale, None)]));
            entry.add(
                DIMENSION_LIST,
                list(
                    DataType::List(Box::new(DataType::Reference)),
                    lists.collect(),
                ),
                job,
            );
        }
    }
    dimensions
}

fn make_scale(
    entry: &mut Entry,
    name: &str,
    number: i32,
    Dimension { users, .. }: Dimension,
    job: &mut Job,
) {
    entry.add("CLASS", characters(SCALE_CLASS), job);
    entry.add("NAME", characters(name), job);
    entry.add(DIMENSION_ID, integer(number), job);
    if !users.is_empty() {
        let fields = vec![
            ("dataset".into(), DataType::Reference),
            ("dimension".into(), Dtype::U32.into()),
        ];
        let user = |(path, axis): (String, u32)| {
            Value::Items(vec![
                Value::Reference(path, None),
                Value::Bytes(axis.to_le_bytes().into()),
            ])
        };
        entry.add(
            REFERENCE_LIST,
            list(
                DataType::Compound(fields),
                users.into_iter().map(user).collect(),
            ),
            job,
        );
    }
}
