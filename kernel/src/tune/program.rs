//! Tuning for a recorded program: its reads as workloads in its own reader, and what it gains as a whole.

use chunkbench_model::record::{Gain, ProgramGain};
use chunkbench_model::recording::Source;
use chunkbench_model::units::duration;
use chunkbench_report::summary::factor;

use super::promise::Timing;
use crate::Result;
use crate::reader::{DASK_THREADS, can_import};
use crate::recording::{ArrayReads, InputReads, percent};
use crate::spec::Spec;

/// A program whose reads take less of its time than this has another problem than layout.
const WORTH_TUNING: f64 = 0.15;
/// Recorded reads may take this much longer than ours by chance. Beyond that, their time holds something else.
const BY_CHANCE: f64 = 1.5;
/// How far one run of a program differs from the next, as a logarithm.
const BETWEEN_RUNS: f64 = 0.12;

/// The reader that reads as a program did, and its read chunks.
fn reader_like<'a>(source: &'a Source, spec: &Spec) -> (&'static str, &'a str) {
    let has = |modules: &[&str]| {
        can_import(
            &spec
                .reading
                .environments
                .first()
                .cloned()
                .unwrap_or_default(),
            modules,
        )
    };
    match (source.library.as_str(), source.dask_chunks.as_str()) {
        ("xarray", "") => ("xarray", "none"),
        ("xarray", blocks) => ("xarray", blocks),
        ("anndata", "") => ("anndata", "default"),
        // Without Dask, xarray adds little to netCDF4, whose chunk cache differs from h5py's.
        ("netCDF4", "") if has(&["xarray"]) => ("xarray", "none"),
        ("netCDF4", "") if !has(&["h5py"]) => ("native", "default"),
        (_, blocks) if !blocks.is_empty() && has(&["anndata"]) => ("dask", blocks),
        ("zarr-python", _) => ("zarr-python", "default"),
        _ => ("h5py", "default"),
    }
}

/// Gives a spec the workloads, the reader and the read chunks of an array's reads. Flags that were given win.
pub(super) fn adopt(spec: &mut Spec, reads: &ArrayReads) -> Result<()> {
    let own = reads.kinds.iter().map(|kind| {
        (
            kind.workload.clone(),
            (kind.held_up_s * 1e3).ceil().max(1.0) / 1e3,
        )
    });
    let others = spec
        .tuning
        .beside_recorded
        .iter()
        .filter(|(other, _)| reads.kinds.iter().all(|it| it.workload != *other));
    spec.workloads.given = own.chain(others.cloned()).collect();
    if spec.reading.readers.is_empty() {
        let has_cluster = spec
            .tuning
            .recorded
            .as_ref()
            .is_some_and(|reads| reads.program.has_cluster);
        let (reader, blocks) = reader_like(&reads.source, spec);
        spec.set("reader", [reader])?;
        if spec.reading.read_chunks.is_empty() {
            spec.set("read-chunks", [blocks])?;
        }
        if reader == "dask" && spec.reading.python.scheduler.is_none() && !has_cluster {
            spec.set("scheduler", [DASK_THREADS])?;
        }
    } else if spec.reading.read_chunks.is_empty() {
        // The program stays as it is, so it cannot be told to read in other blocks.
        spec.set("read-chunks", ["default"])?;
    }
    Ok(())
}

/// The share of a workload's recorded time that our own timing of it accounts for.
fn explained(timing: &Timing) -> f64 {
    let share = |kind: &chunkbench_model::recording::Kind| {
        BY_CHANCE * timing.old.seconds * kind.times / kind.seconds
    };
    timing
        .recorded
        .as_ref()
        .filter(|_| !timing.old.is_over)
        .map_or(1.0, share)
        .min(1.0)
}

/// What the whole program gains. `untimed` are the arrays that follow a timed one, and are taken to gain as the reads do overall.
pub(super) fn predict(
    reads: &InputReads,
    timings: &[Timing],
    gains: &[Gain],
    untimed: &[&str],
) -> ProgramGain {
    let seconds = reads.program.seconds;
    let untimed_s: f64 = untimed
        .iter()
        .filter_map(|path| Some(reads.array(path)?.held_up_s))
        .sum();
    // The run's time if each workload's gain is `bound` of it, and if only what is explained of its time gains.
    let then_s = |bound: &dyn Fn(&Gain) -> f64, is_doubted: &dyn Fn(bool) -> bool| {
        let saved = |timing: &Timing| {
            let (kind, gain) = (
                timing.recorded.as_ref()?,
                gains.iter().find(|it| it.workload == timing.workload)?,
            );
            let share = if is_doubted(kind.computed) {
                explained(timing)
            } else {
                1.0
            };
            Some((kind.held_up_s - kind.starting_s) * share * (1.0 - 1.0 / bound(gain)))
        };
        let of_untimed = gains
            .last()
            .map_or(0.0, |overall| untimed_s * (1.0 - 1.0 / bound(overall)));
        (seconds - of_untimed - timings.iter().filter_map(saved).sum::<f64>())
            .max(reads.working_s.min(seconds))
    };
    let gain = seconds / then_s(&|gain| gain.gain, &|computed| computed);
    let low = seconds
        / then_s(
            &|gain| gain.interval.map_or(gain.gain, |(low, _)| low),
            &|_| true,
        );
    let high = seconds
        / then_s(
            &|gain| gain.interval.map_or(f64::INFINITY, |(_, high)| high),
            &|_| false,
        );
    let spread = |bound: f64| (bound / gain).ln().hypot(BETWEEN_RUNS).exp();
    ProgramGain {
        seconds,
        reading_s: reads.arrays.iter().map(|array| array.held_up_s).sum(),
        gain,
        interval: (gain / spread(low), gain * spread(high)),
    }
}

/// The prediction in words. `changes` says whether another layout is recommended.
pub(super) fn in_words(program: &ProgramGain, changes: bool) -> String {
    let ProgramGain {
        seconds,
        reading_s,
        gain,
        interval: (low, high),
    } = *program;
    let (share, took) = (reading_s / seconds, duration(seconds));
    if share < WORTH_TUNING {
        let most = factor(1.0 / (1.0 - share));
        format!(
            "Layout is not the problem: reading this dataset took {} of the program's {took}, so no layout can make it over {most}x faster.",
            percent(share)
        )
    } else if changes {
        let (then, gain, low, high) = (
            duration(seconds / gain),
            factor(gain),
            factor(low),
            factor(high),
        );
        format!(
            "The whole program should take {then} instead of {took}: {gain}x as fast ({low} to {high})."
        )
    } else {
        format!(
            "Reading took {} of the program's {took}, but its layout is not the problem.",
            percent(share)
        )
    }
}
