//! Tunes the arrays of a dataset one after another, and divides the budget among them. A group's
//! leader gets a full search. The other arrays get a short search for their codec if there is time.
//!
//! - **INPUT** is the dataset that the user names. Without one, the data is generated.
//! - The **tuned arrays** are those that get a search: the ones that `--array` names, or else the
//!   dataset's main arrays. The **rest** is everything else, such as coordinates.
//! - The **budget** is the time that the search may take, such as `--budget 60s`.
//! - Arrays with the same axes, such as temperature and pressure on one grid, form a **group**. Its
//!   **leader** is searched first, and is normally the largest. The other arrays get the leader's
//!   chunks and shards, and may differ only in their codec.
//! - A **candidate** is a layout (format, chunks, shards and codec) that may be recommended, with
//!   its **read chunks**: the blocks that one task of a reader reads, such as Dask's chunks.
//! - A **case** is one row of a result: a layout with a store, a reader and a workload. A
//!   **sample** is one timing of a case.

use std::time::Instant;

use chunkbench_model::layout::Layout;
use chunkbench_model::record::State;
use chunkbench_report::advice::Remark;
use chunkbench_storage::format::shown;

use super::advice::DatasetResults;
use super::array_result::ArrayResult;
use super::array_task::ArrayTask;
use super::cost_model::CostModel;
use super::probe::StorePrices;
use super::survey::{SelectedArray, Survey};
use super::{array_search, named_programs, space};
use crate::measure::{Event, Report, RunningReaders};
use crate::spec::Spec;
use crate::{Error, ErrorKind, Result};

/// The fraction of a group's time that its leader gets, if other arrays are to be timed too.
const LEADER_FRACTION: f64 = 0.7;
/// The shortest search that is planned for an array. With under half of it left, none begins.
const MIN_SEARCH_S: f64 = 1.5;
/// An array is not timed if its leader is this many times as important. An array's importance is
/// its size, or the time for which the user's recorded program read it.
const NEGLIGIBLE: f64 = 50.0;

/// Searches for the fastest layouts within the spec's `budget`. The report has the recommendation,
/// and the command or the code that writes it. Errors are as for [`run`](crate::run).
pub fn tune(spec: &Spec, mut on_event: impl FnMut(Event)) -> Result<Report> {
    let started = Instant::now();
    let (spec, recorded) = &spec.resolved_for_tune()?;
    if let Some(note) = named_programs::unused_by_tune(spec, recorded.as_ref()) {
        on_event(Event::Notice(&note));
    }
    on_event(Event::Preparing("reading the dataset"));
    let survey = &Survey::of(spec, recorded.as_ref())?;
    let mut search = DatasetSearch {
        whole_task: ArrayTask::new(spec, recorded.as_ref(), survey, started),
        dataset_layout: None,
        readers: RunningReaders::default(),
        report: None,
        results: DatasetResults {
            other_arrays: survey.other_arrays,
            ..DatasetResults::default()
        },
        on_event: &mut on_event,
    };
    let outcome = search.tune_groups();
    // With no report, return the search's own error if it has one.
    let Some(mut report) = search.report else {
        return outcome.and(Err(Error::invalid("nothing was measured")));
    };
    match outcome {
        Err(error) if error.kind() == ErrorKind::Interrupted => report.0.state = State::Interrupted,
        Err(error) => return Err(error),
        Ok(()) if search.results.timed.is_empty() => {}
        Ok(()) => {
            let spent_s = started.elapsed().as_secs_f64();
            report.0.advice = Some(search.results.advice(spec, recorded.as_ref(), spent_s));
        }
    }
    Ok(report)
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

/// Returns whether an error concerns only the array at hand, so that the other arrays can still be
/// tuned.
fn is_about_one_array(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported)
}

/// The state that is carried from one array's search to the next, and what the searches have found
/// so far.
struct DatasetSearch<'a> {
    /// A task with the whole budget, from which each array's task is derived.
    whole_task: ArrayTask<'a>,
    /// The layout that an earlier group's leader got. Later groups must have its format and page
    /// size, since a dataset has only one of each.
    dataset_layout: Option<Layout>,
    /// The readers stay running from one array to the next, since Python is slow to start.
    readers: RunningReaders,
    /// The cases of all arrays so far, or `None` until the first array has been measured.
    report: Option<Report>,
    /// The layout chosen for each array so far, from which the advice is made.
    results: DatasetResults,
    /// Receives progress and warnings, to show to the user.
    on_event: &'a mut dyn FnMut(Event),
}

