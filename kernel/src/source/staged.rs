//! A sparse matrix in temporary files, from which every sparse layout is written.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use chunkbench_model::shape::Dims;

use super::{BATCH_VALUES, DenseSource, Lines, SparseSource, batches, each_batch};
use crate::Result;
use crate::workspace::Workspace;
use chunkbench_model::dtype::{Dtype, Element, with_type};

pub(super) struct Staged {
    shape: Dims,
    dtype: Dtype,
    major: usize,
    pointers: Vec<u64>,
    data: Column,
    /// Little-endian `u32`.
    indices: Column,
}

/// A file of values of one size.
struct Column {
    file: File,
    size: usize,
    workspace: Workspace,
}

impl Column {
    fn new(size: usize, workspace: &Workspace) -> Result<Self> {
        Ok(Self { file: workspace.temporary()?, size, workspace: workspace.clone() })
    }

    fn write(&self, place: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, place * self.size as u64).map_err(|error| self.workspace.error(&error))
    }

    fn read_into(&self, place: u64, out: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(out, place * self.size as u64).map_err(|error| self.workspace.error(&error))
    }

    fn read(&self, places: &Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (places.end - places.start) as usize * self.size];
        self.read_into(places.start, &mut bytes).map(|()| bytes)
    }
}

fn to_bytes(indices: &[u32]) -> Vec<u8> {
    indices.iter().map(|index| index.to_le_bytes()).collect::<Vec<_>>().into_flattened()
}

impl Staged {
    pub(super) fn new(shape: &[u64], dtype: Dtype, major: usize, workspace: &Workspace) -> Result<Self> {
        let (data, indices) = (Column::new(dtype.size(), workspace)?, Column::new(4, workspace)?);
        Ok(Self { shape: shape.into(), dtype, major, pointers: vec![0], data, indices })
    }

    fn stored(&self) -> u64 {
        self.pointers[self.pointers.len() - 1]
    }

    pub(super) fn push(&mut self, lines: &Lines) -> Result<()> {
        let start = self.stored();
        self.pointers.extend(lines.ends.iter().map(|&end| start + end as u64));
        self.data.write(start, &lines.data)?;
        self.indices.write(start, &to_bytes(&lines.indices))
    }

    pub(super) fn copy(source: &dyn SparseSource, workspace: &Workspace) -> Result<Self> {
        let mut staged = Self::new(source.shape(), source.dtype(), source.major(), workspace)?;
        each_batch(source, 0..source.shape()[source.major()], &workspace.stop, &mut |_, lines| staged.push(&lines))?;
        Ok(staged)
    }

    /// The same matrix, compressed along the other axis. One pass counts each new line. A second
    /// deals the entries into bands of lines that fit in memory, and then each band is sorted.
    pub(super) fn transpose(source: &dyn SparseSource, workspace: &Workspace) -> Result<Self> {
        with_type!(source.dtype(), T => Self::transpose_as::<T>(source, workspace))
    }

