//! Writing values in a layout. The copies that `run` times and the datasets that `apply` delivers both come from here.

mod array;
mod budget;
mod feed;
mod timed_copy;
mod written_chunks;

pub(crate) use array::{ArrayWriting, Watcher, new_array, rechunking};
pub(crate) use budget::{Budget, Needs};
pub(crate) use timed_copy::{Written, check, write};
pub(crate) use written_chunks::WrittenChunks;
