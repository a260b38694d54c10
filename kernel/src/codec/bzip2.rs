//! bzip2, which we read and do not write.

use super::stage::{Family, Hdf5Filter, Stage, Support, found};

pub(super) const FAMILY: Family = Family {
    hdf5: Some(Hdf5Filter {
        id: 307,
        name: c"bzip2",
        support: Support::Hdf5plugin,
        stage: |_, _| found(Bzip2("bzip2")),
    }),
    zarr: |name, _, _| found(Bzip2("bz2")).filter(|_| name == "bz2"),
    ..Family::NONE
};

/// It holds its name, which differs between HDF5 and Zarr.
#[derive(Debug)]
struct Bzip2(&'static str);

impl Stage for Bzip2 {
    fn name(&self) -> &str {
        self.0
    }

    fn undo(&self, bytes: &[u8], mut out: &mut [u8]) -> Option<usize> {
        std::io::copy(&mut bzip2::bufread::MultiBzDecoder::new(bytes), &mut out).ok().map(|len| len as usize)
    }
}
