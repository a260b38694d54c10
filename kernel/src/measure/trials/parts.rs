//! Cuts a slow workload into two small parts, and extrapolates the whole workload's time from
//! theirs.
//!
//! The parts read chunks of their true size, so only those chunks must be written. A straight line
//! through the two times separates what grows with the work from what is paid only once. **Work**
//! is a count: of chunks for a dense layout, of rows or columns for a sparse one, or else of
//! values.
//!
//! A **job** is a workload's list of selections, with the arithmetic to do on them. A **pick** is
//! the indices that a selection takes on one axis. A **candidate** is a layout with the blocks that
//! it is read in.
//!
//! A **workload** is a pattern of reads, such as `sum_axis0`. A job's selections are also called
//! its **steps**. The **lines** of a sparse matrix are its rows if it is CSR and its columns if it
//! is CSC, and its **major** axis is the one that numbers the lines. A **block** is what one task
//! of a reader reads. Errors are relative, and given as natural logarithms: 0.04 is about 4%.

use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::volume;
use chunkbench_model::workload::{Op, WorkloadJob};

use super::setup::{Candidate, TimingSetup};

/// The large part has about this many times the work of the small one.
const LARGE_OVER_SMALL: f64 = 3.0;
/// A workload is timed whole if its two parts together would be at least this fraction of its work.
const NEARLY_WHOLE: f64 = 0.7;
/// The least slope of the line through the two times, as a multiple of the large part's average
/// time for a unit of work. Without bounds, noise could give the line any slope.
const MIN_SLOPE: f64 = 0.05;
/// The greatest slope of the line, in the same unit as [`MIN_SLOPE`].
const MAX_SLOPE: f64 = 1.5;
/// The error, as a logarithm, that each doubling of the work beyond the large part adds.
const ERROR_PER_DOUBLING: f64 = 0.012;
/// The error, as a logarithm, of extrapolating from one part alone.
const ERROR_OF_ONE_PART: f64 = 0.25;
/// The error, as a logarithm, of extrapolating from a part that is too small to keep the reader's
/// workers as busy as the whole workload does. They share memory and caches, so the whole may take
/// half as long again as the parts suggest.
const ERROR_OF_IDLE_WORKERS: f64 = 0.4;
/// The line through the two times says that some time is fixed, and so predicts another total than
/// simply scaling up the large part would. This fraction of the gap between the two predictions
/// counts as error.
const DOUBT_IN_FIXED_TIME: f64 = 0.15;

/// The one or two jobs that are timed in place of a workload on one layout, and what is needed to
/// extrapolate from their times.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WorkloadParts {
    /// The large part, which may be the whole workload.
    pub(crate) large: WorkloadJob,
    /// There is no small part if `large` is all of the work, or cannot be divided.
    pub(crate) small: Option<WorkloadJob>,
    /// The large part's fraction of the whole work.
    pub(super) large_fraction: f64,
    /// The small part's fraction of the whole work, or 0 if there is none.
    pub(super) small_fraction: f64,
    /// How many times the whole workload may pay a fixed cost that the parts pay once. If the parts
    /// lie within one selection, it is the workload's number of selections. Otherwise it is 1.
    selections: f64,
    /// Whether the large part keeps fewer workers or requests busy than the whole workload does.
    leaves_workers_idle: bool,
    /// Whether `large` is the workload itself.
    pub(super) is_whole: bool,
    /// At most this many uncompressed bytes must be written for the parts.
    pub(super) bytes: f64,
    /// Whether comparing the values that the parts read with the right ones is skipped, to save
    /// time.
    pub(super) are_unchecked: bool,
}

/// How large the large part may be.
#[derive(Clone, Copy, Debug)]
pub(super) struct PartSize {
    /// The wanted fraction of the work. The part gets more if it would otherwise span too few
    /// chunks.
    pub(super) fraction: f64,
    /// The wanted limit on the uncompressed bytes to write for the part. This limit too gives way
    /// if the part would span too few chunks.
    pub(super) bytes: f64,
    /// The hard limit on the uncompressed bytes to write for the part.
    pub(super) max_bytes: f64,
}

/// Shortens a pick to its first `count` indices.
pub(crate) fn first_positions(pick: &Pick, count: u64) -> Pick {
    match pick {
        &Pick::Stride { start, step, .. } => Pick::Stride {
            start,
            step,
            len: count,
        },
        Pick::List(list) => Pick::List(list[..count as usize].to_vec()),
    }
}

