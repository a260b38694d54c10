//! A comparison as data.

use serde_json::{Value, json};

use super::figures::Change;
use super::{Comparison, Finding, Measured};
use crate::export::axes;
use crate::rank::CaseRef;

fn case(at: CaseRef, more: Value) -> Value {
    let mut fields = axes(at);
    fields.insert("workload".into(), at.case.workload.as_str().into());
    if let Value::Object(more) = more {
        fields.extend(more);
    }
    fields.into()
}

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
    /// For another program: the verdict, and that of each figure of each case.
    pub fn json(&self) -> String {
        let compared = |pair: &Measured| {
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
