//! The zarrs crate as its users call it: `Array::open`, and `retrieve_array_subset` for each block.
//! Its storage is our store, so that its requests are counted and delayed.

use std::sync::{Arc, OnceLock};

use chunkbench_dataset::convention::StoredArray;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Region, Selection, extent};
use chunkbench_model::shape::{Dims, strides, volume};
use chunkbench_storage::array::{Array, Dense, Library, Storage, Tile};
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::format::{Location, shown};
use chunkbench_storage::store::{Read, Span, child};
use parking_lot::Mutex;
use rayon::iter::{IntoParallelIterator, ParallelIterator};
use zarrs::array::{ArrayBytes, ArrayCreateError, ArrayShardedExt, ArraySubset};
use zarrs::config::MetadataRetrieveVersion;
use zarrs::storage::byte_range::{ByteRange, ByteRangeIterator};
use zarrs::storage::{
    Bytes, MaybeBytes, MaybeBytesIterator, ReadableStorageTraits, StorageError, StoreKey,
};

use super::in_process::InProcess;
use super::kind::{Habits, ReaderKind, Runs, ZARR};
use crate::{Error, ErrorKind, Result};

pub(super) const ZARRS: ReaderKind = ReaderKind {
    name: "zarrs",
    formats: ZARR,
    runs: Runs::InLibrary,
    habits: Habits {
        block_by_block: false,
        ..Habits::parallel(1e-5, 1e-5)
    },
    start: |name, _, _| Ok(InProcess::start(name, open, &[])),
};

/// The objects under one key of our store.
struct Objects {
    store: Arc<dyn Read>,
    root: String,
    /// zarrs passes on only an error's text, so the first error itself waits here.
    failure: OnceLock<Error>,
}

impl Objects {
    /// Some bytes of an object, and its size.
    fn read(
        &self,
        key: &StoreKey,
        span: &Span,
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

    fn explain(&self, kind: ErrorKind, error: impl std::fmt::Display) -> Error {
        self.failure.get().cloned().unwrap_or_else(|| {
            Error::new(kind, format!("zarrs cannot read it: {error}"))
                .with_fix("choose another --reader")
        })
    }
}

impl ReadableStorageTraits for Objects {
    fn get(&self, key: &StoreKey) -> std::result::Result<MaybeBytes, StorageError> {
        Ok(self.read(key, &Span::Whole)?.map(|(bytes, _)| bytes))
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
                    Span::Range(start..len.map_or(1 << 62, |len| start.saturating_add(len)))
                }
                ByteRange::Suffix(len) => Span::Suffix(len),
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
        Ok(self.read(key, &Span::Range(0..0))?.map(|(_, size)| size))
    }

    fn supports_get_partial(&self) -> bool {
        true
    }
}

pub(crate) fn open(stored: &StoredArray, location: &Location) -> Result<Array> {
    if stored.zipped {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "zarrs cannot read a zip file by itself",
        )
        .with_fix("unpack it, or leave out --in-place"));
    }
    let objects = Arc::new(Objects {
        store: location.reads.clone(),
        root: location.key.clone(),
        failure: OnceLock::new(),
    });
    let version = if stored.layout.format == FormatName::Zarr2 {
        MetadataRetrieveVersion::V2
    } else {
        MetadataRetrieveVersion::V3
    };
    stored.assemble(&|path| {
        let array = zarrs::array::Array::open_opt(objects.clone(), &format!("/{path}"), &version)
            .map_err(|error| {
            let broken = matches!(
                error,
                ArrayCreateError::StorageError(_) | ArrayCreateError::MissingMetadata
            );
            objects.explain(
                if broken {
                    ErrorKind::Invalid
                } else {
                    ErrorKind::Unsupported
                },
                error,
            )
        })?;
        let name = array.data_type().name_v3().unwrap_or_default();
        let dtype: Dtype = name
            .parse()
            .map_err(|_| objects.explain(ErrorKind::Unsupported, format!("it holds {name}")))?;
        let shape: Dims = array.shape().into();
        let inner = array
            .effective_subchunk_shape()
            .or_else(|| array.chunk_shape(&vec![0; shape.len()]).ok());
        let chunk = inner.map_or_else(
            || shape.clone(),
            |lengths| lengths.iter().map(|length| length.get()).collect(),
        );
        let storage = Storage::Library(Box::new(Retrieving {
            array,
            objects: objects.clone(),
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

struct Retrieving {
    array: zarrs::array::Array<Objects>,
    objects: Arc<Objects>,
    dtype: Dtype,
    chunk: Dims,
}

impl Retrieving {
    fn retrieve(&self, region: &Region) -> Result<Vec<u8>> {
        let values = self
            .array
            .retrieve_array_subset::<ArrayBytes>(&ArraySubset::new_with_ranges(region));
        let values = values.map_err(|error| self.objects.explain(ErrorKind::Invalid, error))?;
        Ok(values.into_fixed().map_err(Error::invalid)?.into_owned())
    }
}

impl Library for Retrieving {
    fn read(&self, selection: &Selection, part: &Region) -> Result<Buffer> {
        let (bounds, size) = (selection.bounds(part), self.dtype.size() as u64);
        if extent(&bounds) == extent(part) {
            return self.retrieve(&bounds).map(Buffer::from);
        }
        // zarrs reads only boxes, so an axis with gaps is read one chunk at a time.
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
        let (pieces, out) = (
            selection.cells(part, &step),
            Mutex::new(Buffer::with_len((volume(&extent(part)) * size) as usize)),
        );
        (0..pieces.count()).into_par_iter().try_for_each(|place| {
            let piece = pieces.get(place).1;
            let region = selection.bounds(&piece);
            let (bytes, strides) = (&self.retrieve(&region)?, &strides(&extent(&region), size));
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
