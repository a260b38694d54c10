//! Takes a sample of a workload that writes. A library writes a new dataset beside one of our
//! scratch copies, and we read it back to check every value.
//!
//! A **job** is a workload's list of selections, with the arithmetic to do on them. The **source**
//! holds the values from which every layout is written.
//!
//! A **sample** is one timing. A **scratch copy** is the source in one layout, which we wrote for
//! this run. The library must write the same layout.
//!
//! The library is called the **reader**, as in all other workloads, although here it writes. A
//! **request** tells it the store, the scratch copy and the job.

use chunkbench_dataset::convention::{DatasetFile, StoredArray};
use chunkbench_dataset::python::protocol::WriteFiles;
use chunkbench_dataset::values::{ArrayValues, Slab};
use chunkbench_model::grid::{extent, unravel};
use chunkbench_model::shape::{join, volume};
use chunkbench_model::workload::Op;
use chunkbench_storage::format::{self, ChunkDecoder};
use chunkbench_storage::host;
use chunkbench_storage::workspace::Workspace;

use super::exact::show_bytes;
use crate::reader::{Reader, SampleOutcome, SampleRequest};
use crate::{Error, ErrorKind, Result};

/// How many copies of the values are in memory at once: ours, the one that the library gets, the
/// one that it encodes, and the one that we read back.
const COPIES_IN_MEMORY: u64 = 4;

/// Times a job that writes, checks every value, and removes what was written. The library gets the
/// values to write through a temporary file in the store. Fails as unsupported if the values do not
/// fit in memory.
pub(super) fn sample(
    reader: &mut dyn Reader,
    request: &SampleRequest,
    source: &ArrayValues,
    workspace: &Workspace,
) -> Result<SampleOutcome> {
    let store = request.store;
    let copy = request.array;
    assert!(
        copy.ours,
        "a workload that writes is admitted only on a scratch copy"
    );
    // The job needs the values that it writes. An append also needs those that are already in the
    // chunks or shards that it adds to.
    let job = request.job;
    let last_step = &job.steps[job.steps.len() - 1];
    let mut region = last_step.bounds(&last_step.positions());
    let shard_or_chunk = copy.layout.shards.as_ref().or(copy.layout.chunks.as_ref());
    if let (&Op::Append { axis }, Some(unit)) = (&job.op, shard_or_chunk) {
        let first_appended = job.steps[0].0[axis].at(0);
        // Round down to the start of the shard or chunk.
        region[axis].start = first_appended - first_appended % unit[axis];
    }

    let needed = copy
        .dtype
        .bytes(volume(&extent(&region)))
        .saturating_mul(COPIES_IN_MEMORY);
    host::check_memory(
        "holding the values to write",
        needed,
        host::memory_budget(),
        "use less data with --sample",
    )
    .map_err(|error| {
        error.fix().iter().fold(
            Error::new(ErrorKind::Unsupported, error.cause()),
            Error::with_fix,
        )
    })?;
    let mut values = Slab::new(region, copy.dtype);
    source.dense().read(&values.region, &mut values.bytes)?;

    let target = format!(
        "{}.written.{}",
        copy.key,
        format::writer(copy.layout.format).extension()
    );
    let values_key = format!("{}.values", copy.key);
    let writing = WriteFiles {
        target: store.location(&target),
        values: store.location(&values_key),
        shape: extent(&values.region).to_vec(),
        // The region starts at 0 on every axis but the one that grows, so the largest start is the
        // start along the growing axis.
        start: values
            .region
            .iter()
            .map(|range| range.start)
            .max()
            .unwrap_or(0),
    };
    // A run that was killed may have left a dataset under this name in `--work-dir`.
    store.delete(&target)?;
    let outcome = store
        .put(&values_key, &values.bytes)
        .and_then(|()| {
            reader.run(&SampleRequest {
                writing: Some(&writing),
                ..request.clone()
            })
        })
        .and_then(|outcome| check_written(request, &target, &values, workspace).map(|()| outcome));
    let removed = store
        .delete(&target)
        .and_then(|()| store.delete(&values_key));
    outcome.and_then(|outcome| removed.map(|()| outcome))
}

/// Fails unless the library wrote the right dataset at `key`. The dataset must have the scratch
/// copy's layout and type, its shape must end where the region of `values` ends, and that region
/// must hold exactly `values`.
fn check_written(
    request: &SampleRequest,
    key: &str,
    values: &Slab,
    workspace: &Workspace,
) -> Result<()> {
    let copy = request.array;
    let written = DatasetFile::open(request.store.clone(), key, &copy.path)?;
    let (array @ StoredArray { dtype, .. }, _) = written.choose(Some(&copy.path))?;
    if array.layout != copy.layout {
        let cause = format!(
            "the library cannot write this layout, and wrote {}",
            array.layout
        );
        return Err(Error::new(ErrorKind::Unsupported, cause));
    }
    let shape: Vec<u64> = values.region.iter().map(|range| range.end).collect();
    if (&array.shape[..], dtype) != (&shape[..], copy.dtype) {
        let found = join(&array.shape);
        let right = join(&shape);
        return Err(Error::invalid(format!(
            "wrong answer: it wrote {found} {dtype} instead of {right} {}",
            copy.dtype
        )));
    }
    let opened = array.open(&written.location(), ChunkDecoder::Native)?;
    let mut found = Slab::new(values.region.clone(), dtype);
    opened.parts()[0].read(
        &found.region,
        &workspace.fetcher(&**request.store),
        &mut found.bytes,
    )?;
    if found.bytes[..] == values.bytes[..] {
        return Ok(());
    }
    let pairs = found
        .bytes
        .chunks(dtype.size())
        .zip(values.bytes.chunks(dtype.size()));
    let (place, (found, right)) = pairs
        .enumerate()
        .find(|(_, (a, b))| a != b)
        .expect("they differ");
    let inside = unravel(place as u64, &extent(&values.region));
    let at: Vec<String> = inside
        .iter()
        .zip(&values.region)
        .map(|(at, range)| (range.start + at).to_string())
        .collect();
    let [found, right] = [found, right].map(|bytes| show_bytes(dtype, bytes));
    Err(Error::invalid(format!(
        "wrong answer: it wrote {found} instead of {right} at [{}]",
        at.join(", ")
    )))
}
