//! A dataset's metadata, and the choice of how to read it.

use chunkbench_model::shape::{strides, volume};
use hdf5_sys::h5d::{H5D_fill_time_t, H5D_layout_t};
use hdf5_sys::h5p::H5Pget_fill_value;

use super::ffi::locked;
use super::index::{Index, can_list};
use super::library::Reading;
use super::short_chunks::Filters;
use super::types::{self, Form};
use super::{File, filter, storage};
use crate::Result;
use crate::array::{Chunked, Dense, Storage};
use crate::codec::{self, Pipeline, Role};
use crate::format::limits::check_chunk;
use crate::format::{ArraySummary, Engine, IN_OTHER_FILES, not_numbers, shown};

pub(super) struct Described {
    meta: ArraySummary,
    dataset: hdf5::Dataset,
    filters: Pipeline,
    form: Form,
    fill: [u8; 8],
    /// What about its storage only libhdf5 can read.
    oddity: Option<&'static str>,
    /// Whether its values lie in other files.
    pub(super) in_other_files: bool,
}

impl Described {
    pub(super) fn new(file: &File, path: &str) -> Result<Self> {
        let dataset = file.dataset(path)?;
        file.check(locked(|| {
            let typed = types::from_hdf5(dataset.dtype()?.id())?;
            let (size, form) = typed
                .as_ref()
                .map_or((1, Form::Same), |(dtype, form)| (dtype.size(), *form));
            let stored = storage::Storage::of(&dataset)?;
            let (filters, in_other_files, mut fill) =
                (stored.pipeline(size), stored.in_other_files, [0; 8]);
            // A fill value that is never written reads as zeros in h5py. So does an undefined one, for which this fails.
            if let Ok((dtype, _)) = typed
                && stored.fill_time != H5D_fill_time_t::H5D_FILL_TIME_NEVER
            {
                let ours = types::to_hdf5(dtype)?;
                // SAFETY: the lock is held, and no number of ours is larger than the buffer.
                unsafe { H5Pget_fill_value(stored.list.id(), ours.id(), fill.as_mut_ptr().cast()) };
            }
            let oddity = match stored.class {
                _ if in_other_files => Some(IN_OTHER_FILES),
                _ if form == Form::Unusual => Some("an unusual number type"),
                _ if stored.unfiltered_edges => Some("unfiltered edge chunks"),
                H5D_layout_t::H5D_CHUNKED if file.page.is_some() && !can_list(&dataset)? => {
                    Some("a paged file with this chunk index")
                }
                H5D_layout_t::H5D_COMPACT => Some("compact storage"),
                _ => None,
            };
            let incidental = filters
                .0
                .iter()
                .filter(|stage| stage.is_incidental())
                .map(|stage| stage.name());
            let extras = incidental
                .chain((form == Form::BigEndian).then_some("big-endian"))
                .chain(oddity)
                .map(String::from)
                .collect();
            let layout = stored.layout(file.page);
            let shape = dataset
                .shape()
                .into_iter()
                .map(|length| length as u64)
                .collect();
            let meta = ArraySummary {
                shape,
                dtype: typed.map(|(dtype, _)| dtype),
                layout,
                extras,
            };
            Ok(Self {
                meta,
                dataset: dataset.clone(),
                filters,
                form,
                fill,
                oddity,
                in_other_files,
            })
        }))
    }

    /// Its summary. The shape of a virtual array may follow its sources, which our driver cannot reach.
    pub(super) fn summary(self, file: &File, path: &str) -> Result<ArraySummary> {
        if self.in_other_files && file.backing.is_some() && file.is_on_disk() {
            return Ok(Self::new(&file.reopen_directly()?, path)?.meta);
        }
        Ok(self.meta)
    }

    pub(super) fn open(self, file: &File, path: &str) -> Result<Dense> {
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
        chunk
            .iter()
            .try_for_each(|chunk| check_chunk(chunk, &shape, dtype))?;
        // Behind a user block, libhdf5 gives an offset even for data that was never written.
        let offset = (chunk.is_none() && self.dataset.storage_size() > 0)
            .then(|| self.dataset.offset())
            .flatten();
        let offset =
            offset.filter(|offset| offset.checked_add(dtype.bytes(volume(&shape))).is_some());
        let why = foreign
            .map(|stage| format!("the {} filter", stage.name()))
            .or_else(|| {
                let unwritten =
                    (chunk.is_none() && offset.is_none()).then_some("data that was never written");
                self.oddity
                    .or(file.backing.is_none().then_some(IN_OTHER_FILES))
                    .or(unwritten)
                    .map(String::from)
            });

        // The byte order is no filter, so it has no bit in a chunk's mask.
        let swap = (self.form == Form::BigEndian).then(|| codec::big_endian(dtype.size()));
        let shift = u32::from(swap.is_some());
        let pipeline = Pipeline(
            swap.into_iter()
                .chain(self.filters.0.iter().cloned())
                .collect(),
        );
        let key = file.location.key.as_str().into();
        let storage = match (chunk, offset) {
            (Some(chunk), _) if why.is_none() && file.engine == Engine::Native => {
                Storage::Chunked(Chunked {
                    shard: None,
                    strides: strides(&chunk, dtype.size() as u64),
                    index: Index::open(file, path, self.dataset, &shape, chunk.clone(), shift)?,
                    decoder: Box::new(Filters(pipeline)),
                    chunk,
                })
            }
            (None, Some(offset)) if why.is_none() && file.engine == Engine::Native => {
                Storage::Contiguous {
                    key,
                    offset,
                    pipeline,
                }
            }
            _ => Storage::Library(Box::new(Reading::new(
                file.clone(),
                self.dataset,
                dtype,
                shown(path),
            )?)),
        };
        Ok(Dense {
            name: shown(path).to_owned(),
            shape,
            dtype,
            store: file.location.reads.clone(),
            storage,
            fill: Some(self.fill),
            fallback: why
                .filter(|_| file.engine == Engine::Native)
                .map(|why| format!("libhdf5, for {why}")),
            counted: file.backing.is_some(),
        })
    }
}
