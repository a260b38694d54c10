//! The reader `zarrs`, which calls the zarrs crate as its users do: `Array::open`, and then
//! `retrieve_array_subset` for each block.
//!
//! zarrs reads through our store, so that its requests are counted and delayed like any others.
//!
//! A *reader* is a library whose reading is timed. A *block*, or read chunk, is the part of an
//! array that one read call asks for.

use std::sync::{Arc, OnceLock};

use chunkbench_dataset::convention::StoredArray;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Region, Selection, extent};
use chunkbench_model::shape::{Dims, strides, volume};
use chunkbench_storage::array::{Array, Dense, LibraryReader, Storage, Tile};
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::format::{Location, shown};
use chunkbench_storage::store::{ByteSpan, ReadableStore, child};
use parking_lot::Mutex;
use rayon::iter::{IntoParallelIterator, ParallelIterator};
use zarrs::array::{ArrayBytes, ArrayCreateError, ArrayShardedExt, ArraySubset};
use zarrs::config::MetadataRetrieveVersion;
use zarrs::storage::byte_range::{ByteRange, ByteRangeIterator};
use zarrs::storage::{
    Bytes, MaybeBytes, MaybeBytesIterator, ReadableStorageTraits, StorageError, StoreKey,
};

use super::in_process::InProcessReader;
use super::kind::{ReaderKind, ReaderProfile, Runtime, ZARR};
use crate::{Error, ErrorKind, Result};

/// The reader's row in the table of readers. The two numbers of its profile are the estimated
/// seconds of overhead for each chunk and for each read call.
pub(super) const ZARRS: ReaderKind = ReaderKind {
    name: "zarrs",
    formats: ZARR,
    runs: Runtime::InLibrary,
    profile: ReaderProfile {
        block_by_block: false,
        ..ReaderProfile::parallel(1e-5, 1e-5)
    },
    start: |name, _, _| Ok(InProcessReader::start(name, open, &[])),
};

/// Presents the objects under the key `root` of our store as a storage for zarrs.
struct StoreAdapter {
    store: Arc<dyn ReadableStore>,
    root: String,
    /// The store's first error. It is kept here because zarrs passes on only an error's text.
    failure: OnceLock<Error>,
}

impl StoreAdapter {
    /// Reads a span of an object. Returns the bytes and the whole object's size, or `None` if there
    /// is no such object.
    ///
    /// An error of the store is also saved in `failure`, for [`Self::convert_error`].
    fn read(
        &self,
        key: &StoreKey,
        span: &ByteSpan,
    ) -> std::result::Result<Option<(Bytes, u64)>, StorageError> {
        let mut bytes = Buffer::default();
        match self
            .store
            .read(&child(&self.root, key.as_str()), span, &mut bytes)
        {
            Ok(reply) => Ok(reply.size.map(|size| (Bytes::from_owner(bytes), size))),
            Err(error) => Err(StorageError::Other(
                self.failure.get_or_init(|| error).to_string(),
            )),
        }
    }

    /// Turns an error from zarrs into one of ours, of this `kind`. If our store failed earlier,
    /// zarrs is only passing on that failure, so the store's original error is returned.
    fn convert_error(&self, kind: ErrorKind, error: impl std::fmt::Display) -> Error {
        self.failure.get().cloned().unwrap_or_else(|| {
            Error::new(kind, format!("zarrs cannot read it: {error}"))
                .with_fix("choose another --reader")
        })
    }
}

impl ReadableStorageTraits for StoreAdapter {
    fn get(&self, key: &StoreKey) -> std::result::Result<MaybeBytes, StorageError> {
        Ok(self.read(key, &ByteSpan::Whole)?.map(|(bytes, _)| bytes))
    }

    fn get_partial_many<'a>(
        &'a self,
        key: &StoreKey,
        ranges: ByteRangeIterator<'a>,
    ) -> std::result::Result<MaybeBytesIterator<'a>, StorageError> {
        let mut parts = Vec::new();
        for range in ranges {
            let span = match range {
                ByteRange::FromStart(start, len) => {
                    // A range without a length goes to the end of the object. It gets an end far
                    // beyond any object's, which the store clips.
                    let end = len.map_or(1 << 62, |len| start.saturating_add(len));
                    ByteSpan::Range(start..end)
                }
                ByteRange::Suffix(len) => ByteSpan::Suffix(len),
            };
            let Some((bytes, size)) = self.read(key, &span)? else {
                return Ok(None);
            };
            if bytes.len() as u64 != range.length(size) {
                return Err(StorageError::Other(format!("{key} ends before {range}")));
            }
            parts.push(Ok(bytes));
        }
        Ok(Some(Box::new(parts.into_iter())))
    }

    fn size_key(&self, key: &StoreKey) -> std::result::Result<Option<u64>, StorageError> {
        // A read of no bytes still tells the object's size.
        Ok(self
            .read(key, &ByteSpan::Range(0..0))?
            .map(|(_, size)| size))
    }

    fn supports_get_partial(&self) -> bool {
        true
    }
}

