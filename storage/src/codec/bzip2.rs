//! The codec bzip2. We write it only for a Zarr array that has it already.

use std::io::Write;

use super::stage::{Encoder, Family, Hdf5Filter, REFUSED, Stage, StageError, setting, some_stage};

/// The entry for bzip2 in the table of codecs.
pub(super) const FAMILY: Family = Family {
    hdf5: Some(Hdf5Filter {
        id: 307,
        name: c"bzip2",
        stage: |_, _| {
            some_stage(Bzip2 {
                name: "bzip2",
                level: None,
            })
        },
    }),
    zarr: |name, settings, _| {
        if name != "bz2" {
            return None;
        }
        let level = bzip2::Compression::try_new(setting(settings, "level", 1) as u32);
        some_stage(Bzip2 { name: "bz2", level })
    },
    ..Family::NONE
};

/// The bzip2 stage.
#[derive(Debug)]
struct Bzip2 {
    /// The stage's name, which is `bzip2` in HDF5 and `bz2` in Zarr.
    name: &'static str,
    /// The level for writing. `None` if we only read this array.
    level: Option<bzip2::Compression>,
}

impl Stage for Bzip2 {
    fn name(&self) -> &str {
        self.name
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], mut out: &mut [u8]) -> Option<usize> {
        std::io::copy(&mut bzip2::bufread::MultiBzDecoder::new(bytes), &mut out)
            .ok()
            .map(|len| len as usize)
    }

    /// Returns the half of the stage that writes, or `None` if we can only read it.
    fn encoder(&self) -> Option<&dyn Encoder> {
        self.level.is_some().then_some(self)
    }
}

impl Encoder for Bzip2 {
    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, StageError> {
        let level = self.level.ok_or(REFUSED)?;
        let mut encoder = bzip2::write::BzEncoder::new(std::io::Cursor::new(out), level);
        encoder.write_all(bytes).or(Err(REFUSED))?;
        let written = encoder.finish().or(Err(REFUSED))?;
        Ok(Some(written.position() as usize))
    }
}
