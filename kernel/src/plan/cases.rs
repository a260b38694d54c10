//! The [`Plan`] of a run: its stores, layouts, workloads and readers, and the cases that combine
//! them.
//!
//! A *case* is one thing to time: a layout in a store, with a reader, a workload and their
//! settings. A *job* is a workload resolved on the array: the selections to read, and what to
//! compute from them. A *step* is one of those selections. A *block*, or read chunk, is the part of
//! the array that one read call asks for.
//!
//! A *layout* is the way an array is stored: its format, chunks, shards and codec. A *workload* is
//! a pattern of reads, such as a sum over the whole array. A *reader* is a library whose reading is
//! timed, such as h5py, or our own code, `native`. A *batch job* reads each of its selections at
//! once, so that each chunk of a selection is fetched only once.
//!
//! A *link* is a simulated network between the reader and the store, such as `--network cloud`. The
//! *gateway* is our HTTP server on loopback. Python reads a store through the gateway when its
//! requests must be counted or delayed, or when it cannot reach the store by itself.

use chunkbench_dataset::python::Environment;
use chunkbench_model::axis::Baseline;
use chunkbench_model::grid::{Selection, grid_shape};
use chunkbench_model::layout::{Encoding, Layout, MAX_CHUNKS};
use chunkbench_model::link::Link;
use chunkbench_model::record::{Basis, Case, Status};
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_model::store_url::{StoreKind, StoreUrl};
use chunkbench_model::units;
use chunkbench_model::workload::{Op, Workload, WorkloadJob};
use chunkbench_storage::host;
use chunkbench_storage::host::page_cache::Cache;

use super::layouts::LayoutChoice;
use super::memory::SelectionRead;
use super::settings::{PlanSettings, ReadingSettings};
use crate::measured_array::ArrayFacts;
use crate::reader::{ReadChunks, ReaderName};
use crate::{Error, ErrorKind, Result};

/// One case to time. `layout`, `workload` and `reader` are indexes into the lists of the [`Plan`].
#[derive(Clone, Debug)]
pub(crate) struct PlannedCase {
    pub(crate) layout: usize,
    pub(crate) workload: usize,
    pub(crate) reader: usize,
    /// The simulated network link in front of the store, if there is one.
    pub(crate) link: Option<Link>,
    /// The state of the page cache. [`Plan::cache`] says whether it applies.
    pub(crate) cache: Cache,
    /// The value of `--read-chunks`, which sets the blocks. `None` is the reader's default.
    pub(crate) read_chunks: Option<ReadChunks>,
    /// How many threads, or Dask workers, read at once.
    pub(crate) workers: u64,
    /// How many threads each worker of a Dask cluster has.
    pub(crate) threads_per_worker: u64,
    /// The most requests that may be under way at once.
    pub(crate) in_flight: u64,
    /// Whether the case's figures are extrapolated, from a partly written layout or from parts of
    /// the workload.
    pub(crate) scaled: bool,
}

/// Checks that a job that writes can be timed on this layout. Fails with `ErrorKind::Unsupported`,
/// which skips the case, for a sparse layout and for appending to a contiguous array.
pub(crate) fn can_write(job: &WorkloadJob, layout: &Layout) -> Result<()> {
    let (cause, fix) = if layout.encoding != Encoding::Dense {
        (
            "writes are timed only on dense arrays",
            "use --encoding dense",
        )
    } else if matches!(job.op, Op::Append { .. }) && layout.chunks.is_none() {
        ("a contiguous array cannot grow", "give it --chunks")
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Unsupported, cause).with_fix(fix))
}

/// One stored form of the array: a layout, and the store in which it lies. All cases that read this
/// form share it.
pub(crate) struct PlannedLayout {
    /// An index into [`Plan::stores`].
    pub(crate) store: usize,
    /// The layout, with what planning found out about it, such as whether it can be written.
    pub(crate) choice: LayoutChoice,
}

