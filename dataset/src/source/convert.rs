//! Dense values from a sparse source, and the reverse.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::{Dtype, Element, with_type};
use chunkbench_model::grid::{extent, whole};
use chunkbench_model::shape::{Dims, strides};
use chunkbench_storage::workspace::Workspace;

use super::passes::{Rechunking, pieces};
use super::slab::{Slab, slabs};
use super::staged::Staged;
use super::stream::BlockStream;
use super::{DenseSource, Lines, SparseSource, each_batch};
use crate::{Result, Stop};

/// The values of a dense matrix that are searched at once.
const BAND_VALUES: u64 = 1 << 18;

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
        let (lines, wanted, steps) = (
            &region[major],
            &region[1 - major],
            strides(&extent(region), size as u64),
        );
        out.fill(0);
        each_batch(&*self.0, lines.clone(), &self.1, &mut |first, batch| {
            for (line, (indices, values)) in (first - lines.start..).zip(batch.iter(self.dtype())) {
                let [from, to] = [wanted.start, wanted.end]
                    .map(|edge| indices.partition_point(|&index| u64::from(index) < edge));
                for (&index, value) in indices[from..to]
                    .iter()
                    .zip(values[from * size..].chunks_exact(size))
                {
                    let at =
                        line * steps[major] + (u64::from(index) - wanted.start) * steps[1 - major];
                    out[at as usize..][..size].copy_from_slice(value);
                }
            }
            Ok(())
        })
    }
}

/// Whether a value must be stored in a sparse matrix. `-0.0` must, or it would come back as `0.0`.
fn is_stored<T: Element>(raw: T::Raw) -> bool {
    T::widen(raw).to_bits() != 0
}

/// The values of a matrix that are not zero, as CSR.
pub(super) fn sparsify(source: &dyn DenseSource, workspace: &Workspace) -> Result<Staged> {
    let (shape, dtype, row) = (source.shape(), source.dtype(), [1, source.shape()[1]]);
    let rechunking = Rechunking {
        shape,
        dtype,
        grain: &source.grain(),
        chunk: &row,
        object: &row,
        in_order: true,
    };
    // The other half is for decoding, and for the rows that are on their way to the file.
    let passes = rechunking.plan(workspace.memory / 2);
    let (mut staged, mut stream) = (
        Staged::new(shape, dtype, 0, workspace)?,
        BlockStream::new(source, &passes, &|_| true, None, workspace)?,
    );
    stream.fill_scratch(0..passes.spill_count(), 0, &mut |_, _| {})?;
    for number in 0..passes.write.count() {
        let Some(block) = stream.block(number, &mut |_, _| {})? else {
            continue;
        };
        for band in pieces(&block.region, &[(BAND_VALUES / shape[1]).max(1), shape[1]]) {
            workspace.stop.check()?;
            let mut lines = Lines::default();
            for row in block
                .slab(band)
                .bytes
                .chunks_exact(dtype.bytes(shape[1]) as usize)
            {
                with_type!(dtype, T => for (column, &raw) in (0..).zip(T::raw(row)).filter(|&(_, &raw)| is_stored::<T>(raw)) {
                    lines.indices.push(column);
                    lines.data.extend(raw);
                });
                lines.ends.push(lines.indices.len());
            }
            staged.push(&lines)?;
        }
    }
    Ok(staged)
}

pub(super) fn count_nonzero(source: &dyn DenseSource, workspace: &Workspace) -> Result<u64> {
    let (dtype, mut count) = (source.dtype(), 0);
    for region in slabs(&whole(source.shape()), &source.grain(), dtype) {
        workspace.stop.check()?;
        let mut slab = Slab::new(region, dtype);
        source.read(&slab.region, &mut slab.bytes)?;
        count += with_type!(dtype, T => T::raw(&slab.bytes).iter().filter(|&&raw| is_stored::<T>(raw)).count())
            as u64;
    }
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
        each_batch(
            &*inner,
            0..inner.shape()[inner.major()],
            stop,
            &mut |first, lines| {
                let before = pointers[first as usize];
                pointers.extend(lines.ends.iter().map(|&end| before + end as u64));
                Ok(())
            },
        )?;
        Ok(Self {
            inner,
            pointers,
            stop: stop.clone(),
        })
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
