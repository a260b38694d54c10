//! How to read a recommended layout, in the words of the reader that it was timed with.

use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::volume;
use chunkbench_model::units::MIB;
use chunkbench_storage::store::split;

use super::settings::{literal, tuple};
use crate::reader::{DASK_BLOCK_BYTES, ReadChunks, usual_for};
use crate::tune::problem::{Candidate, Problem};

/// Read chunks as the end of a sentence that starts "read it".
pub(in crate::tune) fn in_blocks(read_chunks: Option<&ReadChunks>) -> String {
    match read_chunks {
        None => "in blocks of the default size".into(),
        Some(ReadChunks::Auto) => "in the blocks that Dask chooses".into(),
        Some(ReadChunks::NoDask) => "without Dask".into(),
        Some(ReadChunks::Blocks(shape)) => format!("in blocks of {shape}"),
    }
}

/// Whether all of the array would be one Dask chunk, where that is too large already or is our own idea.
/// It may be quick on a small array, but leaves one worker to hold the whole archive once that has grown.
pub(in crate::tune) fn is_one_dask_chunk(problem: &Problem, candidate: &Candidate) -> bool {
    let is_large =
        problem.bytes(candidate.layout.encoding) as f64 * problem.growth > DASK_BLOCK_BYTES as f64;
    let is_given = !problem.spec.reading.read_chunks.is_empty() || problem.follows.is_some();
    let is_ruled_out = match &candidate.read_chunks {
        Some(ReadChunks::Blocks(_)) => !is_given,
        None => is_large && problem.spec.layouts.chunks.is_empty() && problem.follows.is_none(),
        Some(ReadChunks::Auto | ReadChunks::NoDask) => false,
    };
    is_ruled_out
        && candidate.uses_dask(problem)
        && volume(&candidate.block(problem)) == volume(&problem.shape)
}

/// A block's lengths, with -1 for a whole axis unless that would be every axis.
fn lengths(problem: &Problem, candidate: &Candidate) -> Vec<i64> {
    let (whole, block, major) = (
        &problem.array.whole,
        candidate.block(problem),
        candidate.layout.encoding.major(),
    );
    let may_be_cut =
        candidate.read_chunks.is_none() && candidate.layout.encoding == Encoding::Dense;
    let is_whole = |axis: usize| {
        block[axis] >= problem.shape[axis] && (!may_be_cut || block[axis] >= whole[axis])
    };
    let kept = (0..whole.len()).all(is_whole).then_some(major.unwrap_or(0));
    (0..whole.len())
        .map(|axis| {
            if is_whole(axis) && kept != Some(axis) {
                -1
            } else {
                block[axis] as i64
            }
        })
        .collect()
}

fn with_xarray(problem: &Problem, candidate: &Candidate) -> String {
    let (record, is_hdf5) = (
        &problem.array.record,
        candidate.layout.format == FormatName::Hdf5,
    );
    let (group, name) = split(&record.array);
    let group = if group.is_empty() {
        String::new()
    } else {
        format!(", group={}", literal(group))
    };
    let open = |chunks: &str| {
        format!(
            "xr.{}(path{group}, chunks={chunks})",
            if is_hdf5 { "open_dataset" } else { "open_zarr" }
        )
    };
    let call = match &candidate.read_chunks {
        None if volume(&candidate.block(problem)) == volume(&problem.shape)
            && candidate.layout.chunks.is_none() =>
        {
            return format!(
                "Open it with {}, since chunks={{}} makes all of it one Dask chunk.",
                open("\"auto\"")
            );
        }
        None => open("{}"),
        Some(ReadChunks::Auto) => open("\"auto\""),
        Some(ReadChunks::NoDask) => open("None"),
        Some(ReadChunks::Blocks(_)) if problem.labelled => {
            let pair = |(axis, length): (&String, i64)| format!("{}: {length}", literal(axis));
            let pairs: Vec<String> = record
                .axes
                .iter()
                .zip(lengths(problem, candidate))
                .map(pair)
                .collect();
            open(&format!("{{{}}}", pairs.join(", ")))
        }
        Some(ReadChunks::Blocks(_)) => {
            let (name, lengths) = (
                literal(if name.is_empty() { "X" } else { name }),
                lengths(problem, candidate),
            );
            format!("{}[{name}].chunk({})", open("None"), tuple(lengths))
        }
    };
    format!("Open it with {call}.")
}

/// What h5py must be told to read a paged file as it was timed. The size is `PAGE_BUFFER_BYTES` in `stores.py`.
pub(in crate::tune) fn page_buffer(problem: &Problem, candidate: &Candidate) -> Option<String> {
    let is_h5py = problem.reader(FormatName::Hdf5) == usual_for(FormatName::Hdf5);
    let mebibytes = candidate
        .layout
        .hdf5_page
        .filter(|_| is_h5py)?
        .div_ceil(MIB)
        .max(64);
    Some(format!(
        "Open it with h5py.File(path, page_buf_size={mebibytes} * 2**20), as it was timed."
    ))
}

pub(in crate::tune) fn how_to_read(problem: &Problem, candidate: &Candidate) -> String {
    let (reader, blocks) = (
        problem.reader(candidate.layout.format),
        tuple(lengths(problem, candidate)),
    );
    match &candidate.read_chunks {
        _ if reader.is_xarray() => with_xarray(problem, candidate),
        None if reader.is_anndata() && candidate.layout.format == FormatName::Hdf5 => {
            "Open it with anndata.read_h5ad(path, backed=\"r\").".into()
        }
        Some(_) if reader.is_anndata() => {
            format!("Index it in blocks of {blocks}, where -1 is a whole axis.")
        }
        _ => format!("Read it with chunks={blocks}, as in Dask or read_elem_lazy."),
    }
}
