//! The settings that readers share.

use chunkbench_dataset::user_files::UserFiles;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::Workload;
use chunkbench_storage::store::Access;

use crate::Stop;

/// How Python readers run.
#[derive(Clone, Debug, Default)]
pub(crate) struct PythonSettings {
    pub(crate) count_requests: bool,
    /// Seconds that one sample may take.
    pub(crate) timeout: Option<f64>,
    pub(crate) scheduler: Option<String>,
    pub(crate) no_processes: bool,
    /// Bytes for each Dask worker, or for another reader's process. Zero is no limit.
    pub(crate) memory_limit: Option<u64>,
}

/// What a reader is told of a run when it starts.
#[derive(Clone, Default)]
pub(crate) struct ReaderContext {
    pub(crate) python: PythonSettings,
    /// The workloads that were given.
    pub(crate) workloads: Vec<Workload>,
    pub(crate) stores: Vec<StoreUrl>,
    /// Whether some case has a simulated link.
    pub(crate) simulated: bool,
    /// Whether the user gave `--in-flight`.
    pub(crate) in_flight_given: bool,
    pub(crate) access: Access,
    pub(crate) files: UserFiles,
    pub(crate) stop: Stop,
}

/// The `--scheduler` that stands for Dask's own threads, which is what a script without a client computes on.
pub(crate) const DASK_THREADS: &str = "threads";
