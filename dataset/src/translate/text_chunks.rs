//! Limits the chunk size of arrays of text that move from HDF5 to Zarr.
//!
//! An HDF5 chunk holds only the addresses of its texts, and a Zarr chunk the texts themselves. So
//! the same chunks could hold more than fits in memory.

use chunkbench_model::data_type::{DataType, Value};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::balanced;
use chunkbench_model::shape::volume;
use chunkbench_storage::format::{MemoryLimit, VALUE_OVERHEAD_BYTES};

use crate::layout::chunks_in;

/// The memory within which a new chunk can be written. It is fixed, so that the chunks do not
/// depend on `--max-memory`.
const PLANNED_MEMORY: MemoryLimit = MemoryLimit(64 << 20);

/// A histogram of the lengths of an array's texts, from which the worst size of a chunk is
/// estimated.
///
/// Bin `n` has the texts whose length in bytes takes `n` bits: bin 0 has the empty ones, bin 1 the
/// length 1, bin 2 the lengths 2 and 3, and so on up to bin 64. Each bin holds the number of its
/// texts and the length of the longest.
pub(super) struct TextLengths([(u64, u64); 65]);

impl Default for TextLengths {
    fn default() -> Self {
        Self([(0, 0); 65])
    }
}

impl TextLengths {
    /// Counts one text.
    pub(super) fn add(&mut self, value: &Value) {
        let len = if let Value::Bytes(text) = value {
            text.len() as u64
        } else {
            0
        };
        let (count, longest) = &mut self.0[(u64::BITS - len.leading_zeros()) as usize];
        *count += 1;
        *longest = len.max(*longest);
    }

    /// Returns how many texts fit in `bytes` of memory, even if the longest all come together.
    fn count_fitting(&self, mut bytes: u64) -> u64 {
        let mut fitting = 0;
        // Take the texts from the longest to the shortest, until the memory is used up. Each counts
        // as the longest of its bin, plus the overhead of a value in memory, plus one byte.
        for &(count, longest) in self.0.iter().rev() {
            let each = longest + VALUE_OVERHEAD_BYTES + 1;
            if count > bytes / each {
                return fitting + bytes / each;
            }
            fitting += count;
            bytes -= count * each;
        }
        // All counted texts fit. Any further values in a chunk were never written, or lie past the
        // array's edge, and so cost only the overhead.
        fitting + bytes / VALUE_OVERHEAD_BYTES
    }

    /// Makes an array's chunks smaller if they could be too large in Zarr. `array` has its Zarr
    /// type already.
    pub(super) fn limit_chunks(&self, array: &mut ArrayMeta) {
        let room = PLANNED_MEMORY.values();
        let fitting = match (&array.data_type, array.data_type.packed_size()) {
            // A compound value is read from HDF5 with each field as a value of its own.
            (DataType::Compound(fields), Some(size)) => {
                room / (size + VALUE_OVERHEAD_BYTES * (1 + fields.len() as u64))
            }
            _ => self.count_fitting(room),
        };
        // A chunk that could hold too much is shrunk to half of the values that fit.
        if let Some(chunk) = chunks_in(FormatName::Zarr3, array)
            && volume(&chunk) > fitting
        {
            array.layout.chunks = Some(balanced(&chunk, (fitting / 2).max(1)));
        }
    }
}
