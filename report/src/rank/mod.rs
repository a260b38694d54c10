//! The one ranking that the terminal, the page and the gate share.
//!
//! A ranking compares *choices* (layouts and read chunks) under one *setting* (data, store, link,
//! reader, workers, ...) for one workload, or overall. The axis of `--base` is always a choice,
//! and so are the settings of the reader when there is only one layout.

mod tiers;
mod time;

use std::borrow::Cow;
use std::collections::HashMap;

use crate::stats::{Ratio, log_ratios, median, median_interval};
use chunkbench_model::axis::{Axis, Base};
use chunkbench_model::record::{Case, Phase, Run, Sample, Status};
use chunkbench_model::shape::join;

pub(crate) use tiers::LEVEL;
pub use tiers::MARGIN;
pub(crate) use time::Timing;
pub use time::{case_time, is_ranked};

/// A case, and the run that it belongs to.
#[derive(Clone, Copy, Debug)]
pub struct CaseRef<'a> {
    /// The run.
    pub run: &'a Run,
    /// The case's place in the run.
    pub index: usize,
    /// The case.
    pub case: &'a Case,
}

/// Every case of these runs, in order.
pub fn cases(runs: &[Run]) -> impl Iterator<Item = CaseRef<'_>> + Clone {
    runs.iter().flat_map(|run| run.cases.iter().enumerate().map(move |(index, case)| CaseRef { run, index, case }))
}

/// A case's status and its reason. One that the run never reached counts as skipped.
pub fn outcome(case: &Case) -> (Status, &str) {
    match case.status {
        Status::Ok if case.samples.is_empty() => (Status::Skipped, "the run ended before it was measured"),
        status => (status, &case.reason),
    }
}

/// One choice in a ranking.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    /// What sets it apart from the others, such as `zarr3 256x1024 zstd:3, read 1024x-1`.
    pub label: String,
    /// Its case, or in an overall ranking one case for each workload.
    pub cases: Vec<CaseRef<'a>>,
    /// The ranked times by round: of the confirming rounds if it has any, else of the screening.
    /// Overall, each is the weighted geometric mean across the workloads.
    pub times: Vec<(u32, f64)>,
    /// Their median in seconds.
    pub time: f64,
    /// The median's 95% interval, which needs 6 rounds.
    pub interval: Option<(f64, f64)>,
    /// Whether it was dropped after screening.
    pub screened_out: bool,
    /// Its tier, from 1. It has none if it has too few rounds to tell, or no paired ones.
    pub tier: Option<u32>,
    /// Whether it is the baseline.
    pub baseline: bool,
    /// The baseline's time over its own: above 1 is faster.
    pub speedup: Option<Ratio>,
    /// The times of the screening, which are all that pairs with a choice that was dropped.
    screening: Vec<(u32, f64)>,
}

impl<'a> Entry<'a> {
    /// Its first case, which has the layout and the role that all its cases share.
    pub fn case(&self) -> &'a Case {
        self.cases[0].case
    }

    /// The median of a figure over its samples, summed over its cases, if each case measured it.
    pub fn figure(&self, of: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        self.cases.iter().map(|at| median(at.case.samples.iter().filter_map(&of))).sum()
    }

    /// The logarithms of its time over another's, in each round in which both took turns.
    pub(crate) fn log_ratios_to(&self, other: &Self) -> Vec<f64> {
        let (a, b) = (self.cases[0].run, other.cases[0].run);
        if !std::ptr::eq(a, b) || a.unpaired {
            return Vec::new();
        }
        let logs = log_ratios(&self.times, &other.times);
        if logs.is_empty() { log_ratios(&self.screening, &other.screening) } else { logs }
    }

    /// Its time over another's, paired by round where both took turns in one run.
    pub fn ratio_to(&self, other: &Self) -> Option<Ratio> {
        Ratio::from_logs(&self.log_ratios_to(other)).or_else(|| Ratio::unpaired(&self.times, &other.times))
    }
}

/// The choices under one setting, best first.
#[derive(Clone, Debug)]
pub struct Ranking<'a> {
    /// The workload, or `None` for the overall ranking.
    pub workload: Option<&'a str>,
    /// The setting in words: `on s3://bench (simulated cloud link), native reader, 2 workers`.
    pub setting: String,
    /// The axes that count as choices here. All others are the same for every entry.
    pub choices: Vec<Axis>,
    /// Whether the ranked time is open plus read.
    pub includes_open: bool,
    /// Whether all entries took turns in one run.
    pub paired: bool,
    /// Confirmed entries by median, then those dropped after screening. It is never empty.
    pub entries: Vec<Entry<'a>>,
}

impl<'a> Ranking<'a> {
    /// The workload and the setting, as a heading.
    pub fn title(&self) -> String {
        format!("{} {}", self.workload.unwrap_or("overall"), self.setting).trim_end().to_owned()
    }

    /// The baseline's entry, if the baseline has numbers here.
    pub fn baseline(&self) -> Option<&Entry<'a>> {
        self.entries.iter().find(|entry| entry.baseline)
    }
}

