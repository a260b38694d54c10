//! Comparing the metadata of two datasets: everything but the values of their arrays. It also lists
//! the pairs of arrays whose values must then be compared.
//!
//! In every pair `[T; 2]`, OLD's item comes first and NEW's second. A `side` is an index into such
//! a pair.

use std::collections::HashMap;

use chunkbench_model::data_type::{ByteOrder, Charset, DataType, Value};
use chunkbench_model::dataset::{ArrayMeta, Attribute, AttributeValue, DatasetMeta, Node};
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use serde_json::Value as Json;

use super::difference::Difference;
use super::fingerprint::Fingerprints;
use super::pairing::{as_matrices, by_name, pair_nodes};
use crate::contents::words::{attribute_name, kind_name, shape_name, type_name, value_name};
use crate::convention::netcdf::REFERENCE_LIST;
use crate::convention::{self, Indexed, Logical, Tree, anndata};

/// Two arrays whose values are to be compared.
pub(super) enum ArrayPair {
    /// The paths of two dense arrays.
    Arrays([String; 2]),
    /// Two matrices, at least one of which is sparse.
    Matrices(Box<[Logical; 2]>),
}

/// The result of comparing two datasets' metadata.
#[derive(Default)]
pub(super) struct MetadataFindings {
    pub(super) differences: Vec<Difference>,
    /// The arrays whose shapes and types agree, so that their values can be compared.
    pub(super) pairs: Vec<ArrayPair>,
    /// NEW's path for each of OLD's nodes that it lists under another name, as can happen with hard
    /// links.
    pub(super) renamed: HashMap<String, String>,
    /// The arrays whose `calendar` attributes differ between two formats, with both names. Whether
    /// that matters depends on the times in the array.
    pub(super) calendars: Vec<(String, [Option<String>; 2])>,
}

