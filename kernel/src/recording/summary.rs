//! Describes a recording of a program's reads to the user, as a sentence and a table.
//!
//! The table has a row for each *kind* of read, which is a group of similar reads of one array. A
//! *source* is an array as one library read it. The time for which a read *held up* the program is
//! its part of the program's wall-clock time.
//!
//! A *share* is a fraction of the time for which the program ran.

use std::path::Path;

use chunkbench_model::recording::{LIBRARIES, RecordedArray, Recording, kinds};
use chunkbench_model::shape::join;
use chunkbench_model::text::printable;
use chunkbench_model::units::{count, duration, size};
use chunkbench_report::advice::percent;
use chunkbench_report::export::{Style, columns};
use chunkbench_report::rank::group;
use chunkbench_report::summary::plural;

/// The most kinds of reads that get a row of their own. The rest share one.
const MAX_ROWS: usize = 8;
/// A kind of read that took less than this share of the run gets no row of its own. The kind that
/// took longest always gets a row.
const MIN_ROW_SHARE: f64 = 0.005;
/// An array that was read in at least this many files of one folder is listed once for all of them.
const MANY_FILES: usize = 3;

/// Returns a text that lists the arrays, the shapes of their reads, and the share of the run that
/// those took. It ends with a warning if much of the program's reading was not recorded.
pub fn summarize(recording: &Recording) -> String {
    let reads = describe_reads(recording);
    let Some(bytes) = recording.program.much_unexplained() else {
        return reads;
    };
    format!(
        "{reads}\nIt read about {} in ways that were not recorded, so its layout may matter more than \
         this shows.\nTime the program itself on a few layouts with: chunkbench tune INPUT --rerun \
         -- COMMAND {{}}\n",
        size(bytes)
    )
}

/// Which sources share their rows. The same array in many files of one folder is listed once.
struct SharedRows {
    /// For each source, the source under which its reads are listed.
    shown_as: Vec<usize>,
    /// For each source, how many files its rows stand for.
    file_counts: Vec<usize>,
}

impl SharedRows {
    /// Finds the sources that differ only in their file, and lists them under the first.
    fn of(sources: &[RecordedArray]) -> Self {
        let alike = group(0..sources.len(), |&index| {
            let source = &sources[index];
            let folder = Path::new(&source.dataset).parent();
            (
                folder,
                &source.array,
                &source.library,
                &source.dask_chunks,
                source.shape.len(),
            )
        });
        let mut shown_as: Vec<usize> = (0..sources.len()).collect();
        let mut file_counts = vec![1; sources.len()];
        for indexes in alike {
            let files = group(&indexes, |&&index| &sources[index].dataset).len();
            if files >= MANY_FILES {
                file_counts[indexes[0]] = files;
                for &index in &indexes {
                    shown_as[index] = indexes[0];
                }
            }
        }
        Self {
            shown_as,
            file_counts,
        }
    }
}

/// Returns a sentence on the program's run, and a table of its recorded reads.
fn describe_reads(recording: &Recording) -> String {
    let Recording {
        program,
        sources,
        reads,
    } = recording;
    let held_up_s = recording.held_up_s();
    // Shares are divided by this time, so it must not be zero.
    let run_s = program.seconds.max(1e-9);
    let reading_s: f64 = held_up_s.iter().sum();
    if reads.is_empty() {
        return format!(
            "The program ran for {}, and read no array through {LIBRARIES}.\n",
            duration(run_s)
        );
    }
    let SharedRows {
        shown_as,
        file_counts,
    } = SharedRows::of(sources);
    let mut reads_by_source = vec![Vec::new(); sources.len()];
    for (read, held_up_s) in reads.iter().zip(held_up_s) {
        reads_by_source[shown_as[read.source]].push((
            read,
            &sources[read.source].shape[..],
            held_up_s,
        ));
    }
    // Every kind of read with its source. The kinds that took longest will come first.
    let mut found = Vec::new();
    for (index, reads) in reads_by_source.iter().enumerate() {
        found.extend(kinds(reads).into_iter().map(|kind| (index, kind)));
    }
    found.sort_by(|(_, a), (_, b)| b.held_up_s.total_cmp(&a.held_up_s));
    let own_rows = found
        .iter()
        .take(MAX_ROWS)
        .filter(|(_, kind)| kind.held_up_s >= MIN_ROW_SHARE * run_s)
        .count();
    let (shown, others) = found.split_at(own_rows.max(1));

    // Each row has a cell for each of the seven columns of `header`, below.
    let mut rows: Vec<[Option<String>; 7]> = Vec::new();
    for (index, kind) in shown {
        let source = &sources[*index];
        let file = if file_counts[*index] > 1 {
            format!("{} files:", file_counts[*index])
        } else {
            let name = Path::new(&source.dataset).file_name().unwrap_or_default();
            name.to_string_lossy().into_owned()
        };
        let mut library = source.library.clone();
        if !source.dask_chunks.is_empty() {
            library.push_str(" with Dask");
        }
        let cells = [
            format!("{file} {}", source.array),
            library,
            join(&source.shape),
            join(&kind.shape),
            count(kind.reads),
            duration(kind.held_up_s),
            percent(kind.held_up_s / run_s),
        ];
        rows.push(cells.map(|text| Some(printable(text.trim_end()))));
    }
    // The last rows are totals, with no library and no shapes.
    let mut add_total = |label: String, reads: String, seconds: f64| {
        let cells = [
            label,
            String::new(),
            String::new(),
            String::new(),
            reads,
            duration(seconds),
            percent(seconds / run_s),
        ];
        rows.push(cells.map(Some));
    };
    if !others.is_empty() {
        let arrays = group(others, |(index, _)| {
            (&sources[*index].dataset, &sources[*index].array)
        })
        .len();
        let label = format!("other reads, of {}", plural(arrays, "array"));
        let reads = others.iter().map(|(_, kind)| kind.reads).sum();
        let seconds = others.iter().map(|(_, kind)| kind.held_up_s).sum();
        add_total(label, count(reads), seconds);
    }
    add_total("opening".into(), String::new(), program.opening_s);

    let header = [
        "array",
        "library",
        "shape",
        "each read",
        "reads",
        "time",
        "share",
    ];
    // The columns from "reads" on are figures, and are aligned to the right.
    let first_figure_column = 4;
    let table = columns(header, first_figure_column, &rows, Style::default());
    let share = percent((reading_s + program.opening_s) / run_s);
    format!(
        "The program ran for {}. Opening and reading took {share} of that.\n\n{table}",
        duration(run_s),
    )
}

#[cfg(test)]
mod tests {
    use super::percent;

    #[test]
    fn a_small_share_is_not_shown_as_zero() {
        assert_eq!(
            [0.0, 0.004, 0.25, 1.0].map(percent),
            ["0%", "under 1%", "25%", "100%"]
        );
    }
}
