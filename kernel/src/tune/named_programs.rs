//! Tells the user which programs a saved file names but chunkbench will not start, and which flag
//! would start them.
//!
//! A result or a recording may name a Python interpreter, a reader script, a Python function or a
//! Dask cluster. Such files get passed around, and starting what they name would run a stranger's
//! code. So only the user's own flags and config files choose those programs.
//!
//! - A **result** is the file in which `run` or `tune` saves its settings and timings.
//! - A **recording** is the log of the reads that a user's program made.
//! - A **case** is one entry of a result: a layout that was timed with one store, one reader and
//!   one workload. A workload is a pattern of reads, such as `window:64x64`.
//! - A **reader script** is a Python file, given with `--reader`, that makes the timed reads.
//! - A **spec** holds the user's settings, from flags and config files.
//! - INPUT is the user's dataset, and OUTPUT is the copy in a new layout that `apply` writes.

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

/// Returns whether `python`, a name or a path, is the interpreter that runs if no flag names one.
/// An empty text counts as the default. A virtual environment has one interpreter under several
/// names, such as `python` and `python3`, so comparing the names is not enough.
fn is_default_python(python: &str) -> bool {
    let default = Environment::default().name;
    // An interpreter is identified by its folder and by the file that it links to. The file alone
    // would not do, since several virtual environments may link to the same file.
    let identity = |name: &str| {
        let path = find_program(Path::new(name))?;
        Some((
            path.parent()?.canonicalize().ok()?,
            path.canonicalize().ok()?,
        ))
    };
    python.is_empty()
        || python == default
        || identity(python).is_some_and(|named| Some(named) == identity(&default))
}

/// Returns the `--python` and `--reader` flags to add to a suggested `apply --from` command, so
/// that it times OUTPUT with the same Python and reader script as `spec`. `apply` would not take
/// them from the result. The default Python and a built-in reader need no flag.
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

/// Returns a path as a value of `--python`. That flag reads `NAME=PATH`, so a path that contains
/// `=` gets the name `program` in front, to keep it in one piece.
fn as_python_value(path: &str) -> String {
    if path.contains('=') {
        format!("program={path}")
    } else {
        path.to_owned()
    }
}

/// Returns what to tell the user if a recording was made in another Python than the one that `tune`
/// will use. Returns `None` if there is no recording, if it names the default Python, or if the
/// user chose a Python.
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
    /// gives the flag that would use the program. `output` is OUTPUT's address, for the commands
    /// that the notes suggest.
    pub fn unused_programs(&self, output: &str) -> Vec<String> {
        let Self { run, cases, flags } = self;
        let Some(case) = cases.first() else {
            return Vec::new();
        };
        let mut notes = Vec::new();
        let mut note_unused = |what: &str, flag: String| {
            notes.push(format!(
                "the result names {what}, which is not used for timing OUTPUT; {flag} would use it"
            ));
        };
        // A case holds the name of its Python. If the result's settings have `--python NAME=PATH`
        // for that name, the note gives the path.
        let given = saved_values(run, "python");
        let path = given
            .iter()
            .find_map(|value| value.strip_prefix(&case.python)?.strip_prefix('='));
        let python = path.unwrap_or(&case.python);
        let has_other_python = !is_default_python(python);
        let python_flag = flag_words("python", &as_python_value(python));
        if has_other_python && flags.reading.environments.is_empty() {
            // If the Python was defined in a config file, the result has its name but no path. The
            // user must then supply the path.
            let is_only_a_name = path.is_none()
                && !case.python.contains('/')
                && find_program(case.python.as_ref()).is_none();
            let how = if is_only_a_name {
                format!("--python with the path of `{}`", case.python)
            } else {
                python_flag.clone()
            };
            note_unused("another Python than python3", how);
        }
        if reader::parse(&case.reader).is_ok_and(|reader| reader.is_script())
            && flags.reading.readers.is_empty()
        {
            note_unused("a reader script", flag_words("reader", &case.reader));
        }
        // Any Dask scheduler other than local threads counts as a cluster.
        let scheduler = saved_values(run, "scheduler")
            .into_iter()
            .find(|scheduler| scheduler != DASK_THREADS);
        if let Some(scheduler) = scheduler.filter(|_| flags.reading.python.scheduler.is_none()) {
            let flag = flag_words("scheduler", &scheduler);
            let is_zarr = case.layout.format != "hdf5";
            note_unused(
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
            words.extend(has_other_python.then(|| python_flag.clone()));
            words.push(flag_words("workloads", &case.workload));
            notes.push(format!(
                "the result names a function, which is not called; time it with: {}",
                words.join(" ")
            ));
        }
        notes
    }
}
