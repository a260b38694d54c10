//! `tune`: the largest array of each set of axes gets a search, and the others with those axes follow it.

mod advice;
mod bench;
mod candidates;
mod choice;
mod chunk_shapes;
mod confirm;
mod dataset;
mod emit;
mod finding;
mod limits;
mod model;
mod named_programs;
mod parts;
mod pool;
mod probe;
mod problem;
mod program;
mod promise;
mod purpose;
mod search;
mod session_bench;
mod setup;
mod space;
#[cfg(test)]
mod tests;
mod trial;
mod turn;
mod verdict;

use std::time::Instant;

use chunkbench_model::layout::Encoding;
use chunkbench_model::record::State;
use chunkbench_model::shape::Dims;
use chunkbench_storage::format::shown;
use chunkbench_storage::store::StoredSize;

use crate::measure::{Event, Report, RunningReaders};
use crate::spec::Spec;
use crate::{Error, ErrorKind, Result};
use advice::{Findings, Follower};
use dataset::{Member, Survey};
use finding::Finding;
use problem::Candidate;
use setup::Turn;

pub use named_programs::unused_by_apply;
pub use verdict::{Kept, measure_gain};

const DEFAULT_BUDGET_S: f64 = 60.0;
/// The share of a group's time for the search, if its other arrays are to be timed too.
const FOR_THE_LARGEST: f64 = 0.7;
/// An array whose turn would be shorter than this is not timed, and nor is one this much smaller than its group's largest.
const LEAST_TURN_S: f64 = 1.5;
const NEGLIGIBLE: f64 = 50.0;

fn budget_s(spec: &Spec) -> f64 {
    if spec.run.quick {
        2.0
    } else {
        spec.tuning.budget.unwrap_or(DEFAULT_BUDGET_S)
    }
}

/// The turns of a dataset's arrays, and what they have given so far.
struct Tuning<'a> {
    spec: Spec,
    survey: &'a Survey,
    started: Instant,
    readers: RunningReaders,
    /// The cases of all turns.
    report: Option<Report>,
    findings: Findings,
    on_event: &'a mut dyn FnMut(Event),
}

