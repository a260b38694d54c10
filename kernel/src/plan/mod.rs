//! From settings and the facts about an array to a [`Plan`]. Nothing here reads, writes or looks at the machine,
//! but for asking a library what `auto` stands for.

mod baseline;
mod cases;
mod current;
mod grid;
mod layouts;
mod memory;
mod settings;
mod size;
mod workloads;

pub(crate) use cases::{Plan, PlannedCase, PlannedReader, can_write};
pub(crate) use current::{stand_in, stand_in_notes};
pub(crate) use grid::{first_case, plan};
pub(crate) use layouts::{LayoutChoice, encodings, needs_stored_values};
pub(crate) use settings::{LayoutSettings, PlanSettings, ReadingSettings};
pub(crate) use size::{BatchItem, Estimate, batches, estimate};
pub(crate) use workloads::workloads;
