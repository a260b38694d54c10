//! Changing the encoding of a large matrix: its entries are sorted into the new order, and written to temporary files.

use std::fs::File;
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{extent, linear, whole};
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::host::PositionedIo;
use chunkbench_storage::workspace::Workspace;

use super::cursor::padded;
use super::sorter::{ENTRY_BYTES, Sorter};
use super::{BATCH_ENTRIES, Entry, LargeMatrix};
use crate::Result;
use crate::convention::Logical;
use crate::source::sparse_parts::index_type;
use crate::source::{DenseSource, Slab, grow, slabs_of};

/// A shorter read of a temporary file saves nothing.
const GRAIN_VALUES: u64 = 1 << 14;
/// A longer run of zeros becomes a hole in the file.
const HOLE_BYTES: u64 = 4096;
const BUFFER_BYTES: usize = 1 << 20;

/// The grain of the arrays that [`reencode`] gives.
pub(crate) fn scratch_grain(shape: &[u64]) -> Dims {
    grow(
        &Dims::from_elem(1, shape.len()),
        shape,
        shape,
        GRAIN_VALUES,
        false,
    )
}

/// About the scratch that [`reencode`] takes for a sparse matrix of this size: its sorted entries, and its new arrays.
pub(crate) fn scratch_bytes(stored_bytes: u64, dtype: Dtype) -> u64 {
    let stored = stored_bytes / (dtype.bytes(1) + Dtype::I32.bytes(1));
    stored
        .saturating_mul(ENTRY_BYTES)
        .saturating_add(stored_bytes)
}

/// The stored arrays of a matrix in another encoding. `open` opens one of those that it has now, by its path.
pub(crate) fn reencode(
    matrix: &Logical,
    open: &dyn Fn(&str) -> Result<Arc<dyn DenseSource>>,
    encoding: Encoding,
    workspace: &Workspace,
) -> Result<Vec<Arc<dyn DenseSource>>> {
    let major = encoding.major().unwrap_or(0);
    let length = matrix.shape[1 - major];
    let mut sorter = Sorter::new(workspace)?;
    let add = |at: [u64; 2], value| {
        sorter.add(Entry {
            key: at[major] * length + at[1 - major],
            value,
        })
    };
    let dtype = if matrix.layout.encoding == Encoding::Dense {
        let dense = open(&matrix.path)?;
        each_nonzero(&*dense, workspace, add)?;
        dense.dtype()
    } else {
        let sparse = LargeMatrix::open(matrix, open)?;
        sparse.each_value(workspace, add)?;
        sparse.dtype
    };
    if encoding == Encoding::Dense {
        let mut dense = Column::new(dtype, workspace)?;
        sorter.finish(&mut |entries| {
            entries.iter().try_for_each(|entry| {
                dense
                    .skip_to(entry.key)
                    .and_then(|()| dense.push(entry.value))
            })
        })?;
        return Ok(vec![dense.finish(&matrix.shape)?]);
    }
    compress(sorter, dtype, matrix.shape[major], length, workspace)
}

/// Shows the row, the column and the bytes of each value whose bits are not all zero.
fn each_nonzero(
    source: &dyn DenseSource,
    workspace: &Workspace,
    mut visit: impl FnMut([u64; 2], [u8; 8]) -> Result<()>,
) -> Result<()> {
    let dtype = source.dtype();
    for region in slabs_of(
        4 * BATCH_ENTRIES as u64,
        &whole(source.shape()),
        &source.grain(),
    ) {
        workspace.stop.check()?;
        let mut slab = Slab::new(region, dtype);
        source.read(&slab.region, &mut slab.bytes)?;
        let rows = slab
            .bytes
            .chunks_exact(dtype.bytes(extent(&slab.region)[1]) as usize);
        for (row, bytes) in slab.region[0].clone().zip(rows) {
            for (column, value) in slab.region[1]
                .clone()
                .zip(bytes.chunks_exact(dtype.size()).map(padded))
            {
                if value != [0; 8] {
                    visit([row, column], value)?;
                }
            }
        }
    }
    Ok(())
}

