//! Takes one sample in a Python process: the messages that prepare it, open the array, and read.
//!
//! A *sample* is one timing of a *job*, which is a list of selections to read and what to compute
//! from them. The process keeps each job that it was sent in a numbered *slot*. A sample has a
//! *lease* if Python reads through our HTTP gateway, and the lease then counts the requests.
//!
//! A *digest* is a hash of the values in a selection. A *spot check* digests some selections after
//! the timing, so that the caller can check that the right values were read.
//!
//! The *gateway* is our HTTP server on loopback. Python reads a store through the gateway when its
//! requests must be counted or delayed, or when it cannot reach the store by itself. A *block*, or
//! read chunk, is the part of an array that one read call asks for. A *batch job* reads each of its
//! selections at once, so that each chunk of a selection is fetched only once. A `Worker` is one
//! Python process of the reader.

use std::borrow::Cow;

use chunkbench_dataset::convention::StoredArray;
use chunkbench_dataset::python::gateway::Lease;
use chunkbench_dataset::python::process::RequestLimits;
use chunkbench_dataset::python::protocol::{ArrayToOpen, WorkerReply, WorkerRequest};
use chunkbench_model::format::FormatName;
use chunkbench_model::record::Sample;
use chunkbench_model::shape::join;
use chunkbench_model::units::MIB;
use chunkbench_model::workload::Op;
use chunkbench_storage::store::ReadCounts;

use super::needs::StoreRoute;
use super::reader::{PythonReader, first_file, user_file};
use super::worker::Worker;
use crate::Result;
use crate::reader::kind::{SampleOutcome, SampleRequest};
use crate::reader::read_chunks::ReadChunks;

/// The most blocks that are read at once from S3 if `--in-flight` does not apply.
const DIRECT_IN_FLIGHT: usize = 16;
/// Digesting is slower than summing, so its timeout grows by one second for this many values.
const DIGESTED_PER_SECOND: u64 = 10_000_000;

impl PythonReader {
    /// Does the untimed work before a sample. It checks that the user's Dask cluster, if there is
    /// one, can reach the array. It has the process import the modules, and sends it the job.
    /// Returns the job's slot.
    pub(super) fn prepare(&self, worker: &mut Worker, request: &SampleRequest) -> Result<usize> {
        let limits = self.start_limits(request.stop);
        let modules = [self.modules.clone(), self.modules_of(request)].concat();
        if self.settings.scheduler.is_some() && self.route(request) != StoreRoute::Gateway {
            let location = request.store.location(&first_file(request.array));
            let exists = true;
            worker.check_cluster_reaches(&location, exists, &modules, &limits)?;
        }
        if !worker.prepared.contains(&modules) {
            let prepare = WorkerRequest::Prepare {
                modules: &modules,
                workers: request.workers,
                threads: request.threads_per_worker,
            };
            worker.process.ask(&prepare, &limits)?;
            worker.prepared.insert(modules);
        }
        let mut job = Cow::Borrowed(request.job);
        if let Op::Call { file, function } = &request.job.op {
            // Python gets the absolute path of the user's file.
            job.to_mut().op = Op::Call {
                file: user_file(file, &self.context)?,
                function: function.clone(),
            };
        }
        worker.send_job(&job, &limits)
    }

    /// Tells the process to open the array for the job in `slot`, and how it is to read: the
    /// blocks, the workers and the requests in flight. Returns the seconds that opening took, if
    /// the process reports them.
    fn open(
        &self,
        worker: &mut Worker,
        request: &SampleRequest,
        lease: Option<&Lease>,
        slot: usize,
        limits: &RequestLimits,
    ) -> Result<Option<f64>> {
        let StoredArray {
            key,
            path: array,
            zipped,
            layout,
            shape,
            dtype,
            ..
        } = request.array;
        // A batch job reads each selection in one call, if it is small enough. A larger one is cut
        // into the layout's default blocks, so that each chunk is still fetched only once.
        let block = if request.job.batch && !self.library.keeps_blocks {
            layout.default_block(shape)
        } else {
            request.block.clone()
        };
        let location = match lease {
            Some(lease) => lease.url.clone(),
            None => request.store.location(key),
        };
        let target = ArrayToOpen {
            location: &location,
            array,
            format: layout.format.to_string(),
            encoding: layout.encoding.to_string(),
            zipped: *zipped,
            hdf5_page: layout.hdf5_page,
            shape,
            dtype: dtype.to_string(),
            block: &block,
            read_chunks: ReadChunks::name(request.read_chunks),
            workers: request.workers,
            in_flight: self.in_flight(request).unwrap_or(DIRECT_IN_FLIGHT),
            in_flight_given: self.in_flight(request).is_some() && self.context.in_flight_given,
            ours: request.array.ours,
            decoding: request.decoding,
            modules: self.modules_of(request),
            writing: request.writing,
        };
        let open = WorkerRequest::Open {
            trial: &target,
            slot,
        };
        Ok(worker.process.ask(&open, limits)?.open_s)
    }

