//! Writes the outcome of the regression gate as JSON, for `compare --format json`.

use serde_json::{Value, json};

use super::change::{Change, Finding};
use super::{Comparison, MeasuredPair};
use crate::export::axes;
use crate::rank::CaseRef;

/// A case's array, axes and workload as a JSON object, followed by the fields of the object `more`.
fn case(at: CaseRef, more: Value) -> Value {
    let mut fields = axes(at);
    fields.insert("workload".into(), at.case.workload.as_str().into());
    if let Value::Object(more) = more {
        fields.extend(more);
    }
    fields.into()
}

/// The JSON key and object for the change in one figure.
fn figure(change: &Change) -> (String, Value) {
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
            let figures: serde_json::Map<_, _> = pair.changes.iter().map(figure).collect();
            case(
                pair.new,
                json!({"regression": pair.has(Finding::Worse), "figures": figures}),
            )
        };
        let with_reasons = |cases: &[(CaseRef, String)]| -> Vec<Value> {
            cases
                .iter()
                .map(|(at, reason)| case(*at, json!({"reason": reason})))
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
            "failed": with_reasons(&self.broken),
            "not_compared": with_reasons(&self.uncompared),
            "warnings": self.warnings(),
        });
        format!("{whole:#}\n")
    }
}
