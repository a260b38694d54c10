//! Files that are written from the model, copied, and described again.

use std::collections::HashMap;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use chunkbench_model::codec::Codec;
use chunkbench_model::data_type::{ByteOrder, Charset, DataType, Value, Values};
use chunkbench_model::dataset::{
    ArrayMeta, Attribute, AttributeValue, DatasetMeta, Link, Node, NodeKind,
};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Region, whole};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};

use super::Hdf5;
use crate::buffer::Buffer;
use crate::format::FormatWriter;
use crate::format::{ChunkDecoder, Destination, Encoded, FormatReader, Location, Writer};
use crate::store::{ByteSpan, MemoryStore, ReadableStore, Reply, Store};
use crate::workspace::Workspace;
use crate::{ErrorKind, Result, Stop, codec};

struct Bench {
    store: Arc<dyn Store>,
    workspace: Workspace,
}

impl Bench {
    fn new() -> Self {
        let workspace = Workspace::new(&std::env::temp_dir(), &Stop::default()).unwrap();
        Self {
            store: Arc::new(MemoryStore::default()),
            workspace: Workspace {
                merge_gap: 8,
                memory: 4096,
                ..workspace
            },
        }
    }

    fn write(
        &self,
        key: &str,
        (dataset, original): (&DatasetMeta, Option<&dyn FormatReader>),
        fill: impl FnOnce(&mut dyn Writer) -> Result<()>,
    ) -> Result<Box<dyn FormatReader>> {
        let to = Destination {
            store: &self.store,
            key,
            workspace: &self.workspace,
            partial: None,
            consolidated: false,
            unchanged: HashSet::new(),
        };
        let mut writer = Hdf5.create(&to, dataset, original)?;
        fill(&mut *writer)?;
        writer.finish()?;
        (super::FORMAT.open)(&Location::new(&self.store, key), ChunkDecoder::Native)
    }
}

fn array(shape: &[u64], data_type: DataType, chunks: Option<&[u64]>, codec: &str) -> ArrayMeta {
    let (chunks, codec) = (chunks.map(Dims::from), codec::parse(codec).unwrap());
    let layout = Layout {
        format: FormatName::Hdf5,
        encoding: Encoding::Dense,
        chunks,
        shards: None,
        codec,
        hdf5_page: None,
    };
    ArrayMeta {
        shape: shape.into(),
        max_shape: None,
        axes: Vec::new(),
        data_type,
        fill: None,
        layout,
    }
}

fn node(path: &str, kind: NodeKind) -> Node {
    Node {
        path: path.into(),
        attributes: Vec::new(),
        kind,
    }
}

fn dataset(arrays: impl IntoIterator<Item = (String, ArrayMeta)>) -> DatasetMeta {
    let arrays = arrays
        .into_iter()
        .map(|(path, meta)| node(&path, NodeKind::Array(meta.into())));
    let nodes = std::iter::once(node("", NodeKind::Group))
        .chain(arrays)
        .collect();
    DatasetMeta {
        format: FormatName::Hdf5,
        nodes,
        user_block: Vec::new(),
        hdf5_page: None,
        other_files: Vec::new(),
    }
}

fn types() -> Vec<DataType> {
    let (big, text) = (
        DataType::Number(Dtype::I16, ByteOrder::Big),
        DataType::Text(Charset::Utf8),
    );
    vec![
        Dtype::F16.into(),
        big.clone(),
        DataType::Bool,
        DataType::Complex(Dtype::F32, ByteOrder::Big),
        text.clone(),
        DataType::FixedText(Charset::Bytes, 5),
        DataType::Enum(
            Dtype::I16,
            ByteOrder::Big,
            vec![("low".into(), -300), (r"h\xe9".into(), 2)],
        ),
        DataType::Compound(vec![
            ("a".into(), big.clone()),
            ("b".into(), Dtype::F64.into()),
        ]),
        DataType::Compound(vec![
            ("n".into(), big.clone()),
            ("t".into(), text.clone()),
            ("r".into(), DataType::Reference),
        ]),
        DataType::Array(Box::new(big.clone()), [2, 3][..].into()),
        DataType::Array(Box::new(text), [2][..].into()),
        DataType::List(Box::new(big)),
        DataType::List(Box::new(DataType::Reference)),
        DataType::Opaque(3, "a tag".into()),
    ]
}

