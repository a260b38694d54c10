//! Confirming: times the best trials again, since the gain that `tune` reports must be reliable.
//!
//! The time that is left is first shared among the trials. Each then gets as much of its layout
//! written, and as much of each workload timed, as its share allows.
//!
//! A **candidate** is a layout with its read chunks, and a **trial** is a candidate that is being
//! timed. A **round** is one sample of each trial. A slow workload is timed on a small and a large
//! **part** of it.
//!
//! A **sample** is one timing. A workload is timed **whole** if it is not cut into parts.
//! **Screening** is the quick timing that picked these trials. The **budget** is the time limit of
//! the whole search.
//!
//! The **gain** is how many times faster the recommended layout is than the one that the user has.
//! A trial's **share** is the seconds that it may spend. A **workload** is a pattern of reads, such
//! as `sum_axis0`. **Read chunks** are the blocks that one task of a reader reads. To **check** a
//! workload is to compare the values that it reads with the right ones. Names that end in `_s` are
//! seconds.

use chunkbench_model::random::Random;
use chunkbench_model::record::Phase;

use super::setup::TimingSetup;
use super::timer::Timer;
use super::trial::{Trial, TrialBudget, fair_shares};
use crate::Result;
use crate::measure::rounds::{Schedule, run_rounds};

/// Each trial reserves time for as many rounds as fit in this many seconds, but for at least one
/// round and at most three. So few suffice, since a few timings of a whole workload say more than
/// many timings of its parts.
const RESERVED_ROUNDS_S: f64 = 2.0;
/// Confirming ends early once every trial has had this many rounds, provided that every time's
/// noise is below [`LOW_NOISE`].
const ENOUGH_ROUNDS: u64 = 20;
/// The relative error below which a time is precise enough, as a natural logarithm: about 4%.
const LOW_NOISE: f64 = 0.04;
/// The most rounds, however noisy the times are, unless `--repeats` sets the number.
const MAX_ROUNDS: u64 = 80;
/// The fraction of the time that is shared out. The rest is for steps that take longer than
/// expected.
const PLANNED_FRACTION: f64 = 0.85;
/// If a trial's workloads cannot be timed whole, all of its layout is still written as long as
/// writing takes at most this fraction of the trial's share.
const WRITING_FRACTION: f64 = 0.3;
/// A sample of both parts takes this many times as long as the large part alone, since the small
/// part is a third of the large one.
const WITH_SMALL_PART: f64 = 4.0 / 3.0;
/// A trial's first round may end this many seconds after the deadline, so that the trial gets at
/// least one confirming sample.
const GRACE_S: f64 = 1.0;

/// The seconds to reserve for the rounds of a trial whose round takes `round_s`.
fn reserved_s(round_s: f64) -> f64 {
    (RESERVED_ROUNDS_S / round_s).clamp(1.0, 3.0).round() * round_s
}

/// The seconds that checking and timing every workload of a trial whole would take.
fn whole_reading_s(setup: &TimingSetup, trial: &Trial) -> f64 {
    trial.whole_check_s(setup) + reserved_s(trial.whole_round_s())
}

/// The seconds that confirming a trial would take with nothing left out: writing all of its
/// layout, and checking and timing every workload whole.
pub(crate) fn whole_confirmation_s(setup: &TimingSetup, trial: &Trial) -> f64 {
    trial.whole_write_s + whole_reading_s(setup, trial)
}

/// Returns how large a trial can be if confirming it may take about `share_s` seconds: the
/// uncompressed bytes to write, and the seconds of one round. Infinity means no limit.
fn affordable_size(setup: &TimingSetup, trial: &Trial, share_s: f64) -> (f64, f64) {
    // There is time for everything.
    if share_s >= whole_confirmation_s(setup, trial) {
        return (f64::INFINITY, f64::INFINITY);
    }
    let round_s = trial.whole_round_s();
    let reading_s = whole_reading_s(setup, trial);
    // The check, and two rounds of both parts, if the large part were all of the workload. Smaller
    // parts take a fraction of this time.
    let reading_in_parts_s = trial.whole_check_s(setup) + 2.0 * WITH_SMALL_PART * round_s;
    // Writing is cheap and reading is not: write the whole layout, and shrink the parts to fit the
    // time that is left.
    if trial.whole_write_s <= WRITING_FRACTION * share_s && reading_s > share_s {
        return (
            f64::INFINITY,
            round_s * (share_s - trial.whole_write_s) / reading_in_parts_s,
        );
    }

    // Otherwise only the chunks that are read are written.
    let all_bytes = setup.bytes(trial.candidate.layout.encoding) as f64;
    let read_bytes = trial.whole_read_bytes().min(all_bytes);
    let writing_s = (read_bytes * trial.write_s_per_byte).min(trial.whole_write_s);
    // The limit on bytes is later divided evenly among the workloads, and any one workload may need
    // most of the chunks. So the limit is multiplied by their number, with 20% to spare. It stays
    // just under the array's size, which would mean writing the whole layout.
    let bytes_for = |fraction: f64| {
        (fraction * read_bytes * setup.workloads.len() as f64 * 1.2).min(0.99 * all_bytes)
    };
    // A trial that is timed whole already has all the chunks that it reads.
    let more_writing_s = if trial.is_timed_whole() {
        0.0
    } else {
        writing_s
    };
    if reading_s + more_writing_s <= share_s {
        return (bytes_for(1.0), f64::INFINITY);
    }
    let fraction = share_s / (writing_s + reading_in_parts_s);
    (bytes_for(fraction), fraction * round_s)
}

