//! The AnnData files that are joined, and the order of their cells in the result.

use std::ops::Range;

use chunkbench_model::dataset::{ArrayMeta, DatasetMeta};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::random::Random;
use chunkbench_model::units::count;
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::format::{Location, too_little_memory};
use chunkbench_storage::parallel;
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use super::staging::{BucketCache, RowBatch, StagedRows};
use crate::convention::DatasetFile;
use crate::{Error, Result};

/// The memory that each cell takes throughout: for its place in the new order, and for the pointers
/// of a few sparse matrices.
const BYTES_PER_CELL: u64 = 32;

/// Takes a batch of a file's rows, with the number of its first row in that file.
pub(super) type Emit<'a> = &'a mut dyn FnMut(u64, &RowBatch) -> Result<()>;

/// Reads all rows that one file has for an array. It is given the file, and the file's index.
pub(super) type RowReader = Box<dyn Fn(&Sources, usize, Emit) -> Result<()> + Send + Sync>;

/// The files, and where their cells go.
pub(super) struct Sources {
    pub(super) files: Vec<Location>,
    /// The cells of each file, among those of all files end to end.
    pub(super) spans: Vec<Range<u64>>,
    /// The row in the result of each of those cells, if they are shuffled.
    pub(super) new_rows: Option<Vec<u32>>,
    pub(super) workspace: Workspace,
    pub(super) cache: BucketCache,
}

/// Opens one of the files, for reading within the workspace's memory.
pub(super) fn open(file: &Location, workspace: &Workspace) -> Result<DatasetFile> {
    workspace.stop.check()?;
    let mut opened = DatasetFile::open(file.store.clone(), &file.key, "")?;
    opened.container.limit_memory(workspace)?;
    Ok(opened)
}

/// Returns the stored array at a path.
pub(super) fn array_at<'a>(dataset: &'a DatasetMeta, path: &str) -> Option<&'a ArrayMeta> {
    dataset.node(path)?.array()
}

/// Returns the type that NumPy gives to numbers of two types together.
pub(super) fn common_type(first: Dtype, second: Dtype) -> Dtype {
    let wider = first.size().max(second.size());
    let of_kind = |kind| {
        [first, second]
            .into_iter()
            .find(|dtype| dtype.kind() == kind)
    };
    // A signed integer or a float holds another kind of integer only if it is twice as wide.
    let (kind, size) = match (of_kind('f'), of_kind('i'), of_kind('u')) {
        _ if first.kind() == second.kind() => (first.kind(), wider),
        (Some(_), Some(whole), _) | (Some(_), _, Some(whole)) => ('f', wider.max(2 * whole.size())),
        (_, _, unsigned) => ('i', wider.max(2 * unsigned.map_or(0, Dtype::size))),
    };
    Dtype::new(kind, size).unwrap_or(Dtype::F64)
}

impl Sources {
    /// Lays the files' cells end to end, and shuffles them if there is a seed. `cells` has the
    /// number in each file.
    pub(super) fn new(
        files: &[Location],
        cells: impl Iterator<Item = u64>,
        shuffle_seed: Option<u64>,
        workspace: &Workspace,
    ) -> Result<Self> {
        let mut total = 0;
        let span_of = |cells: u64| {
            total += cells;
            total - cells..total
        };
        let spans = cells.map(span_of).collect();
        if total > MAX_LENGTH {
            let cause = format!("it has over {} cells", count(MAX_LENGTH));
            return Err(Error::invalid(cause).with_fix("join fewer files"));
        }
        if total * BYTES_PER_CELL > workspace.memory {
            let what = format!("ordering {} cells needs", count(total));
            return Err(too_little_memory(
                &what,
                total * BYTES_PER_CELL,
                workspace.memory,
            ));
        }
        let new_rows = shuffle_seed.map(|seed| {
            let mut rows: Vec<u32> = (0..total as u32).collect();
            Random::new(seed, "rows").shuffle(&mut rows);
            rows
        });
        Ok(Self {
            files: files.to_vec(),
            spans,
            new_rows,
            workspace: workspace.clone(),
            cache: BucketCache::default(),
        })
    }

    pub(super) fn open(&self, file: usize) -> Result<DatasetFile> {
        open(&self.files[file], &self.workspace)
    }

    /// Returns the number of cells in one file.
    pub(super) fn cells_in(&self, file: usize) -> u64 {
        self.spans[file].end - self.spans[file].start
    }

    /// Returns the number of cells in all files.
    pub(super) fn cells(&self) -> u64 {
        self.spans.last().map_or(0, |span| span.end)
    }

    /// Returns how many files are read at once.
    fn threads(&self) -> usize {
        self.workspace.pool.current_num_threads()
    }

    /// Returns about how many bytes a batch of rows should have. It is held as it is stored and as
    /// it is converted, on each thread.
    pub(super) fn batch_bytes(&self) -> u64 {
        const MOST: u64 = 8 << 20;
        MOST.min(self.workspace.memory / 32 / self.threads() as u64)
    }

    /// Reads an array of about `bytes` bytes from all files into a temporary file, in the new order.
    /// `on_row` is told the new number and the length of each row.
    pub(super) fn stage(
        &self,
        reader: &RowReader,
        bytes: u64,
        on_row: &mut (dyn FnMut(u64, usize) + Send),
    ) -> Result<StagedRows> {
        let staged = StagedRows::new(self.cells(), bytes, &self.workspace)?;
        let shared = Mutex::new((staged, on_row));
        parallel::each(self.threads(), 0..self.files.len(), |file| {
            let mut add = |first_row: u64, batch: &RowBatch| {
                self.workspace.stop.check()?;
                let (staged, on_row) = &mut *shared.lock();
                for (cell, row) in (self.spans[file].start + first_row..).zip(batch.rows()) {
                    let number = self
                        .new_rows
                        .as_ref()
                        .map_or(cell, |rows| rows[cell as usize].into());
                    on_row(number, row.len());
                    staged.add(number, row)?;
                }
                Ok(())
            };
            reader(self, file, &mut add).map_err(|error| error.within(&self.files[file].key))
        })?;
        let (mut staged, _) = shared.into_inner();
        staged.finish()?;
        Ok(staged)
    }
}

#[cfg(test)]
mod tests {
    use Dtype::{F16, F32, F64, I8, I16, I32, I64, U8, U32, U64};

    use super::*;

    #[test]
    fn two_types_give_what_numpy_promotes_them_to() {
        for (first, second, expected) in [
            (I8, I32, I32),
            (U8, I8, I16),
            (U32, I16, I64),
            (U64, I8, F64),
            (U8, F16, F16),
            (I16, F32, F32),
            (I32, F32, F64),
            (F64, I64, F64),
        ] {
            assert_eq!(common_type(first, second), expected);
            assert_eq!(common_type(second, first), expected);
        }
    }
}