fn value(data_type: &DataType, seed: u64) -> Value {
    let items = |item: &DataType, count: u64| {
        Value::Items((0..count).map(|place| value(item, seed + place)).collect())
    };
    match (data_type, data_type.packed_size()) {
        (_, Some(size)) => Value::Bytes((0..size).map(|place| (seed * 7 + place) as u8).collect()),
        (DataType::Text(_) | DataType::Reference, _) if seed == 3 => Value::Null,
        (DataType::Text(_), _) => Value::from_bytes("é".repeat(seed as usize).as_bytes()),
        (DataType::Reference, _) => Value::Reference(["", "z"][seed as usize % 2].into(), None),
        (DataType::Compound(fields), _) => {
            Value::Items(fields.iter().map(|(_, field)| value(field, seed)).collect())
        }
        (DataType::Array(item, shape), _) => items(item, volume(shape)),
        (DataType::List(item), _) if item.packed_size().is_some() => Value::Bytes(
            (0..item.packed_size().unwrap() * (seed % 3))
                .map(|place| (seed + place) as u8)
                .collect(),
        ),
        (DataType::List(item), _) => items(item, seed % 3),
        _ => unreachable!(),
    }
}

fn values(data_type: &DataType, count: u64) -> Values {
    let each = (0..count).map(|seed| value(data_type, seed));
    if data_type.packed_size().is_none() {
        return Values::Each(each.collect());
    }
    Values::Packed(
        each.flat_map(|value| {
            if let Value::Bytes(bytes) = value {
                bytes
            } else {
                unreachable!()
            }
        })
        .collect(),
    )
}

/// Every type in every kind of shape, as an array and as an attribute, in the order of their names.
fn rich_dataset() -> DatasetMeta {
    let (mut arrays, mut attributes) = (Vec::new(), Vec::new());
    for (place, data_type) in types().into_iter().enumerate() {
        let growing = ArrayMeta {
            max_shape: Some([u64::MAX, 9][..].into()),
            fill: (!data_type.has_references()).then(|| value(&data_type, 8)),
            ..array(&[3, 4], data_type.clone(), Some(&[2, 3]), "shuffle+zstd")
        };
        let plain =
            [&[][..], &[0, 2], &[5]].map(|shape| array(shape, data_type.clone(), None, "none"));
        arrays.extend(
            plain
                .into_iter()
                .chain([growing])
                .zip('a'..)
                .map(|(meta, kind)| (format!("{place:02}{kind}"), meta)),
        );
        for (shape, kind) in [None, Some(&[][..]), Some(&[2, 2])].into_iter().zip('a'..) {
            let values = values(&data_type, shape.map_or(0, volume));
            let value = AttributeValue::Typed {
                data_type: data_type.clone(),
                shape: shape.map(Dims::from),
                values,
            };
            attributes.push(Attribute {
                name: format!("{place:02}{kind}"),
                value,
            });
        }
    }
    arrays.push((
        "long chunk".into(),
        array(&[3], Dtype::U8.into(), Some(&[10]), "none"),
    ));
    arrays.push((
        "null".into(),
        ArrayMeta {
            max_shape: Some([0][..].into()),
            ..array(&[0], Dtype::F32.into(), None, "none")
        },
    ));
    let (data_type, shape) = (DataType::from(Dtype::F64), Some([9000][..].into()));
    let value = AttributeValue::Typed {
        values: values(&data_type, 9000),
        data_type,
        shape,
    };
    attributes.push(Attribute {
        name: r"large \xe9".into(),
        value,
    });
    let mut dataset = dataset(arrays);
    dataset.nodes.extend([
        Node {
            attributes,
            ..node("z", NodeKind::Group)
        },
        node("z/cycle", NodeKind::Link(Link::Hard(String::new()))),
        node(
            "z/far",
            NodeKind::Link(Link::External("other.h5".into(), "/x".into())),
        ),
        node("z/nowhere", NodeKind::Link(Link::Soft("../gone".into()))),
        node(r"z/type \xe9", NodeKind::NamedType(DataType::Bool)),
    ]);
    dataset.user_block = vec![7; 512];
    dataset
}