impl Tuning<'_> {
    fn left_s(&self) -> f64 {
        budget_s(&self.spec) - self.started.elapsed().as_secs_f64()
    }

    /// Takes a turn, and adds its cases to the report. It finds nothing if it ends early with something measured.
    fn take(&mut self, spec: &Spec, turn: &Turn) -> Result<Option<(Finding, Spec)>> {
        (self.on_event)(Event::Preparing("reading the array"));
        let (opened, is_first) = (turn.open(spec)?, self.report.is_none());
        // A later turn's result has only its own array, and must not be saved in place of the first's.
        let on_event = &mut |event: Event| {
            if is_first || !matches!(event, Event::Round(_)) {
                (self.on_event)(event);
            }
        };
        let (problem, mut session) = turn.pose(&opened, on_event)?;
        session.readers.take_from(&mut self.readers);
        let found = turn::take(&problem, &mut session);
        self.readers.take_from(&mut session.readers);
        opened.spec.record_in(session.record.run_mut());
        let own = session.finish(found.as_ref().map(drop).map_err(Error::clone))?;
        if let Some(Report(run)) = &mut self.report {
            run.state = own.0.state;
            run.cases.extend(own.0.cases);
            run.notes.extend(
                own.0
                    .notes
                    .into_iter()
                    .filter(|note| !run.notes.contains(note))
                    .collect::<Vec<_>>(),
            );
        } else {
            (self.report, self.findings.taken_for) = (Some(own), opened.taken_for);
        }
        let Ok((finding, priced)) = found else {
            return Ok(None);
        };
        self.findings.priced += priced;
        let mut spec = opened.spec.clone();
        spec.reading.readers.extend(
            problem
                .reader
                .clone()
                .filter(|_| opened.spec.reading.readers.is_empty()),
        );
        Ok(Some((finding, spec)))
    }

    /// Tunes the arrays that have the same axes. With none, it tunes the one that the spec is about.
    fn group(&mut self, group: &[Member], budget_s: f64) -> Result<()> {
        let (survey, started) = (
            self.survey,
            if self.report.is_none() {
                self.started
            } else {
                Instant::now()
            },
        );
        let turn = |member: Option<_>, follows, started, budget_s| {
            let portion = member
                .map(|member| survey.portion(group, member))
                .unwrap_or_default();
            Turn {
                survey,
                member,
                portion,
                follows,
                started,
                budget_s,
                dry: false,
            }
        };
        let others = group.get(1..).unwrap_or_default();
        let worth_timing = others
            .iter()
            .filter(|other| other.importance > group[0].importance / NEGLIGIBLE)
            .count();
        let worth_timing =
            worth_timing.min((budget_s * (1.0 - FOR_THE_LARGEST) / LEAST_TURN_S) as usize);
        let for_largest = if worth_timing > 0 {
            FOR_THE_LARGEST * budget_s
        } else {
            budget_s
        };
        let Some((largest, spec)) = self.take(
            &self.spec.clone(),
            &turn(group.first(), None, started, for_largest),
        )?
        else {
            return Ok(());
        };

        // A dataset has one format, and an HDF5 file one page size.
        (self.spec.layouts.formats, self.spec.layouts.hdf5_pages) = (
            vec![Some(largest.new.layout.format)],
            vec![largest.new.layout.hdf5_page],
        );
        let (leader, place) = (largest.new.clone(), self.findings.measured.len());
        let is_kept = largest.is_kept;
        self.findings.measured.push(largest);
        for (number, other) in others.iter().enumerate() {
            let share_s = (budget_s - started.elapsed().as_secs_f64())
                / worth_timing.saturating_sub(number).max(1) as f64;
            let timed =
                (!is_kept && number < worth_timing && share_s >= LEAST_TURN_S / 2.0).then(|| {
                    self.take(
                        &spec,
                        &turn(Some(other), Some(&leader), Instant::now(), share_s),
                    )
                });
            match timed.transpose() {
                Ok(Some(Some((finding, _)))) => self.findings.measured.push(finding),
                Err(error)
                    if !matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported) =>
                {
                    return Err(error);
                }
                _ => self.findings.followers.push(follower(
                    other,
                    &leader,
                    &self.findings.measured[place],
                )),
            }
            self.spec.stop.check()?;
        }
        Ok(())
    }

    fn all_groups(&mut self) -> Result<()> {
        let weight = |group: &Vec<Member>| {
            group
                .iter()
                .map(|member| member.importance)
                .sum::<f64>()
                .sqrt()
        };
        let groups = &self.survey.groups;
        if groups.is_empty() {
            return self.group(&[], budget_s(&self.spec));
        }
        let mut refusal = None;
        for (number, group) in groups.iter().enumerate() {
            let all_s = if self.report.is_none() {
                budget_s(&self.spec)
            } else {
                self.left_s()
            };
            let share_s = (all_s * weight(group)
                / groups[number..].iter().map(weight).sum::<f64>())
            .max(LEAST_TURN_S.min(all_s));
            let late = || {
                Error::invalid("the budget was spent before its turn").with_fix("raise --budget")
            };
            match if self.report.is_some() && share_s < LEAST_TURN_S / 2.0 {
                Err(late())
            } else {
                self.group(group, share_s)
            } {
                Err(error)
                    if groups.len() > 1
                        && matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported) =>
                {
                    let names = chunkbench_report::summary::listed(
                        group.iter().map(|member| shown(&member.array.path)),
                        3,
                    );
                    self.findings.left_out.push(format!(
                        "Left as it is: {names}, since {}.",
                        error.one_line()
                    ));
                    for Member { stored, .. } in group {
                        self.findings.rest.bytes += stored.bytes;
                        self.findings.rest.objects += stored.objects;
                    }
                    refusal = refusal.or(Some(error));
                }
                outcome => outcome?,
            }
            self.spec.stop.check()?;
        }
        refusal
            .filter(|_| self.findings.measured.is_empty())
            .map_or(Ok(()), Err)
    }
}

