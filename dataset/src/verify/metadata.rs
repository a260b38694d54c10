//! Comparing all but the values of two datasets, and pairing their arrays.

use std::collections::{HashMap, HashSet};

use chunkbench_model::data_type::{ByteOrder, Charset, DataType, Value};
use chunkbench_model::dataset::{
    ArrayMeta, Attribute, AttributeValue, DatasetMeta, Link, Node, NodeKind,
};
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use chunkbench_storage::store::split;
use serde_json::Value as Json;

use super::difference::Difference;
use super::fingerprint::Fingerprints;
use crate::contents::words::{attribute_name, kind_name, shape_name, type_name, value_name};
use crate::convention::netcdf::REFERENCE_LIST;
use crate::convention::{self, Indexed, Logical, Tree, anndata};

/// Two arrays whose values are to be compared. Here and below, OLD's comes first.
pub(super) enum Pair {
    Arrays([String; 2]),
    /// At least one of them is sparse.
    Matrices(Box<[Logical; 2]>),
}

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) differences: Vec<Difference>,
    pub(super) pairs: Vec<Pair>,
    /// NEW's path for each of OLD's nodes that has several names, if the two list another one first.
    pub(super) renamed: HashMap<String, String>,
    /// Between formats: the arrays whose calendars have other names, which may give their times the same dates.
    pub(super) calendars: Vec<(String, [Option<String>; 2])>,
}

