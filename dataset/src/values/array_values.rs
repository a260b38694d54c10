//! Gives one array's values as dense, CSR or CSC, whichever encoding they come in. A benchmark
//! needs that to write the same array in many layouts.
//!
//! CSR stores the nonzero values of a matrix row by row, and CSC column by column. A *line* is a
//! row of CSR or a column of CSC, and `major` is 0 for CSR and 1 for CSC. `indptr`, also called the
//! pointers, has the number of stored values before each line.
//!
//! A *source* is a reader of the values, such as the user's file or a generator. To *stage* a
//! matrix is to convert it once to CSR or CSC in uncompressed temporary files, from which every
//! sparse layout is then written. A *repeated* matrix is a small one in memory, tiled to fill a
//! larger shape.

use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::workload::WorkloadJob;
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use super::convert::{self, CountedMatrix, Densified};
use super::staged::StagedMatrix;
use super::{DenseSource, SparseSource, ValueSource, repeated_matrix, sparse_parts};
use crate::{Result, Stop};

/// An array's values, available in every encoding.
pub struct ArrayValues {
    /// The values in the encoding that they come in.
    pub source: ValueSource,
    /// The staged CSR and CSC forms, indexed by `major`. Each is made when it is first needed.
    staged: Mutex<[Option<Arc<StagedMatrix>>; 2]>,
    /// The CSR and CSC forms, if this matrix was made by repeating a smaller one in memory. Such a
    /// matrix needs no staging.
    repeated: Option<[Arc<dyn SparseSource>; 2]>,
    /// The signal to stop early, as on Ctrl-C.
    stop: Stop,
}

impl ArrayValues {
    /// Wraps a source. Nothing is read yet.
    pub fn new(source: ValueSource, stop: &Stop) -> Self {
        Self {
            source,
            staged: Mutex::default(),
            repeated: None,
            stop: stop.clone(),
        }
    }

    /// Loads this sparse matrix into memory, and repeats it to fill a shape that is at least as
    /// large.
    pub fn repeated(&self, shape: &[u64], workspace: &Workspace) -> Result<Self> {
        let all_lines = |major: usize| self.staged(major, workspace)?.lines(0..self.shape()[major]);
        let rows = all_lines(0)?;
        let columns = all_lines(1)?;
        let csr_and_csc = repeated_matrix::repeat([rows, columns], shape, self.dtype());
        let major = if let ValueSource::Sparse(source) = &self.source {
            source.major()
        } else {
            0
        };
        Ok(Self {
            repeated: Some(csr_and_csc.clone()),
            ..Self::new(ValueSource::Sparse(csr_and_csc[major].clone()), &self.stop)
        })
    }

    /// Returns the source from which the values that `job` selects are quickest to read. A job is
    /// the list of selections, called steps, that one timing reads.
    ///
    /// A repeated matrix has two sources: CSR suits a job that reads few rows, and CSC a job that
    /// reads few columns. Any other array has only one source.
    pub fn source_for(&self, job: &WorkloadJob) -> ValueSource {
        let Some(csr_and_csc) = &self.repeated else {
            return self.source.clone();
        };
        // Adds up how many indices each step spans along an axis, from its first index to its last.
        let spanned = |axis: usize| {
            let picks = job
                .steps
                .iter()
                .map(|step| &step.0[axis])
                .filter(|pick| pick.count() > 0);
            picks
                .map(|pick| pick.bounds(&(0..pick.count())))
                .map(|range| range.end - range.start)
                .sum()
        };
        let major = convert::narrower_axis([spanned(0), spanned(1)], self.shape());
        ValueSource::Sparse(csr_and_csc[major].clone())
    }

    /// Returns the `indptr` of the CSR form and of the CSC form, where it is known without reading
    /// the values.
    ///
    /// The result is indexed by `major`, and has `None` for a form whose `indptr` is not known.
    pub fn known_pointers(&self) -> [Option<&[u64]>; 2] {
        [0, 1].map(|major| match (&self.repeated, &self.source) {
            (Some(csr_and_csc), _) => Some(csr_and_csc[major].pointers()),
            (_, ValueSource::Sparse(source)) if source.major() == major => Some(source.pointers()),
            _ => None,
        })
    }

    /// Returns the length of each axis.
    pub fn shape(&self) -> &[u64] {
        match &self.source {
            ValueSource::Dense(source) => source.shape(),
            ValueSource::Sparse(source) => source.shape(),
        }
    }

