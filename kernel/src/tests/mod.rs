//! Tests that pass through several layers.

mod cost_model;
mod damaged_files;
mod known_answers;
mod planted_faults;
mod round_trips;
mod stopping;