/// Opens an array, dense or sparse, so that zarrs reads and decodes its values.
pub(crate) fn open(stored: &StoredArray, location: &Location) -> Result<Array> {
    if stored.zipped {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "zarrs cannot read a zip file by itself",
        )
        .with_fix("unpack it, or leave out --in-place"));
    }
    let adapter = Arc::new(StoreAdapter {
        store: location.reads.clone(),
        root: location.key.clone(),
        failure: OnceLock::new(),
    });
    let version = if stored.layout.format == FormatName::Zarr2 {
        MetadataRetrieveVersion::V2
    } else {
        MetadataRetrieveVersion::V3
    };
    // The closure opens one Zarr array. A sparse matrix is assembled from several.
    stored.assemble(&|path| {
        let opened = zarrs::array::Array::open_opt(adapter.clone(), &format!("/{path}"), &version);
        let array = opened.map_err(|error| {
            let kind = match error {
                ArrayCreateError::StorageError(_) | ArrayCreateError::MissingMetadata => {
                    ErrorKind::Invalid
                }
                _ => ErrorKind::Unsupported,
            };
            adapter.convert_error(kind, error)
        })?;
        let name = array.data_type().name_v3().unwrap_or_default();
        let dtype: Dtype = name.parse().map_err(|_| {
            adapter.convert_error(ErrorKind::Unsupported, format!("it holds {name}"))
        })?;
        let shape: Dims = array.shape().into();
        // The chunks inside a shard if there are shards, and otherwise the array's first chunk.
        let inner = array
            .effective_subchunk_shape()
            .or_else(|| array.chunk_shape(&vec![0; shape.len()]).ok());
        let chunk = match inner {
            Some(lengths) => lengths.iter().map(|length| length.get()).collect(),
            None => shape.clone(),
        };
        let storage = Storage::Library(Box::new(ZarrsArray {
            array,
            adapter: adapter.clone(),
            dtype,
            chunk,
        }));
        let store = location.reads.clone();
        Ok(Dense {
            name: shown(path).to_owned(),
            shape,
            dtype,
            store,
            storage,
            fill: None,
            fallback: None,
            counted: true,
        })
    })
}

/// A dense array that zarrs has opened. Our workloads read it through [`LibraryReader`].
struct ZarrsArray {
    array: zarrs::array::Array<StoreAdapter>,
    /// The storage under `array`, which remembers the store's first error.
    adapter: Arc<StoreAdapter>,
    dtype: Dtype,
    /// The shape of the chunks, which in a sharded array are the inner ones.
    chunk: Dims,
}

impl ZarrsArray {
    /// Reads and decodes a box of the array, in C order.
    fn retrieve(&self, region: &Region) -> Result<Vec<u8>> {
        let values = self
            .array
            .retrieve_array_subset::<ArrayBytes>(&ArraySubset::new_with_ranges(region));
        let values =
            values.map_err(|error| self.adapter.convert_error(ErrorKind::Invalid, error))?;
        Ok(values.into_fixed().map_err(Error::invalid)?.into_owned())
    }
}

impl LibraryReader for ZarrsArray {
    /// Returns the values of one part of a selection, in C order. `part` is a box of positions
    /// within the selection, and not of indices in the array.
    fn read(&self, selection: &Selection, part: &Region) -> Result<Buffer> {
        // `bounds` is the smallest box around the values to read. It is larger than `part` if the
        // selection skips indices.
        let bounds = selection.bounds(part);
        let size = self.dtype.size() as u64;
        if extent(&bounds) == extent(part) {
            return self.retrieve(&bounds).map(Buffer::from);
        }
        // zarrs reads only boxes, and one box around scattered indices could include many chunks
        // that are not wanted. So the part is cut at every chunk boundary along each axis with
        // gaps. The other axes get a step so long that they are not cut. The selected values are
        // then copied out of each piece.
        let has_gaps = |axis: usize| extent(&bounds)[axis] != extent(part)[axis];
        let step: Dims = (0..part.len())
            .map(|axis| {
                if has_gaps(axis) {
                    self.chunk[axis]
                } else {
                    u64::MAX
                }
            })
            .collect();
        let pieces = selection.cells(part, &step);
        let out = Mutex::new(Buffer::with_len((volume(&extent(part)) * size) as usize));
        (0..pieces.count()).into_par_iter().try_for_each(|place| {
            let piece = pieces.get(place).1;
            let region = selection.bounds(&piece);
            let bytes = &self.retrieve(&region)?;
            let strides = &strides(&extent(&region), size);
            let origin: Dims = region.iter().map(|range| range.start).collect();
            let tile = Tile {
                bytes,
                memory: None,
                dtype: self.dtype,
                selection,
                part: &piece,
                origin: Some(&origin),
                strides,
            };
            tile.copy_into(&mut out.lock(), part);
            Ok::<_, Error>(())
        })?;
        Ok(out.into_inner())
    }

    fn is_parallel(&self) -> bool {
        true
    }
}