    /// Opens the array, times the job, and then digests the selections of the spot check.
    ///
    /// With a lease, the requests of opening and of reading are counted apart. If the process
    /// exceeded its memory limit, the sample fails and the process is not used again.
    pub(super) fn sample(
        &self,
        worker: &mut Worker,
        request: &SampleRequest,
        lease: Option<&Lease>,
    ) -> Result<SampleOutcome> {
        let slot = self.prepare(worker, request)?;
        let limits = self.sample_limits(request.stop);
        let open_s = self.open(worker, request, lease, slot, &limits)?;
        let open_s = open_s.map(|seconds| request.recorded_s(seconds));

        // Our readers open HDF5 through fsspec, which fetches and caches the file in large pieces.
        // The piece that is fetched on opening holds values as well as metadata, and saves the
        // workload from fetching those values. So that piece counts as reading. Only the HEAD
        // requests, which ask for the file's size, count as opening.
        let is_call = matches!(request.job.op, Op::Call { .. });
        let runs_user_code = self.name.is_script() || is_call;
        let reads_ahead = request.array.layout.format == FormatName::Hdf5 && !runs_user_code;
        let opening = match lease {
            Some(lease) if reads_ahead => Some(ReadCounts {
                requests: lease.take_head_count(),
                ..ReadCounts::default()
            }),
            // This also resets the counts, so that the reading is counted apart.
            Some(lease) => Some(lease.take_counts()),
            None => None,
        };
        let read = WorkerRequest::Read {
            // The array must stay open if a spot check follows. Closing a call runs the user's
            // `teardown`, whose requests must not be counted.
            close: request.spot.is_none() && !is_call,
        };
        let mut reply = worker.process.ask(&read, &limits)?;
        reply.elapsed_s = request.recorded_s(reply.elapsed_s);
        let mut counts = None;
        if let Some((lease, opening)) = lease.zip(opening) {
            let mut reading = lease.take_counts();
            if reads_ahead {
                // The requests for the size are in both counts.
                reading.requests = reading.requests.saturating_sub(opening.requests);
            }
            counts = Some((opening, reading));
        }
        if is_call {
            worker.process.ask(&WorkerRequest::Close, &limits)?;
        }

        let peak = reply
            .peak_rss_mb
            .map_or(0, |peak| (peak * MIB as f64) as u64);
        if let Err(error) = limits.check_memory(peak) {
            worker.process.retire();
            return Err(error);
        }
        if let Some(spot) = request.spot {
            let limits = self.sample_limits(request.stop);
            let slot = worker.send_job(spot, &limits)?;
            reply.digests = worker
                .process
                .ask(&WorkerRequest::Digest { slot }, &limits)?
                .digests;
        }
        Ok(outcome(reply, open_s, counts))
    }

    /// Opens the array, and returns only the digests of the job's selections.
    pub(super) fn digest_only(
        &self,
        worker: &mut Worker,
        request: &SampleRequest,
        lease: Option<&Lease>,
    ) -> Result<SampleOutcome> {
        let slot = self.prepare(worker, request)?;
        let mut limits = self.sample_limits(request.stop);
        limits.seconds += (request.job.values() / DIGESTED_PER_SECOND) as f64;
        self.open(worker, request, lease, slot, &limits)?;
        let reply = worker
            .process
            .ask(&WorkerRequest::Digest { slot }, &limits)?;
        Ok(outcome(reply, None, None))
    }
}

/// Converts Python's reply into the result of a sample. `counts` has the requests of opening and
/// those of reading, if Python read through the gateway.
fn outcome(
    reply: WorkerReply,
    open_s: Option<f64>,
    counts: Option<(ReadCounts, ReadCounts)>,
) -> SampleOutcome {
    let sample = Sample {
        elapsed_s: reply.elapsed_s,
        open_s,
        open_requests: open_s.and(counts).map(|(opening, _)| opening.requests),
        requests: counts.map(|(_, reading)| reading.requests),
        bytes_read: counts.map(|(_, reading)| reading.bytes),
        bytes_written: reply.bytes_written,
        retries: counts.map(|(opening, reading)| opening.retries + reading.retries),
        peak_rss_mb: reply.peak_rss_mb,
        driver_max_rss_mb: reply.driver_max_rss_mb,
        worker_rss_before_mb: reply.worker_rss_before_mb,
        worker_rss_after_mb: reply.worker_rss_after_mb,
        ..Sample::default()
    };
    SampleOutcome {
        sample,
        answer: reply.answer,
        single_precision: reply.single_precision,
        decoded: reply.decoded,
        digests: reply.digests,
        digest_s: reply.digest_s,
        task_count: reply.task_count,
        read_chunksize: join(&reply.block),
        result_nbytes: reply.result_nbytes,
        fallback: reply.fallback,
        versions: reply.versions,
    }
}
