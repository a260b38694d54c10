//! Checks a promised gain: times the real OUTPUT against INPUT, on the workloads of a result.
//!
//! A **case** is a layout with a store, a reader and a workload, and a **sample** is one timing of
//! a case. A **gain** is INPUT's time divided by OUTPUT's.

use chunkbench_dataset::apply::ApplyRequest;
use chunkbench_model::record::{Case, Gain, Run};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::Workload;
use chunkbench_report::advice::{InputTimes, OutputTiming, TimeEstimate, WorkloadTimes, gains};
use chunkbench_report::rank::{case_time, group};

use super::advised::AdvisedLayouts;
use super::cost_model::{CostModel, PLANNED_CHUNKS};
use super::named_programs::calls_a_function;
use super::probe::StorePrices;
use super::timing::{choose_reader, paired_times, timing_setup};
use crate::measure::trials::{
    Candidate, ScreeningLimits, SessionTimer, Timer, TimingSetup, Trial, TrialBudget, confirm,
    screen,
};
use crate::measure::{Event, RunStore, RunningReaders, Session};
use crate::plan::Plan;
use crate::reader::ReadChunks;
use crate::spec::Spec;
use crate::{Error, Result};

/// The comparison gets half of the search's budget, but at least this long.
const MIN_BUDGET_S: f64 = 10.0;

/// Times the OUTPUT that `request` has written against its INPUT.
pub(super) fn time_output(
    advised: &AdvisedLayouts,
    request: &ApplyRequest,
    on_event: &mut dyn FnMut(Event),
) -> Result<OutputTiming> {
    let run = advised.run;
    let cases = advised
        .cases
        .iter()
        .copied()
        .filter(|case| can_be_timed(case));
    let arrays = group(cases, |case| run.array_of(case));
    let mut timing = OutputTiming {
        promised: promised_gains(advised),
        arrays: arrays.len(),
        will_grow: run.advice.as_ref().is_some_and(|advice| advice.will_grow),
        ..OutputTiming::default()
    };
    let mut readers = RunningReaders::default();
    let mut times = Vec::new();
    for cases in &arrays {
        let (own_times, input_times) = time_array(
            advised,
            request,
            cases,
            arrays.len(),
            &mut readers,
            on_event,
        )?;
        times.extend(own_times);
        timing.input_times = input_times;
    }
    // A recorded program's time for a workload is shared evenly among the arrays that have it.
    for promised in run.advice.iter().flat_map(|advice| &advice.gains) {
        let same: Vec<_> = times
            .iter_mut()
            .filter(|times| times.workload == promised.workload)
            .collect();
        let each_s = promised
            .program_s
            .map(|seconds| seconds / same.len() as f64);
        for times in same {
            times.program_s = each_s;
        }
    }
    timing.gains = gains(&times);
    timing.output_timed_out = times.iter().any(|times| times.new.timed_out);
    Ok(timing)
}

/// Returns whether a case's workload may run on the user's datasets. A write would change them, and
/// a function that a result names is never called.
fn can_be_timed(case: &Case) -> bool {
    !case.workload.parse().as_ref().is_ok_and(Workload::writes) && !calls_a_function(case)
}

/// Returns the case in INPUT's layout that the result compared a case with.
fn baseline_of<'a>(run: &'a Run, case: &Case) -> Option<&'a Case> {
    run.cases.iter().find(|other| {
        other.current
            && !other.samples.is_empty()
            && other.array == case.array
            && other.workload == case.workload
            && other.store == case.store
            && other.network == case.network
    })
}

/// Returns the gains that `tune` promised, and after them those that the cases' own times give. A
/// result of `run` has only the latter.
fn promised_gains(advised: &AdvisedLayouts) -> Vec<Gain> {
    let run = advised.run;
    let mut promised: Vec<Gain> = run
        .advice
        .iter()
        .flat_map(|advice| advice.gains.clone())
        .collect();
    if !advised.cases.iter().all(|case| can_be_timed(case)) {
        promised.retain(|gain| gain.workload != "overall");
    }
    for case in &advised.cases {
        let old_s = baseline_of(run, case).and_then(|baseline| case_time(run, baseline));
        if let (Some(old_s), Some(new_s)) = (old_s, case_time(run, case)) {
            promised.push(Gain {
                workload: case.workload.clone(),
                gain: old_s / new_s,
                ..Gain::default()
            });
        }
    }
    promised
}

