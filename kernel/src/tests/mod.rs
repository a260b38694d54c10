//! Tests that pass through several layers of the kernel, and so belong to no one module.

mod cost_model;
mod damaged_files;
mod known_answers;
mod planted_faults;
mod round_trips;
mod stopping;
