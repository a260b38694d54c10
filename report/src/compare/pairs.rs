//! Matches each new case with its counterpart in the base, for the regression gate.
//!
//! An *axis* is one respect in which cases differ, such as codec or reader. Within one run, the two
//! cases differ on the axis of `--base` only. Between two results, they agree on every axis.
//!
//! The *regression gate* (`chunkbench compare`) fails if a new case is worse than the same case in
//! the *base*, the version before the change. A *run* is one saved result. A *case* is an array's
//! layout with a store, a reader and a workload.
//!
//! `--base AXIS=VALUE`, such as `--base reader=h5py`, says which cases of one run are the base. A
//! *side* is the base or the new result. A *label* names an array or a workload, and two labels are
//! equal only if the data or the work is the same. `auto`, as in `--chunks auto`, lets the writing
//! library choose.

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
///
/// For example, HDF5 has no shards, so two cases that differ in format may have to differ in shards
/// too. [`within`] ignores these axes if it finds no exact match.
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
        // With `auto`, the library in each Python environment chooses its own chunks and shards.
        Axis::Python => &[Axis::Chunks, Axis::Shards],
        Axis::Store | Axis::Network => &[Axis::Cache, Axis::InFlight],
        _ => &[],
    }
}

/// Returns whether two cases of one run are two versions of the same code: two Python environments,
/// or two of the user's own reader functions. The new case should then run wherever the base case
/// does, so a skipped new case is a regression.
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

/// Pairs the cases of one run. A case that has the value of `--base` is a base case, and a case
/// with another value on that axis is a new case. Each new case gets one pair, whose `base` is
/// `None` if no base case matches.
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
    // In reverse, so that the first of several base cases with one key is the one that is kept.
    let exact: HashMap<_, CaseRef> = base_cases
        .iter()
        .rev()
        .map(|&old| (exact_key(old.case), old))
        .collect();
    let mut pairs = Vec::new();
    for side in group(new_cases, |at| base.axis.of(at.case)) {
        // Here `side` holds the new cases with one value on the axis. A base case that none of them
        // matches exactly may match loosely, ignoring the dependent axes. A loose match counts only
        // if a single base case fits.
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

/// Picks the runs to compare with, since the base file may hold many runs from many commits.
///
/// The runs are narrowed in steps, and a step that would leave none is skipped. Preferred are runs
/// that are no copy of a new run, that have measurements, that read the same data, and that ran on
/// the same machine. Of what remains, the runs with the same commit as the last run are returned.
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
    /// Each case with its counterpart. A case that only one side has is in a pair with `None`.
    pub(super) pairs: Vec<Pair<'a>>,
    /// New cases whose counterpart in the base read other data or had other workload settings, and
    /// so cannot be compared. Each comes with the difference in words.
    pub(super) unlike: Vec<(CaseRef<'a>, String)>,
    /// Warnings about values that were taken as the same although their names differ.
    pub(super) warnings: Vec<String>,
}

/// Matches the cases of two results. If a side measured a case twice, the later one counts.
///
/// Only the base runs that [`choose_base_runs`] picks are used. Values that were merely renamed,
/// and layouts that `auto` chose, match although they differ. Fails if no case matches at all.
pub(super) fn between<'a>(base: &'a [Run], new: &'a [Run]) -> Result<Pairing<'a>> {
    let labels = Labels::of(base.iter().chain(new));
    let base = choose_base_runs(base, new, &labels);
    let new: Vec<&Run> = new.iter().collect();
    let renamed = renamed(&base, &new);
    // A case's value on every axis, with each renamed value replaced by its new name.
    let axes = |at: CaseRef<'a>| -> Vec<Cow<'a, str>> {
        let value = |axis: Axis| {
            let value_in_case = axis.of(at.case);
            renamed
                .iter()
                .find(|(on, old, _)| *on == axis && *old == value_in_case)
                .map_or(value_in_case, |(_, _, new)| new.clone())
        };
        Axis::all().map(value).collect()
    };
    let [base, new] = [base, new].map(|runs| -> Vec<CaseRef<'a>> {
        runs.into_iter()
            .flat_map(|run| cases(std::slice::from_ref(run)))
            .collect()
    });
    let same_case_key = |at: CaseRef<'a>| (axes(at), labels.data(at), labels.workload(at));
    // Start with a half-filled pair for each case, and then merge the halves that have equal keys.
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
    // This key leaves out each layout axis for which the run's settings (`spec`) asked for `auto`.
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

    // A base case whose data or workload settings changed has no match so far. It must be reported
    // as not comparable, rather than as missing.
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
///
/// The new counterparts are removed from `pairs` too if they were measured. One that failed stays,
/// so that its failure is still reported.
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
    let workload_and_data = |at| format!("{} on {}", labels.workload(at), labels.data(at));
    let mut unlike = Vec::new();
    pairs.retain(|pair| {
        if let Some(old) = pair.base
            && pair.new.is_none()
            && let Some(&new) = added.get(&key(old))
        {
            let difference = format!(
                "the base has {}, and not {}",
                workload_and_data(old),
                workload_and_data(new)
            );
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

/// Joins two half-filled pairs, one from each side, if they are the only two with their `key`.
///
/// With `auto`, a library chooses the chunks or shards, and may choose differently in the two
/// results. The cases then differ in layout, but must still be compared, since the user asked to
/// measure the library's choice.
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
    // The store is tried last, since its path may differ without preventing a match.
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
