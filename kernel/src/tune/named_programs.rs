//! Notes on the programs that a result or a recording names. Such files get passed around, so none
//! of those programs is ever started: only flags and configs choose a Python, a reader script, a
//! function or a cluster.

use std::path::Path;

use chunkbench_dataset::python::Environment;
use chunkbench_dataset::user_files::find_program;
use chunkbench_model::record::Case;
use chunkbench_model::text::{flag_words, path_word};
use chunkbench_model::workload::Workload;

use super::advised::AdvisedLayouts;
use crate::reader::{self, DASK_THREADS};
use crate::recording::InputReads;
use crate::spec::{Spec, saved_values};

/// Returns whether a case's workload calls one of the user's Python functions.
pub(super) fn calls_a_function(case: &Case) -> bool {
    matches!(case.workload.parse(), Ok(Workload::Call(..)))
}

/// Returns whether this is the interpreter that runs if no flag names one. A virtual environment
/// has it under several names.
fn is_default_python(python: &str) -> bool {
    let default = Environment::default().name;
    let identity = |name: &str| {
        let path = find_program(Path::new(name))?;
        Some((
            path.parent()?.canonicalize().ok()?,
            path.canonicalize().ok()?,
        ))
    };
    python.is_empty()
        || python == default
        || identity(python).is_some_and(|own| Some(own) == identity(&default))
}

/// Returns the flags with which `apply --from` times OUTPUT in the Python and the reader script
/// that this spec chose.
pub(super) fn flags_of(spec: &Spec) -> Vec<String> {
    let python = spec
        .python_path()
        .filter(|python| !is_default_python(python));
    let script = spec
        .reading
        .readers
        .first()
        .filter(|reader| reader.is_script());
    let python = python.map(|python| flag_words("python", &as_python_value(&python)));
    python
        .into_iter()
        .chain(script.map(|script| flag_words("reader", &script.to_string())))
        .collect()
}

/// Returns a path as a value of `--python`, where what precedes a `=` is a name.
fn as_python_value(path: &str) -> String {
    if path.contains('=') {
        format!("program={path}")
    } else {
        path.to_owned()
    }
}

/// Returns what to tell the user if a recording was made in another Python than the one that `tune`
/// will use.
pub(super) fn unused_by_tune(spec: &Spec, recorded: Option<&InputReads>) -> Option<String> {
    let python = &recorded?.program.python;
    if !spec.reading.environments.is_empty() || is_default_python(python) {
        return None;
    }
    let flag = flag_words("python", &as_python_value(python));
    Some(format!(
        "the recording names another Python than python3, which is not started; {flag} would use it"
    ))
}

impl AdvisedLayouts<'_> {
    /// Returns a note for each program that the result names and the user's flags do not. Each note
    /// gives the flag that would use the program.
    pub fn unused_programs(&self, output: &str) -> Vec<String> {
        let Self { run, cases, flags } = self;
        let Some(case) = cases.first() else {
            return Vec::new();
        };
        let mut notes = Vec::new();
        let mut unused = |what: &str, flag: String| {
            notes.push(format!(
                "the result names {what}, which is not used for timing OUTPUT; {flag} would use it"
            ));
        };
        let given = saved_values(run, "python");
        let path = given
            .iter()
            .find_map(|value| value.strip_prefix(&case.python)?.strip_prefix('='));
        let python = path.unwrap_or(&case.python);
        let has_other_python = !is_default_python(python);
        let python = flag_words("python", &as_python_value(python));
        if has_other_python && flags.reading.environments.is_empty() {
            // Of an environment in a config file, a result has only the name.
            let is_only_a_name = path.is_none()
                && !case.python.contains('/')
                && find_program(case.python.as_ref()).is_none();
            let how = if is_only_a_name {
                format!("--python with the path of `{}`", case.python)
            } else {
                python.clone()
            };
            unused("another Python than python3", how);
        }
        if reader::parse(&case.reader).is_ok_and(|reader| reader.is_script())
            && flags.reading.readers.is_empty()
        {
            unused("a reader script", flag_words("reader", &case.reader));
        }
        let scheduler = saved_values(run, "scheduler")
            .into_iter()
            .find(|scheduler| scheduler != DASK_THREADS);
        if let Some(scheduler) = scheduler.filter(|_| flags.reading.python.scheduler.is_none()) {
            let flag = flag_words("scheduler", &scheduler);
            let is_zarr = case.layout.format != "hdf5";
            unused(
                "a Dask cluster",
                if is_zarr {
                    flag
                } else {
                    format!("`chunkbench run --in-place` with {flag}")
                },
            );
        }
        for case in cases.iter().filter(|case| calls_a_function(case)) {
            let mut words = vec![format!("chunkbench run {} --in-place", path_word(output))];
            words.extend(
                Some(run.array_of(case))
                    .filter(|array| !array.is_empty())
                    .map(|array| flag_words("array", array)),
            );
            words.extend(has_other_python.then(|| python.clone()));
            words.push(flag_words("workloads", &case.workload));
            notes.push(format!(
                "the result names a function, which is not called; time it with: {}",
                words.join(" ")
            ));
        }
        notes
    }
}
