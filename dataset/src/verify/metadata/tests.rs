//! Tests of which metadata counts when two datasets are compared.

use chunkbench_model::dataset::{Link, NodeKind};
use chunkbench_model::dtype::Dtype;
use serde_json::json;

use super::*;
use crate::test_datasets::{array, dataset, node};

fn plain() -> ArrayMeta {
    array(&[4, 6], &["y", "x"])
}

/// Each difference as `node: what`.
fn differences(old: &DatasetMeta, new: &DatasetMeta) -> Vec<String> {
    let found = compare([old, new], false).differences;
    found
        .iter()
        .map(|difference| format!("{}: {}", difference.node, difference.what))
        .collect()
}

/// The differences between a plain array `a` and another.
fn differences_to(other: ArrayMeta) -> Vec<String> {
    differences(&dataset([("a", plain())]), &dataset([("a", other)]))
}

#[test]
fn chunks_and_the_order_of_members_do_not_count() {
    let mut rechunked = plain();
    rechunked.layout.chunks = Some([1, 2][..].into());
    let old = dataset([("a", plain()), ("b", plain())]);
    let new = dataset([("b", rechunked), ("a", plain())]);
    let found = compare([&old, &new], false);
    assert_eq!(found.differences, []);
    assert_eq!(found.pairs.len(), 2);
}

#[test]
fn names_count_on_both_sides() {
    let old = dataset([("a", plain())]);
    let new = dataset([("b", plain())]);
    assert_eq!(differences(&old, &new), ["a: node", "b: node"]);
}

#[test]
fn shapes_axis_names_types_and_fill_values_count() {
    assert_eq!(differences_to(array(&[4, 7], &["y", "x"])), ["a: shape"]);
    assert_eq!(
        differences_to(array(&[4, 6], &["x", "y"])),
        ["a: axis names"]
    );
    assert_eq!(
        differences_to(ArrayMeta {
            data_type: Dtype::F64.into(),
            ..plain()
        }),
        ["a: type"]
    );
    let fill = Some(Value::from_bytes(&1.0_f32.to_le_bytes()));
    assert_eq!(
        differences_to(ArrayMeta { fill, ..plain() }),
        ["a: fill value"]
    );
}

#[test]
fn a_fill_value_of_zero_differs_from_none_only_in_zarr_v2() {
    let fill = Some(Value::Bytes(vec![0; 4].into()));
    let mut old = dataset([("a", plain())]);
    let mut new = dataset([("a", ArrayMeta { fill, ..plain() })]);
    assert!(differences(&old, &new).is_empty());
    old.format = FormatName::Zarr2;
    new.format = FormatName::Zarr2;
    assert_eq!(differences(&old, &new), ["a: fill value"]);
}

#[test]
fn the_byte_order_counts_unless_a_side_was_translated() {
    let data_type = DataType::Number(Dtype::F32, ByteOrder::Big);
    let old = dataset([("a", plain())]);
    let new = dataset([(
        "a",
        ArrayMeta {
            data_type,
            ..plain()
        },
    )]);
    assert_eq!(differences(&old, &new), ["a: type"]);
    assert_eq!(compare([&old, &new], true).differences, []);
}

#[test]
fn every_bit_of_an_attribute_counts() {
    let with_offset = |offset: f64| {
        let mut dataset = dataset([("a", plain())]);
        dataset.nodes[1].attributes.push(Attribute {
            name: "packing".into(),
            value: AttributeValue::Json(json!({"offsets": [offset]})),
        });
        dataset
    };
    assert!(differences(&with_offset(0.0), &with_offset(0.0)).is_empty());
    assert_eq!(
        differences(&with_offset(0.0), &with_offset(-0.0)),
        ["a: attribute packing"]
    );
    assert_eq!(
        differences(&dataset([("a", plain())]), &with_offset(0.0)),
        ["a: attribute packing"]
    );
}

#[test]
fn either_name_may_be_the_hard_link_but_a_copy_is_no_link() {
    let linked = |first: &str, second: &str| {
        let mut dataset = dataset([(first, plain())]);
        dataset
            .nodes
            .push(node(second, NodeKind::Link(Link::Hard(first.into()))));
        dataset
    };
    assert!(differences(&linked("a", "b"), &linked("b", "a")).is_empty());
    let copied = dataset([("a", plain()), ("b", plain())]);
    assert_eq!(differences(&linked("a", "b"), &copied), ["b: hard link"]);
}
