//! Lets the user's own program choose among the proposals. The search has timed only an imitation of
//! the program's reads. Here each proposal is written as a whole copy, and the program runs on it.
//!
//! - INPUT is the user's dataset. A **proposal** gives a layout to each of its arrays.
//! - The **budget** is the time that `tune` may take, from `--budget`.
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.

use std::time::Instant;

use chunkbench_dataset::open::DatasetAddress;
use chunkbench_model::record::{Goal, ProgramGain};
use chunkbench_model::store_url::{StoreKind, StoreUrl};
use chunkbench_model::units::{duration, size};
use chunkbench_report::advice::{DatasetSize, Remark};
use chunkbench_report::stats::median_error;

use super::proposal::Proposal;
use super::rerun::RepeatableProgram;
use super::rules::{
    ERROR_OF_A_PROGRAM, MAX_PROPOSALS, REAL_RUNS_FRACTION, RERUNS, REWRITTEN_BYTES_PER_S, TOO_SLOW,
};
use super::survey::Survey;
use crate::measure::command::{DatasetRuns, RunEnd, ScratchCopies, WholeCopy};
use crate::measure::{Event, RunStore};
use crate::spec::Spec;
use crate::{Error, ErrorKind, Result};

/// Returns the seconds of the budget to keep for real runs of a program that takes `run_s`. Fails
/// with the reason if there can be none.
pub(super) fn reserved_s(spec: &Spec, survey: &Survey, run_s: f64) -> Result<f64> {
    let input = spec.data.input.clone().unwrap_or_default();
    let store = spec.stores.stores.first().cloned();
    let store = store.unwrap_or_else(|| StoreUrl::from("."));
    let unfit_flags = [
        ("--network", spec.reading.links.iter().any(Option::is_some)),
        ("--shape", spec.data.shape.is_some()),
        ("--goal cost", spec.goal() == Goal::Cost),
        ("--goal size", spec.goal() == Goal::Size),
        ("--store memory", *store.kind() == StoreKind::Memory),
    ];
    if let Some((flag, _)) = unfit_flags.into_iter().find(|&(_, is_given)| is_given) {
        return Err(
            Error::invalid(format!("the program itself cannot be timed with {flag}"))
                .with_fix("leave that out, or describe its reads with --workloads"),
        );
    }
    if !input.is_in_store_like(&store) {
        return Err(Error::invalid(
            "INPUT and the copies would lie in different stores, so the program's times would not compare",
        )
        .with_fix("tune with a --store or an OUTPUT beside INPUT"));
    }
    // The best copy so far and the next one are in the store together.
    let scratch = survey.size.bytes.saturating_mul(2);
    if scratch > spec.tune_scratch() {
        return Err(Error::invalid(format!(
            "timing the program takes whole copies of INPUT, about {} at a time",
            size(scratch)
        ))
        .with_fix("raise --max-scratch"));
    }
    let write_s = survey.size.bytes as f64 / REWRITTEN_BYTES_PER_S;
    let most_s = REAL_RUNS_FRACTION * spec.budget_s();
    let least_s = write_s + 2.0 * run_s;
    if least_s > most_s {
        return Err(Error::invalid(format!(
            "one copy of INPUT and two runs of the program take about {}, which the budget does not leave",
            duration(least_s)
        ))
        .with_fix(format!(
            "give --budget {:.0}s or more",
            (2.0 * least_s / REAL_RUNS_FRACTION).ceil()
        )));
    }
    let all_s = MAX_PROPOSALS as f64 * (write_s + run_s) + (2 * RERUNS) as f64 * run_s;
    Ok(all_s.min(most_s))
}

/// A proposal whose copy the program has run on.
struct Tried {
    /// The proposal's index.
    index: usize,
    copy: WholeCopy,
    runs: DatasetRuns,
}

/// What the real runs have found.
#[derive(Default)]
pub(super) struct RealRuns {
    /// The index of the proposal on which the program did best, with its gain and the size of its
    /// copy. It is `None` if the program ran to its end on none.
    pub(super) best: Option<(usize, ProgramGain, DatasetSize)>,
    /// The program's time on INPUT.
    pub(super) input_s: f64,
    /// How many copies the program was started on.
    pub(super) tried: usize,
    /// Whether the budget ran out before all proposals were tried.
    pub(super) is_unsettled: bool,
    /// Why proposals were ruled out, other than by their speed.
    pub(super) remarks: Vec<Remark>,
}

