//! What a search and the check of OUTPUT share: setting up the timing of one array, and pairing the
//! times of two trials.
//!
//! A **candidate** is a layout with its read chunks, and a **trial** is a candidate that is being
//! timed.

use std::time::Instant;

use chunkbench_dataset::python::Environment;
use chunkbench_model::format::FormatName;
use chunkbench_model::recording::ReadKind;
use chunkbench_report::advice::WorkloadTimes;
use chunkbench_storage::{format, store};

use super::purpose;
use crate::measure::Session;
use crate::measure::trials::{TimedWorkload, TimingSetup, Trial};
use crate::measured_array::MeasuredArray;
use crate::reader::{self, ReaderName, can_import};
use crate::spec::Spec;
use crate::{Error, ErrorKind, Result, plan};

/// Returns INPUT's format, or the one that stands in for a format that we only read.
pub(super) fn input_format(array: &MeasuredArray) -> Option<FormatName> {
    let input = array.input.as_ref()?;
    Some(format::writer(input.original.layout.format).name())
}

/// Returns the reader that was given. Otherwise it returns `None`, which means the usual Python
/// library of each format. If Python lacks a needed module, it returns `native`.
pub(super) fn choose_reader(
    spec: &Spec,
    array: &MeasuredArray,
    formats: &[FormatName],
    is_sparse: bool,
) -> Option<ReaderName> {
    let reading = &spec.reading;
    if let Some(given) = reading.readers.first() {
        return Some(given.clone());
    }
    if !reading.environments.is_empty() || spec.workloads.writes() {
        return None;
    }
    let mut modules = Vec::new();
    for format in formats.iter().chain(&input_format(array)) {
        modules.push(if format.is_zarr() { "zarr" } else { "h5py" });
    }
    if is_sparse {
        modules.push("anndata");
    }
    let stores = &spec.stores.stores;
    let needs_gateway = reading.python.count_requests
        || reading.links.iter().any(Option::is_some)
        || stores
            .iter()
            .any(|url| url.path().is_none() && store::fsspec_package(url).is_none());
    if needs_gateway {
        modules.extend(["fsspec", "aiohttp"]);
    }
    modules.extend(stores.iter().filter_map(store::fsspec_package));
    if can_import(&Environment::default(), &modules) {
        None
    } else {
        Some(reader::native())
    }
}

/// Returns the setup for timing all of a dense array as the settings say, with the whole budget
/// from now on. `recorded` holds the reads of a program that some workloads stand for.
///
/// Among several workloads, one that does not apply to the array is left out with a note.
pub(super) fn timing_setup<'a>(
    spec: &'a Spec,
    array: &'a MeasuredArray,
    recorded: Option<&[ReadKind]>,
    session: &mut Session,
) -> Result<TimingSetup<'a>> {
    let given = &spec.workloads.given;
    let mut workloads = Vec::new();
    for (workload, weight) in given {
        spec.stop.check()?;
        let mut kinds = recorded.unwrap_or_default().iter();
        match array.job(workload, &spec.workloads) {
            Ok(job) => workloads.push(TimedWorkload {
                workload: workload.clone(),
                weight: *weight,
                job,
                recorded: kinds.find(|kind| kind.workload == *workload).cloned(),
            }),
            Err(error) if error.kind() == ErrorKind::Unsupported && given.len() > 1 => {
                session
                    .record
                    .note(format!("left out: {}", error.one_line()));
            }
            Err(error) => return Err(error),
        }
    }
    if workloads.is_empty() {
        return Err(
            Error::invalid("none of the workloads applies to this array")
                .with_fix("choose other --workloads"),
        );
    }
    let half_of_free_space = session.layouts.stores[0]
        .room()
        .map_or(u64::MAX, |(free, _)| free / 2);
    Ok(TimingSetup {
        array,
        shape: array.data.shape().into(),
        dtype: array.data.dtype(),
        stored_values: 0,
        pointers: if array.is_estimated() {
            [None; 2]
        } else {
            array.data.known_pointers()
        },
        growth: 1.0,
        workloads,
        is_program: recorded.is_some(),
        reader: None,
        case: plan::first_case(&spec.for_planning(), &session.plan.array),
        reading: &spec.reading,
        stores: &spec.stores,
        hdf5_stays_local: false,
        merge_gap: session.layouts.workspace.merge_gap,
        prices: &spec.record.prices,
        seed: spec.workloads.params.seed,
        exact_rounds: spec.exact_rounds(),
        started: Instant::now(),
        budget_s: spec.budget_s(),
        scratch: spec.tune_scratch().min(half_of_free_space),
        stop: &spec.stop,
    })
}

/// Returns the times of each workload that both trials have a time for.
pub(super) fn paired_times(setup: &TimingSetup, old: &Trial, new: &Trial) -> Vec<WorkloadTimes> {
    let mut pairs = Vec::new();
    for (index, workload) in setup.workloads.iter().enumerate() {
        let (Some(old), Some(new)) = (old.estimate(index), new.estimate(index)) else {
            continue;
        };
        pairs.push(WorkloadTimes {
            workload: workload.workload.to_string(),
            words: purpose::in_words(setup, workload),
            reads: workload.job.steps.len() as u64,
            weight: workload.weight,
            old: old.clone(),
            new: new.clone(),
            recorded: workload.recorded.clone(),
            program_s: workload.recorded.as_ref().map(|kind| kind.held_up_s),
        });
    }
    pairs
}
