//! Readers that run in a Python process, which times itself and stays warm between samples.

mod environment;
mod gateway;
mod needs;
mod process;
mod protocol;
mod uv;
mod worker;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use chunkbench_model::record::Sample;
use chunkbench_model::shape::join;
use chunkbench_model::units::MIB;
use chunkbench_model::workload::{Op, Workload};

use super::{Kind, Outcome, Reader, Trial};
use crate::convention::StoredArray;
use crate::spec::{Environment, Spec};
use crate::store::{Counts, Metered, child};
use crate::{Error, ErrorKind, Result, Stop};
use chunkbench_model::layout::{Encoding, FormatName};
use environment::Interpreter;
use gateway::{Gateway, Lease};
use process::{Limits, Process};
use protocol::{Reply, Request, Settings, Target};
use worker::Worker;

const DEFAULT_TIMEOUT_S: f64 = 600.0;
/// Imports and the start of a cluster get this long, however short `--timeout` is.
const LEAST_START_S: f64 = 120.0;
/// The most blocks that are read at once from S3 where `--in-flight` is no axis of the case.
const DIRECT_IN_FLIGHT: usize = 16;

/// How a reader reaches a store.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Folder,
    S3,
    Gateway,
}

impl Route {
    /// `watched` says that reads must be delayed or counted.
    fn to(location: &str, watched: bool, zarrs: bool) -> Self {
        let memory = location.eq_ignore_ascii_case("memory") || location.starts_with("memory://");
        match (watched || memory, location.starts_with("s3://")) {
            (false, false) => Self::Folder,
            (false, true) if !zarrs => Self::S3,
            _ => Self::Gateway,
        }
    }
}

/// Starts a reader in an environment, and fails if Python or a package is missing.
pub(super) fn start(kind: &Kind, environment: &Environment, spec: &Spec) -> Result<Box<dyn Reader>> {
    let calls = spec.workloads.iter().filter_map(|(workload, _)| match workload {
        Workload::Call(file, function) => Some(user_file(file, spec).map(|file| (file, function.clone()))),
        _ => None,
    });
    let calls = calls.collect::<Result<Vec<_>>>()?;
    let reads = calls.is_empty() || calls.len() < spec.workloads.len();
    let settings = Settings {
        reader: if matches!(kind, Kind::File(_)) { "file".into() } else { kind.to_string() },
        file: if let Kind::File(file) = kind { Some(user_file(file, spec)?) } else { None },
        calls,
        scheduler: spec.scheduler.clone().filter(|_| *kind == Kind::Dask),
        processes: !spec.no_processes,
        memory_limit: spec.memory_limit,
        read_ahead: !spec.no_read_ahead,
        anonymous: spec.access.anonymous,
        instance_credentials: spec.access.instance_credentials,
    };
    let modules = needs::of_reader(kind, reads);
    let packages: Vec<&str> = modules.iter().map(|module| needs::package(module)).collect();
    let helpers = if reads { helpers(spec) } else { Vec::new() };
    let mut python = Python {
        kind: kind.clone(),
        spec: spec.clone(),
        interpreter: Arc::new(Interpreter::resolve(environment, spec, &packages, &helpers)?),
        settings,
        modules,
        installed: BTreeMap::new(),
        elsewhere: false,
        workers: RefCell::default(),
        gateway: None,
    };
    let mut process = Process::spawn(&python.interpreter)?;
    let survey = process.ask(&Request::Survey { modules: &needs::PACKAGES }, &python.to_start(&spec.stop));
    python.installed =
        survey.map_err(|error| error.within(format!("the environment `{}`", environment.name)))?.installed;
    // Named here too, so that one `pip install` line holds all that is known to be needed.
    let scanpy = *kind == Kind::Dask && spec.workloads.iter().any(|(workload, _)| *workload == Workload::Normalize);
    python.require(&[&python.modules[..], if scanpy { &["scanpy"] } else { &[] }].concat())?;
    python.elsewhere = python.load(&mut process, &spec.stop)?.elsewhere;
    python.workers.get_mut().push(Worker::new(process));
    Ok(Box::new(python))
}

/// Whether an environment has these top-level modules. It imports none of them.
pub(crate) fn can_import(environment: &Environment, modules: &[&str]) -> bool {
    let spec = Spec::default();
    let limits = Limits { since: Instant::now(), seconds: 30.0, memory: None, stop: &spec.stop };
    Interpreter::resolve(environment, &spec, &[], &[])
        .and_then(|interpreter| Process::spawn(&Arc::new(interpreter))?.ask(&Request::Survey { modules }, &limits))
        .is_ok_and(|reply| modules.iter().all(|module| reply.installed.contains_key(*module)))
}