/// `data`, `indices` and `indptr` of a matrix with this many lines of this length.
fn compress(
    sorter: Sorter,
    dtype: Dtype,
    lines: u64,
    length: u64,
    workspace: &Workspace,
) -> Result<Vec<Arc<dyn DenseSource>>> {
    let stored = sorter.count();
    let mut data = Column::new(dtype, workspace)?;
    let mut indices = Column::new(index_type(stored), workspace)?;
    let mut pointers = Column::new(index_type(stored), workspace)?;
    sorter.finish(&mut |entries| {
        for entry in entries {
            while pointers.len <= entry.key / length {
                pointers.push(data.len.to_le_bytes())?;
            }
            indices.push((entry.key % length).to_le_bytes())?;
            data.push(entry.value)?;
        }
        Ok(())
    })?;
    while pointers.len <= lines {
        pointers.push(stored.to_le_bytes())?;
    }
    Ok(vec![
        data.finish(&[stored])?,
        indices.finish(&[stored])?,
        pointers.finish(&[lines + 1])?,
    ])
}

/// Values on their way to a temporary file.
struct Column<'a> {
    file: BufWriter<File>,
    dtype: Dtype,
    len: u64,
    workspace: &'a Workspace,
}

impl<'a> Column<'a> {
    fn new(dtype: Dtype, workspace: &'a Workspace) -> Result<Self> {
        Ok(Self {
            file: BufWriter::with_capacity(BUFFER_BYTES, workspace.temporary()?),
            dtype,
            len: 0,
            workspace,
        })
    }

    fn push(&mut self, value: [u8; 8]) -> Result<()> {
        self.len += 1;
        self.file
            .write_all(&value[..self.dtype.size()])
            .map_err(|error| self.workspace.error(&error))
    }

    /// Adds zeros up to a place.
    fn skip_to(&mut self, place: u64) -> Result<()> {
        let gap = self.dtype.bytes(place - self.len);
        self.len = place;
        let skipped = match gap {
            0 => return Ok(()),
            1..HOLE_BYTES => self
                .file
                .write_all(&[0; HOLE_BYTES as usize][..gap as usize]),
            _ => self
                .file
                .seek(SeekFrom::Start(self.dtype.bytes(place)))
                .map(drop),
        };
        skipped.map_err(|error| self.workspace.error(&error))
    }

    /// The values as an array, which has zeros after the last of them.
    fn finish(self, shape: &[u64]) -> Result<Arc<dyn DenseSource>> {
        let Self {
            file,
            dtype,
            workspace,
            ..
        } = self;
        let file = file
            .into_inner()
            .map_err(|error| workspace.error(error.error()))?;
        file.set_len(dtype.bytes(volume(shape)))
            .map_err(|error| workspace.error(&error))?;
        Ok(Arc::new(FileArray {
            file,
            shape: shape.into(),
            dtype,
            workspace: workspace.clone(),
        }))
    }
}

/// An array of one or two axes that lies in a temporary file in C order.
struct FileArray {
    file: File,
    shape: Dims,
    dtype: Dtype,
    workspace: Workspace,
}

impl DenseSource for FileArray {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn grain(&self) -> Dims {
        scratch_grain(&self.shape)
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let mut corner: Dims = region.iter().map(|range| range.start).collect();
        let run_bytes = match extent(region)[..] {
            [_, width] if width < self.shape[1] => self.dtype.bytes(width) as usize,
            _ => out.len(),
        };
        for run in out.chunks_mut(run_bytes.max(1)) {
            let offset = self.dtype.bytes(linear(&corner, &self.shape));
            self.file
                .read_exact_at(run, offset)
                .map_err(|error| self.workspace.error(&error))?;
            corner[0] += 1;
        }
        Ok(())
    }
}
