//! Recordings among a spec's workloads. A recording holds the reads of a user's program, and can
//! also name INPUT and its array.
//!
//! A **spec** holds the settings of one command, from its flags and its config file.
//!
//! INPUT is the dataset that is measured. A recording is given as the workload `trace:FILE`, whose
//! **weight** says how much it counts among the workloads.

use std::path::Path;

use chunkbench_dataset::convention;
use chunkbench_dataset::open::Dataset;
use chunkbench_model::recording::Recording;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::Workload;
use chunkbench_storage::format::shown;

use super::Spec;
use crate::recording::{self, InputReads, Join};
use crate::{Error, Result};

impl Spec {
    /// Loads each recording among the workloads. Returns its file name, its weight and its content.
    fn recordings(&self) -> Result<Vec<(String, f64, Recording)>> {
        let mut found = Vec::new();
        for (workload, weight) in &self.workloads.given {
            // A trace may also be a plain list of selections.
            if let Workload::Trace(file) = workload
                && let Some(recording) = recording::load(&self.workloads.files.locate(file))?
            {
                found.push((file.clone(), *weight, recording));
            }
        }
        Ok(found)
    }

    /// Picks the reads of INPUT out of a recording, which may also hold reads of other datasets.
    pub(crate) fn reads_in(&self, recording: &Recording) -> Result<InputReads> {
        let located = |input: &StoreUrl| {
            let path = self.workloads.files.locate(input.as_str());
            StoreUrl::of_dataset(&path.to_string_lossy())
        };
        let input = self.data.input.as_ref().map(located);
        InputReads::of(recording, input.as_ref(), self.join()?.as_ref())
    }

    /// Describes the files that `--concat` joins, or returns `None` without that flag. This reads
    /// the metadata of every file.
    fn join(&self) -> Result<Option<Join>> {
        let (Some(axis), Some(address)) = (&self.data.joining.concat, self.input_address()) else {
            return Ok(None);
        };
        let workspace = self.stores.workspace(&self.stop)?;
        let dataset = Dataset::open(&address, &self.stop)?;
        let meta = dataset.as_file("", &workspace)?.container.describe()?;
        Ok(Some(Join {
            axis: axis.clone(),
            members: dataset.files.iter().map(|file| file.key.clone()).collect(),
            arrays: convention::arrays(&meta),
        }))
    }

    /// Sets INPUT to the dataset that the program read most. Does nothing if the flags name an
    /// INPUT or describe generated data.
    fn set_default_input(&mut self, reads: &InputReads) -> Result<()> {
        if self.data.input.is_none() && self.data.shape.is_none() {
            self.set("input", [&reads.dataset])?;
        }
        Ok(())
    }

    /// Returns the settings for `run`, which replays each recording's exact reads of one array. If
    /// the flags name no INPUT or no array, those are taken from the recording.
    pub(crate) fn with_recordings_replayed(&self) -> Result<Self> {
        let mut spec = self.clone();
        for (file, _, recording) in self.recordings()? {
            let reads = spec
                .reads_in(&recording)
                .map_err(|error| error.within(&file))?;
            spec.set_default_input(&reads)?;
            let array = match spec.data.one_array()? {
                Some(path) => reads
                    .array(path)
                    .ok_or_else(|| reads.lacks(shown(path)).within(&file))?,
                None => reads.arrays.first().ok_or_else(|| {
                    Error::invalid(format!("{file}: all of its reads of INPUT select nothing"))
                        .with_fix(
                            "record the program again, or describe its reads with --workloads",
                        )
                })?,
            };
            if spec.data.input.is_some() && !array.path.is_empty() {
                spec.set("array", [&array.path])?;
            }
            spec.workloads
                .replayed
                .push((file, array.trace(&recording).into()));
        }
        Ok(spec)
    }

    /// Takes the recordings out of the workloads, for `tune`. Returns the remaining settings, and
    /// the reads of all recordings as those of one program, or `None` if there is no recording. If
    /// the flags name no INPUT, it is taken from the recordings.
    pub(super) fn without_recordings(&self) -> Result<(Self, Option<InputReads>)> {
        let mut spec = self.clone();
        let mut joined: Option<Recording> = None;
        for (file, weight, recording) in self.recordings()? {
            let trace = Workload::Trace(file);
            spec.workloads
                .given
                .retain(|(workload, _)| *workload != trace);
            joined.get_or_insert_default().append(recording, weight);
        }
        let Some(joined) = joined else {
            return Ok((spec, None));
        };
        let reads = spec.reads_in(&joined)?;
        spec.set_default_input(&reads)?;
        Ok((spec, Some(reads)))
    }

    /// Returns these settings with one more workload: the recording at `path`, which `tune` has
    /// just made of the user's program. `python` is the interpreter that ran the program, and is
    /// used for reading unless `--python` was given. Both are added as flags, so that the result
    /// says how to repeat the search.
    pub(crate) fn with_own_recording(&self, path: &Path, python: &str) -> Result<Self> {
        let mut spec = self.clone();
        let trace = format!("trace:{}@1", path.display());
        spec.set("workloads", self.given("workloads").iter().chain([&trace]))?;
        // This interpreter can be trusted, since the user's own command has just started it. An
        // interpreter that is only named in a recording's file is not trusted, since the file could
        // come from anyone.
        if self.reading.environments.is_empty() && Path::new(python).is_file() {
            spec.set("python", [format!("program={python}")])?;
        }
        Ok(spec)
    }
}
