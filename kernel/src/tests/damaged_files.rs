//! Seeded damage to small valid stores. Reading one may fail, but never panic, hang, or fill the
//! memory. `CHUNKBENCH_FUZZ_ROUNDS` makes it run for longer.

use std::path::Path;
use std::sync::Arc;

use chunkbench_dataset::convention::DatasetFile;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Selection, whole};
use chunkbench_model::random::Random;
use chunkbench_model::shape::Dims;
use chunkbench_model::workload::{Op, WorkloadJob};
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::codec;
use chunkbench_storage::format::ChunkDecoder;
use chunkbench_storage::store::{LocalStore, MemoryStore, ReadableStore, Store};
use chunkbench_storage::workspace::Workspace;
use serde_json::{Value, json};

use super::round_trips::{one_of, workspace};
use crate::Result;
use crate::compute;

type Objects = Vec<(String, Vec<u8>)>;

fn rounds() -> u64 {
    std::env::var("CHUNKBENCH_FUZZ_ROUNDS")
        .ok()
        .and_then(|rounds| rounds.parse().ok())
        .unwrap_or(300)
}

fn fixture(name: &str) -> Objects {
    let store =
        LocalStore::new(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/arrays")).unwrap();
    let mut objects = Vec::new();
    store
        .walk(name, &mut |key, _| {
            objects.push((key.to_owned(), store.get(key).unwrap().unwrap().to_vec()));
        })
        .unwrap();
    objects.sort();
    objects
}

fn damage_bytes(random: &mut Random, bytes: &mut Vec<u8>) {
    for _ in 0..=random.below(3) {
        // Indexes and directories are at the ends.
        let len = bytes.len() as u64;
        let near = one_of(random, &[24, 200, u64::MAX]);
        let from_end = random.below(near.min(len));
        let at = if random.below(3) == 0 {
            from_end
        } else {
            len.saturating_sub(from_end + 1)
        } as usize;
        let value = one_of(random, &[0, 1, 0x7F, 0x80, 0xFF]);
        let width = one_of(random, &[1, 2, 4, 8]);
        match random.below(8) {
            0 => bytes.truncate(at),
            1..4 => bytes
                .iter_mut()
                .skip(at)
                .take(width)
                .for_each(|byte| *byte = value),
            _ => bytes
                .iter_mut()
                .skip(at)
                .take(1)
                .for_each(|byte| *byte ^= 1 << random.below(8)),
        }
    }
}

fn damage_json(random: &mut Random, value: &mut Value) {
    let mut members: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(items) => items.values_mut().collect(),
        _ => Vec::new(),
    };
    if !members.is_empty() && random.below(12) > 0 {
        let place = random.below(members.len() as u64) as usize;
        return damage_json(random, members[place]);
    }
    let odd = json!([
        null,
        true,
        -1,
        0,
        1,
        3,
        7,
        0.5,
        1u64 << 31,
        1u64 << 40,
        1u64 << 63,
        u64::MAX,
        "",
        "0x",
        "<f8",
        ">i2",
        "uint8",
        "transpose",
        "sharding_indexed",
        "crc32c",
        "start",
        "F",
        [],
        [0],
        [1, 0],
        [u64::MAX, 2],
        [2, 2, 2],
        {},
        [value],
        [value, value],
    ]);
    *value = one_of(random, odd.as_array().unwrap());
}

/// The sum of some values, and their digest.
type Answer = (f64, u64);

/// Lists a store, and reads a corner of the array that a run would choose.
fn read(objects: &Objects, key: &str, workspace: &Workspace) -> Result<Answer> {
    let store: Arc<dyn Store> = Arc::new(MemoryStore::default());
    objects
        .iter()
        .try_for_each(|(key, bytes)| store.put(key, bytes))?;
    // Damage could make a zip pass for HDF5, which is refused like any other damaged file.
    let input = DatasetFile::open(store, key, "")?;
    let location = input.location();
    input.list("")?;
    let (stored_array, _) = input.choose(None)?;
    input.axes(&stored_array.path);
    let corner: Dims = stored_array
        .shape
        .iter()
        .map(|&length| length.min(24))
        .collect();
    let job = WorkloadJob {
        op: Op::Total,
        steps: vec![Selection::from(&whole(&corner)[..])],
        batch: true,
        starts_a_scan: false,
    };
    let array = stored_array.open(&location, ChunkDecoder::Native)?;
    let fetcher = workspace.fetcher(&*input.store);
    let sums = compute::run(&array, &job, &corner, &fetcher)?;
    Ok((
        sums[0],
        compute::digests(&array, &job, &corner, &fetcher)?[0],
    ))
}

