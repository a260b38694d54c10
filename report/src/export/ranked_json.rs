//! The rankings as data, with the tiers, ratios and intervals that the raw samples do not hold.

use serde_json::{Map, Value, json};

use super::rankings::marks;
use super::warnings;
use crate::rank::{self, CaseRef, Entry, Ranking};
use crate::summary;
use chunkbench_model::axis::Axis;
use chunkbench_model::record::Run;

/// How the text of [`rankings`] begins, which tells it from a result.
pub const RANKINGS_MARK: &str = "{\n  \"chunkbench_rankings\": ";

/// A case's array, and its value on each axis but the workload. An axis that does not apply is null.
pub(crate) fn axes(CaseRef { run, case, .. }: CaseRef) -> Map<String, Value> {
    let field = |axis: Axis| {
        let value = match (axis, axis.of(case)) {
            (Axis::Workers | Axis::ThreadsPerWorker | Axis::InFlight, number) => {
                json!(number.parse::<u64>().ok())
            }
            (_, text) => json!((!text.is_empty()).then_some(text)),
        };
        (axis.name().replace('-', "_"), value)
    };
    let axes = Axis::all()
        .filter(|axis| *axis != Axis::Workload)
        .map(field);
    std::iter::once(("array".to_owned(), run.array_of(case).into()))
        .chain(axes)
        .collect()
}

fn row(entry: &Entry) -> Value {
    let case = entry.case();
    let mut row = json!({
        "label": entry.label,
        "tier": entry.tier,
        "time_s": entry.time,
        "time_interval": entry.interval,
        "ratio": if entry.baseline { Some(1.0) } else { entry.speedup.map(|ratio| ratio.value) },
        "ratio_interval": entry.speedup.and_then(|ratio| ratio.interval),
        "rounds": entry.times.len(),
        "baseline": entry.baseline,
        "current": case.current,
        "recommended": case.recommended,
        "marks": marks(entry),
        "requests": entry.count(|sample| sample.requests),
        "bytes_read": entry.count(|sample| sample.bytes_read),
        "bytes_written": entry.count(|sample| sample.bytes_written),
        "stored_bytes": case.stored_bytes,
        "objects": case.objects,
        "tasks": summary::dask_tasks(entry),
        "cost_per_1000": summary::cost_per_1000(entry),
        "run_id": entry.cases[0].run.run_id,
    });
    if let Some(fields) = row.as_object_mut() {
        fields.extend(axes(entry.cases[0]));
    }
    row
}

fn ranking(ranking: &Ranking) -> Value {
    json!({
        "workload": ranking.name(),
        "covers": ranking.covers,
        "data": ranking.data,
        "setting": ranking.setting,
        "includes_open": ranking.includes_open,
        "paired": ranking.paired,
        "rows": ranking.entries.iter().map(row).collect::<Vec<_>>(),
    })
}

/// The answer, every ranking with the overall one first in its setting, and the last advice.
pub fn rankings(runs: &[Run]) -> String {
    let ranked = rank::rank(runs);
    let advice = runs.iter().rev().find_map(|run| run.advice.as_ref());
    let whole = json!({
        "chunkbench_rankings": 1,
        "answer": advice.map_or_else(|| summary::sentences(&ranked), |advice| advice.summary.clone()),
        "advice": advice,
        "rankings": summary::settings(&ranked).into_iter().flatten().map(ranking).collect::<Vec<_>>(),
        "warnings": warnings(runs),
    });
    format!("{whole:#}\n")
}
