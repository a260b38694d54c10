//! Results for other tools' dashboards: Bencher and github-action-benchmark, and what asv shares with them.

use serde_json::{Map, Value, json};

use crate::compare::{Figure, store_kind};
use crate::rank::{Timing, data_name, describe, group, is_ranked};
use crate::stats::{median, median_interval};
use crate::summary::plural;
use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Basis, Case, Run};

/// A case under a name that it keeps from run to run.
pub(super) struct Series<'a> {
    pub(super) name: String,
    pub(super) case: &'a Case,
    timing: Timing,
}

impl Series<'_> {
    /// The times that rank it, in seconds.
    pub(super) fn seconds(&self) -> Vec<f64> {
        self.timing.seconds(self.case)
    }

    /// The counts that were measured.
    pub(super) fn counts(&self) -> impl Iterator<Item = (Figure, f64)> {
        Figure::COUNTS
            .into_iter()
            .filter_map(|figure| Some((figure, figure.count(self.case)?)))
    }
}

/// A run's cases. A name does not depend on the rest of the grid, and leaves out the store's path,
/// unless two cases would then share it.
pub(super) fn series(run: &Run) -> Vec<Series<'_>> {
    const USUAL: [(Axis, &str); 5] = [
        (Axis::ReadChunks, "default"),
        (Axis::ThreadsPerWorker, "1"),
        (Axis::InFlight, "16"),
        (Axis::Cache, "warm"),
        (Axis::Network, "none"),
    ];
    let name = |case: &Case| {
        let told = |axis: &Axis| {
            !axis.is_layout()
                && ![Axis::Store, Axis::Workload].contains(axis)
                && !USUAL.contains(&(*axis, &axis.of(case)))
        };
        let mut parts = vec![case.workload.clone(), case.layout.to_string()];
        parts.extend(
            Axis::all()
                .filter(told)
                .filter_map(|axis| describe(axis, case)),
        );
        parts.push(format!("{} on {}", data_name(run), store_kind(case)));
        parts.extend((case.basis != Basis::Measured).then(|| case.basis.name().to_owned()));
        parts.join(", ")
    };
    let timing = Timing::of([run]);
    let alike = group(&run.cases, |case| name(case));
    let told_apart = alike.iter().flat_map(|cases| {
        cases.iter().map(|&case| Series {
            name: if cases.len() > 1 {
                format!("{} {}", name(case), case.store)
            } else {
                name(case)
            },
            case,
            timing,
        })
    });
    told_apart.collect()
}

/// The cases that have numbers. These formats hold one value a name, so the last run's counts.
fn latest(runs: &[Run]) -> impl Iterator<Item = Series<'_>> {
    let all = runs
        .iter()
        .flat_map(series)
        .filter(|series| is_ranked(series.case));
    group(all, |series| series.name.clone())
        .into_iter()
        .filter_map(|mut same| same.pop())
}

pub(super) fn pretty(value: &Value) -> String {
    format!("{value:#}\n")
}

/// Bencher Metric Format. Its built-in measure `latency` is in nanoseconds, and `file-size` in bytes.
pub fn bmf(runs: &[Run]) -> String {
    let measures = |series: Series| {
        let nanoseconds = || series.seconds().into_iter().map(|time| time * 1e9);
        let mut measures = json!({"latency": {"value": median(nanoseconds())}});
        if let Some((low, high)) = median_interval(nanoseconds()) {
            measures["latency"]["lower_value"] = low.into();
            measures["latency"]["upper_value"] = high.into();
        }
        for (figure, value) in series.counts() {
            let slug = if figure == Figure::StoredSize {
                "file-size".into()
            } else {
                figure.name().replace(' ', "-")
            };
            measures[slug] = json!({"value": value});
        }
        (series.name, measures)
    };
    pretty(&latest(runs).map(measures).collect::<Map<_, _>>().into())
}

/// The entries that github-action-benchmark reads as the tool `customSmallerIsBetter`.
pub fn github_action_benchmark(runs: &[Run]) -> String {
    let mut entries = Vec::new();
    for series in latest(runs) {
        let milliseconds: Vec<f64> = series.seconds().iter().map(|time| time * 1e3).collect();
        let extra = format!(
            "chunkbench: the median of {}",
            plural(milliseconds.len(), "round")
        );
        let mut time = json!({"name": series.name, "unit": "ms", "value": median(milliseconds.iter().copied()), "extra": extra});
        if let Some((low, high)) = median_interval(milliseconds) {
            time["range"] = format!("± {:.6}", (high - low) / 2.0).into();
        }
        entries.push(time);
        let count = |(figure, value): (Figure, f64)| json!({"name": format!("{} ({})", series.name, figure.name()), "unit": figure.unit(), "value": value});
        entries.extend(series.counts().map(count));
    }
    pretty(&entries.into())
}
