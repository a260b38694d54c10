//! Writes the outcome of the regression gate as JSON, for `compare --format json`.
//!
//! The *regression gate* (`chunkbench compare`) fails if a new case is worse than the same case in
//! the *base*, the version before the change. A *case* is an array's layout with a store, a reader
//! and a workload. A *figure* is a measured quantity, such as time or requests. An *axis* is one
//! respect in which cases differ, such as codec, store or reader.

use serde_json::{Value, json};

use super::change::{Change, Finding};
use super::{Comparison, MeasuredPair};
use crate::export::axes;
use crate::rank::CaseRef;

/// Returns a JSON object that identifies a case by its array, axes and workload. `more` is an
/// object with what there is to say about the case, and its fields are added at the end.
fn case_json(at: CaseRef, more: Value) -> Value {
    let mut fields = axes(at);
    fields.insert("workload".into(), at.case.workload.as_str().into());
    if let Value::Object(more) = more {
        fields.extend(more);
    }
    fields.into()
}

/// Returns the JSON key and object for the change in one figure.
///
/// The verdict `advice` marks a change that is worth a look but does not fail the gate.
fn figure_json(change: &Change) -> (String, Value) {
    let verdict = match change.finding {
        Finding::Worse => "regression",
        Finding::Doubtful | Finding::Ungated | Finding::Recounted => "advice",
        Finding::Better => "better",
        Finding::Same => "same",
    };
    let Change {
        figure,
        base,
        new,
        ratio,
        ..
    } = change;
    let fields = json!({
        "verdict": verdict, "unit": figure.unit(), "base": base, "new": new,
        "ratio": ratio.value, "interval": ratio.interval,
    });
    (figure.key().into(), fields)
}

impl Comparison<'_> {
    /// Writes the overall verdict as JSON, with a verdict for each figure of each case.
    pub fn json(&self) -> String {
        let compared = |pair: &MeasuredPair| {
            let figures: serde_json::Map<_, _> = pair.changes.iter().map(figure_json).collect();
            case_json(
                pair.new,
                json!({"regression": pair.has(Finding::Worse), "figures": figures}),
            )
        };
        let cases_with_reasons = |cases: &[(CaseRef, String)]| -> Vec<Value> {
            cases
                .iter()
                .map(|(at, reason)| case_json(*at, json!({"reason": reason})))
                .collect()
        };
        let (verdict, reason) = match self.passes() {
            Ok(true) => ("pass", None),
            Ok(false) => ("regression", None),
            Err(error) => ("none", Some(error.one_line())),
        };
        let whole = json!({
            "verdict": verdict,
            "reason": reason,
            "regressions": self.regressions(),
            "threshold": self.gate.threshold,
            "paired": self.paired,
            "versions": self.versions,
            "cases": self.measured.iter().map(compared).collect::<Vec<_>>(),
            "failed": cases_with_reasons(&self.broken),
            "not_compared": cases_with_reasons(&self.uncompared),
            "warnings": self.warnings(),
        });
        format!("{whole:#}\n")
    }
}
