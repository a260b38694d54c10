//! The answer: what to use, what it gains, what it costs, and what came close.

use chunkbench_model::record::Basis;
use chunkbench_model::units;
use chunkbench_report::rank::{self, Entry, MARGIN, Ranking};
use chunkbench_report::stats::Ratio;
use chunkbench_report::summary;

use super::limits::Limits;
use super::model::Footprint;
use super::problem::Problem;
use super::timed_candidate::TimedCandidate;
use super::{emit, space};
use crate::Result;
use crate::measure::Session;

/// A workload at under this share of its speed is worth a word, and worth avoiding.
const LOSS: f64 = 2.0 / 3.0;

/// The finalists' times.
struct Standings<'r> {
    rankings: Vec<Ranking<'r>>,
    workloads: Vec<String>,
    baseline: &'r TimedCandidate,
}

impl<'r> Standings<'r> {
    /// A candidate's entry in the ranking of a workload, or else in the overall one.
    fn entry(&self, timed: &TimedCandidate, workload: Option<&str>) -> Option<&Entry<'r>> {
        let fitting = self.rankings.iter().rev().filter(|ranking| workload.is_none() || ranking.workload == workload);
        fitting.flat_map(|ranking| &ranking.entries).find(|entry| timed.cases.contains(&entry.cases[0].index))
    }

    fn speedup(&self, timed: &TimedCandidate, over: &TimedCandidate, workload: Option<&str>) -> Option<Ratio> {
        self.entry(over, workload)?.ratio_to(self.entry(timed, workload)?)
    }

    /// Each workload with a candidate's gain over the baseline.
    fn gains(&self, timed: &TimedCandidate) -> impl Iterator<Item = (&String, f64)> {
        self.workloads
            .iter()
            .filter_map(move |name| Some((name, self.speedup(timed, self.baseline, Some(name))?.value)))
    }

    /// A line for each workload and for all together, and one for each that loses much.
    fn against_baseline(&self, timed: &TimedCandidate) -> Vec<String> {
        let line = |workload: Option<&str>| {
            let (new, old) = (self.entry(timed, workload)?, self.entry(self.baseline, workload)?);
            let scaled = [new, old].iter().flat_map(|entry| &entry.cases).any(|at| at.case.basis == Basis::Scaled);
            let (gain, mark) = (summary::ratio(old.ratio_to(new)?), if scaled { ", scaled from a part" } else { "" });
            let [from, to] = [old, new].map(|entry| units::duration(entry.time));
            Some(format!("- {}: {gain}, from {from} to {to}{mark}", workload.unwrap_or("overall")))
        };
        let several = self.workloads.len() > 1;
        let workloads = self.workloads.iter().map(|name| Some(name.as_str())).chain(several.then_some(None));
        let losses = self.gains(timed).filter(|&(_, gain)| several && gain < LOSS).map(|(workload, gain)| {
            let slower = summary::factor(gain.recip());
            format!("It makes {workload} {slower}x slower. If that must stay fast, give it more weight, with @.")
        });
        workloads.filter_map(line).chain(losses).collect()
    }
}

fn name(timed: &TimedCandidate) -> String {
    let blocks = timed.candidate.read_chunks.as_ref().map(|blocks| format!(", read in blocks of {blocks}"));
    format!("{}{}", timed.candidate.layout, blocks.unwrap_or_default())
}

fn cost(problem: &Problem, timed: &TimedCandidate) -> String {
    let Footprint { bytes, objects, .. } = timed.footprint;
    let about = if timed.is_complete() && problem.growth <= 1.0 { "" } else { "about " };
    let plural = if objects == 1 { "" } else { "s" };
    format!(
        "{about}{} in {} object{plural}, written in {about}{}",
        units::size(bytes),
        units::count(objects),
        units::duration(timed.write_s)
    )
}

/// Of finalists that come fastest first, each with its time and its least gain on a workload: the
/// first, unless it loses much on a workload, and one that is as fast overall does not.
fn choose<T: Copy>(finalists: Vec<(T, f64, f64)>) -> Option<T> {
    let &(fastest, time, worst) = finalists.first()?;
    let safer = |&(_, other, its_worst): &(T, f64, f64)| other <= time * MARGIN && its_worst.min(1.0) * LOSS > worst;
    Some(finalists.into_iter().find(safer).map_or(fastest, |(finalist, ..)| finalist))
}

