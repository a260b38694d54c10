//! A started Python reader: which cases it can run, and which of its processes takes each sample.
//!
//! A *sample* is one timing of a workload, and `sample.rs` has the messages that make one up. If
//! requests must be counted or delayed, Python reads through the *gateway*, an HTTP server of ours
//! on loopback. A *lease* is the gateway's offer of one dataset for one sample.
//!
//! A [`Worker`] is one Python process of the reader. The number `request.workers` is something
//! else: how many threads or Dask workers read in that process.
//!
//! A *reader* is a library whose reading is timed, such as h5py, or our own code, `native`. A
//! *case* is one thing to time, such as h5py summing a local HDF5 file with chunks of 256x1024. A
//! *request*, as a parameter here, describes one sample: the array, the store and what to read. The
//! *route* is the way by which Python reaches the store: by a path, directly, or through the
//! gateway. A *link* is a simulated network between the reader and the store, such as `--network
//! cloud`. INPUT is the dataset that the user names on the command line. The workload `call` times
//! a Python function of the user's.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use chunkbench_dataset::convention::StoredArray;
use chunkbench_dataset::python::environment::Interpreter;
use chunkbench_dataset::python::gateway::{Gateway, Lease};
use chunkbench_dataset::python::process::{LEAST_START_S, RequestLimits, WorkerProcess};
use chunkbench_dataset::python::protocol::{WorkerReply, WorkerRequest, WorkerSettings};
use chunkbench_model::codec::CodecReader;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use chunkbench_model::workload::Op;
use chunkbench_storage::store::{Metered, child, fsspec_package};

use super::needs::{self, Installed, PythonLibrary, StoreRoute};
use super::worker::Worker;
use crate::reader::kind::{Reader, ReaderName, SampleOutcome, SampleRequest, format_family};
use crate::reader::settings::ReaderContext;
use crate::reader::usual_for;
use crate::{Error, ErrorKind, Result, Stop};

/// The connections that s3fs opens at most, which is botocore's default.
const S3FS_CONNECTIONS: usize = 10;

/// The seconds that a sample may take without `--timeout`.
pub(super) const DEFAULT_TIMEOUT_S: f64 = 600.0;

/// One Python reader, such as h5py, in one Python installation. It owns the processes that take its
/// samples, and keeps them alive between samples.
pub(super) struct PythonReader {
    pub(super) name: ReaderName,
    /// What this reader's library needs, and what it can do.
    pub(super) library: PythonLibrary,
    /// The settings of the whole run.
    pub(super) context: ReaderContext,
    /// The Python in which new processes are started.
    pub(super) interpreter: Arc<Interpreter>,
    /// The settings that each new process is sent.
    pub(super) settings: WorkerSettings,
    /// The modules that every process imports.
    pub(super) modules: Vec<&'static str>,
    /// The version of each package that the environment has.
    pub(super) installed: Installed,
    /// Whether the user's Dask scheduler has workers on other machines.
    pub(super) has_remote_workers: bool,
    /// The idle processes. There is one for each number of workers and threads, since libraries
    /// size their thread pools only once.
    pub(super) idle: RefCell<Vec<Worker>>,
    /// The gateway, once a sample has needed it.
    pub(super) gateway: Option<Gateway>,
}

