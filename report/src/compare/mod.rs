//! The regression gate of `chunkbench compare`: finds what got worse between a base and a change.
//!
//! Each new case is *paired* with its counterpart in the base. The two come from one run
//! ([`within`]) or from two results ([`between`]). A *figure* is a measured quantity, such as time
//! or requests. Requests, bytes read, objects and stored size are *counts*, and always gated. Open
//! time and peak memory are *overheads*, and gated only on request.
//!
//! The *base* is the version before the change. A figure is *gated* if it can fail the comparison.
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *round* times every case once, so that the cases take turns.
//!
//! `--base AXIS=VALUE`, such as `--base reader=h5py`, says which cases of one run are the base. An
//! *axis* is one respect in which cases differ, such as codec or reader. A *side* is the base or
//! the change. A *finding* is the judgement on one figure of one pair, such as worse or better. A
//! comparison is *inconclusive* if it could not have caught a regression, for example with too few
//! rounds.

mod change;
mod counting;
mod figures;
mod json;
mod overheads;
mod pairs;
mod show;
mod versions;

use std::collections::BTreeSet;

use crate::export::{machines, origin, truncated, warnings_of};
use crate::figure::Figure;
use crate::rank::{CaseRef, Timing, distinct, is_ranked, outcome, runs_of};
use crate::stats::{holm, rounds_needed, sign_test};
use crate::summary::{on_one_line, plural};
use chunkbench_model::axis::Baseline;
use chunkbench_model::record::{Run, State, Status};
use chunkbench_model::{Error, Result};

use change::{Change, Finding};

/// The default for [`Gate::threshold`]: a figure may be up to 10% above the base's.
pub const THRESHOLD: f64 = 1.1;
/// The accepted chance that noise alone makes the gate report a slowdown, over all pairs together.
const SIGNIFICANCE_LEVEL: f64 = 0.01;
/// A slower pair deserves more rounds if its p-value, before any correction for the number of
/// pairs, is at most this.
const SUGGESTIVE_P_VALUE: f64 = 0.05;
/// The `sign` that makes [`MeasuredPair::p_value`] test for a slowdown.
const SLOWER: f64 = 1.0;
/// The `sign` that makes [`MeasuredPair::p_value`] test for a speed-up.
const FASTER: f64 = -1.0;

/// The options of the regression gate. Counts are gated whatever these say.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    /// The highest ratio of a new figure to the base's figure that passes.
    pub threshold: f64,
    /// Whether time is gated between two results. Within one run, it always is.
    pub time: bool,
    /// Whether the time to open the array is gated.
    pub open: bool,
    /// Whether peak memory is gated.
    pub memory: bool,
}

impl Default for Gate {
    fn default() -> Self {
        Self {
            threshold: THRESHOLD,
            time: false,
            open: false,
            memory: false,
        }
    }
}

impl Gate {
    /// Returns whether the user asked to gate this overhead.
    fn asks_for(self, overhead: Figure) -> bool {
        (overhead == Figure::Open && self.open) || (overhead == Figure::Memory && self.memory)
    }
}

/// A case of the base and its new counterpart. One of them may be missing.
#[derive(Clone, Copy, Debug)]
struct Pair<'a> {
    base: Option<CaseRef<'a>>,
    new: Option<CaseRef<'a>>,
}

/// A pair whose two cases were both measured, with how each figure changed between them.
#[derive(Debug)]
struct MeasuredPair<'a> {
    base: CaseRef<'a>,
    new: CaseRef<'a>,
    /// The change in time, which is always at index 0, then in each other figure that both sides
    /// have.
    changes: Vec<Change>,
}

