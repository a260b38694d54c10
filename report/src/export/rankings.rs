//! Adds the tables to a report: one ranking, rankings side by side, and read chunks against the
//! default. The legend that explains them is here too.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. A *tier* is a group of
//! entries whose times are not clearly different. The *baseline* is the entry that the others are
//! compared with. *Read chunks* are the blocks in which a reader such as Dask asks for the array. A
//! *mark* is a word in brackets that qualifies a number, such as `[sampled]`.
//!
//! A *case* is a layout timed with one store, reader and workload. The *current* layout is the one
//! that the user's data has now, and the *recommended* layout is the one that `tune` advises. An
//! entry is *screened out* if it was dropped as slow after the first few rounds. Times are *paired*
//! if the entries took turns in one run. A *gain* is a speed-up: 2x is twice as fast. A *contest*
//! is a set of rankings that differ only in store, or only in reader, and each of them is a *side*.

use std::collections::HashMap;

use unicode_width::UnicodeWidthStr;

use super::document::{Column, Document, Table, Tone};
use crate::rank::{CaseRef, Entry, Ranking, distinct, group, is_ranked};
use crate::summary::{
    self, Contest, ReadChunksGain, Significance, StoreTable, cost, plural, with_marks,
};
use chunkbench_model::record::{Basis, Case};
use chunkbench_model::units::{count, duration, size};

/// The rows that a long ranking keeps, besides the baseline and the recommended layout.
pub(super) const ROWS: usize = 12;
/// The most rows of a table of read chunks, unless `--all` is given.
const GAIN_ROWS: usize = 24;

/// Returns the caveats on an entry's numbers, each as a word that [`legend`] or the report
/// explains.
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
        .filter(|(_, applies)| *applies)
        .map(|(mark, _)| mark)
        .collect()
}

/// Adds the table that compares stores, with the sentence and the note below it.
pub(super) fn stores(document: &mut Document, table: &StoreTable) {
    let mut columns = Vec::new();
    for (index, (head, cells)) in table.columns().into_iter().enumerate() {
        columns.push(if index < StoreTable::TEXT_COLUMNS {
            Column::text(head, cells)
        } else {
            // On a narrow terminal, the last figures go into a second table.
            Column::figures(head, cells.into_iter().map(Some)).droppable(index as u8)
        });
    }
    document.heading(table.title.clone());
    document.table(Table {
        spill: columns.first().cloned(),
        columns,
        tones: Vec::new(),
    });
    document.space();
    for (text, tone) in [(&table.sentence, Tone::Plain), (&table.note, Tone::Faint)] {
        if !text.is_empty() {
            document.text(text, tone);
        }
    }
}

/// Returns whether each entry of a ranking stands for the whole dataset and all of its workloads,
/// so that it has a cost for a month.
pub(super) fn has_monthly_cost(ranking: &Ranking) -> bool {
    let CaseRef { run, case, .. } = ranking.entries[0].cases[0];
    let is_covered = |other: &Case| {
        other.array == case.array && (ranking.workload.is_none() || other.workload == case.workload)
    };
    let mut measured = run.cases.iter().filter(|other| is_ranked(other));
    case.is_remote() && measured.all(is_covered)
}

