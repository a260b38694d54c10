//! Parts of a workload that are quick to write and to time, on chunks of their true size, and how
//! the whole workload's time follows from theirs. No price of any reader enters here: only counts do.

use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::volume;
use chunkbench_model::workload::{Job, Op};

use super::setup::{Candidate, TimingSetup};

/// The large part has about this many times the work of the small one.
const LARGE_OVER_SMALL: f64 = 3.0;
/// A workload is timed whole if its two parts would be this much of it together.
const NEARLY_WHOLE: f64 = 0.7;
/// The time of one more unit of work, as a share of the large part's average. Noise may say anything.
const SLOPES: (f64, f64) = (0.05, 1.5);
/// The error that each doubling beyond the large part adds, and that of a lone part, as logarithms.
const ERROR_PER_DOUBLING: f64 = 0.012;
const ERROR_OF_ONE_PART: f64 = 0.25;
/// The share of the gap between a line through both parts and a line through zero that counts as error.
const DOUBT_IN_FIXED_TIME: f64 = 0.15;

/// What is timed of one workload on one layout.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WorkloadParts {
    pub(crate) large: Job,
    /// There is none if `large` is all of the work, or cannot be divided.
    pub(crate) small: Option<Job>,
    /// The shares of the whole work that the small part and the large part are.
    pub(crate) shares: [f64; 2],
    /// If the parts lie within one selection, how many the workload has. Otherwise 1.
    selections: f64,
    /// Whether `large` is the very workload.
    pub(crate) is_whole: bool,
    /// At most this much must be written for them, uncompressed.
    pub(crate) bytes: f64,
    /// Whether what is read of them goes unchecked.
    pub(crate) are_only_timed: bool,
}

/// What the large part may be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PartSize {
    /// Its share of the work, unless it would then span too few chunks.
    pub(crate) wanted: f64,
    /// The uncompressed bytes that it should need written, and that it may need at most.
    pub(crate) bytes: f64,
    pub(crate) most_bytes: f64,
}

/// The first `count` positions of a pick.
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

