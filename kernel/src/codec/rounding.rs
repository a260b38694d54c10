//! numcodecs' filters that round the values before they are compressed. Reading has nothing to undo.

use super::stage::{Decoded, Family, Fault, Role, Stage, found};

pub(super) const FAMILY: Family = Family {
    zarr: |name, settings, _| match name {
        "bitround" => found(Rounding("bitround")),
        "quantize" if settings["astype"].is_null() || settings["astype"] == settings["dtype"] => {
            found(Rounding("quantize"))
        }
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
        out.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(bytes.len())
    }

    fn decode<'a>(&self, bytes: Decoded<'a>, _: usize) -> Result<Decoded<'a>, Fault> {
        Ok(bytes)
    }
}
