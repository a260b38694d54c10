//! Computes the result of a workload on an opened array, for the readers that run in this process.
//!
//! A *job* is a workload resolved on an array: the selections to read, and what to compute from
//! them. Every result is a list of sums. Each decoded chunk is added to them straight from its
//! buffer, with no copy. A *block* is the part of a selection that one task reads. A *scan* is the
//! reading of one selection.
//!
//! A *workload* is a pattern of reads, such as a sum over the whole array. *Normalising* is the
//! workload that scales each row to a target total, and then takes the mean of `log1p` in each of
//! the first columns. A *batch job* reads each of its selections at once, so that each chunk of a
//! selection is fetched only once. The *fetcher* has the worker threads, and runs the requests to
//! the store on them.

mod dense;
mod digest;
mod kernels;
mod sparse;

use chunkbench_model::grid::Selection;
use chunkbench_model::shape::{Dims, strides};
use chunkbench_model::workload::{Op, WorkloadJob};
use chunkbench_storage::array::{Array, Fetcher};
use chunkbench_storage::host;
use parking_lot::Mutex;

use crate::{Error, ErrorKind, Result};

pub(crate) use dense::BAND_BYTES;
pub(crate) use digest::digests;
pub(crate) use kernels::MAX_TARGET_SUM;

/// Fails as unsupported if `copies` copies of a job's sums would not fit in memory. The sums are
/// its result, and for normalising also the total of each row.
pub(crate) fn check_memory(job: &WorkloadJob, copies: u64) -> Result<()> {
    // Normalising has one selection, and its axis 0 has the rows.
    let rows = if let Op::Normalize { .. } = job.op {
        job.steps[0].0[0].count()
    } else {
        0
    };
    let needed = job
        .answer_len()
        .saturating_add(rows)
        .saturating_mul(size_of::<f64>() as u64 * copies);
    let fix = "measure a part with --sample, or use fewer --workers";
    host::check_memory(
        "summing for this workload",
        needed,
        host::memory_budget(),
        fix,
    )
    .map_err(|error| Error::new(ErrorKind::Unsupported, error.cause()).with_fix(fix))
}

/// Calls `visit` with the index and the scan of each of a job's selections, one after another. The
/// calls run inside the fetcher's thread pool, so that each scan can use all workers. Fails early
/// if the user asks to stop.
fn each_scan(
    job: &WorkloadJob,
    block: &[u64],
    fetcher: &Fetcher,
    mut visit: impl FnMut(usize, &SelectionScan) -> Result<()> + Send,
) -> Result<()> {
    // In a batch job, each selection is read as one block.
    let one_block = Dims::from_elem(u64::MAX, block.len());
    let block = if job.batch { &one_block } else { block };
    fetcher.enter(|| {
        for (index, selection) in job.steps.iter().enumerate() {
            // The store checks for a stop too, but a library may serve many selections from its
            // cache.
            fetcher.stop.check()?;
            let scan = SelectionScan {
                selection,
                block,
                fetcher,
            };
            visit(index, &scan)?;
        }
        Ok(())
    })
}

/// Runs a job, reading in blocks of the given shape, and returns its result in C order.
pub(crate) fn run(
    array: &Array,
    job: &WorkloadJob,
    block: &[u64],
    fetcher: &Fetcher,
) -> Result<Vec<f64>> {
    let sums = Sums::new(job.answer_len(), fetcher);
    each_scan(job, block, fetcher, |selection_index, scan| {
        // A value's index in the sums is `at`, plus `position * step` for each axis. So an axis
        // with the step 0 is summed over.
        let mut steps = Dims::from_elem(0, block.len());
        let mut at = 0;
        match job.op {
            // Each selection has one sum of its own.
            Op::Total => at = selection_index,
            Op::Sum { axis } => steps = steps_without(&scan.selection.shape(), axis),
            Op::Mean => steps = steps_without(&scan.selection.shape(), 0),
            Op::Normalize {
                vars, target_sum, ..
            } => {
                return match array {
                    Array::Dense(array) => dense::normalize(array, scan, vars, target_sum, &sums),
                    Array::Sparse(array) => sparse::normalize(array, scan, vars, target_sum, &sums),
                };
            }
            Op::Call { .. } | Op::WriteAll | Op::Append { .. } => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "this workload needs a Python reader",
                ));
            }
        }
        match array {
            Array::Dense(array) => dense::reduce(array, scan, &steps, at, &sums),
            Array::Sparse(array) => sparse::reduce(array, scan, &steps, at, &sums),
        }
    })?;
    let mut answer = sums.total();
    // These two results are means over the rows, so the sums are divided by the number of rows.
    if let Op::Mean | Op::Normalize { .. } = job.op {
        let rows = job.steps[0].0[0].count() as f64;
        for sum in &mut answer {
            *sum /= rows;
        }
    }
    Ok(answer)
}

/// Returns how far the index into the result moves for each position along each axis, when an array
/// of this shape is summed along `axis`. That axis gets the step 0, so that all its values go to
/// the same sum. For example, the shape 2x3x4 summed along axis 1 gives `[4, 0, 1]`.
fn steps_without(shape: &[u64], axis: usize) -> Dims {
    let mut shape = Dims::from(shape);
    shape[axis] = 1;
    let mut steps = strides(&shape, 1);
    steps[axis] = 0;
    steps
}

/// One selection to read, with the blocks to read it in and the fetcher that runs the reads.
#[derive(Clone, Copy)]
struct SelectionScan<'a> {
    selection: &'a Selection,
    block: &'a [u64],
    fetcher: &'a Fetcher,
}

/// Returns the factor that brings a row with this total to `target`. A total of zero counts as 1,
/// so that a row of zeros stays as it is.
fn scale(total: f64, target: f64) -> f64 {
    if total == 0.0 { target } else { target / total }
}

/// A list of sums. Each worker adds to a copy of its own, so that workers never wait for each
/// other.
struct Sums {
    /// How many sums there are.
    len: usize,
    workers: Vec<WorkerSums>,
}

/// One worker's copy of the sums, which is empty until it is used. The alignment keeps two workers'
/// locks from sharing a cache line.
#[derive(Default)]
#[repr(align(128))]
struct WorkerSums(Mutex<Vec<f64>>);

impl Sums {
    /// Creates `len` sums of zero, with a place for a copy for each of the fetcher's threads.
    fn new(len: u64, fetcher: &Fetcher) -> Self {
        Self {
            len: len as usize,
            workers: (0..fetcher.pool.current_num_threads())
                .map(|_| WorkerSums::default())
                .collect(),
        }
    }

    /// Calls `add` with the calling worker's copy of the sums.
    fn add<T>(&self, add: impl FnOnce(&mut [f64]) -> T) -> T {
        let worker = rayon::current_thread_index().unwrap_or(0) % self.workers.len();
        let mut own = self.workers[worker].0.lock();
        if own.is_empty() {
            *own = vec![0.0; self.len];
        }
        add(&mut own)
    }

    /// Adds up the copies of all workers.
    fn total(self) -> Vec<f64> {
        let copies = self.workers.into_iter().map(|own| own.0.into_inner());
        let mut used = copies.filter(|copy| !copy.is_empty());
        let mut total = used.next().unwrap_or_else(|| vec![0.0; self.len]);
        for copy in used {
            for (sum, part) in total.iter_mut().zip(copy) {
                *sum += part;
            }
        }
        total
    }
}
