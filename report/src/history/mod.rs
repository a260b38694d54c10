//! Follows each case across many runs, and finds its *steps*: lasting changes in its time,
//! requests, bytes read or stored size. A step for the worse is a regression.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *series* is one case on one machine, and has a *point* for each run. A *level* is a
//! stretch of points with similar values, so a step lies between two levels.
//!
//! A *figure* is one of those four measured quantities. A regression is *undone* if later runs went
//! back to the old level, and otherwise it *stands*.

mod digest;
mod steps;

use crate::rank::{group, label_arrays};
use crate::summary::{listed, plural};
use chunkbench_model::units::{count, duration, rounded, size};

pub use digest::{CaseSummary, RunSummary};
use steps::THRESHOLD;

/// A quantity that a history follows from run to run. Lower is better for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HistoryFigure {
    /// The median time by which the case is ranked.
    #[default]
    Time,
    /// Reads from the store.
    Requests,
    /// The bytes that those reads brought.
    Bytes,
    /// The layout's size in the store.
    Stored,
}

impl HistoryFigure {
    /// Every figure.
    pub const ALL: [Self; 4] = [Self::Time, Self::Requests, Self::Bytes, Self::Stored];

    /// Returns the figure's name in running text.
    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Requests => "requests",
            Self::Bytes => "bytes read",
            Self::Stored => "stored size",
        }
    }

    /// Formats a value with its unit.
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Time => duration(value),
            Self::Requests => count(value.round() as u64),
            Self::Bytes | Self::Stored => size(value.round() as u64),
        }
    }

    /// Returns this figure's value for one case in one run, if it was measured and is above zero.
    pub fn of(self, reading: &CaseSummary) -> Option<f64> {
        let value = match self {
            Self::Time => reading.time,
            Self::Requests => reading.requests,
            Self::Bytes => reading.bytes_read,
            Self::Stored => reading.stored_bytes,
        };
        value.filter(|value| value.is_finite() && *value > 0.0)
    }
}

/// A lasting change in one figure of one case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// The figure that changed.
    pub figure: HistoryFigure,
    /// The index of the series' last point at the old level.
    pub from: usize,
    /// The index of the series' first point at the new level.
    pub to: usize,
    /// The median at the old level.
    pub before: f64,
    /// The median at the new level.
    pub after: f64,
    /// Whether later runs have gone back to the old level, or beyond it.
    pub undone: bool,
}

impl Step {
    /// Returns the new level divided by the old: above 1 is a regression.
    pub fn ratio(&self) -> f64 {
        self.after / self.before
    }

    /// Returns the size of the change in short: `+25%`, `-40%` or `3.10x`.
    pub fn change(&self) -> String {
        match self.ratio() {
            // A rise that would round to +100% or more is shown as a factor.
            ratio @ 1.995.. => format!("{}x", rounded(ratio)),
            // A fall to under a hundredth is shown as a fraction, such as `1/250`.
            ratio @ ..0.01 => format!("1/{}", rounded(ratio.recip())),
            ratio => format!("{:+.0}%", (ratio - 1.0) * 100.0),
        }
    }
}

/// One case on one machine, across runs.
#[derive(Clone, Debug)]
pub struct Series<'a> {
    /// Each run that had the case, with the case's numbers, oldest first. Never empty.
    pub points: Vec<(&'a RunSummary, &'a CaseSummary)>,
    /// The steps of all figures.
    pub steps: Vec<Step>,
    /// The workload and the layout.
    pub name: String,
    /// The store, the reader and all else that sets the case apart.
    pub setting: String,
}

impl<'a> Series<'a> {
    /// Returns the machine's name.
    pub fn machine(&self) -> &'a str {
        self.points[0].0.machine()
    }

    /// Describes one of this series' steps, with the case and the machine.
    pub fn tell(&self, step: &Step) -> String {
        let figure = step.figure.name();
        let change = step.change();
        let span = self.span(step);
        format!(
            "{figure} {change} from {span}, for {} ({}) on {}",
            self.name,
            self.setting,
            self.machine()
        )
    }

    /// Returns the runs between which a step lies: `1a2b3c4d to 5e6f7a8b`.
    pub fn span(&self, step: &Step) -> String {
        format!(
            "{} to {}",
            self.points[step.from].0.name(),
            self.points[step.to].0.name()
        )
    }
}

