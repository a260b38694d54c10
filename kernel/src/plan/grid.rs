//! Every combination of the settings, as the cases of a plan.

use std::collections::HashSet;

use chunkbench_dataset::python::Environment;
use chunkbench_model::axis::Axis;
use chunkbench_model::layout::Layout;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units;
use chunkbench_model::workload::{Job, Workload};
use chunkbench_storage::host::page_cache::Cache;

use super::baseline::baseline;
use super::cases::{Plan, PlannedCase, PlannedReader};
use super::layouts;
use super::settings::{PlanSettings, given_or};
use crate::reader::{self, ReadChunks, ReaderName};
use crate::source_array::ArrayFacts;
use crate::{Error, Result};

/// The most cases in one grid.
const MAX_CASES: usize = 100_000;
const DEFAULT_IN_FLIGHT: u64 = 16;

/// The readers for one workload on one layout.
fn readers(settings: &PlanSettings, layout: &Layout, workload: &Workload) -> Vec<PlannedReader> {
    let given = &settings.reading.environments;
    let needs_python =
        matches!(workload, Workload::Call(..)) || workload.writes() || !given.is_empty();
    let default = if needs_python {
        reader::usual_for(layout.format)
    } else {
        reader::native()
    };
    let in_environments = |name: ReaderName| {
        let environments = if name.is_python() {
            given_or(given, [Environment::default()])
                .into_iter()
                .map(Some)
                .collect()
        } else {
            vec![None]
        };
        environments
            .into_iter()
            .map(move |environment| PlannedReader {
                name: name.clone(),
                environment,
            })
    };
    given_or(&settings.reading.readers, [default])
        .into_iter()
        .flat_map(in_environments)
        .collect()
}

/// The states of the page cache to measure in.
fn caches(settings: &PlanSettings, array: &ArrayFacts) -> Vec<Cache> {
    let growth: f64 = array
        .whole
        .iter()
        .zip(&array.shape)
        .map(|(&all, &part)| all as f64 / part as f64)
        .product();
    let large = !settings.quick
        && settings
            .memory
            .is_some_and(|memory| array.bytes(false) as f64 * growth > memory as f64 / 2.0);
    given_or(
        &settings.reading.caches,
        [if large { Cache::Cold } else { Cache::Warm }],
    )
}

/// A case with the first value of each setting.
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