/// A workload with its job on the measured array. All cases that run the workload share it.
pub(crate) struct PlannedWorkload {
    /// The workload as `--workloads` spells it, such as `sum_axis0`.
    name: String,
    /// How much the workload's time counts when layouts are ranked.
    weight: f64,
    /// The job, or the reason why the workload does not fit this array. Its cases are then skipped.
    pub(crate) job: Result<WorkloadJob>,
    /// How many values the job selects. This and `largest_step` are computed once, since every case
    /// needs them, and a job may have a million selections.
    selected_values: u64,
    /// The index of the job's largest selection.
    largest_step: usize,
}

/// A reader that cases use. A Python reader also has an environment, which is the Python
/// installation that it runs in.
#[derive(Clone, PartialEq)]
pub(crate) struct PlannedReader {
    pub(crate) name: ReaderName,
    pub(crate) environment: Option<Environment>,
}

/// Everything that is to be measured. `run` plans all cases at once, and `tune` adds them as it
/// searches.
pub(crate) struct Plan {
    /// The array that every case reads or writes.
    pub(crate) array: ArrayFacts,
    /// The flags that say how the array is read.
    pub(crate) reading: ReadingSettings,
    pub(crate) stores: Vec<StoreUrl>,
    pub(crate) layouts: Vec<PlannedLayout>,
    pub(crate) workloads: Vec<PlannedWorkload>,
    pub(crate) readers: Vec<PlannedReader>,
    pub(crate) cases: Vec<PlannedCase>,
    /// The setting, such as `codec=none`, whose cases the others are compared with.
    pub(crate) baseline: Option<Baseline>,
    /// Caveats about the results, to be shown with them.
    pub(crate) notes: Vec<String>,
    /// The most bytes that one case may allocate.
    memory_budget: u64,
}

impl Plan {
    /// Creates a plan with no cases yet.
    pub(crate) fn new(array: ArrayFacts, settings: &PlanSettings, stores: Vec<StoreUrl>) -> Self {
        Self {
            array,
            reading: settings.reading.clone(),
            stores,
            layouts: Vec::new(),
            workloads: Vec::new(),
            readers: Vec::new(),
            cases: Vec::new(),
            baseline: None,
            notes: Vec::new(),
            memory_budget: settings.memory_budget,
        }
    }

    /// Adds a layout in the store with this index, and returns the layout's index.
    pub(crate) fn add_layout(&mut self, store: usize, choice: LayoutChoice) -> usize {
        self.layouts.push(PlannedLayout { store, choice });
        self.layouts.len() - 1
    }

    /// Adds a workload unless the plan has it, and returns its index. If `job` failed as
    /// unsupported, the workload's cases will be skipped. Any other error in it is returned.
    pub(crate) fn add_workload(
        &mut self,
        workload: &Workload,
        weight: f64,
        job: Result<WorkloadJob>,
    ) -> Result<usize> {
        if let Err(error) = &job
            && error.kind() != ErrorKind::Unsupported
        {
            return Err(error.clone());
        }
        let name = workload.to_string();
        let is_same = |known: &PlannedWorkload| known.name == name && known.job == job;
        if let Some(index) = self.workloads.iter().position(is_same) {
            return Ok(index);
        }
        let steps = job.as_ref().map_or(&[][..], |job| &job.steps);
        let largest_step = (0..steps.len())
            .max_by_key(|&step| volume(&steps[step].shape()))
            .unwrap_or(0);
        let selected_values = job.as_ref().map_or(0, WorkloadJob::values);
        self.workloads.push(PlannedWorkload {
            name,
            weight,
            job,
            selected_values,
            largest_step,
        });
        Ok(self.workloads.len() - 1)
    }

    /// Adds a reader unless the plan has it, and returns its index.
    pub(crate) fn add_reader(&mut self, reader: PlannedReader) -> usize {
        if let Some(index) = self.readers.iter().position(|known| *known == reader) {
            return index;
        }
        self.readers.push(reader);
        self.readers.len() - 1
    }

