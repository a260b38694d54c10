//! What a recording says, for a person.

use std::path::Path;

use chunkbench_model::recording::{Recording, kinds};
use chunkbench_model::shape::join;
use chunkbench_model::text::printable;
use chunkbench_model::units::{count, duration};
use chunkbench_report::export::{Style, columns};
use chunkbench_report::rank::group;
use chunkbench_report::summary::plural;

const MOST_ROWS: usize = 8;
/// Reads that took less of the run than this get no row of their own, unless they are the most costly.
const WORTH_A_ROW: f64 = 0.005;

pub(crate) fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 {
        "under 1%".into()
    } else {
        format!("{:.0}%", 100.0 * share)
    }
}

/// The arrays, the shapes of their reads, and the share of the run that those took.
pub fn summarize(recording: &Recording) -> String {
    let (
        Recording {
            program,
            sources,
            reads,
        },
        held_up_s,
    ) = (recording, recording.held_up_s());
    let (run_s, reading_s) = (program.seconds.max(1e-9), held_up_s.iter().sum::<f64>());
    if reads.is_empty() {
        return format!(
            "The program ran for {}, and read no array through h5py, zarr-python, netCDF4, xarray or anndata.\n",
            duration(run_s)
        );
    }
    let mut of_source = vec![Vec::new(); sources.len()];
    for (read, held_up_s) in reads.iter().zip(held_up_s) {
        of_source[read.source].push((read, &sources[read.source].shape[..], held_up_s));
    }
    let mut found: Vec<_> = sources
        .iter()
        .zip(&of_source)
        .flat_map(|(source, reads)| kinds(reads).into_iter().map(move |kind| (source, kind)))
        .collect();
    found.sort_by(|a, b| b.1.held_up_s.total_cmp(&a.1.held_up_s));
    let worth = found
        .iter()
        .take(MOST_ROWS)
        .filter(|(_, kind)| kind.held_up_s >= WORTH_A_ROW * run_s)
        .count();
    let (shown, others) = found.split_at(worth.max(1));

    let time = |seconds: f64| [duration(seconds), percent(seconds / run_s)].map(Some);
    let mut rows: Vec<[Option<String>; 7]> = Vec::new();
    for (source, kind) in shown {
        let file = Path::new(&source.dataset)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let library = format!(
            "{}{}",
            source.library,
            if source.dask_chunks.is_empty() {
                ""
            } else {
                " with Dask"
            }
        );
        let [array, library, shape, each, reads] = [
            format!("{file} {}", source.array),
            library,
            join(&source.shape),
            join(&kind.shape),
            count(kind.reads),
        ]
        .map(|text| Some(printable(text.trim_end())));
        let [seconds, share] = time(kind.held_up_s);
        rows.push([array, library, shape, each, reads, seconds, share]);
    }
    let mut add = |label: String, reads: Option<u64>, seconds: f64| {
        let [seconds, share] = time(seconds);
        let nothing = || Some(String::new());
        rows.push([
            Some(label),
            nothing(),
            nothing(),
            nothing(),
            reads.map(count).or_else(nothing),
            seconds,
            share,
        ]);
    };
    if !others.is_empty() {
        let arrays = group(others, |(source, _)| (&source.dataset, &source.array)).len();
        let (reads, seconds) = (
            others.iter().map(|it| it.1.reads).sum(),
            others.iter().map(|it| it.1.held_up_s).sum(),
        );
        add(
            format!("other reads, of {}", plural(arrays, "array")),
            Some(reads),
            seconds,
        );
    }
    add("opening".into(), None, program.opening_s);
    format!(
        "The program ran for {}. Opening and reading took {} of that.\n\n{}",
        duration(run_s),
        percent((reading_s + program.opening_s) / run_s),
        columns(
            [
                "array",
                "library",
                "shape",
                "each read",
                "reads",
                "time",
                "share"
            ],
            4,
            &rows,
            Style::default()
        )
    )
}
