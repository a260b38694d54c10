//! Opens an HDF5 array of numbers for timed reads, and chooses who reads it: our own read path, or
//! libhdf5 for what only it can decode.
//!
//! A timed read is one that a benchmark measures. Our own path, called native, reads and decodes
//! chunks without libhdf5's lock. A stage is one step of encoding a chunk, such as a shuffle or a
//! compressor. A pipeline is a list of stages. A foreign stage is one that we have not implemented.
//!
//! An array is what libhdf5 calls a dataset. A file's `backing` is `Some` if the file is read
//! through our file driver, which counts requests. It is `None` if libhdf5 reads the disk directly.

use chunkbench_model::shape::{strides, volume};
use hdf5_sys::h5d::{H5D_fill_time_t, H5D_layout_t};
use hdf5_sys::h5p::H5Pget_fill_value;

use super::ffi::locked;
use super::index::{Hdf5Index, can_list};
use super::library::Libhdf5Reader;
use super::short_chunks::FilterDecoder;
use super::types::{self, NumberForm};
use super::{Hdf5File, filter, storage};
use crate::Result;
use crate::array::{Chunked, Dense, Storage};
use crate::codec::{self, Pipeline, Role};
use crate::format::limits::check_chunk;
use crate::format::{ArraySummary, ChunkDecoder, IN_OTHER_FILES, not_numbers, shown};

/// An open array, with all that is needed to choose how to read it.
pub(super) struct DescribedArray {
    /// The array's shape, type of numbers and layout.
    meta: ArraySummary,
    dataset: hdf5::Dataset,
    /// The array's HDF5 filters, as our stages.
    filters: Pipeline,
    /// How the file's numbers differ from ours in memory.
    form: NumberForm,
    /// The fill value, as a little-endian number in the first bytes.
    fill: [u8; 8],
    /// A feature of the array's storage that only libhdf5 can read, in words. An example is
    /// "compact storage". It is `None` if there is no such feature.
    library_only_feature: Option<&'static str>,
    /// Whether its values lie in other files.
    pub(super) in_other_files: bool,
}

impl DescribedArray {
    /// Opens the array at a path, and reads its properties.
    pub(super) fn new(file: &Hdf5File, path: &str) -> Result<Self> {
        let dataset = file.dataset(path)?;
        file.check(locked(|| {
            let typed = types::from_hdf5(dataset.dtype()?.id())?;
            let (size, form) = typed
                .as_ref()
                .map_or((1, NumberForm::Same), |(dtype, form)| (dtype.size(), *form));
            let stored = storage::ArrayStorage::of(&dataset)?;
            let filters = stored.pipeline(size);
            let in_other_files = stored.in_other_files;
            let mut fill = [0; 8];
            // In h5py, unwritten values read as zeros if the fill value is never written, or is
            // undefined. In the second case the call below fails, and leaves the zeros.
            if let Ok((dtype, _)) = typed
                && stored.fill_time != H5D_fill_time_t::H5D_FILL_TIME_NEVER
            {
                let ours = types::to_hdf5(dtype)?;
                // SAFETY: the lock is held, and no number of ours is larger than the buffer.
                unsafe { H5Pget_fill_value(stored.list.id(), ours.id(), fill.as_mut_ptr().cast()) };
            }
            let library_only_feature = match stored.class {
                _ if in_other_files => Some(IN_OTHER_FILES),
                _ if form == NumberForm::Unusual => Some("an unusual number type"),
                _ if stored.unfiltered_edges => Some("unfiltered edge chunks"),
                H5D_layout_t::H5D_CHUNKED if file.page.is_some() && !can_list(&dataset)? => {
                    Some("a paged file with this chunk index")
                }
                H5D_layout_t::H5D_COMPACT => Some("compact storage"),
                _ => None,
            };
            // An incidental stage, such as a checksum, is one that a copy made for a benchmark
            // would lack. `extras` names all such properties for the user.
            let incidental = filters.0.iter().filter(|stage| stage.is_incidental());
            let mut extras: Vec<String> = incidental.map(|stage| stage.name().to_owned()).collect();
            if form == NumberForm::BigEndian {
                extras.push("big-endian".into());
            }
            if let Some(feature) = library_only_feature {
                extras.push(feature.into());
            }
            let layout = stored.layout(file.page);
            let extents = dataset.space()?.extents()?;
            let shape = extents.dims().iter().map(|&length| length as u64).collect();
            let unlimited_axes = extents.maxdims().iter().map(Option::is_none).collect();
            let meta = ArraySummary {
                shape,
                dtype: typed.map(|(dtype, _)| dtype),
                layout,
                extras,
                unlimited_axes,
            };
            Ok(Self {
                meta,
                dataset: dataset.clone(),
                filters,
                form,
                fill,
                library_only_feature,
                in_other_files,
            })
        }))
    }

