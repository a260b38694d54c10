//! The result format: what a run saves as JSON. A run has cases, and each case has samples
//! (timings). Only raw samples are saved. Statistics are computed when a result is read.
//!
//! The settings of a case are kept as the text that their flags take, so that a result opens
//! whatever codec or reader it names. A value that was not measured is `None`, never zero.
//!
//! A case is a layout with a store, a reader and a workload. A round is one sample of every case. A
//! workload is a pattern of reads or writes to time, such as `window:64x64`. INPUT is the dataset
//! that the user gave. The read chunks are the blocks in which a reader goes through the array,
//! like Dask's chunks.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use crate::advice::{Advice, AdvisedArray, Costs, Estimate, Gain, Goal, Measured, ProgramGain};
use crate::link::{Link, LinkFigures};
pub use crate::prices::Prices;
pub use crate::saved_layout::{LayoutText, SavedLayout};
use crate::store_url::StoreUrl;
use crate::workload::Params;

/// The version of the result format that this release writes.
pub const FORMAT_VERSION: u32 = 1;
/// The version of the rules by which this release counts requests and bytes.
///
/// A result without this number has version 1, which differs in three ways. fsspec's read-ahead
/// counted as part of opening an h5py file. h5py had no page buffer. And the `native` reader
/// fetched each chunk of a shard with its own request.
pub const COUNTING: u32 = 2;
/// The words with which a case's `reason` begins if its Python environment could not be built.
/// Nothing else in a result says so, which makes these words a part of the format.
pub const UNBUILT_ENVIRONMENT: &str = "cannot build the environment";
/// The reader and the workload of a case in which the user's own command was timed.
pub const COMMAND: &str = "command";

/// Defines an enum that is saved, shown and parsed by one name per variant.
macro_rules! named {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name { $($(#[$doc])* #[serde(rename = $text)] $variant,)+ }

        impl $name {
            /// Returns the value's name in a result.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }

            /// Returns the value with this name, in any letter case.
            pub fn from_name(name: &str) -> Option<Self> {
                [$(Self::$variant),+].into_iter().find(|value| value.name().eq_ignore_ascii_case(name))
            }
        }
    };
}

named! {
    /// How far a run got.
    State {
        /// The run was still measuring when the result was saved.
        Running = "running",
        /// The run measured all that it planned to.
        #[default]
        Complete = "complete",
        /// The user stopped the run.
        Interrupted = "interrupted",
    }
}

named! {
    /// Whether a case was measured successfully.
    Status {
        /// The case was measured, and every answer was right.
        #[default]
        Ok = "ok",
        /// The case's combination of settings cannot work.
        Skipped = "skipped",
        /// The case went wrong. Its samples are kept, but never ranked.
        Failed = "failed",
    }
}

named! {
    /// The part of a run to which a sample belongs.
    Phase {
        /// The first few rounds, which pick the cases to confirm.
        Screen = "screen",
        /// Fresh rounds that no choice depended on.
        #[default]
        Confirm = "confirm",
    }
}

named! {
    /// How much of the real work a case's numbers were measured on.
    Basis {
        /// The whole workload on the whole array.
        #[default]
        Measured = "measured",
        /// The whole workload on a part of the array.
        Sampled = "sampled",
        /// An estimate: not all chunks were written, or the times of parts of the workload were
        /// extrapolated to the whole.
        Scaled = "scaled",
    }
}

/// One run: what was asked, where it ran, and every sample.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// See [`FORMAT_VERSION`].
    pub format_version: u32,
    /// Tells runs apart. Samples pair up only within one run.
    pub run_id: String,
    /// The user's name for the run.
    pub label: String,
    /// When the run started, in RFC 3339.
    pub started_at: String,
    /// How far the run got.
    pub state: State,
    /// True if each case ran all its samples in a row, as in results imported from the Dask chunk
    /// grid script. Samples of different cases then cannot be paired by their round.
    pub unpaired: bool,
    /// True if the run was read from a CSV that lacks some of its rows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// See [`COUNTING`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counting: Option<u32>,
    /// The machine.
    pub host: Host,
    /// The Git checkout in which the run was made.
    pub git: Option<Git>,
    /// Versions of chunkbench and its libraries.
    pub versions: BTreeMap<String, String>,
    /// Every setting with its default filled in, under the keys of a config file.
    pub spec: serde_json::Map<String, serde_json::Value>,
    /// The seed, and the workloads' settings.
    pub params: Params,
    /// The array that was measured.
    pub data: Data,
    /// The same facts about each further array that was measured. Older results lack them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_data: Vec<Data>,
    /// `AXIS=VALUE` from `--base`, or empty.
    pub baseline: String,
    /// The prices from which costs are computed.
    pub prices: Prices,
    /// Caveats about the run's numbers, for the user.
    pub notes: Vec<String>,
    /// What `tune` concluded.
    pub advice: Option<Advice>,
    /// Every case, in the order in which they were asked for.
    pub cases: Vec<Case>,
}

impl Run {
    /// Returns the path in INPUT of the array that one of its cases reads.
    pub fn array_of<'a>(&'a self, case: &'a Case) -> &'a str {
        if case.array.is_empty() {
            &self.data.array
        } else {
            &case.array
        }
    }

    /// Returns the facts about the array that one of its cases reads, if it has them.
    pub fn data_of(&self, case: &Case) -> Option<&Data> {
        let mut all = std::iter::once(&self.data).chain(&self.other_data);
        all.find(|data| data.array == self.array_of(case))
    }
}

/// The machine on which a run was made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    /// The machine's name in a history. Times are compared only between runs with the same name.
    pub machine: String,
    /// Such as `Linux-x86_64`.
    pub platform: String,
    /// The processor's model.
    pub cpu: String,
    /// The cores that the process may use.
    pub cores: Option<u64>,
    /// The memory that the process may use.
    pub memory_bytes: Option<u64>,
}