/// Damages one object at a time, of those that `which` picks. `check` gets the answers before and
/// after.
fn fuzz(
    name: &str,
    which: fn(&str) -> bool,
    damage: fn(&mut Random, &mut Vec<u8>),
    check: fn(Answer, Answer),
) {
    let workspace = workspace();
    let sound = fixture(name);
    let right = read(&sound, name, &workspace).unwrap();
    let places: Vec<usize> = (0..sound.len())
        .filter(|&place| which(&sound[place].0))
        .collect();
    let mut refused = 0;
    for seed in 0..rounds() {
        let random = &mut Random::new(seed, name);
        let mut objects = sound.clone();
        let (key, bytes) = &mut objects[one_of(random, &places)];
        damage(random, bytes);
        let context = format!("seed {seed}, {key}: {}", bytes.escape_ascii());
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            read(&objects, name, &workspace)
        }))
        .expect(&context)
        {
            Ok(answer) => check(right, answer),
            Err(error) => {
                assert!(error.fix().is_some(), "{error}: {context}");
                refused += 1;
            }
        }
    }
    assert!(
        refused > rounds() / 20,
        "{name}: only {refused} were refused"
    );
}

fn is_metadata(key: &str) -> bool {
    ["zarr.json", ".zarray", ".zattrs"]
        .iter()
        .any(|name| key.ends_with(name))
}

fn unchanged(right: Answer, found: Answer) {
    assert_eq!(found.1, right.1, "damage went unnoticed");
}

#[test]
fn damaged_metadata_is_refused_or_read() {
    for name in [
        "fortran.zarr",
        "scaled.zarr",
        "shards.zarr",
        "nested.zarr",
        "csc.zarr",
    ] {
        let damage = |random: &mut Random, bytes: &mut Vec<u8>| {
            let mut json = serde_json::from_slice(bytes).unwrap();
            (0..=random.below(2)).for_each(|_| damage_json(random, &mut json));
            *bytes = json.to_string().into_bytes();
        };
        fuzz(name, is_metadata, damage, |_, _| {});
    }
    fuzz("shards.zarr", is_metadata, damage_bytes, |_, _| {});
}

#[test]
fn a_damaged_shard_with_checksums_never_gives_other_values() {
    fuzz(
        "shards.zarr",
        |key| !is_metadata(key),
        damage_bytes,
        unchanged,
    );
}

#[test]
fn damaged_chunks_without_checksums_are_refused_or_read() {
    for name in ["fortran.zarr", "scaled.zarr", "nested.zarr", "csc.zarr"] {
        fuzz(
            name,
            |key| !is_metadata(key) && !key.ends_with(".zgroup"),
            damage_bytes,
            |_, _| {},
        );
    }
}

#[test]
fn a_damaged_zip_never_gives_other_values() {
    // A chunk whose name is damaged gives way to the fill value or to an earlier entry. Both hold
    // NaN.
    let check = |right: Answer, found: Answer| {
        if !found.0.is_nan() {
            unchanged(right, found);
        }
    };
    for name in ["stored.zip", "deflated.zip"] {
        fuzz(name, |_| true, damage_bytes, check);
    }
}

#[test]
fn damaged_lz4_frames_never_give_another_length() {
    let pipeline =
        codec::pipeline(&codec::parse("lz4").unwrap(), Dtype::U8, FormatName::Hdf5).unwrap();
    let block = |len: u8| {
        pipeline
            .encode(Buffer::copy_of(
                &(0..len).map(|at| at / 32).collect::<Vec<_>>(),
            ))
            .unwrap()
            .0
    };
    let frame = [
        &205u64.to_be_bytes()[..],
        &block(100)[8..],
        &block(100)[12..],
        &block(5)[12..],
    ]
    .concat();
    assert_eq!(pipeline.decode(&frame, 0, 205).unwrap()[199], 3);
    for seed in 0..20 * rounds() {
        let mut frame = frame.clone();
        damage_bytes(&mut Random::new(seed, "lz4"), &mut frame);
        assert!(
            pipeline
                .decode_within(&frame, 0, 205)
                .map_or(true, |bytes| bytes.len() <= 205)
        );
        assert!(
            pipeline
                .decode(&frame, 0, 205)
                .map_or(true, |bytes| bytes.len() == 205)
        );
    }
}
