//! The settings that a reader is given when it starts. They apply to all *samples* of a run, each
//! of which is one timing of a workload.
//!
//! A *reader* is a library whose reading is timed, such as h5py, or our own code, `native`. The
//! *gateway* is our HTTP server on loopback. Python reads a store through the gateway when its
//! requests must be counted or delayed, or when it cannot reach the store by itself. A *link* is a
//! simulated network between the reader and the store, such as `--network cloud`.

use chunkbench_dataset::user_files::UserFiles;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::Workload;
use chunkbench_storage::store::Access;

use crate::Stop;

/// How Python readers run.
#[derive(Clone, Debug, Default)]
pub(crate) struct PythonSettings {
    /// Whether Python reads through our HTTP gateway, which counts its requests.
    pub(crate) count_requests: bool,
    /// Seconds that one sample may take.
    pub(crate) timeout: Option<f64>,
    /// The address of the user's Dask scheduler, or [`DASK_THREADS`]. With `None` we start a
    /// cluster.
    pub(crate) scheduler: Option<String>,
    /// Whether the workers of the Dask cluster that we start are threads, rather than processes.
    pub(crate) no_processes: bool,
    /// The most bytes of memory for each Dask worker, or for another reader's process. Zero means
    /// no limit.
    pub(crate) memory_limit: Option<u64>,
}

/// The settings of a whole run that a reader gets when it starts. From them a Python reader learns,
/// before the first sample, which packages and credentials it will need.
#[derive(Clone, Default)]
pub(crate) struct ReaderContext {
    pub(crate) python: PythonSettings,
    /// The workloads that were given.
    pub(crate) workloads: Vec<Workload>,
    /// Every store that the run reads from.
    pub(crate) stores: Vec<StoreUrl>,
    /// Whether `--network` puts a simulated network link in front of some store.
    pub(crate) simulated: bool,
    /// Whether the user gave `--in-flight`.
    pub(crate) in_flight_given: bool,
    /// How to authenticate to remote stores.
    pub(crate) access: Access,
    /// Finds the files that the user named, such as Python scripts.
    pub(crate) files: UserFiles,
    /// The request to end the run early, as Ctrl-C makes it.
    pub(crate) stop: Stop,
}

/// The value of `--scheduler` that stands for Dask's threaded scheduler. A script uses that one if
/// it creates no `Client`.
pub(crate) const DASK_THREADS: &str = "threads";