#[test]
fn every_kind_of_node_and_type_arrives_and_is_copied() {
    let (bench, dataset) = (Bench::new(), rich_dataset());
    let all: HashMap<_, _> = dataset
        .arrays()
        .map(|(path, meta)| (path, values(&meta.data_type, volume(&meta.shape))))
        .collect();
    let write = |key, original: Option<&dyn FormatReader>| {
        let file = bench.write(key, (&dataset, original), |writer| {
            for (path, meta) in dataset.arrays() {
                let copied = writer.copy_array(path, &|_| {})?;
                assert_eq!(
                    copied,
                    original.is_some() && meta.data_type.packed_size().is_some(),
                    "{path}"
                );
                if !copied {
                    writer.put_values(path, &whole(&meta.shape), &all[path])?;
                }
            }
            Ok(())
        });
        let file = file.unwrap();
        let described = file.describe().unwrap();
        described
            .nodes
            .iter()
            .zip(&dataset.nodes)
            .for_each(|(found, wanted)| assert_eq!(found, wanted));
        assert!(described == dataset);
        for (path, meta) in dataset.arrays() {
            assert_eq!(
                file.values(path, &whole(&meta.shape)).unwrap(),
                all[path],
                "{path}"
            );
        }
        file
    };
    write("copy", Some(&*write("first", None)));
}

#[test]
fn chunks_come_in_any_order_and_the_rest_stays_unwritten() {
    let (bench, big) = (Bench::new(), DataType::Number(Dtype::U16, ByteOrder::Big));
    let meta = |chunks, codec| ArrayMeta {
        fill: Some(Value::Bytes(vec![9, 0].into())),
        ..array(&[5], big.clone(), chunks, codec)
    };
    let arrays = [
        ("chunked", meta(Some(&[2]), "lzf")),
        ("flat", meta(None, "none")),
        ("never", meta(None, "none")),
    ];
    let dataset = dataset(arrays.map(|(path, meta)| (path.to_owned(), meta)));
    let write = |key, original: Option<&dyn FormatReader>| {
        let file = bench.write(key, (&dataset, original), |writer| {
            for (path, pieces) in [
                ("chunked", [(2, &[5, 0, 9, 0][..]), (0, &[1, 0, 2, 0])]),
                ("flat", [(4, &[5, 0]), (0, &[1, 0, 2, 0])]),
            ] {
                let pipeline = writer.start_array(path)?;
                for (cell, bytes) in pieces {
                    let (bytes, skipped) = pipeline.encode(Buffer::copy_of(bytes))?;
                    writer.put_chunks(vec![Encoded {
                        cell: Dims::from_elem(cell, 1),
                        bytes,
                        skipped,
                        gap: 0,
                    }])?;
                }
            }
            Ok(())
        });
        let file = file.unwrap();
        let written = |path| {
            let mut found: Vec<Region> = Vec::new();
            file.each_written(path, &mut |region| found.push(region.into()))
                .unwrap();
            found
                .iter()
                .map(|region| (region[0].start, region[0].end))
                .collect::<Vec<_>>()
        };
        assert_eq!(
            [written("chunked"), written("flat"), written("never")],
            [vec![(0, 2), (4, 6)], vec![(0, 5)], vec![]]
        );
        for path in ["chunked", "flat"] {
            assert_eq!(
                file.values(path, &whole(&[5])).unwrap(),
                Values::Packed(vec![1, 0, 2, 0, 9, 0, 9, 0, 5, 0])
            );
        }
        file
    };
    write("copy", Some(&*write("first", None)));
}

#[test]
fn texts_that_were_never_written_read_as_the_fill_value() {
    let text = DataType::Text(Charset::Utf8);
    let none = Value::from_bytes(b"none");
    let dataset = dataset([(
        "x".into(),
        ArrayMeta {
            fill: Some(none.clone()),
            ..array(&[2, 4], text.clone(), Some(&[2, 2]), "none")
        },
    )]);
    let file = Bench::new().write("x", (&dataset, None), |writer| {
        writer.put_values("x", &[0..2, 2..4], &values(&text, 4))
    });
    let wanted = vec![none.clone(), value(&text, 0), none, value(&text, 2)];
    assert_eq!(
        file.unwrap().values("x", &[0..2, 1..3]).unwrap(),
        Values::Each(wanted)
    );
}

