//! Matches each new case with its counterpart in the base, for the regression gate.
//!
//! An *axis* is one respect in which cases differ, such as codec or reader. Within one run, the two
//! cases differ on the axis of `--base` only. Between two results, they agree on every axis.
//!
//! The *regression gate* (`chunkbench compare`) fails if a new case is worse than the same case in
//! the *base*, the version before the change. A *run* is one saved result. A *case* is an array's
//! layout with a store, a reader and a workload.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;

use serde_json::Value;

use super::Pair;
use crate::import::same_run;
use crate::rank::{CaseRef, Labels, cases, data_name, distinct, group, is_ranked, store_kind};
use crate::summary::listed;
use chunkbench_model::axis::{Axis, Baseline};
use chunkbench_model::record::{Case, Run};
use chunkbench_model::{Error, Result};

/// Returns the axes whose values, or whose defaults, change along with this one.
fn dependents(axis: Axis) -> &'static [Axis] {
    match axis {
        Axis::Format => &[Axis::Codec, Axis::Shards, Axis::Hdf5Page],
        Axis::Encoding => &[Axis::Chunks, Axis::SparseChunks, Axis::Shards],
        Axis::Chunks | Axis::SparseChunks => &[Axis::Shards],
        Axis::Reader => &[
            Axis::Python,
            Axis::InFlight,
            Axis::ThreadsPerWorker,
            Axis::Workers,
        ],
        // `auto` is what each environment's own library chooses.
        Axis::Python => &[Axis::Chunks, Axis::Shards],
        Axis::Store | Axis::Network => &[Axis::Cache, Axis::InFlight],
        _ => &[],
    }
}

/// Returns whether two cases are versions of the same code, so that skipping the new one is a
/// regression.
pub(super) fn is_same_work(base: &Baseline, old: &Case, new: &Case) -> bool {
    base.axis == Axis::Python
        || (base.axis == Axis::Reader
            && is_user_function(&old.reader)
            && is_user_function(&new.reader))
}

/// Returns whether a reader is the user's own Python function.
fn is_user_function(reader: &str) -> bool {
    reader.starts_with("python:")
}

/// Pairs each case of a run that lacks the value of `--base` with its counterpart that has it.
pub(super) fn within<'a>(run: &'a Run, base: &Baseline) -> Vec<Pair<'a>> {
    let key = |case: &'a Case, ignored: &[Axis]| -> Vec<Cow<'a, str>> {
        let must_match = |axis: &Axis| *axis != base.axis && !ignored.contains(axis);
        Axis::all()
            .filter(must_match)
            .map(|axis| axis.of(case))
            .chain([run.array_of(case).into()])
            .collect()
    };
    let exact_key = |case: &'a Case| key(case, &[]);
    let loose_key = |case: &'a Case| key(case, dependents(base.axis));
    let with_value =
        cases(std::slice::from_ref(run)).filter(|at| !base.axis.of(at.case).is_empty());
    let (base_cases, new_cases): (Vec<CaseRef>, Vec<CaseRef>) =
        with_value.partition(|at| base.holds(at.case));
    let exact: HashMap<_, CaseRef> = base_cases
        .iter()
        .rev()
        .map(|&old| (exact_key(old.case), old))
        .collect();
    let mut pairs = Vec::new();
    for side in group(new_cases, |at| base.axis.of(at.case)) {
        // A base case with no exact match may still match loosely, ignoring the dependent axes.
        let exact_keys: HashSet<_> = side.iter().map(|new| exact_key(new.case)).collect();
        let unmatched = group(
            base_cases
                .iter()
                .filter(|old| !exact_keys.contains(&exact_key(old.case))),
            |old| loose_key(old.case),
        );
        let loose: HashMap<_, CaseRef> = unmatched
            .iter()
            .filter(|base_cases| base_cases.len() == 1)
            .map(|base_cases| (loose_key(base_cases[0].case), *base_cases[0]))
            .collect();
        let partner = |new: &CaseRef<'a>| {
            exact
                .get(&exact_key(new.case))
                .or_else(|| loose.get(&loose_key(new.case)))
                .copied()
        };
        pairs.extend(side.iter().map(|new| Pair {
            base: partner(new),
            new: Some(*new),
        }));
    }
    pairs
}

/// Returns the kind of a case's value, for values whose names may change between two runs of one
/// config. A store's path may change, for example, while its kind stays `disk`. Workers, Python
/// environments and the user's own readers each have only one kind, which is the empty string.
/// Returns `None` for a value that must match by name.
fn kind(axis: Axis, case: &Case) -> Option<&str> {
    match axis {
        Axis::Store => Some(store_kind(case)),
        Axis::Workers | Axis::Python if !axis.of(case).is_empty() => Some(""),
        Axis::Reader if is_user_function(&case.reader) => Some(""),
        _ => None,
    }
}

