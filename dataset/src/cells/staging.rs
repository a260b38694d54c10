//! Puts the rows of an array into a new order by way of a temporary file, in bounded memory.
//!
//! The new order is cut into *buckets* of neighbouring rows, each of which fits in memory. Rows
//! arrive in any order, and wait in their bucket's buffer. When the buffers are full, each is
//! appended to the file as an *extent*. A bucket is read back by following its chain of extents.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_storage::host::PositionedIo;
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use crate::{Error, Result};

/// The fractions of the memory that the buffers may hold, and that a bucket should take.
const BUFFER_SHARE: u64 = 8;
const BUCKET_SHARE: u64 = 16;
/// Before a row's bytes stand its number in its bucket and its length, as two `u32`.
const ROW_HEADER: usize = 8;
/// Before an extent's rows stand the start and the end of the bucket's previous extent, as two
/// `u64`.
const EXTENT_HEADER: usize = 16;

/// Rows of bytes, one after another.
#[derive(Default)]
pub(super) struct RowBatch {
    pub(super) bytes: Vec<u8>,
    /// Where each row ends in `bytes`.
    ends: Vec<usize>,
}

impl RowBatch {
    /// Ends the row that has the bytes added since the last call.
    pub(super) fn end_row(&mut self) {
        self.ends.push(self.bytes.len());
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &[u8]> {
        let starts = std::iter::once(&0).chain(&self.ends);
        starts
            .zip(&self.ends)
            .map(|(&start, &end)| &self.bytes[start..end])
    }
}

/// The rows of one bucket in memory.
struct Bucket {
    bytes: Vec<u8>,
    /// Where each row lies in `bytes`.
    rows: Vec<Range<usize>>,
}

/// The address of a bucket's array, and the bucket's number.
type BucketId = (usize, u64);

/// The bucket that was read last. All arrays of a dataset
/// share one, so that the memory does not grow with their number.
#[derive(Default)]
pub(super) struct BucketCache(Mutex<Option<(BucketId, Arc<Bucket>)>>);

/// The rows of one array in a temporary file.
pub(super) struct StagedRows {
    file: File,
    file_length: u64,
    rows_per_bucket: u64,
    /// The last extent of each bucket, which is empty if it has none yet.
    last_extents: Vec<Range<u64>>,
    /// The rows that wait in each bucket, and their bytes together.
    buffers: Vec<Vec<u8>>,
    buffered: u64,
    workspace: Workspace,
}

impl StagedRows {
    /// Prepares for `rows` rows of about `bytes` bytes in all.
    pub(super) fn new(rows: u64, bytes: u64, workspace: &Workspace) -> Result<Self> {
        let overhead = (ROW_HEADER + size_of::<Range<usize>>()) as u64;
        let row_bytes = bytes / rows.max(1) + overhead;
        let rows_per_bucket = (workspace.memory / BUCKET_SHARE / row_bytes).clamp(1, rows.max(1));
        let buckets = rows.div_ceil(rows_per_bucket) as usize;
        Ok(Self {
            file: workspace.temporary()?,
            file_length: 0,
            rows_per_bucket,
            last_extents: vec![0..0; buckets],
            buffers: vec![Vec::new(); buckets],
            buffered: 0,
            workspace: workspace.clone(),
        })
    }

    /// Adds the row that has this number in the new order.
    pub(super) fn add(&mut self, number: u64, row: &[u8]) -> Result<()> {
        let length = u32::try_from(row.len())
            .map_err(|_| Error::invalid("one of its rows takes over 4 GiB"))?;
        let buffer = &mut self.buffers[(number / self.rows_per_bucket) as usize];
        buffer.extend(((number % self.rows_per_bucket) as u32).to_le_bytes());
        buffer.extend(length.to_le_bytes());
        buffer.extend_from_slice(row);
        self.buffered += (ROW_HEADER + row.len()) as u64;
        if self.buffered > self.workspace.memory / BUFFER_SHARE {
            self.write_buffers()?;
        }
        Ok(())
    }

