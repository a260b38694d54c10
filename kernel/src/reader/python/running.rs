//! A Python reader while a run lasts: its processes, and taking a sample in one of them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use chunkbench_dataset::convention::StoredArray;
use chunkbench_dataset::python::Environment;
use chunkbench_dataset::python::LaunchSettings;
use chunkbench_dataset::python::environment::Interpreter;
use chunkbench_dataset::python::gateway::{Gateway, Lease};
use chunkbench_dataset::python::process::LEAST_START_S;
use chunkbench_dataset::python::process::{Limits, Process};
use chunkbench_dataset::python::protocol::{Reply, Request, Settings, Target};
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use chunkbench_model::record::Sample;
use chunkbench_model::shape::join;
use chunkbench_model::units::MIB;
use chunkbench_model::workload::{Op, Workload};
use chunkbench_storage::store::{Counts, Metered, child};

use super::needs::{self, Library, Route};
use super::worker::Worker;
use crate::reader::kind::{Outcome, Reader, ReaderName, SampleRequest};
use crate::reader::read_chunks::ReadChunks;
use crate::reader::settings::{DASK_THREADS, ReaderContext};
use crate::{Error, ErrorKind, Result, Stop};

const DEFAULT_TIMEOUT_S: f64 = 600.0;
/// The most blocks that are read at once from S3 where `--in-flight` is no axis of the case.
const DIRECT_IN_FLIGHT: usize = 16;
/// Digesting is slower than summing, so it gets a second beyond `--timeout` for this many values.
const DIGESTED_PER_SECOND: u64 = 10_000_000;

/// Starts a reader in an environment, and fails if Python or a package is missing.
pub(super) fn start(
    library: Library,
    name: &ReaderName,
    environment: &Environment,
    context: &ReaderContext,
) -> Result<Box<dyn Reader>> {
    let calls = context
        .workloads
        .iter()
        .filter_map(|workload| match workload {
            Workload::Call(file, function) => {
                Some(user_file(file, context).map(|file| (file, function.clone())))
            }
            _ => None,
        });
    let calls = calls.collect::<Result<Vec<_>>>()?;
    let reads = calls.is_empty() || calls.len() < context.workloads.len();
    let settings = Settings {
        reader: if name.file.is_some() {
            "file".into()
        } else {
            name.to_string()
        },
        file: name
            .file
            .as_ref()
            .map(|file| user_file(file, context))
            .transpose()?,
        calls,
        scheduler: context
            .python
            .scheduler
            .clone()
            .filter(|_| name.is_cluster()),
        processes: !context.python.no_processes,
        memory_limit: context.python.memory_limit,
        anonymous: context.access.anonymous,
        instance_credentials: context.access.instance_credentials,
        requester_pays: context.access.requester_pays,
    };
    let mut modules = if reads {
        library.modules
    } else {
        library.call_modules
    }
    .to_vec();
    modules.retain(|&module| {
        module != "distributed" || settings.scheduler.as_deref() != Some(DASK_THREADS)
    });
    let packages: Vec<&str> = modules
        .iter()
        .map(|module| needs::package(module))
        .collect();
    let mut launch = launch_settings(context);
    if !reads {
        launch.extra_packages.clear();
    }
    let mut python = Python {
        name: name.clone(),
        library,
        context: context.clone(),
        interpreter: Arc::new(Interpreter::resolve(environment, &launch, &packages)?),
        settings,
        modules,
        installed: BTreeMap::new(),
        elsewhere: false,
        workers: RefCell::default(),
        gateway: None,
    };
    let mut process = Process::spawn(&python.interpreter)?;
    let survey = process.ask(
        &Request::Survey {
            modules: &needs::PACKAGES,
        },
        &python.to_start(&context.stop),
    );
    python.installed = survey
        .map_err(|error| error.within(format!("the environment `{}`", environment.name)))?
        .installed;
    // Named here too, so that one `pip install` line holds all that is known to be needed.
    let scanpy = name.is_cluster() && context.workloads.contains(&Workload::Normalize);
    python.require(&[&python.modules[..], if scanpy { &["scanpy"] } else { &[] }].concat())?;
    python.elsewhere = python.load(&mut process, &context.stop)?.elsewhere;
    python.workers.get_mut().push(Worker::new(process));
    Ok(Box::new(python))
}

