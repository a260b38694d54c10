//! Reading the values of a long array of one axis in order, with a window of it in memory.

use std::ops::Range;

use chunkbench_storage::buffer::Buffer;

use crate::source::DenseSource;
use crate::{Result, Stop};

/// A window has at least this many values, and whole chunks.
const WINDOW_VALUES: u64 = 1 << 19;

pub(super) struct Cursor<'a> {
    source: &'a dyn DenseSource,
    size: usize,
    is_signed: bool,
    window: Range<u64>,
    bytes: Buffer,
    stop: &'a Stop,
}

/// A number's bytes, padded with zeros.
pub(super) fn padded(bytes: &[u8]) -> [u8; 8] {
    match *bytes {
        [a] => [a, 0, 0, 0, 0, 0, 0, 0],
        [a, b] => [a, b, 0, 0, 0, 0, 0, 0],
        [a, b, c, d] => [a, b, c, d, 0, 0, 0, 0],
        _ => bytes.try_into().expect("a number has 1, 2, 4 or 8 bytes"),
    }
}

impl<'a> Cursor<'a> {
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

    fn move_to(&mut self, place: u64) -> Result<()> {
        self.stop.check()?;
        let length = WINDOW_VALUES.next_multiple_of(self.source.grain()[0]);
        let start = place / length * length;
        self.window = start..self.source.shape()[0].min(start + length);
        let bytes = self
            .bytes
            .reset((self.window.end - start) as usize * self.size);
        self.source.read(std::slice::from_ref(&self.window), bytes)
    }

    pub(super) fn value(&mut self, place: u64) -> Result<[u8; 8]> {
        if !self.window.contains(&place) {
            self.move_to(place)?;
        }
        let at = (place - self.window.start) as usize * self.size;
        Ok(padded(&self.bytes[at..at + self.size]))
    }

    /// An integer. A negative one becomes one that is out of every range.
    pub(super) fn index(&mut self, place: u64) -> Result<u64> {
        let bytes = self.value(place)?;
        let is_negative = self.is_signed && bytes[self.size - 1] >= 0x80;
        Ok(if is_negative {
            u64::MAX
        } else {
            u64::from_le_bytes(bytes)
        })
    }
}