/// The state of the real runs while they go on.
struct Contest<'a> {
    spec: &'a Spec,
    program: &'a RepeatableProgram<'a>,
    copies: &'a mut ScratchCopies,
    on_input: DatasetRuns,
    /// Whether some copy must be chosen, even one that is slower than INPUT.
    must_change: bool,
    /// Whether the last run was stopped or failed, and so may have left a file half written.
    last_run_was_cut: bool,
    /// When the budget ends.
    deadline: Instant,
    found: RealRuns,
    on_event: &'a mut dyn FnMut(Event),
}

/// Runs the program on INPUT and on a copy for each of the first `proposals`, as far as there is
/// time until `deadline`. `must_change` says that INPUT cannot stay as it is.
pub(super) fn run_on_proposals(
    spec: &Spec,
    program: &RepeatableProgram,
    proposals: &[Proposal],
    (must_change, deadline): (bool, Instant),
    run_id: &str,
    on_event: &mut dyn FnMut(Event),
) -> Result<RealRuns> {
    let input = spec.input_address().unwrap_or_default();
    let on_input = DatasetRuns::new(&input, spec.reading.caches.first().copied(), &spec.stop)?;
    let store = RunStore::open_all(&spec.stores, None, &spec.stop)?.swap_remove(0);
    let mut copies = ScratchCopies::claim(store, run_id, &spec.stop, on_event)?;
    let contest = Contest {
        spec,
        program,
        copies: &mut copies,
        on_input,
        must_change,
        last_run_was_cut: false,
        deadline,
        found: RealRuns::default(),
        on_event,
    };
    let found = contest.hold(proposals);
    copies.release(on_event);
    found
}

