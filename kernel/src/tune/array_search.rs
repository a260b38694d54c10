//! One array's search from start to end: predict every candidate's time, time the promising ones,
//! and choose the winner.
//!
//! A **candidate** is a layout with its read chunks, and a **trial** is a candidate that is being
//! timed. The **baseline** is the trial to beat.

use chunkbench_model::format::FormatName;
use chunkbench_storage::workspace::Workspace;

use super::array_result::ArrayResult;
use super::choice::Standings;
use super::cost_model::{CostModel, Prediction, READ_AHEAD_BYTES};
use super::limits::Limits;
use super::probe::StorePrices;
use super::problem::Problem;
use super::{candidates, search, space};
use crate::measure::trials::{Candidate, Footprint, SessionTimer, Trial};
use crate::measure::{Event, Sampler, Session};
use crate::{Error, Result, plan};

/// Returns the limits, and the candidates with their predictions. Fails if none may be within the
/// limits.
pub(super) fn predict_candidates(
    problem: &Problem,
    model: &CostModel,
    workspace: &Workspace,
) -> Result<(Limits, Vec<(Candidate, Prediction)>)> {
    let limits = Limits::new(problem, model);
    let predicted = workspace
        .pool
        .install(|| candidates::predicted(problem, model, &limits))?;
    let mut footprints = Vec::new();
    for (candidate, _) in &predicted {
        let footprint = model.footprint(candidate);
        // A codec's probe may be off by a little, so a size just over the limit gets its
        // measurement.
        let optimistic = Footprint {
            bytes: footprint.bytes - footprint.bytes / 5,
            ..footprint
        };
        if limits
            .violated(problem, &candidate.layout, &optimistic)
            .is_empty()
        {
            return Ok((limits, predicted));
        }
        footprints.push((&candidate.layout, footprint));
    }
    Err(limits.explain(problem, &footprints))
}

/// Notes in the result where what was timed differs from what the user has.
fn note_differences(problem: &Problem, session: &mut Session, baseline: &Trial) {
    let setup = &problem.setup;
    let layout = &baseline.candidate.layout;
    if baseline.is_current
        && let Some(input) = &setup.array.input
    {
        for note in plan::stand_in_notes(&input.original.layout, &input.extras, layout) {
            session.record.note(note);
        }
    }
    if setup.stays_local(FormatName::Hdf5) {
        session.record.note(
            "the HDF5 candidates were too large to send to the store, so they stayed on this machine, and each \
             request waited for one of the same size on the store"
                .into(),
        );
    }
    // If each format has its own reader, all must still share one ranking.
    let reader = setup.reader(layout.format);
    if problem
        .formats
        .iter()
        .any(|&format| setup.reader(format) != reader)
    {
        session.record.run_mut().baseline = format!("reader={reader}");
    }
}

/// Searches for the array's best layout. The session's result gets a case for each trial and
/// workload.
pub(super) fn search_array(problem: &Problem, session: &mut Session) -> Result<ArrayResult> {
    let setup = &problem.setup;
    session.claim_stores()?;
    session.emit(Event::Preparing("pricing layouts"));
    let store_prices = match session.layouts.stores[0].scratch() {
        Some((store, prefix)) => StorePrices::measure(setup, store, prefix)?,
        None => StorePrices::assumed(setup),
    };
    if setup.stays_local(FormatName::Hdf5) {
        session.layouts.stores[0]
            .keep_hdf5_in(&session.layouts.workspace.folder, READ_AHEAD_BYTES)?;
    }
    let model = CostModel::new(setup, store_prices, &space::all_codecs(problem))?;
    let (limits, predicted) = predict_candidates(problem, &model, &session.layouts.workspace)?;
    let considered = predicted.len();

    let mut timer = SessionTimer::new(setup, session);
    let searched = search::search(problem, &model, &limits, predicted, &mut timer)?;
    let Some(baseline) = searched.trials.first() else {
        session.record.require_a_case()?;
        return Err(Error::invalid(
            "the reader can read neither INPUT's layout nor the writer's default",
        ));
    };
    let standings = Standings {
        problem,
        limits: &limits,
        trials: &searched.trials,
    };
    let winner = standings.choose(&searched.finalists);
    timer.complete_cases(&searched.trials, winner.map(|winner| winner.id));
    note_differences(problem, session, baseline);
    let Some(winner) = winner else {
        session.record.require_a_case()?;
        // With no samples, the error ends the run and leaves no result.
        for case in &mut session.record.run_mut().cases {
            case.samples.clear();
        }
        return Err(standings.why_no_winner(searched.was_cut_short));
    };
    Ok(ArrayResult::new(&standings, winner, considered))
}