impl DatasetSearch<'_> {
    /// Tunes each group in turn. A group gets a part of the remaining time, in proportion to the
    /// square root of its importance: its size, or the time for which a recorded program read it.
    ///
    /// Among several groups, one that cannot be tuned, or for which no time is left, is left out
    /// with a note in the advice. Its error is returned only if no array was timed at all.
    fn tune_groups(&mut self) -> Result<()> {
        let ArrayTask {
            survey,
            budget_s,
            started,
            spec,
            ..
        } = self.whole_task;
        let groups = &survey.groups;
        if groups.is_empty() {
            return self.tune_group(&[], budget_s);
        }
        let weights: Vec<f64> = groups
            .iter()
            .map(|group| {
                group
                    .iter()
                    .map(|array| array.importance)
                    .sum::<f64>()
                    .sqrt()
            })
            .collect();
        let mut first_error = None;
        for (index, group) in groups.iter().enumerate() {
            let is_first = self.report.is_none();
            // The first group's clock starts with the command, in `tune_group`, so the time spent
            // so far must not be subtracted here as well.
            let spent_s = if is_first {
                0.0
            } else {
                started.elapsed().as_secs_f64()
            };
            let left_s = budget_s - spent_s;
            let share_s = left_s * weights[index] / weights[index..].iter().sum::<f64>();
            let share_s = share_s.max(MIN_SEARCH_S.min(left_s));
            let outcome = if is_first || share_s >= MIN_SEARCH_S / 2.0 {
                self.tune_group(group, share_s)
            } else {
                Err(Error::invalid("the budget was spent before its turn")
                    .with_fix("raise --budget"))
            };
            match outcome {
                Err(error) if groups.len() > 1 && is_about_one_array(&error) => {
                    self.results.left_out.push(Remark::LeftOut {
                        arrays: group
                            .iter()
                            .map(|each| shown(&each.array.path).to_owned())
                            .collect(),
                        reason: error.one_line(),
                    });
                    for array in group {
                        self.results.other_arrays.bytes += array.stored.bytes;
                        self.results.other_arrays.objects += array.stored.objects;
                    }
                    first_error.get_or_insert(error);
                }
                outcome => outcome?,
            }
            spec.stop.check()?;
        }
        match first_error {
            Some(error) if self.results.timed.is_empty() => Err(error),
            _ => Ok(()),
        }
    }

    /// Tunes one group within `budget_s` seconds: first its leader, then the other arrays. An array
    /// that is not timed, or whose own search fails, gets the leader's layout with its codec. An
    /// empty group stands for the one array that the settings describe, such as generated data.
    fn tune_group(&mut self, group: &[SelectedArray], budget_s: f64) -> Result<()> {
        let started = if self.report.is_none() {
            self.whole_task.started
        } else {
            Instant::now()
        };
        let others = group.get(1..).unwrap_or_default();
        let significant = others
            .iter()
            .filter(|other| other.importance > group[0].importance / NEGLIGIBLE)
            .count();
        let affordable = (budget_s * (1.0 - LEADER_FRACTION) / MIN_SEARCH_S) as usize;
        // How many of the other arrays get a search of their own.
        let worth_timing = significant.min(affordable);

        let dataset_layout = self.dataset_layout.clone();
        let leader_task = ArrayTask {
            array: group.first(),
            dataset_layout: dataset_layout.as_ref(),
            started,
            budget_s: if worth_timing > 0 {
                LEADER_FRACTION * budget_s
            } else {
                budget_s
            },
            ..self.whole_task
        };
        let Some(leader) = self.tune_array(&leader_task)? else {
            return Ok(());
        };
        self.dataset_layout = Some(leader.winner.layout.clone());
        self.results.timed.push(leader.clone());

        for (index, other) in others.iter().enumerate() {
            let left_s = budget_s - started.elapsed().as_secs_f64();
            let task = ArrayTask {
                array: Some(other),
                leader: Some(&leader),
                started: Instant::now(),
                // The time left is divided evenly among the arrays that are still to be timed.
                budget_s: left_s / worth_timing.saturating_sub(index).max(1) as f64,
                ..leader_task
            };
            let has_time = index < worth_timing && task.budget_s >= MIN_SEARCH_S / 2.0;
            let outcome = if has_time && !leader.change.is_kept {
                self.tune_array(&task)
            } else {
                Ok(None)
            };
            match outcome {
                Ok(Some(result)) => self.results.timed.push(result),
                Err(error) if !is_about_one_array(&error) => return Err(error),
                _ => self.results.untimed.push(leader.applied_to(other)),
            }
            task.spec.stop.check()?;
        }
        Ok(())
    }

    /// Opens one array, searches for its layout, and adds its cases to the report.
    ///
    /// Returns `None` if the search failed or was interrupted after it had measured something. The
    /// report then records what happened. A failure before any measurement is returned as an error.
    fn tune_array(&mut self, task: &ArrayTask) -> Result<Option<ArrayResult>> {
        (self.on_event)(Event::Preparing("reading the array"));
        let opened = task.open()?;
        let is_first = self.report.is_none();
        // A `Round` event carries the result so far, for the caller to save. For a later array,
        // that result has only this array's cases, and saving it would overwrite the first array's.
        // So those events are dropped.
        let on_event = &mut |event: Event| {
            if is_first || !matches!(event, Event::Round(_)) {
                (self.on_event)(event);
            }
        };
        let (problem, mut session) = task.problem(&opened, on_event)?;
        session.readers.take_from(&mut self.readers);
        let outcome = array_search::search_array(&problem, &mut session);
        self.readers.take_from(&mut session.readers);
        opened.settings.record_in(session.record.run_mut());
        let Report(new) = session.finish(outcome.as_ref().map(drop).map_err(Error::clone))?;
        if let Some(Report(run)) = &mut self.report {
            run.state = new.state;
            run.cases.extend(new.cases);
            for note in new.notes {
                if !run.notes.contains(&note) {
                    run.notes.push(note);
                }
            }
        } else {
            self.report = Some(Report(new));
            self.results.assumed_purpose = opened.assumed_purpose;
        }
        Ok(outcome.ok())
    }
}
