//! Which array to measure, and what to read of it.

use std::sync::Arc;

use chunkbench_dataset::source::Pattern;
use chunkbench_dataset::user_files::UserFiles;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::Shape;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::{Job, Params, Workload};

use crate::{Error, Result};

/// INPUT and its arrays, or the data to generate. A `None` is a setting that was not given.
#[derive(Clone, Debug, Default)]
pub(crate) struct DataSettings {
    pub(crate) input: Option<StoreUrl>,
    /// The axis along which the files at INPUT are joined.
    pub(crate) concat: Option<String>,
    pub(crate) arrays: Vec<String>,
    pub(crate) in_place: bool,
    pub(crate) sample: Option<u64>,
    pub(crate) shape: Option<Shape>,
    pub(crate) dtype: Option<Dtype>,
    pub(crate) pattern: Option<Pattern>,
    pub(crate) density: Option<f64>,
}

impl DataSettings {
    /// The path that `--array` gives, for a verb that takes one array.
    pub(crate) fn one_array(&self) -> Result<Option<&str>> {
        match &self.arrays[..] {
            [] => Ok(None),
            [path] => Ok(Some(path.trim_matches('/'))),
            several => Err(Error::invalid(format!(
                "--array is given {} times, but one array is measured at a time",
                several.len()
            ))
            .with_fix("run the command once for each array")),
        }
    }

    /// The first flag that makes sense only with an INPUT, if one was given.
    pub(super) fn flag_for_input(&self) -> Option<&'static str> {
        let flags = [
            ("--in-place", self.in_place),
            ("--array", !self.arrays.is_empty()),
            ("--concat", self.concat.is_some()),
        ];
        flags
            .into_iter()
            .find_map(|(flag, given)| given.then_some(flag))
    }

    /// Fails if a flag describes generated data. It is called where there is an INPUT.
    pub(crate) fn check_not_generated(&self) -> Result<()> {
        let flags = [
            ("--shape", self.shape.is_some()),
            ("--dtype", self.dtype.is_some()),
            ("--data", self.pattern.is_some()),
            ("--density", self.density.is_some()),
        ];
        let Some((flag, _)) = flags.into_iter().find(|&(_, given)| given) else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "{flag} describes generated data, but there is an INPUT"
        ))
        .with_fix("leave out one of the two"))
    }
}

/// The workloads with their weights, and what they share.
#[derive(Clone, Debug, Default)]
pub(crate) struct WorkloadSettings {
    pub(crate) given: Vec<(Workload, f64)>,
    pub(crate) params: Params,
    pub(crate) files: UserFiles,
    /// For each file that is a recording, the trace of the array's reads.
    pub(crate) replayed: Vec<(String, Arc<str>)>,
}

impl WorkloadSettings {
    /// Whether any of those that were given writes.
    pub(crate) fn writes(&self) -> bool {
        self.given.iter().any(|(workload, _)| workload.writes())
    }

    /// The workloads that were given, with no axis names, on an array whose axes have these.
    pub(crate) fn by_position(&self, axes: &[String]) -> Result<Vec<(Workload, f64)>> {
        let place =
            |(workload, weight): &(Workload, f64)| Ok((workload.by_position(axes)?, *weight));
        self.given
            .iter()
            .map(place)
            .collect::<Result<_>>()
            .map_err(|error| error.within("--workloads"))
    }

    /// A workload's job on an array of this shape.
    pub(crate) fn job(&self, workload: &Workload, shape: &[u64]) -> Result<Job> {
        let read = |file: &str| match self
            .replayed
            .iter()
            .find(|(recording, _)| recording == file)
        {
            Some((_, trace)) => Ok(trace.to_string()),
            None => self.files.read_text(file),
        };
        workload.job(shape, &self.params, &read)
    }
}
