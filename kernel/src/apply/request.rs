//! What `apply` is asked to do, as a value that can also be sent to a cluster's workers.

use chunkbench_model::layout::FormatName;
use chunkbench_model::record::SavedLayout;
use chunkbench_model::store_url::StoreUrl;
use serde::{Deserialize, Serialize};

use crate::spec::Spec;
use crate::{Error, Result, Stop};

/// The arguments of `chunkbench apply`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    /// INPUT's address.
    pub input: String,
    /// OUTPUT's address.
    pub output: String,
    /// The flags that `run` has too, by their names.
    pub flags: Vec<(String, Vec<String>)>,
    /// From a result: the arrays that it is about, each with the layout that stands in place of its own.
    pub advice: Vec<(String, SavedLayout)>,
    /// Whether those layouts are for a larger shape, so that their chunks may reach past the edge.
    pub will_grow: bool,
    /// The axis along which the files at INPUT are joined.
    pub concat: Option<String>,
    /// Whether OUTPUT is left unchecked.
    pub no_verify: bool,
    /// Stops it early.
    #[serde(skip)]
    pub stop: Stop,
}

impl Request {
    pub(super) fn spec(&self) -> Result<Spec> {
        let mut spec = Spec::default();
        spec.stop = self.stop.clone();
        spec.set("input", [&self.input])?;
        for (name, values) in &self.flags {
            spec.set(name, values)?;
        }
        if spec.layouts.has_auto() && spec.reading.python.scheduler.is_some() {
            return Err(Error::invalid("each worker of a cluster could choose different lengths for `auto`")
                .with_fix("give the lengths that --dry-run shows without --scheduler"));
        }
        Ok(spec)
    }

    /// OUTPUT's format: the one that was given, or the advice's, or the one that its name says, or INPUT's.
    pub(super) fn format(&self, spec: &Spec, own: FormatName) -> Result<FormatName> {
        let zarr = spec.layouts.zarr_format.unwrap_or(if own == FormatName::Zarr2 { own } else { FormatName::Zarr3 });
        if self
            .output
            .trim_end_matches('/')
            .to_ascii_lowercase()
            .rsplit_once('.')
            .is_some_and(|(_, ending)| ending == "zip")
        {
            return Err(Error::invalid("OUTPUT cannot be a zip file")
                .with_fix("write a folder that ends in .zarr, and zip that afterwards"));
        }
        let by_name = chunkbench_storage::format::by_name(&self.output, zarr).unwrap_or(own);
        let advised = self.advice.first().and_then(|(_, layout)| Some(layout.typed()?.format));
        Ok(spec.layouts.formats.first().map(|given| given.unwrap_or(zarr)).or(advised).unwrap_or(by_name))
    }

    /// The same request for a process whose current folder is another.
    pub(super) fn with_absolute_paths(&self) -> Result<Self> {
        let absolute = |address: &str| match StoreUrl::of_dataset(address).path() {
            Some(path) => std::path::absolute(path).map(|path| path.display().to_string()).map_err(Error::invalid),
            None => Ok(address.to_owned()),
        };
        let mut request = Self { input: absolute(&self.input)?, output: absolute(&self.output)?, ..self.clone() };
        for (_, folders) in request.flags.iter_mut().filter(|(name, _)| name == "work-dir") {
            *folders = folders.iter().map(|folder| absolute(folder)).collect::<Result<_>>()?;
        }
        Ok(request)
    }
}
