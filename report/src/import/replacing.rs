//! Whether a file is ours to replace, and whether we could read again what we put in its place.

use super::sheet::Header;
use super::{Kind, MAX_SAMPLES, check_size, json, runs_in, too_many};
use crate::columns::Column;
use chunkbench_model::Result;
use chunkbench_model::record::Run;
use chunkbench_model::text::decode;

/// The fewest bytes that a sample takes in a file.
const SAMPLE_BYTES: u64 = 100;

/// A result file that holds nothing but runs.
#[derive(Debug)]
pub struct Earlier {
    /// JSON or CSV.
    pub kind: Kind,
    /// Its runs, or why they cannot be read.
    pub runs: Result<Vec<Run>>,
    /// Whether the Dask chunk grid script wrote it, so that it may be added to and not replaced.
    pub of_the_script: bool,
}

/// The result in a file that is to be written again. `Err` says why that would lose something of the user's.
pub fn earlier(bytes: &[u8]) -> std::result::Result<Earlier, String> {
    let foreign = || "exists and is not a chunkbench result".to_owned();
    let text = decode(bytes).map_err(|_| foreign())?;
    let (kind, runs) = (Kind::of(&text), runs_in(&text));
    let (is_result, addition, of_the_script) = if kind == Kind::Json {
        let measured = |runs: &Vec<Run>| {
            runs.iter()
                .all(|run| run.cases.iter().any(|case| !case.workload.is_empty()))
        };
        let is_result = runs
            .as_ref()
            .map_or_else(|_| json::begins_as_ours(&text), measured);
        (
            is_result,
            json::unknown_key(&text).map(|key| format!("a key of your own, `{key}`")),
            false,
        )
    } else {
        let header = Header::find(&text).map_err(|_| foreign())?;
        let column = header
            .unknown
            .first()
            .map(|column| format!("a column of your own, `{column}`"));
        let mut above = text[..header.offset]
            .lines()
            .map(|line| line.trim_matches([' ', ',', ';', '\t', '"']));
        let title = above
            .find(|line| !line.is_empty() && !line.starts_with("sep="))
            .map(|_| "a title of your own".into());
        (true, column.or(title), !header.has(Column::run_id))
    };
    match addition {
        _ if !is_result => Err(foreign()),
        Some(addition) => Err(format!("has {addition}, which saving to it would lose")),
        None => Ok(Earlier {
            kind,
            runs,
            of_the_script,
        }),
    }
}

/// Fails if a result that we wrote as this text, with so many more samples, would be too large to read.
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
