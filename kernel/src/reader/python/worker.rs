//! One Python process of a reader, with a record of what it was told, so that nothing is sent
//! twice.
//!
//! A *job* is a workload resolved on an array: the selections to read, and what to compute from
//! them.
//!
//! A *reader* is a library whose reading is timed, such as h5py.

use std::collections::BTreeSet;

use chunkbench_dataset::python::process::{RequestLimits, WorkerProcess};
use chunkbench_dataset::python::protocol::WorkerRequest;
use chunkbench_model::workload::WorkloadJob;

use crate::Result;

/// How many jobs a process remembers. A job may have very many selections, so it should not be sent
/// again for each timing.
const KEPT_JOBS: usize = 32;

/// One Python process of a reader, with what it has been sent so far. It is not one of the
/// `--workers`, which are the threads or Dask workers that the process reads with.
pub(super) struct Worker {
    pub(super) process: WorkerProcess,
    /// The number of `--workers`, and of threads in each, that the process first ran with.
    /// Libraries size their thread pools only once, so other numbers need another process. `None`
    /// until the first use.
    pub(super) pool_size: Option<(usize, usize)>,
    /// Each list of modules that the process has already been told to import.
    pub(super) prepared: BTreeSet<Vec<&'static str>>,
    /// The locations that the user's cluster is known to reach, each with the modules that it used.
    reached: BTreeSet<(String, Vec<&'static str>)>,
    /// The jobs that the process holds. A job's index here is its *slot*, by which messages name
    /// it.
    jobs: Vec<WorkloadJob>,
    /// How many jobs have been sent in all. Slots are used in turn, so this gives the next slot.
    sent: usize,
}

impl Worker {
    pub(super) fn new(process: WorkerProcess) -> Self {
        Self {
            process,
            pool_size: None,
            prepared: BTreeSet::new(),
            reached: BTreeSet::new(),
            jobs: Vec::new(),
            sent: 0,
        }
    }

    /// Sends a job to the process unless it has the job already, and returns the job's slot. A new
    /// job may replace the oldest one.
    pub(super) fn send_job(&mut self, job: &WorkloadJob, limits: &RequestLimits) -> Result<usize> {
        if let Some(slot) = self.jobs.iter().position(|kept| kept == job) {
            return Ok(slot);
        }
        let slot = self.sent % KEPT_JOBS;
        self.process
            .ask(&WorkerRequest::Keep { slot, job }, limits)?;
        self.sent += 1;
        match self.jobs.get_mut(slot) {
            Some(kept) => kept.clone_from(job),
            None => self.jobs.push(job.clone()),
        }
        Ok(slot)
    }

    /// Fails unless the workers of the user's Dask cluster can import `modules` and reach
    /// `location`. `exists` says whether there is a file at that location. A success is remembered.
    pub(super) fn check_cluster_reaches(
        &mut self,
        location: &str,
        exists: bool,
        modules: &[&'static str],
        limits: &RequestLimits,
    ) -> Result<()> {
        let asked = (location.to_owned(), modules.to_vec());
        if !self.reached.contains(&asked) {
            self.process.ask(
                &WorkerRequest::Reach {
                    location,
                    written: exists,
                    modules,
                },
                limits,
            )?;
            self.reached.insert(asked);
        }
        Ok(())
    }
}
