//! The JSON messages between chunkbench and its worker, a Python process. `protocol.py` is the
//! other half, and the names of the fields are the keys of the JSON.
//!
//! Most messages serve benchmarks. A *reader* is the library, or the user's code, that is timed. A
//! *job* is the reads or writes of one workload, and each read takes a *selection* of the array. A
//! *sample* is one timing of a job. A *case* is a layout with a store, a reader and a workload.
//!
//! The *second judge* is a dataset's own library, such as xarray. After an `apply`, it compares the
//! new dataset (OUTPUT) with the old one (INPUT).

use std::collections::BTreeMap;

use chunkbench_model::format::FormatName;
use chunkbench_model::shape::Dims;
use chunkbench_model::workload::WorkloadJob;
use serde::{Deserialize, Serialize};

/// A request to the worker.
#[derive(Serialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum WorkerRequest<'a> {
    /// Asks which modules are installed, without importing any.
    Survey {
        /// The modules to look for.
        modules: &'a [&'a str],
    },
    /// Imports modules and the user's files, and connects to the user's Dask scheduler.
    Load {
        /// The settings of the run.
        settings: &'a WorkerSettings,
        /// The modules to import.
        modules: &'a [&'a str],
    },
    /// Does all that a sample needs and that must not be timed.
    Prepare {
        /// The modules that the sample uses.
        modules: &'a [&'a str],
        /// The number of Dask workers, or of zarr-python's threads.
        workers: usize,
        /// The number of threads of each Dask worker.
        threads: usize,
    },
    /// Fails unless the workers of the user's scheduler have some modules, and reach a dataset.
    Reach {
        /// The dataset's path or URL.
        location: &'a str,
        /// Whether the dataset exists yet. If not, a folder above it is checked.
        written: bool,
        /// The modules that the workers must have.
        modules: &'a [&'a str],
    },
    /// Asks which chunks and shards the format's library would choose. It needs no earlier request.
    Choose {
        /// The array to choose for.
        question: &'a ChunkQuestion,
    },
    /// Stores a job in the worker, so that it is sent only once.
    Keep {
        /// The number by which later requests name the job.
        slot: usize,
        /// The job to store.
        job: &'a WorkloadJob,
    },
    /// Opens an array for a stored job.
    Open {
        /// The array, and how to read it.
        trial: &'a ArrayToOpen<'a>,
        /// The job's number.
        slot: usize,
    },
    /// Runs the job for which the array was opened.
    Read {
        /// Whether to close the array afterwards. It stays open if a `Digest` follows.
        close: bool,
    },
    /// Takes a checksum of each selection of a stored job, and closes the array.
    Digest {
        /// The job's number.
        slot: usize,
    },
    /// Closes the array that a `Read` left open.
    Close,
    /// Runs a file of the user's, and fails if it lacks a function. It needs no earlier request.
    Find {
        /// The path of the Python file.
        file: &'a str,
        /// The function's name.
        function: &'a str,
    },
    /// Times one call of a function that was found, between its file's `setup` and `teardown`.
    Call {
        /// The path of the Python file.
        file: &'a str,
        /// The function's name.
        function: &'a str,
        /// INPUT's path or URL, if there is one.
        location: Option<&'a str>,
    },
    /// Has the second judge read INPUT. It needs no earlier request.
    Expect {
        /// The rules by which to read the datasets.
        convention: Convention,
        /// The path or URL of each file of INPUT.
        locations: &'a [String],
        /// How those files are joined, if they are.
        join: Option<&'a JoinFacts>,
        /// The names of the old and the new dataset in messages.
        names: [&'a str; 2],
    },
    /// Has the second judge compare a dataset with the INPUT that it has read.
    Judge {
        /// The dataset's path or URL.
        location: &'a str,
    },
}

