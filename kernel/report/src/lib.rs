//! What the kernel, the command line and the viewer share: values, chunk arithmetic, the result
//! format and the ranking. It does no I/O, so that it also builds for WASM.
//!
//! This crate is internal. Programs use the `chunkbench` crate, whose API is the stable one.

pub mod axis;
pub mod error;
pub mod grid;
pub mod index;
pub mod random;
pub mod rank;
pub mod record;
pub mod shape;
pub mod stats;
pub mod text;
pub mod units;
pub mod workload;

mod columns;
pub mod compare;
pub mod export;
pub mod history;
pub mod import;
#[cfg(feature = "plot")]
pub mod plot;
pub mod summary;

pub use error::{Error, ErrorKind, Result};

/// Settings that make a property test quick and repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
