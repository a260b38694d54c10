//! Follows each case across many runs, and finds its *steps*: lasting changes in its time,
//! requests, bytes read or stored size. A step for the worse is a regression.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *series* is one case on one machine, and has a *point* for each run. A *level* is a
//! stretch of points with similar values, so a step lies between two levels.
//!
//! A *figure* is one of those four measured quantities. A regression is *undone* if later runs went
//! back to the old level. Otherwise it *stands*, as long as its case is still measured.

mod answer;
mod digest;
mod pace;
mod steps;

use std::collections::HashMap;

use crate::rank::{group, label_arrays};
use crate::stats::Ratio;
use crate::summary::{directed, listed};
use chunkbench_model::units::{count, duration, size};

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

    /// Returns a new value divided by an old one in words, such as `1.25x slower`.
    pub fn change(self, ratio: f64) -> String {
        let ratio = Ratio::of(1.0, ratio);
        match self {
            Self::Time => directed(ratio, "slower", "faster"),
            _ => directed(ratio, "higher", "lower"),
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
    /// How much of the change no later level has taken back, as a ratio to the old level. It is
    /// `None` if the change was undone, as far as the noise lets one tell.
    pub remains: Option<f64>,
}

impl Step {
    /// Returns the new level divided by the old: above 1 is a regression.
    pub fn ratio(&self) -> f64 {
        self.after / self.before
    }

    /// Returns the size of the change in words, such as `1.25x slower`.
    pub fn change(&self) -> String {
        self.figure.change(self.ratio())
    }

    /// Returns the ratio that remains, if a noticeable part of the change was taken back.
    fn lesser_remainder(&self) -> Option<f64> {
        let is_less = |remains: &f64| (remains / self.ratio()).ln().abs() > THRESHOLD.ln();
        self.remains.filter(is_less)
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
    /// Whether the case is in the newest of its machine's runs that could be compared.
    pub is_current: bool,
}

impl<'a> Series<'a> {
    /// Returns the machine's name.
    pub fn machine(&self) -> &'a str {
        self.points[0].0.machine()
    }

    /// Returns the newest point.
    pub fn last(&self) -> (&'a RunSummary, &'a CaseSummary) {
        self.points[self.points.len() - 1]
    }

    /// Returns whether the times are corrected for the machine's pace in each run.
    pub fn is_paced(&self) -> bool {
        pace::of_runs(&self.points).is_some()
    }

    /// Returns the name with the setting.
    pub fn title(&self) -> String {
        format!("{} ({})", self.name, self.setting)
    }

    /// Describes one of this series' steps as it is today, with the case and the machine.
    pub fn tell(&self, step: &Step) -> String {
        let figure = step.figure.name();
        let span = self.span(step);
        let change = match step.lesser_remainder() {
            Some(remains) => format!(
                "{figure} {}, which is what remains of a larger step from {span}",
                step.figure.change(remains)
            ),
            None => format!("{figure} {} from {span}", step.change()),
        };
        let versions = self
            .versions_around(step)
            .map(|text| format!(", with {text}"));
        format!(
            "{change}, for {} on {}{}",
            self.title(),
            self.machine(),
            versions.unwrap_or_default()
        )
    }

    /// Returns what has become of a step, such as `stands` or `undone`.
    pub fn state_of(&self, step: &Step) -> String {
        match (step.remains, step.lesser_remainder()) {
            (None, _) => "undone".into(),
            _ if !self.is_current => "no longer measured".into(),
            (_, Some(remains)) => format!("{} remains", step.figure.change(remains)),
            _ => "stands".into(),
        }
    }

    /// Lists the packages whose versions changed at a step, such as `zarr 3.1.5 to 3.1.6`.
    pub fn versions_around(&self, step: &Step) -> Option<String> {
        let before = &self.points[step.from].1.versions;
        let mut changed = Vec::new();
        for (package, new) in &self.points[step.to].1.versions {
            if let Some(old) = before.get(package).filter(|&old| old != new) {
                changed.push(format!("{package} {old} to {new}"));
            }
        }
        (!changed.is_empty()).then(|| listed(changed, 3))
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
    /// The cases that only one run has, each as a series of one point.
    lone: Vec<Series<'a>>,
}

impl<'a> History<'a> {
    /// Builds the history of these runs. It orders them by their commit's date, or else their
    /// start, gathers each case's points into a series, and finds the steps. Of a run that was
    /// cut off, only the failures count, since its times may rest on a single round.
    pub fn new(runs: impl IntoIterator<Item = &'a RunSummary>) -> Self {
        let mut runs: Vec<&RunSummary> = runs.into_iter().collect();
        runs.sort_by_key(|run| (run.order, &run.id));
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
                if let Some(labels) = labels.get(case.array)
                    && (run.is_finished || case.failed)
                {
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
            // The label has the workload's spelling, and then any settings that set it apart.
            let label = labels.workload(&newest.workload);
            let settings = label.strip_prefix(&*newest.workload).unwrap_or_default();
            let mut name = vec![format!("{}{settings}", newest.read), newest.layout.clone()];
            name.retain(|part| !part.is_empty());
            series.push(Series {
                points,
                steps,
                name: name.join(", "),
                setting: setting.join(", "),
                is_current: false,
            });
        }

        let (mut series, lone): (Vec<_>, Vec<_>) =
            series.into_iter().partition(|each| each.points.len() > 1);
        // The series come newest first, so a machine's first finished run here is its newest.
        let mut newest_by_machine = HashMap::new();
        for each in &mut series {
            let (last_run, _) = each.last();
            each.is_current = !last_run.is_finished || {
                let newest = *newest_by_machine.entry(each.machine()).or_insert(last_run);
                std::ptr::eq(newest, last_run)
            };
        }
        Self { runs, series, lone }
    }

    /// Returns the cases that failed when they were last run.
    pub fn failing(&self) -> impl Iterator<Item = &Series<'a>> {
        let all = self.series.iter().chain(&self.lone);
        all.filter(|series| series.last().1.failed)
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
}

/// Returns the index and the value of each point that measured a figure. A time is given at the
/// machine's usual pace, if that is known.
pub(crate) fn values(
    points: &[(&RunSummary, &CaseSummary)],
    figure: HistoryFigure,
) -> Vec<(usize, f64)> {
    let paces = pace::of_runs(points).filter(|_| figure == HistoryFigure::Time);
    let pace_at = |at: usize| paces.as_ref().map_or(1.0, |paces| paces[at]);
    points
        .iter()
        .enumerate()
        .filter_map(|(at, (_, case))| Some((at, figure.of(case)? / pace_at(at))))
        .collect()
}

/// Finds the steps in one figure of a series.
fn steps_of(points: &[(&RunSummary, &CaseSummary)], figure: HistoryFigure) -> Vec<Step> {
    // Points that lack the figure are skipped, so `point_indices` maps each value back to its
    // point.
    let (point_indices, values): (Vec<usize>, Vec<f64>) =
        values(points, figure).into_iter().unzip();
    let levels = if figure == HistoryFigure::Time {
        // One slow run of unchanged code was a busy machine.
        let must_last = pace::is_unchanged_base(points);
        steps::of_times(&values, must_last)
    } else {
        steps::of_counts(&values)
    };
    let step = |index: usize| {
        let old = levels[index - 1];
        let new = levels[index];
        // How far a level lies from the old one, in the direction of the step, as a logarithm.
        let direction = (new.value - old.value).signum();
        let height = |level: &steps::Level| direction * (level.value / old.value).ln();
        let later = levels[index + 1..].iter();
        let lowest = later.min_by(|a, b| height(a).total_cmp(&height(b)));
        let remains = match lowest.filter(|level| height(level) < height(&new)) {
            None => Some(new.value / old.value),
            Some(level) => {
                let noise = 2.0 * old.error.hypot(level.error);
                (height(level) > noise.max(THRESHOLD.ln())).then_some(level.value / old.value)
            }
        };
        Step {
            figure,
            from: point_indices[new.start - 1],
            to: point_indices[new.start],
            before: old.value,
            after: new.value,
            remains,
        }
    };
    (1..levels.len()).map(step).collect()
}

#[cfg(test)]
mod tests;