/// The outcome of the regression gate: what became of each case. [`Self::passes`] gives the
/// verdict.
#[derive(Debug)]
pub struct Comparison<'a> {
    /// A description of the two sides.
    subject: String,
    /// The options by which the cases were judged.
    gate: Gate,
    /// The libraries whose versions differ between the sides.
    versions: BTreeSet<versions::VersionChange<'a>>,
    /// Whether both sides took turns in one run.
    paired: bool,
    /// The pairs that could be compared.
    measured: Vec<MeasuredPair<'a>>,
    /// Cases that failed or went missing, and how.
    broken: Vec<(CaseRef<'a>, String)>,
    /// Cases that have nothing to be compared with, and why.
    uncompared: Vec<(CaseRef<'a>, String)>,
    /// The reason why the gate could have missed a regression, such as too few rounds. It is `None`
    /// if a pass can be trusted.
    inconclusive: Option<Error>,
    /// Caveats that do not change the verdict, such as that the sides ran on different machines.
    warnings: Vec<String>,
}

/// Compares each case with the one that differs from it only in having the value of `--base`. The
/// two took turns in one run, so time is gated as well as counts.
pub fn within<'a>(runs: &'a [Run], base: &Baseline, gate: Gate) -> Result<Comparison<'a>> {
    base.check(runs.iter().flat_map(|run| &run.cases))?;
    let pairs: Vec<Pair> = runs
        .iter()
        .flat_map(|run| pairs::within(run, base))
        .collect();
    if pairs.iter().all(|pair| pair.base.is_none()) {
        let axis = base.axis.name();
        return Err(Error::invalid(format!(
            "no case differs from one with {base} in {axis} alone, so there is nothing to compare"
        ))
        .with_fix(format!(
            "run with at least two values of {axis}, or compare two results: compare BASE NEW"
        )));
    }
    let others = base
        .axis
        .values(pairs.iter().filter_map(|pair| Some(pair.new?.case)));
    let subject = format!("{}={} against {base}", base.axis.name(), others.join(", "));
    let mut comparison = Comparison::new(subject, gate, &pairs, Some(base));
    comparison.require_significant_times();
    comparison.warnings = runs.iter().flat_map(warnings_of).collect();
    Ok(comparison)
}

/// Judges a run by the baseline that it was saved with, under the default gate. Returns `None` if it
/// has no baseline, or nothing to compare with it.
pub fn as_saved(run: &Run) -> Option<Comparison<'_>> {
    let base = run.baseline.parse::<Baseline>().ok()?;
    within(std::slice::from_ref(run), &base, Gate::default()).ok()
}

/// Returns the pairs of a run that deserve more rounds. Such a pair is slower than [`THRESHOLD`]
/// allows, but the evidence is not yet significant. A pair is given as two case indices: the
/// base's, then the new case's.
pub fn undecided(run: &Run) -> Vec<[usize; 2]> {
    let Some(comparison) = as_saved(run) else {
        return Vec::new();
    };
    comparison
        .measured
        .iter()
        .filter(|pair| pair.has(Finding::Doubtful) && pair.p_value(SLOWER) <= SUGGESTIVE_P_VALUE)
        .map(|pair| [pair.base.index, pair.new.index])
        .collect()
}

/// Compares the cases of `new` with the same cases of `base`. Time is only advice unless the gate
/// asks for it, since it varies between runs by more than their samples show.
pub fn between<'a>(base: &'a [Run], new: &'a [Run], gate: Gate) -> Result<Comparison<'a>> {
    let pairs::Pairing {
        mut pairs,
        unlike,
        mut warnings,
    } = pairs::between(base, new)?;
    if new.iter().any(|run| run.truncated) {
        // A case may have been in the rows that were lost.
        pairs.retain(|pair| pair.new.is_some());
    }
    let run_pairs = || {
        pairs
            .iter()
            .filter_map(|pair| Some((pair.base?.run, pair.new?.run)))
    };
    let subject = run_pairs()
        .next_back()
        .map(|(base, new)| format!("New: {}. Base: {}", origin(new), origin(base)))
        .unwrap_or_default();
    let mut comparison = Comparison::new(subject, gate, &pairs, None);
    if let Some((_, why)) = unlike.first() {
        let cause = format!(
            "{} could not be compared: {why}",
            plural(unlike.len(), "case")
        );
        comparison.inconclusive.get_or_insert(
            Error::invalid(cause).with_fix("measure both with the same config and data"),
        );
    }
    comparison.uncompared.extend(unlike);
    // Time is not gated, so a slowdown is only shown as doubtful, and a speed-up is not claimed.
    if !gate.time {
        for pair in &mut comparison.measured {
            let time = &mut pair.changes[0];
            time.finding = match time.finding {
                Finding::Worse => Finding::Doubtful,
                _ => Finding::Same,
            };
        }
        let uncounted = comparison
            .measured
            .iter()
            .filter(|pair| !pair.is_counted())
            .count();
        if uncounted > 0 && !gate.open && !gate.memory {
            let cause = format!(
                "{} had no requests counted and time is not gated, so the gate could never fire",
                plural(uncounted, "case")
            );
            let fix = "run both sides with --count-requests, add --gate-time, or measure both in one run with --base";
            comparison
                .inconclusive
                .get_or_insert(Error::invalid(cause).with_fix(fix));
        }
    }
    warnings.extend(run_pairs().find_map(|(base, new)| machines([base, new])));
    warnings.extend(new.iter().flat_map(warnings_of));
    comparison.warnings = warnings;
    Ok(comparison)
}

