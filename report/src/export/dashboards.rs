//! Exports runs for the dashboards of Bencher and github-action-benchmark. The export for asv
//! shares the naming of cases.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *round* times every case once.
//!
//! A *figure* is a measured quantity, such as time or requests. An *axis* is one respect in which
//! cases differ, such as codec, store or reader. A case's *basis* says whether all of the work was
//! measured, or only a part.

use serde_json::{Map, Value, json};

use crate::figure::Figure;
use crate::rank::{Timing, data_name, describe_exactly, group, is_ranked, store_kind};
use crate::stats::{median, median_interval};
use crate::summary::plural;
use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Basis, Case, Run};

/// A case with its times and a name. A dashboard follows a benchmark over time by its name, so the
/// same case must get the same name in every run.
pub(super) struct NamedCase<'a> {
    pub(super) name: String,
    pub(super) case: &'a Case,
    /// The time of each round by which the case is ranked.
    pub(super) seconds: Vec<f64>,
}

impl NamedCase<'_> {
    /// Returns the case's requests, bytes read, objects and stored size, as far as they were
    /// measured.
    pub(super) fn counts(&self) -> impl Iterator<Item = (Figure, f64)> {
        Figure::COUNTS
            .into_iter()
            .filter_map(|figure| Some((figure, figure.count(self.case)?)))
    }
}

/// Names each case of a run by its workload, layout, reader's options, array and kind of store. The
/// store's path is left out. The run's other cases affect a name in one way only: if two cases
/// would have the same name, each gets its store appended.
pub(super) fn named_cases(run: &Run) -> Vec<NamedCase<'_>> {
    /// The default values, which a name leaves out.
    const DEFAULTS: [(Axis, &str); 5] = [
        (Axis::ReadChunks, "default"),
        (Axis::ThreadsPerWorker, "1"),
        (Axis::InFlight, "16"),
        (Axis::Cache, "warm"),
        (Axis::Network, "none"),
    ];
    let name = |case: &Case| {
        let is_in_name = |axis: &Axis| {
            !axis.is_layout()
                && ![Axis::Store, Axis::Workload].contains(axis)
                && !DEFAULTS.contains(&(*axis, &axis.of(case)))
        };
        let mut parts = vec![case.workload.clone(), case.layout.to_string()];
        parts.extend(
            Axis::all()
                .filter(is_in_name)
                .filter_map(|axis| describe_exactly(axis, case)),
        );
        parts.push(format!("{} on {}", data_name(run), store_kind(case)));
        if case.basis != Basis::Measured {
            parts.push(case.basis.name().to_owned());
        }
        parts.join(", ")
    };
    let timing = Timing::of([run]);
    let mut named = Vec::new();
    for namesakes in group(&run.cases, |case| name(case)) {
        for &case in &namesakes {
            let mut name = name(case);
            if namesakes.len() > 1 {
                name = format!("{name} {}", case.store);
            }
            let seconds = timing.seconds(case);
            named.push(NamedCase {
                name,
                case,
                seconds,
            });
        }
    }
    named
}

/// Returns the cases that have times, one for each name. A dashboard takes one value for each name,
/// so if several runs have a case, the case from the last of `runs` is returned.
fn latest_cases(runs: &[Run]) -> impl Iterator<Item = NamedCase<'_>> {
    let all = runs
        .iter()
        .flat_map(named_cases)
        .filter(|named| is_ranked(named.case));
    group(all, |named| named.name.clone())
        .into_iter()
        .filter_map(|mut same| same.pop())
}

/// Writes runs in Bencher Metric Format. Its built-in measure `latency` is in nanoseconds, and
/// `file-size` in bytes.
pub fn bmf(runs: &[Run]) -> String {
    let measures = |named: NamedCase| {
        let nanoseconds = || named.seconds.iter().map(|time| time * 1e9);
        let mut measures = json!({"latency": {"value": median(nanoseconds())}});
        if let Some((low, high)) = median_interval(nanoseconds()) {
            measures["latency"]["lower_value"] = low.into();
            measures["latency"]["upper_value"] = high.into();
        }
        for (figure, value) in named.counts() {
            let slug = if figure == Figure::StoredSize {
                "file-size".into()
            } else {
                figure.name().replace(' ', "-")
            };
            measures[slug] = json!({"value": value});
        }
        (named.name, measures)
    };
    let whole: Map<_, _> = latest_cases(runs).map(measures).collect();
    format!("{:#}\n", Value::from(whole))
}

/// Writes runs as the JSON that github-action-benchmark reads as the tool `customSmallerIsBetter`.
pub fn github_action_benchmark(runs: &[Run]) -> String {
    let mut entries = Vec::new();
    for named in latest_cases(runs) {
        let milliseconds: Vec<f64> = named.seconds.iter().map(|time| time * 1e3).collect();
        let extra = format!(
            "chunkbench: the median of {}",
            plural(milliseconds.len(), "round")
        );
        let middle = median(milliseconds.iter().copied());
        let mut time = json!({"name": named.name, "unit": "ms", "value": middle, "extra": extra});
        if let Some((low, high)) = median_interval(milliseconds) {
            // The format has only a symmetric range, so give half the width of the 95% interval.
            time["range"] = format!("± {:.6}", (high - low) / 2.0).into();
        }
        entries.push(time);
        for (figure, value) in named.counts() {
            let name = format!("{} ({})", named.name, figure.name());
            entries.push(json!({"name": name, "unit": figure.unit(), "value": value}));
        }
    }
    format!("{:#}\n", Value::from(entries))
}
