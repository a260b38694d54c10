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
use chunkbench_dataset::each;
use chunkbench_dataset::joining::Joining;
use chunkbench_dataset::open::DatasetAddress;
use chunkbench_dataset::verify::VerifyRequest;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::text::{path_word, shell_word};
use chunkbench_storage::workspace::Resources;

use super::Spec;
use crate::{Error, Result};

#[doc(hidden)]
impl Spec {
    /// Returns what is needed to open INPUT: its paths or URLs, how they are joined, and how to
    /// sign in. Returns `None` if no INPUT was given. The URL keeps any secrets, so it must not be
    /// shown.
    pub fn input_address(&self) -> Option<DatasetAddress> {
        let located = |input: &StoreUrl| {
            let path = self.workloads.files.locate(input.with_secrets());
            path.to_string_lossy().into_owned()
        };
        Some(DatasetAddress {
            url: located(self.data.input.as_ref()?),
            more_urls: self.data.more_inputs.iter().map(located).collect(),
            joining: Joining {
                seed: self.workloads.params.seed,
                ..self.data.joining.clone()
            },
            access: self.stores.access,
        })
    }

    /// Returns the words of a command that name INPUT, and say how its files become a dataset.
    pub(crate) fn input_words(&self) -> (Vec<String>, Vec<String>) {
        let address = self
            .tuning
            .all_files
            .clone()
            .or_else(|| self.input_address());
        let urls = address.map(|address| address.urls()).unwrap_or_default();
        let paths = urls.iter().map(|url| path_word(url.as_str())).collect();
        let mut flags = Vec::new();
        for name in ["concat", "order-by", "join"] {
            let values = self.given(name).iter();
            flags.extend(values.map(|value| format!("--{name}={}", shell_word(value))));
        }
        if self.data.joining.shuffle_rows {
            flags.push(format!(
                "--shuffle-rows --seed={}",
                self.workloads.params.seed
            ));
        }
        if self.tuning.each {
            flags.push("--each".to_owned());
        }
        (paths, flags)
    }

    /// Returns these settings with the largest of INPUT's files as INPUT, if `--each` is given.
    pub(crate) fn for_largest_file(&self) -> Result<Self> {
        let mut spec = self.clone();
        let Some(address) = self
            .input_address()
            .filter(|_| self.tuning.each && self.tuning.all_files.is_none())
        else {
            return Ok(spec);
        };
        if self.tuning.apply.is_some() {
            return Err(Error::invalid("with --each, tune only advises")
                .with_fix("leave out --apply, and then run the apply command that tune prints"));
        }
        spec.set("input", [each::largest_file(&address, &self.stop)?])?;
        spec.tuning.all_files = Some(address);
        Ok(spec)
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
            new: DatasetAddress::of(new, self.stores.access),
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
