//! Carries out a plan: writes its layouts, runs its readers, checks their answers and records the
//! samples.
//!
//! A [`Session`] holds all that is needed for this. `grid` uses it to measure every case of a plan,
//! for `run`. `trials` uses it to time layouts within a budget, for `tune`. Both take their samples
//! in the loop of `rounds`.
//!
//! A **plan** lists the layouts and the cases to measure. A **case** is a layout with a store, a
//! reader and a workload. A **reader** is the library whose reads are timed, and a **sample** is
//! one timing of a case.
//!
//! A **workload** is a pattern of reads, such as `sum_axis0`. A **budget** is a time limit, such as
//! `--budget 60s`.

pub(crate) mod command;
mod decoding;
pub(crate) mod exact;
mod expected;
mod functions;
mod grid;
mod input_decoding;
mod layouts;
mod limited;
pub(crate) mod oracle;
mod readers;
mod record;
mod report;
mod rounds;
mod sample;
mod schedule;
mod session;
mod stores;
mod tally;
pub(crate) mod trials;
mod walk;
mod work_dir;
mod writing;

pub(crate) use functions::FunctionGrid;
pub(crate) use grid::{batches, measure};
pub(crate) use layouts::{WrittenLayouts, files_of};
pub(crate) use readers::RunningReaders;
pub(crate) use record::{Record, RecordSettings, new_run_id};
pub use report::{Event, Report};
pub(crate) use schedule::{Policy, Sampler};
pub(crate) use session::Session;
pub(crate) use stores::{RunStore, StoreSettings};