/// A pick with the same spacing that ends before `end`, cut short if it must be.
fn moved_below(pick: &Pick, end: u64) -> Pick {
    let first = pick.at(0);
    let pick = first_positions(pick, pick.below(first + end));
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
    fn dense_chunk(&self) -> Option<&[u64]> {
        let layout = &self.candidate.layout;
        layout
            .chunks
            .as_deref()
            .filter(|_| layout.encoding == Encoding::Dense)
    }

    /// The chunks of a dense layout that a selection touches, or its lines in a sparse one, or else its values.
    fn work_of(&self, step: &Selection) -> f64 {
        (match (self.candidate.layout.encoding.major(), self.dense_chunk()) {
            (Some(major), _) => step.0[major].count(),
            (_, Some(chunk)) => step.cell_count(chunk),
            _ => volume(&step.shape()),
        }) as f64
    }

    fn work(&self, job: &Job) -> f64 {
        job.steps.iter().map(|step| self.work_of(step)).sum()
    }

    /// The uncompressed size of the chunks that a job touches.
    fn bytes(&self, job: &Job) -> f64 {
        let (setup, layout) = (self.setup, &self.candidate.layout);
        let (all, chunk) = (
            setup.bytes(layout.encoding) as f64,
            setup.chunk_bytes(layout) as f64,
        );
        let of_lines = |major: usize, pick: &Pick| {
            let (bounds, line) = (
                pick.bounds(&(0..pick.count())),
                all / setup.shape[major] as f64,
            );
            // Each chunk of values has one of indices beside it.
            ((bounds.end - bounds.start) as f64 * line + 2.0 * chunk)
                .min(pick.count() as f64 * (line + 2.0 * chunk))
        };
        match layout.encoding.major() {
            _ if layout.chunks.is_none() => all,
            Some(major) => job
                .steps
                .iter()
                .map(|step| of_lines(major, &step.0[major]))
                .sum::<f64>()
                .min(all),
            None => (self.work(job) * chunk).min(all),
        }
    }

    /// The least work of a part. With less it would span too few chunks, or leave workers idle or
    /// requests unsent that the whole workload keeps busy.
    fn least_work(&self, job: &Job) -> f64 {
        let (setup, layout) = (self.setup, &self.candidate.layout);
        let (reader, block) = (setup.reader(layout.format), self.candidate.block(setup));
        let habits = reader.habits(layout.format, self.candidate.read_chunks.as_ref());
        let in_flight = if setup.is_remote() {
            setup.case.in_flight.min(habits.most_in_flight)
        } else {
            1
        };
        let at_once = in_flight
            .max(if habits.parallel {
                setup.case.workers
            } else {
                1
            })
            .max(2) as f64;
        let (of_chunk, of_block) = match (layout.encoding.major(), self.dense_chunk()) {
            (Some(major), _) => {
                let values = layout.chunks.as_ref().map_or(1, |chunk| chunk[0]) as f64;
                let density =
                    job.steps[0].0[major].count() as f64 / setup.stored_values.max(1) as f64;
                (
                    (values * density).max(1.0),
                    block[major].min(job.steps[0].0[major].count()) as f64,
                )
            }
            (_, Some(chunk)) => (1.0, (volume(&block) / volume(chunk)).max(1) as f64),
            _ => (1.0, 1.0),
        };
        let least = if self.candidate.uses_dask(setup) {
            (2.0 * of_chunk).max(at_once * of_block)
        } else {
            at_once * of_chunk
        };
        // Selections are read one after another, so one of several is as wide as the work gets.
        if job.steps.len() > 1 {
            least.min(self.work_of(&job.steps[0]))
        } else {
            least
        }
    }

    /// A job with about this much work: fewer selections, or else fewer chunks of one. The first
    /// axes are cut first, which keeps neighbours in the file together.
    fn cut(&self, job: &Job, work: f64) -> Job {
        let mut sum = 0.0;
        let fitting = job.steps.iter().take_while(|step| {
            sum += self.work_of(step);
            sum <= work
        });
        let mut steps = job.steps[..fitting.count().max(1)].to_vec();
        let (block, major) = (
            self.candidate.block(self.setup),
            self.candidate.layout.encoding.major(),
        );
        let may_cut = |&axis: &usize| {
            (axis == 0 || !matches!(job.op, Op::Normalize { .. }))
                && major.is_none_or(|major| major == axis)
        };
        for axis in (0..block.len()).filter(may_cut) {
            let share = work / self.work_of(&steps[0]);
            if steps.len() > 1 || share >= 1.0 {
                break;
            }
            let pick = &mut steps[0].0[axis];
            let kept = |size: u64| (pick.cell_count(0..pick.count(), size) as f64 * share) as usize;
            // Whole read blocks, as long as one is left.
            let size = if kept(block[axis]) >= 1 {
                block[axis]
            } else {
                self.dense_chunk().map_or(1, |chunk| chunk[axis])
            };
            let count = pick
                .cells(0..pick.count(), size)
                .nth(kept(size).max(1) - 1)
                .map_or(1, |cell| cell.end);
            *pick = first_positions(pick, count);
        }
        let starts_a_scan = job.starts_a_scan || job.steps == [Selection::all(&self.setup.shape)];
        Job {
            starts_a_scan,
            ..job.with_steps(steps)
        }
    }
}