/// Shifts a pick down so that all of its indices are below `end`, and keeps their spacing. Indices
/// that still do not fit are dropped. With `end` 10, [103, 105, 111, 140] becomes [1, 3, 9].
fn moved_below(pick: &Pick, end: u64) -> Pick {
    let first = pick.at(0);
    let pick = first_positions(pick, pick.below(first + end));
    // The first index can move to anywhere below `end` less the pick's span. The remainder chooses
    // such a place, so that different picks do not all move to 0.
    let shift = first - first % (end - (pick.at(pick.count() - 1) - first));
    match pick {
        Pick::Stride { start, step, len } => Pick::Stride {
            start: start - shift,
            step,
            len,
        },
        Pick::List(list) => Pick::List(list.into_iter().map(|at| at - shift).collect()),
    }
}

/// Counts and cuts the work of jobs on one layout.
struct Cutter<'a> {
    setup: &'a TimingSetup<'a>,
    candidate: &'a Candidate,
}

impl Cutter<'_> {
    /// Returns the shape of a chunk, or `None` if the layout is contiguous or sparse.
    fn dense_chunk(&self) -> Option<&[u64]> {
        let layout = &self.candidate.layout;
        layout
            .chunks
            .as_deref()
            .filter(|_| layout.encoding == Encoding::Dense)
    }

    /// What the reader fetches for one selection, which may be more than is selected.
    fn fetched(&self, step: &Selection) -> Selection {
        self.candidate.fetched(self.setup, step)
    }

    /// The work of one selection.
    fn work_of(&self, step: &Selection) -> f64 {
        let step = self.fetched(step);
        let work = match (self.candidate.layout.encoding.major(), self.dense_chunk()) {
            (Some(major), _) => step.0[major].count(),
            (None, Some(chunk)) => step.cell_count(chunk),
            (None, None) => volume(&step.shape()),
        };
        work as f64
    }

    /// The work of all selections of a job.
    fn work(&self, job: &WorkloadJob) -> f64 {
        job.steps.iter().map(|step| self.work_of(step)).sum()
    }

    /// The uncompressed size of the chunks that a job touches.
    fn bytes(&self, job: &WorkloadJob) -> f64 {
        let layout = &self.candidate.layout;
        let all_bytes = self.setup.bytes(layout.encoding) as f64;
        let chunk_bytes = self.setup.chunk_bytes(layout) as f64;
        if layout.chunks.is_none() {
            return all_bytes;
        }
        let Some(major) = layout.encoding.major() else {
            return (self.work(job) * chunk_bytes).min(all_bytes);
        };
        let line_bytes = all_bytes / self.setup.shape[major] as f64;
        let mut bytes = 0.0;
        for step in &job.steps {
            let lines = &self.fetched(step).0[major];
            let span = lines.bounds(&(0..lines.count()));
            // The lines are covered either as one range or run by run, whichever is less. Each
            // range is counted with two more chunks: one of values, and one of indices beside it.
            let as_one_range = (span.end - span.start) as f64 * line_bytes + 2.0 * chunk_bytes;
            let runs = lines.runs(0..lines.count()).count() as f64;
            let run_by_run = lines.count() as f64 * line_bytes + runs * 2.0 * chunk_bytes;
            bytes += as_one_range.min(run_by_run);
        }
        bytes.min(all_bytes)
    }

    /// About the most work of a job for which no more than `limit` bytes must be written.
    fn work_within(&self, job: &WorkloadJob, limit: f64) -> f64 {
        let mut work = self.work(job);
        // Bytes are not proportional to work, since selections may share chunks. So the work is cut
        // again and again, by at least 30% each time, until the bytes fit.
        while work > 1.0 {
            let bytes = self.bytes(&self.cut(job, work));
            if bytes <= limit {
                break;
            }
            work *= (limit / bytes).min(0.7);
        }
        work
    }

    /// Returns the least work that a part may have. A smaller part would span too few chunks, or
    /// keep fewer workers and requests busy than the whole workload does.
    fn least_work(&self, job: &WorkloadJob) -> f64 {
        let setup = self.setup;
        let layout = &self.candidate.layout;
        let profile = setup
            .reader(layout.format)
            .profile(layout.format, self.candidate.read_chunks.as_ref());
        let in_flight = if setup.is_remote() {
            setup.case.in_flight.min(profile.most_in_flight)
        } else {
            1
        };
        let workers = if profile.parallel {
            setup.case.workers
        } else {
            1
        };
        // How many requests or workers the reader keeps busy, counted as at least two.
        let at_once = in_flight.max(workers).max(2) as f64;

        let block = self.candidate.block(setup);
        let mut work_per_chunk = 1.0;
        let mut work_per_block = 1.0;
        if let Some(major) = layout.encoding.major() {
            let lines = self.fetched(&job.steps[0]).0[major].count();
            let chunk_values = layout.chunks.as_ref().map_or(1, |chunk| chunk[0]) as f64;
            let lines_per_value = lines as f64 / setup.stored_values.max(1) as f64;
            work_per_chunk = (chunk_values * lines_per_value).max(1.0);
            work_per_block = block[major].min(lines) as f64;
        } else if let Some(chunk) = self.dense_chunk() {
            work_per_block = (volume(&block) / volume(chunk)).max(1) as f64;
        }
        // With Dask, a part needs a block for each of those, and at least two chunks. Without Dask,
        // it needs a chunk for each.
        let least = if self.candidate.uses_dask(setup) {
            (2.0 * work_per_chunk).max(at_once * work_per_block)
        } else {
            at_once * work_per_chunk
        };
        // Selections are read one after another, so the whole workload never has more than one
        // selection's work under way. A part then needs no more than that either.
        if job.steps.len() > 1 {
            least.min(self.work_of(&job.steps[0]))
        } else {
            least
        }
    }

    /// Returns the beginning of a job, with about this much work: its first selections, or else the
    /// first chunks of its first selection. The first axes are cut first, which keeps neighbours in
    /// the file together.
    fn cut(&self, job: &WorkloadJob, work: f64) -> WorkloadJob {
        let mut sum = 0.0;
        let fitting = job.steps.iter().take_while(|step| {
            sum += self.work_of(step);
            sum <= work
        });
        let mut steps = job.steps[..fitting.count().max(1)].to_vec();
        let block = self.candidate.block(self.setup);
        let major = self.candidate.layout.encoding.major();
        // A normalisation needs whole rows, and a sparse matrix is read in whole rows or columns.
        let may_cut = |&axis: &usize| {
            (axis == 0 || !matches!(job.op, Op::Normalize { .. }))
                && major.is_none_or(|major| major == axis)
        };
        for axis in (0..block.len()).filter(may_cut) {
            let kept_fraction = work / self.work_of(&steps[0]);
            if steps.len() > 1 || kept_fraction >= 1.0 {
                break;
            }
            let pick = &mut steps[0].0[axis];
            // How many cells of this size (blocks or chunks) to keep along the axis.
            let cells_kept = |size: u64| {
                (pick.cell_count(0..pick.count(), size) as f64 * kept_fraction) as usize
            };
            // Cut between blocks if at least one whole block stays, and otherwise between chunks.
            let size = if cells_kept(block[axis]) >= 1 {
                block[axis]
            } else {
                self.dense_chunk().map_or(1, |chunk| chunk[axis])
            };
            // The number of picked indices up to the end of the last cell that is kept.
            let count = pick
                .cells(0..pick.count(), size)
                .nth(cells_kept(size).max(1) - 1)
                .map_or(1, |cell| cell.end);
            *pick = first_positions(pick, count);
        }
        // Tell the reader if the part begins a read of the whole array, so that it reads the part
        // as it would read a smaller array.
        let starts_a_scan = job.starts_a_scan || job.steps == [Selection::all(&self.setup.shape)];
        WorkloadJob {
            starts_a_scan,
            ..job.with_steps(steps)
        }
    }
}

