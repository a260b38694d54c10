//! Which case is compared with which.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::Pair;
use crate::rank::{CaseRef, cases, data_name, group, is_ranked};
use crate::summary::listed;
use chunkbench_model::axis::{Axis, Base};
use chunkbench_model::record::{Case, Run};
use chunkbench_model::store_url::StoreKind;
use chunkbench_model::{Error, Result};

type Key<'a> = Vec<Cow<'a, str>>;

/// The axes whose values, or whose defaults, change along with this one.
fn dependents(axis: Axis) -> &'static [Axis] {
    match axis {
        Axis::Format => &[Axis::Codec, Axis::Shards, Axis::Hdf5Page],
        Axis::Encoding => &[Axis::Chunks, Axis::SparseChunks, Axis::Shards],
        Axis::Chunks | Axis::SparseChunks => &[Axis::Shards],
        Axis::Reader => &[Axis::Python, Axis::InFlight, Axis::ThreadsPerWorker, Axis::Workers],
        Axis::Store | Axis::Network => &[Axis::Cache, Axis::InFlight],
        _ => &[],
    }
}

/// Whether two cases are versions of the same code, so that one which is skipped has lost something.
pub(super) fn is_same_work(base: &Base, old: &Case, new: &Case) -> bool {
    base.axis == Axis::Python || (base.axis == Axis::Reader && is_users(&old.reader) && is_users(&new.reader))
}

fn is_users(reader: &str) -> bool {
    reader.starts_with("python:")
}

/// Each case that has another value on the base's axis, with its counterpart in the base.
pub(super) fn within<'a>(run: &'a Run, base: &Base) -> Vec<Pair<'a>> {
    let key = |case: &'a Case, loosely: bool| -> Key<'a> {
        let counts = |axis: &Axis| *axis != base.axis && !(loosely && dependents(base.axis).contains(axis));
        Axis::all().filter(counts).map(|axis| axis.of(case)).collect()
    };
    let on_axis = cases(std::slice::from_ref(run)).filter(|at| !base.axis.of(at.case).is_empty());
    let (olds, news): (Vec<CaseRef>, Vec<CaseRef>) = on_axis.partition(|at| base.holds(at.case));
    let exact: HashMap<Key, CaseRef> = olds.iter().rev().map(|&old| (key(old.case, false), old)).collect();
    let mut pairs = Vec::new();
    for side in group(news, |at| base.axis.of(at.case)) {
        // Only a case that no other one matches exactly may be matched without its dependent axes.
        let taken: HashSet<Key> = side.iter().map(|new| key(new.case, false)).collect();
        let free = group(olds.iter().filter(|old| !taken.contains(&key(old.case, false))), |old| key(old.case, true));
        let loose: HashMap<Key, CaseRef> =
            free.iter().filter(|olds| olds.len() == 1).map(|olds| (key(olds[0].case, true), *olds[0])).collect();
        let partner =
            |new: &CaseRef<'a>| exact.get(&key(new.case, false)).or_else(|| loose.get(&key(new.case, true))).copied();
        pairs.extend(side.iter().map(|new| Pair { base: partner(new), new: Some(*new) }));
    }
    pairs
}

/// `disk`, `memory` or `s3`: what stays of a store when a run moves to another checkout or bucket.
pub(crate) fn store_kind(case: &Case) -> &'static str {
    match case.store.kind() {
        StoreKind::Memory => "memory",
        StoreKind::Remote(_) => "s3",
        StoreKind::Folder => "disk",
    }
}

/// The kind of a value that may change its name between two runs of one config.
fn kind(axis: Axis, case: &Case) -> Option<&'static str> {
    match axis {
        Axis::Store => Some(store_kind(case)),
        Axis::Workers | Axis::Python => Some("").filter(|_| !axis.of(case).is_empty()),
        Axis::Reader => Some("").filter(|_| is_users(&case.reader)),
        _ => None,
    }
}

