//! Serves many small reads of a file from a few large ones. The headers of a file with many objects
//! mostly lie side by side, and are read in about that order.

use std::collections::VecDeque;
use std::ops::Range;

use chunkbench_model::units::KIB;

use crate::Result;
use crate::buffer::Buffer;

/// The size of a block. Longer reads gain nothing from the cache.
pub(super) const BLOCK_BYTES: u64 = 32 * KIB;
const KEPT_BLOCKS: usize = 32;

/// The blocks of a file that were used last, each with its address, and the latest first.
#[derive(Default)]
pub(super) struct BlockCache(VecDeque<(u64, Buffer)>);

impl BlockCache {
    /// Reads a range, or as much of it as the file has. `fetch` reads one from the file itself.
    pub(super) fn read(
        &mut self,
        range: Range<u64>,
        fetch: impl Fn(Range<u64>) -> Result<Buffer>,
    ) -> Result<Buffer> {
        let mut bytes = Buffer::with_len((range.end - range.start) as usize);
        let mut filled = 0;
        let first = range.start / BLOCK_BYTES * BLOCK_BYTES;
        for start in (first..range.end).step_by(BLOCK_BYTES as usize) {
            let place = self.0.iter().position(|(kept, _)| *kept == start);
            let block = match place.and_then(|place| self.0.remove(place)) {
                Some((_, block)) => block,
                None => fetch(start..start.saturating_add(BLOCK_BYTES))?,
            };
            let skipped = range.start.saturating_sub(start) as usize;
            let wanted = block.get(skipped..).unwrap_or_default();
            let len = wanted.len().min(bytes.len() - filled);
            bytes[filled..][..len].copy_from_slice(&wanted[..len]);
            filled += len;
            self.0.push_front((start, block));
        }
        self.0.truncate(KEPT_BLOCKS);
        bytes.truncate(filled);
        Ok(bytes)
    }
}