impl WorkloadParts {
    /// Cuts the parts out of a workload's `whole` job, for a candidate's layout and within `size`.
    /// If the parts would be nearly all of the job, the job is timed whole.
    pub(super) fn of(
        setup: &TimingSetup,
        candidate: &Candidate,
        whole: &WorkloadJob,
        size: PartSize,
    ) -> Self {
        let cutter = Cutter { setup, candidate };
        let layout = &candidate.layout;
        let is_not_empty = |step: &Selection| volume(&step.shape()) > 0;
        let mut job = whole.clone();
        job.steps.retain(is_not_empty);
        let all_work = cutter.work(&job);
        let all_bytes = setup.bytes(layout.encoding) as f64;

        let mut wanted_work = all_work * size.fraction;
        let mut max_work = all_work;
        let mut contiguous_bytes = all_bytes;
        if layout.chunks.is_some() {
            wanted_work = wanted_work.min(cutter.work_within(&job, size.bytes));
            max_work = cutter.work_within(&job, size.max_bytes);
        } else if layout.encoding == Encoding::Dense && all_bytes > size.bytes {
            // Contiguous data has no chunks to leave out, so the selections move into its first
            // rows.
            let rows = ((setup.shape[0] as f64 * size.bytes / all_bytes) as u64).max(1);
            for Selection(picks) in &mut job.steps {
                picks[0] = moved_below(&picks[0], rows);
            }
            contiguous_bytes = all_bytes * rows as f64 / setup.shape[0] as f64;
        }
        // Even the small part must have the least work, so the large part needs a multiple of it.
        wanted_work = wanted_work.max(cutter.least_work(&job) * LARGE_OVER_SMALL);
        if wanted_work * (1.0 + 1.0 / LARGE_OVER_SMALL) >= NEARLY_WHOLE * all_work {
            wanted_work = all_work;
        }

        let large = cutter.cut(&job, wanted_work.min(max_work));
        let large_work = cutter.work(&large);
        // If the large part has whole selections, so must the small one.
        let min_small_work = if large.steps.len() > 1 {
            cutter.work_of(&large.steps[0])
        } else {
            0.0
        };
        let small = cutter.cut(&large, (large_work / LARGE_OVER_SMALL).max(min_small_work));
        let small_work = cutter.work(&small);
        let has_small = large_work < all_work && small_work < large_work;
        Self {
            large_fraction: large_work / all_work,
            small_fraction: if has_small {
                small_work / all_work
            } else {
                0.0
            },
            selections: if large.steps.len() == 1 {
                job.steps.len() as f64
            } else {
                1.0
            },
            leaves_workers_idle: large_work < cutter.least_work(&job),
            is_whole: large_work >= all_work
                && large
                    .steps
                    .iter()
                    .eq(whole.steps.iter().filter(|step| is_not_empty(step))),
            bytes: if layout.chunks.is_some() {
                cutter.bytes(&large)
            } else {
                contiguous_bytes
            },
            are_unchecked: false,
            large,
            small: has_small.then_some(small),
        }
    }

