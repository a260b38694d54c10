//! Comparing the metadata of two datasets: everything but the values of their arrays. It also lists
//! the pairs of arrays whose values must then be compared.
//!
//! In every pair `[T; 2]`, OLD's item comes first and NEW's second. A `side` is an index into such
//! a pair.
//!
//! OLD and NEW are the two datasets that are compared. If their formats differed, one of them has
//! been *translated* into the other's format. A *fingerprint* is a 64-bit hash that stands for a
//! value of any type.
//!
//! A *node* is a group, an array or a link. A sparse matrix is a group whose *parts* are the arrays
//! `data`, `indices` and `indptr`, and a `LogicalArray` describes such a group, or a dense array,
//! as one array.

use std::collections::HashMap;

use chunkbench_model::data_type::{ByteOrder, Charset, DataType, Value};
use chunkbench_model::dataset::{ArrayMeta, Attribute, AttributeValue, DatasetMeta, Node};
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use serde_json::Value as Json;

use super::difference::Difference;
use super::fingerprint::Fingerprinter;
use super::pairing::{as_matrices, by_name, pair_nodes};
use crate::contents::words::{
    describe_attribute, describe_kind, describe_shape, describe_type, describe_value,
};
use crate::convention::netcdf::REFERENCE_LIST;
use crate::convention::{self, LogicalArray, NodeIndex, Tree, anndata};

/// Two arrays whose values are to be compared.
pub(super) enum ArrayPair {
    /// The paths of two dense arrays.
    Arrays([String; 2]),
    /// Two matrices, at least one of which is sparse.
    Matrices(Box<[LogicalArray; 2]>),
}

/// The result of comparing two datasets' metadata.
#[derive(Default)]
pub(super) struct MetadataFindings {
    pub(super) differences: Vec<Difference>,
    /// The arrays whose shapes and types agree, so that their values can be compared.
    pub(super) pairs: Vec<ArrayPair>,
    /// Maps a node's path in OLD to its path in NEW, where the two differ. That can happen to a
    /// node with several hard links.
    pub(super) renamed: HashMap<String, String>,
    /// The path of each array whose `calendar` attribute differs after a translation, with both
    /// calendars' names. The caller must read the array's times to learn whether that matters.
    pub(super) calendars: Vec<(String, [Option<String>; 2])>,
}

/// Compares the metadata of two datasets of one format. With `is_translated`, two types count as
/// equal if Python reads them alike, as it does numbers in either byte order.
pub(super) fn compare(datasets: [&DatasetMeta; 2], is_translated: bool) -> MetadataFindings {
    let trees = datasets.map(NodeIndex::new);
    let mut findings = MetadataFindings::default();
    let paired = pair_nodes(
        datasets,
        &trees,
        &mut findings.differences,
        &mut findings.renamed,
    );
    let mut comparison = MetadataComparer {
        trees: &trees,
        format: datasets[0].format,
        is_translated,
        findings,
    };
    for nodes in paired {
        match as_matrices(&trees, nodes) {
            Some(both) => comparison.compare_matrices(nodes, both.each_ref()),
            None => comparison.compare_nodes(nodes),
        }
    }
    let blocks = datasets.map(|dataset| &dataset.user_block);
    // An HDF5 file may start with a block of the user's own bytes. It is reported at the root.
    let root = "";
    comparison.record_if_different(root, "user block", blocks, |block| {
        format!(
            "{} bytes, \"{}\"",
            block.len(),
            convention::attribute::unpadded(block).escape_ascii()
        )
    });
    comparison.findings
}

/// Compares pairs of nodes, and collects what it finds.
struct MetadataComparer<'a> {
    trees: &'a [NodeIndex<'a>; 2],
    /// The format that both datasets are in.
    format: FormatName,
    /// Whether one of them was translated into that format.
    is_translated: bool,
    findings: MetadataFindings,
}