/// Ranks all cases of these runs, against each run's own baseline.
pub fn rank(runs: &[Run]) -> Vec<Ranking<'_>> {
    rank_cases(cases(runs), None)
}

/// Ranks some cases, against `base` if it is given. For each setting there is a ranking for each
/// workload and then, if there are several, an overall one. Only cases that are ok take part.
pub fn rank_cases<'a>(cases: impl IntoIterator<Item = CaseRef<'a>>, base: Option<&Base>) -> Vec<Ranking<'a>> {
    let cases: Vec<CaseRef> = cases.into_iter().filter(|at| is_ranked(at.case)).collect();
    let saved = cases.iter().find_map(|at| at.run.baseline.parse::<Base>().ok());
    let context = Context::new(&cases, base.or(saved.as_ref()));
    let mut rankings = Vec::new();
    for setting in group(cases.iter().copied(), |at| (data_name(at.run), context.key(at.case, false))) {
        let workloads = group(setting.iter().copied(), |at| &at.case.workload);
        let single = |cases: &[CaseRef<'a>]| cases.iter().map(|&at| vec![at]).collect();
        rankings
            .extend(workloads.iter().filter_map(|cases| context.ranking(Some(&cases[0].case.workload), single(cases))));
        if workloads.len() > 1 {
            let mut choices = group(setting, |at| (std::ptr::from_ref(at.run), context.key(at.case, true)));
            choices.retain(|cases| cases.len() == workloads.len());
            rankings.extend(context.ranking(None, choices));
        }
    }
    rankings
}

/// Groups items by a key, in order of first appearance.
pub fn group<T, K: Eq + std::hash::Hash>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut places = HashMap::new();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

/// What tells one run's array from another's: `cells.h5ad X 700x765 float32`.
pub fn data_name(run: &Run) -> String {
    let data = &run.data;
    let file = data.input.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let parts = [file, &data.array, &data.generator, &join(&data.shape), &data.dtype];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// The run's label, or else its id.
pub fn run_name(run: &Run) -> &str {
    if run.label.is_empty() { &run.run_id } else { &run.label }
}

/// A case's value on an axis in words, or `None` where it says nothing.
pub fn describe(axis: Axis, case: &Case) -> Option<String> {
    let value = axis.of(case);
    let plural = if value == "1" { "" } else { "s" };
    Some(match axis {
        _ if value.is_empty() => return None,
        Axis::Network if !case.simulated() => "no simulated link".to_owned(),
        Axis::Network => format!("simulated {value} link"),
        Axis::Store if value == "." => "in the current folder".to_owned(),
        Axis::Store => format!("on {value}"),
        Axis::ReadChunks => format!("read {value}"),
        Axis::Workers => format!("{value} worker{plural}"),
        Axis::ThreadsPerWorker => format!("{value} thread{plural} each"),
        Axis::InFlight => format!("{value} in flight"),
        Axis::Cache => format!("{value} cache"),
        Axis::Reader => format!("{value} reader"),
        Axis::Workload => value.into_owned(),
        _ => format!("{} {value}", axis.name()),
    })
}

/// What all rankings of a set of cases share.
struct Context<'b> {
    base: Option<&'b Base>,
    choices: Vec<Axis>,
    varying: Vec<Axis>,
    several_arrays: bool,
    timing: Timing,
}

impl<'b> Context<'b> {
    fn new(cases: &[CaseRef], base: Option<&'b Base>) -> Self {
        let varying: Vec<Axis> =
            Axis::all().filter(|axis| axis.values(cases.iter().map(|at| at.case)).len() > 1).collect();
        let base = base.filter(|base| base.axis != Axis::Workload);
        let mut choices: Vec<Axis> = Axis::all().filter(|&axis| axis <= Axis::ReadChunks).collect();
        choices.extend(base.map(|base| base.axis).filter(|&axis| axis > Axis::ReadChunks));
        if !choices.iter().any(|axis| varying.contains(axis)) {
            choices.extend(Axis::all().filter(|axis| (Axis::Workers..=Axis::Reader).contains(axis)));
        }
        if choices.contains(&Axis::Reader) {
            // These apply to some readers only, and would part the readers again.
            choices.extend([Axis::ThreadsPerWorker, Axis::InFlight, Axis::Python]);
        }
        choices.sort();
        choices.dedup();
        let runs = group(cases, |at| std::ptr::from_ref(at.run));
        let timing = Timing::of(runs.iter().map(|cases| cases[0].run));
        let several_arrays = group(runs, |cases| data_name(cases[0].run)).len() > 1;
        Self { base, choices, varying, several_arrays, timing }
    }