    /// Returns the type of the values.
    pub fn dtype(&self) -> Dtype {
        self.source.dtype()
    }

    /// Returns how many values the source stores, if it is sparse.
    pub fn stored_values(&self) -> Option<u64> {
        if let ValueSource::Sparse(source) = &self.source {
            source.pointers().last().copied()
        } else {
            None
        }
    }

    /// Returns the same values with an exact `indptr`, which takes a read of the whole matrix. A
    /// sparse source's own `indptr` may count too many values, as when only some columns are used.
    /// A dense source is returned as it is.
    pub fn counted(&self) -> Result<Self> {
        let ValueSource::Sparse(source) = &self.source else {
            return Ok(Self::new(self.source.clone(), &self.stop));
        };
        let counted = CountedMatrix::new(source.clone(), &self.stop)?;
        Ok(Self::new(
            ValueSource::Sparse(Arc::new(counted)),
            &self.stop,
        ))
    }

    /// Returns how many values a sparse layout would store. A dense source is read whole to count
    /// them.
    pub fn count_stored(&self, workspace: &Workspace) -> Result<u64> {
        match self.stored_values() {
            Some(count) => Ok(count),
            None => convert::count_nonzero(&*self.dense(), workspace),
        }
    }

    /// Returns the values as a dense array.
    pub fn dense(&self) -> Arc<dyn DenseSource> {
        let stop = self.stop.clone();
        if let Some([csr, csc]) = &self.repeated {
            return Arc::new(Densified {
                matrix: csr.clone(),
                as_csc: Some(csc.clone()),
                stop,
            });
        }
        match &self.source {
            ValueSource::Dense(source) => source.clone(),
            ValueSource::Sparse(source) => Arc::new(Densified {
                matrix: source.clone(),
                as_csc: None,
                stop,
            }),
        }
    }

    /// Returns the CSR or CSC form in temporary files. The first call for each form writes the
    /// files.
    ///
    /// A dense source becomes CSC by way of CSR, so asking for its CSC form stages both forms.
    fn staged(&self, major: usize, workspace: &Workspace) -> Result<Arc<StagedMatrix>> {
        if let Some(staged) = self.staged.lock()[major].clone() {
            return Ok(staged);
        }
        let staged = Arc::new(match &self.source {
            ValueSource::Sparse(source) if source.major() == major => {
                StagedMatrix::copy(&**source, workspace)?
            }
            ValueSource::Sparse(source) => StagedMatrix::transpose(&**source, workspace)?,
            ValueSource::Dense(source) if major == 0 => convert::sparsify(&**source, workspace)?,
            ValueSource::Dense(_) => {
                StagedMatrix::transpose(&*self.staged(0, workspace)?, workspace)?
            }
        });
        Ok(self.staged.lock()[major].insert(staged).clone())
    }

    /// Stages a sparse matrix in its own encoding, and returns the copy. Any part of the copy can
    /// be read without decoding a whole chunk. A dense source is returned as it is.
    pub fn decoded(&self, workspace: &Workspace) -> Result<Self> {
        let ValueSource::Sparse(source) = &self.source else {
            return Ok(Self::new(self.source.clone(), &self.stop));
        };
        let staged = self.staged(source.major(), workspace)?;
        Ok(Self::new(ValueSource::Sparse(staged), &self.stop))
    }

    /// Returns the `indptr` of the CSR or CSC form. This may stage the matrix.
    pub fn pointers(&self, major: usize, workspace: &Workspace) -> Result<Vec<u64>> {
        match &self.repeated {
            Some(csr_and_csc) => Ok(csr_and_csc[major].pointers().to_vec()),
            None => Ok(self.staged(major, workspace)?.pointers().to_vec()),
        }
    }

    /// Returns the arrays `data`, `indices` and `indptr` of the CSR or CSC form. This may stage the
    /// matrix.
    pub(crate) fn compressed(
        &self,
        major: usize,
        workspace: &Workspace,
    ) -> Result<[Arc<dyn DenseSource>; 3]> {
        if let Some(csr_and_csc) = &self.repeated {
            return Ok(sparse_parts::parts(&csr_and_csc[major]));
        }
        let staged = self.staged(major, workspace)?;
        Ok(sparse_parts::staged_parts(&staged))
    }
}
