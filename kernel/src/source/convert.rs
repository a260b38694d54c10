//! Dense values from a sparse source, and the reverse.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::grid::{Region, extent, whole};
use chunkbench_model::shape::{Dims, strides};

use super::staged::Staged;
use super::{DenseSource, Lines, SparseSource, each_batch, slabs, stream};
use crate::workspace::Workspace;
use crate::{Result, Stop};
use chunkbench_model::dtype::{Dtype, Element, with_type};

pub(super) struct Densified(pub(super) Arc<dyn SparseSource>, pub(super) Stop);

impl DenseSource for Densified {
    fn shape(&self) -> &[u64] {
        self.0.shape()
    }

    fn dtype(&self) -> Dtype {
        self.0.dtype()
    }

    fn grain(&self) -> Dims {
        let mut line = Dims::from(self.shape());
        line[self.0.major()] = 1;
        line
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let (major, size) = (self.0.major(), self.dtype().size());
        let (lines, wanted, steps) = (&region[major], &region[1 - major], strides(&extent(region), size as u64));
        out.fill(0);
        each_batch(&*self.0, lines.clone(), &self.1, &mut |first, batch| {
            for (line, (indices, values)) in (first - lines.start..).zip(batch.iter(self.dtype())) {
                let [from, to] =
                    [wanted.start, wanted.end].map(|edge| indices.partition_point(|&index| u64::from(index) < edge));
                for (&index, value) in indices[from..to].iter().zip(values[from * size..].chunks_exact(size)) {
                    let at = line * steps[major] + (u64::from(index) - wanted.start) * steps[1 - major];
                    out[at as usize..][..size].copy_from_slice(value);
                }
            }
            Ok(())
        })
    }
}

/// The values of a matrix that are not zero, as CSR.
pub(super) fn sparsify(source: &dyn DenseSource, workspace: &Workspace) -> Result<Staged> {
    let (shape, dtype) = (source.shape(), source.dtype());
    let mut staged = Staged::new(shape, dtype, 0, workspace)?;
    let bands: Vec<Region> = slabs(&whole(shape), &[1, shape[1]], dtype).collect();
    stream(source, &bands, workspace, &mut |slabs| {
        let mut lines = Lines::default();
        for row in slabs.iter().flat_map(|slab| slab.bytes.chunks_exact(dtype.bytes(shape[1]) as usize)) {
            with_type!(dtype, T => for (column, &raw) in (0..).zip(T::raw(row)).filter(|&(_, &raw)| T::widen(raw) != 0.0) {
                lines.indices.push(column);
                lines.data.extend(raw);
            });
            lines.ends.push(lines.indices.len());
        }
        staged.push(&lines)
    })?;
    Ok(staged)
}

pub(super) fn count_nonzero(source: &dyn DenseSource, workspace: &Workspace) -> Result<u64> {
    let (dtype, mut count) = (source.dtype(), 0);
    let regions: Vec<Region> = slabs(&whole(source.shape()), &source.grain(), dtype).collect();
    stream(source, &regions, workspace, &mut |slabs| {
        for slab in slabs {
            count +=
                with_type!(dtype, T => T::raw(&slab.bytes).iter().filter(|&&raw| T::widen(raw) != 0.0).count()) as u64;
        }
        Ok(())
    })?;
    Ok(count)
}

/// A sparse source whose lines were counted.
pub(super) struct Counted {
    inner: Arc<dyn SparseSource>,
    pointers: Vec<u64>,
    stop: Stop,
}

impl Counted {
    pub(super) fn new(inner: Arc<dyn SparseSource>, stop: &Stop) -> Result<Self> {
        let mut pointers = vec![0];
        each_batch(&*inner, 0..inner.shape()[inner.major()], stop, &mut |first, lines| {
            let before = pointers[first as usize];
            pointers.extend(lines.ends.iter().map(|&end| before + end as u64));
            Ok(())
        })?;
        Ok(Self { inner, pointers, stop: stop.clone() })
    }
}

impl SparseSource for Counted {
    fn shape(&self) -> &[u64] {
        self.inner.shape()
    }

    fn dtype(&self) -> Dtype {
        self.inner.dtype()
    }

    fn major(&self) -> usize {
        self.inner.major()
    }

    fn pointers(&self) -> &[u64] {
        &self.pointers
    }

    fn lines(&self, lines: Range<u64>) -> Result<Lines> {
        // Few values here may stand for many that the inner source must read.
        let mut all = Lines::default();
        each_batch(&*self.inner, lines, &self.stop, &mut |_, batch| {
            all.append(batch);
            Ok(())
        })?;
        Ok(all)
    }
}
