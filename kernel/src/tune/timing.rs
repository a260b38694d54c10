//! Sets up the timing of one array, and pairs the times of an old and a new layout. Both `tune`'s
//! search and the later timing of OUTPUT against INPUT use these functions.
//!
//! - INPUT is the user's dataset, and OUTPUT is the copy in a new layout that `apply` writes.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A **reader** is the library that makes the timed reads, such as h5py.
//! - A **candidate** is a layout with its read chunks, which are the blocks that one task of the
//!   reading library reads. A **trial** is a candidate that is being written and timed.
//! - A **spec** holds the user's settings, from flags and config files.
//! - The **budget** is the time limit of the search, from `--budget`.
//! - A **link** is a simulated network between the reader and the store, such as `--network cloud`.
//! - The **gateway** is our local HTTP server between a Python reader and the store. It simulates a
//!   link, counts requests, and serves stores that Python cannot open itself.
//! - A **session** holds the stores and readers of one measurement, and the result that it builds.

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

/// Returns INPUT's format, or `None` for generated data. For a format that we can read but not
/// write, it returns the format that we write in its place.
pub(super) fn input_format(array: &MeasuredArray) -> Option<FormatName> {
    let input = array.input.as_ref()?;
    Some(format::writer(input.original.layout.format).name())
}

/// Returns the reader with which to time layouts in `formats`. `None` means the usual Python
/// library of each format: h5py or zarr-python.
///
/// A `--reader` always wins. Otherwise this starts the default Python to see whether it has the
/// needed modules, and returns our built-in reader `native` if not. There is no such fallback if
/// the user chose a Python, or if a workload writes. `is_sparse` says that sparse layouts will be
/// timed, which needs anndata.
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
    // Python reads from the gateway over HTTP, through fsspec and aiohttp.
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

/// Returns the conditions for timing an array, as the spec sets them. They assume that the array is
/// dense and is timed at its full size, with the usual readers, and that the whole budget starts
/// now. A caller overrides the fields for which that is not so.
///
/// `recorded` holds the logged reads of a user's program, if the workloads imitate them.
///
/// If one of several workloads does not apply to the array, it is left out and the session's result
/// gets a note. Fails if no workload is left.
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
    // The trials may fill at most half of the store's free space, if that is known.
    let half_of_free_space = session.layouts.stores[0]
        .room()
        .map_or(u64::MAX, |(free, _)| free / 2);
    Ok(TimingSetup {
        array,
        shape: array.data.shape().into(),
        dtype: array.data.dtype(),
        stored_values: 0,
        // A dry run only estimates a sparse matrix, so its `indptr` as CSR and as CSC is unknown.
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

/// Returns each workload's time on the `old` trial beside its time on the `new` trial, from which
/// the advice works out the speed-ups. A workload is left out if either trial has no time for it.
pub(super) fn paired_times(setup: &TimingSetup, old: &Trial, new: &Trial) -> Vec<WorkloadTimes> {
    let mut pairs = Vec::new();
    for (index, workload) in setup.workloads.iter().enumerate() {
        let (Some(old), Some(new)) = (old.estimate(index), new.estimate(index)) else {
            continue;
        };
        pairs.push(WorkloadTimes {
            workload: workload.workload.to_string(),
            words: purpose::in_words(setup, &workload.workload),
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
