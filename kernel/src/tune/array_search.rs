//! One array's search from start to end: predict every candidate's time, time the promising ones,
//! and choose the winner.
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
//! - The **winner** is the candidate that is recommended. It may be the baseline.
//! - A **footprint** is what one array takes in a layout: stored bytes, files or objects, and
//!   memory for reading.
//! - A **session** is one run of measurements. It owns the scratch copies, the reader processes and
//!   the result so far.
//! - A **case** is one row of a result: a layout with a store, a reader and a workload. A
//!   **sample** is one timing of a case.

use chunkbench_model::format::FormatName;
use chunkbench_storage::workspace::Workspace;

use super::array_result::ArrayOutcome;
use super::choice::Standings;
use super::cost_model::{CostModel, Prediction, READ_AHEAD_BYTES};
use super::limits::Limits;
use super::prices::StorePrices;
use super::problem::Problem;
use super::rules::DOUBT_IN_SIZE;
use super::{candidates, search, space};
use crate::measure::trials::{Candidate, Footprint, SessionTimer, TimingSetup, Trial};
use crate::measure::{Event, Sampler, Session};
use crate::{Error, Result, plan};

/// Returns the limits on size, objects and memory, and all candidates with their predicted times,
/// including those that exceed the limits. Fails if no candidate has a chance of being within the
/// limits, so that the user learns it before anything is timed.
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
        // A candidate that seems just over the limit on size still gets measured.
        let optimistic = Footprint {
            bytes: (footprint.bytes as f64 * (1.0 - DOUBT_IN_SIZE)) as u64,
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

/// Adds notes to the result where what was timed differs from what the user has: our copy of INPUT
/// may lack some of its features, and HDF5 files may have stayed on this machine. If the formats
/// were read by different libraries, it also marks the baseline's reader in the result.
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
    // A result normally ranks each reader's cases apart. If h5py read the HDF5 candidates and
    // zarr-python the Zarr ones, they must be ranked together, and naming one reader as the
    // baseline does that.
    let reader = setup.reader(layout.format);
    if problem
        .formats
        .iter()
        .any(|&format| setup.reader(format) != reader)
    {
        session.record.run_mut().baseline = format!("reader={reader}");
    }
}

/// Claims the session's stores for writing trials, and returns the seconds that a request and a
/// byte take there.
pub(super) fn prepare_store(setup: &TimingSetup, session: &mut Session) -> Result<StorePrices> {
    session.claim_stores()?;
    let store_prices = match session.layouts.stores[0].scratch() {
        Some((store, prefix)) => StorePrices::measure(setup, store, prefix)?,
        None => StorePrices::assumed(setup),
    };
    if setup.stays_local(FormatName::Hdf5) {
        session.layouts.stores[0]
            .keep_hdf5_in(&session.layouts.workspace.folder, READ_AHEAD_BYTES)?;
    }
    Ok(store_prices)
}

/// Searches for the array's best layout. The session's result gets a case for each trial and
/// workload.
pub(super) fn search_array(problem: &Problem, session: &mut Session) -> Result<ArrayOutcome> {
    let setup = &problem.setup;
    let store_prices = prepare_store(setup, session)?;
    session.emit(Event::Preparing("pricing layouts"));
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
    timer.complete_cases(&searched.trials);
    note_differences(problem, session, baseline);
    let Some(winner) = winner else {
        session.record.require_a_case()?;
        // A session that has samples would save the error below in its result. Without samples, the
        // error ends the run, and no result is left that lacks a recommendation.
        for case in &mut session.record.run_mut().cases {
            case.samples.clear();
        }
        return Err(standings.why_no_winner(searched.was_cut_short));
    };
    Ok(ArrayOutcome {
        is_unsettled: searched.is_unsettled,
        ..ArrayOutcome::new(&standings, winner, considered)
    })
}