/// Whether an environment has these top-level modules. It imports none of them.
pub(crate) fn can_import(environment: &Environment, modules: &[&str]) -> bool {
    let context = LaunchSettings::default();
    let limits = Limits {
        since: Instant::now(),
        seconds: 30.0,
        memory: None,
        stop: &context.stop,
    };
    Interpreter::resolve(environment, &context, &[])
        .and_then(|interpreter| {
            Process::spawn(&Arc::new(interpreter))?.ask(&Request::Survey { modules }, &limits)
        })
        .is_ok_and(|reply| {
            modules
                .iter()
                .all(|module| reply.installed.contains_key(*module))
        })
}

/// How Python is started in a run. The extra packages are those that the worker needs on the run's stores.
pub(crate) fn launch_settings(context: &ReaderContext) -> LaunchSettings {
    let watched = context.python.count_requests || context.simulated;
    let routes = context
        .stores
        .iter()
        .flat_map(|store| [watched, false].map(|watched| Route::to(store, watched)));
    let modules = routes.flat_map(Route::fsspec_modules).chain(["numpy"]);
    let packages: BTreeSet<_> = modules.map(needs::package).collect();
    LaunchSettings {
        files: context.files.clone(),
        instance_credentials: context.access.instance_credentials,
        extra_packages: packages.into_iter().collect(),
        stop: context.stop.clone(),
    }
}

/// The absolute path of one of the user's Python files.
fn user_file(file: &str, context: &ReaderContext) -> Result<String> {
    let path = std::path::absolute(context.files.locate_with_home(file))
        .ok()
        .filter(|path| path.is_file());
    path.map(|path| path.display().to_string()).ok_or_else(|| {
        Error::invalid(format!("there is no Python file {file}")).with_fix("check the path")
    })
}

/// One reader in one environment.
struct Python {
    name: ReaderName,
    library: Library,
    context: ReaderContext,
    interpreter: Arc<Interpreter>,
    settings: Settings,
    /// What every process of this reader imports.
    modules: Vec<&'static str>,
    installed: BTreeMap<String, String>,
    /// Whether the user's scheduler has workers on other machines.
    elsewhere: bool,
    /// One for each setting of workers and threads, since libraries size their pools only once.
    workers: RefCell<Vec<Worker>>,
    gateway: Option<Gateway>,
}

