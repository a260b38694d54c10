//! The encodings and codecs that the search may choose from, the baseline that it must beat, and
//! whether the flags allow a layout.
//!
//! The **leader** is the winner for a larger array with the same axes.

use chunkbench_model::codec::Codec;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::{KIB, MIB};
use chunkbench_storage::{codec, format};

use super::problem::Problem;
use crate::measure::trials::Candidate;
use crate::measured_array::MeasuredArray;
use crate::plan::{self, stand_in};
use crate::spec::{Emit, Spec};

/// The most chunks in a shard.
pub(super) const MAX_SHARD_CHUNKS: u64 = 1 << 18;
/// For each second of the budget, the size up to which every candidate can be written whole.
pub(super) const WHOLE_BYTES_PER_SECOND: f64 = (4 << 20) as f64;

/// Returns whether the array is sparse, and no flag says which encoding it gets.
pub(super) fn is_encoding_open(spec: &Spec, array: &MeasuredArray) -> bool {
    array.encoding() != Encoding::Dense
        && spec.layouts.encodings.is_empty()
        && spec.layouts.chunks.is_empty()
}

/// Returns the encodings to search. A sparse matrix is tried in all, unless a flag narrows them.
pub(super) fn encodings(spec: &Spec, array: &MeasuredArray) -> Vec<Encoding> {
    match spec.tuning.emit {
        _ if !is_encoding_open(spec, array) => {
            plan::encodings(&spec.for_planning(), &array.facts())
        }
        Some(Emit::H5repack) => vec![array.encoding()],
        _ if spec.layouts.sparse_chunks.is_empty() => {
            vec![Encoding::Csr, Encoding::Csc, Encoding::Dense]
        }
        _ => vec![Encoding::Csr, Encoding::Csc],
    }
}

/// Returns the codecs to search in a format: those that were given, or else a few usual ones.
pub(super) fn codecs(problem: &Problem, format: FormatName) -> Vec<Codec> {
    let flags = &problem.spec.layouts;
    if !flags.codecs.is_empty() {
        let given = flags
            .codecs
            .iter()
            .filter_map(|codec| problem.resolve_codec(codec.as_ref(), format).ok());
        return given
            .filter(|codec| codec::can_write(codec, format))
            .collect();
    }
    // netCDF and h5repack have no filter but gzip, unless plugins are set up.
    let has_only_gzip = if let Some(target) = problem.spec.tuning.emit {
        matches!(target, Emit::H5repack | Emit::Xarray)
    } else {
        let is_dense = problem.setup.array.encoding() == Encoding::Dense
            && flags.sparse_chunks.is_empty()
            && flags
                .encodings
                .iter()
                .all(|&encoding| encoding == Encoding::Dense);
        problem.has_named_axes && !problem.is_anndata && is_dense
    };
    let names: &[&str] = if format.is_zarr() {
        &[
            "none",
            "zstd:3",
            "zstd:1",
            "blosc-lz4:5",
            "blosc-lz4-bitshuffle:5",
            "blosc-zstd:3",
            "blosc-zstd-bitshuffle:3",
        ]
    } else if has_only_gzip {
        &["none", "shuffle+gzip:4", "gzip:4"]
    } else {
        &[
            "none",
            "shuffle+gzip:4",
            "gzip:4",
            "shuffle+lzf",
            "zstd:3",
            "blosc-lz4:5",
            "blosc-lz4-bitshuffle:5",
            "blosc-zstd:3",
        ]
    };
    names
        .iter()
        .filter_map(|name| codec::parse(name).ok())
        .collect()
}

/// Returns every codec whose speed or compression the search needs to know: the candidates', the
/// baselines', and the one that the default size limit is reckoned with.
pub(super) fn all_codecs(problem: &Problem) -> Vec<Codec> {
    let mut all: Vec<Codec> = problem
        .formats
        .iter()
        .flat_map(|&format| codecs(problem, format))
        .collect();
    all.extend(
        baselines(problem)
            .into_iter()
            .map(|baseline| baseline.layout.codec),
    );
    all.push(format::writer(FormatName::Zarr3).default_codec());
    all
}

