//! A comparison for a terminal or a job summary.

use super::figures::{Change, Figure};
use super::overheads::{LEAST_MEMORY, LEAST_OPEN_S, UNPAIRED_OPEN};
use super::{Comparison, Finding, LEVEL, Measured};
use crate::export::document::{Column, Document, Table, Tone};
use crate::export::{Style, origin};
use crate::rank::{CaseRef, Labels, describe, group, run_name, runs_of};
use crate::summary::{listed, plural, ratio};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Basis, Run};
use chunkbench_model::units::MIB;

/// The most rows of one section. A comment on GitHub holds 65,536 characters.
const ROWS: usize = 60;

pub(super) fn runs(base: &Run, new: &Run) -> String {
    format!("New: {}. Base: {}", origin(new), origin(base))
}

/// Names cases by what sets them apart.
struct Names<'a> {
    labels: Labels<'a>,
    varying: Vec<Axis>,
    several_arrays: bool,
    several_runs: bool,
}

impl<'a> Names<'a> {
    fn of(&self, at @ CaseRef { run, case, .. }: CaseRef<'a>) -> String {
        let mut parts = vec![self.labels.workload(at).to_owned(), case.layout.to_string()];
        let told = self
            .varying
            .iter()
            .filter(|&&axis| axis != Axis::Network || case.simulated());
        parts.extend(told.filter_map(|&axis| describe(axis, case)));
        parts.extend(self.several_arrays.then(|| self.labels.data(at).to_owned()));
        parts.extend(self.several_runs.then(|| format!("run {}", run_name(run))));
        let marks = [
            (case.basis != Basis::Measured).then(|| case.basis.name()),
            case.is_unchecked().then_some("unchecked"),
            (!case.fallback.is_empty()).then_some("fallback"),
            case.was_retried().then_some("retried"),
        ];
        let marks: Vec<&str> = marks.into_iter().flatten().collect();
        if marks.is_empty() {
            parts.join(", ")
        } else {
            format!("{} [{}]", parts.join(", "), marks.join(", "))
        }
    }
}

impl<'a> Comparison<'a> {
    /// For a terminal. It leaves out the warnings.
    pub fn table(&self, style: Style) -> String {
        self.document().terminal(style)
    }

    /// For a job summary or a comment, with the warnings.
    pub fn markdown(&self) -> String {
        let mut document = self.document();
        document.list(
            "Why there is no verdict",
            self.passes()
                .err()
                .iter()
                .map(chunkbench_model::Error::one_line)
                .collect(),
        );
        document.list("Warnings", self.warnings());
        document.markdown()
    }

