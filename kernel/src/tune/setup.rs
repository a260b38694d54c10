//! From a spec to the problem of one array, and a session to measure it in.

use std::time::Instant;

use chunkbench_dataset::python::Environment;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units::{GIB, MIB};
use chunkbench_model::workload::Workload;
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::host::page_cache::Cache;
use chunkbench_storage::workspace::Workspace;
use chunkbench_storage::{format, store};

use super::dataset::{Member, Portion, Survey};
use super::model::READ_AHEAD_BYTES;
use super::problem::{Candidate, Problem, Read};
use super::space;
use super::space::WHOLE_BYTES_PER_SECOND;
use super::{emit, program, purpose};
use crate::measure::{Event, RunStore, Session, files_of};
use crate::plan::{self, Plan};
use crate::reader::{self, DASK_THREADS, ReaderName, can_import};
use crate::source_array::SourceArray;
use crate::spec::{Emit, Goal, SETTINGS, Setting, Spec};
use crate::{Error, ErrorKind, Result, Stop};

const DEFAULT_SCRATCH: u64 = 2 * GIB;
/// How much of a sparse matrix is staged whole, and how much of a larger array is held, for each second of the budget.
const STAGED_BYTES_PER_SECOND: f64 = 40.0 * MIB as f64;
const HELD_BYTES_PER_SECOND: f64 = 12.0 * MIB as f64;
const MAX_HELD_BYTES: u64 = 256 * MIB;
/// However short the budget, this much is used as it is.
const LEAST_HELD_BYTES: u64 = 8 * MIB;

/// The shares of the budget that reading INPUT into the page cache may take once, and evicting it each time.
const FOR_WARMING: f64 = 0.15;
const FOR_EVICTING: f64 = 0.02;

/// Refuses the settings that make sense only for a grid.
fn check(spec: &Spec) -> Result<()> {
    let single = [
        "store",
        "network",
        "in-flight",
        "cache",
        "reader",
        "workers",
        "threads-per-worker",
        "python",
    ];
    let several = single.into_iter().find(|flag| spec.given(flag).len() > 1);
    if let Some(flag) = several.or((spec.reading.environments.len() > 1).then_some("python")) {
        return Err(Error::invalid(format!(
            "tune finds the best layout for one --{flag} at a time"
        ))
        .with_fix("tune for each, or compare them with `chunkbench run`"));
    }
    let is_given = |setting: &&Setting| {
        spec.given(setting.name)
            .iter()
            .any(|value| value != "false")
    };
    if let Some(setting) = SETTINGS
        .iter()
        .filter(|setting| setting.is_only_for_run())
        .find(is_given)
    {
        return Err(
            Error::invalid(format!("tune cannot take --{}", setting.name))
                .with_fix("leave it out, or use `chunkbench run`"),
        );
    }
    if spec
        .workloads
        .given
        .iter()
        .any(|(workload, _)| matches!(workload, Workload::Call(..)))
    {
        return Err(
            Error::invalid("tune cannot tell what a `call` workload reads")
                .with_fix("describe its reads with trace:FILE, or use `chunkbench run`"),
        );
    }
    if spec.workloads.writes() {
        let is_simulated = spec.reading.links.iter().any(Option::is_some);
        let output = spec
            .tuning
            .apply
            .iter()
            .filter(|_| spec.stores.stores.is_empty() && spec.stores.work_dir.is_none());
        let is_in_folder = spec
            .stores
            .stores
            .iter()
            .chain(output)
            .all(|store| store.path().is_some());
        if is_simulated || !is_in_folder || spec.tuning.goal == Some(Goal::Cost) {
            return Err(
                Error::invalid("tune weighs writes only by their time in a folder")
                    .with_fix("use a folder as --store, and leave out --network and --goal cost"),
            );
        }
    }
    Ok(())
}

/// The settings as a search uses them.
pub(super) fn for_searching(spec: &Spec) -> Result<Spec> {
    check(spec)?;
    let mut spec = spec.with_recordings_joined()?;
    // Candidates are written in part, and are of no use to a later run.
    let beside_output = spec.tuning.apply.as_ref().map(|output| output.split().0);
    if let Some(store) = spec
        .stores
        .work_dir
        .take()
        .or(beside_output)
        .filter(|_| spec.stores.stores.is_empty())
    {
        spec.stores.stores.push(store);
    }
    spec.reading.python.count_requests |= spec.tuning.goal == Some(Goal::Cost);
    // Behind a link, the state of this machine's page cache says nothing about the real store.
    let is_simulated = spec.reading.links.iter().any(Option::is_some)
        && !spec.stores.stores.iter().any(StoreUrl::is_remote);
    if spec.reading.caches.is_empty() && is_simulated {
        spec.reading.caches.push(Cache::Warm);
    }
    Ok(spec)
}

