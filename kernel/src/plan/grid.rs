//! Builds the plan for `run`: a *grid* with one case for every combination of the values that the
//! flags were given.
//!
//! A *case* is one thing to time: a layout in a store, with a reader, a workload and their
//! settings. A *job* is a workload resolved on the array: the selections to read, and what to
//! compute from them.
//!
//! A *layout* is the way an array is stored: its format, chunks, shards and codec. A *reader* is a
//! library whose reading is timed, such as h5py, or our own code, `native`. A *link* is a simulated
//! network between the reader and the store, such as `--network cloud`. An *environment* is a
//! Python installation with its packages. The *Dask chunk grid script* is a benchmark script whose
//! flags `run` also takes. A run that imitates that script gets the script's default read chunks
//! and workers.

use std::collections::HashSet;

use chunkbench_dataset::python::Environment;
use chunkbench_model::axis::Axis;
use chunkbench_model::layout::Layout;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units;
use chunkbench_model::workload::{Workload, WorkloadJob};
use chunkbench_storage::host::page_cache::Cache;

use super::baseline::baseline;
use super::cases::{Plan, PlannedCase, PlannedReader};
use super::layouts;
use super::settings::{PlanSettings, given_or};
use crate::measured_array::ArrayFacts;
use crate::reader::{self, ReadChunks};
use crate::{Error, Result};

/// The most cases in one grid.
const MAX_CASES: usize = 100_000;
/// The default of `--in-flight`.
const DEFAULT_IN_FLIGHT: u64 = 16;

/// Returns the readers for one workload on one layout. A Python reader comes once for each
/// environment.
///
/// Without `--reader`, the reader is `native`. But if the workload needs Python, or the user named
/// a Python environment, it is the usual Python library for the layout's format.
fn readers(settings: &PlanSettings, layout: &Layout, workload: &Workload) -> Vec<PlannedReader> {
    let given = &settings.reading.environments;
    let needs_python =
        matches!(workload, Workload::Call(..)) || workload.writes() || !given.is_empty();
    let default = if needs_python {
        reader::usual_for(layout.format)
    } else {
        reader::native()
    };
    let mut readers = Vec::new();
    for name in given_or(&settings.reading.readers, [default]) {
        if !name.is_python() {
            readers.push(PlannedReader {
                name,
                environment: None,
            });
            continue;
        }
        for environment in given_or(given, [Environment::default()]) {
            readers.push(PlannedReader {
                name: name.clone(),
                environment: Some(environment),
            });
        }
    }
    readers
}

/// Returns the states of the page cache to measure in: those that were given, or one default.
///
/// The default is cold if the whole array would fill over half of the memory, even if only a part
/// of it is measured. Otherwise, and always under `--quick`, the default is warm.
fn caches(settings: &PlanSettings, array: &ArrayFacts) -> Vec<Cache> {
    // How many times as large the whole array is as the part that is measured.
    let growth: f64 = array
        .whole
        .iter()
        .zip(&array.shape)
        .map(|(&all, &part)| all as f64 / part as f64)
        .product();
    let as_dense = false;
    let whole_bytes = array.bytes(as_dense) as f64 * growth;
    let is_large = settings
        .memory
        .is_some_and(|memory| whole_bytes > memory as f64 / 2.0);
    let default = if is_large && !settings.quick {
        Cache::Cold
    } else {
        Cache::Warm
    };
    given_or(&settings.reading.caches, [default])
}

/// Returns a case with the first value of each setting, or its default. The caller fills in its
/// layout, workload and reader.
pub(crate) fn first_case(settings: &PlanSettings, array: &ArrayFacts) -> PlannedCase {
    let reading = settings.reading;
    PlannedCase {
        layout: 0,
        workload: 0,
        reader: 0,
        link: reading.links.first().cloned().flatten(),
        cache: caches(settings, array)[0],
        read_chunks: reading.read_chunks.first().cloned().flatten(),
        workers: reading.workers.first().copied().unwrap_or(settings.cores),
        threads_per_worker: reading.threads_per_worker.first().copied().unwrap_or(1),
        in_flight: reading
            .in_flight
            .first()
            .copied()
            .unwrap_or(DEFAULT_IN_FLIGHT),
        scaled: false,
    }
}