/// The commit of a Git checkout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Git {
    /// The full hash.
    pub commit: String,
    /// The branch, or empty.
    pub branch: String,
    /// The commit's date, in RFC 3339.
    pub committed_at: String,
    /// Whether tracked files differed from the commit.
    pub dirty: bool,
}

/// The array that was measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Data {
    /// INPUT as it was given, or empty for generated data.
    pub input: String,
    /// The array's path in INPUT.
    pub array: String,
    /// The generator's name, or empty for real data.
    pub generator: String,
    /// The shape that was measured.
    pub shape: Vec<u64>,
    /// The type, as NumPy names it.
    pub dtype: String,
    /// The axes' names, where INPUT has them.
    pub axes: Vec<String>,
    /// The size of all values of `shape` as a dense array.
    pub nbytes: Option<u64>,
    /// Which part of INPUT was used, in words, if not all of it. Runs are compared only if these
    /// words are equal, so they must stay the same from release to release.
    pub sampled: Option<String>,
    /// The stored bytes of all that INPUT holds besides the measured arrays. It is known only where
    /// a cost is computed from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rest_bytes: Option<u64>,
    /// The objects that this rest has as Zarr.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rest_objects: Option<u64>,
}

/// A layout with a store, a reader and a workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Case {
    /// The array's path in INPUT. Where a result has none, it is the run's.
    pub array: String,
    /// How the array is stored.
    pub layout: SavedLayout,
    /// A folder, `memory`, or a server's URL such as `s3://bucket/prefix`.
    pub store: StoreUrl,
    /// The simulated link, or `none`.
    pub network: String,
    /// The figures of that link. Older results have none: see [`Case::simulated_link`].
    pub link: Option<LinkFigures>,
    /// The most requests in flight. It is `None` where the reader decides that itself.
    pub in_flight: Option<u64>,
    /// The page cache's state as asked: `warm` or `cold`.
    pub cache: String,
    /// As `--reader` takes it.
    pub reader: String,
    /// The Python environment's name, or empty for our own readers.
    pub python: String,
    /// The read chunks as asked: `default`, or a shape that may hold `-1`.
    pub read_chunks: String,
    /// Threads, or Dask workers.
    pub workers: Option<u64>,
    /// Threads of each Dask worker.
    pub threads_per_worker: Option<u64>,
    /// Whether Dask's workers are processes.
    pub processes: Option<bool>,
    /// The workload, without its weight.
    pub workload: String,
    /// The workload's weight in the overall ranking.
    pub weight: f64,

    /// Whether this is INPUT's own layout, or stands in for it.
    pub current: bool,
    /// Whether `tune` recommends it.
    pub recommended: bool,
    /// Whether the case was measured successfully.
    pub status: Status,
    /// Why the case was skipped, or how it failed.
    pub reason: String,
    /// How much of the real work the case's numbers were measured on.
    pub basis: Basis,
    /// The code that read in place of the named reader, and why. It is empty if the named reader
    /// did the reading.
    pub fallback: String,
    /// What could not be checked and why, or empty if everything was.
    pub unchecked: String,
    /// A digest of the source's values that the workload selects, or empty. It must not depend on
    /// the layout or the reader: runs whose digests differ read other data, and are not compared.
    pub digest: String,
    /// Python's and its packages' versions, and the library's cache settings.
    pub versions: BTreeMap<String, String>,

    /// The written file or Zarr group.
    pub location: String,
    /// The layout's size in the store.
    pub stored_bytes: Option<u64>,
    /// How many files or objects the layout has.
    pub objects: Option<u64>,
    /// If only a sample of the array was written, the size that all of it would have.
    pub whole_bytes: Option<u64>,
    /// Likewise, the files or objects that all of it would have.
    pub whole_objects: Option<u64>,
    /// If the workload appends, how many objects it writes or writes again.
    pub append_objects: Option<u64>,
    /// How long our own writer took to write the layout.
    pub write_s: Option<f64>,
    /// The read chunks as lengths.
    pub read_chunksize: String,
    /// Blocks read, or tasks in the Dask graph.
    pub task_count: Option<u64>,
    /// The size of the values that the workload selects.
    pub selected_bytes: Option<u64>,
    /// The shape of the workload's result. It is empty for a single number.
    pub result_shape: String,
    /// The size of the workload's result.
    pub result_nbytes: Option<u64>,
    /// Every timing but the warm-up.
    pub samples: Vec<Sample>,
}

