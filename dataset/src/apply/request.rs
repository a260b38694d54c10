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
pub struct Request {
    /// Where INPUT is. Its credentials serve for OUTPUT too.
    pub input: DatasetAddress,
    /// OUTPUT's path or URL.
    pub output: String,
    /// The paths that `--array` gives.
    pub arrays: Vec<String>,
    /// The layout flags. They win over `advice`.
    pub layout: LayoutRequest,
    /// From a result: the arrays that it is about, each with the layout that stands in place of its own.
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
    /// Stops it early.
    #[serde(skip)]
    pub stop: Stop,
}

impl Request {
    /// OUTPUT's format: the one that was given, or the advice's, or the one that its name says, or INPUT's `own`.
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

    /// The request for one worker of a cluster, whose current folder is another. It gets one thread and this memory.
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
