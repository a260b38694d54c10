//! Our JSON: one run, or an array of runs.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{MAX_SAMPLES, RESTORE, check_version, foreign, too_many, truncated};
use chunkbench_model::record::Run;
use chunkbench_model::{Error, Result};

/// What every version of the format has.
#[derive(Deserialize)]
struct Versioned {
    format_version: Option<u64>,
    cases: Option<serde::de::IgnoredAny>,
}

fn one_or_many<T: DeserializeOwned>(text: &str) -> serde_json::Result<Vec<T>> {
    if text.trim_start().starts_with('[') {
        serde_json::from_str(text)
    } else {
        serde_json::from_str(text).map(|one| vec![one])
    }
}

pub(super) fn begins_a_result(text: &str) -> bool {
    // A tool that sorts the keys moves the version behind the cases.
    let has = |keys: [&str; 2]| keys.iter().all(|key| text.contains(&format!("\"{key}\"")));
    has(["format_version", "run_id"]) || has(["read_chunksize", "selected_bytes"])
}

pub(super) fn parse(text: &str) -> Result<Vec<Run>> {
    // Counted first, since an empty object takes far more memory than its two bytes.
    if text.matches('{').count() > MAX_SAMPLES {
        return Err(too_many());
    }
    let runs = one_or_many::<Run>(text);
    if runs
        .as_ref()
        .is_ok_and(|runs| !runs.is_empty() && runs.iter().all(|run| run.format_version == 1 && !run.cases.is_empty()))
    {
        return runs.map_err(Error::invalid);
    }
    let damaged = |error: serde_json::Error| match error.to_string() {
        _ if error.is_eof() => truncated(&format!("after {} bytes", text.len())),
        why if why.starts_with("recursion limit") => foreign("it is nested more than 128 levels deep"),
        why if text.contains("\"format_version\"") => Error::invalid(format!("it is damaged: {why}")).with_fix(RESTORE),
        _ => foreign("it is JSON of another kind"),
    };
    // A newer version may differ in any way, so its number is looked at before anything else.
    let found = one_or_many::<Versioned>(text).map_err(damaged)?;
    found.iter().filter_map(|run| run.format_version).try_for_each(check_version)?;
    if found.is_empty() || found.iter().any(|run| run.format_version.unwrap_or(0) == 0 || run.cases.is_none()) {
        return Err(foreign("it is JSON with no format_version and cases"));
    }
    runs.map_err(damaged)
}
