//! The tables of a report: a ranking, rankings side by side, and read chunks against the default.

use std::collections::HashMap;

use unicode_width::UnicodeWidthStr;

use super::document::{Column, Document, Table, Tone};
use crate::rank::{Entry, Ranking, distinct, group};
use crate::summary::{self, Contest, Gain, Outcome, dollars, plural};
use chunkbench_model::record::{Basis, Case, Sample};
use chunkbench_model::units::{count, duration, rounded, size};

/// The rows that a long ranking keeps, besides the baseline and the recommended layout.
pub(super) const ROWS: usize = 12;
const GAIN_ROWS: usize = 24;

/// What qualifies an entry's numbers.
pub(super) fn marks(entry: &Entry) -> Vec<&'static str> {
    let cases = || entry.cases.iter().map(|at| at.case);
    let marks = [
        ("sampled", cases().any(|case| case.basis == Basis::Sampled)),
        ("scaled", cases().any(|case| case.basis == Basis::Scaled)),
        ("unchecked", cases().any(Case::is_unchecked)),
        ("fallback", cases().any(|case| !case.fallback.is_empty())),
        ("retried", cases().any(Case::was_retried)),
        ("screening only", entry.screened_out),
    ];
    marks
        .into_iter()
        .filter(|(_, holds)| *holds)
        .map(|(mark, _)| mark)
        .collect()
}

fn with_marks(text: &str, marks: &[&str]) -> String {
    if marks.is_empty() {
        text.to_owned()
    } else {
        format!("{text} [{}]", marks.join(", "))
    }
}

fn counted(entry: &Entry, of: impl Fn(&Sample) -> Option<u64>) -> Option<u64> {
    entry.count(of).map(|number| number.round() as u64)
}

fn heading(ranking: &Ranking, shared: &[&str]) -> String {
    let mut marks = shared.to_vec();
    marks.extend((!ranking.paired && ranking.entries.len() > 1).then_some("unpaired"));
    let covers = if ranking.workload.is_none() {
        format!(": {}", summary::covered(ranking))
    } else {
        String::new()
    };
    with_marks(&ranking.title(), &marks) + &covers
}

/// About the `most` rows of one ranking. If it is `leading`, columns that do not fit get a second table.
pub(super) fn ranking(document: &mut Document, ranking: &Ranking, leading: bool, most: usize) {
    let mut shared = marks(&ranking.entries[0]);
    shared.retain(|mark| {
        ranking
            .entries
            .iter()
            .all(|entry| marks(entry).contains(mark))
    });
    let kept = |(place, entry): &(usize, &Entry)| {
        *place < most
            || ranking.entries.len() - 1 == most
            || entry.baseline
            || entry.case().recommended
    };
    let rows: Vec<&Entry> = ranking
        .entries
        .iter()
        .enumerate()
        .filter(kept)
        .map(|(_, entry)| entry)
        .collect();
    let label = |entry: &&Entry| {
        let mut own = marks(entry);
        own.retain(|mark| !shared.contains(mark) && *mark != "screening only");
        own.extend(entry.case().recommended.then_some("recommended"));
        let named = entry.baseline
            && ranking.entries.len() > 1
            && summary::baseline_name(ranking) == "current";
        own.extend((entry.case().current && !named).then_some("current"));
        with_marks(&entry.label, &own)
    };
    let alone = ranking.entries.len() == 1;
    let tier = |entry: &&Entry| match entry.tier {
        _ if alone => String::new(),
        Some(tier) => tier.to_string(),
        None if entry.screened_out => "out".into(),
        None => "-".into(),
    };
    let baseline = summary::baseline_name(ranking);
    let gain = |entry: &&Entry| match entry.speedup {
        _ if alone => String::new(),
        _ if entry.baseline => baseline.to_owned(),
        Some(ratio) if ranking.paired && !ratio.paired => {
            format!("{} unpaired", summary::ratio(ratio))
        }
        Some(ratio) => summary::ratio(ratio),
        None => String::new(),
    };
    let figures = |head: &str, of: &dyn Fn(&Entry) -> Option<String>| {
        Column::figures(head, rows.iter().map(|entry| of(entry)))
    };
    let names = Column::text("layout", rows.iter().map(label));
    let mut columns = vec![
        Column::text("tier", rows.iter().map(tier)),
        names.clone(),
        figures(
            if ranking.includes_open {
                "open+read"
            } else {
                "time"
            },
            &|entry| Some(duration(entry.time)),
        ),
        Column::text(format!("vs {baseline}"), rows.iter().map(gain)),
        figures("tasks", &|entry| summary::dask_tasks(entry).map(count)).spare(2),
        figures("requests", &|entry| {
            counted(entry, |sample| sample.requests).map(count)
        })
        .spare(1),
        figures("read", &|entry| {
            counted(entry, |sample| sample.bytes_read).map(size)
        })
        .spare(3),
        figures("stored", &|entry| entry.case().stored_bytes.map(size)).spare(4),
    ];
    let remote = rows.iter().any(|entry| entry.case().is_remote());
    if remote || ranking.includes_open {
        let mean = |entry: &Entry, total: f64| total / entry.cases.len() as f64;
        let open = |entry: &Entry| {
            entry
                .figure(|sample| sample.open_s)
                .map(|total| duration(mean(entry, total)))
        };
        columns.extend([
            figures("open", &open).spare(5),
            figures("objects", &|entry| entry.case().objects.map(count)).spare(6),
            figures("write", &|entry| entry.case().write_s.map(duration)).spare(8),
            figures("cost", &|entry| summary::cost_per_1000(entry).map(dollars)).spare(7),
        ]);
    }
    let split = ranking.entries.iter().any(|entry| entry.tier != Some(1));
    let tone = |entry: &&Entry| match entry.tier {
        Some(1) if split => Tone::Good,
        _ if entry.screened_out => Tone::Faint,
        _ => Tone::Plain,
    };
    document.heading(heading(ranking, &shared));
    document.table(Table {
        columns,
        tones: rows.iter().map(tone).collect(),
        spill: (remote && leading).then_some(names),
    });
    cut(document, ranking.entries.len() - rows.len(), "slower one");
}

