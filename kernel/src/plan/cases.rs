//! A plan: the stores, layouts, workloads and readers of a run, and the cases that combine them.

use chunkbench_dataset::python::Environment;
use chunkbench_model::axis::Base;
use chunkbench_model::grid::{Selection, grid_shape};
use chunkbench_model::layout::{Encoding, Layout, MAX_CHUNKS};
use chunkbench_model::record::{Basis, Case, Status};
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_model::store_url::{StoreKind, StoreUrl};
use chunkbench_model::units;
use chunkbench_model::workload::{Job, Op, Workload};
use chunkbench_storage::host;
use chunkbench_storage::host::page_cache::Cache;
use chunkbench_storage::store::Link;

use super::layouts::LayoutChoice;
use super::memory::Reading;
use super::settings::{PlanSettings, ReadingSettings};
use crate::reader::{ReadChunks, ReaderName};
use crate::source_array::ArrayFacts;
use crate::{Error, ErrorKind, Result};

/// What a case is made of. The first three are places in the plan's lists.
#[derive(Clone, Debug)]
pub(crate) struct PlannedCase {
    pub(crate) layout: usize,
    pub(crate) workload: usize,
    pub(crate) reader: usize,
    pub(crate) link: Option<Link>,
    pub(crate) cache: Cache,
    pub(crate) read_chunks: Option<ReadChunks>,
    pub(crate) workers: u64,
    pub(crate) threads_per_worker: u64,
    pub(crate) in_flight: u64,
    /// Whether its figures are estimates, from a partly written layout or from parts of the workload.
    pub(crate) scaled: bool,
}

/// Fails if no library can do a job that writes on this layout.
pub(crate) fn can_write(job: &Job, layout: &Layout) -> Result<()> {
    let (cause, fix) = match job.op {
        _ if layout.encoding != Encoding::Dense => (
            "writes are timed only on dense arrays",
            "use --encoding dense",
        ),
        Op::Append { .. } if layout.chunks.is_none() => {
            ("a contiguous array cannot grow", "give it --chunks")
        }
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Unsupported, cause).with_fix(fix))
}

/// The array in one layout in one store.
pub(crate) struct PlannedLayout {
    pub(crate) store: usize,
    pub(crate) choice: LayoutChoice,
}

/// A workload on the array.
pub(crate) struct PlannedWorkload {
    name: String,
    weight: f64,
    /// `Err` if the workload does not fit this array.
    pub(crate) job: Result<Job>,
    /// How many values the job selects, and which of its selections has the most. Every case needs
    /// these, and a job may have a million selections.
    values: u64,
    largest: usize,
}

/// A reader, and for a Python reader its environment.
#[derive(Clone, PartialEq)]
pub(crate) struct PlannedReader {
    pub(crate) name: ReaderName,
    pub(crate) environment: Option<Environment>,
}

/// What to measure. `run` makes all of it at once, and `tune` adds to it as it searches.
pub(crate) struct Plan {
    pub(crate) array: ArrayFacts,
    pub(crate) reading: ReadingSettings,
    pub(crate) stores: Vec<StoreUrl>,
    pub(crate) layouts: Vec<PlannedLayout>,
    pub(crate) workloads: Vec<PlannedWorkload>,
    pub(crate) readers: Vec<PlannedReader>,
    pub(crate) cases: Vec<PlannedCase>,
    pub(crate) baseline: Option<Base>,
    /// What qualifies the numbers that it will give.
    pub(crate) notes: Vec<String>,
    memory_budget: u64,
}

impl Plan {
    /// A plan with no cases yet.
    pub(crate) fn new(array: ArrayFacts, settings: &PlanSettings, stores: Vec<StoreUrl>) -> Self {
        let (layouts, workloads, readers, cases, baseline, notes) = Default::default();
        let (reading, memory_budget) = (settings.reading.clone(), settings.memory_budget);
        Self {
            array,
            reading,
            stores,
            layouts,
            workloads,
            readers,
            cases,
            baseline,
            notes,
            memory_budget,
        }
    }

    pub(crate) fn add_layout(&mut self, store: usize, choice: LayoutChoice) -> usize {
        self.layouts.push(PlannedLayout { store, choice });
        self.layouts.len() - 1
    }

    /// Adds a workload. One that does not apply skips its cases, and any other error ends the run.
    pub(crate) fn add_workload(
        &mut self,
        workload: &Workload,
        weight: f64,
        job: Result<Job>,
    ) -> Result<usize> {
        if let Some(error) = job
            .as_ref()
            .err()
            .filter(|error| error.kind() != ErrorKind::Unsupported)
        {
            return Err(error.clone());
        }
        let name = workload.to_string();
        Ok(self
            .workloads
            .iter()
            .position(|known| known.name == name && known.job == job)
            .unwrap_or_else(|| {
                let steps = job.as_ref().map_or(&[][..], |job| &job.steps);
                let largest = (0..steps.len())
                    .max_by_key(|&step| volume(&steps[step].shape()))
                    .unwrap_or(0);
                let values = job.as_ref().map_or(0, Job::values);
                self.workloads.push(PlannedWorkload {
                    name,
                    weight,
                    job,
                    values,
                    largest,
                });
                self.workloads.len() - 1
            }))
    }

    pub(crate) fn add_reader(&mut self, reader: PlannedReader) -> usize {
        self.readers
            .iter()
            .position(|known| *known == reader)
            .unwrap_or_else(|| {
                self.readers.push(reader);
                self.readers.len() - 1
            })
    }

