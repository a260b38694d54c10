//! The stage for arrays that are stored big-endian. It swaps the bytes of each value, since we work
//! on little-endian ones.

use std::sync::Arc;

use super::shuffle;
use super::stage::{Encoder, Role, SharedStage, Stage, StageError};

/// Returns the stage that reverses the bytes of values of `size` bytes.
pub(crate) fn big_endian(size: usize) -> SharedStage {
    Arc::new(BigEndian(size))
}

/// Swaps the byte order. It holds the size of a value in bytes.
#[derive(Debug)]
struct BigEndian(usize);

impl Stage for BigEndian {
    fn name(&self) -> &'static str {
        "big-endian"
    }

    /// Returns what kind of stage this is, such as a compressor or a checksum.
    fn role(&self) -> Role {
        Role::ByteOrder
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        shuffle::swap(bytes, out.get_mut(..bytes.len())?, self.0);
        Some(bytes.len())
    }

    /// Returns the half of the stage that writes, or `None` if we can only read it.
    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

/// HDF5 and Zarr state the byte order with the type, so this stage has no filter or codec to name.
impl Encoder for BigEndian {
    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, StageError> {
        Ok(self.decode_into(bytes, out))
    }
}
