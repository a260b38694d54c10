//! Turns the times of an old and a new layout into gains, each with the interval in which another
//! measurement should lie.
//!
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.
//! - A **layout** is how an array is stored: its format, chunks, shards and codec.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A **sample** is one timing of a workload. If a workload is too slow, only **parts** of it are
//!   timed, and the time of the whole is extrapolated.
//! - A **recorded program** is a program of the user whose reads were logged, as by
//!   `chunkbench tune FILE -- python analysis.py {}`.
//! - An **error** is the relative uncertainty of a time or a gain, as a natural logarithm: 0.1
//!   means about 10%. Independent errors are combined as the root of the sum of their squares,
//!   which is what `hypot` computes.

use chunkbench_model::prices::MonthlyCost;
use chunkbench_model::record::Gain;
use chunkbench_model::recording::ReadKind;

use crate::rank::group;

/// The error by which a gain differs from one run of chunkbench to the next, whatever the number of
/// samples. The next run has another process, another copy of the file, and a machine whose speed
/// drifts.
const ERROR_BETWEEN_RUNS: f64 = 0.17;
/// The same for a Python library, which the user runs in a process that has done other things. Its
/// allocator may keep a chunk's buffers or ask the system for each anew, which alone changed a time
/// by up to a quarter.
const ERROR_BETWEEN_PYTHON_RUNS: f64 = 0.25;
/// The seconds by which any workload may differ between runs, for its system calls and its misses
/// of the processor's caches. It matters only for one that takes well under a millisecond.
const JITTER_S: f64 = 50e-6;

/// The time of one workload on one layout, and how sure that time is.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct TimeEstimate {
    /// The median time of the whole workload.
    pub seconds: f64,
    /// The error that comes from the spread of the samples.
    pub noise: f64,
    /// The error that comes from timing only parts of the workload, or a partly written layout.
    pub extrapolation_error: f64,
    /// The error that comes from where a few random reads happened to fall.
    pub error_of_places: f64,
    /// Whether the workload was stopped after `seconds`, which is then a lower bound.
    pub timed_out: bool,
    /// Whether `seconds` was extrapolated, because only parts of the workload were timed or only
    /// some chunks of the layout were written.
    pub is_extrapolated: bool,
    /// Whether every chunk of the layout was written.
    pub is_written_whole: bool,
    /// Whether a Python library did the reading.
    pub is_in_python: bool,
    /// For each part that was timed, its fraction of the work and its seconds.
    pub parts: Vec<(f64, f64)>,
    /// What an object store would charge for the workload in a month, if its requests were counted.
    pub cost: Option<MonthlyCost>,
}

/// The times of one workload on one array, in the old layout and in the new one.
#[derive(Clone, Debug)]
pub struct WorkloadTimes {
    /// The workload, as `--workloads` spells it.
    pub workload: String,
    /// One of its reads in words, such as `a time series`.
    pub words: String,
    /// How many reads the workload makes.
    pub reads: u64,
    /// The workload's weight in the overall gain.
    pub weight: f64,
    /// The time in the old layout.
    pub old: TimeEstimate,
    /// The time in the new layout.
    pub new: TimeEstimate,
    /// The reads of a recorded program that the workload imitates. It is `None` for a workload that
    /// does not come from a program.
    pub recorded: Option<ReadKind>,
    /// The seconds for which the recorded program waited for those reads.
    pub program_s: Option<f64>,
}

/// A gain while it is being worked out, with what is needed to combine it with other gains.
struct WeightedGain {
    /// The old and the new time. Its ratio and its interval are not filled in until the end of
    /// [`gains`].
    gain: Gain,
    /// How much the workload counts in the overall gain.
    weight: f64,
    /// The combined error of the old time and the new time.
    error: f64,
}

/// Returns the sum of some times in seconds, and the error of that sum. The error is the mean of
/// the times' errors, weighted by their seconds.
fn total<'a>(times: impl Iterator<Item = &'a TimeEstimate>) -> (f64, f64) {
    let mut seconds = 0.0;
    let mut weighted_error = 0.0;
    for time in times {
        seconds += time.seconds;
        let error_of_timing = time.noise.hypot(time.extrapolation_error);
        weighted_error += error_of_timing.hypot(time.error_of_places) * time.seconds;
    }
    (seconds, weighted_error / seconds)
}

