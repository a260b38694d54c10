//! The page's table of all cases, and the raw samples that open when a row is clicked.
//!
//! A *case* is an array's layout with a store, a reader and a workload. A *sample* is one timing of
//! a case. A *ranking* orders layouts by time, and each of its rows is an *entry*. A *tier* is a
//! group of entries whose times are not clearly different. An *axis* is one respect in which cases
//! differ, such as codec, store or reader.
//!
//! A *run* is one saved result. The *baseline* is the entry that the others are compared with. A
//! *metric* is a quantity such as time or requests. A *choice* is a named value in the page's
//! controls: the choice `sort` holds a column's name, with a leading `-` for descending order.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ptr;

use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Basis, Case, Phase, Run, Sample, Status};
use chunkbench_model::units::{MIB, count, duration, size};
use chunkbench_report::plot::Metric;
use chunkbench_report::rank::{
    self, CaseRef, Entry, Ranking, array_name, describe, outcome, run_name,
};
use chunkbench_report::summary::{
    cost_per_1000, dask_tasks, dollars, gains, in_few_words, plural, reads_in_words,
};

use crate::model::{Column, Controls, Row, Samples, Table};
use crate::plain::without_flags;

/// The number of rows on one page of the table.
const ROWS: usize = 50;

/// The data of one row: a case, with its workload's ranking and its entry there, if it has a time.
struct CaseRow<'r, 'a> {
    /// The case, and the run that it belongs to.
    at: CaseRef<'a>,
    /// `None` for a case that failed or was skipped.
    ranked: Option<(&'r Ranking<'a>, &'r Entry<'a>)>,
}

/// A column of the table.
#[derive(Clone, Copy, PartialEq)]
enum Field {
    Layout,
    /// The user's function, which stands in place of the layout if only functions are shown.
    Function,
    /// The case's value on an axis, such as its store or its reader.
    Axis(Axis),
    /// The name of the array.
    Data,
    Run,
    Tier,
    Metric(Metric),
    /// How many times as fast as the baseline the case is.
    Speedup,
    /// The layout's size in the store.
    Stored,
    /// The bytes that the workload wrote.
    Written,
    /// The number of tasks that Dask ran.
    Tasks,
    /// The price on S3 of running the workload 1,000 times.
    Cost,
}

impl Field {
    /// Returns the column's heading, which is also its name in the choice `sort`.
    fn name(self) -> &'static str {
        match self {
            Self::Layout => "layout",
            Self::Function => "function",
            Self::Axis(axis) => axis.name(),
            Self::Data => "data",
            Self::Run => "run",
            Self::Tier => "tier",
            Self::Metric(metric) => metric.name(),
            Self::Speedup => "vs baseline",
            Self::Stored => "stored",
            Self::Written => "bytes written",
            Self::Tasks => "Dask tasks",
            Self::Cost => "S3 cost of 1,000 runs",
        }
    }

    /// Returns what the column's heading means, if it needs saying.
    fn tip(self) -> &'static str {
        match self {
            Self::Tier => "A group whose differences in time may be noise. Tier 1 is the fastest.",
            Self::Speedup => {
                "The speed against the baseline, with the range that holds it 19 times in 20."
            }
            Self::Axis(Axis::Network) => "A simulated link delays each read as a network would.",
            Self::Axis(Axis::InFlight) => "The most requests that are under way at once.",
            Self::Axis(Axis::ReadChunks) => "The blocks in which the reader asks for the array.",
            Self::Metric(Metric::Requests) => "How many separate reads the store had to answer.",
            _ => "",
        }
    }

    /// Returns whether the column holds numbers, which are aligned to the right and sorted by
    /// value.
    fn numeric(self) -> bool {
        match self {
            Self::Axis(axis) => matches!(
                axis,
                Axis::Workers | Axis::ThreadsPerWorker | Axis::InFlight
            ),
            Self::Layout | Self::Function | Self::Data | Self::Run => false,
            _ => true,
        }
    }

    /// Returns a case's number in this column, if it has one.
    fn number(self, case_row: &CaseRow) -> Option<f64> {
        let entry = case_row.ranked.map(|(_, entry)| entry);
        match self {
            Self::Axis(axis) => axis.of(case_row.at.case).parse().ok(),
            Self::Tier => entry?.tier.map(f64::from),
            Self::Metric(metric) => metric.of(entry?),
            Self::Speedup => entry?
                .speedup
                .map(|ratio| ratio.value)
                .or(entry?.baseline.then_some(1.0)),
            Self::Stored => case_row.at.case.stored_bytes.map(|bytes| bytes as f64),
            Self::Written => entry?.count(|sample| sample.bytes_written),
            Self::Tasks => dask_tasks(entry?).map(|tasks| tasks as f64),
            Self::Cost => cost_per_1000(entry?),
            Self::Layout | Self::Function | Self::Data | Self::Run => None,
        }
    }

    /// Returns a case's text in this column.
    fn text(self, case_row: &CaseRow) -> String {
        let case = case_row.at.case;
        let shown =
            |format: &dyn Fn(f64) -> String| self.number(case_row).map(format).unwrap_or_default();
        match self {
            // The notes go under the layout, where they show however wide the table is.
            Self::Layout => format!("{}\n{}", case.layout, notes(case_row))
                .trim_end()
                .to_owned(),
            Self::Function => {
                let name = value_in_words(Axis::Workload, case_row.at);
                format!("{name}\n{}", notes(case_row)).trim_end().to_owned()
            }
            Self::Axis(axis) => match case_row.ranked {
                Some((ranking, _)) if axis == Axis::Workload => reads_in_words(ranking),
                _ => value_in_words(axis, case_row.at),
            },
            Self::Data => case_row.ranked.map_or_else(
                || array_name(case_row.at.run, case_row.at.run.array_of(case)),
                |(ranking, _)| ranking.data.clone(),
            ),
            Self::Run => run_name(case_row.at.run).to_owned(),
            Self::Tier => shown(&|tier| tier.to_string()),
            Self::Metric(metric) => shown(&|value| metric.show(value)),
            Self::Stored | Self::Written => shown(&|bytes| size(bytes as u64)),
            Self::Tasks => shown(&|tasks| count(tasks as u64)),
            Self::Cost => shown(&dollars),
            Self::Speedup => match case_row.ranked {
                Some((_, entry)) if entry.baseline => "baseline".to_owned(),
                ranked => ranked
                    .and_then(|(_, entry)| gains::speed(entry, false))
                    .unwrap_or_default(),
            },
        }
    }
}

