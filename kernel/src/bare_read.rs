//! Reads a dataset through our read path alone, with no planning, checking or counting around it.
//! `benches/floors.rs` times this to find the least time that the path can take.

use std::hint::black_box;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use chunkbench_dataset::convention::{DatasetFile, StoredArray};
use chunkbench_dataset::open::{Dataset, DatasetAddress};
use chunkbench_model::grid::extent;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::workload::{Params, Workload, WorkloadJob};
use chunkbench_storage::array::{Array, Fetcher};
use chunkbench_storage::format::ChunkDecoder;
use chunkbench_storage::workspace::{DEFAULT_MERGE_GAP, Workspace};

use crate::compute;
use crate::{Error, Result, Stop};

/// Reads all of a local dataset's main array as our own reader, `native`, does. Each read opens the
/// array afresh.
///
/// The *main array* is the one that is used without `--array`: an image's full resolution,
/// AnnData's `X`, or the only array of numbers.
pub struct BareRead {
    input: DatasetFile,
    array: StoredArray,
    /// The workload `sum_axis0` on the array. Its one selection is the whole array.
    job: WorkloadJob,
    /// The shape of the part that one task reads.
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
        let opened = Dataset::open(&address, &stop)?;
        let workspace = Workspace::new(Path::new("."), &stop)?;
        let input = opened.as_file("X", &workspace)?;
        let (array, _) = input.choose(None)?;
        // Only a workload that names a file needs this.
        let read_file = |_: &str| Ok(String::new());
        let job = Workload::Sum(0).job(&array.shape, &Params::default(), &read_file)?;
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

    /// Opens the array for our own read path.
    fn open(&self) -> Result<Array> {
        self.array
            .open(&self.input.location(), ChunkDecoder::Native)
    }

    /// Runs the workload `sum_axis0`, and returns its sums.
    pub fn sum(&self) -> Result<Vec<f64>> {
        compute::run(&self.open()?, &self.job, &self.block, &self.fetcher)
    }

    /// Fetches and decodes the same chunks as [`Self::sum`], but computes nothing. Fails unless
    /// every value was decoded.
    pub fn decode(&self) -> Result<()> {
        let array = self.open()?;
        let seen = AtomicU64::new(0);
        let Array::Dense(array) = &array else {
            return Err(Error::invalid("the array is not dense"));
        };
        self.fetcher.enter(|| {
            array.scan(&self.job.steps[0], &self.block, &self.fetcher, &|tile| {
                seen.fetch_add(volume(&extent(black_box(tile).part)), Relaxed);
            })
        })?;
        let seen = seen.into_inner();
        let all = volume(&array.shape);
        if seen != all {
            let cause = format!("{seen} of {all} values were decoded");
            return Err(Error::invalid(cause));
        }
        Ok(())
    }
}
