//! What the search has found for one array: the winner, its times, and remarks on the choice.
//!
//! - **INPUT** is the dataset that the user names. Without one, the data is generated.
//! - A **workload** is a pattern of reads or writes, such as a time series at 8 points.
//! - A **candidate** is a layout (format, chunks, shards and codec) that may be recommended, with
//!   its **read chunks**: the blocks that one task of a reader reads, such as Dask's chunks.
//! - A **trial** is a candidate that is being timed, together with its times.
//! - The **baseline** is the layout to beat: INPUT's current layout, or else what h5py or
//!   zarr-python writes by default.
//! - The **winner** is the candidate that is recommended. It may be the baseline.
//! - A **gain** is the time before divided by the time after, so 2 means twice as fast.
//! - A **constraint** is a reason not to recommend a layout: it exceeds a limit such as
//!   `--max-size`, or it would break the user's programs, as a codec that needs a plugin does. A
//!   faster layout that breaks a constraint is **held back**.
//! - Arrays with the same axes, such as temperature and pressure on one grid, form a **group**. Its
//!   **leader** is searched first, and is normally the largest. The other arrays get the leader's
//!   chunks and shards, and may differ only in their codec.
//! - A **remark** is a note beside the recommendation, such as that its codec needs a plugin.

use chunkbench_dataset::layout::clip;
use chunkbench_model::codec::Codec;
use chunkbench_model::layout::Encoding;
use chunkbench_model::record::Estimate;
use chunkbench_model::shape::Dims;
use chunkbench_model::workload::Workload;
use chunkbench_report::advice::{ArrayChange, ArrayState, Remark, WorkloadTimes};

use super::choice::{Standings, inspect_warning};
use super::limits::Constraint;
use super::rules::{
    LARGE_ERROR_OF_PLACES, MAX_MENTIONED, MUCH_FASTER, SLOWDOWN_TO_AVOID_WARNING, WORTH_A_COPY,
    WORTH_MENTIONING,
};
use super::space::adds_plugin;
use super::survey::SelectedArray;
use super::timing::paired_times;
use super::{emit, purpose};
use crate::Result;
use crate::measure::trials::{Candidate, TimingSetup, Trial};
use crate::plan::ReadingSettings;
use crate::reader::{ReadChunks, ReaderName};

/// The outcome of one array's search, from which the advice for the dataset is made. It borrows
/// nothing, so it can be kept after the array is closed and its trials are removed.
#[derive(Clone)]
pub(super) struct ArrayResult {
    pub(super) winner: Candidate,
    /// The baseline and the winner, with their sizes.
    pub(super) change: ArrayChange,
    /// Whether the baseline is INPUT's layout, and not the writer's default.
    pub(super) baseline_is_current: bool,
    /// Whether the flags or the limits rule out keeping the baseline.
    pub(super) must_change: bool,
    /// The baseline's and the winner's time for each workload.
    pub(super) times: Vec<WorkloadTimes>,
    /// A slow workload is timed only in part, and its whole time is extrapolated. This records the
    /// parts and the error of each such time.
    pub(super) estimates: Vec<Estimate>,
    pub(super) remarks: Vec<Remark>,
    /// The workloads with their weights. The other arrays with the same axes get them too.
    pub(super) workloads: Vec<(Workload, f64)>,
    /// How the array was read. The other arrays with the same axes are read likewise.
    pub(super) reading: ReadingSettings,
    /// The reader, or `None` for the usual Python library of each format.
    pub(super) reader: Option<ReaderName>,
    /// The `apply` command that writes the winner, without its `--from`.
    pub(super) command: String,
    /// The code that `--emit` asks for, or why there is none. It is empty without that flag.
    pub(super) code: Result<String>,
    /// The array's usual reads that are not among the workloads.
    pub(super) other_usual_reads: Vec<Workload>,
    /// INPUT's layout, with the read chunks of the times before.
    pub(super) compared_with: Candidate,
}

/// The codec for an array of a group that was not searched.
#[derive(Clone)]
pub(super) struct SampledCodec {
    pub(super) codec: Codec,
    /// The follower's size with that codec, as a multiple of today's.
    pub(super) growth: f64,
}

/// All that one array's search has to offer.
pub(super) struct ArrayOutcome {
    /// The result with the trial that the search has chosen.
    pub(super) chosen: ArrayResult,
    /// The results with other trials that the user's program may prefer.
    pub(super) runners_up: Vec<ArrayResult>,
    /// The result of keeping INPUT's layout, unless the flags or the limits rule that out.
    pub(super) unchanged: Option<ArrayResult>,
    /// How many candidates got a predicted time.
    pub(super) considered: usize,
    /// How many candidates were timed.
    pub(super) timed: usize,
    /// Whether the budget ran out while promising candidates were still untimed.
    pub(super) is_unsettled: bool,
}