    /// Returns the store that holds the layout which a case reads.
    pub(crate) fn store_of(&self, case: &PlannedCase) -> &StoreUrl {
        &self.stores[self.layouts[case.layout].store]
    }

    /// Returns the shape of the blocks in which a case reads an array of this shape.
    pub(crate) fn block(&self, case: &PlannedCase, shape: &[u64]) -> Dims {
        let layout = &self.layouts[case.layout].choice.layout;
        self.readers[case.reader].name.block(
            case.read_chunks.as_ref(),
            layout,
            shape,
            self.array.dtype,
        )
    }

    /// Returns the state of the page cache in which a case is timed. Returns `None` for a remote
    /// store, to which the page cache does not apply. The memory store is warm unless the user
    /// asked for a state.
    pub(crate) fn cache(&self, case: &PlannedCase) -> Option<Cache> {
        match self.store_of(case).kind() {
            StoreKind::Memory if self.reading.caches.is_empty() => Some(Cache::Warm),
            StoreKind::Memory | StoreKind::Folder => Some(case.cache),
            StoreKind::Remote(_) => None,
        }
    }

    /// Returns a case's settings as a result records them. They are called *axes*, since they are
    /// what cases differ in. A setting that does not apply to the case is left empty.
    pub(super) fn axes(&self, case: &PlannedCase) -> Case {
        let choice = &self.layouts[case.layout].choice;
        let workload = &self.workloads[case.workload];
        let PlannedReader { name, environment } = &self.readers[case.reader];
        let python = &self.reading.python;
        let store = self.store_of(case);
        // Python needs the gateway for a link, for counting requests, and for the memory store,
        // which exists only inside this process.
        let through_gateway =
            case.link.is_some() || python.count_requests || *store.kind() == StoreKind::Memory;
        // Only `native` and the gateway obey `--in-flight`.
        let limits_requests = name.is_native() || (name.is_python() && through_gateway);
        // Without `--scheduler`, we start the Dask cluster and so choose its size.
        let own_cluster = name.is_cluster() && python.scheduler.is_none();
        Case {
            layout: choice.layout.saved(),
            store: store.clone(),
            network: case.link.as_ref().map_or("none".into(), Link::to_string),
            link: case.link.as_ref().map(|link| link.figures.clone()),
            in_flight: limits_requests.then_some(case.in_flight),
            cache: self
                .cache(case)
                .map(|cache| cache.to_string())
                .unwrap_or_default(),
            reader: name.to_string(),
            python: environment
                .as_ref()
                .map(|environment| environment.name.clone())
                .unwrap_or_default(),
            read_chunks: ReadChunks::name(case.read_chunks.as_ref()),
            workers: (own_cluster || !name.is_cluster()).then_some(case.workers),
            threads_per_worker: own_cluster.then_some(case.threads_per_worker),
            processes: own_cluster.then_some(!python.no_processes),
            workload: workload.name.clone(),
            weight: workload.weight,
            current: choice.current,
            basis: if case.scaled {
                Basis::Scaled
            } else {
                self.array.basis
            },
            ..Case::default()
        }
    }

    /// Returns the record that a case has in the result before it is timed: its settings, how many
    /// bytes it selects, and the shape of its result. If the case cannot run, the record is marked
    /// as skipped, and the second value is the reason.
    pub(crate) fn describe(&self, planned: &PlannedCase) -> (Case, Option<Error>) {
        let mut case = self.axes(planned);
        let job = self.runnable_job(planned);
        match &job {
            Ok(job) => {
                let values = self.workloads[planned.workload].selected_values;
                case.selected_bytes = (values > 0).then(|| self.array.dtype.bytes(values));
                case.result_shape = join(&job.result_shape());
                if matches!(job.op, Op::Append { .. }) {
                    let layout = &self.layouts[planned.layout].choice.layout;
                    case.append_objects = Some(layout.appended_objects(&job.steps));
                }
            }
            Err(error) => {
                case.status = Status::Skipped;
                case.reason = error.one_line();
            }
        }
        (case, job.err())
    }

