//! Decides which cases of several runs may be compared: those that read the same data, with the
//! same workload and the same workload settings.
//!
//! Each array and each workload gets a label, and two are comparable exactly if their labels are
//! equal. A label is the plain name, followed by whatever sets it apart from others of that name,
//! such as `cells.h5ad X (seed 2)`.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. INPUT is the dataset that the user gave to that run. A *version* is one content of a
//! file that changed but kept its name.

use std::collections::{BTreeMap, HashMap};
use std::ptr;

use serde::{Deserialize, Serialize};

use super::time::is_ranked;
use super::words::array_name;
use super::{CaseRef, group};
use chunkbench_model::record::{Basis, Case, Run};
use chunkbench_model::workload::Workload;

/// The relative difference allowed between two sums of the same values, if our own readers
/// computed both. They add in float64.
const OWN_TOLERANCE: f64 = 1e-6;
/// The relative difference allowed if a Python reader computed either sum, perhaps in float32.
const PYTHON_TOLERANCE: f64 = 1e-4;

/// The facts that identify one array of a run, and the values that its workloads read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// The array's path in INPUT.
    pub(crate) array: String,
    /// The array's name for people, such as `cells.h5ad X 700x765 float32`.
    name: String,
    /// The path or URL of INPUT.
    input: String,
    /// A description of the part that was measured, if it was not the whole array.
    sampled: Option<String>,
    /// The seed, if the data was generated.
    seed: Option<u64>,
    /// The fingerprint of each workload, by the workload's name.
    reads: BTreeMap<String, Fingerprint>,
}

/// A fingerprint of the values that one workload read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Fingerprint {
    /// The flags that the workload depends on, such as `slice-obs 100`.
    settings: Vec<String>,
    /// Whether the selections come from a trace file, which may have changed and kept its name.
    traced: bool,
    /// The size of the selected values.
    selected_bytes: Option<u64>,
    /// A checksum of the values, or empty if none was computed.
    digest: String,
    /// The sum of the workload's answer, as the bits of an `f64`, since JSON has no NaN.
    sum: Option<u64>,
    /// Whether one of our own readers computed `sum`, rather than a Python library.
    own_reader: bool,
}

impl Identity {
    /// Returns the identity of each array of a run, in order of first appearance.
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
                    .map(|cases| (cases[0].workload.clone(), Fingerprint::of(run, cases)))
                    .collect(),
            }
        };
        group(&run.cases, |&case| run.array_of(case))
            .into_iter()
            .map(of_array)
            .collect()
    }
}

impl Fingerprint {
    /// Builds the fingerprint from a run's cases of one workload on one array.
    fn of(run: &Run, cases: &[&Case]) -> Self {
        let workload = cases[0].workload.parse::<Workload>().ok();
        let settings = workload
            .iter()
            .flat_map(|workload| workload.settings(&run.data.shape, &run.params));
        // A scaled case read only a part of what the workload selects.
        let complete_cases = || {
            cases
                .iter()
                .filter(|case| is_ranked(case) && case.basis != Basis::Scaled)
        };
        let sums = complete_cases()
            .filter_map(|case| Some((case.samples[0].answer_sum?, case.python.is_empty())));
        let sum = sums.max_by_key(|&(_, own_reader)| own_reader);
        Self {
            settings: settings
                .map(|(flag, value)| format!("{flag} {value}"))
                .collect(),
            traced: matches!(workload, Some(Workload::Trace(_))),
            selected_bytes: cases.iter().find_map(|case| case.selected_bytes),
            digest: complete_cases()
                .map(|case| &case.digest)
                .find(|digest| !digest.is_empty())
                .cloned()
                .unwrap_or_default(),
            sum: sum.map(|(sum, _)| sum.to_bits()),
            own_reader: sum.is_some_and(|(_, own_reader)| own_reader),
        }
    }

