//! Which cases may be compared: those with the same data, and the same workload with the same settings.
//!
//! Each array and each workload gets a label that is equal exactly where they are alike. It is the
//! plain name, followed by whatever sets it apart from others of that name.

use std::collections::{BTreeMap, HashMap};
use std::ptr;

use serde::{Deserialize, Serialize};

use super::time::is_ranked;
use super::words::array_name;
use super::{CaseRef, group};
use chunkbench_model::record::{Basis, Case, Run};
use chunkbench_model::workload::Workload;

/// How far apart two sums of the same values may lie, as a share: if our own readers made both, who
/// add in float64, and otherwise.
const OWN_TOLERANCE: f64 = 1e-6;
const PYTHON_TOLERANCE: f64 = 1e-4;

/// All that a run shows about which array it read, and how.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// The array's path in INPUT.
    pub(crate) array: String,
    name: String,
    input: String,
    sampled: Option<String>,
    /// The seed, if the data was generated.
    seed: Option<u64>,
    reads: BTreeMap<String, Read>,
}

/// What one workload read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Read {
    /// The settings that it depends on, such as `slice-obs 100`.
    settings: Vec<String>,
    /// Whether its selections come from a file, which may have changed and kept its name.
    traced: bool,
    selected_bytes: Option<u64>,
    digest: String,
    /// The bits of its answer's sum, since JSON has no NaN.
    sum: Option<u64>,
    own_reader: bool,
}

impl Identity {
    /// One for each array of a run.
    pub(crate) fn of(run: &Run) -> Vec<Self> {
        let of_array = |cases: Vec<&Case>| {
            let array = run.array_of(cases[0]);
            let workloads = group(cases, |&case| &case.workload);
            Self {
                array: array.to_owned(),
                name: array_name(run, array),
                input: run.data.input.clone(),
                sampled: run.data.sampled.clone(),
                seed: (!run.data.generator.is_empty()).then_some(run.params.seed),
                reads: workloads
                    .iter()
                    .map(|cases| (cases[0].workload.clone(), Read::of(run, cases)))
                    .collect(),
            }
        };
        group(&run.cases, |&case| run.array_of(case))
            .into_iter()
            .map(of_array)
            .collect()
    }
}

impl Read {
    fn of(run: &Run, cases: &[&Case]) -> Self {
        let workload = cases[0].workload.parse::<Workload>().ok();
        let settings = workload
            .iter()
            .flat_map(|workload| workload.settings(&run.data.shape, &run.params));
        // A scaled case read only a part of what the workload selects.
        let whole = || {
            cases
                .iter()
                .filter(|case| is_ranked(case) && case.basis != Basis::Scaled)
        };
        let sums =
            whole().filter_map(|case| Some((case.samples[0].answer_sum?, case.python.is_empty())));
        let sum = sums.max_by_key(|&(_, own_reader)| own_reader);
        Self {
            settings: settings
                .map(|(flag, value)| format!("{flag} {value}"))
                .collect(),
            traced: matches!(workload, Some(Workload::Trace(_))),
            selected_bytes: cases.iter().find_map(|case| case.selected_bytes),
            digest: whole()
                .map(|case| &case.digest)
                .find(|digest| !digest.is_empty())
                .cloned()
                .unwrap_or_default(),
            sum: sum.map(|(sum, _)| sum.to_bits()),
            own_reader: sum.is_some_and(|(_, own_reader)| own_reader),
        }
    }

    /// Whether another run of the same workload shows that it read other values.
    fn differs_from(&self, other: &Self, same_path: bool) -> bool {
        if self.traced
            && self
                .selected_bytes
                .zip(other.selected_bytes)
                .is_some_and(|(a, b)| a != b)
        {
            return true;
        }
        if !self.digest.is_empty() && !other.digest.is_empty() {
            return self.digest != other.digest;
        }
        let Some((a, b)) = self
            .sum
            .map(f64::from_bits)
            .zip(other.sum.map(f64::from_bits))
        else {
            return false;
        };
        let tolerance = match (self.own_reader && other.own_reader, same_path) {
            (true, _) => OWN_TOLERANCE,
            (false, false) => PYTHON_TOLERANCE,
            // In float32, a sum near zero is mostly rounding, which is too little against an equal path.
            (false, true) => return false,
        };
        a.is_nan() != b.is_nan() || (a - b).abs() > tolerance * a.abs().max(b.abs()).max(1.0)
    }
}

/// The labels of one array in one run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Names {
    pub(crate) data: String,
    workloads: HashMap<String, String>,
}

impl Names {
    pub(crate) fn workload<'n>(&'n self, workload: &'n str) -> &'n str {
        self.workloads
            .get(workload)
            .map_or(workload, String::as_str)
    }
}

