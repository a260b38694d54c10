//! Gets one array ready for its search: opens it, settles its workloads, formats and reader, and
//! starts a session to measure it in.

use std::time::Instant;

use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::units::MIB;
use chunkbench_model::workload::Workload;
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::format;
use chunkbench_storage::host::page_cache::Cache;
use chunkbench_storage::workspace::Workspace;

use super::array_result::ArrayResult;
use super::cost_model::READ_AHEAD_BYTES;
use super::problem::Problem;
use super::space::{self, WHOLE_BYTES_PER_SECOND};
use super::survey::{SelectedArray, Survey};
use super::timing::{choose_reader, input_format, timing_setup};
use super::{emit, program, purpose};
use crate::Error;
use crate::measure::trials::TimingSetup;
use crate::measure::{Event, RunStore, Session, files_of};
use crate::measured_array::MeasuredArray;
use crate::plan::{self, Plan};
use crate::reader::{self, DASK_THREADS, ReaderName};
use crate::recording::InputReads;
use crate::spec::{Emit, Spec};
use crate::{Result, Stop};

/// For each second of the budget, how much of a sparse matrix may be staged whole.
const STAGED_BYTES_PER_SECOND: f64 = 40.0 * MIB as f64;
/// For each second of the budget, how much of a larger array is held in memory and repeated.
const HELD_BYTES_PER_SECOND: f64 = 12.0 * MIB as f64;
const MAX_HELD_BYTES: u64 = 256 * MIB;
/// However short the budget, an array of this size is used as it is.
const MIN_HELD_BYTES: u64 = 8 * MIB;
/// The fraction of the budget that reading INPUT into the page cache may take, once.
const WARMING_FRACTION: f64 = 0.15;
/// The fraction of the budget that evicting INPUT from the page cache may take, each time.
const EVICTING_FRACTION: f64 = 0.02;

/// Which array to tune, for how long, and what earlier arrays have already decided.
#[derive(Clone, Copy)]
pub(super) struct ArrayTask<'a> {
    /// The user's settings.
    pub(super) spec: &'a Spec,
    /// What a recorded program read, if the workloads include a recording.
    pub(super) recorded: Option<&'a InputReads>,
    pub(super) survey: &'a Survey,
    /// `None` stands for the one array that the settings describe.
    pub(super) array: Option<&'a SelectedArray>,
    /// The result of the largest array with the same axes. This array is read in the same way, and
    /// gets the same layout but for the codec.
    pub(super) leader: Option<&'a ArrayResult>,
    /// The layout of an array with other axes, whose format and page size this array must share.
    pub(super) dataset_layout: Option<&'a Layout>,
    /// When this array's budget began.
    pub(super) started: Instant,
    pub(super) budget_s: f64,
    pub(super) is_dry_run: bool,
}

/// An array that is open, and cut down to as much as is quick to get at.
pub(super) struct OpenedArray {
    /// The settings that this array is measured with: the user's, with the workloads and the
    /// reader filled in, and with positions for axis names.
    pub(super) settings: Spec,
    pub(super) workspace: Workspace,
    /// What the array was taken to be, if that chose the workloads.
    pub(super) assumed_purpose: Option<&'static str>,
    array: MeasuredArray,
    /// The formats to search.
    formats: Vec<FormatName>,
    /// How many values a sparse layout stores, or 0 if none is considered.
    stored_values: u64,
    /// How many times larger INPUT is than `array`.
    growth: f64,
    /// The memory that holds the array's values.
    held_bytes: u64,
    /// Whether HDF5 candidates are too large to send to the bucket.
    hdf5_stays_local: bool,
}

impl<'a> ArrayTask<'a> {
    /// Returns a task with the whole budget, for the one array that the settings describe.
    pub(super) fn new(
        spec: &'a Spec,
        recorded: Option<&'a InputReads>,
        survey: &'a Survey,
        started: Instant,
    ) -> Self {
        Self {
            spec,
            recorded,
            survey,
            array: None,
            leader: None,
            dataset_layout: None,
            started,
            budget_s: spec.budget_s(),
            is_dry_run: false,
        }
    }

