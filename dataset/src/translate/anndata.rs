//! Translates the AnnData elements that the anndata library stores differently in HDF5 and in Zarr,
//! so that it reads the same object from the result.
//!
//! A draft is a copy of a node, which each step of the translation edits. An element is a group or
//! an array that anndata wrote. Version numbers such as 0.7 are anndata's. A user block is free
//! space at the start of an HDF5 file.
//!
//! A *node* is a group or an array, and the *source* is the dataset that is translated. A draft's
//! *origin* says from which of the source's arrays its values are read, and how they are reshaped.
//! anndata states the kind of each element in the attribute `encoding-type` (`KIND`), and its
//! version in `encoding-version` (`VERSION`). MuData is a file of several AnnData objects.

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, Node, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::{child, split};
use smallvec::smallvec;

use super::draft::{Draft, Translation};
use super::origin::{ArrayOrigin, Reshape};
use super::recode::is_text;
use crate::convention::Tree;
use crate::convention::anndata::{KIND, VERSION, is_absent_raw, is_object};

/// In version 0.7, the codes of a categorical column name their categories in this attribute.
const CATEGORIES: &str = "categories";
/// The smallest user block, which is the one that MuData writes.
const USER_BLOCK_BYTES: usize = 512;
/// Text of any length, which is how anndata writes strings.
const UTF8: DataType = DataType::Text(Charset::Utf8);

/// Returns whether the dataset is an AnnData object, and not an xarray dataset with variables named
/// `obs` and `var`.
fn is_anndata(drafts: &[Draft], translation: &Translation) -> bool {
    is_object(&translation.tree, "") && !drafts.iter().any(|draft| draft.is_variable)
}

/// Gives the elements of an HDF5 file the form that anndata writes in Zarr.
pub(super) fn to_zarr(drafts: &mut Vec<Draft>, translation: &Translation) {
    let is_anndata = is_anndata(drafts, translation);
    for mut draft in std::mem::take(drafts) {
        let kind = translation.tree.text(&draft.node.path, KIND);
        if is_anndata || kind.is_some() {
            attributes_to_zarr(&mut draft.node);
            array_to_zarr(&mut draft, kind.as_deref());
        }
        let is_matrices = is_anndata && ["obsm", "varm", "raw.varm"].contains(&&*draft.node.path);
        let fields = if is_matrices {
            split_fields(&mut draft)
        } else {
            Vec::new()
        };
        drafts.push(draft);
        drafts.extend(fields);
    }
}

/// Gives a node's attributes the form that anndata reads from Zarr.
///
/// An attribute that should be a single value, and is a list of one, becomes that value. The
/// attribute `categories`, which is an HDF5 reference to an array, becomes that array's path
/// relative to the node's group, since Zarr has no references.
fn attributes_to_zarr(node: &mut Node) {
    let group = split(&node.path).0;
    let group_prefix = if group.is_empty() {
        String::new()
    } else {
        format!("{group}/")
    };
    for attribute in &mut node.attributes {
        let AttributeValue::Typed {
            shape: Some(shape),
            values,
            ..
        } = &mut attribute.value
        else {
            continue;
        };
        // R has no single values, so it may write a list of one.
        if [KIND, VERSION, "_index", "ordered"].contains(&&*attribute.name) && shape[..] == [1] {
            shape.clear();
        } else if attribute.name == CATEGORIES
            && let Values::Each(values) = values
            && let [Value::Reference(target, None)] = &values[..]
            && let Some(relative) = target.strip_prefix(&group_prefix)
        {
            attribute.value = AttributeValue::Json(relative.into());
        }
    }
}

/// Gives strings and Python's `None` their types in Zarr. `kind` is the element's `encoding-type`.
fn array_to_zarr(draft: &mut Draft, kind: Option<&str>) {
    let Some((array, origin)) = draft.array_and_origin() else {
        return;
    };
    match kind {
        // In Zarr, anndata stores `None` as a boolean scalar that is never written.
        Some("null") => {
            array.shape = Dims::new();
            array.data_type = DataType::Bool;
            array.fill = None;
            array.layout.chunks = None;
            origin.reshape = Reshape::NoValues;
        }
        Some("string" | "string-array") if is_text(&array.data_type) => array.data_type = UTF8,
        // Before version 0.7, a single text was stored as a list of one. anndata unpacks such a
        // list when it reads HDF5, but not when it reads Zarr, so the list becomes a scalar here.
        None if matches!(array.data_type, DataType::FixedText(..))
            && (array.shape.is_empty() || array.shape[..] == [1]) =>
        {
            array.shape = Dims::new();
            array.data_type = UTF8;
            array.layout.chunks = None;
            origin.reshape = Reshape::Scalar;
        }
        _ => {}
    }
}

