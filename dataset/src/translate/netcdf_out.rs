//! Writes axis names in HDF5's terms, for a translation from Zarr. A dataset of xarray's variables
//! becomes a netCDF-4 file, and other arrays get HDF5's dimension labels.
//!
//! A draft is a copy of a node, which each step of the translation edits. A variable is an array
//! with named axes, as xarray reads it. A mask is the value that stands for "missing". The details
//! are netCDF's facts that Zarr has no place for, which are kept in an attribute of the root.
//! netCDF's classic model is its older subset, which has no groups, no strings and few types of
//! integers.
//!
//! netCDF stores each dimension as an array called a *scale*. A *bare* dimension has no coordinate
//! values, and an *unlimited* one can grow. An array's *origin* says from which stored array its
//! values are read, and how they are reshaped. To *refuse* something is to record that it has no
//! translation, which makes the translation fail at its end.

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dataset::{AttributeValue, Node};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::Dims;
use serde_json::Value as Json;
use smallvec::smallvec;

use super::draft::{Draft, Translation};
use super::netcdf_details::NetcdfDetails;
use super::netcdf_dimensions::{
    add_bare_dimensions, choose_unlimited, find_dimensions, make_scales, make_unlimited,
};
use super::netcdf_types::{
    characters, integer, is_classic, items_of, restore_enums, type_attributes,
};
use super::origin::Reshape;
use super::recode::{self, is_text};
use super::xarray::value_of;
use crate::convention::anndata;
use crate::convention::netcdf::{CLASSIC, DIMENSION_LABELS, FILL_VALUE, PROPERTIES};

/// The value of `_NCProperties`, which names the file's writer.
pub(super) const PROVENANCE: &str = "version=2,writer=chunkbench";

/// Turns the dataset into netCDF-4 if it has variables, and otherwise only labels its axes.
///
/// The first draft is the root group, which gets the attributes that mark a netCDF file.
pub(super) fn translate(drafts: &mut Vec<Draft>, translation: &mut Translation) {
    let details = NetcdfDetails::take(drafts);
    let has_axes = drafts.iter().any(|draft| {
        draft
            .node
            .array()
            .is_some_and(|array| !array.shape.is_empty())
    });
    // A netCDF file of only scalars has no axis names by which to know it, so the details record
    // it.
    let was_netcdf = details.no_dimensions && !has_axes;
    if !was_netcdf && !drafts.iter().any(|draft| draft.is_variable) {
        return label_plain_arrays(drafts, translation);
    }
    restore_enums(drafts, &details);
    for draft in drafts.iter_mut() {
        translate_variable(draft, translation);
        translate_attributes(&mut draft.node, translation);
        type_attributes(&mut draft.node, &details);
    }
    let has_classic_types = drafts.iter().all(|draft| is_classic(&draft.node));
    let dimensions = find_dimensions(drafts, &details, translation);
    add_bare_dimensions(drafts, &dimensions);
    let mut unlimited = choose_unlimited(&dimensions, &details, translation);
    // The classic model has one unlimited dimension, which comes first in its variables.
    if details.classic && has_classic_types {
        unlimited.retain(|path| dimensions[path].users.iter().all(|&(_, axis)| axis == 0));
        unlimited.truncate(1);
        drafts[0].add(CLASSIC, integer(1), translation);
    }
    make_unlimited(drafts, &dimensions, &unlimited);
    make_scales(drafts, dimensions, translation);
    drafts[0].take(PROPERTIES);
    drafts[0].add(PROPERTIES, characters(PROVENANCE), translation);
}

