//! From a spec to cases: the grid, what is skipped and why, and how much room it needs.

mod layouts;
mod size;

use std::collections::HashSet;

use chunkbench_model::axis::{Axis, Base};
use chunkbench_model::record::Status;
use chunkbench_model::shape::{Shape, join};
use chunkbench_model::units;
use chunkbench_model::workload::Workload;

use crate::host::page_cache::Cache;
use crate::reader::Kind;
use crate::session::{Session, Setup};
use crate::spec::{Environment, Spec};
use crate::subject::Subject;
use crate::{Error, Result, host};
use chunkbench_model::layout::Layout;

pub(crate) use layouts::{Choice, balanced, encodings, grid, stand_in, stand_in_notes};
pub(crate) use size::{Estimate, batches, estimate, probes};

/// The most cases in one grid.
const MAX_CASES: usize = 100_000;
const DEFAULT_IN_FLIGHT: u64 = 16;
pub(crate) const DEFAULT_MERGE_GAP: u64 = 64 * units::KIB;

/// Whether the defaults are those of the Dask chunk grid script.
fn script_defaults(spec: &Spec, subject: &Subject) -> bool {
    spec.readers.contains(&Kind::Dask) && subject.current.is_none() && subject.whole.len() == 2
}

/// The values that were given, or else the default ones.
fn or<T: Clone>(given: &[T], default: impl IntoIterator<Item = T>) -> Vec<T> {
    if given.is_empty() { default.into_iter().collect() } else { given.to_vec() }
}

pub(crate) fn workloads(spec: &Spec, subject: &Subject) -> Result<Vec<(Workload, f64)>> {
    let script = [Workload::Sum(0), Workload::Sum(1), Workload::NormalizeSlice, Workload::Normalize]
        .map(|workload| (workload, 1.0));
    let workloads =
        or(&spec.workloads, if script_defaults(spec, subject) { script.to_vec() } else { subject.default_workloads() });
    match (1..workloads.len())
        .find(|&later| workloads[..later].iter().any(|(earlier, _)| *earlier == workloads[later].0))
    {
        Some(twice) => {
            Err(Error::invalid(format!("{} is given with two weights", workloads[twice].0)).with_fix("give it once"))
        }
        None => Ok(workloads),
    }
}

/// The readers, each with its environment, for one workload on one layout.
fn readers(spec: &Spec, layout: &Layout, workload: &Workload) -> Vec<(Kind, Option<Environment>)> {
    let needs_python = matches!(workload, Workload::Call(..)) || !spec.environments.is_empty();
    let kinds = or(&spec.readers, [if needs_python { Kind::usual_for(layout.format) } else { Kind::Native }]);
    let environments = |kind: &Kind| {
        if kind.is_python() {
            or(&spec.environments, [Environment::default()]).into_iter().map(Some).collect()
        } else {
            vec![None]
        }
    };
    kinds
        .into_iter()
        .flat_map(|kind| environments(&kind).into_iter().map(move |environment| (kind.clone(), environment)))
        .collect()
}

/// The states of the page cache to measure in.
pub(crate) fn caches(spec: &Spec, subject: &Subject) -> Vec<Cache> {
    let whole = subject.bytes(false) as f64
        * subject.whole.iter().zip(subject.data.shape()).map(|(&all, &part)| all as f64 / part as f64).product::<f64>();
    let large = !spec.quick && host::memory().is_some_and(|memory| whole > memory as f64 / 2.0);
    or(&spec.caches, [if large { Cache::Cold } else { Cache::Warm }])
}

