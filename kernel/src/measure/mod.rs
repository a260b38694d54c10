//! Carrying out a plan: writing its layouts, running its readers, checking their answers and recording the samples.

mod decoding;
pub(crate) mod exact;
mod expected;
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
pub(crate) mod trials;
mod walk;
mod work_dir;
mod writing;

pub(crate) use grid::{GridSettings, batches, measure};
pub(crate) use layouts::{WrittenLayouts, files_of};
pub(crate) use readers::RunningReaders;
pub(crate) use record::{Record, RecordSettings};
pub use report::{Event, Report};
pub(crate) use schedule::{Policy, Sampler};
pub(crate) use session::Session;
pub(crate) use stores::{RunStore, StoreSettings};
