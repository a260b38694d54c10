//! The user's array as a source.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_report::shape::Dims;
use parking_lot::Mutex;

use super::{DenseSource, Lines, Source, SparseSource};
use crate::Result;
use crate::array::{Array, Dense, Fetcher, Sparse, canonical};
use crate::dtype::Dtype;

struct StoredDense {
    array: Box<Dense>,
    /// Its chunks, which the array does not know if libhdf5 reads for it.
    chunks: Option<Dims>,
    fetcher: Fetcher,
}

struct StoredSparse {
    array: Box<Sparse>,
    pointers: Vec<u64>,
    fetcher: Fetcher,
}

impl Source {
    pub(crate) fn stored(array: Array, chunks: Option<Dims>, fetcher: Fetcher) -> Result<Self> {
        Ok(match array {
            Array::Dense(array) => {
                Self::Dense(Arc::new(StoredDense { chunks: array.chunk().cloned().or(chunks), array, fetcher }))
            }
            Array::Sparse(array) => {
                Self::Sparse(Arc::new(StoredSparse { pointers: array.pointers(&fetcher)?.to_vec(), array, fetcher }))
            }
        })
    }
}

impl DenseSource for StoredDense {
    fn shape(&self) -> &[u64] {
        &self.array.shape
    }

    fn dtype(&self) -> Dtype {
        self.array.dtype
    }

    fn grain(&self) -> Dims {
        if let Some(chunks) = &self.chunks {
            return chunks.iter().zip(self.shape()).map(|(&length, &edge)| length.min(edge)).collect();
        }
        // Contiguous data is read across gaps, so a run that is shorter than a gap saves nothing.
        let mut room = (self.fetcher.merge_gap / self.dtype().size() as u64).max(1);
        let mut grain = Dims::from(self.shape());
        for length in grain.iter_mut().rev() {
            (*length, room) = (room.min(*length), (room / *length).max(1));
        }
        grain
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        self.array.read(region, &self.fetcher, out)
    }
}

impl SparseSource for StoredSparse {
    fn shape(&self) -> &[u64] {
        &self.array.shape
    }

    fn dtype(&self) -> Dtype {
        self.array.data.dtype
    }

    fn major(&self) -> usize {
        self.array.major
    }

    fn pointers(&self) -> &[u64] {
        &self.pointers
    }

    fn lines(&self, lines: Range<u64>) -> Result<Lines> {
        let (dtype, out) = (self.dtype(), Mutex::new(Lines::default()));
        self.array.scan(&lines.into(), u64::MAX, true, &self.fetcher, &|mut entries| {
            let out = &mut *out.lock();
            for (_, indices, values) in entries.lines() {
                if let Some(entries) = canonical(dtype, indices, values) {
                    for (index, value) in entries {
                        let mut bytes = [0; 8];
                        dtype.set(value, &mut bytes);
                        out.indices.push(index);
                        out.data.extend(&bytes[..dtype.size()]);
                    }
                } else {
                    out.indices.extend(indices.iter().map(|&raw| u32::from_le_bytes(raw)));
                    out.data.extend(values);
                }
                out.ends.push(out.indices.len());
            }
        })?;
        Ok(out.into_inner())
    }
}
