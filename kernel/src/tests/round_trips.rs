//! Random arrays, written in random layouts, must give the oracle's answers to random workloads.

use std::collections::HashSet;
use std::sync::Arc;

use chunkbench_dataset::convention::StoredArray;
use chunkbench_dataset::rewrite::write;
use chunkbench_dataset::values::Pattern;
use chunkbench_dataset::values::{ArrayValues, Bands, ValueSource, generate};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Pick, Selection, whole};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::random::Random;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::workload::{Op, WorkloadJob};
use chunkbench_storage::array::Fetcher;
use chunkbench_storage::format::{ChunkDecoder, Destination, Location};
use chunkbench_storage::store::{MemoryStore, Store};
use chunkbench_storage::workspace::Workspace;

use crate::Stop;
use crate::compute;
use crate::measure::exact::Truth;
use crate::measure::oracle;

const DTYPES: [Dtype; 7] = [
    Dtype::U8,
    Dtype::I16,
    Dtype::I32,
    Dtype::U64,
    Dtype::F32,
    Dtype::F64,
    Dtype::F16,
];

pub(super) fn workspace() -> Workspace {
    Workspace {
        pool: Fetcher::pool(2).unwrap(),
        merge_gap: 16,
        memory: 4 << 10,
        ..Workspace::new(&std::env::temp_dir(), &Stop::default()).unwrap()
    }
}

pub(super) fn one_of<T: Clone>(random: &mut Random, items: &[T]) -> T {
    items[random.below(items.len() as u64) as usize].clone()
}

fn within(random: &mut Random, most: &[u64]) -> Dims {
    most.iter().map(|&most| 1 + random.below(most)).collect()
}

pub(super) fn layout(random: &mut Random, shape: &[u64], encoding: Encoding) -> Layout {
    let format = one_of(
        random,
        &[
            FormatName::Hdf5,
            FormatName::Hdf5,
            FormatName::Zarr2,
            FormatName::Zarr3,
            FormatName::Zarr3,
        ],
    );
    let chunks = within(
        random,
        if encoding == Encoding::Dense {
            shape
        } else {
            &[40]
        },
    );
    let shards = (format == FormatName::Zarr3 && random.below(2) == 0).then(|| {
        chunks
            .iter()
            .map(|length| length * (1 + random.below(3)))
            .collect()
    });
    let contiguous = format == FormatName::Hdf5 && random.below(3) == 0;
    let codec = chunkbench_storage::codec::parse(one_of(
        random,
        &[
            "none",
            "shuffle+gzip:1",
            "zstd:1",
            "blosc-lz4",
            "lzf",
            "lz4",
        ],
    ))
    .ok();
    Layout {
        format,
        encoding,
        chunks: (!contiguous).then_some(chunks),
        shards,
        codec: codec
            .filter(|codec| chunkbench_storage::codec::can_write(codec, format) && !contiguous)
            .unwrap_or_default(),
        hdf5_page: (format == FormatName::Hdf5 && random.below(4) == 0).then_some(4096),
    }
}

/// A selection with steps, at most one list, and now and then nothing at all.
pub(super) fn selection(random: &mut Random, shape: &[u64]) -> Selection {
    let listed = random.below(2 * shape.len() as u64) as usize;
    let pick = |(axis, &length): (usize, &u64)| {
        let start = random.below(length);
        let step = one_of(random, &[1, 1, 2, 5]);
        let count = 1 + random.below(length);
        match random.below(20) {
            _ if axis == listed => Pick::List(random.distinct(count, length)),
            0 => (0..0).into(),
            1..6 => (0..length).into(),
            _ => Pick::Stride {
                start,
                step,
                len: count.min((length - start).div_ceil(step)),
            },
        }
    };
    Selection(shape.iter().enumerate().map(pick).collect())
}

fn jobs(random: &mut Random, shape: &[u64]) -> Vec<WorkloadJob> {
    let steps: Vec<Selection> = (0..4).map(|_| selection(random, shape)).collect();
    let corner = vec![Selection::from(&whole(&within(random, shape))[..])];
    let axis = random.below(shape.len() as u64) as usize;
    let mut jobs = vec![
        WorkloadJob {
            op: Op::Total,
            steps,
            batch: random.below(2) == 0,
            starts_a_scan: false,
        },
        WorkloadJob {
            op: Op::Sum { axis },
            steps: vec![Selection::all(shape)],
            batch: false,
            starts_a_scan: false,
        },
        WorkloadJob {
            op: Op::Mean,
            steps: corner.clone(),
            batch: false,
            starts_a_scan: false,
        },
    ];
    if shape.len() == 2 {
        let op = Op::Normalize {
            vars: 1 + random.below(corner[0].0[1].count()),
            target_sum: 100.0,
            scanpy: false,
        };
        jobs.push(WorkloadJob {
            op,
            steps: corner,
            batch: false,
            starts_a_scan: false,
        });
    }
    jobs
}

pub(super) fn values(data: &ArrayValues) -> Vec<u8> {
    let mut bytes = vec![0; data.dtype().bytes(volume(data.shape())) as usize];
    data.dense().read(&whole(data.shape()), &mut bytes).unwrap();
    bytes
}