    /// Returns a low and a high extrapolation from the two parts' times or counts. They differ in
    /// the fixed cost, which does not grow with the work. The low one pays it once, and the high
    /// one pays it for each selection.
    ///
    /// Work is counted as a fraction of the whole here, so the line's slope is the cost of all
    /// work.
    fn extrapolation_range(&self, [small, large]: [f64; 2]) -> [f64; 2] {
        let average = large / self.large_fraction;
        if self.small.is_none() {
            return [average; 2];
        }
        let slope = (large - small) / (self.large_fraction - self.small_fraction);
        let slope = slope.clamp(MIN_SLOPE * average, MAX_SLOPE * average);
        let fixed = large - slope * self.large_fraction;
        [slope + fixed, slope + fixed.max(fixed * self.selections)]
    }

    /// Returns a time or a count of the whole workload, from those of the small part and the large
    /// part. It is the geometric mean of the low and the high extrapolation.
    pub(crate) fn extrapolate(&self, [small, large]: [f64; 2]) -> f64 {
        if self.large_fraction >= 1.0 {
            return large;
        }
        let [low, high] = self.extrapolation_range([small, large]);
        (low * high).sqrt()
    }

    /// How far the time that is extrapolated from these seconds may be off, as a logarithm.
    pub(super) fn error(&self, seconds: [f64; 2]) -> f64 {
        if self.large_fraction >= 1.0 {
            return 0.0;
        }
        let [low, high] = self.extrapolation_range(seconds);
        let through_zero = seconds[1] / self.large_fraction;
        let error_of_fit = match self.small {
            _ if self.leaves_workers_idle => ERROR_OF_IDLE_WORKERS,
            Some(_) => DOUBT_IN_FIXED_TIME * (self.extrapolate(seconds) / through_zero).ln(),
            None => ERROR_OF_ONE_PART,
        };
        // Three errors add up in quadrature: how far we extrapolate, the doubt in the fit, and half
        // the range between the low and the high extrapolation.
        (ERROR_PER_DOUBLING * self.large_fraction.log2())
            .hypot(error_of_fit)
            .hypot((high / low).ln() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moved_pick_keeps_its_spacing() {
        assert_eq!(
            moved_below(&Pick::List(vec![103, 105, 111, 140]), 10),
            Pick::List(vec![1, 3, 9])
        );
        assert_eq!(moved_below(&(0..1000).into(), 10), (0..10).into());
    }
}