impl PythonReader {
    /// Returns the limits for untimed work that begins now, such as importing modules.
    pub(super) fn start_limits<'a>(&self, stop: &'a Stop) -> RequestLimits<'a> {
        let timeout = self.context.python.timeout.unwrap_or(DEFAULT_TIMEOUT_S);
        RequestLimits {
            since: Instant::now(),
            seconds: timeout.max(LEAST_START_S),
            memory: None,
            stop,
        }
    }

    /// Returns the limits on time and memory for a sample that begins now.
    pub(super) fn sample_limits<'a>(&self, stop: &'a Stop) -> RequestLimits<'a> {
        // A limit of 0 means none. On a cluster, Dask applies the limit itself to each worker.
        let memory = self
            .context
            .python
            .memory_limit
            .filter(|&limit| limit > 0 && !self.name.is_cluster());
        RequestLimits {
            since: Instant::now(),
            seconds: self.context.python.timeout.unwrap_or(DEFAULT_TIMEOUT_S),
            memory,
            stop,
        }
    }

    /// Fails unless the packages of all these modules are installed.
    pub(super) fn require(&self, modules: &[&str]) -> Result<()> {
        let packages = modules.iter().map(|module| needs::package(module));
        let lacking: Vec<&str> = packages
            .filter(|package| !self.installed.contains_key(*package))
            .collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let needed_by = format!("the reader {}", self.name);
        Err(self.interpreter.lacks(&lacking, &needed_by))
    }

    /// Sends a new process the reader's settings, and has it import the reader's modules.
    pub(super) fn load(&self, process: &mut WorkerProcess, stop: &Stop) -> Result<WorkerReply> {
        process.ask(
            &WorkerRequest::Load {
                settings: &self.settings,
                modules: &self.modules,
            },
            &self.start_limits(stop),
        )
    }

    /// Whether the sample's requests must be delayed or counted.
    fn delays_or_counts(&self, request: &SampleRequest) -> bool {
        request.link.is_some() || (self.context.python.count_requests && !request.job.op.writes())
    }

    /// Returns the way by which Python reaches the store in this sample.
    ///
    /// Some libraries cannot reach a server directly, and get the gateway. That does not apply to
    /// the workload `call`, in which the user's function opens the dataset.
    pub(super) fn route(&self, request: &SampleRequest) -> StoreRoute {
        let route = StoreRoute::to(request.store_url, self.delays_or_counts(request));
        let is_call = matches!(request.job.op, Op::Call { .. });
        if matches!(route, StoreRoute::Direct(_))
            && self.library.needs_gateway.is_some()
            && !is_call
        {
            return StoreRoute::Gateway;
        }
        route
    }

    /// Returns the most requests that the gateway lets through at once, or `None` for no limit.
    ///
    /// `--in-flight` applies if every Python reader would use the gateway for this sample, because
    /// of the store or the flags. It does not apply if only this library needs the gateway.
    pub(super) fn in_flight(&self, request: &SampleRequest) -> Option<usize> {
        let asked = StoreRoute::to(request.store_url, self.delays_or_counts(request));
        (asked == StoreRoute::Gateway).then_some(request.in_flight)
    }

    /// Returns the modules that a request needs besides the reader's own.
    pub(super) fn modules_of(&self, request: &SampleRequest) -> Vec<&'static str> {
        // The user's own code imports what it needs.
        if matches!(request.job.op, Op::Call { .. }) || self.name.is_script() {
            return Vec::new();
        }
        let layout = &request.array.layout;
        let route = self.route(request);
        let mut modules = (self.library.backend)(request, route, &self.installed);
        // netCDF4 brings its own libhdf5, and its own filters.
        let uses_h5py = layout.format == FormatName::Hdf5 && !modules.contains(&"netCDF4");
        if uses_h5py && !layout.codec.opens_in(CodecReader::H5py, layout.format) {
            modules.push("hdf5plugin");
        }
        if layout.encoding != Encoding::Dense {
            modules.extend(["anndata.experimental", "scipy.sparse"]);
        }
        if self.name.is_cluster() && matches!(request.job.op, Op::Normalize { scanpy: true, .. }) {
            modules.push("scanpy");
        }
        if self.library.uses_fsspec {
            modules.extend(route.fsspec_modules());
        }
        modules
    }

    /// Fails with the reason if the reader cannot run a workload that writes.
    fn admit_write(&self, request: &SampleRequest) -> Result<()> {
        let (cause, fix) = if !request.array.ours {
            (
                "a workload that writes runs only on a scratch copy, since INPUT is never changed",
                "leave out --in-place",
            )
        } else if !self.library.writes {
            (
                "a workload that writes needs h5py, zarr-python, tensorstore or xarray",
                "choose another --reader",
            )
        } else if self.route(request) != StoreRoute::Folder {
            (
                "writes are timed only in a folder, with no simulated link",
                "use a folder as --store, and no --network",
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Unsupported, cause).with_fix(fix))
    }

    /// Takes a suitable process out of the idle ones, or starts a new one. Idle processes that are
    /// no longer healthy are dropped.
    fn take_worker(&mut self, request: &SampleRequest) -> Result<Worker> {
        let starts_cluster = self.name.is_cluster() && self.settings.scheduler.is_none();
        // The numbers of workers and of threads in each that the process will be tied to.
        let pool_size = if starts_cluster {
            (request.workers, request.threads_per_worker)
        } else if self.library.fixed_threads {
            (request.workers, 1)
        } else {
            // One process serves any number of workers, so all requests get the same value.
            (1, 1)
        };
        let idle = self.idle.get_mut();
        idle.retain_mut(|worker| worker.process.is_healthy());
        let found = idle
            .iter()
            .position(|worker| worker.pool_size.is_none_or(|fixed| fixed == pool_size));
        let mut worker = if let Some(index) = found {
            idle.remove(index)
        } else {
            let mut process = WorkerProcess::spawn(&self.interpreter)?;
            self.load(&mut process, request.stop)?;
            Worker::new(process)
        };
        worker.pool_size = Some(pool_size);
        Ok(worker)
    }

    /// Offers the request's dataset on the gateway, which is started on first use.
    fn lease(&mut self, request: &SampleRequest) -> Result<Lease> {
        let gateway = match self.gateway.take() {
            Some(gateway) => gateway,
            None => Gateway::start()?,
        };
        let store = Metered::new(request.linked_store(), request.stop.clone());
        let mut in_flight = self.in_flight(request).unwrap_or(usize::MAX);
        // On a link we stand in for s3fs. Each worker of a cluster would have its own connections.
        let has_one_pool = self.library.uses_fsspec && !self.name.is_cluster();
        if request.link.is_some() && has_one_pool && !self.context.in_flight_given {
            in_flight = in_flight.min(S3FS_CONNECTIONS);
        }
        let lease = self
            .gateway
            .insert(gateway)
            .offer(store, &request.array.key, in_flight)?;
        if request.link.is_some() {
            lease.stand_in_for_s3();
        }
        Ok(lease)
    }

    /// Calls `work` with a process for the request, and with a lease if it reads through the
    /// gateway. Afterwards the process is idle again, if it is still healthy.
    ///
    /// If the sample went through the gateway although no flag asked for that, a note that says why
    /// is added to the outcome.
    fn with_worker(
        &mut self,
        request: &SampleRequest,
        work: fn(&Self, &mut Worker, &SampleRequest, Option<&Lease>) -> Result<SampleOutcome>,
    ) -> Result<SampleOutcome> {
        let lease = match self.route(request) {
            StoreRoute::Gateway => Some(self.lease(request)?),
            StoreRoute::Folder | StoreRoute::Direct(_) => None,
        };
        let mut worker = self.take_worker(request)?;
        let outcome = work(self, &mut worker, request, lease.as_ref());
        if self.name.is_cluster() && self.settings.scheduler.is_none() {
            // An idle Dask cluster would take processor time from other samples.
            worker.process.suspend();
        }
        if worker.process.is_healthy() {
            self.idle.get_mut().push(worker);
        }
        // An interruption, or a failure of the store, explains more than Python's own error does.
        request.stop.check()?;
        if let Some(lease) = &lease {
            lease.check()?;
        }
        let mut outcome = outcome?;
        if lease.is_some()
            && !self.delays_or_counts(request)
            && let Some(mut note) = self.gateway_note(request)
        {
            if !outcome.fallback.is_empty() {
                note = format!("{note}; {}", outcome.fallback);
            }
            outcome.fallback = note;
        }
        Ok(outcome)
    }

    /// Explains why a remote store is read through the gateway although no setting asks for that.
    fn gateway_note(&self, request: &SampleRequest) -> Option<String> {
        let url = request.store_url;
        let (store, why) = match url.scheme() {
            Some(scheme) if fsspec_package(url).is_none() => (
                format!("{scheme}://"),
                "Python readers reach only S3 by themselves",
            ),
            _ if url.is_remote() => ("S3".to_owned(), self.library.needs_gateway?),
            _ => return None,
        };
        Some(format!("our gateway in front of {store}, since {why}"))
    }
}