impl ArrayOutcome {
    /// Collects the outcome of a finished search. `standings` holds all trials, and `considered` is
    /// the number of candidates that got a predicted time.
    pub(super) fn new(standings: &Standings, winner: &Trial, considered: usize) -> Self {
        let result = |trial: &Trial| ArrayResult::new(standings, trial);
        let baseline = &standings.trials[0];
        let may_stay = baseline.is_current && standings.baseline_may_stay();
        Self {
            chosen: result(winner),
            runners_up: standings
                .runners_up(winner)
                .into_iter()
                .map(result)
                .collect(),
            unchanged: may_stay.then(|| result(baseline)),
            considered,
            timed: standings.trials.len(),
            is_unsettled: false,
        }
    }
}

impl ArrayResult {
    /// Describes the choice of `winner` among the trials in `standings`.
    fn new(standings: &Standings, winner: &Trial) -> Self {
        let problem = standings.problem;
        let setup = &problem.setup;
        // Other read chunks alone are compared with the default ones.
        let baseline = if winner.is_current {
            &standings.trials[0]
        } else {
            standings.reference()
        };
        let mut old = state_of(baseline);
        let mut new = state_of(winner);
        // Show INPUT's real size where it is known, and not the size of our copy of it.
        if let Some(input) = &setup.array.input
            && baseline.is_current
            && input.stored.bytes > 0
        {
            old.bytes = input.stored.bytes;
        }
        if winner.is_current {
            new.bytes = old.bytes;
        }
        let mut estimates = extrapolations(setup, baseline);
        if !winner.is_baseline {
            estimates.extend(extrapolations(setup, winner));
        }
        Self {
            winner: winner.candidate.clone(),
            change: ArrayChange {
                array: setup.array.record.array.clone(),
                axes: setup.array.record.axes.clone(),
                new,
                old,
                is_kept: winner.is_current,
                is_timed: true,
                write_s: winner.write_s,
                is_size_known: winner.is_written_whole() && setup.growth <= 1.0,
            },
            baseline_is_current: baseline.is_current,
            must_change: !standings.baseline_may_stay(),
            times: paired_times(setup, baseline, winner),
            estimates,
            remarks: remarks(standings, winner),
            workloads: problem.spec.workloads.given.clone(),
            reading: setup.reading.clone(),
            reader: setup.reader.clone(),
            command: emit::apply_command(problem, winner.candidate.layout.format),
            code: emit::code(problem, &winner.candidate),
            other_usual_reads: purpose::other_usual_workloads(setup),
            compared_with: baseline.candidate.clone(),
        }
    }

    /// Returns the array's new size as a multiple of the old.
    pub(super) fn growth(&self) -> f64 {
        self.change.new.bytes as f64 / self.change.old.bytes.max(1) as f64
    }

    /// Returns whether the array gets a new layout, and stays dense, CSR or CSC.
    pub(super) fn changes_only_within_encoding(&self) -> bool {
        !self.change.is_kept && self.change.old.layout.encoding == self.change.new.layout.encoding
    }

    /// Returns the layout and size, before and after, of `other`: an array in this leader's group
    /// that was not timed. It gets the leader's new layout, cut to its own shape. Unless its codec
    /// was `sampled`, its size is assumed to change by the same factor. If the leader keeps its
    /// layout, so does `other`.
    pub(super) fn applied_to(
        &self,
        other: &SelectedArray,
        sampled: Option<&SampledCodec>,
    ) -> ArrayChange {
        let array = &other.array;
        let values = array.sparse_values();
        let old = ArrayState {
            layout: array.layout.clone(),
            read_chunks: None,
            bytes: other.stored.bytes,
            objects: array.layout.objects(&array.shape, values),
        };
        let mut new = old.clone();
        if !self.change.is_kept {
            let stored_shape = if self.winner.layout.encoding == Encoding::Dense {
                array.shape.clone()
            } else {
                Dims::from_elem(values, 1)
            };
            new.layout = clip(self.winner.layout.clone(), &stored_shape);
            let mut growth = self.growth();
            if let Some(sampled) = sampled {
                new.layout.codec = sampled.codec.clone();
                growth = sampled.growth;
            }
            new.bytes = (old.bytes as f64 * growth) as u64;
            new.objects = new.layout.objects(&array.shape, values);
        }
        ArrayChange {
            array: array.path.clone(),
            axes: array.axes.clone(),
            is_kept: old.layout == new.layout,
            write_s: self.change.write_s * old.bytes as f64 / self.change.old.bytes.max(1) as f64,
            old,
            new,
            is_timed: false,
            is_size_known: false,
        }
    }
}

