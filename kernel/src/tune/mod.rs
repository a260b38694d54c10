//! `tune`: price every candidate by arithmetic, measure the promising ones on parts of the
//! workloads, and confirm the finalists.

mod advice;
mod candidates;
mod emit;
mod limits;
mod model;
mod part;
mod probe;
mod repeated;
mod search;
mod trial;

use std::time::Instant;

use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::{GIB, MIB};
use chunkbench_model::workload::{Job, Workload};

use crate::host::page_cache::Cache;
use crate::reader::{Kind, can_import};
use crate::session::{self, Session, Setup};
use crate::source::Source;
use crate::spec::{Emit, Environment};
use crate::subject::Subject;
use crate::{Error, ErrorKind, Event, Report, Result, Spec, plan};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::{Encoding, FormatName};

const DEFAULT_BUDGET_S: f64 = 60.0;
const DEFAULT_SCRATCH: u64 = 2 * GIB;
/// How much of a sparse matrix is used, and how much of a dense INPUT, for each second of the budget.
const SPARSE_BYTES_PER_SECOND: f64 = 40.0 * MIB as f64;
const DENSE_BYTES_PER_SECOND: f64 = 8.0 * MIB as f64;
/// A dense INPUT's values are held in memory.
const MAX_HELD_BYTES: u64 = 256 * MIB;

/// What is being tuned.
struct Problem<'a> {
    spec: &'a Spec,
    subject: &'a Subject,
    shape: Dims,
    dtype: Dtype,
    jobs: Vec<(Workload, f64, Job)>,
    /// The values that a sparse layout stores, and where the source's own lines start.
    stored_values: u64,
    pointers: [Option<&'a [u64]>; 2],
    /// How many times larger all of INPUT is than the part that is measured.
    growth: f64,
    /// Whether INPUT is an AnnData object, and whether it is a dataset with named axes, as xarray reads.
    annotated: bool,
    labelled: bool,
    formats: Vec<FormatName>,
    /// The reader for all formats, or `None` for the usual Python one of each.
    reader: Option<Kind>,
    setup: Setup,
    merge_gap: u64,
    started: Instant,
    budget_s: f64,
    scratch: u64,
}

impl Problem<'_> {
    fn reader(&self, format: FormatName) -> Kind {
        self.reader.clone().unwrap_or_else(|| Kind::usual_for(format))
    }

    /// The uncompressed size in an encoding.
    fn bytes(&self, encoding: Encoding) -> u64 {
        if encoding == Encoding::Dense {
            self.dtype.bytes(volume(&self.shape))
        } else {
            self.dtype.bytes(self.stored_values) + 4 * self.stored_values
        }
    }

    /// The shape that an encoding's chunks divide.
    fn stored(&self, encoding: Encoding) -> Dims {
        if encoding == Encoding::Dense { self.shape.clone() } else { Dims::from_elem(self.stored_values.max(1), 1) }
    }

    /// The values before a line. Along the axis that the source is not compressed on, lines are taken to be equal.
    fn pointer(&self, major: usize, line: u64) -> u64 {
        let even = || (u128::from(self.stored_values) * u128::from(line) / u128::from(self.shape[major])) as u64;
        self.pointers[major].map_or_else(even, |pointers| pointers[line as usize])
    }

    fn spent_s(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    /// The weighted geometric mean of one figure for each workload, as its logarithm.
    fn log_mean(&self, figures: impl Iterator<Item = Option<f64>>) -> Option<f64> {
        let known =
            figures.zip(&self.jobs).filter_map(|(figure, (_, weight, _))| Some((figure?.ln() * weight, *weight)));
        known.reduce(|a, b| (a.0 + b.0, a.1 + b.1)).map(|(sum, weights)| sum / weights)
    }
}