/// What the first `most` workloads are, and how much one time of each covers.
pub(super) fn workloads(document: &mut Document, rankings: &[Ranking], most: usize) {
    let single = rankings.iter().filter(|ranking| ranking.workload.is_some());
    let told = |ranking: &Ranking| {
        let at = ranking.entries[0].cases[0];
        Some(format!(
            "{} is {}",
            ranking.name(),
            summary::in_words(at.run, at.case)?
        ))
    };
    let all = distinct(single.filter_map(told));
    document.list("What is timed", all.iter().take(most).cloned().collect());
    cut(
        document,
        if most > 0 {
            all.len().saturating_sub(most)
        } else {
            0
        },
        "more workload",
    );
}

fn cut(document: &mut Document, hidden: usize, what: &str) {
    if hidden > 0 {
        document.text(
            format!("  and {}, which report --all shows", plural(hidden, what)),
            Tone::Faint,
        );
    }
}

/// The same choices under several settings, a column for each.
pub(super) fn side_by_side(document: &mut Document, contest: &Contest, all: bool) {
    let placed = contest
        .sides
        .iter()
        .flat_map(|(_, ranking)| ranking.entries.iter().enumerate());
    let mut choices = group(placed, |(_, entry)| entry.label.clone());
    // The best of every side come first, so that a cut keeps each winner.
    choices.sort_by_key(|places| places.iter().map(|(place, _)| *place).min());
    let total = choices.len();
    choices.truncate(if all { total } else { ROWS });
    let labels = || choices.iter().map(|places| &places[0].1.label);

    let names = Column::text("layout", labels().cloned());
    let mut columns = vec![names.clone()];
    let mut legend = Vec::new();
    // Names such as `on s3://bench (simulated cloud link)` are too long for more than two columns.
    let numbered = contest
        .sides
        .iter()
        .map(|(name, _)| name.width())
        .sum::<usize>()
        > 44;
    for ((name, ranking), number) in contest.sides.iter().zip(1..) {
        let entries: HashMap<&String, &Entry> = ranking
            .entries
            .iter()
            .rev()
            .map(|entry| (&entry.label, entry))
            .collect();
        let cell = |label: &String| {
            let entry = *entries.get(label)?;
            let star = if entry.tier == Some(1) && ranking.entries.len() > 1 {
                "* "
            } else {
                ""
            };
            let mut marks = marks(entry);
            marks.retain(|mark| *mark == "scaled");
            Some(with_marks(
                &format!("{star}{}", duration(entry.time)),
                &marks,
            ))
        };
        legend.extend(numbered.then(|| format!("  ({number}) {name}")));
        let head = if numbered {
            format!("({number})")
        } else {
            name.clone()
        };
        columns.push(
            Column::figures(head, labels().map(cell))
                .spare(u8::try_from(number - 1).unwrap_or(u8::MAX)),
        );
    }
    document.heading(contest.title());
    for line in legend {
        document.text(line, Tone::Plain);
    }
    document.table(Table {
        columns,
        tones: Vec::new(),
        spill: Some(names),
    });
    cut(document, total - choices.len(), "slower one");
}

