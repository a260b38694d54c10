//! Calls the user's own functions in one Python environment, where there is no array to read.
//!
//! An *environment* is a Python installation with its packages. One process serves all calls, and
//! is started again if a call ends it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use chunkbench_dataset::python::environment::Interpreter;
use chunkbench_dataset::python::process::{LEAST_START_S, RequestLimits, WorkerProcess};
use chunkbench_dataset::python::protocol::WorkerRequest;
use chunkbench_dataset::python::{Environment, LaunchSettings};
use chunkbench_model::record::Sample;
use chunkbench_model::units::MIB;

use super::reader::{DEFAULT_TIMEOUT_S, user_file};
use crate::Result;
use crate::reader::settings::ReaderContext;

/// One of the user's functions.
#[derive(Clone)]
pub(crate) struct Function {
    /// The absolute path of its Python file.
    file: String,
    name: String,
}

impl Function {
    /// Finds the function's file, and fails if there is none.
    pub(crate) fn locate(file: &str, name: &str, context: &ReaderContext) -> Result<Self> {
        Ok(Self {
            file: user_file(file, context)?,
            name: name.to_owned(),
        })
    }
}

/// An environment in which functions are called.
pub(crate) struct FunctionCaller {
    interpreter: Arc<Interpreter>,
    process: WorkerProcess,
    context: ReaderContext,
    /// What the functions get as their first argument.
    location: Option<String>,
}

impl FunctionCaller {
    /// Finds or builds the environment, and starts its Python.
    pub(crate) fn start(
        environment: &Environment,
        location: Option<String>,
        context: &ReaderContext,
    ) -> Result<Self> {
        let launch = LaunchSettings {
            files: context.files.clone(),
            instance_credentials: context.access.instance_credentials,
            extra_packages: Vec::new(),
            stop: context.stop.clone(),
        };
        let interpreter = Arc::new(Interpreter::resolve(environment, &launch, &[])?);
        Ok(Self {
            process: WorkerProcess::spawn(&interpreter)?,
            interpreter,
            context: context.clone(),
            location,
        })
    }

    /// Runs the function's file unless that has been done, and fails if it lacks the function.
    pub(crate) fn load(&mut self, function: &Function) -> Result<()> {
        if !self.process.is_healthy() {
            self.process = WorkerProcess::spawn(&self.interpreter)?;
        }
        let timeout_s = self.context.python.timeout.unwrap_or(DEFAULT_TIMEOUT_S);
        let limits = RequestLimits {
            since: Instant::now(),
            seconds: timeout_s.max(LEAST_START_S),
            memory: None,
            stop: &self.context.stop,
        };
        let request = WorkerRequest::Find {
            file: &function.file,
            function: &function.name,
        };
        self.process.ask(&request, &limits).map(drop)
    }

    /// Times one call. Returns the sample, and the versions of the packages that are in use.
    pub(crate) fn call(
        &mut self,
        function: &Function,
    ) -> Result<(Sample, BTreeMap<String, String>)> {
        self.load(function)?;
        let python = &self.context.python;
        let limits = RequestLimits {
            since: Instant::now(),
            seconds: python.timeout.unwrap_or(DEFAULT_TIMEOUT_S),
            memory: python.memory_limit.filter(|&limit| limit > 0),
            stop: &self.context.stop,
        };
        let request = WorkerRequest::Call {
            file: &function.file,
            function: &function.name,
            location: self.location.as_deref(),
        };
        let reply = self.process.ask(&request, &limits)?;
        let peak_bytes = reply.peak_rss_mb.unwrap_or(0.0) * MIB as f64;
        if let Err(error) = limits.check_memory(peak_bytes as u64) {
            self.process.retire();
            return Err(error);
        }
        let sample = Sample {
            elapsed_s: reply.elapsed_s,
            peak_rss_mb: reply.peak_rss_mb,
            ..Sample::default()
        };
        Ok((sample, reply.versions))
    }
}
