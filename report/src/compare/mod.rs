//! The gate: what got worse between a base and a change.

mod counting;
mod figures;
mod json;
mod overheads;
mod pairs;
mod show;
mod versions;

use std::collections::BTreeSet;

use crate::export::{machines, truncated, warnings_of};
use crate::rank::{CaseRef, Timing, distinct, is_ranked, outcome, runs_of};
use crate::stats::{holm, rounds_needed, sign_test};
use crate::summary::{on_one_line, plural};
use chunkbench_model::axis::Base;
use chunkbench_model::record::{Run, State, Status};
use chunkbench_model::{Error, Result};

use figures::Change;
pub(crate) use figures::Figure;
pub(crate) use pairs::store_kind;

/// By default, a figure may be this many times the base's.
pub const THRESHOLD: f64 = 1.1;
/// The chance that a run with no change in it fails on time, over all its pairs together.
const LEVEL: f64 = 0.01;
/// A pair whose own test reaches this level deserves more rounds.
const SUGGESTIVE: f64 = 0.05;

/// What fails a gate, besides the counts.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    /// A figure may be this many times the base's.
    pub threshold: f64,
    /// The time between two results. Within one, it is always gated.
    pub time: bool,
    /// The time to open the array.
    pub open: bool,
    /// The peak memory.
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
    fn asks_for(self, overhead: Figure) -> bool {
        (overhead == Figure::Open && self.open) || (overhead == Figure::Memory && self.memory)
    }
}

/// What a figure's change means for the gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Finding {
    /// It fails the gate.
    Worse,
    /// A time that is over the threshold, but is not gated or not significant.
    Doubtful,
    /// An overhead that would fail the gate if it were asked for.
    Ungated,
    /// A count that moved, but only as the way of counting explains.
    Recounted,
    Better,
    Same,
}

/// A case of the base and its counterpart. At least one is there.
#[derive(Clone, Copy, Debug)]
struct Pair<'a> {
    base: Option<CaseRef<'a>>,
    new: Option<CaseRef<'a>>,
}

/// A pair with numbers on both sides.
#[derive(Debug)]
struct Measured<'a> {
    base: CaseRef<'a>,
    new: CaseRef<'a>,
    /// The time, then each other figure that both sides have.
    changes: Vec<Change>,
}

/// The outcome of a gate.
#[derive(Debug)]
pub struct Comparison<'a> {
    /// What was compared with what.
    subject: String,
    gate: Gate,
    versions: BTreeSet<versions::Difference<'a>>,
    /// Whether both sides took turns in one run.
    paired: bool,
    measured: Vec<Measured<'a>>,
    /// Cases that failed or went missing, and how.
    broken: Vec<(CaseRef<'a>, String)>,
    /// Cases that have nothing to be compared with, and why.
    uncompared: Vec<(CaseRef<'a>, String)>,
    /// Why the gate could not have fired for some case.
    blind: Option<Error>,
    warnings: Vec<String>,
}

/// Gates each case against the one that differs from it only in having the base's value. Both
/// took turns in one run, so time is gated as well as counts.
pub fn within<'a>(runs: &'a [Run], base: &Base, gate: Gate) -> Result<Comparison<'a>> {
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
    comparison.test_times();
    comparison.warnings = runs.iter().flat_map(warnings_of).collect();
    Ok(comparison)
}

/// A run's pairs of cases that are slower than [`THRESHOLD`] allows, with evidence that is
/// suggestive but not yet significant.
pub fn undecided(run: &Run) -> Vec<[usize; 2]> {
    let base = run.baseline.parse::<Base>().ok();
    let comparison =
        base.and_then(|base| within(std::slice::from_ref(run), &base, Gate::default()).ok());
    let doubtful = comparison
        .iter()
        .flat_map(|all| &all.measured)
        .filter(|pair| pair.has(Finding::Doubtful));
    doubtful
        .filter(|pair| pair.chance(1.0) <= SUGGESTIVE)
        .map(|pair| [pair.base.index, pair.new.index])
        .collect()
}

/// Gates the cases of some runs against the same cases of earlier runs. Time is only advice
/// unless the gate asks for it, since it varies between runs by more than their samples show.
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
    let both = || {
        pairs
            .iter()
            .filter_map(|pair| Some((pair.base?.run, pair.new?.run)))
    };
    let subject = both()
        .next_back()
        .map(|(base, new)| show::runs(base, new))
        .unwrap_or_default();
    let mut comparison = Comparison::new(subject, gate, &pairs, None);
    if let Some((_, why)) = unlike.first() {
        let cause = format!(
            "{} could not be compared: {why}",
            plural(unlike.len(), "case")
        );
        comparison.blind.get_or_insert(
            Error::invalid(cause).with_fix("measure both with the same config and data"),
        );
    }
    comparison.uncompared.extend(unlike);
    if !gate.time {
        let times = comparison
            .measured
            .iter_mut()
            .map(|pair| &mut pair.changes[0]);
        for time in times {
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
                .blind
                .get_or_insert(Error::invalid(cause).with_fix(fix));
        }
    }
    warnings.extend(both().find_map(|(base, new)| machines([base, new])));
    warnings.extend(new.iter().flat_map(warnings_of));
    comparison.warnings = warnings;
    Ok(comparison)
}