/// Returns an error if the gate asks for open time or peak memory, and some pair did not measure
/// it.
fn unmeasured_overhead(pairs: &[MeasuredPair], gate: Gate) -> Option<Error> {
    for figure in Figure::OVERHEADS {
        let lacking = pairs
            .iter()
            .filter(|pair| pair.change(figure).is_none())
            .count();
        if lacking == 0 || !gate.asks_for(figure) {
            continue;
        }
        let cause = format!(
            "{} had too few samples of {}, so --gate {} could never fire",
            plural(lacking, "case"),
            figure.name(),
            figure.key()
        );
        let fix = match figure {
            Figure::Open => format!(
                "measure both sides with at least {} rounds",
                overheads::FEWEST_OPENS
            ),
            _ => "measure both sides with chunkbench on Linux".to_owned(),
        };
        return Some(Error::invalid(cause).with_fix(fix));
    }
    None
}

impl MeasuredPair<'_> {
    /// Returns whether both sides counted their requests or bytes read.
    fn is_counted(&self) -> bool {
        self.changes
            .iter()
            .any(|change| matches!(change.figure, Figure::Requests | Figure::BytesRead))
    }

    /// Returns the sign test's p-value: the chance that so many rounds would move in one direction
    /// if nothing had changed. `sign` is [`SLOWER`] or [`FASTER`].
    fn p_value(&self, sign: f64) -> f64 {
        let logs = &self.changes[0].logs;
        let moved = logs.iter().filter(|&&log| log * sign > 0.0).count();
        sign_test(moved, logs.len())
    }

    /// Returns the change in a figure, if both sides measured it.
    fn change(&self, figure: Figure) -> Option<&Change> {
        self.changes.iter().find(|change| change.figure == figure)
    }

    /// Returns whether any figure has this finding.
    fn has(&self, finding: Finding) -> bool {
        self.changes.iter().any(|change| change.finding == finding)
    }
}

