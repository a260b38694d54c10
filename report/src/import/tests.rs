use proptest::prelude::*;

use super::parse;
use crate::export::{self, Style};
use chunkbench_model::record::{Case, FORMAT_VERSION, LayoutText, Run, Sample};

fn run(text: &str, times: &[f64]) -> Run {
    let sample = |(&elapsed_s, round)| Sample {
        round,
        elapsed_s,
        requests: Some(u64::MAX),
        ..Sample::default()
    };
    let case = |chunks: &str| Case {
        layout: LayoutText {
            format: "zarr3".into(),
            chunks: chunks.into(),
            shards: "none".into(),
            ..LayoutText::default()
        }
        .into(),
        store: text.into(),
        read_chunks: "-1x4".into(),
        workload: "read_all".into(),
        samples: times.iter().zip(0..).map(sample).collect(),
        ..Case::default()
    };
    let cases = vec![case("2x2"), case("4x4")];
    Run {
        format_version: FORMAT_VERSION,
        label: text.into(),
        notes: vec![text.into()],
        cases,
        ..Run::default()
    }
}

#[test]
fn a_cell_is_spelled_as_the_manual_says() {
    let text = export::csv(&[run("=1+1", &[0.25])]);
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let row: std::collections::HashMap<String, String> =
        reader.deserialize().next().unwrap().unwrap();
    let cells = [
        "label",
        "dask_chunks_arg",
        "zarr_shards",
        "store_type",
        "zarr_format",
        "elapsed_s",
        "open_s",
        "run_rows",
    ];
    assert_eq!(
        cells.map(|name| &*row[name]),
        ["'=1+1", "-1x4", "default", "zarr", "3", "0.25", "", "2"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, ..crate::seeded() })]

    #[test]
    fn any_text_and_time_read_back(
        text in "['=+@,;\"#a-]{0,4}|\\PC{0,8}",
        times in prop::collection::vec(1e-9..1e6, 1..4),
    ) {
        let runs = [run(text.trim(), &times)];
        prop_assert_eq!(&parse("", export::csv(&runs).as_bytes()).unwrap(), &runs);
        prop_assert_eq!(&parse("", export::json_all(&runs).as_bytes()).unwrap(), &runs);
    }

    #[test]
    fn no_damage_panics(
        csv in any::<bool>(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4usize, "[-0-9,;.e\"\n{}x]{0,3}|\\PC"), 1..4),
        width in 0..90usize,
    ) {
        let runs = [run("a", &[1.0, 2.0])];
        let mut bytes = if csv { export::csv(&runs) } else { export::json_all(&runs) }.into_bytes();
        for (place, removed, added) in edits {
            let start = place.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + removed), added.bytes());
        }
        if let Ok(runs) = parse("", &bytes) {
            let style = Style { width: Some(width), colour: false };
            prop_assert!(!export::table(&runs, style).is_empty());
            if let Ok(comparison) = crate::compare::between(&runs, &runs, crate::compare::Gate { time: true, open: true, ..Default::default() }) {
                prop_assert!(!comparison.table(style).is_empty());
            }
        }
    }
}