/// Returns a key for finding duplicate cases. Two cases have the same key exactly if a result would
/// show the same settings for them.
fn identity(plan: &Plan, case: &PlannedCase) -> String {
    let axes = plan.axes(case);
    Axis::all()
        .map(|axis| axis.of(&axes))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Combines each case with each value of one setting, which `set` puts into a case. A case whose
/// reader or store ignores the setting gets only the first value.
///
/// The result is cut short once it has more than [`MAX_CASES`] cases. [`plan`] then refuses the
/// grid.
fn cross<T: Clone>(
    plan: &Plan,
    cases: &[PlannedCase],
    values: &[T],
    set: impl Fn(&mut PlannedCase, T),
) -> Vec<PlannedCase> {
    let with = |case: &PlannedCase, value: &T| {
        let mut case = case.clone();
        set(&mut case, value.clone());
        case
    };
    let mut crossed = Vec::new();
    for case in cases {
        // The case ignores the setting if two different values of it give the same identity.
        let is_ignored = match values {
            [a, b, ..] => identity(plan, &with(case, a)) == identity(plan, &with(case, b)),
            _ => false,
        };
        let values = if is_ignored { &values[..1] } else { values };
        for value in values {
            crossed.push(with(case, value));
            // One case too many is enough for the grid to be refused.
            if crossed.len() > MAX_CASES {
                return crossed;
            }
        }
    }
    crossed
}

/// Drops each value that is spelled like an earlier one. [`cross`] takes a setting to be ignored if
/// its first two values give the same case. With a repeated value, it would therefore wrongly drop
/// all further values.
fn distinct<T: ToString>(values: impl IntoIterator<Item = Option<T>>) -> Vec<Option<T>> {
    let mut seen = HashSet::new();
    values
        .into_iter()
        .filter(|value| seen.insert(value.as_ref().map(T::to_string)))
        .collect()
}

/// Returns a copy of `case` for each combination of the settings for reading: the link, the page
/// cache, the read chunks, the workers, the requests in flight and the threads.
fn variations(settings: &PlanSettings, plan: &Plan, case: PlannedCase) -> Vec<PlannedCase> {
    let reading = settings.reading;
    let array = &plan.array;
    let reader = &plan.readers[case.reader].name;
    let layout = &plan.layouts[case.layout].choice.layout;

    // `None` is the reader's own choice of read chunks.
    let mut default_read_chunks = vec![None];
    let mut default_workers = vec![settings.cores];
    if settings.has_script_defaults(array) {
        default_read_chunks.extend(["1024x-1", "4096x-1"].map(|shape| shape.parse().ok()));
        default_workers = vec![1, 4];
    }

    let links = distinct(given_or(&reading.links, [None]));
    let caches = caches(settings, array);
    let on_layout =
        |asked: Option<ReadChunks>| reader.read_chunks_on(&asked?, layout, &array.shape);
    let read_chunks = given_or(&reading.read_chunks, default_read_chunks);
    let read_chunks = distinct(read_chunks.into_iter().map(on_layout));
    let workers = given_or(&reading.workers, default_workers);
    let in_flight = given_or(&reading.in_flight, [DEFAULT_IN_FLIGHT]);
    let threads = if reader.is_cluster() {
        given_or(&reading.threads_per_worker, [1])
    } else {
        vec![1]
    };

    let all = cross(plan, &[case], &links, |case, link| case.link = link);
    let all = cross(plan, &all, &caches, |case, cache| case.cache = cache);
    let all = cross(plan, &all, &read_chunks, |case, shape| {
        case.read_chunks = shape;
    });
    let all = cross(plan, &all, &workers, |case, workers| case.workers = workers);
    let all = cross(plan, &all, &in_flight, |case, most| case.in_flight = most);
    cross(plan, &all, &threads, |case, threads| {
        case.threads_per_worker = threads;
    })
}

/// Builds the plan that these settings ask for: a case for each store, layout, workload, reader and
/// way of reading, without duplicates. It also resolves `--base`, which names the cases that the
/// others are compared with.
///
/// Each of `workloads` comes with its weight in the ranking, and with its job or the reason why it
/// has none. Fails if a flag does not suit the array, or if there are too many cases.
pub(crate) fn plan(
    settings: &PlanSettings,
    array: &ArrayFacts,
    stores: Vec<StoreUrl>,
    workloads: Vec<(Workload, f64, Result<WorkloadJob>)>,
) -> Result<Plan> {
    let mut plan = Plan::new(array.clone(), settings, stores);
    let choices = layouts::choices(settings, array, &mut plan.notes)?;
    let read_chunks = settings.reading.read_chunks.iter().flatten();
    for shape in read_chunks.filter_map(ReadChunks::shape) {
        shape
            .resolve(&array.shape)
            .map_err(|error| error.within("--read-chunks"))?;
    }
    let mut added_workloads = Vec::new();
    for (workload, weight, job) in workloads {
        let index = plan.add_workload(&workload, weight, job)?;
        added_workloads.push((index, workload));
    }
    for store in 0..plan.stores.len() {
        for choice in &choices {
            plan.add_layout(store, choice.clone());
        }
    }

    let first = first_case(settings, array);
    let mut seen = HashSet::new();
    for layout in 0..plan.layouts.len() {
        let choice = plan.layouts[layout].choice.clone();
        for (index, workload) in &added_workloads {
            for reader in readers(settings, &choice.layout, workload) {
                // A layout that `auto` gave is read only in the environments whose libraries chose
                // it.
                let is_for_other_environments = reader.environment.as_ref().is_some_and(|own| {
                    !choice.only_for.is_empty() && !choice.only_for.contains(&own.name)
                });
                if is_for_other_environments {
                    continue;
                }
                let case = PlannedCase {
                    layout,
                    workload: *index,
                    reader: plan.add_reader(reader),
                    ..first.clone()
                };
                for case in variations(settings, &plan, case) {
                    settings.stop.check()?;
                    let is_new = seen.insert(identity(&plan, &case));
                    if is_new {
                        plan.cases.push(case);
                    }
                    if plan.cases.len() > MAX_CASES {
                        let most = units::count(MAX_CASES as u64);
                        let cause = format!("the grid has more than {most} cases");
                        let fix = "give fewer values, or let `chunkbench tune` search";
                        return Err(Error::invalid(cause).with_fix(fix));
                    }
                }
            }
        }
    }
    plan.baseline = baseline(settings, &plan)?;
    Ok(plan)
}

#[cfg(test)]
mod tests {
    use chunkbench_model::dtype::Dtype;
    use chunkbench_model::format::FormatName;
    use chunkbench_model::layout::Encoding;
    use chunkbench_model::record::{Basis, Case, Status};
    use chunkbench_model::workload::Params;

    use super::*;
    use crate::Stop;
    use crate::plan::{LayoutSettings, ReadingSettings};

    /// Plans the cases for an array of a petabyte, in a folder and a bucket that are never touched.
    fn cases(layouts: &LayoutSettings, reading: &ReadingSettings) -> Vec<Case> {
        let shape = [1 << 24, 1 << 24][..].into();
        let array = ArrayFacts {
            whole: [1 << 24, 1 << 24][..].into(),
            shape,
            axes: Vec::new(),
            dtype: Dtype::F32,
            encoding: Encoding::Dense,
            stored_values: None,
            current: None,
            extras: Vec::new(),
            is_variable: false,
            has_checksum: false,
            unlimited_axes: Vec::new(),
            basis: Basis::Measured,
        };
        let settings = PlanSettings {
            layouts,
            reading,
            base: None,
            in_place: false,
            quick: false,
            cores: 7,
            memory: Some(1 << 30),
            memory_budget: u64::MAX,
            stop: &Stop::default(),
        };
        let workload: Workload = "window:2x2".parse().unwrap();
        let job = workload.job(&array.shape, &Params::default(), &|_| unreachable!());
        let plan = plan(
            &settings,
            &array,
            vec!["nowhere".into(), "s3://nothing".into()],
            vec![(workload, 1.0, job)],
        )
        .unwrap();
        plan.cases
            .iter()
            .map(|case| plan.describe(case).0)
            .collect()
    }

    fn layouts(chunks: &[&str]) -> LayoutSettings {
        let chunks = chunks.iter().map(|chunks| chunks.parse().ok()).collect();
        LayoutSettings {
            formats: vec![Some(FormatName::Zarr3)],
            chunks,
            ..LayoutSettings::default()
        }
    }

    #[test]
    fn defaults_follow_the_machine_that_is_passed_in() {
        let cases = cases(&layouts(&["8192x8192"]), &ReadingSettings::default());
        let found: Vec<_> = cases
            .iter()
            .map(|case| (case.store.as_str(), case.cache.as_str(), case.workers))
            .collect();
        assert_eq!(
            found,
            [("nowhere", "cold", Some(7)), ("s3://nothing", "", Some(7))]
        );
    }

    #[test]
    fn a_setting_that_a_store_ignores_makes_no_case() {
        let reading = ReadingSettings {
            caches: vec![Cache::Warm, Cache::Cold],
            ..ReadingSettings::default()
        };
        let cases = cases(&layouts(&["8192x8192"]), &reading);
        assert_eq!(
            cases
                .iter()
                .map(|case| case.cache.as_str())
                .collect::<Vec<_>>(),
            ["warm", "cold", ""]
        );
    }

    #[test]
    fn many_values_of_an_ignored_setting_lose_no_case() {
        let reading = ReadingSettings {
            readers: vec![reader::parse("zarrs").unwrap()],
            workers: (1..=120).collect(),
            in_flight: (1..=1000).collect(),
            ..ReadingSettings::default()
        };
        let workers: Vec<u64> = cases(&layouts(&["8192x8192"]), &reading)
            .iter()
            .filter_map(|case| case.workers)
            .collect();
        assert_eq!(workers, (1..=120).chain(1..=120).collect::<Vec<_>>());
    }

    #[test]
    fn a_layout_with_too_many_chunks_is_skipped() {
        let cases = cases(&layouts(&["8192x8192", "1x1"]), &ReadingSettings::default());
        assert_eq!(
            (cases[0].status, cases[1].status),
            (Status::Ok, Status::Skipped)
        );
        assert!(cases[1].reason.contains("over 20,000,000 chunks"));
    }
}
