//! What a history keeps of a run: no samples, so that years of results fit in one page.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::rank::{data_name, describe, group, rank, run_name};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Basis, Case, Run, Status};
use chunkbench_model::store_url::StoreUrl;

/// One run in a history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    /// The run's label, or else its id.
    pub run: String,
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
    /// The cases that ran.
    pub readings: Vec<Reading>,
}

/// One case in one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub(super) name: String,
    pub(super) setting: String,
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
        <[_; 2]>::from((moment, start)).map(|moment| moment.map_or(0, Timestamp::as_millisecond)).into()
    }

    /// The figures by which `report` ranks this run alone.
    pub fn of(run: &Run) -> Self {
        let rankings = rank(std::slice::from_ref(run));
        let entries = rankings.iter().filter(|ranking| ranking.workload.is_some()).flat_map(|ranking| &ranking.entries);
        let entries: HashMap<usize, _> = entries.map(|entry| (entry.cases[0].index, entry)).collect();
        let stores = group(run.cases.iter().map(|case| &case.store), |&store| store);
        let stores = group(stores.iter().map(|same| same[0]), |store| place(store));
        let (data, paged) = (data_name(run), Axis::Hdf5Page.values(&run.cases).len() > 1);
        let reading = |(index, case): (usize, &Case)| {
            let (entry, failed) = (entries.get(&index), case.status == Status::Failed);
            let kind = place(&case.store);
            let alone = stores.iter().any(|stores| stores.len() == 1 && *stores[0] == case.store);
            (entry.is_some() || failed).then(|| Reading {
                name: format!("{}, {}", case.workload, case.layout),
                setting: setting(case, if alone { kind } else { case.store.as_str() }, &data, paged),
                failed,
                time: entry.map(|entry| entry.time),
                interval: entry.and_then(|entry| entry.interval),
                requests: entry.and_then(|entry| entry.figure(|sample| sample.requests.map(|n| n as f64))),
                bytes_read: entry.and_then(|entry| entry.figure(|sample| sample.bytes_read.map(|n| n as f64))),
                stored_bytes: entry.and(case.stored_bytes).map(|bytes| bytes as f64),
            })
        };
        let git = run.git.clone().unwrap_or_default();
        Self {
            run: run_name(run).to_owned(),
            machine: run.host.machine.clone(),
            commit: git.commit,
            branch: git.branch,
            dirty: git.dirty,
            date: moments(run).0.map(|moment| moment.to_string().chars().take(10).collect()).unwrap_or_default(),
            order: Self::order(run),
            readings: run.cases.iter().enumerate().filter_map(reading).collect(),
        }
    }

    /// The machine's name.
    pub fn machine(&self) -> &str {
        if self.machine.is_empty() { "an unnamed machine" } else { &self.machine }
    }

    /// The short hash of its commit, or else the run's name.
    pub fn name(&self) -> String {
        if self.commit.is_empty() { self.run.clone() } else { self.commit.chars().take(8).collect() }
    }
}

/// The commit's date or else the run's start, and the run's start.
fn moments(run: &Run) -> (Option<Timestamp>, Option<Timestamp>) {
    let start = run.started_at.parse().ok();
    (run.git.as_ref().and_then(|git| git.committed_at.parse().ok()).or(start), start)
}

/// A store without its folder or prefix, which CI often makes anew for each run.
fn place(store: &StoreUrl) -> &str {
    match store.path() {
        Some(_) if !store.as_str().is_empty() => "a local folder",
        _ => store.origin().unwrap_or(store.as_str()),
    }
}

/// All that must be equal, besides the workload and the layout, for two times to be compared.
fn setting(case: &Case, store: &str, data: &str, paged: bool) -> String {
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
    let mut parts: Vec<String> = (!store.is_empty()).then(|| format!("on {store}")).into_iter().collect();
    parts.extend(axes.into_iter().filter(|axis| !usual(axis)).filter_map(|axis| describe(axis, case)));
    parts.extend((!data.is_empty()).then(|| data.to_owned()));
    parts.extend((paged || case.is_remote()).then(|| "timed with opening".to_owned()));
    parts.extend((case.basis != Basis::Measured).then(|| case.basis.name().to_owned()));
    parts.join(", ")
}

/// Whether two runs are one, even if one of them went through a CSV.
pub fn same_run(a: &Run, b: &Run) -> bool {
    fn times(run: &Run) -> impl Iterator<Item = u64> {
        run.cases.iter().flat_map(|case| &case.samples).map(|sample| sample.elapsed_s.to_bits())
    }
    let commits = a.git.as_ref().zip(b.git.as_ref()).is_none_or(|(a, b)| a.commit == b.commit);
    let machines = [&a.host.machine, &b.host.machine];
    let machines = machines[0] == machines[1] || machines.iter().any(|name| name.is_empty());
    (&a.run_id, &a.started_at, &a.label) == (&b.run_id, &b.started_at, &b.label)
        && commits
        && machines
        && times(a).eq(times(b))
}