/// Every combination of the settings that apply to one reader.
fn setups(spec: &Spec, subject: &Subject, kind: &Kind, base: &Setup) -> Vec<Setup> {
    fn cross<T: Clone>(setups: Vec<Setup>, values: &[T], set: impl Fn(&mut Setup, T)) -> Vec<Setup> {
        let with = |setup: &Setup, value: &T| {
            let mut setup = setup.clone();
            set(&mut setup, value.clone());
            setup
        };
        setups
            .into_iter()
            .flat_map(|setup| values.iter().map(|value| with(&setup, value)).collect::<Vec<_>>())
            .take(MAX_CASES + 1)
            .collect()
    }
    let script = script_defaults(spec, subject);
    let read_chunks = [None, "1024x-1".parse::<Shape>().ok(), "4096x-1".parse().ok()];
    let all = cross(vec![base.clone()], &or(&spec.links, [None]), |setup, link| setup.link = link);
    let all = cross(all, &caches(spec, subject), |setup, cache| setup.cache = cache);
    let all =
        cross(all, &or(&spec.read_chunks, read_chunks.into_iter().take(if script { 3 } else { 1 })), |setup, shape| {
            setup.read_chunks = shape;
        });
    let all =
        cross(all, &or(&spec.workers, if script { vec![1, 4] } else { vec![host::cores()] }), |setup, workers| {
            setup.workers = workers;
        });
    let all = cross(all, &or(&spec.in_flight, [DEFAULT_IN_FLIGHT]), |setup, in_flight| setup.in_flight = in_flight);
    cross(all, &or(if *kind == Kind::Dask { &spec.threads_per_worker } else { &[] }, [1]), |setup, threads| {
        setup.threads_per_worker = threads;
    })
}

impl Setup {
    /// The first value of each setting.
    pub(crate) fn first(spec: &Spec, subject: &Subject) -> Self {
        let base = Self {
            copy: 0,
            task: 0,
            reader: 0,
            link: None,
            cache: Cache::Warm,
            read_chunks: None,
            workers: 1,
            threads_per_worker: 1,
            in_flight: 1,
            scale: None,
        };
        let workers = spec.workers.first().copied().unwrap_or_else(host::cores);
        Self { workers, ..setups(spec, subject, &Kind::Dask, &base).swap_remove(0) }
    }
}

/// Adds the cases of the grid to a session.
pub(crate) fn fill(session: &mut Session, choices: &[Choice], workloads: &[(Workload, f64)]) -> Result<()> {
    let (spec, subject) = (session.spec, session.subject);
    for shape in spec.read_chunks.iter().flatten() {
        shape.resolve(subject.data.shape()).map_err(|error| error.within("--read-chunks"))?;
    }
    let mut tasks = Vec::new();
    for (workload, weight) in workloads {
        tasks.push(session.add_task(workload, *weight, subject.job(workload, spec))?);
    }
    let (mut seen, first) = (HashSet::new(), Setup::first(spec, subject));
    for store in 0..session.store_count() {
        for choice in choices {
            let copy = session.add_copy(store, choice);
            for (&task, (workload, _)) in tasks.iter().zip(workloads) {
                for (kind, environment) in readers(spec, &choice.layout, workload) {
                    let reader = session.add_reader(&kind, environment);
                    for setup in setups(spec, subject, &kind, &Setup { copy, task, reader, ..first.clone() }) {
                        // A setting that a reader or a store ignores makes no case of its own.
                        let case = session.describe(&setup);
                        if seen
                            .insert(Axis::all().map(|axis| axis.of(&case).into_owned()).collect::<Vec<_>>().join("\n"))
                        {
                            session.add_case(setup);
                        }
                        if seen.len() > MAX_CASES {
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
    }
    set_baseline(session)?;
    session.require_a_case()
}

fn set_baseline(session: &mut Session) -> Result<()> {
    let (spec, shape) = (session.spec, session.subject.data.shape());
    let oldest = spec.environments.first().filter(|_| spec.environments.len() > 1);
    let Some(mut base) = spec.base.clone().or_else(|| Some(Base { axis: Axis::Python, value: oldest?.name.clone() }))
    else {
        return Ok(());
    };
    if let (Axis::Chunks, Ok(Ok(chunks))) = (base.axis, base.value.parse::<Shape>().map(|chunks| chunks.clip(shape))) {
        base.value = join(&chunks);
    }
    let run = &mut session.report.0;
    base.check(run.cases.iter().filter(|case| case.status != Status::Skipped))
        .map_err(|error| error.within("--base"))?;
    run.baseline = base.to_string();
    Ok(())
}