/// The formats to search: those given, or else the one that OUTPUT, the code to print, INPUT or the reader needs.
fn formats(spec: &Spec, array: &SourceArray) -> Vec<FormatName> {
    let own = array
        .input
        .as_ref()
        .map(|current| format::writer(current.original.layout.format).name());
    let zarr = spec.layouts.first_request().zarr_version(own);
    if !spec.layouts.formats.is_empty() {
        return spec
            .layouts
            .formats
            .iter()
            .map(|format| format.unwrap_or(zarr))
            .collect();
    } else if let Some(output) = &spec.tuning.apply {
        return format::by_name(output.as_str(), zarr)
            .or(own)
            .into_iter()
            .collect();
    }
    let reads = |format| {
        spec.reading
            .readers
            .first()
            .is_none_or(|reader| reader.kind.formats.contains(&format))
    };
    match (spec.tuning.emit, reads(FormatName::Hdf5), reads(zarr), own) {
        (Some(Emit::H5py | Emit::H5repack), ..) | (_, _, false, _) => vec![FormatName::Hdf5],
        (Some(Emit::Zarr), ..) | (_, false, ..) => vec![zarr],
        (.., Some(own)) => vec![own],
        (.., None) => vec![zarr, FormatName::Hdf5],
    }
}

/// The reader that was given, or `None` if Python has the usual one for every format, or else `native`.
fn reader(
    spec: &Spec,
    array: &SourceArray,
    formats: &[FormatName],
    sparse: bool,
) -> Option<ReaderName> {
    spec.reading.readers.first().cloned().or_else(|| {
        let own = array
            .input
            .as_ref()
            .map(|current| format::writer(current.original.layout.format).name());
        let module = |&format: &FormatName| {
            if format == FormatName::Hdf5 {
                "h5py"
            } else {
                "zarr"
            }
        };
        let mut modules: Vec<&str> = formats.iter().chain(&own).map(module).collect();
        modules.extend(sparse.then_some("anndata"));
        let stores = &spec.stores.stores;
        let through_gateway = spec.reading.python.count_requests
            || spec.reading.links.iter().any(Option::is_some)
            || stores
                .iter()
                .any(|url| url.path().is_none() && store::fsspec_package(url).is_none());
        modules.extend(if through_gateway {
            &["fsspec", "aiohttp"][..]
        } else {
            &[]
        });
        modules.extend(stores.iter().filter_map(store::fsspec_package));
        (spec.reading.environments.is_empty()
            && !spec.workloads.writes()
            && !can_import(&Environment::default(), &modules))
        .then(reader::native)
    })
}

/// Whether a Python reader may get HDF5 files that take too long to send to the bucket whole. Only our gateway can
/// serve them from this machine, and a scheduler's workers may not reach that.
fn hdf5_stays_here(spec: &Spec, array: &SourceArray) -> bool {
    !spec.stores.are_folders()
        && array.bytes(false) as f64 > WHOLE_BYTES_PER_SECOND * super::budget_s(spec).max(2.0)
        && formats(spec, array).contains(&FormatName::Hdf5)
        && spec.reading.readers.iter().all(ReaderName::is_python)
        && spec
            .reading
            .python
            .scheduler
            .as_deref()
            .is_none_or(|scheduler| scheduler == DASK_THREADS)
}

/// INPUT as a second part of the scratch store, if it lies on the same disk and is just what a copy would stand for.
/// No copy is quite as slow as INPUT: another writer's gzip can take half as long again to decode.
fn input_beside(
    scratch: &RunStore,
    Opened {
        spec,
        array,
        growth,
        ..
    }: &Opened,
    budget_s: f64,
) -> Option<RunStore> {
    if spec.workloads.writes() {
        return None;
    }
    // xarray needs named axes. Behind a link, opening INPUT's other variables would count against its layout.
    if spec.reading.has_xarray()
        && (!array.is_labelled()
            || spec.reading.links.iter().any(Option::is_some)
            || spec.reading.python.count_requests)
    {
        return None;
    }
    let input = array.input.as_ref()?;
    let is_all_of_it = *growth <= 1.0 && input.original.shape[..] == *array.data.shape();
    let is_copied_as_it_is =
        input.extras.is_empty() && plan::stand_in(&array.facts())? == input.original.layout;
    // Each sample begins by bringing all of its files into the page cache, or out of it, which must be quick.
    let is_quick = || {
        let cache = plan::first_case(&spec.for_planning(), &array.facts()).cache;
        let ready = |stop: &Stop| {
            files_of(&*input.file.store, &input.original)?
                .bring_to(cache, stop)
                .map(drop)
        };
        let seconds = if cache == Cache::Warm {
            FOR_WARMING
        } else {
            FOR_EVICTING
        } * budget_s.max(5.0);
        spec.stop
            .within(seconds, ready)
            .is_ok_and(|ended| ended.is_some())
    };
    (is_all_of_it
        && is_copied_as_it_is
        && spec.data.concat.is_none()
        && scratch.shares_a_disk_with(input)
        && is_quick())
    .then(|| RunStore::holding(&scratch.url, input))
}

