//! Tuning for a recorded program: its reads become workloads in its own reader, and their gains
//! predict the gain of the whole program.
//!
//! A **kind** is a group of similar reads of one array. A **gain** is a time before divided by the
//! time after.

use chunkbench_model::record::{Gain, ProgramGain};
use chunkbench_model::recording::RecordedArray;
use chunkbench_model::workload::Workload;
use chunkbench_report::advice::{ArrayChange, WorkloadTimes};

use crate::Result;
use crate::plan::ReadingSettings;
use crate::reader::{self, DASK_THREADS, ReadChunks, can_import};
use crate::recording::{ArrayReads, InputReads};

/// Recorded reads may take this many times as long as ours by chance. Beyond that, their time holds
/// something other than reading.
const SLOWER_BY_CHANCE: f64 = 1.5;
/// How far one run of a program differs from the next, as a natural logarithm.
const ERROR_BETWEEN_RUNS: f64 = 0.12;

/// Returns a workload for each kind of recorded read, weighted by its seconds. The other `given`
/// workloads follow.
pub(super) fn workloads(reads: &ArrayReads, given: &[(Workload, f64)]) -> Vec<(Workload, f64)> {
    let mut workloads = Vec::new();
    for kind in &reads.kinds {
        let milliseconds = (kind.held_up_s * 1e3).ceil().max(1.0);
        workloads.push((kind.workload.clone(), milliseconds / 1e3));
    }
    for (workload, weight) in given {
        if reads.kinds.iter().all(|kind| kind.workload != *workload) {
            workloads.push((workload.clone(), *weight));
        }
    }
    workloads
}

/// Returns the name of the reader that reads as the program did, and its read chunks.
fn reader_like<'a>(
    source: &'a RecordedArray,
    reading: &ReadingSettings,
) -> (&'static str, &'a str) {
    let environment = reading.environments.first().cloned().unwrap_or_default();
    let has = |module: &str| can_import(&environment, &[module]);
    match (source.library.as_str(), source.dask_chunks.as_str()) {
        ("xarray", "") => ("xarray", "none"),
        ("xarray", blocks) => ("xarray", blocks),
        ("anndata", "") => ("anndata", "default"),
        // Without Dask, xarray adds little to netCDF4, whose chunk cache differs from h5py's.
        ("netCDF4", "") if has("xarray") => ("xarray", "none"),
        ("netCDF4", "") if !has("h5py") => ("native", "default"),
        (_, blocks) if !blocks.is_empty() && has("anndata") => ("dask", blocks),
        ("zarr-python", _) => ("zarr-python", "default"),
        _ => ("h5py", "default"),
    }
}

/// Completes `reading` with the reader and the read chunks that the program used on an array.
/// Whatever `reading` already names wins.
pub(super) fn reading_like(
    recorded: &InputReads,
    reads: &ArrayReads,
    mut reading: ReadingSettings,
) -> Result<ReadingSettings> {
    // The program stays as it is, so other read chunks are never searched.
    let mut read_chunks = "default";
    if reading.readers.is_empty() {
        let (name, blocks) = reader_like(&reads.source, &reading);
        reading.readers.push(reader::parse(name)?);
        read_chunks = blocks;
        if name == "dask" && !recorded.program.has_cluster {
            reading
                .python
                .scheduler
                .get_or_insert_with(|| DASK_THREADS.to_owned());
        }
    }
    if reading.read_chunks.is_empty() {
        let parsed =
            ReadChunks::parse(read_chunks).map_err(|error| error.within("--read-chunks"))?;
        reading.read_chunks.push(parsed);
    }
    Ok(reading)
}

/// Predicts the whole program's gain from the `gains` of its workloads. The `untimed` arrays that
/// change are taken to gain as the timed ones do overall.
pub(super) fn predict(
    reads: &InputReads,
    times: &[WorkloadTimes],
    gains: &[Gain],
    untimed: &[ArrayChange],
) -> ProgramGain {
    let seconds = reads.program.seconds;
    let untimed_s: f64 = untimed
        .iter()
        .filter(|change| !change.is_kept)
        .filter_map(|change| Some(reads.array(&change.array)?.held_up_s))
        .sum();
    // The program's gain if each workload gains `ratio`. `is_doubted` is told whether a read's
    // recorded time includes arithmetic. Of a doubted time, only what our own timing explains
    // gains.
    let program_gain = |ratio: fn(&Gain) -> f64, is_doubted: fn(bool) -> bool| {
        let mut saved_s = gains
            .last()
            .map_or(0.0, |overall| untimed_s * (1.0 - 1.0 / ratio(overall)));
        for workload in times {
            let gain = gains.iter().find(|gain| gain.workload == workload.workload);
            let (Some(kind), Some(gain)) = (&workload.recorded, gain) else {
                continue;
            };
            let mut reading_s = kind.held_up_s - kind.starting_s;
            if is_doubted(kind.computed) && !workload.old.timed_out {
                reading_s *=
                    (SLOWER_BY_CHANCE * workload.old.seconds * kind.times / kind.seconds).min(1.0);
            }
            saved_s += reading_s * (1.0 - 1.0 / ratio(gain));
        }
        seconds / (seconds - saved_s).max(reads.working_s.min(seconds))
    };
    let gain = program_gain(|gain| gain.gain, |computed| computed);
    let low = program_gain(
        |gain| gain.interval.map_or(gain.gain, |(low, _)| low),
        |_| true,
    );
    let high = program_gain(
        |gain| gain.interval.map_or(f64::INFINITY, |(_, high)| high),
        |_| false,
    );
    let spread = |bound: f64| (bound / gain).ln().hypot(ERROR_BETWEEN_RUNS).exp();
    ProgramGain {
        seconds,
        reading_s: reads.arrays.iter().map(|array| array.held_up_s).sum(),
        gain,
        interval: (gain / spread(low), gain * spread(high)),
    }
}
