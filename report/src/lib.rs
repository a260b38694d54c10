//! Turns saved measurements into answers: statistics, rankings, the regression gate, histories,
//! import, export and charts. The crate does no I/O, so that it also builds for WASM.
//!
//! A *run* is one result. It holds *cases*, each of which is an array's layout with a store, a
//! reader and a workload. A *sample* is one timing of a case, and a *round* is one sample of every
//! case.
//!
//! This crate is internal. Programs use the `chunkbench` crate, whose API is the stable one.
//!
//! A *ranking* orders layouts by time. The *regression gate* (`chunkbench compare`) fails if a
//! change made a case worse. A *history* follows each case across many runs.

pub mod advice;
pub mod rank;
pub mod stats;

mod columns;
pub mod compare;
pub mod export;
mod figure;
pub mod functions;
pub mod history;
pub mod import;
#[cfg(feature = "plot")]
pub mod plot;
pub mod summary;

/// Returns settings that make a property test quick and repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
