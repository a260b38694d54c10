//! Our own readers: `native`, and `libhdf5`, which differs only in what decodes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use chunkbench_model::record::Sample;
use chunkbench_model::shape::join;
use chunkbench_model::units;
use chunkbench_model::workload::Op;
use rayon::ThreadPool;

use super::{Outcome, Reader, Trial};
use crate::buffer::Buffer;
use crate::format::{self, Engine, Location};
use crate::read::array::Fetcher;
use crate::read::compute;
use crate::store::{Metered, Read};
use crate::{Error, ErrorKind, Result, host};
use chunkbench_model::layout::FormatName;

pub(super) struct Native {
    engine: Engine,
    /// One for each number of workers, so that starting threads is never timed.
    pools: HashMap<usize, Arc<ThreadPool>>,
}

impl Native {
    pub(super) fn new(engine: Engine) -> Self {
        Self { engine, pools: HashMap::new() }
    }
}

impl Reader for Native {
    fn admit(&self, trial: &Trial) -> Result<()> {
        let cause = if self.engine == Engine::Libhdf5 && trial.stored_array.layout.format != FormatName::Hdf5 {
            "libhdf5 reads only HDF5"
        } else if matches!(trial.job.op, Op::Call { .. }) {
            "the workload `call` needs a Python reader"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Unsupported, cause).with_fix("choose another --reader"))
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome> {
        let pool = match self.pools.entry(trial.workers) {
            std::collections::hash_map::Entry::Occupied(kept) => kept.get().clone(),
            std::collections::hash_map::Entry::Vacant(slot) => slot.insert(Fetcher::pool(trial.workers)?).clone(),
        };
        let meter = Arc::new(Metered::new(trial.linked_store(), trial.stop.clone()));
        let location = Location { reads: meter.clone(), ..Location::new(trial.store, &trial.stored_array.key) };
        let fetcher = Fetcher {
            pool,
            in_flight: trial.in_flight,
            ahead: trial.cold || meter.waits(),
            merge_gap: trial.merge_gap,
        };
        fetcher.pool.broadcast(|_| Buffer::release_large());
        Buffer::release_large();
        let peak = host::Peak::reset();

        let start = Instant::now();
        let array = trial.stored_array.open(&location, self.engine)?;
        let (open_s, opening) = (start.elapsed().as_secs_f64(), meter.take());
        let start = Instant::now();
        let answer = compute::run(&array, trial.job, &trial.block, &fetcher)?;
        let (elapsed_s, reading) = (start.elapsed().as_secs_f64(), meter.take());

        let counted = |count: u64| array.parts().iter().all(|part| part.counted).then_some(count);
        let sample = Sample {
            elapsed_s,
            open_s: Some(open_s),
            open_requests: counted(opening.requests),
            requests: counted(reading.requests),
            bytes_read: counted(reading.bytes),
            retries: counted(opening.retries + reading.retries),
            peak_rss_mb: peak.and_then(host::Peak::mebibytes),
            ..Sample::default()
        };
        let blocks = trial.job.steps.iter().map(|step| if trial.job.batch { 1 } else { step.cell_count(&trial.block) });
        let cache = ("hdf5_chunk_cache".to_owned(), units::exact_size(format::CHUNK_CACHE_BYTES));
        Ok(Outcome {
            sample,
            task_count: Some(blocks.sum()),
            read_chunksize: join(&trial.block),
            result_nbytes: Some(8 * chunkbench_model::shape::volume(&trial.job.result_shape())),
            fallback: array.fallback(),
            versions: (self.engine == Engine::Libhdf5).then_some(cache).into_iter().collect(),
            answer,
            single_precision: false,
        })
    }
}
