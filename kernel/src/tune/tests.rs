//! Tests the search on a fake clock. Each test's reader is a formula for its time, which differs in
//! kind from what the cost model assumes, so the true gain is known.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use chunkbench_dataset::rewrite::WrittenCopy;
use chunkbench_model::grid::Selection;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::random::{hash, unit};
use chunkbench_model::record::{Gain, Phase};
use chunkbench_model::shape::volume;
use chunkbench_model::workload::{Params, WorkloadJob};
use chunkbench_report::advice::gains;
use chunkbench_storage::store::StoredSize;

use super::array_result::{ArrayOutcome, ArrayResult};
use super::array_search::predict_candidates;
use super::array_task::ArrayTask;
use super::choice::Standings;
use super::cost_model::CostModel;
use super::prices::StorePrices;
use super::problem::Problem;
use super::search;
use super::space::all_codecs;
use super::survey::Survey;
use crate::Result;
use crate::measure::trials::{Candidate, PartSample, StepResult, Timer, WorkloadParts};
use crate::spec::Spec;

const WRITING_S_PER_BYTE: f64 = 5e-9;

/// The seconds that a reader takes for a job on a layout.
type Reader = fn(&Problem, &Layout, &WorkloadJob) -> f64;

/// A timer that writes nothing, and advances its clock by what each step would take.
struct Fake<'a> {
    problem: &'a Problem<'a>,
    reader: Reader,
    now: f64,
    layouts: Vec<Layout>,
    /// By trial and workload: the job that is timed, and the times of each phase.
    jobs: HashMap<[usize; 2], WorkloadJob>,
    times: HashMap<([usize; 2], Phase), Vec<f64>>,
    /// The selections of all writes that left out chunks.
    partly_written: Vec<Selection>,
}

impl Fake<'_> {
    /// Advances the clock by a step's seconds, or by its timeout if that comes first.
    fn spend<T>(&mut self, seconds: f64, timeout_s: f64, done: T) -> StepResult<T> {
        self.now += seconds.min(timeout_s);
        if seconds > timeout_s {
            StepResult::TimedOut
        } else {
            StepResult::Done(done)
        }
    }

    /// A reader's time, with noise of up to 3%.
    fn seconds(&self, trial: usize, job: &WorkloadJob) -> f64 {
        (self.reader)(self.problem, &self.layouts[trial], job)
            * (0.97 + 0.06 * unit(hash(self.now.to_bits(), job.values())))
    }
}

fn chunks(layout: &Layout, steps: &[Selection]) -> f64 {
    steps
        .iter()
        .map(|step| {
            layout
                .chunks
                .as_ref()
                .map_or(1, |chunk| step.cell_count(chunk)) as f64
        })
        .sum()
}

fn decoded(problem: &Problem, layout: &Layout, steps: &[Selection]) -> f64 {
    chunks(layout, steps) * problem.setup.chunk_bytes(layout) as f64
}

impl Timer for Fake<'_> {
    fn now(&self) -> f64 {
        self.now
    }

    fn add_trial(&mut self, candidate: &Candidate, _: bool, _: bool) -> Result<bool> {
        self.layouts.push(candidate.layout.clone());
        Ok(true)
    }

    fn write(
        &mut self,
        trial: usize,
        only: Option<&[Selection]>,
        timeout_s: f64,
    ) -> Result<Option<WrittenCopy>> {
        self.partly_written
            .extend(only.into_iter().flatten().cloned());
        let problem = self.problem;
        let layout = &self.layouts[trial];
        let all = problem.setup.bytes(layout.encoding);
        let objects = layout.objects(&problem.setup.shape, problem.setup.stored_values);
        let part = only
            .filter(|_| layout.encoding == Encoding::Dense)
            .map(|steps| decoded(problem, layout, steps) as u64);
        let bytes = part.map_or(all, |part| part.min(all));
        let seconds = bytes as f64 * WRITING_S_PER_BYTE;
        let written = WrittenCopy {
            stored: StoredSize { bytes, objects },
            seconds,
            value_bytes: bytes,
            encoded_bytes: bytes,
        };
        Ok(matches!(self.spend(seconds, timeout_s, ()), StepResult::Done(())).then_some(written))
    }

    fn remove(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn warm_up(
        &mut self,
        trial: usize,
        workload: usize,
        parts: &WorkloadParts,
        timeout_s: Option<f64>,
    ) -> Result<StepResult<()>> {
        self.times.retain(|(case, _), _| *case != [trial, workload]);
        self.jobs.insert([trial, workload], parts.large.clone());
        timeout_s.map_or(Ok(StepResult::Done(())), |timeout_s| {
            self.check(trial, workload, timeout_s)
        })
    }

    fn check(&mut self, trial: usize, workload: usize, timeout_s: f64) -> Result<StepResult<()>> {
        Ok(self.spend(
            self.seconds(trial, &self.jobs[&[trial, workload]]),
            timeout_s,
            (),
        ))
    }

    fn sample(
        &mut self,
        trial: usize,
        workload: usize,
        parts: &WorkloadParts,
        phase: Phase,
        timeout_s: f64,
    ) -> Result<StepResult<PartSample>> {
        let parts_s = [
            parts
                .small
                .as_ref()
                .map_or(0.0, |job| self.seconds(trial, job)),
            self.seconds(trial, &parts.large),
        ];
        let mut times = self
            .times
            .remove(&([trial, workload], phase))
            .unwrap_or_default();
        times.push(parts.extrapolate(parts_s));
        self.times.insert(([trial, workload], phase), times.clone());
        let layout = &self.layouts[trial];
        let steps = &self.problem.setup.workloads[workload].job.steps;
        let counts = (layout.encoding == Encoding::Dense)
            .then(|| [chunks(layout, steps), decoded(self.problem, layout, steps)]);
        Ok(self.spend(
            parts_s[0] + parts_s[1],
            timeout_s,
            PartSample {
                parts_s,
                times,
                counts,
            },
        ))
    }

    fn end_round(&mut self) {}
}