/// For each kind of which either side has just one value, the base's value and the new one.
fn renamed<'a>(base: &[&'a Run], new: &[&'a Run]) -> Vec<(Axis, Cow<'a, str>, Cow<'a, str>)> {
    let mut renamed = Vec::new();
    for axis in Axis::all() {
        for wanted in ["", "disk", "s3"] {
            let values = |runs: &[&'a Run]| {
                axis.values(runs.iter().flat_map(|run| &run.cases).filter(|case| kind(axis, case) == Some(wanted)))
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

/// The runs of a history that stand for the base: the last commit's, from the same machine if it has any.
fn latest<'a>(base: &'a [Run], new: &[Run]) -> Vec<&'a Run> {
    fn prefer(runs: &mut Vec<&Run>, wanted: impl Fn(&Run) -> bool) {
        if runs.iter().any(|run| wanted(run)) {
            runs.retain(|run| wanted(run));
        }
    }
    let mut runs: Vec<&Run> = base.iter().collect();
    prefer(&mut runs, |run| !new.contains(run));
    prefer(&mut runs, |run| run.cases.iter().any(is_ranked));
    prefer(&mut runs, |run| new.iter().any(|new| data_name(new) == data_name(run)));
    prefer(&mut runs, |run| new.iter().any(|new| new.host.machine == run.host.machine));
    let commit = |run: &'a Run| run.git.as_ref().map(|git| &git.commit);
    let last = runs.last().and_then(|run| commit(run));
    runs.retain(|run| commit(run) == last);
    runs
}

/// The cases that are the same in both, then those of one side only; and warnings about what was
/// taken as the same. If a side measured a case twice, the later one counts.
pub(super) fn between<'a>(base: &'a [Run], new: &'a [Run]) -> Result<(Vec<Pair<'a>>, Vec<String>)> {
    let (base, new): (_, Vec<&Run>) = (latest(base, new), new.iter().collect());
    let renamed = renamed(&base, &new);
    let key = |(at, _): &(CaseRef<'a>, bool)| -> Key<'a> {
        let value = |axis: Axis| {
            let own = axis.of(at.case);
            renamed.iter().find(|(on, old, _)| *on == axis && *old == own).map_or(own, |(_, _, new)| new.clone())
        };
        Axis::all().map(value).chain([data_name(at.run).into()]).collect()
    };
    let side = |runs: &[&'a Run], is_new: bool| -> Vec<(CaseRef<'a>, bool)> {
        runs.iter().flat_map(|&run| cases(std::slice::from_ref(run))).map(|at| (at, is_new)).collect()
    };
    let pair = |same: Vec<(CaseRef<'a>, bool)>| {
        let last = |wanted: bool| same.iter().rfind(|(_, is_new)| *is_new == wanted).map(|&(at, _)| at);
        Pair { base: last(false), new: last(true) }
    };
    let pairs: Vec<Pair> = group([side(&base, false), side(&new, true)].concat(), key).into_iter().map(pair).collect();
    if !pairs.iter().any(|pair| pair.base.is_some() && pair.new.is_some()) {
        return Err(Error::invalid(format!("the two results have no case in common{}", difference(&base, &new)))
            .with_fix("measure both with the same config"));
    }
    let noticed = renamed.iter().filter(|(axis, ..)| *axis != Axis::Store);
    let warn = |(axis, old, new): &(Axis, Cow<str>, Cow<str>)| {
        format!("{} is {old} in the base and {new} in the new result, and they are compared all the same", axis.name())
    };
    Ok((pairs, noticed.map(warn).collect()))
}

/// The first respect in which two sides share nothing.
fn difference(base: &[&Run], new: &[&Run]) -> String {
    let values = |axis: Option<Axis>, runs: &[&Run]| -> Vec<String> {
        match axis {
            Some(axis) => {
                axis.values(runs.iter().flat_map(|run| &run.cases)).into_iter().map(Cow::into_owned).collect()
            }
            None => group(runs.iter().map(|run| data_name(run)), String::clone)
                .into_iter()
                .map(|same| same[0].clone())
                .collect(),
        }
    };
    let axes = Axis::all().filter(|&axis| axis != Axis::Store).chain([Axis::Store]);
    let apart = std::iter::once(None).chain(axes.map(Some)).find_map(|axis| {
        let (old, new) = (values(axis, base), values(axis, new));
        let disjoint = !old.is_empty() && !new.is_empty() && !old.iter().any(|value| new.contains(value));
        disjoint.then(|| {
            format!(": {} {} against {}", axis.map_or("the array is", Axis::name), listed(old, 3), listed(new, 3))
        })
    });
    apart.unwrap_or_default()
}