    /// Returns the settings for an array that will have this shape, and its assumed purpose if that
    /// chose the workloads.
    fn settings_for(
        &self,
        array: &MeasuredArray,
        shape: &[u64],
    ) -> Result<(Spec, Option<&'static str>)> {
        let spec = self.spec;
        let mut reading = self
            .leader
            .map_or(&spec.reading, |leader| &leader.reading)
            .clone();
        let mut workloads = spec.workloads.given.clone();
        let mut assumed_purpose = None;
        if let Some(recorded) = self.recorded {
            let path = &array.record.array;
            // Generated data stands for the array that was read most.
            let stand_in = if array.input.is_none() {
                recorded.arrays.first()
            } else {
                None
            };
            let reads = recorded.array(path).or(stand_in);
            let reads = reads.ok_or_else(|| recorded.lacks(format::shown(path)))?;
            workloads = program::workloads(reads, &workloads);
            reading = program::reading_like(recorded, reads, reading)?;
        } else if let Some(leader) = self.leader {
            workloads.clone_from(&leader.workloads);
        } else if workloads.is_empty() {
            let (usual, purpose) = purpose::usual_workloads(array);
            workloads = usual.into_iter().map(|workload| (workload, 1.0)).collect();
            assumed_purpose = Some(purpose);
        }
        // Among arrays with other axes, each is tuned for the workloads that fit it, if any do.
        let fits = |(workload, _): &(Workload, f64)| {
            let positional = workload.by_position(&array.record.axes);
            positional.is_ok_and(|workload| spec.workloads.job(&workload, shape).is_ok())
        };
        if self.survey.groups.len() > 1 && workloads.iter().any(fits) {
            workloads.retain(fits);
        }
        let mut settings = spec.clone();
        settings.workloads.given = workloads;
        settings.reading = reading;
        Ok((settings.by_position(&array.facts())?, assumed_purpose))
    }

    /// Returns the formats to search: those that were given, or else the one that OUTPUT, a layout
    /// flag, `--emit`, the reader or INPUT needs.
    fn formats(&self, spec: &Spec, array: &MeasuredArray) -> Vec<FormatName> {
        if let Some(layout) = self.dataset_layout {
            return vec![layout.format];
        }
        let own = input_format(array);
        let zarr = spec.layouts.first_request().zarr_version(own);
        if !spec.layouts.formats.is_empty() {
            return spec
                .layouts
                .formats
                .iter()
                .map(|format| format.unwrap_or(zarr))
                .collect();
        }
        if let Some(output) = &spec.tuning.apply {
            return Vec::from_iter(format::by_name(output.as_str(), zarr).or(own));
        }
        if spec.layouts.shards.iter().any(Option::is_some) {
            return vec![FormatName::Zarr3];
        }
        if spec.layouts.hdf5_pages.iter().any(Option::is_some) {
            return vec![FormatName::Hdf5];
        }
        let reader = spec.reading.readers.first();
        let can_read = |format| reader.is_none_or(|reader| reader.kind.formats.contains(&format));
        if matches!(spec.tuning.emit, Some(Emit::H5py | Emit::H5repack)) || !can_read(zarr) {
            vec![FormatName::Hdf5]
        } else if spec.tuning.emit == Some(Emit::Zarr) || !can_read(FormatName::Hdf5) {
            vec![zarr]
        } else {
            own.map_or_else(|| vec![zarr, FormatName::Hdf5], |own| vec![own])
        }
    }

