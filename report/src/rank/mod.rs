//! Ranks cases by time. The terminal, the page, the history, `tune` and the regression gate all use
//! this one ranking.
//!
//! An *axis* is one respect in which cases differ, such as chunks or store. A ranking compares
//! *choices* (layouts and read chunks) under one *setting* (data, store, link, reader, workers,
//! ...), for one workload or overall. The axis of `--base` always counts as a choice. So do the
//! reader and its options, when there is only one layout.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. Each row of a ranking is an *entry*. The *baseline* is the entry that the others are
//! compared with. A *tier* is a group of entries whose times are not clearly different. *Screening*
//! is the first few rounds of a run, after which slow cases are dropped.
//!
//! `--base AXIS=VALUE`, such as `--base reader=h5py`, names the cases that serve as the baseline.
//! The *current layout* is the layout that the user's dataset already has. *Read chunks* are the
//! blocks in which a reader such as Dask asks for the array. A *link* is a simulated network
//! between the reader and the store, such as `--network cloud`. An *overall* ranking combines
//! several workloads by a weighted geometric mean. A *label* is a name with whatever sets it apart
//! from others of that name, such as `cells.h5ad X (seed 2)`.

mod alike;
mod entry;
mod tiers;
mod time;
mod words;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ptr;

use chunkbench_model::axis::{Axis, Baseline};
use chunkbench_model::record::{Case, Run, Status};

pub(crate) use alike::{Identity, Labels, label_arrays};
pub use entry::Entry;
pub(crate) use tiers::LEVEL;
pub use tiers::{MARGIN, rounds_for_tiers};
pub(crate) use time::Timing;
pub use time::{case_time, case_times, is_ranked};
pub use words::{array_name, data_name, describe, run_name};
pub(crate) use words::{describe_exactly, links_share_a_name, store_kind};

/// Makes [`Ranker::key`] use the axes that count as choices.
const CHOICE_AXES: bool = true;
/// Makes [`Ranker::key`] use the axes that make up the setting.
const SETTING_AXES: bool = false;

/// A case, and the run that it belongs to. Code passes the two together because the run holds the
/// facts about the data and the machine. A variable of this type is usually called `at`.
#[derive(Clone, Copy, Debug)]
pub struct CaseRef<'a> {
    /// The run.
    pub run: &'a Run,
    /// The case's index in the run's cases.
    pub index: usize,
    /// The case.
    pub case: &'a Case,
}

/// Returns every case of these runs, in order.
pub fn cases(runs: &[Run]) -> impl Iterator<Item = CaseRef<'_>> + Clone {
    runs.iter().flat_map(|run| {
        run.cases
            .iter()
            .enumerate()
            .map(move |(index, case)| CaseRef { run, index, case })
    })
}

/// Returns a case's status and the reason for it. A case that the run never reached counts as
/// skipped.
pub fn outcome(case: &Case) -> (Status, &str) {
    match case.status {
        Status::Ok if case.samples.is_empty() => {
            (Status::Skipped, "the run ended before it was measured")
        }
        status => (status, &case.reason),
    }
}

/// One table of results: the choices that were measured under one setting, best first.
#[derive(Clone, Debug)]
pub struct Ranking<'a> {
    /// The workload, or `None` for the overall ranking.
    pub workload: Option<&'a str>,
    /// The label of the workload, or in an overall ranking of each workload with its weight. Two
    /// rankings are comparable only if both `covers` and `data` are equal.
    pub covers: Vec<String>,
    /// Whether this is an overall ranking that leaves out workloads which some runs lack.
    pub partial: bool,
    /// The data's name, with whatever sets it apart from other data of that name.
    pub data: String,
    /// The setting in words: `on s3://bench (simulated cloud link), native reader, 2 workers`.
    pub setting: String,
    /// The axes that count as choices here. All others are the same for every entry.
    pub choices: Vec<Axis>,
    /// Whether each time is the time to open the array plus the time to read it.
    pub includes_open: bool,
    /// Whether all entries took turns in the rounds of one run. Only then can their times be
    /// compared round by round, and only then do they get tiers.
    pub paired: bool,
    /// The entries that passed screening, by median time, then those that were dropped. Never
    /// empty.
    pub entries: Vec<Entry<'a>>,
}

impl<'a> Ranking<'a> {
    /// Returns the workload with the settings that set it apart, or `overall`.
    pub fn name(&self) -> &str {
        if self.workload.is_some() {
            &self.covers[0]
        } else {
            "overall"
        }
    }

    /// Returns the workload and the setting, as a heading.
    pub fn title(&self) -> String {
        format!("{} {}", self.name(), self.setting)
            .trim_end()
            .to_owned()
    }

