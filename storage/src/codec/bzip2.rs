//! bzip2. We write it only for a Zarr array that has it already.

use std::io::Write;

use chunkbench_model::codec::Codec;

use super::stage::{Encoder, Family, Fault, Hdf5Filter, REFUSED, Stage, found, setting};

pub(super) const FAMILY: Family = Family {
    hdf5: Some(Hdf5Filter {
        id: 307,
        name: c"bzip2",
        stage: |_, _| {
            found(Bzip2 {
                name: "bzip2",
                level: None,
            })
        },
    }),
    zarr: |name, settings, _| {
        let level = bzip2::Compression::try_new(setting(settings, "level", 1) as u32);
        found(Bzip2 { name: "bz2", level }).filter(|_| name == "bz2")
    },
    ..Family::NONE
};

#[derive(Debug)]
struct Bzip2 {
    /// It differs between HDF5 and Zarr.
    name: &'static str,
    /// `None` if we only read it.
    level: Option<bzip2::Compression>,
}

impl Stage for Bzip2 {
    fn name(&self) -> &str {
        self.name
    }

    fn undo(&self, bytes: &[u8], mut out: &mut [u8]) -> Option<usize> {
        std::io::copy(&mut bzip2::bufread::MultiBzDecoder::new(bytes), &mut out)
            .ok()
            .map(|len| len as usize)
    }

    fn encoder(&self) -> Option<&dyn Encoder> {
        self.level.is_some().then_some(self)
    }
}

impl Encoder for Bzip2 {
    fn codec(&self) -> Codec {
        Codec::new(self.name.into(), None)
    }

    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, Fault> {
        let mut encoder =
            bzip2::write::BzEncoder::new(std::io::Cursor::new(out), self.level.ok_or(REFUSED)?);
        encoder.write_all(bytes).or(Err(REFUSED))?;
        Ok(Some(encoder.finish().or(Err(REFUSED))?.position() as usize))
    }
}
