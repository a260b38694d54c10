//! Tuning for a user's own program. The reads that it made become the workloads to time, with the
//! library that it used. The workloads' gains then predict the gain of the whole program.
//!
//! - A **recorded program** is a program of the user whose reads were logged, as by
//!   `chunkbench tune FILE -- python analysis.py {}`.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A **kind** is a group of the program's reads of one array that have about the same shape, such
//!   as all of its time series. One workload imitates each kind.
//! - A kind's `held_up_s` is the seconds for which the program waited for those reads.
//! - A **reader** is the library that makes the timed reads, such as h5py.
//! - **Read chunks** are the blocks that one task of a reader reads, such as Dask's chunks.
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.

use chunkbench_model::record::{Gain, ProgramGain};
use chunkbench_model::recording::RecordedArray;
use chunkbench_model::workload::Workload;
use chunkbench_report::advice::{ArrayChange, WorkloadTimes};

use super::rules::{ERROR_OF_ONE_RUN, SLOWER_BY_CHANCE};
use crate::Result;
use crate::plan::ReadingSettings;
use crate::reader::{self, DASK_THREADS, ReadChunks, can_import};
use crate::recording::{ArrayReads, InputReads};

/// Returns the workloads to tune one array for, each with its weight. There is one for each kind of
/// recorded read, weighted by the seconds that the program waited for it. The `given` workloads,
/// from `--workloads`, follow unless they are in the list already.
pub(super) fn workloads(reads: &ArrayReads, given: &[(Workload, f64)]) -> Vec<(Workload, f64)> {
    let mut workloads = Vec::new();
    for kind in &reads.kinds {
        // The weight is rounded up to whole milliseconds, and is never zero.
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

/// Returns the values of `--reader` and `--read-chunks` that best imitate how the program read the
/// array `source`. For read chunks, `none` means without Dask, and `default` leaves them to the
/// reader. It may start Python, to see which packages are installed.
fn reader_like<'a>(
    source: &'a RecordedArray,
    reading: &ReadingSettings,
) -> (&'static str, &'a str) {
    let environment = reading.environments.first().cloned().unwrap_or_default();
    let has = |module: &str| can_import(&environment, &[module]);
    // `dask_chunks` is empty if the program did not use Dask.
    match (source.library.as_str(), source.dask_chunks.as_str()) {
        ("xarray", "") => ("xarray", "none"),
        ("xarray", blocks) => ("xarray", blocks),
        ("anndata", "") => ("anndata", "default"),
        // There is no netCDF4 reader. xarray without Dask is the closest, since it calls netCDF4
        // and adds little. h5py is less close, since its chunk cache differs. If neither is
        // installed, our own `native` reader is used.
        ("netCDF4", "") if has("xarray") => ("xarray", "none"),
        ("netCDF4", "") if !has("h5py") => ("native", "default"),
        ("TensorStore", _) if has("tensorstore") => ("tensorstore", "default"),
        (_, blocks) if !blocks.is_empty() && has("anndata") => ("dask", blocks),
        ("zarr-python", _) => ("zarr-python", "default"),
        _ => ("h5py", "default"),
    }
}

/// Returns the settings `reading`, completed with the reader and the read chunks that the program
/// used on the array of `reads`. If the program used Dask without a cluster, the `dask` reader gets
/// local threads as its scheduler. A setting that the user gave is never replaced.
pub(super) fn reading_like(
    recorded: &InputReads,
    reads: &ArrayReads,
    mut reading: ReadingSettings,
) -> Result<ReadingSettings> {
    // The read chunks are always set, which keeps the search from trying others. Others would be no
    // use, since the user's program is not going to change.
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

/// Returns the seconds for which opening and reading INPUT held up the program.
pub(super) fn reading_s(reads: &InputReads) -> f64 {
    let reading_s: f64 = reads.arrays.iter().map(|array| array.held_up_s).sum();
    reading_s + reads.program.opening_s
}

/// Predicts how much faster the whole program runs on the recommended layouts. Only its reads get
/// faster, so this is Amdahl's law: the seconds saved on reads come off the recorded run's time.
///
/// `times` has the old and the new time of each workload on each timed array. `gains` has the gain
/// of each workload, and the overall gain last. The `untimed` arrays were not timed, but may get a
/// new layout too. Those that do are assumed to have the overall gain.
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
    // Returns the program's gain under two assumptions. `ratio` picks the figure to use from a
    // workload's gain: the gain itself, or an end of its interval. `reading_share` says how much of
    // a kind's recorded time is reading. It is given whether that time includes Dask's computation,
    // and the share of it that our own timing of such reads explains.
    let program_gain = |ratio: fn(&Gain) -> f64, reading_share: fn(bool, f64) -> f64| {
        // Reads that get r times as fast save the fraction 1 - 1/r of their time.
        let mut saved_s = gains
            .last()
            .map_or(0.0, |overall| untimed_s * (1.0 - 1.0 / ratio(overall)));
        for workload in times {
            let gain = gains.iter().find(|gain| gain.workload == workload.workload);
            let (Some(kind), Some(gain)) = (&workload.recorded, gain) else {
                continue;
            };
            // `starting_s` is the extra time of the first read. It may be for importing a library,
            // which no layout saves, or for filling a cache of chunks, which our own timing shows.
            let timed_s = workload.old.seconds * kind.times;
            let recorded_s = timed_s.clamp(kind.held_up_s - kind.starting_s, kind.held_up_s);
            // The program's reads amount to `kind.times` runs of the workload, and took
            // `kind.seconds`.
            let explained = if workload.old.timed_out {
                1.0
            } else {
                (SLOWER_BY_CHANCE * timed_s / kind.seconds).min(1.0)
            };
            let reading_s = recorded_s * reading_share(kind.computed, explained);
            saved_s += reading_s * (1.0 - 1.0 / ratio(gain));
        }
        // The program cannot get faster than its own computation, `working_s`.
        seconds / (seconds - saved_s).max(reads.working_s.min(seconds))
    };
    // The best guess doubts only times that include computation. The low guess takes each
    // workload's lowest gain and doubts every time. It expects nothing of a computation, whose own
    // cost may grow with the new chunks by all that reading saves. The high guess doubts nothing.
    let gain = program_gain(
        |gain| gain.gain,
        |computed, explained| if computed { explained } else { 1.0 },
    );
    let low = program_gain(
        |gain| gain.interval.map_or(gain.gain, |(low, _)| low),
        |computed, explained| if computed { 0.0 } else { explained },
    );
    let high = program_gain(
        |gain| gain.interval.map_or(f64::INFINITY, |(_, high)| high),
        |_, _| 1.0,
    );
    // The factor from the best guess to an end of its interval: the distance to `bound`, combined
    // with the variation between runs as an independent error.
    let spread = |bound: f64| (bound / gain).ln().hypot(ERROR_OF_ONE_RUN).exp();
    ProgramGain {
        seconds,
        reading_s: reading_s(reads),
        was_run: false,
        gain,
        interval: (gain / spread(low), gain * spread(high)),
    }
}