impl Reader for PythonReader {
    /// Fails if the library cannot read the layout or run the workload, or if a package is missing.
    /// With the user's own Dask cluster, this also asks the cluster whether it can reach the store.
    fn admit(&self, request: &SampleRequest) -> Result<()> {
        let route = self.route(request);
        if !matches!(request.job.op, Op::Call { .. }) {
            let format = request.array.layout.format;
            if !self.name.can_open(format) {
                let cause = format!("{} cannot read {}", self.name, format_family(format));
                let fix = format!("use --reader {}", usual_for(format));
                return Err(Error::new(ErrorKind::Unsupported, cause).with_fix(fix));
            }
            // The version is empty if zarr-python is not installed.
            let zarr_version = self.installed.get("zarr").map_or("", String::as_str);
            (self.library.check)(request, route, zarr_version)?;
        }
        if request.job.op.writes() {
            self.admit_write(request)?;
        }
        if self.has_remote_workers && route == StoreRoute::Gateway {
            let cause = "the scheduler has workers on other machines, which cannot reach the \
                         gateway on loopback";
            return Err(Error::new(ErrorKind::Unsupported, cause)
                .with_fix("leave out --network and --count-requests, and use a folder or S3"));
        }
        let modules = self.modules_of(request);
        self.require(&modules)?;
        if self.settings.scheduler.is_none() || route == StoreRoute::Gateway {
            return Ok(());
        }

        // The workers of the user's cluster must be able to reach the store.
        let mut idle = self.idle.borrow_mut();
        let Some(worker) = idle.first_mut() else {
            return Ok(());
        };
        // INPUT exists, so one of its files can be tried. Our own copy has not been written yet, so
        // a made-up key in its store is tried instead.
        let exists = !request.array.ours;
        let key = if exists {
            first_file(request.array)
        } else {
            "chunkbench-probe".into()
        };
        let limits = self.start_limits(request.stop);
        let location = request.store.location(&key);
        worker.check_cluster_reaches(&location, exists, &modules, &limits)
    }

