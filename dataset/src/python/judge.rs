//! The second judge's process: a dataset's own library, which reads INPUT while we write, and OUTPUT while we verify.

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
use super::process::{Limits, Process};
use super::protocol::{Convention, Findings, Request};
use super::served::Served;
use crate::{Error, Result, Stop};

/// The judge gives up when one side takes longer than this, or when its process holds more memory.
const SIDE_SECONDS: f64 = 45.0;
const MEMORY_BYTES: u64 = 768 * MIB;
const REQUESTS_IN_FLIGHT: usize = 16;
const POLL: Duration = Duration::from_millis(50);

/// What to compare a dataset with.
pub(crate) struct Brief {
    pub convention: Convention,
    /// One dataset, or the files that are joined along `axis`.
    pub inputs: Vec<Location>,
    pub axis: Option<String>,
    /// What messages call the two sides.
    pub names: [&'static str; 2],
    pub environment: Environment,
}

/// Its process ends when it is dropped.
pub(crate) struct RunningJudge {
    output: Option<Sender<Location>>,
    findings: Receiver<Result<Findings>>,
    cancel: Stop,
    thread: Option<JoinHandle<()>>,
}

impl RunningJudge {
    pub(crate) fn start(brief: Brief) -> Self {
        let (output, offered) = mpsc::channel();
        let (sender, findings) = mpsc::channel();
        let cancel = Stop::default();
        let stop = cancel.clone();
        let thread = std::thread::spawn(move || {
            let mut locations = Locations::default();
            let asked = ask(&brief, &offered, &mut locations, &stop);
            let found = asked.unwrap_or_else(|error| Findings {
                unable: Some(error.cause().into()),
                ..Findings::default()
            });
            // A store's failure must not pass for a difference.
            let outcome = if found.differences.is_empty() {
                Ok(found)
            } else {
                locations.check().map(|()| found)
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

    /// Lets it begin on the dataset to be judged.
    pub(crate) fn offer(&self, output: Location) {
        if let Some(sender) = &self.output {
            // It fails only if the judge has given up already, which its findings say.
            let _ = sender.send(output);
        }
    }

    /// Waits for what it finds in the dataset that it was offered.
    pub(crate) fn findings(&self, stop: &Stop) -> Result<Findings> {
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

/// Gives Python a path or a URL for each dataset. The gateway starts with the first that is on no disk.
#[derive(Default)]
struct Locations {
    served: Arc<Served>,
    gateway: Option<(Lease, Gateway)>,
}

impl Locations {
    fn of(&mut self, dataset: &Location, stop: &Stop) -> Result<String> {
        // libhdf5 cannot open a file that has no name, as one has until it is uploaded.
        let path = dataset
            .store
            .path(&dataset.key)
            .filter(|path| path.canonicalize().is_ok());
        if let Some(path) =
            path.and_then(|path| Some(std::path::absolute(path).ok()?.to_str()?.to_owned()))
        {
            return Ok(path);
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

    fn check(&self) -> Result<()> {
        self.gateway
            .as_ref()
            .map_or(Ok(()), |(lease, _)| lease.check())
    }
}

fn ask(
    brief: &Brief,
    offered: &Receiver<Location>,
    locations: &mut Locations,
    stop: &Stop,
) -> Result<Findings> {
    let limits = || Limits {
        since: Instant::now(),
        seconds: SIDE_SECONDS,
        memory: Some(MEMORY_BYTES),
        stop,
    };
    let interpreter = Interpreter::resolve(&brief.environment, &LaunchSettings::default(), &[])?;
    let mut process = Process::spawn(&Arc::new(interpreter))?;
    let inputs = brief
        .inputs
        .iter()
        .map(|place| locations.of(place, stop))
        .collect::<Result<Vec<_>>>()?;
    let request = Request::Expect {
        convention: brief.convention,
        locations: &inputs,
        axis: brief.axis.as_deref(),
        names: brief.names,
    };
    let findings = process.ask(&request, &limits())?.findings;
    if findings.unable.is_some() {
        return Ok(findings);
    }
    // The library went on after any request for INPUT that failed, so that explains nothing in OUTPUT.
    let _ = locations.check();
    let output = offered.recv().map_err(Error::invalid)?;
    let location = locations.of(&output, stop)?;
    Ok(process
        .ask(
            &Request::Judge {
                location: &location,
            },
            &limits(),
        )?
        .findings)
}