    /// A case's values on the axes that are choices, or on those that are the setting.
    fn key<'a>(&self, case: &'a Case, choice: bool) -> Vec<Cow<'a, str>> {
        let axes = Axis::all().filter(|axis| *axis != Axis::Workload && self.choices.contains(axis) == choice);
        axes.map(|axis| axis.of(case)).collect()
    }

    fn setting(&self, CaseRef { run, case, .. }: CaseRef) -> String {
        let part = |axis: Axis, always: bool| {
            let varies = self.varying.contains(&axis);
            let shown = if self.choices.contains(&axis) { always && !varies } else { always || varies };
            describe(axis, case).filter(|_| shown)
        };
        let link = part(Axis::Network, true).filter(|_| case.simulated()).map(|link| format!("({link})"));
        let place: Vec<String> = [part(Axis::Store, true), link].into_iter().flatten().collect();
        let parts = [
            (!place.is_empty()).then(|| place.join(" ")),
            part(Axis::Reader, true),
            part(Axis::Python, false),
            part(Axis::Workers, true),
            part(Axis::ThreadsPerWorker, false),
            part(Axis::InFlight, false),
            part(Axis::Cache, case.cache == "cold"),
            self.several_arrays.then(|| data_name(run)),
        ];
        let text = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        if place.is_empty() && !text.is_empty() { format!("with {text}") } else { text }
    }

    fn label(&self, CaseRef { run, case, .. }: CaseRef, several_runs: bool) -> String {
        let axes = self.choices.iter().filter(|axis| !axis.is_layout() && self.varying.contains(axis));
        let mut parts = vec![case.layout.to_string()];
        parts.extend(axes.filter_map(|&axis| describe(axis, case)));
        parts.extend(several_runs.then(|| format!("run {}", run_name(run))));
        parts.join(", ")
    }

    fn ranking<'a>(&self, workload: Option<&'a str>, choices: Vec<Vec<CaseRef<'a>>>) -> Option<Ranking<'a>> {
        let first = *choices.first()?.first()?;
        let all = || choices.iter().flatten();
        let several_runs = all().any(|at| !std::ptr::eq(at.run, first.run));
        let includes_open = self.timing.includes_open(all().map(|at| at.case));
        let mut entries: Vec<Entry> = choices
            .into_iter()
            .filter_map(|cases| entry(self.label(cases[0], several_runs), cases, includes_open))
            .collect();

        // A run that ended while it was screening has dropped nothing.
        if entries.iter().all(|entry| entry.screened_out) {
            for entry in &mut entries {
                entry.screened_out = false;
            }
        }

        let is_current = |entry: &Entry| entry.case().current;
        let baseline = match self.base {
            Some(base) => {
                let held = || entries.iter().enumerate().filter(|(_, entry)| base.holds(entry.case()));
                held().find(|(_, entry)| is_current(entry)).or_else(|| held().next()).map(|(place, _)| place)
            }
            None => entries.iter().position(is_current).or((!entries.is_empty()).then_some(0)),
        };
        if let Some(place) = baseline {
            entries[place].baseline = true;
            let baseline = entries[place].clone();
            for entry in entries.iter_mut().filter(|entry| !entry.baseline) {
                entry.speedup = baseline.ratio_to(entry);
            }
        }

        entries.sort_by(|a, b| a.screened_out.cmp(&b.screened_out).then(a.time.total_cmp(&b.time)));
        let paired = !several_runs && !first.run.unpaired;
        if paired {
            tiers::assign(&mut entries);
        }
        let (setting, choices) = (self.setting(first), self.choices.clone());
        (!entries.is_empty()).then_some(Ranking { workload, setting, choices, includes_open, paired, entries })
    }
}

fn entry(label: String, cases: Vec<CaseRef>, includes_open: bool) -> Option<Entry> {
    let screening = times(&cases, Phase::Screen, includes_open);
    let confirmed = times(&cases, Phase::Confirm, includes_open);
    let screened_out = confirmed.is_empty();
    let times = if screened_out { screening.clone() } else { confirmed };
    let seconds = || times.iter().map(|&(_, time)| time);
    let (time, interval) = (median(seconds())?, median_interval(seconds()));
    Some(Entry {
        label,
        cases,
        times,
        time,
        interval,
        screened_out,
        tier: None,
        baseline: false,
        speedup: None,
        screening,
    })
}

/// The weighted geometric mean of the cases' times, in each round of a phase that all of them ran.
fn times(cases: &[CaseRef], phase: Phase, includes_open: bool) -> Vec<(u32, f64)> {
    let time = |sample: &Sample| time::seconds(sample, includes_open);
    let total: f64 = cases.iter().map(|at| at.case.weight_or_one()).sum();
    let mut factors: Vec<(u32, f64)> = Vec::new();
    for at in cases {
        let samples = at.case.samples.iter().filter(|sample| sample.phase == phase);
        factors.extend(samples.map(|sample| (sample.round, time(sample).powf(at.case.weight_or_one() / total))));
    }
    factors.sort_by_key(|&(round, _)| round);
    if cases.len() == 1 {
        return factors;
    }
    let rounds = factors.chunk_by(|a, b| a.0 == b.0).filter(|round| round.len() == cases.len());
    rounds.map(|round| (round[0].0, round.iter().map(|&(_, factor)| factor).product())).collect()
}

#[cfg(test)]
mod tests;
