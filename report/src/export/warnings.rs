//! What a result itself shows about how far its numbers can be trusted.

use crate::rank::{Timing, distinct, group, is_ranked, run_name};
use crate::stats::median;
use crate::summary::{listed, plural};
use chunkbench_model::axis::Axis;
use chunkbench_model::format::FormatName;
use chunkbench_model::record::{Case, Run};
use chunkbench_model::units::duration;

/// Under this many seconds, waking a thread takes as long as the work.
const TOO_SHORT: f64 = 2e-4;

/// What qualifies these runs' numbers, each with its fix.
pub fn warnings(runs: &[Run]) -> Vec<String> {
    let mut all = Vec::new();
    for run in runs {
        let cases = ranked(run);
        // `tune` searches the codecs on purpose.
        let mixed = mixed_codecs(&cases).filter(|_| run.advice.is_none());
        all.extend(
            [native_alone(&cases), mixed, generated(run, &cases)]
                .into_iter()
                .flatten(),
        );
        all.extend(warnings_of(run));
    }
    all.extend(machines(runs));
    distinct(all)
}

fn ranked(run: &Run) -> Vec<&Case> {
    run.cases.iter().filter(|case| is_ranked(case)).collect()
}

/// The warnings about how a run measured, which matter to a gate as well as to a choice of layout.
pub(crate) fn warnings_of(run: &Run) -> Vec<String> {
    let cases = ranked(run);
    let found = [
        truncated(run),
        short(run, &cases),
        cache(&cases),
        retried(&cases),
    ]
    .into_iter()
    .flatten();
    run.notes
        .iter()
        .cloned()
        .chain(found)
        .chain(unchecked(&cases))
        .collect()
}

/// Says so if a run was read from a CSV that lacks some of its rows.
pub(crate) fn truncated(run: &Run) -> Option<String> {
    run.truncated.then(|| {
        let name = run_name(run);
        format!("the CSV of run {name} is truncated: it was cut off, or rows were removed; copy the whole file again")
    })
}

fn unchecked(cases: &[&Case]) -> Vec<String> {
    let reasons = group(
        cases.iter().filter(|case| !case.unchecked.is_empty()),
        |case| &case.unchecked,
    );
    reasons
        .iter()
        .map(|same| {
            format!(
                "unchecked in {}: {}",
                plural(same.len(), "case"),
                same[0].unchecked
            )
        })
        .collect()
}

/// Says so if these runs' times come from different machines.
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

fn values<'a>(axis: Axis, cases: &[&'a Case]) -> Vec<std::borrow::Cow<'a, str>> {
    axis.values(cases.iter().copied())
}

fn native_alone(cases: &[&Case]) -> Option<String> {
    let axes = [
        (Axis::Format, "formats"),
        (Axis::Codec, "codecs"),
        (Axis::Shards, "shards"),
    ];
    let ranked: Vec<&str> = axes
        .iter()
        .filter(|(axis, _)| values(*axis, cases).len() > 1)
        .map(|(_, name)| *name)
        .collect();
    (!ranked.is_empty() && values(Axis::Reader, cases) == ["native"]).then(|| {
        let has = |hdf5: bool| cases.iter().any(|case| case.layout.typed().is_some_and(|layout| (layout.format == FormatName::Hdf5) == hdf5));
        let readers: Vec<&str> = [has(true).then_some("h5py"), has(false).then_some("zarr-python")].into_iter().flatten().collect();
        format!(
            "only the native reader ranked these {}, and Python's libraries may rank them otherwise; if you read from Python, run again with --reader {}",
            listed(ranked, 3),
            readers.join(" ")
        )
    })
}

fn mixed_codecs(cases: &[&Case]) -> Option<String> {
    let formats = group(cases.iter().copied(), |case| &case.layout.format);
    let codecs: Vec<_> = formats
        .iter()
        .map(|cases| (&cases[0].layout.format, values(Axis::Codec, cases)))
        .collect();
    let shared = codecs
        .first()?
        .1
        .iter()
        .any(|codec| codecs.iter().all(|(_, others)| others.contains(codec)));
    (!shared && codecs.iter().all(|(_, codecs)| !codecs.is_empty())).then(|| {
        let each = codecs.iter().map(|(format, codecs)| format!("{format}: {}", codecs.join(", ")));
        let each = each.collect::<Vec<_>>().join("; ");
        format!("the formats have different codecs ({each}), so this compares codecs too; for like with like, add --codec zstd:3")
    })
}

fn generated(run: &Run, cases: &[&Case]) -> Option<String> {
    let is_compressed = |case: &&Case| {
        case.layout
            .typed()
            .is_some_and(|layout| !layout.codec.is_none())
    };
    (!run.data.generator.is_empty() && cases.iter().any(is_compressed)).then(|| {
        "generated data does not compress as yours does, so sizes and decoding times will differ; give your own file as INPUT".into()
    })
}

fn short(run: &Run, cases: &[&Case]) -> Option<String> {
    let timing = Timing::of([run]);
    let time = |case: &Case| median(timing.seconds(case));
    let short = cases
        .iter()
        .filter(|case| time(case).is_some_and(|time| time < TOO_SHORT))
        .count();
    (short > 0).then(|| {
        let (cases, limit) = (plural(short, "case"), duration(TOO_SHORT));
        format!("{cases} took under {limit}, which is too short to time well; use a larger array or more windows")
    })
}

fn cache(cases: &[&Case]) -> Option<String> {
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
