//! Builds runs, cases and samples from the rows of a results CSV, in any order.
//!
//! Each row is one sample, and repeats the columns of its case and its run. The file may be ours,
//! or that of the Dask chunk grid script, an earlier benchmark script that has fewer columns.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *sample* is one timing of a case.

use std::collections::{HashMap, HashSet};

use super::cut_off::lacks_rows;
use super::sheet::{Row, each_row};
use super::{
    FIX_DAMAGED, FIX_NO_RESULT, MAX_SAMPLES, check_version, is_time, normalize_run,
    too_many_samples,
};
use crate::columns::Column as C;
use chunkbench_model::record::{
    Basis, Case, Data, FORMAT_VERSION, Git, Host, LayoutText, Phase, Prices, Run, Sample, State,
    Status,
};
use chunkbench_model::shape::Shape;
use chunkbench_model::workload::Params;
use chunkbench_model::{Error, Result};

/// Rows belong to one run if they agree in these columns.
const RUN_KEY: [C; 5] = [
    C::run_id,
    C::run_started_at,
    C::commit,
    C::machine,
    C::shape,
];
/// Within a run, rows belong to one case if they agree in these columns.
const CASE_KEY: [C; 23] = [
    C::case,
    C::array,
    C::store_type,
    C::zarr_format,
    C::format,
    C::encoding,
    C::on_disk_chunks,
    C::sparse_chunks,
    C::zarr_shards,
    C::codec,
    C::hdf5_page,
    C::dask_chunks_arg,
    C::workers,
    C::threads_per_worker,
    C::processes,
    C::in_flight,
    C::python,
    C::cache,
    C::reader,
    C::store,
    C::network,
    C::link,
    C::workload,
];

/// A run whose rows are still being read. Its cases are collected apart from the run, since their
/// rows may come in any order.
#[derive(Default)]
struct PartialRun {
    /// The run's own fields. Its list of cases stays empty until all rows are read.
    run: Run,
    /// Each case's index in `cases`, by its [`CASE_KEY`].
    index_by_key: HashMap<String, usize>,
    /// The values of the column `case` that have been seen. Two different cases with one number
    /// show that the file was edited.
    case_numbers: HashSet<u64>,
    /// Each case with its number from the column `case`, which gives the cases' original order. The
    /// number is `None` if the file lacks that column.
    cases: Vec<(Option<u64>, Case)>,
    /// How many rows the run should have, from the column `run_rows`, if the file has that column.
    stated_rows: Option<u64>,
}

/// Parses the runs in a CSV file.
///
/// Each run is also checked for impossible numbers, and marked as truncated if it has lost rows.
pub(super) fn parse(text: &str) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    let mut index_by_key = HashMap::new();
    let mut rows = 0;
    each_row(text, |row| {
        rows += 1;
        if rows > MAX_SAMPLES {
            return Err(too_many_samples());
        }
        if row.has(C::format_version) {
            // This is among the last columns, so an empty cell also shows a row that has lost
            // cells.
            let version = row.integer(C::format_version)?;
            let version =
                version.ok_or_else(|| row.invalid_cell(C::format_version, "a whole number"))?;
            check_version(version)?;
        }
        let place = *index_by_key.entry(key(row, &RUN_KEY)).or_insert(runs.len());
        if place == runs.len() {
            runs.push(PartialRun {
                run: run(row)?,
                ..PartialRun::default()
            });
        }
        runs[place].add(row)
    })?;
    if runs.is_empty() {
        return Err(Error::invalid("it has a header and no rows").with_fix(FIX_NO_RESULT));
    }
    let mut finished = Vec::new();
    for mut partial in runs {
        // Restore the cases' original order, in case the user sorted the rows. The order matters
        // because reports compare the other layouts with the first one by default.
        partial.cases.sort_by_key(|(number, _)| *number);
        partial.run.cases = partial.cases.into_iter().map(|(_, case)| case).collect();
        let mut run = normalize_run(partial.run)?;
        run.truncated = lacks_rows(&run, partial.stated_rows);
        finished.push(run);
    }
    Ok(finished)
}

