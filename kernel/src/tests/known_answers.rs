//! Checks against answers that follow from plain arithmetic. They cover code that both sides of a
//! round trip, or of the cost model's test, have in common, where a fault would cancel out.

use chunkbench_dataset::values::{ArrayValues, Bands, Pattern, generate};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::codec;

use super::round_trips::{values, workspace};
use crate::Spec;

fn generated(shape: &[u64], pattern: Pattern) -> ArrayValues {
    let workspace = workspace();
    ArrayValues::new(
        generate(shape, Dtype::U8, pattern, None, 1, &workspace).unwrap(),
        &workspace.stop,
    )
}

/// The requests and the bytes of one sample on a 12x10 array of single bytes.
fn counts(settings: &[(&str, &str)]) -> (u64, u64) {
    let mut spec = Spec::default();
    let usual = [
        ("shape", "12x10"),
        ("dtype", "uint8"),
        ("codec", "none"),
        ("store", "memory"),
        ("quick", "true"),
    ];
    for (name, value) in usual.iter().chain(settings) {
        spec.set(name, [value]).unwrap();
    }
    let report = crate::run(&spec, |_| {}).unwrap();
    let sample = &report.record().cases[0].samples[0];
    (sample.requests.unwrap(), sample.bytes_read.unwrap())
}

#[test]
fn chunks_merge_across_a_gap_of_at_most_the_merge_gap() {
    // Rows 0, 3, 6 and 9 are chunks of 10 bytes, 20 bytes apart. The index has 16 bytes a chunk,
    // and a checksum.
    let sharded = [
        ("format", "zarr3"),
        ("chunks", "1x10"),
        ("shards", "12x10"),
        ("read-chunks", "full"),
    ];
    let with_gap = |gap| {
        counts(
            &[
                &sharded[..],
                &[("workloads", "slice:::3"), ("merge-gap", gap)],
            ]
            .concat(),
        )
    };
    let index = 12 * 16 + 4;
    assert_eq!(with_gap("19"), (1 + 4, index + 40));
    assert_eq!(with_gap("20"), (1 + 1, index + 100));
}

#[test]
fn contiguous_rows_merge_across_a_gap_of_at_most_the_merge_gap() {
    // Three runs of 4 bytes, 6 bytes apart.
    let contiguous = [
        ("format", "hdf5"),
        ("chunks", "contiguous"),
        ("workloads", "slice:2:5,3:7"),
    ];
    let with_gap = |gap| counts(&[&contiguous[..], &[("merge-gap", gap)]].concat());
    assert_eq!((with_gap("5"), with_gap("6")), ((3, 12), (1, 24)));
}

#[test]
fn a_part_is_drawn_from_evenly_spaced_bands() {
    let data = generated(&[40, 3], Pattern::Random);
    let all = values(&data);
    let part = Bands::new(&[40, 3], [16, 2][..].into(), true).cut_from(data.source.clone());
    let rows = [0, 1, 5, 6, 10, 11, 15, 16, 20, 21, 25, 26, 30, 31, 35, 36];
    let expected: Vec<u8> = rows
        .iter()
        .flat_map(|row| [all[row * 3], all[row * 3 + 1]])
        .collect();
    assert_eq!(values(&ArrayValues::new(part, &workspace().stop)), expected);
}

#[test]
fn shuffle_stores_the_first_byte_of_every_value_first() {
    let pipeline = codec::pipeline(
        &codec::parse("shuffle").unwrap(),
        Dtype::U16,
        FormatName::Hdf5,
    )
    .unwrap();
    assert_eq!(
        *pipeline
            .encode(Buffer::copy_of(&[1, 2, 3, 4, 5, 6]))
            .unwrap()
            .0,
        [1, 3, 5, 2, 4, 6]
    );
}

#[test]
fn poisson_counts_have_mean_one() {
    let counts = values(&generated(&[100, 100], Pattern::Poisson));
    // The chance of k is 1 / (e k!), and 200 is four standard deviations.
    for (count, expected) in [(0, 3679), (1, 3679), (2, 1839), (3, 613)] {
        let found: usize = counts
            .iter()
            .map(|&value| usize::from(value == count))
            .sum();
        assert!(found.abs_diff(expected) < 200, "{found} values are {count}");
    }
}