/// Times the workloads of one array's `cases` on both datasets. The array gets an equal share of
/// the budget among so many `arrays`.
fn time_array(
    advised: &AdvisedLayouts,
    request: &ApplyRequest,
    cases: &[&Case],
    arrays: usize,
    readers: &mut RunningReaders,
    on_event: &mut dyn FnMut(Event),
) -> Result<(Vec<WorkloadTimes>, InputTimes)> {
    let run = advised.run;
    let spec = Spec::from_result(run, cases, advised.flags, request)?;
    let workspace = spec.stores.workspace(&spec.stop)?;
    let path = run.array_of(cases[0]);
    let is_joined = request.input.concat.is_some();
    let reference_url = if is_joined {
        &request.output
    } else {
        &request.input.url
    };
    // Every read is checked against this array's values.
    let reference = spec.open_array_at(reference_url, path, &workspace)?;
    // A store that is one array has it under the name X in HDF5, where no path finds it too.
    let path_in_output = if reference.record.array.is_empty() {
        ""
    } else {
        path
    };
    let output = spec.open_array_at(&request.output, path_in_output, &workspace)?;
    let (Some(old), Some(new)) = (&reference.input, &output.input) else {
        return Err(Error::invalid("it has no stored array to time"));
    };
    let input_times = if is_joined {
        InputTimes::OfJoinedCopy
    } else if old.original.layout.format.features().writable {
        InputTimes::Measured
    } else {
        InputTimes::OfConvertedCopy
    };

    // The timer takes the current layout from the last store, and any other from the first.
    let mut stores = vec![RunStore::holding(
        &StoreUrl::of_dataset(&request.output),
        new,
    )];
    let read_chunks_of = |case: &Case| ReadChunks::parse(&case.read_chunks).ok().flatten();
    let mut candidates = Vec::new();
    if input_times == InputTimes::Measured {
        stores.push(RunStore::holding(&StoreUrl::of_dataset(reference_url), old));
        candidates.push(Candidate {
            layout: old.original.layout.clone(),
            read_chunks: baseline_of(run, cases[0]).and_then(read_chunks_of),
        });
    }
    candidates.push(Candidate {
        layout: new.original.layout.clone(),
        read_chunks: read_chunks_of(cases[0]),
    });

    let urls = stores.iter().map(|store| store.url.clone()).collect();
    let plan = Plan::new(reference.facts(), &spec.for_planning(), urls);
    let mut session = spec.session(plan, &reference, stores, workspace, on_event);
    let stored_values = reference
        .data
        .stored_values()
        .or(output.data.stored_values())
        .unwrap_or(0);
    let defaults = timing_setup(&spec, &reference, None, &mut session)?;
    let setup = TimingSetup {
        stored_values,
        reader: choose_reader(
            &spec,
            &reference,
            &[new.original.layout.format],
            stored_values > 0,
        ),
        budget_s: (spec.budget_s() / 2.0).max(MIN_BUDGET_S) / arrays as f64,
        ..defaults
    };
    session.readers.take_from(readers);
    let trials = time_datasets(&setup, &mut session, candidates)?;
    readers.take_from(&mut session.readers);

    let mut times = paired_times(&setup, &trials[0], &trials[trials.len() - 1]);
    if times.len() < cases.len() {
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
    if input_times != InputTimes::Measured {
        for (times, case) in times.iter_mut().zip(cases) {
            let seconds = baseline_of(run, case).and_then(|baseline| case_time(run, baseline));
            let seconds = seconds
                .ok_or_else(|| Error::invalid("the result has no time for a copy of INPUT"))?;
            times.old = TimeEstimate {
                seconds,
                is_extrapolated: true,
                ..TimeEstimate::default()
            };
        }
    }
    Ok((times, input_times))
}

/// Times layouts that exist already, in the session's stores. One screening sample of each shows
/// how much of the workloads the budget allows, and the confirming rounds give the times.
fn time_datasets(
    setup: &TimingSetup,
    session: &mut Session,
    candidates: Vec<Candidate>,
) -> Result<Vec<Trial>> {
    // Predicted times only set the size of the first sample.
    let codecs: Vec<_> = candidates
        .iter()
        .map(|candidate| candidate.layout.codec.clone())
        .collect();
    let model = CostModel::new(setup, StorePrices::assumed(setup), &codecs)?;
    let timer = &mut SessionTimer::new(setup, session);
    let timeout_s = setup.budget_s / 3.0;
    let budget = TrialBudget {
        round_s: setup.budget_s / 40.0,
        bytes: 0.0,
        chunks: 0.0,
        room: f64::INFINITY,
        first_read_timeout_s: Some(timeout_s),
        timeout_s: f64::INFINITY,
    };
    let mut trials = Vec::new();
    for (id, candidate) in candidates.into_iter().enumerate() {
        let expected_s = model.predict(&candidate, PLANNED_CHUNKS).seconds;
        let is_current = id == 0;
        let is_baseline = true;
        timer.add_trial(&candidate, is_current, is_baseline)?;
        let mut trial = Trial::new(setup, id, candidate, expected_s, 1.0);
        // A baseline goes on with its other workloads after one has timed out, as both sides must.
        trial.is_baseline = true;
        trial.use_existing_dataset();
        trial.prepare(setup, timer, budget)?;
        let one_round = ScreeningLimits {
            min_rounds: 1,
            max_rounds: 1,
            until_s: 0.0,
            timeout_s,
            deadline_s: f64::INFINITY,
        };
        screen(setup, timer, &mut [&mut trial], one_round)?;
        trials.push(trial);
    }
    let deadline_s = setup.budget_s.max(timer.now());
    confirm(setup, timer, &mut Vec::from_iter(&mut trials), deadline_s)?;
    Ok(trials)
}
