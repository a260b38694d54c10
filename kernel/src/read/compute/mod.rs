//! Workloads on an opened array, computed on each decoded chunk where it lies.

mod dense;
mod kernels;
mod sparse;

use chunkbench_model::shape::{Dims, strides};
use chunkbench_model::workload::{Job, Op};
use parking_lot::Mutex;

use crate::read::array::{Array, Fetcher};
use crate::{Error, ErrorKind, Result};

pub(crate) use dense::BAND_BYTES;
pub(crate) use kernels::MAX_TARGET_SUM;

/// Runs a job, reading in blocks of the given shape.
pub(crate) fn run(array: &Array, job: &Job, block: &[u64], fetcher: &Fetcher) -> Result<Vec<f64>> {
    let one_block = Dims::from_elem(u64::MAX, block.len());
    let block = if job.batch { &one_block } else { block };
    let sums = Sums::new(job.answer_len(), fetcher);
    fetcher.enter(|| {
        job.steps.iter().enumerate().try_for_each(|(step, selection)| {
            // Where a value at some positions is added: at `at`, plus each position times its axis's step.
            let mut steps = Dims::from_elem(0, block.len());
            let mut at = 0;
            match job.op {
                Op::Total | Op::Weighted => at = step,
                Op::Sum { axis } => steps = without(&selection.shape(), axis),
                Op::Mean => steps = without(&selection.shape(), 0),
                Op::Normalize { .. } => {}
                Op::Call { .. } => return Err(Error::new(ErrorKind::Unsupported, "`call` needs a Python reader")),
            }
            let scan = Scan { selection, block, fetcher };
            match (array, &job.op) {
                (Array::Dense(array), Op::Weighted) => dense::weighted(array, &scan, at, &sums),
                (Array::Sparse(array), Op::Weighted) => sparse::weighted(array, &scan, at, &sums),
                (Array::Dense(array), &Op::Normalize { vars, target_sum, .. }) => {
                    dense::normalize(array, &scan, vars, target_sum, &sums)
                }
                (Array::Sparse(array), &Op::Normalize { vars, target_sum, .. }) => {
                    sparse::normalize(array, &scan, vars, target_sum, &sums)
                }
                (Array::Dense(array), _) => dense::reduce(array, &scan, &steps, at, &sums),
                (Array::Sparse(array), _) => sparse::reduce(array, &scan, &steps, at, &sums),
            }
        })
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
        Self { len: len as usize, workers: (0..fetcher.pool.current_num_threads()).map(|_| Own::default()).collect() }
    }

    fn add<T>(&self, add: impl FnOnce(&mut [f64]) -> T) -> T {
        let mut own = self.workers[rayon::current_thread_index().unwrap_or(0) % self.workers.len()].0.lock();
        if own.is_empty() {
            *own = vec![0.0; self.len];
        }
        add(&mut own)
    }

    fn total(self) -> Vec<f64> {
        let parts = self.workers.into_iter().map(|own| own.0.into_inner()).filter(|part| !part.is_empty());
        let total = parts.reduce(|mut total, part| {
            total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
            total
        });
        total.unwrap_or_else(|| vec![0.0; self.len])
    }
}