/// Stores the axis names of a dataset that is not netCDF as HDF5's dimension labels.
///
/// Any Zarr array can be resized, so each array also gets an unlimited maximum shape, which
/// `u64::MAX` stands for. The arrays of an AnnData object do not.
fn label_plain_arrays(drafts: &mut [Draft], translation: &mut Translation) {
    let is_anndata = anndata::is_object(&translation.tree, "");
    for draft in drafts {
        let Some(array) = draft.array_mut() else {
            continue;
        };
        if !is_anndata && !array.shape.is_empty() && array.max_shape.is_none() {
            array.max_shape = Some(Dims::from_elem(u64::MAX, array.shape.len()));
        }
        let axes = array.axes.clone();
        if !axes.is_empty() {
            draft.add_json(DIMENSION_LABELS, axes, translation);
        }
    }
}

/// Gives a variable one of netCDF's types, and writes its mask as the attribute `_FillValue`.
///
/// Byte strings of a fixed size become characters along a new last axis, and booleans become int8
/// with the attribute `dtype`, as xarray writes them. A type that netCDF lacks, such as float16, is
/// refused.
fn translate_variable(draft: &mut Draft, translation: &mut Translation) {
    let mask = draft.mask.take();
    let path = draft.node.path.clone();
    let Some((array, origin)) = draft.array_and_origin() else {
        return;
    };
    let value = mask.and_then(|mask| value_of(&mask, &array.data_type));
    match array.data_type {
        DataType::Number(dtype, _) if dtype != Dtype::F16 => {}
        // netCDF stores a text of a fixed size as characters along one more axis.
        DataType::FixedText(Charset::Bytes, length @ 2..) => {
            // An empty text is the only mask that one character can stand for.
            if value
                .as_ref()
                .is_some_and(|value| *value != recode::zero(&array.data_type))
            {
                translation.refuse(
                    &path,
                    format!("has a {FILL_VALUE} of several characters, which netCDF cannot hold"),
                );
            }
            array.shape.push(length);
            array.axes.push(format!("string{length}"));
            if let Some(chunks) = &mut array.layout.chunks {
                chunks.push(length);
            }
            array.data_type = DataType::FixedText(Charset::Bytes, 1);
            array.fill = None;
            origin.reshape = Reshape::Inside(0);
        }
        DataType::FixedText(Charset::Bytes, _) | DataType::Bool | DataType::Enum(..) => {}
        _ if is_text(&array.data_type) => array.data_type = DataType::Text(Charset::Utf8),
        _ => return translation.refuse(&path, "is a variable of a type that netCDF lacks"),
    }
    // xarray would turn a masked value into `True`, so booleans with a mask stay plain integers.
    let is_boolean = array.data_type == DataType::Bool && value.is_none();
    if array.data_type == DataType::Bool {
        array.data_type = Dtype::I8.into();
    }
    let data_type = array.data_type.clone();
    if let Some(value) = value {
        // netCDF expects HDF5's fill value to be the same as `_FillValue`. An array that was split
        // into characters gets none, since the mask is a whole text.
        array.fill = (origin.reshape == Reshape::SameAxes).then(|| value.clone());
        let values = match recode::value(value, &origin.array.data_type, &data_type) {
            Value::Bytes(bytes) if data_type.packed_size().is_some() => {
                Values::Packed(bytes.into_vec())
            }
            value => Values::Each(vec![value]),
        };
        let shape = if matches!(data_type, DataType::FixedText(..)) {
            Dims::new()
        } else {
            smallvec![1]
        };
        let attribute = AttributeValue::Typed {
            data_type,
            shape: Some(shape),
            values,
        };
        draft.add(FILL_VALUE, attribute, translation);
    }
    if is_boolean {
        draft.add_json("dtype", "bool", translation);
    }
}

/// Turns a node's text attributes into netCDF's characters, and refuses the attributes that netCDF
/// cannot hold.
fn translate_attributes(node: &mut Node, translation: &mut Translation) {
    for attribute in &mut node.attributes {
        let AttributeValue::Json(json) = &attribute.value else {
            continue;
        };
        if items_of(json)
            .iter()
            .any(|item| item.is_boolean() || item.is_array())
        {
            let what = "a boolean or nested lists, which netCDF cannot hold";
            translation.refuse(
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
