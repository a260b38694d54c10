//! The numcodecs filter `delta`, which stores each value as its difference from the one before.

use chunkbench_model::dtype::{Dtype, Element, with_type};

use super::cast::Cast;
use super::stage::{Decoded, Encoder, Family, REFUSED, Role, Stage, StageError, some_stage};

/// The entry for the delta filter in the table of codecs. Only Zarr has it.
pub(super) const FAMILY: Family = Family {
    zarr: |name, settings, _| match name {
        "delta" => some_stage(Delta(Cast::parse(settings)?)),
        _ => None,
    },
    ..Family::NONE
};

/// The delta filter, with the types of its values and of its differences.
#[derive(Debug)]
struct Delta(Cast);

impl Delta {
    /// Returns the float type in which NumPy adds up the differences: the smallest that holds both
    /// types. Returns `None` if both are integers.
    fn float_of_sums(&self) -> Option<Dtype> {
        let types = [self.0.value.dtype, self.0.stored.dtype];
        if types.iter().all(|dtype| dtype.kind() != 'f') {
            return None;
        }
        // NumPy pairs an integer with a float of twice its size, up to 8 bytes.
        let sizes = types.map(|dtype| {
            if dtype.kind() == 'f' {
                dtype.size()
            } else {
                (2 * dtype.size()).min(8)
            }
        });
        Dtype::new('f', sizes[0].max(sizes[1]))
    }
}

impl Stage for Delta {
    fn name(&self) -> &'static str {
        "delta"
    }

    /// Returns what kind of stage this is, such as a compressor or a checksum.
    fn role(&self) -> Role {
        Role::Filter
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let Cast { value, stored } = self.0;
        let Some(float) = self.float_of_sums() else {
            let mut sum = 0u64;
            return self.0.each(bytes, out, |difference, out| {
                sum = sum.wrapping_add(stored.bits(difference));
                value.set_bits(sum, out);
            });
        };
        // Adding to a negative zero leaves every first value as it is.
        let mut sum = -0.0;
        // The usual case needs no conversion, and has a faster loop.
        if value == stored && !value.big_endian {
            return with_type!(float, T => self.0.each(bytes, out, |difference, out| {
                let next = T::from_f64(sum + Element::to_f64(T::load(difference)));
                next.store(out);
                sum = Element::to_f64(next);
            }));
        }
        with_type!(float, T => self.0.each(bytes, out, |difference, out| {
            sum = Element::to_f64(T::from_f64(sum + stored.get(difference)));
            value.set(sum, out);
        }))
    }

    /// Decodes a whole chunk for a caller that has no buffer for it, and says why if that fails.
    fn decode<'a>(&self, bytes: Decoded<'a>, room: usize) -> Result<Decoded<'a>, StageError> {
        self.0.decode(self, &bytes, room)
    }

    /// Returns the encoder only for integers whose differences are stored in their own type.
    /// Differences of floats, or in a smaller type, may not add up to the same values once the
    /// chunks change.
    fn encoder(&self) -> Option<&dyn Encoder> {
        (self.0.value == self.0.stored && self.float_of_sums().is_none()).then_some(self)
    }
}

impl Encoder for Delta {
    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, StageError> {
        let number = self.0.value;
        let mut previous = 0u64;
        let len = self.0.each(bytes, out, |value, out| {
            let bits = number.bits(value);
            number.set_bits(bits.wrapping_sub(previous), out);
            previous = bits;
        });
        len.map(Some).ok_or(REFUSED)
    }
}
