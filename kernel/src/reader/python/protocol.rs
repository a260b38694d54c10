//! The values that pass between us and a worker. `protocol.py` is the other half.

use std::collections::BTreeMap;

use chunkbench_model::workload::Job;
use serde::{Deserialize, Serialize};

use crate::reader::kind::Writing;

#[derive(Serialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub(super) enum Request<'a> {
    /// Which of these modules are installed? Nothing is imported.
    Survey { modules: &'a [&'a str] },
    /// Import these modules and the user's files, and connect to the user's scheduler.
    Load { settings: &'a Settings, modules: &'a [&'a str] },
    /// Do all that a sample needs and must not be timed.
    Prepare { modules: &'a [&'a str], workers: usize, threads: usize },
    /// Fail unless the workers of the user's scheduler have these modules, and can read this file.
    Reach { location: &'a str, written: bool, modules: &'a [&'a str] },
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
    Expect { convention: Convention, locations: &'a [String], axis: Option<&'a str>, names: [&'a str; 2] },
    /// Compare a dataset with what was read then.
    Judge { location: &'a str },
}

#[derive(PartialEq, Serialize)]
pub(super) struct Question {
    pub(super) format: String,
    pub(super) shape: Vec<u64>,
    pub(super) dtype: String,
    /// `None` where the library is to choose them.
    pub(super) chunks: Option<Vec<u64>>,
    pub(super) sharded: bool,
}

/// What holds for the whole run.
#[derive(Serialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is a setting of its own")]
pub(super) struct Settings {
    pub(super) reader: String,
    /// The user's reader.
    pub(super) file: Option<String>,
    /// The file and the function of each `call` workload.
    pub(super) calls: Vec<(String, String)>,
    pub(super) scheduler: Option<String>,
    pub(super) processes: bool,
    pub(super) memory_limit: Option<u64>,
    pub(super) anonymous: bool,
    pub(super) instance_credentials: bool,
    pub(super) requester_pays: bool,
}

/// Where the array is, and how to read it.
#[derive(Serialize)]
pub(super) struct Target<'a> {
    pub(super) location: &'a str,
    pub(super) array: &'a str,
    pub(super) format: String,
    pub(super) encoding: String,
    pub(super) zipped: bool,
    pub(super) hdf5_page: Option<u64>,
    pub(super) shape: &'a [u64],
    pub(super) dtype: String,
    pub(super) block: &'a [u64],
    pub(super) read_chunks: String,
    pub(super) workers: usize,
    pub(super) in_flight: usize,
    pub(super) in_flight_given: bool,
    pub(super) ours: bool,
    pub(super) decoding: &'a BTreeMap<&'static str, f64>,
    pub(super) modules: Vec<&'static str>,
    pub(super) writing: Option<&'a Writing>,
}

/// The reply to any request. Each sets only its own fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Reply {
    pub(super) error: Option<Refusal>,
    /// Each module that was found, with its version if that is known.
    pub(super) installed: BTreeMap<String, String>,
    /// Whether the scheduler has workers on other machines.
    pub(super) elsewhere: bool,
    pub(super) chunks: Vec<u64>,
    pub(super) shards: Option<Vec<u64>>,
    pub(super) open_s: Option<f64>,
    pub(super) elapsed_s: f64,
    pub(super) single_precision: bool,
    pub(super) decoded: bool,
    pub(super) digests: Vec<u64>,
    pub(super) digest_s: f64,
    pub(super) task_count: Option<u64>,
    pub(super) block: Vec<u64>,
    pub(super) bytes_written: Option<u64>,
    pub(super) result_nbytes: Option<u64>,
    pub(super) fallback: String,
    pub(super) versions: BTreeMap<String, String>,
    pub(super) peak_rss_mb: Option<f64>,
    pub(super) driver_max_rss_mb: Option<f64>,
    pub(super) worker_rss_before_mb: Option<f64>,
    pub(super) worker_rss_after_mb: Option<f64>,
    pub(super) findings: Findings,
    /// The size of the answer, which follows the line as little-endian float64.
    pub(super) answer_bytes: u64,
    #[serde(skip)]
    pub(super) answer: Vec<f64>,
}

/// Whose rules give a dataset its meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Convention {
    Xarray,
    Anndata,
    /// Groups and arrays, as h5py and zarr-python show them.
    Plain,
}

/// What the second judge found.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Findings {
    /// Why it could not judge, if it could not. All else is then empty.
    pub(crate) unable: Option<String>,
    /// Each library's name and version.
    pub(crate) libraries: Vec<String>,
    pub(crate) differences: Vec<String>,
    /// How many arrays had values compared, and how many have any.
    pub(crate) arrays: (u64, u64),
    /// How many of INPUT's files it opened, and how many there are.
    pub(crate) files: (u64, u64),
}

/// Why a request was not done.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Refusal {
    pub(super) cause: String,
    pub(super) fix: Option<String>,
    /// The module whose absence is the cause.
    pub(super) missing: Option<String>,
    /// Whether the library cannot do it, which skips the case.
    pub(super) skip: bool,
    /// Whether the process is unfit for further samples.
    pub(super) fatal: bool,
}
