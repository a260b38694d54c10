//! Writing values in a layout. The copies that `run` times and the datasets that `apply` delivers
//! both come from here.

mod array;
mod budget;
mod feed;
mod timed_copy;
mod written_chunks;

pub use array::new_array;
pub(crate) use array::{ArrayWriting, Watcher, rechunking};
pub(crate) use budget::{Concurrency, MemoryNeeds};
pub use timed_copy::{WrittenCopy, check, write};
pub(crate) use written_chunks::WrittenChunks;