/// Chooses among the finalists, of which the first is the baseline, and records the advice.
pub(super) fn give(
    problem: &Problem,
    session: &mut Session,
    limits: &Limits,
    tried: &[TimedCandidate],
    finalists: &[usize],
    priced: usize,
) -> Result<()> {
    let workloads = problem.jobs.iter().map(|(workload, ..)| workload.to_string()).collect();
    let (runs, spec, baseline) = ([session.record.run().clone()], problem.spec, &tried[0]);
    let standings = Standings { rankings: rank::rank(&runs), workloads, baseline };
    let mut ranked: Vec<(&TimedCandidate, f64)> =
        finalists.iter().filter_map(|&at| Some((&tried[at], standings.entry(&tried[at], None)?.time))).collect();
    ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
    if ranked.is_empty() {
        return Ok(());
    }

    // Default limits are for what we propose. INPUT itself needs to meet only those that were given.
    let given = Limits {
        objects: spec.tuning.max_objects.unwrap_or(u64::MAX),
        size: spec.tuning.max_size.unwrap_or(u64::MAX),
        memory: spec.tuning.max_memory.unwrap_or(u64::MAX),
    };
    let may_stay = space::is_asked_for(problem, &baseline.candidate.layout)
        && if baseline.current { given } else { *limits }.allow(&baseline.footprint);
    let is_allowed =
        |timed: &TimedCandidate| if std::ptr::eq(timed, baseline) { may_stay } else { limits.allow(&timed.footprint) };
    let worst = |timed| standings.gains(timed).map(|(_, gain)| gain).fold(f64::INFINITY, f64::min);
    let allowed = ranked.iter().filter(|(timed, _)| is_allowed(timed));
    let Some(fastest) = choose(allowed.map(|&(timed, time)| (timed, time, worst(timed))).collect()) else {
        session.record.forget_samples();
        return Err(limits.explain(&tried.iter().map(|timed| timed.footprint).collect::<Vec<_>>()));
    };
    let is_clear = |gain: Ratio| gain.interval.is_some_and(|(low, _)| low > MARGIN);
    let keep = may_stay
        && standings.entry(baseline, None).is_some()
        && !standings.speedup(fastest, baseline, None).is_some_and(is_clear);
    let best = if keep { baseline } else { fastest };

    let yardstick = if baseline.current { "the current layout" } else { "the writer's default" };
    let link = problem.case.link.as_ref().map(|link| format!(" over a simulated {link} link")).unwrap_or_default();
    let setting = format!("with the {} reader{link}", problem.reader(best.candidate.layout.format));
    let mut lines = vec![match (keep, best.current) {
        (true, _) => format!("Keep {yardstick}, {}: nothing was clearly faster {setting}.", name(best)),
        (false, true) => format!("Keep the current layout, but read it in other blocks: {}.", name(best)),
        (false, false) => format!("Recommended: {}.", name(best)),
    }];
    if !keep {
        lines.push(format!("Its speed {setting}, against {yardstick} ({}):", name(baseline)));
        lines.extend(standings.against_baseline(best));
        if !may_stay {
            lines.push(format!("Keeping {yardstick} was no option: it is outside the limits or the flags that apply."));
        }
    }
    let before = if best.candidate.layout == baseline.candidate.layout {
        String::new()
    } else {
        format!("; {yardstick} takes {}", cost(problem, baseline))
    };
    lines.push(format!("It takes {}{before}.", cost(problem, best)));

    let others: Vec<&TimedCandidate> = ranked
        .iter()
        .map(|&(timed, _)| timed)
        .filter(|&timed| !std::ptr::eq(timed, best) && !std::ptr::eq(timed, baseline))
        .collect();
    lines.extend((!others.is_empty()).then(|| "Runners-up, with their speed against that:".to_owned()));
    for timed in others {
        let over =
            if is_allowed(timed) { String::new() } else { format!("; over --max-size {}", units::size(limits.size)) };
        let speed = standings.speedup(timed, best, None).map(summary::ratio).unwrap_or_default();
        lines.push(format!("- {}: {speed}; {}{over}", name(timed), cost(problem, timed)));
    }
    let (priced, spent) = (units::count(priced as u64), units::duration(problem.spent_s()));
    lines.push(format!("Of {priced} candidates, {} were measured, in {spent}.", tried.len()));

    let advice = emit::advice(problem, &best.candidate, best.current, lines);
    let run = session.record.run_mut();
    best.cases.iter().for_each(|&case| run.cases[case].recommended = true);
    run.advice = Some(advice);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::choose;

    #[test]
    fn a_tie_goes_to_the_layout_that_loses_on_no_workload() {
        assert_eq!(
            choose(vec![("columns", 1.0, 0.04), ("slightly better", 1.01, 0.05), ("rows", 1.02, 1.1)]),
            Some("rows")
        );
        assert_eq!(choose(vec![("columns", 1.0, 0.04), ("rows", 1.1, 1.1)]), Some("columns"));
        assert_eq!(choose(vec![("columns", 1.0, 0.9), ("rows", 1.01, 5.0)]), Some("columns"));
    }
}