/// Returns a trial's layout, read chunks and size, as the advice shows them.
fn state_of(trial: &Trial) -> ArrayState {
    let read_chunks = match &trial.candidate.read_chunks {
        None => None,
        Some(ReadChunks::Auto) => Some("in the blocks that Dask chooses".into()),
        Some(ReadChunks::NoDask) => Some("without Dask".into()),
        Some(ReadChunks::Blocks(shape)) => Some(format!("in blocks of {shape}")),
    };
    ArrayState {
        layout: trial.candidate.layout.clone(),
        read_chunks,
        bytes: trial.footprint.bytes,
        objects: trial.footprint.objects,
    }
}

/// Returns how each of a trial's times was extrapolated, for those that were.
fn extrapolations(setup: &TimingSetup, trial: &Trial) -> Vec<Estimate> {
    let mut found = Vec::new();
    for (index, workload) in setup.workloads.iter().enumerate() {
        if let Some(time) = trial.estimate(index)
            && time.is_extrapolated
        {
            found.push(Estimate {
                array: setup.array.record.array.clone(),
                layout: trial.candidate.layout.saved(),
                workload: workload.workload.to_string(),
                written_whole: time.is_written_whole,
                parts: time.parts.clone(),
                seconds: time.seconds,
                // The error is kept as a logarithm. This turns it into a fraction of the time.
                error: time.extrapolation_error.exp_m1(),
            });
        }
    }
    found
}

/// Returns a remark on the first workload whose gain is uncertain because of its few places.
fn few_places(standings: &Standings, winner: &Trial) -> Option<Remark> {
    let setup = &standings.problem.setup;
    if setup.is_program || winner.is_current {
        return None;
    }
    let times = paired_times(setup, standings.reference(), winner);
    let uncertain = times.into_iter().find(|times| {
        times.old.error_of_places.hypot(times.new.error_of_places) > LARGE_ERROR_OF_PLACES
    })?;
    Some(Remark::FewPlaces(uncertain.workload))
}

/// Returns what the user should know beside the winner, the most important first.
fn remarks(standings: &Standings, winner: &Trial) -> Vec<Remark> {
    let problem = standings.problem;
    let layout = &winner.candidate.layout;
    let mut remarks = Vec::new();
    if !winner.is_current {
        if adds_plugin(problem, layout) {
            remarks.push(Remark::NeedsPlugin(layout.codec.clone()));
        }
        if layout.encoding == Encoding::Dense && problem.setup.array.encoding() != Encoding::Dense {
            remarks.push(Remark::BecomesDense);
        }
        let has_input = problem.setup.array.input.is_some();
        let is_csc_now = problem.setup.array.encoding() == Encoding::Csc;
        if layout.encoding == Encoding::Csc && has_input && !is_csc_now {
            remarks.push(Remark::BecomesCsc);
        }
    }
    // The remaining remarks are about the chunks, and were already made for the leader.
    if problem.leader.is_some() {
        return remarks;
    }
    let baseline = &standings.trials[0];
    let reference = standings.reference();
    if !winner.is_current && standings.is_clearly_faster(baseline, reference) {
        let how = state_of(reference).read_chunks;
        remarks.push(Remark::SettingAlone {
            how: how.unwrap_or_else(|| "in blocks of the default size".into()),
            gain: standings.time(baseline) / standings.time(reference),
        });
    }
    if !winner.is_current
        && let Some(reason) = inspect_warning(problem, layout, winner.footprint)
    {
        let unwarned = standings
            .allowed()
            .into_iter()
            .find(|trial| !standings.is_warned_of(trial));
        let slowdown = |trial: &Trial| standings.time(trial) / standings.time(winner);
        remarks.push(Remark::InspectWarns {
            reason,
            alternative: unwarned.map(|trial| (trial.candidate.layout.clone(), slowdown(trial))),
            is_close: unwarned.is_some_and(|trial| slowdown(trial) <= SLOWDOWN_TO_AVOID_WARNING),
        });
    }
    if !problem.is_for_saving() {
        let is_compressed = |trial: &Trial| !trial.candidate.layout.codec.is_none();
        if winner.is_current
            && problem.spec.layouts.codecs.is_empty()
            && standings.trials.iter().all(is_compressed)
        {
            remarks.push(Remark::OnlyCompressed);
        }
        remarks.extend(few_places(standings, winner));
        remarks.extend(held_back(standings, winner));
        remarks.extend(second_copies(standings, winner));
    }
    remarks.extend(emit::page_buffer(problem, &winner.candidate).map(Remark::HowToRead));
    // A reader without Dask needs no instructions for its default blocks.
    let uses_dask = problem.setup.reader(layout.format).uses_dask(None);
    // Nor does a program, which was tuned for in the way that it reads.
    if !problem.setup.is_program && (uses_dask || winner.candidate.read_chunks.is_some()) {
        remarks.push(Remark::HowToRead(emit::how_to_read(
            problem,
            &winner.candidate,
        )));
    }
    remarks
}