    /// Returns the array's summary. The shape of a virtual array may depend on its source files,
    /// which our driver cannot reach, so such an array is opened again with libhdf5's own driver.
    pub(super) fn summary(self, file: &Hdf5File, path: &str) -> Result<ArraySummary> {
        if self.in_other_files && file.backing.is_some() && file.is_on_disk() {
            return Ok(Self::new(&file.reopen_directly()?, path)?.meta);
        }
        Ok(self.meta)
    }

    /// Prepares the array for timed reads, and chooses who reads it. Our own path does, unless the
    /// file was opened for libhdf5's reader or the array has something that only libhdf5 can read.
    /// In the second case, the result's `fallback` says why.
    ///
    /// It fails if the array holds no numbers, has a filter that nobody can undo, or has chunks
    /// that are too large.
    pub(super) fn open(self, file: &Hdf5File, path: &str) -> Result<Dense> {
        if self.in_other_files && file.backing.is_some() {
            let direct = file.reopen_directly()?;
            return Self::new(&direct, path)?.open(&direct, path);
        }
        let dtype = self.meta.dtype.map_err(|name| not_numbers("it", &name))?;
        let shape = self.meta.shape;
        filter::check_decodable(&self.filters)?;
        let foreign = self
            .filters
            .0
            .iter()
            .find(|stage| stage.role() == Role::Foreign);
        let chunk = self.meta.layout.chunks;
        if let Some(chunk) = &chunk {
            check_chunk(chunk, &shape, dtype)?;
        }
        // The address of contiguous data, or `None` if it was never written. We test the stored
        // size first, since in a file with a user block libhdf5 reports an address even for
        // unwritten data.
        let mut offset = None;
        if chunk.is_none() && self.dataset.storage_size() > 0 {
            let bytes = dtype.bytes(volume(&shape));
            offset = self
                .dataset
                .offset()
                .filter(|offset| offset.checked_add(bytes).is_some());
        }
        // Why only libhdf5 can read the array, if that is so.
        let fallback_reason = if let Some(stage) = foreign {
            Some(format!("the {} filter", stage.name()))
        } else if let Some(feature) = self.library_only_feature {
            Some(feature.to_owned())
        } else if file.backing.is_none() {
            Some(IN_OTHER_FILES.to_owned())
        } else if chunk.is_none() && offset.is_none() {
            Some("data that was never written".to_owned())
        } else {
            None
        };
        let is_native = fallback_reason.is_none() && file.engine == ChunkDecoder::Native;

        // HDF5 stores a filter mask with each chunk: bit n is set if filter n was skipped. For
        // big-endian numbers our pipeline starts with an extra stage that swaps bytes, so filter n
        // is our stage n + 1. The mask must then be shifted by one bit.
        let swap = (self.form == NumberForm::BigEndian).then(|| codec::big_endian(dtype.size()));
        let shift = u32::from(swap.is_some());
        let stages = swap.into_iter().chain(self.filters.0.iter().cloned());
        let pipeline = Pipeline(stages.collect());
        let key = file.location.key.as_str().into();
        let storage = match (chunk, offset) {
            (Some(chunk), _) if is_native => Storage::Chunked(Chunked {
                shard: None,
                strides: strides(&chunk, dtype.size() as u64),
                index: Hdf5Index::open(file, path, self.dataset, &shape, chunk.clone(), shift)?,
                decoder: Box::new(FilterDecoder(pipeline)),
                chunk,
            }),
            (None, Some(offset)) if is_native => Storage::Contiguous {
                key,
                offset,
                pipeline,
            },
            _ => Storage::Library(Box::new(Libhdf5Reader {
                file: file.clone(),
                dataset: self.dataset,
                dtype,
                memory_type: file.check(types::to_hdf5(dtype))?,
                name: shown(path).to_owned(),
            })),
        };
        Ok(Dense {
            name: shown(path).to_owned(),
            shape,
            dtype,
            store: file.location.reads.clone(),
            storage,
            fill: Some(self.fill),
            fallback: fallback_reason
                .filter(|_| file.engine == ChunkDecoder::Native)
                .map(|why| format!("libhdf5, for {why}")),
            counted: file.backing.is_some(),
        })
    }
}
