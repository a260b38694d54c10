use super::*;
use chunkbench_model::random::{Random, unit};
use chunkbench_model::record::LayoutText;

fn case(chunks: &str, workload: &str, times: impl IntoIterator<Item = f64>) -> Case {
    let sample = |(elapsed_s, round)| Sample { round, elapsed_s, open_s: Some(1.0), ..Sample::default() };
    Case {
        layout: LayoutText { format: "zarr3".into(), chunks: chunks.into(), ..LayoutText::default() }.into(),
        workload: workload.into(),
        weight: 1.0,
        samples: times.into_iter().zip(0..).map(sample).collect(),
        ..Case::default()
    }
}

fn run(cases: Vec<Case>) -> Run {
    Run { cases, ..Run::default() }
}

fn tiers(runs: &[Run]) -> Vec<(&str, Option<u32>)> {
    rank(runs)[0].entries.iter().map(|entry| (entry.case().layout.chunks.as_str(), entry.tier)).collect()
}

#[test]
fn a_difference_under_the_margin_shares_a_tier() {
    let cases = [("c", 2.0), ("a", 1.0), ("b", 1.02), ("d", 2.01)].map(|(name, time)| case(name, "w", [time; 10]));
    assert_eq!(tiers(&[run(cases.into())]), [("a", Some(1)), ("b", Some(1)), ("c", Some(2)), ("d", Some(2))]);
}

#[test]
fn too_few_rounds_give_no_tier() {
    let runs = [run(vec![case("a", "w", [1.0; 4]), case("b", "w", [9.0; 4])])];
    assert_eq!(tiers(&runs), [("a", None), ("b", None)]);
}

#[test]
fn noise_alone_rarely_splits_a_tier() {
    let mut random = Random::new(1, "noise");
    let mut noisy = |name| case(name, "w", (0..20).map(|_| 1.0 + unit(random.bits())).collect::<Vec<_>>());
    let splits = (0..1000).filter(|_| tiers(&[run(vec![noisy("a"), noisy("b")])])[1].1 == Some(2)).count();
    assert!(splits <= 50, "{splits} of 1000");
}

#[test]
fn the_overall_time_is_the_weighted_geometric_mean() {
    let heavy = Case { weight: 3.0, ..case("a", "rows", [16.0]) };
    let runs = [run(vec![heavy, case("a", "columns", [1.0]), case("lacks-one", "rows", [0.1])])];
    let overall = rank(&runs).pop().unwrap();
    assert_eq!((overall.workload, overall.entries.len()), (None, 1));
    assert!((overall.entries[0].time - 8.0).abs() < 1e-12);
}

#[test]
fn the_baseline_is_base_then_current_then_first() {
    let mut runs = [run(["a", "b", "c"].map(|name| case(name, "w", [1.0])).into())];
    let baseline = |runs: &[Run]| rank(runs)[0].baseline().unwrap().case().layout.chunks.clone();
    assert_eq!(baseline(&runs), "a");
    runs[0].cases[1].current = true;
    assert_eq!(baseline(&runs), "b");
    runs[0].baseline = "chunks=c".into();
    assert_eq!(baseline(&runs), "c");
}

#[test]
fn a_failed_case_is_never_ranked() {
    let wrong = Case { status: Status::Failed, ..case("wrong", "w", [0.1]) };
    assert_eq!(tiers(&[run(vec![wrong, case("right", "w", [1.0])])]), [("right", None)]);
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
    let remote = Case { network: "cloud".into(), store: "bench".into(), ..case("a", "w", [2.0]) };
    let runs = [run(vec![remote])];
    let ranking = rank(&runs).remove(0);
    assert_eq!(ranking.title(), "w on bench (simulated cloud link)");
    assert!((ranking.entries[0].time - 3.0).abs() < 1e-12);
}

#[test]
fn different_runs_are_unpaired() {
    let runs = [run(vec![case("a", "w", [1.0; 20])]), run(vec![case("b", "w", [2.0; 20])])];
    let ranking = rank(&runs).remove(0);
    assert_eq!(ranking.entries[1].speedup, Some(Ratio { value: 0.5, interval: None, paired: false }));
    assert!(!ranking.paired && ranking.entries.iter().all(|entry| entry.tier.is_none()));
}

#[test]
fn a_run_that_ended_while_screening_dropped_nothing() {
    let mut only = case("a", "w", [1.0]);
    only.samples[0].phase = Phase::Screen;
    assert!(!rank(&[run(vec![only])])[0].entries[0].screened_out);
}
