//! Puts a report together: what was measured, the answer, the tables, and the cases that have no
//! time.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *ranking* orders layouts by time, and each of its rows is an *entry*. A *setting* is
//! the data, store and reader that the entries of a ranking share. The *answer* is the sentences
//! that name the best layouts.
//!
//! The *advice* is the layout that `tune` recommends. A *contest* is a set of rankings that differ
//! only in store, or only in reader, and each of them is a *side*. A *tier* is a group of entries
//! whose times are not clearly different. An *axis* is one respect in which cases differ, such as
//! codec. A *fallback* is other code that did the reading in place of the reader that was asked
//! for.

use super::document::{Document, Tone};
use super::rankings;
use crate::rank::{self, CaseRef, Labels, Ranking, describe, group};
use crate::summary::{self, Across, listed, on_one_line, plural};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Run, State, Status};
use chunkbench_model::units::size;

/// The most settings, runs or reasons that are shown in full.
const MOST_SHOWN: usize = 12;

/// Builds the whole report. With `all`, no table or list is cut.
pub(super) fn report(runs: &[Run], all: bool) -> Document {
    let limit = if all { usize::MAX } else { MOST_SHOWN };
    let mut document = heading(runs, limit);
    advice(&mut document, runs);
    let is_advice = runs.iter().all(|run| run.advice.is_some());
    let lists_arrays = |run: &Run| {
        run.advice
            .as_ref()
            .is_some_and(|advice| !advice.arrays.is_empty())
    };
    // Advice that lists its arrays is a whole report in itself, so stop here. Advice that lists no
    // arrays was saved by an older release, and its summary needs the tables below.
    if !all && runs.iter().all(lists_arrays) {
        return document;
    }
    let ranked = rank::rank(runs);
    // The answer names the fastest layout. After `tune` that could mislead, since the fastest
    // layout may break a limit that the user set. So the advice stands in place of the answer.
    let mut store_tables = Vec::new();
    if !is_advice || ranked.is_empty() {
        store_tables = summary::store_tables(&ranked);
        store_tables.truncate(limit);
        for table in &store_tables {
            rankings::stores(&mut document, table);
        }
        answer(&mut document, summary::findings(&ranked));
    }

    // The side-by-side tables put a star on the entries of the first tier, which the legend
    // explains.
    let mut has_stars = false;
    for across in [Across::Stores, Across::Readers] {
        for contest in summary::contests(&ranked, across)
            .iter()
            .filter(|contest| contest.leading)
            .take(limit)
        {
            rankings::side_by_side(&mut document, contest, all);
            has_stars |= contest
                .sides
                .iter()
                .any(|(_, side)| side.entries.len() > 1 && side.entries[0].tier.is_some());
        }
    }
    let mut settings = summary::settings(&ranked);
    let hidden = settings.len().saturating_sub(limit);
    settings.truncate(limit);
    let most_rows = if all { usize::MAX } else { rankings::ROWS };
    for setting in &settings {
        for (place, ranking) in setting.iter().enumerate() {
            let is_main_ranking = place == 0;
            rankings::ranking(&mut document, ranking, is_main_ranking, most_rows);
            rankings::read_chunks(&mut document, ranking, all);
        }
    }
    if hidden > 0 {
        document.space();
        document.text(
            format!(
                "report --all also shows {}.",
                plural(hidden, "more setting")
            ),
            Tone::Plain,
        );
    }
    rankings::workloads(&mut document, &ranked, limit);
    reasons(&mut document, runs, limit);

    let shown: Vec<&Ranking> = settings.into_iter().flatten().collect();
    let mut legend = rankings::legend(&shown, &store_tables);
    if has_stars {
        legend.push("*: in the first tier.".into());
    }
    if !legend.is_empty() {
        document.space();
        document.text(legend.join(" "), Tone::Faint);
    }
    document
}

/// Adds the answer: one sentence as a paragraph, or several as a list.
pub(super) fn answer(document: &mut Document, sentences: Vec<String>) {
    document.space();
    match &sentences[..] {
        [] => document.text(
            "No case has a time, so there is nothing to rank.",
            Tone::Plain,
        ),
        [one] => document.text(one, Tone::Plain),
        _ => document.items(sentences),
    }
}

