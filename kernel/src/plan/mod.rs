//! From settings and the facts about an array to a [`Plan`]. Nothing here reads, writes or looks at the machine.

mod baseline;
mod cases;
mod grid;
mod layouts;
mod settings;
mod size;
mod workloads;

pub(crate) use cases::{Plan, PlannedCase, PlannedReader, Scale, read_chunks_on};
pub(crate) use grid::{first_case, plan};
pub(crate) use layouts::{LayoutChoice, encodings, needs_stored_values, stand_in, stand_in_notes};
pub(crate) use settings::{LayoutSettings, PlanSettings, ReadingSettings};
pub(crate) use size::{Estimate, batches, estimate};
pub(crate) use workloads::workloads;