/// The labels for each of these arrays.
pub(crate) fn names(all: &[&Identity]) -> Vec<Names> {
    let mut names = vec![Names::default(); all.len()];
    for namesakes in group(0..all.len(), |&at| &all[at].name) {
        let first = all[namesakes[0]];
        let seeds_differ = namesakes.iter().any(|&at| all[at].seed != first.seed);
        let parts_differ = namesakes.iter().any(|&at| all[at].sampled != first.sampled);
        for same in group(namesakes, |&at| (all[at].seed, &all[at].sampled)) {
            let generated = all[same[0]].seed.is_some();
            let versions = by_values(all, same, |_, read| !generated && !read.traced);
            let paths_differ =
                group(&versions, |version| &all[version[0]].input).len() == versions.len();
            for (version, number) in versions.iter().zip(1..) {
                let Identity {
                    name,
                    input,
                    sampled,
                    seed,
                    ..
                } = all[version[0]];
                let origin = if paths_differ {
                    format!("from {input}")
                } else {
                    format!("version {number}")
                };
                let marks = [
                    seed.filter(|_| seeds_differ)
                        .map(|seed| format!("seed {seed}")),
                    sampled
                        .as_ref()
                        .filter(|_| parts_differ)
                        .map(|part| format!("sampled: {part}")),
                    (versions.len() > 1).then_some(origin),
                ];
                let label = marked(name, marks.into_iter().flatten());
                for &at in version {
                    names[at].data.clone_from(&label);
                }
                name_workloads(all, version, &mut names);
            }
        }
    }
    names
}

/// Labels the workloads of the arrays at these places, which hold the same data.
fn name_workloads(all: &[&Identity], places: &[usize], names: &mut [Names]) {
    let reads = places.iter().flat_map(|&at| {
        all[at]
            .reads
            .iter()
            .map(move |(workload, read)| (at, workload, read))
    });
    for reads in group(reads, |&(_, workload, _)| workload) {
        let (_, workload, first) = reads[0];
        let differs = |place: &usize| {
            reads
                .iter()
                .any(|(.., read)| read.settings.get(*place) != first.settings.get(*place))
        };
        let differing: Vec<usize> = (0..first.settings.len()).filter(differs).collect();
        let places = reads.iter().map(|&(at, ..)| at).collect();
        let versions = if first.traced {
            by_values(all, places, |name, _| name == workload)
        } else {
            vec![places]
        };
        for (version, number) in versions.iter().zip(1..) {
            for &at in version {
                let settings = differing
                    .iter()
                    .filter_map(|&place| all[at].reads[workload].settings.get(place).cloned());
                let marks =
                    settings.chain((versions.len() > 1).then(|| format!("version {number}")));
                names[at]
                    .workloads
                    .insert(workload.clone(), marked(workload, marks));
            }
        }
    }
}

/// Parts the arrays at these places where the workloads that `counts` picks read different values.
fn by_values(
    all: &[&Identity],
    places: Vec<usize>,
    counts: impl Fn(&str, &Read) -> bool,
) -> Vec<Vec<usize>> {
    /// For each workload with its settings: what a group's members read, and from which path.
    type Seen<'i> = HashMap<(&'i String, &'i [String]), (&'i Read, &'i String)>;
    let mut groups: Vec<(Seen, Vec<usize>)> = Vec::new();
    for at in places {
        let input = &all[at].input;
        let reads = all[at]
            .reads
            .iter()
            .filter(|(workload, read)| counts(workload, read));
        let reads: Vec<_> = reads
            .map(|(workload, read)| ((workload, &read.settings[..]), read))
            .collect();
        let fitting = groups.iter().position(|(seen, _)| {
            !reads.iter().any(|(key, read)| {
                seen.get(key)
                    .is_some_and(|(other, path)| read.differs_from(other, *path == input))
            })
        });
        let place = fitting.unwrap_or(groups.len());
        groups.resize_with(groups.len().max(place + 1), Default::default);
        let (seen, members) = &mut groups[place];
        members.push(at);
        for (key, read) in reads {
            let strength =
                |read: &Read| (!read.digest.is_empty(), read.own_reader, read.sum.is_some());
            if seen
                .get(&key)
                .is_none_or(|(other, _)| strength(read) > strength(other))
            {
                seen.insert(key, (read, input));
            }
        }
    }
    groups.into_iter().map(|(_, members)| members).collect()
}

fn marked(name: &str, marks: impl Iterator<Item = String>) -> String {
    let marks: Vec<String> = marks.collect();
    if marks.is_empty() {
        name.to_owned()
    } else {
        format!("{name} ({})", marks.join(", "))
    }
}

/// The labels of every case of some runs.
pub(crate) struct Labels<'a> {
    names: HashMap<(*const Run, &'a str), Names>,
}

impl<'a> Labels<'a> {
    pub(crate) fn of(runs: impl IntoIterator<Item = &'a Run>) -> Self {
        let (mut keys, mut identities) = (Vec::new(), Vec::new());
        for run in runs {
            let arrays = group(&run.cases, |&case| run.array_of(case));
            keys.extend(
                arrays
                    .iter()
                    .map(|cases| (ptr::from_ref(run), run.array_of(cases[0]))),
            );
            identities.extend(Identity::of(run));
        }
        Self {
            names: keys
                .into_iter()
                .zip(names(&identities.iter().collect::<Vec<_>>()))
                .collect(),
        }
    }

    fn names(&self, at: CaseRef<'a>) -> &Names {
        &self.names[&(ptr::from_ref(at.run), at.run.array_of(at.case))]
    }

    /// The label of a case's data. The case must be of one of the runs.
    pub(crate) fn data(&self, at: CaseRef<'a>) -> &str {
        &self.names(at).data
    }

    /// The label of a case's workload.
    pub(crate) fn workload(&self, at: CaseRef<'a>) -> &str {
        self.names(at).workload(&at.case.workload)
    }
}
