//! What the search has found for one array, as a plain value.

use chunkbench_model::layout::Encoding;
use chunkbench_model::record::Estimate;
use chunkbench_model::units;
use chunkbench_report::summary::{factor, listed};

use super::choice::{MUCH, Standings, WORTH_NO_WARNING, warning};
use super::limits::{Catch, adds_plugin};
use super::model::Footprint;
use super::problem::{Candidate, Problem};
use super::promise::{self, Timing};
use super::trial::Trial;
use super::{emit, purpose};
use crate::spec::Emit;
use crate::{Error, Result};

/// A layout that would break a program is shown if it is this much faster.
const WORTH_SHOWING: f64 = 1.15;
/// A second copy is mentioned if it makes a workload this much faster.
const WORTH_A_COPY: f64 = 2.0;
/// The most layouts that were held back, and the most second copies, that are mentioned.
const MOST_MENTIONED: usize = 3;

#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(super) struct Finding {
    pub(super) array: String,
    pub(super) old: Candidate,
    pub(super) new: Candidate,
    /// Whether `old` is INPUT's layout and not the writer's default, and whether `new` has that layout too.
    pub(super) has_current: bool,
    pub(super) is_kept: bool,
    /// Whether the flags or the limits rule out keeping `old`.
    pub(super) must_change: bool,
    pub(super) footprints: [Footprint; 2],
    pub(super) is_size_known: bool,
    /// There are none for an array that follows another without being measured.
    pub(super) timings: Vec<Timing>,
    pub(super) estimates: Vec<Estimate>,
    /// What else the user should know of the choice, a sentence at a time.
    pub(super) remarks: Vec<String>,
    /// The reader and the link, in words.
    pub(super) setting: String,
    pub(super) command: String,
    pub(super) code: (Emit, Result<String>),
    pub(super) measured: usize,
}

/// A candidate with its read chunks, if those are not the default.
pub(super) fn name(candidate: &Candidate) -> String {
    let blocks = candidate
        .read_chunks
        .as_ref()
        .map(|blocks| format!(", read {}", emit::in_blocks(Some(blocks))));
    format!("{}{}", candidate.layout, blocks.unwrap_or_default())
}

/// The fastest layout that each set of catches held back, unless one with fewer is nearly as fast.
fn held_back(standings: &Standings, best: &Trial) -> Vec<String> {
    let (problem, mut shown) = (standings.problem, Vec::<(&Trial, Vec<Catch>)>::new());
    // The machine's speed drifts between screening and confirming, so it must also beat the allowed ones that were only screened.
    let best_s = standings
        .allowed()
        .into_iter()
        .map(|trial| standings.time(trial))
        .fold(standings.time(best), f64::min);
    let mut ranked = standings.ranked();
    ranked.sort_by_key(|trial| standings.catches(trial).len());
    for trial in ranked
        .into_iter()
        .filter(|trial| !trial.is_baseline && trial.place != best.place)
    {
        let (catches, time) = (standings.catches(trial), standings.time(trial));
        let breaks = catches
            .iter()
            .all(|catch| [Catch::Plugin, Catch::Dense].contains(catch));
        let is_covered = |(other, own): &(&Trial, Vec<Catch>)| {
            own.iter().all(|catch| catches.contains(catch)) && standings.time(other) < time * MUCH
        };
        let is_faster = time * if breaks { WORTH_SHOWING } else { MUCH } < best_s;
        if !catches.is_empty() && is_faster && !shown.iter().any(is_covered) {
            shown.push((trial, catches));
        }
    }
    let sentence = |(trial, catches): (&Trial, Vec<Catch>)| {
        let (whats, flags): (Vec<String>, Vec<String>) = catches
            .iter()
            .map(|catch| catch.describe(problem, &trial.candidate.layout, &trial.footprint))
            .unzip();
        let (name, faster) = (
            name(&trial.candidate),
            factor(best_s / standings.time(trial)),
        );
        format!(
            "{name} would be {faster}x faster still, but it {}. To allow it, add {}.",
            listed(whats, 5),
            flags.join(" ")
        )
    };
    shown
        .into_iter()
        .take(MOST_MENTIONED)
        .map(sentence)
        .collect()
}

/// What a copy in another layout would give each workload that the best serves poorly.
fn second_copies(standings: &Standings, best: &Trial) -> Option<String> {
    let problem = standings.problem;
    let copy = |workload: usize| {
        let others = standings
            .allowed()
            .into_iter()
            .chain([&standings.trials[0]]);
        let others = others.filter_map(|trial| {
            Some((
                trial,
                trial
                    .figure(workload)
                    .filter(|figure| !figure.is_over)?
                    .seconds,
            ))
        });
        let (trial, seconds) = others.min_by(|a, b| a.1.total_cmp(&b.1))?;
        let (read, gain) = (
            &problem.reads[workload],
            best.figure(workload)?.seconds / seconds,
        );
        let (words, each) = (
            purpose::in_words(problem, read),
            units::duration(seconds / read.job.steps.len() as f64),
        );
        (gain > WORTH_A_COPY && !read.job.op.writes()).then(|| {
            format!(
                "in {} would read {words} in about {each}, {}x faster",
                trial.candidate.layout,
                factor(gain)
            )
        })
    };
    let copies: Vec<String> = (0..problem.reads.len())
        .filter_map(copy)
        .take(MOST_MENTIONED)
        .collect();
    (problem.reads.len() > 1 && !copies.is_empty() && !problem.is_for_cost()).then(|| {
        format!(
            "No one layout is best for all reads. A second copy {}.",
            copies.join("; one ")
        )
    })
}

