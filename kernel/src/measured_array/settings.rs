//! The flags that say which array to measure, and which workloads to run on it.
//!
//! A *workload* is a pattern of reads, such as a sum over the whole array. Resolved on an array's
//! shape it gives a *job*: the selections to read, and what to compute from them.
//!
//! INPUT is the dataset that the user names on the command line. Without an INPUT, we *generate*
//! the array's values.

use std::sync::Arc;

use chunkbench_dataset::joining::Joining;
use chunkbench_dataset::user_files::UserFiles;
use chunkbench_dataset::values::Pattern;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::Shape;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::{Params, Workload, WorkloadJob};

use crate::{Error, Result};

/// The flags that name INPUT and its arrays, or describe the data to generate. `None` is a flag
/// that was not given.
#[derive(Clone, Debug, Default)]
pub(crate) struct DataSettings {
    /// The path or URL of INPUT, or the first of several.
    pub(crate) input: Option<StoreUrl>,
    /// The others, if INPUT is several paths.
    pub(crate) more_inputs: Vec<StoreUrl>,
    /// How INPUT's files become one dataset.
    pub(crate) joining: Joining,
    /// The paths that `--array` was given.
    pub(crate) arrays: Vec<String>,
    /// Whether INPUT is timed where it lies, with no copy.
    pub(crate) in_place: bool,
    /// The most bytes of the array to measure.
    pub(crate) sample: Option<u64>,
    /// The shape of the data to generate.
    pub(crate) shape: Option<Shape>,
    /// The type of the values to generate.
    pub(crate) dtype: Option<Dtype>,
    /// The kind of values to generate, from `--data`.
    pub(crate) pattern: Option<Pattern>,
    /// The share of generated values that are not zero. Giving it makes the data a sparse matrix.
    pub(crate) density: Option<f64>,
}

impl DataSettings {
    /// Returns the path that `--array` gives, for a verb that takes one array. Fails if there are
    /// several.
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

    /// Fails if a flag that describes generated data was given. Call this when there is an INPUT.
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

/// The workloads that the user gave, and the settings that they share.
#[derive(Clone, Debug, Default)]
pub(crate) struct WorkloadSettings {
    /// Each workload with its weight, which says how much its time counts.
    pub(crate) given: Vec<(Workload, f64)>,
    /// The settings that all workloads share.
    pub(crate) params: Params,
    /// Finds the files that workloads name.
    pub(crate) files: UserFiles,
    /// The files named by workloads that are recordings of a program's reads. Each entry has the
    /// file's name, and the recorded reads of the measured array as a *trace*: a text with one
    /// selection on each line. [`Self::job`] uses the trace in place of the file's content.
    pub(crate) replayed: Vec<(String, Arc<str>)>,
}

impl WorkloadSettings {
    /// Whether any of the given workloads writes.
    pub(crate) fn writes(&self) -> bool {
        self.given.iter().any(|(workload, _)| workload.writes())
    }

    /// Returns the given workloads with each axis name replaced by its position in `axes`.
    pub(crate) fn by_position(&self, axes: &[String]) -> Result<Vec<(Workload, f64)>> {
        let mut resolved = Vec::new();
        for (workload, weight) in &self.given {
            let workload = workload
                .by_position(axes)
                .map_err(|error| error.within("--workloads"))?;
            resolved.push((workload, *weight));
        }
        Ok(resolved)
    }

    /// Returns a workload's job on an array of this shape.
    ///
    /// If the workload names a file, this reads the file, or takes its trace from `replayed`.
    pub(crate) fn job(&self, workload: &Workload, shape: &[u64]) -> Result<WorkloadJob> {
        let read_file = |file: &str| {
            let replayed = self.replayed.iter().find(|(name, _)| name == file);
            match replayed {
                Some((_, trace)) => Ok(trace.to_string()),
                None => self.files.read_text(file),
            }
        };
        workload.job(shape, &self.params, &read_file)
    }
}
