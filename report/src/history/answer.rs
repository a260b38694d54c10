//! Sums up a history in sentences: what is wrong today, what could not be compared, and how large a
//! slowdown could have gone unnoticed.
//!
//! A *series* is one case on one machine, across runs. A *step* is a lasting change in it, and a
//! step for the worse is a *regression*.

use std::collections::HashSet;
use std::ptr;

use super::{History, HistoryFigure, RunSummary, Series, Step, steps, values};
use crate::rank::group;
use crate::summary::{listed, plural};
use chunkbench_model::units::rounded;

/// The most cases or runs that a sentence names.
const MOST_NAMED: usize = 2;

/// Lists some series by their titles.
fn titles<'s>(series: impl IntoIterator<Item = &'s Series<'s>>) -> String {
    listed(series.into_iter().map(Series::title), MOST_NAMED)
}

impl History<'_> {
    /// Returns the sentences, the most important first. There is always at least one.
    pub fn summary(&self) -> Vec<String> {
        let uncompared = self.uncompared_runs();
        let newest = self.runs.last().copied();
        let is_newest = |run: &&RunSummary| newest.is_some_and(|newest| ptr::eq(newest, *run));
        let (newest_uncompared, older_uncompared): (Vec<_>, Vec<_>) =
            uncompared.into_iter().partition(is_newest);

        let mut sentences = Vec::from_iter(self.failures());
        for run in &newest_uncompared {
            let why = self.why_uncompared(run);
            let name = run.name();
            sentences.push(format!(
                "The newest result, {name}, was not compared: {why}."
            ));
        }
        let is_whole = sentences.is_empty() && self.left_out_of_newest().is_empty();
        sentences.extend(self.regressions(is_whole));
        sentences.extend(self.smallest_step());
        sentences.extend(self.left_out_of_newest());
        if self.series.iter().any(Series::is_paced) {
            let paced = "The base has the same code in every result, so its times are used to \
                         take the machine's changing speed out of the others.";
            sentences.push(paced.into());
        }
        if let Some(run) = older_uncompared.last() {
            let results = plural(older_uncompared.len(), "earlier result");
            let why = self.why_uncompared(run);
            let name = run.name();
            sentences.push(format!(
                "{results} could not be compared. For {name}, {why}."
            ));
        }
        let machines = group(&self.runs, |run| &run.machine).len();
        let apart = if machines > 1 {
            format!(" on {machines} machines, which are kept apart")
        } else {
            String::new()
        };
        let cases = plural(self.series.len(), "case");
        let runs = plural(self.runs.len(), "result");
        sentences.push(format!("{cases} followed through {runs}{apart}."));
        sentences
    }

    /// Returns the runs of which no case is in any series.
    fn uncompared_runs(&self) -> Vec<&RunSummary> {
        let points = self.series.iter().flat_map(|series| &series.points);
        let compared: HashSet<_> = points.map(|(run, _)| ptr::from_ref(*run)).collect();
        let mut runs = self.runs.clone();
        runs.retain(|&run| !run.is_finished || !compared.contains(&ptr::from_ref(run)));
        runs
    }

    fn why_uncompared(&self, run: &RunSummary) -> String {
        let on_its_machine = self
            .runs
            .iter()
            .filter(|other| other.machine == run.machine);
        if !run.is_finished {
            "it was cut off".into()
        } else if on_its_machine.count() == 1 {
            format!("no other result is from its machine, {}", run.machine())
        } else {
            "no other result has its cases with the same data and settings".into()
        }
    }

    fn failures(&self) -> Option<String> {
        let failing: Vec<&Series> = self.failing().collect();
        let newest = *self.runs.last()?;
        let when = if failing
            .iter()
            .all(|series| ptr::eq(series.last().0, newest))
        {
            "in the newest result"
        } else {
            "when last run"
        };
        let cases = plural(failing.len(), "case");
        (!failing.is_empty()).then(|| format!("{cases} failed {when}: {}.", titles(failing)))
    }

    /// Returns the sentences on regressions. `is_whole` says that all cases could be compared.
    fn regressions(&self, is_whole: bool) -> Vec<String> {
        let worse = true;
        let all = self.changes(worse);
        let mut standing: Vec<&(usize, Step)> = all.iter().collect();
        standing.retain(|(at, step)| step.remains.is_some() && self.series[*at].is_current);
        standing.sort_by(|(_, a), (_, b)| {
            let remains = |step: &Step| step.remains.unwrap_or(1.0);
            remains(b).total_cmp(&remains(a))
        });
        let Some((at, step)) = standing.first() else {
            let among = if is_whole {
                ""
            } else {
                " among the cases and results that could be compared"
            };
            let undone = all
                .iter()
                .filter(|(_, step)| step.remains.is_none())
                .count();
            return vec![match undone {
                0 if all.is_empty() => format!("No regression was found{among}."),
                0 => format!("No regression stands{among}."),
                _ => format!("No regression stands{among}: {undone} came and went."),
            }];
        };
        let series = &self.series[*at];
        let mut sentences = vec![match standing.len() {
            1 => format!("1 regression stands: {}.", series.tell(step)),
            n => format!("{n} regressions stand. The largest: {}.", series.tell(step)),
        }];
        if step.figure == HistoryFigure::Time && step.to + 1 == series.points.len() {
            let advice = "Only the newest result shows it: run again to rule out a busy machine.";
            sentences.push(advice.into());
        }
        sentences
    }

    /// Returns a sentence on the largest recent slowdown that could have been missed.
    fn smallest_step(&self) -> Option<String> {
        let mut factors = Vec::new();
        for series in self.series.iter().filter(|series| series.is_current) {
            let points = values(&series.points, HistoryFigure::Time);
            let times: Vec<f64> = points.into_iter().map(|(_, time)| time).collect();
            if times.len() > 1 {
                factors.push(steps::smallest_step(&times));
            }
        }
        let noisiest = if factors.len() > 1 {
            " in the noisiest case"
        } else {
            ""
        };
        let largest = rounded(factors.into_iter().reduce(f64::max)?);
        Some(format!(
            "A recent slowdown of up to {largest}x could have been missed{noisiest}."
        ))
    }

    /// Returns sentences on the cases that the newest compared run has alone, and on those that it
    /// lacks.
    fn left_out_of_newest(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        let is_newest_compared = |run: &RunSummary| {
            let mut current = self.series.iter().filter(|series| series.is_current);
            current.any(|series| ptr::eq(series.last().0, run))
        };
        let newest = self.runs.last().filter(|run| is_newest_compared(run));
        let mut new: Vec<&Series> = self.lone.iter().collect();
        new.retain(|series| newest.is_some_and(|&run| ptr::eq(series.last().0, run)));
        if !new.is_empty() {
            let cases = plural(new.len(), "new case");
            sentences.push(format!(
                "{cases} could not be compared yet: {}.",
                titles(new)
            ));
        }
        let mut gone: Vec<&Series> = self.series.iter().collect();
        gone.retain(|series| !series.is_current);
        let is_worse = |step: &Step| step.remains > Some(1.0);
        let has_regressed = |series: &Series| series.steps.iter().any(is_worse);
        gone.sort_by_key(|series| !has_regressed(series));
        if let Some(first) = gone.first() {
            let regressed = if has_regressed(first) {
                " The first had got worse before that."
            } else {
                ""
            };
            let cases = plural(gone.len(), "earlier case");
            sentences.push(format!(
                "{cases} no longer measured: {}.{regressed}",
                titles(gone)
            ));
        }
        sentences
    }
}
