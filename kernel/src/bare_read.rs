//! The read path with nothing around it, for `benches/floors.rs`.

use std::hint::black_box;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use chunkbench_dataset::convention::{DatasetFile, StoredArray};
use chunkbench_dataset::open::{Dataset, DatasetAddress};
use chunkbench_model::grid::extent;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::workload::{Job, Params, Workload};
use chunkbench_storage::array::{Array, Fetcher};
use chunkbench_storage::format::Engine;
use chunkbench_storage::workspace::DEFAULT_MERGE_GAP;
use chunkbench_storage::workspace::Workspace;

use crate::compute;
use crate::{Error, Result, Stop};

/// Reads all of a local dataset's main array as the reader `native` does. Each read opens it afresh.
pub struct BareRead {
    input: DatasetFile,
    array: StoredArray,
    job: Job,
    block: Dims,
    fetcher: Fetcher,
}

impl BareRead {
    /// Finds the array, and starts the workers.
    pub fn new(dataset: &str, workers: usize) -> Result<Self> {
        let stop = Stop::default();
        let address = DatasetAddress {
            url: dataset.into(),
            ..DatasetAddress::default()
        };
        let input = Dataset::open(&address, &stop)?
            .first_file("X", &Workspace::new(Path::new("."), &stop)?)?;
        let array = input.choose(None)?.0;
        let job = Workload::Sum(0).job(&array.shape, &Params::default(), &|_| Ok(String::new()))?;
        let pool = Fetcher::pool(workers)?;
        let fetcher = Fetcher {
            pool,
            in_flight: workers,
            ahead: false,
            merge_gap: DEFAULT_MERGE_GAP,
            stop,
        };
        Ok(Self {
            block: array.layout.default_block(&array.shape),
            input,
            array,
            job,
            fetcher,
        })
    }

    fn open(&self) -> Result<Array> {
        self.array.open(&self.input.location(), Engine::Native)
    }

    /// `sum_axis0`.
    pub fn sum(&self) -> Result<Vec<f64>> {
        compute::run(&self.open()?, &self.job, &self.block, &self.fetcher)
    }

    /// Fetches and decodes the same chunks, and computes nothing. It fails unless every value came.
    pub fn decode(&self) -> Result<()> {
        let (array, seen) = (self.open()?, AtomicU64::new(0));
        let Array::Dense(array) = &array else {
            return Err(Error::invalid("the array is not dense"));
        };
        self.fetcher.enter(|| {
            array.scan(&self.job.steps[0], &self.block, &self.fetcher, &|tile| {
                seen.fetch_add(volume(&extent(black_box(tile).part)), Relaxed);
            })
        })?;
        let (seen, all) = (seen.into_inner(), volume(&array.shape));
        if seen == all {
            Ok(())
        } else {
            Err(Error::invalid(format!(
                "{seen} of {all} values were decoded"
            )))
        }
    }
}
