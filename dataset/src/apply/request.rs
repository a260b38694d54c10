//! What `apply` is asked to do, as a value that can also be sent to a cluster's workers.

use chunkbench_model::format::FormatName;
use chunkbench_model::record::SavedLayout;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::format;
use chunkbench_storage::workspace::Resources;
use serde::{Deserialize, Serialize};

use crate::layout::LayoutRequest;
use crate::open::DatasetAddress;
use crate::python::Environment;
use crate::{Error, Result, Stop};

/// The arguments of `chunkbench apply`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
// RENAME: ApplyRequest
pub struct Request {
    /// Where INPUT is. Its credentials serve for OUTPUT too.
    pub input: DatasetAddress,
    /// OUTPUT's path or URL.
    pub output: String,
    /// The paths that `--array` gives.
    pub arrays: Vec<String>,
    /// The layout flags. They win over `advice`.
    pub layout: LayoutRequest,
    /// From `--from RESULT`: the path of each array that the result is about, with its recommended
    /// layout.
    pub advice: Vec<(String, SavedLayout)>,
    /// Whether those layouts are for a larger shape, so that their chunks may reach past the edge.
    pub will_grow: bool,
    /// The memory, the threads and the scratch folder to use.
    pub resources: Resources,
    /// The Python that judges OUTPUT, talks to the scheduler, and says what `auto` stands for.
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

impl Request {
    /// OUTPUT's format. The first of these decides: `--format`, the advice, the ending of OUTPUT's
    /// name, and INPUT's format `own`.
    pub(super) fn format(&self, own: FormatName) -> Result<FormatName> {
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
            return Ok(self.layout.format_for(own));
        }
        let advised = self
            .advice
            .first()
            .and_then(|(_, layout)| Some(layout.typed()?.format));
        let by_name = format::by_name(&self.output, self.layout.zarr_version(Some(own)));
        Ok(self.layout.format_for(advised.or(by_name).unwrap_or(own)))
    }

    /// The request for one worker of a cluster, whose current folder is another. It gets one thread
    /// and this memory.
    pub(super) fn for_worker(&self, memory: u64) -> Result<Self> {
        let absolute = |address: &str| match StoreUrl::of_dataset(address).path() {
            Some(path) => std::path::absolute(path)
                .map(|path| path.display().to_string())
                .map_err(Error::invalid),
            None => Ok(address.to_owned()),
        };
        let mut request = self.clone();
        request.input.url = absolute(&self.input.url)?;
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
    use crate::layout::Flag;

    fn to(output: &str) -> Request {
        Request {
            output: output.into(),
            ..Request::default()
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
        request.layout.format = Flag::Value(Zarr2);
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
