//! Bytes and arrays: the machine, stores, codecs, and the HDF5 and Zarr formats.
//!
//! This crate is internal. Programs use the `chunkbench` crate, whose API is the stable one.

pub mod array;
pub mod buffer;
pub mod codec;
pub mod format;
pub mod host;
pub mod parallel;
mod simd;
mod stop;
pub mod store;
pub mod workspace;

use chunkbench_model::{Error, ErrorKind, Result};

pub use stop::Stop;

/// Returns settings that make a property test quick and repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