impl Python {
    fn to_start<'a>(&self, stop: &'a Stop) -> Limits<'a> {
        let seconds = self
            .context
            .python
            .timeout
            .unwrap_or(DEFAULT_TIMEOUT_S)
            .max(LEAST_START_S);
        Limits {
            since: Instant::now(),
            seconds,
            memory: None,
            stop,
        }
    }

    fn to_sample<'a>(&self, stop: &'a Stop) -> Limits<'a> {
        // Dask applies the memory limit itself, to each worker.
        let memory = self
            .context
            .python
            .memory_limit
            .filter(|&limit| limit > 0 && !self.name.is_cluster());
        Limits {
            since: Instant::now(),
            seconds: self.context.python.timeout.unwrap_or(DEFAULT_TIMEOUT_S),
            memory,
            stop,
        }
    }

    fn require(&self, modules: &[&str]) -> Result<()> {
        let packages = modules.iter().map(|module| needs::package(module));
        let lacking: Vec<&str> = packages
            .filter(|package| !self.installed.contains_key(*package))
            .collect();
        if lacking.is_empty() {
            Ok(())
        } else {
            Err(self
                .interpreter
                .lacks(&lacking, &format!("the reader {}", self.name)))
        }
    }

    fn load(&self, process: &mut Process, stop: &Stop) -> Result<Reply> {
        process.ask(
            &Request::Load {
                settings: &self.settings,
                modules: &self.modules,
            },
            &self.to_start(stop),
        )
    }

    fn is_watched(&self, request: &SampleRequest) -> bool {
        request.link.is_some() || (self.context.python.count_requests && !request.job.op.writes())
    }

    fn route(&self, request: &SampleRequest) -> Route {
        match Route::to(request.store_url, self.is_watched(request)) {
            Route::Direct(_)
                if self.library.needs_gateway.is_some()
                    && !matches!(request.job.op, Op::Call { .. }) =>
            {
                Route::Gateway
            }
            route => route,
        }
    }

    /// Whether the worker opens the file through fsspec's block cache, where it opens it through fsspec.
    fn reads_ahead(&self, request: &SampleRequest) -> bool {
        let is_users = self.name.file.is_some() || matches!(request.job.op, Op::Call { .. });
        request.array.layout.format == FormatName::Hdf5 && !is_users
    }

    /// The limit that the case is labelled with. It has none unless it asks for the gateway.
    fn in_flight(&self, request: &SampleRequest) -> Option<usize> {
        let asked = Route::to(request.store_url, self.is_watched(request));
        (asked == Route::Gateway).then_some(request.in_flight)
    }

    /// The modules that a request needs besides the reader's own.
    fn modules_of(&self, request: &SampleRequest) -> Vec<&'static str> {
        // The user's own code imports what it needs.
        if matches!(request.job.op, Op::Call { .. }) || self.name.file.is_some() {
            return Vec::new();
        }
        self.library.modules_for(
            request,
            self.route(request),
            self.name.is_cluster(),
            &self.installed,
        )
    }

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
        } else if self.route(request) != Route::Folder {
            (
                "writes are timed only in a folder, with no simulated link",
                "use a folder as --store, and no --network",
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Unsupported, cause).with_fix(fix))
    }

    /// Takes the worker for a request out of the list, or starts one.
    fn take_worker(&mut self, request: &SampleRequest) -> Result<Worker> {
        let setting = match (self.name.is_cluster(), &self.settings.scheduler) {
            (true, None) => (request.workers, request.threads_per_worker),
            _ if self.library.fixed_threads => (request.workers, 1),
            _ => (1, 1),
        };
        let workers = self.workers.get_mut();
        workers.retain_mut(|worker| worker.process.is_healthy());
        let found = workers
            .iter()
            .position(|worker| worker.setting.is_none_or(|its| its == setting));
        let mut worker = if let Some(place) = found {
            workers.remove(place)
        } else {
            let mut process = Process::spawn(&self.interpreter)?;
            self.load(&mut process, request.stop)?;
            Worker::new(process)
        };
        worker.setting = Some(setting);
        Ok(worker)
    }

    fn lease(&mut self, request: &SampleRequest) -> Result<Lease> {
        let gateway = self.gateway.take().map_or_else(Gateway::start, Ok)?;
        let store = Metered::new(request.linked_store(), request.stop.clone());
        let in_flight = self.in_flight(request).unwrap_or(usize::MAX);
        self.gateway
            .insert(gateway)
            .offer(store, &request.array.key, in_flight)
    }

    /// Does all that a sample needs and must not be timed, and gives the slot of its job.
    fn prepare(&self, worker: &mut Worker, request: &SampleRequest) -> Result<usize> {
        let limits = self.to_start(request.stop);
        let modules = [self.modules.clone(), self.modules_of(request)].concat();
        if self.settings.scheduler.is_some() && self.route(request) != Route::Gateway {
            worker.reach(
                &request.store.location(&first_file(request.array)),
                true,
                &modules,
                &limits,
            )?;
        }
        if !worker.prepared.contains(&modules) {
            let (workers, threads) = (request.workers, request.threads_per_worker);
            worker.process.ask(
                &Request::Prepare {
                    modules: &modules,
                    workers,
                    threads,
                },
                &limits,
            )?;
            worker.prepared.insert(modules);
        }
        let mut job = std::borrow::Cow::Borrowed(request.job);
        if let Op::Call { file, function } = &request.job.op {
            job.to_mut().op = Op::Call {
                file: user_file(file, &self.context)?,
                function: function.clone(),
            };
        }
        worker.keep(&job, &limits)
    }

    /// Opens the array for the job in a slot, and gives the seconds that this took.
    fn open(
        &self,
        worker: &mut Worker,
        request: &SampleRequest,
        lease: Option<&Lease>,
        slot: usize,
        limits: &Limits,
    ) -> Result<Option<f64>> {
        let StoredArray {
            key,
            path: array,
            zipped,
            layout,
            shape,
            dtype,
            ..
        } = request.array;
        let target = Target {
            location: &lease.map_or_else(|| request.store.location(key), |lease| lease.url.clone()),
            array,
            format: layout.format.to_string(),
            encoding: layout.encoding.to_string(),
            zipped: *zipped,
            hdf5_page: layout.hdf5_page,
            shape,
            dtype: dtype.to_string(),
            // A batch that is too large for one read must still fetch each chunk once.
            block: &if request.job.batch && !self.library.keeps_blocks {
                layout.default_block(shape)
            } else {
                request.block.clone()
            },
            read_chunks: ReadChunks::name(request.read_chunks),
            workers: request.workers,
            in_flight: self.in_flight(request).unwrap_or(DIRECT_IN_FLIGHT),
            in_flight_given: self.in_flight(request).is_some() && self.context.in_flight_given,
            ours: request.array.ours,
            decoding: request.decoding,
            modules: self.modules_of(request),
            writing: request.writing,
        };
        Ok(worker
            .process
            .ask(
                &Request::Open {
                    trial: &target,
                    slot,
                },
                limits,
            )?
            .open_s)
    }

    fn sample(
        &self,
        worker: &mut Worker,
        request: &SampleRequest,
        lease: Option<&Lease>,
    ) -> Result<Outcome> {
        let slot = self.prepare(worker, request)?;
        let limits = self.to_sample(request.stop);
        let open_s = self.open(worker, request, lease, slot, &limits)?;
        // fsspec's first block holds values too, which the workload would otherwise fetch. So that block counts as
        // reading, and only the requests for the size count as opening.
        let reads_ahead = self.reads_ahead(request);
        let opening = lease.map(|lease| {
            if reads_ahead {
                Counts {
                    requests: lease.take_sizes(),
                    ..Counts::default()
                }
            } else {
                lease.take()
            }
        });
        let mut reply = worker.process.ask(
            &Request::Read {
                close: request.spot.is_none(),
            },
            &limits,
        )?;
        let counts = opening
            .zip(lease.map(Lease::take))
            .map(|(opening, reading)| {
                let counted_twice = if reads_ahead { opening.requests } else { 0 };
                (
                    opening,
                    Counts {
                        requests: reading.requests.saturating_sub(counted_twice),
                        ..reading
                    },
                )
            });
        let peak = reply
            .peak_rss_mb
            .map_or(0, |peak| (peak * MIB as f64) as u64);
        limits
            .check_memory(peak)
            .inspect_err(|_| worker.process.retire())?;
        if let Some(spot) = request.spot {
            let limits = self.to_sample(request.stop);
            let slot = worker.keep(spot, &limits)?;
            reply.digests = worker
                .process
                .ask(&Request::Digest { slot }, &limits)?
                .digests;
        }
        Ok(outcome(reply, open_s, counts))
    }

    fn digest_in(
        &self,
        worker: &mut Worker,
        request: &SampleRequest,
        lease: Option<&Lease>,
    ) -> Result<Outcome> {
        let slot = self.prepare(worker, request)?;
        let mut limits = self.to_sample(request.stop);
        limits.seconds += (request.job.values() / DIGESTED_PER_SECOND) as f64;
        self.open(worker, request, lease, slot, &limits)?;
        Ok(outcome(
            worker.process.ask(&Request::Digest { slot }, &limits)?,
            None,
            None,
        ))
    }

    /// Calls `work` with the request's worker, and with its lease on the gateway if it needs one.
    fn with_worker(
        &mut self,
        request: &SampleRequest,
        work: fn(&Self, &mut Worker, &SampleRequest, Option<&Lease>) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let lease = (self.route(request) == Route::Gateway)
            .then(|| self.lease(request))
            .transpose()?;
        let mut worker = self.take_worker(request)?;
        let outcome = work(self, &mut worker, request, lease.as_ref());
        if self.name.is_cluster() && self.settings.scheduler.is_none() {
            worker.process.suspend();
        }
        if worker.process.is_healthy() {
            self.workers.get_mut().push(worker);
        }
        request.stop.check()?;
        lease.as_ref().map_or(Ok(()), Lease::check)?;
        let mut outcome = outcome?;
        let scheme = request
            .store_url
            .scheme()
            .filter(|_| chunkbench_storage::store::fsspec_package(request.store_url).is_none());
        let own = scheme.map(|scheme| format!("{scheme}://"));
        let why = own
            .as_ref()
            .map(|_| "Python readers reach only S3 by themselves");
        let why = why.or(self
            .library
            .needs_gateway
            .filter(|_| request.store_url.is_remote()));
        if let Some(why) = why.filter(|_| lease.is_some() && !self.is_watched(request)) {
            let others = if outcome.fallback.is_empty() {
                ""
            } else {
                "; "
            };
            outcome.fallback = format!(
                "our gateway in front of {}, since {why}{others}{}",
                own.as_deref().unwrap_or("S3"),
                outcome.fallback
            );
        }
        Ok(outcome)
    }
}

