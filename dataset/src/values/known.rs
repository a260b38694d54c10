//! What `apply` learns about INPUT's arrays while it writes them, so that verifying need not read
//! INPUT again. A *digest* is a checksum that does not depend on the order of reading.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_storage::array::ChunkForm;
use parking_lot::Mutex;
use rayon::ThreadPool;

use super::{Digest, Lines, SparseOutline, SparseSource};
use crate::Result;

/// The digest of one whole array or matrix.
#[derive(Clone, Debug)]
pub(crate) enum KnownDigest {
    /// Of its values.
    Values(Digest),
    /// Of its stored chunks, which have this form.
    Chunks(Box<ChunkForm>, Digest),
}

/// The digests of INPUT's arrays, by path.
pub(crate) type KnownDigests = HashMap<String, KnownDigest>;

/// A sparse matrix that takes the digest of the rows or columns that are read from it.
pub(crate) struct SummingMatrix {
    matrix: Arc<dyn SparseSource>,
    pool: Arc<ThreadPool>,
    /// How many lines were read, and their digest.
    read: Mutex<(u64, Digest)>,
}

impl SummingMatrix {
    pub(crate) fn new(matrix: Arc<dyn SparseSource>, pool: Arc<ThreadPool>) -> Self {
        Self {
            matrix,
            pool,
            read: Mutex::default(),
        }
    }

    /// Returns the matrix's digest, if as many lines were read as it has.
    pub(crate) fn digest(&self) -> Option<Digest> {
        let (line_count, digest) = *self.read.lock();
        (line_count == self.shape()[self.major()]).then_some(digest)
    }
}

impl SparseSource for SummingMatrix {
    fn outline(&self) -> SparseOutline<'_> {
        self.matrix.outline()
    }

    fn read_unit(&self) -> u64 {
        self.matrix.read_unit()
    }

    fn lines(&self, range: Range<u64>) -> Result<Lines> {
        let lines = self.matrix.lines(range.clone())?;
        let sum = || {
            Digest::of_lines(
                self.shape(),
                self.dtype(),
                self.major(),
                range.start,
                &lines,
            )
        };
        let digest = self.pool.install(sum);
        let mut read = self.read.lock();
        read.0 += range.end - range.start;
        read.1 += digest;
        Ok(lines)
    }
}