/// The course of some runs over time. It has a series for every case that more than one run
/// measured on the same machine, with the same data and settings.
#[derive(Clone, Debug)]
pub struct History<'a> {
    /// The runs, oldest first.
    pub runs: Vec<&'a RunSummary>,
    /// The series, with those of the newest run first.
    pub series: Vec<Series<'a>>,
    /// The names of the cases that failed in their machine's newest run.
    failing: Vec<String>,
}

impl<'a> History<'a> {
    /// Builds the history of these runs. It orders them by their commit's date, or else their
    /// start, gathers each case's points into a series, and finds the steps. It also notes the
    /// cases that failed in their machine's newest run.
    pub fn new(runs: impl IntoIterator<Item = &'a RunSummary>) -> Self {
        let mut runs: Vec<&RunSummary> = runs.into_iter().collect();
        runs.sort_by_key(|run| run.order);
        let arrays: Vec<_> = runs.iter().flat_map(|run| &run.arrays).collect();
        let mut all_labels = label_arrays(&arrays).into_iter();
        // For each run, the labels of its arrays. Two labels are equal if the data is the same.
        let mut labels_by_run: Vec<Vec<_>> = Vec::new();
        for run in &runs {
            labels_by_run.push(all_labels.by_ref().take(run.arrays.len()).collect());
        }

        let mut newest_first = Vec::new();
        for (&run, labels) in runs.iter().zip(&labels_by_run).rev() {
            for case in &run.readings {
                if let Some(labels) = labels.get(case.array) {
                    newest_first.push((run, case, labels));
                }
            }
        }
        let same_cases = group(newest_first, |&(run, case, labels)| {
            let workload = labels.workload(&case.workload);
            (
                &run.machine,
                &labels.data,
                workload,
                &case.layout,
                &case.setting,
                &case.marks,
            )
        });

        let mut series = Vec::new();
        for same in same_cases {
            let (_, newest, labels) = same[0];
            let mut points: Vec<_> = same
                .iter()
                .rev()
                .map(|&(run, case, _)| (run, case))
                .collect();
            // A run gives one point, even if it has the case twice.
            points.dedup_by(|(a, _), (b, _)| std::ptr::eq(*a, *b));
            let mut steps = Vec::new();
            for figure in HistoryFigure::ALL {
                steps.extend(steps_of(&points, figure));
            }
            let mut setting = vec![newest.setting.as_str(), &labels.data, &newest.marks];
            setting.retain(|part| !part.is_empty());
            series.push(Series {
                points,
                steps,
                name: format!("{}, {}", labels.workload(&newest.workload), newest.layout),
                setting: setting.join(", "),
            });
        }

        let is_newest = |run: &RunSummary| {
            runs.iter()
                .rfind(|other| other.machine == run.machine)
                .is_some_and(|last| std::ptr::eq(*last, run))
        };
        let fails_in_newest_run = |series: &&Series| {
            series
                .points
                .last()
                .is_some_and(|(run, case)| case.failed && is_newest(run))
        };
        let failing = series
            .iter()
            .filter(fails_in_newest_run)
            .map(|series| format!("{} ({})", series.name, series.setting))
            .collect();
        series.retain(|series| series.points.len() > 1);
        Self {
            runs,
            series,
            failing,
        }
    }

    /// Returns whether over half of all measured cases belong to a series. If so, the runs repeat
    /// one benchmark, and are better shown over time than side by side.
    pub fn recurs(&self) -> bool {
        let all: usize = self.runs.iter().map(|run| run.readings.len()).sum();
        let recurring: usize = self.series.iter().map(|series| series.points.len()).sum();
        2 * recurring > all
    }

