//! Checks before a result is saved: that the file which it replaces holds nothing of the user's,
//! and that the new file will not be too large to read again.

use super::sheet::Header;
use super::{Kind, MAX_SAMPLES, check_size, json, runs_in, too_many};
use crate::columns::Column;
use chunkbench_model::Result;
use chunkbench_model::record::Run;
use chunkbench_model::text::decode;

/// The fewest bytes that a sample takes in a file.
const SAMPLE_BYTES: u64 = 100;

/// An existing result file that holds nothing but runs.
#[derive(Debug)]
// RENAME: ExistingResult
pub struct Earlier {
    /// JSON or CSV.
    pub kind: Kind,
    /// The file's runs, or why they cannot be read.
    pub runs: Result<Vec<Run>>,
    /// Whether the Dask chunk grid script wrote the file. If so, it may be added to but not
    /// replaced.
    pub of_the_script: bool,
}

/// Reads a file that is about to be overwritten. An error says why overwriting would lose something
/// of the user's, and is worded to follow the file's name.
// RENAME: existing_result
pub fn earlier(bytes: &[u8]) -> std::result::Result<Earlier, String> {
    let foreign = || "exists and is not a chunkbench result".to_owned();
    let text = decode(bytes).map_err(|_| foreign())?;
    let kind = Kind::of(&text);
    let runs = runs_in(&text);
    let mut of_the_script = false;
    // Anything in the file that the user added.
    let addition = if kind == Kind::Json {
        let has_workload = |run: &Run| run.cases.iter().any(|case| !case.workload.is_empty());
        let is_result = match &runs {
            Ok(runs) => runs.iter().all(has_workload),
            Err(_) => json::begins_as_ours(&text),
        };
        if !is_result {
            return Err(foreign());
        }
        json::unknown_key(&text).map(|key| format!("a key of your own, `{key}`"))
    } else {
        let header = Header::find(&text).map_err(|_| foreign())?;
        of_the_script = !header.has(Column::run_id);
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
    if let Some(addition) = addition {
        return Err(format!("has {addition}, which saving to it would lose"));
    }
    Ok(Earlier {
        kind,
        runs,
        of_the_script,
    })
}

/// Fails if the result in `text` would be too large to read again once it has `more_samples` more.
pub fn check_limits(text: &str, more_samples: u64) -> Result<()> {
    let samples = match Kind::of(text) {
        Kind::Json => json::objects(text),
        Kind::Csv => text.lines().skip(1).count(),
    };
    if more_samples.saturating_add(samples as u64) > MAX_SAMPLES as u64 {
        return Err(too_many());
    }
    check_size(text.len() as u64 + more_samples * SAMPLE_BYTES)
}