fn remarks(standings: &Standings, best: &Trial) -> Vec<String> {
    let (problem, layout) = (standings.problem, &best.candidate.layout);
    let of_best = |catch: Catch| catch.describe(problem, layout, &best.footprint).0;
    let mut all = Vec::new();
    if !best.is_current {
        let turns_dense =
            layout.encoding == Encoding::Dense && problem.array.encoding() != Encoding::Dense;
        all.extend(adds_plugin(problem, layout).then(|| {
            format!(
                "With {}, the file {}.",
                layout.codec,
                of_best(Catch::Plugin)
            )
        }));
        all.extend(turns_dense.then(|| format!("This {}.", of_best(Catch::Dense))));
    }
    if problem.follows.is_some() {
        return all;
    }
    if standings.catches(best).contains(&Catch::Size) {
        let limit = units::size(standings.limits.size);
        all.push(format!(
            "For so large a gain, it goes over the default size limit of {limit}. --max-size sets a firm one."
        ));
    }
    if let Some(reason) = warning(problem, layout, best.footprint).filter(|_| !best.is_current) {
        let other = standings
            .allowed()
            .into_iter()
            .find(|trial| !standings.is_warned_of(trial));
        let trade = other.map_or("No layout without a warning came close".into(), |other| {
            let (layout, slower) = (&other.candidate.layout, standings.time(other) / standings.time(best));
            if slower > WORTH_NO_WARNING {
                format!("The best layout without a warning, {layout}, took {}x as long", factor(slower))
            } else {
                format!("{layout} has no warning and came close, but a larger --budget is needed to confirm it")
            }
        });
        all.push(format!("`inspect` will warn that {reason}. {trade}."));
    }
    all.extend(held_back(standings, best));
    all.extend(second_copies(standings, best));
    all.extend(emit::page_buffer(problem, &best.candidate));
    // Other readers take the default blocks as well as any, or say so in the table.
    let reads_in_blocks =
        problem.reader(layout.format).uses_dask(None) || best.candidate.read_chunks.is_some();
    all.extend(reads_in_blocks.then(|| emit::how_to_read(problem, &best.candidate)));
    all
}

fn estimates(problem: &Problem, trial: &Trial) -> Vec<Estimate> {
    let estimate = |workload: usize| {
        let figure = trial.figure(workload).filter(|figure| figure.is_estimate)?;
        Some(Estimate {
            array: problem.array.record.array.clone(),
            layout: trial.candidate.layout.saved(),
            workload: problem.reads[workload].workload.to_string(),
            written_whole: figure.is_written_whole,
            parts: figure.parts.clone(),
            seconds: figure.seconds,
            error: figure.error_of_estimate.exp_m1(),
        })
    };
    (0..problem.reads.len()).filter_map(estimate).collect()
}

impl Finding {
    pub(super) fn new(standings: &Standings, best: &Trial) -> Self {
        let (problem, baseline) = (standings.problem, &standings.trials[0]);
        let (format, link) = (best.candidate.layout.format, problem.case.link.as_ref());
        let link = link
            .map(|link| format!(", simulated {link} link"))
            .unwrap_or_default();
        let others = if best.is_baseline {
            Vec::new()
        } else {
            estimates(problem, best)
        };
        Self {
            array: problem.array.record.array.clone(),
            old: baseline.candidate.clone(),
            new: best.candidate.clone(),
            has_current: baseline.is_current,
            is_kept: best.is_current,
            must_change: !standings.baseline_may_stay(),
            footprints: [baseline.footprint, best.footprint],
            is_size_known: best.is_written_whole() && problem.growth <= 1.0,
            timings: promise::timings(problem, baseline, best),
            estimates: [estimates(problem, baseline), others].concat(),
            remarks: remarks(standings, best),
            setting: format!("{} reader{link}", problem.reader(format)),
            command: emit::apply_command(problem, format),
            code: emit::code_for(problem, &best.candidate, best.is_current),
            measured: standings.trials.len(),
        }
    }

    /// Why there is nothing to recommend.
    pub(super) fn none(standings: &Standings, was_cut_short: bool) -> Error {
        let (problem, trials) = (standings.problem, standings.trials);
        if was_cut_short
            || trials.len() == 1
            || trials[1..]
                .iter()
                .any(|trial| standings.catches(trial).is_empty())
        {
            let budget = units::duration(problem.budget_s);
            return Error::invalid(format!(
                "no layout within the limits could be timed in {budget}"
            ))
            .with_fix("raise --budget or --max-scratch, or give smaller --workloads");
        }
        let tried: Vec<_> = trials[1..]
            .iter()
            .map(|trial| (&trial.candidate.layout, trial.footprint))
            .collect();
        standings.limits.explain(problem, &tried)
    }
}
