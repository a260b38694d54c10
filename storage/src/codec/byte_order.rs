//! Big-endian values.

use std::sync::Arc;

use chunkbench_model::codec::Codec;

use super::shuffle;
use super::stage::{Encoder, Fault, Role, SharedStage, Stage};

/// The stage that turns values of `size` bytes around.
pub(crate) fn big_endian(size: usize) -> SharedStage {
    Arc::new(BigEndian(size))
}

#[derive(Debug)]
struct BigEndian(usize);

impl Stage for BigEndian {
    fn name(&self) -> &'static str {
        "big-endian"
    }

    fn role(&self) -> Role {
        Role::ByteOrder
    }

    fn undo(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        shuffle::swap(bytes, out.get_mut(..bytes.len())?, self.0);
        Some(bytes.len())
    }

    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

/// Both formats state the byte order with the type, so it is neither a filter nor a codec there.
impl Encoder for BigEndian {
    fn codec(&self) -> Codec {
        Codec::default()
    }

    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, Fault> {
        Ok(self.undo(bytes, out))
    }
}
