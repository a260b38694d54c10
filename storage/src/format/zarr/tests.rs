//! Stores that are written by hand, read, and copied. Python's tests compare with zarr-python.

use std::collections::HashSet;
use std::sync::Arc;

use chunkbench_model::codec::Codec;
use chunkbench_model::data_type::{Value, Values};
use chunkbench_model::dataset::{DatasetMeta, Link, Node, NodeKind};
use chunkbench_model::format::FormatName::{self, Zarr2, Zarr3};
use chunkbench_model::grid::{Region, whole};
use proptest::prelude::*;
use serde_json::json;

use super::{Zarr, open};
use crate::format::FormatWriter;
use crate::format::{Destination, FormatReader, Location};
use crate::store::{MemoryStore, Store};
use crate::workspace::Workspace;
use crate::{Result, Stop};

fn store_of(objects: &[(&str, &[u8])]) -> Arc<dyn Store> {
    let store = MemoryStore::default();
    for (key, bytes) in objects {
        store.put(key, bytes).unwrap();
    }
    Arc::new(store)
}

fn opened(store: &Arc<dyn Store>) -> Box<dyn FormatReader> {
    open(&Location::new(store, ""), None).unwrap()
}

fn zarray(
    dtype: impl Into<serde_json::Value>,
    shape: &[u64],
    chunks: &[u64],
    order: &str,
) -> Vec<u8> {
    json!({"zarr_format": 2, "dtype": dtype.into(), "shape": shape, "chunks": chunks, "order": order})
        .to_string()
        .into()
}

/// Writes a dataset with the values of an original, which are copied where they can be.
fn write(
    original: &dyn FormatReader,
    dataset: &DatasetMeta,
    version: FormatName,
) -> Result<Arc<dyn Store>> {
    let workspace = Workspace::new(&std::env::temp_dir(), &Stop::default())?;
    let store = store_of(&[]);
    let to = Destination {
        store: &store,
        key: "",
        workspace: &workspace,
        partial: None,
        consolidated: true,
        unchanged: HashSet::new(),
    };
    let mut writer = Zarr(version).create(&to, dataset, Some(original))?;
    for (path, array) in dataset.arrays() {
        if !writer.copy_array(path, &|_| {})? {
            writer.put_values(
                path,
                &whole(&array.shape),
                &original.values(path, &whole(&array.shape))?,
            )?;
        }
    }
    writer.flush()?;
    drop(writer);
    assert!(opened(&store).node("")?.is_none());
    // Another writer, as after an interruption.
    Zarr(version)
        .create(&to, dataset, Some(original))?
        .finish()?;
    Ok(store.clone())
}

fn keys(store: &Arc<dyn Store>) -> Vec<String> {
    let mut keys = Vec::new();
    store
        .walk("", &mut |key, _| keys.push(key.to_owned()))
        .unwrap();
    keys
}