impl WorkloadParts {
    /// As much of a job as a size lets through.
    pub(crate) fn of(
        setup: &TimingSetup,
        candidate: &Candidate,
        whole: &Job,
        size: PartSize,
    ) -> Self {
        let (cutter, layout, mut job) = (
            Cutter { setup, candidate },
            &candidate.layout,
            whole.clone(),
        );
        job.steps.retain(|step| volume(&step.shape()) > 0);
        let (all_work, all_steps, all_bytes) = (
            cutter.work(&job),
            job.steps.len(),
            setup.bytes(layout.encoding) as f64,
        );
        let (mut bytes, mut most_work) = (cutter.bytes(&job), all_work);
        let mut wanted = all_work * size.wanted;
        if layout.chunks.is_some() {
            let within = |limit: f64| {
                let mut work = all_work;
                // Selections that share chunks need less than their sum, so one guess may not do.
                while work > 1.0 && cutter.bytes(&cutter.cut(&job, work)) > limit {
                    work *= (limit / cutter.bytes(&cutter.cut(&job, work))).min(0.7);
                }
                work
            };
            (wanted, most_work) = (wanted.min(within(size.bytes)), within(size.most_bytes));
        } else if layout.encoding == Encoding::Dense && all_bytes > size.bytes {
            // Contiguous data has no chunks to leave out, so the selections move into its first rows.
            let rows = ((setup.shape[0] as f64 * size.bytes / all_bytes) as u64).max(1);
            job.steps
                .iter_mut()
                .for_each(|Selection(picks)| picks[0] = moved_below(&picks[0], rows));
            bytes = all_bytes * rows as f64 / setup.shape[0] as f64;
        }
        let least = cutter.least_work(&job);
        let wanted = wanted.max(least * LARGE_OVER_SMALL);
        let is_nearly_whole = wanted * (1.0 + 1.0 / LARGE_OVER_SMALL) >= NEARLY_WHOLE * all_work;
        let large = cutter.cut(
            &job,
            if is_nearly_whole { all_work } else { wanted }.min(most_work),
        );
        let large_work = cutter.work(&large);
        let one_selection = if large.steps.len() > 1 {
            cutter.work_of(&large.steps[0])
        } else {
            0.0
        };
        let small = cutter.cut(&large, (large_work / LARGE_OVER_SMALL).max(one_selection));
        let small =
            Some(small).filter(|small| large_work < all_work && cutter.work(small) < large_work);
        Self {
            shares: [
                small.as_ref().map_or(0.0, |small| cutter.work(small)),
                large_work,
            ]
            .map(|work| work / all_work),
            selections: if large.steps.len() == 1 {
                all_steps as f64
            } else {
                1.0
            },
            is_whole: large_work >= all_work
                && large
                    .steps
                    .iter()
                    .eq(whole.steps.iter().filter(|step| volume(&step.shape()) > 0)),
            bytes: if layout.chunks.is_some() {
                cutter.bytes(&large)
            } else {
                bytes
            },
            are_only_timed: false,
            large,
            small,
        }
    }

    /// The whole workload's figure by a line through those of the two parts: if what does not grow
    /// with the work is paid once, and if it is paid for each selection.
    fn bounds(&self, [small, large]: [f64; 2]) -> [f64; 2] {
        let average = large / self.shares[1];
        if self.small.is_none() {
            return [average; 2];
        }
        let slope = ((large - small) / (self.shares[1] - self.shares[0]))
            .clamp(SLOPES.0 * average, SLOPES.1 * average);
        let fixed = large - slope * self.shares[1];
        [slope + fixed, slope + fixed.max(fixed * self.selections)]
    }

    /// A time or a count of the whole workload, from those of the small part and the large one.
    pub(crate) fn extend(&self, figures: [f64; 2]) -> f64 {
        let [low, high] = self.bounds(figures);
        if self.shares[1] >= 1.0 {
            figures[1]
        } else {
            (low * high).sqrt()
        }
    }

    /// How far that time may be off, as a logarithm.
    pub(crate) fn error(&self, seconds: [f64; 2]) -> f64 {
        if self.shares[1] >= 1.0 {
            return 0.0;
        }
        let ([low, high], through_zero) = (self.bounds(seconds), seconds[1] / self.shares[1]);
        let of_fit = match self.small {
            Some(_) => DOUBT_IN_FIXED_TIME * (self.extend(seconds) / through_zero).ln(),
            None => ERROR_OF_ONE_PART,
        };
        (ERROR_PER_DOUBLING * self.shares[1].log2())
            .hypot(of_fit)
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
