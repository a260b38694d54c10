//! Copies objects from one Zarr store to another, byte for byte and in parallel.
//!
//! The original is the store that is read. A piece is the part of an object that is in memory at
//! one time.
//!
//! An object is what one key holds, such as a chunk, a shard or any other file.

use crate::Result;
use crate::format::Destination;
use crate::format::zarr::objects::{PIECE_BYTES, StoreObjects};
use crate::parallel;
use crate::store::child;

/// The copies in flight may take a quarter of the memory, or else this much. The buffers of their
/// uploads come on top.
const LEAST_MEMORY_BYTES: u64 = 32 << 20;

/// One object to copy.
pub(super) struct ObjectCopy {
    /// The object's path in the original.
    pub(super) from: String,
    /// The object's path in the copy.
    pub(super) to: String,
    /// The object's size, as the listing of the original gave it.
    pub(super) bytes: u64,
}

/// Copies objects, and calls `progress` with the size of each piece that is written.
pub(super) fn copy(
    from: &StoreObjects,
    to: &Destination,
    objects: Vec<ObjectCopy>,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<()> {
    let largest = objects.iter().map(|object| object.bytes).max().unwrap_or(0);
    let memory = LEAST_MEMORY_BYTES.max(to.workspace.memory / 4);
    let bytes_per_copy = largest.min(PIECE_BYTES);
    // `waits` says that a store has a network's latency, which many requests at once can hide.
    let threads = if from.waits_for_network() || to.store.waits_for_network() {
        to.workspace.most_in_flight()
    } else {
        to.workspace.pool.current_num_threads()
    };
    parallel::each(
        threads.min((memory / bytes_per_copy.max(1)) as usize),
        objects,
        |object| {
            to.workspace.stop.check()?;
            let mut upload = to
                .store
                .create_sized(&child(to.key, &object.to), object.bytes)?;
            from.stream(&object.from, object.bytes, &mut |piece| {
                to.workspace.stop.check()?;
                upload.append(piece)?;
                progress(piece.len() as u64);
                Ok(())
            })?;
            upload.finish()
        },
    )
}
