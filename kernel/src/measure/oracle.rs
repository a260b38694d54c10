//! The oracle: computes the right answers and digests from the source, in the plainest way. It
//! shares no loop with the readers that it checks, so that they cannot share a bug.
//!
//! A **job** is a workload's list of selections, with the arithmetic to do on them. The **source**
//! holds the values from which every layout is written. A **digest** is a hash of a selection's
//! values with their positions. A **tally** is a job's answer while it is added up.
//!
//! A **normalising** job scales each row to a target sum, so it needs a second pass. A **spot
//! check** reads a few values again after a timed read whose result, such as NaN, could be right by
//! accident.

use chunkbench_dataset::values::ValueSource;
use chunkbench_model::grid::{Pick, Region, Selection};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::workload::{Op, WorkloadJob};
use chunkbench_storage::workspace::Workspace;

use super::expected::Expected;
use super::tally::Tally;
use super::walk::walk;
use crate::compute::check_memory;
use crate::{Error, ErrorKind, Result};

/// The values along the last axis that are read again after a sample whose result proves nothing.
const SPOT_VALUES: u64 = 8;

impl Tally<'_> {
    /// The selection that a normalising job reads again, once the rows' totals are known.
    fn second_selection(&self) -> Option<Selection> {
        let Op::Normalize { vars, .. } = self.job.op else {
            return None;
        };
        (!self.negative).then(|| Selection(vec![self.job.steps[0].0[0].clone(), (0..vars).into()]))
    }

    /// The job of a spot check: a few neighbouring values, with an ordinary one among them if there
    /// is any.
    fn spot(&self) -> Option<WorkloadJob> {
        let (step, positions) = self.ordinary.clone().or_else(|| {
            let step = self
                .job
                .steps
                .iter()
                .position(|step| volume(&step.shape()) > 0)?;
            Some((step, Dims::from_elem(0, self.job.steps[step].0.len())))
        })?;
        let step = &self.job.steps[step];
        let last = positions.len() - 1;
        let mut part: Region = positions
            .iter()
            .map(|&position| position..position + 1)
            .collect();
        let end = (positions[last] + SPOT_VALUES).min(step.0[last].count());
        part[last] = end.saturating_sub(SPOT_VALUES)..end;
        Some(WorkloadJob {
            op: Op::Total,
            steps: vec![part_of(step, &part)],
            batch: true,
            starts_a_scan: false,
        })
    }

    /// The answer, once all values have been added.
    fn finish(mut self, source: &ValueSource, workspace: &Workspace) -> Result<Expected> {
        if self.negative {
            let cause = "the array has negative values, which cannot be normalised";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        if let Op::Normalize { target_sum, .. } = self.job.op {
            let factors = self
                .totals
                .iter()
                .filter(|&&total| total > 0.0)
                .map(|&total| total.max(target_sum / total));
            self.expected.largest_factor = factors.fold(0.0, f64::max);
            self.expected.nan_total = self.totals.iter().any(|total| total.is_nan());
        }
        if let Some(spot) = self.spot().filter(|_| self.expected.proves_nothing()) {
            let expected = of_selections(source, &spot.steps, workspace)?;
            self.expected.spot = Some((spot, Box::new(expected)));
        }
        Ok(self.expected)
    }
}

/// Narrows a selection to a range of its positions on each axis. For example, positions 1..3 of the
/// rows 10, 20, 30 and 40 are the rows 20 and 30.
pub(super) fn part_of(selection: &Selection, part: &Region) -> Selection {
    let picks = selection
        .0
        .iter()
        .zip(part)
        .map(|(pick, positions)| match pick {
            &Pick::Stride { step, .. } => Pick::Stride {
                start: pick.at(positions.start),
                step,
                len: positions.end - positions.start,
            },
            Pick::List(list) => {
                Pick::List(list[positions.start as usize..positions.end as usize].to_vec())
            }
        });
    Selection(picks.collect())
}

/// The totals and digests of some selections.
pub(super) fn of_selections(
    source: &ValueSource,
    steps: &[Selection],
    workspace: &Workspace,
) -> Result<Expected> {
    let job = WorkloadJob {
        op: Op::Total,
        steps: steps.to_vec(),
        batch: false,
        starts_a_scan: false,
    };
    let mut tallies = [Tally::new(&job, source.dtype())];
    walk(source, &[steps], &mut tallies, workspace)?;
    let [tally] = tallies;
    Ok(tally.expected)
}

/// The right answers to these jobs, from as few passes over the source as they allow. A job that
/// does not apply to the values, or that needs too much memory, gets an error of the kind
/// `Unsupported`.
pub(crate) fn answers(
    source: &ValueSource,
    jobs: &[&WorkloadJob],
    workspace: &Workspace,
) -> Result<Vec<Result<Expected>>> {
    // A sum and its magnitude take the room of two copies of the result.
    let memory_checks: Vec<Result<()>> = jobs.iter().map(|job| check_memory(job, 2)).collect();
    let fitting = jobs
        .iter()
        .zip(&memory_checks)
        .filter(|(_, room)| room.is_ok());
    let mut tallies: Vec<Tally> = fitting
        .map(|(job, _)| Tally::new(job, source.dtype()))
        .collect();
    let steps: Vec<&[Selection]> = tallies.iter().map(|tally| &tally.job.steps[..]).collect();
    walk(source, &steps, &mut tallies, workspace)?;

    let second_selections: Vec<Option<Selection>> =
        tallies.iter().map(Tally::second_selection).collect();
    for tally in &mut tallies {
        tally.second_pass = true;
    }
    walk(
        source,
        &second_selections
            .iter()
            .map(Option::as_slice)
            .collect::<Vec<_>>(),
        &mut tallies,
        workspace,
    )?;

    let mut finished = tallies
        .into_iter()
        .map(|tally| tally.finish(source, workspace));
    let answers = memory_checks
        .into_iter()
        .filter_map(|room| room.map_or_else(|error| Some(Err(error)), |()| finished.next()));
    let answers = answers.collect();
    workspace.stop.check()?;
    Ok(answers)
}