impl Reader for Python {
    fn admit(&self, request: &SampleRequest) -> Result<()> {
        let route = self.route(request);
        if !matches!(request.job.op, Op::Call { .. }) {
            let format = request.array.layout.format;
            if !self.name.kind.formats.contains(&format) {
                let (what, usual) = if format == FormatName::Hdf5 {
                    ("HDF5", "h5py")
                } else {
                    ("Zarr", "zarr-python")
                };
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    format!("{} cannot read {what}", self.name),
                )
                .with_fix(format!("use --reader {usual}")));
            }
            (self.library.check)(
                request,
                route,
                self.installed.get("zarr").map_or("", String::as_str),
            )?;
        }
        if request.job.op.writes() {
            self.admit_write(request)?;
        }
        if self.elsewhere && route == Route::Gateway {
            let cause = "the scheduler has workers on other machines, which cannot reach the gateway on loopback";
            return Err(Error::new(ErrorKind::Unsupported, cause)
                .with_fix("leave out --network and --count-requests, and use a folder or S3"));
        }
        let modules = self.modules_of(request);
        self.require(&modules)?;
        match self.workers.borrow_mut().first_mut() {
            Some(worker) if self.settings.scheduler.is_some() && route != Route::Gateway => {
                let key = if request.array.ours {
                    "chunkbench-probe".into()
                } else {
                    first_file(request.array)
                };
                worker.reach(
                    &request.store.location(&key),
                    !request.array.ours,
                    &modules,
                    &self.to_start(request.stop),
                )
            }
            _ => Ok(()),
        }
    }

    fn get_ready(&mut self, request: &SampleRequest) -> Result<()> {
        self.with_worker(request, |python, worker, request, _| {
            python.prepare(worker, request).map(|_| Outcome::default())
        })
        .map(drop)
    }

    fn run(&mut self, request: &SampleRequest) -> Result<Outcome> {
        self.with_worker(request, Self::sample)
    }

    fn digest(&mut self, request: &SampleRequest) -> Result<Outcome> {
        self.with_worker(request, Self::digest_in)
    }
}