/// Each choice of read chunks in a ranking against `default` on the same disk layout.
pub(super) fn read_chunks(document: &mut Document, ranking: &Ranking, all: bool) {
    let mut gains = summary::gains(ranking);
    let total = gains.len();
    if total == 0 {
        return;
    }
    gains.truncate(if all { total } else { GAIN_ROWS });
    let text = |head: &str, of: &dyn Fn(&Gain) -> String| Column::text(head, gains.iter().map(of));
    let columns = vec![
        text("layout", &|gain| gain.layout.clone()),
        text("read", &|gain| gain.read_chunks.clone()),
        text("vs default", &|gain| summary::ratio(gain.speedup)),
        text("verdict", &|gain| gain.outcome.name().into()),
    ];
    let tone = |gain: &Gain| match gain.outcome {
        Outcome::Faster => Tone::Good,
        Outcome::Slower => Tone::Bad,
        _ => Tone::Plain,
    };
    document.heading(format!("read chunks against default: {}", ranking.title()));
    document.table(Table {
        columns,
        tones: gains.iter().map(tone).collect(),
        spill: None,
    });
    cut(document, total - gains.len(), "more row");
}

/// What the columns and marks in these rankings mean.
pub(super) fn legend(rankings: &[&Ranking]) -> Vec<String> {
    let entries = || rankings.iter().flat_map(|ranking| &ranking.entries);
    let rivals = || {
        rankings
            .iter()
            .filter(|ranking| ranking.entries.len() > 1)
            .flat_map(|ranking| &ranking.entries)
    };
    let marked = |mark| entries().any(|entry| marks(entry).contains(&mark));
    let priced = entries()
        .find(|entry| summary::cost_per_1000(entry).is_some())
        .map(|entry| &entry.cases[0].run.prices);
    let prices = priced.map(|prices| {
        let (requests, bytes) = (prices.per_1000_requests, rounded(prices.per_gb));
        format!(
            "cost: the price of 1,000 runs, at ${requests} for 1,000 requests and ${bytes} a GB."
        )
    });
    let lines = [
        (
            entries().any(|entry| entry.speedup.is_some()),
            "vs: above 1x is faster.",
        ),
        (
            entries().any(|entry| entry.speedup.is_some_and(|ratio| ratio.interval.is_some())),
            "Its 95% interval is in brackets.",
        ),
        (
            rivals().any(|entry| entry.tier.is_some()),
            "Within a tier there is no clear difference.",
        ),
        (
            rivals().any(|entry| entry.tier.is_none() && !entry.screened_out),
            "Tier -: too few paired rounds to tell them apart.",
        ),
        (
            marked("screening only"),
            "Tier out: dropped after the first few rounds.",
        ),
        (
            rankings.iter().any(|ranking| ranking.workload.is_none()),
            "overall: the weighted geometric mean of the workloads' times, and the sums of their counts.",
        ),
        (
            marked("sampled"),
            "sampled: measured on a part of the array.",
        ),
        (
            marked("scaled"),
            "scaled: a part was written and timed, and scaled up to the whole.",
        ),
        (
            marked("unchecked"),
            "unchecked: not all of what it read or computed was verified.",
        ),
        (
            marked("retried"),
            "retried: times and counts include repeated requests.",
        ),
        (
            rankings.iter().any(|ranking| !ranking.paired),
            "unpaired: the samples did not take turns, so only medians are compared.",
        ),
    ];
    lines
        .into_iter()
        .filter(|(holds, _)| *holds)
        .map(|(_, line)| line.to_owned())
        .chain(prices)
        .collect()
}