/// Returns the gain of one workload. `arrays` has that workload's times on each array, and must not
/// be empty. The old times are added up, and so are the new times.
fn of_workload(arrays: &[&WorkloadTimes]) -> WeightedGain {
    let (old_s, old_error) = total(arrays.iter().map(|times| &times.old));
    let (new_s, new_error) = total(arrays.iter().map(|times| &times.new));
    let first = arrays[0];
    WeightedGain {
        gain: Gain {
            workload: first.workload.clone(),
            words: first.words.clone(),
            reads: first.reads,
            old_s,
            new_s,
            at_least: arrays.iter().any(|times| times.old.timed_out),
            at_most: arrays.iter().any(|times| times.new.timed_out),
            estimate: arrays
                .iter()
                .any(|times| times.old.is_extrapolated || times.new.is_extrapolated),
            program_s: arrays.iter().map(|times| times.program_s).sum(),
            recorded_read: (first.recorded.as_ref())
                .map(|kind| kind.example.clone())
                .unwrap_or_default(),
            ..Gain::default()
        },
        weight: first.weight,
        error: old_error.hypot(new_error),
    }
}

/// Returns the gain of all workloads together. A recorded program waits for all of its reads, so
/// their times add up. Other workloads are combined by their weighted geometric mean.
fn overall(workloads: &[WeightedGain]) -> WeightedGain {
    let is_program = workloads.iter().any(|each| each.gain.program_s.is_some());
    // For a program: the seconds that it spent on a workload's reads. A workload that was given
    // beside the program counts with its own time, times its weight.
    let before_s =
        |each: &WeightedGain| each.gain.program_s.unwrap_or(each.gain.old_s * each.weight);
    // For a program, a workload's weight is the seconds that its reads should take in the new
    // layout. The sum of the weights is then the new time of all reads.
    let weight = |each: &WeightedGain| {
        if is_program {
            before_s(each) * each.gain.new_s / each.gain.old_s
        } else {
            each.weight
        }
    };
    let total_weight: f64 = workloads.iter().map(weight).sum();

    // The times start at 1, since a geometric mean is built up by multiplying.
    let mut gain = Gain {
        workload: "overall".into(),
        reads: 1,
        old_s: 1.0,
        new_s: 1.0,
        at_least: workloads.iter().any(|each| each.gain.at_least),
        at_most: workloads.iter().any(|each| each.gain.at_most),
        estimate: workloads.iter().any(|each| each.gain.estimate),
        ..Gain::default()
    };
    if is_program {
        gain.old_s = workloads.iter().map(before_s).sum();
        gain.new_s = total_weight;
    } else {
        for each in workloads {
            gain.old_s *= each.gain.old_s.powf(each.weight / total_weight);
            gain.new_s *= each.gain.new_s.powf(each.weight / total_weight);
        }
    }
    // Each workload's error counts by the workload's fraction of the total weight.
    let variance: f64 = workloads
        .iter()
        .map(|each| (each.error * weight(each) / total_weight).powi(2))
        .sum();
    WeightedGain {
        gain,
        weight: total_weight,
        error: variance.sqrt(),
    }
}

/// Returns the gain of each workload over all arrays. If there are several workloads, their overall
/// gain comes last.
pub fn gains(times: &[WorkloadTimes]) -> Vec<Gain> {
    let mut weighted: Vec<WeightedGain> = group(times, |times| &times.workload)
        .iter()
        .map(|arrays| of_workload(arrays))
        .collect();
    if weighted.len() > 1 {
        weighted.push(overall(&weighted));
    }
    let error_between_runs = if times.iter().any(|times| times.new.is_in_python) {
        ERROR_BETWEEN_PYTHON_RUNS
    } else {
        ERROR_BETWEEN_RUNS
    };
    let mut gains = Vec::new();
    for WeightedGain {
        mut gain, error, ..
    } in weighted
    {
        let ratio = gain.old_s / gain.new_s;
        let jitter = (JITTER_S / gain.old_s.min(gain.new_s)).ln_1p();
        // The factor by which another measurement may be higher or lower.
        let spread = error.hypot(error_between_runs).hypot(jitter).exp();
        // If the old layout timed out, its true time is unknown and the gain has no upper end. Only
        // the lower end is then reported. If the new layout timed out, it is the other way round.
        if gain.at_least {
            gain.gain = ratio / spread;
        } else if gain.at_most {
            gain.gain = ratio * spread;
        } else {
            gain.gain = ratio;
            gain.interval = Some((ratio / spread, ratio * spread));
        }
        gains.push(gain);
    }
    gains
}
