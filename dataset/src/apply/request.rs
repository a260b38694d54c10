//! What `apply` is asked to do, as a value that can also be sent to a cluster's workers.

use chunkbench_model::format::FormatName;
use chunkbench_model::record::SavedLayout;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::format;
use chunkbench_storage::workspace::Resources;
use serde::{Deserialize, Serialize};

use crate::layout::{LayoutRequest, Preset};
use crate::open::DatasetAddress;
use crate::python::Environment;
use crate::{Error, Result, Stop};

/// The arguments of `chunkbench apply`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ApplyRequest {
    /// Where INPUT is. Its credentials serve for OUTPUT too.
    pub input: DatasetAddress,
    /// OUTPUT's path or URL.
    pub output: String,
    /// The paths that `--array` gives.
    pub arrays: Vec<String>,
    /// The layout flags. They win over `advice`.
    pub layout: LayoutRequest,
    /// `--preset`. The layout flags win over it too.
    pub preset: Option<Preset>,
    /// The advice that `--from RESULT` gives: the path of each array that the saved result is
    /// about, with the layout that it recommends.
    pub advice: Vec<(String, SavedLayout)>,
    /// Whether the advice was tuned for arrays that will grow. Its chunks may then reach past an
    /// array's present end.
    pub will_grow: bool,
    /// Whether INPUT is one file of `--each`. It may then lack the arrays that the advice names.
    pub is_one_of_many: bool,
    /// The memory, the threads and the scratch folder to use.
    pub resources: Resources,
    /// The Python to use. In it, the dataset's own library checks OUTPUT, Dask's scheduler is
    /// reached, and h5py or zarr-python chooses the lengths for `--chunks auto`.
    #[serde(skip)]
    pub python: Option<Environment>,
    /// The address of the Dask cluster that shares the work.
    #[serde(skip)]
    pub scheduler: Option<String>,
    /// Whether OUTPUT is left unchecked.
    pub no_verify: bool,
    /// The signal to stop early, as on Ctrl-C.
    #[serde(skip)]
    pub stop: Stop,
}

impl ApplyRequest {
    /// Decides OUTPUT's format. The first of these that is given wins: `--format`, the advice, the
    /// ending of OUTPUT's name, and `input_format`. Fails if OUTPUT is a zip file.
    pub(super) fn format(&self, input_format: FormatName) -> Result<FormatName> {
        let ending = self
            .output
            .trim_end_matches('/')
            .rsplit_once('.')
            .map(|(_, ending)| ending);
        if ending.is_some_and(|ending| ending.eq_ignore_ascii_case("zip")) {
            return Err(Error::invalid("OUTPUT cannot be a zip file")
                .with_fix("write a folder that ends in .zarr, and zip that afterwards"));
        }
        if self.layout.format.is_given() {
            return Ok(self.layout.format_for(input_format));
        }
        let advised = self
            .advice
            .first()
            .and_then(|(_, layout)| Some(layout.typed()?.format));
        let by_name = format::by_name(&self.output, self.layout.zarr_version(Some(input_format)));
        Ok(self
            .layout
            .format_for(advised.or(by_name).unwrap_or(input_format)))
    }

    /// Returns the request to send to a worker of a cluster. Paths become absolute, since the
    /// worker runs in another folder. The worker gets one thread, and `memory` bytes.
    pub(super) fn for_worker(&self, memory: u64) -> Result<Self> {
        let absolute = |address: &str| match StoreUrl::of_dataset(address).path() {
            Some(path) => std::path::absolute(path)
                .map(|path| path.display().to_string())
                .map_err(Error::invalid),
            None => Ok(address.to_owned()),
        };
        let mut request = self.clone();
        request.input.url = absolute(&self.input.url)?;
        for url in &mut request.input.more_urls {
            *url = absolute(url)?;
        }
        request.output = absolute(&self.output)?;
        request.resources = Resources {
            max_memory: Some(memory),
            work_dir: None,
            workers: Some(1),
            ..request.resources
        };
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use FormatName::{Hdf5, Zarr2, Zarr3};

    use super::*;
    use crate::layout::LayoutFlag;

    fn to(output: &str) -> ApplyRequest {
        ApplyRequest {
            output: output.into(),
            ..ApplyRequest::default()
        }
    }

    #[test]
    fn the_ending_of_output_gives_its_format() {
        for (output, own, expected) in [
            ("a.zarr", Hdf5, Zarr3),
            ("a.zarr/", Zarr2, Zarr2),
            ("a.h5", Zarr3, Hdf5),
            ("a.h5ad", Zarr2, Hdf5),
            ("a.nc", Zarr3, Hdf5),
            ("a.loom", Zarr3, Hdf5),
            ("a", Zarr2, Zarr2),
        ] {
            assert_eq!(to(output).format(own), Ok(expected), "{output}");
        }
    }

    #[test]
    fn the_format_flag_wins_over_the_ending() {
        let mut request = to("a.h5");
        request.layout.format = LayoutFlag::Value(Zarr2);
        assert_eq!(request.format(Hdf5), Ok(Zarr2));
    }

    #[test]
    fn output_cannot_be_a_zip_file() {
        let error = to("a.zarr.ZIP").format(Zarr3).unwrap_err();
        assert!(error.cause().contains("zip"));
    }

    #[test]
    fn a_worker_gets_absolute_paths_and_one_thread() {
        let mut request = to("a.zarr");
        request.input.url = "http://127.0.0.1:1/in.zarr".into();
        let sent = request.for_worker(123).unwrap();
        let here = std::env::current_dir().unwrap();
        assert_eq!(sent.output, here.join("a.zarr").to_str().unwrap());
        assert_eq!(sent.input.url, request.input.url);
        assert_eq!(sent.resources.workers, Some(1));
        assert_eq!(sent.resources.max_memory, Some(123));
    }
}
