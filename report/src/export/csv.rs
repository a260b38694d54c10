//! Writes runs as CSV, with a row for each sample. `crate::columns` lists the columns.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *sample* is one timing of a case.
//!
//! A run is *truncated* if it was itself read from a CSV that lacked some rows. Its *advice* is the
//! layout that `tune` recommends. Text goes through `guard`, which escapes what a spreadsheet would
//! take for a formula.

use std::borrow::Cow;

use crate::columns::{COLUMNS, Column, guard, row_count};
use crate::rank::outcome;
use chunkbench_model::record::{Case, FORMAT_VERSION, Run, Sample, Status};
use chunkbench_model::shape::{Shape, join};

/// Writes runs as CSV. A skipped or failed case gets one more row, which gives the reason.
pub fn csv<'a>(runs: impl IntoIterator<Item = &'a Run>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    // Writing to memory cannot fail, and every row has every column.
    let _ = writer.write_record(COLUMNS.iter().map(|(_, name)| name));
    for run in runs {
        let mut is_first_row = true;
        // Each row states how many rows its run has, and a reader that finds fewer marks the run as
        // truncated. A truncated run's true number is unknown. So state one more than is written,
        // and the run is marked as truncated again when this CSV is read.
        let run_rows = row_count(run) + u64::from(run.truncated);
        for (index, case) in run.cases.iter().enumerate() {
            let mut samples: Vec<Option<&Sample>> = case.samples.iter().map(Some).collect();
            if outcome(case).0 != Status::Ok {
                samples.push(None);
            }
            for sample in samples {
                let row = CsvRow {
                    run,
                    index,
                    case,
                    sample,
                    is_first_row,
                    run_rows,
                };
                let cells: Vec<Cow<str>> = COLUMNS
                    .iter()
                    .map(|&(column, _)| row.cell(column))
                    .collect();
                let _ = writer.write_record(cells.iter().map(|cell| cell.as_bytes()));
                is_first_row = false;
            }
        }
    }
    String::from_utf8(writer.into_inner().unwrap_or_default()).unwrap_or_default()
}

/// Everything that one row of the CSV is made from.
struct CsvRow<'a> {
    run: &'a Run,
    /// The case's index in the run.
    index: usize,
    case: &'a Case,
    /// `None` in the row that says why a case was skipped or failed.
    sample: Option<&'a Sample>,
    /// Whether this is the run's first row, which alone holds the notes and the advice.
    is_first_row: bool,
    /// The number of rows of the run, by which a reader notices a truncated file.
    run_rows: u64,
}

/// Returns a cell with the value's text, unescaped, or an empty cell for `None`. It serves for
/// numbers, and for JSON.
fn number<'a>(value: Option<impl ToString>) -> Cow<'a, str> {
    value.map_or("".into(), |value| value.to_string().into())
}

/// Returns a cell for a boolean, spelled as Python spells it.
fn boolean<'a>(value: Option<bool>) -> Cow<'a, str> {
    value
        .map_or("", |value| if value { "True" } else { "False" })
        .into()
}

/// Returns a cell for a shape, such as `256x64`. A shape such as `-1x64` starts like a formula, so
/// `guard` would put a quote before it. Such a shape is left unescaped, so that the user can paste
/// it into a flag such as `--read-chunks`.
fn shape(text: &str) -> Cow<'_, str> {
    if text.starts_with('-') && text.parse::<Shape>().is_ok() {
        text.into()
    } else {
        guard(text)
    }
}

