//! Writes the outcome of the regression gate for people: for a terminal, or as Markdown for CI.
//!
//! The *regression gate* (`chunkbench compare`) fails if a new case is worse than the same case in
//! the *base*, the version before the change. A *case* is an array's layout with a store, a reader
//! and a workload. A *figure* is a measured quantity, such as time or requests.
//!
//! A *finding* is the judgement on one figure of one case, such as worse or better. The *counts*
//! are requests, bytes read, objects and stored size. The *threshold* is the highest ratio of new
//! to base that passes. A comparison is *paired* if both sides took turns in one *run*, which is
//! one saved result. A *link* is a simulated network between the reader and the store, such as
//! `--network cloud`.

use std::fmt::Write;

use super::change::{Change, Finding};
use super::overheads::{LEAST_MEMORY, LEAST_OPEN_S, UNPAIRED_OPEN_RATIO};
use super::{Comparison, MeasuredPair, SIGNIFICANCE_LEVEL};
use crate::export::Style;
use crate::export::document::{Column, Document, Table, Tone};
use crate::figure::Figure;
use crate::rank::{CaseRef, Labels, describe, group, run_name, runs_of};
use crate::summary::{directed, in_few_words, listed, plural, with_marks};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::Basis;
use chunkbench_model::units::MIB;

/// The most cases that one section lists, so that the report fits the 65,536 characters of a
/// comment on GitHub.
const MOST_ROWS: usize = 60;

/// Builds the name of each case in the report. It knows what differs among the cases, so that a
/// name can leave out what all of them share.
struct CaseNames<'a> {
    /// The names of the cases' arrays and workloads.
    labels: Labels<'a>,
    /// The axes, such as store or reader, on which the cases differ.
    varying: Vec<Axis>,
    /// Whether the cases read different data, so that a name must include the array.
    several_arrays: bool,
    /// Whether a paired comparison covers several runs, so that a name must include the run.
    several_runs: bool,
}

impl<'a> CaseNames<'a> {
    /// Returns a case's name: its workload, its layout, whatever else varies, and its caveats.
    fn of(&self, at @ CaseRef { run, case, .. }: CaseRef<'a>) -> String {
        let is_function = run.is_of_functions();
        let mut parts = if is_function {
            vec![in_few_words(run, case)]
        } else {
            vec![self.labels.workload(at).to_owned(), case.layout.to_string()]
        };
        let named_axes = self
            .varying
            .iter()
            .filter(|&&axis| axis != Axis::Network || case.simulated());
        parts.extend(named_axes.filter_map(|&axis| describe(axis, case)));
        if self.several_arrays {
            parts.push(self.labels.data(at).to_owned());
        }
        if self.several_runs {
            parts.push(format!("run {}", run_name(run)));
        }
        // The caveats: only a part was measured, the values were not all checked, other code read
        // in place of the named reader, or requests had to be sent again.
        let marks = [
            (case.basis != Basis::Measured).then(|| case.basis.name()),
            (case.is_unchecked() && !is_function).then_some("unchecked"),
            (!case.fallback.is_empty()).then_some("fallback"),
            case.was_retried().then_some("retried"),
        ];
        let marks: Vec<&str> = marks.into_iter().flatten().collect();
        with_marks(&parts.join(", "), &marks)
    }
}

impl<'a> Comparison<'a> {
    /// Returns the comparison for a terminal, without the warnings.
    pub fn table(&self, style: Style) -> String {
        self.document().terminal(style)
    }

    /// Returns the comparison as Markdown for a job summary or a comment, with the warnings.
    pub fn markdown(&self) -> String {
        let mut document = self.document();
        if let Err(error) = self.passes() {
            document.list("Why there is no verdict", vec![error.one_line()]);
        }
        document.list("Warnings", self.warnings());
        document.markdown()
    }

    /// Returns the verdict in one sentence, which names the worst regressions.
    pub fn headline(&self) -> String {
        let cases = self.measured.iter().map(|pair| pair.new);
        let cases: Vec<CaseRef> = cases.chain(self.broken.iter().map(|(at, _)| *at)).collect();
        let are_functions = cases.iter().all(|at| at.run.is_of_functions());
        let has_several_sides = Axis::Python.values(cases.iter().map(|at| at.case)).len() > 1;
        let name = |CaseRef { run, case, .. }: CaseRef| {
            let mut name = in_few_words(run, case);
            if !are_functions {
                name = format!("{name} on {}", case.layout);
            }
            if has_several_sides {
                name = format!("{name} in {}", case.python);
            }
            name
        };
        let noun = if are_functions && !has_several_sides {
            "function"
        } else {
            "case"
        };
        let all = format!("{} ({})", plural(cases.len(), noun), self.subject);
        let percent = (self.gate.threshold - 1.0) * 100.0;
        match self.passes() {
            Ok(true) => return format!("No regression of over {percent:.0}% in {all}."),
            Err(error) => return format!("No verdict on regressions: {}.", error.cause()),
            Ok(false) => {}
        }
        let mut worse = Vec::new();
        for pair in &self.measured {
            let mut changes = pair.changes.iter();
            let first = changes.find(|change| change.finding == Finding::Worse);
            worse.extend(first.map(|change| (pair.new, change)));
        }
        worse.sort_by(|(_, a), (_, b)| b.ratio.value.total_cmp(&a.ratio.value));
        let failed = self
            .broken
            .iter()
            .map(|(at, _)| format!("{} failed", name(*at)));
        let slower = worse.iter().map(|(at, change)| match change.figure {
            Figure::Time => format!("{} is {}", name(*at), in_words(change)),
            figure => format!("{} has {} {}", name(*at), figure.name(), in_words(change)),
        });
        let regressions = plural(self.regressions(), "regression");
        format!(
            "{regressions} in {all}: {}.",
            listed(failed.chain(slower), 3)
        )
    }

