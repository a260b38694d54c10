//! Ranks the trials of a search, and chooses the one to recommend.
//!
//! A trial's **overall time** combines its times for all workloads into one number. The
//! **finalists** are the best few trials, which were timed again at the end of the search.
//! `chunkbench inspect` is the command that warns of poor layouts, such as those with tiny chunks.
//!
//! - **INPUT** is the dataset that the user names. Without one, the data is generated.
//! - A `Problem` describes the search for one array's layout: the array, its workloads and reader,
//!   and the user's flags.
//! - A **workload** is a pattern of reads or writes, such as a time series at 8 points.
//! - A **candidate** is a layout (format, chunks, shards and codec) that may be recommended, with
//!   its **read chunks**: the blocks that one task of a reader reads, such as Dask's chunks.
//! - A **trial** is a candidate that is being timed, together with its times.
//! - The **baseline** is the layout to beat: INPUT's current layout, or else what h5py or
//!   zarr-python writes by default.
//! - A **gain** is the time before divided by the time after, so 2 means twice as fast.
//! - A **constraint** is a reason not to recommend a layout: it exceeds a limit such as
//!   `--max-size`, or it would break the user's programs, as a codec that needs a plugin does. A
//!   faster layout that breaks a constraint is **held back**.
//! - A **footprint** is what one array takes in a layout: stored bytes, files or objects, and
//!   memory for reading.

use chunkbench_model::layout::Layout;
use chunkbench_report::advice::gains;
use chunkbench_storage::store::StoredSize;

use super::limits::{Constraint, Limits};
use super::problem::Problem;
use super::rules::{MUCH_FASTER, NEAR_FOR_REAL_RUNS, SLOWDOWN_TO_AVOID_WARNING};
use super::space;
use super::timing::paired_times;
use crate::Error;
use crate::inspect::warning_about;
use crate::measure::trials::{Footprint, Trial};

/// Returns the warning that `inspect` would give for the array in this layout, or `None` if it
/// would give none.
pub(super) fn inspect_warning(
    problem: &Problem,
    layout: &Layout,
    Footprint { bytes, objects, .. }: Footprint,
) -> Option<String> {
    warning_about(
        layout,
        problem.setup.dtype,
        &problem.setup.stored_shape(layout.encoding),
        StoredSize { bytes, objects },
    )
}

/// A view of the trials so far that ranks them, and says which may be recommended.
#[derive(Clone, Copy)]
pub(super) struct Standings<'a> {
    pub(super) problem: &'a Problem<'a>,
    /// The limits on size, objects and memory.
    pub(super) limits: &'a Limits,
    /// All trials in the order in which they began. The first is the baseline.
    pub(super) trials: &'a [Trial],
}

impl<'a> Standings<'a> {
    /// Returns a trial's overall time, or infinity if it has none.
    pub(super) fn time(&self, trial: &Trial) -> f64 {
        trial.time(&self.problem.setup).unwrap_or(f64::INFINITY)
    }

    /// Returns how many times as fast as the others a trial must be to rank before them. A change
    /// of encoding makes other reads slow, and like arrays are easier to handle with one codec.
    fn handicap(&self, trial: &Trial) -> f64 {
        let problem = self.problem;
        let layout = &trial.candidate.layout;
        let array = problem.setup.array;
        let is_unlike = match problem.leader {
            Some(leader) => layout.codec != leader.layout.codec,
            None => {
                space::is_encoding_open(problem.spec, array) && layout.encoding != array.encoding()
            }
        };
        if is_unlike && !trial.is_current {
            MUCH_FASTER
        } else {
            1.0
        }
    }

    /// Returns the time by which a trial is ranked: its overall time with its handicap.
    fn ranking_time(&self, trial: &Trial) -> f64 {
        self.time(trial) * self.handicap(trial)
    }

