//! AnnData: a matrix of observations by variables, with annotations. A MuData file holds several.
//!
//! Before version 0.7, its sparse matrices had h5sparse's attributes, and its data frames were compound arrays.

use chunkbench_model::dataset::{ArrayMeta, Attribute, Node, NodeKind};
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use chunkbench_storage::store::{child, split};

use super::attribute::{lengths, text};
use super::matrix::{Matrix, Parts, valid_shape};
use super::tree::{Tree, ancestors};

/// The name of the main matrix.
pub(super) const MAIN: &str = "X";
/// The attribute that says what kind of element a node is.
pub const KIND: &str = "encoding-type";
pub const VERSION: &str = "encoding-version";
const OLD_KIND: &str = "h5sparse_format";
const OLD_SHAPE: &str = "h5sparse_shape";
/// How the user block of a MuData file starts.
pub(super) const MUDATA_SIGNATURE: &[u8] = b"MuData (";

/// Whether a group is an AnnData or a MuData object.
pub fn is_object(tree: &dyn Tree, group: &str) -> bool {
    ["obs", "var"]
        .iter()
        .all(|name| tree.has(&child(group, name)))
}

/// Whether a node only marks that its object has no `raw`. anndata does that in Zarr, and leaves it out of HDF5.
pub(crate) fn is_absent_raw(tree: &dyn Tree, path: &str) -> bool {
    let (group, name) = split(path);
    name == "raw"
        && is_object(tree, group)
        && tree.text(path, KIND).is_some_and(|kind| kind == "null")
}

/// Whether a group has annotations, so that none of its other arrays stands in for a missing `X`.
pub(super) fn has_annotations(tree: &dyn Tree, group: &str) -> bool {
    ["obs", "var"]
        .iter()
        .any(|name| tree.has(&child(group, name)))
}

pub(super) fn is_frame(tree: &dyn Tree, path: &str) -> bool {
    tree.text(path, KIND)
        .is_some_and(|kind| kind == "dataframe")
}

/// The rows and the columns of a data frame.
pub fn frame_shape(tree: &dyn Tree, path: &str) -> Option<[u64; 2]> {
    // From version 0.3.0 of this element on, it states its shape, and counts its index as a column.
    if let Some([rows, columns]) = tree
        .json(path, "df:shape")
        .and_then(|it| serde_json::from_value::<[u64; 2]>(it).ok())
    {
        return Some([
            rows,
            columns.saturating_sub(tree.json(path, "df:index").is_some().into()),
        ]);
    }
    let index = child(
        path,
        tree.text(path, "_index").as_deref().unwrap_or("_index"),
    );
    let others = [&index, &child(path, "__categories")];
    let columns = tree
        .children(path)
        .iter()
        .filter(|member| !others.contains(member))
        .count();
    // An index that may hold missing values is a group.
    let rows = *tree
        .shape(&index)
        .or_else(|| tree.shape(&child(&index, "values")))?
        .first()?;
    Some([rows, columns as u64])
}

pub(super) fn matrix(tree: &dyn Tree, path: &str) -> Option<Matrix> {
    let either = |names: [&str; 2]| names.into_iter().find_map(|name| tree.json(path, name));
    let encoding = match either([KIND, OLD_KIND])?.as_str()? {
        "csr_matrix" | "csr" => Encoding::Csr,
        "csc_matrix" | "csc" => Encoding::Csc,
        _ => return None,
    };
    let shape = either(["shape", OLD_SHAPE])
        .and_then(|shape| valid_shape(serde_json::from_value(shape).ok()?));
    Some(Matrix {
        encoding,
        shape,
        reversed_shape: None,
        parts: Parts::default(),
        fixed_by: None,
    })
}

/// `obs` and `var` for the axes of an array that run along them. Its other axes have empty names.
pub(super) fn axes(tree: &dyn Tree, path: &str, count: usize) -> Option<Vec<String>> {
    ancestors(path).take(3).find_map(|object| {
        let inside: Vec<&str> = path[object.len()..]
            .trim_start_matches('/')
            .split('/')
            .collect();
        let names: &[&str] = match inside[..] {
            [MAIN | "raw.X"] | ["layers", _] | ["raw", MAIN] => &["obs", "var"],
            ["obsm", _] => &["obs"],
            ["varm", _] | ["raw", "varm", _] => &["var"],
            ["obsp", _] => &["obs", "obs"],
            ["varp", _] => &["var", "var"],
            _ => return None,
        };
        let name = |axis: usize| names.get(axis).copied().unwrap_or_default().to_owned();
        (count >= names.len() && is_object(tree, object)).then(|| (0..count).map(name).collect())
    })
}

/// Whether a matrix at this path must have h5sparse's attributes, for the readers that its file was made for.
pub(super) fn is_old(tree: &dyn Tree, path: &str) -> bool {
    let in_old_object = || is_object(tree, "") && tree.shape("obs").is_some();
    tree.json(path, KIND).is_none() && (tree.json(path, OLD_KIND).is_some() || in_old_object())
}

/// The names of the attributes that say how an array is encoded.
pub fn markers(encoding: Encoding) -> &'static [&'static str] {
    if encoding == Encoding::Dense {
        &[KIND, VERSION]
    } else {
        &[KIND, VERSION, "shape", OLD_KIND, OLD_SHAPE]
    }
}

/// The attributes that mark an element.
pub fn element(kind: &str, version: &str, format: FormatName) -> Vec<Attribute> {
    vec![text(KIND, kind, format), text(VERSION, version, format)]
}

/// The attributes of an array as h5sparse writes it.
pub(super) fn old_attributes(
    shape: &[u64],
    encoding: Encoding,
    format: FormatName,
) -> Vec<Attribute> {
    if encoding == Encoding::Dense {
        return Vec::new();
    }
    vec![
        text(OLD_KIND, &encoding.to_string(), format),
        lengths(OLD_SHAPE, shape, format),
    ]
}

/// The nodes of an array as AnnData writes it. `parts` are the array itself, or `data`, `indices` and `indptr`.
pub fn nodes(path: &str, shape: &[u64], encoding: Encoding, parts: Vec<ArrayMeta>) -> Vec<Node> {
    let format = parts[0].layout.format;
    let arrays = parts.into_iter().map(|part| NodeKind::Array(part.into()));
    if encoding == Encoding::Dense {
        let attributes = || element("array", "0.2.0", format);
        return arrays
            .map(|kind| Node {
                path: path.into(),
                attributes: attributes(),
                kind,
            })
            .collect();
    }
    let mut attributes = element(&format!("{encoding}_matrix"), "0.1.0", format);
    attributes.push(lengths("shape", shape, format));
    let members = Parts::default().paths(path).into_iter().zip(arrays);
    let members = members.map(|(path, kind)| Node {
        path,
        attributes: Vec::new(),
        kind,
    });
    std::iter::once(Node {
        path: path.into(),
        attributes,
        kind: NodeKind::Group,
    })
    .chain(members)
    .collect()
}