    /// Builds the report: the verdict, what was compared, and a section for each kind of finding.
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
        let mut shown: Vec<CaseRef> = self.measured.iter().map(|pair| pair.new).collect();
        shown.extend(self.broken.iter().map(|(at, _)| *at));
        shown.extend(self.uncompared.iter().map(|(at, _)| *at));
        let settings = Axis::all().filter(|axis| !axis.is_layout() && *axis != Axis::Workload);
        let (varying, fixed): (Vec<Axis>, Vec<Axis>) =
            settings.partition(|axis| axis.values(shown.iter().map(|at| at.case)).len() > 1);
        let labels = Labels::of(runs_of(&shown));
        let names = CaseNames {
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
                .map(|version| format!("{} {} to {}", version.library, version.base, version.new));
            let text = format!(
                "Versions that differ, from base to new: {}.",
                listed(each, MOST_ROWS)
            );
            document.text(text, Tone::Plain);
        }
        // Say once what all cases share, since their names leave it out.
        if let Some(first) = shown.first().filter(|at| !at.run.is_of_functions()) {
            let mut shared = Vec::new();
            if !names.several_arrays {
                shared.push(names.labels.data(*first).to_owned());
            }
            for axis in [Axis::Store, Axis::Network, Axis::Reader] {
                if fixed.contains(&axis) && (axis != Axis::Network || first.case.simulated()) {
                    shared.extend(describe(axis, first.case));
                }
            }
            document.text(shared.join(", "), Tone::Faint);
        }

