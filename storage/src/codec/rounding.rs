//! The numcodecs filters `bitround` and `quantize`, which round the values before they are
//! compressed. The rounding cannot be undone, so reading passes the values through.

use super::cast::Cast;
use super::stage::{Decoded, Family, Role, Stage, StageError, copy_into, some_stage};

/// The entry for the rounding filters in the table of codecs. Only Zarr has them.
pub(super) const FAMILY: Family = Family {
    zarr: |name, settings, _| {
        let keeps_type = settings["astype"].is_null() || settings["astype"] == settings["dtype"];
        let (name, cast) = match name {
            "bitround" => ("bitround", None),
            "quantize" if keeps_type => ("quantize", None),
            "quantize" => ("quantize", Some(Cast::parse(settings)?)),
            _ => return None,
        };
        some_stage(Rounding { name, cast })
    },
    ..Family::NONE
};

/// A filter that rounds values.
#[derive(Debug)]
struct Rounding {
    name: &'static str,
    /// The two types, if the filter also stores the values in another type.
    cast: Option<Cast>,
}

impl Stage for Rounding {
    fn name(&self) -> &str {
        self.name
    }

    /// Returns what kind of stage this is, such as a compressor or a checksum.
    fn role(&self) -> Role {
        if self.cast.is_some() {
            Role::Filter
        } else {
            Role::Rounding
        }
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let Some(cast) = self.cast else {
            return copy_into(bytes, out);
        };
        cast.each(bytes, out, |stored, out| {
            let value = cast.stored.get(stored);
            cast.value.set(value, out);
        })
    }

    /// Decodes a whole chunk for a caller that has no buffer for it, and says why if that fails.
    fn decode<'a>(&self, bytes: Decoded<'a>, room: usize) -> Result<Decoded<'a>, StageError> {
        match self.cast {
            Some(cast) => cast.decode(self, &bytes, room),
            None => Ok(bytes),
        }
    }
}