/// One array's turn.
pub(super) struct Turn<'a> {
    pub(super) survey: &'a Survey,
    pub(super) member: Option<&'a Member>,
    pub(super) portion: Portion,
    pub(super) follows: Option<&'a Candidate>,
    pub(super) started: Instant,
    pub(super) budget_s: f64,
    pub(super) dry: bool,
}

/// The array, as much of it as is quick to get at, and what is read of it.
pub(super) struct Opened {
    pub(super) spec: Spec,
    pub(super) array: SourceArray,
    pub(super) workspace: Workspace,
    /// What the array was taken to be, if that chose the workloads.
    pub(super) taken_for: Option<&'static str>,
    pub(super) stored_values: u64,
    pub(super) growth: f64,
    pub(super) held_bytes: u64,
}

impl Turn<'_> {
    pub(super) fn open(&self, spec: &Spec) -> Result<Opened> {
        let workspace = spec.stores.workspace(&spec.stop)?;
        let mut array = self.survey.open(spec, self.member, &workspace)?;
        let shape = self
            .member
            .map_or_else(|| array.whole.clone(), |member| member.array.shape.clone());
        let (mut spec, mut taken_for) = (spec.clone(), None);
        if let Some(recorded) = spec.tuning.recorded.clone() {
            let reads = recorded
                .array(&array.record.array)
                .or(recorded.arrays.first().filter(|_| array.input.is_none()));
            program::adopt(
                &mut spec,
                reads.ok_or_else(|| recorded.lacks(format::shown(&array.record.array)))?,
            )?;
        } else if spec.workloads.given.is_empty() {
            let (usual, kind) = purpose::usual_workloads(&array);
            (spec.workloads.given, taken_for) = (
                usual.into_iter().map(|workload| (workload, 1.0)).collect(),
                Some(kind),
            );
        }
        if self.survey.groups.len() > 1 {
            // Among arrays with other axes, each is tuned for the workloads that can be meant for it.
            let is_meant = |workload: &Workload| {
                workload
                    .by_position(&array.record.axes)
                    .and_then(|placed| spec.workloads.job(&placed, &shape))
                    .is_ok()
            };
            let meant: Vec<_> = spec
                .workloads
                .given
                .iter()
                .filter(|(workload, _)| is_meant(workload))
                .cloned()
                .collect();
            spec.workloads.given = if meant.is_empty() {
                spec.workloads.given
            } else {
                meant
            };
        }
        let mut spec = spec.by_position(&array.facts())?;
        let workloads =
            plan::workloads(&spec.workloads.given, &spec.for_planning(), &array.facts())?;

        let is_sparse = array.encoding() != Encoding::Dense;
        let any_sparse = space::encodings(&spec, &array)
            .iter()
            .any(|&encoding| encoding != Encoding::Dense);
        let staged = ((STAGED_BYTES_PER_SECOND * self.budget_s) as u64)
            .min(spec.stores.max_scratch.unwrap_or(DEFAULT_SCRATCH) / 3);
        let held = ((HELD_BYTES_PER_SECOND * self.budget_s) as u64)
            .clamp(LEAST_HELD_BYTES, MAX_HELD_BYTES);
        let (before, grows, mut held_bytes) = (array.bytes(false), shape != array.whole, 0);
        let mut growth = 1.0;
        if spec.run.quick || (any_sparse && !grows && (spec.data.sample.is_some() || !is_sparse)) {
            // A dense array that may become sparse is staged whole, in up to two encodings.
            let limit = if spec.run.quick {
                MIB
            } else {
                spec.data.sample.unwrap_or(staged)
            };
            array.cut_to(limit, &spec.for_sampling(&workloads, self.dry), false)?;
            growth = before.max(1) as f64 / array.bytes(false).max(1) as f64;
        } else if grows
            || if is_sparse {
                before > staged.max(LEAST_HELD_BYTES)
            } else {
                array.input.is_some()
            }
        {
            held_bytes = array.repeat_to(
                &shape,
                spec.data
                    .sample
                    .map_or(held, |sample| sample.min(MAX_HELD_BYTES)),
                &workspace,
            )?;
        }
        let is_matrix = array.whole.len() == 2
            && array
                .data
                .shape()
                .iter()
                .all(|&length| length <= MAX_LENGTH);
        let stored_values = if (any_sparse || is_sparse) && is_matrix {
            array.count_stored(self.dry, &workspace)?
        } else {
            0
        };
        spec.tuning.hdf5_stays_here = hdf5_stays_here(&spec, &array);
        spec.reading.python.count_requests |= spec.tuning.hdf5_stays_here;
        Ok(Opened {
            spec,
            array,
            workspace,
            taken_for,
            stored_values,
            growth,
            held_bytes,
        })
    }

    /// The problem, and a session that has written nothing yet.
    pub(super) fn pose<'a>(
        &'a self,
        opened: &'a Opened,
        on_event: &'a mut dyn FnMut(Event),
    ) -> Result<(Problem<'a>, Session<'a>)> {
        let Opened { spec, array, .. } = opened;
        let mut stores = spec.open_stores(array)?;
        stores.extend(
            (!self.dry)
                .then(|| input_beside(&stores[0], opened, self.budget_s))
                .flatten(),
        );
        let plan = Plan::new(
            array.facts(),
            &spec.for_planning(),
            stores.iter().map(|store| store.url.clone()).collect(),
        );
        let mut session = spec.session(plan, array, stores, opened.workspace.clone(), on_event);
        session.held_mb = opened.held_bytes as f64 / MIB as f64;
        let mut problem = self.problem(opened, &mut session)?;
        problem.times_input_itself = session.layouts.stores.len() > 1;
        if problem.reads_ahead(FormatName::Hdf5) {
            session.layouts.read_ahead = READ_AHEAD_BYTES;
        }
        let reader = problem.reader(FormatName::Hdf5);
        session.layouts.reads_exactly =
            reader.is_native() || reader == reader::usual_for(FormatName::Hdf5);
        emit::check(&problem, &space::encodings(spec, array))?;
        Ok((problem, session))
    }

    pub(super) fn problem<'a>(
        &'a self,
        opened: &'a Opened,
        session: &mut Session,
    ) -> Result<Problem<'a>> {
        let (Opened { spec, array, .. }, mut reads) = (opened, Vec::new());
        let recorded = spec
            .tuning
            .recorded
            .as_ref()
            .and_then(|it| it.array(&array.record.array).or(it.arrays.first()));
        let kinds = recorded.map(|reads| &reads.kinds);
        for (workload, weight) in spec.workloads.given.iter().cloned() {
            spec.stop.check()?;
            match array.job(&workload, &spec.workloads) {
                Ok(job) => {
                    let recorded = kinds
                        .and_then(|kinds| kinds.iter().find(|kind| kind.workload == workload))
                        .cloned();
                    reads.push(Read {
                        workload,
                        weight,
                        job,
                        recorded,
                    });
                }
                Err(error)
                    if error.kind() == ErrorKind::Unsupported && spec.workloads.given.len() > 1 =>
                {
                    session
                        .record
                        .note(format!("left out: {}", error.one_line()));
                }
                Err(error) => return Err(error),
            }
        }
        if reads.is_empty() {
            return Err(
                Error::invalid("none of the workloads applies to this array")
                    .with_fix("choose other --workloads"),
            );
        }
        let (formats, room) = (
            formats(spec, array),
            session.layouts.stores[0]
                .room()
                .map_or(u64::MAX, |(free, _)| free / 2),
        );
        Ok(Problem {
            annotated: array.is_annotated(),
            labelled: array.is_labelled(),
            spec,
            array,
            portion: &self.portion,
            follows: self.follows,
            shape: array.data.shape().into(),
            dtype: array.data.dtype(),
            reads,
            times_input_itself: false,
            stored_values: opened.stored_values,
            pointers: if array.is_estimated() {
                [None; 2]
            } else {
                array.data.known_pointers()
            },
            growth: opened.growth,
            reader: reader(spec, array, &formats, opened.stored_values > 0),
            formats,
            case: plan::first_case(&spec.for_planning(), &session.plan.array),
            merge_gap: session.layouts.workspace.merge_gap,
            started: self.started,
            budget_s: self.budget_s,
            scratch: spec.stores.max_scratch.unwrap_or(DEFAULT_SCRATCH).min(room),
        })
    }
}