/// Finds the values that only changed their names, such as a store that moved to another folder. A
/// value counts as renamed if each side has exactly one value of its kind. Returns the axis, the
/// base's value and the new value.
fn renamed<'a>(base: &[&'a Run], new: &[&'a Run]) -> Vec<(Axis, Cow<'a, str>, Cow<'a, str>)> {
    let mut renamed = Vec::new();
    for axis in Axis::all() {
        let kinds = base
            .iter()
            .flat_map(|run| &run.cases)
            .filter_map(|case| kind(axis, case));
        for wanted in kinds.collect::<BTreeSet<_>>() {
            let values = |runs: &[&'a Run]| {
                axis.values(
                    runs.iter()
                        .flat_map(|run| &run.cases)
                        .filter(|case| kind(axis, case) == Some(wanted)),
                )
            };
            if let ([old], [new]) = (&values(base)[..], &values(new)[..])
                && old != new
            {
                renamed.push((axis, old.clone(), new.clone()));
            }
        }
    }
    renamed
}

/// Picks the runs of a history that serve as the base: the last commit's, from the same machine if
/// there are any.
fn choose_base_runs<'a>(base: &'a [Run], new: &'a [Run], labels: &Labels<'a>) -> Vec<&'a Run> {
    /// Keeps only the wanted runs, unless there are none.
    fn prefer<'a>(runs: &mut Vec<&'a Run>, wanted: impl Fn(&'a Run) -> bool) {
        if runs.iter().any(|run| wanted(run)) {
            runs.retain(|run| wanted(run));
        }
    }
    let mut runs: Vec<&Run> = base.iter().collect();
    prefer(&mut runs, |run| !new.iter().any(|new| same_run(new, run)));
    prefer(&mut runs, |run| run.cases.iter().any(is_ranked));
    let data: HashSet<&str> = cases(new).map(|at| labels.data(at)).collect();
    prefer(&mut runs, |run| {
        cases(std::slice::from_ref(run)).any(|at| data.contains(labels.data(at)))
    });
    prefer(&mut runs, |run| {
        new.iter().any(|new| new.host.machine == run.host.machine)
    });
    let commit = |run: &'a Run| run.git.as_ref().map(|git| &git.commit);
    let last = runs.last().and_then(|run| commit(run));
    runs.retain(|run| commit(run) == last);
    runs
}

/// The cases of two results, matched up.
pub(super) struct Pairing<'a> {
    /// The cases that are the same in both, and those of one side only.
    pub(super) pairs: Vec<Pair<'a>>,
    /// New cases that the base has on other data or with other settings, and how they differ.
    pub(super) unlike: Vec<(CaseRef<'a>, String)>,
    /// Warnings about values that were taken as the same although their names differ.
    pub(super) warnings: Vec<String>,
}

/// Matches the cases of two results. If a side measured a case twice, the later one counts.
pub(super) fn between<'a>(base: &'a [Run], new: &'a [Run]) -> Result<Pairing<'a>> {
    let labels = Labels::of(base.iter().chain(new));
    let base = choose_base_runs(base, new, &labels);
    let new: Vec<&Run> = new.iter().collect();
    let renamed = renamed(&base, &new);
    let axes = |at: CaseRef<'a>| -> Vec<Cow<'a, str>> {
        let value = |axis: Axis| {
            let own = axis.of(at.case);
            renamed
                .iter()
                .find(|(on, old, _)| *on == axis && *old == own)
                .map_or(own, |(_, _, new)| new.clone())
        };
        Axis::all().map(value).collect()
    };
    let [base, new] = [base, new].map(|runs| -> Vec<CaseRef<'a>> {
        runs.into_iter()
            .flat_map(|run| cases(std::slice::from_ref(run)))
            .collect()
    });
    let same_case_key = |at: CaseRef<'a>| (axes(at), labels.data(at), labels.workload(at));
    let mut sides = Vec::new();
    sides.extend(base.iter().map(|&at| Pair {
        base: Some(at),
        new: None,
    }));
    sides.extend(new.iter().map(|&at| Pair {
        base: None,
        new: Some(at),
    }));
    let mut pairs = Vec::new();
    for same in group(sides, |side| side.base.or(side.new).map(same_case_key)) {
        pairs.push(Pair {
            base: same.iter().rev().find_map(|side| side.base),
            new: same.iter().rev().find_map(|side| side.new),
        });
    }
    pair_auto_layouts(&mut pairs, |at| {
        let is_auto = |axis: Axis| {
            at.run
                .spec
                .get(axis.name())
                .and_then(Value::as_array)
                .is_some_and(|given| given.contains(&"auto".into()))
        };
        let others = Axis::all()
            .zip(axes(at))
            .filter(|&(axis, _)| !(axis.is_layout() && is_auto(axis)));
        (
            others.collect::<Vec<_>>(),
            labels.data(at),
            labels.workload(at),
        )
    });
    if !pairs
        .iter()
        .any(|pair| pair.base.is_some() && pair.new.is_some())
    {
        let difference = difference(&base, &new, &labels);
        return Err(Error::invalid(format!(
            "the two results have no case in common{difference}"
        ))
        .with_fix("measure both with the same config and data"));
    }

    // A case whose data or settings changed did not go missing.
    let unlike = take_unlike(&mut pairs, &labels, |at| {
        (axes(at), data_name(at.run), at.run.array_of(at.case))
    });
    let worth_warning = renamed.iter().filter(|(axis, ..)| *axis != Axis::Store);
    let warn = |(axis, old, new): &(Axis, Cow<str>, Cow<str>)| {
        format!(
            "{} is {old} in the base and {new} in the new result, and they are compared all the same",
            axis.name()
        )
    };
    Ok(Pairing {
        pairs,
        unlike,
        warnings: worth_warning.map(warn).collect(),
    })
}

