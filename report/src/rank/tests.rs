use super::*;
use chunkbench_model::random::{Random, unit};
use chunkbench_model::record::{LayoutText, Phase, Sample};

use crate::stats::Ratio;

fn case(chunks: &str, workload: &str, times: impl IntoIterator<Item = f64>) -> Case {
    let sample = |(elapsed_s, round)| Sample {
        round,
        elapsed_s,
        open_s: Some(1.0),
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
        weight: 1.0,
        samples: times.into_iter().zip(0..).map(sample).collect(),
        ..Case::default()
    }
}

fn run(cases: Vec<Case>) -> Run {
    Run {
        cases,
        ..Run::default()
    }
}

fn tiers(runs: &[Run]) -> Vec<(&str, Option<u32>)> {
    rank(runs)[0]
        .entries
        .iter()
        .map(|entry| (entry.case().layout.chunks.as_str(), entry.tier))
        .collect()
}

#[test]
fn a_difference_under_the_margin_shares_a_tier() {
    let cases = [("c", 2.0), ("a", 1.0), ("b", 1.02), ("d", 2.01)]
        .map(|(name, time)| case(name, "w", [time; 10]));
    assert_eq!(
        tiers(&[run(cases.into())]),
        [
            ("a", Some(1)),
            ("b", Some(1)),
            ("c", Some(2)),
            ("d", Some(2))
        ]
    );
}

#[test]
fn too_few_rounds_give_no_tier() {
    let runs = [run(vec![
        case("a", "w", [1.0; 4]),
        case("b", "w", [9.0; 4]),
    ])];
    assert_eq!(tiers(&runs), [("a", None), ("b", None)]);
}

/// Of 2,000 seeded runs of cases with these typical times and much noise, the share with more than
/// one tier.
fn split_share(typical: &[f64], rounds: usize) -> f64 {
    let mut random = Random::new(1, "noise");
    let mut noisy = |(name, time): (usize, &f64)| {
        // The noise is so wide that the margin of 3% helps little.
        let times: Vec<f64> = (0..rounds)
            .map(|_| time * (6.0 * unit(random.bits())).exp())
            .collect();
        case(&name.to_string(), "w", times)
    };
    let runs = (0..2000).map(|_| [run(typical.iter().enumerate().map(&mut noisy).collect())]);
    runs.filter(|runs| tiers(runs).iter().any(|(_, tier)| *tier == Some(2)))
        .count() as f64
        / 2000.0
}

#[test]
fn equal_cases_are_split_in_at_most_5_percent_of_runs() {
    for (cases, rounds) in [
        (2, 5),
        (2, 6),
        (2, 20),
        (3, 6),
        (3, 30),
        (4, 8),
        (5, 16),
        (8, 11),
        (8, 20),
        (9, 8),
        (20, 13),
    ] {
        let share = split_share(&vec![1.0; cases], rounds);
        assert!(
            share > 0.0 && share <= 0.05,
            "{share} for {cases} cases in {rounds} rounds"
        );
    }
}

#[test]
fn a_case_that_is_slower_in_15_of_20_rounds_leaves_the_tier_of_one_other() {
    // At least 15 heads or 15 tails in 20 tosses have a chance of 0.041, and 14 of 0.115.
    for (slower, tier) in [(15, 2), (14, 1)] {
        let times = (0..20).map(|round| if round < slower { 1.5 } else { 0.9 });
        assert_eq!(
            tiers(&[run(vec![case("a", "w", [1.0; 20]), case("b", "w", times)])])[1].1,
            Some(tier)
        );
    }
}

#[test]
fn with_few_rounds_only_times_that_do_not_overlap_are_told_apart() {
    for (drift, tier) in [(0.0, 2), (1.0, 1)] {
        let times = |factor: i32| {
            (0..8).map(move |round| f64::from(factor) * (1.0 + drift * f64::from(round)))
        };
        let cases = [1, 2, 2, 2, 2, 2]
            .into_iter()
            .zip(0..)
            .map(|(factor, name)| case(&name.to_string(), "w", times(factor)));
        assert_eq!(tiers(&[run(cases.collect())])[1].1, Some(tier));
    }
}

