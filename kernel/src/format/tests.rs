//! Random arrays, written in random layouts, must give the oracle's answers to random workloads.

use std::sync::Arc;

use chunkbench_report::grid::{Pick, Selection, whole};
use chunkbench_report::random::Random;
use chunkbench_report::shape::{Dims, volume};
use chunkbench_report::workload::{Job, Op};

use super::{Destination, Engine, Location, open, write};
use crate::array::Fetcher;
use crate::dtype::Dtype;
use crate::layout::{Encoding, Format, Layout, Placed};
use crate::source::{Bands, Bench, Data, Source, generate};
use crate::spec::Pattern;
use crate::store::{Memory, Store};
use crate::{Stop, compute, oracle};

const DTYPES: [Dtype; 7] = [Dtype::U8, Dtype::I16, Dtype::I32, Dtype::U64, Dtype::F32, Dtype::F64, Dtype::F16];

pub(super) fn bench() -> Bench {
    Bench { pool: Fetcher::pool(2).unwrap(), folder: std::env::temp_dir(), merge_gap: 16, stop: Stop::default() }
}

pub(super) fn one_of<T: Clone>(random: &mut Random, items: &[T]) -> T {
    items[random.below(items.len() as u64) as usize].clone()
}

fn within(random: &mut Random, most: &[u64]) -> Dims {
    most.iter().map(|&most| 1 + random.below(most)).collect()
}

fn layout(random: &mut Random, shape: &[u64], encoding: Encoding) -> Layout {
    let format = one_of(random, &[Format::Hdf5, Format::Hdf5, Format::Zarr2, Format::Zarr3, Format::Zarr3]);
    let chunks = within(random, if encoding == Encoding::Dense { shape } else { &[40] });
    let shards = (format == Format::Zarr3 && random.below(2) == 0)
        .then(|| chunks.iter().map(|length| length * (1 + random.below(3))).collect());
    let contiguous = format == Format::Hdf5 && random.below(3) == 0;
    let codec = one_of(random, &["none", "shuffle+gzip:1", "zstd:1", "blosc-lz4", "lzf", "lz4"]).parse().ok();
    Layout {
        format,
        encoding,
        chunks: (!contiguous).then_some(chunks),
        shards,
        codec: codec.filter(|codec| format.holds(codec) && !contiguous).unwrap_or_default(),
        hdf5_page: (format == Format::Hdf5 && random.below(4) == 0).then_some(4096),
    }
}

/// A selection with steps, at most one list, and now and then nothing at all.
fn selection(random: &mut Random, shape: &[u64]) -> Selection {
    let listed = random.below(2 * shape.len() as u64) as usize;
    let pick = |(axis, &length): (usize, &u64)| {
        let (start, step, count) = (random.below(length), one_of(random, &[1, 1, 2, 5]), 1 + random.below(length));
        match random.below(20) {
            _ if axis == listed => Pick::List(random.distinct(count, length)),
            0 => (0..0).into(),
            1..6 => (0..length).into(),
            _ => Pick::Stride { start, step, len: count.min((length - start).div_ceil(step)) },
        }
    };
    Selection(shape.iter().enumerate().map(pick).collect())
}

fn jobs(random: &mut Random, shape: &[u64]) -> Vec<Job> {
    let steps: Vec<Selection> = (0..4).map(|_| selection(random, shape)).collect();
    let corner = vec![Selection::from(&whole(&within(random, shape))[..])];
    let axis = random.below(shape.len() as u64) as usize;
    let mut jobs = vec![
        Job { op: Op::Total, steps: steps.clone(), batch: random.below(2) == 0 },
        Job { op: Op::Weighted, steps, batch: random.below(2) == 0 },
        Job { op: Op::Sum { axis }, steps: vec![Selection::all(shape)], batch: false },
        Job { op: Op::Mean, steps: corner.clone(), batch: false },
    ];
    if shape.len() == 2 {
        let op = Op::Normalize { vars: 1 + random.below(corner[0].0[1].count()), target_sum: 100.0, scanpy: false };
        jobs.push(Job { op, steps: corner, batch: false });
    }
    jobs
}

fn values(data: &Data) -> Vec<u8> {
    let mut bytes = vec![0; data.dtype().bytes(volume(data.shape())) as usize];
    data.dense().read(&whole(data.shape()), &mut bytes).unwrap();
    bytes
}

