//! Whether a promise was kept: timing the real OUTPUT against INPUT on the workloads of a result.

use std::time::Instant;

use chunkbench_model::record::{Case, Gain, Phase, Run};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::Workload;
use chunkbench_report::rank::{case_time, group};
use chunkbench_report::summary::factor;

use super::advice::{each_read, gain_text, read_text, table, times_text};
use super::bench::Bench;
use super::dataset::{Portion, Survey};
use super::model::{EFFORT, Model};
use super::named_programs::{calls_a_function, has_reader_script, setting, weighted_workload};
use super::probe::StorePrices;
use super::problem::Candidate;
use super::promise::{self, Timing};
use super::session_bench::SessionBench;
use super::setup::{Opened, Turn};
use super::trial::{Allowance, Figure, Trial};
use super::{budget_s, confirm};
use crate::measure::{Event, RunStore, RunningReaders};
use crate::plan::Plan;
use crate::reader::{DASK_THREADS, ReadChunks};
use crate::spec::Spec;
use crate::{Error, Result, Stop};

/// The settings that a result's cases do not hold, and that its reads need. None of them names a program.
const SHARED: [&str; 8] = [
    "merge-gap",
    "count-requests",
    "timeout",
    "no-processes",
    "memory-limit",
    "budget",
    "price-requests",
    "price-gb",
];
/// The timing takes half as long as the search was given, and at least this long if its reads are slow.
const LEAST_S: f64 = 10.0;

/// What to time once `apply` has written OUTPUT.
pub struct Kept<'a> {
    /// The result that the layouts came from, and its cases that have them.
    pub run: &'a Run,
    /// See `run`.
    pub cases: Vec<&'a Case>,
    /// INPUT's address, unless it is several files, and OUTPUT's.
    pub input: Option<&'a str>,
    /// See `input`.
    pub output: &'a str,
    /// What the user chose in flags or a config. Only this names the Python, a reader script or a cluster.
    pub flags: &'a Spec,
    /// The flags that say how S3 is reached.
    pub access: Vec<&'static str>,
    /// Stops it early.
    pub stop: Stop,
}