    /// The store of a case.
    pub(crate) fn store_of(&self, case: &PlannedCase) -> &StoreUrl {
        &self.stores[self.layouts[case.layout].store]
    }

    /// A case's read chunks as lengths.
    pub(crate) fn block(&self, case: &PlannedCase, shape: &[u64]) -> Dims {
        let layout = &self.layouts[case.layout].choice.layout;
        self.readers[case.reader].name.block(
            case.read_chunks.as_ref(),
            layout,
            shape,
            self.array.dtype,
        )
    }

    /// The state of the page cache for a case, where its store has one that we can reach.
    pub(crate) fn cache(&self, case: &PlannedCase) -> Option<Cache> {
        match self.store_of(case).kind() {
            StoreKind::Memory if self.reading.caches.is_empty() => Some(Cache::Warm),
            StoreKind::Memory | StoreKind::Folder => Some(case.cache),
            StoreKind::Remote(_) => None,
        }
    }

    /// A case's values on the axes, with each left empty that does not apply to it.
    pub(super) fn axes(&self, case: &PlannedCase) -> Case {
        let (choice, workload) = (
            &self.layouts[case.layout].choice,
            &self.workloads[case.workload],
        );
        let (PlannedReader { name, environment }, python) =
            (&self.readers[case.reader], &self.reading.python);
        let store = self.store_of(case);
        let through_gateway =
            case.link.is_some() || python.count_requests || *store.kind() == StoreKind::Memory;
        let own_cluster = name.is_cluster() && python.scheduler.is_none();
        Case {
            layout: choice.layout.saved(),
            store: store.clone(),
            network: case.link.as_ref().map_or("none".into(), Link::to_string),
            in_flight: (name.is_native() || (name.is_python() && through_gateway))
                .then_some(case.in_flight),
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

    /// A case as a result holds it before its first sample, and why it is skipped, if it is.
    pub(crate) fn describe(&self, planned: &PlannedCase) -> (Case, Option<Error>) {
        let (mut case, job) = (self.axes(planned), self.runnable_job(planned));
        match &job {
            Ok(job) => {
                let values = self.workloads[planned.workload].values;
                case.selected_bytes = (values > 0).then(|| self.array.dtype.bytes(values));
                case.result_shape = join(&job.result_shape());
            }
            Err(error) => (case.status, case.reason) = (Status::Skipped, error.one_line()),
        }
        (case, job.err())
    }

    /// A case's job, unless its settings cannot work together.
    pub(super) fn runnable_job(&self, case: &PlannedCase) -> Result<&Job> {
        let (choice, shape) = (&self.layouts[case.layout].choice, &self.array.shape);
        choice.refusal.clone().map_or(Ok(()), Err)?;
        let job = self.workloads[case.workload]
            .job
            .as_ref()
            .map_err(Error::clone)?;
        if job.op.writes() {
            return can_write(job, &choice.layout).map(|()| job);
        }
        let (block, encoding) = (self.block(case, shape), choice.layout.encoding);
        let largest = job.steps.get(self.workloads[case.workload].largest);
        let most_blocks = largest
            .map_or(0, |step| volume(&step.shape()))
            .min(volume(&grid_shape(shape, &block)));
        let asked = || ReadChunks::name(case.read_chunks.as_ref());
        let (cause, fix) = match encoding.major() {
            _ if self.cache(case) == Some(Cache::Cold)
                && *self.store_of(case).kind() == StoreKind::Memory =>
            {
                (
                    "the memory store has no page cache to empty".to_owned(),
                    "use a folder",
                )
            }
            Some(major) if block[1 - major] < shape[1 - major] => (
                format!(
                    "read chunks {} split axis {}, which {encoding} cannot",
                    asked(),
                    1 - major
                ),
                "use -1 on that axis",
            ),
            _ if !job.batch
                && most_blocks > MAX_CHUNKS
                && job
                    .steps
                    .iter()
                    .any(|step| step.cell_count(&block) > MAX_CHUNKS) =>
            {
                (
                    format!(
                        "read chunks {} make over {} blocks",
                        asked(),
                        units::count(MAX_CHUNKS)
                    ),
                    "use larger read chunks",
                )
            }
            _ => {
                return largest
                    .map_or(Ok(()), |step| {
                        self.check_memory(case, step, if job.batch { shape } else { &block })
                    })
                    .map(|()| job);
            }
        };
        Err(Error::invalid(cause).with_fix(fix))
    }

    /// Fails if reading a selection in these blocks would take too much of this machine's memory.
    fn check_memory(&self, case: &PlannedCase, selection: &Selection, block: &[u64]) -> Result<()> {
        let reader = &self.readers[case.reader].name;
        if reader.is_cluster() && self.reading.python.scheduler.is_some() {
            return Ok(());
        }
        let waits = case.link.is_some()
            || self.cache(case) != Some(Cache::Warm)
            || case.in_flight < case.workers;
        let layout = &self.layouts[case.layout].choice.layout;
        let habits = reader.habits(layout.format, case.read_chunks.as_ref());
        let reading = Reading {
            layout,
            dtype: self.array.dtype,
            selection,
            block,
            workers: if habits.parallel {
                case.workers * case.threads_per_worker
            } else {
                1
            },
            ahead: if reader.is_native() && waits {
                case.in_flight
            } else {
                0
            },
            holds_blocks: !reader.is_native(),
            overlaps_blocks: !habits.block_by_block,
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