/// Refuses the settings that make sense only for a grid.
fn check(spec: &Spec) -> Result<()> {
    let single = ["store", "network", "in-flight", "cache", "reader", "workers", "threads-per-worker", "python"];
    if let Some(flag) =
        single.into_iter().find(|flag| spec.given(flag).len() > 1).or((spec.environments.len() > 1).then_some("python"))
    {
        return Err(Error::invalid(format!("tune finds the best layout for one --{flag} at a time"))
            .with_fix("tune for each, or compare them with `chunkbench run`"));
    }
    if let Some(flag) =
        ["in-place", "base"].into_iter().find(|flag| spec.given(flag).iter().any(|value| value != "false"))
    {
        return Err(
            Error::invalid(format!("tune cannot take --{flag}")).with_fix("leave it out, or use `chunkbench run`")
        );
    }
    if spec.workloads.iter().any(|(workload, _)| matches!(workload, Workload::Call(..))) {
        return Err(Error::invalid("tune cannot tell what a `call` workload reads")
            .with_fix("describe its reads with trace:FILE, or use `chunkbench run`"));
    }
    Ok(())
}

/// The formats to search: those given, or else the one that the code to print, INPUT or the reader needs.
fn formats(spec: &Spec, subject: &Subject) -> Vec<FormatName> {
    let own = subject.current.as_ref().map(|current| current.stored_array.layout.format);
    let zarr = spec.zarr_format.or(own.filter(|&own| own != FormatName::Hdf5)).unwrap_or(FormatName::Zarr3);
    let implied = match (spec.emit, spec.readers.first(), own) {
        (Some(Emit::H5py | Emit::H5repack), ..) | (_, Some(Kind::H5py | Kind::Libhdf5), _) => vec![FormatName::Hdf5],
        (Some(Emit::Zarr), ..) | (_, Some(Kind::ZarrPython | Kind::ZarrsPython | Kind::Tensorstore), _) => vec![zarr],
        (.., Some(own)) => vec![own],
        (.., None) => vec![zarr, FormatName::Hdf5],
    };
    if spec.formats.is_empty() { implied } else { spec.formats.iter().map(|format| format.unwrap_or(zarr)).collect() }
}

/// The reader that was given, or `None` if Python has the usual one for every format, or else `native`.
fn reader(spec: &Spec, subject: &Subject, formats: &[FormatName], sparse: bool) -> Option<Kind> {
    spec.readers.first().cloned().or_else(|| {
        let own = subject.current.as_ref().map(|current| current.stored_array.layout.format);
        let mut modules: Vec<&str> = formats
            .iter()
            .chain(&own)
            .map(|&format| if format == FormatName::Hdf5 { "h5py" } else { "zarr" })
            .collect();
        modules.extend(sparse.then_some("anndata"));
        let remote = spec.count_requests
            || spec.links.iter().any(Option::is_some)
            || spec.stores.iter().any(|store| store == "memory");
        modules.extend(if remote { &["fsspec", "aiohttp"][..] } else { &[] });
        modules.extend(spec.stores.iter().any(|store| store.contains("://")).then_some("s3fs"));
        (spec.environments.is_empty() && !can_import(&Environment::default(), &modules)).then_some(Kind::Native)
    })
}