/// Compares two datasets of one format. If one of them was translated into it, types count only as
/// far as Python tells them apart.
pub(super) fn compare(datasets: [&DatasetMeta; 2], is_translated: bool) -> MetadataFindings {
    let trees = datasets.map(Indexed::new);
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
    comparison.check("", "user block", blocks, |block| {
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
    trees: &'a [Indexed<'a>; 2],
    /// The format that both datasets are in.
    format: FormatName,
    /// Whether one of them was translated into that format.
    is_translated: bool,
    findings: MetadataFindings,
}

impl MetadataComparer<'_> {
    /// Records a difference.
    fn note(&mut self, path: &str, what: &str, texts: [Option<String>; 2]) {
        self.findings
            .differences
            .push(Difference::new(path, what, texts));
    }

    /// Records a difference unless both values are equal, and returns whether they are. `name` puts
    /// a value into words.
    fn check<T: PartialEq>(
        &mut self,
        path: &str,
        what: &str,
        both: [T; 2],
        name: impl Fn(T) -> String,
    ) -> bool {
        let is_same = both[0] == both[1];
        if !is_same {
            self.note(path, what, both.map(|value| Some(name(value))));
        }
        is_same
    }

    /// The fingerprints (64-bit stand-ins for values) of one side. OLD's references are translated
    /// to NEW's paths.
    fn fingerprints<'b>(&'b self, side: usize, data_type: &'b DataType) -> Fingerprints<'b> {
        Fingerprints {
            data_type,
            renamed: (side == 0).then_some(&self.findings.renamed),
        }
    }

    /// Compares two nodes that are not sparse matrices.
    fn compare_nodes(&mut self, nodes: [&Node; 2]) {
        let path = &nodes[0].path;
        if let [Some(old), Some(new)] = nodes.map(Node::array) {
            if self.compare_arrays(path, [old, new]) {
                self.findings
                    .pairs
                    .push(ArrayPair::Arrays(nodes.map(|node| node.path.clone())));
            }
        } else if !self.check(path, "node", nodes.map(|node| &node.kind), kind_name) {
            return;
        }
        self.compare_attributes(path, nodes.map(|node| node.attributes.iter().collect()));
    }

    /// Compares the metadata of two dense arrays, and returns whether their values can be compared.
    fn compare_arrays(&mut self, path: &str, arrays: [&ArrayMeta; 2]) -> bool {
        let has_same_shape = self.check(
            path,
            "shape",
            arrays.map(|array| &array.shape[..]),
            shape_name,
        );
        if has_same_shape || arrays.iter().all(|array| array.max_shape.is_some()) {
            let most = arrays.map(|array| &array.max_shape.as_ref().unwrap_or(&array.shape)[..]);
            self.check(path, "maximum shape", most, shape_name);
        }
        self.check(
            path,
            "axis names",
            arrays.map(|array| &array.axes),
            |axes| format!("{axes:?}"),
        );
        if !self.compare_types(path, arrays.map(|array| &array.data_type)) {
            return false;
        }
        let fills = [0, 1].map(|side| {
            let array = arrays[side];
            match &array.fill {
                // Only in Zarr v2 does a missing fill value differ from one of zeros: xarray masks
                // the zeros.
                None | Some(Value::Null) if self.format == FormatName::Zarr2 => None,
                None | Some(Value::Null) => Some(0),
                Some(fill) => Some(self.fingerprints(side, &array.data_type).of(fill)),
            }
        });
        if fills[0] != fills[1] {
            let names =
                arrays.map(|array| Some(value_name(array.fill.as_ref()?, &array.data_type)));
            self.note(path, "fill value", names);
        }
        has_same_shape
    }

    /// Compares two types, and returns whether their values can be compared.
    fn compare_types(&mut self, path: &str, types: [&DataType; 2]) -> bool {
        let is_comparable = in_memory(types[0]) == in_memory(types[1]);
        if !(is_comparable && self.is_translated) {
            self.check(path, "type", types, type_name);
        }
        is_comparable
    }

    /// Compares the metadata of two matrices, whose encodings (dense, CSR or CSC) may differ.
    fn compare_matrices(&mut self, nodes: [&Node; 2], both: [&Logical; 2]) {
        let path = &nodes[0].path;
        let has_same_shape = self.check(
            path,
            "shape",
            both.map(|array| &array.shape[..]),
            shape_name,
        );
        if self.compare_types(path, both.map(|array| &array.data_type)) && has_same_shape {
            self.findings
                .pairs
                .push(ArrayPair::Matrices(Box::new(both.map(Logical::clone))));
        }
        let encodings = both.map(|array| array.layout.encoding);
        let has_same_encoding = encodings[0] == encodings[1];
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
            let own = parts.map(|part| {
                part.map(|part| own_attributes(part, Some(Encoding::Dense)))
                    .unwrap_or_default()
            });
            let part_path = parts[0].or(parts[1]).map_or(path, |part| &part.path);
            self.compare_attributes(part_path, own);
        }
    }

    /// If the `calendar` attributes are two different names, records them for a later check against
    /// the times, and returns true.
    fn defers_calendars(&mut self, path: &str, values: [Option<&AttributeValue>; 2]) -> bool {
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

    /// Compares the attributes of two nodes by name.
    fn compare_attributes(&mut self, path: &str, sides: [Vec<&Attribute>; 2]) {
        for both in by_name(sides, |attribute| &attribute.name) {
            let name = both[0].or(both[1]).map_or("", |attribute| &attribute.name);
            let values = both.map(|attribute| Some(&attribute?.value));
            if self.is_translated && name == "calendar" && self.defers_calendars(path, values) {
                continue;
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
                    if !self.check(path, &format!("type of attribute {name}"), types, type_name) {
                        continue;
                    }
                    let shapes = [old_shape.as_deref(), new_shape.as_deref()];
                    let describe =
                        |shape: Option<&[u64]>| shape.map_or_else(|| "no value".into(), shape_name);
                    if !self.check(
                        path,
                        &format!("shape of attribute {name}"),
                        shapes,
                        describe,
                    ) {
                        continue;
                    }
                    let mut old_prints = self.fingerprints(0, old_type).of_all(old_values);
                    let mut new_prints = self.fingerprints(1, new_type).of_all(new_values);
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
                self.note(
                    path,
                    &format!("attribute {name}"),
                    values.map(|value| value.map(attribute_name)),
                );
            }
        }
    }
}

/// A node's attributes, without those by which anndata marks `encoding`, if one is given.
fn own_attributes(node: &Node, encoding: Option<Encoding>) -> Vec<&Attribute> {
    let markers = encoding.map_or(&[][..], anndata::markers);
    node.attributes
        .iter()
        .filter(|attribute| !markers.contains(&&*attribute.name))
        .collect()
}

/// A type as Python sees it in memory: without a byte order, and with one spelling for `str`.
fn in_memory(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Number(dtype, _) => (*dtype).into(),
        DataType::Complex(part, _) => DataType::Complex(*part, ByteOrder::Little),
        DataType::FixedText(Charset::Utf32(_), _) => DataType::Text(Charset::Utf8),
        other => other.clone(),
    }
}

/// Whether two JSON values are equal. Unlike `==`, this tells -0.0 from 0.0.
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
