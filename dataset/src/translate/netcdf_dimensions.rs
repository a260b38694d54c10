//! Builds netCDF's dimensions from the axis names of xarray's variables, for a translation from
//! Zarr to HDF5.
//!
//! netCDF stores each dimension as an HDF5 dimension scale: an array that the variables refer to.
//! The scale is the axis's coordinate or, if there is none, a bare dimension with no values. An
//! unlimited dimension is one that can grow.
//!
//! A draft is a copy of a node, which each step of the translation edits. The details are netCDF's
//! facts that Zarr has no place for, which are kept in an attribute of the root. A record is one
//! step along an unlimited dimension.

use std::collections::{HashMap, HashSet};

use chunkbench_model::codec::Codec;
use chunkbench_model::data_type::{ByteOrder, DataType, Value, Values};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, Node, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::{child, split};
use smallvec::smallvec;

use super::draft::{Draft, Translation};
use super::netcdf_details::{NetcdfDetails, is_time_axis};
use super::netcdf_types::{characters, integer};
use super::origin::{ArrayOrigin, Reshape};
use super::recode;
use crate::convention::netcdf::{
    BARE_DIMENSION, DIMENSION_ID, DIMENSION_LIST, FILL_VALUE, NOT_A_COORDINATE, REFERENCE_LIST,
    SCALE_CLASS, default_fill_bytes,
};
use crate::convention::{Tree, ancestors};

/// One of netCDF's dimensions.
pub(super) struct Dimension {
    length: u64,
    /// The path of each array that has the dimension, with the index of that axis.
    pub(super) users: Vec<(String, u32)>,
}

/// Returns an attribute that holds a list of values of no fixed size.
fn list(data_type: DataType, values: Vec<Value>) -> AttributeValue {
    AttributeValue::Typed {
        data_type,
        shape: Some(smallvec![values.len() as u64]),
        values: Values::Each(values),
    }
}

/// Finds the dimension of each axis, and lists those in each variable's `DIMENSION_LIST`. Returns
/// the dimensions by the paths of their scales.
pub(super) fn find_dimensions(
    drafts: &mut [Draft],
    details: &NetcdfDetails,
    translation: &mut Translation,
) -> HashMap<String, Dimension> {
    let mut dimensions = HashMap::new();
    let mut others: Vec<&mut Draft> = Vec::new();
    for draft in drafts {
        let node = &draft.node;
        // A coordinate has one axis, with its own name.
        if let Some(array) = node.array()
            && array.axes == [split(&node.path).1]
        {
            dimensions.insert(
                node.path.clone(),
                Dimension {
                    length: array.shape[0],
                    users: Vec::new(),
                },
            );
        } else {
            others.push(draft);
        }
    }
    // A group shares the dimensions of the groups above it, so those come first.
    others.sort_by_key(|draft| draft.node.path.matches('/').count());
    let scales: Vec<Vec<String>> = others
        .iter()
        .map(|draft| choose_scales(&draft.node, &mut dimensions, details, translation))
        .collect();
    for (draft, scales) in others.into_iter().zip(scales) {
        // A node that has the path of a dimension must make way for its scale.
        if dimensions.contains_key(&draft.node.path) {
            let (group, name) = split(&draft.node.path);
            if draft.node.array().is_none() {
                translation.refuse(
                    &draft.node.path,
                    "is a group with the name of an axis, which netCDF cannot hold",
                );
            }
            draft.node.path = child(group, &format!("{NOT_A_COORDINATE}{name}"));
        }
        for (axis, scale) in (0..).zip(&scales) {
            if let Some(dimension) = dimensions.get_mut(scale) {
                dimension.users.push((draft.node.path.clone(), axis));
            }
        }
        if !scales.is_empty() {
            let data_type = DataType::List(Box::new(DataType::Reference));
            let lists = scales
                .into_iter()
                .map(|scale| Value::Items(vec![Value::Reference(scale, None)]));
            draft.add(
                DIMENSION_LIST,
                list(data_type, lists.collect()),
                translation,
            );
        }
    }
    dimensions
}

/// Returns the path of the dimension scale for each of a node's axes.
///
/// An axis uses the nearest dimension of its name, if that has the same length. Otherwise a new
/// dimension in the node's own group is added to `dimensions`.
fn choose_scales(
    node: &Node,
    dimensions: &mut HashMap<String, Dimension>,
    details: &NetcdfDetails,
    translation: &mut Translation,
) -> Vec<String> {
    let Some(array) = node.array() else {
        return Vec::new();
    };
    let mut scales = Vec::new();
    for (name, &length) in array.axes.iter().zip(&array.shape) {
        let is_known =
            |scale: &String| dimensions.contains_key(scale) || details.dimensions.contains(scale);
        let fits = |scale: &String| {
            dimensions
                .get(scale)
                .is_none_or(|known| known.length == length)
        };
        let nearest = ancestors(&node.path)
            .map(|group| child(group, name))
            .find(is_known);
        let scale = nearest
            .filter(fits)
            .unwrap_or_else(|| child(split(&node.path).0, name));
        let dimension = dimensions.entry(scale.clone()).or_insert(Dimension {
            length,
            users: Vec::new(),
        });
        if dimension.length != length || name.contains('/') {
            let why = format!(
                "has an axis {name} whose length differs in its group, or whose name has a /"
            );
            translation.refuse(&node.path, why);
        }
        scales.push(scale);
    }
    scales
}

