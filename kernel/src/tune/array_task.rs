//! Gets one array ready for the search for its best layout. [`ArrayTask::open`] opens the array and
//! decides what is measured. [`ArrayTask::problem`] then sets up the measuring, and returns the
//! `Problem`, which is all that the search needs to know about the array.
//!
//! - **INPUT** is the dataset that the user names. Without one, the data is generated.
//! - A **workload** is a pattern of reads or writes, such as a time series at 8 points.
//! - The **budget** is the time that the search may take, such as `--budget 60s`.
//! - A **candidate** is a layout (format, chunks, shards and codec) that may be recommended, with
//!   its **read chunks**: the blocks that one task of a reader reads, such as Dask's chunks.
//! - Arrays with the same axes, such as temperature and pressure on one grid, form a **group**. Its
//!   **leader** is searched first, and is normally the largest. The other arrays get the leader's
//!   chunks and shards, and may differ only in their codec.
//! - A **recorded program** is a program of the user whose reads were logged, so that they can
//!   serve as the workloads.
//! - A **session** is one run of measurements. It owns the scratch copies, the reader processes and
//!   the result so far.
//! - An array is **staged** when it is converted once into temporary files, such as a sparse matrix
//!   by rows and by columns, from which the candidates are then written.
//! - A part of an array is **held** when it is kept in memory, and repeated to fill the array's
//!   shape. The candidates then have their true size, without reading all of INPUT.
//! - A **link** is a simulated network between the reader and the store, such as `--network cloud`.
//! - The **gateway** is our local HTTP server, through which a Python reader reads when its
//!   requests must be counted or delayed.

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
use super::rules::{
    EVICTING_FRACTION, HELD_BYTES_PER_SECOND, MAX_HELD_BYTES, MIN_BUDGET_FOR_CACHE_S,
    MIN_HELD_BYTES, STAGED_BYTES_PER_SECOND, WARMING_FRACTION, WHOLE_BYTES_PER_SECOND,
};
use super::space::{self};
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

/// The order to tune one array: which array, for how long, and what the searches of earlier arrays
/// have already decided.
#[derive(Clone, Copy)]
pub(super) struct ArrayTask<'a> {
    /// The user's settings.
    pub(super) spec: &'a Spec,
    /// What a recorded program read, if the workloads include a recording.
    pub(super) recorded: Option<&'a InputReads>,
    /// The dataset's arrays to tune, in their groups, and the size of everything else in it.
    pub(super) survey: &'a Survey,
    /// The array to tune. It is `None` if the survey lists no arrays, as for generated data. The
    /// one array that the user's settings describe is then opened.
    pub(super) array: Option<&'a SelectedArray>,
    /// The result of the leader of this array's group, or `None` if this array is the leader. This
    /// array is read in the same way as its leader.
    pub(super) leader: Option<&'a ArrayResult>,
    /// The layout that was chosen for an earlier group, or `None` in the first group. This array
    /// must get the same format and HDF5 page size, since a dataset has only one of each.
    pub(super) dataset_layout: Option<&'a Layout>,
    /// How many objects the earlier groups have got, beyond one chunk for each array.
    pub(super) decided_objects: u64,
    /// Whether the search is for a program whose reads could not be recorded.
    pub(super) reads_are_unknown: bool,
    /// When this array's budget began.
    pub(super) started: Instant,
    /// This array's part of the budget, in seconds.
    pub(super) budget_s: f64,
    /// Whether the user only wants to see the plan, so that nothing is written or timed.
    pub(super) is_dry_run: bool,
}