/// Joins a row's cells in these columns into one key, ignoring letter case.
fn key(row: &Row, columns: &[C]) -> String {
    let mut key = String::new();
    for &column in columns {
        key.extend([row.get(column), "\0"]);
    }
    key.make_ascii_lowercase();
    key
}

impl PartialRun {
    /// Adds a row's sample to its case, or else the reason why the case was skipped or failed.
    ///
    /// A case is created at its first row. A row may also update the run's state, notes, advice and
    /// expected number of rows.
    fn add(&mut self, row: &Row) -> Result<()> {
        self.stated_rows = self.stated_rows.max(row.integer(C::run_rows)?);
        if self.run.state == State::Running {
            // A later save of the run may follow an earlier one in the same file.
            self.run.state = state(row)?;
        }
        if let Some(notes) = row.parsed(C::notes, "a JSON list", |cell| {
            serde_json::from_str(cell).ok()
        })? {
            self.run.notes = notes;
        }
        if let Some(advice) = row.parsed(C::advice, "a JSON object", |cell| {
            serde_json::from_str(cell).ok()
        })? {
            self.run.advice = Some(advice);
        }
        let place = *self
            .index_by_key
            .entry(key(row, &CASE_KEY))
            .or_insert(self.cases.len());
        if place == self.cases.len() {
            let number = row.integer(C::case)?;
            let case = case(row)?;
            if let Some(number) = number
                && self.case_numbers.contains(&number)
            {
                let cause = format!(
                    "case {number} has another layout, store, reader or workload here than in an earlier row"
                );
                return Err(Error::invalid(cause).with_fix(FIX_DAMAGED));
            }
            self.case_numbers.extend(number);
            self.cases.push((number, case));
        }
        let case = &mut self.cases[place].1;
        let status = row.parsed(C::status, "ok, skipped or failed", Status::from_name)?;
        match status.unwrap_or_default() {
            Status::Ok => case.samples.push(sample(row)?),
            status => {
                case.status = status;
                case.reason = row.text(C::reason);
            }
        }
        Ok(())
    }
}

/// Returns whether the Dask chunk grid script wrote a row, going by the lack of the columns
/// `run_id` and `reader`. The script always reads generated float32 counts with Dask, so its files
/// have no columns for those facts.
fn is_from_script(row: &Row) -> bool {
    !row.has(C::run_id) && !row.has(C::reader)
}

/// Returns a cell in lower case, or the value that the script implies if its file lacks the column.
fn cell_or_script_value(row: &Row, column: C, script_value: &str) -> String {
    if is_from_script(row) && !row.has(column) {
        script_value.into()
    } else {
        row.lowercase(column)
    }
}

/// Returns whether a row's run was still running, complete or interrupted when it was saved.
fn state(row: &Row) -> Result<State> {
    Ok(row
        .parsed(
            C::state,
            "running, complete or interrupted",
            State::from_name,
        )?
        .unwrap_or_default())
}

/// Returns the prices in a row, with the default for each that it lacks.
fn prices(row: &Row) -> Result<Prices> {
    let usual = Prices::default();
    let or_usual = |column: C, usual: f64| row.amount(column).map(|given| given.unwrap_or(usual));
    Ok(Prices {
        per_1000_requests: or_usual(C::price_requests, usual.per_1000_requests)?,
        per_gb: or_usual(C::price_gb, usual.per_gb)?,
        per_gb_month: or_usual(C::price_storage, usual.per_gb_month)?,
        per_1000_writes: or_usual(C::price_writes, usual.per_1000_writes)?,
        reads_per_month: or_usual(C::reads_per_month, usual.reads_per_month)?,
    })
}