        self.add_changes(&mut document, &names, "Worse", Finding::Worse);
        document.list("Failed or missing", reasons(&self.broken, &names));
        let doubtful_heading = if self.paired {
            "Slower, but not significantly"
        } else {
            "Slower, which is advice and does not fail the gate"
        };
        self.add_changes(&mut document, &names, doubtful_heading, Finding::Doubtful);
        let ungated: Vec<&str> = Figure::OVERHEADS
            .into_iter()
            .filter(|&figure| {
                self.measured
                    .iter()
                    .filter_map(|pair| pair.change(figure))
                    .any(|change| change.finding == Finding::Ungated)
            })
            .map(Figure::key)
            .collect();
        let heading = format!(
            "Costlier, which fails only with --gate {}",
            ungated.join(" ")
        );
        self.add_changes(&mut document, &names, &heading, Finding::Ungated);
        let heading = "Counted in another way by the other version of chunkbench, which is advice: save a new base";
        self.add_changes(&mut document, &names, heading, Finding::Recounted);
        self.add_changes(&mut document, &names, "Better", Finding::Better);
        self.add_unchanged(&mut document, &names);
        document.list("Not compared", reasons(&self.uncompared, &names));
        document.space();
        document.text(self.legend(), Tone::Faint);
        document
    }

    /// Adds a table of the figures that have this finding, with the largest changes first.
    fn add_changes(
        &self,
        document: &mut Document,
        names: &CaseNames<'a>,
        heading: &str,
        finding: Finding,
    ) {
        let tone = match finding {
            Finding::Worse => Tone::Bad,
            Finding::Better => Tone::Good,
            _ => Tone::Plain,
        };
        // By the logarithm's size, a halving counts as much as a doubling.
        let largest_change = |pair: &MeasuredPair| {
            pair.changes
                .iter()
                .filter(|change| change.finding == finding)
                .map(|change| change.ratio.value.ln().abs())
                .fold(0.0, f64::max)
        };
        let mut pairs: Vec<&MeasuredPair> = self
            .measured
            .iter()
            .filter(|pair| pair.has(finding))
            .collect();
        pairs.sort_by(|a, b| largest_change(b).total_cmp(&largest_change(a)));
        let mut rows: Vec<(String, &Change)> = Vec::new();
        for pair in pairs.iter().take(MOST_ROWS) {
            // Only a case's first row shows its name.
            let mut name = names.of(pair.new);
            for change in &pair.changes {
                if change.finding == finding {
                    rows.push((std::mem::take(&mut name), change));
                }
            }
        }
        if rows.is_empty() {
            return;
        }
        let mut columns = value_columns(&rows);
        // The figure's name goes right after the case's name.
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
        add_omitted_count(document, pairs.len());
    }

    /// Adds a table of the cases in which no figure changed by more than the threshold.
    ///
    /// A row shows the case's time, how its counts moved, its open time and its peak memory.
    fn add_unchanged(&self, document: &mut Document, names: &CaseNames<'a>) {
        let is_same = |pair: &&MeasuredPair| {
            pair.changes
                .iter()
                .all(|change| change.finding == Finding::Same)
        };
        let all: Vec<&MeasuredPair> = self.measured.iter().filter(is_same).collect();
        let pairs = &all[..all.len().min(MOST_ROWS)];
        if pairs.is_empty() {
            return;
        }
        // A pair's first change is the change in time.
        let rows: Vec<(String, &Change)> = pairs
            .iter()
            .map(|pair| (names.of(pair.new), &pair.changes[0]))
            .collect();
        let counts = |pair: &&MeasuredPair| {
            let moved = pair.changes.iter().filter(|change| {
                Figure::COUNTS.contains(&change.figure) && (change.new - change.base).abs() > 0.0
            });
            let moved: Vec<String> = moved
                .map(|change| format!("{} {}", change.figure.name(), in_words(change)))
                .collect();
            if !moved.is_empty() {
                moved.join(", ")
            } else if pair.is_counted() {
                "equal".into()
            } else {
                "not counted".into()
            }
        };
        let mut columns = value_columns(&rows);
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
            .droppable(1)
        }));
        document.heading(if self.inconclusive.is_some() {
            "Not shown to have changed"
        } else {
            "Unchanged"
        });
        document.table(Table {
            columns,
            ..Table::default()
        });
        add_omitted_count(document, all.len());
    }

    /// Explains the rules by which a case fails.
    fn legend(&self) -> String {
        let threshold = self.gate.threshold;
        let mut text = format!(
            "A case fails if its requests, bytes read, objects or stored size are over {threshold}x the base's"
        );
        if self.paired {
            let _ = write!(
                text,
                ", or its time is, and a sign test over the paired rounds agrees at {SIGNIFICANCE_LEVEL}. Intervals are 95%."
            );
        } else if self.gate.time {
            text += ", or its median time is. Times are unpaired, so they have no interval.";
        } else {
            text += ". Times are unpaired medians, and only --gate-time gates them.";
        }
        if self.gate.open {
            let times = if self.paired {
                threshold
            } else {
                threshold.max(UNPAIRED_OPEN_RATIO)
            };
            let _ = write!(
                text,
                " Open time fails if it is clearly over {times}x, and {} ms more.",
                LEAST_OPEN_S * 1e3
            );
        }
        if self.gate.memory {
            let _ = write!(
                text,
                " Peak memory fails if it is clearly over {threshold}x, and {} MiB more.",
                LEAST_MEMORY / MIB
            );
        }
        let remote = self
            .measured
            .iter()
            .any(|pair| pair.base.case.is_remote() || pair.new.case.is_remote());
        if remote {
            text += " On a server or a link, time is open plus read.";
        }
        text
    }
}

/// Returns a change in words, such as `2.99x slower (2.90 to 3.10)`.
fn in_words(change: &Change) -> String {
    match change.figure {
        Figure::Time | Figure::Open => directed(change.ratio, "slower", "faster"),
        _ => directed(change.ratio, "higher", "lower"),
    }
}

/// Returns the columns for each row's case name, the base's value, the new value and their ratio.
fn value_columns(rows: &[(String, &Change)]) -> Vec<Column> {
    let side = |head, of: fn(&Change) -> f64| {
        Column::figures(
            head,
            rows.iter()
                .map(|(_, change)| Some(change.figure.show(of(change)))),
        )
    };
    let moved = |change: &Change| {
        // The ratio is infinite if the base's value was zero.
        if change.ratio.value.is_finite() {
            in_words(change)
        } else {
            "from none".into()
        }
    };
    vec![
        Column::text("case", rows.iter().map(|(name, _)| name.clone())),
        side("base", |change| change.base),
        side("new", |change| change.new),
        Column::text("change", rows.iter().map(|(_, change)| moved(change))),
    ]
}

/// Adds a line that says how many of `total` cases were left out of a table, if any.
fn add_omitted_count(document: &mut Document, total: usize) {
    if total > MOST_ROWS {
        document.text(
            format!("  and {}", plural(total - MOST_ROWS, "more case")),
            Tone::Faint,
        );
    }
}

/// Returns one list item for each distinct reason, with the names of the cases that it applies to.
fn reasons<'a>(cases: &[(CaseRef<'a>, String)], names: &CaseNames<'a>) -> Vec<String> {
    let item = |same: &Vec<&(CaseRef<'a>, String)>| {
        format!(
            "{}: {}",
            listed(same.iter().map(|(at, _)| names.of(*at)), 3),
            same[0].1
        )
    };
    group(cases, |(_, why)| why)
        .iter()
        .take(MOST_ROWS)
        .map(item)
        .collect()
}