/// Says where a run comes from: its label, date, commit and machine.
pub(crate) fn origin(run: &Run) -> String {
    let time = run
        .started_at
        .parse::<jiff::Timestamp>()
        .map(|time| time.strftime("%F %R UTC").to_string());
    let commit = run
        .git
        .as_ref()
        .filter(|git| !git.commit.is_empty())
        .map(|git| {
            let hash: String = git.commit.chars().take(8).collect();
            let on = if git.branch.is_empty() { "" } else { " on " };
            let changes = if git.dirty { " with changes" } else { "" };
            format!("commit {hash}{on}{}{changes}", git.branch)
        });
    let parts = [
        run.label.clone(),
        time.unwrap_or_default(),
        commit.unwrap_or_default(),
        run.host.machine.clone(),
    ];
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(", ")
}

/// Starts a report. The title names the arrays. Below it is a line for each run's [`origin`], and a
/// line if a run measured only a part of its array or did not finish.
///
/// `limit` only decides how more than four runs are shown. If it equals [`MOST_SHOWN`], they are
/// summed up in one line. With any other value, each run gets its own line.
pub(super) fn heading<'a>(runs: &'a [Run], limit: usize) -> Document {
    let labels = Labels::of(runs);
    let data_name = |run: &'a Run| {
        let first = rank::cases(std::slice::from_ref(run)).next();
        first.map_or_else(|| rank::data_name(run), |at| labels.data(at).to_owned())
    };
    let arrays = group(runs, |&run| data_name(run));
    let name = |runs: &Vec<&'a Run>| {
        let data = &runs[0].data;
        let generated = if data.generator.is_empty() {
            ""
        } else {
            "generated "
        };
        let sparse = runs[0]
            .cases
            .iter()
            .filter_map(|case| case.layout.typed())
            .any(|layout| layout.encoding.major().is_some());
        // The size is that of all the values, zeros included, so a sparse matrix takes less.
        let form = if sparse { " if dense" } else { "" };
        let bytes = data
            .nbytes
            .map(|bytes| format!(" ({}{form})", size(bytes)))
            .unwrap_or_default();
        format!("{generated}{}{bytes}", data_name(runs[0]))
    };
    let mut document = Document::new(&listed(arrays.iter().map(name), 3));
    let several = runs.len() > 1;
    if runs.len() > 4 && limit == MOST_SHOWN {
        let first = origin(&runs[0]);
        let last = origin(&runs[runs.len() - 1]);
        document.text(
            format!("{}, from {first} to {last}", plural(runs.len(), "run")),
            Tone::Faint,
        );
    } else {
        for run in runs {
            let id = if several && run.label.is_empty() {
                format!("run {}: ", run.run_id)
            } else {
                String::new()
            };
            document.text(format!("{id}{}", origin(run)), Tone::Faint);
        }
    }
    let sampled = runs.iter().filter(|run| run.data.sampled.is_some());
    for runs in group(sampled, |&run| (data_name(run), &run.data.sampled)) {
        let of = if arrays.len() > 1 {
            format!(" from {}", data_name(runs[0]))
        } else {
            String::new()
        };
        let part = runs[0].data.sampled.as_deref().unwrap_or_default();
        document.text(format!("Sampled{of}: {part}"), Tone::Plain);
    }
    for sentence in unfinished(runs) {
        document.text(sentence, Tone::Bad);
    }
    document
}

/// Returns a sentence for each run that did not reach its end.
pub fn unfinished(runs: &[Run]) -> impl Iterator<Item = String> {
    runs.iter().filter_map(|run| {
        let subject = if runs.len() > 1 {
            format!("Run {}", rank::run_name(run))
        } else {
            "This run".into()
        };
        let what = match run.state {
            State::Complete => return None,
            State::Interrupted => "was interrupted",
            State::Running => "was still going, or was killed",
        };
        Some(format!(
            "{subject} {what}: these are the rounds that it finished."
        ))
    })
}