impl<'a> Comparison<'a> {
    /// Builds the comparison of these pairs. `base` is given only if the pairs come from one run.
    ///
    /// Each pair is sorted into measured, broken or uncompared, and the figures of a measured pair
    /// are judged against the threshold. This also finds any reason why the comparison is
    /// inconclusive, and the libraries whose versions differ.
    fn new(subject: String, gate: Gate, pairs: &[Pair<'a>], base: Option<&Baseline>) -> Self {
        let mut measured = Vec::new();
        let mut broken = Vec::new();
        let mut uncompared = Vec::new();
        let why = |at: CaseRef| {
            let (status, reason) = outcome(at.case);
            format!("{}: {}", status.name(), on_one_line(reason))
        };
        let sides: Vec<CaseRef> = pairs
            .iter()
            .flat_map(|pair| [pair.base, pair.new])
            .flatten()
            .collect();
        let runs = runs_of(&sides);
        let timing = Timing::of(runs.iter().copied());
        for pair in pairs {
            let old = pair.base.filter(|at| is_ranked(at.case));
            let Some(new) = pair.new else {
                if let Some(old) = old {
                    broken.push((old, "went missing".into()));
                }
                continue;
            };
            if let Some(old) = old
                && is_ranked(new.case)
            {
                if let Some(changes) = figures::changes(old, new, timing, gate) {
                    measured.push(MeasuredPair {
                        base: old,
                        new,
                        changes,
                    });
                }
            } else if new.case.lacks_its_environment() {
                // Nothing of the change ran, so nothing got worse.
                uncompared.push((new, why(new)));
            } else if new.case.status == Status::Failed {
                broken.push((new, why(new)));
            } else if let Some(old) = old {
                // An interrupted run may never have reached this case, which is no regression.
                let was_cut_short = base.is_some()
                    && new.run.state != State::Complete
                    && new.case.status == Status::Ok;
                // The base has numbers and the new case has none. Within one run that may be fine,
                // since another reader or format need not support all that the base does.
                let should_have_run =
                    base.is_none_or(|base| pairs::is_same_work(base, old.case, new.case));
                if should_have_run && !was_cut_short {
                    broken.push((new, format!("went missing, {}", why(new))));
                } else {
                    uncompared.push((new, why(new)));
                }
            } else if is_ranked(new.case) {
                let reason = match pair.base {
                    Some(old) => format!("the base {}", why(old)),
                    None => "the base has no such case".into(),
                };
                uncompared.push((new, reason));
            }
        }
        let missing_environment =
            sides
                .iter()
                .find(|at| at.case.lacks_its_environment())
                .map(|at| {
                    Error::invalid(&at.case.reason).with_fix(
                        "the gate cannot tell without it: mend that environment, and run again",
                    )
                });
        let cut_off = runs.iter().find_map(|run| truncated(run)).map(|cause| {
            Error::invalid(cause)
                .with_fix("if you removed rows on purpose, also remove the column run_rows")
        });
        let empty = measured.is_empty().then(|| {
            let example = uncompared
                .first()
                .map(|(_, why)| format!(" ({why})"))
                .unwrap_or_default();
            Error::invalid(format!("no case has numbers on both sides{example}"))
                .with_fix("see why in `chunkbench report`, and run again")
        });
        let paired = base.is_some();
        let inconclusive = missing_environment
            .or(cut_off)
            .or(empty)
            .or_else(|| unmeasured_overhead(&measured, gate));
        let versions = versions::differences(pairs);
        Self {
            subject,
            gate,
            versions,
            paired,
            measured,
            broken,
            uncompared,
            inconclusive,
            warnings: Vec::new(),
        }
    }

    /// Keeps a change in time only if a sign test shows that it is not noise, after Holm's
    /// correction for the number of pairs. Otherwise a slowdown becomes doubtful, and a speed-up
    /// counts as no change.
    ///
    /// Also marks the comparison as inconclusive if there are too few rounds for any change to be
    /// significant.
    fn require_significant_times(&mut self) {
        let significant = |sign: f64| {
            let p_values: Vec<f64> = self
                .measured
                .iter()
                .map(|pair| pair.p_value(sign))
                .collect();
            holm(&p_values, SIGNIFICANCE_LEVEL)
        };
        let slower = significant(SLOWER);
        let faster = significant(FASTER);
        for (pair, (slower, faster)) in self.measured.iter_mut().zip(slower.into_iter().zip(faster))
        {
            let time = &mut pair.changes[0];
            time.finding = match time.finding {
                Finding::Worse if !slower => Finding::Doubtful,
                Finding::Better if !faster => Finding::Same,
                finding => finding,
            };
        }
        let needed = rounds_needed(self.measured.len(), SIGNIFICANCE_LEVEL);
        let fewest = self
            .measured
            .iter()
            .map(|pair| pair.changes[0].logs.len())
            .min();
        if let Some(rounds) = fewest.filter(|&rounds| rounds < needed) {
            let rounds = plural(rounds, "paired round");
            let pairs = plural(self.measured.len(), "pair");
            self.inconclusive.get_or_insert(
                Error::invalid(format!(
                    "too few rounds to tell: a pair has {rounds}, and a gate on the time of {pairs} needs {needed}"
                ))
                .with_fix("run again with --base and without --repeats, which gives every pair at least 30 rounds"),
            );
        }
    }

    /// Returns how many cases got worse, failed or went missing.
    fn regressions(&self) -> usize {
        let worse = self.measured.iter().filter(|pair| pair.has(Finding::Worse));
        self.broken.len() + worse.count()
    }

    /// Returns whether the change passes the gate. Returns an error if nothing got worse but the
    /// comparison is inconclusive, since a pass would then prove nothing.
    pub fn passes(&self) -> Result<bool> {
        if self.regressions() > 0 {
            return Ok(false);
        }
        match &self.inconclusive {
            Some(error) => Err(error.clone()),
            None => Ok(true),
        }
    }

    /// Returns the warnings about the comparison, each with its fix.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        // With no regression, `passes` reports this as an error instead.
        if let Some(error) = &self.inconclusive
            && self.regressions() > 0
        {
            warnings.push(error.one_line());
        }
        warnings.extend(self.warnings.iter().cloned());
        distinct(warnings)
    }
}