/// What tells a case from all others.
fn identity(plan: &Plan, case: &PlannedCase) -> String {
    let axes = plan.axes(case);
    Axis::all()
        .map(|axis| axis.of(&axes))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Each of these cases with each value of one setting, or with the first where its reader or its store ignores the setting.
fn cross<T: Clone>(
    plan: &Plan,
    cases: &[PlannedCase],
    values: &[T],
    set: impl Fn(&mut PlannedCase, T),
) -> Vec<PlannedCase> {
    let with = &|case: &PlannedCase, value: &T| {
        let mut case = case.clone();
        set(&mut case, value.clone());
        case
    };
    let crossed = cases.iter().flat_map(|case| {
        let ignored = matches!(values, [a, b, ..] if identity(plan, &with(case, a)) == identity(plan, &with(case, b)));
        values.iter().take(if ignored { 1 } else { values.len() }).map(move |value| with(case, value))
    });
    crossed.take(MAX_CASES + 1).collect()
}

/// The values without those that a result would spell as an earlier one. [`cross`] would take such a pair for an ignored setting.
fn spelled_apart<T: ToString>(values: impl IntoIterator<Item = Option<T>>) -> Vec<Option<T>> {
    let mut seen = HashSet::new();
    values
        .into_iter()
        .filter(|value| seen.insert(value.as_ref().map(T::to_string)))
        .collect()
}

/// Every combination of the settings that apply to a case's reader.
fn variations(settings: &PlanSettings, plan: &Plan, case: PlannedCase) -> Vec<PlannedCase> {
    let (reading, array, reader) = (
        settings.reading,
        &plan.array,
        &plan.readers[case.reader].name,
    );
    let script = settings.has_script_defaults(array);
    let read_chunks = [
        None,
        "1024x-1".parse::<ReadChunks>().ok(),
        "4096x-1".parse().ok(),
    ];
    let read_chunks = given_or(
        &reading.read_chunks,
        read_chunks.into_iter().take(if script { 3 } else { 1 }),
    );
    let on_layout = |asked: ReadChunks| {
        reader.read_chunks_on(
            &asked,
            &plan.layouts[case.layout].choice.layout,
            &array.shape,
        )
    };
    let read_chunks = spelled_apart(
        read_chunks
            .into_iter()
            .map(|asked| asked.and_then(on_layout)),
    );
    let workers = given_or(
        &reading.workers,
        if script {
            vec![1, 4]
        } else {
            vec![settings.cores]
        },
    );
    let threads = given_or(
        if reader.is_cluster() {
            &reading.threads_per_worker
        } else {
            &[]
        },
        [1],
    );
    let all = cross(
        plan,
        &[case],
        &spelled_apart(given_or(&reading.links, [None])),
        |case, link| case.link = link,
    );
    let all = cross(plan, &all, &caches(settings, array), |case, cache| {
        case.cache = cache
    });
    let all = cross(plan, &all, &read_chunks, |case, shape| {
        case.read_chunks = shape
    });
    let all = cross(plan, &all, &workers, |case, workers| case.workers = workers);
    let all = cross(
        plan,
        &all,
        &given_or(&reading.in_flight, [DEFAULT_IN_FLIGHT]),
        |case, most| case.in_flight = most,
    );
    cross(plan, &all, &threads, |case, threads| {
        case.threads_per_worker = threads
    })
}

/// The grid that these settings ask for. Each workload comes with its weight and its job.
pub(crate) fn plan(
    settings: &PlanSettings,
    array: &ArrayFacts,
    stores: Vec<StoreUrl>,
    workloads: Vec<(Workload, f64, Result<Job>)>,
) -> Result<Plan> {
    let mut plan = Plan::new(array.clone(), settings, stores);
    let choices = layouts::choices(settings, array, &mut plan.notes)?;
    for shape in settings
        .reading
        .read_chunks
        .iter()
        .flatten()
        .filter_map(ReadChunks::shape)
    {
        shape
            .resolve(&array.shape)
            .map_err(|error| error.within("--read-chunks"))?;
    }
    let add = |(workload, weight, job)| Ok((plan.add_workload(&workload, weight, job)?, workload));
    let workloads = workloads.into_iter().map(add).collect::<Result<Vec<_>>>()?;
    let (mut seen, first) = (HashSet::new(), first_case(settings, array));
    for (store, choice) in
        (0..plan.stores.len()).flat_map(|store| choices.iter().map(move |choice| (store, choice)))
    {
        let layout = plan.add_layout(store, choice.clone());
        for &(workload, ref named) in &workloads {
            let is_meant = |reader: &PlannedReader| {
                choice.only_for.is_empty()
                    || reader
                        .environment
                        .as_ref()
                        .is_none_or(|it| choice.only_for.contains(&it.name))
            };
            for planned in readers(settings, &choice.layout, named)
                .into_iter()
                .filter(is_meant)
            {
                let case = PlannedCase {
                    layout,
                    workload,
                    reader: plan.add_reader(planned),
                    ..first.clone()
                };
                for case in variations(settings, &plan, case) {
                    settings.stop.check()?;
                    if seen.insert(identity(&plan, &case)) {
                        plan.cases.push(case);
                    }
                    if plan.cases.len() > MAX_CASES {
                        return Err(Error::invalid(format!(
                            "the grid has more than {} cases",
                            units::count(MAX_CASES as u64)
                        ))
                        .with_fix("give fewer values, or let `chunkbench tune` search"));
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

    /// The cases for a petabyte that exists nowhere, on a bucket that nothing asks for.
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