/// What the second judge must know of a join, beyond what it finds in the files.
#[derive(Clone, Debug, Default, Serialize)]
pub struct JoinFacts {
    /// The name of the joined axis.
    pub axis: String,
    /// The index of the file that gives the dataset its attributes.
    pub main: usize,
    /// Where each file begins along it, if the axis has no coordinate that shows that.
    pub starts: Option<Vec<u64>>,
    /// Whether the files are only the end of the dataset, as after `append`.
    pub is_appended: bool,
    /// For AnnData, the name of each file in the column `source_file`.
    pub file_names: Vec<String>,
    /// Whether AnnData's `obs` has that column.
    pub is_joined: bool,
    /// Whether AnnData's cells are shuffled.
    pub is_shuffled: bool,
}

impl JoinFacts {
    /// Returns the facts of a plain join along an axis.
    pub(crate) fn along(axis: &str) -> Self {
        Self {
            axis: axis.to_owned(),
            ..Self::default()
        }
    }
}

/// The files of a job that writes. For such a job, the array that is opened only shows which layout
/// to write in.
#[derive(Serialize)]
pub struct WriteFiles {
    /// The path of the dataset to make.
    pub target: String,
    /// The path of a file with the values to write, in C order.
    pub values: String,
    /// The shape of those values.
    pub shape: Vec<u64>,
    /// The index at which the values start along the axis that grows.
    pub start: u64,
}

/// The chunks and shards that h5py or zarr-python would give to a new array.
#[derive(Clone)]
pub struct LibraryChoice {
    /// The shape of a chunk.
    pub chunks: Dims,
    /// The shape of a shard, if the library would use shards.
    pub shards: Option<Dims>,
}

/// A new array, for which a library is asked to choose chunks or shards.
#[derive(PartialEq, Serialize)]
pub struct ChunkQuestion {
    /// The array's format, which decides the library.
    pub format: FormatName,
    /// The array's shape.
    pub shape: Vec<u64>,
    /// The name of the type of its values, as NumPy reads it.
    pub dtype: String,
    /// The chunks, or `None` if the library is to choose them.
    pub chunks: Option<Vec<u64>>,
    /// Whether the library is to choose shards too.
    pub sharded: bool,
}

/// The settings that hold for a whole run.
#[derive(Serialize)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is a setting of its own"
)]
pub struct WorkerSettings {
    /// The reader's name, or `file` for a reader of the user's.
    pub reader: String,
    /// The path of the Python file with the user's reader.
    pub file: Option<String>,
    /// The Python file and the function's name for each `call` workload, which times a function of
    /// the user's.
    pub calls: Vec<(String, String)>,
    /// The address of the user's Dask scheduler.
    pub scheduler: Option<String>,
    /// Whether Dask's workers are processes, and not threads.
    pub processes: bool,
    /// `--memory-limit`, in bytes.
    pub memory_limit: Option<u64>,
    /// Whether to reach cloud stores without credentials.
    pub anonymous: bool,
    /// Whether a cloud's instance metadata service may be asked for credentials.
    pub instance_credentials: bool,
    /// Whether the user agrees to pay for requests to a requester-pays bucket.
    pub requester_pays: bool,
}

/// Where an array is, and how to read it. `protocol.py` calls this `Trial`.
#[derive(Serialize)]
pub struct ArrayToOpen<'a> {
    /// The dataset's path or URL.
    pub location: &'a str,
    /// The array's path in the dataset.
    pub array: &'a str,
    /// The name of the dataset's format.
    pub format: String,
    /// `dense`, `csr` or `csc`.
    pub encoding: String,
    /// Whether the Zarr store is in a zip file.
    pub zipped: bool,
    /// The page size of an HDF5 file that has pages.
    pub hdf5_page: Option<u64>,
    /// The array's shape.
    pub shape: &'a [u64],
    /// The name of the type of its values.
    pub dtype: String,
    /// The shape of the pieces in which the array is read.
    pub block: &'a [u64],
    /// `--read-chunks`: `default`, `none`, `auto`, or a shape.
    pub read_chunks: String,
    /// The number of workers that read.
    pub workers: usize,
    /// The most requests to the store at once.
    pub in_flight: usize,
    /// Whether the user has set `in_flight`. If not, the library keeps its own default.
    pub in_flight_given: bool,
    /// Whether the dataset is a scratch copy that chunkbench wrote.
    pub ours: bool,
    /// The attributes by which xarray decodes the user's array, such as `scale_factor`. Our copy of
    /// the array is decoded in the same way.
    pub decoding: &'a BTreeMap<&'static str, f64>,
    /// The modules that were imported for this array, where the reader can use one of several
    /// libraries to open it.
    pub modules: Vec<&'static str>,
    /// The files to use, if the job writes.
    pub writing: Option<&'a WriteFiles>,
}