/// What a search found, beside the truth.
struct Outcome {
    found: ArrayResult,
    promised: Gain,
    /// The reader's true gain, and the true time of the recommendation over the best of all
    /// candidates.
    true_gain: f64,
    over_best: f64,
    /// The true gain at each of 100 other draws of the random places.
    gains_elsewhere: Vec<f64>,
    seconds: f64,
    partly_written: Vec<Selection>,
}

fn tuned(flags: &str, budget_s: f64, reader: Reader) -> Outcome {
    try_to_tune(flags, budget_s, reader).unwrap()
}

fn try_to_tune(flags: &str, budget_s: f64, reader: Reader) -> Result<Outcome> {
    let mut spec = Spec::default();
    for flag in
        format!("reader native; store memory; workers 1; format zarr3; codec none; read-chunks default; {flags}")
            .split("; ")
    {
        let mut words = flag.split(' ');
        spec.set(words.next().unwrap(), words).unwrap();
    }
    // It starts in the future, so that the real clock never cuts the pricing short.
    let started = Instant::now() + Duration::from_hours(1);
    let (spec, _) = spec.resolved_for_tune().unwrap();
    let survey = Survey::default();
    let task = ArrayTask {
        budget_s,
        is_dry_run: true,
        ..ArrayTask::new(&spec, None, &survey, started)
    };
    let opened = task.open().unwrap();
    let ignore_events = &mut |_: crate::Event| {};
    let (problem, _session) = &task.problem(&opened, ignore_events).unwrap();
    let model = CostModel::new(
        &problem.setup,
        StorePrices::assumed(&problem.setup),
        &all_codecs(problem),
    )
    .unwrap();
    let (limits, priced) = predict_candidates(problem, &model, &opened.workspace).unwrap();
    // The reader's true time, with the random places that a seed draws.
    let time_with = |layout: &Layout, seed: u64| {
        let setup = &problem.setup;
        let params = Params {
            seed,
            ..Params::default()
        };
        let no_trace = &|_: &str| unreachable!();
        let workloads = setup.workloads.iter();
        let jobs = workloads.map(|timed| timed.workload.job(&setup.shape, &params, no_trace));
        setup.overall(jobs.map(|job| reader(problem, layout, &job.unwrap())))
    };
    let other_seeds = 100..200;
    let time_anywhere = |layout: &Layout| -> f64 {
        let times = other_seeds.clone().map(|seed| time_with(layout, seed));
        times.sum()
    };
    let best = priced
        .iter()
        .map(|(candidate, _)| time_anywhere(&candidate.layout))
        .fold(f64::INFINITY, f64::min);

    let (layouts, jobs, times, partly_written) = Default::default();
    let mut fake = Fake {
        problem,
        reader,
        now: 0.0,
        layouts,
        jobs,
        times,
        partly_written,
    };
    let searched = search::search(problem, &model, &limits, priced, &mut fake).unwrap();
    let standings = Standings {
        problem,
        limits: &limits,
        trials: &searched.trials,
    };
    let chosen = standings.choose(&searched.finalists);
    let found = ArrayOutcome::new(
        &standings,
        chosen.ok_or_else(|| standings.why_no_winner(searched.was_cut_short))?,
        0,
    )
    .chosen;
    let old = &found.change.old.layout;
    let new = &found.change.new.layout;
    let gain_with = |seed| time_with(old, seed) / time_with(new, seed);
    Ok(Outcome {
        promised: gains(&found.times).pop().unwrap(),
        true_gain: gain_with(problem.setup.seed),
        gains_elsewhere: other_seeds.clone().map(gain_with).collect(),
        over_best: time_anywhere(new) / best,
        found,
        seconds: fake.now,
        partly_written: fake.partly_written,
    })
}

