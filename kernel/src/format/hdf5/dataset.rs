//! A dataset's metadata, and the choice of how to read it.

use std::ptr::null_mut;

use chunkbench_model::shape::{Dims, MAX_AXES, strides, volume};
use hdf5::h5check;
use hdf5_sys::h5d::{H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS, H5D_fill_time_t, H5D_layout_t, H5Dget_create_plist};
use hdf5_sys::h5p::{
    H5Pget_chunk, H5Pget_chunk_opts, H5Pget_external_count, H5Pget_fill_time, H5Pget_fill_value, H5Pget_filter2,
    H5Pget_layout, H5Pget_nfilters,
};

use super::index::{Index, can_list};
use super::library::Reading;
use super::types::{self, Form};
use super::{File, filter, locked, own};
use crate::codec::{self, Pipeline, Role, SharedStage};
use crate::format::limits::check_chunk;
use crate::format::{ArraySummary, Engine, IN_OTHER_FILES, not_numbers, shown};
use crate::read::array::{Chunked, Dense, Storage};
use crate::{Error, Result};
use chunkbench_model::layout::{Encoding, FormatName, Layout};

pub(super) struct Described {
    pub(super) meta: ArraySummary,
    dataset: hdf5::Dataset,
    filters: Vec<SharedStage>,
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
        // SAFETY: plain calls with live identifiers, and buffers of the lengths given.
        file.check(locked(|| unsafe {
            let typed = types::from_hdf5(dataset.dtype()?.id())?;
            let (size, form) = typed.as_ref().map_or((1, Form::Same), |(dtype, form)| (dtype.size(), *form));
            let creation = own(H5Dget_create_plist(dataset.id()))?;
            let (list, storage) = (creation.id(), H5Pget_layout(creation.id()));

            let (mut chunks, mut options) = (None, 0);
            if storage == H5D_layout_t::H5D_CHUNKED {
                let mut lengths = [0; MAX_AXES];
                let axes = h5check(H5Pget_chunk(list, MAX_AXES as i32, lengths.as_mut_ptr()))?;
                h5check(H5Pget_chunk_opts(list, &raw mut options))?;
                chunks = Some(lengths.into_iter().take(axes as usize).collect::<Dims>());
            }
            let mut filters = Vec::new();
            for place in 0..h5check(H5Pget_nfilters(list))? {
                let (mut flags, mut count, mut values) = (0, 16, [0; 16]);
                let id = H5Pget_filter2(
                    list,
                    place as u32,
                    &raw mut flags,
                    &raw mut count,
                    values.as_mut_ptr(),
                    0,
                    null_mut(),
                    null_mut(),
                );
                filters.push(filter::stage(h5check(id)?, &values[..count.min(16)], size));
            }
            let (mut fill, mut when) = ([0; 8], H5D_fill_time_t::H5D_FILL_TIME_IFSET);
            h5check(H5Pget_fill_time(list, &raw mut when))?;
            // A fill value that is never written reads as zeros in h5py. So does an undefined one, for which this fails.
            if let Ok((dtype, _)) = typed
                && when != H5D_fill_time_t::H5D_FILL_TIME_NEVER
            {
                H5Pget_fill_value(list, types::to_hdf5(dtype)?.id(), fill.as_mut_ptr().cast());
            }

            let in_other_files = storage == H5D_layout_t::H5D_VIRTUAL || H5Pget_external_count(list) > 0;
            let oddity = match storage {
                _ if in_other_files => Some(IN_OTHER_FILES),
                _ if form == Form::Unusual => Some("an unusual number type"),
                _ if options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS != 0 => Some("unfiltered edge chunks"),
                H5D_layout_t::H5D_CHUNKED if file.page.is_some() && !can_list(&dataset)? => {
                    Some("a paged file with this chunk index")
                }
                H5D_layout_t::H5D_COMPACT => Some("compact storage"),
                _ => None,
            };
            let incidental = filters.iter().filter(|stage| stage.is_incidental()).map(|stage| stage.name());
            let extras = incidental
                .chain((form == Form::BigEndian).then_some("big-endian"))
                .chain(oddity)
                .map(String::from)
                .collect();
            let codec = Pipeline(filters.clone()).codec();
            let layout = Layout {
                format: FormatName::Hdf5,
                encoding: Encoding::Dense,
                chunks,
                shards: None,
                codec,
                hdf5_page: file.page,
            };
            let shape = dataset.shape().into_iter().map(|length| length as u64).collect();
            let meta = ArraySummary { shape, dtype: typed.map(|(dtype, _)| dtype), layout, extras };
            Ok(Self { meta, dataset: dataset.clone(), filters, form, fill, oddity, in_other_files })
        }))
    }

    pub(super) fn open(self, file: &File, path: &str) -> Result<Dense> {
        if self.in_other_files && file.backing.is_some() {
            let direct = file.reopen_directly()?;
            return Self::new(&direct, path)?.open(&direct, path);
        }
        let dtype = self.meta.dtype.map_err(|name| not_numbers("it", &name))?;
        let shape = self.meta.shape;
        let foreign: Vec<&str> =
            self.filters.iter().filter(|stage| stage.role() == Role::Foreign).map(|stage| stage.name()).collect();
        if let Some(name) = foreign.iter().find(|name| !filter::built_in(name)) {
            return Err(Error::invalid(format!("it is compressed with {name}, which chunkbench cannot decode"))
                .with_fix("make a copy without it, such as with: h5repack -f NONE in.h5 out.h5"));
        }
        let chunk = self.meta.layout.chunks;
        chunk.iter().try_for_each(|chunk| check_chunk(chunk, &shape, dtype))?;
        // Behind a user block, libhdf5 gives an offset even for data that was never written.
        let offset = (chunk.is_none() && self.dataset.storage_size() > 0).then(|| self.dataset.offset()).flatten();
        let offset = offset.filter(|offset| offset.checked_add(dtype.bytes(volume(&shape))).is_some());
        let why = foreign.first().map(|name| format!("the {name} filter")).or_else(|| {
            let unwritten = (chunk.is_none() && offset.is_none()).then_some("data that was never written");
            self.oddity.or(file.backing.is_none().then_some(IN_OTHER_FILES)).or(unwritten).map(String::from)
        });

        // The byte order is no filter, so it has no bit in a chunk's mask.
        let swap = (self.form == Form::BigEndian).then(|| codec::big_endian(dtype.size()));
        let shift = u32::from(swap.is_some());
        let pipeline = Pipeline(swap.into_iter().chain(self.filters.iter().cloned()).collect());
        let key = file.location.key.as_str().into();
        let storage = match (chunk, offset) {
            (Some(chunk), _) if why.is_none() && file.engine == Engine::Native => Storage::Chunked(Chunked {
                strides: strides(&chunk, dtype.size() as u64),
                index: Box::new(Index::new(file.clone(), self.dataset, &shape, chunk.clone(), shift)),
                decoder: Box::new(pipeline),
                chunk,
            }),
            (None, Some(offset)) if why.is_none() && file.engine == Engine::Native => {
                Storage::Contiguous { key, offset, pipeline }
            }
            _ => Storage::Library(Box::new(Reading::new(file.clone(), self.dataset, dtype, shown(path))?)),
        };
        Ok(Dense {
            name: shown(path).to_owned(),
            shape,
            dtype,
            store: file.location.reads.clone(),
            storage,
            fill: Some(self.fill),
            fallback: why.filter(|_| file.engine == Engine::Native).map(|why| format!("libhdf5, for {why}")),
            counted: file.backing.is_some(),
        })
    }
}
