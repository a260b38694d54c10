//! Reads single values of a long one-dimensional array, mostly in order, through a window of it
//! that is held in memory.
//!
//! The arrays are `data`, `indices` and `indptr` of a CSR or CSC matrix that is too large for
//! memory. A *source* is the reader of such an array.

use std::ops::Range;

use chunkbench_storage::buffer::Buffer;

use crate::values::DenseSource;
use crate::{Result, Stop};

/// The fewest values in a window. The length is rounded up to whole read units, which are the
/// fewest values that the source can read at once, usually a chunk.
const WINDOW_VALUES: u64 = 1 << 19;

/// A buffered reader of one array's values. A place is the index of a value.
pub(super) struct WindowReader<'a> {
    source: &'a dyn DenseSource,
    /// The bytes of one value.
    size: usize,
    is_signed: bool,
    /// The places of the values in `bytes`.
    window: Range<u64>,
    bytes: Buffer,
    stop: &'a Stop,
}

/// Returns a number's bytes, padded with zeros.
///
/// The bytes are little-endian, so a number of any type can then be carried as 8 bytes.
pub(super) fn padded(bytes: &[u8]) -> [u8; 8] {
    match *bytes {
        [a] => [a, 0, 0, 0, 0, 0, 0, 0],
        [a, b] => [a, b, 0, 0, 0, 0, 0, 0],
        [a, b, c, d] => [a, b, c, d, 0, 0, 0, 0],
        _ => bytes.try_into().expect("a number has 1, 2, 4 or 8 bytes"),
    }
}

impl<'a> WindowReader<'a> {
    /// Makes a reader with an empty window, so that the first value asked for loads one.
    pub(super) fn new(source: &'a dyn DenseSource, stop: &'a Stop) -> Self {
        let dtype = source.dtype();
        Self {
            source,
            size: dtype.size(),
            is_signed: dtype.kind() == 'i',
            window: 0..0,
            bytes: Buffer::default(),
            stop,
        }
    }

    /// Reads the window that holds a place.
    fn move_to(&mut self, place: u64) -> Result<()> {
        self.stop.check()?;
        let length = WINDOW_VALUES.next_multiple_of(self.source.read_unit()[0]);
        let start = place / length * length;
        self.window = start..self.source.shape()[0].min(start + length);
        let bytes = self
            .bytes
            .reset((self.window.end - start) as usize * self.size);
        self.source.read(std::slice::from_ref(&self.window), bytes)
    }

    /// Reads the bytes of the value at a place, padded with zeros. The window moves there if
    /// needed.
    pub(super) fn value(&mut self, place: u64) -> Result<[u8; 8]> {
        if !self.window.contains(&place) {
            self.move_to(place)?;
        }
        let at = (place - self.window.start) as usize * self.size;
        Ok(padded(&self.bytes[at..at + self.size]))
    }

    /// Reads the value at a place as an index or a pointer. A negative one becomes `u64::MAX`,
    /// which fails every range check.
    pub(super) fn index(&mut self, place: u64) -> Result<u64> {
        let bytes = self.value(place)?;
        // The sign is the top bit of the last byte.
        let is_negative = self.is_signed && bytes[self.size - 1] >= 0x80;
        Ok(if is_negative {
            u64::MAX
        } else {
            u64::from_le_bytes(bytes)
        })
    }
}
