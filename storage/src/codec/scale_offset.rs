//! numcodecs' `fixedscaleoffset`. zarrs has it too, but rounds the scale to float32, and so gives other values.

use chunkbench_model::dtype::{Dtype, Element, with_type};

use super::cast::Cast;
use super::stage::{Decoded, Family, Fault, Role, Stage, found};

const NAME: &str = "fixedscaleoffset";

pub(super) const FAMILY: Family = Family {
    zarr: |name, settings, _| {
        let cast = Cast::parse(settings).filter(|_| name == NAME)?;
        found(ScaleOffset {
            cast,
            scale: settings["scale"].as_f64()?,
            offset: settings["offset"].as_f64()?,
        })
    },
    ..Family::NONE
};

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

    fn role(&self) -> Role {
        Role::Filter
    }

    fn undo(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let Cast { value, stored } = self.cast;
        // NumPy divides integers as float64, and floats in their own type.
        with_type!(if stored.dtype.kind() == 'f' { stored.dtype } else { Dtype::F64 }, T => {
            let round = |number: f64| Element::to_f64(<T as Element>::from_f64(number));
            let (scale, offset) = (round(self.scale), round(self.offset));
            self.cast.each(bytes, out, |number, out| value.set(round(round(stored.get(number) / scale) + offset), out))
        })
    }

    fn decode<'a>(&self, bytes: Decoded<'a>, room: usize) -> Result<Decoded<'a>, Fault> {
        self.cast.decode(self, &bytes, room)
    }
}