    /// Returns the trials that were timed, the best first.
    pub(super) fn ranked(&self) -> Vec<&'a Trial> {
        let mut all: Vec<&Trial> = self
            .trials
            .iter()
            .filter(|trial| self.time(trial).is_finite() && !trial.timed_out())
            .collect();
        all.sort_by(|a, b| self.ranking_time(a).total_cmp(&self.ranking_time(b)));
        all
    }

    /// Returns the constraints that a trial breaks. INPUT's own layout must keep only the limits
    /// that were given.
    pub(super) fn violated(&self, trial: &Trial) -> Vec<Constraint> {
        let limits = if trial.is_current {
            Limits::given(self.problem)
        } else {
            *self.limits
        };
        limits.violated(self.problem, &trial.candidate.layout, &trial.footprint)
    }

    /// Returns whether the flags and the limits would let the baseline stay.
    pub(super) fn baseline_may_stay(&self) -> bool {
        space::is_asked_for(self.problem, &self.trials[0].candidate.layout)
            && self.violated(&self.trials[0]).is_empty()
    }

    /// Returns the trials that may be recommended, the best first. They break no constraint. One
    /// with the baseline's layout is among them only if the layout flags allow it too.
    pub(super) fn allowed(&self) -> Vec<&'a Trial> {
        let is_allowed = |trial: &&Trial| {
            let is_given = trial.is_baseline || trial.is_current;
            self.violated(trial).is_empty()
                && (!is_given || space::is_asked_for(self.problem, &trial.candidate.layout))
        };
        self.ranked().into_iter().filter(is_allowed).collect()
    }

    /// Returns the trial that a new layout must beat: INPUT's layout, with the fastest of the read
    /// chunks that it was timed with. A gain over any other would count what needs no rewrite.
    pub(super) fn reference(&self) -> &'a Trial {
        let ranked = self.ranked();
        let fastest = ranked.into_iter().find(|trial| trial.is_current);
        let baseline = &self.trials[0];
        fastest
            .filter(|trial| self.time(trial) < self.time(baseline))
            .unwrap_or(baseline)
    }

    /// Returns whether `new` is clearly faster than `old`: even the low end of the overall gain's
    /// interval is above 1, and the gain makes up for any handicap of `new`.
    pub(super) fn is_clearly_faster(&self, old: &Trial, new: &Trial) -> bool {
        let gains = gains(&paired_times(&self.problem.setup, old, new));
        gains.last().is_some_and(|overall| {
            let low = overall.interval.map_or(overall.gain, |(low, _)| low);
            low > 1.0 && overall.gain > self.handicap(new)
        })
    }

    /// Returns whether `inspect` would warn of a trial's layout.
    pub(super) fn is_warned_of(&self, trial: &Trial) -> bool {
        inspect_warning(self.problem, &trial.candidate.layout, trial.footprint).is_some()
    }

    /// Returns the error for a search in which [`Self::choose`] found nothing. If every trial
    /// besides the baseline broke a constraint, the error names the limit to relax. But if the
    /// search `was_cut_short`, an untried candidate might have kept the limits, so the error blames
    /// the time.
    pub(super) fn why_no_winner(&self, was_cut_short: bool) -> Error {
        let tried = &self.trials[1..];
        if was_cut_short
            || tried.is_empty()
            || tried.iter().any(|trial| self.violated(trial).is_empty())
        {
            return Error::invalid(
                "no layout within the limits could be timed before the budget ran out",
            )
            .with_fix("raise --budget or --max-scratch, or give smaller --workloads");
        }
        let footprints: Vec<_> = tried
            .iter()
            .map(|trial| (&trial.candidate.layout, trial.footprint))
            .collect();
        self.limits.explain(self.problem, &footprints)
    }

    /// Returns the trial to recommend, or `None` if no allowed trial was timed. `finalists` holds
    /// trial ids. If any finalist is allowed, only finalists can replace the baseline.
    ///
    /// If the goal is time, the fastest wins, unless a nearly as fast one avoids a warning. The
    /// baseline stays if it may, unless the winner is clearly better. A new layout must also beat
    /// INPUT's layout with other read chunks.
    pub(super) fn choose(&self, finalists: &[usize]) -> Option<&'a Trial> {
        let mut allowed = self.allowed();
        if allowed.iter().any(|trial| finalists.contains(&trial.id)) {
            allowed.retain(|trial| finalists.contains(&trial.id));
        }
        let fastest = *allowed.first()?;
        if self.problem.is_for_saving() {
            return self.choose_for_saving(&allowed);
        }
        let baseline = &self.trials[0];
        let may_stay = self.baseline_may_stay() && self.time(baseline).is_finite();
        let most_s = SLOWDOWN_TO_AVOID_WARNING * self.ranking_time(fastest);
        let best = allowed
            .iter()
            .copied()
            .find(|trial| self.ranking_time(trial) <= most_s && !self.is_warned_of(trial))
            .unwrap_or(fastest);
        let reference = self.reference();
        // Other read chunks and the new layout may together be a clear gain, though neither alone is.
        // The read chunks are then advised, since they need no rewrite.
        let gains_by_reading =
            self.is_clearly_faster(baseline, reference) || self.is_clearly_faster(baseline, best);
        Some(if !may_stay || self.is_clearly_faster(reference, best) {
            best
        } else if self.violated(reference).is_empty() && gains_by_reading {
            reference
        } else {
            baseline
        })
    }

    /// Returns other new layouts than `winner` that the user's program may prefer, the most
    /// promising first. They differ from each other in kind, since timing our imitation of the
    /// program's reads has already found the best of each kind.
    pub(super) fn runners_up(&self, winner: &Trial) -> Vec<&'a Trial> {
        // No program is run for the other goals.
        if self.problem.is_for_saving() {
            return Vec::new();
        }
        let setup = &self.problem.setup;
        let won = &winner.candidate.layout;
        let mut allowed = self.allowed();
        // Later groups of arrays are tuned for the winner's format and page size.
        allowed.retain(|trial| {
            let layout = &trial.candidate.layout;
            !trial.is_current && (layout.format, layout.hdf5_page) == (won.format, won.hdf5_page)
        });
        let all = || allowed.iter().copied();
        let Some(best) = all().next() else {
            return Vec::new();
        };
        let mut found = vec![best];
        // A program may not work with another encoding.
        found.extend(all().find(|trial| trial.candidate.layout.encoding == setup.array.encoding()));
        // It may do more of one kind of read than we took it to.
        for workload in 0..setup.workloads.len() {
            let seconds = |trial: &Trial| trial.estimate(workload).map_or(0.0, |time| time.seconds);
            found.extend(all().min_by(|a, b| seconds(a).total_cmp(&seconds(b))));
        }
        // It may spend time on each chunk that our reads do not, as Dask's computations do.
        let chunk_bytes = |trial: &&Trial| setup.chunk_bytes(&trial.candidate.layout);
        let near = all().filter(|trial| self.time(trial) < NEAR_FOR_REAL_RUNS * self.time(best));
        found.extend(near.rev().max_by_key(chunk_bytes));
        // Its own libraries may decode at other speeds than our reader's.
        found.extend(
            all().find(|trial| trial.candidate.layout.codec != best.candidate.layout.codec),
        );

        let mut distinct: Vec<&Trial> = Vec::new();
        for trial in found {
            if trial.id != winner.id && distinct.iter().all(|known| known.id != trial.id) {
                distinct.push(trial);
            }
        }
        distinct
    }
}
