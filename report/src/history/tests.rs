use super::*;
use chunkbench_model::random::{Random, unit};
use chunkbench_model::record::{Case, Git, Host, Run, Sample, Status};

fn run(day: usize, machine: &str, time: f64, requests: u64) -> Run {
    let sample = Sample {
        elapsed_s: time,
        requests: Some(requests),
        ..Sample::default()
    };
    Run {
        host: Host {
            machine: machine.into(),
            ..Host::default()
        },
        git: Some(Git {
            commit: format!("{day:08}"),
            committed_at: format!("{}-01-01T00:00:00Z", 2000 + day),
            ..Git::default()
        }),
        cases: vec![Case {
            store: format!("/scratch/{day}").into(),
            samples: vec![sample],
            ..Case::default()
        }],
        ..Run::default()
    }
}

fn steps(runs: &[Run]) -> Vec<(HistoryFigure, usize, String, bool)> {
    let digests: Vec<RunSummary> = runs.iter().map(RunSummary::of).collect();
    let changes = History::new(&digests).changes(true);
    changes
        .into_iter()
        .map(|(_, step)| (step.figure, step.to, step.change(), step.remains.is_none()))
        .collect()
}

/// Times around 1 with a standard deviation of 3%, of which one in 25 is a run on a busy machine.
fn noise(random: &mut Random, n: usize) -> Vec<f64> {
    let mut time = || {
        let normal = (0..12).map(|_| unit(random.bits())).sum::<f64>() - 6.0;
        (0.03 * normal).exp() * if random.below(25) == 0 { 1.5 } else { 1.0 }
    };
    let mut times: Vec<f64> = (0..n).map(|_| time()).collect();
    // Two such runs in a row are a level by definition.
    for at in 1..n {
        if times[at] > 1.25 && times[at - 1] > 1.25 {
            times[at] /= 1.5;
        }
    }
    times
}

#[test]
fn noise_and_spikes_rarely_make_a_step() {
    let mut random = Random::new(1, "quiet");
    for n in [6, 10, 20, 50, 150] {
        let alarms = (0..500)
            .filter(|_| {
                let mut times = noise(&mut random, n);
                // A slow newest run is meant to be named.
                times[n - 1] = 1.0;
                steps::of_times(&times, false).len() > 1
            })
            .count();
        assert!(alarms <= 5, "{alarms} of 500 series of {n}");
    }
}

#[test]
fn a_step_of_15_percent_is_found_where_it_is() {
    let mut random = Random::new(1, "step");
    let found = (0..500).filter(|_| {
        let (mut times, at) = (noise(&mut random, 50), 10 + random.below(30) as usize);
        times[at..].iter_mut().for_each(|time| *time *= 1.15);
        matches!(&steps::of_times(&times, false)[..], [_, level, ..] if level.start.abs_diff(at) <= 1)
    });
    let found = found.count();
    assert!(found >= 475, "{found} of 500");
}

/// Eight times with 8% of noise, of which those from `start` on are `factor` times as long.
fn eight_runs(random: &mut Random, start: usize, factor: f64) -> Vec<f64> {
    let time = |day| {
        let normal = (0..12).map(|_| unit(random.bits())).sum::<f64>() - 6.0;
        (1.0 + 0.08 * normal) * if day < start { 1.0 } else { factor }
    };
    (0..8).map(time).collect()
}

#[test]
fn eight_noisy_runs_show_nine_in_ten_steps_of_a_half_and_hardly_a_false_one() {
    let mut random = Random::new(1, "eight");
    let mut found = 0;
    let mut false_steps = 0;
    for trial in 0..2000 {
        let start = 2 + trial % 5;
        let levels = steps::of_times(&eight_runs(&mut random, start, 1.5), false);
        found += usize::from(levels.iter().any(|level| level.start == start));
        false_steps +=
            usize::from(steps::of_times(&eight_runs(&mut random, 0, 1.0), false).len() > 1);
    }
    assert!(found >= 1800 && false_steps <= 20, "{found}, {false_steps}");
}

#[test]
fn a_step_of_the_size_that_could_have_been_missed_is_mostly_found() {
    let mut random = Random::new(1, "missed");
    let is_found = |_: &i32| {
        let mut times = eight_runs(&mut random, 0, 1.0);
        let factor = steps::smallest_step(&times);
        times[6..].iter_mut().for_each(|time| *time *= factor);
        steps::of_times(&times, false).len() > 1
    };
    let found = (0..1000).filter(is_found).count();
    assert!((870..980).contains(&found), "{found} of 1,000");
}

#[test]
fn regressions_are_sorted_by_size_whatever_the_order_of_the_files() {
    let time = |day| if (10..14).contains(&day) { 1.25 } else { 1.0 };
    let runs: Vec<Run> = (0..30)
        .rev()
        .map(|day| run(day, "a", time(day), if day == 29 { 30 } else { 10 }))
        .collect();
    assert_eq!(
        steps(&runs),
        [
            (HistoryFigure::Requests, 29, "3.00x higher".into(), false),
            (HistoryFigure::Time, 10, "1.25x slower".into(), true)
        ]
    );
}

#[test]
fn a_slower_machine_is_no_step() {
    let runs: Vec<Run> = (0..20)
        .map(|day| {
            if day < 10 {
                run(day, "a", 1.0, 1)
            } else {
                run(day, "b", 2.0, 1)
            }
        })
        .collect();
    assert_eq!(steps(&runs), []);
}