/// Compares two datasets of one format. If one `is_translated`, types count only as far as Python tells them apart.
pub(super) fn compare(datasets: [&DatasetMeta; 2], is_translated: bool) -> Outcome {
    let trees = datasets.map(Indexed::new);
    let mut outcome = Outcome::default();
    let matrices = |nodes: [&Node; 2]| {
        if nodes.iter().all(|node| node.array().is_some()) {
            return None;
        }
        let both = [
            convention::logical(&trees[0], nodes[0])?,
            convention::logical(&trees[1], nodes[1])?,
        ];
        both.iter().all(Logical::is_numbers).then_some(both)
    };
    let paired = pair_nodes(datasets, &trees, &matrices, &mut outcome);
    let mut comparison = Comparison {
        trees: &trees,
        format: datasets[0].format,
        is_translated,
        outcome,
    };
    for nodes in paired {
        match matrices(nodes) {
            Some(both) => comparison.matrices(nodes, both.each_ref()),
            None => comparison.nodes(nodes),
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
    comparison.outcome
}

/// Both sides' things by name, in OLD's order and then in NEW's.
pub(super) fn by_name<T>(sides: [Vec<&T>; 2], name: impl Fn(&T) -> &str) -> Vec<[Option<&T>; 2]> {
    let [old, new] = sides;
    let mut unmatched: HashMap<&str, &T> = new.iter().map(|&thing| (name(thing), thing)).collect();
    let mut both: Vec<_> = old
        .into_iter()
        .map(|thing| [Some(thing), unmatched.remove(name(thing))])
        .collect();
    both.extend(
        new.into_iter()
            .filter(|thing| unmatched.contains_key(name(thing)))
            .map(|thing| [None, Some(thing)]),
    );
    both
}

/// Walks both trees by name, and gives each pair of nodes once, without the parts of matrices.
///
/// Which name of a node counts as a hard link depends on the order of the members, so those are followed.
fn pair_nodes<'a>(
    datasets: [&'a DatasetMeta; 2],
    trees: &[Indexed<'a>; 2],
    matrices: &dyn Fn([&Node; 2]) -> Option<[Logical; 2]>,
    outcome: &mut Outcome,
) -> Vec<[&'a Node; 2]> {
    // In Zarr, an array need not have a group above it.
    let tops = [0, 1].map(|side| {
        let is_top =
            |node: &&Node| node.path.is_empty() || trees[side].node(split(&node.path).0).is_none();
        datasets[side].nodes.iter().filter(is_top).collect()
    });
    let mut left: Vec<_> = by_name(tops, |node| &node.path).into_iter().rev().collect();
    let (mut paired, mut partners, mut taken) = (Vec::new(), HashMap::new(), HashSet::new());
    while let Some(named) = left.pop() {
        let mut differ = |what: &str| {
            let path = named[0].or(named[1]).map_or("", |node| &node.path);
            outcome.differences.push(Difference::new(
                path,
                what,
                named.map(|node| Some(kind_name(&node?.kind))),
            ));
        };
        let [Some(old), Some(new)] = named else {
            differ("node");
            continue;
        };
        let nodes = [(old, &trees[0]), (new, &trees[1])].map(|(node, tree)| match &node.kind {
            NodeKind::Link(Link::Hard(target)) => tree.node(target).unwrap_or(node),
            _ => node,
        });
        let [old, new] = nodes.map(|node| &node.path);
        if partners.contains_key(old) || taken.contains(new) {
            if partners.get(old) != Some(&new) {
                differ("hard link");
            }
            continue;
        }
        partners.insert(old, new);
        taken.insert(new);
        outcome
            .renamed
            .extend((old != new).then(|| (old.clone(), new.clone())));
        paired.push(nodes);
        let matrices = matrices(nodes);
        let members = [0, 1].map(|side| {
            let parts = matrices.as_ref().map_or(&[][..], |both| &both[side].parts);
            trees[side]
                .members(&nodes[side].path)
                .iter()
                .copied()
                .filter(|node| !parts.contains(&node.path))
                .collect()
        });
        left.extend(
            by_name(members, |node| split(&node.path).1)
                .into_iter()
                .rev(),
        );
    }
    paired
}

struct Comparison<'a> {
    trees: &'a [Indexed<'a>; 2],
    format: FormatName,
    is_translated: bool,
    outcome: Outcome,
}

impl Comparison<'_> {
    fn note(&mut self, path: &str, what: &str, texts: [Option<String>; 2]) {
        self.outcome
            .differences
            .push(Difference::new(path, what, texts));
    }

    /// Notes a difference unless both are equal, and returns whether they are.
    fn check<T: PartialEq>(
        &mut self,
        path: &str,
        what: &str,
        both: [T; 2],
        name: impl Fn(T) -> String,
    ) -> bool {
        let is_same = both[0] == both[1];
        if !is_same {
            self.note(path, what, both.map(|it| Some(name(it))));
        }
        is_same
    }

    fn fingerprints<'b>(&'b self, side: usize, data_type: &'b DataType) -> Fingerprints<'b> {
        Fingerprints {
            data_type,
            renamed: (side == 0).then_some(&self.outcome.renamed),
        }
    }

    fn nodes(&mut self, nodes: [&Node; 2]) {
        let path = &nodes[0].path;
        if let [Some(old), Some(new)] = nodes.map(Node::array) {
            if self.arrays(path, [old, new]) {
                self.outcome
                    .pairs
                    .push(Pair::Arrays(nodes.map(|node| node.path.clone())));
            }
        } else if !self.check(path, "node", nodes.map(|node| &node.kind), kind_name) {
            return;
        }
        self.attributes(path, nodes.map(|node| node.attributes.iter().collect()));
    }

    /// It returns whether their values can be compared.
    fn arrays(&mut self, path: &str, arrays: [&ArrayMeta; 2]) -> bool {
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
        if !self.types(path, arrays.map(|array| &array.data_type)) {
            return false;
        }
        let fills = [0, 1].map(|side| {
            let fill = arrays[side]
                .fill
                .as_ref()
                .filter(|fill| **fill != Value::Null);
            let fill = fill.map(|fill| self.fingerprints(side, &arrays[side].data_type).of(fill));
            // Only in Zarr v2 is no fill value something else than one of zeros: xarray masks the zeros.
            fill.or((self.format != FormatName::Zarr2).then_some(0))
        });
        if fills[0] != fills[1] {
            self.note(
                path,
                "fill value",
                arrays.map(|it| Some(value_name(it.fill.as_ref()?, &it.data_type))),
            );
        }
        has_same_shape
    }

    /// It returns whether values of the two types can be compared.
    fn types(&mut self, path: &str, types: [&DataType; 2]) -> bool {
        let is_comparable = in_memory(types[0]) == in_memory(types[1]);
        if !(is_comparable && self.is_translated) {
            self.check(path, "type", types, type_name);
        }
        is_comparable
    }

    fn matrices(&mut self, nodes: [&Node; 2], both: [&Logical; 2]) {
        let path = &nodes[0].path;
        let has_same_shape = self.check(
            path,
            "shape",
            both.map(|array| &array.shape[..]),
            shape_name,
        );
        if self.types(path, both.map(|array| &array.data_type)) && has_same_shape {
            self.outcome
                .pairs
                .push(Pair::Matrices(Box::new(both.map(Logical::clone))));
        }
        let encodings = both.map(|array| array.layout.encoding);
        let has_same_encoding = encodings[0] == encodings[1];
        let own = [0, 1].map(|side| {
            own_attributes(nodes[side], (!has_same_encoding).then_some(encodings[side]))
        });
        self.attributes(path, own);
        for from_last in 0..3 {
            let parts = [0, 1].map(|side| {
                let part = both[side]
                    .parts
                    .iter()
                    .nth_back(from_last)
                    .filter(|_| encodings[side] != Encoding::Dense);
                self.trees[side].node(part?)
            });
            let own = parts.map(|part| {
                part.map(|part| own_attributes(part, Some(Encoding::Dense)))
                    .unwrap_or_default()
            });
            self.attributes(parts[0].or(parts[1]).map_or(path, |part| &part.path), own);
        }
    }

    /// Leaves two different names of calendars to be judged by the times, and returns whether they are such names.
    fn defers_calendars(&mut self, path: &str, values: [Option<&AttributeValue>; 2]) -> bool {
        let names = self
            .trees
            .each_ref()
            .map(|tree| tree.text(path, "calendar"));
        let are_names = (0..2).all(|side| names[side].is_some() == values[side].is_some());
        if !are_names || names[0] == names[1] {
            return false;
        }
        self.outcome.calendars.push((path.to_owned(), names));
        true
    }

    fn attributes(&mut self, path: &str, sides: [Vec<&Attribute>; 2]) {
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
                        data_type,
                        shape,
                        values,
                    }),
                    Some(AttributeValue::Typed {
                        data_type: new_type,
                        shape: new_shape,
                        values: new_values,
                    }),
                ] => {
                    let mut prints = [(0, values, data_type), (1, new_values, new_type)].map(
                        |(side, values, data_type)| {
                            self.fingerprints(side, data_type).of_all(values)
                        },
                    );
                    // It lists the arrays in the order in which they were made.
                    prints
                        .iter_mut()
                        .filter(|_| name == REFERENCE_LIST)
                        .for_each(|prints| prints.sort_unstable());
                    let shapes = [shape, new_shape].map(|shape| shape.as_deref());
                    let shape_name =
                        |shape: Option<&[u64]>| shape.map_or_else(|| "no value".into(), shape_name);
                    if !self.check(
                        path,
                        &format!("type of attribute {name}"),
                        [data_type, new_type],
                        type_name,
                    ) || !self.check(
                        path,
                        &format!("shape of attribute {name}"),
                        shapes,
                        shape_name,
                    ) {
                        continue;
                    }
                    prints[0] == prints[1]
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

/// A node's attributes, but for those that state an encoding.
fn own_attributes(node: &Node, encoding: Option<Encoding>) -> Vec<&Attribute> {
    let markers = encoding.map_or(&[][..], anndata::markers);
    node.attributes
        .iter()
        .filter(|attribute| !markers.contains(&&*attribute.name))
        .collect()
}

/// A type without the order of its bytes, and with one spelling for what Python reads as `str`.
fn in_memory(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Number(dtype, _) => (*dtype).into(),
        DataType::Complex(part, _) => DataType::Complex(*part, ByteOrder::Little),
        DataType::FixedText(Charset::Utf32(_), _) => DataType::Text(Charset::Utf8),
        other => other.clone(),
    }
}

/// Unlike `==`, it tells -0.0 from 0.0.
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
