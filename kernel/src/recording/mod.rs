//! Recording what a user's Python program reads, and finding an INPUT's reads in a recording.

mod dask;
mod effects;
mod of_input;
mod parts;
mod program;
mod summary;

pub use effects::Effect;
pub(crate) use of_input::{ArrayReads, InputReads, load};
pub use parts::join_parts;
pub use program::{FirstRun, Ran, UserProgram};
pub(crate) use summary::percent;
pub use summary::summarize;