/// Adds one ranking's table. It shows the best `most` entries, the baseline and the recommended
/// layout. If `may_spill` is set and a store is remote, the columns that do not fit go into a
/// second table.
pub(super) fn ranking(document: &mut Document, ranking: &Ranking, may_spill: bool, most: usize) {
    // A mark that every entry has is shown once, in the heading, and not in each row.
    let mut shared_marks = marks(&ranking.entries[0]);
    shared_marks.retain(|mark| {
        ranking
            .entries
            .iter()
            .all(|entry| marks(entry).contains(mark))
    });
    // If only one entry is beyond `most`, show it too. The line that says that one entry is hidden
    // would take as much room.
    let is_shown = |(index, entry): &(usize, &Entry)| {
        *index < most
            || ranking.entries.len() - 1 == most
            || entry.baseline
            || entry.case().recommended
    };
    let rows: Vec<&Entry> = ranking
        .entries
        .iter()
        .enumerate()
        .filter(is_shown)
        .map(|(_, entry)| entry)
        .collect();
    let has_one_entry = ranking.entries.len() == 1;
    let baseline = summary::baseline_name(ranking);
    let label = |entry: &&Entry| {
        let mut row_marks = marks(entry);
        // The tier column already says `out` for an entry that was only screened.
        row_marks.retain(|mark| !shared_marks.contains(mark) && *mark != "screening only");
        if entry.case().recommended {
            row_marks.push("recommended");
        }
        // If the baseline is called `current`, its cell in the `vs` column already has that word.
        let is_named_current = entry.baseline && !has_one_entry && baseline == "current";
        if entry.case().current && !is_named_current {
            row_marks.push("current");
        }
        with_marks(&entry.label, &row_marks)
    };
    let tier = |entry: &&Entry| match entry.tier {
        Some(tier) => tier.to_string(),
        None if entry.screened_out => "out".into(),
        None => "-".into(),
    };
    let gain = |entry: &&Entry| {
        let brief = false;
        let speed = summary::gains::speed(entry, brief).unwrap_or_default();
        match entry.speedup {
            _ if entry.baseline => baseline.to_owned(),
            Some(ratio) if ranking.paired && !ratio.paired => format!("{speed} unpaired"),
            _ => speed,
        }
    };
    let names = Column::text("layout", rows.iter().map(label));
    let time_head = if ranking.includes_open {
        "open+read"
    } else {
        "time"
    };
    let times = Column::figures(
        time_head,
        rows.iter().map(|entry| Some(duration(entry.time))),
    );
    let mut columns = if has_one_entry {
        vec![names.clone(), times]
    } else {
        let tiers = Column::text("tier", rows.iter().map(tier));
        let gains = Column::text(format!("vs {baseline}"), rows.iter().map(gain));
        vec![tiers, names.clone(), times, gains]
    };
    let remote = rows.iter().any(|entry| entry.case().is_remote());
    columns.extend(cost_columns(&rows, remote || ranking.includes_open));
    if has_monthly_cost(ranking) {
        let month = |entry: &&Entry| cost::of_dataset(&[entry]).map(|cost| cost.cell());
        columns.push(Column::figures("a month", rows.iter().map(month)).droppable(5));
    }
    let has_slower_entries = ranking.entries.iter().any(|entry| entry.tier != Some(1));
    let tone = |entry: &&Entry| match entry.tier {
        Some(1) if has_slower_entries => Tone::Good,
        _ if entry.screened_out => Tone::Faint,
        _ => Tone::Plain,
    };
    if !ranking.paired && !has_one_entry {
        shared_marks.push("unpaired");
    }
    let mut heading = with_marks(&ranking.title(), &shared_marks);
    if ranking.workload.is_none() {
        heading = format!("{heading}: {}", summary::covered(ranking));
    }
    document.heading(heading);
    document.table(Table {
        columns,
        tones: rows.iter().map(tone).collect(),
        spill: (remote && may_spill).then_some(names),
    });
    add_omitted_count(document, ranking.entries.len() - rows.len(), "slower one");
}

/// Returns the columns that follow the time: tasks, requests and sizes. `with_store_costs` adds the
/// time to open and to write, and the number of objects. The number given to `droppable`
/// says when a narrow terminal drops the column: the highest goes first.
fn cost_columns(rows: &[&Entry], with_store_costs: bool) -> Vec<Column> {
    let figures = |head: &str, of: &dyn Fn(&Entry) -> Option<String>| {
        Column::figures(head, rows.iter().map(|entry| of(entry)))
    };
    let mut columns = vec![
        figures("tasks", &|entry| summary::dask_tasks(entry).map(count)).droppable(2),
        figures("requests", &|entry| {
            let requests = entry.count(|sample| sample.requests)?;
            Some(count(requests.round() as u64))
        })
        .droppable(1),
        figures("read", &|entry| {
            let bytes = entry.count(|sample| sample.bytes_read)?;
            Some(size(bytes.round() as u64))
        })
        .droppable(3),
        figures("stored", &|entry| entry.case().stored_bytes.map(size)).droppable(4),
    ];
    if with_store_costs {
        // `figure` sums over the entry's workloads, so divide to get the mean time of one opening.
        let open = |entry: &Entry| {
            let total = entry.figure(|sample| sample.open_s)?;
            Some(duration(total / entry.cases.len() as f64))
        };
        columns.extend([
            figures("open", &open).droppable(6),
            figures("objects", &|entry| entry.case().objects.map(count)).droppable(7),
            figures("write", &|entry| entry.case().write_s.map(duration)).droppable(8),
        ]);
    }
    columns
}

/// Adds a list that explains what one sample of each of the first `most` workloads does.
pub(super) fn workloads(document: &mut Document, rankings: &[Ranking], most: usize) {
    let single = rankings.iter().filter(|ranking| ranking.workload.is_some());
    let explanation = |ranking: &Ranking| {
        let at = ranking.entries[0].cases[0];
        Some(format!(
            "{} is {}",
            ranking.name(),
            summary::in_words(at.run, at.case)?
        ))
    };
    let all = distinct(single.filter_map(explanation));
    document.list("What is timed", all.iter().take(most).cloned().collect());
    if most > 0 {
        add_omitted_count(document, all.len().saturating_sub(most), "more workload");
    }
}

/// Adds a line that says how many rows were left out, if any. `what` is the noun for one row.
fn add_omitted_count(document: &mut Document, hidden: usize, what: &str) {
    if hidden > 0 {
        document.text(
            format!("  and {}, which report --all shows", plural(hidden, what)),
            Tone::Faint,
        );
    }
}

