//! Workloads on an opened array, computed on each decoded chunk where it lies.

mod dense;
mod digest;
mod kernels;
mod sparse;

use chunkbench_model::shape::{Dims, strides};
use chunkbench_model::workload::{Job, Op};
use chunkbench_storage::array::{Array, Fetcher};
use chunkbench_storage::host;
use parking_lot::Mutex;

use crate::{Error, ErrorKind, Result};

pub(crate) use dense::BAND_BYTES;
pub(crate) use digest::digests;
pub(crate) use kernels::MAX_TARGET_SUM;

/// Fails if this many copies of a job's result and of its rows' totals would not fit in memory.
pub(crate) fn check_memory(job: &Job, copies: u64) -> Result<()> {
    let rows = if let Op::Normalize { .. } = job.op {
        job.steps[0].0[0].count()
    } else {
        0
    };
    let needed = job
        .answer_len()
        .saturating_add(rows)
        .saturating_mul(8 * copies);
    let fix = "measure a part with --sample, or use fewer --workers";
    host::check_memory(
        "summing for this workload",
        needed,
        host::memory_budget(),
        fix,
    )
    .map_err(|error| Error::new(ErrorKind::Unsupported, error.cause()).with_fix(fix))
}

/// Calls `visit` for each of a job's selections, with its number.
fn each_scan(
    job: &Job,
    block: &[u64],
    fetcher: &Fetcher,
    mut visit: impl FnMut(usize, &Scan) -> Result<()> + Send,
) -> Result<()> {
    let one_block = Dims::from_elem(u64::MAX, block.len());
    let block = if job.batch { &one_block } else { block };
    fetcher.enter(|| {
        job.steps
            .iter()
            .enumerate()
            .try_for_each(|(step, selection)| {
                // The store looks at it too, but a library may serve many selections from its cache.
                fetcher.stop.check()?;
                visit(
                    step,
                    &Scan {
                        selection,
                        block,
                        fetcher,
                    },
                )
            })
    })
}

/// Runs a job, reading in blocks of the given shape.
pub(crate) fn run(array: &Array, job: &Job, block: &[u64], fetcher: &Fetcher) -> Result<Vec<f64>> {
    let sums = Sums::new(job.answer_len(), fetcher);
    each_scan(job, block, fetcher, |step, scan| {
        // Where a value at some positions is added: at `at`, plus each position times its axis's step.
        let mut steps = Dims::from_elem(0, block.len());
        let mut at = 0;
        match job.op {
            Op::Total => at = step,
            Op::Sum { axis } => steps = without(&scan.selection.shape(), axis),
            Op::Mean => steps = without(&scan.selection.shape(), 0),
            Op::Normalize { .. } => {}
            Op::Call { .. } | Op::WriteAll | Op::Append { .. } => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "this workload needs a Python reader",
                ));
            }
        }
        match (array, &job.op) {
            (
                Array::Dense(array),
                &Op::Normalize {
                    vars, target_sum, ..
                },
            ) => dense::normalize(array, scan, vars, target_sum, &sums),
            (
                Array::Sparse(array),
                &Op::Normalize {
                    vars, target_sum, ..
                },
            ) => sparse::normalize(array, scan, vars, target_sum, &sums),
            (Array::Dense(array), _) => dense::reduce(array, scan, &steps, at, &sums),
            (Array::Sparse(array), _) => sparse::reduce(array, scan, &steps, at, &sums),
        }
    })?;
    let mut answer = sums.total();
    if let Op::Mean | Op::Normalize { .. } = job.op {
        let rows = job.steps[0].0[0].count() as f64;
        for sum in &mut answer {
            *sum /= rows;
        }
    }
    Ok(answer)
}

/// The steps of a result in C order that lacks one axis of `shape`.
fn without(shape: &[u64], axis: usize) -> Dims {
    let mut shape = Dims::from(shape);
    shape[axis] = 1;
    let mut steps = strides(&shape, 1);
    steps[axis] = 0;
    steps
}

/// What to read, and how.
#[derive(Clone, Copy)]
struct Scan<'a> {
    selection: &'a chunkbench_model::grid::Selection,
    block: &'a [u64],
    fetcher: &'a Fetcher,
}

/// What a row is multiplied by. A row of zeros stays as it is.
fn scale(total: f64, target: f64) -> f64 {
    if total == 0.0 { target } else { target / total }
}

/// Sums that each worker adds to on its own.
struct Sums {
    len: usize,
    workers: Vec<Own>,
}

/// Aligned, so that two workers' locks never share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Own(Mutex<Vec<f64>>);

impl Sums {
    fn new(len: u64, fetcher: &Fetcher) -> Self {
        Self {
            len: len as usize,
            workers: (0..fetcher.pool.current_num_threads())
                .map(|_| Own::default())
                .collect(),
        }
    }

    fn add<T>(&self, add: impl FnOnce(&mut [f64]) -> T) -> T {
        let mut own = self.workers[rayon::current_thread_index().unwrap_or(0) % self.workers.len()]
            .0
            .lock();
        if own.is_empty() {
            *own = vec![0.0; self.len];
        }
        add(&mut own)
    }

    fn total(self) -> Vec<f64> {
        let parts = self
            .workers
            .into_iter()
            .map(|own| own.0.into_inner())
            .filter(|part| !part.is_empty());
        let total = parts.reduce(|mut total, part| {
            total
                .iter_mut()
                .zip(part)
                .for_each(|(total, part)| *total += part);
            total
        });
        total.unwrap_or_else(|| vec![0.0; self.len])
    }
}