impl MetadataComparer<'_> {
    /// Records a difference in `what` at a path. `texts` are OLD's and NEW's values in words.
    fn record(&mut self, path: &str, what: &str, texts: [Option<String>; 2]) {
        self.findings
            .differences
            .push(Difference::new(path, what, texts));
    }

    /// Records a difference unless both values are equal. Returns true if they are equal. `name`
    /// puts a value into words.
    fn record_if_different<T: PartialEq>(
        &mut self,
        path: &str,
        what: &str,
        both: [T; 2],
        name: impl Fn(T) -> String,
    ) -> bool {
        let is_same = both[0] == both[1];
        if !is_same {
            self.record(path, what, both.map(|value| Some(name(value))));
        }
        is_same
    }

    /// Returns what takes the fingerprints of one side's values. OLD's references are translated to
    /// NEW's paths.
    fn fingerprinter<'b>(&'b self, side: usize, data_type: &'b DataType) -> Fingerprinter<'b> {
        Fingerprinter {
            data_type,
            renamed: (side == 0).then_some(&self.findings.renamed),
        }
    }

    /// Compares the metadata of two nodes that are not sparse matrices. Two arrays whose shapes and
    /// types agree are also listed for a comparison of their values.
    fn compare_nodes(&mut self, nodes: [&Node; 2]) {
        let path = &nodes[0].path;
        if let [Some(old), Some(new)] = nodes.map(Node::array) {
            let can_compare_values = self.compare_arrays(path, [old, new]);
            if can_compare_values {
                let paths = nodes.map(|node| node.path.clone());
                self.findings.pairs.push(ArrayPair::Arrays(paths));
            }
        } else {
            let kinds = nodes.map(|node| &node.kind);
            let is_same_kind = self.record_if_different(path, "node", kinds, describe_kind);
            if !is_same_kind {
                return;
            }
        }
        self.compare_attributes(path, nodes.map(|node| node.attributes.iter().collect()));
    }

    /// Compares the metadata of two dense arrays, and returns whether their values can be compared.
    fn compare_arrays(&mut self, path: &str, arrays: [&ArrayMeta; 2]) -> bool {
        let has_same_shape = self.record_if_different(
            path,
            "shape",
            arrays.map(|array| &array.shape[..]),
            describe_shape,
        );
        // An array without a maximum shape counts as having its shape as the maximum. If the shapes
        // differ, that would only repeat the difference above, so both arrays must then state a
        // maximum.
        if has_same_shape || arrays.iter().all(|array| array.max_shape.is_some()) {
            let most = arrays.map(|array| &array.max_shape.as_ref().unwrap_or(&array.shape)[..]);
            self.record_if_different(path, "maximum shape", most, describe_shape);
        }
        self.record_if_different(
            path,
            "axis names",
            arrays.map(|array| &array.axes),
            |axes| format!("{axes:?}"),
        );
        let has_comparable_type = self.compare_types(path, arrays.map(|array| &array.data_type));
        if !has_comparable_type {
            return false;
        }
        // The fingerprint of each side's fill value.
        let fills = [0, 1].map(|side| {
            let array = arrays[side];
            match &array.fill {
                // A missing fill value usually counts as zero. In Zarr v2 it does not, since xarray
                // masks all zeros if the fill value is zero.
                None | Some(Value::Null) if self.format == FormatName::Zarr2 => None,
                None | Some(Value::Null) => Some(0),
                Some(fill) => Some(self.fingerprinter(side, &array.data_type).of(fill)),
            }
        });
        if fills[0] != fills[1] {
            let names =
                arrays.map(|array| Some(describe_value(array.fill.as_ref()?, &array.data_type)));
            self.record(path, "fill value", names);
        }
        has_same_shape
    }

    /// Records a difference if two types differ, and returns whether their values can be compared.
    /// They can if Python reads both types alike, as it does numbers in either byte order. After a
    /// translation, two such types also count as equal.
    fn compare_types(&mut self, path: &str, types: [&DataType; 2]) -> bool {
        let is_comparable = in_memory(types[0]) == in_memory(types[1]);
        if !(is_comparable && self.is_translated) {
            self.record_if_different(path, "type", types, describe_type);
        }
        is_comparable
    }

    /// Compares the metadata of two matrices, whose encodings (dense, CSR or CSC) may differ.
    ///
    /// If their shapes and types agree, the pair is also listed for a comparison of its values.
    fn compare_matrices(&mut self, nodes: [&Node; 2], both: [&LogicalArray; 2]) {
        let path = &nodes[0].path;
        let has_same_shape = self.record_if_different(
            path,
            "shape",
            both.map(|array| &array.shape[..]),
            describe_shape,
        );
        let has_comparable_type = self.compare_types(path, both.map(|array| &array.data_type));
        if has_comparable_type && has_same_shape {
            self.findings
                .pairs
                .push(ArrayPair::Matrices(Box::new(both.map(LogicalArray::clone))));
        }
        let encodings = both.map(|array| array.layout.encoding);
        let has_same_encoding = encodings[0] == encodings[1];
        // If the encodings differ, so must the attributes that name them. Those are left out.
        let own = [0, 1].map(|side| {
            own_attributes(nodes[side], (!has_same_encoding).then_some(encodings[side]))
        });
        self.compare_attributes(path, own);
        // The attributes of `indptr`, `indices` and `data`. They are counted from the last, since a
        // matrix of zeros from MATLAB has only `indptr`.
        for from_last in 0..3 {
            let parts = [0, 1].map(|side| {
                if encodings[side] == Encoding::Dense {
                    return None;
                }
                self.trees[side].node(both[side].parts.iter().nth_back(from_last)?)
            });
            // anndata may mark a part as a dense array in its own right, or not. Those attributes
            // are left out.
            let own = parts.map(|part| {
                part.map(|part| own_attributes(part, Some(Encoding::Dense)))
                    .unwrap_or_default()
            });
            let part_path = parts[0].or(parts[1]).map_or(path, |part| &part.path);
            self.compare_attributes(part_path, own);
        }
    }

    /// Leaves two different `calendar` attributes for the caller to check against the array's
    /// times, and returns true. Returns false, having done nothing, if they are equal or if one is
    /// not a text.
    fn defer_calendars(&mut self, path: &str, values: [Option<&AttributeValue>; 2]) -> bool {
        let names = self
            .trees
            .each_ref()
            .map(|tree| tree.text(path, "calendar"));
        let are_names = (0..2).all(|side| names[side].is_some() == values[side].is_some());
        if !are_names || names[0] == names[1] {
            return false;
        }
        self.findings.calendars.push((path.to_owned(), names));
        true
    }

    /// Matches the attributes of two nodes by name, and records each that is missing or has another
    /// type, shape or value.
    ///
    /// After a translation, `units` that spell the same units of time count as equal, and different
    /// `calendar` names are left for the caller to check.
    fn compare_attributes(&mut self, path: &str, sides: [Vec<&Attribute>; 2]) {
        for both in by_name(sides, |attribute| &attribute.name) {
            let name = both[0].or(both[1]).map_or("", |attribute| &attribute.name);
            let values = both.map(|attribute| Some(&attribute?.value));
            if self.is_translated && name == "calendar" {
                let was_deferred = self.defer_calendars(path, values);
                if was_deferred {
                    continue;
                }
            }
            if self.is_translated
                && name == "units"
                && crate::times::time_units_agree(self.trees, path)
            {
                continue;
            }
            let is_same = match values {
                [
                    Some(AttributeValue::Json(old)),
                    Some(AttributeValue::Json(new)),
                ] => is_same_json(old, new),
                [
                    Some(AttributeValue::Typed {
                        data_type: old_type,
                        shape: old_shape,
                        values: old_values,
                    }),
                    Some(AttributeValue::Typed {
                        data_type: new_type,
                        shape: new_shape,
                        values: new_values,
                    }),
                ] => {
                    let types = [old_type, new_type];
                    let what = format!("type of attribute {name}");
                    let has_same_type = self.record_if_different(path, &what, types, describe_type);
                    if !has_same_type {
                        continue;
                    }
                    let shapes = [old_shape.as_deref(), new_shape.as_deref()];
                    let describe = |shape: Option<&[u64]>| {
                        shape.map_or_else(|| "no value".into(), describe_shape)
                    };
                    let what = format!("shape of attribute {name}");
                    let has_same_shape = self.record_if_different(path, &what, shapes, describe);
                    if !has_same_shape {
                        continue;
                    }
                    let mut old_prints = self.fingerprinter(0, old_type).bytes_of_all(old_values);
                    let mut new_prints = self.fingerprinter(1, new_type).bytes_of_all(new_values);
                    // HDF5's `REFERENCE_LIST` lists arrays in the order in which they were made,
                    // which does not count.
                    if name == REFERENCE_LIST {
                        old_prints.sort_unstable();
                        new_prints.sort_unstable();
                    }
                    old_prints == new_prints
                }
                _ => false,
            };
            if !is_same {
                self.record(
                    path,
                    &format!("attribute {name}"),
                    values.map(|value| value.map(describe_attribute)),
                );
            }
        }
    }
}

