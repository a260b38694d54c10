//! The settings that readers share.

use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::Workload;
use chunkbench_storage::store::Access;

use crate::Stop;
use crate::user_files::UserFiles;

/// A Python environment.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Environment {
    pub(crate) name: String,
    pub(crate) origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Origin {
    /// An interpreter or a virtual environment's folder, or a program on PATH.
    Path(String),
    /// One that uv builds from requirements, with this version of Python if one is given.
    Requirements { packages: Vec<String>, python: Option<String> },
}

impl Default for Environment {
    fn default() -> Self {
        Self { name: "python3".into(), origin: Origin::Path("python3".into()) }
    }
}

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
