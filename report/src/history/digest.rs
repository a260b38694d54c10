//! What a history keeps of a run: no samples, so that years of results fit in one page.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::rank::{CaseRef, Entry, Identity, Timing, cases, describe, group, is_ranked, run_name};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Basis, Case, Run, Status};
use chunkbench_model::store_url::StoreUrl;

/// One run in a history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    /// The run's label, or else its id.
    pub run: String,
    /// The run's id.
    pub id: String,
    pub(super) machine: String,
    /// The commit's full hash, or empty.
    pub commit: String,
    /// The branch, or empty.
    pub branch: String,
    /// Whether tracked files differed from the commit.
    pub dirty: bool,
    /// The commit's day, or else the run's, in UTC. It is empty if neither is known.
    pub date: String,
    /// That moment, and then the run's start, in milliseconds.
    pub(super) order: (i64, i64),
    pub(super) arrays: Vec<Identity>,
    /// The cases that ran.
    pub readings: Vec<Reading>,
}

/// One case in one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// Its array's place among the run's.
    pub(super) array: usize,
    pub(super) workload: String,
    pub(super) layout: String,
    /// The store, the reader and the reader's settings.
    pub(super) setting: String,
    /// How its time was taken, where that is not the usual way.
    pub(super) marks: String,
    /// Whether it failed, and so has no figures.
    pub failed: bool,
    pub(super) time: Option<f64>,
    /// The 95% interval of its time.
    pub interval: Option<(f64, f64)>,
    pub(super) requests: Option<f64>,
    pub(super) bytes_read: Option<f64>,
    pub(super) stored_bytes: Option<f64>,
}

impl Digest {
    /// Where a run stands in a history.
    pub fn order(run: &Run) -> (i64, i64) {
        let (moment, start) = moments(run);
        <[_; 2]>::from((moment, start))
            .map(|moment| moment.map_or(0, Timestamp::as_millisecond))
            .into()
    }

    /// The figures by which `report` ranks this run alone.
    pub fn of(run: &Run) -> Self {
        let (timing, arrays) = (Timing::of([run]), Identity::of(run));
        let stores = group(run.cases.iter().map(|case| &case.store), |&store| store);
        let stores = group(stores.iter().map(|same| same[0]), |store| place(store));
        let reading = |at @ CaseRef { case, .. }: CaseRef| {
            let includes_open = timing.includes_open(std::iter::once(case));
            let entry = Entry::of(at, includes_open).filter(|_| is_ranked(case));
            let (entry, failed) = (entry.as_ref(), case.status == Status::Failed);
            let kind = place(&case.store);
            let alone = stores
                .iter()
                .any(|stores| stores.len() == 1 && *stores[0] == case.store);
            (entry.is_some() || failed).then(|| Reading {
                array: arrays
                    .iter()
                    .position(|known| known.array == run.array_of(case))
                    .unwrap_or_default(),
                workload: case.workload.clone(),
                layout: case.layout.to_string(),
                setting: setting(case, if alone { kind } else { case.store.as_str() }),
                marks: marks(case, includes_open),
                failed,
                time: entry.map(|entry| entry.time),
                interval: entry.and_then(|entry| entry.interval),
                requests: entry.and_then(|entry| entry.count(|sample| sample.requests)),
                bytes_read: entry.and_then(|entry| entry.count(|sample| sample.bytes_read)),
                stored_bytes: entry.and(case.stored_bytes).map(|bytes| bytes as f64),
            })
        };
        let readings = cases(std::slice::from_ref(run))
            .filter_map(reading)
            .collect();
        let git = run.git.clone().unwrap_or_default();
        Self {
            run: run_name(run).to_owned(),
            id: run.run_id.clone(),
            machine: run.host.machine.clone(),
            commit: git.commit,
            branch: git.branch,
            dirty: git.dirty,
            date: moments(run)
                .0
                .map(|moment| moment.to_string().chars().take(10).collect())
                .unwrap_or_default(),
            order: Self::order(run),
            arrays,
            readings,
        }
    }

    /// The machine's name.
    pub fn machine(&self) -> &str {
        if self.machine.is_empty() {
            "an unnamed machine"
        } else {
            &self.machine
        }
    }

    /// The short hash of its commit, or else the run's name.
    pub fn name(&self) -> String {
        if self.commit.is_empty() {
            self.run.clone()
        } else {
            self.commit.chars().take(8).collect()
        }
    }
}

/// The commit's date or else the run's start, and the run's start.
fn moments(run: &Run) -> (Option<Timestamp>, Option<Timestamp>) {
    let start = run.started_at.parse().ok();
    (
        run.git
            .as_ref()
            .and_then(|git| git.committed_at.parse().ok())
            .or(start),
        start,
    )
}

/// A store without its folder or prefix, which CI often makes anew for each run.
fn place(store: &StoreUrl) -> &str {
    match store.path() {
        Some(_) if !store.as_str().is_empty() => "a local folder",
        _ => store.origin().unwrap_or(store.as_str()),
    }
}

/// All that must be equal, besides the data, the workload and the layout, for two times to be compared.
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
    let usual = |axis: &Axis| {
        matches!(
            (axis, &*axis.of(case)),
            (Axis::Network, "none") | (Axis::ReadChunks, "default") | (Axis::Cache, "warm")
        )
    };
    let mut parts: Vec<String> = (!store.is_empty())
        .then(|| format!("on {store}"))
        .into_iter()
        .collect();
    parts.extend(
        axes.into_iter()
            .filter(|axis| !usual(axis))
            .filter_map(|axis| describe(axis, case)),
    );
    parts.join(", ")
}

fn marks(case: &Case, includes_open: bool) -> String {
    let marks = [
        includes_open.then_some("timed with opening"),
        (case.basis != Basis::Measured).then(|| case.basis.name()),
    ];
    marks.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
