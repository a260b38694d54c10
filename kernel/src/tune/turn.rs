//! One array's turn: price every candidate by arithmetic, search among them, and choose.

use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Layout;
use chunkbench_storage::workspace::Workspace;

use super::candidates;
use super::choice::Standings;
use super::finding::Finding;
use super::limits::Limits;
use super::model::{Footprint, Model, Predicted, READ_AHEAD_BYTES, footprint};
use super::probe::StorePrices;
use super::problem::{Candidate, Problem};
use super::search::{self, Searched};
use super::session_bench::SessionBench;
use crate::measure::{Event, Session};
use crate::{Error, Result, plan};

/// The limits and the candidates, of which some must be within the limits.
pub(super) fn price(
    problem: &Problem,
    model: &Model,
    workspace: &Workspace,
) -> Result<(Limits, Vec<(Candidate, Predicted)>)> {
    let limits = Limits::new(problem, model);
    let priced = workspace
        .pool
        .install(|| candidates::priced(problem, model, &limits))?;
    let all: Vec<(&Layout, Footprint)> = priced
        .iter()
        .map(|(it, _)| {
            (
                &it.layout,
                footprint(problem, it, model.codec(&it.layout)[0]),
            )
        })
        .collect();
    // A probe may be off by a little, so a size just over the limit gets its measurement.
    let may_fit = |(layout, footprint): &(&Layout, Footprint)| {
        limits
            .catches(
                problem,
                layout,
                &Footprint {
                    bytes: footprint.bytes - footprint.bytes / 5,
                    ..*footprint
                },
            )
            .is_empty()
    };
    if !all.iter().any(may_fit) {
        return Err(limits.explain(problem, &all));
    }
    Ok((limits, priced))
}

/// Notes where what was timed is not quite what the user has.
fn qualify(problem: &Problem, session: &mut Session, Searched { trials, .. }: &Searched) {
    let baseline = &trials[0].candidate.layout;
    let current = problem
        .array
        .input
        .as_ref()
        .filter(|_| trials[0].is_current);
    let mut notes = current
        .map(|own| plan::stand_in_notes(&own.original.layout, &own.extras, baseline))
        .unwrap_or_default();
    let run = session.record.run_mut();
    if problem.stands_in(FormatName::Hdf5) {
        notes.push(
            "the HDF5 candidates were too large to send to the store, so they stayed on this machine, and each \
             request waited for one of the same size on the store"
                .into(),
        );
    }
    if problem
        .formats
        .iter()
        .any(|&format| problem.reader(format) != problem.reader(baseline.format))
    {
        // Each format has its own reader, and they must still share one ranking.
        run.baseline = format!("reader={}", problem.reader(baseline.format));
    }
    for note in notes {
        session.record.note(note);
    }
}

/// What is found for the array, and how many candidates were priced.
pub(super) fn take(problem: &Problem, session: &mut Session) -> Result<(Finding, usize)> {
    session.claim_stores()?;
    session.emit(Event::Preparing("pricing layouts"));
    let scratch = session.layouts.stores[0].scratch();
    let prices = scratch.map_or(Ok(StorePrices::assumed(problem)), |(store, prefix)| {
        StorePrices::measure(problem, store, prefix)
    })?;
    if problem.stands_in(FormatName::Hdf5) {
        session.layouts.stores[0]
            .keep_hdf5_in(&session.layouts.workspace.folder, READ_AHEAD_BYTES)?;
    }
    let model = Model::new(problem, prices)?;
    let (limits, priced) = price(problem, &model, &session.layouts.workspace)?;
    let (count, mut bench) = (priced.len(), SessionBench::new(problem, session));
    let searched = search::search(problem, &model, &limits, priced, &mut bench)?;
    if searched.trials.is_empty() {
        bench.session.record.require_a_case()?;
        return Err(Error::invalid(
            "the reader can read neither INPUT's layout nor the writer's default",
        ));
    }
    qualify(problem, bench.session, &searched);
    let standings = Standings {
        problem,
        limits: &limits,
        trials: &searched.trials,
    };
    let best = standings.choose(&searched.finalists);
    bench.describe(&searched.trials, best.map(|best| best.place));
    let Some(best) = best else {
        bench.session.record.require_a_case()?;
        bench.session.record.forget_samples();
        return Err(Finding::none(&standings, searched.was_cut_short));
    };
    let mut finding = Finding::new(&standings, best);
    if let Some(input) = problem
        .array
        .input
        .as_ref()
        .filter(|input| finding.has_current && input.stored.bytes > 0)
    {
        finding.footprints[0].bytes = input.stored.bytes;
    }
    Ok((finding, count))
}