    fn document(&self) -> Document {
        let mut document = Document::new(&match self.passes() {
            Ok(true) => format!("no regression in {}", plural(self.measured.len(), "case")),
            Ok(false) => format!(
                "{} in {}",
                plural(self.regressions(), "regression"),
                plural(self.measured.len() + self.broken.len(), "case")
            ),
            Err(_) => "no verdict".into(),
        });
        let shown: Vec<CaseRef> = self
            .measured
            .iter()
            .map(|pair| pair.new)
            .chain(
                self.broken
                    .iter()
                    .chain(&self.uncompared)
                    .map(|(at, _)| *at),
            )
            .collect();
        let settings = Axis::all().filter(|axis| !axis.is_layout() && *axis != Axis::Workload);
        let (varying, fixed): (Vec<Axis>, Vec<Axis>) =
            settings.partition(|axis| axis.values(shown.iter().map(|at| at.case)).len() > 1);
        let labels = Labels::of(runs_of(&shown));
        let names = Names {
            varying,
            several_arrays: shown
                .iter()
                .any(|&at| labels.data(at) != labels.data(shown[0])),
            several_runs: self.paired && runs_of(&shown).len() > 1,
            labels,
        };
        document.text(format!("{}.", self.subject), Tone::Plain);
        if !self.versions.is_empty() {
            let each = self
                .versions
                .iter()
                .map(|it| format!("{} {} to {}", it.library, it.base, it.new));
            document.text(
                format!(
                    "Versions that differ, from base to new: {}.",
                    listed(each, ROWS)
                ),
                Tone::Plain,
            );
        }
        if let Some(first) = shown.first() {
            let said = [Axis::Store, Axis::Network, Axis::Reader]
                .into_iter()
                .filter(|axis| fixed.contains(axis));
            let said = said.filter(|&axis| axis != Axis::Network || first.case.simulated());
            let parts = (!names.several_arrays)
                .then(|| names.labels.data(*first).to_owned())
                .into_iter();
            document.text(
                parts
                    .chain(said.filter_map(|axis| describe(axis, first.case)))
                    .collect::<Vec<_>>()
                    .join(", "),
                Tone::Faint,
            );
        }

        self.changes(&mut document, &names, "Worse", Finding::Worse, Tone::Bad);
        document.list("Failed or missing", reasons(&self.broken, &names));
        let doubt = if self.paired {
            "Slower, but not significantly"
        } else {
            "Slower, which is advice and does not fail the gate"
        };
        self.changes(&mut document, &names, doubt, Finding::Doubtful, Tone::Plain);
        let ungated: Vec<&str> = (Figure::OVERHEADS.into_iter())
            .filter(|&figure| {
                self.measured
                    .iter()
                    .filter_map(|pair| pair.change(figure))
                    .any(|it| it.finding == Finding::Ungated)
            })
            .map(Figure::key)
            .collect();
        let heading = format!(
            "Costlier, which fails only with --gate {}",
            ungated.join(" ")
        );
        self.changes(
            &mut document,
            &names,
            &heading,
            Finding::Ungated,
            Tone::Plain,
        );
        let heading = "Counted in another way by the other version of chunkbench, which is advice: save a new base";
        self.changes(
            &mut document,
            &names,
            heading,
            Finding::Recounted,
            Tone::Plain,
        );
        self.changes(&mut document, &names, "Better", Finding::Better, Tone::Good);
        self.unchanged(&mut document, &names);
        document.list("Not compared", reasons(&self.uncompared, &names));
        document.space();
        document.text(self.legend(), Tone::Faint);
        document
    }

    fn changes(
        &self,
        document: &mut Document,
        names: &Names<'a>,
        heading: &str,
        finding: Finding,
        tone: Tone,
    ) {
        let largest = |pair: &Measured| {
            pair.changes
                .iter()
                .filter(|change| change.finding == finding)
                .map(|change| change.ratio.value.ln().abs())
                .fold(0.0, f64::max)
        };
        let mut pairs: Vec<&Measured> = self
            .measured
            .iter()
            .filter(|pair| pair.has(finding))
            .collect();
        pairs.sort_by(|a, b| largest(b).total_cmp(&largest(a)));
        let mut rows: Vec<(String, &Change)> = Vec::new();
        for pair in pairs.iter().take(ROWS) {
            let mut name = names.of(pair.new);
            rows.extend(
                pair.changes
                    .iter()
                    .filter(|change| change.finding == finding)
                    .map(|change| (std::mem::take(&mut name), change)),
            );
        }
        if rows.is_empty() {
            return;
        }
        let mut columns = sides(&rows);
        columns.insert(
            1,
            Column::text(
                "figure",
                rows.iter().map(|(_, change)| change.figure.name().into()),
            ),
        );
        document.heading(heading);
        document.table(Table {
            columns,
            tones: vec![tone; rows.len()],
            spill: None,
        });
        more(document, pairs.len());
    }