    /// Returns whether the two fingerprints prove that different values were read. `same_path` says
    /// whether both runs had the same INPUT path.
    fn differs_from(&self, other: &Self, same_path: bool) -> bool {
        if self.traced
            && let (Some(a), Some(b)) = (self.selected_bytes, other.selected_bytes)
            && a != b
        {
            return true;
        }
        if !self.digest.is_empty() && !other.digest.is_empty() {
            return self.digest != other.digest;
        }
        let (Some(a), Some(b)) = (self.sum, other.sum) else {
            return false;
        };
        let a = f64::from_bits(a);
        let b = f64::from_bits(b);
        let tolerance = if self.own_reader && other.own_reader {
            OWN_TOLERANCE
        } else if same_path {
            // In float32, a sum near zero is mostly rounding error. That is weaker evidence than an
            // equal path.
            return false;
        } else {
            PYTHON_TOLERANCE
        };
        a.is_nan() != b.is_nan() || (a - b).abs() > tolerance * a.abs().max(b.abs()).max(1.0)
    }
}

/// The labels of one array in one run.
#[derive(Clone, Debug, Default)]
pub(crate) struct ArrayLabels {
    /// The label of the array's data.
    pub(crate) data: String,
    /// The label of each workload, by the workload's name.
    workloads: HashMap<String, String>,
}

impl ArrayLabels {
    /// Returns the label of a workload, or its plain name if it has none.
    pub(crate) fn workload<'n>(&'n self, workload: &'n str) -> &'n str {
        self.workloads
            .get(workload)
            .map_or(workload, String::as_str)
    }
}

/// Labels each of these arrays. Arrays of the same name are told apart by seed, then by the sampled
/// part, and then by the values that were read.
pub(crate) fn names(all: &[&Identity]) -> Vec<ArrayLabels> {
    let mut names = vec![ArrayLabels::default(); all.len()];
    for namesakes in group(0..all.len(), |&at| &all[at].name) {
        let first = all[namesakes[0]];
        let seeds_differ = namesakes.iter().any(|&at| all[at].seed != first.seed);
        let parts_differ = namesakes.iter().any(|&at| all[at].sampled != first.sampled);
        for same in group(namesakes, |&at| (all[at].seed, &all[at].sampled)) {
            let generated = all[same[0]].seed.is_some();
            let versions = split_by_values(all, same, |_, fingerprint| {
                !generated && !fingerprint.traced
            });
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
                let mut marks = Vec::new();
                if seeds_differ && let Some(seed) = seed {
                    marks.push(format!("seed {seed}"));
                }
                if parts_differ && let Some(part) = sampled {
                    marks.push(format!("sampled: {part}"));
                }
                if versions.len() > 1 {
                    marks.push(origin);
                }
                let label = marked(name, &marks);
                for &at in version {
                    names[at].data.clone_from(&label);
                }
                name_workloads(all, version, &mut names);
            }
        }
    }
    names
}

/// Labels the workloads of the arrays at the indices `places` of `all`, which hold the same data.
fn name_workloads(all: &[&Identity], places: &[usize], names: &mut [ArrayLabels]) {
    let reads = places.iter().flat_map(|&at| {
        all[at]
            .reads
            .iter()
            .map(move |(workload, fingerprint)| (at, workload, fingerprint))
    });
    for reads in group(reads, |&(_, workload, _)| workload) {
        let (_, workload, first) = reads[0];
        let differs = |place: &usize| {
            reads.iter().any(|(.., fingerprint)| {
                fingerprint.settings.get(*place) != first.settings.get(*place)
            })
        };
        let differing: Vec<usize> = (0..first.settings.len()).filter(differs).collect();
        let places = reads.iter().map(|&(at, ..)| at).collect();
        let versions = if first.traced {
            split_by_values(all, places, |name, _| name == workload)
        } else {
            vec![places]
        };
        for (version, number) in versions.iter().zip(1..) {
            for &at in version {
                let settings = differing
                    .iter()
                    .filter_map(|&place| all[at].reads[workload].settings.get(place).cloned());
                let mut marks: Vec<String> = settings.collect();
                if versions.len() > 1 {
                    marks.push(format!("version {number}"));
                }
                names[at]
                    .workloads
                    .insert(workload.clone(), marked(workload, &marks));
            }
        }
    }
}