impl Case {
    /// Returns the case's role for display: `recommended`, `current`, or empty.
    pub fn role(&self) -> &'static str {
        if self.recommended {
            "recommended"
        } else if self.current {
            "current"
        } else {
            ""
        }
    }

    /// Returns whether the store is on a server or behind a simulated link, where opening counts
    /// towards the time.
    pub fn is_remote(&self) -> bool {
        self.store.is_remote() || self.simulated()
    }

    /// Returns whether some of what the case read or computed was not verified.
    pub fn is_unchecked(&self) -> bool {
        !self.unchecked.is_empty() || self.workload.starts_with("call:")
    }

    /// Returns whether a request was repeated in any of its samples.
    pub fn was_retried(&self) -> bool {
        self.samples.iter().any(|sample| sample.retries > Some(0))
    }

    /// Returns whether the case failed because its Python environment could not be built.
    pub fn lacks_its_environment(&self) -> bool {
        self.status == Status::Failed && self.reason.starts_with(UNBUILT_ENVIRONMENT)
    }

    /// Returns the name of the user's function that the case times, if its workload is a `call`.
    pub fn function(&self) -> Option<&str> {
        let (_, name) = self.workload.strip_prefix("call:")?.rsplit_once(':')?;
        Some(name)
    }

    /// Returns the workload's weight, or 1 if the result gives none.
    pub fn weight_or_one(&self) -> f64 {
        if self.weight > 0.0 { self.weight } else { 1.0 }
    }

    /// Returns whether a simulated link is in front of the store.
    pub fn simulated(&self) -> bool {
        !matches!(self.network.as_str(), "" | "none")
    }

    /// Returns the simulated link as it was when the case was measured. Returns `None` if there was
    /// none, or if the result does not say what it was.
    pub fn simulated_link(&self) -> Option<Link> {
        let figures = self.link.clone();
        let figures = figures.or_else(|| LinkFigures::implied_by(&self.network));
        Some(Link {
            name: self.network.clone(),
            figures: figures.filter(|_| self.simulated())?,
        })
    }

    /// Returns a text that is equal only for cases on the same link. It is the link's name, with
    /// its figures unless the name has always stood for them. A link file's folder is left out.
    pub fn link_identity(&self) -> Cow<'_, str> {
        match &self.link {
            Some(figures) if LinkFigures::implied_by(&self.network).as_ref() != Some(figures) => {
                let name = self.network.rsplit('/').next().unwrap_or_default();
                format!("{name} ({figures})").into()
            }
            _ => self.network.as_str().into(),
        }
    }
}

/// One timing of a case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// The round, counted from 0 through the whole run. Samples of one round form pairs.
    pub round: u32,
    /// Screening or confirming.
    pub phase: Phase,
    /// The workload's time, without opening the array.
    pub elapsed_s: f64,
    /// The time to open the array.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_s: Option<f64>,
    /// The requests to the store while the array was opened. Those that read ahead count in
    /// `requests` instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_requests: Option<u64>,
    /// The requests to the store within `elapsed_s`, including index reads and retries. Requests
    /// that read ahead during opening count here too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<u64>,
    /// The bytes that those reads brought.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_read: Option<u64>,
    /// The bytes that a workload wrote, with all that it rewrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_written: Option<u64>,
    /// Requests that were repeated, while opening or reading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u64>,
    /// The page cache's state just before: `warm`, `cold` or `partial`. Empty if it is unknown.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cache_reached: String,
    /// The reading process's peak memory during the sample, in MiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_rss_mb: Option<f64>,
    /// The sum of the workload's result, as the reader computed it.
    #[serde(skip_serializing_if = "Option::is_none", with = "any_float")]
    pub answer_sum: Option<f64>,
    /// The Dask driver's peak memory so far, in MiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_max_rss_mb: Option<f64>,
    /// The memory of all Dask workers before the sample, in MiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_rss_before_mb: Option<f64>,
    /// The memory of all Dask workers after the sample, in MiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_rss_after_mb: Option<f64>,
}

/// Saves and reads any float. JSON has no NaN or infinity, so those are saved as the strings `NaN`,
/// `inf` and `-inf`.
mod any_float {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    #[expect(clippy::ref_option, reason = "serde fixes the signature")]
    pub(super) fn serialize<S: Serializer>(value: &Option<f64>, out: S) -> Result<S::Ok, S::Error> {
        match value {
            Some(number) if number.is_finite() => out.serialize_f64(*number),
            Some(number) => out.collect_str(number),
            None => out.serialize_none(),
        }
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        input: D,
    ) -> Result<Option<f64>, D::Error> {
        match serde_json::Value::deserialize(input)? {
            serde_json::Value::String(text) => text.parse().map(Some).map_err(D::Error::custom),
            other => serde_json::from_value(other).map_err(D::Error::custom),
        }
    }
}
