//! Whole datasets, which are HDF5 files or Zarr stores. This crate opens them, and knows what their
//! groups and arrays mean to libraries such as xarray and anndata. It joins several files into one
//! dataset, translates between formats, rewrites a dataset in a new layout, and verifies that two
//! hold the same.
//!
//! This crate is internal. Programs use the `chunkbench` crate, whose API is the stable one.

pub mod append;
mod append_scratch;
pub mod apply;
mod cells;
pub mod contents;
pub mod convention;
pub mod each;
mod join;
pub mod joining;
pub mod layout;
pub mod open;
pub mod python;
pub mod rewrite;
#[cfg(test)]
mod test_datasets;
mod times;
pub mod translate;
pub mod user_files;
pub mod values;
pub mod verify;

use chunkbench_model::{Error, ErrorKind, Result};
use chunkbench_storage::Stop;

/// Returns the settings for a property test that gives the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
