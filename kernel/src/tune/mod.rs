//! `tune`: price every candidate by arithmetic, measure the promising ones on parts of the
//! workloads, and confirm the finalists.

mod advice;
mod candidates;
mod emit;
mod held_values;
mod limits;
mod model;
mod partial_workload;
mod probe;
mod problem;
mod search;
mod space;
mod timed_candidate;

use std::time::Instant;

use chunkbench_model::layout::{Encoding, FormatName};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units::{GIB, MIB};
use chunkbench_model::workload::Workload;

use crate::host::page_cache::Cache;
use crate::measure::{Event, Report, Session};
use crate::plan::{self, Plan};
use crate::read::array::MAX_LENGTH;
use crate::reader::{self, Environment, ReaderName, can_import};
use crate::source::Source;
use crate::source_array::SourceArray;
use crate::spec::{Emit, SETTINGS, Setting, Spec};
use crate::{Error, ErrorKind, Result, store};
use problem::Problem;

const DEFAULT_BUDGET_S: f64 = 60.0;
const DEFAULT_SCRATCH: u64 = 2 * GIB;
/// How much of a sparse matrix is used, and how much of a dense INPUT, for each second of the budget.
const SPARSE_BYTES_PER_SECOND: f64 = 40.0 * MIB as f64;
const DENSE_BYTES_PER_SECOND: f64 = 8.0 * MIB as f64;
/// A dense INPUT's values are held in memory.
const MAX_HELD_BYTES: u64 = 256 * MIB;

/// Refuses the settings that make sense only for a grid.
fn check(spec: &Spec) -> Result<()> {
    let single = ["store", "network", "in-flight", "cache", "reader", "workers", "threads-per-worker", "python"];
    if let Some(flag) = single
        .into_iter()
        .find(|flag| spec.given(flag).len() > 1)
        .or((spec.reading.environments.len() > 1).then_some("python"))
    {
        return Err(Error::invalid(format!("tune finds the best layout for one --{flag} at a time"))
            .with_fix("tune for each, or compare them with `chunkbench run`"));
    }
    let is_given = |setting: &&Setting| spec.given(setting.name).iter().any(|value| value != "false");
    if let Some(setting) = SETTINGS.iter().filter(|setting| setting.is_only_for_run()).find(is_given) {
        return Err(Error::invalid(format!("tune cannot take --{}", setting.name))
            .with_fix("leave it out, or use `chunkbench run`"));
    }
    if spec.workloads.given.iter().any(|(workload, _)| matches!(workload, Workload::Call(..))) {
        return Err(Error::invalid("tune cannot tell what a `call` workload reads")
            .with_fix("describe its reads with trace:FILE, or use `chunkbench run`"));
    }
    Ok(())
}

/// The formats to search: those given, or else the one that the code to print, INPUT or the reader needs.
fn formats(spec: &Spec, array: &SourceArray) -> Vec<FormatName> {
    let own = array.input.as_ref().map(|current| current.original.layout.format);
    let zarr = spec.layouts.zarr_format.or(own.filter(|&own| own != FormatName::Hdf5)).unwrap_or(FormatName::Zarr3);
    let reads = |format| spec.reading.readers.first().is_none_or(|reader| reader.kind.formats.contains(&format));
    let implied = match (spec.tuning.emit, reads(FormatName::Hdf5), reads(zarr), own) {
        (Some(Emit::H5py | Emit::H5repack), ..) | (_, _, false, _) => vec![FormatName::Hdf5],
        (Some(Emit::Zarr), ..) | (_, false, ..) => vec![zarr],
        (.., Some(own)) => vec![own],
        (.., None) => vec![zarr, FormatName::Hdf5],
    };
    if spec.layouts.formats.is_empty() {
        implied
    } else {
        spec.layouts.formats.iter().map(|format| format.unwrap_or(zarr)).collect()
    }
}

/// The reader that was given, or `None` if Python has the usual one for every format, or else `native`.
fn reader(spec: &Spec, array: &SourceArray, formats: &[FormatName], sparse: bool) -> Option<ReaderName> {
    spec.reading.readers.first().cloned().or_else(|| {
        let own = array.input.as_ref().map(|current| current.original.layout.format);
        let mut modules: Vec<&str> = formats
            .iter()
            .chain(&own)
            .map(|&format| if format == FormatName::Hdf5 { "h5py" } else { "zarr" })
            .collect();
        modules.extend(sparse.then_some("anndata"));
        let stores = &spec.stores.stores;
        let through_gateway = spec.reading.python.count_requests
            || spec.reading.links.iter().any(Option::is_some)
            || stores.iter().any(|url| url.path().is_none() && store::fsspec_package(url).is_none());
        modules.extend(if through_gateway { &["fsspec", "aiohttp"][..] } else { &[] });
        modules.extend(stores.iter().filter_map(store::fsspec_package));
        (spec.reading.environments.is_empty() && !can_import(&Environment::default(), &modules)).then(reader::native)
    })
}

