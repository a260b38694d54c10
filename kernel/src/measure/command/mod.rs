//! Times the user's own command, in any language, on whole copies of their dataset.
//!
//! `copies.rs` writes the copies, and `runs.rs` runs the command on one dataset. `grid.rs` times it
//! on several in rounds, for `chunkbench run INPUT -- COMMAND {}`.

mod copies;
mod grid;
mod runs;

pub(crate) use copies::{ScratchCopies, WholeCopy};
pub(crate) use grid::CommandGrid;
pub(crate) use runs::{DatasetRuns, RunEnd};