/// Returns a node's attributes. If `encoding` is given, it leaves out those by which anndata marks
/// that encoding, such as `encoding-type`.
fn own_attributes(node: &Node, encoding: Option<Encoding>) -> Vec<&Attribute> {
    let markers = encoding.map_or(&[][..], anndata::markers);
    node.attributes
        .iter()
        .filter(|attribute| !markers.contains(&&*attribute.name))
        .collect()
}

/// Returns a type as Python sees it in memory: without a byte order, and with one spelling for
/// `str`.
fn in_memory(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Number(dtype, _) => (*dtype).into(),
        DataType::Complex(part, _) => DataType::Complex(*part, ByteOrder::Little),
        DataType::FixedText(Charset::Utf32(_), _) => DataType::Text(Charset::Utf8),
        other => other.clone(),
    }
}

/// Returns whether two JSON values are equal. Unlike `==`, this tells -0.0 from 0.0.
fn is_same_json(old: &Json, new: &Json) -> bool {
    match (old, new) {
        (Json::Array(old), Json::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same_json(old, new))
        }
        (Json::Object(old), Json::Object(new)) => {
            old.len() == new.len()
                && old
                    .iter()
                    .all(|(key, old)| new.get(key).is_some_and(|new| is_same_json(old, new)))
        }
        _ if old.is_f64() && new.is_f64() => {
            old.as_f64().map(f64::to_bits) == new.as_f64().map(f64::to_bits)
        }
        _ => old == new,
    }
}

#[cfg(test)]
mod tests;