/// Counts requests, and says that they wait.
struct Distant(Arc<dyn Store>, AtomicU64);

impl ReadableStore for Distant {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.read(key, span, out)
    }

    fn waits_for_network(&self) -> bool {
        true
    }
}

#[test]
fn a_copy_merges_requests_and_stops_when_asked() {
    let (bench, shape) = (Bench::new(), [4000]);
    let (dataset, all) = (
        dataset([(
            "x".into(),
            array(&shape, Dtype::U8.into(), Some(&[8]), "none"),
        )]),
        values(&Dtype::U8.into(), 4000),
    );
    bench
        .write("first", (&dataset, None), |writer| {
            writer.put_values("x", &whole(&shape), &all)
        })
        .unwrap();
    let distant = Arc::new(Distant(bench.store.clone(), AtomicU64::new(0)));
    let location = Location {
        reads: distant.clone(),
        ..Location::new(&bench.store, "first")
    };
    let (original, copied) = (
        (super::FORMAT.open)(&location, ChunkDecoder::Native).unwrap(),
        AtomicU64::new(0),
    );
    let copy = |progress: &(dyn Fn(u64) + Sync)| {
        bench.write("copy", (&dataset, Some(&*original)), |writer| {
            writer.copy_array("x", progress).map(|done| assert!(done))
        })
    };
    let file = copy(&|bytes| _ = copied.fetch_add(bytes, Ordering::Relaxed)).unwrap();
    assert_eq!(
        (
            file.values("x", &whole(&shape)).unwrap(),
            copied.into_inner()
        ),
        (all, 4000)
    );
    assert!(
        distant.1.load(Ordering::Relaxed) < 125,
        "500 chunks, of which 8 fit in a request"
    );
    assert_eq!(
        copy(&|_| bench.workspace.stop.request())
            .err()
            .unwrap()
            .kind(),
        ErrorKind::Interrupted
    );
}

#[test]
fn refusals_name_each_thing() {
    let plain = |data_type| array(&[4], data_type, None, "none");
    let mut sharded = array(&[4], Dtype::U8.into(), Some(&[2]), "none");
    sharded.layout.shards = Some([4][..].into());
    let mut squeezed = plain(Dtype::U8.into());
    squeezed.layout.codec = Codec::new("gzip".into(), Some(1));
    let cases = [
        (
            "UTF-32",
            plain(DataType::List(Box::new(DataType::FixedText(
                Charset::Utf32(ByteOrder::Little),
                8,
            )))),
        ),
        (
            "M8[s]",
            plain(DataType::Time("M8[s]".into(), ByteOrder::Little)),
        ),
        ("shards", sharded),
        ("gzip", squeezed),
        (
            "can grow",
            ArrayMeta {
                max_shape: Some([u64::MAX][..].into()),
                ..plain(Dtype::U8.into())
            },
        ),
        (
            "4 GiB",
            array(&[1 << 29], Dtype::F64.into(), Some(&[1 << 29]), "none"),
        ),
    ];
    let mut dataset = dataset(
        cases
            .iter()
            .enumerate()
            .map(|(place, (_, meta))| (format!("a{place}"), meta.clone())),
    );
    dataset.nodes[0].attributes.push(Attribute {
        name: "title".into(),
        value: AttributeValue::Json(1.into()),
    });
    let refusals = Hdf5.refusals(&dataset);
    assert_eq!(refusals.len(), cases.len() + 1);
    assert!(refusals[0].starts_with("the attribute title of / has a JSON value"));
    for (place, ((words, _), refusal)) in cases.iter().zip(&refusals[1..]).enumerate() {
        assert!(
            refusal.starts_with(&format!("/a{place} has")) && refusal.contains(words),
            "{refusal}"
        );
    }
    assert_eq!(Hdf5.refusals(&rich_dataset()), [""; 0]);
}
