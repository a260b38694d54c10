//! Checks before a result is saved: that the file which it replaces holds nothing of the user's,
//! and that the new file will not be too large to read again.
//!
//! A *run* is one saved result, and a *sample* is one timing in it. The *Dask chunk grid script* is
//! an earlier benchmark script, whose CSV files we also read.

use super::sheet::Header;
use super::{MAX_SAMPLES, ResultFormat, check_size, json, runs_in, too_many_samples};
use crate::columns::Column;
use chunkbench_model::Result;
use chunkbench_model::record::Run;
use chunkbench_model::text::decode;

/// The fewest bytes that a sample takes in a file, for estimating how much the file will grow.
const SAMPLE_BYTES: u64 = 100;

/// The contents of a result file that is about to be saved to. The user has added nothing to the
/// file, so writing its runs again loses nothing.
#[derive(Debug)]
pub struct ExistingResult {
    /// JSON or CSV.
    pub kind: ResultFormat,
    /// The file's runs, or why they cannot be read.
    pub runs: Result<Vec<Run>>,
    /// Whether the Dask chunk grid script wrote the file. If so, it may be added to but not
    /// replaced.
    pub of_the_script: bool,
}

/// Parses a file that is about to be overwritten. Fails if overwriting would lose something that
/// the user wrote. The error's text continues a sentence that starts with the file's name.
pub fn existing_result(bytes: &[u8]) -> std::result::Result<ExistingResult, String> {
    let not_a_result = || "exists and is not a chunkbench result".to_owned();
    let text = decode(bytes).map_err(|_| not_a_result())?;
    let kind = ResultFormat::of(&text);
    let runs = runs_in(&text);
    let mut of_the_script = false;
    // Anything in the file that the user added.
    let users_addition = if kind == ResultFormat::Json {
        let has_workload = |run: &Run| run.cases.iter().any(|case| !case.workload.is_empty());
        // Other JSON may happen to parse as runs, so check that each run has a workload. A file
        // that does not parse may be a damaged result, which is recognised by how it begins.
        let is_result = match &runs {
            Ok(runs) => runs.iter().all(has_workload),
            Err(_) => json::begins_as_ours(&text),
        };
        if !is_result {
            return Err(not_a_result());
        }
        json::unknown_key(&text).map(|key| format!("a key of your own, `{key}`"))
    } else {
        let header = Header::find(&text).map_err(|_| not_a_result())?;
        // Only our own CSV has the column `run_id`.
        of_the_script = !header.has(Column::run_id);
        // A title is any text above the header, except empty cells and a line such as `sep=;`,
        // which tells a spreadsheet the separator.
        let has_title = text[..header.offset]
            .lines()
            .map(|line| line.trim_matches([' ', ',', ';', '\t', '"']))
            .any(|line| !line.is_empty() && !line.starts_with("sep="));
        match header.unknown.first() {
            Some(column) => Some(format!("a column of your own, `{column}`")),
            None if has_title => Some("a title of your own".into()),
            None => None,
        }
    };
    if let Some(users_addition) = users_addition {
        return Err(format!(
            "has {users_addition}, which saving to it would lose"
        ));
    }
    Ok(ExistingResult {
        kind,
        runs,
        of_the_script,
    })
}

/// Fails if the result in `text` would be too large to read again once it has `more_samples` more.
pub fn check_limits(text: &str, more_samples: u64) -> Result<()> {
    // An upper bound is enough: the objects of a JSON file, or the lines of a CSV after its header.
    let samples = match ResultFormat::of(text) {
        ResultFormat::Json => json::max_objects(text),
        ResultFormat::Csv => text.lines().skip(1).count(),
    };
    if more_samples.saturating_add(samples as u64) > MAX_SAMPLES as u64 {
        return Err(too_many_samples());
    }
    check_size(text.len() as u64 + more_samples * SAMPLE_BYTES)
}
