//! Writing an array's values in a layout, which is a choice of format, chunks, shards and codec.
//! The copies that `chunkbench run` times and the datasets that `chunkbench apply` delivers both
//! come from here.
//!
//! `array` writes one array block by block, and `feed` encodes and stores its chunks. `budget`
//! divides the memory, `written_chunks` tracks which chunks can stay unwritten, and `timed_copy`
//! writes and checks the copies for benchmarks.

mod array;
mod budget;
mod feed;
mod timed_copy;
mod written_chunks;

pub use array::new_array;
pub(crate) use array::{ArrayWriting, LEAST_SHARE_TO_ASK, Watcher, rechunking};
pub(crate) use budget::{Concurrency, MemoryNeeds};
pub use timed_copy::{WrittenCopy, check, write};
pub(crate) use written_chunks::WrittenChunks;
