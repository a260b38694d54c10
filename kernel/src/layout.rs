//! A layout: how an array is stored.

use std::fmt;

use chunkbench_report::grid::grid_shape;
use chunkbench_report::record;
use chunkbench_report::shape::{Dims, join, volume};
use chunkbench_report::units::{self, GIB};

use crate::codec::{Blosc, BloscShuffle, Codec, Compressor};
use crate::dtype::Dtype;
use crate::{Error, Result};

/// The largest chunk that we read or write. It is HDF5's limit, and each worker holds a chunk.
pub(crate) const MAX_CHUNK_BYTES: u64 = 4 * GIB - 1;
/// The most chunks in a layout that we write, or in one shard.
pub(crate) const MAX_CHUNKS: u64 = 20_000_000;
/// The read block along an axis that has no chunks, as in `read_elem_lazy`.
const DEFAULT_BLOCK: u64 = 1000;

/// Defines an enum whose values are words in a flag. The first word of each is the one printed.
macro_rules! choice {
    ($(#[$meta:meta])* $name:ident, $what:literal { $($variant:ident = $word:literal $(| $alias:literal)*,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum $name { $($variant,)+ }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match chunkbench_report::units::squeeze(text).as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)+
                    _ => Err($crate::Error::unknown($what, text, &[$($word),+])),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)+ })
            }
        }
    };
}
pub(crate) use choice;

choice! {
    Format, "format" {
        Hdf5 = "hdf5" | "h5" | "h5ad",
        Zarr2 = "zarr2" | "zarrv2",
        Zarr3 = "zarr3" | "zarrv3",
    }
}

choice! {
    Encoding, "encoding" {
        Dense = "dense",
        Csr = "csr",
        Csc = "csc",
    }
}

impl Format {
    /// What the format's usual writer compresses with.
    pub(crate) fn default_codec(self) -> Codec {
        Codec::from(match self {
            Self::Hdf5 => Compressor::None,
            Self::Zarr2 => Compressor::Blosc(Blosc { inner: "lz4", level: 5, shuffle: BloscShuffle::Byte }),
            Self::Zarr3 => Compressor::Zstd(3),
        })
    }

    /// Whether we can write this codec in this format.
    pub(crate) fn holds(self, codec: &Codec) -> bool {
        match codec.compressor {
            Compressor::Other(_) => false,
            Compressor::Lzf | Compressor::Lz4 => self == Self::Hdf5,
            _ => true,
        }
    }
}

