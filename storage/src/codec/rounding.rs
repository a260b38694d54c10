//! The numcodecs filters `bitround` and `quantize`, which round the values before they are
//! compressed. The rounding cannot be undone, so reading passes the values through.

use super::cast::Cast;
use super::stage::{Decoded, Family, Role, Stage, StageError, copy_into, some_stage};

/// The entry for the rounding filters in the table of codecs. Only Zarr has them.
pub(super) const FAMILY: Family = Family {
    zarr: |name, settings, _| match name {
        "bitround" => some_stage(Rounding("bitround")),
        "quantize" if settings["astype"].is_null() || settings["astype"] == settings["dtype"] => {
            some_stage(Rounding("quantize"))
        }
        "quantize" => some_stage(QuantizeWithCast(Cast::parse(settings)?)),
        _ => None,
    },
    ..Family::NONE
};

/// A filter that rounds values and keeps their type. It holds the filter's name.
#[derive(Debug)]
struct Rounding(&'static str);

impl Stage for Rounding {
    fn name(&self) -> &str {
        self.0
    }

    fn role(&self) -> Role {
        Role::Rounding
    }

    fn undo(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        copy_into(bytes, out)
    }

    fn decode<'a>(&self, bytes: Decoded<'a>, _: usize) -> Result<Decoded<'a>, StageError> {
        Ok(bytes)
    }
}

/// The filter `quantize` where it also stores the values in another type.
#[derive(Debug)]
struct QuantizeWithCast(Cast);

impl Stage for QuantizeWithCast {
    fn name(&self) -> &'static str {
        "quantize"
    }

    fn role(&self) -> Role {
        Role::Filter
    }

    fn undo(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        self.0.each(bytes, out, |stored, out| {
            let value = self.0.stored.get(stored);
            self.0.value.set(value, out);
        })
    }

    fn decode<'a>(&self, bytes: Decoded<'a>, room: usize) -> Result<Decoded<'a>, StageError> {
        self.0.decode(self, &bytes, room)
    }
}
