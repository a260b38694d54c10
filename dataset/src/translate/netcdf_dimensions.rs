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
//!
//! A *coordinate* is an array that labels the positions along one axis, and has that axis's name. A
//! *mask* is the value that stands for "missing".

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

/// One of netCDF's dimensions: a named axis with a length, which several arrays may share.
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

/// Finds the dimension of each axis of each array, and returns the dimensions by the paths of their
/// scales.
///
/// It also edits the drafts. Each variable gets the attribute `DIMENSION_LIST`, which refers to the
/// scales of its axes. An array that has the name of a dimension, and is not its coordinate, is
/// renamed as netCDF does it. A group with such a name is refused, which makes the translation fail
/// at its end.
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
    // An array may use the dimensions of the groups above its own. So the arrays nearest to the
    // root go first, and their dimensions are known when the deeper arrays look for them.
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
///
/// "Nearest" means in the node's own group, or else in the closest group above. The node is refused
/// if its own group already has the name with another length, or if the name has a `/`.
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
///
/// As in netCDF's own files, the array has the type big-endian float32, and is never written.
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

/// Returns the sorted paths of the dimensions that become unlimited. Those are the ones that
/// `details` lists or, if it lists none, the dimensions of time. A dimension of length 0 is always
/// chosen, since netCDF has no empty dimension of a fixed length.
pub(super) fn choose_unlimited(
    dimensions: &HashMap<String, Dimension>,
    details: &NetcdfDetails,
    translation: &Translation,
) -> Vec<String> {
    let is_chosen = |path: &String| {
        if details.unlimited.is_empty() {
            is_time_axis(path, translation.tree.text(path, "units").as_deref())
        } else {
            // Zarr does not record in which group a dimension without a coordinate lay. It is made
            // again in the group that uses it, which may be deeper. So its name is also looked for
            // in the groups above.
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

/// Lets the `unlimited` dimensions grow, and all variables along them, by setting their maximum
/// length to `u64::MAX`.
///
/// Such an array also gets chunks if it had none. An array of numbers with no mask and a fill value
/// of zero gets netCDF's default fill value instead.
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
            array.fill = Some(Value::from_bytes(&default_fill_bytes(dtype)));
        }
    }
}

/// Gives the array of each dimension the attributes that make it a dimension scale.
///
/// The dimensions are numbered in the order of the drafts. `REFERENCE_LIST` refers back to each
/// array and axis that uses the scale.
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
        // netCDF knows a bare dimension by this exact text, which ends with the length in 10
        // columns.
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
            let axis = Value::from_bytes(&axis.to_le_bytes());
            references.push(Value::Items(vec![array, axis]));
        }
        draft.add(REFERENCE_LIST, list(data_type, references), translation);
    }
}