/// Writes the data in a layout, reads it in every way, and gives the copy as the next source.
fn copy(random: &mut Random, data: &Data, encoding: Encoding, bench: &Bench) -> Data {
    let (store, shape): (Arc<dyn Store>, Dims) = (Arc::new(Memory::default()), data.shape().into());
    let layout = layout(random, &shape, encoding);
    let placed =
        Placed { key: "a".into(), array: "X".into(), zipped: false, ours: true, layout, shape, dtype: data.dtype() };
    write(data, &placed, &Destination { store: &store, key: "a", bench, only: None })
        .unwrap_or_else(|error| panic!("{error}\n{placed:?}"));

    let (location, jobs) = (Location::new(&store, "a"), jobs(random, &placed.shape));
    let answers = oracle::answers(&data.source, &jobs.iter().collect::<Vec<_>>(), bench).unwrap();
    for (job, expected) in jobs.iter().zip(answers) {
        let engine = one_of(random, &[Engine::Native, Engine::Native, Engine::Libhdf5]);
        let (ahead, merge_gap) = (random.below(4) == 0, one_of(random, &[0, 24, 1 << 16]));
        let fetcher = Fetcher { pool: bench.pool.clone(), in_flight: 3, ahead, merge_gap };
        let block = within(random, &placed.shape);
        let answer = compute::run(&open(&location, &placed, engine).unwrap(), job, &block, &fetcher);
        answer
            .and_then(|answer| expected?.check(&job.op, &answer, false))
            .unwrap_or_else(|error| panic!("{error}\n{placed:?}\n{job:?}\n{engine:?} in blocks of {block:?}"));
    }
    let array = open(&location, &placed, Engine::Native).unwrap();
    let copy = Data::new(Source::stored(array, None, bench.fetcher(&*store)).unwrap(), &bench.stop);
    assert_eq!(values(&copy), values(data), "{placed:?}");
    copy
}

#[test]
fn dense_layouts_give_the_oracles_answers() {
    let bench = bench();
    for seed in 0..100 {
        let random = &mut Random::new(seed, "dense");
        let most = one_of(random, &[&[300][..], &[40, 40], &[40, 40], &[9, 9, 12], &[5, 4, 5, 6], &[3, 4, 3, 4, 5]]);
        let (shape, dtype) = (within(random, most), one_of(random, &DTYPES));
        let source = generate(&shape, dtype, Pattern::Random, None, seed, &bench).unwrap();
        let first = copy(random, &Data::new(source, &bench.stop), Encoding::Dense, &bench);
        copy(random, &first, Encoding::Dense, &bench);
    }
}

#[test]
fn a_matrix_survives_any_chain_of_encodings() {
    let bench = bench();
    for seed in 0..60 {
        let random = &mut Random::new(seed, "sparse");
        let (shape, dtype) = (within(random, &[50, 50]), one_of(random, &DTYPES[..6]));
        let density = one_of(random, &[1e-9, 0.02, 0.3, 0.9]);
        let mut data =
            Data::new(generate(&shape, dtype, Pattern::Random, Some(density), seed, &bench).unwrap(), &bench.stop);
        for _ in 0..3 {
            let encoding =
                one_of(random, &[Encoding::Csr, Encoding::Csr, Encoding::Csc, Encoding::Csc, Encoding::Dense]);
            data = copy(random, &data, encoding, &bench);
        }
    }
}

#[test]
fn a_part_of_a_sparse_matrix_is_that_part_of_the_dense_one() {
    let bench = bench();
    for seed in 0..40 {
        let random = &mut Random::new(seed, "part");
        let shape = within(random, &[60, 60]);
        let rows = generate(&shape, Dtype::F32, Pattern::Random, Some(0.3), seed, &bench).unwrap();
        let encoding = one_of(random, &[Encoding::Csr, Encoding::Csc]);
        let data = copy(random, &Data::new(rows, &bench.stop), encoding, &bench);
        let bands = Bands::new(&shape, within(random, &shape), seed % 4 > 0);
        let [sparse, dense] = [data.source.clone(), Source::Dense(data.dense())]
            .map(|source| Data::new(bands.clone().of(source), &bench.stop).counted().unwrap());
        assert_eq!(values(&sparse), values(&dense), "{bands:?}");
        assert_eq!(sparse.stored_values(), dense.count_stored(&bench).ok());
    }
}