    /// Returns the entries of the first tier. With too few rounds for tiers, only the fastest
    /// entry.
    pub fn best(&self) -> impl Iterator<Item = &Entry<'a>> {
        let (fastest, others) = self.entries.split_at(1);
        let has_tiers = fastest[0].tier.is_some();
        let tied = others
            .iter()
            .filter(move |entry| has_tiers && entry.tier == Some(1));
        fastest.iter().chain(tied)
    }

    /// Returns the baseline's entry, or `None` if no entry of this ranking matches `--base`.
    pub fn baseline(&self) -> Option<&Entry<'a>> {
        self.entries.iter().find(|entry| entry.baseline)
    }
}

/// Ranks all cases of these runs. The first `--base` that a run saved, if any, picks the baseline.
pub fn rank(runs: &[Run]) -> Vec<Ranking<'_>> {
    rank_cases(cases(runs), None)
}

/// Ranks some cases, against `base` if it is given. For each setting there is a ranking for each
/// workload and then, if there are several, an overall one. Only cases that are ok take part.
pub fn rank_cases<'a>(
    cases: impl IntoIterator<Item = CaseRef<'a>>,
    base: Option<&Baseline>,
) -> Vec<Ranking<'a>> {
    rank_against(cases, base, None)
}

/// Like [`rank_cases`]. If `layout` is given, the baseline must have the layout of that name.
pub fn rank_against<'a>(
    cases: impl IntoIterator<Item = CaseRef<'a>>,
    base: Option<&Baseline>,
    layout: Option<&str>,
) -> Vec<Ranking<'a>> {
    let cases: Vec<CaseRef> = cases.into_iter().filter(|at| is_ranked(at.case)).collect();
    let saved_base = cases
        .iter()
        .find_map(|at| at.run.baseline.parse::<Baseline>().ok());
    let saved_base = saved_base.filter(|_| layout.is_none());
    let ranker = Ranker {
        base_layout: layout,
        ..Ranker::new(&cases, base.or(saved_base.as_ref()))
    };
    let mut rankings = Vec::new();
    let setting_key =
        |&at: &CaseRef<'a>| (ranker.labels.data(at), ranker.key(at.case, SETTING_AXES));
    for setting in group(cases, setting_key) {
        let workloads = group(setting.iter().copied(), |&at| ranker.labels.workload(at));
        for cases in &workloads {
            let covers = vec![ranker.labels.workload(cases[0]).to_owned()];
            // For a single workload, each choice consists of one case, with a weight of 1.
            let choices: Vec<_> = cases.iter().map(|&at| vec![(at, 1.0)]).collect();
            rankings.extend(ranker.ranking(Some(&cases[0].case.workload), covers, &choices));
        }
        if workloads.len() > 1 {
            rankings.extend(ranker.overall(&setting, &workloads));
        }
    }
    rankings
}

/// Groups items by a key, in order of first appearance.
pub fn group<T, K: Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut index_by_key = HashMap::new();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let index = *index_by_key.entry(key(&item)).or_insert(groups.len());
        if index == groups.len() {
            groups.push(Vec::new());
        }
        groups[index].push(item);
    }
    groups
}

/// Returns each item once, in order of first appearance.
pub fn distinct<T: Clone + Eq + std::hash::Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items
        .into_iter()
        .filter(|item| seen.insert(item.clone()))
        .collect()
}

/// Returns the runs that these cases belong to, each once.
pub(crate) fn runs_of<'a>(cases: &[CaseRef<'a>]) -> Vec<&'a Run> {
    group(cases, |at| ptr::from_ref(at.run))
        .iter()
        .map(|same| same[0].run)
        .collect()
}

/// Builds the rankings of one set of cases, and holds what those rankings share.
struct Ranker<'a, 'b> {
    /// The value of `--base`, which picks the baseline.
    base: Option<&'b Baseline>,
    /// The name of the layout that the baseline must have, if it is picked that way.
    base_layout: Option<&'b str>,
    /// The axes that count as choices. All others, except the workload, make up the setting.
    choices: Vec<Axis>,
    /// The axes on which the cases differ.
    varying: Vec<Axis>,
    /// Whether the cases read different data, so that a setting must name its data.
    several_arrays: bool,
    /// Whether a setting must give its link's figures, since the name stands for several links.
    links_share_a_name: bool,
    /// The labels that say which cases read the same data with the same workload.
    labels: Labels<'a>,
    /// The rule for whether opening the array counts towards the time.
    timing: Timing,
}

