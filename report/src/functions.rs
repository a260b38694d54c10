//! Answers a run that timed nothing but the user's own functions: how long each takes in each Python
//! environment, which got slower, and which versions were compared.
//!
//! A *case* is one function in one environment. The *base* is the environment that the others are
//! compared with.

use std::collections::BTreeSet;

use chunkbench_model::axis::Baseline;
use chunkbench_model::record::{Case, Run};
use chunkbench_model::units::duration;

use crate::compare;
use crate::export::document::{Column, Document, Table, Tone};
use crate::export::{self, Style, origin};
use crate::rank::{self, CaseRef, Entry, distinct, group, is_ranked, outcome};
use crate::summary::gains::{PAIRED_RATIOS, is_noticeable};
use crate::summary::{directed, in_few_words, listed, plural};

/// The most packages that a sentence names.
const MOST_PACKAGES: usize = 12;

/// The answer for one run.
pub struct FunctionReport {
    /// The gate's verdict, or what was timed if there is no base.
    pub headline: String,
    /// Each column's heading and cells. The first names the functions.
    pub columns: Vec<(String, Vec<String>)>,
    /// Sentences on the versions of the packages, and on how to read the table.
    pub notes: Vec<String>,
}

/// Returns a package's version in an environment, as any of its cases saw it.
fn version_in<'a>(run: &'a Run, environment: &str, package: &str) -> Option<&'a str> {
    let mut cases = run.cases.iter().filter(|case| case.python == environment);
    cases.find_map(|case| Some(case.versions.get(package)?.as_str()))
}

/// Returns a sentence on the packages whose versions differ between the environments, and one on
/// those whose versions do not.
fn versions(run: &Run, environments: &[&str]) -> Vec<String> {
    let packages: BTreeSet<&String> = (run.cases.iter())
        .flat_map(|case| case.versions.keys())
        .collect();
    let mut differing = Vec::new();
    let mut shared = Vec::new();
    for package in packages {
        let version = |environment: &&str| version_in(run, environment, package);
        if let [Some(only)] = distinct(environments.iter().map(version))[..] {
            shared.push(format!("{package} {only}"));
            continue;
        }
        let in_each = environments.iter().map(|environment| {
            format!(
                "{} in {environment}",
                version(environment).unwrap_or("unused")
            )
        });
        differing.push(format!(
            "{package} {}",
            in_each.collect::<Vec<_>>().join(", ")
        ));
    }
    let mut sentences = Vec::new();
    let is_compared = environments.len() > 1;
    if !differing.is_empty() {
        let omitted = differing.len().saturating_sub(MOST_PACKAGES);
        differing.truncate(MOST_PACKAGES);
        if omitted > 0 {
            differing.push(format!("and {omitted} more"));
        }
        sentences.push(format!("Versions that differ: {}.", differing.join("; ")));
    } else if is_compared {
        sentences.push("The packages in use have the same versions in each environment.".into());
    }
    if !shared.is_empty() {
        let opening = if is_compared {
            "The same in each"
        } else {
            "Versions"
        };
        sentences.push(format!("{opening}: {}.", listed(shared, MOST_PACKAGES)));
    }
    sentences
}

impl FunctionReport {
    /// Returns the answer, or `None` if the run is about more than functions.
    pub fn of(run: &Run) -> Option<Self> {
        if !run.is_of_functions() {
            return None;
        }
        let functions = group(rank::cases(std::slice::from_ref(run)), |at| {
            &at.case.workload
        });
        let environments = distinct(run.cases.iter().map(|case| case.python.as_str()));
        let base = run.baseline.parse::<Baseline>().ok();
        let is_base = |case: &Case| base.as_ref().is_some_and(|base| base.holds(case));
        let includes_open = false;
        let timed = |at: CaseRef<'_>| is_ranked(at.case);

        let names = functions
            .iter()
            .map(|cases| in_few_words(run, cases[0].case));
        let mut columns = vec![("function".to_owned(), names.collect())];
        let mut changes = Vec::new();
        let mut ratios_differ = false;
        for &environment in &environments {
            let mut times = Vec::new();
            let mut speeds = Vec::new();
            for cases in &functions {
                let own = cases.iter().find(|at| at.case.python == environment);
                let old = cases.iter().find(|at| is_base(at.case));
                let [new, old] =
                    [own, old].map(|at| Entry::of(*at.filter(|&&at| timed(at))?, includes_open));
                times.push(match (&new, own) {
                    (Some(entry), _) => duration(entry.time),
                    (None, Some(at)) => outcome(at.case).0.name().to_owned(),
                    (None, None) => String::new(),
                });
                let mut speed = String::new();
                if let (Some(new), Some(old)) = (new, old)
                    && !is_base(new.case())
                    && let Some(ratio) = new.ratio_to(&old)
                {
                    speed = directed(ratio, "slower", "faster");
                    ratios_differ |= is_noticeable(ratio.value * old.time / new.time);
                }
                speeds.push(speed);
            }
            columns.push((environment.to_owned(), times));
            if speeds.iter().any(|speed| !speed.is_empty()) {
                changes.push((format!("{environment} is"), speeds));
            }
        }
        columns.extend(changes);

        let mut notes = versions(run, &environments);
        notes.push("Each time is the median of one call.".into());
        if ratios_differ {
            notes.push(PAIRED_RATIOS.into());
        }
        let headline = match compare::as_saved(run) {
            Some(comparison) => comparison.headline(),
            None => format!("The times of {}.", plural(functions.len(), "function")),
        };
        Some(Self {
            headline,
            columns,
            notes,
        })
    }
}

/// Returns the report on one run of functions, or `None` for anything else.
fn document(runs: &[Run]) -> Option<Document> {
    let [run] = runs else {
        return None;
    };
    let report = FunctionReport::of(run)?;
    let mut document = Document::new(&plural(report.columns[0].1.len(), "function"));
    document.text(origin(run), Tone::Faint);
    for sentence in export::unfinished(runs) {
        document.text(sentence, Tone::Bad);
    }
    document.space();
    document.text(report.headline, Tone::Plain);
    document.space();
    let mut columns = Vec::new();
    for (index, (head, cells)) in report.columns.into_iter().enumerate() {
        columns.push(match index {
            0 => Column::text(head, cells),
            _ => Column::figures(head, cells.into_iter().map(Some)),
        });
    }
    document.table(Table {
        columns,
        ..Table::default()
    });
    export::reasons(&mut document, runs, usize::MAX);
    document.space();
    for note in report.notes {
        document.text(note, Tone::Faint);
    }
    Some(document)
}

/// Returns the report for a terminal, or `None` unless `runs` is one run of functions.
pub fn table(runs: &[Run], style: Style) -> Option<String> {
    Some(document(runs)?.terminal(style))
}

/// Returns the same as Markdown, with the warnings.
pub fn markdown(runs: &[Run]) -> Option<String> {
    let mut document = document(runs)?;
    document.list("Warnings", export::warnings(runs));
    Some(document.markdown())
}
