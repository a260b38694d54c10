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
//!
//! A **workload** is a pattern of reads, such as `sum_axis0`. A job's selections are also called
//! its **steps**. A **position** counts within a selection: in the rows 10, 20 and 30, row 20 has
//! position 1.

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

/// How many neighbouring values, along the last axis, a spot check reads.
const SPOT_VALUES: u64 = 8;

impl Tally<'_> {
    /// Returns what a normalising job reads in its second pass, once the rows' totals are known:
    /// the same rows, but only the first `vars` columns, which make up its answer. Returns `None`
    /// for any other job, and if a negative value has ruled normalising out.
    fn second_selection(&self) -> Option<Selection> {
        let Op::Normalize { vars, .. } = self.job.op else {
            return None;
        };
        (!self.negative).then(|| Selection(vec![self.job.steps[0].0[0].clone(), (0..vars).into()]))
    }

    /// Returns the job of a spot check, which reads a few neighbouring values. They include an
    /// ordinary value (finite and not zero) if the tally met one, and otherwise start the first
    /// selection that is not empty. Returns `None` if the job selects nothing.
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
        let last_axis = positions.len() - 1;
        let mut part: Region = positions
            .iter()
            .map(|&position| position..position + 1)
            .collect();
        let end = (positions[last_axis] + SPOT_VALUES).min(step.0[last_axis].count());
        part[last_axis] = end.saturating_sub(SPOT_VALUES)..end;
        Some(WorkloadJob {
            op: Op::Total,
            steps: vec![part_of(step, &part)],
            batch: true,
            starts_a_scan: false,
        })
    }

    /// Turns the tally into the right answer, once all values have been added. If the answer could
    /// be right by accident, this also reads `source` for the digests of a spot check. Fails as
    /// unsupported if a normalising job has met a negative value.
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

/// Reads these selections from the source, and returns the sum and the digest of each.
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
    // For each number of an answer, a tally holds two: the sum, and the sum of absolute values.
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

    // Only the jobs that fit in memory have a tally. Put the other jobs' errors back between the
    // answers, so that the list matches `jobs` index by index.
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
