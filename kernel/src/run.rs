//! `run`: measures a grid, which is every combination of the given layouts, stores, readers and
//! workloads.
//!
//! A **spec** holds the settings of one command, from its flags and its config file. A **case** is
//! a layout with a store, a reader and a workload. A **plan** lists the layouts and the cases to
//! measure. A **session** carries a plan out. A **round** times every case once.

use chunkbench_model::axis::Axis;
use chunkbench_model::layout::Encoding;
use chunkbench_model::record::Status;
use serde_json::{Value, json};

use crate::Result;
use crate::measure::{self, Event, Policy, Report, Session};
use crate::plan::{self, Plan};
use crate::run_arrays::{record_rest, spec_of_each};
use crate::run_functions;
use crate::spec::Spec;

/// Opens the array, plans the grid, and hands a session that has written nothing to `action`. With
/// `dry`, slow counts are estimated.
fn with_session<T>(
    spec: &Spec,
    dry: bool,
    on_event: &mut dyn FnMut(Event),
    action: impl FnOnce(Session) -> Result<T>,
) -> Result<T> {
    spec.check_not_for_tune()?;
    let spec = &spec.with_recordings_replayed()?;
    let workspace = spec.stores.workspace(&spec.stop)?;
    let mut array = spec.open_array(&workspace)?;
    let spec = &spec.by_position(&array.facts())?;
    let settings = spec.for_planning();
    let workloads = plan::workloads(&spec.workloads.given, &settings, &array.facts())?;
    let any_dense = plan::encodings(&settings, &array.facts()).contains(&Encoding::Dense);
    array.sample(&spec.for_sampling(&workloads, dry), any_dense)?;
    let stores = spec.open_stores(&array)?;

    let mut facts = array.facts();
    if plan::needs_stored_values(&settings, &facts) {
        facts.stored_values = Some(array.count_stored(dry, &workspace)?);
    }
    let with_job = |(workload, weight)| {
        let job = spec
            .stop
            .check()
            .and_then(|()| array.job(&workload, &spec.workloads));
        (workload, weight, job)
    };
    let urls = stores.iter().map(|store| store.url.clone()).collect();
    let plan = plan::plan(
        &settings,
        &facts,
        urls,
        workloads.into_iter().map(with_job).collect(),
    )?;

    let mut session = spec.session(plan, &array, stores, workspace, on_event);
    if array.is_estimated() {
        session.record.note(
            "the sizes of sparse layouts rest on an estimate of how many values they store".into(),
        );
    }
    session.record.require_a_case()?;
    spec.record_in(session.record.run_mut());
    action(session)
}

/// Returns the rule for how many rounds the cases of a plan get.
fn rounds_policy(spec: &Spec, plan: &Plan) -> Policy {
    Policy::of(spec.exact_rounds(), plan.baseline.is_some())
}

/// Writes each layout of a spec's grid, times each workload on it, and checks every answer.
///
/// An error means that nothing was measured. Cases that fail later are in the report, with why.
/// Scratch data is removed however the run ends.
pub fn run(spec: &Spec, mut on_event: impl FnMut(Event)) -> Result<Report> {
    if run_functions::is_asked_for(spec)? {
        return run_functions::run(spec, &mut on_event);
    }
    let specs = spec_of_each(spec)?;
    // Flags that do not fit a later array should be refused before the first is measured.
    for later in &specs[1..] {
        dry_run_of_one(later).map_err(|error| error.within(&later.data.arrays[0]))?;
    }
    let mut report = run_one(&specs[0], &mut on_event)?;
    for later in &specs[1..] {
        if report.was_interrupted() {
            break;
        }
        // The result so far is saved after each round, and must keep the earlier arrays.
        let with_earlier = &mut |event: Event| match event {
            Event::Round(so_far) => {
                let mut all = report.clone();
                all.add_array(so_far.clone());
                on_event(Event::Round(&all));
            }
            event => on_event(event),
        };
        match run_one(later, with_earlier) {
            Ok(of_array) => report.add_array(of_array),
            Err(error) => report.add_failed_array(&later.data.arrays[0], &error),
        }
    }
    record_rest(spec, &mut report.0);
    Ok(report)
}

/// Does the work of [`run`] for one array.
fn run_one(spec: &Spec, on_event: &mut dyn FnMut(Event)) -> Result<Report> {
    let dry = false;
    with_session(spec, dry, on_event, |mut session| {
        let policy = rounds_policy(spec, &session.plan);
        let max_scratch = spec.stores.max_scratch.unwrap_or(u64::MAX);
        let outcome = measure::measure(&mut session, policy, max_scratch);
        session.finish(outcome)
    })
}

/// The grid that [`run`] would measure and its expected size, as JSON. It writes nothing. With
/// several arrays, it is that of the first, and `other_arrays` holds the same for each other one.
pub fn dry_run(spec: &Spec) -> Result<Value> {
    if run_functions::is_asked_for(spec)? {
        return run_functions::dry_run(spec);
    }
    let specs = spec_of_each(spec)?;
    let mut plan = dry_run_of_one(&specs[0])?;
    if specs.len() > 1 {
        let others: Result<Vec<Value>> = specs[1..].iter().map(dry_run_of_one).collect();
        plan["other_arrays"] = others?.into();
    }
    Ok(plan)
}

/// Does the work of [`dry_run`] for one array.
fn dry_run_of_one(spec: &Spec) -> Result<Value> {
    let dry = true;
    with_session(spec, dry, &mut |_| {}, |mut session| {
        // Without its Python, a reader's cases are listed as if it could run them all.
        for case in session.record.live() {
            spec.stop.check()?;
            let _ = session.admit(&[case]);
        }
        session.record.require_a_case()?;
        let policy = rounds_policy(spec, &session.plan);
        let max_scratch = spec.stores.max_scratch.unwrap_or(u64::MAX);
        let batches = measure::batches(&mut session, max_scratch)?;
        let mut cases = Vec::new();
        let mut layouts = Vec::new();
        let mut bytes = 0u64;
        let mut last_layout = None;
        for (case, planned) in session.record.run().cases.iter().zip(&session.plan.cases) {
            // The cases of one layout follow each other.
            if case.status == Status::Ok && last_layout != Some(planned.layout) {
                last_layout = Some(planned.layout);
                let estimate = session.layouts.estimate(&session.plan, planned.layout)?;
                bytes = bytes.saturating_add(estimate.bytes);
                let mut layout = json!(case.layout);
                layout["store"] = case.store.as_str().into();
                layout["role"] = case.role().into();
                layout["expected_bytes"] = estimate.bytes.into();
                layout["expected_objects"] = estimate.objects.into();
                layouts.push(layout);
            }
            let mut row = serde_json::Map::new();
            for axis in Axis::all() {
                row.insert(axis.name().replace('-', "_"), axis.flag_value(case).into());
            }
            row.insert("status".into(), case.status.name().into());
            row.insert("reason".into(), case.reason.as_str().into());
            row.insert("role".into(), case.role().into());
            cases.push(row);
        }
        let rounds = policy.planned_rounds();
        let exact = matches!(policy, Policy::Exactly(_));
        let mut batch_counts = vec![0; session.plan.layouts.len()];
        // A case gets its rounds once for each batch that holds its layout.
        for &layout in batches.iter().flatten() {
            batch_counts[layout] += 1;
        }
        let case_batches: u64 = session
            .record
            .live()
            .iter()
            .map(|&case| batch_counts[session.plan.cases[case].layout])
            .sum();
        let run = session.record.run();
        Ok(json!({
            "result_rows": case_batches * rounds + (cases.len() - session.record.live().len()) as u64,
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
