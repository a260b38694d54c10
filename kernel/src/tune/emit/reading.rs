//! Words the sentence that tells the user how to read a recommended layout, such as "Open it with
//! `xr.open_zarr(path, chunks={})`". The promised times hold only if the array is read as it was
//! timed, so the sentence has the calls of the same reader.
//!
//! - A `Problem` describes the search for one array's layout: the array, its workloads and reader,
//!   and the user's flags.
//! - A **candidate** is a layout (format, chunks, shards and codec) that may be recommended, with
//!   its **read chunks**: the blocks that one task of a reader reads, such as Dask's chunks.

use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::volume;
use chunkbench_model::units::MIB;
use chunkbench_storage::store::split;

use super::arguments::{literal, tuple};
use crate::measure::trials::{Candidate, TimingSetup};
use crate::reader::{ReadChunks, usual_for};
use crate::tune::problem::Problem;

/// The page buffer that our Python worker gives h5py, which is its `PAGE_BUFFER_BYTES`.
const PAGE_BUFFER_MIB: u64 = 64;

/// Returns the shape of the candidate's read chunks as Dask takes it, with -1 for a whole axis. If
/// every axis is whole, one axis keeps its length as a number. Otherwise the array would remain a
/// single block however much it grows.
fn block_lengths(setup: &TimingSetup, candidate: &Candidate) -> Vec<i64> {
    let whole = &setup.array.whole;
    let block = candidate.block(setup);
    let encoding = candidate.layout.encoding;
    // The array may have been timed on a smaller cut, whose shape is `setup.shape`. A default block
    // is one stored chunk, and may span an axis of the cut but not of the real array. So a default
    // block counts as whole only if it spans the real axis too.
    let follows_chunks = candidate.read_chunks.is_none() && encoding == Encoding::Dense;
    let is_whole = |axis: usize| {
        block[axis] >= setup.shape[axis] && (!follows_chunks || block[axis] >= whole[axis])
    };
    let mut lengths: Vec<i64> = (0..whole.len())
        .map(|axis| {
            if is_whole(axis) {
                -1
            } else {
                block[axis] as i64
            }
        })
        .collect();
    if !lengths.is_empty() && lengths.iter().all(|&length| length == -1) {
        let axis = encoding.major().unwrap_or(0);
        lengths[axis] = block[axis] as i64;
    }
    lengths
}

/// Returns a sentence with the call that opens the array in xarray, with the candidate's read
/// chunks. In xarray, `chunks={}` gives Dask the stored chunks, and `chunks=None` reads without
/// Dask.
fn with_xarray(problem: &Problem, candidate: &Candidate) -> String {
    let setup = &problem.setup;
    let (group, name) = split(&setup.array.record.array);
    let group = if group.is_empty() {
        String::new()
    } else {
        format!(", group={}", literal(group))
    };
    let function = if candidate.layout.format.is_zarr() {
        "open_zarr"
    } else {
        "open_dataset"
    };
    let open = |chunks: &str| format!("xr.{function}(path{group}, chunks={chunks})");
    let is_one_block = volume(&candidate.block(setup)) == volume(&setup.shape);
    let lengths = block_lengths(setup, candidate);
    let call = match &candidate.read_chunks {
        None if is_one_block && candidate.layout.chunks.is_none() => {
            format!(
                "{}, since chunks={{}} makes all of it one Dask chunk",
                open("\"auto\"")
            )
        }
        None => open("{}"),
        Some(ReadChunks::Auto) => open("\"auto\""),
        Some(ReadChunks::NoDask) => open("None"),
        Some(ReadChunks::Blocks(_)) if problem.has_named_axes => {
            let axes = setup.array.record.axes.iter().zip(lengths);
            let pairs: Vec<String> = axes
                .map(|(axis, length)| format!("{}: {length}", literal(axis)))
                .collect();
            open(&format!("{{{}}}", pairs.join(", ")))
        }
        Some(ReadChunks::Blocks(_)) => {
            let name = literal(if name.is_empty() { "X" } else { name });
            format!("{}[{name}].chunk({})", open("None"), tuple(lengths))
        }
    };
    format!("Open it with {call}.")
}

/// Returns a sentence with the page buffer that h5py needs to read a paged HDF5 file as it was
/// timed. Returns `None` if the layout has no pages, or if the reader was not h5py.
pub(in crate::tune) fn page_buffer(problem: &Problem, candidate: &Candidate) -> Option<String> {
    let page = candidate.layout.hdf5_page?;
    if problem.setup.reader(FormatName::Hdf5) != usual_for(FormatName::Hdf5) {
        return None;
    }
    let mebibytes = page.div_ceil(MIB).max(PAGE_BUFFER_MIB);
    Some(format!(
        "Open it with h5py.File(path, page_buf_size={mebibytes} * 2**20), as it was timed."
    ))
}

/// Returns a sentence on how to read the array in the blocks that it was timed with.
pub(in crate::tune) fn how_to_read(problem: &Problem, candidate: &Candidate) -> String {
    let reader = problem.setup.reader(candidate.layout.format);
    let blocks = tuple(block_lengths(&problem.setup, candidate));
    if reader.is_xarray() {
        with_xarray(problem, candidate)
    } else if reader.is_anndata() && candidate.read_chunks.is_some() {
        format!("Index it in blocks of {blocks}, where -1 is a whole axis.")
    } else if reader.is_anndata() && candidate.layout.format == FormatName::Hdf5 {
        "Open it with anndata.read_h5ad(path, backed=\"r\").".into()
    } else {
        format!("Read it with chunks={blocks}, as in Dask or read_elem_lazy.")
    }
}