/// The key of a file that any reader of the array must open.
fn first_file(stored_array: &StoredArray) -> String {
    let name = match (stored_array.layout.format, stored_array.layout.encoding) {
        _ if stored_array.zipped => return stored_array.key.clone(),
        (FormatName::Hdf5, _) => return stored_array.key.clone(),
        (FormatName::Zarr3, _) => "zarr.json",
        (FormatName::Zarr2, Encoding::Dense) => ".zarray",
        (FormatName::Zarr2, _) => ".zgroup",
    };
    child(&child(&stored_array.key, &stored_array.path), name)
}

/// `counts` are those of opening and of reading, if the reader went through the gateway.
fn outcome(reply: Reply, open_s: Option<f64>, counts: Option<(Counts, Counts)>) -> Outcome {
    let sample = Sample {
        elapsed_s: reply.elapsed_s,
        open_s,
        open_requests: open_s.and(counts).map(|(opening, _)| opening.requests),
        requests: counts.map(|(_, reading)| reading.requests),
        bytes_read: counts.map(|(_, reading)| reading.bytes),
        bytes_written: reply.bytes_written,
        retries: counts.map(|(opening, reading)| opening.retries + reading.retries),
        peak_rss_mb: reply.peak_rss_mb,
        driver_max_rss_mb: reply.driver_max_rss_mb,
        worker_rss_before_mb: reply.worker_rss_before_mb,
        worker_rss_after_mb: reply.worker_rss_after_mb,
        ..Sample::default()
    };
    Outcome {
        sample,
        answer: reply.answer,
        single_precision: reply.single_precision,
        decoded: reply.decoded,
        digests: reply.digests,
        digest_s: reply.digest_s,
        task_count: reply.task_count,
        read_chunksize: join(&reply.block),
        result_nbytes: reply.result_nbytes,
        fallback: reply.fallback,
        versions: reply.versions,
    }
}
