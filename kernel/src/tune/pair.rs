//! Times an old and a new layout against each other, with no search. That serves to time OUTPUT
//! against INPUT, and to find what a recommended layout does to reads that it was not chosen for.
//!
//! - A **candidate** is a layout with its read chunks, which are the blocks that one task of the
//!   reading library reads. A **trial** is a candidate that is being written and timed.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A **session** owns the scratch copies, the reader processes and the result so far.

use super::cost_model::CostModel;
use super::prices::StorePrices;
use super::rules::{
    MIN_PAIR_TIMEOUT_S, PAIR_CHUNKS_PER_SECOND, PAIR_ROUND_FRACTION, PAIR_TIMEOUT_FRACTION,
    PLANNED_CHUNKS, WHOLE_BYTES_PER_SECOND,
};
use crate::Result;
use crate::measure::Session;
use crate::measure::trials::{
    Candidate, ScreeningLimits, SessionTimer, Timer, TimingSetup, Trial, TrialBudget, confirm,
    screen,
};

/// One side of the comparison.
pub(super) struct Side {
    pub(super) candidate: Candidate,
    /// Whether a dataset in this layout is in the session's stores already. Otherwise the chunks
    /// that the workloads read are written.
    pub(super) exists: bool,
}

/// Returns a trial for each of the `sides`, of which the first has INPUT's layout. First each is
/// timed once (screening), which shows how much of each workload fits in the setup's budget. Then
/// they are timed in turns (confirming), which gives the times, unless the budget is spent.
pub(super) fn time_sides(
    setup: &TimingSetup,
    session: &mut Session,
    store_prices: StorePrices,
    sides: Vec<Side>,
) -> Result<Vec<Trial>> {
    // Predicted times only set the size of the first sample.
    let codecs: Vec<_> = sides
        .iter()
        .map(|side| side.candidate.layout.codec.clone())
        .collect();
    let model = CostModel::new(setup, store_prices, &codecs)?;
    let timer = &mut SessionTimer::new(setup, session);
    let timeout_s = (PAIR_TIMEOUT_FRACTION * setup.budget_s).max(MIN_PAIR_TIMEOUT_S);
    let budget = TrialBudget {
        round_s: PAIR_ROUND_FRACTION * setup.budget_s,
        bytes: setup.budget_s * WHOLE_BYTES_PER_SECOND,
        chunks: setup.budget_s * PAIR_CHUNKS_PER_SECOND,
        room: setup.scratch as f64 / sides.len() as f64,
        first_read_timeout_s: Some(timeout_s),
        timeout_s: f64::INFINITY,
    };
    let mut trials = Vec::new();
    for (id, Side { candidate, exists }) in sides.into_iter().enumerate() {
        let expected_s = model.predict(&candidate, PLANNED_CHUNKS).seconds;
        let size_ratio = model.codec(&candidate.layout).size_ratio;
        let is_current = id == 0;
        let is_baseline = true;
        timer.add_trial(&candidate, is_current, is_baseline)?;
        let mut trial = Trial::new(setup, id, candidate, expected_s, size_ratio);
        // An ordinary trial is given up once a workload times out, while a baseline goes on with
        // its other workloads. Both sides need all their times, so both count as baselines.
        trial.is_baseline = true;
        trial.whole_write_s = model.writing_s(&trial.candidate.layout);
        let mut budget = budget;
        if exists {
            trial.use_existing_dataset();
            budget.room = f64::INFINITY;
        }
        trial.prepare(setup, timer, budget)?;
        let one_round = ScreeningLimits {
            min_rounds: 1,
            max_rounds: 1,
            until_s: 0.0,
            timeout_s,
            deadline_s: f64::INFINITY,
        };
        screen(setup, timer, &mut [&mut trial], one_round)?;
        trials.push(trial);
    }
    if timer.now() < setup.budget_s || setup.exact_rounds.is_some() {
        let deadline_s = setup.budget_s.max(timer.now());
        confirm(setup, timer, &mut Vec::from_iter(&mut trials), deadline_s)?;
    }
    for trial in &mut trials {
        model.allow_for_other_places(trial)?;
    }
    Ok(trials)
}