impl Outcome {
    fn keeps_its_promise(&self, budget_s: f64) {
        let Self {
            promised,
            true_gain,
            seconds,
            ..
        } = self;
        let (low, high) = promised.interval.unwrap();
        assert!(
            (promised.gain / true_gain).ln().abs() < 0.15 && low < *true_gain && *true_gain < high,
            "{promised:?} {true_gain}"
        );
        assert!(*seconds <= 1.1 * budget_s, "{seconds} s");
    }
}

/// The model takes a chunk to cost half a microsecond.
const SLOW_FOR_EACH_CHUNK: Reader = |problem, layout, job| {
    1e-3 * chunks(layout, &job.steps) + 1e-9 * decoded(problem, layout, &job.steps)
};

#[test]
fn measurements_lead_to_the_best_layout_of_a_reader_that_the_model_misjudges() {
    let outcome = tuned(
        "shape 4096x4096; shards none; max-size 1GB; workloads window:100x100:8",
        60.0,
        SLOW_FOR_EACH_CHUNK,
    );
    assert!(
        outcome.over_best < 1.05 && !outcome.promised.estimate,
        "{}",
        outcome.over_best
    );
    outcome.keeps_its_promise(60.0);
}

#[test]
fn the_interval_holds_at_other_places_and_narrows_with_more_windows() {
    let reader: Reader = |problem, layout, job| 1e-8 * decoded(problem, layout, &job.steps);
    let width_with = |windows: u64, seed: u64| {
        let flags = format!(
            "shape 2000x512x512; chunks -1x32x32; shards none; seed {seed}; workloads window:-1x16x16:{windows}"
        );
        let outcome = tuned(&flags, 60.0, reader);
        let (low, high) = outcome.promised.interval.unwrap();
        let is_inside = |gain: &&f64| (low..high).contains(gain);
        let inside = outcome.gains_elsewhere.iter().filter(is_inside).count();
        assert!(inside >= 80, "{inside} of 100 with {flags}");
        high / low
    };
    for seed in 0..3 {
        assert!(width_with(2, seed) > width_with(64, seed));
    }
}

#[test]
fn a_fixed_time_for_each_sample_is_not_multiplied_with_the_work() {
    let reader: Reader = |problem, layout, job| 0.05 + 2e-8 * decoded(problem, layout, &job.steps);
    let outcome = tuned(
        "shape 100000x200x200; chunks 10000x4x4; workloads window:-1x1x1:64",
        20.0,
        reader,
    );
    assert!(outcome.promised.estimate && outcome.found.estimates[0].parts.len() == 2);
    outcome.keeps_its_promise(20.0);
}

#[test]
fn a_fixed_time_for_each_sample_does_not_keep_the_baseline_from_being_timed_whole() {
    let reader: Reader = |_, layout, job| 0.3 + 0.02 * chunks(layout, &job.steps);
    let outcome = tuned(
        "shape 4096x4096; chunks 2048x2048; max-size 1GB; workloads read_all",
        20.0,
        reader,
    );
    assert!(!outcome.promised.estimate, "{:?}", outcome.found.estimates);
    outcome.keeps_its_promise(20.0);
}

#[test]
fn a_reader_that_decodes_a_chunk_again_for_each_block_gets_no_false_gain() {
    let reader: Reader = |problem, layout, job| {
        let blocks = job.steps[0].0[0].count().div_ceil(1000) as f64;
        0.02 + blocks * (2e-3 + 2e-9 * problem.setup.chunk_bytes(layout) as f64)
    };
    let outcome = tuned(
        "shape 200000x2000; density 0.02; encoding csr; sparse-chunks 2097152; workloads take:1:5",
        60.0,
        reader,
    );
    assert!(
        outcome.true_gain < 0.25 && outcome.found.must_change,
        "{}",
        outcome.true_gain
    );
    outcome.keeps_its_promise(60.0);
}

#[test]
fn a_partly_written_layout_holds_every_row_of_the_blocks_that_dask_loads() {
    let Outcome { partly_written, .. } = tuned(
        "reader dask; read-chunks 5000x-1; shape 2000000x2000; density 0.02; encoding csr; workloads take:0:100",
        20.0,
        |_, _, job| 1e-2 * job.steps[0].0[0].count() as f64,
    );
    assert!(!partly_written.is_empty());
    for Selection(picks) in partly_written {
        let rows = &picks[0];
        assert_eq!(rows.count(), 5000 * rows.cell_count(0..rows.count(), 5000));
    }
}

