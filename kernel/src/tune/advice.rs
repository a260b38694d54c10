//! The answer: what to use, what it gains, what it costs, and what came close.

use chunkbench_report::rank::{self, Entry, MARGIN, Ranking};
use chunkbench_report::record::Advice;
use chunkbench_report::stats::Ratio;
use chunkbench_report::summary;
use chunkbench_report::units;

use super::limits::Limits;
use super::model::Footprint;
use super::trial::Trial;
use super::{Problem, emit};
use crate::Result;
use crate::session::Session;

/// A trial's entry in the ranking of a workload, or else in the overall one.
fn entry<'r>(rankings: &'r [Ranking<'r>], trial: &Trial, workload: Option<&str>) -> Option<&'r Entry<'r>> {
    let fitting = rankings
        .iter()
        .rev()
        .filter(|ranking| workload.is_none() || ranking.workload.is_some_and(|name| Some(name) == workload));
    fitting.flat_map(|ranking| &ranking.entries).find(|entry| trial.cases.contains(&entry.cases[0].index))
}

fn name(trial: &Trial) -> String {
    let blocks = trial.candidate.read_chunks.as_ref().map(|blocks| format!(", read in blocks of {blocks}"));
    format!("{}{}", trial.candidate.layout, blocks.unwrap_or_default())
}

fn cost(problem: &Problem, trial: &Trial) -> String {
    let Footprint { bytes, objects, .. } = trial.footprint;
    let about = if trial.is_complete() && problem.growth <= 1.0 { "" } else { "about " };
    let plural = if objects == 1 { "" } else { "s" };
    format!(
        "{about}{} in {} object{plural}, written in {about}{}",
        units::size(bytes),
        units::count(objects),
        units::duration(trial.write_s)
    )
}

/// Chooses among the finalists, of which the first is the baseline, and records the advice.
pub(super) fn give(
    problem: &Problem,
    session: &mut Session,
    limits: &Limits,
    trials: &[Trial],
    finalists: &[usize],
    priced: usize,
) -> Result<()> {
    let workloads: Vec<String> = problem.jobs.iter().map(|(workload, ..)| workload.to_string()).collect();
    let runs = [session.report.0.clone()];
    let (rankings, spec, baseline) = (rank::rank(&runs), problem.spec, &trials[0]);
    let speedup =
        |trial, over, workload| entry(&rankings, over, workload)?.ratio_to(entry(&rankings, trial, workload)?);
    let mut ranked: Vec<(&Trial, f64)> =
        finalists.iter().filter_map(|&at| Some((&trials[at], entry(&rankings, &trials[at], None)?.time))).collect();
    ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
    if ranked.is_empty() {
        return Ok(());
    }

    // Default limits are for what we propose. INPUT itself needs to meet only those that were given.
    let given = Limits {
        objects: spec.max_objects.unwrap_or(u64::MAX),
        size: spec.max_size.unwrap_or(u64::MAX),
        memory: spec.max_memory.unwrap_or(u64::MAX),
    };
    let may_stay = emit::is_asked_for(problem, &baseline.candidate.layout)
        && if baseline.current { given } else { *limits }.allow(&baseline.footprint);
    let is_allowed =
        |trial: &Trial| if std::ptr::eq(trial, baseline) { may_stay } else { limits.allow(&trial.footprint) };
    let Some(&(fastest, _)) = ranked.iter().find(|(trial, _)| is_allowed(trial)) else {
        session.forget_samples();
        return Err(limits.explain(&trials.iter().map(|trial| trial.footprint).collect::<Vec<_>>()));
    };
    let is_clear = |gain: Ratio| gain.interval.is_some_and(|(low, _)| low > MARGIN);
    let keep = may_stay
        && entry(&rankings, baseline, None).is_some()
        && !speedup(fastest, baseline, None).is_some_and(is_clear);
    let best = if keep { baseline } else { fastest };

    let yardstick = if baseline.current { "the current layout" } else { "the writer's default" };
    let link = problem.setup.link.as_ref().map(|link| format!(" over a simulated {link} link")).unwrap_or_default();
    let setting = format!("with the {} reader{link}", problem.reader(best.candidate.layout.format));
    let mut lines = vec![match (keep, best.current) {
        (true, _) => format!("Keep {yardstick}, {}: nothing was clearly faster {setting}.", name(best)),
        (false, true) => format!("Keep the current layout, but read it in other blocks: {}.", name(best)),
        (false, false) => format!("Recommended: {}.", name(best)),
    }];
    if !keep {
        lines.push(format!("Its speed {setting}, against {yardstick} ({}):", name(baseline)));
        for workload in workloads.iter().map(|name| Some(name.as_str())).chain((workloads.len() > 1).then_some(None)) {
            let Some((gain, (new, old))) = speedup(best, baseline, workload)
                .zip(entry(&rankings, best, workload).zip(entry(&rankings, baseline, workload)))
            else {
                continue;
            };
            let scaled = [new, old]
                .iter()
                .flat_map(|entry| &entry.cases)
                .any(|at| at.case.basis == chunkbench_report::record::Basis::Scaled);
            let (times, mark) =
                ([old, new].map(|entry| units::duration(entry.time)), if scaled { ", scaled from a part" } else { "" });
            lines.push(format!(
                "- {}: {}, from {} to {}{mark}",
                workload.unwrap_or("overall"),
                summary::ratio(gain),
                times[0],
                times[1]
            ));
        }
        if !may_stay {
            lines.push(format!(
                "That layout is outside the limits or the flags that apply, so {yardstick} was no option."
            ));
        }
    }
    let before = if best.candidate.layout == baseline.candidate.layout {
        String::new()
    } else {
        format!("; {yardstick} takes {}", cost(problem, baseline))
    };
    lines.push(format!("It takes {}{before}.", cost(problem, best)));

    let others: Vec<&Trial> = ranked
        .iter()
        .map(|&(trial, _)| trial)
        .filter(|&trial| !std::ptr::eq(trial, best) && !std::ptr::eq(trial, baseline))
        .collect();
    lines.extend((!others.is_empty()).then(|| "Runners-up, with their speed against that:".to_owned()));
    for trial in others {
        let over =
            if is_allowed(trial) { String::new() } else { format!("; over --max-size {}", units::size(limits.size)) };
        let speed = speedup(trial, best, None).map(summary::ratio).unwrap_or_default();
        lines.push(format!("- {}: {speed}; {}{over}", name(trial), cost(problem, trial)));
    }
    let (priced, spent) = (units::count(priced as u64), units::duration(problem.spent_s()));
    lines.push(format!("Of {priced} candidates, {} were measured, in {spent}.", trials.len()));

    let target = emit::target(problem, best.candidate.layout.format);
    let rewrite = !best.current || spec.emit.is_some();
    let code = emit::code(problem, &best.candidate, rewrite).unwrap_or_else(|error| {
        lines.push(format!("There is no {target} code for it: {}.", error.one_line()));
        String::new()
    });
    let run = &mut session.report.0;
    best.cases.iter().for_each(|&case| run.cases[case].recommended = true);
    run.advice = Some(Advice { summary: lines, target: target.to_string(), code });
    Ok(())
}