/// Splits the arrays at the indices `places` of `all` into groups that read the same values. Only
/// the workloads for which `is_evidence` is true serve as evidence.
fn split_by_values(
    all: &[&Identity],
    places: Vec<usize>,
    is_evidence: impl Fn(&str, &Fingerprint) -> bool,
) -> Vec<Vec<usize>> {
    // A group is a map of evidence and a list of members. The map's key is a workload with its
    // settings. Its value is the best fingerprint so far, with the INPUT path that it came from.
    let mut groups: Vec<(HashMap<_, (&Fingerprint, &String)>, _)> = Vec::new();
    for at in places {
        let input = &all[at].input;
        let reads = all[at]
            .reads
            .iter()
            .filter(|(workload, fingerprint)| is_evidence(workload, fingerprint));
        let reads: Vec<_> = reads
            .map(|(workload, fingerprint)| ((workload, &fingerprint.settings[..]), fingerprint))
            .collect();
        let fitting = groups.iter().position(|(seen, _)| {
            !reads.iter().any(|(key, fingerprint)| {
                seen.get(key)
                    .is_some_and(|(other, path)| fingerprint.differs_from(other, *path == input))
            })
        });
        let place = fitting.unwrap_or(groups.len());
        if fitting.is_none() {
            groups.push((HashMap::new(), Vec::new()));
        }
        let (seen, members) = &mut groups[place];
        members.push(at);
        for (key, fingerprint) in reads {
            // A checksum is better evidence than a sum, and our own sum is better than Python's.
            let strength = |fingerprint: &Fingerprint| {
                (
                    !fingerprint.digest.is_empty(),
                    fingerprint.own_reader,
                    fingerprint.sum.is_some(),
                )
            };
            if seen
                .get(&key)
                .is_none_or(|(other, _)| strength(fingerprint) > strength(other))
            {
                seen.insert(key, (fingerprint, input));
            }
        }
    }
    groups.into_iter().map(|(_, members)| members).collect()
}

/// Returns the name, followed by the marks in brackets if there are any.
fn marked(name: &str, marks: &[String]) -> String {
    if marks.is_empty() {
        name.to_owned()
    } else {
        format!("{name} ({})", marks.join(", "))
    }
}

/// Looks up the data label and the workload label of any case of some runs.
pub(crate) struct Labels<'a> {
    /// The labels, by the run's address and the array's path.
    names: HashMap<(*const Run, &'a str), ArrayLabels>,
}

impl<'a> Labels<'a> {
    /// Labels the arrays and workloads of these runs.
    pub(crate) fn of(runs: impl IntoIterator<Item = &'a Run>) -> Self {
        let mut keys = Vec::new();
        let mut identities = Vec::new();
        for run in runs {
            for cases in group(&run.cases, |&case| run.array_of(case)) {
                keys.push((ptr::from_ref(run), run.array_of(cases[0])));
            }
            identities.extend(Identity::of(run));
        }
        let identities: Vec<&Identity> = identities.iter().collect();
        Self {
            names: keys.into_iter().zip(names(&identities)).collect(),
        }
    }

    /// Returns the labels of a case's array.
    fn names(&self, at: CaseRef<'a>) -> &ArrayLabels {
        &self.names[&(ptr::from_ref(at.run), at.run.array_of(at.case))]
    }

    /// Returns the label of a case's data. The case must be of one of the runs.
    pub(crate) fn data(&self, at: CaseRef<'a>) -> &str {
        &self.names(at).data
    }

    /// Returns the label of a case's workload.
    pub(crate) fn workload(&self, at: CaseRef<'a>) -> &str {
        self.names(at).workload(&at.case.workload)
    }
}