/// Returns a case's role and the caveats on its numbers, or the reason why it has no numbers.
fn notes(case_row: &CaseRow) -> String {
    let case = case_row.at.case;
    let (status, reason) = outcome(case);
    let words = [
        (case.current, "current"),
        (case.recommended, "recommended"),
        (case.basis == Basis::Sampled, "timed on a part of the array"),
        (case.basis == Basis::Scaled, "scaled up from a part"),
        (
            case.is_unchecked() && case.function().is_none(),
            "not all values verified",
        ),
        (!case.fallback.is_empty(), "read by another reader"),
        (case.was_retried(), "some requests were repeated"),
        (
            case_row
                .ranked
                .is_some_and(|(_, entry)| entry.speedup.is_some_and(|ratio| !ratio.paired)),
            "not timed side by side with the baseline",
        ),
        (
            case_row.ranked.is_some_and(|(_, entry)| entry.screened_out),
            "dropped as slow after the first rounds",
        ),
        (
            case_row
                .ranked
                .is_some_and(|(ranking, _)| ranking.includes_open),
            "timed with opening",
        ),
        (
            status != Status::Ok,
            &format!("{}: {}", status.name(), without_flags(reason)),
        ),
    ];
    words
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, word)| word)
        .collect::<Vec<_>>()
        .join(", ")
}

/// Returns whether the cases differ on an axis. This is quicker than listing their values.
pub(crate) fn varies<'a>(axis: Axis, mut cases: impl Iterator<Item = CaseRef<'a>>) -> bool {
    let Some(first) = cases.next() else {
        return false;
    };
    let first = axis.of(first.case);
    cases.any(|at| axis.of(at.case) != first)
}

/// Returns a key for natural sorting, which puts `256x64` before `1024x64`: a shorter number comes
/// first. The text is split into pieces that are all digits or have none. Each piece's key is its
/// number of digits, and then its bytes. Other text gets the highest count, and so sorts after
/// numbers.
fn natural_sort_key(text: &str) -> Vec<(usize, Vec<u8>)> {
    let pieces = text
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    pieces
        .map(|piece| {
            let is_number = piece[0].is_ascii_digit();
            let digits = if is_number { piece.len() } else { usize::MAX };
            (digits, piece.to_vec())
        })
        .collect()
}

