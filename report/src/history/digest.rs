//! Reduces a run to the few numbers that a history needs. The samples are left out, so that years
//! of results fit in one page.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *history* follows each case across many runs.
//!
//! A *sample* is one timing of a case. The *figures* of a case are its time, requests, bytes read
//! and stored size.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::rank::{
    CaseRef, Entry, Identity, Timing, cases, describe_exactly, distinct, group, is_ranked, run_name,
};
use crate::summary::in_few_words;
use chunkbench_model::axis::{Axis, Baseline};
use chunkbench_model::random::digest;
use chunkbench_model::record::{Basis, Case, Run, State, Status};
use chunkbench_model::store_url::StoreUrl;

/// How `versions.py` ends the version of a package that was installed from a folder.
const FROM_FOLDER: &str = "(from a folder)";

/// What a history keeps of one run: where and when it ran, and the figures of each case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunSummary {
    /// The run's label, or else its id.
    pub run: String,
    /// The run's id.
    pub id: String,
    /// See [`Self::key`].
    pub key: String,
    /// Whether the run ended by itself, and its file is whole.
    pub(super) is_finished: bool,
    /// The machine's name, or empty.
    pub(super) machine: String,
    /// The commit's full hash, or empty.
    pub commit: String,
    /// The branch, or empty.
    pub branch: String,
    /// Whether tracked files differed from the commit.
    pub dirty: bool,
    /// The commit's day, or else the run's, in UTC. It is empty if neither is known.
    pub date: String,
    /// The sort key of [`Self::order`].
    pub(super) order: (i64, i64),
    /// The facts by which each of the run's arrays is recognised in other runs.
    pub(super) arrays: Vec<Identity>,
    /// A summary of each case that was measured or that failed. Skipped cases are left out.
    pub readings: Vec<CaseSummary>,
}

/// What a history keeps of one case in one run: the words by which the same case is recognised in
/// other runs, and the figures. A figure is `None` if it was not measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CaseSummary {
    /// The index of the case's array in the `arrays` of its [`RunSummary`].
    pub(super) array: usize,
    /// The workload's name, such as `sum_axis0`.
    pub(super) workload: String,
    /// The workload in words, such as `column sums`.
    pub read: String,
    /// The layout in words, such as `zarr3 256x1024 zstd:3`. It is empty in a run of functions.
    pub layout: String,
    /// The store, the reader and the reader's settings.
    pub setting: String,
    /// How the time was taken, if that was not the usual way, such as `sampled`.
    pub(super) marks: String,
    /// Whether the case failed, and so has no figures.
    pub failed: bool,
    /// Why it failed.
    pub reason: String,
    /// In a run of functions, the versions of the packages that were in use.
    pub(super) versions: BTreeMap<String, String>,
    /// Whether the case ran in the base environment of a gate, and none of its packages came from
    /// a folder. Equal versions then mean equal code.
    #[serde(default)]
    pub(super) is_pinned_base: bool,
    /// The median time in seconds.
    pub(super) time: Option<f64>,
    /// The 95% interval of `time`.
    pub interval: Option<(f64, f64)>,
    /// The median number of requests to the store.
    pub(super) requests: Option<f64>,
    /// The median number of bytes that those requests fetched.
    pub(super) bytes_read: Option<f64>,
    /// The size of the layout in the store.
    pub(super) stored_bytes: Option<f64>,
}

impl RunSummary {
    /// Returns the key that sorts runs in a history: two times in milliseconds. The first is the
    /// commit's date, or the run's start if there is no commit. The second is the run's start,
    /// which breaks ties.
    pub fn order(run: &Run) -> (i64, i64) {
        let (moment, start) = sort_time_and_start(run);
        let millis = |time: Option<Timestamp>| time.map_or(0, Timestamp::as_millisecond);
        (millis(moment), millis(start))
    }

    /// Returns the text by which a link names a run. Copies of one result may share its id, so the
    /// key also depends on where and when the run was made.
    pub fn key(run: &Run) -> String {
        let commit = run.git.as_ref().map_or("", |git| &git.commit);
        let origin = format!("{commit} {} {}", run.started_at, run.host.machine);
        format!("{}-{:04x}", run.run_id, digest(&origin) % (1 << 16))
    }