#[test]
fn cases_that_are_clearly_slower_cost_the_close_ones_no_power() {
    let close = case(
        "b",
        "w",
        (0..20).map(|round| if round < 15 { 1.5 } else { 0.9 }),
    );
    let slow = (0..6).map(|name| case(&name.to_string(), "w", [9.0; 20]));
    let cases = [case("a", "w", [1.0; 20]), close].into_iter().chain(slow);
    assert_eq!(tiers(&[run(cases.collect())])[1], ("b", Some(2)));
}

#[test]
fn the_best_are_the_first_tier_or_else_the_fastest_alone() {
    for (rounds, best) in [
        (6, &["zarr3 a", "zarr3 b"][..]),
        (5, &["zarr3 a"]),
        (1, &["zarr3 a"]),
    ] {
        let cases = [("c", 9.0), ("a", 1.0), ("b", 1.01)]
            .map(|(name, time)| case(name, "w", vec![time; rounds]));
        let runs = [run(cases.into())];
        assert_eq!(
            rank(&runs)[0]
                .best()
                .map(|entry| entry.label.as_str())
                .collect::<Vec<_>>(),
            best
        );
    }
}

#[test]
fn opening_counts_where_page_sizes_vary() {
    let paged = |page: &str| {
        let layout = LayoutText {
            format: "hdf5".into(),
            hdf5_page: page.into(),
            ..LayoutText::default()
        };
        Case {
            layout: layout.into(),
            ..case("", "w", [2.0])
        }
    };
    for (pages, time) in [
        (["none", "1MiB"], 3.0),
        (["1MiB", "1024KiB"], 2.0),
        (["none", ""], 2.0),
    ] {
        let runs = [run(pages.map(paged).into())];
        assert_eq!(
            [
                case_time(&runs[0], &runs[0].cases[0]),
                Some(rank(&runs)[0].entries[0].time)
            ],
            [Some(time); 2]
        );
    }
}

#[test]
fn the_arrays_of_one_run_are_ranked_apart() {
    let of = |array: &str, chunks| Case {
        array: array.into(),
        ..case(chunks, "w", [1.0])
    };
    let runs = [run(vec![of("rain", "a"), of("snow", "a"), of("rain", "b")])];
    let rankings: Vec<_> = rank(&runs)
        .into_iter()
        .map(|ranking| (ranking.data, ranking.entries.len()))
        .collect();
    assert_eq!(rankings, [("rain".to_owned(), 2), ("snow".to_owned(), 1)]);
}

#[test]
fn the_overall_time_is_the_weighted_geometric_mean() {
    let heavy = Case {
        weight: 3.0,
        ..case("a", "rows", [16.0])
    };
    let runs = [run(vec![
        heavy,
        case("a", "columns", [1.0]),
        case("lacks-one", "rows", [0.1]),
    ])];
    let overall = rank(&runs).pop().unwrap();
    assert_eq!((overall.workload, overall.entries.len()), (None, 1));
    assert!((overall.entries[0].time - 8.0).abs() < 1e-12);
}

#[test]
fn the_baseline_is_base_then_current_then_first() {
    let mut runs = [run(["a", "b", "c"]
        .map(|name| case(name, "w", [1.0]))
        .into())];
    let baseline = |runs: &[Run]| {
        rank(runs)[0]
            .baseline()
            .unwrap()
            .case()
            .layout
            .chunks
            .clone()
    };
    assert_eq!(baseline(&runs), "a");
    runs[0].cases[1].current = true;
    assert_eq!(baseline(&runs), "b");
    runs[0].baseline = "chunks=c".into();
    assert_eq!(baseline(&runs), "c");
}

