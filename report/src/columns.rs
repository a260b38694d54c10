//! The columns of the results CSV, shared by the code that writes it and the code that reads it.
//! This file also escapes cells that a spreadsheet would take for formulas.
//!
//! The CSV has a row for each *sample*, which is one timing of a case. A *case* is an array's
//! layout with a store, a reader and a workload.
//!
//! A *run* is one saved result, and holds many cases.

use std::borrow::Cow;

use crate::rank::is_ranked;
use chunkbench_model::record::Run;

/// The number of leading columns that are those of the Dask chunk grid script, an earlier benchmark
/// script whose CSV files we also read.
pub(crate) const SCRIPT_COLUMNS: usize = 31;

/// Defines `Column` and `COLUMNS` from one list of names.
macro_rules! columns {
    ($($name:ident)+) => {
        /// A column, named as in the header.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(non_camel_case_types, reason = "each variant is spelled as its header is")]
        pub(crate) enum Column { $($name,)+ }

        /// Every column with its name, in order. Scripts rely on it, so add only at the end.
        pub(crate) const COLUMNS: &[(Column, &str)] = &[$((Column::$name, stringify!($name)),)+];
    };
}

columns! {
    // The first block has the script's columns, and the later blocks have ours.
    run_started_at python_version platform anndata_version numpy_version h5py_version zarr_version dask_version
    distributed_version scanpy_version store_type zarr_format zarr_shards shape dataset_nbytes store_nbytes
    on_disk_chunks dask_chunks_arg dask_chunksize workers threads_per_worker processes workload repeat task_count
    elapsed_s result_shape result_nbytes driver_max_rss_mb worker_rss_before_mb worker_rss_after_mb

    dtype format codec encoding sparse_chunks hdf5_page store network in_flight cache reader python
    run_id label phase weight baseline retries cache_reached fallback basis location open_s open_requests
    requests bytes_read objects write_s peak_rss_mb answer_sum status reason role

    case current paired state input array generator sampled selected_bytes seed slice_obs slice_vars target_sum
    price_requests price_gb machine cpu commit branch committed_at dirty notes advice format_version

    digest run_rows unchecked bytes_written counting

    link price_storage price_writes reads_per_month whole_bytes whole_objects append_objects rest_bytes rest_objects
}

impl Column {
    /// Returns the column's name in the header.
    pub(crate) fn name(self) -> &'static str {
        COLUMNS[self as usize].1
    }

    /// Returns the columns that hold a package's version, each with the package's name. For
    /// example, the column `numpy_version` comes with `numpy`, which is its key in a case's
    /// `versions`.
    pub(crate) fn versions() -> impl Iterator<Item = (Self, &'static str)> {
        COLUMNS[..SCRIPT_COLUMNS]
            .iter()
            .filter_map(|&(column, name)| Some((column, name.strip_suffix("_version")?)))
    }
}

/// Returns the number of rows that a run takes in the CSV: one for each sample, and one for each
/// skipped or failed case, which gives the reason.
///
/// The CSV states this number in the column `run_rows`, so that a reader can notice lost rows.
pub(crate) fn row_count(run: &Run) -> u64 {
    run.cases
        .iter()
        .map(|case| case.samples.len() as u64 + u64::from(!is_ranked(case)))
        .sum()
}

/// Returns whether a spreadsheet would take the text for a formula. Leading quotes and spaces are
/// ignored, so a text that already looks escaped is escaped again, and [`unguard`] restores it
/// exactly.
fn is_formula(text: &str) -> bool {
    text.trim_start_matches(['\'', ' '])
        .starts_with(['=', '+', '-', '@', '\t', '\r', '\n'])
}

/// Escapes text for a cell. A formula gets a leading quote, so that a spreadsheet shows it as text.
/// Zero bytes are replaced, since they would make the file count as binary.
pub(crate) fn guard(text: &str) -> Cow<'_, str> {
    let text: Cow<str> = if text.contains('\0') {
        text.replace('\0', "\u{fffd}").into()
    } else {
        text.into()
    };
    if is_formula(&text) {
        format!("'{text}").into()
    } else {
        text
    }
}

/// Removes the leading quote that [`guard`] adds to a formula.
pub(crate) fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'')
        .filter(|text| is_formula(text))
        .unwrap_or(cell)
}
