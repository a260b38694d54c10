//! `tune` from the settings to the advice. It surveys the dataset, has its arrays searched, decides
//! on one proposal, checks that `apply` takes it, and times the dataset's usual reads on it.
//!
//! - INPUT is the user's dataset. A **proposal** gives a layout to each of its arrays.
//! - The **budget** is the time that all of this may take, from `--budget`.
//! - **Real runs** are runs of the user's own program on whole copies of INPUT.
//! - A **case** is one row of a result: a layout with a store, a reader and a workload.

use std::time::{Duration, Instant};

use chunkbench_dataset::apply::planned_objects;
use chunkbench_model::record::{Goal, ProgramGain, Run, State};
use chunkbench_model::units::count;
use chunkbench_report::advice::{Recommendation, Remark, Violation};

use super::advice::Decision;
use super::all_arrays::{DatasetSearch, is_about_one_array};
use super::array_task::ArrayTask;
use super::cost_model::CostModel;
use super::prices::StorePrices;
use super::proposal::Proposal;
use super::real_runs::{self, RealRuns};
use super::rerun::RepeatableProgram;
use super::rules::{MIN_USUAL_READS_S, USUAL_READS_FRACTION};
use super::survey::Survey;
use super::usual_reads::time_usual_reads;
use super::{array_search, named_programs, space};
use crate::measure::{Event, Report};
use crate::reader::ReadChunks;
use crate::spec::Spec;
use crate::{Error, ErrorKind, Result};

/// Searches for the fastest layouts within the spec's `budget`. The report has the recommendation,
/// and the command or the code that writes it. Errors are as for [`run`](crate::run).
pub fn tune(spec: &Spec, mut on_event: impl FnMut(Event)) -> Result<Report> {
    let (report, _) = tune_for_program(spec, None, &mut on_event)?;
    Ok(report)
}

/// Does the work of [`tune`]. If there is a `program`, real runs of it choose the layout as far as
/// the budget allows. Returns the facts of the advice too, if the search got as far as advice.
pub(super) fn tune_for_program(
    spec: &Spec,
    program: Option<&RepeatableProgram>,
    on_event: &mut dyn FnMut(Event),
) -> Result<(Report, Option<Recommendation>)> {
    let started = Instant::now();
    let (spec, recorded) = &spec.resolved_for_tune()?;
    let recorded = recorded.as_ref();
    if let Some(note) = named_programs::unused_by_tune(spec, recorded) {
        on_event(Event::Notice(&note));
    }
    on_event(Event::Preparing("reading the dataset"));
    let survey = &Survey::of(spec, recorded)?;

    // The budget is divided among the search, the real runs and the usual reads.
    let mut decision = Decision::default();
    let reads_are_unknown = program.is_some() && recorded.is_none();
    let mut real_runs_s = None;
    match program.map(|program| real_runs::reserved_s(spec, survey, program.seconds())) {
        Some(Err(error)) if reads_are_unknown => return Err(error),
        Some(Err(error)) => decision.remarks.push(Remark::NoRealRuns(error.one_line())),
        Some(Ok(seconds)) => real_runs_s = Some(seconds),
        None => {}
    }
    let has_own_workloads = recorded.is_some() || !spec.workloads.given.is_empty();
    let has_axis_names = survey.arrays().any(|each| !each.array.axes.is_empty());
    let usual_reads_s = USUAL_READS_FRACTION * spec.budget_s();
    let mut left_s = spec.budget_s();
    if has_own_workloads && has_axis_names {
        left_s -= usual_reads_s;
    }
    let real_runs_deadline = started + Duration::from_secs_f64(left_s.min(u32::MAX.into()));
    let task = ArrayTask {
        budget_s: left_s - real_runs_s.unwrap_or(0.0),
        reads_are_unknown,
        ..ArrayTask::new(spec, recorded, survey, started)
    };

    let mut search = DatasetSearch::new(task, on_event);
    let mut outcome = search.tune_groups();
    // With no report, return the search's own error if it has one.
    let Some(mut report) = search.report.take() else {
        return outcome.and(Err(Error::invalid("nothing was measured")));
    };
    if outcome.is_ok() && !search.groups.is_empty() {
        let real_runs = program.zip(real_runs_s.map(|_| real_runs_deadline));
        outcome = decide(&mut search, &mut decision, real_runs, &report.0.run_id).and_then(|()| {
            add_usual_reads(
                &mut search,
                &mut decision,
                usual_reads_s.max(MIN_USUAL_READS_S),
            )
        });
    }
    match outcome {
        Err(error) if error.kind() == ErrorKind::Interrupted => report.0.state = State::Interrupted,
        Err(error) => return Err(error),
        Ok(()) if search.groups.is_empty() => {}
        Ok(()) => {
            let spent_s = started.elapsed().as_secs_f64();
            let recommendation = decision.recommendation(spec, survey, recorded, spent_s);
            check_least_size(spec, &recommendation)?;
            mark_recommended_cases(&mut report.0, &decision.proposal);
            report.0.advice = Some(decision.advice(spec, &recommendation));
            return Ok((report, Some(recommendation)));
        }
    }
    Ok((report, None))
}