/// Adds a table that compares the same layouts on several stores or with several readers. `contest`
/// has a ranking for each store or reader, and each ranking becomes a column. Unless `all` is set,
/// only the best rows are shown.
pub(super) fn side_by_side(document: &mut Document, contest: &Contest, all: bool) {
    // Each group in `choices` is one row of the table. It has one layout's entry from each side,
    // with the entry's index in that side's ranking.
    let placed = contest
        .sides
        .iter()
        .flat_map(|(_, ranking)| ranking.entries.iter().enumerate());
    let mut choices = group(placed, |(_, entry)| entry.label.clone());
    // Sort the rows by their best index on any side, so that every side's winner is near the top.
    choices.sort_by_key(|places| places.iter().map(|(place, _)| *place).min());
    let total = choices.len();
    choices.truncate(if all { total } else { ROWS });
    let labels = || choices.iter().map(|places| &places[0].1.label);

    let names = Column::text("layout", labels().cloned());
    let mut columns = vec![names.clone()];
    let mut legend = Vec::new();
    // Headings such as `on s3://bench (simulated cloud link)` would make the table too wide. Above
    // 44 characters in all, the columns get numbers, which lines above the table explain.
    let names_width: usize = contest.sides.iter().map(|(name, _)| name.width()).sum();
    let uses_numbers = names_width > 44;
    for ((name, ranking), number) in contest.sides.iter().zip(1..) {
        // The entries are reversed, so that the better entry is kept if two have the same label.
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
        let head = if uses_numbers {
            legend.push(format!("  ({number}) {name}"));
            format!("({number})")
        } else {
            name.clone()
        };
        // The first side's column gets 0 and always stays. The others are dropped from the right.
        columns.push(
            Column::figures(head, labels().map(cell))
                .droppable(u8::try_from(number - 1).unwrap_or(u8::MAX)),
        );
    }
    document.heading(format!(
        "{}s side by side: {}",
        contest.noun(),
        contest.shared
    ));
    for line in legend {
        document.text(line, Tone::Plain);
    }
    document.table(Table {
        columns,
        tones: Vec::new(),
        spill: Some(names),
    });
    add_omitted_count(document, total - choices.len(), "slower one");
}

/// Adds a table that says whether other read chunks beat the reader's default. Each row compares
/// one choice of read chunks with `default` on the same stored layout. Adds nothing if the ranking
/// has no such pair. With `all`, no row is cut.
pub(super) fn read_chunks(document: &mut Document, ranking: &Ranking, all: bool) {
    let mut gains = summary::read_chunks_gains(ranking);
    let total = gains.len();
    if total == 0 {
        return;
    }
    gains.truncate(if all { total } else { GAIN_ROWS });
    let text = |head: &str, of: &dyn Fn(&ReadChunksGain) -> String| {
        Column::text(head, gains.iter().map(of))
    };
    let columns = vec![
        text("layout", &|gain| gain.layout.clone()),
        text("read", &|gain| gain.read_chunks.clone()),
        text("vs default", &|gain| {
            summary::directed(gain.speedup, "faster", "slower")
        }),
        text("verdict", &|gain| gain.outcome.name().into()),
    ];
    let tone = |gain: &ReadChunksGain| match gain.outcome {
        Significance::Faster => Tone::Good,
        Significance::Slower => Tone::Bad,
        _ => Tone::Plain,
    };
    document.heading(format!("read chunks against default: {}", ranking.title()));
    document.table(Table {
        columns,
        tones: gains.iter().map(tone).collect(),
        spill: None,
    });
    add_omitted_count(document, total - gains.len(), "more row");
}

/// Returns the sentences that explain the columns and marks which occur in these rankings, but for
/// those that the notes of `tables` have.
pub(super) fn legend(rankings: &[&Ranking], tables: &[StoreTable]) -> Vec<String> {
    let entries = || rankings.iter().flat_map(|ranking| &ranking.entries);
    let compared_entries = || {
        rankings
            .iter()
            .filter(|ranking| ranking.entries.len() > 1)
            .flat_map(|ranking| &ranking.entries)
    };
    let marked = |mark| entries().any(|entry| marks(entry).contains(&mark));
    let priced = rankings.iter().find(|ranking| has_monthly_cost(ranking));
    let prices = priced.map(|ranking| cost::assumptions(&ranking.entries[0].cases[0].run.prices));
    let lines = [
        (
            entries().any(|entry| entry.speedup.is_some_and(|ratio| ratio.interval.is_some())),
            "A speed's 95% interval is in brackets.",
        ),
        (
            rankings
                .iter()
                .any(|ranking| summary::gains::speeds_differ_from_times(ranking)),
            summary::gains::PAIRED_RATIOS,
        ),
        (
            compared_entries().any(|entry| entry.tier.is_some()),
            "Within a tier there is no clear difference.",
        ),
        (
            compared_entries().any(|entry| entry.tier.is_none() && !entry.screened_out),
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
        .filter(|(applies, _)| *applies)
        .map(|(_, line)| line.to_owned())
        .chain(prices.filter(|prices| tables.iter().all(|table| !table.note.contains(prices))))
        .collect()
}
