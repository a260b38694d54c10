//! What to measure. Flags, config files and programs all set it through one table of settings.
//!
//! INPUT is the user's dataset, and OUTPUT is its copy in a new layout. A **round** times
//! everything that is compared once. A **regression gate** checks whether anything is slower than a
//! baseline.
//!
//! A **spec** holds the settings of one command. `run` times every combination of the given
//! settings, and `tune` searches for the best layout. The **baseline** is what the others are
//! compared with, such as `--base python=old`. The **kernel** is this crate, which the command line
//! calls.

mod axis_names;
mod config;
mod for_tune;
mod recordings;
mod requests;
mod saved;
mod session;
mod table;
mod values;

use std::path::Path;

use chunkbench_dataset::open::DatasetAddress;
use chunkbench_dataset::python::EnvironmentSource;
use chunkbench_dataset::user_files::read_text;
use chunkbench_model::axis::Baseline;
use chunkbench_model::enum_of_words;
use chunkbench_model::record::Goal;
use chunkbench_model::store_url::StoreUrl;

use crate::measure::{RecordSettings, StoreSettings};
use crate::measured_array::{DataSettings, WorkloadSettings};
use crate::plan::{LayoutSettings, ReadingSettings};
use crate::{Result, Stop};

pub(crate) use saved::saved_values;
pub use table::{Arity, SCRIPT_FLAGS, SETTINGS, Setting};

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

/// What to measure: the settings of `chunkbench run`, under the names of its flags.
///
/// ```
/// let mut spec = chunkbench::Spec::default();
/// spec.set("shape", ["2000x500"])?.set("chunks", ["100x500", "2000x25"])?;
/// # Ok::<(), chunkbench::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Spec {
    // Each layer of the kernel gets only its own part.
    /// Which array is measured, or how it is generated.
    pub(crate) data: DataSettings,
    /// The formats, chunks, shards and codecs to try.
    pub(crate) layouts: LayoutSettings,
    /// Where the layouts are written.
    pub(crate) stores: StoreSettings,
    /// The libraries that read, and the conditions under which they do.
    pub(crate) reading: ReadingSettings,
    /// The patterns of reads that are timed.
    pub(crate) workloads: WorkloadSettings,
    /// What only describes the run in its result, such as its label.
    pub(crate) record: RecordSettings,
    pub(crate) run: RunSettings,
    pub(crate) tuning: TuneSettings,
    pub(crate) stop: Stop,
    /// Each setting as the user spelled it, for the result's record and for commands that we print.
    given: Vec<(&'static str, Vec<String>)>,
}

/// How many rounds are run, and what becomes of the result.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag of its own")]
pub struct RunSettings {
    /// The baseline of a regression gate.
    pub(crate) base: Option<Baseline>,
    /// The exact number of rounds.
    pub repeats: Option<u64>,
    /// Whether to run one round on tiny data, and save nothing.
    pub quick: bool,
    /// The file in which the command line saves the result. The kernel does not write the file, and
    /// only checks that it lies outside INPUT.
    pub output: Option<String>,
    /// Whether the run is added to the result in `output`.
    pub append: bool,
    /// Whether every table is printed.
    pub print_all: bool,
    /// Whether to print what would be measured, and measure nothing.
    pub dry_run: bool,
}

/// The settings that only `tune` has. `None` means that the flag was not given.
#[derive(Clone, Debug, Default)]
pub(crate) struct TuneSettings {
    /// The seconds that the search may take.
    pub(crate) budget_s: Option<f64>,
    /// The most files or objects that the recommended layout may have.
    pub(crate) max_objects: Option<u64>,
    /// The most bytes that the recommended layout may take in its store.
    pub(crate) max_size: Option<u64>,
    /// The most bytes of memory that reading the recommended layout, or writing OUTPUT, may take.
    pub(crate) max_memory: Option<u64>,
    pub(crate) emit: Option<Emit>,
    pub(crate) goal: Option<Goal>,
    /// Where INPUT is written in the recommended layout.
    pub(crate) apply: Option<StoreUrl>,
    /// Whether `tune` may run the user's program again to time it on OUTPUT, even if the program
    /// writes files.
    pub(crate) rerun: bool,
    /// Whether INPUT is many files that stay apart.
    pub(crate) each: bool,
    /// With `each`, all those files. INPUT itself is then the one that stands for them.
    pub(crate) all_files: Option<DatasetAddress>,
}

impl Spec {
    /// Sets a setting to these values, in place of any that it had. The name is that of the flag
    /// without its dashes, or `input`. A flag that takes no value is set to `true` or `false`.
    pub fn set(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<&mut Self> {
        let setting = Setting::find(name)?;
        // A flag from the Dask chunk grid script, such as `--on-disk-chunks`, selects that script's
        // defaults.
        self.layouts.uses_script_flag |= table::is_script_flag(name);
        let values: Vec<String> = values
            .into_iter()
            .map(|value| value.as_ref().to_owned())
            .collect();
        let shown = if setting.name == "input" {
            "INPUT".to_owned()
        } else {
            format!("--{}", setting.name)
        };
        setting
            .apply(self, &values)
            .map_err(|error| error.within(shown))?;
        self.given.retain(|(name, _)| *name != setting.name);
        self.given.push((setting.name, values));
        Ok(self)
    }

    /// Reads the settings in a TOML file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut spec = Self::default();
        spec.workloads.files.config_folder = path.parent().map(Path::to_owned);
        config::apply(&mut spec, &read_text(path)?)
            .map_err(|error| error.within(path.display()))?;
        Ok(spec)
    }

    /// A handle that stops a run of this spec from another thread.
    pub fn stop(&self) -> Stop {
        self.stop.clone()
    }

    /// Returns the values that the user gave for a setting, as text. It is empty if none were
    /// given.
    pub(crate) fn given(&self, name: &str) -> &[String] {
        self.given
            .iter()
            .find(|(given, _)| *given == name)
            .map_or(&[], |(_, values)| values)
    }

    /// Whether a flag that takes no value is on.
    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.given(name)
            .first()
            .is_some_and(|value| values::switch(value) == Ok(true))
    }

    /// The settings on rounds and on the result, which the command line acts on.
    #[doc(hidden)]
    pub fn run_settings(&self) -> &RunSettings {
        &self.run
    }

    /// Whether `tune` is to write OUTPUT.
    #[doc(hidden)]
    pub fn will_apply(&self) -> bool {
        self.tuning.apply.is_some()
    }

    /// The number of rounds, if a flag sets it.
    pub(crate) fn exact_rounds(&self) -> Option<u64> {
        if self.run.quick {
            Some(1)
        } else {
            self.run.repeats
        }
    }

    /// Returns the path of the first interpreter of `--python`. Returns `None` if none was given,
    /// or if the first environment is a list of requirements that uv has to install.
    pub(crate) fn python_path(&self) -> Option<String> {
        match &self.reading.environments.first()?.origin {
            EnvironmentSource::Path(path) => Some(
                self.workloads
                    .files
                    .locate_with_home(path)
                    .display()
                    .to_string(),
            ),
            EnvironmentSource::Requirements { .. } => None,
        }
    }
}
