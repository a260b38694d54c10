//! Decodes the numcodecs filter `fixedscaleoffset`. zarrs has it too, but rounds the scale to
//! float32, and so gives other values than NumPy.

use chunkbench_model::dtype::{Dtype, Element, with_type};

use super::cast::Cast;
use super::stage::{Decoded, Family, Role, Stage, StageError, some_stage};

/// The filter's name in Zarr's metadata.
const NAME: &str = "fixedscaleoffset";

/// The entry for the filter in the table of codecs. Only Zarr has it.
pub(super) const FAMILY: Family = Family {
    zarr: |name, settings, _| {
        if name != NAME {
            return None;
        }
        let cast = Cast::parse(settings)?;
        some_stage(ScaleOffset {
            cast,
            scale: settings["scale"].as_f64()?,
            offset: settings["offset"].as_f64()?,
        })
    },
    ..Family::NONE
};

/// The filter's settings. A value is its stored number divided by `scale`, plus `offset`.
#[derive(Debug)]
struct ScaleOffset {
    cast: Cast,
    scale: f64,
    offset: f64,
}

impl Stage for ScaleOffset {
    fn name(&self) -> &'static str {
        NAME
    }

    /// Returns what kind of stage this is, such as a compressor or a checksum.
    fn role(&self) -> Role {
        Role::Filter
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let Cast { value, stored } = self.cast;
        // NumPy divides integers as float64, and floats in their own type.
        let is_float = stored.dtype.kind() == 'f';
        let arithmetic = if is_float { stored.dtype } else { Dtype::F64 };
        with_type!(arithmetic, T => {
            let round = |number: f64| Element::to_f64(<T as Element>::from_f64(number));
            let scale = round(self.scale);
            let offset = round(self.offset);
            self.cast.each(bytes, out, |number, out| {
                let scaled = round(stored.get(number) / scale);
                value.set(round(scaled + offset), out);
            })
        })
    }

    /// Decodes a whole chunk for a caller that has no buffer for it, and says why if that fails.
    fn decode<'a>(&self, bytes: Decoded<'a>, room: usize) -> Result<Decoded<'a>, StageError> {
        self.cast.decode(self, &bytes, room)
    }
}
