//! The values that pass between us and a worker. `protocol.py` is the other half.

use std::collections::BTreeMap;

use chunkbench_model::format::FormatName;
use chunkbench_model::shape::Dims;
use chunkbench_model::workload::Job;
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request<'a> {
    /// Which of these modules are installed? Nothing is imported.
    Survey { modules: &'a [&'a str] },
    /// Import these modules and the user's files, and connect to the user's scheduler.
    Load {
        settings: &'a Settings,
        modules: &'a [&'a str],
    },
    /// Do all that a sample needs and must not be timed.
    Prepare {
        modules: &'a [&'a str],
        workers: usize,
        threads: usize,
    },
    /// Fail unless the workers of the user's scheduler have these modules, and can read this file.
    Reach {
        location: &'a str,
        written: bool,
        modules: &'a [&'a str],
    },
    /// Which chunks and shards would the format's library choose? It needs no earlier request.
    Choose { question: &'a Question },
    /// Remember a job.
    Keep { slot: usize, job: &'a Job },
    /// Open an array for the job in a slot.
    Open { trial: &'a Target<'a>, slot: usize },
    /// Run that job, and close the array unless a digest follows.
    Read { close: bool },
    /// Digest the selections of the job in a slot, and close the array.
    Digest { slot: usize },
    /// As the second judge, read INPUT. It needs no earlier request.
    Expect {
        convention: Convention,
        locations: &'a [String],
        axis: Option<&'a str>,
        names: [&'a str; 2],
    },
    /// Compare a dataset with what was read then.
    Judge { location: &'a str },
}

/// The files of a job that writes. The request's array only shows the layout.
#[derive(Serialize)]
pub struct Writing {
    /// The path of the dataset to make.
    pub target: String,
    /// A file of values in C order, their shape, and where they start along the axis that grows.
    pub values: String,
    pub shape: Vec<u64>,
    pub start: u64,
}

/// The chunks and shards that h5py or zarr-python would give to a new array.
#[derive(Clone)]
pub struct LibraryChoice {
    pub chunks: Dims,
    pub shards: Option<Dims>,
}

/// A new array, for which a library is asked to choose chunks or shards.
#[derive(PartialEq, Serialize)]
pub struct Question {
    pub format: FormatName,
    pub shape: Vec<u64>,
    pub dtype: String,
    /// `None` where the library is to choose them.
    pub chunks: Option<Vec<u64>>,
    pub sharded: bool,
}

/// What holds for the whole run.
#[derive(Serialize)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is a setting of its own"
)]
pub struct Settings {
    pub reader: String,
    /// The user's reader.
    pub file: Option<String>,
    /// The file and the function of each `call` workload.
    pub calls: Vec<(String, String)>,
    pub scheduler: Option<String>,
    pub processes: bool,
    pub memory_limit: Option<u64>,
    pub anonymous: bool,
    pub instance_credentials: bool,
    pub requester_pays: bool,
}

/// Where the array is, and how to read it.
#[derive(Serialize)]
pub struct Target<'a> {
    pub location: &'a str,
    pub array: &'a str,
    pub format: String,
    pub encoding: String,
    pub zipped: bool,
    pub hdf5_page: Option<u64>,
    pub shape: &'a [u64],
    pub dtype: String,
    pub block: &'a [u64],
    pub read_chunks: String,
    pub workers: usize,
    pub in_flight: usize,
    pub in_flight_given: bool,
    pub ours: bool,
    pub decoding: &'a BTreeMap<&'static str, f64>,
    pub modules: Vec<&'static str>,
    pub writing: Option<&'a Writing>,
}

/// The reply to any request. Each sets only its own fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub error: Option<Refusal>,
    /// Each module that was found, with its version if that is known.
    pub installed: BTreeMap<String, String>,
    /// Whether the scheduler has workers on other machines.
    pub elsewhere: bool,
    pub chunks: Vec<u64>,
    pub shards: Option<Vec<u64>>,
    pub open_s: Option<f64>,
    pub elapsed_s: f64,
    pub single_precision: bool,
    pub decoded: bool,
    pub digests: Vec<u64>,
    pub digest_s: f64,
    pub task_count: Option<u64>,
    pub block: Vec<u64>,
    pub bytes_written: Option<u64>,
    pub result_nbytes: Option<u64>,
    pub fallback: String,
    pub versions: BTreeMap<String, String>,
    pub peak_rss_mb: Option<f64>,
    pub driver_max_rss_mb: Option<f64>,
    pub worker_rss_before_mb: Option<f64>,
    pub worker_rss_after_mb: Option<f64>,
    pub findings: Findings,
    /// The size of the answer, which follows the line as little-endian float64.
    pub(crate) answer_bytes: u64,
    #[serde(skip)]
    pub answer: Vec<f64>,
}

/// Whose rules give a dataset its meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Convention {
    Xarray,
    Anndata,
    /// Groups and arrays, as h5py and zarr-python show them.
    Plain,
}

/// What the second judge found.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// Why it could not judge, if it could not. All else is then empty.
    pub(crate) unable: Option<String>,
    /// Each library's name and version.
    pub libraries: Vec<String>,
    pub differences: Vec<String>,
    /// How many arrays had values compared, and how many have any.
    pub arrays: (u64, u64),
    /// How many of INPUT's files it opened, and how many there are.
    pub files: (u64, u64),
}

/// Why a request was not done.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    pub cause: String,
    pub fix: Option<String>,
    /// The module whose absence is the cause.
    pub missing: Option<String>,
    /// Whether the library cannot do it, which skips the case.
    pub skip: bool,
    /// Whether the process is unfit for further samples.
    pub(crate) fatal: bool,
}