/// Fails if `--goal size` has found nothing within `--max-size`, and names the least size.
fn check_least_size(spec: &Spec, recommendation: &Recommendation) -> Result<()> {
    let least = recommendation.new_size;
    let most = spec.tuning.max_size.unwrap_or(u64::MAX);
    if spec.goal() != Goal::Size || least.bytes <= most {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "no layout is within the limits: the smallest whose reads are no slower than today's \
         takes {least}"
    ))
    .with_fix(format!("relax it: {}", Violation::Size(least.bytes).flag())))
}

/// Fills in `decision` with the proposal to recommend. `real_runs` has the program that is to
/// choose, and the moment by which its runs should end.
fn decide(
    search: &mut DatasetSearch,
    decision: &mut Decision,
    real_runs: Option<(&RepeatableProgram, Instant)>,
    run_id: &str,
) -> Result<()> {
    let ArrayTask {
        spec,
        survey,
        recorded,
        ..
    } = search.whole_task;
    let groups = &search.groups;
    let followers = groups.iter().flat_map(|group| &group.followers);
    let followers = followers.filter_map(|follower| follower.outcome.as_ref());
    for outcome in groups.iter().map(|group| &group.leader).chain(followers) {
        decision.considered += outcome.considered;
        decision.timed += outcome.timed;
    }
    decision.is_unsettled = groups[0].leader.is_unsettled;
    decision.assumed_purpose = search.assumed_purpose;
    let unexplained_bytes = recorded.and_then(|reads| reads.unexplained_bytes);
    decision
        .remarks
        .extend(unexplained_bytes.map(Remark::UnseenReads));
    decision.remarks.append(&mut search.left_out);

    let is_joined = spec.data.joining.is_view();
    let mut proposals = Proposal::all(groups, &survey.others, is_joined);
    let unchanged = Proposal::unchanged(groups, &survey.others).filter(|_| !is_joined);
    if let Some((program, deadline)) = real_runs {
        let limits = (unchanged.is_none(), deadline);
        let on_event = &mut *search.on_event;
        match real_runs::run_on_proposals(spec, program, &proposals, limits, run_id, on_event) {
            Ok(found) => {
                if let Some(chosen) = choose_by_real_runs(found, &proposals, unchanged, decision) {
                    proposals = vec![chosen];
                }
            }
            // If the program cannot run twice, its recorded reads still speak for the search's choice.
            Err(error) if error.kind() == ErrorKind::Invalid && recorded.is_some() => {
                decision.remarks.push(Remark::NoRealRuns(error.one_line()));
            }
            Err(error) => return Err(error),
        }
    }
    first_that_apply_takes(spec, proposals, decision)
}

/// Returns the proposal that the real runs speak for, and adds what they found to `decision`.
/// INPUT stays `unchanged` if it may, unless the program was clearly faster on a copy. Returns
/// `None` if they say nothing.
fn choose_by_real_runs(
    found: RealRuns,
    proposals: &[Proposal],
    unchanged: Option<Proposal>,
    decision: &mut Decision,
) -> Option<Proposal> {
    decision.remarks.extend(found.remarks.into_iter().take(1));
    match found.best {
        Some((index, gain, size)) if unchanged.is_none() || gain.interval.0 > 1.0 => {
            decision.program_gain = Some(gain);
            decision.size = Some(size);
            Some(proposals[index].clone())
        }
        best if found.tried > 0 && unchanged.is_some() => {
            decision
                .remarks
                .extend(best.map(|(index, gain, _)| Remark::BestCopy {
                    layout: proposals[index].timed[0].winner.layout.clone(),
                    gain: gain.gain,
                }));
            decision.is_unsettled |= found.is_unsettled;
            decision.program_gain = Some(ProgramGain {
                seconds: found.input_s,
                gain: 1.0,
                interval: (1.0, 1.0),
                was_run: true,
                ..ProgramGain::default()
            });
            unchanged
        }
        _ => {
            // Nothing else is left, so the advice will be what the program objected to.
            if let Some(remark) = decision.remarks.last_mut()
                && let Remark::RuledOutByProgram { reason, .. } = remark
            {
                *remark = Remark::ProgramObjects(std::mem::take(reason));
            }
            None
        }
    }
}

