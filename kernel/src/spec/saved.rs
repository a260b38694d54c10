//! Reads settings back from a saved result, so that OUTPUT is timed as the result's cases were.
//!
//! A result may come from anyone, so nothing that names a program is taken from it.
//!
//! A **case** is a layout with a store, a reader and a workload, and a **sample** is one timing of
//! a case.
//!
//! OUTPUT is the copy of the user's dataset, INPUT, that `apply` writes in a new layout.
//!
//! A **result** is the JSON file that `run` or `tune` saved. A **reader** is the library whose
//! reads are timed, such as h5py. A reader script, a Python interpreter and a Dask cluster all run
//! code, which is why they come only from the user's flags.

use chunkbench_dataset::apply::ApplyRequest;
use chunkbench_model::record::{Case, Run};
use serde_json::Value;

use super::Spec;
use super::values::{MAX_THREADS, without_repeats};
use crate::reader::{self, DASK_THREADS};
use crate::{Error, Result};

/// The settings that affect reads but are not recorded in a case. They are parsed again from the
/// result's list of settings.
const SAVED_AS_TEXT: [&str; 6] = [
    "merge-gap",
    "count-requests",
    "timeout",
    "no-processes",
    "memory-limit",
    "budget",
];

/// Returns the values that a result holds for a setting, as they would follow its flag. The list is
/// empty if the result lacks the setting.
pub(crate) fn saved_values(run: &Run, name: &str) -> Vec<String> {
    match run.spec.get(name) {
        None => Vec::new(),
        Some(Value::Array(values)) => values
            .iter()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect(),
        Some(Value::String(text)) => vec![text.clone()],
        Some(other) => vec![other.to_string()],
    }
}

impl Spec {
    /// Rebuilds the settings with which `cases` were measured, apart from INPUT. The cases must be
    /// of one array, and there must be at least one. The Python, the reader script and the cluster
    /// come from the user's `flags`. Access to clouds comes from `request`.
    pub(crate) fn from_result(
        run: &Run,
        cases: &[&Case],
        flags: &Self,
        request: &ApplyRequest,
    ) -> Result<Self> {
        let mut spec = Self {
            stop: request.stop.clone(),
            ..Self::default()
        };
        spec.stores.access = request.input.access;
        spec.record.prices = run.prices.clone();
        for name in SAVED_AS_TEXT {
            let values = saved_values(run, name);
            if !values.is_empty() {
                spec.set(name, values)?;
            }
        }
        let mut workloads = Vec::new();
        for case in cases {
            workloads.push((case.workload.parse()?, case.weight_or_one()));
        }
        spec.workloads.given = without_repeats(workloads);
        spec.workloads.params = run.params.clone();
        spec.workloads.files = flags.workloads.files.clone();

        // The first case gives the conditions of reading.
        let case = cases[0];
        // Checks a saved count, and turns it into a flag's list of values, which is empty for
        // `None`.
        let threads = |number: Option<u64>| match number {
            Some(number) if !(1..=MAX_THREADS).contains(&number) => Err(Error::invalid(format!(
                "the result asks for {number} threads or requests at once"
            ))),
            number => Ok(Vec::from_iter(number)),
        };
        let reading = &mut spec.reading;
        // The link is the one in the result, whatever its name or its file stands for today.
        if case.simulated() {
            let unknown = || Error::invalid(format!("`{}` is not a link", case.network));
            reading.links = vec![Some(case.simulated_link().ok_or_else(unknown)?)];
        }
        if !case.cache.is_empty() {
            reading.caches = vec![case.cache.parse()?];
        }
        // The number of requests in flight is taken over only if the whole run had one such number.
        if saved_values(run, "in-flight").len() == 1 {
            reading.in_flight = threads(case.in_flight)?;
        }
        reading.workers = threads(case.workers)?;
        reading.threads_per_worker = threads(case.threads_per_worker)?;

        reading.environments.clone_from(&flags.reading.environments);
        // Only the scheduler `threads` is taken from the result, since any other is a cluster's
        // address.
        let saved_scheduler = saved_values(run, "scheduler")
            .into_iter()
            .find(|name| name == DASK_THREADS);
        reading.python.scheduler = flags.reading.python.scheduler.clone().or(saved_scheduler);
        reading.readers.clone_from(&flags.reading.readers);
        // `tune` may have timed each format with its usual library, such as h5py for HDF5 and
        // zarr-python for Zarr. Such a result has advice, and a reader as its baseline. The reader
        // is then left unset, so that each format gets its usual library again.
        let has_reader_per_format = run.baseline.starts_with("reader=") && run.advice.is_some();
        if reading.readers.is_empty() && !has_reader_per_format {
            let reader = reader::parse(&case.reader)?;
            if !reader.is_script() {
                reading.readers.push(reader);
            }
        }
        Ok(spec)
    }
}