impl<'a, 'b> Ranker<'a, 'b> {
    /// Prepares to rank these cases: decides which axes count as choices, and labels the cases'
    /// data and workloads.
    fn new(cases: &[CaseRef<'a>], base: Option<&'b Baseline>) -> Self {
        let varying: Vec<Axis> = Axis::all()
            .filter(|axis| axis.values(cases.iter().map(|at| at.case)).len() > 1)
            .collect();
        // Each workload has its own ranking, so a workload cannot be the baseline within a ranking.
        let base = base.filter(|base| base.axis != Axis::Workload);
        // Axes are ordered: those of the layout, `ReadChunks`, those of the reader from `Workers`
        // to `Reader`, and then the store, the link and the workload.
        let mut choices: Vec<Axis> = Axis::all()
            .filter(|&axis| axis <= Axis::ReadChunks)
            .collect();
        if let Some(base) = base
            && base.axis > Axis::ReadChunks
        {
            choices.push(base.axis);
        }
        // If all cases are alike on the choices so far, rank the ways of reading instead.
        if !choices.iter().any(|axis| varying.contains(axis)) {
            choices
                .extend(Axis::all().filter(|axis| (Axis::Workers..=Axis::Reader).contains(axis)));
        }
        if choices.contains(&Axis::Reader) {
            // These apply to some readers only. As settings, they would put each reader in a
            // ranking of its own.
            choices.extend([Axis::ThreadsPerWorker, Axis::InFlight, Axis::Python]);
        }
        if choices.contains(&Axis::Store) || choices.contains(&Axis::Network) {
            // These apply to some stores only: a server has no page cache. As settings, they would
            // put a server and a folder in different rankings.
            let is_partial = |axis: &Axis| cases.iter().any(|at| axis.of(at.case).is_empty());
            choices.extend([Axis::Cache, Axis::InFlight].into_iter().filter(is_partial));
        }
        choices.sort();
        choices.dedup();
        let runs = runs_of(cases);
        let labels = Labels::of(runs.iter().copied());
        let timing = Timing::of(runs);
        let several_arrays = cases
            .iter()
            .any(|&at| labels.data(at) != labels.data(cases[0]));
        Self {
            base,
            base_layout: None,
            choices,
            varying,
            several_arrays,
            links_share_a_name: links_share_a_name(cases.iter().map(|at| at.case)),
            labels,
            timing,
        }
    }

    /// Returns a key for grouping cases. With [`CHOICE_AXES`], the key is the case's values on the
    /// choice axes, so cases of one entry have equal keys. With [`SETTING_AXES`], it is the values
    /// on the other axes except the workload, so cases of one setting have equal keys.
    fn key(&self, case: &'a Case, choice: bool) -> Vec<Cow<'a, str>> {
        let axes = Axis::all()
            .filter(|axis| *axis != Axis::Workload && self.choices.contains(axis) == choice);
        axes.map(|axis| axis.of(case)).collect()
    }

    /// Describes a case's setting, such as `on s3://bench, native reader, 2 workers`.
    fn setting(&self, at: CaseRef<'a>) -> String {
        let case = at.case;
        // A choice axis that varies is named in the entries' labels, and not here.
        let described = |axis: Axis| {
            if self.choices.contains(&axis) && self.varying.contains(&axis) {
                return None;
            }
            if self.links_share_a_name {
                describe_exactly(axis, case)
            } else {
                describe(axis, case)
            }
        };
        let if_varying = |axis: Axis| described(axis).filter(|_| self.varying.contains(&axis));
        let mut store_and_link = Vec::new();
        store_and_link.extend(described(Axis::Store));
        if case.simulated()
            && let Some(link) = described(Axis::Network)
        {
            store_and_link.push(format!("({link})"));
        }
        // A cold page cache is always worth naming, and a warm one only if the cases differ in
        // that.
        let cache = if case.cache == "cold" {
            described(Axis::Cache)
        } else {
            if_varying(Axis::Cache)
        };
        let parts = [
            (!store_and_link.is_empty()).then(|| store_and_link.join(" ")),
            described(Axis::Reader),
            if_varying(Axis::Python),
            described(Axis::Workers),
            if_varying(Axis::ThreadsPerWorker),
            if_varying(Axis::InFlight),
            cache,
            self.several_arrays.then(|| self.labels.data(at).to_owned()),
        ];
        let text = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        if store_and_link.is_empty() && !text.is_empty() {
            format!("with {text}")
        } else {
            text
        }
    }

    /// Describes a case's choice: its layout, and its value on each other choice axis that varies.
    ///
    /// The text labels an entry. If the ranking mixes `several_runs`, the text names the run too.
    fn label(&self, CaseRef { run, case, .. }: CaseRef, several_runs: bool) -> String {
        let axes = self
            .choices
            .iter()
            .filter(|axis| !axis.is_layout() && self.varying.contains(axis));
        let mut parts = vec![case.layout.to_string()];
        parts.extend(axes.filter_map(|&axis| describe(axis, case)));
        // Where only functions are compared, an entry is an environment.
        let has_one_layout = !self.varying.iter().any(|axis| axis.is_layout());
        if case.function().is_some() && has_one_layout && !case.python.is_empty() {
            parts[0] = format!("python {}", case.python);
            parts = distinct(parts);
        }
        if several_runs {
            parts.push(format!("run {}", run_name(run)));
        }
        parts.join(", ")
    }

    /// Returns the overall ranking of a setting's cases, on the workloads that all of their runs
    /// measured.
    ///
    /// `workloads` holds the same cases as `cases`, grouped by workload. A choice that lacks a
    /// shared workload is left out. Returns `None` if no choice is left.
    fn overall(
        &self,
        cases: &[CaseRef<'a>],
        workloads: &[Vec<CaseRef<'a>>],
    ) -> Option<Ranking<'a>> {
        let run_count = runs_of(cases).len();
        // The first run's weights hold for all, since means with different weights do not compare.
        let shared: Vec<(&str, f64)> = workloads
            .iter()
            .filter(|cases| runs_of(cases).len() == run_count)
            .map(|cases| {
                (
                    self.labels.workload(cases[0]),
                    cases[0].case.weight_or_one(),
                )
            })
            .collect();
        let weights: HashMap<&str, f64> = shared.iter().copied().collect();
        let weighted = cases
            .iter()
            .filter_map(|&at| Some((at, *weights.get(self.labels.workload(at))?)));
        let mut choices = group(weighted, |(at, _)| {
            (ptr::from_ref(at.run), self.key(at.case, CHOICE_AXES))
        });
        choices.retain(|cases| cases.len() == shared.len());
        // A weight is shown as in `sum_axis0@2`, unless it is 1.
        let covers = shared
            .iter()
            .map(|(name, weight)| match format!("@{weight}").as_str() {
                "@1" => (*name).to_owned(),
                weight => format!("{name}{weight}"),
            });
        Some(Ranking {
            partial: shared.len() < workloads.len(),
            ..self.ranking(None, covers.collect(), &choices)?
        })
    }

    /// Ranks choices, each of which has a case and a weight for each workload. Returns `None` if no
    /// choice has a time.
    ///
    /// This builds the entries, picks the baseline, works out each speed-up over the baseline,
    /// sorts the entries and assigns tiers. `workload` and `covers` become the [`Ranking`]'s
    /// fields.
    fn ranking(
        &self,
        workload: Option<&'a str>,
        covers: Vec<String>,
        choices: &[Vec<(CaseRef<'a>, f64)>],
    ) -> Option<Ranking<'a>> {
        let all = || choices.iter().flatten().map(|&(at, _)| at);
        let first = all().next()?;
        let several_runs = all().any(|at| !ptr::eq(at.run, first.run));
        let includes_open = self.timing.includes_open(all().map(|at| at.case));
        let mut entries: Vec<Entry> = choices
            .iter()
            .filter_map(|cases| {
                Entry::new(self.label(cases[0].0, several_runs), cases, includes_open)
            })
            .collect();
        if entries.is_empty() {
            return None;
        }

        // An entry counts as dropped if it has screening rounds only. If that is true of every
        // entry, the run ended during screening, and so dropped nothing.
        if entries.iter().all(|entry| entry.screened_out) {
            for entry in &mut entries {
                entry.screened_out = false;
            }
        }

        // Of the entries that `--base` allows, the baseline is the current layout, or else the
        // first.
        let is_allowed = |entry: &Entry| {
            let has_layout = |name: &str| entry.case().layout.to_string() == name;
            self.base.is_none_or(|base| base.holds(entry.case()))
                && self.base_layout.is_none_or(has_layout)
        };
        let baseline = entries
            .iter()
            .position(|entry| is_allowed(entry) && entry.case().current)
            .or_else(|| entries.iter().position(is_allowed));
        if let Some(place) = baseline {
            entries[place].baseline = true;
            let baseline = entries[place].clone();
            for entry in entries.iter_mut().filter(|entry| !entry.baseline) {
                entry.compare_with(&baseline, workload);
            }
        }

        entries.sort_by(|a, b| {
            a.screened_out
                .cmp(&b.screened_out)
                .then(a.time.total_cmp(&b.time))
        });
        let paired = !several_runs && !first.run.unpaired;
        if paired {
            tiers::assign(&mut entries);
        }
        Some(Ranking {
            workload,
            covers,
            partial: false,
            data: self.labels.data(first).to_owned(),
            setting: self.setting(first),
            choices: self.choices.clone(),
            includes_open,
            paired,
            entries,
        })
    }
}

#[cfg(test)]
mod tests;
