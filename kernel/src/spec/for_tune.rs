//! Checks the settings for `tune`, and fills in the defaults that differ from those of `run`.
//!
//! A **spec** holds the settings of one command, from its flags and its config file. `tune`
//! searches for the best layout within a **budget** of time, while `run` times a **grid**: every
//! combination of the settings. A **recording** is a file of the reads that a user's program made.
//!
//! OUTPUT is where `--apply` writes the user's dataset in the best layout. A **candidate** is a
//! layout that `tune` tries. A **link** is a simulated network between the reader and the store,
//! such as `--network cloud`.

use chunkbench_model::record::Goal;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units::GIB;
use chunkbench_model::workload::Workload;
use chunkbench_storage::host::page_cache::Cache;

use super::{SETTINGS, Spec};
use crate::recording::InputReads;
use crate::{Error, Result};

/// The default of `--budget`, in seconds.
const DEFAULT_BUDGET_S: f64 = 60.0;
/// The budget with `--quick`.
const QUICK_BUDGET_S: f64 = 2.0;
/// The default of `--max-scratch`, in bytes.
const DEFAULT_SCRATCH: u64 = 2 * GIB;

impl Spec {
    /// How long the search may take.
    pub(crate) fn budget_s(&self) -> f64 {
        if self.run.quick {
            QUICK_BUDGET_S
        } else {
            self.tuning.budget_s.unwrap_or(DEFAULT_BUDGET_S)
        }
    }

    /// The most bytes that the search may have written at once.
    pub(crate) fn tune_scratch(&self) -> u64 {
        self.stores.max_scratch.unwrap_or(DEFAULT_SCRATCH)
    }

    /// Fails if a setting was given that only `tune` has.
    pub(crate) fn check_not_for_tune(&self) -> Result<()> {
        let for_tune = SETTINGS
            .iter()
            .filter(|setting| setting.section == "Tuning");
        for setting in for_tune {
            if !self.given(setting.name).is_empty() {
                return Err(
                    Error::invalid(format!("--{} is a setting of `tune`", setting.name))
                        .with_fix("leave it out, or use `chunkbench tune`"),
                );
            }
        }
        Ok(())
    }

    /// Returns the settings for tuning a program whose reads are unknown. The search then only
    /// proposes layouts for the program to run on, so it uses our own reader, which times the most.
    pub(crate) fn for_unknown_reads(&self) -> Result<Self> {
        let mut spec = self.clone();
        if self.reading.readers.is_empty() {
            spec.set("reader", ["native"])?;
        }
        if self.reading.read_chunks.is_empty() {
            spec.set("read-chunks", ["default"])?;
        }
        Ok(spec)
    }

    /// Returns what `tune` makes as small as it can.
    pub(crate) fn goal(&self) -> Goal {
        self.tuning.goal.unwrap_or(Goal::Time)
    }

    /// Checks the settings, and returns them with `tune`'s defaults filled in. Recordings are taken
    /// out of the workloads, and their reads of the user's dataset are returned separately, or
    /// `None` if there is no recording.
    pub(crate) fn resolved_for_tune(&self) -> Result<(Self, Option<InputReads>)> {
        self.check_for_tune()?;
        let (mut spec, recorded) = self.for_largest_file()?.without_recordings()?;
        // Candidates are only partly written, and so of no use to a later run. `--work-dir`
        // therefore keeps nothing here. Without `--store`, the candidates are written in that
        // folder, or else beside OUTPUT.
        let work_dir = spec.stores.work_dir.take();
        if spec.stores.stores.is_empty() {
            let beside_output = spec.tuning.apply.as_ref().map(|output| output.split().0);
            spec.stores.stores.extend(work_dir.or(beside_output));
        }
        // A cost is computed from requests, so they must be counted.
        spec.reading.python.count_requests |= spec.goal() == Goal::Cost;
        // With a link in front of a local store, the local disk only stands for a remote store. Its
        // speed should not count, so the page cache is warm unless `--cache` says otherwise.
        let is_simulated = spec.reading.links.iter().any(Option::is_some)
            && !spec.stores.stores.iter().any(StoreUrl::is_remote);
        if spec.reading.caches.is_empty() && is_simulated {
            spec.reading.caches.push(Cache::Warm);
        }
        Ok((spec, recorded))
    }

    /// Refuses what `tune` cannot do: several values of a flag that is not about the layout,
    /// `--in-place`, `--base`, a `call` workload, and writes anywhere but on a local disk.
    fn check_for_tune(&self) -> Result<()> {
        let reading = &self.reading;
        let value_counts = [
            ("store", self.stores.stores.len()),
            ("network", reading.links.len()),
            ("in-flight", reading.in_flight.len()),
            ("cache", reading.caches.len()),
            ("reader", reading.readers.len()),
            ("workers", reading.workers.len()),
            ("threads-per-worker", reading.threads_per_worker.len()),
            ("python", reading.environments.len()),
        ];
        if let Some((flag, _)) = value_counts.into_iter().find(|&(_, values)| values > 1) {
            return Err(Error::invalid(format!(
                "tune finds the best layout for one --{flag} at a time"
            ))
            .with_fix("tune for each, or compare them with `chunkbench run`"));
        }
        if self.data.in_place || self.run.base.is_some() {
            let flag = if self.data.in_place {
                "in-place"
            } else {
                "base"
            };
            return Err(Error::invalid(format!("tune cannot take --{flag}"))
                .with_fix("leave it out, or use `chunkbench run`"));
        }
        if self
            .workloads
            .given
            .iter()
            .any(|(workload, _)| matches!(workload, Workload::Call(..)))
        {
            return Err(
                Error::invalid("tune cannot tell what a `call` workload reads")
                    .with_fix("describe its reads with trace:FILE, or use `chunkbench run`"),
            );
        }
        let writes_beside_output = self.stores.stores.is_empty() && self.stores.work_dir.is_none();
        let output_is_remote = self
            .tuning
            .apply
            .as_ref()
            .is_some_and(|output| output.path().is_none());
        let is_local = self.stores.are_folders()
            && reading.links.iter().all(Option::is_none)
            && !(writes_beside_output && output_is_remote);
        if self.workloads.writes() && !is_local {
            return Err(
                Error::invalid("write workloads can be timed only on a local disk")
                    .with_fix("use a folder as --store, and leave out --network"),
            );
        }
        Ok(())
    }
}