/// Turns a compound array into a group, and returns a new array for each of its fields. Returns no
/// arrays, and leaves the draft alone, if the node is no compound array of a fixed size or a
/// field's name has a `/`.
///
/// Before version 0.7, `obsm` was one compound array with a record for each observation. Each field
/// held that observation's row of one matrix, such as 50 values of `X_pca`. Zarr's readers know no
/// such type, so each field becomes a matrix of its own.
fn split_fields(draft: &mut Draft) -> Vec<Draft> {
    let Some(whole) = draft
        .node
        .array()
        .filter(|array| array.data_type.packed_size().is_some())
        .cloned()
    else {
        return Vec::new();
    };
    let DataType::Compound(fields) = &whole.data_type else {
        return Vec::new();
    };
    if fields.iter().any(|(name, _)| name.contains('/')) {
        return Vec::new();
    }
    draft.node.kind = NodeKind::Group;
    draft.origin = None;
    let mut members = Vec::new();
    let mut offset = 0;
    for (name, field) in fields {
        let (data_type, inner) = match field {
            DataType::Array(item, shape) => ((**item).clone(), &shape[..]),
            single => (single.clone(), &[][..]),
        };
        let lengthened = |outer: &Dims| outer.iter().chain(inner).copied().collect();
        let layout = Layout {
            chunks: whole.layout.chunks.as_ref().map(lengthened),
            ..whole.layout.clone()
        };
        let array = ArrayMeta {
            shape: lengthened(&whole.shape),
            max_shape: None,
            axes: Vec::new(),
            data_type,
            fill: None,
            layout,
        };
        let kind = NodeKind::Array(array.into());
        let origin = ArrayOrigin {
            reshape: Reshape::Inside(offset),
            ..ArrayOrigin::new(&draft.node.path, &whole.clone().into())
        };
        offset += field.packed_size().unwrap_or(0) as usize;
        let mut member = Draft::new(&Node {
            path: child(&draft.node.path, name),
            attributes: Vec::new(),
            kind,
        });
        member.origin = Some(origin);
        members.push(member);
    }
    members
}

/// Gives the elements of a Zarr store the form that anndata writes in HDF5.
///
/// It drops the placeholder that stands for a missing `raw`, turns the path in `categories` into an
/// HDF5 reference, and gives strings and `None` their HDF5 types. It also lets the arrays of sparse
/// matrices grow.
pub(super) fn to_hdf5(drafts: &mut Vec<Draft>, translation: &Translation) {
    let is_anndata = is_anndata(drafts, translation);
    drafts.retain(|draft| !is_absent_raw(&translation.tree, &draft.node.path));
    for draft in drafts {
        let path = draft.node.path.clone();
        let kind = translation.tree.text(&path, KIND);
        let group = split(&path).0;
        let in_matrix = translation
            .tree
            .text(group, KIND)
            .is_some_and(|kind| kind.ends_with("_matrix"));
        let categories = draft
            .json(CATEGORIES)
            .and_then(|name| Some(child(group, name.as_str()?)));
        if let Some(target) = categories
            && is_anndata
            && translation.tree.has(&target)
        {
            let values = Values::Each(vec![Value::Reference(target, None)]);
            let reference = AttributeValue::Typed {
                data_type: DataType::Reference,
                shape: Some(Dims::new()),
                values,
            };
            for attribute in &mut draft.node.attributes {
                if attribute.name == CATEGORIES {
                    attribute.value = reference.clone();
                }
            }
        }
        let Some((array, origin)) = draft.array_and_origin() else {
            continue;
        };
        match kind.as_deref() {
            // In HDF5, anndata stores `None` as a float32 dataset with no shape and no value. A
            // shape and a maximum shape of `[0]` stand for such a dataset.
            Some("null") => {
                array.shape = smallvec![0];
                array.max_shape = Some(smallvec![0]);
                array.data_type = Dtype::F32.into();
                array.fill = None;
                origin.reshape = Reshape::NoValues;
            }
            // anndata appends to a sparse matrix in place, so its arrays must be able to grow.
            // `u64::MAX` stands for "no limit".
            _ if in_matrix && array.shape.len() == 1 => array.max_shape = Some(smallvec![u64::MAX]),
            Some("string" | "string-array") if is_text(&array.data_type) => array.data_type = UTF8,
            None if is_anndata && matches!(array.data_type, DataType::FixedText(..)) => {
                array.data_type = UTF8;
            }
            _ => {}
        }
    }
}

/// Returns the HDF5 user block that marks a MuData file. It is empty for any other dataset.
pub(super) fn user_block(translation: &Translation) -> Vec<u8> {
    let text = |name: &str| translation.tree.text("", name).unwrap_or_default();
    if text(KIND) != "MuData" {
        return Vec::new();
    }
    let version = text(VERSION);
    let creator = text("encoder");
    let release = text("encoder-version");
    let mut block =
        format!("MuData (format-version={version};creator={creator};creator-version={release})")
            .into_bytes();
    block.resize(USER_BLOCK_BYTES, 0);
    block
}
