//! The stage for Zarr chunks whose axes are stored in another order. Only writing needs it, since a
//! read takes the values where they are.

use std::sync::Arc;

use chunkbench_model::shape::{Dims, strides};

use super::stage::{Encoder, Role, SharedStage, Stage, StageError};

/// Returns the stage that stores a chunk's axes in this order, for values of `size` bytes.
pub fn transpose(chunk: &[u64], order: &[usize], size: usize) -> SharedStage {
    let strides = strides(chunk, size as u64);
    let (lengths, strides) = order
        .iter()
        .map(|&axis| (chunk[axis], strides[axis]))
        .unzip();
    Arc::new(Transpose {
        lengths,
        strides,
        size,
    })
}

/// Reorders the values of a chunk from C order into the stored order of axes.
#[derive(Debug)]
struct Transpose {
    /// The length of each axis, in the stored order.
    lengths: Dims,
    /// For each axis in the stored order, the bytes between neighbours in the C-order input.
    strides: Dims,
    /// The bytes of a value.
    size: usize,
}

impl Transpose {
    /// Copies values from `bytes` to `out` in the stored order, along `axis` and all later axes. It
    /// calls itself for each index along `axis`, until a piece is a single value.
    fn gather(&self, axis: usize, bytes: &[u8], out: &mut [u8]) {
        let piece = out.len() / self.lengths[axis] as usize;
        for (out, start) in out
            .chunks_exact_mut(piece)
            .zip((0..).step_by(self.strides[axis] as usize))
        {
            if piece == self.size {
                out.copy_from_slice(&bytes[start..start + piece]);
            } else {
                self.gather(axis + 1, &bytes[start..], out);
            }
        }
    }
}

impl Stage for Transpose {
    fn name(&self) -> &'static str {
        "transpose"
    }

    /// Returns what kind of stage this is, such as a compressor or a checksum.
    fn role(&self) -> Role {
        Role::ByteOrder
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, _: &[u8], _: &mut [u8]) -> Option<usize> {
        None
    }

    /// Returns the half of the stage that writes, or `None` if we can only read it.
    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for Transpose {
    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, StageError> {
        self.gather(0, bytes, &mut out[..bytes.len()]);
        Ok(Some(bytes.len()))
    }
}
