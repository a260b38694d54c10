//! The search: waves of candidates that the measurements so far make promising, then successive
//! halving among the best, then the finalists on fresh rounds.

use chunkbench_model::layout::Layout;
use chunkbench_model::record::Phase;
use chunkbench_model::units::{self, MIB};
use chunkbench_report::stats::median;

use super::limits::Limits;
use super::model::{Footprint, Model};
use super::partial_workload::Allowance;
use super::probe::StorePrices;
use super::problem::Problem;
use super::space::Candidate;
use super::timed_candidate::TimedCandidate;
use super::{advice, candidates, space};
use crate::measure::{Event, Rounds, Session};
use crate::workspace::Workspace;
use crate::{Error, Result, plan};

/// Candidates that are written and timed together.
const WAVE: usize = 4;
/// How many are tried, if the time allows: at least, however unpromising they look, and at most.
const LEAST_TRIED: usize = 16;
const MOST_TRIED: usize = 60;
/// How many go on to the halving.
const KEPT: usize = 8;
const FINALISTS: usize = 3;
/// As many as tiers need for five entries: the finalists, the baseline, and one that is over the size limit.
const LEAST_ROUNDS: u64 = 9;
const MOST_ROUNDS: u64 = 20;
/// How much faster than predicted a candidate that is like none measured is hoped to be, as a logarithm.
const CURIOSITY: f64 = 0.5;

/// The limits, and the candidates that they may allow. Those over the size limit stay, as runners-up.
pub(super) fn prepare(
    problem: &Problem,
    model: &Model,
    workspace: &Workspace,
) -> Result<(Limits, Vec<(Candidate, f64)>)> {
    let limits = Limits::new(problem, model);
    let mut pool = workspace.pool.install(|| candidates::pool(problem, model, &limits))?;
    let footprints: Vec<Footprint> =
        pool.iter().map(|(candidate, _)| model.footprint(candidate, model.codec(&candidate.layout)[0])).collect();
    // A probe may be off by a little, so a size just over the limit gets its measurement.
    if !footprints
        .iter()
        .any(|footprint| limits.allow(&Footprint { bytes: footprint.bytes - footprint.bytes / 5, ..*footprint }))
    {
        return Err(limits.explain(&footprints));
    }
    pool.retain(|(_, time)| time.is_finite());
    Ok((limits, pool))
}

struct Search<'s, 'a> {
    problem: &'s Problem<'s>,
    model: &'s Model<'s>,
    session: &'s mut Session<'a>,
    limits: Limits,
    pool: Vec<(Candidate, f64)>,
    /// The baseline comes first.
    tried: Vec<TimedCandidate>,
}

/// From 1 for equal candidates down to 0: how much one's measurement says about the other.
fn likeness(model: &Model, a: &Candidate, b: &Candidate) -> f64 {
    let (x, y) = (&a.layout, &b.layout);
    let doublings = |a: u64, b: u64| (a as f64 / b as f64).log2().powi(2);
    let lengths = x.chunks.iter().flatten().zip(y.chunks.iter().flatten()).map(|(&a, &b)| doublings(a, b));
    let differences = [
        (x.format != y.format, 2.0),
        (x.encoding != y.encoding, 4.0),
        (x.codec != y.codec, 1.0),
        (x.shards.is_some() != y.shards.is_some(), 1.0),
        (a.read_chunks.is_some() != b.read_chunks.is_some(), 0.7),
    ];
    let distance = doublings(model.chunk_bytes(x), model.chunk_bytes(y)) / 8.0 + lengths.sum::<f64>() / 24.0;
    (-distance - differences.iter().filter(|(differs, _)| *differs).map(|(_, weight)| weight).sum::<f64>()).exp()
}

impl Search<'_, '_> {
    fn time(&self, timed: usize) -> Option<f64> {
        self.tried[timed].measured(self.problem, self.session)
    }

    /// The measured candidates that pass a test, fastest first.
    fn fastest(&self, among: impl Fn(&TimedCandidate) -> bool) -> Vec<usize> {
        let mut times: Vec<(usize, f64)> = (0..self.tried.len())
            .filter(|&timed| among(&self.tried[timed]))
            .filter_map(|timed| Some((timed, self.time(timed)?)))
            .collect();
        times.sort_by(|a, b| a.1.total_cmp(&b.1));
        times.into_iter().map(|(timed, _)| timed).collect()
    }

