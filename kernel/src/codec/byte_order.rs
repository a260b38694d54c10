//! Big-endian values.

use std::sync::Arc;

use super::shuffle;
use super::stage::{Role, SharedStage, Stage};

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
}