/// Adds an array without values for each dimension that has no coordinate.
pub(super) fn add_bare_dimensions(
    drafts: &mut Vec<Draft>,
    dimensions: &HashMap<String, Dimension>,
) {
    let Some(layout) = drafts
        .iter()
        .find_map(|draft| Some(draft.node.array()?.layout.clone()))
    else {
        return;
    };
    let paths: HashSet<&String> = drafts.iter().map(|draft| &draft.node.path).collect();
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
        let mut draft = Draft::new(&Node {
            path: path.clone(),
            attributes: Vec::new(),
            kind: NodeKind::Array(array.into()),
        });
        if let Some(origin) = &mut draft.origin {
            origin.reshape = Reshape::NoValues;
        }
        drafts.push(draft);
    }
}

/// Returns the paths of the dimensions that become unlimited: those that were so in netCDF, or else
/// those of time. In netCDF, an empty dimension is always unlimited.
pub(super) fn choose_unlimited(
    dimensions: &HashMap<String, Dimension>,
    details: &NetcdfDetails,
    translation: &Translation,
) -> Vec<String> {
    let is_chosen = |path: &String| {
        if details.unlimited.is_empty() {
            is_time_axis(path, translation.tree.text(path, "units").as_deref())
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

/// Lets the `unlimited` dimensions grow, and all variables along them.
pub(super) fn make_unlimited(
    drafts: &mut [Draft],
    dimensions: &HashMap<String, Dimension>,
    unlimited: &[String],
) {
    // The axes that can grow, by the path of their array.
    let mut growing = HashMap::<&String, Vec<usize>>::new();
    for path in unlimited {
        growing.entry(path).or_default().push(0);
        for (user, axis) in &dimensions[path].users {
            growing.entry(user).or_default().push(*axis as usize);
        }
    }
    for draft in drafts {
        let Some(axes) = growing.get(&draft.node.path) else {
            continue;
        };
        let has_mask = draft.node.attribute(FILL_VALUE).is_some();
        let Some((array, origin)) = draft.array_and_origin() else {
            continue;
        };
        let mut max_shape = array.shape.clone();
        for &axis in axes {
            max_shape[axis] = u64::MAX;
        }
        array.max_shape = Some(max_shape);
        // In HDF5, only an array with chunks can grow.
        if array.layout.chunks.is_none() {
            array.layout.chunks = Some(Dims::from_elem(1, array.shape.len()));
        }
        // Records that an append leaves out must read as missing, and not as zero.
        let is_zero = recode::fill_or_zero(array) == recode::zero(&array.data_type);
        if is_zero
            && !has_mask
            && origin.has_values()
            && let Some(dtype) = array.data_type.number()
        {
            array.fill = Some(Value::Bytes(default_fill_bytes(dtype)));
        }
    }
}

/// Gives the array of each dimension the attributes that make it a dimension scale.
pub(super) fn make_scales(
    drafts: &mut [Draft],
    mut dimensions: HashMap<String, Dimension>,
    translation: &mut Translation,
) {
    let mut number = 0;
    for draft in drafts {
        let Some(Dimension { length, users }) = dimensions.remove(&draft.node.path) else {
            continue;
        };
        let name = if draft.origin.as_ref().is_some_and(ArrayOrigin::has_values) {
            split(&draft.node.path).1.to_owned()
        } else {
            format!("{BARE_DIMENSION} but not a netCDF variable.{length:10}")
        };
        draft.add("CLASS", characters(SCALE_CLASS), translation);
        draft.add("NAME", characters(&name), translation);
        draft.add(DIMENSION_ID, integer(number), translation);
        number += 1;
        if users.is_empty() {
            continue;
        }
        let data_type = DataType::Compound(vec![
            ("dataset".into(), DataType::Reference),
            ("dimension".into(), Dtype::U32.into()),
        ]);
        let mut references = Vec::new();
        for (path, axis) in users {
            let array = Value::Reference(path, None);
            let axis = Value::Bytes(axis.to_le_bytes().into());
            references.push(Value::Items(vec![array, axis]));
        }
        draft.add(REFERENCE_LIST, list(data_type, references), translation);
    }
}