/// The reply to any request. Each kind of request sets only its own fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WorkerReply {
    /// Why the request failed, if it did.
    pub error: Option<WorkerError>,
    /// Each module that was found, with its version if that is known.
    pub installed: BTreeMap<String, String>,
    /// Whether the scheduler has workers on other machines.
    pub elsewhere: bool,
    /// The chunks that the library would choose.
    pub chunks: Vec<u64>,
    /// The shards that the library would choose.
    pub shards: Option<Vec<u64>>,
    /// The seconds that opening the array took.
    pub open_s: Option<f64>,
    /// The seconds that the job took.
    pub elapsed_s: f64,
    /// Whether `answer` was computed in single precision.
    pub single_precision: bool,
    /// Whether `answer` is of masked or scaled values, and not of the stored ones.
    pub decoded: bool,
    /// The checksum of each selection of the job.
    pub digests: Vec<u64>,
    /// About how many seconds computing those checksums took.
    pub digest_s: f64,
    /// The number of tasks in Dask's graph.
    pub task_count: Option<u64>,
    /// The shape of the pieces in which the array was read.
    pub block: Vec<u64>,
    /// The bytes that the job wrote.
    pub bytes_written: Option<u64>,
    /// The size of the job's result in memory.
    pub result_nbytes: Option<u64>,
    /// A sentence for the user if the worker had to use another function or library than usual.
    /// Otherwise it is empty.
    pub fallback: String,
    /// The version of each library that was used.
    pub versions: BTreeMap<String, String>,
    /// The peak resident memory during the job, in MiB.
    pub peak_rss_mb: Option<f64>,
    /// The highest resident memory so far of the process that drives Dask, in MiB.
    pub driver_max_rss_mb: Option<f64>,
    /// The resident memory of Dask's workers before the job, in MiB.
    pub worker_rss_before_mb: Option<f64>,
    /// The resident memory of Dask's workers after the job, in MiB.
    pub worker_rss_after_mb: Option<f64>,
    /// The second judge's findings.
    pub findings: JudgeFindings,
    /// The size of `answer`, which follows the line of JSON as little-endian float64.
    pub(crate) answer_bytes: u64,
    /// The numbers that the job computed.
    #[serde(skip)]
    pub answer: Vec<f64>,
}

/// The rules that give a dataset its meaning, which decide the library that reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Convention {
    /// netCDF-4 files, and the Zarr stores that xarray writes.
    Xarray,
    /// `AnnData` and `MuData` objects.
    Anndata,
    /// Groups and arrays, as h5py and zarr-python show them.
    Plain,
}

/// The second judge's findings.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct JudgeFindings {
    /// Why the library could not judge, if it could not. The other fields are then empty.
    pub(crate) unable: Option<String>,
    /// Each library's name and version.
    pub libraries: Vec<String>,
    /// The places where the library reads the two datasets differently.
    pub differences: Vec<String>,
    /// The number of arrays whose values were compared, and the number of arrays that have values.
    pub arrays: (u64, u64),
    /// How many of INPUT's files were opened, and how many there are.
    pub files: (u64, u64),
}

/// Why a request was not done.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WorkerError {
    /// The cause, in words.
    pub cause: String,
    /// What the user can do about it.
    pub fix: Option<String>,
    /// The module whose absence is the cause.
    pub missing: Option<String>,
    /// Whether the library lacks the feature, so that the case is skipped and has not failed.
    pub skip: bool,
    /// Whether the process is unfit for further samples.
    pub(crate) fatal: bool,
}
