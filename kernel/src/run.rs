//! Measuring a grid: plan, write, measure, record.

use chunkbench_model::axis::Base;
use chunkbench_model::record::Status;
use serde_json::{Value, json};

use crate::schedule::{Policy, Rounds};
use crate::session::{self, Session};
use crate::spec::SETTINGS;
use crate::subject::Subject;
use crate::{Error, ErrorKind, Event, Report, Result, Spec, host, plan};
use chunkbench_model::layout::Encoding;

/// Plans a spec's grid, and hands the session to `then`.
fn planned<T>(spec: &Spec, on_event: &mut dyn FnMut(Event), then: impl FnOnce(Session) -> Result<T>) -> Result<T> {
    if let Some(setting) =
        SETTINGS.iter().find(|setting| setting.section == "Tuning" && !spec.given(setting.name).is_empty())
    {
        return Err(Error::invalid(format!("--{} is a setting of `tune`", setting.name))
            .with_fix("leave it out, or use `chunkbench tune`"));
    }
    let workspace = session::workspace(spec)?;
    let mut subject = Subject::open(spec, &workspace)?;
    let workloads = plan::workloads(spec, &subject)?;
    subject.sample(spec, &workloads, plan::encodings(spec, &subject).contains(&Encoding::Dense))?;
    let mut session = Session::new(spec, &subject, workspace, on_event)?;
    let choices = plan::grid(spec, &subject, &session.workspace, &mut session.report.0.notes)?;
    plan::fill(&mut session, &choices, &workloads)?;
    session.record_settings();
    then(session)
}

fn policy(session: &Session) -> Policy {
    match (session.spec.quick, session.spec.repeats) {
        (true, _) => Policy::Exactly(1),
        (_, Some(rounds)) => Policy::Exactly(rounds),
        _ if session.report.0.baseline.is_empty() => Policy::Rank,
        _ => Policy::Gate,
    }
}

/// The copies to write, in batches that fit in `--max-scratch`. Each holds the baseline.
fn batches(session: &mut Session) -> Result<Vec<Vec<usize>>> {
    let (live, cases) = (session.live(), &session.report.0.cases);
    let base = session.report.0.baseline.parse::<Base>().ok().filter(|base| base.axis.is_layout());
    let first =
        live.iter().map(|&case| &cases[case]).find(|case| case.current).or(live.first().map(|&case| &cases[case]));
    let is_baseline = |case: usize| {
        base.as_ref()
            .map_or(first.is_some_and(|first| first.layout == cases[case].layout), |base| base.holds(&cases[case]))
    };
    let always: Vec<usize> =
        live.iter().filter(|&&case| is_baseline(case)).map(|&case| session.setup(case).copy).collect();
    let mut copies: Vec<usize> = live.iter().map(|&case| session.setup(case).copy).collect();
    copies.dedup();
    let sizes = copies.into_iter().map(|copy| Ok((copy, session.estimate(copy)?.bytes))).collect::<Result<Vec<_>>>()?;
    plan::batches(&sizes, &|copy| always.contains(&copy), session.spec.max_scratch.unwrap_or(u64::MAX))
}

fn measure(session: &mut Session) -> Result<()> {
    // Room is checked before the readers start, which may take minutes. They then drop some layouts.
    for batch in batches(session)? {
        session.check_room(&batch)?;
    }
    session.admit(&session.live())?;
    session.require_a_case()?;
    session.claim_stores()?;
    session.emit(Event::Preparing("computing the right answers"));
    session.find_answers(&session.live())?;
    session.require_a_case()?;
    session.dismiss_idle_readers();

    let batches = batches(session)?;
    if batches.len() > 1 {
        session.note(format!(
            "the layouts ran in {} batches to fit --max-scratch, so only the baseline took turns with all of them",
            batches.len()
        ));
    }
    for (number, batch) in batches.iter().enumerate() {
        for (place, &copy) in batch.iter().enumerate() {
            let doing = format!("writing layout {} of {}: {}", place + 1, batch.len(), session.layout_name(copy));
            session.emit(Event::Preparing(&doing));
            match session.write(copy, None) {
                Err(error) if number > 0 && error.kind() != ErrorKind::Interrupted => session.fail_copy(copy, &error),
                outcome => drop(outcome?),
            }
        }
        if let Some(cores) = (number == 0 && !session.spec.quick).then(host::busy_cores).flatten() {
            session.note(format!(
                "the machine was busy: other programs used {cores:.1} of {} cores; run it again when it is idle",
                host::cores()
            ));
        }
        let cases: Vec<usize> =
            session.live().into_iter().filter(|&case| batch.contains(&session.setup(case).copy)).collect();
        let policy = policy(session);
        Rounds::new(session).measure(&cases, policy)?;
        let next = batches.get(number + 1);
        for &copy in batch.iter().filter(|copy| next.is_some_and(|next| !next.contains(copy))) {
            session.remove(copy)?;
        }
    }
    Ok(())
}

/// Writes each layout of a spec's grid, times each workload on it, and checks every answer.
///
/// An error means that nothing was measured. Cases that fail later are in the report, with why.
/// Scratch data is removed however the run ends.
pub fn run(spec: &Spec, mut on_event: impl FnMut(Event)) -> Result<Report> {
    planned(spec, &mut on_event, |mut session| {
        let outcome = measure(&mut session);
        session.finish(outcome)
    })
}

/// The grid that [`run`] would measure and its expected size, as JSON. It writes nothing.
pub fn dry_run(spec: &Spec) -> Result<Value> {
    planned(spec, &mut |_| {}, |mut session| {
        // Without its Python, a reader's cases are listed as if it could run them all.
        for case in session.live() {
            let _ = session.admit(&[case]);
        }
        session.require_a_case()?;
        let batches = batches(&mut session)?;
        let (mut cases, mut layouts, mut bytes, mut seen) = (Vec::new(), Vec::new(), 0u64, None);
        for index in 0..session.report.0.cases.len() {
            let (case, copy) = (session.report.0.cases[index].clone(), session.setup(index).copy);
            if case.status == Status::Ok && seen.replace(copy) != Some(copy) {
                let estimate = session.estimate(copy)?;
                bytes = bytes.saturating_add(estimate.bytes);
                let mut layout = json!(case.layout);
                (layout["store"], layout["role"]) = (case.store.as_str().into(), case.role().into());
                (layout["expected_bytes"], layout["expected_objects"]) =
                    (estimate.bytes.into(), estimate.objects.into());
                layouts.push(layout);
            }
            let axes =
                chunkbench_model::axis::Axis::all().map(|axis| (axis.name().replace('-', "_"), axis.of(&case).into()));
            let state = [("status", case.status.name()), ("reason", &case.reason), ("role", case.role())];
            cases.push(
                axes.chain(state.map(|(name, value)| (name.to_owned(), value.into())))
                    .collect::<serde_json::Map<_, _>>(),
            );
        }
        let (rounds, exact) = policy(&session).planned_rounds();
        let turns: u64 = session
            .live()
            .iter()
            .map(|&case| batches.iter().filter(|batch| batch.contains(&session.setup(case).copy)).count() as u64)
            .sum();
        let run = &session.report.0;
        Ok(json!({
            "result_rows": turns * rounds + (cases.len() - session.live().len()) as u64,
            "result_rows_exact": exact,
            "rounds": rounds,
            "expected_bytes": bytes,
            "batches": batches.len(),
            "data": run.data,
            "notes": run.notes,
            "layouts": layouts,
            "cases": cases,
        }))
    })
}
