//! The values that every other crate shares: datasets, layouts, store addresses, workloads, cases
//! and samples, with the arithmetic on chunks. It does no I/O, so that it also builds for WASM.
//!
//! This crate is internal. Programs use the `chunkbench` crate, whose API is the stable one.

mod advice;
pub mod axis;
mod axis_names;
pub mod codec;
pub mod data_type;
pub mod dataset;
pub mod dtype;
pub mod error;
pub mod format;
pub mod grid;
pub mod index;
pub mod json;
pub mod layout;
pub mod link;
pub mod prices;
pub mod random;
pub mod record;
pub mod recording;
mod saved_layout;
pub mod secrets;
pub mod shape;
pub mod shared;
pub mod store_url;
pub mod text;
pub mod units;
mod words;
pub mod workload;

pub use error::{Error, ErrorKind, Result, nearest_word};

/// Settings that make a property test quick and repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
