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
use chunkbench_report::advice::Remark;
use chunkbench_storage::format::shown;

use super::array_result::ArrayOutcome;
use super::array_search;
use super::array_task::ArrayTask;
use super::follower::{self, Follower};
use super::proposal::GroupOutcome;
use super::rules::{LEADER_FRACTION, MAX_LEFT_OUT, MAX_SAMPLED_FOLLOWERS, MIN_ARRAY_S, NEGLIGIBLE};
use super::survey::SelectedArray;
use crate::measure::{Event, Report, RunningReaders};
use crate::{Error, ErrorKind, Result};

/// Returns whether an error concerns only the array at hand, so that the other arrays can still be
/// tuned.
pub(super) fn is_about_one_array(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported)
}

/// The state that is carried from one array's search to the next, and what the searches have found
/// so far.
pub(super) struct DatasetSearch<'a> {
    /// A task with the whole budget, from which each array's task is derived.
    pub(super) whole_task: ArrayTask<'a>,
    /// The layout that an earlier group's leader got. Later groups must have its format and page
    /// size, since a dataset has only one of each.
    dataset_layout: Option<Layout>,
    /// The readers stay running from one array to the next, since Python is slow to start.
    pub(super) readers: RunningReaders,
    /// The cases of all arrays so far, or `None` until the first array has been measured.
    pub(super) report: Option<Report>,
    /// What was found for each group so far.
    pub(super) groups: Vec<GroupOutcome<'a>>,
    /// A remark for each of the first few groups that could not be tuned.
    pub(super) left_out: Vec<Remark>,
    /// What the first array was taken to be, such as "an image", if that chose its workloads.
    pub(super) assumed_purpose: Option<&'static str>,
    /// Receives progress and warnings, to show to the user.
    pub(super) on_event: &'a mut dyn FnMut(Event),
}

impl<'a> DatasetSearch<'a> {
    /// Starts a search in which no array has been timed.
    pub(super) fn new(whole_task: ArrayTask<'a>, on_event: &'a mut dyn FnMut(Event)) -> Self {
        Self {
            whole_task,
            dataset_layout: None,
            readers: RunningReaders::default(),
            report: None,
            groups: Vec::new(),
            left_out: Vec::new(),
            assumed_purpose: None,
            on_event,
        }
    }

    /// Tunes each group in turn. A group gets a part of the remaining time, in proportion to the
    /// square root of its importance: its size, or the time for which a recorded program read it.
    ///
    /// Among several groups, one that cannot be tuned, or for which no time is left, is left out
    /// with a note in the advice. Its error is returned only if no array was timed at all.
    pub(super) fn tune_groups(&mut self) -> Result<()> {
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
            let share_s = share_s.max(MIN_ARRAY_S.min(left_s));
            let outcome = if is_first || share_s >= MIN_ARRAY_S / 2.0 {
                self.tune_group(group, share_s)
            } else {
                Err(Error::invalid("the budget was spent before its turn")
                    .with_fix("raise --budget"))
            };
            match outcome {
                Err(error) if groups.len() > 1 && is_about_one_array(&error) => {
                    self.left_out.push(Remark::LeftOut {
                        arrays: group
                            .iter()
                            .map(|each| shown(&each.array.path).to_owned())
                            .collect(),
                        reason: error.one_line(),
                    });
                    self.left_out.truncate(MAX_LEFT_OUT);
                    self.count_objects(group, None);
                    first_error.get_or_insert(error);
                }
                outcome => outcome?,
            }
            spec.stop.check()?;
        }
        match first_error {
            Some(error) if self.groups.is_empty() => Err(error),
            _ => Ok(()),
        }
    }

    /// Tunes one group within `budget_s` seconds: first its leader, then the other arrays. An array
    /// that is not timed, or whose own search fails, gets the leader's layout with its codec. An
    /// empty group stands for the one array that the settings describe, such as generated data.
    fn tune_group(&mut self, group: &'a [SelectedArray], budget_s: f64) -> Result<()> {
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
        let affordable = (budget_s * (1.0 - LEADER_FRACTION) / MIN_ARRAY_S) as usize;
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
        let Some(outcome) = self.tune_array(&leader_task)? else {
            return Ok(());
        };
        let leader = &outcome.chosen;
        self.dataset_layout = Some(leader.winner.layout.clone());

        let mut followers = Vec::new();
        for (index, other) in others.iter().enumerate() {
            let left_s = budget_s - started.elapsed().as_secs_f64();
            let task = ArrayTask {
                array: Some(other),
                leader: Some(leader),
                started: Instant::now(),
                // The time left is divided evenly among the arrays that are still to be timed.
                budget_s: left_s / worth_timing.saturating_sub(index).max(1) as f64,
                ..leader_task
            };
            let has_time = index < worth_timing && task.budget_s >= MIN_ARRAY_S / 2.0;
            let outcome = if has_time && !leader.change.is_kept {
                self.tune_array(&task)
            } else {
                Ok(None)
            };
            let outcome = match outcome {
                Err(error) if !is_about_one_array(&error) => return Err(error),
                outcome => outcome.unwrap_or_default(),
            };
            let mut sampled = None;
            if outcome.is_none()
                && index < MAX_SAMPLED_FOLLOWERS
                && leader.changes_only_within_encoding()
            {
                // Without a sample, the follower is assumed to compress as the leader does.
                sampled =
                    follower::choose_codec(&task, other, &leader.winner.layout, leader.growth())
                        .ok();
            }
            followers.push(Follower {
                array: other,
                outcome,
                sampled,
            });
            task.spec.stop.check()?;
        }
        let is_kept = leader.change.is_kept;
        self.count_objects(group, (!is_kept).then_some(&leader.winner.layout));
        self.groups.push(GroupOutcome {
            leader: outcome,
            array: group.first(),
            followers,
        });
        Ok(())
    }

    /// Takes note of the objects that a group gets in `layout`, so that later groups know how many
    /// are left. With `None`, its arrays keep their own layouts.
    fn count_objects(&mut self, group: &[SelectedArray], layout: Option<&Layout>) {
        for SelectedArray { array, .. } in group {
            let layout = layout.unwrap_or(&array.layout);
            let objects = layout.extra_objects(&array.shape, array.sparse_values());
            let decided = &mut self.whole_task.decided_objects;
            *decided = decided.saturating_add(objects);
        }
    }

    /// Opens one array, searches for its layout, and adds its cases to the report.
    ///
    /// Returns `None` if the search failed or was interrupted after it had measured something. The
    /// report then records what happened. A failure before any measurement is returned as an error.
    fn tune_array(&mut self, task: &ArrayTask) -> Result<Option<ArrayOutcome>> {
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
        let new = session.finish(outcome.as_ref().map(drop).map_err(Error::clone))?;
        if let Some(report) = &mut self.report {
            report.add_array(new);
        } else {
            self.report = Some(new);
            self.assumed_purpose = opened.assumed_purpose;
        }
        Ok(outcome.ok())
    }
}
