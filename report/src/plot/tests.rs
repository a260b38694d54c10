use proptest::prelude::*;

use super::words::Font;
use super::*;
use chunkbench_model::record::{Basis, Case, Data, LayoutText, Sample};

fn case(chunks: &str, workload: &str, time: f64) -> Case {
    let sample = |round| Sample {
        round,
        elapsed_s: time,
        open_s: Some(0.0),
        requests: Some(7),
        ..Sample::default()
    };
    Case {
        layout: LayoutText {
            format: "zarr3".into(),
            chunks: chunks.into(),
            ..LayoutText::default()
        }
        .into(),
        workload: workload.into(),
        samples: (0..8).map(sample).collect(),
        ..Case::default()
    }
}

fn run(shape: &[u64], cases: Vec<Case>) -> [Run; 1] {
    [Run {
        data: Data {
            shape: shape.into(),
            ..Data::default()
        },
        cases,
        ..Run::default()
    }]
}

fn drawn(runs: &[Run], name: &str) -> String {
    let rankings = rank(runs);
    let charts = charts(&rankings, &rankings[0], Options::default());
    charts
        .into_iter()
        .find(|chart| chart.name == name)
        .unwrap_or_else(|| panic!("no {name} chart"))
        .svg()
}

#[test]
fn the_grid_counts_what_a_selection_touches() {
    // Rows 5 to 14 lie in two chunks of 10 rows, and the last chunk of each row is cut to 20
    // columns.
    let cut = Case {
        read_chunksize: "100x15".into(),
        ..case("10x40", "slice:5:15,:", 1.0)
    };
    let svg = drawn(&run(&[100, 100], vec![cut]), "grid");
    assert!(svg.contains("Touches 6 chunks: 2.00x the values"), "{svg}");
    // The edge at column 40 splits one of the 7 blocks, and the edge at 80 another.
    assert!(svg.contains("which makes 18 fetches"), "{svg}");
}

#[test]
fn the_baseline_is_drawn_however_low_it_ranks() {
    let cases = (1..=200).map(|n| case(&n.to_string(), "read_all", 1.0 / f64::from(n)));
    let svg = drawn(&run(&[1000], cases.collect()), "ranking");
    assert!(svg.contains("data-label=\"zarr3 1\"") && svg.contains("Showing 21 of 200"));
}

#[test]
fn the_front_holds_only_what_nothing_beats_on_both_counts() {
    let cases = [
        ("1", 10, 9.0),
        ("2", 20, 5.0),
        ("3", 30, 6.0),
        ("4", 40, 1.0),
    ];
    let cases = cases.map(|(name, size, time)| Case {
        stored_bytes: Some(size),
        ..case(name, "read_all", time)
    });
    let svg = drawn(&run(&[10], cases.into()), "size");
    let on_front = |name| {
        let group = svg
            .split("<g ")
            .find(|group| group.starts_with(&format!("data-label=\"zarr3 {name}\"")))
            .unwrap();
        group.split("</g>").next().unwrap().contains("#0072B2")
    };
    assert_eq!([1, 2, 3, 4].map(on_front), [true, true, false, true]);
}

#[test]
fn every_chart_of_times_says_what_qualifies_them() {
    let mut cases = Vec::new();
    for n in 0..64 {
        let pick = |bit: u32, values: [&'static str; 2]| values[n >> bit & 1];
        cases.push(Case {
            read_chunks: pick(2, ["default", "4"]).into(),
            store: pick(3, ["a", "b"]).into(),
            reader: pick(4, ["native", "dask"]).into(),
            workers: Some(1 + (n as u64 >> 5)),
            stored_bytes: Some(100 + 100 * (n as u64 & 1)),
            network: "cloud".into(),
            basis: Basis::Scaled,
            ..case(pick(0, ["1", "2"]), pick(1, ["read_all", "sum_axis0"]), 1.0)
        });
    }
    let mut runs = run(&[10], cases);
    (runs[0].unpaired, runs[0].data.sampled) = (true, Some("rows 0 to 10".into()));
    for name in [
        "ranking",
        "workloads",
        "read-chunks",
        "stores",
        "readers",
        "size",
        "workers",
    ] {
        let svg = drawn(&runs, name);
        let lines = svg
            .split("<text ")
            .skip(1)
            .map(|text| text.lines().nth(1).unwrap());
        let visible = lines.collect::<Vec<_>>().join(" ");
        for word in [
            "simulated cloud link",
            "Scaled up",
            "Unpaired",
            "rows 0 to 10",
        ] {
            assert!(visible.contains(word), "{name} lacks `{word}`: {visible}");
        }
    }
}

#[test]
fn text_is_never_taken_for_narrower_than_it_is() {
    // Helvetica's advances in thousandths of an em, and a full-width character.
    for (text, ems) in [
        ("i", 222),
        ("r", 333),
        ("x", 500),
        ("0", 556),
        ("w", 722),
        ("m", 833),
        ("W", 944),
        ("漢", 1000),
    ] {
        let share = Font::BODY.width(text) / (Font::BODY.size * f64::from(ems) / 1000.0);
        assert!((1.0..1.4).contains(&share), "{text}: {share}");
    }
}

#[test]
fn users_text_cannot_leave_an_attribute() {
    assert_eq!(escape("\"><a &\u{1}"), r"&quot;&gt;&lt;a &amp;\u{1}");
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn wrapped_text_fits_and_loses_nothing(text in "[ -~é漢]{0,80}", width in 30.0..300.0) {
        let lines = Font::BODY.wrap(&text, width, 100);
        prop_assert!(Font::BODY.widest(&lines) <= width + 0.001);
        prop_assert_eq!(lines.concat().replace(' ', ""), text.replace(' ', ""));
    }

    #[test]
    fn no_result_breaks_a_chart(
        shape in prop::collection::vec(prop::sample::select(vec![0, 1, 7, 1000, 1 << 47, u64::MAX]), 0..4),
        cases in prop::collection::vec((
            prop::sample::select(vec!["3", "2x3", "2x3x5", "contiguous", "full", "<b>\u{1}", ""]),
            prop::sample::select(vec!["read_all", "window:1x-1", "take:0:5", "slice:::3", "trace:t", "</svg>"]),
            prop::sample::select(vec![0.0, -1.0, 1e-300, 1e-7, 0.3, 1e9, 1e308]),
            prop::sample::select(vec![0, 1, 2, 4096, u64::MAX]),
        ), 0..6),
    ) {
        let cases = cases.into_iter().map(|(chunks, workload, time, n)| Case {
            stored_bytes: Some(n),
            workers: Some(n % 3),
            read_chunksize: "3x2".into(),
            ..case(chunks, workload, time)
        });
        let svg = svg(&run(&shape, cases.collect()));
        prop_assert_eq!(["</svg>", "<b>", "\x01"].map(|markup| svg.matches(markup).count()), [1, 0, 0]);
    }
}