    fn unchanged(&self, document: &mut Document, names: &Names<'a>) {
        let is_same = |pair: &&Measured| {
            pair.changes
                .iter()
                .all(|change| change.finding == Finding::Same)
        };
        let all: Vec<&Measured> = self.measured.iter().filter(is_same).collect();
        let pairs = &all[..all.len().min(ROWS)];
        if pairs.is_empty() {
            return;
        }
        let rows: Vec<(String, &Change)> = pairs
            .iter()
            .map(|pair| (names.of(pair.new), &pair.changes[0]))
            .collect();
        let counts = |pair: &&Measured| {
            let moved = pair.changes.iter().filter(|change| {
                Figure::COUNTS.contains(&change.figure) && (change.new - change.base).abs() > 0.0
            });
            match moved
                .map(|change| format!("{} {}", change.figure.name(), ratio(change.ratio)))
                .collect::<Vec<_>>()
            {
                moved if !moved.is_empty() => moved.join(", "),
                _ if pair.is_counted() => "equal".into(),
                _ => "not counted".into(),
            }
        };
        let mut columns = sides(&rows);
        columns.push(Column::text("counts", pairs.iter().map(counts)));
        columns.extend(Figure::OVERHEADS.map(|figure| {
            let moved = |change: &Change| {
                format!(
                    "{} to {}",
                    figure.show(change.base),
                    figure.show(change.new)
                )
            };
            Column::figures(
                figure.name(),
                pairs.iter().map(|pair| pair.change(figure).map(moved)),
            )
            .spare(1)
        }));
        document.heading(if self.blind.is_some() {
            "Not shown to have changed"
        } else {
            "Unchanged"
        });
        document.table(Table {
            columns,
            ..Table::default()
        });
        more(document, all.len());
    }

    fn legend(&self) -> String {
        let counts = format!(
            "A case fails if its requests, bytes read, objects or stored size are over {}x the base's",
            self.gate.threshold
        );
        let time = match (self.paired, self.gate.time) {
            (true, _) => format!(
                ", or its time is, and a sign test over the paired rounds agrees at {LEVEL}. Intervals are 95%."
            ),
            (false, true) => {
                ", or its median time is. Times are unpaired, so they have no interval.".into()
            }
            (false, false) => {
                ". Times are unpaired medians, and only --gate-time gates them.".into()
            }
        };
        let remote = self
            .measured
            .iter()
            .any(|pair| pair.base.case.is_remote() || pair.new.case.is_remote());
        let times = if self.paired {
            self.gate.threshold
        } else {
            self.gate.threshold.max(UNPAIRED_OPEN)
        };
        let open = format!(
            " Open time fails if it is clearly over {times}x, and {} ms more.",
            LEAST_OPEN_S * 1e3
        );
        let memory = format!(
            " Peak memory fails if it is clearly over {}x, and {} MiB more.",
            self.gate.threshold,
            LEAST_MEMORY / MIB
        );
        let asked: String = [
            self.gate.open.then_some(open),
            self.gate.memory.then_some(memory),
        ]
        .into_iter()
        .flatten()
        .collect();
        format!(
            "{counts}{time}{asked}{}",
            if remote {
                " On a server or a link, time is open plus read."
            } else {
                ""
            }
        )
    }
}

fn sides(rows: &[(String, &Change)]) -> Vec<Column> {
    let side = |head, of: fn(&Change) -> f64| {
        Column::figures(
            head,
            rows.iter()
                .map(|(_, change)| Some(change.figure.show(of(change)))),
        )
    };
    let moved = |change: &Change| {
        if change.ratio.value.is_finite() {
            ratio(change.ratio)
        } else {
            "from none".into()
        }
    };
    vec![
        Column::text("case", rows.iter().map(|(name, _)| name.clone())),
        side("base", |change| change.base),
        side("new", |change| change.new),
        Column::text("new / base", rows.iter().map(|(_, change)| moved(change))),
    ]
}

fn more(document: &mut Document, total: usize) {
    if total > ROWS {
        document.text(
            format!("  and {}", plural(total - ROWS, "more case")),
            Tone::Faint,
        );
    }
}

fn reasons<'a>(cases: &[(CaseRef<'a>, String)], names: &Names<'a>) -> Vec<String> {
    let item = |same: &Vec<&(CaseRef<'a>, String)>| {
        format!(
            "{}: {}",
            listed(same.iter().map(|(at, _)| names.of(*at)), 3),
            same[0].1
        )
    };
    group(cases, |(_, why)| why)
        .iter()
        .take(ROWS)
        .map(item)
        .collect()
}
