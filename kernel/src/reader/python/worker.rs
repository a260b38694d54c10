//! A Python process, and what it has been told, so that nothing is sent to it twice.

use std::collections::BTreeSet;

use chunkbench_dataset::python::process::{Limits, Process};
use chunkbench_dataset::python::protocol::Request;
use chunkbench_model::workload::Job;

use crate::Result;

/// How many jobs a worker remembers, so that a long trace is not sent for each sample.
const KEPT_JOBS: usize = 32;

pub(super) struct Worker {
    pub(super) process: Process,
    /// Workers and threads, once a sample has fixed them.
    pub(super) setting: Option<(usize, usize)>,
    pub(super) prepared: BTreeSet<Vec<&'static str>>,
    /// What the user's cluster was found to reach, and with which modules.
    reached: BTreeSet<(String, Vec<&'static str>)>,
    jobs: Vec<Job>,
    /// How many jobs it was sent.
    sent: usize,
}

impl Worker {
    pub(super) fn new(process: Process) -> Self {
        Self {
            process,
            setting: None,
            prepared: BTreeSet::new(),
            reached: BTreeSet::new(),
            jobs: Vec::new(),
            sent: 0,
        }
    }

    /// The slot that holds a job.
    pub(super) fn keep(&mut self, job: &Job, limits: &Limits) -> Result<usize> {
        if let Some(slot) = self.jobs.iter().position(|kept| kept == job) {
            return Ok(slot);
        }
        let slot = self.sent % KEPT_JOBS;
        self.process.ask(&Request::Keep { slot, job }, limits)?;
        self.sent += 1;
        match self.jobs.get_mut(slot) {
            Some(kept) => kept.clone_from(job),
            None => self.jobs.push(job.clone()),
        }
        Ok(slot)
    }

    pub(super) fn reach(
        &mut self,
        location: &str,
        written: bool,
        modules: &[&'static str],
        limits: &Limits,
    ) -> Result<()> {
        let asked = (location.to_owned(), modules.to_vec());
        if !self.reached.contains(&asked) {
            self.process.ask(
                &Request::Reach {
                    location,
                    written,
                    modules,
                },
                limits,
            )?;
            self.reached.insert(asked);
        }
        Ok(())
    }
}