/// An array that gets the layout of its group's largest without being timed, or keeps its own if that one does.
fn follower(
    Member { array, stored, .. }: &Member,
    leader: &Candidate,
    found: &Finding,
) -> Follower {
    let values = array.bytes / (array.data_type.packed_size().unwrap_or(0) + 4);
    let extent = if leader.layout.encoding == Encoding::Dense {
        array.shape.clone()
    } else {
        Dims::from_elem(values, 1)
    };
    let new = if found.is_kept {
        array.layout.clone()
    } else {
        chunkbench_dataset::layout::clip(leader.layout.clone(), &extent)
    };
    let growth = if found.is_kept {
        1.0
    } else {
        found.footprints[1].bytes as f64 / found.footprints[0].bytes.max(1) as f64
    };
    let then = StoredSize {
        bytes: (stored.bytes as f64 * growth) as u64,
        objects: new.objects(&array.shape, values),
    };
    let now = StoredSize {
        objects: array.layout.objects(&array.shape, values),
        ..*stored
    };
    Follower {
        array: array.path.clone(),
        layouts: [array.layout.clone(), new],
        stored: [now, then],
    }
}

/// Searches for the fastest layouts within the spec's `budget`. The report has the recommendation,
/// and the command or the code that writes it. Errors are as for [`run`](crate::run).
pub fn tune(spec: &Spec, mut on_event: impl FnMut(Event)) -> Result<Report> {
    let (started, spec) = (Instant::now(), setup::for_searching(spec)?);
    if let Some(note) = named_programs::unused_by_tune(&spec) {
        on_event(Event::Notice(&note));
    }
    on_event(Event::Preparing("reading the dataset"));
    let survey = &Survey::of(&spec, &spec.stores.workspace(&spec.stop)?, budget_s(&spec))?;
    let findings = Findings {
        rest: survey.rest,
        ..Findings::default()
    };
    let readers = RunningReaders::default();
    let mut tuning = Tuning {
        spec: spec.clone(),
        survey,
        started,
        readers,
        report: None,
        findings,
        on_event: &mut on_event,
    };
    let outcome = tuning.all_groups();
    let Some(mut report) = tuning.report else {
        return outcome.and(Err(Error::invalid("nothing was measured")));
    };
    match outcome {
        Err(error) if error.kind() == ErrorKind::Interrupted => report.0.state = State::Interrupted,
        Err(error) => return Err(error),
        Ok(()) if tuning.findings.measured.is_empty() => {}
        Ok(()) => {
            report.0.advice = Some(
                tuning
                    .findings
                    .advice(&spec, started.elapsed().as_secs_f64()),
            )
        }
    }
    Ok(report)
}

/// What [`tune`] would search for the largest array, as JSON. It writes nothing.
pub fn dry_tune(spec: &Spec) -> Result<serde_json::Value> {
    let (started, spec) = (Instant::now(), setup::for_searching(spec)?);
    let (budget_s, on_event) = (budget_s(&spec), &mut |_: Event| {});
    let survey = &Survey::of(&spec, &spec.stores.workspace(&spec.stop)?, budget_s)?;
    let (member, group) = (survey.members().next(), survey.groups.first());
    let portion = group
        .zip(member)
        .map(|(group, member)| survey.portion(group, member))
        .unwrap_or_default();
    let turn = Turn {
        survey,
        member,
        portion,
        follows: None,
        started,
        budget_s,
        dry: true,
    };
    let opened = turn.open(&spec)?;
    let (problem, session) = turn.pose(&opened, on_event)?;
    let model = model::Model::new(&problem, probe::StorePrices::assumed(&problem))?;
    let (limits, priced) = turn::price(&problem, &model, &session.layouts.workspace)?;
    Ok(serde_json::json!({
        "data": session.record.run().data,
        "arrays": survey.members().map(|member| &member.array.path).collect::<Vec<_>>(),
        "workloads": problem.reads.iter().map(|read| read.workload.to_string()).collect::<Vec<_>>(),
        "budget_s": budget_s,
        "expected_bytes": problem.scratch,
        "max_objects": limits.objects,
        "max_size": limits.size,
        "candidates": priced.len(),
        "result_rows": null,
    }))
}
