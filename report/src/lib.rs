//! What results say: statistics, the one ranking, gates, histories, import, export and charts.
//! It does no I/O, so that it also builds for WASM.
//!
//! This crate is internal. Programs use the `chunkbench` crate, whose API is the stable one.

pub mod advice;
pub mod rank;
pub mod stats;

mod columns;
pub mod compare;
pub mod export;
pub mod history;
pub mod import;
#[cfg(feature = "plot")]
pub mod plot;
pub mod summary;

/// Settings that make a property test quick and repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