/// Writes the data in a layout, reads it in every way, and gives the copy as the next source.
fn copy(
    random: &mut Random,
    data: &ArrayValues,
    encoding: Encoding,
    workspace: &Workspace,
) -> ArrayValues {
    let (store, shape): (Arc<dyn Store>, Dims) =
        (Arc::new(MemoryStore::default()), data.shape().into());
    let layout = layout(random, &shape, encoding);
    let stored_array = StoredArray {
        key: "a".into(),
        path: "X".into(),
        zipped: false,
        ours: true,
        for_xarray: false,
        parts: chunkbench_dataset::convention::MatrixParts::default(),
        layout,
        shape,
        dtype: data.dtype(),
    };
    write(
        data,
        &stored_array,
        &Destination {
            store: &store,
            key: "a",
            workspace,
            partial: None,
            consolidated: false,
            unchanged: HashSet::new(),
        },
        None,
    )
    .unwrap_or_else(|error| panic!("{error}\n{stored_array:?}"));

    let location = Location::new(&store, "a");
    let jobs = jobs(random, &stored_array.shape);
    let answers =
        oracle::answers(&data.source, &jobs.iter().collect::<Vec<_>>(), workspace).unwrap();
    for (job, expected) in jobs.iter().zip(answers) {
        let engine = one_of(
            random,
            &[
                ChunkDecoder::Native,
                ChunkDecoder::Native,
                ChunkDecoder::Libhdf5,
            ],
        );
        let ahead = random.below(4) == 0;
        let merge_gap = one_of(random, &[0, 24, 1 << 16]);
        let fetcher = Fetcher {
            pool: workspace.pool.clone(),
            in_flight: 3,
            ahead,
            merge_gap,
            stop: Stop::default(),
        };
        let block = within(random, &stored_array.shape);
        let array = stored_array.open(&location, engine).unwrap();
        let expected = expected.unwrap();
        let truth = Truth {
            source: &data.source,
            workspace,
            sparse_layout: encoding != Encoding::Dense,
        };
        let mut digests = |job: &WorkloadJob| compute::digests(&array, job, &block, &fetcher);
        compute::run(&array, job, &block, &fetcher)
            .and_then(|answer| expected.check(&answer, false))
            .and_then(|()| truth.check(job, &expected, &digests(job)?, &mut digests))
            .unwrap_or_else(|error| {
                panic!("{error}\n{stored_array:?}\n{job:?}\n{engine:?} in blocks of {block:?}")
            });
    }
    let array = stored_array.open(&location, ChunkDecoder::Native).unwrap();
    let copy = ArrayValues::new(
        ValueSource::stored(array, None, workspace.fetcher(&*store)).unwrap(),
        &workspace.stop,
    );
    assert_eq!(values(&copy), values(data), "{stored_array:?}");
    copy
}

#[test]
fn dense_layouts_give_the_oracles_answers() {
    let workspace = workspace();
    for seed in 0..100 {
        let random = &mut Random::new(seed, "dense");
        let most = one_of(
            random,
            &[
                &[300][..],
                &[40, 40],
                &[40, 40],
                &[9, 9, 12],
                &[5, 4, 5, 6],
                &[3, 4, 3, 4, 5],
            ],
        );
        let shape = within(random, most);
        let dtype = one_of(random, &DTYPES);
        let source = generate(&shape, dtype, Pattern::Random, None, seed, &workspace).unwrap();
        let first = copy(
            random,
            &ArrayValues::new(source, &workspace.stop),
            Encoding::Dense,
            &workspace,
        );
        copy(random, &first, Encoding::Dense, &workspace);
    }
}

#[test]
fn a_matrix_survives_any_chain_of_encodings() {
    let workspace = workspace();
    for seed in 0..60 {
        let random = &mut Random::new(seed, "sparse");
        let shape = within(random, &[50, 50]);
        let dtype = one_of(random, &DTYPES[..6]);
        let density = one_of(random, &[1e-9, 0.02, 0.3, 0.9]);
        let mut data = ArrayValues::new(
            generate(
                &shape,
                dtype,
                Pattern::Random,
                Some(density),
                seed,
                &workspace,
            )
            .unwrap(),
            &workspace.stop,
        );
        for _ in 0..3 {
            let encoding = one_of(
                random,
                &[
                    Encoding::Csr,
                    Encoding::Csr,
                    Encoding::Csc,
                    Encoding::Csc,
                    Encoding::Dense,
                ],
            );
            data = copy(random, &data, encoding, &workspace);
        }
    }
}

#[test]
fn a_part_of_a_sparse_matrix_is_that_part_of_the_dense_one() {
    let workspace = workspace();
    for seed in 0..40 {
        let random = &mut Random::new(seed, "part");
        let shape = within(random, &[60, 60]);
        let rows = generate(
            &shape,
            Dtype::F32,
            Pattern::Random,
            Some(0.3),
            seed,
            &workspace,
        )
        .unwrap();
        let encoding = one_of(random, &[Encoding::Csr, Encoding::Csc]);
        let data = copy(
            random,
            &ArrayValues::new(rows, &workspace.stop),
            encoding,
            &workspace,
        );
        let bands = Bands::new(&shape, within(random, &shape), seed % 4 > 0);
        let [sparse, dense] =
            [data.source.clone(), ValueSource::Dense(data.dense())].map(|source| {
                ArrayValues::new(bands.clone().cut_from(source), &workspace.stop)
                    .counted()
                    .unwrap()
            });
        assert_eq!(values(&sparse), values(&dense), "{bands:?}");
        assert_eq!(sparse.stored_values(), dense.count_stored(&workspace).ok());
    }
}