/// Returns the chunks that h5py and zarr-python guess for values of `item` bytes. Both halve each
/// axis in turn until a target size is reached. The target doubles when the array grows tenfold.
fn guessed_chunks(shape: &[u64], item: u64, format: FormatName) -> Dims {
    let [base, least, most] = if format == FormatName::Hdf5 {
        [16 * KIB, 8 * KIB, MIB]
    } else {
        [256 * KIB, 128 * KIB, 64 * MIB]
    }
    .map(|bytes| bytes as f64);
    let bytes = |chunk: &[u64]| volume(chunk) as f64 * item as f64;
    let target = (base * (bytes(shape) / MIB as f64).log10().exp2()).clamp(least, most);
    let mut chunk = Dims::from(shape);
    for axis in (0..shape.len()).cycle() {
        if (bytes(&chunk) < 1.5 * target && bytes(&chunk) < most) || volume(&chunk) == 1 {
            break;
        }
        chunk[axis] = chunk[axis].div_ceil(2);
    }
    chunk
}

/// Returns what the usual writer makes when it is told nothing.
pub(super) fn writers_default(problem: &Problem, format: FormatName) -> Layout {
    let encoding = problem.setup.array.encoding();
    let chunked = !format.features().contiguous || encoding != Encoding::Dense;
    let chunks = chunked.then(|| {
        guessed_chunks(
            &problem.setup.stored_shape(encoding),
            problem.setup.dtype.size() as u64,
            format,
        )
    });
    Layout {
        format,
        encoding,
        chunks,
        shards: None,
        codec: format::writer(format).default_codec(),
        hdf5_page: None,
    }
}

/// Returns what a recommendation must beat: INPUT's layout, or if the reader cannot read that, the
/// writer's default.
pub(super) fn baselines(problem: &Problem) -> Vec<Candidate> {
    let own = stand_in(&problem.setup.array.facts()).into_iter();
    let read_chunks = problem.spec.reading.read_chunks.first().cloned().flatten();
    own.chain([writers_default(problem, problem.formats[0])])
        .map(|layout| Candidate {
            read_chunks: read_chunks.as_ref().and_then(|asked| {
                problem.setup.reader(layout.format).read_chunks_on(
                    asked,
                    &layout,
                    &problem.setup.shape,
                )
            }),
            layout,
        })
        .collect()
}

/// Returns whether a layout is among those that the flags narrow the search to.
pub(super) fn is_asked_for(problem: &Problem, layout: &Layout) -> bool {
    fn among<T>(given: &[T], fits: impl Fn(&T) -> bool) -> bool {
        given.is_empty() || given.iter().any(fits)
    }
    let spec = problem.spec;
    let shape = &problem.setup.stored_shape(layout.encoding);
    if let Some(leader) = problem.leader {
        return chunkbench_dataset::layout::clip(
            Layout {
                codec: layout.codec.clone(),
                ..leader.layout.clone()
            },
            shape,
        ) == *layout
            && (spec.layouts.codecs.is_empty()
                || codecs(problem, layout.format).contains(&layout.codec));
    }
    problem.formats.contains(&layout.format)
        && among(&spec.layouts.encodings, |&encoding| {
            encoding == layout.encoding
        })
        && among(&spec.layouts.codecs, |codec| {
            let asked = problem.resolve_codec(codec.as_ref(), layout.format);
            asked.is_ok_and(|asked| asked == layout.codec)
        })
        && among(&spec.layouts.chunks, |chunks| {
            let Some(chunks) = chunks else {
                return layout.chunks.is_none();
            };
            problem.resolve_chunks(chunks, layout.format).ok().flatten() == layout.chunks
                || chunks.resolve(shape).ok() == layout.chunks
        })
        && among(&spec.layouts.sparse_chunks, |&length| {
            length == layout.chunks.as_ref().map(|chunk| chunk[0])
        })
        && among(&spec.layouts.shards, |shards| {
            problem
                .with_shards(layout, shards.as_ref())
                .ok()
                .and_then(|asked| asked.shards)
                == layout.shards
        })
        && among(&problem.hdf5_pages, |&page| page == layout.hdf5_page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_guess_is_that_of_h5py_and_zarr_python() {
        assert_eq!(
            guessed_chunks(&[1_000_000, 1000], 4, FormatName::Hdf5)[..],
            [7813, 8]
        );
        assert_eq!(
            guessed_chunks(&[1_000_000, 1000], 4, FormatName::Zarr3)[..],
            [31250, 32]
        );
    }
}