/// The packages that the worker needs on this spec's stores, and the user has no reason to think of.
fn helpers(spec: &Spec) -> Vec<&'static str> {
    let watched = spec.count_requests || spec.links.iter().any(Option::is_some);
    let stores = spec.stores.iter().chain(spec.input.iter().filter(|_| spec.in_place)).map(String::as_str).chain([""]);
    let routes = stores.flat_map(|store| [watched, false].map(|watched| Route::to(store, watched, false)));
    let modules = routes.flat_map(|route| needs::of_route(&Kind::ZarrPython, route)).chain(&["numpy"]);
    modules.map(|module| needs::package(module)).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The absolute path of one of the user's Python files.
fn user_file(file: &str, spec: &Spec) -> Result<String> {
    let path = std::path::absolute(environment::locate(file, spec)).ok().filter(|path| path.is_file());
    path.map(|path| path.display().to_string())
        .ok_or_else(|| Error::invalid(format!("there is no Python file {file}")).with_fix("check the path"))
}

/// One reader in one environment.
struct Python {
    kind: Kind,
    spec: Spec,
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
        let seconds = self.spec.timeout.unwrap_or(DEFAULT_TIMEOUT_S).max(LEAST_START_S);
        Limits { since: Instant::now(), seconds, memory: None, stop }
    }

    fn to_sample<'a>(&self, stop: &'a Stop) -> Limits<'a> {
        // Dask applies the memory limit itself, to each worker.
        let memory = self.spec.memory_limit.filter(|&limit| limit > 0 && self.kind != Kind::Dask);
        Limits { since: Instant::now(), seconds: self.spec.timeout.unwrap_or(DEFAULT_TIMEOUT_S), memory, stop }
    }

    fn require(&self, modules: &[&str]) -> Result<()> {
        let packages = modules.iter().map(|module| needs::package(module));
        let lacking: Vec<&str> = packages.filter(|package| !self.installed.contains_key(*package)).collect();
        if lacking.is_empty() {
            Ok(())
        } else {
            Err(self.interpreter.lacks(&lacking, &format!("the reader {}", self.kind)))
        }
    }

    fn load(&self, process: &mut Process, stop: &Stop) -> Result<Reply> {
        process.ask(&Request::Load { settings: &self.settings, modules: &self.modules }, &self.to_start(stop))
    }

    fn is_watched(&self, trial: &Trial) -> bool {
        trial.link.is_some() || self.spec.count_requests
    }

    fn route(&self, trial: &Trial) -> Route {
        let zarrs = self.kind == Kind::ZarrsPython && !matches!(trial.job.op, Op::Call { .. });
        Route::to(&trial.store.location(&trial.stored_array.key), self.is_watched(trial), zarrs)
    }

    /// The limit that the case is labelled with. It has none unless it asks for the gateway.
    fn in_flight(&self, trial: &Trial) -> Option<usize> {
        let asked = Route::to(&trial.store.location(&trial.stored_array.key), self.is_watched(trial), false);
        (asked == Route::Gateway).then_some(trial.in_flight)
    }

    /// The modules that a trial needs besides the reader's own.
    fn modules_of(&self, trial: &Trial) -> Vec<&'static str> {
        needs::of_trial(&self.kind, trial, self.route(trial))
    }

    /// Takes the worker for a trial out of the list, or starts one.
    fn take_worker(&mut self, trial: &Trial) -> Result<Worker> {
        let setting = match self.kind {
            Kind::Dask if self.settings.scheduler.is_none() => (trial.workers, trial.threads_per_worker),
            Kind::ZarrPython | Kind::ZarrsPython => (trial.workers, 1),
            _ => (1, 1),
        };
        let workers = self.workers.get_mut();
        workers.retain_mut(|worker| worker.process.is_healthy());
        let found = workers.iter().position(|worker| worker.setting.is_none_or(|its| its == setting));
        let mut worker = if let Some(place) = found {
            workers.remove(place)
        } else {
            let mut process = Process::spawn(&self.interpreter)?;
            self.load(&mut process, trial.stop)?;
            Worker::new(process)
        };
        worker.setting = Some(setting);
        Ok(worker)
    }

    fn lease(&mut self, trial: &Trial) -> Result<Lease> {
        let gateway = self.gateway.take().map_or_else(Gateway::start, Ok)?;
        let store = Metered::new(trial.linked_store(), trial.stop.clone());
        let in_flight = self.in_flight(trial).unwrap_or(usize::MAX);
        self.gateway.insert(gateway).offer(store, &trial.stored_array.key, in_flight)
    }

    /// Does all that a sample needs and must not be timed, and gives the slot of its job.
    fn prepare(&self, worker: &mut Worker, trial: &Trial) -> Result<usize> {
        let limits = self.to_start(trial.stop);
        let modules = [self.modules.clone(), self.modules_of(trial)].concat();
        if self.settings.scheduler.is_some() && self.route(trial) != Route::Gateway {
            worker.reach(&trial.store.location(&first_file(trial.stored_array)), true, &modules, &limits)?;
        }
        if !worker.prepared.contains(&modules) {
            let (workers, threads) = (trial.workers, trial.threads_per_worker);
            worker.process.ask(&Request::Prepare { modules: &modules, workers, threads }, &limits)?;
            worker.prepared.insert(modules);
        }
        let mut job = std::borrow::Cow::Borrowed(trial.job);
        if let Op::Call { file, function } = &trial.job.op {
            job.to_mut().op = Op::Call { file: user_file(file, &self.spec)?, function: function.clone() };
        }
        worker.keep(&job, &limits)
    }

    fn sample(&self, worker: &mut Worker, trial: &Trial, lease: Option<&Lease>) -> Result<Outcome> {
        let slot = self.prepare(worker, trial)?;
        let StoredArray { key, path: array, zipped, layout, shape, .. } = trial.stored_array;
        let target = Target {
            location: &lease.map_or_else(|| trial.store.location(key), |lease| lease.url.clone()),
            array,
            format: layout.format.to_string(),
            encoding: layout.encoding.to_string(),
            zipped: *zipped,
            shape,
            // A batch that is too large for one read must still fetch each chunk once.
            block: &if trial.job.batch && self.kind != Kind::Dask {
                layout.default_block(shape)
            } else {
                trial.block.clone()
            },
            block_given: trial.read_chunks.is_some(),
            workers: trial.workers,
            in_flight: self.in_flight(trial).unwrap_or(DIRECT_IN_FLIGHT),
            in_flight_given: self.in_flight(trial).is_some() && !self.spec.in_flight.is_empty(),
        };
        let limits = self.to_sample(trial.stop);
        let open_s = worker.process.ask(&Request::Open { trial: &target, slot }, &limits)?.open_s;
        let opening = lease.map(Lease::take);
        let reply = worker.process.ask(&Request::Read, &limits)?;
        let peak = reply.peak_rss_mb.map_or(0, |peak| (peak * MIB as f64) as u64);
        limits.check_memory(peak).inspect_err(|_| worker.process.retire())?;
        Ok(outcome(reply, open_s, opening.zip(lease.map(Lease::take))))
    }
}