/// Removes the base's cases that reappear under the same `key`, but on other data or with other
/// workload settings. Returns their new counterparts, each with the difference in words.
fn take_unlike<'a, K: Eq + Hash>(
    pairs: &mut Vec<Pair<'a>>,
    labels: &Labels<'a>,
    key: impl Fn(CaseRef<'a>) -> K,
) -> Vec<(CaseRef<'a>, String)> {
    let added = pairs
        .iter()
        .filter(|pair| pair.base.is_none())
        .filter_map(|pair| pair.new);
    let added: HashMap<K, CaseRef> = added.map(|at| (key(at), at)).collect();
    let what = |at| format!("{} on {}", labels.workload(at), labels.data(at));
    let mut unlike = Vec::new();
    pairs.retain(|pair| {
        if let Some(old) = pair.base
            && pair.new.is_none()
            && let Some(&new) = added.get(&key(old))
        {
            let difference = format!("the base has {}, and not {}", what(old), what(new));
            unlike.push((new, difference));
            return false;
        }
        true
    });
    let reported: HashSet<_> = unlike
        .iter()
        .map(|(at, _)| std::ptr::from_ref(at.case))
        .collect();
    let is_reported =
        |at: CaseRef| is_ranked(at.case) && reported.contains(&std::ptr::from_ref(at.case));
    pairs.retain(|pair| !pair.new.is_some_and(is_reported));
    unlike
}

/// Pairs a case that only the base has with the one new case that has the same key. A library's own
/// choice of chunks or shards may change between two results, and `auto` is there to measure that.
fn pair_auto_layouts<'a, K: Eq + Hash>(pairs: &mut Vec<Pair<'a>>, key: impl Fn(CaseRef<'a>) -> K) {
    let unpaired = pairs
        .iter()
        .enumerate()
        .filter_map(|(place, pair)| Some((place, pair.base.xor(pair.new)?)));
    for same in group(unpaired.collect::<Vec<_>>(), |&(_, at)| key(at)) {
        if let [(old, _), (new, _)] = same[..]
            && pairs[old].base.is_some()
            && pairs[new].new.is_some()
        {
            pairs[old].new = pairs[new].new.take();
        }
    }
    pairs.retain(|pair| pair.base.or(pair.new).is_some());
}

/// Explains why two results have no case in common, for the end of an error message. The text names
/// the array, or the first axis on which the sides share no value. It is empty if there is no such
/// axis.
fn difference<'a>(base: &[CaseRef<'a>], new: &[CaseRef<'a>], labels: &Labels<'a>) -> String {
    let values = |axis: Option<Axis>, cases: &[CaseRef<'a>]| -> Vec<String> {
        let value = |&at: &CaseRef<'a>| match axis {
            None => labels.data(at).to_owned(),
            Some(Axis::Workload) => labels.workload(at).to_owned(),
            Some(axis) => axis.of(at.case).into_owned(),
        };
        distinct(cases.iter().map(value).filter(|value| !value.is_empty()))
    };
    let axes = Axis::all()
        .filter(|&axis| axis != Axis::Store)
        .chain([Axis::Store]);
    // `None` stands for the array itself.
    for axis in std::iter::once(None).chain(axes.map(Some)) {
        let old = values(axis, base);
        let new = values(axis, new);
        if !old.is_empty() && !new.is_empty() && !old.iter().any(|value| new.contains(value)) {
            let name = axis.map_or("the array is", Axis::name);
            return format!(": {name} {} against {}", listed(old, 3), listed(new, 3));
        }
    }
    String::new()
}
