//! The cost model must count what the read path really does.

use chunkbench_model::shape::{Shape, join};
use chunkbench_model::workload::{Params, Workload};
use proptest::prelude::*;

use crate::cost::{Cost, ModelledArray, steps};
use crate::plan;
use crate::spec::Spec;

/// Runs one case in memory, and gives its measured and its computed requests and bytes.
fn measured_and_computed(settings: &[(&str, String)]) -> [(u64, u64); 2] {
    let mut spec = Spec::default();
    for (name, value) in settings
        .iter()
        .chain(&[("store", "memory".into()), ("quick", "true".into())])
    {
        spec.set(name, [value]).unwrap();
    }
    let report = crate::run(&spec, |_| {}).unwrap();
    let sample = &report.record().cases[0].samples[0];

    let workspace = spec.stores.workspace(&spec.stop).unwrap();
    let source = spec.open_array(&workspace).unwrap();
    let workloads = vec![(
        Workload::ReadAll,
        1.0,
        source.job(&Workload::ReadAll, &spec.workloads),
    )];
    let plan = plan::plan(
        &spec.for_planning(),
        &source.facts(),
        vec!["memory".into()],
        workloads,
    )
    .unwrap();
    let layout = &plan.layouts[0].choice.layout;
    let pointers = layout
        .encoding
        .major()
        .map(|major| source.data.pointers(major, &workspace).unwrap())
        .unwrap_or_default();
    let shape = source.data.shape();
    let dtype = source.data.dtype();
    let merge_gap = workspace.merge_gap;
    let array = ModelledArray {
        layout,
        shape,
        dtype,
        share: 1.0,
        pointer: &|line| pointers[line as usize],
        merge_gap,
        merges_in_shards: !spec.reading.links.is_empty(),
        effort: u64::MAX,
        stop: &spec.stop,
    };
    let job = Workload::job(
        &spec.workloads.given[0].0,
        shape,
        &Params::default(),
        &|_| unreachable!(),
    )
    .unwrap();
    let block = spec
        .reading
        .read_chunks
        .iter()
        .flatten()
        .find_map(crate::reader::ReadChunks::shape)
        .map_or(layout.default_block(shape), |block: &Shape| {
            block.clip(shape).unwrap()
        });
    let cost: Cost = steps(&array, &job, &block).into_iter().sum();
    [
        (sample.requests.unwrap(), sample.bytes_read.unwrap()),
        (
            cost.all_requests().round() as u64,
            cost.all_bytes().round() as u64,
        ),
    ]
}

fn workload() -> impl Strategy<Value = String> {
    prop_oneof![
        Just("sum_axis0".to_owned()),
        Just("scanpy_normalize_log1p".to_owned()),
        Just("slice:3::4,1:-1".to_owned()),
        (1..30u64, 1..30u64).prop_map(|(rows, columns)| format!("window:{rows}x{columns}:3")),
        (0..2u64, 1..12u64).prop_map(|(axis, count)| format!("take:{axis}:{count}")),
    ]
}

fn gap() -> impl Strategy<Value = String> {
    prop::sample::select(&["0", "40", "300", "64KiB"][..]).prop_map(String::from)
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 40, ..crate::seeded() })]
    #[test]
    fn zarr_counts_are_the_measured_ones(
        chunk in [1..12u64, 1..12u64], shard in prop::option::of([1..5u64, 1..5u64]), block in [1..40u64, 1..40u64],
        workload in workload(), gap in gap(),
    ) {
        let shards = shard.map_or("none".into(), |shard| join(&[shard[0] * chunk[0], shard[1] * chunk[1]]));
        let [measured, computed] = measured_and_computed(&[
            ("shape", "37x29".into()), ("format", "zarr3".into()), ("codec", "none".into()), ("chunks", join(&chunk)),
            ("shards", shards), ("read-chunks", join(&block)), ("workloads", workload), ("merge-gap", gap),
        ]);
        prop_assert_eq!(measured, computed);
    }

    #[test]
    fn counts_in_shards_behind_a_link_are_the_measured_ones(
        chunk in [1..12u64, 1..40u64], shard in [1..9u64, 1..5u64], workload in workload(), gap in gap(),
    ) {
        let [measured, computed] = measured_and_computed(&[
            ("shape", "37x29".into()), ("format", "zarr3".into()), ("codec", "none".into()), ("chunks", join(&chunk)),
            ("shards", join(&[shard[0] * chunk[0], shard[1] * chunk[1]])), ("workloads", workload), ("merge-gap", gap),
            ("network", "total=100GB/s".into()),
        ]);
        prop_assert_eq!(measured, computed);
    }

    #[test]
    fn compressed_zarr_requests_are_the_measured_ones(chunk in [1..12u64, 1..12u64], block in [1..40u64, 1..40u64], workload in workload()) {
        let [measured, computed] = measured_and_computed(&[
            ("shape", "37x29".into()), ("format", "zarr2".into()), ("chunks", join(&chunk)), ("read-chunks", join(&block)), ("workloads", workload),
        ]);
        prop_assert_eq!(measured.0, computed.0);
    }

    #[test]
    fn hdf5_requests_are_the_measured_ones(chunk in [1..6u64, 1..6u64], block in [1..40u64, 1..40u64], workload in workload()) {
        let [measured, computed] = measured_and_computed(&[
            ("shape", "37x29".into()), ("format", "hdf5".into()), ("chunks", join(&chunk)), ("read-chunks", join(&block)), ("workloads", workload),
        ]);
        prop_assert_eq!(measured.0, computed.0);
    }

    #[test]
    fn contiguous_counts_are_the_measured_ones(block in [1..40u64, 1..40u64], workload in workload(), gap in gap()) {
        let [measured, computed] = measured_and_computed(&[
            ("shape", "37x29".into()), ("format", "hdf5".into()), ("chunks", "contiguous".into()), ("read-chunks", join(&block)),
            ("workloads", workload), ("merge-gap", gap),
        ]);
        prop_assert_eq!(measured, computed);
    }

    #[test]
    fn sparse_counts_are_the_measured_ones(
        encoding in "csr|csc", chunk in 1..50u64, shard in prop::option::of(1..5u64), workload in workload(), gap in gap(),
    ) {
        let [measured, computed] = measured_and_computed(&[
            ("shape", "37x29".into()), ("density", "0.2".into()), ("format", "zarr3".into()), ("codec", "none".into()), ("encoding", encoding),
            ("sparse-chunks", chunk.to_string()), ("shards", shard.map_or("none".into(), |shard| (shard * chunk).to_string())),
            ("workloads", workload), ("merge-gap", gap),
        ]);
        prop_assert_eq!(measured, computed);
    }
}