    /// Returns a case's job, or the reason why the case must be skipped.
    ///
    /// The layout must be writable, and the workload must fit the array. A case that reads must
    /// also have a cache state that its store allows, and blocks that suit the encoding, are not
    /// too many, and fit in memory.
    pub(super) fn runnable_job(&self, case: &PlannedCase) -> Result<&WorkloadJob> {
        let choice = &self.layouts[case.layout].choice;
        if let Some(refusal) = &choice.refusal {
            return Err(refusal.clone());
        }
        let workload = &self.workloads[case.workload];
        let job = workload.job.as_ref().map_err(Error::clone)?;
        if job.op.writes() {
            can_write(job, &choice.layout)?;
            return Ok(job);
        }

        let is_in_memory = *self.store_of(case).kind() == StoreKind::Memory;
        if is_in_memory && self.cache(case) == Some(Cache::Cold) {
            let cause = "the memory store has no page cache to empty";
            return Err(Error::invalid(cause).with_fix("use a folder"));
        }

        let shape = &self.array.shape;
        let block = self.block(case, shape);
        let asked = || ReadChunks::name(case.read_chunks.as_ref());
        let encoding = choice.layout.encoding;
        // CSR is read in whole rows, and CSC in whole columns. The major axis counts those rows or
        // columns, and the minor axis runs along each. So a block must span the minor axis.
        if let Some(major) = encoding.major() {
            let minor = 1 - major;
            if block[minor] < shape[minor] {
                let cause = format!(
                    "read chunks {} split axis {minor}, which {encoding} cannot",
                    asked()
                );
                return Err(Error::invalid(cause).with_fix("use -1 on that axis"));
            }
        }

        let Some(largest) = job.steps.get(workload.largest_step) else {
            return Ok(job);
        };
        // No selection has more blocks than the largest selection has values, or than the whole
        // array has blocks. If this bound is within the limit, we need not count the blocks of each
        // selection.
        let most_blocks = volume(&largest.shape()).min(volume(&grid_shape(shape, &block)));
        let has_too_many = |step: &Selection| step.cell_count(&block) > MAX_CHUNKS;
        if !job.batch && most_blocks > MAX_CHUNKS && job.steps.iter().any(has_too_many) {
            let most = units::count(MAX_CHUNKS);
            let cause = format!("read chunks {} make over {most} blocks", asked());
            return Err(Error::invalid(cause).with_fix("use larger read chunks"));
        }

        // In a batch job, each selection is one block, whatever the read chunks are.
        let block = if job.batch { shape } else { &block };
        self.check_memory(case, largest, block)?;
        Ok(job)
    }

    /// Fails if reading a selection in these blocks would take too much of this machine's memory.
    fn check_memory(&self, case: &PlannedCase, selection: &Selection, block: &[u64]) -> Result<()> {
        let reader = &self.readers[case.reader].name;
        if reader.is_cluster() && self.reading.python.scheduler.is_some() {
            // The user's own cluster does the reading.
            return Ok(());
        }
        // If its workers would otherwise wait for requests, `native` fetches chunks before the
        // workers need them. Those chunks take memory too.
        let waits = case.link.is_some()
            || self.cache(case) != Some(Cache::Warm)
            || case.in_flight < case.workers;
        let layout = &self.layouts[case.layout].choice.layout;
        let profile = reader.profile(layout.format, case.read_chunks.as_ref());
        let reading = SelectionRead {
            layout,
            dtype: self.array.dtype,
            selection,
            block,
            workers: if profile.parallel {
                case.workers * case.threads_per_worker
            } else {
                1
            },
            requests_ahead: if reader.is_native() && waits {
                case.in_flight
            } else {
                0
            },
            allocates_blocks: !reader.is_native(),
            overlaps_blocks: !profile.block_by_block,
        };
        let fix = "use smaller chunks or --read-chunks, or fewer --workers or --in-flight";
        host::check_memory(
            format_args!("reading with {reader}"),
            reading.bytes(),
            self.memory_budget,
            fix,
        )
    }
}
