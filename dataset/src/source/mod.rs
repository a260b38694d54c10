//! Where values come from: a generator, or the user's array. Nothing here holds a whole array.

mod block;
mod convert;
mod digest;
mod generated;
mod large_matrix;
mod passes;
mod probes;
mod repeated;
mod repeated_matrix;
mod sample;
mod slab;
mod sparse_parts;
mod spill;
mod staged;
mod stored;
mod stream;

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::Dims;
use chunkbench_model::workload::Job;
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use crate::{Result, Stop};

pub(crate) use block::Block;
pub use digest::Digest;
pub use generated::{Pattern, generate};
pub(crate) use large_matrix::{
    FREE_STAGING_BYTES, LargeMatrix, is_large_matrix, reencode, scratch_bytes, scratch_grain,
};
pub(crate) use passes::{Passes, Rechunking, cells_in};
pub use passes::{grow, pieces};
pub use probes::{compression, probes};
pub use repeated::hold_box;
pub use sample::{Bands, choose_part};
pub(crate) use slab::slabs_of;
pub use slab::{Slab, slabs};
pub(crate) use spill::Medium;
pub(crate) use staged::staging_memory;
pub(crate) use stored::stored_dense;
pub(crate) use stream::BlockStream;
pub use stream::scattered;

/// Gives any box of a dense array. Call it from outside the thread pool, since it hands its own work to that pool.
pub trait DenseSource: Send + Sync {
    fn shape(&self) -> &[u64];
    fn dtype(&self) -> Dtype;

    /// The smallest box that it can read without reading more.
    fn grain(&self) -> Dims {
        Dims::from_elem(1, self.shape().len())
    }

    /// Fills `out` with a box's values in C order.
    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()>;
}

/// Gives any run of a sparse matrix's lines: the rows of CSR, or the columns of CSC.
pub trait SparseSource: Send + Sync {
    fn shape(&self) -> &[u64];
    fn dtype(&self) -> Dtype;
    fn major(&self) -> usize;

    /// The stored values before each line and after the last. [`SparseSource::lines`] may give fewer.
    fn pointers(&self) -> &[u64];

    fn lines(&self, lines: Range<u64>) -> Result<Lines>;

    /// The most stored values that it must decode to give one.
    fn grain(&self) -> u64 {
        1
    }
}

/// Lines of a sparse matrix, with sorted indices and none twice.
#[derive(Debug, Default)]
pub struct Lines {
    /// Where each line ends.
    pub ends: Vec<usize>,
    pub indices: Vec<u32>,
    pub data: Vec<u8>,
}

impl Lines {
    /// Each line's indices and values.
    pub fn iter(&self, dtype: Dtype) -> impl Iterator<Item = (&[u32], &[u8])> {
        let ranges = std::iter::once(&0).chain(&self.ends).zip(&self.ends);
        ranges.map(move |(&start, &end)| {
            (
                &self.indices[start..end],
                &self.data[start * dtype.size()..end * dtype.size()],
            )
        })
    }

    fn append(&mut self, other: Self) {
        if self.ends.is_empty() {
            *self = other;
            return;
        }
        let before = self.indices.len();
        self.ends.extend(other.ends.iter().map(|end| before + end));
        self.indices.extend(other.indices);
        self.data.extend(other.data);
    }
}

/// The stored values that are handled at once. Unit tests reach it with small matrices.
const BATCH_VALUES: u64 = if cfg!(test) { 1 << 8 } else { 1 << 22 };

/// Splits lines into runs of at most `most` stored values, or of one line.
pub fn batches(
    pointers: &[u64],
    lines: Range<u64>,
    most: u64,
) -> impl Iterator<Item = Range<u64>> + '_ {
    chunkbench_model::grid::split(lines, move |rest| {
        let fitting = pointers
            .partition_point(|&pointer| pointer <= pointers[rest.start as usize] + most)
            as u64
            - 1;
        fitting
            .clamp(rest.start + 1, rest.end)
            .min(rest.start + most)
    })
}

/// Reads a run of lines a batch at a time, and shows each with the number of its first line.
pub fn each_batch(
    source: &dyn SparseSource,
    lines: Range<u64>,
    stop: &Stop,
    visit: &mut dyn FnMut(u64, Lines) -> Result<()>,
) -> Result<()> {
    each_batch_of(BATCH_VALUES, source, lines, stop, visit)
}

/// The same in batches of at most `most` stored values, or of one line.
fn each_batch_of(
    most: u64,
    source: &dyn SparseSource,
    lines: Range<u64>,
    stop: &Stop,
    visit: &mut dyn FnMut(u64, Lines) -> Result<()>,
) -> Result<()> {
    batches(source.pointers(), lines, most).try_for_each(|batch| {
        stop.check()?;
        visit(batch.start, source.lines(batch)?)
    })
}

#[derive(Clone)]
pub enum Source {
    Dense(Arc<dyn DenseSource>),
    Sparse(Arc<dyn SparseSource>),
}

impl Source {
    pub fn dtype(&self) -> Dtype {
        match self {
            Self::Dense(source) => source.dtype(),
            Self::Sparse(source) => source.dtype(),
        }
    }
}

/// A source in every encoding.
pub struct Data {
    pub source: Source,
    /// As CSR and as CSC, once a layout has needed that.
    staged: Mutex<[Option<Arc<staged::Staged>>; 2]>,
    /// As CSR and as CSC, if it is a repeated matrix, which needs no staging.
    repeated: Option<[Arc<dyn SparseSource>; 2]>,
    stop: Stop,
}