    /// Opens the array. A large one is cut short, or a part of it is held in memory and repeated.
    pub(super) fn open(&self) -> Result<OpenedArray> {
        let workspace = self.spec.stores.workspace(&self.spec.stop)?;
        let mut array = self.survey.open(self.spec, self.array, &workspace)?;
        let shape = self
            .array
            .map_or(&array.whole, |selected| &selected.array.shape)
            .clone();
        let (spec, assumed_purpose) = self.settings_for(&array, &shape)?;
        let workloads =
            plan::workloads(&spec.workloads.given, &spec.for_planning(), &array.facts())?;

        let is_sparse = array.encoding() != Encoding::Dense;
        let tries_sparse = space::encodings(&spec, &array)
            .iter()
            .any(|&encoding| encoding != Encoding::Dense);
        let will_grow = shape != array.whole;
        let whole_bytes = array.bytes(false);
        let max_staged =
            ((STAGED_BYTES_PER_SECOND * self.budget_s) as u64).min(spec.tune_scratch() / 3);
        let is_slow_to_copy = if is_sparse {
            whole_bytes > max_staged.max(MIN_HELD_BYTES)
        } else {
            array.input.is_some()
        };
        let mut growth = 1.0;
        let mut held_bytes = 0;
        if spec.run.quick
            || (tries_sparse && !will_grow && (spec.data.sample.is_some() || !is_sparse))
        {
            // A dense array that may become sparse is staged whole, in up to two encodings.
            let limit = if spec.run.quick {
                MIB
            } else {
                spec.data.sample.unwrap_or(max_staged)
            };
            array.cut_to(
                limit,
                &spec.for_sampling(&workloads, self.is_dry_run),
                false,
            )?;
            growth = whole_bytes.max(1) as f64 / array.bytes(false).max(1) as f64;
        } else if will_grow || is_slow_to_copy {
            let by_budget = ((HELD_BYTES_PER_SECOND * self.budget_s) as u64).max(MIN_HELD_BYTES);
            let limit = spec.data.sample.unwrap_or(by_budget).min(MAX_HELD_BYTES);
            held_bytes = array.repeat_to(&shape, limit, &workspace)?;
        }
        let is_matrix = array.whole.len() == 2
            && array
                .data
                .shape()
                .iter()
                .all(|&length| length <= MAX_LENGTH);
        let stored_values = if (tries_sparse || is_sparse) && is_matrix {
            array.count_stored(self.is_dry_run, &workspace)?
        } else {
            0
        };

        let formats = self.formats(&spec, &array);
        if let (Some(reader), Some(format)) = (spec.reading.readers.first(), formats.first())
            && !formats.iter().any(|&format| reader.can_open(format))
        {
            return Err(Error::invalid(format!("{reader} cannot read {format}"))
                .with_fix("choose a --format or an OUTPUT that it reads, or another --reader"));
        }
        let hdf5_stays_local =
            formats.contains(&FormatName::Hdf5) && is_too_large_to_send(&spec, &array);
        // The gateway that counts requests is also what serves the local files.
        let mut settings = spec;
        settings.reading.python.count_requests |= hdf5_stays_local;
        Ok(OpenedArray {
            settings,
            workspace,
            assumed_purpose,
            array,
            formats,
            stored_values,
            growth,
            held_bytes,
            hdf5_stays_local,
        })
    }