impl Contest<'_> {
    /// Runs the program once on each proposal's copy, and then more often on the best and on INPUT.
    fn hold(mut self, proposals: &[Proposal]) -> Result<RealRuns> {
        self.run_on_input()?;
        let mut best: Option<Tried> = None;
        // The seconds that writing and running the last copy took.
        let mut trial_s = 0.0;
        for (index, proposal) in proposals.iter().enumerate().take(MAX_PROPOSALS) {
            if !proposal.changes_dataset() && !self.must_change {
                continue;
            }
            // One more run on INPUT and on the best copy must still fit afterwards.
            let best_s = best.as_ref().map_or(0.0, |best| best.runs.median_s());
            if self.found.tried > 0 && !self.has_time(trial_s + self.on_input.median_s() + best_s) {
                self.found.is_unsettled = true;
                break;
            }
            let started = Instant::now();
            let tried = self.try_proposal(index, proposal, best.is_none())?;
            trial_s = started.elapsed().as_secs_f64();
            let mut both: Vec<Tried> = best.into_iter().chain(tried).collect();
            both.sort_by(|a, b| {
                self.rank(a)
                    .partial_cmp(&self.rank(b))
                    .unwrap_or(std::cmp::Ordering::Equal)
            });
            for worse in both.iter().skip(1) {
                self.copies.remove(&worse.copy)?;
            }
            best = both.into_iter().next();
        }
        if let Some(best) = &mut best {
            self.confirm(best)?;
        }
        if self.last_run_was_cut {
            self.run_on_input()?;
        }
        self.found.input_s = self.on_input.median_s();
        if let Some(best) = best {
            let printed = best.runs.printed_against(&self.on_input);
            let remark = printed.difference().map(Remark::PrintsOtherwise);
            self.found.remarks.extend(remark);
            let size = DatasetSize {
                bytes: best.copy.applied.bytes,
                objects: best.copy.applied.objects,
                is_estimate: false,
            };
            self.found.best = Some((best.index, self.gain(&best.runs), size));
        }
        Ok(self.found)
    }

    /// Returns whether something that takes `seconds` ends within the budget.
    fn has_time(&self, seconds: f64) -> bool {
        let left = self.deadline.saturating_duration_since(Instant::now());
        seconds < left.as_secs_f64()
    }

    /// Returns a key that is lowest for the best copy. A copy that is faster than INPUT beats one
    /// that is not. Among those, a copy on which the program prints the same as on INPUT is best.
    fn rank(&self, tried: &Tried) -> (bool, bool, f64) {
        let is_no_gain = self.gain(&tried.runs).interval.0 <= 1.0;
        let printed = tried.runs.printed_against(&self.on_input);
        (
            is_no_gain,
            printed.difference().is_some(),
            tried.runs.median_s(),
        )
    }

    /// Returns the program's gain on a copy.
    fn gain(&self, on_copy: &DatasetRuns) -> ProgramGain {
        let seconds = self.on_input.median_s();
        let gain = seconds / on_copy.median_s();
        let noise = median_error(&self.on_input.seconds).hypot(median_error(&on_copy.seconds));
        let spread = noise.hypot(ERROR_OF_A_PROGRAM).exp();
        ProgramGain {
            seconds,
            reading_s: 0.0,
            gain,
            interval: (gain / spread, gain * spread),
            was_run: true,
        }
    }

    /// Runs the program on INPUT once more. Fails if the program does, or if INPUT has changed.
    fn run_on_input(&mut self) -> Result<()> {
        (self.on_event)(Event::Preparing("running the program on INPUT"));
        let end = self.program.run(&mut self.on_input, f64::INFINITY)?;
        self.last_run_was_cut = false;
        match end.mishap() {
            Some(mishap) => Err(Error::invalid(format!(
                "in another run on INPUT, the program {mishap}"
            ))
            .with_fix("make it able to run twice")),
            None => Ok(()),
        }
    }

    /// Writes a proposal's copy, and runs the program on it once. Returns `None` if that rules the
    /// proposal out. `is_first` says that the program has not yet run to its end on any copy.
    fn try_proposal(
        &mut self,
        index: usize,
        proposal: &Proposal,
        is_first: bool,
    ) -> Result<Option<Tried>> {
        let spec = self.spec;
        let layout = &proposal.timed[0].winner.layout;
        (self.on_event)(Event::Preparing(&format!(
            "running the program on {layout}"
        )));
        let name = spec.name_of_copy(proposal.format());
        let copy = match self.copies.write(&proposal.request(spec, ""), &name) {
            Err(error) if error.kind() == ErrorKind::Invalid => return Ok(None),
            written => written?,
        };
        let address = DatasetAddress::of(copy.address.clone(), spec.stores.access);
        let mut runs =
            DatasetRuns::new(&address, spec.reading.caches.first().copied(), &spec.stop)?;
        let tuning = &spec.tuning;
        if tuning
            .max_objects
            .is_some_and(|most| copy.applied.objects > most)
            || tuning
                .max_size
                .is_some_and(|most| copy.applied.bytes > most)
        {
            self.copies.remove(&copy)?;
            return Ok(None);
        }

        self.found.tried += 1;
        let timeout_s = if self.must_change && is_first {
            f64::INFINITY
        } else {
            TOO_SLOW * self.on_input.median_s() + 1.0
        };
        let end = self.program.run(&mut runs, timeout_s)?;
        self.last_run_was_cut = end.mishap().is_some();
        let objection = match end {
            RunEnd::Done => self.objection_to_output(proposal, &runs)?,
            RunEnd::Failed { .. } => end.mishap(),
            RunEnd::TimedOut(_) => None,
        };
        if objection.is_none() && !runs.seconds.is_empty() {
            return Ok(Some(Tried { index, copy, runs }));
        }
        if let Some(reason) = objection {
            self.found.remarks.push(Remark::RuledOutByProgram {
                layout: layout.clone(),
                reason: reason.replace(&copy.address, "{}"),
            });
        }
        self.copies.remove(&copy)?;
        Ok(None)
    }

    /// Returns what is wrong with the program's output on a copy, if that rules the proposal out.
    /// With only other chunks and codecs, the program gets the same values, so a difference most
    /// likely shows the layout. With another format or encoding, it may compute something else.
    fn objection_to_output(
        &mut self,
        proposal: &Proposal,
        runs: &DatasetRuns,
    ) -> Result<Option<String>> {
        let differs = runs.printed_against(&self.on_input).difference().is_some();
        // The program may print something else in every run, which takes a second run to find out.
        if differs && self.on_input.seconds.len() < 2 {
            self.run_on_input()?;
        }
        let difference = runs.printed_against(&self.on_input).difference();
        let difference = difference.filter(|_| proposal.changes_what_programs_see());
        Ok(difference.map(|difference| format!("prints {difference}")))
    }

    /// Runs the program on the best copy and on INPUT in turns, until each has had [`RERUNS`] runs
    /// or the budget is spent.
    fn confirm(&mut self, best: &mut Tried) -> Result<()> {
        while best.runs.seconds.len() < RERUNS
            && self.has_time(self.on_input.median_s() + best.runs.median_s())
        {
            self.run_on_input()?;
            (self.on_event)(Event::Preparing("running the program on the best copy"));
            let end = self.program.run(&mut best.runs, f64::INFINITY)?;
            if let Some(mishap) = end.mishap() {
                return Err(Error::invalid(format!(
                    "in another run on the same copy, the program {mishap}"
                ))
                .with_fix("make it able to run twice"));
            }
        }
        Ok(())
    }
}
