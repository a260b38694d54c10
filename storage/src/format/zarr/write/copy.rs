//! Copying objects as they are stored.

use crate::Result;
use crate::format::Destination;
use crate::format::zarr::objects::{Objects, PIECE_BYTES};
use crate::parallel;
use crate::store::child;

/// About the memory that the copies in flight may take together, beside what their uploads hold.
const MEMORY_BYTES: u64 = 32 << 20;

/// An object's paths in the original and in the copy, and its size.
pub(super) struct Move {
    pub(super) from: String,
    pub(super) to: String,
    pub(super) bytes: u64,
}

pub(super) fn copy(
    from: &Objects,
    to: &Destination,
    moves: Vec<Move>,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<()> {
    let largest = moves.iter().map(|object| object.bytes).max().unwrap_or(0);
    let held = largest.min(PIECE_BYTES);
    let threads = if from.waits() || to.store.waits() {
        parallel::IN_FLIGHT
    } else {
        to.workspace.pool.current_num_threads()
    };
    parallel::each(
        threads.min((MEMORY_BYTES / held.max(1)) as usize),
        moves,
        |object| {
            to.workspace.stop.check()?;
            let mut upload = to
                .store
                .create_sized(&child(to.key, &object.to), object.bytes)?;
            from.stream(&object.from, object.bytes, &mut |piece| {
                to.workspace.stop.check()?;
                upload.append(piece).map(|()| progress(piece.len() as u64))
            })?;
            upload.finish()
        },
    )
}