/// Sets up the problem, and hands it to `then` with a session that has written nothing yet.
fn posed<T>(
    spec: &Spec,
    dry: bool,
    on_event: &mut dyn FnMut(Event),
    then: impl FnOnce(&Problem, Session) -> Result<T>,
) -> Result<T> {
    let started = Instant::now();
    check(spec)?;
    // Candidates are written in part, and are of no use to a later run.
    let mut spec = spec.clone();
    if let Some(folder) = spec.stores.work_dir.take().filter(|_| spec.stores.stores.is_empty()) {
        spec.stores.stores.push(folder);
    }
    // The chunks of such a file lie close together, so one block of a cache would hold them all.
    spec.reading.python.no_read_ahead = true;
    // Behind a link, the state of this machine's page cache says nothing about the real store.
    if spec.reading.caches.is_empty()
        && spec.reading.links.iter().any(Option::is_some)
        && !spec.stores.stores.iter().any(StoreUrl::is_remote)
    {
        spec.reading.caches.push(Cache::Warm);
    }
    let spec = &spec;
    let budget_s = if spec.run.quick { 2.0 } else { spec.tuning.budget.unwrap_or(DEFAULT_BUDGET_S) };
    let scratch = spec.stores.max_scratch.unwrap_or(DEFAULT_SCRATCH);

    on_event(Event::Preparing("reading the array"));
    let workspace = spec.stores.workspace(&spec.stop)?;
    let mut array = spec.open_array(&workspace)?;
    let spec = &spec.by_position(&array.facts())?;
    let workloads = plan::workloads(&spec.workloads.given, &spec.for_planning(), &array.facts())?;
    let encodings = space::encodings(spec, &array);
    let sparse = encodings.iter().any(|&encoding| encoding != Encoding::Dense);
    let before = array.bytes(false);
    let mut held = 0;
    if sparse || spec.run.quick {
        // A sparse matrix is staged whole, in up to two encodings.
        let limit = if spec.run.quick {
            MIB
        } else {
            spec.data.sample.unwrap_or(((SPARSE_BYTES_PER_SECOND * budget_s) as u64).min(scratch / 3))
        };
        array.cut_to(limit, &spec.for_sampling(&workloads, dry), false)?;
    } else if array.input.is_some() {
        let limit = spec.data.sample.unwrap_or((DENSE_BYTES_PER_SECOND * budget_s) as u64).min(MAX_HELD_BYTES);
        held = held_values::hold(&mut array, limit, &workspace)?;
    }

    let is_matrix = array.whole.len() == 2 && array.data.shape().iter().all(|&length| length <= MAX_LENGTH);
    let stored_values = if sparse && is_matrix { array.count_stored(dry, &workspace)? } else { 0 };
    let mut jobs = Vec::new();
    let stores = spec.open_stores(&array)?;
    let plan = Plan::new(array.facts(), &spec.for_planning(), stores.iter().map(|store| store.url.clone()).collect());
    let mut session = spec.session(plan, &array, stores, workspace, on_event);
    session.held_mb = held as f64 / MIB as f64;
    for (workload, weight) in workloads.iter().cloned() {
        spec.stop.check()?;
        match array.job(&workload, &spec.workloads) {
            Ok(job) => jobs.push((workload, weight, job)),
            Err(error) if error.kind() == ErrorKind::Unsupported && workloads.len() > 1 => {
                session.record.note(format!("left out: {}", error.one_line()));
            }
            Err(error) => return Err(error),
        }
    }
    if jobs.is_empty() {
        return Err(Error::invalid("none of the workloads applies to this array").with_fix("choose other --workloads"));
    }
    let mut pointers = [None; 2];
    if let Source::Sparse(source) = &array.data.source
        && !array.is_estimated()
    {
        pointers[source.major()] = Some(source.pointers());
    }
    let formats = formats(spec, &array);
    let problem = Problem {
        annotated: array.is_annotated(),
        labelled: array.is_labelled(),
        spec,
        array: &array,
        shape: array.data.shape().into(),
        dtype: array.data.dtype(),
        jobs,
        stored_values,
        pointers,
        growth: before.max(1) as f64 / array.bytes(false).max(1) as f64,
        reader: reader(spec, &array, &formats, sparse),
        formats,
        case: plan::first_case(&spec.for_planning(), &session.plan.array),
        merge_gap: session.layouts.workspace.merge_gap,
        started,
        budget_s,
        scratch: scratch.min(session.layouts.stores[0].room().map_or(u64::MAX, |(free, _)| free / 2)),
    };
    emit::check(&problem, &encodings)?;
    then(&problem, session)
}

/// Searches for the fastest layout within the spec's `budget`. The report has the recommendation,
/// and the code that writes it. Errors are as for [`run`](crate::run).
pub fn tune(spec: &Spec, mut on_event: impl FnMut(Event)) -> Result<Report> {
    posed(spec, false, &mut on_event, |problem, mut session| {
        let outcome = search::search(problem, &mut session);
        problem.spec.record_in(session.record.run_mut());
        session.finish(outcome)
    })
}

/// What [`tune`] would search, as JSON. It writes nothing.
pub fn dry_tune(spec: &Spec) -> Result<serde_json::Value> {
    posed(spec, true, &mut |_| {}, |problem, session| {
        let model = model::Model::new(problem, probe::StorePrices::assumed(problem))?;
        let (limits, pool) = search::prepare(problem, &model, &session.layouts.workspace)?;
        Ok(serde_json::json!({
            "data": session.record.run().data,
            "budget_s": problem.budget_s,
            "expected_bytes": problem.scratch,
            "max_objects": limits.objects,
            "max_size": limits.size,
            "candidates": pool.len(),
            "result_rows": null,
        }))
    })
}
