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
//!
//! A *workload* is a pattern of reads, such as `sum_axis0`. Its *settings* are the flags that
//! change what it reads, such as `--slice-obs 100`. A *traced* workload replays the reads that are
//! listed in a trace file.
//!
//! The work has three stages. [`Identity`] collects the facts about one array of one run.
//! [`label_arrays`] compares many identities, and gives each an [`ArrayLabels`]. [`Labels`] holds
//! the `ArrayLabels` of all arrays of some runs, and looks up those of a given case.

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
///
/// Identities are compared to tell whether two runs measured the same data. An identity holds no
/// timings, so a history can keep it in place of the whole run.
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
///
/// If the same workload with the same settings has different fingerprints in two runs, then the
/// data or the trace file changed between the runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Fingerprint {
    /// The flags that the workload depends on, such as `slice-obs 100`.
    settings: Vec<String>,
    /// Whether the selections come from a trace file, which may have changed and kept its name.
    traced: bool,
    /// The size in bytes of the values that the workload selects, if a case recorded it.
    selected_bytes: Option<u64>,
    /// A checksum of the values, or empty if none was computed.
    digest: String,
    /// The sum of all numbers in the workload's result, if a case recorded it. The sum is kept as
    /// the bits of an `f64`, since it may be NaN and JSON has no NaN.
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
        // A *scaled* case read only a part of what the workload selects, and its time was scaled
        // up. Its checksum and sum do not cover all the values, so it is left out.
        let complete_cases = || {
            cases
                .iter()
                .filter(|case| is_ranked(case) && case.basis != Basis::Scaled)
        };
        let sums = complete_cases()
            .filter_map(|case| Some((case.samples[0].answer_sum?, case.python.is_empty())));
        // Prefer a sum from one of our own readers, which is more precise than Python's.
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
    ///
    /// The best evidence that both have decides: the size of a trace's selections, then the
    /// checksums, then the sums. With no evidence, the values are taken to be the same.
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
            // A Python reader may add in float32, where a sum near zero is mostly rounding error.
            // Two such sums may differ for the same data, so trust the equal paths instead.
            return false;
        } else {
            PYTHON_TOLERANCE
        };
        // The tolerance is relative to the larger sum, and absolute if both sums are below 1.
        a.is_nan() != b.is_nan() || (a - b).abs() > tolerance * a.abs().max(b.abs()).max(1.0)
    }
}

/// The labels of ONE array in ONE run: a label for its data, and a label for each workload that
/// read it. [`Labels`] is a table of these, for all arrays of several runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct ArrayLabels {
    /// The label of the array's data, such as `cells.h5ad X 700x765 float32 (version 2)`.
    pub(crate) data: String,
    /// The label of each workload, by the workload's name. A label is the name, with any settings
    /// that differ between runs in brackets, such as `(slice-obs 100)`.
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

/// Returns the labels of each of `arrays`, in the same order. Arrays that hold the same data get
/// the same label, so a caller can tell which results are comparable by comparing labels.
///
/// An array's label is its name. If arrays of the same name hold different data, *qualifiers* in
/// brackets tell them apart: the seed of generated data, the part that was sampled, and the path or
/// version of a file whose values differ. A qualifier is added only where it is needed.
///
/// Each array's workloads are labelled too, by [`label_workloads`].
pub(crate) fn label_arrays(arrays: &[&Identity]) -> Vec<ArrayLabels> {
    let mut labels = vec![ArrayLabels::default(); arrays.len()];
    // Each group below is a list of indices into `arrays`. First group by name, then by seed and
    // sampled part, and last by the values that were read.
    for namesakes in group(0..arrays.len(), |&index| &arrays[index].name) {
        let first = arrays[namesakes[0]];
        let seeds_differ = namesakes
            .iter()
            .any(|&index| arrays[index].seed != first.seed);
        let parts_differ = namesakes
            .iter()
            .any(|&index| arrays[index].sampled != first.sampled);
        for same_source in group(namesakes, |&index| {
            (arrays[index].seed, &arrays[index].sampled)
        }) {
            let generated = arrays[same_source[0]].seed.is_some();
            // The seed already identifies generated data. A traced workload is no evidence about
            // the data either, since the trace file may be what changed.
            let versions = split_by_values(arrays, same_source, |_, fingerprint| {
                !generated && !fingerprint.traced
            });
            // If each version has a path of its own, the path names the version better than a
            // number does.
            let paths_differ =
                group(&versions, |version| &arrays[version[0]].input).len() == versions.len();
            for (version, number) in versions.iter().zip(1..) {
                let Identity {
                    name,
                    input,
                    sampled,
                    seed,
                    ..
                } = arrays[version[0]];
                let origin = if paths_differ {
                    format!("from {input}")
                } else {
                    format!("version {number}")
                };
                let mut qualifiers = Vec::new();
                if seeds_differ && let Some(seed) = seed {
                    qualifiers.push(format!("seed {seed}"));
                }
                if parts_differ && let Some(part) = sampled {
                    qualifiers.push(format!("sampled: {part}"));
                }
                if versions.len() > 1 {
                    qualifiers.push(origin);
                }
                let label = with_qualifiers(name, &qualifiers);
                for &index in version {
                    labels[index].data.clone_from(&label);
                }
                label_workloads(arrays, version, &mut labels);
            }
        }
    }
    labels
}