impl Kept<'_> {
    /// The settings with which some cases of one array were measured.
    fn spec(&self, cases: &[&Case], address: &str) -> Result<Spec> {
        let (run, case, mut spec) = (self.run, cases[0], Spec::default());
        let texts = |name: &str| setting(run, name);
        let number = |value: Option<u64>| Vec::from_iter(value.map(|it| it.to_string()));
        let word = |text: &str| Vec::from_iter((!text.is_empty()).then(|| text.to_owned()));
        let own = [
            ("input", word(address)),
            ("array", word(run.array_of(case))),
            (
                "workloads",
                cases.iter().copied().map(weighted_workload).collect(),
            ),
            ("network", word(&case.network)),
            ("cache", word(&case.cache)),
            (
                "in-flight",
                number(case.in_flight.filter(|_| texts("in-flight").len() == 1)),
            ),
            ("workers", number(case.workers)),
            ("threads-per-worker", number(case.threads_per_worker)),
            (
                "scheduler",
                texts("scheduler")
                    .into_iter()
                    .filter(|it| it == DASK_THREADS)
                    .collect(),
            ),
        ];
        let access = self.access.iter().map(|&flag| (flag, word("true")));
        for (name, values) in own
            .into_iter()
            .chain(SHARED.map(|name| (name, texts(name))))
            .chain(access)
        {
            if !values.is_empty() {
                spec.set(name, values)?;
            }
        }
        // Where each format was timed in its usual library, that holds here too.
        let has_one_reader = !run.baseline.starts_with("reader=") || run.advice.is_none();
        let chosen = &self.flags.reading;
        if !chosen.readers.is_empty() {
            spec.reading.readers.clone_from(&chosen.readers);
        } else if has_one_reader && !has_reader_script(case) {
            spec.set("reader", [&case.reader])?;
        }
        spec.reading.environments.clone_from(&chosen.environments);
        if let Some(scheduler) = &chosen.python.scheduler {
            spec.set("scheduler", [scheduler])?;
        }
        spec.workloads.files = self.flags.workloads.files.clone();
        (spec.workloads.params, spec.stop) = (run.params.clone(), self.stop.clone());
        Ok(spec)
    }

    /// The cases that the result compared these with.
    fn baseline_of(&self, case: &Case) -> Option<&Case> {
        let alike = |other: &&Case| {
            (&other.array, &other.workload, &other.store, &other.network)
                == (&case.array, &case.workload, &case.store, &case.network)
                && !other.samples.is_empty()
        };
        self.run
            .cases
            .iter()
            .filter(alike)
            .find(|other| other.current)
    }

    /// Times one array in both datasets. Without an INPUT, its times are those in the result.
    fn time(
        &self,
        cases: &[&Case],
        budget_s: f64,
        readers: &mut RunningReaders,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Vec<Timing>> {
        let spec = self.spec(cases, self.input.unwrap_or(self.output))?;
        let workspace = spec.stores.workspace(&spec.stop)?;
        let (array, mut of_output) = (spec.open_array(&workspace)?, self.spec(cases, self.output)?);
        // A store that is one array has it under the name X in HDF5.
        of_output
            .data
            .arrays
            .retain(|_| !array.record.array.is_empty());
        let written = of_output.open_array(&workspace)?;
        let stored_values = array
            .data
            .stored_values()
            .or(written.data.stored_values())
            .unwrap_or(0);
        let opened = Opened {
            spec,
            array,
            workspace,
            taken_for: None,
            stored_values,
            growth: 1.0,
            held_bytes: 0,
        };
        let (spec, old_blocks) = (
            &opened.spec,
            self.baseline_of(cases[0])
                .map_or("default", |case| &case.read_chunks),
        );
        let sides = self
            .input
            .map(|input| (input, &opened.array, old_blocks))
            .into_iter();
        let sides = sides.chain([(self.output, &written, &*cases[0].read_chunks)]);
        let (mut stores, candidates): (Vec<RunStore>, Vec<Candidate>) = sides
            .filter_map(|(address, array, blocks)| {
                let own = array.input.as_ref()?;
                let candidate = Candidate {
                    layout: own.original.layout.clone(),
                    read_chunks: ReadChunks::parse(blocks).ok().flatten(),
                };
                Some((
                    RunStore::holding(&StoreUrl::of_dataset(address), own),
                    candidate,
                ))
            })
            .unzip();
        stores.reverse();

        let plan = Plan::new(
            opened.array.facts(),
            &spec.for_planning(),
            stores.iter().map(|store| store.url.clone()).collect(),
        );
        let mut session = spec.session(
            plan,
            &opened.array,
            stores,
            opened.workspace.clone(),
            on_event,
        );
        session.readers.take_from(readers);
        let (survey, started) = (&Survey::default(), Instant::now());
        let turn = Turn {
            survey,
            member: None,
            portion: Portion::default(),
            follows: None,
            started,
            budget_s,
            dry: false,
        };
        let problem = &turn.problem(&opened, &mut session)?;
        let (model, bench) = (
            Model::new(problem, StorePrices::assumed(problem))?,
            &mut SessionBench::new(problem, &mut session),
        );
        let (mut trials, within_s) = (Vec::new(), budget_s / 3.0);
        let allowance = Allowance {
            round_s: budget_s / 40.0,
            bytes: 0.0,
            chunks: 0.0,
            room: f64::INFINITY,
            read_within_s: Some(within_s),
            within_s: f64::INFINITY,
        };
        for (place, candidate) in candidates.into_iter().enumerate() {
            let expected_s = model.predict(&candidate, EFFORT).seconds;
            bench.enter(place, &candidate, place == 0, true)?;
            let mut trial = Trial::new(problem, place, candidate, expected_s, 1.0);
            trial.is_baseline = true;
            trial.take_as_written();
            trial.prepare(problem, bench, allowance)?;
            trial.sample(problem, bench, Phase::Screen, within_s)?;
            trials.push(trial);
        }
        let end_s = budget_s.max(bench.now());
        confirm::confirm(
            problem,
            bench,
            &mut trials.iter_mut().collect::<Vec<_>>(),
            end_s,
        )?;
        readers.take_from(&mut session.readers);
        let mut timings = promise::timings(problem, &trials[0], &trials[trials.len() - 1]);
        if timings.len() < cases.len() {
            let reasons = session
                .record
                .run()
                .cases
                .iter()
                .map(|case| case.reason.clone());
            return Err(Error::invalid(
                reasons.max_by_key(String::len).unwrap_or_default(),
            ));
        }
        for (timing, case) in timings
            .iter_mut()
            .zip(cases)
            .filter(|_| self.input.is_none())
        {
            let seconds = self
                .baseline_of(case)
                .and_then(|old| case_time(self.run, old));
            let seconds = seconds
                .ok_or_else(|| Error::invalid("the result has no time for the joined files"))?;
            timing.old = Figure {
                seconds,
                is_estimate: true,
                ..Figure::default()
            };
        }
        Ok(timings)
    }

    /// What the result promised for a workload.
    fn promised(&self, workload: &str) -> Option<String> {
        if workload == "overall" && self.cases.iter().any(|case| !is_timed(case)) {
            return None;
        }
        if let Some(gain) = self
            .run
            .advice
            .iter()
            .flat_map(|advice| &advice.gains)
            .find(|gain| gain.workload == workload)
        {
            return Some(gain_text(gain));
        }
        let case = self.cases.iter().find(|case| case.workload == workload)?;
        Some(format!(
            "{}x",
            factor(case_time(self.run, self.baseline_of(case)?)? / case_time(self.run, case)?)
        ))
    }
}