    fn allowed(&self) -> Vec<usize> {
        self.fastest(|timed| self.limits.allow(&timed.footprint))
    }

    /// The most promising candidate left that is within the size limit, or else over it, and the
    /// time that is hoped for. Each prediction is corrected by the errors for similar candidates.
    fn next(&self, oversized: bool) -> Option<(usize, f64)> {
        let errors: Vec<(&TimedCandidate, Option<f64>)> = (0..self.tried.len())
            .map(|at| (&self.tried[at], self.time(at).map(|time| time - self.tried[at].predicted)))
            .collect();
        let usual = median(errors.iter().filter_map(|(_, error)| *error)).unwrap_or(0.0);
        let hope = |(place, (candidate, predicted)): (usize, &(Candidate, f64))| {
            let (mut seen, mut time, mut size) = (0.0, (0.05 * usual, 0.05), (0.0, 0.05));
            for (timed, error) in &errors {
                let weight = likeness(self.model, candidate, &timed.candidate);
                seen += weight;
                time = error.map_or(time, |error| (time.0 + weight * weight * error, time.1 + weight * weight));
                if timed.candidate.layout.codec == candidate.layout.codec {
                    size = (
                        size.0 + weight * (timed.share / self.model.codec(&timed.candidate.layout)[0]).ln(),
                        size.1 + weight,
                    );
                }
            }
            // The less is known about its codec, the more its size gets the benefit of the doubt.
            let share = self.model.codec(&candidate.layout)[0] * (size.0 / size.1).exp();
            let doubt = if candidate.layout.codec.is_none() { 1.0 } else { 1.0 - 0.01 / size.1 };
            (self.limits.allow(&self.model.footprint(candidate, share * doubt)) != oversized).then_some((
                place,
                predicted + time.0 / time.1 - if oversized { 0.0 } else { CURIOSITY / (1.0 + 2.0 * seen) },
            ))
        };
        self.pool.iter().enumerate().filter_map(hope).min_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn screening_allowance(&self) -> Allowance {
        let budget = self.problem.budget_s.min(120.0);
        Allowance { bytes: budget * MIB as f64, chunks: (budget * 100.0).max(200.0), seconds: budget / 1000.0 }
    }

    /// Writes a candidate for screening. If its reader refuses it, all with its format, encoding, codec and sharding are dropped.
    fn enter(&mut self, candidate: Candidate, predicted: f64, current: bool, strict: bool) -> Result<bool> {
        self.pool.retain(|(other, _)| *other != candidate);
        let (mut timed, allowance) =
            (TimedCandidate::new(self.model, candidate, predicted, current), self.screening_allowance());
        let room = self.problem.scratch as f64 / (KEPT + WAVE + 2) as f64;
        let ready = timed.prepare(self.problem, self.model, self.session, allowance, room, strict)?;
        if ready {
            self.tried.push(timed);
        } else if !timed.cases.is_empty() {
            let kind =
                |layout: &Layout| (layout.format, layout.encoding, layout.codec.clone(), layout.shards.is_some());
            self.pool.retain(|(other, _)| kind(&other.layout) != kind(&timed.candidate.layout));
        }
        Ok(ready)
    }

    fn rounds(&mut self, tried: &[usize], phase: Option<Phase>, rounds: u64) -> Result<()> {
        let cases: Vec<usize> = tried.iter().flat_map(|&timed| self.tried[timed].live(self.session)).collect();
        Rounds::new(self.session).exactly(&cases, phase, rounds)
    }

    fn round_s(&self, tried: &[usize]) -> f64 {
        tried.iter().map(|&timed| self.tried[timed].round_s(self.session)).sum()
    }

    fn remove_all_but(&mut self, kept: &[usize]) -> Result<()> {
        let others = self.tried.iter_mut().enumerate().filter(|(place, _)| !kept.contains(place));
        others.into_iter().try_for_each(|(_, timed)| timed.remove(self.session))
    }

    /// The time that must be left for the finalists.
    fn reserve_s(&self) -> f64 {
        let best: Vec<usize> = self.allowed().into_iter().take(FINALISTS).chain([0]).collect();
        let least = self.round_s(&best) * (LEAST_ROUNDS + 1) as f64 * 1.1;
        least.clamp(0.45 * self.problem.budget_s, 0.85 * self.problem.budget_s)
    }

    fn explore(&mut self) -> Result<()> {
        let (mut fresh, mut wave_s, mut larger_tried) = (vec![0], 0.0, false);
        loop {
            let (start, best) = (self.problem.spent_s(), self.allowed().first().and_then(|&best| self.time(best)));
            let late = |this: &Self| this.problem.spent_s() + wave_s / 2.0 > this.problem.budget_s - this.reserve_s();
            while fresh.len() < WAVE && self.tried.len() < MOST_TRIED {
                // Whatever the time, something within the limits must be measured.
                let none_yet = self.tried[1..].iter().all(|timed| !self.limits.allow(&timed.footprint))
                    && self.tried.len() <= 3 * WAVE;
                let margin = if self.tried.len() < LEAST_TRIED { 1.0 } else { 0.05 };
                let within = self
                    .next(false)
                    .filter(|&(_, hope)| none_yet || (!late(self) && best.is_none_or(|best| hope < best + margin)));
                let larger = || {
                    self.next(true)
                        .filter(|&(_, time)| !larger_tried && !late(self) && best.is_some_and(|best| time < best - 0.2))
                };
                let Some((place, _)) = larger().inspect(|_| larger_tried = true).or(within) else { break };
                let (candidate, predicted) = self.pool[place].clone();
                let current = self.tried[0].current && candidate.layout == self.tried[0].candidate.layout;
                if self.enter(candidate, predicted, current, false)? {
                    fresh.push(self.tried.len() - 1);
                }
            }
            if fresh.is_empty() {
                return Ok(());
            }
            self.rounds(&fresh, None, 1)?;
            let rounds = (self.problem.budget_s / 40.0 / self.round_s(&fresh)) as u64;
            self.rounds(&std::mem::take(&mut fresh), Some(Phase::Screen), rounds.clamp(1, 4))?;
            wave_s = self.problem.spent_s() - start;
            let larger = self.fastest(|timed| !self.limits.allow(&timed.footprint)).into_iter().take(1);
            let kept: Vec<usize> = self.allowed().into_iter().take(KEPT).chain(larger).chain([0]).collect();
            self.remove_all_but(&kept)?;
        }
    }

    /// Notes where what was timed is not quite what the user has.
    fn qualify(&mut self) {
        let (problem, baseline) = (self.problem, &self.tried[0]);
        let current = problem.array.input.as_ref().filter(|_| baseline.current);
        let mut notes = current
            .map(|own| plan::stand_in_notes(&own.original.layout, &own.extras, &baseline.candidate.layout))
            .unwrap_or_default();
        let mut cases = self.session.record.run().cases.iter();
        if cases.any(|case| case.versions.get("fsspec_cache").is_some_and(|cache| cache == "none")) {
            notes.push(
                "h5py was timed with fsspec's cache_type=\"none\", since reading ahead would flatter a partly written \
                 file; `run` times it with fsspec's block cache"
                    .into(),
            );
        }
        for note in notes {
            self.session.record.note(note);
        }
    }

    /// The best few, after further rounds that each drop the slower ones.
    fn halve(&mut self) -> Result<Vec<usize>> {
        let mut left: Vec<usize> =
            self.allowed().into_iter().filter(|&timed| timed != 0 && self.tried[timed].is_written()).collect();
        while left.len() > FINALISTS {
            let spare = self.problem.budget_s
                - self.problem.spent_s()
                - self.round_s(&left[..=FINALISTS]) * (LEAST_ROUNDS + 1) as f64 * 1.2;
            let rounds = (spare.min(self.problem.budget_s / 25.0).max(0.0) / self.round_s(&left)) as u64;
            self.rounds(&left, Some(Phase::Screen), rounds.min(6))?;
            left = self
                .allowed()
                .into_iter()
                .filter(|timed| left.contains(timed))
                .take((left.len() * 2 / 3).max(FINALISTS))
                .collect();
        }
        Ok(left)
    }

    /// Times the baseline and the finalists on fresh rounds, on as much of the array as the time allows.
    fn confirm(&mut self, mut finalists: Vec<usize>) -> Result<Vec<usize>> {
        let best = finalists.first().and_then(|&best| self.time(best));
        let larger = self.fastest(|timed| {
            timed.is_written()
                && !self.limits.allow(&timed.footprint)
                && self.limits.allow_but_for_size(&timed.footprint)
        });
        finalists.extend(
            larger.into_iter().filter(|&timed| timed != 0 && self.time(timed) < best.map(|best| best - 0.1)).take(1),
        );
        finalists.insert(0, 0);
        let left_s = |this: &Self| this.problem.budget_s * 0.97 - this.problem.spent_s();
        while finalists.len() > 2 && self.round_s(&finalists) * LEAST_ROUNDS as f64 > left_s(self) {
            finalists.pop();
        }
        self.remove_all_but(&finalists)?;

        let screened = self.screening_allowance();
        let spare_s = left_s(self) - self.round_s(&finalists) * (LEAST_ROUNDS + 1) as f64;
        let (count, jobs) = (finalists.len() as f64, self.problem.jobs.len() as f64);
        let mut grown = Vec::new();
        for &place in &finalists {
            let error = self.time(place).map_or(1.0, |time| (time - self.tried[place].predicted).exp());
            let timed = &mut self.tried[place];
            // Writing and finding the answers get 40% of the spare time, and the rounds most of the rest.
            let bytes = 0.4 * spare_s / count / (timed.seconds_per_byte + 1e-9 * jobs);
            // A whole array is made in large slabs, which is much cheaper for each byte than a part was.
            let all_bytes = self.problem.bytes(timed.candidate.layout.encoding) as f64;
            let bytes = if all_bytes <= 2.0 * bytes { bytes.max(all_bytes) } else { bytes };
            let seconds = 0.45 * spare_s / count / jobs / (LEAST_ROUNDS + 2) as f64 / error;
            let allowance = Allowance { bytes, chunks: screened.chunks * bytes / screened.bytes * 4.0, seconds };
            if seconds > screened.seconds && (bytes > screened.bytes || timed.is_complete()) {
                timed.prepare(
                    self.problem,
                    self.model,
                    self.session,
                    allowance,
                    self.problem.scratch as f64 / (count + 1.0),
                    false,
                )?;
                grown.push(place);
            }
        }
        self.rounds(&grown, None, 1)?;
        let affordable = (left_s(self) / self.round_s(&finalists) / 1.1) as u64;
        let rounds = self.problem.spec.run.repeats.unwrap_or(affordable.clamp(LEAST_ROUNDS, MOST_ROUNDS));
        self.rounds(&finalists, Some(Phase::Confirm), if self.problem.spec.run.quick { 1 } else { rounds })?;
        Ok(finalists)
    }
}

pub(super) fn search(problem: &Problem, session: &mut Session) -> Result<()> {
    session.claim_stores()?;
    session.emit(Event::Preparing("pricing layouts"));
    let prices = session.layouts.stores[0]
        .scratch()
        .map_or(Ok(StorePrices::assumed(problem)), |(store, prefix)| StorePrices::measure(problem, store, prefix))?;
    let model = &Model::new(problem, prices)?;
    let (limits, pool) = prepare(problem, model, &session.layouts.workspace)?;
    let mut search = Search { problem, model, session, limits, pool, tried: Vec::new() };
    let priced = search.pool.len();

    let baselines = space::baselines(problem);
    for (place, baseline) in baselines.iter().enumerate() {
        let current = place + 1 < baselines.len();
        if search.tried.is_empty()
            && search.enter(baseline.clone(), model.overall(baseline, 48), current, true)?
            && current
        {
            // The layout may be fine, and only want other read chunks.
            let others = candidates::with_read_chunks(problem, model, &limits, &baseline.layout).into_iter();
            let others: Vec<_> = others
                .filter(|(other, time)| {
                    time.is_finite() && other != baseline && search.pool.iter().all(|(known, _)| known != other)
                })
                .collect();
            search.pool.extend(others);
        }
    }
    if search.tried.is_empty() {
        search.session.record.require_a_case()?;
        return Err(Error::invalid(format!(
            "even a few chunks of the baseline, {}, do not fit in {} of scratch",
            baselines[0].layout,
            units::size(problem.scratch)
        ))
        .with_fix("raise --max-scratch"));
    }
    if problem
        .formats
        .iter()
        .any(|&format| problem.reader(format) != problem.reader(search.tried[0].candidate.layout.format))
    {
        // Each format has its own reader, and they must still share one ranking.
        search.session.record.run_mut().baseline =
            format!("reader={}", problem.reader(search.tried[0].candidate.layout.format));
    }

    search.explore()?;
    search.qualify();
    let finalists = search.halve()?;
    let finalists = search.confirm(finalists)?;
    advice::give(problem, search.session, &limits, &search.tried, &finalists, priced)
}
