//! Converts between the two types of a numcodecs filter: `dtype`, the type of the values, and
//! `astype`, the type that is stored. The filters delta, quantize and fixedscaleoffset share this.

use chunkbench_model::dtype::Dtype;
use serde_json::Value;

use super::stage::{DAMAGED, Decoded, Stage, StageError};
use crate::buffer::Buffer;

/// A type of number with its byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NumberType {
    pub(super) dtype: Dtype,
    pub(super) big_endian: bool,
}

impl NumberType {
    /// Parses a type as NumPy spells it, such as `<f4`.
    fn parse(name: &Value) -> Option<Self> {
        let name = name.as_str()?;
        Some(Self {
            dtype: name.trim_start_matches('>').parse().ok()?,
            big_endian: name.starts_with('>'),
        })
    }

    /// Reads one value's bits. A signed integer is widened with its sign.
    pub(super) fn bits(self, bytes: &[u8]) -> u64 {
        let mut wide = [0; 8];
        wide[..bytes.len()].copy_from_slice(bytes);
        if self.big_endian {
            wide[..bytes.len()].reverse();
        }
        let bits = u64::from_le_bytes(wide);
        let unused = 64 - 8 * bytes.len();
        if self.dtype.kind() == 'i' {
            ((bits << unused) as i64 >> unused) as u64
        } else {
            bits
        }
    }

    /// Writes the low bits as one value, which fills `out`.
    pub(super) fn set_bits(self, bits: u64, out: &mut [u8]) {
        out.copy_from_slice(&bits.to_le_bytes()[..out.len()]);
        if self.big_endian {
            out.reverse();
        }
    }

    /// Reads one value as a float.
    pub(super) fn get(self, bytes: &[u8]) -> f64 {
        self.dtype.get(&self.bits(bytes).to_le_bytes())
    }

    /// Writes one value. Like NumPy, it cuts off the fraction for an integer.
    pub(super) fn set(self, value: f64, out: &mut [u8]) {
        let is_float = self.dtype.kind() == 'f';
        let value = if is_float { value } else { value.trunc() };
        self.dtype.set(value, out);
        if self.big_endian {
            out.reverse();
        }
    }
}

/// The pair of types of a filter.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cast {
    /// The type of the decoded values.
    pub(super) value: NumberType,
    /// The type that the filter stores.
    pub(super) stored: NumberType,
}

impl Cast {
    /// Reads the types from a filter's settings. Without `astype`, both are the same.
    pub(super) fn parse(settings: &Value) -> Option<Self> {
        let value = NumberType::parse(&settings["dtype"])?;
        let stored = match &settings["astype"] {
            Value::Null => value,
            name => NumberType::parse(name)?,
        };
        Some(Self { value, stored })
    }

    /// Returns how many bytes `stored` bytes decode to, or `None` if they are not a whole number of
    /// values.
    fn decoded_len(self, stored: usize) -> Option<usize> {
        let size = self.stored.dtype.size();
        stored
            .is_multiple_of(size)
            .then(|| stored / size * self.value.dtype.size())
    }

    /// Calls `convert` with each stored value and the place for its decoded value, and returns the
    /// decoded length. Returns `None` if the lengths do not fit.
    pub(super) fn each(
        self,
        bytes: &[u8],
        out: &mut [u8],
        mut convert: impl FnMut(&[u8], &mut [u8]),
    ) -> Option<usize> {
        let out = out.get_mut(..self.decoded_len(bytes.len())?)?;
        let pairs = bytes
            .chunks_exact(self.stored.dtype.size())
            .zip(out.chunks_exact_mut(self.value.dtype.size()));
        pairs.for_each(|(stored, out)| convert(stored, out));
        Some(out.len())
    }

    /// Implements [`Stage::decode`] for a stage that changes the size of the values.
    pub(super) fn decode<'a>(
        self,
        stage: &dyn Stage,
        bytes: &[u8],
        room: usize,
    ) -> Result<Decoded<'a>, StageError> {
        let len = self.decoded_len(bytes.len()).filter(|&len| len <= room);
        let mut out = Buffer::with_len(len.ok_or(DAMAGED)?);
        stage.decode_into(bytes, &mut out).ok_or(DAMAGED)?;
        Ok(Decoded::Made(out))
    }
}
