//! What to measure. Flags, config files and programs all set it through one table of settings.
//!
//! INPUT is the user's dataset, and OUTPUT is its copy in a new layout. A **round** times
//! everything that is compared once. A **regression gate** checks whether anything is slower than a
//! baseline.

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

use chunkbench_dataset::python::EnvironmentSource;
use chunkbench_dataset::user_files::read_text;
use chunkbench_model::axis::Baseline;
use chunkbench_model::enum_of_words;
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

enum_of_words! {
    /// What `tune` makes as small as it can.
    pub(crate) Goal, "goal" {
        Time = "time",
        Cost = "cost",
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
    pub(crate) data: DataSettings,
    pub(crate) layouts: LayoutSettings,
    pub(crate) stores: StoreSettings,
    pub(crate) reading: ReadingSettings,
    pub(crate) workloads: WorkloadSettings,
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
    /// Where the command saves the result. The kernel only keeps that out of INPUT.
    pub output: Option<String>,
    /// Whether the run is added to the result in `output`.
    pub append: bool,
    /// Whether every table is printed.
    pub print_all: bool,
    /// Whether only the plan is printed.
    pub dry_run: bool,
}

/// The settings that only `tune` has. A `None` was not given.
#[derive(Clone, Debug, Default)]
pub(crate) struct TuneSettings {
    /// The seconds that the search may take.
    pub(crate) budget_s: Option<f64>,
    /// The most files or objects that the recommended layout may have.
    pub(crate) max_objects: Option<u64>,
    /// The most bytes that the recommended layout may take in its store.
    pub(crate) max_size: Option<u64>,
    pub(crate) max_memory: Option<u64>,
    pub(crate) emit: Option<Emit>,
    pub(crate) goal: Option<Goal>,
    /// Where INPUT is written in the recommended layout.
    pub(crate) apply: Option<StoreUrl>,
    /// Whether the user's program may run again, whatever it writes.
    pub(crate) rerun: bool,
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

    /// The values that a setting was given, as text.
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

    /// The path of the first Python environment, unless there is none or uv builds it.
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
