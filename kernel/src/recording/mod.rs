//! Records what a user's Python program reads, so that `tune` can choose a layout for those reads.
//!
//! `program.rs` runs the program with our *recorder*, the Python code that logs each read.
//! `parts.rs` joins the logs of all its processes into one *recording*. `of_input.rs` picks out the
//! reads of the dataset to tune, and `summary.rs` describes a recording to the user. `effects.rs`
//! finds out whether it is safe to run the program again.

mod dask;
mod effects;
mod gaps;
mod joined;
mod of_input;
mod parts;
mod program;
mod raw_index;
mod summary;

pub(crate) use joined::Join;
pub(crate) use of_input::{ArrayReads, InputReads, load};
pub use parts::join_parts;
pub use program::{FirstRun, ProgramRun, UserProgram};
pub use summary::summarize;
