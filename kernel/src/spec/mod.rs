//! What to measure. Flags, config files and programs all set it through one table of settings.

mod config;
mod settings;

use std::path::{Path, PathBuf};

use chunkbench_model::axis::Base;
use chunkbench_model::record::Prices;
use chunkbench_model::shape::{Dims, Shape};
use chunkbench_model::workload::{Params, Workload};

use crate::host::page_cache::Cache;
use crate::reader::Kind;
use crate::source::Pattern;
use crate::store::{Access, Link};
use crate::{Error, Result, Stop};
use chunkbench_model::codec::Codec;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::enum_of_words;
use chunkbench_model::layout::{Encoding, FormatName};

pub use settings::{Arity, SETTINGS, Setting};

enum_of_words! {
    /// The library for which `tune` prints code.
    pub(crate) Emit, "target" {
        Anndata = "anndata",
        Zarr = "zarr",
        Xarray = "xarray",
        H5py = "h5py",
        H5repack = "h5repack",
    }
}

/// A Python environment.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Environment {
    pub(crate) name: String,
    pub(crate) origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Origin {
    /// An interpreter or a virtual environment's folder, or a program on PATH.
    Path(String),
    /// One that uv builds from requirements, with this version of Python if one is given.
    Requirements { packages: Vec<String>, python: Option<String> },
}

impl Default for Environment {
    fn default() -> Self {
        Self { name: "python3".into(), origin: Origin::Path("python3".into()) }
    }
}

/// What to measure: the settings of `chunkbench run`, under the names of its flags.
///
/// ```
/// let mut spec = chunkbench::Spec::default();
/// spec.set("shape", ["2000x500"])?.set("chunks", ["100x500", "2000x25"])?;
/// # Ok::<(), chunkbench::Error>(())
/// ```
// An empty list or a `None` is a setting that was not given. In a list, `None` is the value
// `none`, `default` or `contiguous`.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Spec {
    pub(crate) input: Option<String>,
    pub(crate) array: Option<String>,
    pub(crate) in_place: bool,
    pub(crate) sample: Option<u64>,
    pub(crate) shape: Option<Dims>,
    pub(crate) dtype: Option<Dtype>,
    pub(crate) pattern: Option<Pattern>,
    pub(crate) density: Option<f64>,

    /// `None` is Zarr in the version of `zarr_format`.
    pub(crate) formats: Vec<Option<FormatName>>,
    pub(crate) zarr_format: Option<FormatName>,
    pub(crate) chunks: Vec<Option<Shape>>,
    pub(crate) shards: Vec<Option<Shape>>,
    pub(crate) codecs: Vec<Option<Codec>>,
    pub(crate) encodings: Vec<Encoding>,
    pub(crate) sparse_chunks: Vec<Option<u64>>,
    pub(crate) hdf5_pages: Vec<Option<u64>>,

    pub(crate) stores: Vec<String>,
    pub(crate) links: Vec<Option<Link>>,
    pub(crate) in_flight: Vec<u64>,
    pub(crate) merge_gap: Option<u64>,
    pub(crate) caches: Vec<Cache>,
    pub(crate) access: Access,
    pub(crate) prices: Prices,
    pub(crate) work_dir: Option<String>,
    pub(crate) force: bool,
    pub(crate) max_scratch: Option<u64>,

    pub(crate) readers: Vec<Kind>,
    pub(crate) read_chunks: Vec<Option<Shape>>,
    pub(crate) workers: Vec<u64>,
    pub(crate) environments: Vec<Environment>,
    pub(crate) count_requests: bool,
    /// Whether h5py fetches only what it asks for. `tune` sets it.
    pub(crate) no_read_ahead: bool,
    /// Seconds that one sample of a Python reader may take.
    pub(crate) timeout: Option<f64>,
    pub(crate) scheduler: Option<String>,
    pub(crate) threads_per_worker: Vec<u64>,
    pub(crate) no_processes: bool,
    /// Bytes for each Dask worker, or for another Python reader's process. Zero is no limit.
    pub(crate) memory_limit: Option<u64>,

    pub(crate) workloads: Vec<(Workload, f64)>,
    pub(crate) params: Params,

    pub(crate) base: Option<Base>,
    pub(crate) repeats: Option<u64>,
    pub(crate) quick: bool,
    pub(crate) label: String,
    pub(crate) machine: Option<String>,

    pub(crate) budget: Option<f64>,
    pub(crate) max_objects: Option<u64>,
    pub(crate) max_size: Option<u64>,
    pub(crate) max_memory: Option<u64>,
    pub(crate) emit: Option<Emit>,

    pub(crate) stop: Stop,
    /// The folder of the config file.
    config_folder: Option<PathBuf>,
    /// The text of each setting that was given.
    given: Vec<(&'static str, Vec<String>)>,
}

impl Spec {
    /// Sets a setting to these values, in place of any that it had. The name is that of the flag
    /// without its dashes, or `input`. A flag that takes no value is set to `true` or `false`.
    pub fn set(&mut self, name: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Result<&mut Self> {
        let setting = Setting::find(name)?;
        let values: Vec<String> = values.into_iter().map(|value| value.as_ref().to_owned()).collect();
        setting.apply(self, &values).map_err(|error| error.within(setting.flag()))?;
        self.given.retain(|(name, _)| *name != setting.name);
        self.given.push((setting.name, values));
        Ok(self)
    }

    /// Reads the settings in a TOML file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut spec = Self { config_folder: path.parent().map(Path::to_owned), ..Self::default() };
        config::apply(&mut spec, &read_text(path)?).map_err(|error| error.within(path.display()))?;
        Ok(spec)
    }

    /// A handle that stops a run of this spec from another thread.
    pub fn stop(&self) -> Stop {
        self.stop.clone()
    }

    /// The values that a setting was given, as text.
    #[doc(hidden)]
    pub fn given(&self, name: &str) -> &[String] {
        self.given.iter().find(|(given, _)| *given == name).map_or(&[], |(_, values)| values)
    }

    /// Whether a flag that takes no value is on.
    #[doc(hidden)]
    pub fn is_on(&self, name: &str) -> bool {
        self.given(name).first().is_some_and(|value| settings::switch(value) == Ok(true))
    }

    /// A file to read: as it is named, or else beside the config file if it is only there.
    #[doc(hidden)]
    pub fn locate(&self, file: &str) -> PathBuf {
        let beside = self.config_folder.as_ref().map(|folder| folder.join(file));
        beside.filter(|beside| !Path::new(file).exists() && beside.exists()).unwrap_or_else(|| file.into())
    }
}

/// Reads a config file or a trace.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    use std::io::Read;
    const LIMIT: u64 = 64 << 20;
    let mut bytes = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(LIMIT + 1).read_to_end(&mut bytes)).map_err(|error| {
        Error::invalid(format!("cannot read {}: {error}", path.display())).with_fix("check the path")
    })?;
    if bytes.len() as u64 > LIMIT {
        return Err(Error::invalid(format!("{} is larger than 64 MiB", path.display())).with_fix("use a shorter file"));
    }
    chunkbench_model::text::decode(&bytes).map_err(|error| error.within(path.display()))
}