/// Sorts the rows by one column. Rows with no value come last in either direction.
fn sort(case_rows: &mut Vec<CaseRow>, field: Field, descending: bool) {
    // One type of key serves both kinds of column: a number with an empty text, or 0 with a text. A
    // blank cell has the key `None`.
    let key = |case_row: &CaseRow| {
        if field.numeric() {
            field.number(case_row).map(|number| (number, Vec::new()))
        } else {
            Some((0.0, natural_sort_key(&field.text(case_row))))
                .filter(|(_, text)| !text.is_empty())
        }
    };
    let mut keyed: Vec<_> = case_rows
        .drain(..)
        .map(|case_row| (key(&case_row), case_row))
        .collect();
    keyed.sort_by(|(a, _), (b, _)| {
        let order = a.partial_cmp(b).unwrap_or(Ordering::Equal);
        a.is_none()
            .cmp(&b.is_none())
            .then(if descending { order.reverse() } else { order })
    });
    case_rows.extend(keyed.into_iter().map(|(_, case_row)| case_row));
}

/// Returns one page of the table of cases. `shown` are the cases that pass the user's filters, and
/// `rankings` are their rankings. `runs` are all the runs on the page, since a row names its run by
/// an index into them.
///
/// Failed cases come first, and then the cases of each ranking in turn, unless the user has sorted
/// by a column. A column is left out if it is blank, and most are if all cases agree on them.
pub(crate) fn table(
    runs: &[Run],
    shown: &[CaseRef],
    rankings: &[Ranking],
    controls: &Controls,
) -> Table {
    // A ranking with no workload combines the others, and would list their cases a second time.
    let workload_rankings = rankings.iter().filter(|ranking| ranking.workload.is_some());
    let ranked = workload_rankings.flat_map(|r| {
        r.entries.iter().map(move |entry| CaseRow {
            at: entry.cases[0],
            ranked: Some((r, entry)),
        })
    });
    let unranked = shown
        .iter()
        .filter(|at| outcome(at.case).0 != Status::Ok)
        .map(|&at| CaseRow { at, ranked: None });
    let mut case_rows: Vec<CaseRow> = ranked.chain(unranked).collect();
    case_rows.sort_by_key(|case_row| case_row.at.case.status != Status::Failed);

    let varies = |axis: Axis| varies(axis, shown.iter().copied());
    let simulated = shown.iter().any(|at| at.case.simulated());
    let has_column = |axis: &Axis| {
        varies(*axis) || *axis == Axis::Workload || (*axis == Axis::Network && simulated)
    };
    let runs_shown = rank::group(shown, |at| ptr::from_ref(at.run));
    let are_functions = runs_shown.iter().all(|same| same[0].run.is_of_functions());
    let first = if are_functions {
        Field::Function
    } else {
        Field::Layout
    };
    let mut fields = vec![first];
    fields.extend(
        Axis::all()
            .filter(|axis| !axis.is_layout())
            .filter(has_column)
            .map(Field::Axis),
    );
    if rankings
        .iter()
        .any(|ranking| ranking.data != rankings[0].data)
    {
        fields.push(Field::Data);
    }
    if shown.iter().any(|at| !ptr::eq(at.run, shown[0].run)) {
        fields.push(Field::Run);
    }
    fields.extend([Field::Tier, Field::Metric(Metric::Time), Field::Speedup]);
    fields.extend([Metric::Requests, Metric::Bytes, Metric::Memory].map(Field::Metric));
    fields.extend([Field::Written, Field::Stored, Field::Tasks, Field::Cost]);
    if are_functions {
        fields.retain(|field| !matches!(field, Field::Axis(Axis::Workload) | Field::Stored));
    }
    fields.retain(|field| {
        *field == first
            || case_rows
                .iter()
                .any(|case_row| !field.text(case_row).is_empty())
    });

    let order = controls.get("sort");
    let descending = order.starts_with('-');
    let name = order.strip_prefix('-').unwrap_or(order);
    if let Some(&field) = fields.iter().find(|field| field.name() == name) {
        sort(&mut case_rows, field, descending);
    }
    let column = |field: &Field| {
        let direction = if descending {
            "descending"
        } else {
            "ascending"
        };
        let sorted = (field.name() == name).then_some(direction);
        // A click on a column that is sorted upwards sorts it downwards.
        let sign = if sorted == Some("ascending") { "-" } else { "" };
        let sort = format!("{sign}{}", field.name());
        Column {
            name: field.name().into(),
            tip: field.tip(),
            numeric: field.numeric(),
            sort: Some(sort),
            sorted,
        }
    };
    let run_indices: HashMap<*const Run, usize> = runs.iter().map(ptr::from_ref).zip(0..).collect();
    let names_workload =
        |field: &Field| matches!(field, Field::Function | Field::Axis(Axis::Workload));
    let spelled_at = fields.iter().position(names_workload);
    let row = |case_row: &CaseRow| Row {
        cells: fields.iter().map(|field| field.text(case_row)).collect(),
        tips: (spelled_at.into_iter())
            .map(|column| (column, case_row.at.case.workload.clone()))
            .collect(),
        opens: run_indices
            .get(&ptr::from_ref(case_row.at.run))
            .map(|&run| (run, case_row.at.index)),
        leads: None,
    };
    let (pages, page) = controls.page("page", "Cases", &case_rows, ROWS);
    Table {
        name: "cases",
        title: "All cases".to_owned(),
        note: note(shown, rankings, case_rows.len()),
        columns: fields.iter().map(column).collect(),
        rows: page.iter().map(row).collect(),
        pages: (case_rows.len() > ROWS).then_some(pages),
    }
}