    /// Returns the regressions if `worse` is set, and otherwise the improvements. Each step comes
    /// with the index of its series. The largest step is first.
    pub fn changes(&self, worse: bool) -> Vec<(usize, Step)> {
        let mut changes = Vec::new();
        for (index, series) in self.series.iter().enumerate() {
            for &step in &series.steps {
                let is_regression = step.ratio() > 1.0;
                if is_regression == worse {
                    changes.push((index, step));
                }
            }
        }
        let magnitude = |step: &Step| step.ratio().ln().abs();
        changes.sort_by(|(_, a), (_, b)| magnitude(b).total_cmp(&magnitude(a)));
        changes
    }

    /// Returns sentences that say which cases failed, and which regressions have not been undone.
    ///
    /// Further sentences say how much the history covers, and warn if there are too few results to
    /// be sure.
    pub fn summary(&self) -> Vec<String> {
        let worse = true;
        let mut standing = self.changes(worse);
        let all = standing.len();
        standing.retain(|(_, step)| !step.undone);
        let mut sentences = Vec::new();
        let has_failed = !self.failing.is_empty();
        if has_failed {
            let cases = plural(self.failing.len(), "case");
            let names = listed(&self.failing, 2);
            sentences.push(format!("{cases} failed in the newest result: {names}."));
        }
        let regressed = match standing.first() {
            None if has_failed => "No other case has a regression that stands.".to_owned(),
            None if all == 0 => "No regression was found.".to_owned(),
            None => format!(
                "No regression still stands: {} came and went.",
                plural(all, "regression")
            ),
            Some((at, step)) if standing.len() == 1 => {
                format!("1 regression stands: {}.", self.series[*at].tell(step))
            }
            Some((at, step)) => {
                format!(
                    "{} stand. The largest: {}.",
                    plural(standing.len(), "regression"),
                    self.series[*at].tell(step)
                )
            }
        };
        sentences.push(regressed);
        if let Some((at, step)) = standing.first()
            && step.figure == HistoryFigure::Time
            // The new level starts at the series' last point.
            && step.to + 1 == self.series[*at].points.len()
        {
            let advice = "Only the newest result shows it: run again to rule out a busy machine.";
            sentences.push(advice.into());
        }
        let machines = group(&self.runs, |run| &run.machine).len();
        let runs = plural(self.runs.len(), "result");
        let cases = plural(self.series.len(), "case");
        let apart = if machines > 1 {
            format!(" on {machines} machines, which are kept apart")
        } else {
            String::new()
        };
        sentences.push(format!("{cases} followed through {runs}{apart}."));
        let short = self
            .series
            .iter()
            .filter(|series| {
                values(&series.points, HistoryFigure::Time).len() < steps::FEWEST_VALUES
            })
            .count();
        if short > 0 {
            sentences.push(format!(
                "A slowdown of under {}x shows only after {} results, which is more than there are for {}.",
                steps::JUMP_FACTOR,
                steps::FEWEST_VALUES,
                plural(short, "case")
            ));
        }
        sentences
    }
}

/// Returns the index and the value of each point that measured a figure.
pub(crate) fn values(
    points: &[(&RunSummary, &CaseSummary)],
    figure: HistoryFigure,
) -> Vec<(usize, f64)> {
    points
        .iter()
        .enumerate()
        .filter_map(|(at, (_, case))| Some((at, figure.of(case)?)))
        .collect()
}

/// Finds the steps in one figure of a series.
fn steps_of(points: &[(&RunSummary, &CaseSummary)], figure: HistoryFigure) -> Vec<Step> {
    // Points that lack the figure are skipped, so `point_indices` maps each value back to its
    // point.
    let (point_indices, values): (Vec<usize>, Vec<f64>) =
        values(points, figure).into_iter().unzip();
    let levels = if figure == HistoryFigure::Time {
        steps::of_times(&values)
    } else {
        steps::of_counts(&values)
    };
    let newest_level = levels.last().map_or(0.0, |level| level.value);
    let step = |pair: &[steps::Level]| {
        let before = pair[0].value;
        let after = pair[1].value;
        let undone = if after > before {
            newest_level < before * THRESHOLD
        } else {
            newest_level > before / THRESHOLD
        };
        Step {
            figure,
            from: point_indices[pair[1].start - 1],
            to: point_indices[pair[1].start],
            before,
            after,
            undone,
        }
    };
    levels.windows(2).map(step).collect()
}

#[cfg(test)]
mod tests;
