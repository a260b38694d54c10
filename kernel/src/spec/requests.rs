//! Turns a spec into the requests that the `dataset` crate takes.
//!
//! A **spec** holds the settings of one command, from its flags and its config file. The requests
//! are for `apply` and `verify`.
//!
//! INPUT is the user's dataset, which `apply` rewrites and `verify` compares with a copy.
//!
//! A **request** is a struct with all that one such command needs, and has nothing to do with HTTP.

use chunkbench_model::format::FormatName;
use chunkbench_storage::format;
use std::path::Path;

use chunkbench_dataset::apply::ApplyRequest;
use chunkbench_dataset::open::DatasetAddress;
use chunkbench_dataset::verify::VerifyRequest;
use chunkbench_storage::workspace::Resources;

use super::Spec;
use crate::{Error, Result};

#[doc(hidden)]
impl Spec {
    /// Returns what is needed to open INPUT: its path or URL, the axis of `--concat`, and how to
    /// sign in. Returns `None` if no INPUT was given. The URL keeps any secrets, so it must not be
    /// shown.
    pub fn input_address(&self) -> Option<DatasetAddress> {
        let url = self
            .workloads
            .files
            .locate(self.data.input.as_ref()?.with_secrets());
        Some(DatasetAddress {
            url: url.to_string_lossy().into_owned(),
            concat: self.data.concat.clone(),
            access: self.stores.access,
        })
    }

    /// The request to write INPUT to `output`, with the first value of each layout flag.
    pub fn apply_request(&self, output: &str) -> Result<ApplyRequest> {
        Ok(ApplyRequest {
            input: self.input_address().unwrap_or_default(),
            output: output.to_owned(),
            arrays: self.data.arrays.clone(),
            layout: self.layouts.first_request(),
            resources: self.resources()?,
            python: self.reading.environments.first().cloned(),
            scheduler: self.reading.python.scheduler.clone(),
            stop: self.stop(),
            ..ApplyRequest::default()
        })
    }

    /// The request to compare INPUT with the dataset at `new`.
    pub fn verification(&self, new: &str) -> Result<VerifyRequest> {
        Ok(VerifyRequest {
            old: self.input_address().unwrap_or_default(),
            new: DatasetAddress {
                url: new.to_owned(),
                concat: None,
                access: self.stores.access,
            },
            resources: self.resources()?,
            python: self.reading.environments.first().cloned(),
            stop: self.stop(),
        })
    }

    /// Returns the file name for a scratch copy of INPUT in a format. A program may choose how to
    /// open a dataset by its name's ending. So the name is OUTPUT's if there is one, or else
    /// INPUT's as far as that suits the format.
    pub(crate) fn name_of_copy(&self, format: FormatName) -> String {
        let model = self.tuning.apply.as_ref().or(self.data.input.as_ref());
        let name = model.map_or("", |dataset| dataset.split().1);
        let name = name.replace(['*', '?', '[', ']'], "_");
        let name = name.strip_suffix(".zip").unwrap_or(&name);
        let ending = format::writer(format).extension();
        match format::by_name(name, FormatName::Zarr3) {
            Some(named) if named.is_zarr() == format.is_zarr() => name.to_owned(),
            Some(_) => Path::new(name).with_extension(ending).display().to_string(),
            None => format!("{name}.{ending}"),
        }
    }

    /// Returns the memory, folder and threads to work with. Fails unless `--work-dir` is local.
    fn resources(&self) -> Result<Resources> {
        let work_dir = self.stores.work_dir.as_ref();
        if let Some(folder) = work_dir.filter(|folder| folder.path().is_none_or(Path::is_file)) {
            return Err(Error::invalid(format!(
                "--work-dir {} is not a local folder",
                folder.safe_name("")
            ))
            .with_fix("choose a folder"));
        }
        Ok(Resources {
            max_memory: self.tuning.max_memory,
            work_dir: work_dir
                .and_then(|folder| folder.path())
                .map(Path::to_owned),
            workers: self
                .reading
                .workers
                .first()
                .map(|&workers| workers as usize),
            in_flight: self
                .reading
                .in_flight
                .first()
                .map(|&requests| requests as usize),
        })
    }
}
