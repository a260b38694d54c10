//! numcodecs' filters that round the values before they are compressed. The rounding cannot be undone.

use super::cast::Cast;
use super::stage::{Decoded, Family, Fault, Role, Stage, copy_into, found};

pub(super) const FAMILY: Family = Family {
    zarr: |name, settings, _| match name {
        "bitround" => found(Rounding("bitround")),
        "quantize" if settings["astype"].is_null() || settings["astype"] == settings["dtype"] => {
            found(Rounding("quantize"))
        }
        "quantize" => found(Converted(Cast::parse(settings)?)),
        _ => None,
    },
    ..Family::NONE
};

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

    fn decode<'a>(&self, bytes: Decoded<'a>, _: usize) -> Result<Decoded<'a>, Fault> {
        Ok(bytes)
    }
}

/// `quantize` that also stores the values in another type.
#[derive(Debug)]
struct Converted(Cast);

impl Stage for Converted {
    fn name(&self) -> &'static str {
        "quantize"
    }

    fn role(&self) -> Role {
        Role::Filter
    }

    fn undo(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        self.0.each(bytes, out, |stored, out| {
            self.0.value.set(self.0.stored.get(stored), out)
        })
    }

    fn decode<'a>(&self, bytes: Decoded<'a>, room: usize) -> Result<Decoded<'a>, Fault> {
        self.0.decode(self, &bytes, room)
    }
}