impl Reader for Python {
    fn admit(&self, trial: &Trial) -> Result<()> {
        let route = self.route(trial);
        needs::check_support(&self.kind, trial, route, self.installed.get("zarr").map_or("", String::as_str))?;
        if self.elsewhere && route == Route::Gateway {
            let cause = "the scheduler has workers on other machines, which cannot reach the gateway on loopback";
            return Err(Error::new(ErrorKind::Unsupported, cause)
                .with_fix("leave out --network and --count-requests, and use a folder or S3"));
        }
        let modules = self.modules_of(trial);
        self.require(&modules)?;
        match self.workers.borrow_mut().first_mut() {
            Some(worker) if self.settings.scheduler.is_some() && route != Route::Gateway => {
                let key =
                    if trial.stored_array.ours { "chunkbench-probe".into() } else { first_file(trial.stored_array) };
                worker.reach(
                    &trial.store.location(&key),
                    !trial.stored_array.ours,
                    &modules,
                    &self.to_start(trial.stop),
                )
            }
            _ => Ok(()),
        }
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome> {
        let lease = (self.route(trial) == Route::Gateway).then(|| self.lease(trial)).transpose()?;
        let mut worker = self.take_worker(trial)?;
        let outcome = self.sample(&mut worker, trial, lease.as_ref());
        if self.kind == Kind::Dask && self.settings.scheduler.is_none() {
            worker.process.suspend();
        }
        if worker.process.is_healthy() {
            self.workers.get_mut().push(worker);
        }
        trial.stop.check()?;
        lease.as_ref().map_or(Ok(()), Lease::check)?;
        let mut outcome = outcome?;
        if lease.is_some() && self.in_flight(trial).is_none() {
            let others = if outcome.fallback.is_empty() { "" } else { "; " };
            outcome.fallback =
                format!("our gateway in front of S3, since zarrs cannot use s3fs{others}{}", outcome.fallback);
        }
        Ok(outcome)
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
        task_count: reply.task_count,
        read_chunksize: join(&reply.block),
        result_nbytes: reply.result_nbytes,
        fallback: reply.fallback,
        versions: reply.versions,
    }
}