/// Labels the workloads of some arrays that hold the same data, and stores the results in `labels`.
/// `same_data` lists those arrays, as indices into both `arrays` and `labels`.
///
/// A workload's label is its name, followed by each setting whose value differs between the arrays'
/// runs, such as `(slice-obs 100)`. If a trace file changed between the runs, the label also gets a
/// version number. Runs that did different work under one workload name are thus never compared.
fn label_workloads(arrays: &[&Identity], same_data: &[usize], labels: &mut [ArrayLabels]) {
    let all_reads = same_data.iter().flat_map(|&index| {
        arrays[index]
            .reads
            .iter()
            .map(move |(workload, fingerprint)| (index, workload, fingerprint))
    });
    // Each pass handles one workload. `reads` has an item for each array that the workload read.
    for reads in group(all_reads, |&(_, workload, _)| workload) {
        let (_, workload, first_fingerprint) = reads[0];
        // One workload always lists its settings in the same order, so compare them by position.
        let differs = |setting: &usize| {
            reads.iter().any(|(.., fingerprint)| {
                fingerprint.settings.get(*setting) != first_fingerprint.settings.get(*setting)
            })
        };
        let differing_settings: Vec<usize> = (0..first_fingerprint.settings.len())
            .filter(differs)
            .collect();
        let array_indices = reads.iter().map(|&(index, ..)| index).collect();
        // The data is the same, so if a trace read other values, the trace file has changed.
        let versions = if first_fingerprint.traced {
            split_by_values(arrays, array_indices, |name, _| name == workload)
        } else {
            vec![array_indices]
        };
        for (version, number) in versions.iter().zip(1..) {
            for &index in version {
                let settings = differing_settings.iter().filter_map(|&setting| {
                    arrays[index].reads[workload].settings.get(setting).cloned()
                });
                let mut qualifiers: Vec<String> = settings.collect();
                if versions.len() > 1 {
                    qualifiers.push(format!("version {number}"));
                }
                labels[index]
                    .workloads
                    .insert(workload.clone(), with_qualifiers(workload, &qualifiers));
            }
        }
    }
}

/// Splits some arrays into groups that read the same values, so that each group is one version of a
/// file. Both `indices` and the returned groups are lists of indices into `arrays`.
///
/// Each array joins the first group whose fingerprints do not contradict its own, or else starts a
/// new group. `is_evidence` gets a workload's name and fingerprint, and says whether to use that
/// fingerprint.
fn split_by_values(
    arrays: &[&Identity],
    indices: Vec<usize>,
    is_evidence: impl Fn(&str, &Fingerprint) -> bool,
) -> Vec<Vec<usize>> {
    // A group is a map of evidence and a list of members. The map's key is a workload with its
    // settings. Its value is the best fingerprint so far, with the INPUT path that it came from.
    let mut groups: Vec<(HashMap<_, (&Fingerprint, &String)>, _)> = Vec::new();
    for index in indices {
        let input = &arrays[index].input;
        let reads = arrays[index]
            .reads
            .iter()
            .filter(|(workload, fingerprint)| is_evidence(workload, fingerprint));
        let reads: Vec<_> = reads
            .map(|(workload, fingerprint)| ((workload, &fingerprint.settings[..]), fingerprint))
            .collect();
        let matching_group = groups.iter().position(|(evidence, _)| {
            !reads.iter().any(|(key, fingerprint)| {
                evidence
                    .get(key)
                    .is_some_and(|(other, path)| fingerprint.differs_from(other, *path == input))
            })
        });
        let group_index = matching_group.unwrap_or(groups.len());
        if matching_group.is_none() {
            groups.push((HashMap::new(), Vec::new()));
        }
        let (evidence, members) = &mut groups[group_index];
        members.push(index);
        for (key, fingerprint) in reads {
            // A checksum is better evidence than a sum, and our own sum is better than Python's.
            let strength = |fingerprint: &Fingerprint| {
                (
                    !fingerprint.digest.is_empty(),
                    fingerprint.own_reader,
                    fingerprint.sum.is_some(),
                )
            };
            if evidence
                .get(&key)
                .is_none_or(|(other, _)| strength(fingerprint) > strength(other))
            {
                evidence.insert(key, (fingerprint, input));
            }
        }
    }
    groups.into_iter().map(|(_, members)| members).collect()
}

/// Builds a label: the name, followed by any qualifiers in brackets, such as `X (seed 2)`.
fn with_qualifiers(name: &str, qualifiers: &[String]) -> String {
    if qualifiers.is_empty() {
        name.to_owned()
    } else {
        format!("{name} ({})", qualifiers.join(", "))
    }
}

/// A table that holds an [`ArrayLabels`] for every array of some runs. Rankings and comparisons ask
/// the table for a case's data label and workload label, to decide which cases are comparable.
pub(crate) struct Labels<'a> {
    /// Each array's labels, by the run's address in memory and the array's path. The address only
    /// tells runs apart, and is never dereferenced.
    by_array: HashMap<(*const Run, &'a str), ArrayLabels>,
}

impl<'a> Labels<'a> {
    /// Labels the arrays and workloads of these runs.
    pub(crate) fn of(runs: impl IntoIterator<Item = &'a Run>) -> Self {
        // `Identity::of` lists a run's arrays in the same order as the inner loop below, so `keys`
        // and `identities` line up.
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
            by_array: keys.into_iter().zip(label_arrays(&identities)).collect(),
        }
    }

    /// Returns the labels of a case's array.
    fn array_labels(&self, at: CaseRef<'a>) -> &ArrayLabels {
        &self.by_array[&(ptr::from_ref(at.run), at.run.array_of(at.case))]
    }

    /// Returns the label of a case's data. The case must be of one of the runs.
    pub(crate) fn data(&self, at: CaseRef<'a>) -> &str {
        &self.array_labels(at).data
    }

    /// Returns the label of a case's workload.
    pub(crate) fn workload(&self, at: CaseRef<'a>) -> &str {
        self.array_labels(at).workload(&at.case.workload)
    }
}
