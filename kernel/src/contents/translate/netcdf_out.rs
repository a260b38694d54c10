//! Names of axes in HDF5: xarray's variables become netCDF-4, and other arrays get labels.

use std::collections::HashMap;

use chunkbench_model::data_type::{ByteOrder, Charset, DataType, Value, Values};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, Node, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::Dims;
use serde_json::Value as Json;
use smallvec::smallvec;

use super::entry::{Entry, Job};
use super::origin::View;
use super::recode::{self, is_text};
use super::xarray::value_of;
use crate::convention::ancestors;
use crate::convention::netcdf::{
    BARE_DIMENSION, DIMENSION_LABELS, DIMENSION_LIST, FILL_VALUE, NOT_A_COORDINATE, REFERENCE_LIST, SCALE_CLASS,
};
use crate::store::{child, split};

/// One of netCDF's dimensions.
struct Dimension {
    length: u64,
    /// The arrays that have it, each with the number of that axis.
    users: Vec<(String, u32)>,
}

/// Text as netCDF's tools write it, with room for the zero that ends it.
fn characters(text: &str) -> AttributeValue {
    let (charset, bytes) =
        (if text.is_ascii() { Charset::Bytes } else { Charset::Utf8 }, [text.as_bytes(), &[0]].concat());
    let data_type = DataType::FixedText(charset, bytes.len() as u64);
    AttributeValue::Typed { data_type, shape: Some(Dims::new()), values: Values::Packed(bytes) }
}

fn list(data_type: DataType, values: Vec<Value>) -> AttributeValue {
    AttributeValue::Typed { data_type, shape: Some(smallvec![values.len() as u64]), values: Values::Each(values) }
}

pub(super) fn translate(entries: &mut Vec<Entry>, job: &mut Job) {
    if !entries.iter().any(|entry| entry.is_variable) {
        for entry in entries {
            let axes = entry.node.array().map(|array| array.axes.clone()).unwrap_or_default();
            if !axes.is_empty() {
                entry.add_json(DIMENSION_LABELS, axes, job);
            }
        }
        return;
    }
    for entry in entries.iter_mut() {
        variable(entry, job);
        attributes(entry, job);
    }
    let mut dimensions = attach(entries, job);
    // What is left after the coordinates has no values of its own.
    for entry in entries.iter_mut() {
        if let Some(dimension) = dimensions.remove(&entry.node.path) {
            let name = split(&entry.node.path).1.to_owned();
            make_scale(entry, &name, dimension, job);
        }
    }
    let mut bare: Vec<_> = dimensions.into_iter().collect();
    bare.sort_by(|a, b| a.0.cmp(&b.0));
    let Some(layout) = entries.iter().find_map(|entry| Some(entry.node.array()?.layout.clone())) else { return };
    for (path, dimension) in bare {
        let array = ArrayMeta {
            shape: smallvec![dimension.length],
            max_shape: None,
            axes: vec![split(&path).1.to_owned()],
            data_type: DataType::Number(Dtype::F32, ByteOrder::Big),
            fill: None,
            layout: Layout { chunks: None, ..layout.clone() },
        };
        let mut entry = Entry::new(&Node { path, attributes: Vec::new(), kind: NodeKind::Array(array.into()) });
        entry.origin.iter_mut().for_each(|origin| origin.view = View::Nothing);
        make_scale(
            &mut entry,
            &format!("{BARE_DIMENSION} but not a netCDF variable.{:10}", dimension.length),
            dimension,
            job,
        );
        entries.push(entry);
    }
}

/// Gives a variable one of netCDF's types, and its `_FillValue`.
fn variable(entry: &mut Entry, job: &mut Job) {
    let (mask, path) = (entry.mask.take(), entry.node.path.clone());
    let Some((array, origin)) = entry.with_origin() else { return };
    let value = mask.and_then(|mask| value_of(&mask, &array.data_type));
    match array.data_type {
        DataType::Number(dtype, _) if dtype != Dtype::F16 => {}
        DataType::FixedText(Charset::Bytes, length @ 2..) => {
            // An empty text is the only mask that one character can stand for.
            if value.as_ref().is_some_and(|value| *value != recode::zero(&array.data_type)) {
                job.refuse(&path, format!("has a {FILL_VALUE} of several characters, which netCDF cannot hold"));
            }
            array.shape.push(length);
            array.axes.push(format!("string{length}"));
            array.layout.chunks.iter_mut().for_each(|chunks| chunks.push(length));
            (array.data_type, array.fill, origin.view) =
                (DataType::FixedText(Charset::Bytes, 1), None, View::Inside(0));
        }
        DataType::FixedText(Charset::Bytes, _) | DataType::Bool => {}
        _ if is_text(&array.data_type) => array.data_type = DataType::Text(Charset::Utf8),
        _ => return job.refuse(&path, "is a variable of a type that netCDF lacks"),
    }
    let is_flags = array.data_type == DataType::Bool;
    if is_flags {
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
        let shape = Some(if matches!(data_type, DataType::FixedText(..)) { Dims::new() } else { smallvec![1] });
        entry.add(FILL_VALUE, AttributeValue::Typed { data_type, shape, values }, job);
    }
    if is_flags {
        entry.add_json("dtype", "bool", job);
    }
}