#[test]
fn a_failed_case_has_no_time_and_is_told() {
    let mut runs: Vec<Run> = (0..8)
        .map(|day| run(day, "a", if day < 6 { 1.0 } else { 9.0 }, 1))
        .collect();
    runs[6..]
        .iter_mut()
        .for_each(|run| run.cases[0].status = Status::Failed);
    assert_eq!(steps(&runs), []);
    let digests: Vec<RunSummary> = runs.iter().map(RunSummary::of).collect();
    assert!(
        History::new(&digests).summary()[0].starts_with("1 case failed in the newest result: ")
    );
}

#[test]
fn a_jump_in_the_newest_results_is_a_step_however_few_there_are() {
    for (days, slow, factor, found) in [
        (2, 1, 10.0, 1),
        (5, 2, 10.0, 1),
        (30, 1, 10.0, 1),
        (30, 2, 10.0, 1),
        (30, 1, 1.1, 0),
    ] {
        let runs: Vec<Run> = (0..days)
            .map(|day| run(day, "a", if day + slow < days { 1.0 } else { factor }, 1))
            .collect();
        assert_eq!(
            steps(&runs),
            vec![
                (
                    HistoryFigure::Time,
                    days - slow,
                    "10.0x slower".into(),
                    false
                );
                found
            ],
            "{days} days"
        );
    }
}

#[test]
fn a_bucket_is_no_local_folder_in_any_letter_case() {
    let on = |day, store: &str, requests| {
        let mut run = run(day, "ci", 1.0, requests);
        run.cases[0].store = format!("{store}/{day}").into();
        run
    };
    assert!(on(0, "S3://bench", 1).cases[0].is_remote());
    assert_eq!(
        steps(&[on(0, "S3://bench", 1), on(1, "S3://bench", 2)]).len(),
        1
    );
    assert_eq!(
        steps(&[on(0, "/scratch", 1), on(1, "S3://bench", 2)]).len(),
        0
    );
}

#[test]
fn an_older_regression_comes_first_if_it_is_larger() {
    let runs: Vec<Run> = [10, 40, 50]
        .into_iter()
        .enumerate()
        .map(|(day, requests)| run(day, "a", 1.0, requests))
        .collect();
    assert_eq!(
        steps(&runs),
        [
            (HistoryFigure::Requests, 1, "4.00x higher".into(), false),
            (HistoryFigure::Requests, 2, "1.25x higher".into(), false)
        ]
    );
}

#[test]
fn a_change_under_5_percent_is_no_step() {
    for (percent, found) in [(104_u32, 0), (106, 2)] {
        let level = |day| if day < 50 { 100 } else { percent };
        let runs: Vec<Run> = (0..100)
            .map(|day| run(day, "a", level(day).into(), level(day).into()))
            .collect();
        assert_eq!(steps(&runs).len(), found, "{percent}");
    }
}

#[test]
fn other_data_or_other_settings_are_no_step() {
    let history = |change: fn(&mut Run)| {
        let mut runs = [run(0, "a", 1.0, 1), run(1, "a", 1.0, 2)];
        for run in &mut runs {
            (run.cases[0].workload, run.cases[0].samples[0].answer_sum) =
                ("subset_mean".into(), Some(5.0));
        }
        change(&mut runs[1]);
        steps(&runs).len()
    };
    assert_eq!(history(|run| run.params.seed = 1), 1);
    assert_eq!(history(|run| run.params.slice_obs = 1), 0);
    assert_eq!(history(|run| run.data.sampled = Some("a part".into())), 0);
    assert_eq!(
        history(|run| run.cases[0].samples[0].answer_sum = Some(5.1)),
        0
    );
}

/// A run of one function, in a pinned release and in a checkout.
fn gate_run(day: usize, release_ms: f64, checkout_ms: f64) -> Run {
    let mut gate = run(day, "ci", 0.0, 1);
    gate.baseline = "python=release".into();
    let case = |python: &str, version: &str, milliseconds: f64| Case {
        python: python.into(),
        workload: "call:b.py:parse".into(),
        versions: [("packaging".into(), version.into())].into(),
        samples: vec![Sample {
            elapsed_s: milliseconds / 1000.0,
            ..Sample::default()
        }],
        ..Case::default()
    };
    gate.cases = vec![
        case("release", "24.2", release_ms),
        case("checkout", "25.0 (from a folder)", checkout_ms),
    ];
    assert!(gate.is_of_functions());
    gate
}

#[test]
fn a_pinned_base_takes_a_busy_machine_out_of_a_history() {
    // Two real histories under a changing load. In both, the sixth commit slows the checkout.
    let histories = [
        (
            [31.9, 23.7, 23.8, 30.6, 30.5, 23.8, 20.4, 25.2],
            [31.5, 23.7, 24.1, 31.3, 32.7, 40.3, 35.4, 39.9],
        ),
        (
            [11.7, 11.0, 10.8, 10.6, 10.8, 10.6, 10.6, 23.0],
            [11.7, 11.1, 10.7, 10.8, 10.9, 14.9, 15.4, 33.3],
        ),
    ];
    for (release, checkout) in histories {
        let gate = |day: usize| gate_run(day, release[day], checkout[day]);
        let runs: Vec<Run> = (0..8).map(gate).collect();
        let places: Vec<usize> = steps(&runs).iter().map(|step| step.1).collect();
        assert_eq!(places, [5]);
    }
}