/// Puts the first of `proposals` that keeps `--max-objects` into `decision`. The search has only
/// estimated the objects, and `apply`'s own plan counts them. If `apply` would refuse the proposal,
/// the user is told why, and gets no command that is bound to fail.
fn first_that_apply_takes(
    spec: &Spec,
    proposals: Vec<Proposal>,
    decision: &mut Decision,
) -> Result<()> {
    let most = spec.tuning.max_objects.unwrap_or(u64::MAX);
    let mut fewest = u64::MAX;
    for proposal in proposals {
        let is_written = proposal.changes_dataset() || spec.data.joining.is_view();
        let is_counted = spec.tuning.max_objects.is_some();
        if spec.data.input.is_some() && spec.tuning.emit.is_none() && (is_written || is_counted) {
            let output = match &spec.tuning.apply {
                Some(output) => output.with_secrets().to_owned(),
                None => format!("tuned-{}", spec.name_of_copy(proposal.format())),
            };
            match planned_objects(&proposal.request(spec, &output)) {
                Ok(objects) if objects > most => {
                    fewest = fewest.min(objects);
                    continue;
                }
                // The plan is for INPUT's present shape, and not for a larger `--shape`.
                Ok(objects) => {
                    decision.objects = Some(objects).filter(|_| spec.data.shape.is_none());
                }
                Err(error) if is_about_one_array(&error) => {
                    decision
                        .remarks
                        .push(Remark::ApplyRefuses(error.one_line()));
                }
                Err(error) => return Err(error),
            }
        }
        decision.proposal = proposal;
        return Ok(());
    }
    Err(Error::invalid(format!(
        "no layout is within the limits: the nearest makes {} objects in the whole dataset",
        count(fewest)
    ))
    .with_fix(format!("relax it: --max-objects {fewest}")))
}

/// Adds the gains of the first array's usual reads to `decision`, within `budget_s` seconds. They
/// are only a side note, so they are left out if they cannot be timed.
fn add_usual_reads(
    search: &mut DatasetSearch,
    decision: &mut Decision,
    budget_s: f64,
) -> Result<()> {
    let task = ArrayTask {
        array: search.groups[0].array,
        budget_s,
        ..search.whole_task
    };
    let result = &decision.proposal.timed[0];
    match time_usual_reads(&task, result, &mut search.readers, search.on_event) {
        Ok(gains) => decision.usual_gains = gains,
        Err(error) if is_about_one_array(&error) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Marks the cases that have the proposal's layouts and read chunks.
fn mark_recommended_cases(run: &mut Run, proposal: &Proposal) {
    for result in &proposal.timed {
        let layout = result.winner.layout.saved();
        let read_chunks = ReadChunks::name(result.winner.read_chunks.as_ref());
        for case in &mut run.cases {
            case.recommended |= case.array == result.change.array
                && case.layout == layout
                && case.read_chunks == read_chunks;
        }
    }
}

/// Returns the plan of [`tune`] as JSON, for a dry run: the arrays, and the first array's
/// workloads, limits and number of candidates. It writes nothing.
pub fn dry_tune(spec: &Spec) -> Result<serde_json::Value> {
    let started = Instant::now();
    let (spec, recorded) = &spec.resolved_for_tune()?;
    let survey = &Survey::of(spec, recorded.as_ref())?;
    let task = ArrayTask {
        array: survey.arrays().next(),
        is_dry_run: true,
        ..ArrayTask::new(spec, recorded.as_ref(), survey, started)
    };
    let opened = task.open()?;
    let ignore_events = &mut |_: Event| {};
    let (problem, session) = task.problem(&opened, ignore_events)?;
    let setup = &problem.setup;
    let model = CostModel::new(
        setup,
        StorePrices::assumed(setup),
        &space::all_codecs(&problem),
    )?;
    let (limits, candidates) =
        array_search::predict_candidates(&problem, &model, &opened.workspace)?;
    Ok(serde_json::json!({
        "data": session.record.run().data,
        "arrays": survey.arrays().map(|selected| &selected.array.path).collect::<Vec<_>>(),
        "workloads": setup.workloads.iter().map(|each| each.workload.to_string()).collect::<Vec<_>>(),
        "budget_s": setup.budget_s,
        "expected_bytes": setup.scratch,
        "max_objects": limits.objects,
        "max_size": limits.size,
        "candidates": candidates.len(),
        "result_rows": null,
    }))
}
