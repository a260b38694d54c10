//! Whole datasets: opening them, what their nodes mean, and joining, translating, rewriting and
//! verifying them.
//!
//! This crate is internal. Programs use the `chunkbench` crate, whose API is the stable one.

pub mod apply;
pub mod contents;
pub mod convention;
mod join;
pub mod layout;
pub mod open;
pub mod python;
pub mod rewrite;
pub mod source;
#[cfg(test)]
mod test_datasets;
mod times;
pub mod translate;
pub mod user_files;
pub mod verify;

use chunkbench_model::{Error, ErrorKind, Result};
use chunkbench_storage::Stop;

/// Settings that make a property test quick and repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