#[test]
fn a_failed_case_is_never_ranked() {
    let wrong = Case {
        status: Status::Failed,
        ..case("wrong", "w", [0.1])
    };
    assert_eq!(
        tiers(&[run(vec![wrong, case("right", "w", [1.0])])]),
        [("right", None)]
    );
}

#[test]
fn screening_rounds_do_not_count_for_a_confirmed_case() {
    let mut lucky = case("lucky", "w", [1.0, 1.0, 1.0, 5.0]);
    let mut dropped = case("dropped", "w", [2.0; 3]);
    for sample in lucky.samples[..3].iter_mut().chain(&mut dropped.samples) {
        sample.phase = Phase::Screen;
    }
    let runs = [run(vec![lucky, dropped])];
    let entries = rank(&runs).remove(0).entries;
    assert!((entries[0].time - 5.0).abs() < 1e-12);
    assert!(entries[1].screened_out && (entries[1].speedup.unwrap().value - 0.5).abs() < 1e-12);
}

#[test]
fn a_link_adds_the_open_time_and_is_named() {
    let remote = Case {
        network: "cloud".into(),
        store: "bench".into(),
        ..case("a", "w", [2.0])
    };
    let runs = [run(vec![remote])];
    let ranking = rank(&runs).remove(0);
    assert_eq!(ranking.title(), "w on bench (simulated cloud link)");
    assert!((ranking.entries[0].time - 3.0).abs() < 1e-12);
}

#[test]
fn different_runs_are_unpaired() {
    let runs = [
        run(vec![case("a", "w", [1.0; 20])]),
        run(vec![case("b", "w", [2.0; 20])]),
    ];
    let ranking = rank(&runs).remove(0);
    assert_eq!(
        ranking.entries[1].speedup,
        Some(Ratio {
            value: 0.5,
            interval: None,
            paired: false
        })
    );
    assert!(!ranking.paired && ranking.entries.iter().all(|entry| entry.tier.is_none()));
}

#[test]
fn a_run_that_ended_while_screening_dropped_nothing() {
    let mut only = case("a", "w", [1.0]);
    only.samples[0].phase = Phase::Screen;
    assert!(!rank(&[run(vec![only])])[0].entries[0].screened_out);
}

#[test]
fn cases_that_did_not_take_turns_are_unpaired() {
    let runs = [Run {
        unpaired: true,
        ..run(vec![case("a", "w", [1.0; 20]), case("b", "w", [2.0; 20])])
    }];
    assert_eq!(
        rank(&runs)[0].entries[1].speedup,
        Some(Ratio {
            value: 0.5,
            interval: None,
            paired: false
        })
    );
}

#[test]
fn a_case_of_another_batch_does_not_share_the_leaders_tier() {
    let mut later = case("b", "w", [2.0; 20]);
    for sample in &mut later.samples {
        sample.round += 20;
    }
    assert_eq!(
        tiers(&[run(vec![case("a", "w", [1.0; 20]), later])]),
        [("a", Some(1)), ("b", None)]
    );
}

#[test]
fn a_cases_time_leaves_out_its_screening() {
    let mut runs = [run(vec![case("a", "w", [1.0, 1.0, 5.0])])];
    for sample in &mut runs[0].cases[0].samples[..2] {
        sample.phase = Phase::Screen;
    }
    assert_eq!(case_time(&runs[0], &runs[0].cases[0]), Some(5.0));
}

#[test]
fn opening_counts_for_no_entry_if_one_did_not_time_it() {
    let mut cases = ["a", "b"].map(|name| Case {
        network: "cloud".into(),
        ..case(name, "w", [2.0])
    });
    cases[1].samples[0].open_s = None;
    let runs = [run(cases.into())];
    assert_eq!(
        rank(&runs)[0]
            .entries
            .iter()
            .map(|entry| entry.time)
            .collect::<Vec<_>>(),
        [2.0; 2]
    );
}