impl Encoding {
    /// The axis along which a sparse matrix is compressed.
    pub(crate) fn major(self) -> Option<usize> {
        match self {
            Self::Dense => None,
            Self::Csr => Some(0),
            Self::Csc => Some(1),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub(crate) format: Format,
    pub(crate) encoding: Encoding,
    /// `None` is contiguous. A sparse layout has one axis: the elements of `data` and `indices`.
    pub(crate) chunks: Option<Dims>,
    pub(crate) shards: Option<Dims>,
    pub(crate) codec: Codec,
    pub(crate) hdf5_page: Option<u64>,
}

impl Layout {
    /// The block that `read_elem_lazy` reads when it is given no chunks.
    pub(crate) fn default_block(&self, shape: &[u64]) -> Dims {
        let length = |axis: usize| match (self.encoding.major(), &self.chunks) {
            (Some(major), _) if major != axis => u64::MAX,
            (None, Some(chunks)) => chunks[axis],
            _ => DEFAULT_BLOCK,
        };
        shape.iter().enumerate().map(|(axis, &edge)| length(axis).min(edge)).collect()
    }

    /// The layout of one of a sparse matrix's three arrays, which has `len` elements.
    pub(crate) fn of_part(&self, len: u64) -> Self {
        // HDF5 has no chunk that is longer than its array, so none at all for an empty one.
        let chunk = self
            .chunks
            .as_ref()
            .filter(|_| len > 0 || self.format != Format::Hdf5)
            .map(|chunk| chunk[0].min(len).max(1));
        let shard =
            self.shards.as_ref().zip(chunk).map(|(shard, chunk)| shard[0].min(len.max(1)).next_multiple_of(chunk));
        let codec = chunk.map(|_| self.codec.clone()).unwrap_or_default();
        let [chunks, shards] = [chunk, shard].map(|length| length.map(|length| Dims::from_elem(length, 1)));
        Self { encoding: Encoding::Dense, chunks, shards, codec, ..self.clone() }
    }

    /// The files that we write for an array of this shape. A sparse layout stores `values` values.
    pub(crate) fn objects(&self, shape: &[u64], values: u64) -> u64 {
        let cells = |layout: &Self, shape: &[u64]| {
            layout.shards.as_ref().or(layout.chunks.as_ref()).map_or(1, |cell| volume(&grid_shape(shape, cell)))
        };
        // The root and each node have a metadata file, and in v2 the attributes of `X` have their own.
        let metadata = 2 + u64::from(self.format == Format::Zarr2);
        match self.encoding.major() {
            _ if self.format == Format::Hdf5 => 1,
            None => cells(self, shape).saturating_add(metadata),
            Some(major) => {
                let parts = [values, values, shape[major] + 1].map(|len| cells(&self.of_part(len), &[len]) + 1);
                parts.iter().sum::<u64>() + metadata
            }
        }
    }

    /// Fails unless we can write it. `stored` is the shape that its chunks divide.
    pub(crate) fn check(&self, stored: &[u64], dtype: Dtype) -> Result<()> {
        let Self { format, codec, .. } = self;
        let refuse = |cause: String, fix: &str| Err(Error::invalid(cause).with_fix(fix));
        if !format.holds(codec) {
            return refuse(
                format!("{format} cannot hold the codec {codec}"),
                "try --codec blosc-lz4, or --format hdf5",
            );
        }
        if self.encoding != Encoding::Dense && dtype == Dtype::F16 {
            return refuse("SciPy's sparse matrices cannot hold float16".into(), "try --encoding dense");
        }
        let Some(chunks) = &self.chunks else {
            return match format {
                Format::Hdf5 if codec.is_none() => Ok(()),
                Format::Hdf5 => refuse(
                    format!("contiguous data cannot have the codec {codec}"),
                    "try --codec none, or give --chunks",
                ),
                _ => refuse(format!("only HDF5 can be contiguous, not {format}"), "try --chunks full for one chunk"),
            };
        };
        let (bytes, limit) =
            (dtype.bytes(volume(chunks)), codec.chunk_limit().unwrap_or(u64::MAX).min(MAX_CHUNK_BYTES));
        if bytes > limit {
            let (chunks, bytes, limit) = (join(chunks), units::size(bytes), units::size(limit));
            return refuse(
                format!("chunks {chunks} hold {bytes}, over the limit of {limit} with codec {codec}"),
                "use smaller chunks",
            );
        }
        let Some(shards) = &self.shards else { return Ok(()) };
        if let Some(axis) = (0..stored.len()).find(|&axis| !shards[axis].is_multiple_of(chunks[axis])) {
            let fitting: Dims =
                shards.iter().zip(chunks).map(|(shard, &chunk)| shard.next_multiple_of(chunk)).collect();
            return refuse(
                format!("shards {} are not a multiple of chunks {} on axis {axis}", join(shards), join(chunks)),
                &format!("try --shards {}", join(&fitting)),
            );
        }
        if volume(&grid_shape(shards, chunks)) > MAX_CHUNKS {
            return refuse(
                format!("shards {} hold over {} chunks", join(shards), units::count(MAX_CHUNKS)),
                "use smaller shards",
            );
        }
        Ok(())
    }

    /// The layout as a result holds it.
    pub(crate) fn record(&self) -> record::Layout {
        let chunks = self.chunks.as_deref().map_or("contiguous".into(), join);
        let (chunks, sparse_chunks) =
            if self.encoding == Encoding::Dense { (chunks, String::new()) } else { (String::new(), chunks) };
        record::Layout {
            format: self.format.to_string(),
            encoding: self.encoding.to_string(),
            chunks,
            shards: self.shards.as_deref().map_or("none".into(), join),
            codec: self.codec.to_string(),
            sparse_chunks,
            hdf5_page: self.hdf5_page.map_or("none".into(), units::exact_size),
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.record().fmt(f)
    }
}

/// An array in a store: one that we wrote, or INPUT.
#[derive(Clone, Debug)]
pub(crate) struct Placed {
    /// The key of the HDF5 file, the zip file, or the Zarr root.
    pub(crate) key: String,
    /// The array's path inside that: `X` for what we wrote, and empty for a Zarr root that is the array.
    pub(crate) array: String,
    /// Whether `key` is a zip file that holds a Zarr store.
    pub(crate) zipped: bool,
    /// Whether we wrote it. Then it has AnnData's attributes, and a missing chunk is an error.
    pub(crate) ours: bool,
    pub(crate) layout: Layout,
    pub(crate) shape: Dims,
    pub(crate) dtype: Dtype,
}
