//! Measures HDF5 and Zarr layouts on disks and object stores.
//!
//! Build a [`Spec`] from the settings of `chunkbench run`, call [`run`], and get a [`Report`]:
//!
//! ```
#![doc = include_str!("../examples/rank_layouts.rs")]
//! ```

mod bare_read;
mod compute;
mod cost;
mod inspect;
mod measure;
mod measured_array;
mod plan;
mod probe;
mod reader;
mod recording;
mod run;
mod run_arrays;
mod run_command;
mod run_functions;
mod spec;
#[cfg(test)]
mod tests;
mod tune;

pub use chunkbench_model::{Error, ErrorKind, Result};
pub use chunkbench_storage::Stop;
pub use measure::{Event, Report};
pub use run::run;
pub use spec::Spec;
pub use tune::tune;

/// What the command line and the benchmarks need beyond the stable API. It may change in any
/// release.
#[doc(hidden)]
pub mod internal {
    pub use crate::bare_read::BareRead;
    pub use crate::inspect::*;
    pub use crate::probe::{Probed, probe};
    pub use crate::recording::{FirstRun, ProgramRun, UserProgram, join_parts, summarize};
    pub use crate::run::dry_run;
    pub use crate::run_command::run_command;
    pub use crate::spec::{Arity, RunSettings, SCRIPT_FLAGS, SETTINGS, Setting};
    pub use crate::tune::{
        AdvisedLayouts, Frontend, Step, apply_and_time, dry_tune, tune_and_apply,
    };
}

/// Settings that make a property test quick and repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
