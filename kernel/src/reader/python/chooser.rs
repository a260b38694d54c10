//! Asks h5py or zarr-python which chunks and shards it would choose by itself.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::FormatName;
use chunkbench_model::shape::Dims;

use super::environment::Interpreter;
use super::process::{Limits, Process};
use super::protocol::{Question, Request};
use super::running::{LEAST_START_S, helpers};
use crate::Result;
use crate::reader::settings::{Environment, ReaderContext};

/// An array that a library is asked about, and whose library it is. Without an environment, it is that of `python3`.
#[derive(Clone, Copy)]
pub(crate) struct NewArray<'a> {
    pub(crate) environment: Option<&'a Environment>,
    pub(crate) format: FormatName,
    pub(crate) shape: &'a [u64],
    pub(crate) dtype: Dtype,
}

/// An environment's process, and its answers so far.
struct Asked {
    environment: Environment,
    process: Process,
    answers: Vec<(Question, (Dims, Option<Dims>))>,
}

/// It starts no process until it is asked.
#[derive(Clone, Default)]
pub(crate) struct Chooser {
    context: ReaderContext,
    asked: Arc<Mutex<Vec<Asked>>>,
}

impl fmt::Debug for Chooser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Chooser")
    }
}

impl Chooser {
    pub(crate) fn new(context: ReaderContext) -> Self {
        Self { context, asked: Arc::default() }
    }

    /// The chunks, which are the given ones if there are any, and the shards if it is to choose those too.
    pub(crate) fn choose(
        &self,
        array: NewArray,
        chunks: Option<&[u64]>,
        sharded: bool,
    ) -> Result<(Dims, Option<Dims>)> {
        let NewArray { environment, format, shape, dtype } = array;
        let question = Question {
            format: format.to_string(),
            shape: shape.to_vec(),
            dtype: dtype.to_string(),
            chunks: chunks.map(<[u64]>::to_vec),
            sharded: sharded && format == FormatName::Zarr3,
        };
        let (environment, context) = (environment.cloned().unwrap_or_default(), &self.context);
        let mut all = self.asked.lock().unwrap_or_else(PoisonError::into_inner);
        let place = if let Some(place) = all.iter().position(|asked| asked.environment == environment) {
            place
        } else {
            let package = if format == FormatName::Hdf5 { "h5py" } else { "zarr" };
            let interpreter = Interpreter::resolve(&environment, context, &[package], &helpers(context))?;
            all.push(Asked { environment, process: Process::spawn(&Arc::new(interpreter))?, answers: Vec::new() });
            all.len() - 1
        };
        let Asked { process, answers, .. } = &mut all[place];
        if let Some((_, answer)) = answers.iter().find(|(earlier, _)| *earlier == question) {
            return Ok(answer.clone());
        }
        let limits = Limits { since: Instant::now(), seconds: LEAST_START_S, memory: None, stop: &context.stop };
        let reply = process.ask(&Request::Choose { question: &question }, &limits)?;
        let answer = (Dims::from_vec(reply.chunks), reply.shards.map(Dims::from_vec));
        answers.push((question, answer.clone()));
        Ok(answer)
    }
}
