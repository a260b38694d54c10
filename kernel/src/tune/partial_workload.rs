//! A part of a workload that is quick to write and to time, on chunks of their true size.

use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::volume;
use chunkbench_model::workload::{Job, Op};

use super::model::Model;
use super::problem::Problem;
use super::space::Candidate;
use crate::cost::Cost;
use crate::plan::Scale;

/// How closely the counts that scale a part are worked out.
const EFFORT: u64 = 2048;

/// What one part may take.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    /// Uncompressed bytes and chunks to write, unless the whole array is written anyway.
    pub(super) bytes: f64,
    pub(super) chunks: f64,
    /// The time of one sample, by the model.
    pub(super) seconds: f64,
}

pub(super) struct PartialWorkload {
    pub(super) job: Job,
    /// `None` if it is the whole workload.
    pub(super) scale: Option<Scale>,
    /// At most this much must be written for it, uncompressed.
    pub(super) bytes: f64,
}

/// The first `count` positions of a pick.
fn head(pick: &Pick, count: u64) -> Pick {
    match pick {
        &Pick::Stride { start, step, .. } => Pick::Stride { start, step, len: count },
        Pick::List(list) => Pick::List(list[..count as usize].to_vec()),
    }
}

/// A pick with the same spacing that ends before `end`, cut short if it must be.
fn moved_below(pick: &Pick, end: u64) -> Pick {
    let first = pick.at(0);
    let pick = head(pick, pick.below(first + end));
    let shift = first - first % (end - (pick.at(pick.count() - 1) - first));
    match pick {
        Pick::Stride { start, step, len } => Pick::Stride { start: start - shift, step, len },
        Pick::List(list) => Pick::List(list.into_iter().map(|at| at - shift).collect()),
    }
}

/// A job with about `share` of another's work: fewer selections, or else fewer chunks of one. The
/// first axes are cut first, which keeps neighbours in the file together.
fn smaller(problem: &Problem, candidate: &Candidate, job: &Job, share: f64) -> Option<Job> {
    let mut job = job.clone();
    if job.steps.len() > 1 {
        job.steps.truncate(((job.steps.len() as f64 * share) as usize).clamp(1, job.steps.len() - 1));
        return Some(job);
    }
    let (layout, block) = (&candidate.layout, candidate.block(&problem.shape));
    let unit = |axis: usize| {
        layout.chunks.as_ref().filter(|_| layout.encoding == Encoding::Dense).map_or(1, |chunk| chunk[axis])
    };
    let may_cut = |axis: usize| {
        (axis == 0 || !matches!(job.op, Op::Normalize { .. }))
            && layout.encoding.major().is_none_or(|major| major == axis)
    };
    let cells = |axis: usize, size: u64| job.steps[0].0[axis].cell_count(0..job.steps[0].0[axis].count(), size);
    let axis = (0..block.len()).find(|&axis| may_cut(axis) && cells(axis, unit(axis)) > 1)?;
    // Whole read blocks, as long as one is left.
    let size = if !job.batch && cells(axis, block[axis]) as f64 * share >= 1.0 && cells(axis, block[axis]) > 1 {
        block[axis]
    } else {
        unit(axis)
    };
    let kept = ((cells(axis, size) as f64 * share) as u64).clamp(1, cells(axis, size) - 1);
    let pick = &mut job.steps[0].0[axis];
    let count = pick.cells(0..pick.count(), size).nth(kept as usize - 1)?.end;
    *pick = head(pick, count);
    Some(job)
}

/// As much of a job as the allowance lets through.
pub(super) fn of(
    problem: &Problem,
    model: &Model,
    candidate: &Candidate,
    whole: &Job,
    allowance: Allowance,
) -> PartialWorkload {
    let layout = &candidate.layout;
    let mut job = whole.clone();
    job.steps.retain(|step| volume(&step.shape()) > 0);
    let all_bytes = problem.bytes(layout.encoding) as f64;
    let mut rows_bytes = None;
    if layout.chunks.is_none() && layout.encoding == Encoding::Dense && all_bytes > allowance.bytes {
        // Contiguous data has no chunks to leave out, so the selections move into its first rows.
        let rows = ((problem.shape[0] as f64 * allowance.bytes / all_bytes) as u64).max(1);
        job.steps.iter_mut().for_each(|Selection(picks)| picks[0] = moved_below(&picks[0], rows));
        rows_bytes = Some(all_bytes * rows as f64 / problem.shape[0] as f64);
    }
    let to_write = |cost: &Cost| {
        rows_bytes.unwrap_or(if layout.chunks.is_some() { cost.decoded_bytes.min(all_bytes) } else { all_bytes })
    };
    // Fewer chunks than this would leave workers idle, or requests unsent, that the whole job keeps busy.
    let fewest = if model.store.waits() { problem.case.in_flight } else { 2 * problem.case.workers } as f64;

    let (mut seconds, mut cost) = model.job(candidate, &job, EFFORT / 8);
    loop {
        let for_writing = if layout.chunks.is_some() && to_write(&cost) > allowance.bytes {
            allowance.bytes / cost.decoded_bytes
        } else {
            1.0
        };
        let for_time = (allowance.seconds / seconds)
            .min(allowance.chunks / cost.chunks)
            .max(fewest / cost.chunks.max(cost.requests));
        let share = for_writing.min(for_time);
        let Some(cut) = (share < 0.8 || for_writing < 1.0).then(|| smaller(problem, candidate, &job, share)).flatten()
        else {
            break;
        };
        job = cut;
        (seconds, cost) = model.job(candidate, &job, EFFORT / 8);
    }
    let scale = (job != *whole).then(|| {
        let [(all_s, all), (part_s, part)] = [whole, &job].map(|job| model.job(candidate, job, EFFORT));
        let by = |count: fn(&Cost) -> f64| count(&all) / count(&part).max(1.0);
        Scale {
            time: all_s / part_s,
            requests: by(Cost::all_requests),
            bytes: by(Cost::all_bytes),
            blocks: by(|cost| cost.blocks),
        }
    });
    PartialWorkload { job, scale, bytes: to_write(&cost) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moved_pick_keeps_its_spacing() {
        assert_eq!(moved_below(&Pick::List(vec![103, 105, 111, 140]), 10), Pick::List(vec![1, 3, 9]));
        assert_eq!(moved_below(&(0..1000).into(), 10), (0..10).into());
    }
}
