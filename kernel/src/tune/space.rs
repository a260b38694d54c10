//! The search space of one array: the encodings and codecs that the search may choose from, the
//! baseline that it must beat, and whether the user's flags allow a layout.
//!
//! - A **layout** is how an array is stored: its format, chunks, shards and codec.
//! - An **encoding** is dense, CSR or CSC.
//! - A **candidate** is a layout with its read chunks, which are the blocks that one task of the
//!   reading library reads. A **trial** is a candidate that is being written and timed.
//! - The **baseline** is the trial to beat: the layout of INPUT, the user's dataset, or else the
//!   default layout of h5py or zarr-python.
//! - The **problem** is the array that is tuned, with its workloads and the user's flags.
//! - A **spec** holds the user's settings, from flags and config files.
//! - The **leader** is the candidate that won for a larger array with the same axes. If `t2m` was
//!   tuned first, then `u10` gets the chunks of `t2m`, and only its codec is searched.
//! - The **budget** is the time limit of the search, from `--budget`.

use chunkbench_model::codec::{Codec, CodecReader};
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::{KIB, MIB};
use chunkbench_storage::{codec, format};

use super::chunk_sizes::at_quick_level;
use super::problem::Problem;
use crate::measure::trials::Candidate;
use crate::measured_array::MeasuredArray;
use crate::plan::{self, stand_in};
use crate::spec::{Emit, Spec};

/// The further codecs that are tried to save bytes or dollars. As Zarr, each opens in zarr-python,
/// TensorStore and zarrs.
const STRONG_CODECS: [&str; 8] = [
    "zstd:9",
    "zstd:19",
    "blosc-zstd:6",
    "blosc-zstd:9",
    "blosc-zstd-bitshuffle:6",
    "blosc-zstd-bitshuffle:9",
    "blosc-lz4hc:9",
    "blosc-lz4hc-bitshuffle:9",
];
/// Those that are tried in HDF5 besides.
const STRONG_HDF5_CODECS: [&str; 3] = ["shuffle+gzip:9", "gzip:9", "shuffle+zstd:19"];

/// Returns whether the search is free to choose the array's encoding. That is so if the array is
/// sparse, and neither `--encoding` nor `--chunks`, which is for dense layouts, was given.
pub(super) fn is_encoding_open(spec: &Spec, array: &MeasuredArray) -> bool {
    array.encoding() != Encoding::Dense
        && spec.layouts.encodings.is_empty()
        && spec.layouts.chunks.is_empty()
}

/// Returns the encodings to search. If the flags or a dense array settle them, they are those that
/// `run` would use. Otherwise a sparse matrix is tried as CSR, as CSC and dense. `--sparse-chunks`
/// rules out dense, and `--emit h5repack` keeps the encoding, which h5repack cannot change.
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

/// Returns whether a layout needs an HDF5 filter plugin that INPUT does not, so that a program
/// which opens INPUT might fail to open the new file.
pub(super) fn adds_plugin(problem: &Problem, layout: &Layout) -> bool {
    // `needs` returns `[plain libhdf5 needs a plugin, h5py needs a plugin]`. That gives three
    // levels: `[false, false]` for gzip, `[true, false]` for LZF, which comes with h5py, and
    // `[true, true]` for zstd. Rust compares arrays element by element, so the levels ascend in
    // that order, and the layout adds a plugin if its level is above INPUT's. Generated data has
    // the lowest level.
    let needs = |layout: &Layout| {
        [CodecReader::Libhdf5, CodecReader::H5py].map(|reader| {
            layout.format == FormatName::Hdf5 && !layout.codec.opens_in(reader, layout.format)
        })
    };
    needs(layout)
        > problem
            .setup
            .array
            .input
            .as_ref()
            .map_or([false; 2], |input| needs(&input.original.layout))
}

/// Returns the codecs to search in a format: the values of `--codec` that we can write in that
/// format, or without that flag a few usual codecs.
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
    // netCDF and h5repack have no compression but gzip, unless plugins are set up. So HDF5 is
    // limited to gzip if `--emit` asks for code for one of them (xarray writes through netCDF), or
    // if INPUT looks like netCDF: dense, with named axes, and not AnnData.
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
    let codec_names: &[&str] = if format.is_zarr() {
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
    let parsed = |names: &[&str]| -> Vec<Codec> {
        let codecs = names.iter().map(|name| codec::parse(name));
        codecs.filter_map(Result::ok).collect()
    };
    let mut codecs = parsed(codec_names);
    if problem.is_for_saving() {
        let mut strong = parsed(&STRONG_CODECS);
        if !format.is_zarr() {
            strong.extend(parsed(&STRONG_HDF5_CODECS));
        }
        // They take long to probe, so those that could only be runners-up are left out.
        strong.retain(|codec| {
            let layout = Layout {
                codec: codec.clone(),
                ..writers_default(problem, format)
            };
            !adds_plugin(problem, &layout)
        });
        codecs.extend(strong);
    }
    codecs
}

/// Returns every codec whose speed and compression must be measured before the search, possibly
/// with repeats. They are the codecs of the candidates and of the baselines, and Zarr 3's default
/// codec, with which the default size limit is worked out if INPUT's size is unknown.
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
    if problem.is_for_saving() {
        let quick: Vec<Codec> = all.iter().map(at_quick_level).collect();
        all.extend(quick);
    }
    all
}

/// Returns the chunks that h5py (for HDF5) or zarr-python (for Zarr) picks when it is given none.
/// `item` is the bytes of one value. Both libraries halve each axis in turn until the chunk is near
/// a target size, and the numbers below are theirs.
fn guessed_chunks(shape: &[u64], item: u64, format: FormatName) -> Dims {
    // `base` is the target size for an array of 1 MiB. The target doubles when the array grows
    // tenfold, but stays between `least` and `most`.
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

/// Returns the layout that h5py or zarr-python gives the array when it is told nothing. A dense
/// HDF5 array is contiguous. A sparse matrix and any Zarr array get guessed chunks.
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

/// Returns the candidates that may serve as the baseline, in order of preference. The search uses
/// the first that the reading library can read.
///
/// The first is INPUT's layout, or the nearest layout that we can write. Generated data lacks this
/// entry. The last is [`writers_default`]. Each gets the first value of `--read-chunks`, if any.
pub(super) fn baselines(problem: &Problem) -> Vec<Candidate> {
    let input_layout = stand_in(&problem.setup.array.facts()).into_iter();
    let read_chunks = problem.spec.reading.read_chunks.first().cloned().flatten();
    input_layout
        .chain([writers_default(problem, problem.formats[0])])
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

/// Returns whether a layout agrees with every layout flag, and with the leader if there is one. The
/// search asks this of the baseline: INPUT's layout cannot be recommended if, say, it has gzip and
/// the user gave `--codec zstd:3`.
pub(super) fn is_asked_for(problem: &Problem, layout: &Layout) -> bool {
    /// Returns whether one of a flag's `given` values fits. A flag that was not given has no
    /// values, and allows anything.
    fn among<T>(given: &[T], fits: impl Fn(&T) -> bool) -> bool {
        given.is_empty() || given.iter().any(fits)
    }
    let spec = problem.spec;
    let shape = &problem.setup.stored_shape(layout.encoding);
    // With a leader, the layout must be the leader's, cut down to this array's shape. Only the
    // codec may differ.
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
            // `None` is `--chunks contiguous`.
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