impl Data {
    pub fn new(source: Source, stop: &Stop) -> Self {
        Self {
            source,
            staged: Mutex::default(),
            repeated: None,
            stop: stop.clone(),
        }
    }

    /// This sparse matrix, held in memory and repeated to fill a shape that is at least as large.
    pub fn repeated(&self, shape: &[u64], workspace: &Workspace) -> Result<Self> {
        let all = |major: usize| self.staged(major, workspace)?.lines(0..self.shape()[major]);
        let both = repeated_matrix::repeat([all(0)?, all(1)?], shape, self.dtype());
        let major = if let Source::Sparse(source) = &self.source {
            source.major()
        } else {
            0
        };
        Ok(Self {
            repeated: Some(both.clone()),
            ..Self::new(Source::Sparse(both[major].clone()), &self.stop)
        })
    }

    /// The source from which a job's values are quickest to get.
    pub fn source_for(&self, job: &Job) -> Source {
        let Some(both) = &self.repeated else {
            return self.source.clone();
        };
        let spanned = |axis: usize| {
            let bounds = job
                .steps
                .iter()
                .map(|step| &step.0[axis])
                .filter(|pick| pick.count() > 0);
            bounds
                .map(|pick| pick.bounds(&(0..pick.count())))
                .map(|range| range.end - range.start)
                .sum()
        };
        Source::Sparse(
            both[repeated_matrix::narrower_axis([0, 1].map(spanned), self.shape())].clone(),
        )
    }

    /// Where each line starts along each axis, as far as that is known without a pass over the values.
    pub fn known_pointers(&self) -> [Option<&[u64]>; 2] {
        [0, 1].map(|major| match (&self.repeated, &self.source) {
            (Some(both), _) => Some(both[major].pointers()),
            (_, Source::Sparse(source)) if source.major() == major => Some(source.pointers()),
            _ => None,
        })
    }

    pub fn shape(&self) -> &[u64] {
        match &self.source {
            Source::Dense(source) => source.shape(),
            Source::Sparse(source) => source.shape(),
        }
    }

    pub fn dtype(&self) -> Dtype {
        self.source.dtype()
    }

    /// How many values a sparse source stores.
    pub fn stored_values(&self) -> Option<u64> {
        if let Source::Sparse(source) = &self.source {
            source.pointers().last().copied()
        } else {
            None
        }
    }

    /// The same data with exact pointers, for a sparse source whose own are only upper bounds.
    pub fn counted(&self) -> Result<Self> {
        let Source::Sparse(source) = &self.source else {
            return Ok(Self::new(self.source.clone(), &self.stop));
        };
        Ok(Self::new(
            Source::Sparse(Arc::new(convert::Counted::new(source.clone(), &self.stop)?)),
            &self.stop,
        ))
    }

    /// How many values a sparse layout of it stores. For a dense source that takes a pass.
    pub fn count_stored(&self, workspace: &Workspace) -> Result<u64> {
        self.stored_values()
            .map_or_else(|| convert::count_nonzero(&*self.dense(), workspace), Ok)
    }

    pub fn dense(&self) -> Arc<dyn DenseSource> {
        match (&self.source, &self.repeated) {
            (_, Some(both)) => {
                Arc::new(repeated_matrix::DenseView(both.clone(), self.stop.clone()))
            }
            (Source::Dense(source), _) => source.clone(),
            (Source::Sparse(source), _) => {
                Arc::new(convert::Densified(source.clone(), self.stop.clone()))
            }
        }
    }

    fn staged(&self, major: usize, workspace: &Workspace) -> Result<Arc<staged::Staged>> {
        if let Some(staged) = self.staged.lock()[major].clone() {
            return Ok(staged);
        }
        let staged = Arc::new(match &self.source {
            Source::Sparse(source) if source.major() == major => {
                staged::Staged::copy(&**source, workspace)?
            }
            Source::Sparse(source) => staged::Staged::transpose(&**source, workspace)?,
            Source::Dense(source) if major == 0 => convert::sparsify(&**source, workspace)?,
            Source::Dense(_) => staged::Staged::transpose(&*self.staged(0, workspace)?, workspace)?,
        });
        Ok(self.staged.lock()[major].insert(staged).clone())
    }

    /// The same values in a temporary file, from which any part can be read without decoding more.
    pub fn decoded(&self, workspace: &Workspace) -> Result<Self> {
        let Source::Sparse(source) = &self.source else {
            return Ok(Self::new(self.source.clone(), &self.stop));
        };
        Ok(Self::new(
            Source::Sparse(self.staged(source.major(), workspace)?),
            &self.stop,
        ))
    }

    /// Where each line starts in the matrix that is compressed along `major`.
    pub fn pointers(&self, major: usize, workspace: &Workspace) -> Result<Vec<u64>> {
        match &self.repeated {
            Some(both) => Ok(both[major].pointers().to_vec()),
            None => Ok(self.staged(major, workspace)?.pointers().to_vec()),
        }
    }

    /// `data`, `indices` and `indptr` of the matrix that is compressed along `major`.
    pub(crate) fn compressed(
        &self,
        major: usize,
        workspace: &Workspace,
    ) -> Result<[Arc<dyn DenseSource>; 3]> {
        match &self.repeated {
            Some(both) => Ok(repeated_matrix::parts(&both[major])),
            None => Ok(self.staged(major, workspace)?.arrays()),
        }
    }
}