/// Returns the sentences above a table of this many `rows`.
fn note(shown: &[CaseRef], rankings: &[Ranking], rows: usize) -> String {
    let mut shared = vec![plural(rows, "case")];
    for axis in [Axis::Store, Axis::Reader] {
        if !varies(axis, shown.iter().copied())
            && let Some(first) = shown.first()
        {
            shared.extend(describe(axis, first.case));
        }
    }
    let mut note = format!(
        "{}. Times are medians. Tiers and speeds hold within one workload and one setting.",
        shared.join(", ")
    );
    if rankings.iter().any(gains::speeds_differ_from_times) {
        note = format!("{note} {}", gains::PAIRED_RATIOS);
    }
    note
}

/// Returns the facts about a case, and a table of its samples. The page shows both when the user
/// clicks the case's row. Empty facts and columns are left out.
pub(crate) fn samples(run: &Run, case: &Case) -> Samples {
    /// Formats one cell of a sample's row.
    type FormatCell = fn(&Sample) -> Option<String>;
    let versions: Vec<String> = case
        .versions
        .iter()
        .map(|(name, version)| format!("{name} {version}"))
        .collect();
    let facts = [
        ("array", Some(array_name(run, run.array_of(case)))),
        ("workload", Some(case.workload.clone())),
        (
            "sampled",
            run.data_of(case).and_then(|data| data.sampled.clone()),
        ),
        ("run", Some(format!("{} {}", run_name(run), run.started_at))),
        ("machine", Some(run.host.machine.clone())),
        ("commit", run.git.as_ref().map(|git| git.commit.clone())),
        ("read chunks", Some(case.read_chunksize.clone())),
        ("blocks or tasks", case.task_count.map(count)),
        ("objects", case.objects.map(count)),
        ("time to write", case.write_s.map(duration)),
        ("fallback", Some(case.fallback.clone())),
        ("unchecked", Some(case.unchecked.clone())),
        ("versions", Some(versions.join(", "))),
        ("reason", Some(without_flags(outcome(case).1))),
    ];
    let mut columns: Vec<(&str, FormatCell)> = vec![
        ("round", |sample| Some(sample.round.to_string())),
        ("phase", |sample| {
            (sample.phase == Phase::Screen).then(|| "first look".to_owned())
        }),
        ("read (s)", |sample| {
            Some(format!("{:.6}", sample.elapsed_s))
        }),
        ("open (s)", |sample| {
            sample.open_s.map(|seconds| format!("{seconds:.6}"))
        }),
        ("requests", |sample| sample.requests.map(count)),
        ("bytes read", |sample| sample.bytes_read.map(count)),
        ("retries", |sample| sample.retries.map(count)),
        ("peak memory", |sample| {
            sample
                .peak_rss_mb
                .map(|mib| size((mib * MIB as f64) as u64))
        }),
        ("cache", |sample| {
            Some(sample.cache_reached.clone()).filter(|state| !state.is_empty())
        }),
    ];
    columns.retain(|(_, cell)| case.samples.iter().any(|sample| cell(sample).is_some()));
    let row = |sample| Row {
        cells: columns
            .iter()
            .map(|(_, cell)| cell(sample).unwrap_or_default())
            .collect(),
        ..Row::default()
    };
    Samples {
        facts: facts
            .into_iter()
            .filter_map(|(name, text)| Some((name, text.filter(|text| !text.trim().is_empty())?)))
            .collect(),
        table: Table {
            name: "samples",
            columns: columns
                .iter()
                .map(|(name, _)| Column::plain(name, true))
                .collect(),
            rows: case.samples.iter().map(row).collect(),
            ..Table::default()
        },
    }
}

/// Returns a value on an axis as the page words it, such as `8 rows` for a workload.
pub(crate) fn value_in_words(axis: Axis, at: CaseRef) -> String {
    match axis {
        Axis::Workload => in_few_words(at.run, at.case),
        Axis::Store if at.case.store.as_str() == "." => "the local disk".to_owned(),
        Axis::Network if at.case.simulated() => format!("simulated {}", axis.of(at.case)),
        _ => axis.of(at.case).into_owned(),
    }
}
