//! Starts a Python reader: finds the interpreter, checks that it has the packages, and loads the
//! first process.
//!
//! A *Python reader* is a library whose reading is timed, such as h5py. An *environment* is a
//! Python installation with its packages. The workload `call` times a Python function of the
//! user's. A *route* is the way by which Python reaches a store: by a path, directly, or through
//! our HTTP server on loopback.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use chunkbench_dataset::python::Environment;
use chunkbench_dataset::python::LaunchSettings;
use chunkbench_dataset::python::environment::Interpreter;
use chunkbench_dataset::python::process::{RequestLimits, WorkerProcess};
use chunkbench_dataset::python::protocol::{WorkerRequest, WorkerSettings};
use chunkbench_model::workload::Workload;

use super::needs::{self, PythonLibrary, StoreRoute};
use super::reader::{PythonReader, user_file};
use super::worker::Worker;
use crate::Result;
use crate::reader::kind::{Reader, ReaderName};
use crate::reader::settings::{DASK_THREADS, ReaderContext};

/// Starts a reader in an environment, and fails if Python or a package is missing.
///
/// This starts the reader's first process, asks it which packages are installed, and has it import
/// the reader's modules. The process then waits for the first timing.
pub(super) fn start(
    library: PythonLibrary,
    name: &ReaderName,
    environment: &Environment,
    context: &ReaderContext,
) -> Result<Box<dyn Reader>> {
    let mut calls = Vec::new();
    for workload in &context.workloads {
        if let Workload::Call(file, function) = workload {
            calls.push((user_file(file, context)?, function.clone()));
        }
    }
    // A `call` workload runs the user's function, which does not need the reader's library.
    let only_calls = !calls.is_empty() && calls.len() == context.workloads.len();
    let (reader, file) = match &name.file {
        Some(file) => ("file".to_owned(), Some(user_file(file, context)?)),
        None => (name.to_string(), None),
    };
    let scheduler = if name.is_cluster() {
        context.python.scheduler.clone()
    } else {
        None
    };
    let settings = WorkerSettings {
        reader,
        file,
        calls,
        scheduler,
        processes: !context.python.no_processes,
        memory_limit: context.python.memory_limit,
        anonymous: context.access.anonymous,
        instance_credentials: context.access.instance_credentials,
        requester_pays: context.access.requester_pays,
    };

    let mut modules = library.modules.to_vec();
    let mut launch = launch_settings(context);
    if only_calls {
        modules = library.call_modules.to_vec();
        launch.extra_packages.clear();
    }
    if settings.scheduler.as_deref() == Some(DASK_THREADS) {
        // Dask's threaded scheduler works without the package `distributed`.
        modules.retain(|&module| module != "distributed");
    }
    let packages: Vec<&str> = modules
        .iter()
        .map(|module| needs::package(module))
        .collect();
    let mut python = PythonReader {
        name: name.clone(),
        library,
        context: context.clone(),
        interpreter: Arc::new(Interpreter::resolve(environment, &launch, &packages)?),
        settings,
        modules,
        installed: BTreeMap::new(),
        has_remote_workers: false,
        idle: RefCell::default(),
        gateway: None,
    };

    let mut process = WorkerProcess::spawn(&python.interpreter)?;
    let survey = process.ask(
        &WorkerRequest::Survey {
            modules: &needs::PACKAGES,
        },
        &python.start_limits(&context.stop),
    );
    python.installed = survey
        .map_err(|error| error.within(format!("the environment `{}`", environment.name)))?
        .installed;
    // scanpy is checked now, so that one `pip install` line names all that is known to be missing.
    let mut required = python.modules.clone();
    if name.is_cluster() && context.workloads.contains(&Workload::Normalize) {
        required.push("scanpy");
    }
    python.require(&required)?;
    let loaded = python.load(&mut process, &context.stop)?;
    python.has_remote_workers = loaded.elsewhere;
    python.idle.get_mut().push(Worker::new(process));
    Ok(Box::new(python))
}

/// Whether an environment has these top-level modules. This starts a Python process to look for
/// them, but imports none of them.
///
/// Any failure counts as no, and so does a Python that does not answer within 30 seconds.
pub(crate) fn can_import(environment: &Environment, modules: &[&str]) -> bool {
    let launch = LaunchSettings::default();
    let limits = RequestLimits {
        since: Instant::now(),
        seconds: 30.0,
        memory: None,
        stop: &launch.stop,
    };
    let Ok(interpreter) = Interpreter::resolve(environment, &launch, &[]) else {
        return false;
    };
    let Ok(mut process) = WorkerProcess::spawn(&Arc::new(interpreter)) else {
        return false;
    };
    let Ok(reply) = process.ask(&WorkerRequest::Survey { modules }, &limits) else {
        return false;
    };
    modules
        .iter()
        .all(|module| reply.installed.contains_key(*module))
}

/// Returns the settings for starting Python in a run. The extra packages are those that it needs to
/// reach the run's stores.
pub(crate) fn launch_settings(context: &ReaderContext) -> LaunchSettings {
    // A read is metered if its requests are counted or delayed, which changes its route.
    let some_are_metered = context.python.count_requests || context.simulated;
    let mut packages = BTreeSet::from(["numpy"]);
    for store in &context.stores {
        // A run may read the same store both metered and not, so the packages of both routes are
        // needed.
        for metered in [some_are_metered, false] {
            let route = StoreRoute::to(store, metered);
            packages.extend(route.fsspec_modules().into_iter().map(needs::package));
        }
    }
    LaunchSettings {
        files: context.files.clone(),
        instance_credentials: context.access.instance_credentials,
        extra_packages: packages.into_iter().collect(),
        stop: context.stop.clone(),
    }
}