/// Returns the run that a row describes, with no cases yet.
fn run(row: &Row) -> Result<Run> {
    let params = Params::default();
    let git = Git {
        commit: row.text(C::commit),
        branch: row.text(C::branch),
        committed_at: row.text(C::committed_at),
        dirty: row.boolean(C::dirty)?.unwrap_or(false),
    };
    let lengths = |cell: &str| {
        cell.parse::<Shape>()
            .ok()?
            .exact()
            .map(|dims| dims.to_vec())
    };
    Ok(Run {
        format_version: FORMAT_VERSION,
        run_id: row.text(if row.has(C::run_id) {
            C::run_id
        } else {
            C::run_started_at
        }),
        label: row.text(C::label),
        started_at: row.text(C::run_started_at),
        state: state(row)?,
        // A run is paired if its cases took turns. Without the column `paired`, our own files
        // (which have `run_id`) are paired, and the script's are not.
        unpaired: !row.boolean(C::paired)?.unwrap_or(row.has(C::run_id)),
        counting: row.parsed(C::counting, "a whole number", |cell| cell.parse().ok())?,
        host: Host {
            machine: row.text(C::machine),
            platform: row.text(C::platform),
            cpu: row.text(C::cpu),
            ..Host::default()
        },
        git: (git != Git::default()).then_some(git),
        params: Params {
            seed: row.integer(C::seed)?.unwrap_or(params.seed),
            slice_obs: row.integer(C::slice_obs)?.unwrap_or(params.slice_obs),
            slice_vars: row.integer(C::slice_vars)?.unwrap_or(params.slice_vars),
            target_sum: row.amount(C::target_sum)?.unwrap_or(params.target_sum),
        },
        data: Data {
            input: row.text(C::input),
            array: row.text(C::array),
            generator: cell_or_script_value(row, C::generator, "poisson"),
            // The shape of a 1-D array is a plain number, which a spreadsheet may have reformatted.
            shape: match row.integer(C::shape) {
                Ok(length) => length.into_iter().collect(),
                Err(_) => row
                    .parsed(C::shape, "a shape such as 3000x800", lengths)?
                    .unwrap_or_default(),
            },
            dtype: cell_or_script_value(row, C::dtype, "float32"),
            axes: Vec::new(),
            nbytes: row.integer(C::dataset_nbytes)?,
            sampled: Some(row.text(C::sampled)).filter(|part| !part.is_empty()),
            rest_bytes: row.integer(C::rest_bytes)?,
            rest_objects: row.integer(C::rest_objects)?,
        },
        baseline: row.text(C::baseline),
        prices: prices(row)?,
        ..Run::default()
    })
}

/// Returns a cell that holds a shape, in our spelling, or a word such as `default`. The script also
/// spells a whole axis as `none`.
fn shape(row: &Row, column: C) -> Result<String> {
    let word = row.lowercase(column);
    if ["", "default", "none", "contiguous"].contains(&word.as_str()) {
        return Ok(word);
    }
    if let Ok(Some(length)) = row.integer(column) {
        return Ok(length.to_string());
    }
    // A spreadsheet may set thousands apart by spaces.
    word.replace(char::is_whitespace, "")
        .parse::<Shape>()
        .map(|shape| shape.to_string())
        .map_err(|_| row.invalid_cell(column, "a shape such as 256x1024"))
}

/// Returns the layout that a row describes.
fn layout(row: &Row) -> Result<LayoutText> {
    // A function that is timed without an array has no layout.
    if row.get(C::format).is_empty() && row.get(C::workload).starts_with("call:") {
        return Ok(LayoutText::default());
    }
    // The script has no column `format`, so its format comes from `store_type` and `zarr_format`.
    let format = match (
        row.lowercase(C::format),
        row.lowercase(C::store_type).as_str(),
    ) {
        (format, _) if !format.is_empty() => format,
        (_, "h5ad") => "hdf5".into(),
        (_, "zarr") => {
            format!(
                "zarr{}",
                row.integer(C::zarr_format)?
                    .ok_or_else(|| row.invalid_cell(C::zarr_format, "2 or 3"))?
            )
        }
        _ => return Err(row.invalid_cell(C::store_type, "h5ad or zarr")),
    };
    let shards = shape(row, C::zarr_shards)?;
    Ok(LayoutText {
        format,
        encoding: cell_or_script_value(row, C::encoding, "dense"),
        chunks: shape(row, C::on_disk_chunks)?,
        shards: if matches!(shards.as_str(), "" | "default") {
            "none".into()
        } else {
            shards
        },
        codec: row.lowercase(C::codec),
        sparse_chunks: shape(row, C::sparse_chunks)?,
        hdf5_page: row.text(C::hdf5_page),
    })
}

