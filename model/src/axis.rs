//! The axes of a grid of cases: the settings in which cases differ, such as the codec or the
//! reader. Ranking, filtering and comparing use them to treat all settings alike. They are not the
//! axes of an array.
//!
//! A case is a layout with a store, a reader and a workload.

use std::borrow::Cow;
use std::str::FromStr;

use crate::record::{Case, Run};
use crate::units::squeeze;
use crate::{Error, Result};

/// One setting in which cases differ. Each is named after its flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(
    missing_docs,
    reason = "each variant is the field of `Case` with the same name"
)]
pub enum Axis {
    Format,
    Encoding,
    Chunks,
    SparseChunks,
    Shards,
    Codec,
    Hdf5Page,
    ReadChunks,
    Workers,
    ThreadsPerWorker,
    InFlight,
    Python,
    Cache,
    Reader,
    Store,
    Network,
    Workload,
}

impl Axis {
    /// Each axis with its name, in the order of the variants.
    const NAMED: [(Self, &'static str); 17] = [
        (Self::Format, "format"),
        (Self::Encoding, "encoding"),
        (Self::Chunks, "chunks"),
        (Self::SparseChunks, "sparse-chunks"),
        (Self::Shards, "shards"),
        (Self::Codec, "codec"),
        (Self::Hdf5Page, "hdf5-page"),
        (Self::ReadChunks, "read-chunks"),
        (Self::Workers, "workers"),
        (Self::ThreadsPerWorker, "threads-per-worker"),
        (Self::InFlight, "in-flight"),
        (Self::Python, "python"),
        (Self::Cache, "cache"),
        (Self::Reader, "reader"),
        (Self::Store, "store"),
        (Self::Network, "network"),
        (Self::Workload, "workload"),
    ];

    /// Returns every axis, with those of the layout first.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        Self::NAMED.into_iter().map(|(axis, _)| axis)
    }

    /// Returns the axis's name, as `--base` takes it.
    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].1
    }

    /// Returns whether the axis is a part of the layout, which says how the array is stored.
    pub fn is_layout(self) -> bool {
        self <= Self::Hdf5Page
    }

    /// Returns a case's value on this axis. It is empty where the axis does not apply.
    pub fn of(self, case: &Case) -> Cow<'_, str> {
        let number = |value: Option<u64>| value.map_or(Cow::Borrowed(""), |n| n.to_string().into());
        Cow::Borrowed(match self {
            Self::Format => &case.layout.format,
            Self::Encoding => &case.layout.encoding,
            Self::Chunks => &case.layout.chunks,
            Self::SparseChunks => &case.layout.sparse_chunks,
            Self::Shards => &case.layout.shards,
            Self::Codec => &case.layout.codec,
            Self::Hdf5Page => &case.layout.hdf5_page,
            Self::ReadChunks => &case.read_chunks,
            Self::Workers => return number(case.workers),
            Self::ThreadsPerWorker => return number(case.threads_per_worker),
            Self::InFlight => return number(case.in_flight),
            Self::Python => &case.python,
            Self::Cache => &case.cache,
            Self::Reader => &case.reader,
            Self::Store => case.store.as_str(),
            Self::Network => return case.link_identity(),
            Self::Workload => &case.workload,
        })
    }

    /// Returns a case's value on this axis as its flag takes it. That differs from [`Self::of`]
    /// only for a link, which has no figures here.
    pub fn flag_value(self, case: &Case) -> Cow<'_, str> {
        match self {
            Self::Network => case.network.as_str().into(),
            _ => self.of(case),
        }
    }

    /// Returns the values that these cases have on this axis, each once, in order of appearance.
    pub fn values<'a>(self, cases: impl IntoIterator<Item = &'a Case>) -> Vec<Cow<'a, str>> {
        let mut seen = std::collections::HashSet::new();
        let values = cases.into_iter().map(|case| self.of(case));
        let mut distinct = Vec::new();
        for value in values.filter(|value| !value.is_empty()) {
            let is_new = seen.insert(value.clone());
            if is_new {
                distinct.push(value);
            }
        }
        distinct
    }
}

impl Run {
    /// Returns whether the run compares nothing but the user's own functions, in one or more Python
    /// environments. Its answer is then about functions and versions, and not about layouts.
    pub fn is_of_functions(&self) -> bool {
        let Some(first) = self.cases.first() else {
            return false;
        };
        let mut settings = Axis::all();
        let is_alike = |axis: Axis| {
            matches!(axis, Axis::Workload | Axis::Python)
                || self
                    .cases
                    .iter()
                    .all(|case| axis.of(case) == axis.of(first))
        };
        let is_call = |case: &Case| case.function().is_some() && case.array == first.array;
        self.cases.iter().all(is_call) && settings.all(is_alike)
    }
}

impl FromStr for Axis {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = squeeze(text).replace('_', "-");
        // The Dask chunk grid script has its own names for some flags.
        let name = match name.trim_start_matches('-') {
            "on-disk-chunks" => "chunks",
            "zarr-shards" => "shards",
            "dask-chunks" => "read-chunks",
            "workloads" => "workload",
            name => name,
        };
        let found = Self::all().find(|axis| axis.name() == name);
        found.ok_or_else(|| Error::unknown("axis", text, &Self::NAMED.map(|(_, name)| name)))
    }
}

/// The baseline that `--base AXIS=VALUE` names: the cases that have that value on that axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Baseline {
    /// The axis.
    pub axis: Axis,
    /// The value, as it was given.
    pub value: String,
}

impl Baseline {
    /// Returns whether a case belongs to the baseline. A codec that is given without a level
    /// matches any level.
    pub fn holds(&self, case: &Case) -> bool {
        let normalized = |text: &str| squeeze(text).replace(',', "x").replace("full", "-1");
        let value = self.axis.of(case);
        match self.axis {
            Axis::Store | Axis::Python => {
                value.trim_end_matches('/') == self.value.trim_end_matches('/')
            }
            Axis::Network if normalized(&case.network) == normalized(&self.value) => true,
            Axis::Codec if !self.value.contains(':') => {
                value.split(':').next() == Some(&squeeze(&self.value))
            }
            _ => normalized(&value) == normalized(&self.value),
        }
    }

    /// Fails unless one of the cases belongs to the baseline. The error lists the values that they
    /// have.
    pub fn check<'a>(&self, cases: impl IntoIterator<Item = &'a Case> + Clone) -> Result<()> {
        if cases.clone().into_iter().any(|case| self.holds(case)) {
            return Ok(());
        }
        let name = self.axis.name();
        let values = self.axis.values(cases);
        let fix = if values.is_empty() {
            format!("no case has a value for {name}: choose another axis")
        } else {
            format!("the values of {name} are {}", values.join(", "))
        };
        Err(Error::invalid(format!("no case has the baseline {self}")).with_fix(fix))
    }
}

impl FromStr for Baseline {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((axis, value)) = text.split_once('=') else {
            return Err(Error::invalid(format!("`{text}` is not a baseline"))
                .with_fix("write it as AXIS=VALUE, such as python=old or chunks=256x1024"));
        };
        Ok(Self {
            axis: axis.parse()?,
            value: value.trim().to_owned(),
        })
    }
}

impl std::fmt::Display for Baseline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}", self.axis.name(), self.value)
    }
}