    fn write_buffers(&mut self) -> Result<()> {
        for (buffer, last) in self.buffers.iter_mut().zip(&mut self.last_extents) {
            if buffer.is_empty() {
                continue;
            }
            let start = self.file_length;
            let header = [last.start, last.end].map(u64::to_le_bytes);
            self.file
                .write_all_at(header.as_flattened(), start)
                .and_then(|()| self.file.write_all_at(buffer, start + EXTENT_HEADER as u64))
                .map_err(|error| self.workspace.temporary_file_error(&error))?;
            self.file_length += (EXTENT_HEADER + buffer.len()) as u64;
            *last = start..self.file_length;
            buffer.clear();
        }
        // A buffer keeps its memory for the next rows, unless it got far more than the others.
        let fair_share = 2 * self.buffered as usize / self.buffers.len().max(1);
        for buffer in &mut self.buffers {
            buffer.shrink_to(fair_share);
        }
        self.buffered = 0;
        Ok(())
    }

    /// Writes the rows that still wait. No row may be added afterwards.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.write_buffers()?;
        self.buffers = Vec::new();
        Ok(())
    }

    fn load(&self, number: u64) -> Result<Bucket> {
        let mut bucket = Bucket {
            bytes: Vec::new(),
            rows: vec![0..0; self.rows_per_bucket as usize],
        };
        let number_at = |bytes: &[u8], width: usize| {
            let mut wide = [0; 8];
            wide[..width].copy_from_slice(&bytes[..width]);
            u64::from_le_bytes(wide)
        };
        let mut extent = self.last_extents[number as usize].clone();
        while !extent.is_empty() {
            self.workspace.stop.check()?;
            let start = bucket.bytes.len();
            bucket
                .bytes
                .resize(start + (extent.end - extent.start) as usize, 0);
            self.file
                .read_exact_at(&mut bucket.bytes[start..], extent.start)
                .map_err(|error| self.workspace.temporary_file_error(&error))?;
            extent = number_at(&bucket.bytes[start..], 8)..number_at(&bucket.bytes[start + 8..], 8);
            let mut at = start + EXTENT_HEADER;
            while at < bucket.bytes.len() {
                let row = number_at(&bucket.bytes[at..], 4) as usize;
                let end = at + ROW_HEADER + number_at(&bucket.bytes[at + 4..], 4) as usize;
                bucket.rows[row] = at + ROW_HEADER..end;
                at = end;
            }
        }
        Ok(bucket)
    }

    /// Calls `visit` with the bytes of each of these rows, in the new order.
    pub(super) fn each_row(
        &self,
        rows: Range<u64>,
        cache: &BucketCache,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<()> {
        let mut row = rows.start;
        while row < rows.end {
            let number = row / self.rows_per_bucket;
            let key = (std::ptr::from_ref(self).addr(), number);
            let mut cached = cache.0.lock();
            // The old bucket is dropped before the new one takes its memory.
            let bucket = match cached.take().filter(|(known, _)| *known == key) {
                Some((_, bucket)) => bucket,
                None => Arc::new(self.load(number)?),
            };
            *cached = Some((key, bucket.clone()));
            drop(cached);
            let end = rows.end.min((number + 1) * self.rows_per_bucket);
            for row in row..end {
                visit(&bucket.bytes[bucket.rows[(row % self.rows_per_bucket) as usize].clone()]);
            }
            row = end;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use chunkbench_model::random::Random;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn rows_come_back_in_their_new_order(
            rows in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..30), 0..60),
            memory in 1_u64..20_000,
            seed in any::<u64>(),
        ) {
            let mut workspace = Workspace::new(&std::env::temp_dir(), &crate::Stop::default()).unwrap();
            workspace.memory = memory;
            let count = rows.len() as u64;
            let mut arrival: Vec<_> = (0..count).collect();
            Random::new(seed, "arrival").shuffle(&mut arrival);
            let mut staged = StagedRows::new(count, 15 * count, &workspace).unwrap();
            for number in arrival {
                staged.add(number, &rows[number as usize]).unwrap();
            }
            staged.finish().unwrap();
            let first = count / 3;
            let mut found = Vec::new();
            staged.each_row(first..count, &BucketCache::default(), |row| found.push(row.to_vec())).unwrap();
            prop_assert_eq!(&found[..], &rows[first as usize..]);
        }
    }
}