/// Sets up the problem, and hands it to `then` with a session that has written nothing yet.
fn posed<T>(
    spec: &Spec,
    on_event: &mut dyn FnMut(Event),
    then: impl FnOnce(&Problem, Session) -> Result<T>,
) -> Result<T> {
    let started = Instant::now();
    check(spec)?;
    // Candidates are written in part, and are of no use to a later run.
    let mut spec = spec.clone();
    if let Some(folder) = spec.work_dir.take().filter(|_| spec.stores.is_empty()) {
        spec.stores.push(folder);
    }
    // The chunks of such a file lie close together, so one block of a cache would hold them all.
    spec.no_read_ahead = true;
    // Behind a link, the state of this machine's page cache says nothing about the real store.
    if spec.caches.is_empty()
        && spec.links.iter().any(Option::is_some)
        && !spec.stores.iter().any(|store| store.contains("://"))
    {
        spec.caches.push(Cache::Warm);
    }
    let spec = &spec;
    let budget_s = if spec.quick { 2.0 } else { spec.budget.unwrap_or(DEFAULT_BUDGET_S) };
    let scratch = spec.max_scratch.unwrap_or(DEFAULT_SCRATCH);

    on_event(Event::Preparing("reading the array"));
    let workspace = session::workspace(spec)?;
    let mut subject = Subject::open(spec, &workspace)?;
    let workloads = plan::workloads(spec, &subject)?;
    let encodings = candidates::encodings(spec, &subject);
    let sparse = encodings.iter().any(|&encoding| encoding != Encoding::Dense);
    let before = subject.bytes(false);
    let mut held = 0;
    if sparse || spec.quick {
        // A sparse matrix is staged whole, in up to two encodings.
        let limit = if spec.quick {
            MIB
        } else {
            spec.sample.unwrap_or(((SPARSE_BYTES_PER_SECOND * budget_s) as u64).min(scratch / 3))
        };
        subject.cut_to(limit, spec, &workloads, false)?;
    } else if subject.current.is_some() {
        let limit = spec.sample.unwrap_or((DENSE_BYTES_PER_SECOND * budget_s) as u64).min(MAX_HELD_BYTES);
        held = repeated::hold(&mut subject, limit, &workspace)?;
    }

    let mut jobs = Vec::new();
    let mut session = Session::new(spec, &subject, workspace, on_event)?;
    session.held_mb = held as f64 / MIB as f64;
    for (workload, weight) in workloads.iter().cloned() {
        match subject.job(&workload, spec) {
            Ok(job) => jobs.push((workload, weight, job)),
            Err(error) if error.kind() == ErrorKind::Unsupported && workloads.len() > 1 => {
                session.note(format!("left out: {}", error.one_line()));
            }
            Err(error) => return Err(error),
        }
    }
    if jobs.is_empty() {
        return Err(Error::invalid("none of the workloads applies to this array").with_fix("choose other --workloads"));
    }
    let mut pointers = [None; 2];
    if let Source::Sparse(source) = &subject.data.source {
        pointers[source.major()] = Some(source.pointers());
    }
    let formats = formats(spec, &subject);
    let problem = Problem {
        annotated: subject.is_annotated(),
        labelled: subject.is_labelled(),
        spec,
        subject: &subject,
        shape: subject.data.shape().into(),
        dtype: subject.data.dtype(),
        jobs,
        stored_values: if sparse { subject.data.count_stored(&session.workspace)? } else { 0 },
        pointers,
        growth: before.max(1) as f64 / subject.bytes(false).max(1) as f64,
        reader: reader(spec, &subject, &formats, sparse),
        formats,
        setup: Setup::first(spec, &subject),
        merge_gap: session.workspace.merge_gap,
        started,
        budget_s,
        scratch: scratch.min(session.room(0).map_or(u64::MAX, |(free, _)| free / 2)),
    };
    emit::check(&problem, &encodings)?;
    then(&problem, session)
}

/// Searches for the fastest layout within the spec's `budget`. The report has the recommendation,
/// and the code that writes it. Errors are as for [`run`](crate::run).
pub fn tune(spec: &Spec, mut on_event: impl FnMut(Event)) -> Result<Report> {
    posed(spec, &mut on_event, |problem, mut session| {
        let outcome = search::search(problem, &mut session);
        session.record_settings();
        session.finish(outcome)
    })
}

/// What [`tune`] would search, as JSON. It writes nothing.
pub fn dry_tune(spec: &Spec) -> Result<serde_json::Value> {
    posed(spec, &mut |_| {}, |problem, session| {
        let model = model::Model::new(problem, probe::StorePrices::assumed(problem))?;
        let (limits, pool) = search::prepare(problem, &model, &session.workspace)?;
        Ok(serde_json::json!({
            "data": session.report.0.data,
            "budget_s": problem.budget_s,
            "expected_bytes": problem.scratch,
            "max_objects": limits.objects,
            "max_size": limits.size,
            "candidates": pool.len(),
            "result_rows": null,
        }))
    })
}