/// Returns the name of a reader, a network or a workload, in lower case. A name with `:`, `=` or
/// `.` keeps its capital letters, since it may hold the path of a user's file.
fn name(row: &Row, column: C) -> String {
    if row.get(column).contains([':', '=', '.']) {
        row.text(column)
    } else {
        row.lowercase(column)
    }
}

/// Returns the case that a row describes, with no samples yet.
fn case(row: &Row) -> Result<Case> {
    if row.get(C::workload).is_empty() {
        return Err(row.invalid_cell(C::workload, "a name such as sum_axis0"));
    }
    let role = row.lowercase(C::role);
    let versions = C::versions().map(|(column, key)| (key.to_owned(), row.text(column)));
    Ok(Case {
        array: row.text(C::array),
        layout: layout(row)?.into(),
        store: row.text(C::store).into(),
        network: name(row, C::network),
        link: row.parsed(C::link, "a JSON object", |cell| {
            serde_json::from_str(cell).ok()
        })?,
        in_flight: row.integer(C::in_flight)?,
        cache: row.lowercase(C::cache),
        reader: if is_from_script(row) {
            "dask".into()
        } else {
            name(row, C::reader)
        },
        python: row.text(C::python),
        read_chunks: shape(row, C::dask_chunks_arg)?,
        workers: row.integer(C::workers)?,
        threads_per_worker: row.integer(C::threads_per_worker)?,
        processes: row.boolean(C::processes)?,
        workload: name(row, C::workload),
        weight: row.amount(C::weight)?.unwrap_or(1.0),
        current: role == "current" || row.boolean(C::current)? == Some(true),
        recommended: role == "recommended",
        status: Status::Ok,
        reason: row.text(C::reason),
        basis: row
            .parsed(C::basis, "measured, sampled or scaled", Basis::from_name)?
            .unwrap_or_default(),
        fallback: row.text(C::fallback),
        unchecked: row.text(C::unchecked),
        digest: row.text(C::digest),
        versions: versions
            .filter(|(_, version)| !version.is_empty())
            .collect(),
        location: row.text(C::location),
        stored_bytes: row.integer(C::store_nbytes)?,
        objects: row.integer(C::objects)?,
        whole_bytes: row.integer(C::whole_bytes)?,
        whole_objects: row.integer(C::whole_objects)?,
        append_objects: row.integer(C::append_objects)?,
        write_s: row.amount(C::write_s)?,
        read_chunksize: row.lowercase(C::dask_chunksize),
        task_count: row.integer(C::task_count)?,
        selected_bytes: row.integer(C::selected_bytes)?,
        result_shape: row.lowercase(C::result_shape),
        result_nbytes: row.integer(C::result_nbytes)?,
        samples: Vec::new(),
    })
}

/// Returns the sample that a row holds.
fn sample(row: &Row) -> Result<Sample> {
    let round = row
        .integer(C::repeat)?
        .and_then(|round| round.try_into().ok());
    let elapsed = row
        .amount(C::elapsed_s)?
        .filter(|&seconds| is_time(seconds));
    Ok(Sample {
        round: round.ok_or_else(|| row.invalid_cell(C::repeat, "a whole number"))?,
        phase: row
            .parsed(C::phase, "screen or confirm", Phase::from_name)?
            .unwrap_or_default(),
        elapsed_s: elapsed
            .ok_or_else(|| row.invalid_cell(C::elapsed_s, "a time in seconds above zero"))?,
        open_s: row.amount(C::open_s)?,
        open_requests: row.integer(C::open_requests)?,
        requests: row.integer(C::requests)?,
        bytes_read: row.integer(C::bytes_read)?,
        bytes_written: row.integer(C::bytes_written)?,
        retries: row.integer(C::retries)?,
        cache_reached: row.lowercase(C::cache_reached),
        peak_rss_mb: row.amount(C::peak_rss_mb)?,
        answer_sum: row.any_number(C::answer_sum)?,
        driver_max_rss_mb: row.amount(C::driver_max_rss_mb)?,
        worker_rss_before_mb: row.amount(C::worker_rss_before_mb)?,
        worker_rss_after_mb: row.amount(C::worker_rss_after_mb)?,
    })
}
