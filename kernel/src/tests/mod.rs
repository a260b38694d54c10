//! Tests that pass through several layers.

mod damaged_files;
mod round_trips;