    /// Starts what a sample needs, such as a cluster.
    fn get_ready(&mut self, request: &SampleRequest) -> Result<()> {
        self.with_worker(request, |python, worker, request, _| {
            python
                .prepare(worker, request)
                .map(|_| SampleOutcome::default())
        })
        .map(drop)
    }

    fn run(&mut self, request: &SampleRequest) -> Result<SampleOutcome> {
        self.with_worker(request, Self::sample)
    }

    /// Opens the array afresh, reads it as the job would, and gives only the digests of its
    /// selections.
    fn digest(&mut self, request: &SampleRequest) -> Result<SampleOutcome> {
        self.with_worker(request, Self::digest_only)
    }
}

/// Returns the key of a file that any reader of the array must open: the HDF5 or zip file, or the
/// Zarr metadata. It serves to test whether a Dask cluster can reach the array.
pub(super) fn first_file(array: &StoredArray) -> String {
    let layout = &array.layout;
    if array.zipped || layout.format.features().one_file {
        return array.key.clone();
    }
    let name = if layout.format == FormatName::Zarr3 {
        "zarr.json"
    } else if layout.encoding == Encoding::Dense {
        ".zarray"
    } else {
        ".zgroup"
    };
    child(&child(&array.key, &array.path), name)
}

/// Returns the absolute path of one of the user's Python files, and fails if there is no such file.
pub(super) fn user_file(file: &str, context: &ReaderContext) -> Result<String> {
    match std::path::absolute(context.files.locate_with_home(file)) {
        Ok(path) if path.is_file() => Ok(path.display().to_string()),
        _ => {
            Err(Error::invalid(format!("there is no Python file {file}"))
                .with_fix("check the path"))
        }
    }
}
