//! Each case across many runs, and the steps in its figures.

mod digest;
mod steps;

use crate::rank::{group, names};
use crate::summary::{listed, plural};
use chunkbench_model::units::{count, duration, rounded, size};

pub use digest::{Digest, Reading};
use steps::THRESHOLD;

/// A figure that is followed over time. Lower is better for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Figure {
    /// The ranked time.
    #[default]
    Time,
    /// Reads from the store.
    Requests,
    /// The bytes that those reads brought.
    Bytes,
    /// The layout's size in the store.
    Stored,
}

impl Figure {
    /// Every figure.
    pub const ALL: [Self; 4] = [Self::Time, Self::Requests, Self::Bytes, Self::Stored];

    /// Its name in running text.
    pub fn name(self) -> &'static str {
        ["time", "requests", "bytes read", "stored size"][self as usize]
    }

    /// A value with its unit.
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Time => duration(value),
            Self::Requests => count(value.round() as u64),
            Self::Bytes | Self::Stored => size(value.round() as u64),
        }
    }

    /// A reading's value, if it was measured.
    pub fn of(self, reading: &Reading) -> Option<f64> {
        [
            reading.time,
            reading.requests,
            reading.bytes_read,
            reading.stored_bytes,
        ][self as usize]
            .filter(|value| value.is_finite() && *value > 0.0)
    }
}

/// A lasting change in one figure of one case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// What changed.
    pub figure: Figure,
    /// The last of the series' points at the old level.
    pub from: usize,
    /// The first of its points at the new level.
    pub to: usize,
    /// The median at the old level.
    pub before: f64,
    /// The median at the new level.
    pub after: f64,
    /// Whether the newest level is back on the old one's side.
    pub undone: bool,
}

impl Step {
    /// The new level over the old: above 1 is a regression.
    pub fn ratio(&self) -> f64 {
        self.after / self.before
    }

    /// The change in a word: `+25%`, `-40%` or `3.10x`.
    pub fn change(&self) -> String {
        match self.ratio() {
            ratio @ 1.995.. => format!("{}x", rounded(ratio)),
            ratio @ ..0.01 => format!("1/{}", rounded(ratio.recip())),
            ratio => format!("{:+.0}%", (ratio - 1.0) * 100.0),
        }
    }
}

/// One case on one machine, oldest first.
#[derive(Clone, Debug)]
pub struct Series<'a> {
    /// Each run that had the case, and what it read. It is never empty.
    pub points: Vec<(&'a Digest, &'a Reading)>,
    /// The steps of all figures.
    pub steps: Vec<Step>,
    name: String,
    setting: String,
}

impl<'a> Series<'a> {
    /// The machine's name.
    pub fn machine(&self) -> &'a str {
        self.points[0].0.machine()
    }

    /// The workload and the layout.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The store, the reader and all else that sets the case apart.
    pub fn setting(&self) -> &str {
        &self.setting
    }

    /// One of its steps in words.
    pub fn tell(&self, step: &Step) -> String {
        let (figure, change, span) = (step.figure.name(), step.change(), self.span(step));
        format!(
            "{figure} {change} from {span}, for {} ({}) on {}",
            self.name(),
            self.setting(),
            self.machine()
        )
    }

    /// The runs between which a step lies: `1a2b3c4d to 5e6f7a8b`.
    pub fn span(&self, step: &Step) -> String {
        format!(
            "{} to {}",
            self.points[step.from].0.name(),
            self.points[step.to].0.name()
        )
    }
}

/// Every case that more than one run measured on the same machine, with the same data and settings.
#[derive(Clone, Debug)]
pub struct History<'a> {
    /// The runs, oldest first.
    pub runs: Vec<&'a Digest>,
    /// The cases, in the order of the newest runs.
    pub series: Vec<Series<'a>>,
    /// The cases that failed in their machine's newest run, in words.
    failing: Vec<String>,
}

