//! Reads a result file in our JSON, which holds one run or an array of runs.
//!
//! A *run* is one saved result, and a *sample* is one timing in it.

use serde::{Deserialize, Deserializer};

use super::{FIX_DAMAGED, MAX_SAMPLES, check_version, not_a_result, too_many_samples, truncated};
use chunkbench_model::record::Run;
use chunkbench_model::{Error, Result};

/// Deserialises one run or an array of runs. `input` is a deserialiser over `text`, and `text`
/// itself is needed only to see whether the file starts with `[`.
fn deserialize_runs<'de, D: Deserializer<'de>>(
    text: &str,
    input: D,
) -> std::result::Result<Vec<Run>, D::Error> {
    if text.trim_start().starts_with('[') {
        Vec::deserialize(input)
    } else {
        Run::deserialize(input).map(|run| vec![run])
    }
}

/// Fails on a recording or a link file, and says how to get a result from it.
fn check_not_another_of_our_files(text: &str) -> Result<()> {
    let first_key = text.split('"').nth(1).unwrap_or_default();
    let (what, how) = match first_key {
        "chunkbench_recording" => (
            "a recording of a program's reads",
            "chunkbench tune INPUT --workloads trace:FILE",
        ),
        "link_version" => ("a link file", "chunkbench run INPUT --network FILE"),
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("it is {what}, and not a result"))
        .with_fix(format!("this saves a result for it: `{how}`")))
}

/// Parses the runs in a JSON file, with an error that says why if the file is not a result of ours.
pub(super) fn parse(text: &str) -> Result<Vec<Run>> {
    check_not_another_of_our_files(text)?;
    // Check the size before parsing. Each `{}` is two bytes in the file but a whole struct in
    // memory, so a small file could otherwise exhaust the memory.
    if max_objects(text) > MAX_SAMPLES {
        return Err(too_many_samples());
    }
    let mut input = serde_json::Deserializer::from_str(text);
    let runs = deserialize_runs(text, &mut input).and_then(|runs| input.end().map(|()| runs));
    let runs = runs.map_err(|error| {
        if error.is_eof() {
            truncated(&format!("after {} bytes", text.len()))
        } else if !text.contains("\"format_version\"") {
            not_a_result("it is JSON of another kind")
        } else {
            let cause =
                format!("it is damaged, nested too deeply, or from a newer chunkbench: {error}");
            Error::invalid(cause).with_fix(format!("{FIX_DAMAGED}, or upgrade chunkbench"))
        }
    })?;
    for run in &runs {
        check_version(run.format_version.into())?;
    }
    // Missing fields get defaults, so unrelated JSON may parse too. Its `format_version` is then 0.
    if runs.is_empty()
        || runs.iter().any(|run| run.format_version == 0)
        || !text.contains("\"cases\"")
    {
        return Err(not_a_result("it is JSON with no format_version and cases"));
    }
    Ok(runs)
}

/// Returns an upper bound on the number of JSON objects in the text, and so on the number of
/// samples.
pub(super) fn max_objects(text: &str) -> usize {
    text.matches('{').count()
}

/// Returns whether the text begins exactly as we write a result, even if it is damaged further on.
///
/// This tells a damaged result, which may be overwritten, from a file of the user's.
pub(super) fn begins_as_ours(text: &str) -> bool {
    text.trim_start_matches('[')
        .starts_with(r#"{"format_version":1,"run_id":""#)
        && [r#"","label":""#, r#"","started_at":""#, r#"","state":""#]
            .iter()
            .all(|key| text.contains(key))
}

/// Returns the path of the first key in a result that is not one of ours.
///
/// Such a key was added by the user, and would be lost if the file were read and saved again.
pub(super) fn unknown_key(text: &str) -> Option<String> {
    let mut first = None;
    let mut note = |path: serde_ignored::Path| _ = first.get_or_insert_with(|| path.to_string());
    let mut input = serde_json::Deserializer::from_str(text);
    let _ = deserialize_runs(
        text,
        serde_ignored::Deserializer::new(&mut input, &mut note),
    );
    first
}
