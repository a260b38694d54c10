//! Warnings about how far a result's numbers can be trusted, worked out from the result alone.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. The *native reader* is chunkbench's own, in Rust. The functions here return the text
//! of a warning, and print nothing.
//!
//! A *sample* is one timing of a case. A case is *unchecked* if some of what it read was not
//! verified. The *regression gate* is `chunkbench compare`, which fails if a case got worse. INPUT
//! is the dataset that the user names on the command line.

use crate::rank::{Timing, distinct, group, is_ranked, run_name};
use crate::stats::median;
use crate::summary::{listed, plural};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Case, Run};
use chunkbench_model::units::duration;

/// A time under this many seconds is unreliable, since waking a thread takes as long as the work.
const TOO_SHORT: f64 = 2e-4;

/// Returns all warnings about these runs, each with its fix and each only once.
pub fn warnings(runs: &[Run]) -> Vec<String> {
    let mut all = Vec::new();
    for run in runs {
        let cases = ranked(run);
        all.extend(native_reader_only(&cases));
        // `tune` compares codecs on purpose.
        if run.advice.is_none() {
            all.extend(mixed_codecs(&cases));
        }
        all.extend(compressed_generated_data(run, &cases));
        all.extend(warnings_of(run));
    }
    all.extend(machines(runs));
    distinct(all)
}

/// Returns the cases of a run that have times.
fn ranked(run: &Run) -> Vec<&Case> {
    run.cases.iter().filter(|case| is_ranked(case)).collect()
}

/// Returns the warnings about how one run was measured: its saved notes, missing rows, very short
/// times, a wrong cache state, retries and unchecked cases. The regression gate shows these too.
/// [`warnings`] adds those about what the user chose to compare.
pub(crate) fn warnings_of(run: &Run) -> Vec<String> {
    let cases = ranked(run);
    // Of the layouts that `tune` has timed, only a new one that it recommends is the user's concern.
    let mut in_use = cases.clone();
    in_use.retain(|case| run.advice.is_none() || (case.recommended && !case.current));
    let mut warnings = run.notes.clone();
    warnings.extend(truncated(run));
    warnings.extend(too_short(run, &in_use));
    warnings.extend(wrong_cache_state(&cases));
    warnings.extend(retried(&cases));
    let unchecked = in_use.iter().filter(|case| !case.unchecked.is_empty());
    for same in group(unchecked, |case| &case.unchecked) {
        let cases = plural(same.len(), "case");
        warnings.push(format!("unchecked in {cases}: {}", same[0].unchecked));
    }
    warnings
}

/// Returns a warning if a run was read from a CSV that lacks some of its rows.
pub(crate) fn truncated(run: &Run) -> Option<String> {
    run.truncated.then(|| {
        let name = run_name(run);
        format!("the CSV of run {name} is truncated: it was cut off, or rows were removed; copy the whole file again")
    })
}

/// Returns a warning if these runs were measured on different machines.
pub(crate) fn machines<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Option<String> {
    let name = |run: &Run| match (run.host.machine.as_str(), run.host.cpu.as_str()) {
        ("", _) => "an unnamed one".to_owned(),
        (machine, "") => machine.to_owned(),
        (machine, cpu) if machine.contains(cpu) => machine.to_owned(),
        (machine, cpu) => format!("{machine} with {cpu}"),
    };
    let machines = group(runs, |run| (&run.host.machine, &run.host.cpu));
    (machines.len() > 1).then(|| {
        let names = listed(machines.iter().map(|runs| name(runs[0])), 4);
        format!("the results come from different machines ({names}), so their times do not compare; measure both sides in one run")
    })
}