impl<'a> History<'a> {
    /// Orders runs by their commit's date, or else their start, and finds the steps.
    pub fn new(runs: impl IntoIterator<Item = &'a Digest>) -> Self {
        let mut runs: Vec<&Digest> = runs.into_iter().collect();
        runs.sort_by_key(|run| run.order);
        let mut names =
            names(&runs.iter().flat_map(|run| &run.arrays).collect::<Vec<_>>()).into_iter();
        let names: Vec<Vec<_>> = runs
            .iter()
            .map(|run| names.by_ref().take(run.arrays.len()).collect())
            .collect();
        let points = runs.iter().zip(&names).rev().flat_map(|(&run, names)| {
            run.readings
                .iter()
                .filter_map(move |reading| Some((run, reading, names.get(reading.array)?)))
        });
        let cases = group(points, |&(run, reading, names)| {
            let Reading {
                workload,
                layout,
                setting,
                marks,
                ..
            } = reading;
            (
                &run.machine,
                &names.data,
                names.workload(workload),
                layout,
                setting,
                marks,
            )
        });
        let series = cases.into_iter().map(|same| {
            let (_, reading, names) = same[0];
            let mut points: Vec<_> = same
                .iter()
                .rev()
                .map(|&(run, reading, _)| (run, reading))
                .collect();
            points.dedup_by(|a, b| std::ptr::eq(a.0, b.0));
            let setting = [&reading.setting, &names.data, &reading.marks].map(String::as_str);
            Series {
                steps: Figure::ALL
                    .into_iter()
                    .flat_map(|figure| steps_of(&points, figure))
                    .collect(),
                name: format!("{}, {}", names.workload(&reading.workload), reading.layout),
                setting: setting
                    .into_iter()
                    .filter(|part| !part.is_empty())
                    .collect::<Vec<_>>()
                    .join(", "),
                points,
            }
        });
        let mut series: Vec<Series> = series.collect();
        let is_newest = |run: &Digest| {
            runs.iter()
                .rfind(|other| other.machine == run.machine)
                .is_some_and(|last| std::ptr::eq(*last, run))
        };
        let fails = |series: &&Series| {
            series
                .points
                .last()
                .is_some_and(|(run, reading)| reading.failed && is_newest(run))
        };
        let failing = series
            .iter()
            .filter(fails)
            .map(|series| format!("{} ({})", series.name, series.setting))
            .collect();
        series.retain(|series| series.points.len() > 1);
        Self {
            runs,
            series,
            failing,
        }
    }

    /// Whether most cases recur, so that the runs are better seen over time than side by side.
    pub fn recurs(&self) -> bool {
        let all: usize = self.runs.iter().map(|run| run.readings.len()).sum();
        2 * self
            .series
            .iter()
            .map(|series| series.points.len())
            .sum::<usize>()
            > all
    }

    /// The steps for the worse, or those for the better, with the largest first. Each comes with
    /// its place in `series`.
    pub fn changes(&self, worse: bool) -> Vec<(usize, Step)> {
        let all = self
            .series
            .iter()
            .enumerate()
            .flat_map(|(at, series)| series.steps.iter().map(move |s| (at, *s)));
        let mut changes: Vec<_> = all
            .filter(|(_, step)| (step.ratio() > 1.0) == worse)
            .collect();
        changes.sort_by(|a, b| b.1.ratio().ln().abs().total_cmp(&a.1.ratio().ln().abs()));
        changes
    }

    /// The answer, a sentence at a time.
    pub fn summary(&self) -> Vec<String> {
        let mut standing = self.changes(true);
        let all = standing.len();
        standing.retain(|(_, step)| !step.undone);
        let failed = (!self.failing.is_empty()).then(|| {
            format!(
                "{} failed in the newest result: {}.",
                plural(self.failing.len(), "case"),
                listed(&self.failing, 2)
            )
        });
        let regressed = match standing.first() {
            None if failed.is_some() => "No other case has a regression that stands.".to_owned(),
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
        let mut sentences: Vec<String> = failed.into_iter().chain([regressed]).collect();
        let is_lone = |(at, step): &&(usize, Step)| {
            step.figure == Figure::Time && step.to + 1 == self.series[*at].points.len()
        };
        sentences.extend(standing.first().filter(is_lone).map(|_| {
            "Only the newest result shows it: run again to rule out a busy machine.".into()
        }));
        let machines = group(&self.runs, |run| &run.machine).len();
        let (runs, cases) = (
            plural(self.runs.len(), "result"),
            plural(self.series.len(), "case"),
        );
        let apart = if machines > 1 {
            format!(" on {machines} machines, which are kept apart")
        } else {
            String::new()
        };
        sentences.push(format!("{cases} followed through {runs}{apart}."));
        let short = self
            .series
            .iter()
            .filter(|series| values(&series.points, Figure::Time).len() < steps::FEWEST);
        sentences.extend(Some(short.count()).filter(|&n| n > 0).map(|n| {
            format!(
                "A slowdown of under {}x shows only after {} results, which is more than there are for {}.",
                steps::JUMP,
                steps::FEWEST,
                plural(n, "case")
            )
        }));
        sentences
    }
}

/// The points that have a figure, each with its place.
pub(crate) fn values(points: &[(&Digest, &Reading)], figure: Figure) -> Vec<(usize, f64)> {
    points
        .iter()
        .enumerate()
        .filter_map(|(at, (_, reading))| Some((at, figure.of(reading)?)))
        .collect()
}

fn steps_of(points: &[(&Digest, &Reading)], figure: Figure) -> Vec<Step> {
    let (places, values): (Vec<usize>, Vec<f64>) = values(points, figure).into_iter().unzip();
    let levels = if figure == Figure::Time {
        steps::of_times(&values)
    } else {
        steps::exact(&values)
    };
    let newest = levels.last().map_or(0.0, |level| level.value);
    let step = |pair: &[steps::Level]| {
        let (before, after) = (pair[0].value, pair[1].value);
        let undone = if after > before {
            newest < before * THRESHOLD
        } else {
            newest > before / THRESHOLD
        };
        Step {
            figure,
            from: places[pair[1].start - 1],
            to: places[pair[1].start],
            before,
            after,
            undone,
        }
    };
    levels.windows(2).map(step).collect()
}

#[cfg(test)]
mod tests;