    /// Returns the problem to solve for the opened array, and a session that has written nothing
    /// yet.
    pub(super) fn problem<'p>(
        &'p self,
        opened: &'p OpenedArray,
        on_event: &'p mut dyn FnMut(Event),
    ) -> Result<(Problem<'p>, Session<'p>)> {
        let OpenedArray {
            settings: spec,
            array,
            ..
        } = opened;
        let mut stores = spec.open_stores(array)?;
        let times_input_itself =
            !self.is_dry_run && can_time_input_itself(opened, &stores[0], self.budget_s);
        if times_input_itself && let Some(input) = &array.input {
            stores.push(RunStore::holding(&stores[0].url, input));
        }
        let urls = stores.iter().map(|store| store.url.clone()).collect();
        let plan = Plan::new(array.facts(), &spec.for_planning(), urls);
        let mut session = spec.session(plan, array, stores, opened.workspace.clone(), on_event);
        session.held_mb = opened.held_bytes as f64 / MIB as f64;

        let recorded = self
            .recorded
            .and_then(|all| all.array(&array.record.array).or(all.arrays.first()));
        let recorded = recorded.map(|reads| &reads.kinds[..]);
        let defaults = timing_setup(spec, array, recorded, &mut session)?;
        let leaders_reader = self.leader.and_then(|leader| leader.reader.clone());
        let setup = TimingSetup {
            stored_values: opened.stored_values,
            growth: opened.growth,
            reader: leaders_reader
                .or_else(|| choose_reader(spec, array, &opened.formats, opened.stored_values > 0)),
            hdf5_stays_local: opened.hdf5_stays_local,
            started: self.started,
            budget_s: self.budget_s,
            ..defaults
        };
        if setup.reads_ahead(FormatName::Hdf5) {
            session.layouts.read_ahead = READ_AHEAD_BYTES;
        }
        let hdf5_reader = setup.reader(FormatName::Hdf5);
        session.layouts.reads_exactly =
            hdf5_reader.is_native() || hdf5_reader == reader::usual_for(FormatName::Hdf5);

        let problem = Problem {
            setup,
            spec,
            share: self.survey.share_of(self.array),
            leader: self.leader.map(|leader| &leader.winner),
            formats: &opened.formats,
            hdf5_pages: match self.dataset_layout {
                Some(layout) => vec![layout.hdf5_page],
                None => spec.layouts.hdf5_pages.clone(),
            },
            times_input_itself,
            is_anndata: array.is_annotated(),
            has_named_axes: array.is_labelled(),
        };
        emit::check(&problem, &space::encodings(spec, array))?;
        Ok((problem, session))
    }
}

/// Returns whether a Python reader would get HDF5 files that take too long to send to the bucket
/// whole. Only our gateway can serve them from this machine, and a cluster's workers may not reach
/// that.
fn is_too_large_to_send(spec: &Spec, array: &MeasuredArray) -> bool {
    let scheduler = spec.reading.python.scheduler.as_deref();
    !spec.stores.are_folders()
        && array.bytes(false) as f64 > WHOLE_BYTES_PER_SECOND * spec.budget_s().max(2.0)
        && spec.reading.readers.iter().all(ReaderName::is_python)
        && scheduler.is_none_or(|scheduler| scheduler == DASK_THREADS)
}

/// Returns whether the current layout can be timed on INPUT, in place of a copy. That is better,
/// since another writer's gzip can take half as long again to decode as ours. INPUT must lie on the
/// same disk as the candidates, and be just what a copy would stand for.
fn can_time_input_itself(opened: &OpenedArray, scratch: &RunStore, budget_s: f64) -> bool {
    let OpenedArray {
        settings: spec,
        array,
        ..
    } = opened;
    let Some(input) = &array.input else {
        return false;
    };
    // xarray needs named axes. Behind a link, opening INPUT's other variables would count against
    // its layout.
    let through_gateway =
        spec.reading.links.iter().any(Option::is_some) || spec.reading.python.count_requests;
    let is_unfit_for_xarray =
        spec.reading.has_xarray() && (!array.is_labelled() || through_gateway);
    let is_all_of_input = opened.growth <= 1.0
        && input.original.shape[..] == *array.data.shape()
        && spec.data.concat.is_none();
    // A format or a codec that we only read has a stand-in that differs, so no library gets INPUT.
    let is_like_a_copy = input.extras.is_empty()
        && plan::stand_in(&array.facts()).as_ref() == Some(&input.original.layout);
    let is_suitable =
        is_all_of_input && is_like_a_copy && !is_unfit_for_xarray && !spec.workloads.writes();
    if !is_suitable || !scratch.shares_a_disk_with(input) {
        return false;
    }

    // Each sample begins by bringing all of INPUT into the page cache or out of it, which must be
    // quick.
    let cache = plan::first_case(&spec.for_planning(), &array.facts()).cache;
    let fraction = if cache == Cache::Warm {
        WARMING_FRACTION
    } else {
        EVICTING_FRACTION
    };
    let prepare_cache =
        |stop: &Stop| files_of(&*input.file.store, &input.original)?.bring_to(cache, stop);
    matches!(
        spec.stop
            .with_timeout(fraction * budget_s.max(5.0), prepare_cache),
        Ok(Some(_))
    )
}
