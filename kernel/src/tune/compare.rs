//! Checks, after `apply`, the gain that a result file promised. The search timed scratch copies,
//! often only in part. This file times the real OUTPUT against INPUT, on the same workloads.
//!
//! - **INPUT** is the dataset that the user names, and **OUTPUT** is its copy in a new layout.
//! - A **workload** is a pattern of reads or writes, such as a time series at 8 points.
//! - A **case** is one row of a result: a layout with a store, a reader and a workload. A
//!   **sample** is one timing of a case.
//! - A **gain** is the time before divided by the time after, so 2 means twice as fast.
//! - A **candidate** is a layout (format, chunks, shards and codec) that may be recommended, with
//!   its **read chunks**: the blocks that one task of a reader reads, such as Dask's chunks.
//! - A **trial** is a candidate that is being timed, together with its times.
//! - The **budget** is the time that the search may take, such as `--budget 60s`.
//! - A **session** is one run of measurements. It owns the scratch copies, the reader processes and
//!   the result so far.
//! - A **recorded program** is a program of the user whose reads were logged, so that they can
//!   serve as the workloads.

use chunkbench_dataset::apply::ApplyRequest;
use chunkbench_model::format::FormatName;
use chunkbench_model::record::{COMMAND, Case, Gain, Run};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::Workload;
use chunkbench_report::advice::{InputTimes, OutputTiming, TimeEstimate, WorkloadTimes, gains};
use chunkbench_report::rank::{case_time, group};

use super::advised::AdvisedLayouts;
use super::named_programs::calls_a_function;
use super::pair::{Side, time_sides};
use super::prices::StorePrices;
use super::rules::{COMPARISON_FRACTION, MIN_COMPARISON_S};
use super::timing::{choose_reader, paired_times, timing_setup};
use crate::measure::trials::{Candidate, TimingSetup};
use crate::measure::{Event, RunStore, RunningReaders};
use crate::plan::Plan;
use crate::reader::ReadChunks;
use crate::spec::Spec;
use crate::{Error, Result};

/// Times the OUTPUT that `apply` has written against its INPUT, and returns the measured gains
/// beside the promised ones. `request` names both datasets, and `advised` holds the result's cases
/// in the layouts that were written.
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
    // One list of cases for each array.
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
        let (array_times, input_times) = time_array(
            advised,
            request,
            cases,
            arrays.len(),
            &mut readers,
            on_event,
        )?;
        times.extend(array_times);
        timing.input_times = input_times;
    }
    // The overall gain weighs each workload by the seconds that a recorded program spent on it. The
    // result has only each workload's total, so that is divided evenly among the arrays with the
    // workload.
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
    Ok(timing)
}

/// Returns whether a case's workload may run on the user's datasets. A workload that writes may
/// not, since it would change them. Nor may one that calls a Python function or runs a command,
/// since a result may come from anyone and must not choose what code runs.
fn can_be_timed(case: &Case) -> bool {
    let writes = case.workload.parse().as_ref().is_ok_and(Workload::writes);
    !writes && !calls_a_function(case) && case.workload != COMMAND
}

/// Returns the case that gives the time before the change: the one in INPUT's layout, with the same
/// array, workload, store and network as `case`, and with the read chunks that the advice compared
/// with. Returns `None` if none was measured.
fn baseline_of<'a>(run: &'a Run, case: &Case) -> Option<&'a Case> {
    let mut advised = run.advice.iter().flat_map(|advice| &advice.arrays);
    let advised = advised.find(|advised| advised.array == run.array_of(case));
    let read_chunks = advised.map_or("", |advised| &advised.old_read_chunks);
    run.cases.iter().find(|other| {
        other.current
            && (read_chunks.is_empty() || other.read_chunks == read_chunks)
            && !other.samples.is_empty()
            && other.array == case.array
            && other.workload == case.workload
            && other.store == case.store
            && other.network == case.network
    })
}

