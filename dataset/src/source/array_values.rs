//! Gives one array's values as dense, CSR or CSC, whichever encoding they come in.
//!
//! A sparse form is staged: converted once into temporary files, from which every layout is then
//! written. A line is a row of CSR or a column of CSC, and `major` is 0 for CSR and 1 for CSC.

use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::workload::Job;
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use super::convert::{self, CountedMatrix, Densified};
use super::staged::StagedMatrix;
use super::{DenseSource, Source, SparseSource, repeated_matrix};
use crate::{Result, Stop};

/// An array's values, available in every encoding.
// RENAME: ArrayValues
pub struct Data {
    /// The values in the encoding that they come in.
    pub source: Source,
    /// The staged CSR and CSC forms, each made when a layout first needs it.
    staged: Mutex<[Option<Arc<StagedMatrix>>; 2]>,
    /// The CSR and CSC forms of a matrix that repeats a smaller one, which needs no staging.
    repeated: Option<[Arc<dyn SparseSource>; 2]>,
    stop: Stop,
}

impl Data {
    /// Wraps a source. Nothing is read yet.
    pub fn new(source: Source, stop: &Stop) -> Self {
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

    /// The source from which the values that a job reads are quickest to get. Only a repeated
    /// matrix has a choice.
    pub fn source_for(&self, job: &Job) -> Source {
        let Some(both) = &self.repeated else {
            return self.source.clone();
        };
        // How many indices the job's steps span along an axis, in all.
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
        Source::Sparse(both[major].clone())
    }

    /// The `indptr` of the CSR form and of the CSC form, where it is known without reading the
    /// values.
    pub fn known_pointers(&self) -> [Option<&[u64]>; 2] {
        [0, 1].map(|major| match (&self.repeated, &self.source) {
            (Some(both), _) => Some(both[major].pointers()),
            (_, Source::Sparse(source)) if source.major() == major => Some(source.pointers()),
            _ => None,
        })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[u64] {
        match &self.source {
            Source::Dense(source) => source.shape(),
            Source::Sparse(source) => source.shape(),
        }
    }

    /// The type of the values.
    pub fn dtype(&self) -> Dtype {
        self.source.dtype()
    }

    /// How many values the source stores, if it is sparse.
    pub fn stored_values(&self) -> Option<u64> {
        if let Source::Sparse(source) = &self.source {
            source.pointers().last().copied()
        } else {
            None
        }
    }

    /// The same values with an exact `indptr`, for a sparse source that has only upper bounds. This
    /// reads the whole matrix.
    pub fn counted(&self) -> Result<Self> {
        let Source::Sparse(source) = &self.source else {
            return Ok(Self::new(self.source.clone(), &self.stop));
        };
        let counted = CountedMatrix::new(source.clone(), &self.stop)?;
        Ok(Self::new(Source::Sparse(Arc::new(counted)), &self.stop))
    }

    /// How many values a sparse layout would store. A dense source is read whole to count them.
    pub fn count_stored(&self, workspace: &Workspace) -> Result<u64> {
        match self.stored_values() {
            Some(count) => Ok(count),
            None => convert::count_nonzero(&*self.dense(), workspace),
        }
    }

    /// The values as a dense array.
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
            Source::Dense(source) => source.clone(),
            Source::Sparse(source) => Arc::new(Densified {
                matrix: source.clone(),
                as_csc: None,
                stop,
            }),
        }
    }

    /// The CSR or CSC form in temporary files, which the first call writes.
    fn staged(&self, major: usize, workspace: &Workspace) -> Result<Arc<StagedMatrix>> {
        if let Some(staged) = self.staged.lock()[major].clone() {
            return Ok(staged);
        }
        let staged = Arc::new(match &self.source {
            Source::Sparse(source) if source.major() == major => {
                StagedMatrix::copy(&**source, workspace)?
            }
            Source::Sparse(source) => StagedMatrix::transpose(&**source, workspace)?,
            Source::Dense(source) if major == 0 => convert::sparsify(&**source, workspace)?,
            Source::Dense(_) => StagedMatrix::transpose(&*self.staged(0, workspace)?, workspace)?,
        });
        Ok(self.staged.lock()[major].insert(staged).clone())
    }

    /// The same values, with a sparse matrix copied to temporary files, from which any part can be
    /// read without decoding more.
    pub fn decoded(&self, workspace: &Workspace) -> Result<Self> {
        let Source::Sparse(source) = &self.source else {
            return Ok(Self::new(self.source.clone(), &self.stop));
        };
        let staged = self.staged(source.major(), workspace)?;
        Ok(Self::new(Source::Sparse(staged), &self.stop))
    }

    /// The `indptr` of the CSR or CSC form. This may stage the matrix.
    pub fn pointers(&self, major: usize, workspace: &Workspace) -> Result<Vec<u64>> {
        match &self.repeated {
            Some(both) => Ok(both[major].pointers().to_vec()),
            None => Ok(self.staged(major, workspace)?.pointers().to_vec()),
        }
    }

    /// The arrays `data`, `indices` and `indptr` of the CSR or CSC form. This may stage the matrix.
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