/// Lists the cases that failed, were skipped, or were read by a fallback reader. They are grouped
/// by reason, with at most `limit` reasons in each list.
pub(crate) fn reasons(document: &mut Document, runs: &[Run], limit: usize) {
    let varying: Vec<Axis> = Axis::all()
        .filter(|axis| {
            !axis.is_layout() && axis.values(rank::cases(runs).map(|at| at.case)).len() > 1
        })
        .collect();
    // Describes cases by their layouts, and by any varying value that all of them share.
    let describe_cases = |cases: &[CaseRef]| {
        let layouts = group(cases, |at| &at.case.layout);
        let mut parts = vec![listed(
            layouts.iter().map(|same| same[0].case.layout.to_string()),
            2,
        )];
        let shared = varying.iter().filter(|axis| {
            cases
                .iter()
                .all(|at| axis.of(at.case) == axis.of(cases[0].case))
        });
        parts.extend(shared.filter_map(|&axis| describe(axis, cases[0].case)));
        parts.retain(|part| !part.is_empty());
        let count = plural(cases.len(), "case");
        if parts.is_empty() {
            return count;
        }
        format!("{count} ({})", parts.join("; "))
    };
    // Adds one list. `reason` gives a case's reason, or `None` if the case is not for this list.
    let mut add_section = |heading: &str, reason: &dyn Fn(&CaseRef) -> Option<String>| {
        let groups = group(rank::cases(runs).filter(|at| reason(at).is_some()), reason);
        let item = |cases: &Vec<CaseRef>| {
            format!(
                "{}: {}",
                describe_cases(cases),
                reason(&cases[0]).unwrap_or_default()
            )
        };
        let mut items: Vec<String> = groups.iter().take(limit).map(item).collect();
        let omitted_cases = groups.iter().skip(limit).map(Vec::len).sum();
        if omitted_cases > 0 {
            let cases = if limit > 0 {
                format!("and {}", plural(omitted_cases, "more case"))
            } else {
                plural(omitted_cases, "case")
            };
            items.push(format!("{cases}, which report --all shows"));
        }
        document.list(heading, items);
    };
    let reason_for = |status: Status| {
        move |at: &CaseRef| {
            let (case_status, reason) = rank::outcome(at.case);
            (case_status == status).then(|| on_one_line(reason))
        }
    };
    add_section("Failed", &reason_for(Status::Failed));
    add_section("Skipped", &reason_for(Status::Skipped));
    add_section("Read by a fallback", &|at| {
        Some(at.case.fallback.clone()).filter(|why| !why.is_empty())
    });
}

/// Adds the lines of an answer of `tune`. Indented lines are a table's rows, so they are kept
/// together and never wrapped.
pub(super) fn answer_lines(document: &mut Document, lines: &[String]) {
    for lines in lines.chunk_by(|a, b| a.starts_with(' ') && b.starts_with(' ')) {
        match lines[0].chars().next() {
            None => document.space(),
            Some(' ') => document.code("text", &lines.join("\n")),
            Some(_) => document.text(&lines[0], Tone::Plain),
        }
    }
}

/// Adds the advice of each run of `tune`: its summary, the first failure if cases failed, and the
/// command or code for the next step.
fn advice(document: &mut Document, runs: &[Run]) {
    for (run, advice) in runs
        .iter()
        .filter_map(|run| Some((run, run.advice.as_ref()?)))
    {
        document.space();
        if runs.len() > 1 {
            document.heading(format!("Advice from run {}", rank::run_name(run)));
        }
        let measured = summary::gains::measured_headline(run);
        if let Some(headline) = &measured {
            document.text(headline, Tone::Plain);
            document.heading("What the search had advised");
        }
        answer_lines(document, &advice.summary);
        let failed = run
            .cases
            .iter()
            .filter(|case| case.status == Status::Failed);
        if let Some(first) = failed.clone().next() {
            let reason = on_one_line(&first.reason);
            document.text(
                format!(
                    "{} failed, first with: {reason}",
                    plural(failed.count(), "case")
                ),
                Tone::Bad,
            );
        }
        let (language, code) = advice.next_step();
        let is_done = measured.is_some() && !advice.command.is_empty();
        if !code.is_empty() && !is_done {
            document.space();
            document.code(language, &code);
        }
    }
}