impl<'a> CsvRow<'a> {
    /// Returns this row's text in one column.
    #[expect(clippy::too_many_lines, reason = "one line for each column")]
    fn cell(&self, column: Column) -> Cow<'a, str> {
        use Column as C;
        let Self {
            run, case, sample, ..
        } = *self;
        let layout = &case.layout;
        let git = run.git.as_ref();
        let version = |key: &str| guard(case.versions.get(key).map_or("", String::as_str));
        match column {
            // The first columns keep the names and the spellings of an earlier benchmark, the Dask
            // chunk grid script. There, HDF5 is `h5ad` and no shards is `default`.
            C::run_started_at => guard(&run.started_at),
            C::platform => guard(&run.host.platform),
            C::python_version
            | C::anndata_version
            | C::numpy_version
            | C::h5py_version
            | C::zarr_version
            | C::dask_version
            | C::distributed_version
            | C::scanpy_version => version(column.name().trim_end_matches("_version")),
            C::store_type => match layout.format.as_str() {
                "hdf5" => "h5ad".into(),
                "zarr2" | "zarr3" => "zarr".into(),
                other => guard(other),
            },
            C::zarr_format => guard(layout.format.strip_prefix("zarr").unwrap_or("n/a")),
            C::zarr_shards if matches!(layout.shards.as_str(), "" | "none") => "default".into(),
            C::zarr_shards => shape(&layout.shards),
            C::shape => join(&run.data.shape).into(),
            C::dataset_nbytes => number(run.data.nbytes),
            C::store_nbytes => number(case.stored_bytes),
            C::on_disk_chunks => shape(&layout.chunks),
            C::dask_chunks_arg => shape(&case.read_chunks),
            C::dask_chunksize => shape(&case.read_chunksize),
            C::workers => number(case.workers),
            C::threads_per_worker => number(case.threads_per_worker),
            C::processes => boolean(case.processes),
            C::workload => guard(&case.workload),
            C::repeat => number(sample.map(|s| s.round)),
            C::task_count => number(case.task_count),
            C::elapsed_s => number(sample.map(|s| s.elapsed_s)),
            C::result_shape => guard(&case.result_shape),
            C::result_nbytes => number(case.result_nbytes),
            C::driver_max_rss_mb => number(sample.and_then(|s| s.driver_max_rss_mb)),
            C::worker_rss_before_mb => number(sample.and_then(|s| s.worker_rss_before_mb)),
            C::worker_rss_after_mb => number(sample.and_then(|s| s.worker_rss_after_mb)),

            C::dtype => guard(&run.data.dtype),
            C::format => guard(&layout.format),
            C::codec => guard(&layout.codec),
            C::encoding => guard(&layout.encoding),
            C::sparse_chunks => guard(&layout.sparse_chunks),
            C::hdf5_page => guard(&layout.hdf5_page),
            C::store => guard(case.store.as_str()),
            C::network => guard(&case.network),
            C::in_flight => number(case.in_flight),
            C::cache => guard(&case.cache),
            C::reader => guard(&case.reader),
            C::python => guard(&case.python),
            C::run_id => guard(&run.run_id),
            C::label => guard(&run.label),
            C::phase => sample.map_or("", |s| s.phase.name()).into(),
            C::weight => number(Some(case.weight)),
            C::baseline => guard(&run.baseline),
            C::retries => number(sample.and_then(|s| s.retries)),
            C::cache_reached => guard(sample.map_or("", |s| &s.cache_reached)),
            C::fallback => guard(&case.fallback),
            C::basis => case.basis.name().into(),
            C::location => guard(&case.location),
            C::open_s => number(sample.and_then(|s| s.open_s)),
            C::open_requests => number(sample.and_then(|s| s.open_requests)),
            C::requests => number(sample.and_then(|s| s.requests)),
            C::bytes_read => number(sample.and_then(|s| s.bytes_read)),
            C::bytes_written => number(sample.and_then(|s| s.bytes_written)),
            C::counting => number(run.counting),
            C::objects => number(case.objects),
            C::write_s => number(case.write_s),
            C::peak_rss_mb => number(sample.and_then(|s| s.peak_rss_mb)),
            C::answer_sum => number(sample.and_then(|s| s.answer_sum)),
            C::status => sample.map_or(outcome(case).0, |_| Status::Ok).name().into(),
            C::reason if sample.is_none() || case.status == Status::Ok => guard(outcome(case).1),
            C::role => case.role().into(),

            C::case => number(Some(self.index)),
            C::current => boolean(Some(case.current)),
            C::paired => boolean(Some(!run.unpaired)),
            C::state => run.state.name().into(),
            C::input => guard(&run.data.input),
            C::array => guard(run.array_of(case)),
            C::generator => guard(&run.data.generator),
            C::sampled => guard(run.data.sampled.as_deref().unwrap_or_default()),
            C::selected_bytes => number(case.selected_bytes),
            C::seed => number(Some(run.params.seed)),
            C::slice_obs => number(Some(run.params.slice_obs)),
            C::slice_vars => number(Some(run.params.slice_vars)),
            C::target_sum => number(Some(run.params.target_sum)),
            C::price_requests => number(Some(run.prices.per_1000_requests)),
            C::price_gb => number(Some(run.prices.per_gb)),
            C::machine => guard(&run.host.machine),
            C::cpu => guard(&run.host.cpu),
            C::commit => guard(git.map_or("", |git| &git.commit)),
            C::branch => guard(git.map_or("", |git| &git.branch)),
            C::committed_at => guard(git.map_or("", |git| &git.committed_at)),
            C::dirty => boolean(git.map(|git| git.dirty)),
            C::notes if self.is_first_row && !run.notes.is_empty() => {
                number(serde_json::to_string(&run.notes).ok())
            }
            C::advice if self.is_first_row => number(
                run.advice
                    .as_ref()
                    .and_then(|advice| serde_json::to_string(advice).ok()),
            ),
            C::reason | C::notes | C::advice => "".into(),
            C::format_version => number(Some(FORMAT_VERSION)),

            C::digest => guard(&case.digest),
            C::run_rows => number(Some(self.run_rows)),
            C::unchecked => guard(&case.unchecked),

            C::link => number(
                case.link
                    .as_ref()
                    .and_then(|link| serde_json::to_string(link).ok()),
            ),
            C::price_storage => number(Some(run.prices.per_gb_month)),
            C::price_writes => number(Some(run.prices.per_1000_writes)),
            C::reads_per_month => number(Some(run.prices.reads_per_month)),
            C::whole_bytes => number(case.whole_bytes),
            C::whole_objects => number(case.whole_objects),
            C::append_objects => number(case.append_objects),
            C::rest_bytes => number(run.data.rest_bytes),
            C::rest_objects => number(run.data.rest_objects),
        }
    }
}