/// Returns the gains that the result led the user to expect. First come those in the advice of
/// `chunkbench tune`. Then comes one for each case, computed from the times in the result. A result
/// of `chunkbench run` has no advice, and so has only the second kind.
fn promised_gains(advised: &AdvisedLayouts) -> Vec<Gain> {
    let run = advised.run;
    let mut promised: Vec<Gain> = run
        .advice
        .iter()
        .flat_map(|advice| advice.gains.clone())
        .collect();
    // If a workload cannot be timed again, the promised overall gain covers other workloads than
    // the measured one, and the two cannot be compared.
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

/// Decides where the times before come from, for one array's `cases`. `format` is INPUT's.
///
/// INPUT is not timed if it is several files joined by `--concat`, or has a format that we only
/// read. Nor is it if it lies in another kind of store than OUTPUT, and the result was measured in
/// OUTPUT's kind. The result's times for a copy of INPUT are then used.
fn source_of_old_times(
    run: &Run,
    request: &ApplyRequest,
    cases: &[&Case],
    format: FormatName,
) -> InputTimes {
    let output = StoreUrl::of_dataset(&request.output);
    let has_old_times = cases.iter().all(|case| baseline_of(run, case).is_some());
    if request.input.joining.is_view() {
        InputTimes::OfJoinedCopy
    } else if !format.features().writable {
        InputTimes::OfConvertedCopy
    } else if output.is_in_store_like(&StoreUrl::of_dataset(&request.input.url)) {
        InputTimes::Measured
    } else if output.is_in_store_like(&cases[0].store) && has_old_times {
        InputTimes::OfCopyBesideOutput
    } else {
        InputTimes::InAnotherStore
    }
}

/// Returns the seconds that timing all arrays may take. For a program it is the least, since the
/// program's own time matters more than that of its reads.
fn comparison_s(run: &Run, spec: &Spec) -> f64 {
    let advice = run.advice.as_ref();
    if advice.is_some_and(|advice| advice.program.is_some()) {
        return MIN_COMPARISON_S;
    }
    (COMPARISON_FRACTION * spec.budget_s()).max(MIN_COMPARISON_S)
}

/// Times the workloads of one array's `cases` on INPUT and on OUTPUT. `arrays` is the number of
/// arrays that share the budget equally. `readers` keeps the reader processes running from one
/// array to the next.
///
/// Returns the times before and after for each workload, and where the times before come from.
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
    let is_joined = request.input.joining.is_view();
    let reference_url = if is_joined {
        &request.output
    } else {
        &request.input.url
    };
    // Every read is checked against this array's values.
    let reference = spec.open_array_at(reference_url, path, &workspace)?;
    // If INPUT is a single array with no path, an HDF5 OUTPUT stores it under the name X. An empty
    // path finds the array in both datasets.
    let path_in_output = if reference.record.array.is_empty() {
        ""
    } else {
        path
    };
    let output = spec.open_array_at(&request.output, path_in_output, &workspace)?;
    let (Some(old), Some(new)) = (&reference.input, &output.input) else {
        return Err(Error::invalid("it has no stored array to time"));
    };
    let output_url = StoreUrl::of_dataset(&request.output);
    let input_times = source_of_old_times(run, request, cases, old.original.layout.format);

    // The timer reads the trial that is marked as current from the last store, and any other trial
    // from the first. So OUTPUT's store comes first, and INPUT's last.
    let mut stores = vec![RunStore::holding(&output_url, new)];
    let read_chunks_of = |case: &Case| ReadChunks::parse(&case.read_chunks).ok().flatten();
    let mut candidates = Vec::new();
    if input_times.is_of_input_itself() {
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
        budget_s: comparison_s(run, &spec) / arrays as f64,
        ..defaults
    };
    session.readers.take_from(readers);
    let sides = candidates.into_iter().map(|candidate| Side {
        candidate,
        exists: true,
    });
    let trials = time_sides(
        &setup,
        &mut session,
        StorePrices::assumed(&setup),
        sides.collect(),
    )?;
    readers.take_from(&mut session.readers);

    let mut times = paired_times(&setup, &trials[0], &trials[trials.len() - 1]);
    // A workload has no time because its case failed. The longest reason becomes the error.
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
    if !input_times.is_of_input_itself() {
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
