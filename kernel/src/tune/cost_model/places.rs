//! Allows for where a workload's random reads happen to fall. A few windows may each lie inside one
//! chunk, where the user's next few will straddle four.
//!
//! A **placing** is one draw of a workload's places, and a **job** is the list of its selections. A
//! **trial** is a layout that is being timed, always at one placing. An **error** is a natural
//! logarithm, so 0.1 is about 10%.

use std::collections::HashSet;

use chunkbench_model::grid::{grid_shape, linear};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::workload::{Params, Workload, WorkloadJob};

use super::{CostModel, READ_AHEAD_BYTES, start_of};
use crate::Result;
use crate::measure::trials::{Candidate, TimedWorkload, TimingSetup, Trial};
use crate::tune::rules::{
    COMPARED_PLACINGS, PLANNED_CHUNKS, PRICED_INDICES, PRICED_PLACINGS, PRICED_STEPS,
};

/// Returns a workload's job at `count` placings, which are the same for every `--seed`.
fn placings(setup: &TimingSetup, workload: &Workload, count: usize) -> Result<Vec<WorkloadJob>> {
    let no_trace = &|_: &str| Ok(String::new());
    let job_with = |seed| {
        let params = Params {
            seed,
            ..Params::default()
        };
        workload.job(&setup.shape, &params, no_trace)
    };
    // The last seeds, which no user is likely to give.
    (0..=u64::MAX).rev().take(count).map(job_with).collect()
}

/// Returns the jobs that are priced in place of a workload, each with the factor that scales its cost
/// to its share of the workload's. A few windows are priced at several placings.
pub(super) fn priced_jobs(
    setup: &TimingSetup,
    timed: &TimedWorkload,
) -> Result<Vec<(WorkloadJob, f64)>> {
    let job = &timed.job;
    let count = (PRICED_STEPS / job.steps.len()).min(PRICED_PLACINGS);
    let may_straddle = |(&length, &edge): (&u64, &u64)| 1 < length && length < edge;
    let shape = job.steps[0].shape();
    let place_matters = shape.iter().zip(&setup.shape).any(may_straddle);
    if !(matches!(timed.workload, Workload::Window(..)) && count > 1 && place_matters) {
        return Ok(vec![start_of(job)]);
    }
    let jobs = placings(setup, &timed.workload, count)?.into_iter();
    Ok(jobs.map(|job| (job, 1.0 / count as f64)).collect())
}

/// Returns whether a workload reads at random places, and at so few that their luck does not even out.
fn has_few_places(timed: &TimedWorkload) -> bool {
    let places = match timed.workload {
        Workload::Window(..) | Workload::Tile(..) => timed.job.steps.len(),
        Workload::Take(_, count) | Workload::Runs(_, _, count) => count as usize,
        _ => return false,
    };
    places <= PRICED_STEPS
}

impl CostModel<'_> {
    /// Widens the errors of a trial's times, so that they hold for other placings too.
    pub(in crate::tune) fn allow_for_other_places(&self, trial: &mut Trial) -> Result<()> {
        for (index, timed) in self.setup.workloads.iter().enumerate() {
            if has_few_places(timed) {
                let error = self.error_of_places(&trial.candidate, timed)?;
                trial.set_error_of_places(index, error);
            }
        }
        Ok(())
    }

    /// Returns the error within which the prices of nine in ten other placings lie, around that of
    /// the timed one.
    fn error_of_places(&self, candidate: &Candidate, timed: &TimedWorkload) -> Result<f64> {
        let timed_s = self.placing_s(candidate, &timed.job);
        let others = placings(self.setup, &timed.workload, COMPARED_PLACINGS)?;
        let error_of = |job| (self.placing_s(candidate, job) / timed_s).ln().abs();
        let mut errors: Vec<f64> = others.iter().map(error_of).collect();
        errors.sort_by(f64::total_cmp);
        Ok(errors[errors.len() * 9 / 10 - 1])
    }

    /// Returns the price of one placing in seconds.
    fn placing_s(&self, candidate: &Candidate, job: &WorkloadJob) -> f64 {
        let layout = &candidate.layout;
        let (selections_s, all) =
            self.price_selections(candidate, &[start_of(job)], PLANNED_CHUNKS);
        let mut seconds = selections_s + self.one_by_one_s(self.opening(layout));
        if self.setup.reads_ahead(layout.format) {
            let counted = self.blocks_under(layout, job);
            seconds += self.one_by_one_s(counted.unwrap_or(self.blocks_ahead(layout, &all)));
        }
        seconds
    }

    /// Returns `[requests, bytes]` for the blocks of [`READ_AHEAD_BYTES`] in which a job's chunks
    /// lie, if the file has them in order. It is `None` unless the job touches few dense chunks.
    fn blocks_under(&self, layout: &Layout, job: &WorkloadJob) -> Option<[f64; 2]> {
        let chunk = layout.chunks.as_deref()?;
        let touched = job.steps.iter().map(|step| step.cell_count(chunk));
        if layout.encoding != Encoding::Dense || touched.max()? > PRICED_INDICES {
            return None;
        }
        let grid = grid_shape(&self.setup.shape, chunk);
        let stored_bytes = self.setup.chunk_bytes(layout) as f64 * self.codec(layout).size_ratio;
        let block_of = |chunks: u64| (chunks as f64 * stored_bytes) as u64 / READ_AHEAD_BYTES;
        // Opening the file fetches its first block.
        let mut blocks = HashSet::from([0]);
        for step in &job.steps {
            for (cell, _) in step.cells(&step.positions(), chunk).iter() {
                let place = linear(&cell, &grid);
                blocks.extend(block_of(place)..=block_of(place + 1));
            }
        }
        let requests = blocks.len() as f64;
        Some([requests, requests * READ_AHEAD_BYTES as f64])
    }
}
