//! The two types of a numcodecs filter: `dtype`, which it takes, and `astype`, which it stores.

use chunkbench_model::dtype::Dtype;
use serde_json::Value;

use super::stage::{DAMAGED, Decoded, Fault, Stage};
use crate::buffer::Buffer;

/// A type of number with its byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Number {
    pub(super) dtype: Dtype,
    pub(super) big_endian: bool,
}

impl Number {
    fn parse(name: &Value) -> Option<Self> {
        let name = name.as_str()?;
        Some(Self {
            dtype: name.trim_start_matches('>').parse().ok()?,
            big_endian: name.starts_with('>'),
        })
    }

    /// One value's bits. A signed integer is widened with its sign.
    pub(super) fn bits(self, bytes: &[u8]) -> u64 {
        let mut wide = [0; 8];
        wide[..bytes.len()].copy_from_slice(bytes);
        if self.big_endian {
            wide[..bytes.len()].reverse();
        }
        let (bits, unused) = (u64::from_le_bytes(wide), 64 - 8 * bytes.len());
        if self.dtype.kind() == 'i' {
            ((bits << unused) as i64 >> unused) as u64
        } else {
            bits
        }
    }

    pub(super) fn set_bits(self, bits: u64, out: &mut [u8]) {
        out.copy_from_slice(&bits.to_le_bytes()[..out.len()]);
        if self.big_endian {
            out.reverse();
        }
    }

    pub(super) fn get(self, bytes: &[u8]) -> f64 {
        self.dtype.get(&self.bits(bytes).to_le_bytes())
    }

    /// Writes one value. Like NumPy, it cuts off the fraction for an integer.
    pub(super) fn set(self, value: f64, out: &mut [u8]) {
        self.dtype.set(
            if self.dtype.kind() == 'f' {
                value
            } else {
                value.trunc()
            },
            out,
        );
        if self.big_endian {
            out.reverse();
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cast {
    pub(super) value: Number,
    pub(super) stored: Number,
}

impl Cast {
    pub(super) fn parse(settings: &Value) -> Option<Self> {
        let value = Number::parse(&settings["dtype"])?;
        Some(Self {
            value,
            stored: if settings["astype"].is_null() {
                value
            } else {
                Number::parse(&settings["astype"])?
            },
        })
    }

    /// The bytes of the values that were stored in this many, if those are whole values.
    fn decoded_len(self, stored: usize) -> Option<usize> {
        let size = self.stored.dtype.size();
        stored
            .is_multiple_of(size)
            .then(|| stored / size * self.value.dtype.size())
    }

    /// Shows each stored value with the place for its decoded one, and gives the decoded length.
    pub(super) fn each(
        self,
        bytes: &[u8],
        out: &mut [u8],
        mut undo: impl FnMut(&[u8], &mut [u8]),
    ) -> Option<usize> {
        let out = out.get_mut(..self.decoded_len(bytes.len())?)?;
        let pairs = bytes
            .chunks_exact(self.stored.dtype.size())
            .zip(out.chunks_exact_mut(self.value.dtype.size()));
        pairs.for_each(|(stored, out)| undo(stored, out));
        Some(out.len())
    }

    /// [`Stage::decode`] for a stage that changes the size of the values.
    pub(super) fn decode<'a>(
        self,
        stage: &dyn Stage,
        bytes: &[u8],
        room: usize,
    ) -> Result<Decoded<'a>, Fault> {
        let mut out = Buffer::with_len(
            self.decoded_len(bytes.len())
                .filter(|&len| len <= room)
                .ok_or(DAMAGED)?,
        );
        stage.undo(bytes, &mut out).ok_or(DAMAGED)?;
        Ok(Decoded::Made(out))
    }
}
