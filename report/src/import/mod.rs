//! Reads result files into runs: our JSON, our CSV, and the CSV of the Dask chunk grid script, an
//! earlier benchmark script. A file may have been edited or damaged, so all of it is checked.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *sample* is one timing of a case, and a *round* is one sample of every case.

mod cut_off;
mod distinct;
mod json;
mod replacing;
mod rows;
mod sheet;

use chunkbench_model::link::LinkFigures;
use chunkbench_model::record::{Case, FORMAT_VERSION, Run};
use chunkbench_model::shape::MAX_AXES;
use chunkbench_model::text::{decode, plain_lines};
use chunkbench_model::units::{MIB, size};
use chunkbench_model::{Error, Result};

pub use distinct::counted;
pub(crate) use distinct::same_run;
pub use replacing::{ExistingResult, check_limits, existing_result};

/// The size of the largest result file that is read.
pub const MAX_BYTES: u64 = 512 * MIB;
/// The most samples in one file.
const MAX_SAMPLES: usize = 2_000_000;

/// The two kinds of result file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultFormat {
    /// Our JSON.
    Json,
    /// Our CSV, or that of the Dask chunk grid script.
    Csv,
}

impl ResultFormat {
    /// Tells JSON from CSV by the first character.
    fn of(text: &str) -> Self {
        if text.trim_start().starts_with(['{', '[']) {
            Self::Json
        } else {
            Self::Csv
        }
    }
}

/// Parses the runs in one result file. Errors call the file `name`.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Run>> {
    check_size(bytes.len() as u64).map_err(|error| error.within(name))?;
    parse_lines(name, decode(bytes))
}

/// Like [`parse`], for a file that is decoded already.
pub fn parse_text(name: &str, text: &str) -> Result<Vec<Run>> {
    parse_lines(name, plain_lines(text))
}

/// Parses the runs in a file, and puts the file's name into any error. `text` is the result of
/// decoding the file's bytes, so an error there means that the file is not text.
fn parse_lines(name: &str, text: Result<String>) -> Result<Vec<Run>> {
    let text = text.map_err(|_| not_a_result("it is binary data"));
    text.and_then(|text| runs_in(&text))
        .map_err(|error| error.within(name))
}

/// Parses the runs in a file's text, whether JSON or CSV.
fn runs_in(text: &str) -> Result<Vec<Run>> {
    if text.trim_start().is_empty() {
        return Err(Error::invalid("it is empty").with_fix(FIX_NO_RESULT));
    }
    match ResultFormat::of(text) {
        ResultFormat::Json => json::parse(text)?.into_iter().map(normalize_run).collect(),
        ResultFormat::Csv => rows::parse(text),
    }
}

/// Fails if a result of this size is over the limit, so that it need not be read.
pub fn check_size(bytes: u64) -> Result<()> {
    if bytes > MAX_BYTES {
        let cause = format!(
            "it has {}, and a result may have at most {}",
            size(bytes),
            size(MAX_BYTES)
        );
        return Err(
            Error::invalid(cause).with_fix("check the file name, or save fewer runs in one file")
        );
    }
    Ok(())
}

/// The fix for a file that holds no result.
const FIX_NO_RESULT: &str =
    "give a JSON or CSV file that `chunkbench run` wrote, or a CSV of the Dask chunk grid script";

/// Returns the error for a file that is not a result.
fn not_a_result(why: &str) -> Error {
    Error::invalid(format!("not a chunkbench result: {why}")).with_fix(FIX_NO_RESULT)
}

/// Returns the error for a file that ends early. `place` says where, such as `in line 7`.
fn truncated(place: &str) -> Error {
    Error::invalid(format!("it is truncated {place}")).with_fix("copy or download the file again")
}

/// Returns the error for a file with more than [`MAX_SAMPLES`] samples.
fn too_many_samples() -> Error {
    Error::invalid(format!(
        "it has more than {} samples",
        chunkbench_model::units::count(MAX_SAMPLES as u64)
    ))
    .with_fix("save fewer runs in one file")
}

/// Fails if a file's format version is newer than the one that we write.
fn check_version(version: u64) -> Result<()> {
    if version > FORMAT_VERSION.into() {
        let cause = format!(
            "it has format version {version}, which is newer than this chunkbench reads ({FORMAT_VERSION})"
        );
        return Err(Error::invalid(cause).with_fix("upgrade chunkbench"));
    }
    Ok(())
}

/// Checks a run that was read, and puts it into the form that other code relies on. Each case gets
/// its array's path, and has its samples sorted by round. Fails on a number that no run could have
/// measured.
fn normalize_run(mut run: Run) -> Result<Run> {
    if run.data.shape.len() > MAX_AXES {
        return Err(
            Error::invalid(format!("its array has more than {MAX_AXES} axes"))
                .with_fix(FIX_DAMAGED),
        );
    }
    for case in &mut run.cases {
        if case.array.is_empty() {
            case.array.clone_from(&run.data.array);
        }
        normalize_case(case, run.unpaired).map_err(|why| {
            Error::invalid(format!("{} on {}: {why}", case.workload, case.layout))
                .with_fix(FIX_DAMAGED)
        })?;
    }
    Ok(run)
}

/// The fix for a file that was edited or damaged.
const FIX_DAMAGED: &str = "correct it, or use the file as it was first saved";

/// Checks a case's numbers, sorts its samples by round, and drops repeated samples. Two samples may
/// share a round only in an `unpaired` run, whose cases did not take turns.
///
/// The error is the bare cause, to which the caller adds the case's name and a fix.
fn normalize_case(case: &mut Case, unpaired: bool) -> std::result::Result<(), String> {
    // An amount must not be negative, NaN or absurdly large (1e15 or more).
    let check_amount = |name: &str, value: Option<f64>| match value {
        Some(value) if !(0.0..1e15).contains(&value) => Err(format!("{name} cannot be {value:?}")),
        _ => Ok(()),
    };
    check_amount("weight", Some(case.weight))?;
    check_amount("write_s", case.write_s)?;
    if let Some(Err(error)) = case.link.as_ref().map(LinkFigures::check) {
        return Err(format!("its link is wrong: {}", error.cause()));
    }
    for sample in &case.samples {
        if !is_time(sample.elapsed_s) {
            return Err(format!(
                "elapsed_s of round {} cannot be {:?}",
                sample.round, sample.elapsed_s
            ));
        }
        check_amount("open_s", sample.open_s)?;
        check_amount("peak_rss_mb", sample.peak_rss_mb)?;
    }
    case.samples.sort_by_key(|sample| sample.round);
    // A row that was pasted twice would count as two rounds of evidence.
    case.samples
        .dedup_by_key(|sample| (sample.round, sample.elapsed_s.to_bits()));
    if !unpaired
        && let Some(pair) = case
            .samples
            .windows(2)
            .find(|pair| pair[0].round == pair[1].round)
    {
        return Err(format!("round {} has two different times", pair[0].round));
    }
    Ok(())
}

/// Returns whether a run could have measured this many seconds. The bounds are far beyond any real
/// time, and reject zero, negative numbers, infinity and NaN.
fn is_time(seconds: f64) -> bool {
    (1e-12..1e12).contains(&seconds)
}

#[cfg(test)]
mod tests;