#[test]
fn a_copy_has_every_node_and_file_and_only_the_written_chunks() {
    let array = zarray("|u1", &[4, 200], &[2, 200], "C");
    let store = store_of(&[
        (".zgroup", br#"{"zarr_format": 2}"#),
        (".zmetadata", b"stale"),
        ("bare/a/.zarray", &array),
        ("bare/a/1.0", &[7; 400]),
        ("bare/a/5.0", &[8; 400]),
        ("bare/a/notes", b"n"),
        ("OME/METADATA.ome.xml", &[9; 250]),
    ]);
    let original = opened(&store);
    let dataset = original.describe().unwrap();
    assert_eq!(
        dataset
            .nodes
            .iter()
            .map(|node| &node.path)
            .collect::<Vec<_>>(),
        ["", "bare", "bare/a"]
    );
    let copy = write(&*original, &dataset, Zarr3).unwrap();
    let expected = [
        "OME/METADATA.ome.xml",
        "bare/a/c/1/0",
        "bare/a/notes",
        "bare/a/zarr.json",
        "bare/zarr.json",
        "zarr.json",
    ];
    assert_eq!(keys(&copy), expected);
    let copy = opened(&copy);
    assert_eq!(copy.describe().unwrap().other_files, dataset.other_files);
    assert_eq!(
        copy.other_file("OME/METADATA.ome.xml", 200..300).unwrap(),
        [9; 50]
    );
    assert_eq!(
        copy.values("bare/a", &[1..3, 0..2]).unwrap(),
        Values::Packed(vec![0, 0, 7, 7])
    );
    let mut written = Vec::new();
    copy.each_written("bare/a", &mut |region| written.push(region.to_vec()))
        .unwrap();
    assert_eq!(written, [[2..4, 0..200]]);
}

#[test]
fn values_are_little_endian_and_in_c_order() {
    let compound = zarray(json!([["a", ">i2"], ["b", "<i2"]]), &[2, 2], &[2, 2], "F");
    let texts = br#"{"zarr_format": 2, "dtype": "|O", "shape": [], "chunks": [], "filters": [{"id": "vlen-utf8"}]}"#;
    let store = store_of(&[
        ("c/.zarray", &compound),
        ("c/0.0", &[0, 1, 1, 0, 0, 3, 3, 0, 0, 2, 2, 0, 0, 4, 4, 0]),
        ("t/.zarray", texts),
        ("t/0", b"\x01\0\0\0\x02\0\0\0hi"),
    ]);
    let root = opened(&store);
    assert_eq!(
        root.values("c", &[0..2, 0..2]).unwrap(),
        Values::Packed([1, 2, 3, 4].map(|n| [n, 0, n, 0]).concat())
    );
    assert_eq!(
        root.values("t", &[]).unwrap(),
        Values::Each(vec![Value::from_bytes(b"hi")])
    );
}

#[test]
fn what_zarr_cannot_hold_is_named() {
    let array = zarray("|u1", &[4], &[2], "C");
    let mut dataset = opened(&store_of(&[
        ("a/.zarray", &array),
        ("a/0", &[1, 2]),
        ("a/c/0", b"x"),
        ("../x", b"x"),
    ]))
    .describe()
    .unwrap();
    dataset.user_block = vec![1];
    for (path, kind) in [
        ("link", NodeKind::Link(Link::Soft("a".into()))),
        ("zarr.json", NodeKind::Group),
        ("..", NodeKind::Group),
    ] {
        dataset.nodes.push(Node {
            path: path.into(),
            attributes: Vec::new(),
            kind,
        });
    }
    let refusals = Zarr(Zarr3).refusals(&dataset);
    let starts = [
        "the file starts with a user",
        "link is a link",
        "zarr.json has a name",
        ".. has a name",
        "the file ../x",
        "the file a/c/0",
    ];
    assert_eq!(refusals.len(), starts.len(), "{refusals:?}");
    assert!(
        refusals
            .iter()
            .zip(starts)
            .all(|(refusal, start)| refusal.starts_with(start)),
        "{refusals:?}"
    );
}

#[test]
fn only_what_cannot_be_decoded_has_a_digest_of_its_stored_bytes() {
    let digest = |filter: serde_json::Value, key: &str, bytes: &[u8]| {
        let array = json!({"zarr_format": 2, "dtype": "|u1", "shape": [4], "chunks": [2], "filters": [filter]});
        let root = opened(&store_of(&[
            (".zarray", array.to_string().as_bytes()),
            (key, bytes),
        ]));
        root.undecoded_digest("", &Stop::default()).unwrap()
    };
    let odd = |scale: u64| json!({"id": "unheard-of", "scale": scale});
    let first = digest(odd(1), "0", b"ab").unwrap();
    assert_eq!(digest(odd(1), "0", b"ab"), Some(first));
    for other in [
        digest(odd(2), "0", b"ab"),
        digest(odd(1), "1", b"ab"),
        digest(odd(1), "0", b"ba"),
    ] {
        assert_ne!(other.unwrap(), first);
    }
    assert_eq!(digest(json!({"id": "zstd"}), "0", b"ab"), None);
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn a_box_is_the_same_in_any_layout(
        axes in prop::collection::vec((1..6u64, 1..4u64, 1..3u64, 0..6u64), 0..4),
        dtype in prop::sample::select(vec![">i2", "<f2", "|S2", "|V2"]),
        order in "[CF]",
        v3: bool,
    ) {
        let shape: Vec<u64> = axes.iter().map(|axis| axis.0).collect();
        let bytes: Vec<u8> = (0..2 * shape.iter().product::<u64>()).map(|byte| byte as u8).collect();
        let key = vec!["0"; shape.len().max(1)].join(".");
        let original = opened(&store_of(&[(".zarray", &zarray(dtype, &shape, &shape, &order)), (&key, &bytes)]));
        let mut dataset = original.describe().unwrap();
        let NodeKind::Array(array) = &mut dataset.nodes[0].kind else { unreachable!() };
        array.layout.chunks = Some(axes.iter().map(|axis| axis.1).collect());
        array.layout.shards = v3.then(|| axes.iter().map(|axis| axis.1 * axis.2).collect());
        array.layout.codec = Codec { shuffle: true, ..Codec::new("gzip".into(), Some(1)) };
        let copy = opened(&write(&*original, &dataset, if v3 { Zarr3 } else { Zarr2 }).unwrap());
        let region: Region = axes.iter().map(|axis| axis.3 % axis.0..axis.0).collect();
        prop_assert_eq!(copy.values("", &region).unwrap(), original.values("", &region).unwrap());
    }
}