    /// Sums up a run, with the same numbers by which `report` ranks that run alone.
    pub fn of(run: &Run) -> Self {
        let timing = Timing::of([run]);
        let arrays = Identity::of(run);
        let is_of_functions = run.is_of_functions();
        let stores = distinct(run.cases.iter().map(|case| &case.store));
        let stores_by_kind = group(stores, |store| store_without_path(store));
        let summarize = |at @ CaseRef { case, .. }: CaseRef| {
            let includes_open = timing.includes_open(std::iter::once(case));
            let entry = Entry::of(at, includes_open).filter(|_| is_ranked(case));
            let entry = entry.as_ref();
            let failed = case.status == Status::Failed;
            if entry.is_none() && !failed {
                return None;
            }
            // A store's path often changes between runs, which would make one case look like two.
            // So the path is kept only if it is needed to tell two of this run's stores apart.
            let kind = store_without_path(&case.store);
            let is_only_one_of_kind = stores_by_kind
                .iter()
                .any(|stores| stores.len() == 1 && *stores[0] == case.store);
            let mut marks = Vec::new();
            if includes_open {
                marks.push("timed with opening");
            }
            if case.basis != Basis::Measured {
                marks.push(case.basis.name());
            }
            Some(CaseSummary {
                array: arrays
                    .iter()
                    .position(|known| known.array == run.array_of(case))
                    .unwrap_or_default(),
                workload: case.workload.clone(),
                read: in_few_words(run, case),
                layout: if is_of_functions {
                    String::new()
                } else {
                    case.layout.to_string()
                },
                setting: setting(
                    case,
                    if is_only_one_of_kind {
                        kind
                    } else {
                        case.store.as_str()
                    },
                ),
                marks: marks.join(", "),
                failed,
                reason: case.reason.clone(),
                versions: if is_of_functions {
                    case.versions.clone()
                } else {
                    BTreeMap::new()
                },
                is_pinned_base: is_of_functions && is_pinned_base(run, case),
                time: entry.map(|entry| entry.time),
                interval: entry.and_then(|entry| entry.interval),
                requests: entry.and_then(|entry| entry.count(|sample| sample.requests)),
                bytes_read: entry.and_then(|entry| entry.count(|sample| sample.bytes_read)),
                stored_bytes: entry.and(case.stored_bytes).map(|bytes| bytes as f64),
            })
        };
        let readings = cases(std::slice::from_ref(run))
            .filter_map(summarize)
            .collect();
        let git = run.git.clone().unwrap_or_default();
        Self {
            run: run_name(run).to_owned(),
            id: run.run_id.clone(),
            key: Self::key(run),
            is_finished: run.state == State::Complete && !run.truncated,
            machine: run.host.machine.clone(),
            commit: git.commit,
            branch: git.branch,
            dirty: git.dirty,
            // The first 10 characters of a timestamp are its day: `YYYY-MM-DD`.
            date: sort_time_and_start(run)
                .0
                .map(|moment| moment.to_string().chars().take(10).collect())
                .unwrap_or_default(),
            order: Self::order(run),
            arrays,
            readings,
        }
    }

    /// Returns the machine's name, or words that say that it has none.
    pub fn machine(&self) -> &str {
        if self.machine.is_empty() {
            "an unnamed machine"
        } else {
            &self.machine
        }
    }

    /// Returns the short hash of the run's commit, or else the run's name.
    pub fn name(&self) -> String {
        if self.commit.is_empty() {
            self.run.clone()
        } else {
            self.commit.chars().take(8).collect()
        }
    }
}

/// Returns whether a case ran in a gate's base environment, with packages whose versions identify
/// their code.
fn is_pinned_base(run: &Run, case: &Case) -> bool {
    let base = run.baseline.parse::<Baseline>();
    let is_base = base.is_ok_and(|base| base.axis == Axis::Python && base.holds(case));
    let mut versions = case.versions.values();
    is_base && !case.versions.is_empty() && !versions.any(|version| version.ends_with(FROM_FOLDER))
}

/// Returns two times of a run. The first places the run in a history: it is the commit's date, or
/// else the run's start. The second is the run's start. An unknown time is `None`.
fn sort_time_and_start(run: &Run) -> (Option<Timestamp>, Option<Timestamp>) {
    let start = run.started_at.parse().ok();
    let committed = run
        .git
        .as_ref()
        .and_then(|git| git.committed_at.parse().ok());
    (committed.or(start), start)
}

/// Names a store without its folder or prefix, which CI often makes anew for each run.
fn store_without_path(store: &StoreUrl) -> &str {
    match store.path() {
        Some(_) if !store.as_str().is_empty() => "a local folder",
        _ => store.origin().unwrap_or(store.as_str()),
    }
}

/// Describes how a case was read, such as `on memory, native reader`. Two times are compared only
/// if this text is equal. Default values are left out.
fn setting(case: &Case, store: &str) -> String {
    let axes = [
        Axis::Network,
        Axis::Reader,
        Axis::Python,
        Axis::ReadChunks,
        Axis::Workers,
        Axis::ThreadsPerWorker,
        Axis::InFlight,
        Axis::Cache,
    ];
    let is_default = |axis: &Axis| {
        matches!(
            (axis, &*axis.of(case)),
            (Axis::Network, "none") | (Axis::ReadChunks, "default") | (Axis::Cache, "warm")
        )
    };
    let mut parts = Vec::new();
    if !store.is_empty() {
        parts.push(format!("on {store}"));
    }
    parts.extend(
        axes.into_iter()
            .filter(|axis| !is_default(axis))
            .filter_map(|axis| describe_exactly(axis, case)),
    );
    parts.join(", ")
}