fn attributes(Entry { node, .. }: &mut Entry, job: &mut Job) {
    for attribute in &mut node.attributes {
        let AttributeValue::Json(json) = &attribute.value else { continue };
        let items = json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
        if items.iter().any(|item| item.is_boolean() || item.is_array()) {
            let what = "a boolean or nested lists, which netCDF cannot hold";
            job.refuse(&node.path, format!("has the attribute {} with {what}", attribute.name));
        } else if let Json::String(text) = json
            && !text.contains('\0')
        {
            attribute.value = characters(text);
        }
    }
}

/// Finds the dimension of each axis, and lists it on the variable. It returns them by their paths.
fn attach(entries: &mut [Entry], job: &mut Job) -> HashMap<String, Dimension> {
    let is_coordinate = |node: &Node| node.array().is_some_and(|array| array.axes == [split(&node.path).1]);
    let mut dimensions = HashMap::new();
    for Entry { node, .. } in entries.iter().filter(|entry| is_coordinate(&entry.node)) {
        let length = node.array().map_or(0, |array| array.shape[0]);
        dimensions.insert(node.path.clone(), Dimension { length, users: Vec::new() });
    }
    // A group shares the dimensions of the groups above it, so those come first.
    let mut others: Vec<&mut Entry> = entries.iter_mut().filter(|entry| !is_coordinate(&entry.node)).collect();
    others.sort_by_key(|entry| entry.node.path.matches('/').count());
    let axes_of = |entry: &Entry| -> Vec<(String, u64)> {
        entry.node.array().iter().flat_map(|array| array.axes.iter().cloned().zip(array.shape.clone())).collect()
    };
    let mut scales: Vec<Vec<String>> = Vec::new();
    for entry in &others {
        let path = &entry.node.path;
        let mut find = |(name, length): (String, u64)| {
            let nearest = ancestors(path).map(|group| child(group, &name)).find(|it| dimensions.contains_key(it));
            let scale = nearest.filter(|it| dimensions[it].length == length);
            let scale = scale.unwrap_or_else(|| child(split(path).0, &name));
            let own = dimensions.entry(scale.clone()).or_insert(Dimension { length, users: Vec::new() });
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
                job.refuse(&entry.node.path, "is a group with the name of an axis, which netCDF cannot hold");
            }
            entry.node.path = child(group, &format!("{NOT_A_COORDINATE}{name}"));
        }
        for (axis, scale) in (0..).zip(&scales) {
            dimensions.entry(scale.clone()).and_modify(|it| it.users.push((entry.node.path.clone(), axis)));
        }
        if !scales.is_empty() {
            let lists = scales.into_iter().map(|scale| Value::Items(vec![Value::Reference(scale, None)]));
            entry.add(DIMENSION_LIST, list(DataType::List(Box::new(DataType::Reference)), lists.collect()), job);
        }
    }
    dimensions
}

fn make_scale(entry: &mut Entry, name: &str, Dimension { users, .. }: Dimension, job: &mut Job) {
    entry.add("CLASS", characters(SCALE_CLASS), job);
    entry.add("NAME", characters(name), job);
    if !users.is_empty() {
        let fields = vec![("dataset".into(), DataType::Reference), ("dimension".into(), Dtype::U32.into())];
        let user = |(path, axis): (String, u32)| {
            Value::Items(vec![Value::Reference(path, None), Value::Bytes(axis.to_le_bytes().into())])
        };
        entry.add(REFERENCE_LIST, list(DataType::Compound(fields), users.into_iter().map(user).collect()), job);
    }
}