/// Writes are timed only on scratch copies, so neither on INPUT nor on OUTPUT. A result's function is never called.
fn is_timed(case: &Case) -> bool {
    !case.workload.parse().as_ref().is_ok_and(Workload::writes) && !calls_a_function(case)
}

/// Times OUTPUT against INPUT, and gives the lines that set each gain beside the promised one, and those gains.
pub fn measure_gain(
    kept: &Kept,
    mut on_event: impl FnMut(Event),
) -> Result<(Vec<String>, Vec<Gain>)> {
    let arrays = group(
        kept.cases.iter().copied().filter(|case| is_timed(case)),
        |case| kept.run.array_of(case),
    );
    let Some(first) = arrays.first() else {
        return Ok(Default::default());
    };
    let each_s =
        (budget_s(&kept.spec(first, kept.output)?) / 2.0).max(LEAST_S) / arrays.len() as f64;
    let (mut readers, mut timings) = (RunningReaders::default(), Vec::new());
    for cases in &arrays {
        timings.extend(kept.time(cases, each_s, &mut readers, &mut on_event)?);
    }
    for promised in kept.run.advice.iter().flat_map(|advice| &advice.gains) {
        let arrays = timings
            .iter()
            .filter(|it| it.workload == promised.workload)
            .count() as f64;
        for timing in timings
            .iter_mut()
            .filter(|it| it.workload == promised.workload)
        {
            timing.program_s = promised.program_s.map(|seconds| seconds / arrays);
        }
    }
    let gains = promise::gains(&timings);
    let row = |gain: &Gain| {
        let [old, new] = times_text(gain).map(|time| Some(time).filter(|_| !gain.words.is_empty()));
        let measured = match (gain.at_least, gain.estimate) {
            (true, _) => gain_text(gain),
            (_, estimate) => format!(
                "{}{}x",
                if estimate { "about " } else { "" },
                factor(gain.gain)
            ),
        };
        [
            Some(read_text(gain)),
            old,
            new,
            Some(measured),
            kept.promised(&gain.workload),
        ]
    };
    let Some(overall) = gains.last() else {
        return Ok(Default::default());
    };
    let mut lines = vec![match overall.interval {
        _ if timings.iter().any(|timing| timing.new.is_over) => {
            "OUTPUT is too slow to time within the budget.".into()
        }
        _ if overall.gain < 0.95 && !overall.at_least => {
            format!(
                "OUTPUT is slower than INPUT: it takes {}x as long.",
                factor(overall.gain.recip())
            )
        }
        Some((low, _)) if low <= 1.0 => "OUTPUT is not clearly faster than INPUT.".into(),
        _ => format!(
            "OUTPUT is {}{}x as fast as INPUT.",
            if overall.at_least { "at least " } else { "" },
            factor(overall.gain)
        ),
    }];
    lines.extend(table(
        [
            &each_read(arrays.len()),
            "INPUT",
            "OUTPUT",
            "measured",
            "promised",
        ],
        5,
        &gains.iter().map(row).collect::<Vec<_>>(),
    ));
    let grows = kept
        .run
        .advice
        .as_ref()
        .is_some_and(|advice| advice.will_grow);
    lines.extend(
        grows.then(|| "\nThe promise is for the larger shape that it will grow to.".to_owned()),
    );
    lines.extend(kept.input.is_none().then(|| {
        "\nINPUT is several files, so its times are those that tune found for them joined."
            .to_owned()
    }));
    Ok((lines, gains))
}