/// Returns a warning if formats, codecs or shards were ranked by our native reader only. The
/// warning names the Python readers to try, since their libraries may rank the layouts differently.
fn native_reader_only(cases: &[&Case]) -> Option<String> {
    let values = |axis: Axis| axis.values(cases.iter().copied());
    let axes = [
        (Axis::Format, "formats"),
        (Axis::Codec, "codecs"),
        (Axis::Shards, "shards"),
    ];
    let ranked: Vec<&str> = axes
        .iter()
        .filter(|(axis, _)| values(*axis).len() > 1)
        .map(|(_, name)| *name)
        .collect();
    if ranked.is_empty() || values(Axis::Reader) != ["native"] {
        return None;
    }
    let layouts = || cases.iter().filter_map(|case| case.layout.typed());
    let mut readers = Vec::new();
    if layouts().any(|layout| !layout.format.is_zarr()) {
        readers.push("h5py");
    }
    if layouts().any(|layout| layout.format.is_zarr()) {
        readers.push("zarr-python");
    }
    Some(format!(
        "only the native reader ranked these {}, and Python's libraries may rank them otherwise; if you read from Python, run again with --reader {}",
        listed(ranked, 3),
        readers.join(" ")
    ))
}

/// Returns a warning if the formats have no codec in common, so that comparing formats also
/// compares codecs.
fn mixed_codecs(cases: &[&Case]) -> Option<String> {
    let formats = group(cases.iter().copied(), |case| &case.layout.format);
    let codecs: Vec<_> = formats
        .iter()
        .map(|cases| {
            (
                &cases[0].layout.format,
                Axis::Codec.values(cases.iter().copied()),
            )
        })
        .collect();
    let (_, first_format_codecs) = codecs.first()?;
    let has_common_codec = first_format_codecs
        .iter()
        .any(|codec| codecs.iter().all(|(_, others)| others.contains(codec)));
    if has_common_codec || codecs.iter().any(|(_, codecs)| codecs.is_empty()) {
        return None;
    }
    let each: Vec<String> = codecs
        .iter()
        .map(|(format, codecs)| format!("{format}: {}", codecs.join(", ")))
        .collect();
    let each = each.join("; ");
    Some(format!(
        "the formats have different codecs ({each}), so this compares codecs too; for like with like, add --codec zstd:3"
    ))
}

/// Returns a warning if generated data was compressed, since real data compresses differently.
fn compressed_generated_data(run: &Run, cases: &[&Case]) -> Option<String> {
    let is_compressed = |case: &&Case| {
        case.layout
            .typed()
            .is_some_and(|layout| !layout.codec.is_none())
    };
    (!run.data.generator.is_empty() && cases.iter().any(is_compressed)).then(|| {
        "generated data does not compress as yours does, so sizes and decoding times will differ; give your own file as INPUT".into()
    })
}

/// Returns a warning if cases were too quick to time well.
fn too_short(run: &Run, cases: &[&Case]) -> Option<String> {
    let timing = Timing::of([run]);
    let time = |case: &Case| median(timing.seconds(case));
    let short = cases
        .iter()
        .filter(|case| time(case).is_some_and(|time| time < TOO_SHORT))
        .count();
    (short > 0).then(|| {
        let cases = plural(short, "case");
        let limit = duration(TOO_SHORT);
        format!("{cases} took under {limit}, which is too short to time well; use a larger array or more windows")
    })
}

/// Returns a warning if the page cache was not cold or warm as `--cache` asked. If both states were
/// missed, the warning covers only the state of the first such case.
fn wrong_cache_state(cases: &[&Case]) -> Option<String> {
    let missed = |case: &&&Case| {
        case.samples
            .iter()
            .any(|s| !s.cache_reached.is_empty() && s.cache_reached != case.cache)
    };
    let missed: Vec<&Case> = cases.iter().filter(missed).copied().collect();
    let (asked, fix) = match missed.first()?.cache.as_str() {
        "cold" => (
            "cold",
            "use a --store on a local disk, since a tmpfs cannot be evicted",
        ),
        _ => ("warm", "free some memory, or use a smaller --sample"),
    };
    let count = missed
        .iter()
        .filter(|case| case.cache == missed[0].cache)
        .count();
    Some(format!(
        "in {} the page cache was not {asked} as asked; {fix}",
        plural(count, "case")
    ))
}

/// Returns a warning if requests to a store were retried.
fn retried(cases: &[&Case]) -> Option<String> {
    let retried = cases
        .iter()
        .flat_map(|case| &case.samples)
        .filter(|sample| sample.retries > Some(0))
        .count();
    (retried > 0).then(|| {
        format!(
            "requests were retried in {}, which adds to times and counts; lower --in-flight, or run again later",
            plural(retried, "sample")
        )
    })
}