    fn transpose_as<T: Element>(source: &dyn SparseSource, workspace: &Workspace) -> Result<Self> {
        let mut staged = Self::new(source.shape(), source.dtype(), 1 - source.major(), workspace)?;
        let (old_lines, count) = (0..source.shape()[source.major()], staged.shape[staged.major]);
        let mut pointers = vec![0; count as usize + 1];
        each_batch(source, old_lines.clone(), &workspace.stop, &mut |_, lines| {
            lines.indices.iter().for_each(|&index| pointers[index as usize + 1] += 1);
            Ok(())
        })?;
        (1..pointers.len()).for_each(|line| pointers[line] += pointers[line - 1]);

        let bands: Vec<Range<u64>> = batches(&pointers, 0..count, BATCH_VALUES).collect();
        let band_of: Vec<u32> = (0..).zip(&bands).flat_map(|(band, lines)| lines.clone().map(move |_| band)).collect();
        let mut ends: Vec<u64> = bands.iter().map(|lines| pointers[lines.start as usize]).collect();
        // Until a band is sorted, each of its entries must carry its new line.
        let owners = Column::new(4, workspace)?;
        let mut dealt: Vec<[Vec<u8>; 3]> = vec![Default::default(); bands.len()];
        each_batch(source, old_lines, &workspace.stop, &mut |first, lines| {
            for (old, (indices, values)) in (first as u32..).zip(lines.iter(staged.dtype)) {
                for (&line, value) in indices.iter().zip(values.chunks_exact(T::SIZE)) {
                    let [owners, indices, data] = &mut dealt[band_of[line as usize] as usize];
                    owners.extend_from_slice(&line.to_le_bytes());
                    indices.extend_from_slice(&old.to_le_bytes());
                    data.extend_from_slice(value);
                }
            }
            for (parts, end) in dealt.iter_mut().zip(&mut ends) {
                let entries = parts[0].len() as u64 / 4;
                for (column, bytes) in [&owners, &staged.indices, &staged.data].into_iter().zip(parts) {
                    column.write(*end, &std::mem::take(bytes))?;
                }
                *end += entries;
            }
            Ok(())
        })?;

        let sort = |lines: &Range<u64>| {
            workspace.stop.check()?;
            let places = pointers[lines.start as usize]..pointers[lines.end as usize];
            let (owners, indices, data) =
                (owners.read(&places)?, staged.indices.read(&places)?, staged.data.read(&places)?);
            let (mut sorted_indices, mut sorted_data) = (vec![0; indices.len()], vec![0; data.len()]);
            let mut next = pointers[lines.start as usize..lines.end as usize].to_vec();
            for ((&line, &index), &value) in u32::raw(&owners).iter().zip(u32::raw(&indices)).zip(T::raw(&data)) {
                let next = &mut next[u32::from_le_bytes(line) as usize - lines.start as usize];
                let at = (*next - places.start) as usize;
                (u32::raw_mut(&mut sorted_indices)[at], T::raw_mut(&mut sorted_data)[at]) = (index, value);
                *next += 1;
            }
            staged.indices.write(places.start, &sorted_indices)?;
            staged.data.write(places.start, &sorted_data)
        };
        // Each band in flight takes about 100 MiB, so only two are.
        for pair in bands.chunks(2) {
            let (first, second) = workspace.pool.join(|| sort(&pair[0]), || pair.get(1).map_or(Ok(()), sort));
            first.and(second)?;
        }
        staged.pointers = pointers;
        Ok(staged)
    }

    /// `data`, `indices` and `indptr`, with the index type that SciPy would choose.
    pub(super) fn arrays(self: Arc<Self>) -> [Arc<dyn DenseSource>; 3] {
        let index_type = if i32::try_from(self.stored()).is_ok() { Dtype::I32 } else { Dtype::I64 };
        [
            (Which::Data, self.stored(), self.dtype),
            (Which::Indices, self.stored(), index_type),
            (Which::Indptr, self.pointers.len() as u64, index_type),
        ]
        .map(|(which, len, dtype)| Arc::new(View { staged: self.clone(), which, shape: [len], dtype }) as _)
    }
}

impl SparseSource for Staged {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn major(&self) -> usize {
        self.major
    }

    fn pointers(&self) -> &[u64] {
        &self.pointers
    }

    fn lines(&self, lines: Range<u64>) -> Result<Lines> {
        let pointers = &self.pointers[lines.start as usize..=lines.end as usize];
        let places = pointers[0]..pointers[pointers.len() - 1];
        let indices = u32::raw(&self.indices.read(&places)?).iter().map(|&raw| u32::from_le_bytes(raw)).collect();
        Ok(Lines {
            ends: pointers[1..].iter().map(|end| (end - places.start) as usize).collect(),
            indices,
            data: self.data.read(&places)?,
        })
    }
}

enum Which {
    Data,
    Indices,
    Indptr,
}

/// One of a staged matrix's three arrays.
struct View {
    staged: Arc<Staged>,
    which: Which,
    shape: [u64; 1],
    dtype: Dtype,
}

impl DenseSource for View {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let (places, size) = (&region[0], self.dtype.size());
        let numbers: Vec<u64> = match self.which {
            Which::Data => return self.staged.data.read_into(places.start, out),
            Which::Indices if size == 4 => return self.staged.indices.read_into(places.start, out),
            Which::Indices => {
                u32::raw(&self.staged.indices.read(places)?).iter().map(|&raw| u32::from_le_bytes(raw).into()).collect()
            }
            Which::Indptr => self.staged.pointers[places.start as usize..places.end as usize].to_vec(),
        };
        out.chunks_exact_mut(size)
            .zip(numbers)
            .for_each(|(out, number)| out.copy_from_slice(&number.to_le_bytes()[..size]));
        Ok(())
    }
}