/// Returns remarks on the layouts that are held back, so that the user can decide to allow one.
///
/// Layouts that break fewer constraints come first. A layout is skipped if it adds nothing to an
/// earlier remark: the earlier layout is nearly as fast, and breaks only constraints that this
/// layout breaks too.
fn held_back(standings: &Standings, winner: &Trial) -> Vec<Remark> {
    // The winner's time comes from the final rounds, and most other times from short, earlier ones.
    // The machine's speed drifts in between, so a layout could beat the winner by drift alone. It
    // must therefore beat every allowed trial, including those that were timed early.
    let allowed = standings.allowed();
    let best_s = allowed
        .iter()
        .map(|trial| standings.time(trial))
        .fold(standings.time(winner), f64::min);
    let mut ranked = standings.ranked();
    ranked.retain(|trial| !trial.is_baseline && trial.id != winner.id);
    ranked.sort_by_key(|trial| standings.violated(trial).len());

    // The time and the broken constraints of each layout that has a remark.
    let mut mentioned: Vec<(f64, Vec<Constraint>)> = Vec::new();
    let mut remarks = Vec::new();
    for trial in ranked {
        let violated = standings.violated(trial);
        let time = standings.time(trial);
        let only_breaks_programs = violated
            .iter()
            .all(|constraint| matches!(constraint, Constraint::Plugin | Constraint::Dense));
        let least_gain = if only_breaks_programs {
            WORTH_MENTIONING
        } else {
            MUCH_FASTER
        };
        let is_covered = mentioned.iter().any(|(other_time, other_violated)| {
            other_violated
                .iter()
                .all(|constraint| violated.contains(constraint))
                && *other_time < time * MUCH_FASTER
        });
        if !violated.is_empty() && time * least_gain < best_s && !is_covered {
            let describe = |constraint: &Constraint| {
                constraint.violation(standings.problem, &trial.candidate.layout, &trial.footprint)
            };
            remarks.push(Remark::HeldBack {
                name: state_of(trial).to_string(),
                gain: best_s / time,
                violations: violated.iter().map(describe).collect(),
            });
            mentioned.push((time, violated));
        }
    }
    remarks.truncate(MAX_MENTIONED);
    remarks
}

/// Returns a remark that suggests a second copy of the array, for each read workload that another
/// layout serves much faster than the winner. For example, the winner may suit time series and the
/// copy maps. Returns `None` if there is no such workload, or for a program, which reads one
/// dataset.
fn second_copies(standings: &Standings, winner: &Trial) -> Option<Remark> {
    let setup = &standings.problem.setup;
    if setup.workloads.len() == 1 || setup.is_program {
        return None;
    }
    let mut alternatives = standings.allowed();
    alternatives.push(&standings.trials[0]);
    let mut copies = Vec::new();
    for (index, workload) in setup.workloads.iter().enumerate() {
        let fastest = alternatives
            .iter()
            .filter_map(|trial| Some((trial, trial.estimate(index)?)))
            .filter(|(_, time)| !time.timed_out)
            .min_by(|(_, a), (_, b)| a.seconds.total_cmp(&b.seconds));
        let (Some((trial, time)), Some(winners_time)) = (fastest, winner.estimate(index)) else {
            continue;
        };
        let gain = winners_time.seconds / time.seconds;
        if gain > WORTH_A_COPY && !workload.job.op.writes() {
            let read_s = time.seconds / workload.job.steps.len() as f64;
            copies.push((
                trial.candidate.layout.clone(),
                purpose::in_words(setup, &workload.workload),
                read_s,
                gain,
            ));
        }
    }
    copies.truncate(MAX_MENTIONED);
    (!copies.is_empty()).then_some(Remark::SecondCopies(copies))
}
