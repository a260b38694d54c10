//! Numbers in memory, read as an array with one axis.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;

use super::DenseSource;
use crate::Result;

struct HeldNumbers {
    bytes: Vec<u8>,
    dtype: Dtype,
    shape: [u64; 1],
}

/// Returns the source of these little-endian numbers.
pub(crate) fn held_numbers(bytes: Vec<u8>, dtype: Dtype) -> Arc<dyn DenseSource> {
    let shape = [(bytes.len() / dtype.size()) as u64];
    Arc::new(HeldNumbers {
        bytes,
        dtype,
        shape,
    })
}

impl DenseSource for HeldNumbers {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let start = self.dtype.bytes(region[0].start) as usize;
        out.copy_from_slice(&self.bytes[start..][..out.len()]);
        Ok(())
    }
}
