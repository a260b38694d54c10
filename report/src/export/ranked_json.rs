//! Writes the rankings as JSON, with the tiers, ratios and intervals that the raw samples lack.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. A *tier* is a group of
//! entries whose times are not clearly different. A *setting* is the data, store and reader that
//! the entries of a ranking share. An *overall* ranking combines several workloads. An *axis* is
//! one respect in which cases differ, such as codec, store or reader.
//!
//! A *run* is one saved result. A *case* is a layout timed with one store, reader and workload, and
//! a *sample* is one such timing. A *ratio* is an entry's speed-up over the *baseline*, the entry
//! that the others are compared with. The *answer* is the sentences that name the best layouts, and
//! the *advice* is the layout that `tune` recommends.

use serde_json::{Map, Value, json};

use super::rankings::marks;
use super::warnings;
use crate::rank::{self, CaseRef, Entry};
use crate::summary::{self, StoreTable};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::Run;

/// The first characters of the JSON of [`rankings`], which tell such a file from a result.
pub const RANKINGS_MARK: &str = "{\n  \"chunkbench_rankings\": ";

/// Returns the JSON fields that say which case a row is about: `array`, and one field for each axis
/// except the workload, such as `codec` or `store`. An axis that does not apply to the case is
/// null.
pub(crate) fn axes(CaseRef { run, case, .. }: CaseRef) -> Map<String, Value> {
    let field = |axis: Axis| {
        let text = axis.flag_value(case);
        let value = match axis {
            Axis::Workers | Axis::ThreadsPerWorker | Axis::InFlight => {
                json!(text.parse::<u64>().ok())
            }
            _ if text.is_empty() => Value::Null,
            _ => json!(text),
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

/// Returns one entry of a ranking as a JSON object.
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

/// Returns a JSON object for each row of the tables that compare stores.
fn stores(tables: &[StoreTable]) -> Vec<Value> {
    let mut rows = Vec::new();
    for table in tables {
        for row in &table.rows {
            let reads = table.reads.iter().zip(&row.seconds);
            let reads = reads.map(|(read, seconds)| json!({"read": read, "time_s": seconds}));
            rows.push(json!({
                "table": table.title,
                "store": row.place,
                "best": row.best,
                "reads": reads.collect::<Vec<_>>(),
                "slowdown": row.slowdown.unwrap_or(1.0),
                "dollars_a_month": row.cost.map(|cost| cost.month),
                "lacks_reads": row.cost.is_some_and(|cost| cost.lacks_reads),
            }));
        }
    }
    rows
}

/// Writes the answer, the last advice, every ranking and the warnings as JSON. Each setting's
/// overall ranking comes before those of its workloads. If several runs have advice, the last run's
/// is written, and its summary is the answer.
pub fn rankings(runs: &[Run]) -> String {
    let ranked = rank::rank(runs);
    let advice = runs.iter().rev().find_map(|run| run.advice.as_ref());
    let answer = match advice {
        Some(advice) => advice.summary.clone(),
        None => summary::sentences(&ranked),
    };
    let mut rankings = Vec::new();
    for ranking in summary::settings(&ranked).into_iter().flatten() {
        let rows: Vec<Value> = ranking.entries.iter().map(row).collect();
        rankings.push(json!({
            "workload": ranking.name(),
            "covers": ranking.covers,
            "data": ranking.data,
            "setting": ranking.setting,
            "includes_open": ranking.includes_open,
            "paired": ranking.paired,
            "rows": rows,
        }));
    }
    let whole = json!({
        "chunkbench_rankings": 1,
        "answer": answer,
        "advice": advice,
        "stores": stores(&summary::store_tables(&ranked)),
        "rankings": rankings,
        "warnings": warnings(runs),
    });
    format!("{whole:#}\n")
}
