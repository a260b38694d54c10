//! `chunkbench run --in-place --workloads call:FILE.py:FUNCTION`, where INPUT is no single array:
//! times the user's functions in each Python environment.
//!
//! INPUT may be any path or URL, or be left out. The functions get it as their first argument. A
//! **case** is one function in one environment.

use std::path::Path;

use chunkbench_dataset::python::{Environment, EnvironmentSource};
use chunkbench_model::axis::{Axis, Baseline};
use chunkbench_model::record::{Case, Data};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::Workload;
use serde_json::{Value, json};

use crate::measure::{Event, FunctionGrid, Policy, Record, Report};
use crate::reader::{Function, FunctionCaller, ReaderContext};
use crate::spec::Spec;
use crate::{Error, ErrorKind, Result};

/// The flags of `run` that need an array.
const NEED_AN_ARRAY: [&str; 19] = [
    "shuffle-rows",
    "array",
    "concat",
    "shape",
    "format",
    "chunks",
    "shards",
    "codec",
    "encoding",
    "sparse-chunks",
    "hdf5-page",
    "store",
    "network",
    "count-requests",
    "cache",
    "reader",
    "read-chunks",
    "workers",
    "scheduler",
];

/// Returns whether the settings ask to time functions with no array. If INPUT has one obvious
/// array, the functions are told of it, and the run is an ordinary one.
pub(crate) fn is_asked_for(spec: &Spec) -> Result<bool> {
    let workloads = &spec.workloads.given;
    let is_call = |(workload, _): &(Workload, f64)| matches!(workload, Workload::Call(..));
    if !spec.data.in_place || workloads.is_empty() || !workloads.iter().all(is_call) {
        return Ok(false);
    }
    if NEED_AN_ARRAY
        .iter()
        .any(|flag| !spec.given(flag).is_empty())
    {
        return Ok(false);
    }
    let Some(address) = spec.input_address() else {
        return Ok(true);
    };
    // The ordinary run explains a path that leads nowhere.
    if !StoreUrl::of_dataset(&address.url).is_remote() && !Path::new(&address.url).exists() {
        return Ok(false);
    }
    let workspace = spec.stores.workspace(&spec.stop)?;
    match spec.open_array(&workspace) {
        Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
        opened => Ok(opened.is_err()),
    }
}

/// The environments and the functions of a run, each of which is timed in each.
struct Grid {
    environments: Vec<Environment>,
    /// Each function with its case, which names no environment yet.
    functions: Vec<(Case, Function)>,
    baseline: Option<Baseline>,
    policy: Policy,
}

impl Grid {
    fn plan(spec: &Spec, context: &ReaderContext) -> Result<Self> {
        spec.check_not_for_tune()?;
        let mut environments = spec.reading.environments.clone();
        if environments.is_empty() {
            environments.push(Environment::default());
        }
        let mut functions: Vec<(Case, Function)> = Vec::new();
        for (workload, weight) in &spec.workloads.given {
            let case = Case {
                network: "none".into(),
                workload: workload.to_string(),
                weight: *weight,
                ..Case::default()
            };
            let is_new = functions
                .iter()
                .all(|(known, _)| known.workload != case.workload);
            if let Workload::Call(file, name) = workload
                && is_new
            {
                functions.push((case, Function::locate(file, name, context)?));
            }
        }
        let first_of_several = (environments.len() > 1).then(|| Baseline {
            axis: Axis::Python,
            value: environments[0].name.clone(),
        });
        let baseline = spec.run.base.clone().or(first_of_several);
        let policy = Policy::of(spec.exact_rounds(), baseline.is_some());
        let grid = Self {
            environments,
            functions,
            baseline,
            policy,
        };
        if let Some(baseline) = &grid.baseline {
            let checked = baseline.check(&grid.all_cases());
            checked.map_err(|error| error.within("--base"))?;
        }
        Ok(grid)
    }

    /// Returns the cases of one environment, each with its function.
    fn cases_in(&self, environment: &Environment) -> Vec<(Case, Function)> {
        let mut cases = self.functions.clone();
        for (case, _) in &mut cases {
            case.python.clone_from(&environment.name);
        }
        cases
    }

    fn all_cases(&self) -> Vec<Case> {
        let by_environment = self.environments.iter().map(|each| self.cases_in(each));
        by_environment.flatten().map(|(case, _)| case).collect()
    }
}

/// Finds or builds an environment, and loads the functions in it.
fn start(
    environment: &Environment,
    grid: &Grid,
    location: Option<String>,
    context: &ReaderContext,
) -> Result<FunctionCaller> {
    let mut caller = FunctionCaller::start(environment, location, context)?;
    // In an environment that we built, a file that cannot be imported may be the very regression.
    // So there it fails its cases later, and the other functions are still timed.
    if matches!(environment.origin, EnvironmentSource::Path(_)) {
        let place = format!("the environment `{}`", environment.name);
        for (_, function) in &grid.functions {
            let loaded = caller.load(function);
            loaded.map_err(|error: Error| error.within(&place))?;
        }
    }
    Ok(caller)
}

/// Times each function in each environment. All environments are built before anything is timed.
pub(crate) fn run(spec: &Spec, on_event: &mut dyn FnMut(Event)) -> Result<Report> {
    let context = spec.for_readers(Vec::new());
    let grid = Grid::plan(spec, &context)?;
    let location = spec.input_address().map(|address| address.url);
    let mut callers = Vec::new();
    for environment in &grid.environments {
        let doing = format!("preparing the environment {}", environment.name);
        on_event(Event::Preparing(&doing));
        callers.push(start(environment, &grid, location.clone(), &context)?);
    }

    let input = spec.data.input.as_ref();
    let data = Data {
        input: input.map(|url| url.as_str().to_owned()).unwrap_or_default(),
        ..Data::default()
    };
    let record = Record::start(&spec.record, &spec.workloads.params, &data);
    let mut timed = FunctionGrid::new(record, on_event);
    for (environment, caller) in grid.environments.iter().zip(callers) {
        timed.add(caller, grid.cases_in(environment));
    }
    let run = timed.record.run_mut();
    run.baseline = (grid.baseline.map(|base| base.to_string())).unwrap_or_default();
    spec.record_in(run);
    timed.measure(grid.policy)
}

/// Returns the cases that [`run`] would measure, as JSON.
pub(crate) fn dry_run(spec: &Spec) -> Result<Value> {
    let grid = Grid::plan(spec, &spec.for_readers(Vec::new()))?;
    let cases = grid.all_cases();
    let rounds = grid.policy.planned_rounds();
    let row = |case: &Case| json!({"python": case.python, "workload": case.workload});
    Ok(json!({
        "result_rows": cases.len() as u64 * rounds,
        "result_rows_exact": matches!(grid.policy, Policy::Exactly(_)),
        "rounds": rounds,
        "cases": cases.iter().map(row).collect::<Vec<_>>(),
    }))
}
