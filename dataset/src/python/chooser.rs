//! Asking h5py or zarr-python which chunks and shards it would choose by itself, for `--chunks
//! auto` and `--shards auto`.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use chunkbench_model::shape::Dims;

use super::environment::Interpreter;
use super::launch::{Environment, LaunchSettings};
use super::process::{LEAST_START_S, RequestLimits, WorkerProcess};
use super::protocol::{ChunkQuestion, LibraryChoice, WorkerRequest};
use crate::Result;

/// A running Python process for one environment, with a cache of its answers.
struct Session {
    environment: Environment,
    process: WorkerProcess,
    answers: Vec<(ChunkQuestion, LibraryChoice)>,
}

/// Answers what `auto` stands for. It starts no process until it is asked, and then keeps one for
/// each environment.
#[derive(Clone, Default)]
pub struct Chooser {
    launch: LaunchSettings,
    /// The processes that were started. The mutex is the standard library's, since that keeps the
    /// public types that hold a chooser unwind-safe.
    sessions: Arc<Mutex<Vec<Session>>>,
}

impl fmt::Debug for Chooser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Chooser")
    }
}

impl Chooser {
    /// Makes a chooser that starts Python with these settings.
    pub fn new(launch: LaunchSettings) -> Self {
        Self {
            launch,
            sessions: Arc::default(),
        }
    }

    /// Asks h5py or zarr-python what it would choose for the array in `question`. The library runs
    /// in `environment`, or in `python3` if none is given. The first question starts that Python.
    pub fn choose(
        &self,
        environment: Option<&Environment>,
        question: ChunkQuestion,
    ) -> Result<LibraryChoice> {
        let environment = environment.cloned().unwrap_or_default();
        let mut sessions = self.sessions.lock().unwrap_or_else(PoisonError::into_inner);
        let running = sessions
            .iter()
            .position(|session| session.environment == environment);
        let index = if let Some(index) = running {
            index
        } else {
            let package = if question.format.is_zarr() {
                "zarr"
            } else {
                "h5py"
            };
            let interpreter = Interpreter::resolve(&environment, &self.launch, &[package])?;
            sessions.push(Session {
                environment,
                process: WorkerProcess::spawn(&Arc::new(interpreter))?,
                answers: Vec::new(),
            });
            sessions.len() - 1
        };
        let Session {
            process, answers, ..
        } = &mut sessions[index];
        if let Some((_, answer)) = answers.iter().find(|(earlier, _)| *earlier == question) {
            return Ok(answer.clone());
        }
        let limits = RequestLimits {
            since: Instant::now(),
            seconds: LEAST_START_S,
            memory: None,
            stop: &self.launch.stop,
        };
        let reply = process.ask(
            &WorkerRequest::Choose {
                question: &question,
            },
            &limits,
        )?;
        let answer = LibraryChoice {
            chunks: Dims::from_vec(reply.chunks),
            shards: reply.shards.map(Dims::from_vec),
        };
        answers.push((question, answer.clone()));
        Ok(answer)
    }
}