/// Says so if a pair lacks an overhead that the gate asks for.
fn unmeasured(pairs: &[Measured], gate: Gate) -> Option<Error> {
    Figure::OVERHEADS
        .into_iter()
        .filter(|&figure| gate.asks_for(figure))
        .find_map(|figure| {
            let lacking = pairs
                .iter()
                .filter(|pair| pair.change(figure).is_none())
                .count();
            let (cases, name, key) = (plural(lacking, "case"), figure.name(), figure.key());
            let fix = match figure {
                Figure::Open => format!(
                    "measure both sides with at least {} rounds",
                    overheads::FEWEST_OPENS
                ),
                _ => "measure both sides with chunkbench on Linux".to_owned(),
            };
            let cause =
                format!("{cases} had too few samples of {name}, so --gate {key} could never fire");
            (lacking > 0).then(|| Error::invalid(cause).with_fix(fix))
        })
}

impl Measured<'_> {
    fn is_counted(&self) -> bool {
        self.changes
            .iter()
            .any(|change| matches!(change.figure, Figure::Requests | Figure::BytesRead))
    }

    /// The chance of as many rounds that are slower, or with a negative `sign` faster, if nothing changed.
    fn chance(&self, sign: f64) -> f64 {
        let logs = &self.changes[0].logs;
        sign_test(
            logs.iter().filter(|&&log| log * sign > 0.0).count(),
            logs.len(),
        )
    }

    fn change(&self, figure: Figure) -> Option<&Change> {
        self.changes.iter().find(|change| change.figure == figure)
    }

    fn has(&self, finding: Finding) -> bool {
        self.changes.iter().any(|change| change.finding == finding)
    }
}

impl<'a> Comparison<'a> {
    fn new(subject: String, gate: Gate, pairs: &[Pair<'a>], base: Option<&Base>) -> Self {
        let (mut measured, mut broken, mut uncompared) = (Vec::new(), Vec::new(), Vec::new());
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
            let ranked = |side: Option<CaseRef<'a>>| side.filter(|at| is_ranked(at.case));
            match (ranked(pair.base), ranked(pair.new), pair.new) {
                (Some(old), Some(new), _) => {
                    let changes = figures::changes(old, new, timing, gate);
                    measured.extend(changes.map(|changes| Measured {
                        base: old,
                        new,
                        changes,
                    }));
                }
                // Nothing of the change ran, so nothing got worse.
                (_, _, Some(new)) if new.case.lacks_its_environment() => {
                    uncompared.push((new, why(new)))
                }
                (_, _, Some(new)) if new.case.status == Status::Failed => {
                    broken.push((new, why(new)))
                }
                (Some(old), _, None) => broken.push((old, "went missing".into())),
                // A run that was cut short says nothing of the change, and `too few rounds` covers it.
                (Some(_), _, Some(new))
                    if base.is_some()
                        && new.run.state != State::Complete
                        && new.case.status == Status::Ok =>
                {
                    uncompared.push((new, why(new)));
                }
                (Some(old), _, Some(new))
                    if base.is_none_or(|base| pairs::is_same_work(base, old.case, new.case)) =>
                {
                    broken.push((new, format!("went missing, {}", why(new))));
                }
                (Some(_), _, Some(new)) => uncompared.push((new, why(new))),
                (None, Some(new), _) => {
                    uncompared.push((
                        new,
                        pair.base.map_or("the base has no such case".into(), |old| {
                            format!("the base {}", why(old))
                        }),
                    ));
                }
                (None, None, _) => {}
            }
        }
        let unbuilt = sides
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
        let (paired, blind) = (
            base.is_some(),
            unbuilt
                .or(cut_off)
                .or(empty)
                .or_else(|| unmeasured(&measured, gate)),
        );
        let versions = versions::differences(pairs);
        Self {
            subject,
            gate,
            versions,
            paired,
            measured,
            broken,
            uncompared,
            blind,
            warnings: Vec::new(),
        }
    }

    /// Keeps a change in time only where it is significant.
    fn test_times(&mut self) {
        let significant = |sign: f64| {
            holm(
                &self
                    .measured
                    .iter()
                    .map(|pair| pair.chance(sign))
                    .collect::<Vec<_>>(),
                LEVEL,
            )
        };
        let (slower, faster) = (significant(1.0), significant(-1.0));
        for (pair, (slower, faster)) in self.measured.iter_mut().zip(slower.into_iter().zip(faster))
        {
            let time = &mut pair.changes[0];
            time.finding = match time.finding {
                Finding::Worse if !slower => Finding::Doubtful,
                Finding::Better if !faster => Finding::Same,
                finding => finding,
            };
        }
        let needed = rounds_needed(self.measured.len(), LEVEL);
        let fewest = self
            .measured
            .iter()
            .map(|pair| pair.changes[0].logs.len())
            .min();
        if let Some(rounds) = fewest.filter(|&rounds| rounds < needed) {
            let (rounds, pairs) = (
                plural(rounds, "paired round"),
                plural(self.measured.len(), "pair"),
            );
            self.blind.get_or_insert(
                Error::invalid(format!(
                    "too few rounds to tell: a pair has {rounds}, and a gate on the time of {pairs} needs {needed}"
                ))
                .with_fix("run again with --base and without --repeats, which gives every pair at least 30 rounds"),
            );
        }
    }

    /// How many cases got worse, failed or went missing.
    fn regressions(&self) -> usize {
        self.broken.len()
            + self
                .measured
                .iter()
                .filter(|pair| pair.has(Finding::Worse))
                .count()
    }

    /// Whether the change passes. It is an error if nothing got worse, but the gate could not have fired.
    pub fn passes(&self) -> Result<bool> {
        match &self.blind {
            _ if self.regressions() > 0 => Ok(false),
            Some(error) => Err(error.clone()),
            None => Ok(true),
        }
    }

    /// What qualifies the comparison, each with its fix.
    pub fn warnings(&self) -> Vec<String> {
        let blind = self
            .blind
            .iter()
            .filter(|_| self.regressions() > 0)
            .map(Error::one_line);
        distinct(blind.chain(self.warnings.iter().cloned()))
    }
}