/// Prepares each trial anew, with as much to write and read as its share of the time until
/// `deadline_s` allows. A trial whose share would allow only shorter rounds than it has now is left
/// as it is. Also sorts `trials` by the time that they need, least first.
fn enlarge_trials(
    setup: &TimingSetup,
    timer: &mut dyn Timer,
    trials: &mut [&mut Trial],
    deadline_s: f64,
) -> Result<()> {
    // The stored bytes that each trial may take up, with half a trial's worth left over.
    let room = setup.scratch as f64 / (trials.len() as f64 + 0.5);
    // The trial that needs most comes last, and so gets the time that the others have not used.
    let least_need_s = |trial: &Trial| {
        if trial.is_timed_whole() {
            whole_reading_s(setup, trial)
        } else {
            whole_confirmation_s(setup, trial)
        }
    };
    trials.sort_by(|a, b| least_need_s(a).total_cmp(&least_need_s(b)));
    let mut reserved_for_rounds_s = 0.0;
    for index in 0..trials.len() {
        let needs_s: Vec<f64> = trials[index..]
            .iter()
            .map(|trial| whole_confirmation_s(setup, trial))
            .collect();
        let left_s = deadline_s - timer.now() - reserved_for_rounds_s;
        let share_s = fair_shares(&needs_s, PLANNED_FRACTION * left_s)[0];
        let trial = &mut *trials[index];
        let (bytes, round_s) = affordable_size(setup, trial, share_s);
        if round_s >= trial.round_s() {
            let budget = TrialBudget {
                round_s,
                bytes,
                chunks: f64::INFINITY,
                room,
                first_read_timeout_s: None,
                timeout_s: left_s.max(GRACE_S),
            };
            trial.prepare(setup, timer, budget)?;
        }
        reserved_for_rounds_s += reserved_s(trial.round_s());
    }
    Ok(())
}

/// The schedule of the confirming rounds. If a trial is too slow to take part in every round, the
/// rounds that it can afford are spread evenly among all rounds.
struct Confirming<'a, 't> {
    setup: &'a TimingSetup<'a>,
    timer: &'a mut dyn Timer,
    trials: &'a mut [&'t mut Trial],
    deadline_s: f64,
    /// The number of the current round.
    round: u64,
    /// For each trial, how many rounds it has taken part in.
    rounds_taken: Vec<u64>,
    /// For each trial, whether it is to be timed in the current round.
    is_due: Vec<bool>,
}

impl Schedule for Confirming<'_, '_> {
    fn begin_round(&mut self, round: u64) -> Vec<usize> {
        let rounds = self.setup.exact_rounds.unwrap_or(MAX_ROUNDS);
        let is_settled = self
            .rounds_taken
            .iter()
            .all(|&taken| taken >= ENOUGH_ROUNDS)
            && self.trials.iter().all(|trial| trial.noise() < LOW_NOISE);
        if round >= rounds || is_settled {
            return Vec::new();
        }
        self.round = round;
        let rounds_left = (rounds - round) as f64;
        let needs_s: Vec<f64> = self
            .trials
            .iter()
            .map(|trial| trial.round_s() * rounds_left)
            .collect();
        let shares_s = fair_shares(&needs_s, self.deadline_s - self.timer.now());
        for (index, trial) in self.trials.iter().enumerate() {
            let taken = self.rounds_taken[index];
            // How many more rounds the trial's share pays for. The `max` avoids dividing by zero.
            let affordable = (shares_s[index] / trial.round_s().max(1e-9)).min(rounds_left) as u64;
            // The trial will get `taken + affordable` rounds in all. It is behind if `taken /
            // (taken + affordable)` is less than `(round + 1) / rounds`, the fraction of all rounds
            // that will have passed after this one. Both sides are multiplied out here.
            let is_behind = taken * rounds < (round + 1) * (taken + affordable);
            self.is_due[index] = shares_s[index] >= needs_s[index] || is_behind;
        }
        // All trials are listed, and `sample` passes over those that are not due.
        (0..self.trials.len()).collect()
    }

    fn sample(&mut self, index: usize) -> Result<()> {
        let trial = &mut *self.trials[index];
        if self.setup.exact_rounds.is_some() {
            return trial.sample(self.setup, self.timer, Phase::Confirm, f64::INFINITY);
        }
        let left_s = self.deadline_s - self.timer.now();
        let fits = if self.round == 0 {
            trial.round_s() < left_s + GRACE_S
        } else {
            self.is_due[index] && trial.round_s() < left_s
        };
        if fits {
            // A sample that was expected to fit is stopped only a while after the grace has run
            // out.
            let timeout_s = left_s.max(0.0) + 1.5 * GRACE_S;
            trial.sample(self.setup, self.timer, Phase::Confirm, timeout_s)?;
            self.rounds_taken[index] += 1;
        }
        Ok(())
    }

    fn end_round(&mut self) {
        self.timer.end_round();
    }
}

/// Enlarges these screened trials as far as the time allows, and then times them in rounds until
/// their times are precise enough or `deadline_s` has come. The deadline is in seconds since the
/// budget began. The order of `trials` changes.
pub(crate) fn confirm(
    setup: &TimingSetup,
    timer: &mut dyn Timer,
    trials: &mut [&mut Trial],
    deadline_s: f64,
) -> Result<()> {
    enlarge_trials(setup, timer, trials, deadline_s)?;
    let mut confirming = Confirming {
        setup,
        timer,
        deadline_s,
        round: 0,
        rounds_taken: vec![0; trials.len()],
        is_due: vec![false; trials.len()],
        trials,
    };
    run_rounds(&mut confirming, &mut Random::new(setup.seed, "confirming"))
}
