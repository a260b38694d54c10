//! Planning: turns the settings and the facts about an array into a [`Plan`], the list of cases to
//! time. A *case* is a layout in a store, with a reader and a workload.
//!
//! Nothing here reads or writes data, or looks at the machine. The one exception is that a Python
//! library is asked which chunks `auto` stands for.
//!
//! A *layout* is the way an array is stored: its format, chunks, shards and codec. A *reader* is a
//! library whose reading is timed, such as h5py, or our own code, `native`. A *workload* is a
//! pattern of reads, such as a sum over the whole array.
//!
//! `grid.rs` builds the plan of `run`, and `cases.rs` has its types. `layouts.rs`, `encodings.rs`,
//! `current.rs` and `workloads.rs` choose what to measure. `baseline.rs` finds what the results are
//! compared with. `memory.rs` and `size.rs` estimate the memory and the storage that are needed.

mod baseline;
mod cases;
mod current;
mod encodings;
mod grid;
mod layouts;
mod memory;
mod settings;
mod size;
mod workloads;

pub(crate) use cases::{Plan, PlannedCase, PlannedReader, can_write};
pub(crate) use current::{stand_in, stand_in_notes};
pub(crate) use encodings::{encodings, needs_stored_values};
pub(crate) use grid::{first_case, plan};
pub(crate) use layouts::{LayoutChoice, layout_requests};
pub(crate) use settings::{LayoutSettings, PlanSettings, ReadingSettings};
pub(crate) use size::{BatchItem, SizeEstimate, batches, estimate};
pub(crate) use workloads::workloads;