#[test]
fn a_baseline_that_cannot_finish_is_stopped_and_the_gain_is_a_lower_bound() {
    let reader: Reader = |_, layout, _| {
        if layout.chunks.as_ref().is_some_and(|chunk| chunk[1] == 8) {
            0.01
        } else {
            500.0
        }
    };
    let Outcome {
        promised,
        true_gain,
        seconds,
        ..
    } = tuned(
        "shape 2000x2000; chunks -1x8; workloads window:-1x1:4",
        10.0,
        reader,
    );
    assert!(promised.at_least && promised.interval.is_none() && seconds <= 10.0);
    assert!(100.0 < promised.gain && promised.gain < true_gain);
}

#[test]
fn a_small_array_is_timed_whole_however_slow_its_reader() {
    let outcome = tuned(
        "shape 1024x512; max-size 1GB; workloads window:-1x1:64",
        10.0,
        SLOW_FOR_EACH_CHUNK,
    );
    assert!(!outcome.promised.estimate && outcome.found.estimates.is_empty());
    outcome.keeps_its_promise(10.0);
}

#[test]
fn a_limit_that_holds_back_a_much_faster_layout_is_named_with_its_flag() {
    let reader: Reader = |problem, layout, job| 1e-4 + 1e-8 * decoded(problem, layout, &job.steps);
    let Outcome { found, .. } = tuned(
        "shape 4096x4096; shards none; max-objects 20; workloads window:32x32:8",
        60.0,
        reader,
    );
    assert!(found.change.new.objects <= 20);
    assert!(
        found
            .remarks
            .iter()
            .any(|remark| remark.to_string().contains("faster still")
                && remark.to_string().contains("--max-objects")),
        "{:?}",
        found.remarks
    );
}

#[test]
fn a_limit_is_blamed_only_if_there_was_time_to_try_what_may_be_within_it() {
    // The fake writer compresses nothing, so each codec turns out to be over the limit once it is
    // tried.
    let flags = "shape 1024x1024; chunks 256x256; shards none; codec blosc-zstd:3 gzip:4; max-size 3MB; workloads read_all";
    let fix = |budget_s| {
        try_to_tune(flags, budget_s, |_, _, _| 0.3)
            .err()
            .unwrap()
            .one_line()
    };
    assert!(fix(1.0).contains("--budget"), "{}", fix(1.0));
    assert!(
        fix(60.0).contains("--max-size") && !fix(60.0).contains("--budget"),
        "{}",
        fix(60.0)
    );
}

#[test]
fn with_time_to_confirm_only_one_layout_a_warning_is_still_avoided() {
    let reader: Reader = |_, layout, _| match (layout.chunks.as_deref(), &layout.shards) {
        (Some([3000, 4, 4]), None) => 0.01,
        (Some([3000, 4, 4]), _) => 0.0105,
        _ => 0.1,
    };
    let flags = "shape 3000x512x512; dtype uint16; chunks -1x4x4; shards none -1x128x128; workloads window:-1x4x4:1";
    let Outcome { found, .. } = tuned(flags, 10.0, reader);
    assert!(
        found.change.new.layout.shards.is_some(),
        "{:?}",
        found.remarks
    );
}

#[test]
fn the_cheapest_layout_is_at_most_twice_as_slow_as_the_fastest() {
    let reader: Reader = |problem, layout, job| {
        1e-4 * chunks(layout, &job.steps) + 1e-9 * decoded(problem, layout, &job.steps)
    };
    let [fastest, cheapest] = ["time", "cost"].map(|goal| {
        let flags =
            format!("shape 4096x4096; shards none; network latency=1ms; goal {goal}; workloads window:500x500:64");
        tuned(&flags, 60.0, reader)
    });
    let values =
        |outcome: &Outcome| volume(outcome.found.change.new.layout.chunks.as_ref().unwrap());
    assert!(
        values(&cheapest) > values(&fastest) && cheapest.over_best < 2.2,
        "{}",
        cheapest.over_best
    );
}

#[test]
fn reads_that_no_one_layout_serves_get_the_offer_of_a_second_copy() {
    let reader: Reader = |problem, layout, job| {
        1e-5 * chunks(layout, &job.steps) + 1e-8 * decoded(problem, layout, &job.steps)
    };
    let outcome = tuned(
        "shape 4096x4096; workloads window:-1x1:4 window:1x-1:4",
        60.0,
        reader,
    );
    assert!(
        outcome
            .found
            .remarks
            .iter()
            .any(|remark| remark.to_string().starts_with("No one layout")),
        "{:?}",
        outcome.found.remarks
    );
}
