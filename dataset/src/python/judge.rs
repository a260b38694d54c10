//! Running the second judge: a Python process in which a dataset's own library, such as xarray,
//! compares an old dataset (INPUT) with a new one (OUTPUT). chunkbench's own comparison is the
//! first judge.
//!
//! The process reads INPUT while we write, and OUTPUT while we verify. A thread of ours drives it.
//! It reads datasets on servers through our gateway, a local HTTP server, so it needs no
//! credentials.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use chunkbench_model::units::MIB;
use chunkbench_storage::format::Location;
use chunkbench_storage::store::Metered;

use super::environment::Interpreter;
use super::gateway::{Gateway, Lease};
use super::launch::{Environment, LaunchSettings};
use super::process::{RequestLimits, WorkerProcess};
use super::protocol::{Convention, JoinFacts, JudgeFindings, WorkerRequest};
use super::served::ServedDatasets;
use crate::{Error, Result, Stop};

/// The judge gives up when reading one dataset takes longer than this.
const TIMEOUT_SECONDS: f64 = 45.0;
/// The judge gives up when its process holds more memory than this.
const MEMORY_BYTES: u64 = 768 * MIB;
/// The most requests that the gateway passes to a store at once.
const REQUESTS_IN_FLIGHT: usize = 16;
/// How often we check for Ctrl-C while we wait for the judge.
const POLL: Duration = Duration::from_millis(50);

/// The judge's instructions: the old dataset, and how to read it.
pub(crate) struct JudgeInstructions {
    /// Which library reads the datasets.
    pub(crate) convention: Convention,
    /// The old dataset: one file or store, or several files that are joined.
    pub(crate) inputs: Vec<Location>,
    pub(crate) join: Option<JoinFacts>,
    /// The names of the old and the new dataset in messages.
    pub(crate) names: [&'static str; 2],
    pub(crate) environment: Environment,
}

/// A judge at work. Dropping this ends its process.
pub(crate) struct RunningJudge {
    /// Sends the new dataset's location to the thread. Dropping it wakes the thread.
    output: Option<Sender<Location>>,
    /// Gets the thread's one result.
    findings: Receiver<Result<JudgeFindings>>,
    /// Tells the thread to end the process.
    cancel: Stop,
    thread: Option<JoinHandle<()>>,
}

impl RunningJudge {
    /// Starts the judge on the old dataset, in the background.
    pub(crate) fn start(instructions: JudgeInstructions) -> Self {
        let (output, new_dataset) = mpsc::channel();
        let (sender, findings) = mpsc::channel();
        let cancel = Stop::default();
        let stop = cancel.clone();
        let thread = std::thread::spawn(move || {
            let mut locations = Locations::default();
            let judged = run_judge(&instructions, &new_dataset, &mut locations, &stop);
            let found = judged.unwrap_or_else(|error| JudgeFindings {
                unable: Some(error.cause().into()),
                ..JudgeFindings::default()
            });
            // A failed read can look like a difference to the library. So if it found differences
            // and a store has failed, we report the store's error.
            let outcome = if found.differences.is_empty() {
                Ok(found)
            } else {
                locations.take_store_error().map(|()| found)
            };
            // Nobody listens if the judge was cancelled.
            let _ = sender.send(outcome);
        });
        Self {
            output: Some(output),
            findings,
            cancel,
            thread: Some(thread),
        }
    }

    /// Lets the judge begin on the new dataset, which must be complete.
    pub(crate) fn begin_comparing(&self, output: Location) {
        if let Some(sender) = &self.output {
            // It fails only if the judge has given up already, which its findings say.
            let _ = sender.send(output);
        }
    }

    /// Waits for the judge's findings on the new dataset.
    pub(crate) fn wait_for_findings(&self, stop: &Stop) -> Result<JudgeFindings> {
        loop {
            match self.findings.recv_timeout(POLL) {
                Ok(findings) => return findings,
                Err(RecvTimeoutError::Timeout) => stop.check()?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::invalid("the second judge has crashed"));
                }
            }
        }
    }
}

impl Drop for RunningJudge {
    fn drop(&mut self) {
        self.cancel.request();
        self.output = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Gives Python a path or a URL for each dataset. The gateway starts when the first dataset is not
/// on a disk.
#[derive(Default)]
struct Locations {
    served: Arc<ServedDatasets>,
    /// The gateway once it runs, with the lease that keeps `served` available on it.
    gateway: Option<(Lease, Gateway)>,
}

impl Locations {
    /// Returns the path of a local dataset. Any other dataset is added to the gateway, and its URL
    /// there is returned.
    fn path_or_url(&mut self, dataset: &Location, stop: &Stop) -> Result<String> {
        // The path must exist. An HDF5 file that waits for its upload is a temporary file with no
        // name, so it goes through the gateway too.
        if let Some(path) = dataset.store.path(&dataset.key)
            && path.canonicalize().is_ok()
            && let Ok(absolute) = std::path::absolute(path)
            && let Some(text) = absolute.to_str()
        {
            return Ok(text.to_owned());
        }
        let (lease, _) = if let Some(running) = &self.gateway {
            running
        } else {
            let gateway = Gateway::start()?;
            let lease = gateway.offer(
                Metered::new(self.served.clone(), stop.clone()),
                "",
                REQUESTS_IN_FLIGHT,
            )?;
            self.gateway.insert((lease, gateway))
        };
        Ok(format!(
            "{}/{}",
            lease.url,
            self.served.add(dataset.clone())
        ))
    }

    /// Fails with the first error that a store gave to the gateway since the last call, and forgets
    /// that error.
    fn take_store_error(&self) -> Result<()> {
        self.gateway
            .as_ref()
            .map_or(Ok(()), |(lease, _)| lease.check())
    }
}

/// Starts a process, and has it read the old dataset. Then waits until a location arrives on
/// `new_dataset`, and has the process compare the two.
fn run_judge(
    instructions: &JudgeInstructions,
    new_dataset: &Receiver<Location>,
    locations: &mut Locations,
    stop: &Stop,
) -> Result<JudgeFindings> {
    let limits = || RequestLimits {
        since: Instant::now(),
        seconds: TIMEOUT_SECONDS,
        memory: Some(MEMORY_BYTES),
        stop,
    };
    let interpreter =
        Interpreter::resolve(&instructions.environment, &LaunchSettings::default(), &[])?;
    let mut process = WorkerProcess::spawn(&Arc::new(interpreter))?;
    let inputs = instructions
        .inputs
        .iter()
        .map(|input| locations.path_or_url(input, stop))
        .collect::<Result<Vec<_>>>()?;
    let request = WorkerRequest::Expect {
        convention: instructions.convention,
        locations: &inputs,
        join: instructions.join.as_ref(),
        names: instructions.names,
    };
    let findings = process.ask(&request, &limits())?.findings;
    if findings.unable.is_some() {
        return Ok(findings);
    }
    // The library has read INPUT, so any failed request so far did no harm. We forget it, so that
    // it is not blamed for a difference in OUTPUT.
    let _ = locations.take_store_error();
    let output = new_dataset.recv().map_err(Error::invalid)?;
    let location = locations.path_or_url(&output, stop)?;
    let request = WorkerRequest::Judge {
        location: &location,
    };
    Ok(process.ask(&request, &limits())?.findings)
}