/// An open array, with all that [`ArrayTask::open`] has decided about measuring it. It owns the
/// values that the `Problem` and the session borrow, so it must outlive both.
pub(super) struct OpenedArray {
    /// The settings that this array is measured with. They are the user's, with the workloads and
    /// the way of reading filled in, and with each axis name replaced by the axis's number.
    pub(super) settings: Spec,
    /// The threads to work with, and the folder for temporary files.
    pub(super) workspace: Workspace,
    /// If the user gave no workloads, we guess from the axes what the array is, and use the usual
    /// workloads for such data. This is the guess, such as "an image". Otherwise it is `None`.
    pub(super) assumed_purpose: Option<&'static str>,
    /// The values that the candidates are written from: the whole array, a smaller cut of it, or a
    /// held part that is repeated.
    array: MeasuredArray,
    /// The formats to search.
    formats: Vec<FormatName>,
    /// How many values the array has when stored as a sparse matrix, or 0 if the search will time
    /// no sparse layout.
    stored_values: u64,
    /// How many times more bytes the whole array has than the cut in `array`. It is 1 if the array
    /// was not cut.
    growth: f64,
    /// The size of the held part, or 0 if no part is held.
    held_bytes: u64,
    /// Whether HDF5 candidates are written to a local folder although the store is a bucket,
    /// because uploading them would take too long. See [`is_too_large_to_send`].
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
            decided_objects: 0,
            reads_are_unknown: false,
            started,
            budget_s: spec.budget_s(),
            is_dry_run: false,
        }
    }

    /// Returns a copy of the user's settings that is complete for one array: it has the array's
    /// workloads and way of reading, and axis numbers in place of axis names. `shape` is the shape
    /// to tune for, which `--shape` may make larger than the array is today.
    ///
    /// The workloads come from the first of these that exists: a recorded program, the leader,
    /// `--workloads`, or a guess from the axes at what the array is. In the last case, the second
    /// value returned is that guess, such as "an image". Otherwise it is `None`.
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
            // Generated data has no path that the program could have read. It gets the reads of the
            // array that the program read most.
            let most_read = if array.input.is_none() {
                recorded.arrays.first()
            } else {
                None
            };
            let reads = recorded.array(path).or(most_read);
            let reads = reads.ok_or_else(|| recorded.lacks(format::shown(path)))?;
            workloads = program::workloads(reads, &workloads);
            reading = program::reading_like(recorded, reads, reading)?;
        } else if let Some(leader) = self.leader {
            workloads.clone_from(&leader.workloads);
        } else if workloads.is_empty() {
            let (usual, purpose) = if self.reads_are_unknown {
                purpose::possible_workloads(array)
            } else {
                purpose::usual_workloads(array)
            };
            workloads = usual.into_iter().map(|workload| (workload, 1.0)).collect();
            assumed_purpose = Some(purpose);
        }
        // In a dataset with several groups, a workload may name axes that only some groups have.
        // Workloads that do not fit this array are dropped. If none fits, all stay, so that the
        // user gets the error that says why.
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

    /// Returns the formats to search. After the first group, that is the format which the dataset
    /// already got. Otherwise they are the values of `--format`, or else the format that OUTPUT's
    /// name, a layout flag, `--emit` or the reader requires, or else INPUT's format. If nothing
    /// decides, both Zarr and HDF5 are searched.
    fn formats(&self, spec: &Spec, array: &MeasuredArray) -> Vec<FormatName> {
        if let Some(layout) = self.dataset_layout {
            return vec![layout.format];
        }
        let current_format = input_format(array);
        let zarr = spec.layouts.first_request().zarr_version(current_format);
        if !spec.layouts.formats.is_empty() {
            return spec
                .layouts
                .formats
                .iter()
                .map(|format| format.unwrap_or(zarr))
                .collect();
        }
        if let Some(output) = &spec.tuning.apply {
            return Vec::from_iter(format::by_name(output.as_str(), zarr).or(current_format));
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
            current_format.map_or_else(|| vec![zarr, FormatName::Hdf5], |format| vec![format])
        }
    }

    /// Opens the array, and decides what is measured on it, in four steps.
    ///
    /// First it settles the workloads and the way of reading. Second, it makes a large array quick
    /// to copy, either by cutting it to a smaller shape or by holding a part of it. Third, if a
    /// sparse layout will be timed, it counts the values that are not zero. Last, it chooses the
    /// formats to search, and whether HDF5 candidates stay on this machine.
    ///
    /// It fails if the reader that the user gave can read none of those formats.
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
        // The shapes differ if `--shape` asks to tune for a larger array than INPUT has today.
        let will_grow = shape != array.whole;
        let whole_bytes = array.bytes(false);
        // Staging is limited by the budget, and to a third of the scratch space.
        let max_staged =
            ((STAGED_BYTES_PER_SECOND * self.budget_s) as u64).min(spec.tune_scratch() / 3);
        // Each candidate is a copy of the array. A dense INPUT would be read and decoded again for
        // each copy, while a sparse matrix is staged once and is slow only if it is large.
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
            // Cut the array to a smaller shape. `--quick` always does so. A dense array that may
            // become sparse is cut because all of it must be staged, in up to two encodings. A
            // sparse matrix is cut only if `--sample` asks for it.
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
            // Keep the full shape, and fill it by repeating a held part.
            let by_budget = ((HELD_BYTES_PER_SECOND * self.budget_s) as u64).max(MIN_HELD_BYTES);
            let limit = spec.data.sample.unwrap_or(by_budget).min(MAX_HELD_BYTES);
            held_bytes = array.repeat_to(&shape, limit, &workspace)?;
        }
        // Only an array with two axes can be sparse, and neither may be too long for its indices.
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
        // A Python reader gets local HDF5 candidates through the gateway, and counting requests is
        // the setting that turns the gateway on.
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

    /// Sets up the measuring of an opened array. Returns the `Problem`, which tells the search what
    /// to time and which flags narrow it, and the session to time it in. The session has written
    /// nothing yet, and reports its progress to `on_event`.
    ///
    /// On the way, this opens the stores, chooses the reader, and decides whether INPUT itself is
    /// timed, which may fill or empty the page cache. It fails if no workload applies to the array,
    /// or if the library that `--emit` names could not write the result.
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
            !self.is_dry_run && try_preparing_input_for_timing(opened, &stores[0], self.budget_s);
        if times_input_itself && let Some(input) = &array.input {
            // Trials take INPUT's layout from the last store, and other layouts from the first.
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
        // An HDF5 candidate may be written only in part. Its writer must know how far the reader
        // reads ahead, and whether the reader touches only the chunks that it selects, so that
        // reading the part costs what it would in the whole file.
        if setup.reads_ahead(FormatName::Hdf5) {
            session.layouts.read_ahead = READ_AHEAD_BYTES;
        }
        let hdf5_reader = setup.reader(FormatName::Hdf5);
        session.layouts.reads_exactly =
            hdf5_reader.is_native() || hdf5_reader == reader::usual_for(FormatName::Hdf5);

        // Only Zarr has more than one object.
        let mut formats = opened.formats.iter().copied();
        let zarr = formats
            .find(|format| format.is_zarr())
            .unwrap_or(FormatName::Zarr3);
        let problem = Problem {
            setup,
            spec,
            share: self.survey.share_of(self.array, zarr, self.decided_objects),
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

/// Returns whether HDF5 candidates should stay in a local folder, although the user's store is a
/// bucket. An HDF5 file is one object, so each candidate would have to be uploaded whole. A local
/// file is served by the gateway, which delays each request by as long as the bucket takes.
///
/// That is done if the array is too large to upload within the budget, and if the readers can use
/// the gateway. So they must be Python readers, and must run on this machine: the workers of a Dask
/// cluster may not reach the gateway.
fn is_too_large_to_send(spec: &Spec, array: &MeasuredArray) -> bool {
    let scheduler = spec.reading.python.scheduler.as_deref();
    !spec.stores.are_folders()
        && array.bytes(false) as f64 > WHOLE_BYTES_PER_SECOND * spec.budget_s().max(2.0)
        && spec.reading.readers.iter().all(ReaderName::is_python)
        && scheduler.is_none_or(|scheduler| scheduler == DASK_THREADS)
}

/// Returns whether INPUT's current layout can be timed by reading INPUT itself, in place of a copy
/// that we write in the same layout. INPUT gives the truer time, since another writer's gzip can
/// take half as long again to decode as ours.
///
/// The comparison with the candidates must stay fair. So INPUT must have the shape and the features
/// that a copy would have, and lie on the same disk as `scratch`, the store for the candidates. No
/// workload may write, since INPUT is never changed.
///
/// If all that is so, this reads INPUT into the page cache or evicts it, as each timing will, and
/// returns whether that ended within a small fraction of `budget_s`.
fn try_preparing_input_for_timing(opened: &OpenedArray, scratch: &RunStore, budget_s: f64) -> bool {
    let OpenedArray {
        settings: spec,
        array,
        ..
    } = opened;
    let Some(input) = &array.input else {
        return false;
    };
    // xarray cannot open INPUT unless its axes have names. xarray also opens every variable of a
    // dataset. Through the gateway, those extra requests would add to INPUT's time, while a
    // candidate has only the one array. INPUT's layout would then look worse than it is.
    let through_gateway =
        spec.reading.links.iter().any(Option::is_some) || spec.reading.python.count_requests;
    let is_unfit_for_xarray =
        spec.reading.has_xarray() && (!array.is_labelled() || through_gateway);
    // The array that is timed must be neither cut, nor grown, nor joined from several files.
    let is_all_of_input = opened.growth <= 1.0
        && input.original.shape[..] == *array.data.shape()
        && !spec.data.joining.is_view();
    // `extras` are features of INPUT that our copies lack, such as another byte order. `stand_in`
    // is the nearest layout to INPUT's that we can write. It differs from INPUT's layout if we can
    // only read INPUT's format or codec, and such an INPUT is not handed to a reader.
    let is_like_a_copy = input.extras.is_empty()
        && plan::stand_in(&array.facts()).as_ref() == Some(&input.original.layout);
    // Python readers open a sparse matrix through anndata, which needs AnnData's attributes. Our
    // copies have those, and a matrix from Cell Ranger or MATLAB does not.
    let may_use_python = spec.reading.readers.iter().all(ReaderName::is_python);
    let is_unfit_for_anndata =
        may_use_python && array.encoding() != Encoding::Dense && !array.is_annotated();
    let can_be_read = !is_unfit_for_xarray && !is_unfit_for_anndata;
    let is_suitable = is_all_of_input && is_like_a_copy && can_be_read && !spec.workloads.writes();
    if !is_suitable || !scratch.shares_a_disk_with(input) {
        return false;
    }

    // Each timing begins by bringing all of INPUT into the page cache or out of it. Try that once,
    // to see whether it is quick enough.
    let cache = plan::first_case(&spec.for_planning(), &array.facts()).cache;
    let fraction = if cache == Cache::Warm {
        WARMING_FRACTION
    } else {
        EVICTING_FRACTION
    };
    let prepare_cache =
        |stop: &Stop| files_of(&*input.file.store, &input.original)?.bring_to(cache, stop);
    matches!(
        spec.stop.with_timeout(
            fraction * budget_s.max(MIN_BUDGET_FOR_CACHE_S),
            prepare_cache
        ),
        Ok(Some(_))
    )
}
